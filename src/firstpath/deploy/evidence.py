"""Sorting a survey's recordings into ranges between anchors and walks."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.ndimage import median_filter

from firstpath.calibrate.evidence import Evidence, Pairs
from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges, Recording, Site, index_ids
from firstpath.pipeline.rounds import check_units, prepare

MAX_SURVEY_ANCHORS = 300
MAX_WALK_ROWS = 500_000  # of a longer walk, evenly spread stretches are used
STRETCH = 10.0  # s
STEADY = 0.3  # m between the quartiles of a link's ranges, within which both its ends stand still
LEAST_WALK = 0.7  # m by which the ranges of a walk must vary
LONGEST_USUAL = 150.0  # m; a larger median range is in another unit


def gather_evidence(
    recordings: Sequence[Recording], listed: tuple[str, ...], given: Array, fixed: Collection[str]
) -> Evidence:
    """Sort the ranges into those between anchors and those of walks. `given` is (listed, 3), NaN where unknown."""
    skipped: Counter[str] = Counter()
    heard = dict.fromkeys([*listed, *(name for recording in recordings for name in recording.ranges.anchors)])
    between, walks, start = [], [], 0.0
    for recording in recordings:
        ranges, dropped = prepare(recording.ranges, None)
        skipped += recording.skipped + dropped
        if not len(ranges):
            raise FirstpathError(f"there are no usable ranges: {next(iter(skipped), 'the table is empty')}")
        _check_units(ranges, listed, given)
        is_anchor = _anchor_tags(ranges, heard, bool(listed))
        between.append(ranges.take(is_anchor[ranges.tag]))
        walk = ranges.take(~is_anchor[ranges.tag])
        walks.append(replace(walk, time=walk.time - ranges.time[0] + start))  # one after another, whatever their clocks
        start += ranges.time[-1] - ranges.time[0] + 10 * STRETCH
    senders = [part.tags[code] for part in between for code in np.unique(part.tag)]
    anchors = (*listed, *sorted({*senders, *heard} - set(listed), key=lambda name: (len(name), name)))
    if not 3 <= len(anchors) <= MAX_SURVEY_ANCHORS:
        raise FirstpathError(f"a survey takes 3 to {MAX_SURVEY_ANCHORS} anchors, and there are {len(anchors):,}")
    given = np.vstack([given, np.full((len(anchors) - len(listed), 3), np.nan)])
    for name in fixed:
        if name not in anchors or np.isnan(given[anchors.index(name), 0]):
            raise FirstpathError(f"anchor {name} cannot be fixed: the anchors file gives no x and y for it")
    origin = np.append(next((row[:2] for row in given if np.isfinite(row[0])), np.zeros(2)), 0.0)
    pairs, walk = _pairs(Ranges.concatenate(between), anchors), _thinned(Ranges.concatenate(walks), anchors)
    if len(walk) and _variation(walk) < LEAST_WALK:
        if not len(pairs.range):
            raise FirstpathError("the tag hardly moves, so these ranges do not determine the anchors: walk among them")
        skipped["from a tag that hardly moves"] += len(walk)
        walk = walk.take(slice(0))
    return Evidence(anchors, given - origin, origin, index_ids(anchors, list(fixed)) >= 0, pairs, walk, skipped)


def _check_units(ranges: Ranges, listed: tuple[str, ...], given: Array) -> None:
    placed = np.isfinite(given[:, 0])
    site = Site(tuple(name for name, has in zip(listed, placed, strict=True) if has), np.nan_to_num(given[placed]))
    if listed and not set(listed) & {*ranges.anchors, *ranges.tags}:
        raise FirstpathError(f"the anchors file lists none of the ranges' anchors, such as {ranges.anchors[0]}")
    if placed.sum() > 2:
        check_units(replace(ranges, anchor=index_ids(ranges.anchors, site.anchors)[ranges.anchor]), site)
    elif (usual := np.median(ranges.range)) > LONGEST_USUAL:
        raise FirstpathError(f"the ranges (about {usual:.0f}) do not look like metres: give --units cm or --units mm")


def _anchor_tags(ranges: Ranges, anchors: Collection[str], has_list: bool) -> Array:
    """(tags,) which tags are anchors. One that merely shares an anchor's id moves, or ranges to that anchor."""
    named = np.array([tag in anchors for tag in ranges.tags])
    still = np.zeros(len(ranges.tags), bool)
    if not named.any():
        return still
    for code, rows in group_rows(ranges.tag):
        links = {ranges.anchors[anchor]: ranges.range[rows[own]] for anchor, own in group_rows(ranges.anchor[rows])}
        spreads = [np.ptp(np.percentile(link, [25, 75])) for link in links.values()]
        still[code] = np.median(spreads) < STEADY and np.median(links.get(ranges.tags[code], 0.0)) < STEADY
    # Where each pair is measured once, the first anchor is in the tag column only.
    unlisted = (named & still).any() and (~named & still).sum() == 1 and not has_list
    return still & (named | unlisted)


def _pairs(ranges: Ranges, anchors: tuple[str, ...]) -> Pairs:
    ends = np.sort([index_ids(ranges.tags, anchors)[ranges.tag], index_ids(ranges.anchors, anchors)[ranges.anchor]], 0)
    links = [rows for _, rows in group_rows(ends[0] * len(anchors) + ends[1]) if ends[0, rows[0]] != ends[1, rows[0]]]
    firsts = np.array([rows[0] for rows in links], int)
    return Pairs(np.ascontiguousarray(ends.T[firsts]), np.array([np.median(ranges.range[rows]) for rows in links]))


def _variation(walk: Ranges) -> float:
    """How far the ranges to a typical anchor vary, in metres, outliers aside."""
    order = np.argsort(walk.tag, kind="stable")
    links = (walk.range[order[rows]] for _, rows in group_rows(walk.anchor[order]))
    return float(np.median([np.ptp(median_filter(link, min(9, len(link) // 10 * 2 + 1))) for link in links]))


def _thinned(walk: Ranges, anchors: tuple[str, ...]) -> Ranges:
    anchor = index_ids(walk.anchors, anchors)[walk.anchor]
    every = -(-len(walk) // MAX_WALK_ROWS) or 1
    return Ranges(walk.time, walk.tag, anchor, walk.range, walk.tags, anchors).take(walk.time // STRETCH % every == 0)
