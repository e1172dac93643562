"""Getting ranges ready for the estimators: known anchors, real readings, the right unit, in order, once each."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from firstpath.core.algebra import compiled, lean, sight, vector
from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_RANGE
from firstpath.core.types import Array, Ranges, Site, index_ids
from firstpath.formats.clock.stamps import BURST_SILENCE, NEAR, link_bit, links_of, restamp_log

NAMED = 8  # anchors per reason; any more are counted together
UNIT_SAMPLE = 20_000  # rows
FAILURE_CODES = (65.535, 655.35)  # m: 16 bits of ones, in mm and in cm
BASELINE_SLACK = 1.0  # m by which a difference may exceed the distance between its two anchors


def prepare(ranges: Ranges, site: Site | None) -> tuple[Ranges, Counter[str]]:
    """Usable ranges sorted by time and tag and indexed by the site's anchors, with the rest counted by reason."""
    ranges, rows, skipped = screen(ranges, site)
    return (ranges if rows is None else ranges.take(rows)), skipped


def screen(ranges: Ranges, site: Site | None, units: bool = True) -> tuple[Ranges, Array | None, Counter[str]]:
    """As `prepare`, without the copy: all the ranges re-indexed and restamped, and the rows to take (None for all)."""
    skipped: Counter[str] = Counter()
    given = ranges
    if site is not None and ranges.anchors is not site.anchors:
        ranges = reindexed(ranges, index_ids(ranges.anchors, site.anchors), site)
    if site is not None and units:
        check_units(ranges, site)
    usable = find_usable(ranges, given, site, skipped)
    ordered, crowded = _look_over(ranges.time, ranges.tag, _pairs(ranges), len(ranges.tags))
    if usable is None and ordered and not crowded:
        return ranges, None, skipped
    rows = np.arange(len(ranges)) if usable is None else np.flatnonzero(usable)
    if not ordered:
        rows = by_time(ranges, rows)
    if len(rows) and (crowded or not ordered):
        time = restamp_log(rows, ranges.time, ranges.tag, links_of(ranges), ranges.range)
        if not np.array_equal(time, ranges.time, equal_nan=True):
            ranges = replace(ranges, time=time)
            rows = by_time(ranges, rows)
        elif usable is None and ordered and find_repeats(ranges, Counter()) is None:
            return ranges, None, skipped
    repeated = find_repeats(ranges, skipped, rows)
    return ranges, rows if repeated is None else rows[~repeated], skipped


def by_time(ranges: Ranges, rows: Array) -> Array:
    return rows[np.lexsort((ranges.tag[rows], ranges.time[rows]))]


def reindexed(ranges: Ranges, codes: Array, site: Site, **columns: object) -> Ranges:
    """The ranges indexed by the site's anchors, given each of their own anchors' index there, or -1."""
    if ranges.reference is not None:
        columns["reference"] = np.append(codes, np.int32(-1))[ranges.reference]
    changed = object.__new__(Ranges)  # `replace` would take a quarter of a robot's whole call to `Tracker.update`
    vars(changed).update(vars(ranges), anchor=codes.take(ranges.anchor), anchors=site.anchors, **columns)
    return changed


def is_plain(ranges: Ranges) -> bool:
    """Whether these are real ranges to known anchors, in order of time, with none twice in a round."""
    return ranges.reference is None and _is_plain(ranges.time, ranges.tag, ranges.anchor, ranges.range)


def find_usable(ranges: Ranges, given: Ranges, site: Site | None, skipped: Counter[str]) -> Array | None:
    """(n,) which rows are real readings of known anchors, or None if all are. `given` is them before re-indexing."""
    if ranges.reference is None or given.reference is None:
        if _all_real(ranges.time, ranges.anchor, ranges.range):
            return None
        paired, reference, named = np.zeros(len(ranges), bool), ranges.anchor, given.anchor
    else:
        paired, reference, named = given.reference >= 0, ranges.reference, given.reference
    size, usable = np.abs(ranges.range), np.ones(len(ranges), bool)
    failed = ~(size <= MAX_RANGE) | ~np.isfinite(ranges.time) | (~paired & np.isin(size, (0, *FAILURE_CODES)))
    faults = [
        ("not in the anchors file", ranges.anchor < 0, given.anchor),
        ("reference not in the anchors file", paired & (reference < 0), named),
        (f"failed range: 0, a failure code or over {MAX_RANGE:.0f} m", failed, given.anchor),
        ("difference of an anchor against itself", paired & (reference == ranges.anchor), given.anchor),
    ]
    if site is not None and paired.any():
        baseline = _baselines(np.asarray(site.positions, np.float64), ranges.anchor, reference)
        faults.append(
            ("difference longer than its baseline", paired & (size > baseline + BASELINE_SLACK), given.anchor)
        )
    for reason, faulty, anchor in faults:
        if not faulty.any():
            continue
        for rank, (code, count) in enumerate(zip(*np.unique(anchor[faulty & usable], return_counts=True), strict=True)):
            skipped[f"{reason} ({f'anchor {given.anchors[code]}' if rank < NAMED else 'other anchors'})"] += int(count)
        usable &= ~faulty
    return None if usable.all() else usable


