"""The windows that recurrent networks read, built the same way for training and for a run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges
from firstpath.estimate.rounds import latest_ranges, round_bounds

MAX_STEPS = 1_000


def usual_gap(time: Array, groups: Array) -> float:
    """The median seconds between one group's distinct times."""
    gaps = np.concatenate([time[:0], *(np.diff(np.unique(time[rows])) for _, rows in group_rows(groups))])
    return float(np.median(gaps)) if len(gaps) else 1.0


def link_codes(ranges: Ranges) -> Array:
    """(n,) a number for each pair of tag and anchor, which stays the same as ids are added."""
    return (ranges.tag.astype(np.int64) << 32) + ranges.anchor


def range_table(ranges: Ranges, max_age: float) -> tuple[Array, Array]:
    """Each round's last row, and its (rounds, anchors) latest ranges, NaN where none is young enough."""
    bounds = round_bounds(ranges)
    edges, members = latest_ranges(ranges, bounds, max_age)
    table = np.full((len(bounds) - 1, len(ranges.anchors)), np.nan)
    table[np.repeat(np.arange(len(table)), np.diff(edges)), ranges.anchor[members]] = ranges.range[members]
    return bounds[1:] - 1, table


def windows_by_time(time: Array, ends: Array, steps: int, period: float, max_age: float) -> Array:
    """(len(ends), steps) indices into sorted times, `period` apart and ending at `ends`.

    A window thus spans the same time at any ranging rate. A step that falls in a silence takes the round after it.
    """
    wanted = time[ends, None] - period * np.arange(steps - 1, -1, -1)
    index = np.minimum(np.searchsorted(time, wanted + period / 2) - 1, ends[:, None])
    return index + ((index < 0) | (wanted - time[index] > max_age))


class RecentFeatures:
    """What each stream's windows can still reach, carried from block to block. A stream is a tag, or a link."""

    def __init__(self, steps: int, period: float, max_age: float) -> None:
        self._steps, self._period, self._max_age = steps, period, max_age
        self.streams: dict[int, tuple[Array, Array]] = {}  # times and features

    def windows(self, streams: Array, time: Array, features: Array) -> tuple[Array, Array]:
        """Remembered and new features in one array, and each new row's (n, steps) window into it.

        Each stream's rows must be in time order.
        """
        if self._steps == 1:
            return features, np.arange(len(features))[:, None]
        windows, pool, count = np.empty((len(streams), self._steps), np.intp), [features[:0]], 0
        for stream, rows in group_rows(streams):
            earlier_times, earlier = self.streams.get(stream, (time[:0], features[:0]))
            times = np.concatenate([earlier_times, time[rows]])
            pool.append(np.concatenate([earlier, features[rows]]))
            ends = np.arange(len(earlier), len(times))
            windows[rows] = count + windows_by_time(times, ends, self._steps, self._period, self._max_age)
            count += len(times)
            reachable = times >= times[-1] - self._steps * self._period - self._max_age
            self.streams[stream] = times[reachable], pool[-1][reachable]
        return np.concatenate(pool), windows


def whole_windows(streams: Array, time: Array, steps: int, period: float, max_age: float) -> tuple[Array, Array]:
    """Every row's (n, steps) window into the rows, and whether the window reaches its full length back."""
    rows, windows = RecentFeatures(steps, period, max_age).windows(streams, time, np.arange(len(time)))
    windows = rows[windows]
    return windows, time - time[windows[:, 0]] >= (steps - 1.5) * period


def run_in_blocks(session: Any, count: int, inputs: Callable[[slice], Array], block: int = 128) -> list[Array]:
    """A one-input graph's outputs for `count` rows, at least one. `inputs` builds each block, to bound memory."""
    name = session.get_inputs()[0].name
    blocks = [session.run(None, {name: inputs(slice(start, start + block))}) for start in range(0, count, block)]
    return [np.concatenate(outputs) for outputs in zip(*blocks, strict=True)]
