"""A survey's result: the coordinates, how well they are known, and what the data leave open."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstpath.calibrate import shapes
from firstpath.calibrate.bias import OFFSET
from firstpath.calibrate.evidence import Evidence
from firstpath.calibrate.layouts import Problem
from firstpath.calibrate.positions import Fit
from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing
from firstpath.core.types import Array, Site
from firstpath.estimate.layout import Side

LOOSE = 0.35  # m; an anchor with a larger deviation is named
UNDETERMINED = 1.0  # m; one with a larger deviation and no rough coordinates is left out
OTHER_SIZE = 0.02  # share by which a radio's scale is rarely wrong
POOR_FIT = 0.15  # m of scatter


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


def height_notes(evidence: Evidence, has_heights: bool, walked: bool, side: Side) -> list[str]:
    unknown = np.isnan(evidence.given[:, 2])
    if not has_heights:
        cause = "the anchors are about level with the tag" if walked else "ranges between anchors cannot tell up"
        cure = "measure and give them, or locate without --height"
        return [f"heights are not determined, as {cause}: the result is one plane, with no z; {cure}"]
    if unknown.all() and side is None:
        return ["a level walk cannot tell above from below: every anchor is taken to be above the tag (see --side)"]
    if unknown.any() and not unknown.all():
        return [f"no z was given for {_names(evidence, unknown)}: check the estimate, as its mirror image may fit too"]
    return []


def _names(evidence: Evidence, which: Array) -> str:
    return listing([evidence.anchors[index] for index in np.flatnonzero(which)])


def conclude(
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
        (kept & (level > min(LOOSE, 0.8 * problem.within + 2 * noise)), "the ranges say little about where {} stand"),
        (kept & has_heights & (deviations[:, 2] > LOOSE), "the ranges say little about the height of {}; measure it"),
        (far, "the ranges put {} far from the rough coordinates; check for a typing error or a swap"),
    ):
        notes += [remark.format(_names(evidence, which))] * bool(which.any())
    residuals = evidence.pairs.residuals(fit.parameters)
    for pair in np.argsort(-np.abs(residuals))[: min(5, np.sum(np.abs(residuals) > 6 * noise))]:
        first, second = (evidence.anchors[end] for end in evidence.pairs.ends[pair])
        notes.append(
            f"the range between {first} and {second} is off by {residuals[pair]:+.2f} m and counted for little"
        )
    if abs(excess := _size_excess(problem, fit, kept & evidence.placed)) > OTHER_SIZE:
        notes.append(
            f"the layout is {abs(excess):.0%} {'larger' if excess > 0 else 'smaller'} than the rough one, which the "
            "deviations do not allow for if the radio's scale is at fault: check one long distance with a tape"
        )
    if noise > POOR_FIT:
        notes.append("the ranges fit poorly: check the heights and any fixed anchors; walls in the way also do this")
    names = tuple(name for name, keep in zip(evidence.anchors, kept, strict=True) if keep)
    positions, deviations = fit.parameters[:-1, :3][kept] * [1, 1, has_heights], deviations[kept]
    frame = _settle_frame(names, positions, deviations, evidence.given[kept], evidence.fixed[kept])
    site = Site(names, positions + evidence.origin, has_heights)
    return Survey(site, deviations, float(fit.parameters[-1, OFFSET]), noise, (frame, *notes), evidence.skipped)


def _size_excess(problem: Problem, fit: Fit, which: Array) -> float:
    """The share by which these anchors spread wider than their rough coordinates; 0 if those are too rough to tell."""
    if which.sum() < 3:
        return 0.0
    found, given = (
        np.linalg.norm(points - points.mean(axis=0))
        for points in (fit.parameters[:-1][which, :2], problem.evidence.given[which, :2])
    )
    return float(found / given - 1) if given > 0 and abs(found - given) > 4 * problem.within else 0.0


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
