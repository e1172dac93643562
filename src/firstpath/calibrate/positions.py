"""Each spot's position, given the anchors, by Levenberg-Marquardt."""

from dataclasses import dataclass, field, replace

import numpy as np

from firstpath.calibrate.bias import parameters_at, predict
from firstpath.calibrate.spots import Spots, spots_at
from firstpath.core.algebra import (
    ZERO,
    Symmetric,
    Vector,
    compiled,
    dot,
    free_part,
    inverse,
    lean,
    plus,
    plus_diagonal,
    plus_outer,
    times,
    vector,
)
from firstpath.core.types import Array
from firstpath.statespace.errors import error_cost, error_precision

# The errors: with the tracker's heavy tails; Gaussian, with each sighting's weight as its precision; or that, with an
# unknown offset at each spot, as in TDoA.
HEAVY_TAILED, GAUSSIAN, GAUSSIAN_TDOA = range(3)


@lean
def compare(sighting: Array, position: Vector, parameters: Array) -> tuple[float, Vector, tuple[float, float]]:
    """A range's residual, and the gradients of `predict`."""
    predicted, gradient, shared = predict(
        plus(position, 1.0, vector(sighting["lever"])), sighting["anchor"], parameters
    )
    return sighting["range"] - predicted, gradient, shared


@lean(forceinline=False)
def _spot_equations(
    sightings: Array, position: Vector, height: float, parameters: Array, noise: float, errors: int
) -> tuple[float, Symmetric, Vector]:
    """The cost, the information sum(w u u'), and the log likelihood's gradient sum(w e u)."""
    cost, information, gradient = 0.0, plus_diagonal(ZERO, 0.05), (0.0, 0.0, 0.0)
    weights, weighted_residual, weighted_row = 1e-30, 0.0, (0.0, 0.0, 0.0)
    for sighting in sightings:
        residual, row, _ = compare(sighting, position, parameters)
        row = free_part(row, height)
        if errors == HEAVY_TAILED:
            precision = error_precision(residual, noise, False)
            cost += error_cost(residual, noise, False)
        else:
            precision = sighting["weight"]
            cost += 0.5 * precision * residual**2
            weights, weighted_residual = weights + precision, weighted_residual + precision * residual
            weighted_row = plus(weighted_row, precision, row)
        information, gradient = plus_outer(information, precision, row), plus(gradient, precision * residual, row)
    if errors == GAUSSIAN_TDOA:
        offset = weighted_residual / weights
        cost -= 0.5 * offset * weighted_residual
        information = plus_outer(information, -1 / weights, weighted_row)
        gradient = plus(gradient, -offset, weighted_row)
    return cost, information, gradient


@compiled
def _descend(
    bounds: Array,
    sightings: Array,
    heights: Array,
    parameters: Array,
    noise: float,
    errors: int,
    positions: Array,
    costs: Array,
    residuals: Array,
) -> None:
    """Move each of the positions downhill, and fill in each spot's cost and each range's residual."""
    for spot in range(len(positions)):
        own, height, position = sightings[bounds[spot] : bounds[spot + 1]], heights[spot], vector(positions[spot])
        cost, information, gradient = _spot_equations(own, position, height, parameters, noise, errors)
        damping = 1e-3 / noise**2
        for _ in range(12):
            step = times(inverse(plus_diagonal(information, damping)), gradient)
            if dot(step, gradient) < 1e-4:
                break
            tried = _spot_equations(own, plus(position, 1.0, step), height, parameters, noise, errors)
            if tried[0] < cost:
                position, (cost, information, gradient), damping = plus(position, 1.0, step), tried, damping / 4
            else:
                damping *= 10.0
        positions[spot, 0], positions[spot, 1], positions[spot, 2] = position
        costs[spot] = cost
        for row in range(bounds[spot], bounds[spot + 1]):
            residuals[row] = compare(sightings[row], position, parameters)[0]


