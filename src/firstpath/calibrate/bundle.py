"""Bundle adjustment: anchors, biases and the spots where tags were, fitted together to the ranges between them.

Each spot is eliminated from the normal equations (a Schur complement), so time grows with the ranges.
A gradient here is that of the log posterior, so it points towards a better fit.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from firstpath.calibrate.positions import Fit, compare, settle
from firstpath.calibrate.spots import Spots
from firstpath.core.algebra import ZERO, compiled, dot, free_part, inverse, plus_diagonal, plus_outer, times, vector
from firstpath.core.types import Array
from firstpath.statespace.errors import error_precision

Extra = Callable[[Array], tuple[float, Array, Array]]  # more evidence: parameters -> cost, information, gradient


@compiled
def _reduce(
    bounds: Array,
    sightings: Array,
    positions: Array,
    heights: Array,
    parameters: Array,
    noise: float,
    slots: Array,
    information: Array,
    gradient: Array,
) -> None:
    """Add up the information and gradient of the free parameters, which `slots` numbers, with the spots eliminated."""
    size = len(gradient)
    coupling, seen_in, touched = np.empty((size, 3)), np.zeros(size, np.int64), np.zeros(size, np.int64)
    for spot in range(len(positions)):
        own, count, position = plus_diagonal(ZERO, 1e-3), 0, vector(positions[spot])
        for sighting in sightings[bounds[spot] : bounds[spot + 1]]:
            residual, row, shared = compare(sighting, position, parameters)
            precision, at = sighting["weight"] * error_precision(residual, noise, False), slots[sighting["anchor"]]
            columns = (at[0], at[1], at[2], at[3], slots[-1, 0], slots[-1, 1], slots[-1, 3])
            values = (-row[0], -row[1], -row[2], 1.0, shared[0], shared[1], 1.0)
            row = free_part(row, heights[spot])
            own = plus_outer(own, precision, row)
            for i in range(len(columns)):
                slot, weighted = columns[i], precision * values[i]
                if slot < 0:
                    continue
                if seen_in[slot] != spot + 1:
                    seen_in[slot], touched[count], count = spot + 1, slot, count + 1
                    coupling[slot, 0] = coupling[slot, 1] = coupling[slot, 2] = 0.0
                gradient[slot] += weighted * residual
                for axis in range(3):
                    coupling[slot, axis] += weighted * row[axis]
                for j in range(len(columns)):
                    if columns[j] >= 0:
                        information[slot, columns[j]] += weighted * values[j]
        covariance = inverse(own)
        for i in range(count):
            through = times(covariance, vector(coupling[touched[i]]))
            for j in range(count):
                information[touched[i], touched[j]] -= dot(through, vector(coupling[touched[j]]))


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
        information, gradient = np.zeros((len(mean), len(mean))), np.zeros(len(mean))
        _reduce(at.bounds, at.sightings, at.position, at.height, fit.parameters, noise, slots, information, gradient)
        if extra:
            _, more_information, more_gradient = extra(fit.parameters)
            information += more_information[np.ix_(free.ravel(), free.ravel())]
            gradient += more_gradient[free.ravel()]
        return information + np.diag(firmness), gradient + firmness * (mean - fit.parameters[free])

    fit, damping = fit_at(spots, start), 1e-4
    information, gradient = equations(fit)
    for _ in range(iterations):
        step = np.linalg.solve(information + damping * np.diag(np.diag(information)), gradient)
        if step @ gradient < 1e-3:
            break
        parameters = fit.parameters.copy()
        parameters[free] += step
        tried = fit_at(fit.spots, parameters)
        if tried.cost < fit.cost:
            fit, damping = tried, damping / 5
            information, gradient = equations(fit)
        else:
            damping = 10 * damping + 1e-4
    return replace(fit, information=information)
