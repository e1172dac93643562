"""The single-round solvers against the papers' equations in NumPy, and against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares
from walks import HALL, HEIGHT, measure, site_at, walk

from firstpath import Status, locate
from firstpath.core.types import ErrorMixture
from firstpath.evaluate.metrics import inside_ellipse

FLOOR = site_at((0, 0), (14, 1), (13, 9), (1, 10), (7, -1))


class KnownErrors:
    """A range model that states the given errors."""

    def __init__(self, errors):
        self.errors = errors[:, None]

    def start(self, site):
        return self

    def predict(self, ranges):
        return ErrorMixture(np.ones_like(self.errors), self.errors, np.full_like(self.errors, 0.1))


@pytest.fixture(scope="module")
def flat():
    points = np.random.default_rng(1).uniform((2, 2, 0), (12, 8, 0), (30, 3))
    ranges, _ = measure(2.0 * np.arange(30), points, FLOOR, noise=0.15)
    return ranges, ranges.range.reshape(30, -1), FLOOR.positions[:, :2]


def test_llse_subtracts_the_first_equation(flat):
    ranges, table, anchors = flat
    right = (anchors**2).sum(axis=1) - table**2
    expected = np.linalg.lstsq(2 * (anchors[1:] - anchors[0]), (right[:, 1:] - right[:, :1]).T)[0].T
    np.testing.assert_allclose(locate(ranges, FLOOR, method="llse").fixes.position[:, :2], expected, atol=1e-8)


def test_centroid_weighs_anchors_by_nearness(flat):
    ranges, table, anchors = flat
    expected = [np.average(anchors, axis=0, weights=1 / row) for row in table]
    np.testing.assert_allclose(locate(ranges, FLOOR, method="centroid").fixes.position[:, :2], expected)


@pytest.mark.parametrize("method", ["ls", "wls", "wrls"])
def test_least_squares_with_the_squared_norm_as_an_unknown(flat, method):
    ranges, table, anchors = flat
    errors = np.random.default_rng(2).uniform(0.02, 0.4, table.shape)
    found = locate(ranges, FLOOR, method=method, model=KnownErrors(errors.ravel())).fixes.position[:, :2]
    design = np.column_stack([-2 * anchors, np.ones(len(anchors))])
    for measured, error, position in zip(table, errors, found, strict=True):
        root = np.ones(len(anchors)) if method == "ls" else 1 / (measured * error)
        right = (measured - error * (method == "wrls")) ** 2 - (anchors**2).sum(axis=1)
        np.testing.assert_allclose(position, np.linalg.lstsq(design * root[:, None], right * root)[0][:2], atol=1e-7)


@pytest.mark.parametrize("height", [HEIGHT, None])
def test_maximum_likelihood_fits_no_worse_than_scipy_started_at_the_truth(height):
    """Half of the tags are close over an anchor, where a second minimum lies."""
    rng = np.random.default_rng(3)
    points = np.vstack([rng.uniform((0, 0, HEIGHT), (12, 8, HEIGHT), (60, 3)), np.tile((11.9, 0.3, HEIGHT), (60, 1))])
    ranges, _ = measure(2.0 * np.arange(len(points)), points, noise=0.1)
    found, axes = locate(ranges, HALL, height=height, method="mle").fixes.position, 2 if height else 3

    def residuals(point, measured):
        return np.linalg.norm(np.append(point, HEIGHT)[:3] - HALL.positions, axis=1) - measured

    for point, position, measured in zip(points, found, ranges.range.reshape(len(points), -1), strict=True):
        oracle = least_squares(residuals, point[:axes], args=(measured,), xtol=1e-12)
        assert np.sum(residuals(position[:axes], measured) ** 2) / 2 <= oracle.cost + 1e-6


def test_the_ellipse_of_maximum_likelihood_holds_the_truth():
    ranges, truth = walk(200, noise=0.12)
    fixes = locate(ranges, HALL, height=HEIGHT, method="mle").fixes
    assert 0.93 < inside_ellipse(fixes.position - truth.position, fixes.covariance).mean() < 0.99


@given(st.floats(-5, 17), st.floats(-5, 13), st.floats(0, 3), st.sampled_from(["llse", "mle", "ls"]), st.booleans())
def test_exact_ranges_give_the_exact_position(x, y, z, method, known_height):
    ranges, _ = measure([0], [(x, y, z + 1e-3)], noise=0)
    fixes = locate(ranges, HALL, height=z + 1e-3 if known_height else None, method=method).fixes
    np.testing.assert_allclose(fixes.position[0], (x, y, z + 1e-3), atol=1e-4)


def test_ranges_taken_in_turn_count_until_they_are_too_old():
    ranges, _ = measure([0, 0.2, 0.4, 5.0], [(5, 3, HEIGHT)] * 4, noise=0)
    in_turn = ranges.take(np.array([0, 7, 14, 21]))
    fixes = locate(in_turn, HALL, height=HEIGHT, method="mle").fixes
    assert fixes.status.tolist() == [Status.LOST, Status.LOST, Status.OK, Status.LOST]
    np.testing.assert_allclose(fixes.position[2], (5, 3, HEIGHT), atol=1e-5)
    assert locate(in_turn, HALL, height=HEIGHT, method="mle", max_age=10).fixes.anchors[3] == 4
