"""What a survey has to go on: what is known of the anchors, ranges between them, and walks."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from firstpath.calibrate.bias import predict_between
from firstpath.core.algebra import compiled
from firstpath.core.types import Array, Ranges
from firstpath.statespace.errors import error_cost, error_precision


@dataclass(frozen=True, eq=False)
class Pairs:
    """The median range between each two anchors that measured one."""

    ends: Array  # (pairs, 2) anchor indices
    range: Array  # (pairs,) m

    def residuals(self, parameters: Array) -> Array:
        """(pairs,) m."""
        return self.range - predict_between(self.ends, parameters)[0]

    def cost(self, parameters: Array, noise: float) -> float:
        return float(_misfit(self.residuals(parameters), noise)[0].sum())

    def equations(self, parameters: Array, noise: float) -> tuple[float, Array, Array]:
        """Their cost, and its information and gradient in the flattened parameters."""
        predicted, rows = predict_between(self.ends, parameters)
        residuals, size = self.range - predicted, parameters.size
        costs, precision = _misfit(residuals, noise)
        touched = np.column_stack([self.ends, np.full(len(self.ends), len(parameters) - 1)])
        columns = (4 * touched[:, :, None] + np.arange(4)).reshape(-1, 12)
        cells = columns[:, :, None] * size + columns[:, None, :]
        products = precision[:, None, None] * rows[:, :, None] * rows[:, None, :]
        information = np.bincount(cells.ravel(), products.ravel(), size**2).reshape(size, size)
        gradient = np.bincount(columns.ravel(), (rows * (precision * residuals)[:, None]).ravel(), size)
        return float(costs.sum()), information, gradient


@compiled
def _misfit(residuals: Array, noise: float) -> tuple[Array, Array]:
    """Each residual's cost, and its precision in reweighted least squares."""
    costs, precisions = np.empty(len(residuals)), np.empty(len(residuals))
    for row, residual in enumerate(residuals):
        costs[row], precisions[row] = error_cost(residual, noise, False), error_precision(residual, noise, False)
    return costs, precisions


@dataclass(frozen=True, eq=False)
class Evidence:
    anchors: tuple[str, ...]
    given: Array  # (anchors, 3) m from the origin, NaN where not given
    origin: Array  # (3,) m
    fixed: Array  # (anchors,) bool
    pairs: Pairs
    walk: Ranges  # indexed by `anchors`; may be empty
    skipped: Counter[str]

    @property
    def placed(self) -> Array:
        """(anchors,) whether x and y were given."""
        return np.isfinite(self.given[:, 0])
