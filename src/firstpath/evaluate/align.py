"""Fitting the truth's frame and clock to the fixes."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Fixes, Status, Track
from firstpath.evaluate.pairing import headings, true_positions, why_unpaired

SAMPLE, FINAL_SAMPLE = 300, 10_000  # fixes that choose the kind of change, and that settle its size
CLOCK_STEPS = (0.25, 0.05, 0.01, 0.002)  # s, of ever finer searches
NEAR = 2.0  # s; a larger clock offset needs more evidence
# How many times smaller the mean error must get for each freedom to be used. On a circle a delay looks like a turn,
# and on a straight line like a shift, so the simplest change that fits is the one to believe.
FRAME_COSTS = {"same": 1.0, "shifted": 1.04, "turned": 1.08, "tilted": 1.4}
CLOCK_COST, FAR_CLOCK_COST = 1.03, 1.1
PLAIN_GAIN, PLAIN_METRES = 1.6, 0.05  # a misalignment that costs this much gets a note


@dataclass(frozen=True, eq=False)
class Alignment:
    """Takes the truth to the fixes: time + clock_offset, and rotation @ position + translation."""

    clock_offset: float = 0.0  # s
    rotation: Array = field(default_factory=lambda: np.eye(3))  # (3, 3)
    translation: Array = field(default_factory=lambda: np.zeros(3))  # (3,) m

    @property
    def turn(self) -> float:
        """Radians anticlockwise, of the truth's x axis."""
        return float(np.arctan2(self.rotation[1, 0], self.rotation[0, 0]))

    @property
    def tilt(self) -> float:
        """Radians between the two z axes; pi for a mirrored plan."""
        return float(np.arccos(np.clip(self.rotation[2, 2], -1, 1)))

    def apply(self, truth: Track) -> Track:
        """Unknown heights stay unknown. Headings are dropped if the truth's z axis was not near the vertical."""
        position = np.nan_to_num(truth.position) @ self.rotation.T + self.translation
        position[np.isnan(truth.position)] = np.nan
        yaw = None
        if truth.yaw is not None and abs(self.rotation[2, 2]) > 0.95:
            east, north = self.rotation[:2, :2] @ headings(truth.yaw).T[:2]
            yaw = np.arctan2(north, east)
        return replace(truth, time=truth.time + self.clock_offset, position=position, yaw=yaw)

    def __str__(self) -> str:
        x, y, z = self.translation.round(3) + 0.0
        tilt = f", tilted by {np.degrees(self.tilt):.1f} deg" * (self.tilt > 1e-6)
        return (
            f"{self.clock_offset:+.3f} s on its clock; turned by {np.degrees(self.turn) + 0.0:.2f} deg{tilt}, "
            f"then moved by ({x:.3f}, {y:.3f}, {z:.3f}) m"
        )


class _Fits(NamedTuple):
    """For each of k clock offsets."""

    error: Array  # (k,) m, the horizontal mean; infinite where the fit means nothing
    rotation: Array  # (k, 3, 3)
    translation: Array  # (k, 3)
    covered: Array  # (k,) the fixes that it rests on


