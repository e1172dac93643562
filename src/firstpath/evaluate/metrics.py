"""How far fixes lie from the truth, and whether their uncertainty is honest."""

from dataclasses import dataclass, replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing
from firstpath.core.tracks import group_rows, positions_at
from firstpath.core.types import UNNAMED_TAG, Array, Fixes, Ranges, Site, Status, Track, index_ids

CHI_SQUARE_95 = -2 * np.log(0.05)  # with two degrees of freedom
ANSWER_WITHIN = 0.25  # s; a range with a fix this close in time was answered


@dataclass(frozen=True)
class Statistics:
    """Of errors in metres."""

    mean: float
    rmse: float
    median: float
    p95: float
    max: float


@dataclass(frozen=True)
class Score:
    fixes: int  # with a position, at times that the truth covers
    horizontal: Statistics | None  # None when there is no such fix
    vertical: Statistics | None  # None also when either table has no heights
    mean_by_second: float | None  # m; the horizontal mean with equal weight on each second of each tag
    availability: float | None  # share of the rounds with a position; given ranges, share of them that were answered
    coverage: float | None  # share of the fixes whose 95% ellipse holds the truth; None without covariances


@dataclass(frozen=True)
class AnchorResiduals:
    """Of measured minus true ranges, in metres."""

    ranges: int
    median: float
    deviation: float  # robust: 1.4826 times the median absolute deviation
    p5: float
    p95: float


@dataclass(frozen=True)
class Evaluation:
    overall: Score
    tags: dict[str, Score]
    statuses: dict[str, int]  # of all fixes
    without_truth: int  # fixes at times that the truth does not cover
    anchors: dict[str, AnchorResiduals]  # empty without ranges and a site


def statistics(errors: Array) -> Statistics | None:
    """Of the finite among (n,) distances."""
    errors = errors[np.isfinite(errors)]
    if not len(errors):
        return None
    median, p95 = np.percentile(errors, [50, 95]).tolist()
    return Statistics(float(errors.mean()), float(np.sqrt(np.mean(errors**2))), median, p95, float(errors.max()))


def true_positions(rows: Fixes | Ranges, truth: Track) -> Array:
    """(n, 3) m, NaN where the truth does not say. A table without tags stands for the other's only tag."""
    if rows.tags == (UNNAMED_TAG,) and len(truth.tags) == 1:
        truth = replace(truth, tags=rows.tags)
    return positions_at(truth, rows.time, rows.tag, rows.tags)


def inside_ellipse(errors: Array, covariance: Array) -> Array:
    """(n,) whether each (n, 2 or 3) error lies within the 95% ellipse of its (n, 4) covariance."""
    (dx, dy), (xx, xy, yy) = errors[:, :2].T, covariance[:, :3].T
    determinant = xx * yy - xy * xy
    return (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx < CHI_SQUARE_95 * determinant) & (xx > 0) & (determinant > 0)


def _range_errors(ranges: Ranges, site: Site, truth: Track, fixes: Fixes) -> Array:
    """(n,) measured minus true, of ranges indexed by the site. Where the truth has no height, the fixes supply it."""
    position = true_positions(ranges, truth)
    if not site.has_heights:
        position[:, 2] = 0.0
    elif np.isnan(truth.position[:, 2]).any():
        located = fixes.take(np.isfinite(fixes.position[:, 2]))
        heights = true_positions(ranges, Track(located.time, located.tag, located.position, located.tags))[:, 2]
        position[:, 2] = np.where(np.isnan(position[:, 2]), heights, position[:, 2])
    return ranges.range - np.linalg.norm(position - site.positions[ranges.anchor], axis=1)


