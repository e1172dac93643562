"""The windows that position networks read, built the same way for training and for a run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firstpath.core.types import Array


def latest_ranges(time: Array, anchor: Array, measured: Array, anchors: int, max_age: float) -> tuple[Array, Array]:
    """For one tag's rows in time order: each round's last row, and (rounds, anchors) latest ranges, NaN if too old."""
    starts_round = np.diff(time, prepend=-np.inf) > 0
    ends = np.flatnonzero(np.roll(starts_round, -1))
    latest = np.full((len(ends), anchors), -1)
    latest[np.cumsum(starts_round) - 1, anchor] = np.arange(len(time))
    np.maximum.accumulate(latest, axis=0, out=latest)
    fresh = (latest >= 0) & (time[ends, None] - time[latest] <= max_age)
    return ends, np.where(fresh, measured[latest], np.nan)


def windows_by_time(time: Array, ends: Array, steps: int, period: float, max_age: float) -> Array:
    """(len(ends), steps) indices into sorted times, `period` apart and ending at `ends`.

    A window thus spans the same time at any ranging rate. A step that falls in a silence takes the round after it.
    """
    wanted = time[ends, None] - period * np.arange(steps - 1, -1, -1)
    index = np.minimum(np.searchsorted(time, wanted + period / 2) - 1, ends[:, None])
    return index + ((index < 0) | (wanted - time[index] > max_age))


def run_in_blocks(session: Any, count: int, inputs: Callable[[slice], Array], block: int = 128) -> list[Array]:
    """A one-input graph's outputs for `count` rows, at least one. `inputs` builds a block at a time, to bound memory."""
    name = session.get_inputs()[0].name
    blocks = [session.run(None, {name: inputs(slice(start, start + block))}) for start in range(0, count, block)]
    return [np.concatenate(outputs) for outputs in zip(*blocks, strict=True)]
