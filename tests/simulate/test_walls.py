import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import fresnel

from firstpath.simulate.links import expected_links
from firstpath.simulate.receiver import SENSITIVITY
from firstpath.simulate.scenario import Scenario, load_scenario
from firstpath.simulate.walls import BENDS, trace, wall_table
from firstpath.site.schema import Wall

WAVELENGTH = 0.075
OFFICE = load_scenario("office")


def paths(walls, start, end, ceiling=np.inf):
    extra, amplitude = trace(
        wall_table(walls), np.array([start], float), np.array([end], float), np.array([0, ceiling]), WAVELENGTH
    )
    return extra[0], amplitude[0]


def screen(x, **build):
    return Wall(points=[(x, -500), (x, 500)], **build)


def test_a_slab_met_squarely_has_its_closed_form_delay_and_loss():
    links = expected_links(
        Scenario(walls=[screen(2, material="brick", thickness=0.3)]), (0, 0, 1), [(5, 0, 1), (1, 0, 1)]
    )
    assert links.delay == pytest.approx([0.3 * (2 - 1), 0])
    assert links.loss == pytest.approx([45 * 0.3 - 20 * np.log10(1 - (1 / 3) ** 2), 0])
    assert links.nlos.tolist() == [True, False]


def test_a_slanted_path_obeys_fermats_principle():
    def optical(inside):  # how far sideways it goes within the wall
        return 2 * np.hypot(0.2, inside) + np.hypot(30 - 0.2, 25 - inside)

    extra, _ = paths([screen(15, material="brick", thickness=0.2)], (0, 0, 1), (30, 25, 1))
    assert extra[0] == pytest.approx(minimize_scalar(optical).fun - np.hypot(30, 25), abs=1e-3)


def test_echoes_come_from_mirror_images():
    extra, amplitude = paths([screen(-1)], (0, 0, 1), (3, 4, 2), ceiling=5)
    images = np.linalg.norm([(3, 4, 1), (3, 4, 3), (3, 4, 7), (5, 4, 1)], axis=1)
    assert extra[amplitude != 0] == pytest.approx(images - images[0])
    assert np.all(np.abs(amplitude[1:]) < 0.5)


@pytest.mark.parametrize("depth", [0.6, 1.0, 2.0])
def test_the_path_around_an_edge_is_near_fresnels_integral(depth):
    extra, amplitude = paths([Wall(points=[(5, -500), (5, depth)], material="metal")], (0, 0, 1), (10, 0, 1))
    bend = len(extra) - BENDS + amplitude[-BENDS:].argmax()
    assert extra[bend] == pytest.approx(2 * np.hypot(5, depth) - 10)
    sine, cosine = fresnel(2 * np.sqrt(extra[bend] / WAVELENGTH))
    exact = np.hypot(0.5 - sine, 0.5 - cosine) / np.sqrt(2)
    assert abs(20 * np.log10(amplitude[bend] / exact)) < 1.5


def test_low_walls_are_passed_over_and_joints_count_once():
    low = [screen(2, material="metal", height=1.5)]
    assert paths(low, (0, 0, 2), (4, 0, 2))[1][0] == 1
    extra, amplitude = paths(low, (0, 0, 1), (4, 0, 1))
    assert extra[amplitude.argmax()] == pytest.approx(2 * np.hypot(2, 0.5) - 4)
    jointed = Wall(points=[(2, -5), (2, 0), (2, 0), (2, 5)])
    assert paths([jointed], (0, 0, 1), (4, 0, 1))[0][0] == pytest.approx(paths([screen(2)], (0, 0, 1), (4, 0, 1))[0][0])


def test_enough_concrete_ends_a_link():
    walls = [screen(x, material="concrete") for x in range(1, 7)]
    level = expected_links(Scenario(walls=walls), (0, 0, 1), [(1.5, 0, 1), (7, 0, 1)]).level
    assert level[0] > SENSITIVITY > level[1]


point = st.tuples(st.floats(0.5, 19.5), st.floats(0.5, 11.5), st.floats(0.1, 2.9))


@given(point, point)
def test_no_path_beats_light_and_the_direct_one_is_reciprocal(start, end):
    (extra, amplitude), (back, returned) = paths(OFFICE.walls, start, end, 3), paths(OFFICE.walls, end, start, 3)
    assert extra.min() > -1e-9
    assert np.abs(amplitude).max() <= 1
    if not np.isin([*start[:2], *end[:2]], wall_table(OFFICE.walls)[:, :4]).any():  # not grazing along a wall
        assert (extra[0], amplitude[0]) == pytest.approx((back[0], returned[0]))


def test_grouping_many_walls_changes_no_path(monkeypatch):
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, 60, (300, 2))
    walls = [Wall(points=[start, start + rng.normal(0, 2, 2)]) for start in starts]
    ends = rng.random((2, 200, 3)) * [60, 60, 2.5]
    grouped = trace(wall_table(walls), *ends, np.array([0, 3.0]), WAVELENGTH)
    monkeypatch.setattr("firstpath.simulate.walls._FEW_WALLS", len(walls))
    plain = trace(wall_table(walls), *ends, np.array([0, 3.0]), WAVELENGTH)
    assert np.mean(plain[0][:, 0] > 0) > 0.8
    np.testing.assert_allclose(grouped[0][:, 0], plain[0][:, 0], atol=1e-9)
    np.testing.assert_allclose(np.sort(grouped[1]), np.sort(plain[1]), atol=1e-9)
