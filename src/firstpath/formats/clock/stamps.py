"""Giving each of a tag's rounds one time of its own.

Stamps that lie close together, after a much longer silence, are a cluster. A cluster in which no link comes twice
is one round. One in which links recur is a burst, or a whole second, and its rounds are spread over the time that
they must have taken. Anchors that are polled evenly in turn leave no such silence, and keep their stamps.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from firstpath.core.algebra import compiled, lean
from firstpath.core.types import Array, Ranges
from firstpath.formats.clock.jumps import creep

NEAR = 0.03  # s, the most between two stamps of a cluster
RUSH = 0.006  # s, the most on average between the stamps of a burst
LONGEST = 0.25  # s that a cluster may last
ROUND_SILENCE, BURST_SILENCE = 20, 4  # times a cluster's length, that the silence around it must last
SHORTEST_SILENCE, SHORTEST_STALL = 0.04, 0.08  # s, likewise; with less, crowded stamps are mere jitter
ENOUGH = 3  # rows to make a round
STRETCH = 1.5  # times the usual step, to which rounds are spread at most: any more silence was an outage
FIRST_STEP = 0.1  # s between rounds, until that is known

# What may follow a tag's last row: nothing; more, at an unknown time; more, at any moment; more, but not just now.
ENDED, UNTIMED, AWAITED, PAUSED = range(4)

ROW = np.dtype(
    [
        ("stamp", "f8"),
        ("link", "i8"),
        ("value", "f8"),
        ("time", "f8"),  # the result
        ("round", "i4"),  # within its cluster
        ("visit", "i4"),  # how often its link has come before in that cluster
    ]
)
# A tag's latest cluster, and what its earlier ones have shown. All zeros at the start.
PACE = np.dtype(
    [
        *[(name, "f8") for name in ("first", "last")],  # stamps
        ("silence", "f8"),  # s before `first`
        ("time", "f8"),  # given to its last round
        ("step", "f8"),  # s between its rounds
        *[(name, "i8") for name in ("rows", "rounds")],
        ("links", "i8"),  # of its last round, as a mask
        ("size", "i8"),  # rows in that round
        ("digest", "f8"),  # of their values
        ("usual", "f8"),  # rows in a round
        *[(name, "f8") for name in ("seconds", "counted")],  # fading sums, whose ratio is the time per row
        ("bursting", "?"),  # whether the cluster before it was a burst
        ("pieces", "?"),  # whether rounds come in several calls
    ],
    align=True,
)

register_jitable(creep)


def links_of(ranges: Ranges) -> Array:
    """(n,) a code for what each row measures: its anchor, and the reference if it has one."""
    return ranges.anchor if ranges.reference is None else ranges.anchor + 16_411 * (ranges.reference + 1)


@lean
def link_bit(link: int) -> int:
    return 1 << link % 63


@compiled
def restamp_log(order: Array, stamp: Array, tag: Array, link: Array, value: Array) -> Array:
    """The (n,) times of a log's rows. `order` lists the usable ones by stamp; the others keep theirs."""
    ends = np.zeros(tag.max() + 2, np.int64)
    for row in order:
        ends[tag[row] + 1] += 1
    rows, paces = np.empty(ends.max(), ROW), np.zeros(len(ends), PACE)
    for code in range(1, len(ends)):
        ends[code] += ends[code - 1]
    by_tag = np.empty(len(order), np.int64)
    for row in order:
        by_tag[ends[tag[row]]] = row
        ends[tag[row]] += 1
    time, start = stamp.copy(), 0
    for code in range(len(ends) - 1):
        own, start = by_tag[start : ends[code]], ends[code]
        for index, row in enumerate(own):
            rows[index].stamp, rows[index].link, rows[index].value = stamp[row], link[row], value[row]
        restamp(paces[code], rows[: len(own)], math.inf, ENDED)
        for index, row in enumerate(own):
            time[row] = rows[index].time
    return time


@compiled(_nrt=False)
def restamp(pace: Any, rows: Array, until: float, sequel: int) -> int:
    """Time one tag's ROWs, which are in order of stamp and go on from its PACE. Repeats get NaN or their original's.

    Returns how many are done. The rest are stamped after `until`, or await the rest of their cluster.
    """
    start = 0
    while start < len(rows):
        first = rows[start].stamp
        silence = first - pace.last if pace.rows else math.inf
        joins = start == 0 and silence <= NEAR and first - pace.first <= _reach(pace.silence)
        end = _cluster_end(rows, start, pace.first + _reach(pace.silence) if joins else first + _reach(silence))
        rounds = _number_rounds(rows, start, end)
        if not _is_cluster(pace, rows, start, end, rounds, pace.silence if joins else silence):
            end = _cluster_end(rows, start, first)
            rounds = _number_rounds(rows, start, end)
        if rows[end - 1].stamp > until or (end == len(rows) and _awaits(pace, rows, start, rounds, sequel)):
            break
        if joins:
            _go_on(pace, rows, end, rounds)
        else:
            _begin(pace, rows, start, end, rounds, sequel if end == len(rows) else ENDED)
        start = end
    return start


