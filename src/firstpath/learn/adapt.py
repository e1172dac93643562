"""Suiting the noise policy to a site, through the filter, on rows that the site's terms were not fitted to."""

from dataclasses import replace

import numpy as np

from firstpath.core.tracks import group_rows, tag_heights
from firstpath.core.types import Array, Fixes, Progress, Ranges
from firstpath.evaluate.metrics import CHI_SQUARE_95
from firstpath.learn.data import TrainingData
from firstpath.learn.descent import Descent
from firstpath.learn.episodes import Episode
from firstpath.learn.judge import episode_of
from firstpath.learn.search import search
from firstpath.learn.seeding import seeded
from firstpath.learn.splits import FOLDS
from firstpath.models.noise.policy import CALIBRATION, Policy, as_records

STEPS, BATCH = 80, 3
PACE, PRIOR_PACE = 0.15, 3.0  # of the shipped training's rates
CHECK_EVERY, CHECKED = 20, 12  # steps between checks, and the episodes that a check runs
EPISODE_ROWS, LONGEST_CROP = 4000, 16_000
CROP_SECONDS = 20.0  # at least, of a tag that moves
# Constants that change together, and by what factor a step.
KNOBS = (
    (CALIBRATION, 0.25),
    (("offset",), 0.4),
    (("white",), 0.6),
    (("drift",), 0.5),
    (("acceleration",), 0.3),
    (("skew",), 0.3),
    (("long_tail", "short_tail"), 0.3),
    (("jump",), 0.3),
    (("drift_time", "drift_length"), 0.4),
    (("velocity_time",), 0.4),
)
WORTHWHILE = 0.004  # share of the error that a step must remove
# Shares of the changes to the constants and to the network that are made: one recording does not show how days differ.
TRUST, NETWORK_TRUST = 0.8, 0.6
COVERED = 97.5  # percent of held-out fixes put inside the ellipse: another day's fit is a little worse
WIDENING = (0.6, 5.0)  # least and most factor on the ellipse's size
LASTING_TIME = 5.0  # s over which a link's misfit is averaged


class _Crops:
    """Draws episodes of stretches that start anywhere, so that the policy learns to start as well as to go on."""

    def __init__(self, data: TrainingData, ranges: Ranges, rows: Array, still: bool, rng: np.random.Generator) -> None:
        self._data, self._ranges, self._still, self._rng = data, ranges, still, rng
        self._by_tag = [own for _, own in group_rows(ranges.tag)]
        self._starts, self._heights = np.flatnonzero(rows), tag_heights(data.height, ranges.tags)
        self._own = {int(ranges.tag[own[0]]): (own, ranges.time[own], rows[own]) for own in self._by_tag}

    def _crop(self) -> Array:
        start = self._rng.choice(self._starts)
        own, time, allowed = self._own[int(self._ranges.tag[start])]
        first = time.searchsorted(self._ranges.time[start])
        length = int(np.exp(self._rng.uniform(0, np.log(EPISODE_ROWS / 8)))) if self._still else EPISODE_ROWS
        if not self._still:
            length = min(max(length, time.searchsorted(time[first] + CROP_SECONDS) - first), LONGEST_CROP)
        last = time.searchsorted(time[min(first + length, len(time)) - 1], "right")
        return own[first : first + np.argmin(np.append(allowed[first:last], False))]

    def draw(self) -> Episode:
        crops: list[Array] = []
        while sum(map(len, crops)) < EPISODE_ROWS / (4 if self._still else 2):
            crops.append(self._crop())
        rows, tag = np.concatenate(crops), np.repeat(np.arange(len(crops), dtype=np.int32), [*map(len, crops)])
        ranges = replace(self._ranges.take(rows), tag=tag, tags=("",) * len(crops))
        heights = self._heights[[self._ranges.tag[crop[0]] for crop in crops]]
        return episode_of(self._data, ranges, self._data.position[rows], heights)


def fine_tuned(
    start: Policy, data: TrainingData, ranges: Ranges, fold: Array, still: bool, seed: int, progress: Progress
) -> Policy:
    """Train on all folds but the last, and keep the step that does best on that one; perhaps none."""
    rng, known = np.random.default_rng(seed), np.isfinite(data.position[:, 0])
    parts = known & (fold < FOLDS - 1), known & (fold == FOLDS - 1)
    if not all(part.any() for part in parts):
        return start
    learning, judging = (_Crops(data, ranges, part, still, rng) for part in parts)
    checked = [judging.draw() for _ in range(CHECKED)]

    def loss(policy: Policy) -> float:
        records = as_records(policy)
        return float(np.mean([episode.loss(records).value for episode in checked]))

    best, least = start, loss(start)
    with seeded(seed):
        descent = Descent(start, STEPS, PACE, PRIOR_PACE)
        while descent.step < STEPS:
            records = as_records(descent.policy())
            descent.advance(learning.draw().gradient(records)[1] for _ in range(BATCH))
            if descent.step % CHECK_EVERY == 0 and (found := loss(descent.policy())) < least:
                best, least = descent.policy(), found
            progress(descent.step / STEPS)
    return start.towards(best, NETWORK_TRUST)


def fold_errors(policy: Policy, episode: Episode, fold: Array) -> Array:
    """(FOLDS,) m, each fold's part of the mean horizontal error. `fold` is each round's."""
    position = episode.estimate(as_records(policy)).fixes.position - episode.layout.origin
    distance = np.hypot(*(position - episode.truth)[:, :2].T)
    known = np.isfinite(distance)
    return np.bincount(fold[known], distance[known], FOLDS) / max(known.sum(), 1)


def searched(start: Policy, episode: Episode, fold: Array) -> Policy:
    """With constants that help in most folds, and not only on average."""
    found = search(start, KNOBS * 2, lambda trial: np.log(fold_errors(trial, episode, fold) + 1e-9), WORTHWHILE)
    return start.towards(found, TRUST)


def fitted_ellipse(policy: Policy, fixes: Fixes, truth: Array) -> Policy:
    """With ellipses that hold the (n, 3) truth of its held-out fixes."""
    (xx, xy, yy, _), (dx, dy, _) = fixes.covariance.T, (fixes.position - truth).T
    squares = (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy)
    return policy.wider(float(np.clip(np.sqrt(np.nanpercentile(squares, COVERED) / CHI_SQUARE_95), *WIDENING)))


def lasting_misfit(episode: Episode, fixes: Fixes) -> float:
    """m RMS, that a tag's links' mean misfits over a few seconds seldom pass, once what they share is taken out."""
    ranges, anchors = episode.ranges, episode.layout.anchors
    position = np.repeat(fixes.position - episode.layout.origin, np.diff(episode.rounds.bounds), axis=0)
    misfit = ranges.range - np.linalg.norm(position - anchors[ranges.anchor], axis=1)
    if ranges.reference is not None:
        misfit += (ranges.reference >= 0) * np.linalg.norm(position - anchors[ranges.reference], axis=1)
    misfit = np.nan_to_num(np.clip(misfit - (0 if ranges.predicted_error is None else ranges.predicted_error), -1, 1))
    window = np.unique(ranges.tag + 1j * np.floor(ranges.time / LASTING_TIME), return_inverse=True)[1]
    links, link = np.unique(window * len(anchors) + ranges.anchor, return_inverse=True)
    means, owner = np.bincount(link, misfit) / np.bincount(link), links // len(anchors)
    means -= (np.bincount(owner, means) / np.bincount(owner))[owner]
    return float(np.percentile(np.sqrt(np.bincount(owner, means**2) / np.bincount(owner)), 95))
