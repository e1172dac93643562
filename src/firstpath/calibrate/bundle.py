"""Fitting anchors and the spots where tags were, together, to the ranges between them.

range = distance + common offset + anchor's offset + slope * steepness + error

Steepness is the squared sine of the link's elevation. Errors have heavy tails, most so on the long side.
Each spot is eliminated from the normal equations (a Schur complement), so time grows with the ranges.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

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
    scaled,
    sight,
    times,
    vector,
)
from firstpath.core.types import Array, Ranges

SHORT_SPOT, LONG_SPOT = 0.25, 1.0  # s; a spot ends after the first if an anchor answers again, else after the second
MAX_SPEED = 4.0  # m/s; fixes that move faster within a spot have jumped, and do not say how the tag moved
CELL = 0.5  # m
USUAL_SLOPE = 0.1  # m; upright antennas read about this much long straight above or below
SHORT_TAIL, LONG_TAIL = 6.0, 1.5  # degrees of freedom of ranges that read short and long

# Parameters are (anchors + 1, 4): x, y, z and offset of each anchor, and a last row for what all share.
OFFSET = 3
SLOPE = 0  # in the last row only; it is never fitted, since a walk cannot tell it from the offset

# One range: its anchor, and where the tag was relative to the spot.
SIGHTING = np.dtype([("anchor", "i8"), ("range", "f8"), ("lever", "f8", 3), ("weight", "f8")])

Extra = Callable[[Array], tuple[float, Array, Array]]  # more evidence: parameters -> cost, information, pull


@dataclass(frozen=True, eq=False)
class Spots:
    """Moments of a walk, each with at most one range to each anchor."""

    bounds: Array  # (spots + 1,) into `sightings`
    sightings: Array  # (n,) SIGHTING
    position: Array  # (spots, 3) m
    height: Array  # (spots,) m, NaN where it must be estimated

    def __len__(self) -> int:
        return len(self.position)

    def owners(self) -> Array:
        """(n,) each sighting's spot."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    def keep(self, sightings: Array) -> "Spots":
        """With only these (n,) flagged sightings, and the spots that have any."""
        counts = np.bincount(self.owners()[sightings], minlength=len(self))
        bounds = np.concatenate([[0], np.cumsum(counts[counts > 0])])
        return Spots(bounds, self.sightings[sightings], self.position[counts > 0], self.height[counts > 0])

    def redundancy(self) -> Array:
        """(spots,) ranges beyond those that a position needs."""
        return np.diff(self.bounds) - 2 - np.isnan(self.height)


def gather_spots(ranges: Ranges, positions: Array, heights: Array, limit: int) -> Spots:
    """Up to `limit` spots that have a range to spare, given each range's (n, 3) fix and (n,) known height or NaN."""
    order = np.lexsort((ranges.time, ranges.tag))
    time, anchor = ranges.time[order], ranges.anchor[order].astype(np.int64)
    spot = _number_spots(time, ranges.tag[order].astype(np.int64), anchor, len(ranges.anchors))
    starts = np.flatnonzero(np.diff(spot, prepend=-1))
    middle = (starts + np.append(starts, len(spot))[1:] - 1) // 2
    apart = np.abs(time - time[middle][spot])
    nearest = np.lexsort((apart, anchor, spot))
    rows = nearest[np.diff(spot[nearest] * len(ranges.anchors) + anchor[nearest], prepend=-1) != 0]
    lever = positions[order[rows]] - positions[order[middle]][spot[rows]]
    sightings = np.zeros(len(rows), SIGHTING)
    sightings["anchor"], sightings["range"], sightings["weight"] = anchor[rows], ranges.range[order[rows]], 1.0
    sightings["lever"] = np.where((np.linalg.norm(lever, axis=1) <= MAX_SPEED * apart[rows])[:, None], lever, 0.0)
    bounds = np.searchsorted(spot[rows], np.arange(len(starts) + 1))
    spots = Spots(bounds, sightings, positions[order[middle]], heights[order[middle]])
    useful = np.flatnonzero(spots.redundancy() > 0)
    chosen = useful if len(useful) <= limit else np.random.default_rng(0).choice(useful, limit, replace=False)
    return spots.keep(np.isin(spots.owners(), chosen))


