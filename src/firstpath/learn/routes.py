"""Learning a site's routes from its true tracks."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Fixes
from firstpath.learn.splits import FOLDS
from firstpath.models.site.routes import VELOCITY_SPREAD, Routes

WIDTHS = (0.025, 0.05, 0.1, 0.2)  # m
SPACING = 0.04  # m along a track
DWELLING = 0.02  # m/s that standing still counts as
LAG = 0.6  # s over which velocity is taken, so that it trails as a causal tracker's does
GAP = 2.0  # s between fixes, across which a track is not followed
NEIGHBOURHOOD = 0.4  # m, deviation
HARMFUL = 0.005  # share added to the held-out error


def misses(fixes: Fixes, truth: Array) -> Array:
    """(n,) m, each fix's horizontal distance from its (n, 3) true position."""
    return np.hypot(*(fixes.position - truth)[:, :2].T)


def fit_routes(fixes: Fixes, truth: Array, fold: Array) -> tuple[Routes, Fixes] | None:
    """The routes of the (n, 3) true positions of fixes, and the fixes as revised by the other folds' routes.

    A route that was passed only once has no held-out pass to prove its worth on. Since a tag that is off the
    routes ignores them, they are kept unless they do harm.
    """
    points, point_fold = _trace(fixes, truth, fold)
    if len(np.unique(point_fold)) < FOLDS:
        return None
    others = [_merge(points[point_fold != index]) for index in range(FOLDS)]

    def revised(width: float) -> Fixes:
        result = replace(fixes, position=fixes.position.copy(), covariance=fixes.covariance.copy())
        for index, known in enumerate(others):
            part = fixes.take(fold == index)
            Routes(known, width).start().revise(part)
            result.position[fold == index], result.covariance[fold == index] = part.position, part.covariance
        return result

    def error(candidate: Fixes) -> float:
        return float(np.nanmean(misses(candidate, truth)))

    width, best = min(((width, revised(width)) for width in WIDTHS), key=lambda pair: error(pair[1]))
    return (Routes(_merge(points), width), best) if error(best) < error(fixes) * (1 + HARMFUL) else None


def _trace(fixes: Fixes, truth: Array, fold: Array) -> tuple[Array, Array]:
    """(m, 4) positions and velocities, evenly spaced along each tag's track, and their folds."""
    points, folds = [np.empty((0, 4))], [np.empty(0, fold.dtype)]
    for _, own in group_rows(fixes.tag):
        known = own[np.isfinite(truth[own, 0])]
        for rows in np.split(known, np.flatnonzero(np.diff(fixes.time[known]) > GAP) + 1):
            if len(rows) < 2:
                continue
            time, track = fixes.time[rows], truth[rows, :2]
            along = np.append(0, np.cumsum(np.hypot(*np.diff(track, axis=0).T) + DWELLING * np.diff(time)))
            at = np.interp(np.arange(0, along[-1], SPACING), along, time)
            now, before = (np.column_stack([np.interp(at - lag, time, axis) for axis in track.T]) for lag in (0, LAG))
            points.append(np.column_stack([now, (now - before) / LAG]))
            folds.append(fold[rows[np.searchsorted(time, at)]])
    return np.concatenate(points), np.concatenate(folds)


def _merge(points: Array) -> Array:
    """Join points that are alike, and weigh each against its neighbourhood: (m, 5), as `Routes` holds them."""
    merged, counts, _ = _pool(points, np.ones(len(points)), (SPACING, SPACING, VELOCITY_SPREAD, VELOCITY_SPREAD))
    centres, totals, cell = _pool(merged[:, :2], counts, (NEIGHBOURHOOD / 2,) * 2)
    tree = KDTree(centres)
    pairs = tree.sparse_distance_matrix(tree, 3.5 * NEIGHBOURHOOD, output_type="ndarray")
    near = np.bincount(pairs["i"], totals[pairs["j"]] * np.exp(-((pairs["v"] / NEIGHBOURHOOD) ** 2) / 2))
    return np.column_stack([merged, NEIGHBOURHOOD**2 * counts / near[cell]])


def _pool(points: Array, counts: Array, sizes: tuple[float, ...]) -> tuple[Array, Array, Array]:
    """The mean and the count in each cell of a grid, and each point's cell."""
    cell = np.unique(np.floor((points - points[0]) / sizes), axis=0, return_inverse=True)[1]
    totals = np.bincount(cell, counts)
    return np.column_stack([np.bincount(cell, counts * column) / totals for column in points.T]), totals, cell