def descend(spots: Spots, start: Array, parameters: Array, noise: float, errors: int) -> tuple[Array, Array, Array]:
    """From (spots, 3) starts to the nearest minima. Returns those, their costs, and the (n,) residuals."""
    positions, costs, residuals = np.array(start, order="C"), np.empty(len(spots)), np.empty(len(spots.sightings))
    positions[:, 2] = np.where(np.isnan(spots.height), positions[:, 2], spots.height)
    _descend(spots.bounds, spots.sightings, spots.height, parameters, noise, errors, positions, costs, residuals)
    return positions, costs, residuals


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: Array  # (anchors + 1, 4)
    spots: Spots
    spot_costs: Array  # (spots,) without their weights
    residuals: Array  # (n,) m
    cost: float  # negative log posterior
    information: Array = field(default_factory=lambda: np.empty((0, 0)))  # of the free parameters, in their order

    def cost_per_range(self) -> float:
        """Of the ranges alone, with the spots' weights."""
        weight = self.spots.sightings["weight"]
        return float(self.spot_costs @ weight[self.spots.bounds[:-1]] / weight.sum())

    def errors(self) -> Array:
        """(n,) m: the residuals' sizes, enlarged by the share that fitting their spots has absorbed."""
        return (
            np.abs(self.residuals) * np.sqrt(np.diff(self.spots.bounds) / self.spots.redundancy())[self.spots.owners()]
        )


def settle(spots: Spots, parameters: Array, noise: float, *other_starts: Array) -> Fit:
    """Refit the spots alone. Each takes the best result from its own position and from `other_starts`."""
    positions, costs, residuals = descend(spots, spots.position, parameters, noise, HEAVY_TAILED)
    for start in other_starts:
        other = descend(spots, start, parameters, noise, HEAVY_TAILED)
        better = other[1] < costs - 0.5  # a mirror image that fits no better is no reason to move
        positions[better], costs[better] = other[0][better], other[1][better]
        residuals = np.where(better[spots.owners()], other[2], residuals)
    cost = float(costs @ spots.sightings["weight"][spots.bounds[:-1]])
    return Fit(parameters, replace(spots, position=positions), costs, residuals, cost)


def centroids(spots: Spots, anchors: Array) -> Array:
    """(spots, 3): a start that owes nothing to the fixes but their height, nearest the anchors that read closest."""
    weights, owners = 1 / (np.abs(spots.sightings["range"]) + 0.5) ** 2, spots.owners()
    heard = anchors[spots.sightings["anchor"]]
    sums = [np.bincount(owners, weights * heard[:, axis], len(spots)) for axis in (0, 1)]
    return np.column_stack([*(sums / np.bincount(owners, weights, len(spots))), spots.position[:, 2]])


def restart(spots: Spots, parameters: Array, noise: float) -> Fit:
    """Refit the spots from where they are and afresh, and keep the better of each."""
    afresh = settle(replace(spots, position=centroids(spots, parameters[:, :3])), parameters, max(noise, 0.5))
    return settle(spots, parameters, noise, afresh.spots.position)


def trilaterate(points: Array, distances: Array, start: Array, noise: float) -> tuple[Array, Array]:
    """Places at the height of `start` that are (n,) distances from (n, 3) points: (starts, 3) and costs, best first."""
    level = np.sqrt(np.maximum(distances**2 - (points[:, 2] - start[2]) ** 2, 0.01))
    turns = np.exp(2j * np.pi * np.arange(8) / 8)
    middle = np.argsort(distances)[len(distances) // 4]
    places = np.vstack([start, np.tile([*points[middle, :2], start[2]], (len(turns), 1))])
    places[1:, :2] += level[middle] * np.column_stack([turns.real, turns.imag])
    spots = spots_at(places, np.arange(len(points)), distances, 1.0, places[:, 2].copy())
    parameters = parameters_at(points)
    fit = settle(settle(spots, parameters, 5 * noise).spots, parameters, noise)
    order = np.argsort(fit.spot_costs, kind="stable")
    return fit.spots.position[order], fit.spot_costs[order]