@lean
def _reach(silence: float) -> float:
    return min(silence / BURST_SILENCE, LONGEST)


@lean
def _cluster_end(rows: Array, start: int, limit: float) -> int:
    end = start + 1
    while end < len(rows) and rows[end].stamp <= min(max(limit, rows[start].stamp), rows[end - 1].stamp + NEAR):
        end += 1
    return end


@compiled(_nrt=False)
def _number_rounds(rows: Array, start: int, end: int) -> int:
    """Fill in `round`, which goes up when a link comes again. Returns the number of rounds."""
    seen, began, stamped, current, again, copies, deepest = 0, start, start, 0, 0, 0, 0
    for index in range(start, end):
        row, earlier = rows[index], index - 1
        if row.stamp != rows[stamped].stamp:
            stamped = index
        if seen & link_bit(row.link):
            while earlier >= start and rows[earlier].link != row.link:
                earlier -= 1
        else:
            seen, earlier = seen | link_bit(row.link), -1
        row.visit = 0 if earlier < start else rows[earlier].visit + 1
        if row.visit:
            again, deepest = again + 1, max(deepest, row.visit)
            copies += rows[earlier].stamp == row.stamp and rows[earlier].value == row.value
        if earlier >= began:  # rows that share this one's stamp go with it, if they can
            began, current = stamped if earlier < stamped else index, current + 1
            for other in range(began, index):
                rows[other].round = current
        row.round = current
    # Rows that were logged twice, or the odd anchor that answered twice, make no second round.
    single = copies >= 0.9 * again or again < max(ENOUGH, (end - start) / 3)
    if current and (single or current > 1.5 * deepest + 0.5):  # the latter when rows are grouped by anchor
        for index in range(start, end):
            rows[index].round = 0 if single else rows[index].visit
        current = 0 if single else deepest
    return current + 1


@lean
def _is_cluster(pace: Any, rows: Array, start: int, end: int, rounds: int, silence: float) -> bool:
    span = rows[end - 1].stamp - rows[start].stamp
    after = rows[end].stamp - rows[end - 1].stamp if end < len(rows) else math.inf
    if span == 0:
        return True
    stamps, again = 0, False
    for index in range(start + 1, end):
        if rows[index].stamp != rows[index - 1].stamp:
            stamps, again = stamps + 1, again or rows[index].visit > 0
    if rounds == 1:
        full = end - start >= ENOUGH or (end == len(rows) and pace.pieces)
        return full and not again and max(span * ROUND_SILENCE, SHORTEST_SILENCE) <= min(silence, after)
    crowded = span <= stamps * RUSH and not 3 * span > (end - start) * _time_per_row(pace)
    if silence == math.inf:
        return crowded and max(SHORTEST_STALL, BURST_SILENCE * span) <= after < math.inf
    return crowded and silence >= SHORTEST_STALL and after > max(RUSH, 2 * span / stamps)


@lean
def _size_of_next(rows: Array, end: int) -> int:
    return _cluster_end(rows, end, rows[end].stamp + _reach(rows[end].stamp - rows[end - 1].stamp)) - end


@lean
def _time_per_row(pace: Any) -> float:
    return pace.seconds / pace.counted if pace.seconds >= LONGEST else math.nan


@lean
def _awaits(pace: Any, rows: Array, start: int, rounds: int, sequel: int) -> bool:
    """Whether the last cluster should wait: for the rest of a round, or for the burst that a stall leads to."""
    size = 0
    for index in range(start, len(rows)):
        size += rows[index].round == rounds - 1
    partial = pace.pieces and size < max(pace.usual, _round_size(pace, rows[start].stamp)) - 0.5
    if sequel != AWAITED:
        return partial and sequel == UNTIMED
    silence, burst = rows[start].stamp - pace.last, pace.rounds > 1 and pace.last != pace.first
    overdue = silence > 2.5 * size * _time_per_row(pace) or (silence >= LONGEST and pace.seconds < LONGEST)
    stalled = silence >= SHORTEST_STALL and (burst or overdue)
    return partial or stalled or not pace.rows