@compiled
def _number_spots(time: Array, tag: Array, anchor: Array, anchor_count: int) -> Array:
    spot, heard_in = np.empty(len(time), np.int64), np.full(anchor_count, -1)
    current, first = -1, 0
    for row in range(len(time)):
        allowed = SHORT_SPOT if heard_in[anchor[row]] == current else LONG_SPOT
        if row == 0 or tag[row] != tag[first] or time[row] - time[first] > allowed:
            current, first = current + 1, row
        spot[row] = heard_in[anchor[row]] = current
    return spot


@lean
def _compare(sighting: Array, position: Vector, parameters: Array) -> tuple[float, Vector]:
    """A range's residual, and the predicted range's gradient with the tag's position."""
    anchor, slope = parameters[sighting["anchor"]], parameters[-1, SLOPE]
    distance, direction = sight(plus(position, 1.0, vector(sighting["lever"])), anchor)
    predicted = distance + parameters[-1, OFFSET] + anchor[OFFSET] + slope * direction[2] ** 2
    turning = 2.0 * slope * direction[2] / max(distance, 0.3)
    gradient = plus(scaled(1.0 - turning * direction[2], direction), turning, (0.0, 0.0, 1.0))
    return sighting["range"] - predicted, gradient


@lean
def _precision(residual: float, noise: float) -> float:
    return 1.0 / (noise**2 + residual**2 / (LONG_TAIL if residual > 0 else SHORT_TAIL))


@lean
def _cost(residual: float, noise: float) -> float:
    tail = LONG_TAIL if residual > 0 else SHORT_TAIL
    return 0.5 * tail * math.log1p(residual**2 / (tail * noise**2))


@compiled
def misfit(residuals: Array, noise: float) -> tuple[Array, Array]:
    """Each residual's cost (its negative log likelihood), and its precision in reweighted least squares."""
    costs, precisions = np.empty(len(residuals)), np.empty(len(residuals))
    for row, residual in enumerate(residuals):
        costs[row], precisions[row] = _cost(residual, noise), _precision(residual, noise)
    return costs, precisions


@lean(forceinline=False)
def _spot_equations(
    sightings: Array, position: Vector, height: float, parameters: Array, noise: float
) -> tuple[float, Symmetric, Vector]:
    cost, information, pull = 0.0, plus_diagonal(ZERO, 0.05), (0.0, 0.0, 0.0)
    for sighting in sightings:
        residual, gradient = _compare(sighting, position, parameters)
        gradient, precision = free_part(gradient, height), _precision(residual, noise)
        cost += _cost(residual, noise)
        information, pull = plus_outer(information, precision, gradient), plus(pull, precision * residual, gradient)
    return cost, information, pull


@compiled
def _settle(bounds: Array, sightings: Array, starts: Array, heights: Array, parameters: Array, noise: float) -> tuple:
    """Move each spot downhill. Returns the positions, each spot's cost, and each range's residual."""
    positions, costs, residuals = starts.copy(), np.empty(len(starts)), np.empty(len(sightings))
    for spot in range(len(starts)):
        own, height, position = sightings[bounds[spot] : bounds[spot + 1]], heights[spot], vector(starts[spot])
        cost, information, pull = _spot_equations(own, position, height, parameters, noise)
        damping = 1e-3 / noise**2
        for _ in range(12):
            step = times(inverse(plus_diagonal(information, damping)), pull)
            if dot(step, pull) < 1e-4:
                break
            tried = _spot_equations(own, plus(position, 1.0, step), height, parameters, noise)
            if tried[0] < cost:
                position, (cost, information, pull), damping = plus(position, 1.0, step), tried, damping / 4
            else:
                damping *= 10.0
        positions[spot, 0], positions[spot, 1], positions[spot, 2] = position
        costs[spot] = cost
        for row in range(bounds[spot], bounds[spot + 1]):
            residuals[row] = _compare(sightings[row], position, parameters)[0]
    return positions, costs, residuals


