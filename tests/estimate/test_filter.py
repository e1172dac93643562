"""The filter and smoother that ship, against independent oracles."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from walks import HALL, HEIGHT, measure, plus, walk

from firstpath.estimate.engine import Engine
from firstpath.estimate.layout import lay_out
from firstpath.estimate.rounds import rounds_of
from firstpath.estimate.tape import FADE, MARK, MOVE, SHIFT, UPDATE
from firstpath.estimate.worker import Worker
from firstpath.models.noise.policy import Policy, as_records, shipped_policy
from firstpath.statespace.layout import TAG
from firstpath.statespace.noise import Constants

LAYOUT = lay_out(HALL)


def run(ranges, policy, height, smooth, worker=None):
    rounds, engine = rounds_of(ranges), Engine(LAYOUT, as_records(policy), worker=worker)
    return engine.run(ranges, rounds, np.array([height]), len(rounds.time) if smooth else None).fixes


def dense_model(tape):
    """Every measurement and every round's position, as an affine function of independent unit noises.

    Each is a row of its constant and then its coefficients.
    """
    steps = tape["steps"][tape["past"][: tape["past_count"]][::-1]]
    state, used = np.zeros((TAG.states, 1 + len(steps) * 3)), 1
    measurements, positions = [], []
    for step in steps:
        at, added = step["at"], np.zeros((TAG.states, 0))
        if step["kind"] == FADE:
            state[at] *= step["kept"]
            added = np.sqrt(step["added"]) * np.eye(TAG.states)[:, [at]]
        elif step["kind"] == MOVE:
            motion = tape["motions"][at]
            state[: TAG.moving] = motion["transposed"].T @ state[: TAG.moving]
            state[: TAG.moving, 0] += motion["input"]
            variances, axes = np.linalg.eigh(motion["noise"])
            added = np.eye(TAG.states, TAG.moving) @ axes * np.sqrt(np.abs(variances))
        elif step["kind"] == SHIFT:
            state[at, 0] += step["added"]
        elif step["kind"] == UPDATE:
            row = tape["rows"][at]
            misfit = row["slope"][: row["count"]] @ state[row["index"][: row["count"]]]
            misfit[0] -= row["target"]
            measurements.append(misfit / np.sqrt(row["variance"]))
        elif step["kind"] == MARK:
            positions.append(state[:3].copy())
        state[:, used : used + added.shape[1]], used = added, used + added.shape[1]
    return np.array(measurements)[:, :used], np.array(positions)[..., :used]


@pytest.mark.parametrize("policy", [Policy(), shipped_policy()], ids=["plain", "lstm"])
@pytest.mark.parametrize("height", [HEIGHT, np.nan])
@pytest.mark.parametrize("paired", [False, True])
def test_the_smoother_gives_the_dense_posterior(policy, height, paired):
    ranges, _ = walk(6)
    ranges = plus(ranges, 0.1 + 0.8 * ((ranges.anchor == 2) & (ranges.time > 3)))  # an obstacle
    if paired:
        differences = ranges.range - ranges.range[::6].repeat(6)
        ranges = replace(ranges, range=differences, reference=0 * ranges.anchor).take(ranges.anchor > 0)
    worker = Worker(TAG)
    fixes, tape = run(ranges, policy, height, True, worker), worker.tapes[0]
    measurements, positions = dense_model(tape)
    design, loading = measurements[:, 1:], positions[..., 1:]
    posterior = np.linalg.inv(np.eye(design.shape[1]) + design.T @ design)
    mean = positions[..., 0] - loading @ (posterior @ design.T @ measurements[:, 0])
    np.testing.assert_allclose(fixes.position, mean + LAYOUT.origin, atol=1e-6)

    steps = tape["steps"][tape["past"][: tape["past_count"]][::-1]]
    marks = tape["marks"][steps["at"][steps["kind"] == MARK]]
    covariance = (loading @ posterior @ loading.mT)[:, [0, 0, 1], [0, 1, 1]]
    reported = marks["widening"][:, None] * covariance + marks["floor"][:, :1] * (1, 0, 1)
    np.testing.assert_allclose(fixes.covariance[:, :3], reported, rtol=1e-4, atol=1e-8)


OWN = Constants(white=0.05, drift=0.05, acceleration=0.1, velocity_time=2.0, common=0.1, scale=0.004)
STEP, ROUNDS, RUNS = 0.1, 100, 150


def drawn_from_the_model(rng):
    """A run with the motion, the biases and the noise that OWN describes, in small steps."""
    position, path, small = np.array([6.0, 4.0]), [], STEP / 10
    velocity = rng.normal(0, np.sqrt(OWN.acceleration * OWN.velocity_time / 2), 2)
    drift, errors = rng.normal(0, OWN.drift, 6), []
    for _ in range(ROUNDS):
        before = position
        for push in rng.normal(0, np.sqrt(OWN.acceleration * small), (10, 2)):
            position, velocity = position + velocity * small, velocity * (1 - small / OWN.velocity_time) + push
        kept = np.exp(-STEP / OWN.drift_time - np.linalg.norm(position - before) / OWN.drift_length)
        drift = kept * drift + rng.normal(0, OWN.drift * np.sqrt(1 - kept**2), 6)
        path.append([*position, HEIGHT])
        errors.append(drift + rng.normal(0, OWN.white, 6))
    ranges, truth = measure(STEP * np.arange(ROUNDS), path, noise=0)
    lasting = rng.normal(0, OWN.common) + rng.normal(0, OWN.offset, 6)
    return plus(ranges, np.ravel(errors + lasting) + rng.normal(0, OWN.scale) * ranges.range), truth


@pytest.fixture(scope="module")
def drawn():
    return [drawn_from_the_model(np.random.default_rng(seed)) for seed in range(RUNS)]


def mean_nees(drawn, policy, smooth, at):
    """The normalised squared error of one round, averaged over the runs. It should be 2."""
    worker, total = Worker(TAG), 0.0
    for ranges, truth in drawn:
        fixes = run(ranges, policy, HEIGHT, smooth, worker)
        error, covariance = (fixes.position - truth.position)[at, :2], fixes.covariance[at, [[0, 1], [1, 2]]]
        total += error @ np.linalg.solve(covariance, error)
    return total / len(drawn)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("at", [30, 90])
def test_the_filters_own_covariance_is_neither_too_small_nor_too_large(drawn, smooth, at):
    """With the tails and the adaptation at work, but nothing added for errors that the model leaves out."""
    bare = replace(OWN, widening=1.0, hindsight=1.0, floor=0.0, unaveraged=0.0, steady=1.0)
    low, high = stats.chi2.ppf([0.001, 0.999], 2 * RUNS) / RUNS
    assert low < mean_nees(drawn, Policy(bare), smooth, at) < high


@pytest.mark.parametrize("smooth", [False, True])
def test_the_lstms_deviations_are_no_smaller_than_the_errors_and_at_most_twice(drawn, smooth):
    """Without the floor, which is for errors that these data do not have."""
    assert 2 / 2**2 < mean_nees(drawn, shipped_policy().scaled({"floor": 0}), smooth, 60) < 2
