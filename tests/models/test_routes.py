import numpy as np
import pytest
from scipy.stats import multivariate_normal

from firstpath.core.types import Fixes
from firstpath.models.site.routes import Routes

WIDTH = 0.03
ALONG = np.arange(0, 100, 0.01)
LANE = Routes(np.column_stack([ALONG, 0 * ALONG, 1 + 0 * ALONG, 0 * ALONG, np.full(len(ALONG), 0.004)]), WIDTH)


def revised(y, covariance=(0.01, 0.0, 0.01)):
    """Fixes of a tag that drives along the lane at 1 m/s, `y` from it."""
    time, zeros = np.arange(len(y)) / 10, np.zeros(len(y), np.int32)
    position, velocity = np.column_stack([5 + time, y, zeros]), np.tile((1.0, 0, 0), (len(y), 1))
    fixes = Fixes(time, zeros, position, velocity, np.tile((*covariance, 0), (len(y), 1)), zeros, zeros, zeros, ("T",))
    LANE.start().revise(fixes)
    return fixes


def test_on_a_route_the_fix_is_the_posterior_that_a_grid_gives():
    fix = revised(np.full(200, 0.06), (0.02, 0.006, 0.01)).take(slice(-1, None))
    grid = np.mgrid[-0.8:0.8:0.004, -0.3:0.3:0.002].reshape(2, -1).T
    weights = multivariate_normal((0, 0.06), [[0.02, 0.006], [0.006, 0.01]]).pdf(grid) * np.exp(
        -((grid[:, 1] / WIDTH) ** 2) / 2
    )
    mean, covariance = np.average(grid, axis=0, weights=weights), np.cov(grid.T, aweights=weights)
    np.testing.assert_allclose(fix.position[0, :2] - (5 + fix.time[0], 0), mean, atol=0.005)
    np.testing.assert_allclose(fix.covariance[0, :3], covariance[[0, 0, 1], [0, 1, 1]], atol=0.001)


@pytest.mark.parametrize("away", [0.3, 5.0])
def test_a_tag_that_leaves_the_route_is_let_go_within_seconds(away):
    fixes = revised(np.repeat([0.05, away], 200))
    assert abs(fixes.position[199, 1]) < 0.015
    np.testing.assert_allclose(fixes.position[240:, 1], away, atol=0.01)