@compiled
def _reduce(
    bounds: Array, sightings: Array, positions: Array, heights: Array, parameters: Array, noise: float, slots: Array
) -> tuple[Array, Array]:
    """The information and pull of the free parameters, which `slots` numbers, with the spots eliminated."""
    size = slots.max() + 1
    information, pull = np.zeros((size, size)), np.zeros(size)
    coupling, seen_in, touched = np.zeros((size, 3)), np.full(size, -1), np.empty(size, np.int64)
    for spot in range(len(positions)):
        own, count, position = plus_diagonal(ZERO, 1e-3), 0, vector(positions[spot])
        for sighting in sightings[bounds[spot] : bounds[spot + 1]]:
            residual, gradient = _compare(sighting, position, parameters)
            precision, at = sighting["weight"] * _precision(residual, noise), slots[sighting["anchor"]]
            columns = (at[0], at[1], at[2], at[OFFSET], slots[-1, OFFSET])
            values = (-gradient[0], -gradient[1], -gradient[2], 1.0, 1.0)
            gradient = free_part(gradient, heights[spot])
            own = plus_outer(own, precision, gradient)
            for i in range(len(columns)):
                slot, weighted = columns[i], precision * values[i]
                if slot < 0:
                    continue
                if seen_in[slot] != spot:
                    seen_in[slot], touched[count], count = spot, slot, count + 1
                    coupling[slot, 0] = coupling[slot, 1] = coupling[slot, 2] = 0.0
                pull[slot] += weighted * residual
                for axis in range(3):
                    coupling[slot, axis] += weighted * gradient[axis]
                for j in range(len(columns)):
                    if columns[j] >= 0:
                        information[slot, columns[j]] += weighted * values[j]
        covariance = inverse(own)
        for i in range(count):
            through = times(covariance, vector(coupling[touched[i]]))
            for j in range(count):
                information[touched[i], touched[j]] -= dot(through, vector(coupling[touched[j]]))
    return information, pull


@dataclass(frozen=True, eq=False)
class Fit:
    parameters: Array  # (anchors + 1, 4)
    spots: Spots
    spot_costs: Array  # (spots,) without their weights
    residuals: Array  # (n,) m
    cost: float  # negative log posterior
    information: Array = field(default_factory=lambda: np.empty((0, 0)))  # of the free parameters, in their order

    def errors(self) -> Array:
        """(n,) m: the residuals' sizes, enlarged by the share that fitting their spots has absorbed."""
        return (
            np.abs(self.residuals) * np.sqrt(np.diff(self.spots.bounds) / self.spots.redundancy())[self.spots.owners()]
        )


def settle(spots: Spots, parameters: Array, noise: float, *other_starts: Array) -> Fit:
    """Refit the spots alone. Each takes the best result from its own position and from `other_starts`."""
    starts = np.stack([spots.position, *other_starts])
    starts[:, :, 2] = np.where(np.isnan(spots.height), starts[:, :, 2], spots.height)
    positions, costs, residuals = _settle(spots.bounds, spots.sightings, starts[0], spots.height, parameters, noise)
    for start in starts[1:]:
        other = _settle(spots.bounds, spots.sightings, start, spots.height, parameters, noise)
        better = other[1] < costs - 0.5  # a mirror image that fits no better is no reason to move
        positions[better], costs[better] = other[0][better], other[1][better]
        residuals = np.where(better[spots.owners()], other[2], residuals)
    cost = float(costs @ spots.sightings["weight"][spots.bounds[:-1]])
    return Fit(parameters, replace(spots, position=positions), costs, residuals, cost)


