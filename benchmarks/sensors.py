"""TDoA beside a FilterPy EKF, and an IMU's fusion beside real time and GTSAM: on one core, in 3D with 8 anchors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product

import gtsam
import numpy as np
from filterpy.common import Q_continuous_white_noise
from filterpy.kalman import ExtendedKalmanFilter
from gtsam.symbol_shorthand import B, L, V, X
from scipy.constants import g as GRAVITY
from scipy.interpolate import CubicSpline

from benchmarks.peers import AGILITY, NOISE
from benchmarks.timing import Measurement, best_seconds
from benchmarks.walks import HEARD, STEP, wander
from firstpath import Imu, Ranges, locate
from firstpath.core.types import Array

SMALL, LARGE = 2_000, 100_000  # rounds of TDoA
RIDE = 3_000  # rounds with an IMU
SAMPLES = 10  # of the IMU in a round: 100 Hz
SPIN = 0.3  # rad/s
FORCE_NOISE, RATE_NOISE = 0.05, 0.003  # m/s^2 and rad/s, of a sample


def uplink(ranges: Ranges) -> Ranges:
    """Each round's ranges less its first."""
    first = np.arange(len(ranges)) // HEARD * HEARD
    paired = replace(ranges, range=ranges.range - ranges.range[first], reference=ranges.anchor[first])
    return paired.take(paired.anchor != paired.reference)


def imu_along(positions: Array, tags: tuple[str, ...]) -> Imu:
    """Of a level body that spins steadily as it passes through (rounds, 3) positions."""

    stamps, rng = np.arange(len(positions) * SAMPLES) * STEP / SAMPLES, np.random.default_rng(0)
    middle = stamps - STEP / SAMPLES / 2
    x, y, z = CubicSpline(np.arange(len(positions)) * STEP, positions)(middle, 2).T
    level = (x + 1j * y) * np.exp(-1j * SPIN * middle)
    force = rng.normal(np.column_stack([level.real + 0.05, level.imag - 0.03, z + GRAVITY]), FORCE_NOISE)
    rate = rng.normal((0.002, -0.001, SPIN), RATE_NOISE, force.shape)
    return Imu(stamps, np.zeros(len(stamps), np.int32), force, rate, tags)


def filterpy_tdoa(table: Array, anchors: Array, start: Array) -> Array:
    """Constant velocity from a given start, with one update for each row of (rounds, anchors - 1) differences."""

    def differences(state: Array) -> Array:
        distances = np.linalg.norm(state[:3] - anchors, axis=1)
        return distances[1:] - distances[0]

    def jacobian(state: Array) -> Array:
        rows, steps = np.zeros((len(anchors) - 1, 6)), state[:3] - anchors
        directions = steps / np.linalg.norm(steps, axis=1)[:, None]
        rows[:, :3] = directions[1:] - directions[0]
        return rows

    ekf = ExtendedKalmanFilter(6, table.shape[1])
    ekf.x, ekf.F = np.append(start, np.zeros(3)), np.eye(6) + STEP * np.eye(6, k=3)
    ekf.R = NOISE**2 * (np.eye(table.shape[1]) + 1)
    ekf.Q = Q_continuous_white_noise(2, STEP, AGILITY, block_size=3, order_by_dim=False)
    positions = np.empty((len(table), 3))
    for index, measured in enumerate(table):
        ekf.predict()
        ekf.update(measured, jacobian, differences)
        positions[index] = ekf.x[:3]
    return positions


