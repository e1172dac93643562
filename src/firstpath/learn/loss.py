"""What the noise policy is fitted to: small errors, and covariances that are likely given them."""

from typing import NamedTuple

import numpy as np

from firstpath.core.types import Array
from firstpath.evaluate.metrics import CHI_SQUARE_95

VERTICAL, LIKELIHOOD = 0.1, 0.25  # weights beside the horizontal error's
_TAIL = 20.0  # degrees of freedom; real errors have heavier tails than a Gaussian's
_NARROWER = 1.166, 1.133  # a Student's 95% bound on the squared distance over a Gaussian's, in 2D and in 1D
_LEAST = 0.005  # m; smaller errors are all alike


class Loss(NamedTuple):
    value: float
    error: float  # m, the mean horizontal one
    coverage: float  # share of the fixes whose 95% ellipse holds the truth
    gradient: Array  # (n, 7), by each fix's position and covariance


def fix_loss(position: Array, covariance: Array, truth: Array) -> Loss:
    """L = log mean |e| + 1/4 mean -log t(e; C), and a tenth of the same for z where that is estimated.

    The logarithm makes every run count alike, however hard it is. Takes (n, 3) positions, (n, 4) covariances and the
    (n, 3) truth; a row with NaN in x is left out.
    """
    gradient, known = np.zeros((len(position), 7)), np.isfinite(position[:, 0] + truth[:, 0])
    if not known.any():
        return Loss(0.0, np.nan, np.nan, gradient)
    (x, y, z), (xx, xy, yy, zz), count = (position - truth)[known].T, covariance[known].T, known.sum()
    distance = np.sqrt(x * x + y * y + _LEAST**2)
    determinant = xx * yy - xy * xy
    u, v = (yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant  # C^-1 e
    square = x * u + y * v
    spread, slope = _student(square, 2)
    value = np.log(distance.mean()) + LIKELIHOOD * np.mean(0.5 * np.log(determinant) + spread)
    near, share = 1 / (distance * distance.sum()), LIKELIHOOD / count
    columns = [near * x + 2 * share * slope * u, near * y + 2 * share * slope * v, np.zeros(count)]
    columns += [share * (0.5 * yy / determinant - slope * u * u), share * (-xy / determinant - 2 * slope * u * v)]
    columns += [share * (0.5 * xx / determinant - slope * v * v), np.zeros(count)]
    if zz.all() and np.isfinite(z).all():
        height, (spread, slope) = np.sqrt(z * z + _LEAST**2), _student(z * z / zz, 1)
        value += VERTICAL * (np.log(height.mean()) + np.mean(0.5 * np.log(zz) + spread))
        columns[2] = VERTICAL * (z / (height * height.sum()) + 2 * slope * z / zz / count)
        columns[6] = VERTICAL * (0.5 - slope * z * z / zz) / zz / count
    gradient[known] = np.column_stack(columns)
    return Loss(float(value), float(distance.mean()), float(np.mean(square < CHI_SQUARE_95)), gradient)


def _student(square: Array, axes: int) -> tuple[Array, Array]:
    """The negative log density at a squared Mahalanobis distance, and its slope."""
    scale = _NARROWER[2 - axes] / _TAIL
    return (_TAIL + axes) / 2 * np.log1p(scale * square), (_TAIL + axes) / 2 * scale / (1 + scale * square)