def fit_alignment(fixes: Fixes, truth: Track) -> Alignment:
    """The simplest rigid motion and clock offset that bring the truth to the fixes. No scale is fitted.

    A truth that hardly moves, or that fits under no such change, is left as it is.
    """
    sample = _sample(fixes, SAMPLE)
    if not len(sample) or not len(truth):
        raise FirstpathError(why_unpaired(sample, truth))
    seeds, choices = _likely_offsets(_sample(fixes, len(fixes)), truth), []
    by_tag = truth.take(np.argsort(truth.tag, kind="stable"))
    moves = bool(np.diff(by_tag.position[:, :2], axis=0)[np.diff(by_tag.tag) == 0].any())  # or it shows no clock
    for kind, cost in FRAME_COSTS.items():
        offsets = np.append(0.0, _refined(sample, truth, seeds, kind, CLOCK_STEPS * moves))
        costs = cost * np.where(offsets == 0, 1, np.where(np.abs(offsets) < NEAR, CLOCK_COST, FAR_CLOCK_COST))
        fits = _fit(sample, truth, offsets, kind)
        # Laps that repeat also fit a lap apart, but then fewer fixes have a truth.
        errors = (fits.error + 1e-4) * costs * np.sqrt(len(sample) / fits.covered)
        choices += [(error, abs(offset), offset, kind) for error, offset in zip(errors, offsets.tolist(), strict=True)]
    error, _, offset, kind = min(choices)
    if not np.isfinite(error):
        raise FirstpathError(why_unpaired(fixes, truth))
    sample = _sample(fixes, FINAL_SAMPLE)
    if offset and moves:
        offset = float(_refined(sample, truth, np.array([offset]), kind, CLOCK_STEPS[2:])[0])
    fit = _fit(sample, truth, np.array([offset]), kind)
    return _level(Alignment(offset, fit.rotation[0], fit.translation[0]), sample, truth)


def misalignment(fixes: Fixes, truth: Track) -> str | None:
    """A note, if the truth is plainly in another frame or unit, or on another clock."""
    sample = _sample(fixes, FINAL_SAMPLE)
    before = _mean_error(sample, truth)
    if not before > PLAIN_METRES:
        return None
    ours, theirs = (float(np.nanstd(rows.position[:, :2], axis=0).max()) for rows in (sample, truth))
    if theirs > max(50 * ours, 50):
        return f"The truth spreads over {theirs:,.0f} m and the fixes over {ours:.1f}: name its unit, as in x_mm."
    alignment = fit_alignment(fixes, truth)
    after = _mean_error(sample, alignment.apply(truth))
    if before < max(PLAIN_GAIN * after, after + PLAIN_METRES):
        return None
    return f"The truth may be misaligned: with --align the mean error is {after:.3f} m ({alignment})."


def _mean_error(fixes: Fixes, truth: Track) -> float:
    errors = np.hypot(*(fixes.position - true_positions(fixes, truth))[:, :2].T)
    return float(np.nanmean(errors)) if np.isfinite(errors).any() else np.nan


def _sample(fixes: Fixes, count: int) -> Fixes:
    """Located fixes; only those that are `ok`, if most are."""
    located = np.isfinite(fixes.position[:, 0])
    trusted = located & (fixes.status == Status.OK)
    rows = np.flatnonzero(trusted if 2 * trusted.sum() > located.sum() else located)
    return fixes.take(rows if len(rows) <= count else np.sort(np.random.default_rng(0).choice(rows, count, False)))


