"""Cutting ranges into rounds."""

from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.types import Array, Ranges

MAX_AGE = 1.0  # s, by default, of a range that a single-round solver still uses


class Samples(NamedTuple):
    rows: Array  # (n,) SAMPLE, by body and then time
    spans: Array  # (rounds, 2) the rows that each round brings


class Rounds(NamedTuple):
    """The moments at which there is to be a fix. A body may have some with no measurement."""

    time: Array  # (rounds,) s
    tag: Array  # (rounds,) int32
    bounds: Array  # (rounds + 1,) each one's measurements
    samples: Samples | None = None  # for bodies


def rounds_of(ranges: Ranges) -> Rounds:
    return Rounds(*_rounds(ranges.time, ranges.tag))


def with_samples(rounds: Rounds, samples: Array, owner: Array) -> Rounds:
    """Give each round the (n,) SAMPLEs of its body since the one before."""
    order = np.lexsort((samples["time"], owner))
    keys = owner[order] + 1j * samples["time"][order]  # complex numbers sort by their real part first
    by_body = np.argsort(rounds.tag, kind="stable")
    body = rounds.tag[by_body]
    ends = np.searchsorted(keys, body + 1j * rounds.time[by_body], "right")
    spans = np.empty((len(body), 2), np.int64)
    spans[by_body, 1] = ends
    spans[by_body, 0] = np.maximum(np.append(0, ends[:-1])[: len(ends)], np.searchsorted(owner[order], body))
    return rounds._replace(samples=Samples(samples[order], spans))


def round_bounds(ranges: Ranges) -> Array:
    """(rounds + 1,) indices: round r is rows bounds[r]:bounds[r + 1]. Each round's rows must be adjacent."""
    return _rounds(ranges.time, ranges.tag)[2]


@compiled
def _rounds(time: Array, tag: Array) -> tuple[Array, Array, Array]:
    count = 0
    for row in range(len(time)):
        count += row == 0 or time[row] != time[row - 1] or tag[row] != tag[row - 1]
    times, tags, bounds = np.empty(count), np.empty(count, np.int32), np.empty(count + 1, np.int64)
    bounds[count], count = len(time), 0
    for row in range(len(time)):
        if row == 0 or time[row] != time[row - 1] or tag[row] != tag[row - 1]:
            times[count], tags[count], bounds[count], count = time[row], tag[row], row, count + 1
    return times, tags, bounds


@compiled
def group_by_code(codes: Array, code_count: int) -> tuple[Array, Array]:
    """A stable counting sort: rows order[starts[c]:starts[c + 1]] have code c."""
    starts = np.zeros(code_count + 1, np.int64)
    for code in codes:
        starts[code + 1] += 1
    for code in range(code_count):
        starts[code + 1] += starts[code]
    order, filled = np.empty(len(codes), np.int64), starts.copy()
    for row in range(len(codes)):
        order[filled[codes[row]]] = row
        filled[codes[row]] += 1
    return order, starts


def latest_ranges(ranges: Ranges, bounds: Array, max_age: float = MAX_AGE) -> tuple[Array, Array]:
    """Each anchor's latest range, no older than `max_age` seconds, at each round of rows in time order.

    Returns (edges, members): round r has the rows members[edges[r]:edges[r + 1]], its own first.
    """
    link = ranges.anchor if ranges.reference is None else (2 * ranges.anchor + (ranges.reference >= 0)).astype(np.int32)
    return _latest(ranges.time, ranges.tag, link, bounds, len(ranges.tags), 2 * len(ranges.anchors), max_age)


@compiled
def _latest(
    time: Array, tag: Array, anchor: Array, bounds: Array, tag_count: int, anchor_count: int, max_age: float
) -> tuple[Array, Array]:
    edges, members = np.zeros(len(bounds), np.int64), np.empty(2 * len(time) + anchor_count, np.int64)
    previous, seen_in = np.full(tag_count, -1), np.full(anchor_count, -1)
    count = 0
    for r in range(len(bounds) - 1):
        if count + anchor_count > len(members):
            members = np.concatenate((members, members))
        first = bounds[r]
        own, before = bounds[r + 1] - first, previous[tag[first]]
        for i in range(own + (edges[before + 1] - edges[before] if before >= 0 else 0)):
            row = first + i if i < own else members[edges[before] + i - own]
            if seen_in[anchor[row]] != r and time[first] - time[row] <= max_age:
                seen_in[anchor[row]], members[count] = r, row
                count += 1
        edges[r + 1], previous[tag[first]] = count, r
    return edges, members[:count]
