"""Joining recordings, picking their tags, and spelling their anchors as a site does."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing, match_ids
from firstpath.core.types import UNNAMED_TAG, Fixes, Imu, Odometry, Ranges, Recording, Site, Track, index_ids

Tagged = TypeVar("Tagged", Ranges, Fixes, Track, Imu, Odometry)
STREAMS = ("ranges", "arrivals", "imu", "odometry")  # a recording's tables that run in time
OVERLAP = 1.0  # s that two files' rows of one link may share, as when a logger starts a new file


def streams_of(recording: Recording) -> dict[str, Any]:
    """Those of its STREAMS that it has."""
    return {name: rows for name in STREAMS if (rows := getattr(recording, name)) is not None}


def join(recordings: Sequence[Recording], names: Sequence[str]) -> Recording:
    """One recording, in order of time, from files with these names."""
    spans = [_spans(recording.ranges) for recording in recordings]
    for (one, first), (other, second) in combinations(zip(names, spans, strict=True), 2):
        for tag, anchor, reference in first.keys() & second.keys():
            starts, ends = zip(first[tag, anchor, reference], second[tag, anchor, reference], strict=True)
            if min(ends) - max(starts) > OVERLAP:
                raise FirstpathError(
                    f"{one} and {other} both have tag {tag} and anchor {anchor} at the same times: "
                    "if they are of different tags, name each with `convert --tag-id`"
                )
    parts: dict[str, Any] = {}
    for name in STREAMS:
        if present := [rows for recording in recordings if (rows := getattr(recording, name)) is not None]:
            rows = type(present[0]).concatenate(present)
            parts[name] = rows.take(np.argsort(rows.time, kind="stable"))
    sites = [recording.site for recording in recordings if recording.site]
    places = {anchor: place for site in sites for anchor, place in zip(site.anchors, site.positions, strict=True)}
    site = Site(tuple(places), np.array(list(places.values()))) if places else None
    return Recording(site=site, skipped=sum((recording.skipped for recording in recordings), Counter()), **parts)


def _spans(ranges: Ranges) -> dict[tuple[str, str, str], tuple[float, float]]:
    """Each link's first and last time."""
    reference = np.full(len(ranges), -1) if ranges.reference is None else ranges.reference
    names, shape = (*ranges.anchors, ""), (len(ranges.tags) + 1, *[len(ranges.anchors) + 1] * 2)
    links, link = np.unique(
        np.ravel_multi_index((ranges.tag, ranges.anchor, reference), shape, "wrap"), return_inverse=True
    )
    first, last = np.full(len(links), np.inf), np.full(len(links), -np.inf)
    np.minimum.at(first, link, ranges.time)
    np.maximum.at(last, link, ranges.time)
    rows = zip(*np.unravel_index(links, shape), first, last, strict=True)
    return {(ranges.tags[tag], names[anchor], names[other]): (start, end) for tag, anchor, other, start, end in rows}


def spelt_as(
    recording: Recording, anchors: Sequence[str], match: Callable[..., tuple[str, ...]] = match_ids
) -> Recording:
    """With hex ids spelt as among these anchors."""
    if (ids := match(recording.ranges.anchors, anchors)) != recording.ranges.anchors:
        recording = replace(recording, ranges=replace(recording.ranges, anchors=ids))
    if (arrivals := recording.arrivals) is not None:
        senders, receivers = match(arrivals.senders, anchors), match(arrivals.receivers, anchors)
        recording = replace(recording, arrivals=replace(arrivals, senders=senders, receivers=receivers))
    return recording


def check_tags(wanted: Sequence[str], present: Sequence[str]) -> tuple[str, ...]:
    """The wanted tags as they are spelt among those present. Refuses one that is not there."""
    wanted = match_ids(list(dict.fromkeys(wanted)), present)
    if absent := [tag for tag in wanted if tag not in present]:
        raise FirstpathError(f"there is no tag {absent[0]}; the tags are {listing(present)}")
    return wanted


def of_tags(rows: Tagged, tags: Sequence[str]) -> Tagged:
    """The rows of those of the tags that are there. A table without tags stays whole."""
    if rows.tags == (UNNAMED_TAG,) or not rows.tags:
        return rows
    kept = tuple(tag for tag in rows.tags if tag in tags)
    tag = index_ids(rows.tags, kept)[rows.tag]
    return replace(rows, tag=tag, tags=kept).take(tag >= 0)


def with_own_tags(rows: Tagged) -> Tagged:
    """Listing only the tags that have rows."""
    used, tag = np.unique(rows.tag, return_inverse=True)
    return replace(rows, tag=tag.astype(np.int32), tags=tuple(rows.tags[code] for code in used.tolist()))


def tags_of(recording: Recording) -> list[str]:
    """With raw arrivals, every node may be one."""
    nodes = () if recording.arrivals is None else (*recording.arrivals.senders, *recording.arrivals.receivers)
    return list(dict.fromkeys([*recording.ranges.tags, *nodes]))


def recording_of_tags(recording: Recording, tags: Sequence[str]) -> Recording:
    """Sensors stay whole, as their rows may be under a body's name. Packets between anchors stay too."""
    ranges, arrivals = recording.ranges, recording.arrivals
    blinking = [] if arrivals is None else [node for node in arrivals.senders if node not in arrivals.receivers]
    tags = check_tags(tags, tags_of(recording))
    if arrivals is not None:
        arrivals = arrivals.take(
            (index_ids(arrivals.senders, [n for n in blinking if n not in tags]) < 0)[arrivals.sender]
        )
    return replace(recording, ranges=of_tags(ranges, tags), arrivals=arrivals, rows=None)