def _likely_offsets(fixes: Fixes, truth: Track) -> Array:
    """Zero, the offset between the starts, and the peaks of |sum of v_fix(t) v_truth(t - offset)^T|.

    That matrix's norm does not depend on either frame, and Fourier transforms give it for every offset at once.
    """
    tag = np.bincount(fixes.tag).argmax()
    own = fixes.take(fixes.tag == tag)
    step = max(0.1, np.ptp(own.time) / 2e4, np.ptp(truth.time) / 2e4)
    lag, velocities = max(round(1 / step), 1), []
    for track in Track(own.time, own.tag, own.position, own.tags), truth:
        time = track.time.min() + step * np.arange(np.ptp(track.time) // step + lag + 2)
        path = true_positions(Track(time, np.full(len(time), tag), time, own.tags), track)
        moves = np.nan_to_num(path[lag:] - path[:-lag])
        speed = np.linalg.norm(moves, axis=1, keepdims=True)
        velocities.append(moves / np.maximum(speed, np.percentile(speed, 90) + 1e-9))  # so that no jump dominates
    size = 2 ** int(np.ceil(np.log2(sum(map(len, velocities)))))
    ours, theirs = (np.fft.rfft(velocity, size, axis=0) for velocity in velocities)
    match = np.linalg.norm(np.fft.irfft(ours[:, :, None] * theirs.conj()[:, None], size, axis=0), axis=(1, 2))
    peaks = np.flatnonzero((match > np.roll(match, 1)) & (match >= np.roll(match, -1)))
    peaks = peaks[np.argsort(-match[peaks])[:4]]
    shifts = np.where(peaks < len(velocities[0]), peaks, peaks - size) * step
    return np.append(0.0, own.time.min() - truth.time.min() + np.append(0.0, shifts))


def _refined(fixes: Fixes, truth: Track, offsets: Array, kind: str, steps: tuple[float, ...]) -> Array:
    for step in steps:
        tried = offsets[:, None] + step * np.arange(-4, 5)
        errors = _fit(fixes, truth, tried.ravel(), kind).error.reshape(tried.shape)
        offsets = np.unique(tried[np.arange(len(tried)), errors.argmin(axis=1)].round(3))
    return offsets


def _fit(fixes: Fixes, truth: Track, offsets: Array, kind: str) -> _Fits:
    """Minimise the sum of |fix - R truth(time - offset) - t| at each offset, by reweighted Kabsch fits."""
    time = (fixes.time - offsets[:, None]).ravel()
    true = true_positions(Track(time, np.tile(fixes.tag, len(offsets)), time, fixes.tags), truth)
    true, ours = true.reshape(len(offsets), -1, 3), np.nan_to_num(fixes.position)
    covered = np.isfinite(true[..., 0])
    spatial = kind == "tilted" and np.isfinite(true[covered]).all()
    true, ours = np.nan_to_num(true) * [1, 1, spatial], ours * [1, 1, spatial]
    counts = np.maximum(covered.sum(axis=1), 1)
    rotation, translation = np.tile(np.eye(3), (len(offsets), 1, 1)), np.zeros((len(offsets), 3))
    weights = covered.astype(np.float64)
    for _ in range(1 if kind == "same" else 3):
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        our_centre, true_centre = weights @ ours, (weights[:, None] @ true)[:, 0]
        centred = ours - our_centre[:, None]
        if kind in ("turned", "tilted"):
            rotation = _rotation((centred * weights[..., None]).mT @ (true - true_centre[:, None]), kind == "tilted")
        if kind != "same":
            translation = our_centre - (rotation @ true_centre[..., None])[..., 0]
        misses = (ours - true @ rotation.mT - translation[:, None])[..., :2]
        distance = np.hypot(misses[..., 0], misses[..., 1]) * covered
        error = distance.sum(axis=1) / counts
        weights = covered / np.maximum(distance, error[:, None] + 1e-9)
    spread = (np.hypot(centred[..., 0], centred[..., 1]) * covered).sum(axis=1) / counts
    # Any two resting tags, or any two short stretches, can be laid on each other.
    telling = (2 * counts > counts.max()) & (spread > 2 * error)
    unchanged = (offsets == 0) & (kind == "same")
    return _Fits(np.where(covered.any(axis=1) & (telling | unchanged), error, np.inf), rotation, translation, counts)


def _rotation(products: Array, tilted: bool) -> Array:
    """The (k, 3, 3) rotations R that maximise trace(R^T products); about z unless `tilted`."""
    if tilted:
        left, _, right = np.linalg.svd(products)
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[:, None]
        return left @ right
    turn = np.arctan2(products[:, 1, 0] - products[:, 0, 1], products[:, 0, 0] + products[:, 1, 1])
    return np.stack([headings(turn), headings(turn + np.pi / 2), np.tile([0, 0, 1], (len(turn), 1))], axis=2)


def _level(alignment: Alignment, fixes: Fixes, truth: Track) -> Alignment:
    """Also shift the heights, if that halves their error."""
    misses = (fixes.position - true_positions(fixes, alignment.apply(truth)))[:, 2]
    misses = misses[np.isfinite(misses)]
    if not len(misses) or 2 * np.abs(misses - np.median(misses)).mean() >= np.abs(misses).mean():
        return alignment
    return replace(alignment, translation=alignment.translation + np.array([0, 0, np.median(misses)]))