def gtsam_inertial(table: Array, anchors: Array, imu: Imu, start: Array) -> Array:
    """One batch over poses, velocities and one bias, with preintegrated IMU factors and ranges under a Cauchy loss.

    It is given the sensor's noise, the true headings, and (rounds, 3) starting positions that cost it nothing.
    """
    models, graph, values, period = gtsam.noiseModel, gtsam.NonlinearFactorGraph(), gtsam.Values(), STEP / SAMPLES
    ranging = models.Robust.Create(models.mEstimator.Cauchy.Create(1.0), models.Isotropic.Sigma(1, NOISE))
    settings, bias = gtsam.PreintegrationParams.MakeSharedU(GRAVITY), gtsam.imuBias.ConstantBias()
    settings.setAccelerometerCovariance(FORCE_NOISE**2 * period * np.eye(3))
    settings.setGyroscopeCovariance(RATE_NOISE**2 * period * np.eye(3))
    settings.setIntegrationCovariance(1e-8 * np.eye(3))
    summed, velocities = gtsam.PreintegratedImuMeasurements(settings, bias), np.gradient(start, STEP, axis=0)
    values.insert(B(0), bias)
    graph.add(gtsam.PriorFactorConstantBias(B(0), bias, models.Isotropic.Sigma(6, 0.1)))
    for number, anchor in enumerate(anchors):
        values.insertPoint3(L(number), anchor)
        graph.add(gtsam.PriorFactorPoint3(L(number), anchor, models.Isotropic.Sigma(3, 1e-4)))
    for index, measured in enumerate(table.tolist()):
        values.insert(X(index), gtsam.Pose3(gtsam.Rot3.Yaw(SPIN * STEP * index), start[index]))
        values.insert(V(index), velocities[index])
        for number, distance in enumerate(measured):
            graph.add(gtsam.RangeFactor3D(X(index), L(number), distance, ranging))
        if index:
            for sample in range((index - 1) * SAMPLES + 1, index * SAMPLES + 1):
                summed.integrateMeasurement(imu.force[sample], imu.rate[sample], period)
            graph.add(gtsam.ImuFactor(X(index - 1), V(index - 1), X(index), V(index), B(0), summed))
            summed.resetIntegration()
    result = gtsam.LevenbergMarquardtOptimizer(graph, values).optimize()
    return np.array([result.atPose3(X(index)).translation() for index in range(len(table))])


def _mean_error(positions: Array, truth: Array) -> float:
    error = float(np.hypot(*(positions[: len(truth)] - truth)[:, :2].T).mean())
    assert error < 0.2, "this does not solve the problem"
    return error


def _tdoa() -> Iterator[Measurement]:
    ranges, site, truth = wander(SMALL)
    peer = partial(filterpy_tdoa, uplink(ranges).range.reshape(SMALL, -1), site.positions, truth[0])
    _mean_error(peer(), truth)
    theirs = best_seconds(peer) / SMALL * 1e6
    for rounds, (name, model) in product((SMALL, LARGE), {"plain policy": "prior", "default": None}.items()):
        ranges, site, truth = wander(rounds, seed=rounds)
        job = partial(locate, uplink(ranges), site, causal=True, model=model, threads=1)
        _mean_error(job().fixes.position, truth)
        ours, what = best_seconds(job) / rounds * 1e6, f"TDoA, causal, {name}, {rounds:,} rounds"
        yield Measurement(what, "library", ours, "us/round", "FilterPy TDoA EKF", theirs, 8)


def _inertial() -> Iterator[Measurement]:
    ranges, site, truth = wander(RIDE)
    imu, seconds = imu_along(truth, ranges.tags), RIDE * STEP
    job = partial(locate, ranges, site, imu=imu, threads=1)
    start = job(causal=True).fixes.position[:RIDE]
    _mean_error(start, truth)
    ours = best_seconds(partial(job, causal=True))
    yield Measurement(f"100 Hz IMU, causal, {seconds:.0f} s", "library", ours, "s", "real time", seconds, 300)

    peer = partial(gtsam_inertial, ranges.range.reshape(RIDE, -1), site.positions, imu, start)
    errors = _mean_error(job().fixes.position, truth), _mean_error(peer(), truth)
    what, name = f"100 Hz IMU, smoothed to {errors[0]:.3f} m", f"GTSAM IMU factors, to {errors[1]:.3f} m"
    yield Measurement(what, "library", best_seconds(job), "s", name, best_seconds(peer, 1))


def run() -> Iterator[Measurement]:
    yield from _tdoa()
    yield from _inertial()
