"""Getting ranges ready for the estimators: known anchors, real readings, the right unit, in order, once each."""

from collections import Counter
from dataclasses import replace

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_RANGE
from firstpath.core.types import Array, Ranges, Site, index_ids

NAMED = 8  # anchors per reason; any more are counted together
UNIT_SAMPLE = 20_000  # rows


def prepare(ranges: Ranges, site: Site | None) -> tuple[Ranges, Counter[str]]:
    """Usable ranges sorted by time and tag and indexed by the site's anchors, with the rest counted by reason."""
    ranges, rows, skipped = screen(ranges, site)
    return (ranges if rows is None else ranges.take(rows)), skipped


def screen(ranges: Ranges, site: Site | None, units: bool = True) -> tuple[Ranges, Array | None, Counter[str]]:
    """As `prepare`, without the copy: all the ranges re-indexed, and the rows to take (None for all, as they are)."""
    skipped: Counter[str] = Counter()
    named, anchor = ranges.anchors, ranges.anchor
    if site is not None and named is not site.anchors:
        ranges = replace(ranges, anchor=index_ids(named, site.anchors)[anchor], anchors=site.anchors)
    if site is not None and units:
        check_units(ranges, site)
    if _is_clean(ranges.time, ranges.tag, ranges.anchor, ranges.range, len(ranges.anchors)):
        return ranges, None, skipped
    unknown = ranges.anchor < 0
    failed = ~unknown & ((ranges.range == 0) | ~(np.abs(ranges.range) <= MAX_RANGE) | ~np.isfinite(ranges.time))
    _count_by_anchor(skipped, "not in the anchors file", anchor[unknown], named)
    _count_by_anchor(skipped, f"failed range, 0 or over {MAX_RANGE:.0f} m", anchor[failed], named)
    rows = np.lexsort((ranges.tag, ranges.time))
    rows = rows[~(unknown | failed)[rows]]
    repeated = _repeats(rows, ranges.time, ranges.tag, ranges.anchor, len(ranges.anchors))
    if repeated.any():
        skipped["repeated"] = int(repeated.sum())
        rows = rows[~repeated]
    return ranges, rows, skipped


def _count_by_anchor(skipped: Counter[str], reason: str, anchor: Array, names: tuple[str, ...]) -> None:
    for rank, (code, count) in enumerate(zip(*np.unique(anchor, return_counts=True), strict=True)):
        skipped[f"{reason} ({f'anchor {names[code]}' if rank < NAMED else 'other anchors'})"] += int(count)


@compiled
def _is_clean(time: Array, tag: Array, anchor: Array, measured: Array, anchor_count: int) -> bool:
    seen_in, first = np.full(anchor_count, -1), 0
    for row in range(len(time)):
        if time[row] != time[first] or tag[row] != tag[first]:
            if time[row] < time[first] or (time[row] == time[first] and tag[row] < tag[first]):
                return False
            first = row
        if (
            anchor[row] < 0
            or seen_in[anchor[row]] == first
            or not (0 < abs(measured[row]) <= MAX_RANGE and np.isfinite(time[row]))
        ):
            return False
        seen_in[anchor[row]] = first
    return True


@compiled
def _repeats(rows: Array, time: Array, tag: Array, anchor: Array, anchor_count: int) -> Array:
    repeated, seen_in, first = np.zeros(len(rows), np.bool_), np.full(anchor_count, -1), 0
    for i, row in enumerate(rows):
        if time[row] != time[rows[first]] or tag[row] != tag[rows[first]]:
            first = i
        repeated[i], seen_in[anchor[row]] = seen_in[anchor[row]] == first, first
    return repeated


def check_units(ranges: Ranges, site: Site) -> None:
    """Refuse ranges and anchors in different units.

    Two ranges taken together and the distance between their anchors form a triangle. A bad link breaks some of
    those triangles; a wrong unit breaks nearly all, by far.
    """
    head = slice(0, UNIT_SAMPLE)
    rows = np.lexsort((ranges.time[head], ranges.tag[head]))
    rows = rows[(ranges.anchor[rows] >= 0) & (ranges.range[rows] > 0)]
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
