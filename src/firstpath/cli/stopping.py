"""Ending quietly on Ctrl-C and on a request to terminate, after unfinished outputs have been removed."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def signals_unwind() -> Iterator[None]:
    """Make each signal raise KeyboardInterrupt, and exit with the shell's usual status for it."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    def on_swallowed(lost: Any) -> None:
        # An exception cannot leave a destructor or a callback from C, and the compiler runs many of both.
        if not received:
            sys.__unraisablehook__(lost)
        elif isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.01, signal.raise_signal, received[:1]).start()

    sys.unraisablehook = on_swallowed
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # not so under nohup
    for number in heeded:
        signal.signal(number, interrupt)
    try:
        yield
    except BaseException:  # libraries wrap an interruption in errors of their own
        if received:
            sys.exit(128 + received[0])
        raise
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)