def evaluate(fixes: Fixes, truth: Track, ranges: Ranges | None = None, site: Site | None = None) -> Evaluation:
    """Score fixes against the truth, interpolated at their times."""
    true = true_positions(fixes, truth)
    covered = np.isfinite(true[:, 0])
    if not covered.any():
        raise FirstpathError(_no_overlap(fixes, truth))
    errors = fixes.position - true
    rounds = fixes if ranges is None else ranges
    wanted = covered if ranges is None else np.isfinite(true_positions(ranges, truth)[:, 0])
    answered = np.isfinite(fixes.position[:, 0]) if ranges is None else _answered(fixes, ranges)
    shares = {rounds.tags[code]: answered[rows][wanted[rows]] for code, rows in group_rows(rounds.tag)}
    tags = {
        fixes.tags[code]: _score(fixes.take(rows), errors[rows], shares.get(fixes.tags[code], answered[:0]))
        for code, rows in group_rows(fixes.tag)
        if covered[rows].any()
    }
    counts = np.bincount(fixes.status, minlength=len(Status))
    return Evaluation(
        overall=_score(fixes, errors, answered[wanted]),
        tags=tags,
        statuses={status.name.lower(): int(counts[status]) for status in Status},
        without_truth=int((~covered).sum()),
        anchors={} if ranges is None or site is None else _residuals(ranges, site, truth, fixes),
    )


def _no_overlap(fixes: Fixes, truth: Track) -> str:
    if not len(fixes) or not len(truth):
        return "there are no fixes or no truth to compare"
    lone = len(fixes.tags) == len(truth.tags) == 1 and UNNAMED_TAG in (*fixes.tags, *truth.tags)
    if not lone and not set(fixes.tags) & set(truth.tags):
        return f"the fixes are of the tags {listing(fixes.tags, 5)} but the truth is of {listing(truth.tags, 5)}"
    spans = [f"from {rows.time.min():.1f} to {rows.time.max():.1f} s" for rows in (fixes, truth)]
    return f"the truth covers none of the fixes: they run {spans[0]}, and the truth {spans[1]}"


def _score(fixes: Fixes, errors: Array, answered: Array) -> Score:
    scored = np.isfinite(errors[:, 0])
    fixes, errors = fixes.take(scored), errors[scored]
    distance = np.hypot(errors[:, 0], errors[:, 1])
    second = np.unique(np.floor(fixes.time), return_inverse=True)[1] * len(fixes.tags) + fixes.tag
    group = np.unique(second, return_inverse=True)[1]
    has_ellipses = np.isfinite(fixes.covariance[:, 0]).any()
    return Score(
        fixes=len(fixes),
        horizontal=statistics(distance),
        vertical=statistics(np.abs(errors[:, 2])),
        mean_by_second=_mean(np.bincount(group, distance) / np.bincount(group)),
        availability=_mean(answered),
        coverage=_mean(inside_ellipse(errors, fixes.covariance)) if has_ellipses else None,
    )


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _answered(fixes: Fixes, ranges: Ranges) -> Array:
    located = fixes.take(np.isfinite(fixes.position[:, 0]))
    times = {code: np.sort(located.time[rows]) for code, rows in group_rows(located.tag)}
    lone = len(fixes.tags) == len(ranges.tags) == 1
    in_fixes = [0] if lone else index_ids(ranges.tags, fixes.tags).tolist()
    answered = np.zeros(len(ranges), bool)
    for code, rows in group_rows(ranges.tag):
        own, heard = times.get(in_fixes[code], np.empty(0)), ranges.time[rows]
        answered[rows] = np.searchsorted(own, heard - ANSWER_WITHIN) < np.searchsorted(own, heard + ANSWER_WITHIN)
    return answered


def _residuals(ranges: Ranges, site: Site, truth: Track, fixes: Fixes) -> dict[str, AnchorResiduals]:
    """Of the ranges that `locate` would use, so that failure codes do not count and wrong units are refused."""
    from firstpath.pipeline.rounds import prepare  # loads Numba

    ranges = prepare(ranges, site)[0]
    errors = _range_errors(ranges, site, truth, fixes)
    known = np.isfinite(errors)
    errors, residuals = errors[known], {}
    for code, rows in group_rows(ranges.anchor[known]):
        low, median, high = np.percentile(errors[rows], [5, 50, 95]).tolist()
        deviation = 1.4826 * float(np.median(np.abs(errors[rows] - median)))
        residuals[ranges.anchors[code]] = AnchorResiduals(len(rows), median, deviation, low, high)
    return dict(sorted(residuals.items(), key=lambda item: (len(item[0]), item[0])))