def adjust(
    spots: Spots,
    start: Array,
    prior: tuple[Array, Array],
    noise: float,
    iterations: int = 30,
    extra: Extra | None = None,
) -> Fit:
    """Levenberg-Marquardt over parameters and spots. `prior` has means and deviations; deviation 0 holds one fixed.

    All sightings of a spot must have the same weight. `noise` is the errors' scale in metres.
    """
    free = prior[1] > 0
    slots = np.where(free, np.cumsum(free).reshape(free.shape) - 1, -1)
    mean, firmness = prior[0][free], prior[1][free] ** -2.0

    def fit_at(spots: Spots, parameters: Array) -> Fit:
        fit = settle(spots, parameters, noise)
        others = 0.5 * firmness @ (parameters[free] - mean) ** 2 + (extra(parameters)[0] if extra else 0.0)
        return replace(fit, cost=fit.cost + others)

    def equations(fit: Fit) -> tuple[Array, Array]:
        at = fit.spots
        information, pull = _reduce(at.bounds, at.sightings, at.position, at.height, fit.parameters, noise, slots)
        if extra:
            _, more_information, more_pull = extra(fit.parameters)
            information += more_information[np.ix_(free.ravel(), free.ravel())]
            pull += more_pull[free.ravel()]
        return information + np.diag(firmness), pull + firmness * (mean - fit.parameters[free])

    fit, damping = fit_at(spots, start), 1e-4
    information, pull = equations(fit)
    for _ in range(iterations):
        step = np.linalg.solve(information + damping * np.diag(np.diag(information)), pull)
        if step @ pull < 1e-3:
            break
        parameters = fit.parameters.copy()
        parameters[free] += step
        tried = fit_at(fit.spots, parameters)
        if tried.cost < fit.cost:
            fit, damping = tried, damping / 5
            information, pull = equations(fit)
        else:
            damping = 10 * damping + 1e-4
    return replace(fit, information=information)


def parameters_at(positions: Array) -> Array:
    """The parameters of anchors at these (anchors, 3) positions, with no offsets."""
    parameters = np.pad(positions, [(0, 1), (0, 1)])
    parameters[-1, SLOPE] = USUAL_SLOPE
    return parameters


def crowding(positions: Array) -> Array:
    """(n,) how many of the (n, 3) positions share each one's cell. Errors repeat within a cell, so it counts once."""
    _, cell, counts = np.unique(np.floor(positions / CELL), axis=0, return_inverse=True, return_counts=True)
    return counts[cell]


def weigh(spots: Spots) -> Spots:
    """Give every cell that was visited the same weight, however long the tag stayed."""
    sightings = spots.sightings.copy()
    sightings["weight"] = 1 / crowding(spots.position)[spots.owners()]
    return replace(spots, sightings=sightings)


def _centroids(spots: Spots, anchors: Array) -> Array:
    """(spots, 3): a start that owes nothing to the fixes but their height, nearest the anchors that read closest."""
    weights, owners = 1 / (np.abs(spots.sightings["range"]) + 0.5) ** 2, spots.owners()
    heard = anchors[spots.sightings["anchor"]]
    sums = [np.bincount(owners, weights * heard[:, axis], len(spots)) for axis in (0, 1)]
    return np.column_stack([*(sums / np.bincount(owners, weights, len(spots))), spots.position[:, 2]])


def restart(spots: Spots, parameters: Array, noise: float) -> Fit:
    """Refit the spots from where they are and afresh, and keep the better of each."""
    afresh = settle(replace(spots, position=_centroids(spots, parameters[:, :3])), parameters, max(noise, 0.5))
    return settle(spots, parameters, noise, afresh.spots.position)


def trilaterate(points: Array, distances: Array, start: Array, noise: float) -> tuple[Array, Array]:
    """Places at the height of `start` that are (n,) distances from (n, 3) points: (starts, 3) and costs, best first."""
    level = np.sqrt(np.maximum(distances**2 - (points[:, 2] - start[2]) ** 2, 0.01))
    turns = np.exp(2j * np.pi * np.arange(8) / 8)
    middle = np.argsort(distances)[len(distances) // 4]
    places = np.vstack([start, np.tile([*points[middle, :2], start[2]], (len(turns), 1))])
    places[1:, :2] += level[middle] * np.column_stack([turns.real, turns.imag])
    sightings = np.zeros((len(places), len(points)), SIGHTING)
    sightings["anchor"], sightings["range"], sightings["weight"] = np.arange(len(points)), distances, 1.0
    spots = Spots(np.arange(len(places) + 1) * len(points), sightings.ravel(), places, places[:, 2].copy())
    parameters = parameters_at(points)
    fit = settle(settle(spots, parameters, 5 * noise).spots, parameters, noise)
    order = np.argsort(fit.spot_costs, kind="stable")
    return fit.spots.position[order], fit.spot_costs[order]
