"""Anchor coordinates from ranges between the anchors, from a walk with a tag, or from both."""

from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from firstpath.calibrate import shapes
from firstpath.calibrate.evidence import Evidence
from firstpath.calibrate.layouts import AS_GOOD, Problem
from firstpath.calibrate.spots import Spots, gather_spots
from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import positions_at, tag_heights
from firstpath.core.types import Array, Height, Ranges, Recording, Site, Track
from firstpath.deploy.evidence import gather_evidence
from firstpath.deploy.verdict import POOR_FIT, Survey, conclude, height_notes
from firstpath.estimate.layout import HEAD_HEIGHT, Side
from firstpath.formats.read import read_partial_anchors, read_ranges
from firstpath.pipeline.locate import locate

ROUGH = 0.5  # m, deviation of rough coordinates unless stated
UNKNOWN_HEIGHT = 1.5  # m, deviation of a height that was not given
UNTIMED_RATE = 10.0  # Hz, taken for a table with no times


def survey(
    ranges: Any,
    anchors: Any = None,
    *,
    height: Height = None,
    side: Side = None,
    within: float = ROUGH,
    fixed: Collection[str] = (),
    rough_heights: bool = False,
) -> Survey:
    """Find the anchors.

    Args:
        ranges: Anything that `read_ranges` takes, or a list of paths or recordings.
        anchors: What is known: rough x and y, measured z, or both. Cells may be blank and anchors missing.
        height: The tags' known height in metres, one per tag id, or None.
        side: Whether the tags are "above" or "below" the anchors, where the ranges cannot tell.
        within: The standard deviation of the rough coordinates, in metres.
        fixed: Ids of anchors whose coordinates are exact.
        rough_heights: The given z are as rough as x and y, not measured.
    """
    if not 0 < within < np.inf:
        raise FirstpathError("the rough coordinates' deviation must be a positive number of metres")
    several = isinstance(ranges, list | tuple) and ranges and isinstance(ranges[0], str | PathLike | Recording | Ranges)
    known = None if anchors is None else read_partial_anchors(anchors)
    sources = ranges if several else [ranges]
    recordings = [read_ranges(source, rate=UNTIMED_RATE, anchors=known and known[0]) for source in sources]
    carried = next((read_partial_anchors(one.site) for one in recordings if one.site), ((), np.empty((0, 3))))
    listed, given = known or carried
    evidence = gather_evidence(recordings, listed, given, [fixed] if isinstance(fixed, str) else fixed)
    problem, levels, notes = _pose(evidence, height, side, within, rough_heights)

    spots = _first_spots(problem, levels, side)
    if not len(spots) and not len(evidence.pairs.range):
        raise FirstpathError("no tag hears enough anchors at once: a walk needs 3 with --height, and 4 without")
    bounds = shapes.distance_bounds(len(evidence.anchors), evidence.pairs, spots, problem.heights)
    fit, doubtful = problem.search(_fewer(spots, len(evidence.anchors)), shapes.first_layouts(evidence, *bounds))
    spots = _tracked_spots(problem, fit.parameters, levels, side) if len(spots) else spots
    fit, noise = problem.refine(spots, fit.parameters)

    has_heights = bool(np.isfinite(evidence.given[:, 2]).any())
    if len(spots) and not has_heights and height is None and noise > POOR_FIT:
        raise FirstpathError(
            f"the ranges scatter by {noise:.2f} m about a walk at one level: "
            "give the anchors' measured heights with --anchors, or --height if the tag did keep to one"
        )
    if len(spots) and not has_heights:
        level = np.nanmean(levels)
        rises = np.abs(fit.parameters[:-1, 2] - level)
        has_heights = bool(
            (rises > np.maximum(3 * np.sqrt(np.diag(problem.covariance(fit, noise))[2:-4:4]), 0.5)).any()
        )
        if not has_heights:
            problem = replace(problem, heights=0 * rises + level, height_deviations=0 * rises)
            fit, noise = problem.refine(fit.spots, problem.start(fit.parameters[:-1, :2]))
    notes += height_notes(evidence, has_heights, bool(len(spots)), side)
    doubtful |= problem.rivals(fit, noise)[1] > -AS_GOOD
    deviations = problem.deviations(fit, noise, shapes.largest_group(bounds[1]))
    return conclude(problem, fit, noise, deviations, doubtful, has_heights, notes)


def _pose(
    evidence: Evidence, height: Height, side: Side, within: float, rough_heights: bool
) -> tuple[Problem, Array, list[str]]:
    """The problem, each tag's height (NaN if free), and what had to be assumed."""
    levels, notes = tag_heights(height, evidence.walk.tags), []
    measured = np.isfinite(evidence.given[:, 2])
    if len(evidence.walk) and np.isnan(levels).all() and not measured.any():
        levels[:] = 0.0
        notes.append("no height was given, so the tag is taken to keep to one level, z = 0 (see --height)")
    if measured.any():
        usual = evidence.given[measured, 2].mean() + 0.1  # off their plane, where the height has no gradient
    else:
        usual = np.nanmean(levels) + (-1.0 if side == "above" else 1.0) if len(evidence.walk) else 0.0
    unknown = UNKNOWN_HEIGHT if measured.any() or len(evidence.walk) else 0.0
    deviations = np.where(measured, within * rough_heights * ~evidence.fixed, unknown)
    return Problem(evidence, within, np.where(measured, evidence.given[:, 2], usual), deviations), levels, notes


def _spot_limit(anchors: int) -> int:
    return max(3000, 60 * anchors)


def _first_spots(problem: Problem, levels: Array, side: Side) -> Spots:
    walk, middle = problem.evidence.walk, problem.heights.mean()
    below = side == "below" or (side is None and middle > HEAD_HEIGHT)
    guess = middle if problem.heights.std() > 0.5 and side is None else middle + (-1.0 if below else 1.0)
    heights = levels[walk.tag]
    positions = np.outer(np.where(np.isnan(heights), guess, heights), [0, 0, 1.0])
    return gather_spots(walk, positions, heights, _spot_limit(len(problem.heights)))


def _fewer(spots: Spots, anchors: int) -> Spots:
    """Enough to search with."""
    return spots.keep(spots.owners() % (len(spots) // max(400, 20 * anchors) + 1) == 0)


def _tracked_spots(problem: Problem, parameters: Array, levels: Array, side: Side) -> Spots:
    """Spots again, now that the tracker can say how the tag moved between the ranges of each."""
    walk = problem.evidence.walk
    heights = {tag: level for tag, level in zip(walk.tags, levels.tolist(), strict=True) if np.isfinite(level)}
    site = Site(walk.anchors, parameters[:-1, :3].copy())
    fixes = locate(walk, site, height=heights or None, side=side, model="prior").fixes
    fixes = fixes.take(np.isfinite(fixes.position[:, 0]))
    positions = positions_at(Track(fixes.time, fixes.tag, fixes.position, fixes.tags), walk.time, walk.tag, walk.tags)
    found = np.isfinite(positions[:, 0])
    if found.mean() < 0.5:
        return _first_spots(problem, levels, side)
    return gather_spots(walk.take(found), positions[found], levels[walk.tag[found]], _spot_limit(len(site.anchors)))
