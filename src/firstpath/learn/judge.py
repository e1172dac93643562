"""Scoring held-out error mixtures by what they are for, and tuning the tracker to a site."""

from collections.abc import Callable, Mapping

import numpy as np

from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, ErrorMixture, Progress
from firstpath.estimate.engine import Engine, Estimate
from firstpath.estimate.layout import lay_out
from firstpath.estimate.tuning import Tuning
from firstpath.learn.data import TrainingData
from firstpath.learn.splits import FOLDS

JUDGED_ROWS = 200_000
WORTHWHILE = 0.004  # share of the error that a change to the tracker must remove
COVERED, CHI2_95 = 97.0, 5.991  # percent of held-out fixes put inside the ellipse: another day's fit is a little worse

# Constants that change together, and by what factor a step.
KNOBS = (
    (("anchor_offset",), 0.4),
    (("common_offset", "slope"), 0.3),
    (("lasting_share",), 0.2),
    (("familiar_scale",), 0.7),
    (("noise", "least_noise"), 0.65),
    (("agility_target",), 0.75),
    (("drift_scale",), 0.65),
    (("drift_time", "drift_length"), 0.5),
    (("velocity_time",), 0.5),
    (("drift_skew",), 0.3),
    (("jump_rate",), 0.4),
)


class Judge:
    """With a true track, the measure is the causal tracker's horizontal error. Otherwise it is the ranges' own."""

    def __init__(self, data: TrainingData, fold: Array, held_out: str, supervised: bool) -> None:
        self._data, self._known = data, np.abs(data.error) < np.inf
        moving = held_out != "links" and data.site is not None and bool(np.isfinite(data.position).any())
        self._by_position = supervised and moving
        what = "mean position error" if self._by_position else "mean range error" if supervised else "mean range misfit"
        self.measure = f"{what} on held-out {held_out}"
        # Long runs are judged on evenly spread stretches, long enough for the tracker to settle in.
        stretch = np.searchsorted(data.ranges.time, data.ranges.time) // (JUDGED_ROWS // 5)
        self._rows = np.flatnonzero(stretch % -(-len(stretch) // JUDGED_ROWS) == 0)
        self._ranges, self._fold = data.ranges.take(self._rows) if self._by_position else data.ranges, fold[self._rows]

    def _track(self, errors: ErrorMixture, tuning: Mapping[str, float]) -> tuple[Estimate, Array]:
        data, ranges = self._data, self._ranges
        assert data.site is not None
        engine = Engine(lay_out(data.site, data.side), Tuning(**tuning))
        estimate = engine.run(ranges, errors.take(self._rows), tag_heights(data.height, ranges.tags))
        return estimate, (estimate.fixes.position - data.position[self._rows[estimate.bounds[:-1]]])[:, :2]

    def _by_fold(self, errors: ErrorMixture, tuning: Mapping[str, float]) -> Array:
        estimate, misses = self._track(errors, tuning)
        distance = np.hypot(*misses.T)
        known = np.isfinite(distance)
        return np.bincount(self._fold[estimate.bounds[:-1]][known], distance[known], FOLDS) / max(known.sum(), 1)

    def error(self, errors: ErrorMixture, tuning: Mapping[str, float] | None = None) -> float:
        """The measure, in metres."""
        if self._by_position:
            return float(self._by_fold(errors, tuning or {}).sum())
        return float(np.mean(np.minimum(np.abs(self._data.error - errors.median())[self._known], 5.0)))

    def loss(self, errors: ErrorMixture) -> float:
        """What candidates are chosen by: the measure, and for ranges also how well the spread is predicted."""
        if self._by_position:
            return self.error(errors)
        standard = (self._data.error[:, None] - errors.means) / errors.deviations
        density = np.sum(errors.weights / errors.deviations * np.exp(-(standard**2) / 2), axis=1) + 0.005
        return float(np.sqrt(self.error(errors) * np.exp(-np.mean(np.log(density[self._known])))))

    def tune(self, errors_at: Callable[[float], ErrorMixture], progress: Progress) -> tuple[float, dict[str, float]]:
        """The scale of familiar places' deviations, and the tracker's constants that differ from the defaults.

        A change must help in most folds, not only on average.
        """
        if not self._by_position:
            return 1.0, {}
        defaults = vars(Tuning()) | {"familiar_scale": 1.0}
        mixtures: dict[float, ErrorMixture] = {}

        def split(values: Mapping[str, float]) -> tuple[ErrorMixture, dict[str, float]]:
            if (scale := values["familiar_scale"]) not in mixtures:
                mixtures[scale] = errors_at(scale)
            return mixtures[scale], {n: v for n, v in values.items() if v != defaults[n] and n != "familiar_scale"}

        values, best = defaults, self._by_fold(*split(defaults))
        for index, (names, step) in enumerate(KNOBS * 3):
            for factor in (step, 1 / step):
                trial = values | {name: values[name] * factor for name in names}
                found = self._by_fold(*split(trial))
                if found.sum() < best.sum() * (1 - WORTHWHILE) and np.sum(found < best) > FOLDS / 2:
                    values, best = trial, found
                    break
            progress((index + 1) / (3 * len(KNOBS)))
        errors, tuning = split(values)
        estimate, misses = self._track(errors, tuning)
        (xx, xy, yy, _), (dx, dy) = estimate.fixes.covariance.T, misses.T
        squares = (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy)
        factor = float(np.clip(np.nanpercentile(squares, COVERED) / CHI2_95, 0.4, 25.0))
        tuning |= {"widening": values["widening"] * factor, "floor": values["floor"] * factor**0.5}
        return values["familiar_scale"], tuning
