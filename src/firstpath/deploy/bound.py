"""The Cramér-Rao bound on one round's position, and where a mirror position fits as well.

With unit vectors u from the anchors and range deviations s, the information is J = sum(u u' / s^2), and no unbiased
fix has a smaller covariance than its inverse. With a known height, only x and y of u count. TDoA does not know when a
packet left, which takes from each u their mean, weighted by 1 / s^2, whichever anchor is the reference.
"""

from dataclasses import dataclass

import numpy as np

from firstpath.calibrate.positions import GAUSSIAN, GAUSSIAN_TDOA, descend
from firstpath.calibrate.spots import spots_at
from firstpath.core.types import Array

MIRROR_APART = 0.5  # m; nearer solutions are one position
MIRROR_MARGIN = 9.0  # chi-square; noise makes a mirror this close to the ranges win one round in 15 or more
HOPELESS = 100.0  # m; a larger bound counts as no position


@dataclass(frozen=True, eq=False)
class Accuracy:
    horizontal: Array  # (n,) m RMS, infinite where there is no position
    vertical: Array  # (n,) m RMS; 0 with a known height
    mirror: Array  # (n, 3) m to another position that fits as well, NaN where there is none

    def meets(self, wanted: float) -> Array:
        """(n,) whether the horizontal error is within `wanted` metres, even if the mirror position is taken."""
        return (self.horizontal <= wanted) & ~(np.hypot(*self.mirror[:, :2].T) > wanted)


def sights(points: Array, anchors: Array) -> tuple[Array, Array]:
    """(n, k) distances and (n, k, 3) unit vectors to (n, 3) points from their (n, k, 3) anchors."""
    steps = points[:, None] - anchors
    distances = np.linalg.norm(steps, axis=2)
    return distances, steps / np.maximum(distances, 1e-9)[..., None]


def information(directions: Array, precisions: Array) -> Array:
    """(n, axes, axes) from (n, k, axes) directions and (n, k) precisions."""
    return np.swapaxes(directions * precisions[..., None], 1, 2) @ directions


def _centred(values: Array, precisions: Array) -> Array:
    """(n, k, axes) values less their weighted mean over k."""
    shares = precisions / np.maximum(precisions.sum(axis=1, keepdims=True), 1e-30)
    return values - shares[:, None] @ values


def accuracy(points: Array, anchors: Array, precisions: Array, axes: int, tdoa: bool = False) -> Accuracy:
    """At (n, 3) points, each with (n, k, 3) anchors whose ranges have (n, k) precisions, 0 if unheard.

    `axes` is 2 for a known height and 3 otherwise.
    """
    directions = sights(points, anchors)[1][..., :axes]
    directions = _centred(directions, precisions) if tdoa else directions
    variances = np.linalg.inv(information(directions, precisions) + 1e-8 * np.eye(axes)).diagonal(axis1=1, axis2=2)
    errors = np.sqrt(np.abs([variances[:, :2].sum(axis=1), variances[:, 2:].sum(axis=1)]))
    errors[(errors > HOPELESS) | (np.count_nonzero(precisions, axis=1) < 3)] = np.inf
    mirror = np.full(points.shape, np.nan)
    located = np.isfinite(errors[0])
    if located.any():
        mirror[located] = _mirrors(points[located], anchors[located], precisions[located], axes, tdoa)
    return Accuracy(errors[0], errors[1], mirror)


def _mirrors(points: Array, anchors: Array, precisions: Array, axes: int, tdoa: bool) -> Array:
    """Reflect each point in the line or plane nearest its anchors, descend from there, and see how well that fits."""
    spread = _centred(anchors, precisions)
    centre, normal = (anchors - spread)[:, 0], np.linalg.eigh(information(spread[..., :axes], precisions))[1][:, :, 0]
    images = points.copy()
    images[:, :axes] -= 2 * np.vecdot((points - centre)[:, :axes], normal)[:, None] * normal
    heights = points[:, 2].copy() if axes == 2 else np.full(len(points), np.nan)
    ends = np.arange(precisions.size).reshape(precisions.shape)
    spots = spots_at(images, ends, sights(points, anchors)[0], precisions, heights)
    unbiased = np.pad(anchors.reshape(-1, 3), [(0, 1), (0, 1)])
    noise = float(precisions.max() ** -0.5)
    images, costs, _ = descend(spots, images, unbiased, noise, GAUSSIAN_TDOA if tdoa else GAUSSIAN)
    fits = 2 * costs < MIRROR_MARGIN
    return np.where((fits & (np.linalg.norm(images - points, axis=1) > MIRROR_APART))[:, None], images - points, np.nan)
