"""Scoring held-out error mixtures by what they are for, and tuning the tracker to a site."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from firstpath.core.tracks import group_rows, tag_heights
from firstpath.core.types import Array, ErrorMixture, Fixes, Progress
from firstpath.estimate.engine import Engine
from firstpath.estimate.layout import lay_out
from firstpath.estimate.tuning import Tuning
from firstpath.learn.data import TrainingData
from firstpath.learn.routes import fit_routes, misses
from firstpath.learn.splits import FOLDS, LINKS
from firstpath.models.site.routes import Routes

JUDGED_ROWS = 200_000
WORTHWHILE = 0.004  # share of the error that a change to the tracker must remove
COVERED, CHI2_95 = 96.0, 5.991  # percent of held-out fixes put inside the ellipse: another day's fit is a little worse
WIDENING = (0.55, 25.0)  # least and most factor on the covariance
LEAST_OFFSET = 0.05  # m, allowed a new tag however alike the others were
TRUST = 0.6  # share of each change that is made: one recording does not show how much days differ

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


@dataclass(frozen=True, eq=False)
class Tuned:
    error: float  # m, the judge's measure
    familiar_scale: float = 1.0
    tuning: Mapping[str, float] = field(default_factory=dict)  # the tracker's constants that differ from the defaults
    routes: Routes | None = None
    for_any_tag: bool = False


class Judge:
    """With a true track, the measure is the causal tracker's horizontal error. Otherwise it is the ranges' own."""

    def __init__(self, data: TrainingData, fold: Array, held_out: str, supervised: bool) -> None:
        self._data, self._known = data, np.abs(data.error) < np.inf
        moving = held_out != LINKS and data.site is not None and bool(np.isfinite(data.position).any())
        self._by_position, self._by_spots = supervised and moving, supervised and held_out == LINKS
        what = "mean position error" if self._by_position else "mean range error" if supervised else "mean range misfit"
        self.measure = f"{what} on held-out {held_out}"
        # Long runs are judged on evenly spread stretches, long enough for the tracker to settle in.
        stretch = np.searchsorted(data.ranges.time, data.ranges.time) // (JUDGED_ROWS // 5)
        self._rows = np.flatnonzero(stretch % -(-len(stretch) // JUDGED_ROWS) == 0)
        self._ranges, self._fold = data.ranges.take(self._rows) if self._by_position else data.ranges, fold[self._rows]

    def _track(self, errors: ErrorMixture, tuning: Mapping[str, float]) -> tuple[Fixes, Array, Array]:
        """Causal fixes, with their true positions and their folds."""
        data, ranges = self._data, self._ranges
        assert data.site is not None
        engine = Engine(lay_out(data.site, data.side), Tuning(**tuning))
        estimate = engine.run(ranges, errors.take(self._rows), tag_heights(data.height, ranges.tags))
        first = estimate.bounds[:-1]
        return estimate.fixes, data.position[self._rows[first]], self._fold[first]

    def _by_fold(self, errors: ErrorMixture, tuning: Mapping[str, float]) -> Array:
        fixes, truth, fold = self._track(errors, tuning)
        distance = misses(fixes, truth)
        known = np.isfinite(distance)
        return np.bincount(fold[known], distance[known], FOLDS) / max(known.sum(), 1)

    def error(self, errors: ErrorMixture) -> float:
        """The measure, in metres."""
        if self._by_position:
            return float(self._by_fold(errors, {}).sum())
        return float(np.mean(np.minimum(np.abs(self._data.error - errors.median())[self._known], 5.0)))

    def loss(self, errors: ErrorMixture) -> float:
        """What candidates are chosen by: the measure, and for ranges also how well the spread is predicted."""
        if self._by_position:
            return self.error(errors)
        standard = (self._data.error[:, None] - errors.means) / errors.deviations
        density = np.sum(errors.weights / errors.deviations * np.exp(-(standard**2) / 2), axis=1) + 0.005
        return float(np.sqrt(self.error(errors) * np.exp(-np.mean(np.log(density[self._known])))))

    def _tune_by_spots(self, errors: ErrorMixture) -> dict[str, float]:
        """Tags that were held out whole show how large an offset the model leaves to a new one."""
        ranges, left, excess = self._data.ranges, self._data.error - errors.median(), []
        for _, own in group_rows(ranges.tag):
            rows = own[self._known[own]]
            links = np.clip([np.median(left[rows[link]]) for _, link in group_rows(ranges.anchor[rows])], -0.5, 0.5)
            if len(links) > 2:
                excess.append(links.mean() ** 2 - links.var(ddof=1) / len(links))
        if len(excess) < FOLDS:
            return {}
        offset = float(np.sqrt(max(np.mean(excess), LEAST_OFFSET**2)))
        return {"common_offset": offset, "noise": Tuning().least_noise}  # the learned mixtures hold the white noise

    def tune(self, errors_at: Callable[[float], ErrorMixture], progress: Progress) -> Tuned:
        """Suit the tracker to the site. `errors_at` gives the mixtures for a scale of familiar places' deviations."""
        if not self._by_position:
            errors = errors_at(1.0)
            tuning = self._tune_by_spots(errors) if self._by_spots else {}
            return Tuned(self.error(errors), tuning=tuning, for_any_tag=bool(tuning))
        defaults, errors_at = vars(Tuning()) | {"familiar_scale": 1.0}, cache(errors_at)

        def split(values: Mapping[str, float]) -> tuple[ErrorMixture, dict[str, float]]:
            changed = {name: value for name, value in values.items() if value != defaults[name]}
            return errors_at(changed.pop("familiar_scale", 1.0)), changed

        values, best = defaults, self._by_fold(*split(defaults))
        for index, (names, step) in enumerate(KNOBS * 3):
            for factor in (step, 1 / step):
                trial = values | {name: values[name] * factor for name in names}
                found = self._by_fold(*split(trial))
                # A change must help in most folds, not only on average.
                if found.sum() < best.sum() * (1 - WORTHWHILE) and np.sum(found < best) > FOLDS / 2:
                    values, best = trial, found
                    break
            progress((index + 1) / (3 * len(KNOBS)))
        values = {name: usual * round(values[name] / usual, 9) ** TRUST for name, usual in defaults.items()}
        errors, tuning = split(values)
        fixes, truth, _ = self._track(errors, tuning)
        (xx, xy, yy, _), (dx, dy, _) = fixes.covariance.T, (fixes.position - truth).T
        squares = (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / (xx * yy - xy * xy)
        factor = float(np.clip(np.nanpercentile(squares, COVERED) / CHI2_95, *WIDENING))
        tuning |= {"widening": values["widening"] * factor, "floor": values["floor"] * factor**0.5}
        fixes, truth, fold = self._track(errors, tuning)
        routes, fixes = fit_routes(fixes, truth, fold) or (None, fixes)
        return Tuned(float(np.nanmean(misses(fixes, truth))), values["familiar_scale"], tuning, routes)
