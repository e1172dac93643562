"""How far fixes lie from the truth, and whether their uncertainty is honest."""

from dataclasses import dataclass, replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import antenna_tracks, group_rows
from firstpath.core.types import Array, Bodies, Fixes, Ranges, Rows, Site, Status, Track, encode_ids, index_ids
from firstpath.evaluate.pairing import is_lone_pair, true_positions, true_yaws, why_unpaired

CHI_SQUARE_95 = -2 * np.log(0.05)  # with two degrees of freedom
ANSWER_WITHIN = 0.25  # s; a range with a fix this close in time was answered
RELATIVE_SPAN = 1.0  # s over which relative errors are taken


@dataclass(frozen=True)
class Statistics:
    """Of errors' sizes."""

    mean: float
    rmse: float
    median: float
    p95: float
    max: float


@dataclass(frozen=True)
class Score:
    fixes: int  # with a position, at times that the truth covers
    horizontal: Statistics | None  # None when there is no such fix
    vertical: Statistics | None  # None also when either table has no heights, or the fixes' were given
    mean_by_second: float | None  # m; the horizontal mean with equal weight on each second of each tag
    availability: float | None  # share of the rounds with a position; given ranges, share of them that were answered
    coverage: float | None  # share of the fixes whose 95% ellipse holds the truth; None without covariances
    relative: Statistics | None  # m, of the horizontal step over 1 s; in the body's frame if both tables have headings
    heading: Statistics | None  # degrees; None unless both tables have headings
    relative_heading: Statistics | None  # degrees, of the turn over 1 s
    heading_coverage: float | None  # share of the headings within 1.96 times `yaw_sd` of the truth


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
    without_fixes: tuple[str, ...]  # tags that have truth but no position while it lasts
    anchors: dict[str, AnchorResiduals]  # empty without ranges and a site; a difference is under "ANCHOR - REFERENCE"


@dataclass(frozen=True, eq=False)
class _Errors(Rows):
    """Of each fix; NaN where unknown."""

    position: Array  # (n, 3) m
    step: Array  # (n,) m
    yaw: Array  # (n,) rad
    turn: Array  # (n,) rad


def statistics(errors: Array) -> Statistics | None:
    """Of the finite among (n,) distances."""
    errors = errors[np.isfinite(errors)]
    if not len(errors):
        return None
    median, p95 = np.percentile(errors, [50, 95]).tolist()
    return Statistics(float(errors.mean()), float(np.sqrt(np.mean(errors**2))), median, p95, float(errors.max()))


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
    errors = ranges.range - np.linalg.norm(position - site.positions[ranges.anchor], axis=1)
    if ranges.reference is not None:
        errors += np.linalg.norm(position - site.positions[ranges.reference], axis=1) * (ranges.reference >= 0)
    return errors


def _errors(fixes: Fixes, true: Array, true_yaw: Array) -> _Errors:
    """The relative pose error is (Q_i^-1 Q_j)^-1 (P_i^-1 P_j) in the plane, of poses P and true poses Q."""
    position = fixes.position - true
    position[_has_given_height(fixes), 2] = np.nan
    yaw = np.angle(np.exp(1j * (true_yaw * np.nan if fixes.yaw is None else fixes.yaw - true_yaw)))
    order = np.lexsort((fixes.time, fixes.tag))
    keys = fixes.tag + 1j * fixes.time  # complex numbers sort by their real part first
    later = order[np.searchsorted(keys[order], keys + 1j * (RELATIVE_SPAN - 1e-6)).clip(max=len(order) - 1)]
    spans = (fixes.time[later] - fixes.time) / RELATIVE_SPAN
    paired = (fixes.tag[later] == fixes.tag) & (np.abs(spans - 1.25) <= 0.25 + 1e-6)
    ours, theirs = (
        (path[later, 0] - path[:, 0]) + 1j * (path[later, 1] - path[:, 1]) for path in (fixes.position, true)
    )
    step = np.abs(ours * np.exp(-1j * np.nan_to_num(yaw)) - theirs)
    turn = np.angle(np.exp(1j * (yaw[later] - yaw)))
    return _Errors(position, np.where(paired, step, np.nan), yaw, np.where(paired, turn, np.nan))


def _has_given_height(fixes: Fixes) -> Array:
    """(n,) whether z has no variance, or never changes in a tag's several fixes."""
    located = np.isfinite(fixes.position[:, 2])
    tag, z = fixes.tag[located], fixes.position[located, 2]
    any_z = np.zeros(len(fixes.tags))
    any_z[tag] = z
    counts, changes = (np.bincount(tag, weights, len(fixes.tags)) for weights in (None, np.abs(z - any_z[tag]) > 1e-9))
    return (fixes.covariance[:, 3] == 0) | ((counts > 1) & (changes == 0))[fixes.tag]