def find_repeats(ranges: Ranges, skipped: Counter[str], rows: Array | None = None) -> Array | None:
    """Which of the rows, in order of time and tag, measure what their round already has; or None if none does."""
    columns = ranges.time, ranges.tag, _pairs(ranges)
    repeated, count = _repeats(*(columns if rows is None else [column[rows] for column in columns]))
    if not count:
        return None
    skipped["repeated"] += count
    return repeated


def _pairs(ranges: Ranges) -> Array:
    """As `links_of`, but alike for a difference and its reverse."""
    if ranges.reference is None:
        return ranges.anchor
    lower, upper = np.minimum(ranges.anchor, ranges.reference), np.maximum(ranges.anchor, ranges.reference)
    return links_of(replace(ranges, anchor=upper, reference=lower))


@compiled
def _baselines(positions: Array, anchor: Array, reference: Array) -> Array:
    metres = np.empty(len(anchor))
    for row in range(len(anchor)):
        metres[row] = sight(vector(positions[anchor[row]]), positions[reference[row]])[0] if len(positions) else 0.0
    return metres


@compiled
def _all_real(time: Array, anchor: Array, measured: Array) -> bool:
    real = True
    for row in range(len(time)):
        size = abs(measured[row])
        real &= (anchor[row] >= 0) & (size > 0) & (size <= MAX_RANGE) & (abs(time[row]) < math.inf)
        real &= (size != FAILURE_CODES[0]) & (size != FAILURE_CODES[1])
    return real


@lean
def _is_repeat(link: Array, first: int, row: int, seen: int) -> bool:
    """Whether a row's link is among those from row `first` on, whose bits are in `seen`."""
    if seen & link_bit(link[row]):
        for earlier in range(first, row):
            if link[earlier] == link[row]:
                return True
    return False


@compiled
def _is_plain(time: Array, tag: Array, anchor: Array, measured: Array) -> bool:
    for row in range(1, len(time)):
        if time[row] < time[row - 1]:
            return False
    return _all_real(time, anchor, measured) and not _repeats(time, tag, anchor)[1]


@compiled
def _look_over(time: Array, tag: Array, link: Array, tag_count: int) -> tuple[bool, bool]:
    """Whether rows are in order of time and tag, and if so whether some tag's stamps may form a cluster."""
    last, gaps, first, seen, crowded = np.full(tag_count, np.nan), np.full(tag_count, np.nan), 0, 0, False
    for row in range(len(time)):
        if not row or time[row] != time[first] or tag[row] != tag[first]:
            if not time[row] >= time[first] or (time[row] == time[first] and tag[row] < tag[first]):
                return False, False
            gap, before = time[row] - last[tag[row]], gaps[tag[row]]
            crowded |= (gap <= NEAR and before >= BURST_SILENCE * gap) or (
                before <= NEAR and gap >= BURST_SILENCE * before
            )
            last[tag[row]], gaps[tag[row]], first, seen = time[row], gap, row, 0
        crowded |= _is_repeat(link, first, row, seen)
        seen |= link_bit(link[row])
    return True, crowded


@compiled
def _repeats(time: Array, tag: Array, link: Array) -> tuple[Array, int]:
    repeated, count, first, seen = np.zeros(len(time), np.bool_), 0, 0, 0
    for row in range(len(time)):
        if time[row] != time[first] or tag[row] != tag[first]:
            first, seen = row, 0
        repeated[row] = _is_repeat(link, first, row, seen)
        count, seen = count + repeated[row], seen | link_bit(link[row])
    return repeated, count


def check_units(ranges: Ranges, site: Site) -> None:
    """Refuse ranges and anchors in different units.

    Two ranges taken together and the distance between their anchors form a triangle. A bad link breaks some of
    those triangles; a wrong unit breaks nearly all, by far.
    """
    if ranges.reference is not None:  # differences form no triangles
        return
    head = slice(0, UNIT_SAMPLE)
    rows = np.lexsort((ranges.time[head], ranges.tag[head]))
    rows = rows[(ranges.anchor[rows] >= 0) & (ranges.range[rows] > 0) & ~np.isin(ranges.range[rows], FAILURE_CODES)]
    a, b = rows[:-1], rows[1:]
    apart = np.linalg.norm(site.positions[ranges.anchor[a]] - site.positions[ranges.anchor[b]], axis=1)
    paired = (ranges.tag[a] == ranges.tag[b]) & (ranges.time[b] - ranges.time[a] < 2.0) & (apart > 0)
    if paired.sum() < 2:
        return
    first, second, apart = ranges.range[a[paired]], ranges.range[b[paired]], apart[paired]
    shorter, spacing = np.median(np.minimum(first, second)), np.median(apart)
    unequal = np.mean(np.abs(first - second) > 3 * apart) > 0.8
    if (unequal and shorter > 20) or (shorter > 200 and shorter > 25 * spacing):
        words, unit = ("centimetres", "cm") if shorter < 200 * spacing else ("millimetres", "mm")
        raise FirstpathError(
            f"the ranges (about {shorter:.0f}) look like {words}, not metres: give --units {unit}, "
            f"or name the column range_{unit}"
        )
    if spacing > 50 and np.mean(apart > 5 * (first + second)) > 0.8:
        raise FirstpathError(
            f"the anchors are about {spacing:.0f} apart but the ranges only {shorter:.1f} m: "
            "give their coordinates in metres, not centimetres or millimetres"
        )
