"""What people write today, with each library used as its documentation shows.

Each takes (rounds, anchors) ranges at a steady rate and (anchors, 3) coordinates, and returns (rounds, 3) positions.
"""

import gtsam
import numpy as np
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import ExtendedKalmanFilter
from scipy.optimize import least_squares

from firstpath.core.types import Array

NOISE = 0.1  # m
AGILITY = 0.5  # m^2/s^3


def _distances(state: Array, anchors: Array) -> Array:
    return np.linalg.norm(state[:3] - anchors, axis=1)


def _directions(state: Array, anchors: Array) -> Array:
    """The distances' Jacobian with respect to a state that starts with the position."""
    jacobian = np.zeros((len(anchors), len(state)))
    jacobian[:, :3] = (state[:3] - anchors) / _distances(state, anchors)[:, None]
    return jacobian


def scipy_least_squares(table: Array, anchors: Array) -> Array:
    """Each round by itself, with the analytic Jacobian, started at the round before."""
    positions = [anchors.mean(axis=0) - (0, 0, 1)]
    for measured in table:
        fit = least_squares(
            lambda point, measured=measured: _distances(point, anchors) - measured,
            positions[-1],
            lambda point: _directions(point, anchors),
        )
        positions.append(fit.x)
    return np.array(positions[1:])


def filterpy_ekf(table: Array, anchors: Array, step: float) -> Array:
    """Constant velocity, with one update a round."""
    ekf = ExtendedKalmanFilter(6, len(anchors))
    ekf.x = np.append(scipy_least_squares(table[:1], anchors), np.zeros(3))
    ekf.F, ekf.R = np.eye(6) + step * np.eye(6, k=3), NOISE**2 * np.eye(len(anchors))
    ekf.Q = Q_continuous_white_noise(2, step, AGILITY, block_size=3, order_by_dim=False)
    positions = np.empty((len(table), 3))
    for index, measured in enumerate(table):
        ekf.predict()
        ekf.update(measured, _directions, _distances, args=(anchors,), hx_args=(anchors,))
        positions[index] = ekf.x[:3]
    return positions


def gtsam_smoother(table: Array, anchors: Array, step: float, start: Array) -> Array:
    """One batch over positions and velocities, from (rounds, 3) starting positions that cost it nothing.

    All factors are built-in ones: ranges with a Cauchy loss, and constant velocity as a linear factor.
    """
    models, graph, values, count = gtsam.noiseModel, gtsam.NonlinearFactorGraph(), gtsam.Values(), len(table)
    ranging = models.Robust.Create(models.mEstimator.Cauchy.Create(1.0), models.Isotropic.Sigma(1, NOISE))
    accelerating = models.Isotropic.Sigma(3, np.sqrt(AGILITY * step))
    moving, eye, zero = models.Isotropic.Sigma(3, np.sqrt(AGILITY * step**3 / 3)), np.eye(3), np.zeros(3)
    for number, anchor in enumerate(anchors, 2 * count):
        values.insertPoint3(number, anchor)
        graph.add(gtsam.PriorFactorPoint3(number, anchor, models.Isotropic.Sigma(3, 1e-4)))
    origin = gtsam.Values()
    for index, measured in enumerate(table.tolist()):
        velocity = count + index
        values.insertPoint3(index, start[index])
        values.insertPoint3(velocity, zero)
        origin.insertPoint3(index, zero)
        origin.insertPoint3(velocity, zero)
        for number, distance in enumerate(measured, 2 * count):
            graph.add(gtsam.RangeFactor3(index, number, distance, ranging))
        if index:
            motion = gtsam.JacobianFactor(index, eye, index - 1, -eye, velocity, -step * eye, zero, moving)
            graph.add(gtsam.LinearContainerFactor(motion, origin))
            graph.add(gtsam.BetweenFactorPoint3(velocity - 1, velocity, zero, accelerating))
    result = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    return np.array([result.atPoint3(index) for index in range(count)])
