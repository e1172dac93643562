"""Scoring held-out error mixtures by what they are for."""

from dataclasses import replace

import numpy as np

from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, ErrorMixture, Fixes, Ranges
from firstpath.estimate.layout import lay_out
from firstpath.estimate.rounds import rounds_of
from firstpath.learn.data import TrainingData
from firstpath.learn.episodes import Episode
from firstpath.learn.routes import misses
from firstpath.learn.splits import LINKS
from firstpath.models.noise.policy import Policy, as_records, shipped_policy

JUDGED_ROWS = 50_000


def predicted(ranges: Ranges, errors: ErrorMixture | None) -> Ranges:
    """The rows as the tracker gets them from a site model with these mixtures, or from none."""
    if errors is None:
        return replace(ranges, cir=None)
    error, deviation = errors.core().astype(float), errors.typical_deviation().astype(float)
    return replace(ranges, cir=None, predicted_error=error, error_sd=deviation)


def episode_of(data: TrainingData, ranges: Ranges, position: Array, heights: Array | None = None) -> Episode:
    """Of some of the data's rows, with their (n, 3) true positions."""
    assert data.site is not None
    layout, rounds = lay_out(data.site, data.side, inside=data.inside), rounds_of(ranges)
    heights = tag_heights(data.height, ranges.tags) if heights is None else heights
    return Episode(layout, ranges, rounds, heights, position[rounds.bounds[:-1]] - layout.origin)


class Judge:
    """With a true track, the measure is the causal tracker's horizontal error. Otherwise it is the ranges' own."""

    def __init__(self, data: TrainingData, held_out: str, supervised: bool) -> None:
        self._data, self._known = data, np.abs(data.error) < np.inf
        self.still, self.supervised = held_out == LINKS, supervised
        self.tracks = data.site is not None and bool(np.isfinite(data.position).any())
        self.by_position = supervised and self.tracks and held_out != LINKS
        what = "mean position error" if self.by_position else "mean range error" if supervised else "mean range misfit"
        self.measure = f"{what} on held-out {held_out}"
        # Long runs are judged on evenly spread stretches, long enough for the tracker to settle in.
        stretch = np.searchsorted(data.ranges.time, data.ranges.time) // (JUDGED_ROWS // 5)
        self.rows = np.flatnonzero(stretch % -(-len(stretch) // JUDGED_ROWS) == 0)

    def episode(self, errors: ErrorMixture | None) -> Episode:
        ranges = predicted(self._data.ranges, errors).take(self.rows)
        return episode_of(self._data, ranges, self._data.position[self.rows])

    def track(self, errors: ErrorMixture | None, policy: Policy) -> tuple[Fixes, Array, Array]:
        """Causal fixes, with their true positions and their first rows."""
        episode = self.episode(errors)
        first = self.rows[episode.rounds.bounds[:-1]]
        return episode.estimate(as_records(policy)).fixes, self._data.position[first], first

    def error(self, errors: ErrorMixture, modelled: bool = True) -> float:
        """The measure, in metres. Unless `modelled`, the tracker is not given the mixtures."""
        if self.by_position:
            policy = Policy().calibrated() if modelled else shipped_policy()
            return float(np.nanmean(misses(*self.track(errors if modelled else None, policy)[:2])))
        return float(np.mean(np.minimum(np.abs(self._data.error - errors.median())[self._known], 5.0)))

    def loss(self, errors: ErrorMixture, modelled: bool = True) -> float:
        """What candidates are chosen by: the measure, and for ranges also how well the spread is predicted."""
        if self.by_position:
            return self.error(errors, modelled)
        standard = (self._data.error[:, None] - errors.means) / errors.deviations
        density = np.sum(errors.weights / errors.deviations * np.exp(-(standard**2) / 2), axis=1) + 0.005
        return float(np.sqrt(self.error(errors) * np.exp(-np.mean(np.log(density[self._known])))))
