"""Anchor coordinates from ranges between the anchors, from a walk with a tag, or from both."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import positions_at, tag_heights
from firstpath.core.types import Array, Height, Ranges, Recording, Site, Track
from firstpath.deploy import shapes
from firstpath.deploy.evidence import Evidence, gather_evidence
from firstpath.deploy.fitting import AS_GOOD, Problem
from firstpath.estimate import network
from firstpath.estimate.layout import HEAD_HEIGHT, Side
from firstpath.estimate.network import OFFSET, SLOPE, Fit, Spots
from firstpath.formats.read import read_partial_anchors, read_ranges
from firstpath.pipeline.locate import locate

ROUGH = 0.5  # m, deviation of rough coordinates unless stated
UNKNOWN_HEIGHT = 1.5  # m, deviation of a height that was not given
LOOSE = 0.35  # m; an anchor with a larger deviation is named
UNDETERMINED = 1.0  # m; one with a larger deviation and no rough coordinates is left out
PATTERN = 0.03  # m; an antenna's pattern mimics a shift of this size, which shows in no residual
POOR_FIT = 0.15  # m of scatter
UNTIMED_RATE = 10.0  # Hz, taken for a table with no times


@dataclass(frozen=True, eq=False)
class Survey:
    site: Site  # without heights when nothing determines them
    deviations: Array  # (anchors, 3) m, standard; of the layout's shape, unless two anchors are fixed
    offset: float  # m that all ranges read long
    scatter: float  # m, of the ranges about the result
    notes: tuple[str, ...]  # the frame, and what the data cannot determine
    skipped: Counter[str]  # rows by reason

    def deviation_columns(self) -> dict[str, Array]:
        axes = "xyz" if self.site.has_heights else "xy"
        return {f"sd_{axis}": column for axis, column in zip(axes, self.deviations.T, strict=False)}

    def __str__(self) -> str:
        width, axes = max(6, *map(len, self.site.anchors)), 2 + self.site.has_heights
        lines = [f"skipped {count:,}: {reason}" for reason, count in self.skipped.most_common()]
        lines.append("anchor".ljust(width) + "".join(f"{axis:>13} {'sd':>5}" for axis in "xyz"[:axes]))
        for name, position, deviation in zip(self.site.anchors, self.site.positions, self.deviations, strict=True):
            cells = (f"{value:13.3f} {sd:5.2f}" for value, sd in zip(position[:axes], deviation, strict=False))
            lines.append(name.ljust(width) + "".join(cells))
        lines.append(f"ranges read {self.offset:+.2f} m on average and scatter by at most {self.scatter:.2f} m")
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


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
    recordings = [read_ranges(source, rate=UNTIMED_RATE) for source in (ranges if several else [ranges])]
    anchors = next((one.site for one in recordings if one.site), None) if anchors is None else anchors
    listed, given = ((), np.empty((0, 3))) if anchors is None else read_partial_anchors(anchors)
    evidence = gather_evidence(recordings, listed, given, [fixed] if isinstance(fixed, str) else fixed)
    problem, levels, notes = _pose(evidence, height, side, within, rough_heights)

    spots = _first_spots(problem, levels, side)
    if not len(spots) and not len(evidence.pairs.range):
        raise FirstpathError("no tag hears enough anchors at once: a walk needs 3 with --height, and 4 without")
    bounds = shapes.distance_bounds(len(evidence.anchors), evidence.pairs, spots, problem.heights)
    fit, doubtful = problem.search(_fewer(spots, len(evidence.anchors)), _first_layouts(evidence, *bounds))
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
    notes += _height_notes(evidence, has_heights, bool(len(spots)), side)
    doubtful |= problem.rivals(fit, noise)[1] > -AS_GOOD
    deviations = _deviations(problem, fit, noise, shapes.largest_group(bounds[1]))
    return _conclude(problem, fit, noise, deviations, doubtful, has_heights, notes)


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
        usual = evidence.given[measured, 2].mean() + 0.1  # off their plane, where nothing would pull it either way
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
    return network.gather_spots(walk, positions, heights, _spot_limit(len(problem.heights)))


def _fewer(spots: Spots, anchors: int) -> Spots:
    """Enough to search with."""
    return spots.keep(spots.owners() % (len(spots) // max(400, 20 * anchors) + 1) == 0)


def _first_layouts(evidence: Evidence, lower: Array, upper: Array) -> list[Array]:
    rough, small = evidence.given[:, :2], len(evidence.anchors) <= 40
    count = (3 if small else 0) if evidence.placed.all() else (10 if small else 3)
    layouts = [
        shapes.align(guess, rough) for guess in shapes.guess_layouts(lower, upper, count, np.random.default_rng(0))
    ]
    heard = np.isfinite(upper).any(axis=1)
    layouts = [np.where((evidence.placed & ~heard)[:, None], rough, layout) for layout in layouts]
    if evidence.placed.sum() > 2:
        layouts.insert(0, np.where(evidence.placed[:, None], rough, layouts[0] if layouts else rough))
    return layouts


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
    return network.gather_spots(
        walk.take(found), positions[found], levels[walk.tag[found]], _spot_limit(len(site.anchors))
    )


def _deviations(problem: Problem, fit: Fit, noise: float, linked: Array) -> Array:
    """(anchors, 3) m, with the effect of an elevation bias that is nil, or twice the usual."""
    level = fit.parameters.copy()
    level[-1, SLOPE] = 0.0
    change = (problem.adjust(fit.spots, level, noise).parameters - level).ravel()
    covariance = problem.covariance(fit, noise)
    covariance += np.outer(change, change)
    index, fixed = np.arange(len(linked))[:, None] * 4, problem.evidence.fixed
    across = (index + np.arange(2)).ravel()
    flat = shapes.shape_deviations(fit.parameters[:-1, :2], covariance[np.ix_(across, across)], fixed, linked)
    deviations = np.hypot(np.column_stack([flat, np.sqrt(covariance[index + 2, index + 2])]), PATTERN)
    return deviations * (problem.prior(fit.parameters)[1][:-1, :3] > 0)


def _height_notes(evidence: Evidence, has_heights: bool, walked: bool, side: Side) -> list[str]:
    unknown = np.isnan(evidence.given[:, 2])
    if not has_heights:
        cause = "the anchors are about level with the tag" if walked else "ranges between anchors cannot tell up"
        return [f"heights are not determined, as {cause}: the result is one plane, with no z; measure and give them"]
    if unknown.all() and side is None:
        return ["a level walk cannot tell above from below: every anchor is taken to be above the tag (see --side)"]
    if unknown.any() and not unknown.all():
        return [f"no z was given for {_names(evidence, unknown)}: check the estimate, as its mirror image may fit too"]
    return []


def _names(evidence: Evidence, which: Array) -> str:
    names = [evidence.anchors[index] for index in np.flatnonzero(which)]
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _conclude(
    problem: Problem, fit: Fit, noise: float, deviations: Array, doubtful: Array, has_heights: bool, notes: list[str]
) -> Survey:
    evidence = problem.evidence
    level = deviations[:, :2].max(axis=1)
    kept = evidence.placed | ((level < UNDETERMINED) & ~doubtful)
    if kept.sum() < 3:
        raise FirstpathError(
            "these ranges do not determine the anchors: walk around among them, add ranges between them, "
            "or give rough coordinates with --anchors"
        )
    shifts = problem.shifts(fit.parameters)
    far = shifts > np.maximum(1.0, 3 * problem.within)
    for which, remark in (
        (~kept, "left out {}, which the ranges do not place, or place in two ways; give rough coordinates"),
        (kept & doubtful, "another position fits the ranges of {} as well; the rough coordinates decided"),
        (kept & (level > min(LOOSE, 0.8 * problem.within + PATTERN)), "the ranges say little about where {} stand"),
        (kept & has_heights & (deviations[:, 2] > LOOSE), "the ranges say little about the height of {}; measure it"),
        (far, "the ranges put {} far from the rough coordinates; check for a typing error or a swap"),
    ):
        notes += [remark.format(_names(evidence, which))] * bool(which.any())
    residuals = evidence.pairs.compare(fit.parameters)[0]
    for pair in np.argsort(-np.abs(residuals))[: min(5, np.sum(np.abs(residuals) > 6 * noise))]:
        first, second = (evidence.anchors[end] for end in evidence.pairs.ends[pair])
        notes.append(
            f"the range between {first} and {second} is off by {residuals[pair]:+.2f} m and counted for little"
        )
    if noise > POOR_FIT:
        notes.append("the ranges fit poorly: check the heights and any fixed anchors; walls in the way also do this")
    names = tuple(name for name, keep in zip(evidence.anchors, kept, strict=True) if keep)
    positions, deviations = fit.parameters[:-1, :3][kept] * [1, 1, has_heights], deviations[kept]
    frame = _settle_frame(names, positions, deviations, evidence.given[kept], evidence.fixed[kept])
    site = Site(names, positions + evidence.origin, has_heights)
    return Survey(site, deviations, float(fit.parameters[-1, OFFSET]), noise, (frame, *notes), evidence.skipped)


def _settle_frame(names: Sequence[str], positions: Array, deviations: Array, given: Array, fixed: Array) -> str:
    """Say which frame the positions are in. With too few given coordinates, choose one and turn them into it."""
    placed = np.isfinite(given[:, 0])
    if placed.sum() < 2:
        first = int(placed.argmax())
        positions[:, :2], second, third = shapes.choose_frame(positions[:, :2], first)
        deviations[:, :2] = deviations[:, :2].max(axis=1, keepdims=True)
        return (
            f"the frame has {names[first]} {'where it was given' if placed.any() else 'at the origin'}, "
            f"{names[second]} along +x from it and {names[third]} towards +y; "
            "ranges cannot tell it from its mirror image, so negate y if that is the wrong way round"
        )
    frame = "the frame is that of the " + (
        "fixed anchors" if fixed.sum() > 1 else "rough coordinates, and as true as they are"
    )
    if (
        np.linalg.svd(given[placed, :2] - given[placed, :2].mean(axis=0), compute_uv=False)[-1] < 0.2
        and not placed.all()
    ):
        frame += "; as those lie in a line, the mirror image across it fits as well: give one more anchor's rough place"
    return frame
