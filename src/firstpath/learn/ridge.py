"""Fitting a site's terms by ridge regression, with each group's prior chosen by cross-validation."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from firstpath.core.types import Array
from firstpath.learn.splits import FOLDS
from firstpath.statespace.terms import GROUP_SHIFT, GROUPS

NOISE = 0.06  # m; errors past this count linearly rather than as squares
WORTHWHILE = 0.002  # share of the held-out error that a change of prior must remove
SOLVER_STEPS = 60


class Ridge:
    """One design, with weighted rows in folds, for several targets. A prior is (GROUPS,) deviations; 0 is off."""

    def __init__(self, keys: Array, values: Array, weight: Array, fold: Array) -> None:
        self.keys, columns = np.unique(keys, return_inverse=True)
        layout = (values.ravel().astype(np.float64), columns.ravel().copy(), keys.shape[1] * np.arange(len(keys) + 1))
        self.design = sparse.csr_array(layout, shape=(len(keys), len(self.keys)))
        self.design.sum_duplicates()
        self.design.eliminate_zeros()
        self.group, self._weight, self._fold = self.keys >> GROUP_SHIFT, weight, fold

    def pose(self, target: Array, residual: Array, power: int = 1) -> "Problem":
        """Rows are weighted down by an earlier fit's `residual`, as in Huber's regression.

        Held-out residuals are scored by their size to this `power`.
        """
        return Problem(
            self, target, self._weight, self._weight / NOISE / np.maximum(np.abs(residual), NOISE), self._fold, power
        )


class Problem:
    def __init__(self, ridge: Ridge, target: Array, weight: Array, precision: Array, fold: Array, power: int) -> None:
        self._ridge, self._target, self._weight, self._power = ridge, target, weight, power
        self._rows = [np.flatnonzero(fold == index) for index in range(FOLDS)]
        self._designs = [ridge.design[rows] for rows in self._rows]
        weighted = [design.T * precision[rows] for design, rows in zip(self._designs, self._rows, strict=True)]
        normals = [(left @ design).tocsr() for left, design in zip(weighted, self._designs, strict=True)]
        rights = [left @ target[rows] for left, rows in zip(weighted, self._rows, strict=True)]
        normal, right = sum(normals[1:], normals[0]), sum(rights)
        self._systems = [(normal - n, right - r) for n, r in zip(normals, rights, strict=True)] + [(normal, right)]
        self._last = np.zeros((FOLDS + 1, len(ridge.keys)))  # the next solve starts here

    def solve(self, prior: Array, without: int = FOLDS) -> Array:
        """Coefficients from every fold but one; by default from all."""
        (normal, right), scale = self._systems[without], prior[self._ridge.group]
        shape, diagonal = normal.shape, 1 + scale**2 * normal.diagonal()
        system = LinearOperator(shape, lambda x: x + scale * (normal @ (scale * x)), dtype=float)
        start = self._last[without] / np.where(scale > 0, scale, np.inf)
        solution, _ = cg(
            system, scale * right, start, rtol=1e-4, maxiter=SOLVER_STEPS, M=sparse.diags_array(1 / diagonal)
        )
        self._last[without] = scale * solution
        return scale * solution

    def held_out(self, prior: Array) -> Array:
        """Each row's residual under the coefficients from the other folds."""
        residual = self._target.copy()
        for index, (rows, design) in enumerate(zip(self._rows, self._designs, strict=True)):
            residual[rows] -= design @ self.solve(prior, index)
        return residual

    def loss(self, prior: Array) -> float:
        return float(np.average(np.minimum(np.abs(self.held_out(prior)), 1.5) ** self._power, weights=self._weight))

    def choose(self, prior: Array, usual: Array, groups: Iterable[int]) -> Array:
        """Try each group off, and at multiples of its `usual` deviation, and keep what helps on held-out rows."""
        best = self.loss(prior)
        for group in groups:
            if not (self._ridge.group == group).any():
                continue
            for factor in (0.0, 0.4, 1.0, 2.5):
                trial = np.where(np.arange(GROUPS) == group, factor * usual, prior)
                if trial[group] != prior[group] and (loss := self.loss(trial)) < best * (1 - WORTHWHILE):
                    prior, best = trial, loss
        return prior
