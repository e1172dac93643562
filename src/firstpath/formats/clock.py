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
    repeated, behind, crowded = _compare_with_link(time, link, distance)
    bounds, ordered = np.append(starts, len(time)), np.append(np.sort(rounds), np.inf)
    jumps = np.zeros(len(time))
    for index, end in zip(breaks, [*breaks[1:], len(rounds)], strict=True):
        before, after = rounds[max(index - WITNESSES, 0) : index].max(), rounds[index]
        rows = np.arange(bounds[index], bounds[min(index + 40 * WITNESSES, end)])
        rows = rows[behind[rows]]
        if not len(rows) or repeated[rows].mean() > 0.9:
            continue
        # Rows that are merely out of order fit in seamlessly. After a reset they overlap others or stand apart.
        last = rounds[index:end].max()
        gap = ordered[np.searchsorted(ordered, last, "right")] - last
        wrapped = wrap_period(before, after, step) and gap > max(LATE, 5 * step)
        restarted = after < 6 * BOOT and last < before and gap > max(BOOT, 5 * step)
        if crowded[rows].mean() > 0.4 or wrapped or restarted:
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
    """Three flags a row: it repeats an earlier row; its link has already been heard at this time or later;
    a row of its link from elsewhere in the table is much closer in time than that link's rate allows."""
    by_row, by_time = np.argsort(link, kind="stable"), np.lexsort((distance, time, link))
    repeated, behind, crowded = np.zeros((3, len(time)), bool)
    same_link, gaps = np.diff(link[by_time]) == 0, np.diff(time[by_time])
    repeated[by_time[1:]] = same_link & (gaps == 0) & (np.diff(distance[by_time]) == 0)
    rank, place = np.empty((2, len(time)), np.int32)
    rank[by_time] = place[by_row] = np.arange(len(time))
    behind[by_row] = np.maximum.accumulate(rank[by_row]) > rank[by_row]
    steps = np.diff(time[by_row])
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 0.0
    close = same_link & (gaps < 0.6 * usual) & (np.abs(np.diff(place[by_time])) > 1)
    crowded[by_time[1:][close]] = crowded[by_time[:-1][close]] = True
    return repeated, behind | repeated, crowded