@compiled(_nrt=False)
def _begin(pace: Any, rows: Array, start: int, end: int, rounds: int, sequel: int) -> None:
    """Time a new cluster."""
    first, last, count = rows[start].stamp, rows[end - 1].stamp, end - start
    silence = first - pace.last if pace.rows else math.inf
    after = rows[end].stamp - last if end < len(rows) else math.inf
    per_row = _time_per_row(pace)
    if pace.rows:
        _learn(pace, first)
        per_row = per_row if per_row > 0 else _time_per_row(pace)
    elif rounds > 1 and end < len(rows):  # the first cluster is seldom full, so the next one gives the rate
        per_row = (rows[end].stamp - first) / _size_of_next(rows, end)
    step = per_row * count / rounds if per_row > 0 else FIRST_STEP
    room = last - pace.time if pace.rows else math.inf
    if first == last == math.floor(first) and silence >= 1 and after >= 1:
        if rounds * step * STRETCH >= 1 and (sequel == ENDED or rounds * step > 1):
            step = 1 / rounds
        time = first + max(1 - rounds * step, 0) if rounds > 1 and silence > 1 and after == 1 else first
    elif sequel == UNTIMED and pace.bursting and silence >= SHORTEST_STALL and rounds < 0.6 * room / step - 0.5:
        time = last - min(room - step, STRETCH * (pace.rounds - 0.5) * step)  # the rest of this burst is yet to come
    elif rounds > 1:  # the last round was measured half a step before it came, on average
        step = room / (rounds + 0.5) if room / (rounds + 0.5) <= STRETCH * step else step
        time = last - (rounds - 0.5) * step
    else:
        time = first + (last - first) / 2
    if pace.rows and time <= pace.time:
        time = creep(pace.time, 0.0, 0.0)
    pace.first, pace.silence, pace.step, pace.rows, pace.rounds = first, silence, step, 0, rounds
    _place(pace, rows, start, end, rounds, time, step)


@lean
def _learn(pace: Any, stamp: float) -> None:
    """Take in the latest cluster, now that the next begins at `stamp`."""
    elapsed = stamp - pace.first
    if pace.seconds >= LONGEST:  # an outage says little of the rate
        elapsed = min(elapsed, max(1.0, 2 * pace.rows * _time_per_row(pace)))
    pace.seconds = pace.seconds / (1 + elapsed) + elapsed
    pace.counted = pace.counted / (1 + elapsed) + pace.rows
    size = _round_size(pace, stamp)
    pace.bursting = pace.rounds > 1 and size > 0
    if size:
        pace.usual = max(size, pace.usual + 0.1 * (size - pace.usual))


@lean
def _round_size(pace: Any, stamp: float) -> float:
    """Rows to a round in the latest cluster, if a row at `stamp` shows that it was one; otherwise 0."""
    span, after = pace.last - pace.first, stamp - pace.last
    if pace.rounds > 1:
        return pace.rows / pace.rounds if after >= max(SHORTEST_STALL, BURST_SILENCE * span) else 0.0
    return pace.size if after > 0 and (span == 0 or after >= max(SHORTEST_SILENCE, ROUND_SILENCE * span)) else 0.0


@compiled(_nrt=False)
def _go_on(pace: Any, rows: Array, end: int, rounds: int) -> None:
    """Time the first rows, which belong to a cluster that an earlier call began."""
    first, last, links, digest = rows[0].stamp, rows[end - 1].stamp, 0, 0.0
    for index in range(end):
        links |= link_bit(rows[index].link)
        digest += rows[index].value * (rows[index].link + 1)
    whole = last == pace.first == math.floor(last) and pace.silence >= 1
    if rounds == 1 and not links & pace.links:  # the rest of a round, which is too late to share its time
        known, size, own = pace.links, pace.size, first + (last - first) / 2
        time = own if pace.time < own and pace.time >= pace.last else creep(pace.time, 0.0, 0.0)
        _place(pace, rows, 0, end, 1, time, 0.0)
        pace.links, pace.size = pace.links | known, pace.size + size
        pace.pieces = True
        if last == pace.first:
            pace.usual = max(pace.usual, pace.size)
    elif last == pace.last and (digest == pace.digest or (2 * end < pace.size and not whole)):
        for index in range(end):
            rows[index].time = math.nan
    elif first > pace.last and pace.time >= pace.last and rounds == 1:  # not seen coming, so it keeps its stamp
        pace.rounds += 1
        _place(pace, rows, 0, end, 1, max(first + (last - first) / 2, creep(pace.time, 0.0, 0.0)), 0.0)
    else:
        limit = last + (1.0 if whole else pace.step)
        step = min(pace.step, max((limit - pace.time) / (rounds + 1), 1e-4))
        pace.rounds += rounds
        _place(pace, rows, 0, end, rounds, creep(pace.time, step, limit), step)


@lean
def _place(pace: Any, rows: Array, start: int, end: int, rounds: int, time: float, step: float) -> None:
    pace.links, pace.size, pace.digest = 0, 0, 0.0
    for index in range(start, end):
        row = rows[index]
        row.time = time + row.round * step
        if row.round == rounds - 1:
            pace.links, pace.size = pace.links | link_bit(row.link), pace.size + 1
            pace.digest += row.value * (row.link + 1)
    pace.last, pace.time, pace.rows = rows[end - 1].stamp, time + (rounds - 1) * step, pace.rows + end - start
