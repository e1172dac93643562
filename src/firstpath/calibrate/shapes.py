"""Plane geometry for a survey: first guesses at the anchors' layout, and putting a layout into a frame."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import connected_components, shortest_path

from firstpath.calibrate.evidence import Evidence, Pairs
from firstpath.calibrate.spots import Spots
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array


def distance_bounds(count: int, pairs: Pairs, spots: Spots, heights: Array) -> tuple[Array, Array]:
    """(anchors, anchors) lower and upper bounds on level distances, infinite where nothing links two anchors.

    The two ranges from a spot bound their anchors' distance by their difference and their sum.
    """
    lower, upper = np.full((2, count, count), np.inf)
    anchor, owners = spots.sightings["anchor"], spots.owners()
    table = np.full((len(spots), count), np.nan)
    table[owners, anchor] = _level(spots.sightings["range"], heights[anchor] - spots.position[owners, 2])
    for index, rows in group_rows(anchor):
        heard = table[owners[rows]]
        shared = np.isfinite(heard).sum(axis=0)
        rank, columns = shared // 30, np.arange(count)  # not the very extremes, which are outliers
        upper[index] = np.sort(heard + heard[:, [index]], axis=0)[rank, columns]
        lower[index] = -np.sort(-np.abs(heard - heard[:, [index]]), axis=0)[rank, columns]
    first, second = pairs.ends.T
    for bound in (lower, upper):
        bound[np.isnan(bound)] = np.inf
        bound[first, second] = bound[second, first] = _level(pairs.range, heights[first] - heights[second])
    return np.minimum(lower, upper), upper


def _level(ranges: Array, rises: Array) -> Array:
    return np.sqrt(np.maximum(ranges**2 - rises**2, 0.01))


def largest_group(upper: Array) -> Array:
    """(anchors,) whether each belongs to the largest set that the ranges link."""
    labels = connected_components(np.isfinite(upper), directed=False)[1]
    return labels == np.bincount(labels).argmax()


def guess_layouts(lower: Array, upper: Array, count: int, rng: np.random.Generator) -> Iterator[Array]:
    """(anchors, 2) layouts by classical scaling: of the upper bounds first, then of draws between the bounds."""
    linked = np.isfinite(upper)
    for attempt in range(count):
        share = rng.uniform(0.2, 1.0, upper.shape) if attempt else np.ones(upper.shape)
        drawn = np.zeros(upper.shape)
        drawn[linked] = lower[linked] + (share + share.T)[linked] / 2 * (upper[linked] - lower[linked]) + 1e-3
        paths = shortest_path(drawn, directed=False)
        squares = np.where(linked, drawn, np.where(np.isinf(paths), paths[np.isfinite(paths)].max(), paths)) ** 2
        np.fill_diagonal(squares, 0)
        centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
        values, vectors = np.linalg.eigh(-centred / 2)
        layout = vectors[:, -2:] * np.sqrt(np.abs(values[-2:]))
        yield layout + rng.normal(0, 0.01 + 0.04 * attempt * np.median(drawn[linked]), layout.shape)


def first_layouts(evidence: Evidence, lower: Array, upper: Array) -> list[Array]:
    """(anchors, 2) layouts to start from: the rough coordinates, and guesses from the bounds on distances."""
    rough, small = evidence.given[:, :2], len(evidence.anchors) <= 40
    count = (3 if small else 0) if evidence.placed.all() else (10 if small else 3)
    layouts = [align(guess, rough) for guess in guess_layouts(lower, upper, count, np.random.default_rng(0))]
    heard = np.isfinite(upper).any(axis=1)
    layouts = [np.where((evidence.placed & ~heard)[:, None], rough, layout) for layout in layouts]
    if evidence.placed.sum() > 2:
        layouts.insert(0, np.where(evidence.placed[:, None], rough, layouts[0] if layouts else rough))
    return layouts


def align(points: Array, targets: Array) -> Array:
    """Turn, shift and perhaps mirror (n, 2) points onto the targets that are not NaN, heeding the majority."""
    known = np.flatnonzero(np.isfinite(targets[:, 0]))
    if not len(known):
        return points
    ends, goals = points[known], targets[known]
    rng = np.random.default_rng(0)
    subsets = [np.ones(len(known))] + [rng.permutation(np.arange(len(known)) < 3) + 1e-9 for _ in range(20)]
    misses = [np.linalg.norm(_rigid(ends, ends, goals, weights) - goals, axis=1) for weights in subsets]
    miss = min(misses, key=lambda miss: np.log1p(miss**2).sum())
    for _ in range(5):
        moved = _rigid(points, ends, goals, 1 / (1 + (miss / (3 * np.median(miss) + 0.1)) ** 4))
        miss = np.linalg.norm(moved[known] - goals, axis=1)
    return moved


def _rigid(points: Array, ends: Array, goals: Array, weights: Array) -> Array:
    """`points` under the motion that takes `ends` closest to `goals` (Kabsch's method)."""
    here, there = np.average(ends, axis=0, weights=weights), np.average(goals, axis=0, weights=weights)
    left, _, right = np.linalg.svd((ends - here).T * weights @ (goals - there))
    return (points - here) @ left @ right + there


def choose_frame(points: Array, first: int) -> tuple[Array, int, int]:
    """Put anchor `first` at the origin, the next that is well apart on the x axis, and one more on its left."""
    places = (points - points[first]) @ [1, 1j]
    second = int(np.argmax(np.abs(places) > 0.3 * np.abs(places).max()))
    places *= np.exp(-1j * np.angle(places[second]))
    third = int(np.argmax(np.abs(places.imag) > 0.3 * np.abs(places.imag).max()))
    return np.column_stack([places.real, places.imag * np.sign(places.imag[third])]), second, third


def shape_deviations(points: Array, covariance: Array, fixed: Array, trusted: Array) -> Array:
    """(n, 2) deviations from a (2n, 2n) covariance, less the shift and turn of the whole that no fixed anchor stops."""
    around = points - (points[fixed][0] if fixed.any() else points[trusted].mean(axis=0))
    motions = np.stack([around[:, ::-1] * [-1, 1], *np.broadcast_to(np.eye(2)[:, None], (2, *points.shape))])
    motions = motions.reshape(3, -1).T[:, : (3, 1, 0)[min(fixed.sum(), 2)]]
    weights, variances = np.repeat(trusted + 1e-9, 2), np.diag(covariance)
    for _ in range(6 * bool(motions.size)):  # a loose anchor must not carry the frame with it
        rest = np.eye(len(weights)) - motions @ np.linalg.pinv(motions.T * weights @ motions) @ (motions.T * weights)
        variances = np.maximum(np.einsum("ij,ij->i", rest @ covariance, rest), 0)
        weights = np.repeat(1 / (variances.reshape(-1, 2).sum(axis=1) + 0.05), 2)
    return np.sqrt(variances).reshape(-1, 2)
