"""Numba's `njit`, keeping compiled code between runs wherever that is possible."""

import logging
import sys
from functools import partial
from typing import Any

from numba import njit, types
from numba.core import event

_LOG = logging.getLogger("firstpath")


def _can_cache() -> bool:
    """Numba refuses at import time if neither the installed package nor the user's home can be written."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        _LOG.warning(
            "firstpath: no folder can hold compiled code, so every run compiles afresh; set NUMBA_CACHE_DIR to one"
        )
        return False
    return True


class _Notice(event.Listener):
    """Explains the wait of a first run, once, to someone at a terminal."""

    told = False

    def on_start(self, started: event.Event) -> None:
        module = started.data["dispatcher"].py_func.__module__
        if not self.told and str(module).startswith("firstpath.") and sys.stderr and sys.stderr.isatty():
            self.told = True
            _LOG.warning("Compiling, which can take a minute. Later runs start at once.")

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _Notice())
_CACHE = _can_cache()


def cached_njit(function: Any = None, **options: Any) -> Any:
    """Compile once for each set of types. Left alone, Numba does so again for each constant that a caller passes."""
    if function is None:
        return partial(cached_njit, **options)
    dispatcher = njit(function, cache=_CACHE, **options)
    if template := getattr(dispatcher, "get_call_template", None):  # absent under NUMBA_DISABLE_JIT
        dispatcher.get_call_template = lambda args, kws: template(tuple(map(types.unliteral, args)), kws)
    return dispatcher
