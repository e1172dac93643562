"""The models' Jacobians against finite differences, and the LSTM against PyTorch's."""

import numpy as np
import pytest
import torch
from filterpy.common import van_loan_discretization
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

from firstpath.estimate.state import record_type
from firstpath.models.noise.policy import shipped_policy
from firstpath.statespace import layout as at
from firstpath.statespace import lstm, motion, sensors
from firstpath.statespace.layout import BODY, TAG
from firstpath.statespace.measurement import DIFFERENCE, RANGE, linearise, row_type
from firstpath.statespace.rotation import from_vector, rotate

SEEDS = st.integers(0, 2**32)


def record(kind):
    return np.zeros(1, kind)[0]


def three(state, first):
    return state[first : first + 3]


@given(SEEDS, st.sampled_from([RANGE, DIFFERENCE]), st.booleans())
def test_a_measurements_row_is_its_gradient(seed, kind, on_body):
    rng, blocks = np.random.default_rng(seed), BODY if on_body else TAG
    state, row = rng.normal(0, 0.1, blocks.states), record(record_type(row_type(blocks)))
    state[:3], lever = rng.normal(0, 2, 3), on_body * rng.normal(0, 0.5, 3)
    row["anchor"], row["reference"], row["value"] = (9, 1, 2), (-8, 3, 0), 4.0
    row["kind"], row["link"], row["other"], row["scale"] = (
        kind,
        blocks.first_link,
        blocks.first_link + 4,
        state[at.SCALE],
    )
    if on_body:
        state[at.TWIST] = 0.0  # small enough to be linear
        row["lever"], row["lag"] = lever, state[at.LAG]
        row["swing"], row["attitude"] = rng.normal(0, 1, 3), three(state, at.ATTITUDE)

    def predicted(x):
        turned = Rotation.from_rotvec(three(x - state, at.ATTITUDE)).apply(lever)
        turned += on_body * x[at.TWIST] * np.cross([0, 0, 1], lever)
        antenna = x[:3] + (turned + x[at.LAG] * row["swing"] if on_body else 0)
        own, other = (
            (1 + x[at.SCALE]) * np.linalg.norm(antenna - row[end]) + x[row[link]] + x[row[link] + 1]
            for end, link in (("anchor", "link"), ("reference", "other"))
        )
        return own + x[at.COMMON] if kind == RANGE else own - other - x[at.REFERENCE]

    linearise(row, tuple(state[:3]), (0.0, 0.0, 0.0), row if on_body else None)
    gradient = np.bincount(row["index"][: row["count"]], row["slope"][: row["count"]], blocks.states)
    np.testing.assert_allclose(gradient, approx_fprime(state, predicted, 1e-7), atol=1e-5)
    assert row["target"] - gradient @ state == pytest.approx(row["value"] - predicted(state))


@pytest.mark.parametrize("elapsed", [1e-3, 0.1, 20.0])
def test_free_motion_is_the_exact_discretisation(elapsed):
    step = record(motion.motion_type(TAG))
    motion.stand_still(step)
    motion.coast(step, elapsed, 5.0)
    motion.accelerate(step, 0.7, 0.7, 0.1)
    rates = np.kron([[0, 1], [0, -1 / 5.0]], np.eye(3))
    transition, noise = van_loan_discretization(rates, np.diag(np.sqrt([0, 0, 0, 0.7, 0.7, 0.1])), elapsed)
    np.testing.assert_allclose(step["transposed"].T[:6, :6], transition, atol=1e-9)
    np.testing.assert_allclose(step["noise"][:6, :6], noise, rtol=1e-3, atol=1e-15)


def as_scipy(rotation):
    return Rotation.from_matrix(np.column_stack([rotate(rotation, tuple(axis)) for axis in np.eye(3)]))


@given(SEEDS, st.booleans())
def test_a_sensors_transition_is_its_gradient(seed, wheeled):
    rng, elapsed, sums = np.random.default_rng(seed), 0.02, record(sensors.SUMS)
    free = np.array([0, 0, 1.0]) if wheeled else np.ones(3)  # wheels turn only about z
    state, start = rng.normal(0, 0.01, BODY.moving), Rotation.from_rotvec(free * rng.normal(0, 1, 3))
    reading = np.array([1.5, 0, 0]) if wheeled else rng.normal((0, 0, 9.8), 2)
    sensors.clear(sums)
    sensors.integrate(sums, elapsed, tuple(elapsed * reading), tuple(elapsed * free * rng.normal(0, 1, 3)), wheeled)
    sums["velocity"], sums["rolling"] = reading if wheeled else sums["velocity"], 0.9 * reading

    def moved(x):
        step = record(motion.motion_type(BODY))
        motion.stand_still(step)
        step["elapsed"] = elapsed
        rotation = from_vector(tuple((Rotation.from_rotvec(free * three(x - state, at.ATTITUDE)) * start).as_rotvec()))
        if wheeled:
            rotation = sensors.by_wheels(step, x, rotation, sums, 1.0, (0.0,) * 4)
        else:
            rotation = sensors.by_imu(step, x, rotation, sums, 1.0, 3, (0.0,) * 3)
        return step["transposed"].T, (step["transposed"].T @ x + step["input"])[:6], as_scipy(rotation)

    transition, _, ended = moved(state)
    slopes = approx_fprime(state, lambda x: np.append(moved(x)[1], (moved(x)[2] * ended.inv()).as_rotvec()), 1e-6)
    np.testing.assert_allclose(transition[:6], slopes[:6], atol=1e-3)
    np.testing.assert_allclose(free[:, None] * three(transition, at.ATTITUDE), slopes[6:], atol=1e-3)


@pytest.mark.parametrize("cell", [0, 1])
def test_the_compiled_cell_is_pytorchs(cell):
    weights, rng, read = shipped_policy().weights[cell], np.random.default_rng(0), lstm.FEATURES + lstm.PASSED
    gates = torch.tensor(weights["gates"].reshape(lstm.INPUTS, 4, -1)[:, [0, 1, 3, 2]].reshape(lstm.INPUTS, -1).T)
    oracle, state = torch.nn.LSTMCell(read, lstm.UNITS, bias=False).requires_grad_(False), None
    oracle.load_state_dict({"weight_ih": gates[:, :read], "weight_hh": gates[:, read:]})
    memory, now = record(lstm.MEMORY), record(lstm.ACTIVATIONS)
    for inputs in rng.normal(0, 1, (20, read)).astype(np.float32):
        now["inputs"][:read], features = inputs, inputs[: lstm.FEATURES]
        lstm.step(weights, memory, inputs[lstm.FEATURES :], now)
        state = oracle(torch.tensor(np.append(features / (1 + np.abs(features)), inputs[lstm.FEATURES :])), state)
        head = lstm.REACH * np.tanh(state[0].numpy() @ weights["head"] + weights["bias"])
        np.testing.assert_allclose(now["factors"], ((1 + head) / (1 - head)) ** 2, rtol=0.01)