def evaluate(
    fixes: Fixes, truth: Track, ranges: Ranges | None = None, site: Site | None = None, bodies: Bodies | None = None
) -> Evaluation:
    """Score fixes against the truth, interpolated at their times. `bodies` says where on them the ranges were taken."""
    true = true_positions(fixes, truth)
    covered = np.isfinite(true[:, 0])
    if not covered.any():
        raise FirstpathError(why_unpaired(fixes, truth))
    errors = _errors(fixes, true, true_yaws(fixes, truth))
    antennas = None  # their ranges and their truth
    if ranges is not None and bodies and not any(tag in bodies and bodies[tag].body != tag for tag in fixes.tags):
        antennas = None if truth.yaw is None else (ranges, antenna_tracks(truth, ranges.tags, bodies))
        codes, names = encode_ids(bodies[tag].body if tag in bodies else tag for tag in ranges.tags)
        ranges = replace(ranges, tag=codes[ranges.tag], tags=names)
    if ranges is not None and len(fixes.tags) == 1 and fixes.tags[0] not in ranges.tags:  # a body's, or renamed
        ranges = replace(ranges, tag=np.zeros_like(ranges.tag), tags=fixes.tags)
    rounds = fixes if ranges is None else ranges
    wanted = covered if ranges is None else np.isfinite(true_positions(ranges, truth)[:, 0])
    answered = np.isfinite(fixes.position[:, 0]) if ranges is None else _answered(fixes, ranges)
    shares = {rounds.tags[code]: answered[rows][wanted[rows]] for code, rows in group_rows(rounds.tag)}
    tags = {
        fixes.tags[code]: _score(fixes.take(rows), errors.take(rows), shares.get(fixes.tags[code], answered[:0]))
        for code, rows in group_rows(fixes.tag)
        if covered[rows].any()
    }
    scored = {name for name, score in tags.items() if score.fixes}
    true_tags = fixes.tags if is_lone_pair(fixes.tags, truth.tags) else truth.tags
    counts = np.bincount(fixes.status, minlength=len(Status))
    return Evaluation(
        overall=_score(fixes, errors, answered[wanted]),
        tags=tags,
        statuses={status.name.lower(): int(counts[status]) for status in Status},
        without_truth=int((~covered).sum()),
        without_fixes=tuple(name for name in true_tags if name not in scored),
        anchors={} if ranges is None or site is None else _residuals(*(antennas or (ranges, truth)), site, fixes),
    )


def _score(fixes: Fixes, errors: _Errors, answered: Array) -> Score:
    scored = np.isfinite(errors.position[:, 0])
    fixes, errors = fixes.take(scored), errors.take(scored)
    distance = np.hypot(errors.position[:, 0], errors.position[:, 1])
    margin = errors.yaw[:0] if fixes.yaw_sd is None else 1.96 * fixes.yaw_sd - np.abs(errors.yaw)
    second = np.unique(np.floor(fixes.time), return_inverse=True)[1] * len(fixes.tags) + fixes.tag
    group = np.unique(second, return_inverse=True)[1]
    has_ellipses = np.isfinite(fixes.covariance[:, 0]).any()
    return Score(
        fixes=len(fixes),
        horizontal=statistics(distance),
        vertical=statistics(np.abs(errors.position[:, 2])),
        mean_by_second=_mean(np.bincount(group, distance) / np.bincount(group)),
        availability=_mean(answered),
        coverage=_mean(inside_ellipse(errors.position, fixes.covariance)) if has_ellipses else None,
        relative=statistics(errors.step),
        heading=statistics(np.degrees(np.abs(errors.yaw))),
        relative_heading=statistics(np.degrees(np.abs(errors.turn))),
        heading_coverage=_mean(margin[np.isfinite(margin)] >= 0),
    )


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _answered(fixes: Fixes, ranges: Ranges) -> Array:
    located = fixes.take(np.isfinite(fixes.position[:, 0]))
    times = {code: np.sort(located.time[rows]) for code, rows in group_rows(located.tag)}
    in_fixes = index_ids(ranges.tags, fixes.tags).tolist()
    answered = np.zeros(len(ranges), bool)
    for code, rows in group_rows(ranges.tag):
        own, heard = times.get(in_fixes[code], np.empty(0)), ranges.time[rows]
        answered[rows] = np.searchsorted(own, heard - ANSWER_WITHIN) < np.searchsorted(own, heard + ANSWER_WITHIN)
    return answered


def _residuals(ranges: Ranges, truth: Track, site: Site, fixes: Fixes) -> dict[str, AnchorResiduals]:
    """Of the rows that `locate` would use, so that failure codes do not count and wrong units are refused."""
    from firstpath.pipeline.rounds import prepare  # loads Numba

    ranges = prepare(ranges, site)[0]
    errors = _range_errors(ranges, site, truth, fixes)
    known = np.isfinite(errors)
    errors, residuals, count = errors[known], {}, len(ranges.anchors)
    links = ranges.anchor if ranges.reference is None else ranges.anchor + count * (ranges.reference + 1)
    for link, rows in group_rows(links[known]):
        low, median, high = np.percentile(errors[rows], [5, 50, 95]).tolist()
        deviation = 1.4826 * float(np.median(np.abs(errors[rows] - median)))
        name = ranges.anchors[link % count] + f" - {ranges.anchors[link // count - 1]}" * (link >= count)
        residuals[name] = AnchorResiduals(len(rows), median, deviation, low, high)
    return dict(sorted(residuals.items(), key=lambda item: (len(item[0]), item[0])))
