"""Numba's `njit`, keeping compiled code between runs wherever that is possible."""

import logging
from functools import partial
from typing import Any

from numba import njit


def _can_cache() -> bool:
    """Numba refuses at import time if neither the installed package nor the user's home can be written."""
    try:
        njit(cache=True)(_can_cache)
    except RuntimeError:
        logging.getLogger("firstpath").warning(
            "firstpath: no folder can hold compiled code, so every run compiles afresh; set NUMBA_CACHE_DIR to one"
        )
        return False
    return True


cached_njit: Any = partial(njit, cache=_can_cache())
