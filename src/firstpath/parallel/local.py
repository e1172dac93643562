"""Worker processes on this machine, which never outlive the program."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

import loky

from firstpath.core.errors import FirstpathError

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_ENVIRONMENT = _ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}  # or loading PyTorch is taken for a leak


def count_cores() -> int:
    """The cores that this process may use, container limits included."""
    return int(loky.cpu_count())


@contextmanager
def local_pool(workers: int) -> Iterator[tuple[Callable[..., Future[Any]], int]]:
    """Yield a submit function and the number of workers. Leaving the block stops them at once."""
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ENVIRONMENT)
    finished = False
    try:
        with _interrupts_ignored():  # workers inherit this, so a terminal's Ctrl-C is heard only here
            pool.submit(int)
        yield pool.submit, workers
        finished = True
    except BrokenProcessPool as error:
        raise FirstpathError("a worker process died, perhaps out of memory: try fewer --workers") from error
    finally:
        pool.shutdown(kill_workers=not finished)


@contextmanager
def _interrupts_ignored() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread may set a handler
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _follow_parent(parent: int) -> None:
    """End this worker if its parent is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
