"""Undoing wraps and restarts in a whole table, where a step back may as well be rows out of order."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array
from firstpath.formats.clock.jumps import BOOT, LATE, shift_after, wrap_period

WITNESSES = 5  # rounds on each side of a step back that must bear it out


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
