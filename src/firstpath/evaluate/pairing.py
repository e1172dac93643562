"""Finding the truth that goes with a row."""

from dataclasses import replace

import numpy as np

from firstpath.core.text import listing
from firstpath.core.tracks import positions_at
from firstpath.core.types import UNNAMED_TAG, Array, Fixes, Ranges, Track


def is_lone_pair(ours: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
    """A table without tags stands for the other's only tag."""
    return len(ours) == len(theirs) == 1 and UNNAMED_TAG in (*ours, *theirs)


def true_positions(rows: Fixes | Ranges | Track, truth: Track) -> Array:
    """(n, 3) m, NaN where the truth does not say."""
    if is_lone_pair(rows.tags, truth.tags):
        truth = replace(truth, tags=rows.tags)
    return positions_at(truth, rows.time, rows.tag, rows.tags)


def headings(yaw: Array) -> Array:
    """(n, 3) level unit vectors."""
    return np.column_stack([np.cos(yaw), np.sin(yaw), np.zeros(len(yaw))])


def true_yaws(fixes: Fixes, truth: Track) -> Array:
    """(n,) rad, interpolated the short way round; NaN where the truth does not say."""
    if truth.yaw is None:
        return np.full(len(fixes), np.nan)
    east, north, _ = true_positions(fixes, replace(truth, position=headings(truth.yaw))).T
    return np.arctan2(north, east)


def why_unpaired(fixes: Fixes, truth: Track) -> str:
    if not len(fixes) or not len(truth):
        return "there are no positions or no truth to compare"
    if not is_lone_pair(fixes.tags, truth.tags) and not set(fixes.tags) & set(truth.tags):
        hint = ": --tag picks one" * (truth.tags == (UNNAMED_TAG,))
        return f"the fixes are of the tags {listing(fixes.tags, 5)} but the truth is of {listing(truth.tags, 5)}{hint}"
    spans = [f"from {rows.time.min():.1f} to {rows.time.max():.1f} s" for rows in (fixes, truth)]
    return (
        f"the truth covers none of the fixes: they run {spans[0]}, and the truth {spans[1]}; "
        "--align finds a clock offset if the two paths match"
    )
