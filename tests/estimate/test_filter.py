"""With its adaptation and robustness off, the tracker is a plain extended Kalman filter, which FilterPy checks."""

import numpy as np
import pytest
from filterpy.common import van_loan_discretization
from filterpy.kalman import ExtendedKalmanFilter, rts_smoother
from walks import HALL, walk

from firstpath.core.types import ErrorMixture
from firstpath.estimate.engine import Engine
from firstpath.estimate.layout import lay_out
from firstpath.estimate.state import COMMON, SHARED, SLOPE, TAG, nearness
from firstpath.estimate.tuning import Tuning

NEVER = 1e12
DRIFT, NOISE, STEP, SETTLED = 0.05, 0.06, 0.1, 20
PLAIN = Tuning(
    **dict.fromkeys(["calibration_time", "offset_time", "offset_angle", "drift_length"], NEVER),
    **dict.fromkeys(["lasting_share", "noise_rate", "drift_skew", "jump_chance", "agility_rate"], 0.0),
    jump_rate=1e-9,
    held_agility=0.0,
    outlier_density=1e-9,
    noise=NOISE,
    drift_scale=1.0,
    agility=0.4,
    widening=1.0,
    floor=0.0,
    unaveraged=0.0,
    shared_from=NEVER,
)
LINKS = len(HALL.anchors)
STATES = SHARED + 2 * LINKS


def run(engine, ranges, **options):
    errors = ErrorMixture(*(np.full((len(ranges), 1), value) for value in (1.0, 0.0, DRIFT)))
    return engine.run(ranges, errors, np.array([np.nan]), **options).fixes


def transition():
    rates, noise = np.zeros((2, STATES, STATES))
    for axis, density in enumerate((PLAIN.agility, PLAIN.agility, PLAIN.vertical_agility)):
        rates[axis, 3 + axis], rates[3 + axis, 3 + axis] = 1, -1 / PLAIN.velocity_time
        noise[3 + axis, 3 + axis] = np.sqrt(density)
    for drift in range(SHARED + 1, STATES, 2):
        rates[drift, drift], noise[drift, drift] = -1 / PLAIN.drift_time, DRIFT * np.sqrt(2 / PLAIN.drift_time)
    return van_loan_discretization(rates, noise, STEP)


def terms(state, link):
    """The range's gradient with respect to the state, and its value."""
    step = state[:3] - HALL.positions[link]
    distance, row = np.linalg.norm(step), np.zeros(STATES)
    row[[COMMON, SLOPE, SHARED + 2 * link, SHARED + 2 * link + 1]] = 1, nearness.py_func(distance), 1, 1
    value = distance + row @ state
    row[:3] = step / distance
    return row[None], np.array([value])


@pytest.mark.parametrize("smooth", [False, True])
def test_fixes_agree_with_filterpy(smooth):
    ranges, _ = walk(12, noise=NOISE)
    engine = Engine(lay_out(HALL), PLAIN)
    run(engine, ranges.take(slice(SETTLED * LINKS)))  # the start is a search, which a plain filter does not have
    oracle, state, rest = ExtendedKalmanFilter(STATES, 1), engine._tags[0], ranges.take(slice(SETTLED * LINKS, None))
    oracle.x, oracle.P = state["mean"][:STATES].copy(), state["covariance"][:STATES, :STATES].copy()
    oracle.F, oracle.Q = transition()
    means, covariances = [], []
    for measured in rest.range.reshape(-1, LINKS):
        oracle.predict()
        for link, value in enumerate(measured):
            oracle.update(value, lambda *a: terms(*a)[0], lambda *a: terms(*a)[1], NOISE**2, (link,), (link,))
        means.append(oracle.x.copy())
        covariances.append(oracle.P.copy())
    means, covariances = np.array(means), np.array(covariances)
    if smooth:
        means, covariances = rts_smoother(means, covariances, [oracle.F] * len(means), [oracle.Q] * len(means))[:2]

    fixes = run(engine, rest, smooth_rows=len(rest) if smooth else None)
    np.testing.assert_allclose(fixes.position, means[:, :3], atol=1e-3)
    np.testing.assert_allclose(fixes.velocity, means[:, 3:6], atol=2e-3)
    np.testing.assert_allclose(fixes.covariance[:, :3], covariances[:, [0, 0, 1], [0, 1, 1]], rtol=0.01, atol=1e-5)
    assert np.all(fixes.covariance[:, 3] > covariances[:, 2, 2])  # by what errors too small to show could cause


def test_a_tag_fills_whole_cache_lines():
    assert TAG.itemsize % 64 == 0
