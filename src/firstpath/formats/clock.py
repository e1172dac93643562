"""Undoing wraps and restarts of a device's clock, for a stream and for a whole table."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array

LATE = 1.0  # s; a shorter step back is a late row
BOOT = 10.0  # s; a clock that restarts below this counts from the restart
WITNESSES = 5  # rounds on each side of a step back that must bear it out
# Counters of 16, 24 or 32 bits in ms or us, the radio's 40-bit clock, an hour and a day.
PERIODS = (2**40 / 63_897_600_000, 2**24 / 1e6, 2**16 / 1e3, 3600.0, 2**32 / 1e6, 2**24 / 1e3, 86400.0, 2**32 / 1e3)


def wrap_period(before: float, after: float, step: float, periods: tuple[float, ...] = PERIODS) -> float | None:
    """The period that explains a step back from `before` to `after`, given the usual step between readings."""
    for period in periods:
        if before < period and after >= 0 and after + period - before <= max(5 * step, min(BOOT, period / 100)):
            return period
    return None


def shift_after(before: float, after: float, step: float, periods: tuple[float, ...] = PERIODS) -> float:
    """What to add to readings after a step back: a whole period, or enough to carry on from `before`."""
    restart = before - after + (after if step < after < min(BOOT, before / 2) else step)
    return wrap_period(before, after, step, periods) or restart


@dataclass
class Clock:
    """Turns one device's readings, as they arrive, into times that never jump back."""

    period: float | None = None  # s, if the counter's is known
    late: float = LATE
    _last: float | None = None
    _step: float = 0.1
    _shift: float = 0.0

    def advance(self, reading: float) -> float:
        """A reading at most `late` before the newest is passed on as it is."""
        if self._last is None:
            self._last = reading
        elif reading < self._last - self.late:
            self._shift += shift_after(self._last, reading, self._step, (self.period,) if self.period else PERIODS)
            self._last = reading
        elif reading > self._last:
            self._step += 0.2 * (min(reading - self._last, BOOT) - self._step)
            self._last = reading
        return reading + self._shift


def undo_resets(time: Array, tag: Array, anchor: Array, distance: Array) -> Array:
    """The (n,) times of a table's rows with wraps and restarts undone.

    Rows that are late, shuffled, repeated, or grouped by tag or anchor keep their times.
    """
    if len(time) < 2 or np.diff(time).min() >= -LATE:
        return time
    if np.count_nonzero(np.diff(tag)) > 2 * tag.max():  # interleaved tags may share one clock
        shifts, every_step_back = _shifts(time, tag.astype(np.int64) * (anchor.max() + 1) + anchor, distance)
        if shifts is not None and every_step_back:
            time = time + shifts
    time = time.copy()
    for _, rows in group_rows(tag):
        shifts, _ = _shifts(time[rows], anchor[rows], distance[rows])
        if shifts is not None:
            time[rows] += shifts
    return time


def _shifts(time: Array, link: Array, distance: Array) -> tuple[Array | None, bool]:
    """What to add to each row of one clock, and whether every lasting step back was a reset."""
    starts = np.flatnonzero(np.diff(time, prepend=np.nan) != 0)
    rounds = time[starts]
    breaks = _lasting_steps_back(rounds)
    if not len(breaks):
        return None, False
    steps = np.diff(rounds)
    step = float(np.median(steps[steps > 0]))
    repeated, tangled, earliest = _compare_with_link(time, link, distance)
    bounds = np.append(starts, len(time))
    jumps = np.zeros(len(time))
    for index, end in zip(breaks, [*breaks[1:], len(rounds)], strict=True):
        before, after = rounds[max(index - WITNESSES, 0) : index].max(), rounds[index]
        rows = np.arange(bounds[index], bounds[min(index + 40 * WITNESSES, end)])
        rows = rows[(time[rows] <= before) & np.isfinite(earliest[rows])]
        if not len(rows) or repeated[rows].mean() > 0.9:
            continue
        # A restart either runs over times that the same links have had, or starts from zero, apart from them.
        overlaps = tangled[rows].mean() > 0.5
        apart = after < 6 * BOOT and rounds[index:end].max() + max(BOOT, 5 * step) < earliest[rows].min()
        if overlaps or apart or wrap_period(before, after, step):
            jumps[bounds[index]] = shift_after(before, after, step)
    return np.cumsum(jumps), np.count_nonzero(jumps) == len(breaks)


def _lasting_steps_back(rounds: Array) -> Array:
    """The rounds at which time steps back and then runs on from there."""
    steps = np.diff(rounds)
    back = np.flatnonzero(steps < -LATE) + 1
    if not len(back) or len(back) > max(1, len(rounds) / WITNESSES):
        return back[:0]
    around = sliding_window_view(np.pad(rounds, WITNESSES, mode="edge"), 2 * WITNESSES)[back]
    earlier, later = around[:, :WITNESSES], around[:, WITNESSES:]
    steady = (np.diff(later) >= -LATE).all(axis=1) & (later[:, -1] > later[:, 0])
    return back[steady & (later.max(axis=1) < np.median(earlier, axis=1))]


def _compare_with_link(time: Array, link: Array, distance: Array) -> tuple[Array, Array, Array]:
    """Per row: does it repeat an earlier row; do other rows of its link fall between it and the next;
    and the time of its link's first row (NaN if that is not later)."""
    by_row = np.argsort(link, kind="stable")
    by_time = np.lexsort((distance, time, link))
    repeated, tangled = np.zeros(len(time), bool), np.zeros(len(time), bool)
    repeated[by_time[1:]] = np.logical_and.reduce([np.diff(key[by_time]) == 0 for key in (link, time, distance)])
    rank = np.empty(len(time), np.int64)
    rank[by_time] = np.arange(len(time))
    tangled[by_row[:-1]] = np.abs(np.diff(rank[by_row])) > 1
    firsts = by_row[np.flatnonzero(np.diff(link[by_row], prepend=-1))]
    first = firsts[np.searchsorted(link[firsts], link)]
    # A link counts once it has been heard at a later time, which rows grouped by link never are.
    latest = np.empty(len(time))
    lifted = rank[by_row]
    latest[by_row] = np.maximum.accumulate(lifted) > lifted
    return repeated, tangled, np.where((latest > 0) | repeated, time[first], np.nan)
