import numpy as np
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.simulate.links import expected_links
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import build_scenario, load_scenario

FLOORS = [{"id": "low", "level": -1}, {"id": "high", "level": 3}]
STAIRS = [{"floor": "low", "points": [[0, 0], [5, 0]]}]


def link(start, end, **keys):
    return expected_links(build_scenario({"floors": FLOORS} | keys), np.array(start), np.array(end))


def test_a_slab_is_a_concrete_wall_on_its_side():
    wall = {"material": "concrete", "points": [[3, -99], [3, 99]]}
    slab, upright = link([0, 9, 1], [3, 9, 5]), link([1, 0, 1], [5, 3, 1], walls=[wall])
    assert slab.loss[0] > 15
    assert (slab.loss, slab.delay) == (pytest.approx(upright.loss), pytest.approx(upright.delay))


def test_a_stairwell_is_open_and_signals_bend_through_it():
    assert link([2, 0, 1], [3, 0.4, 5], stairs=STAIRS).loss == 0
    beside, closed = (link([2, 1, 1], [2, 0.6, 5], stairs=stairs) for stairs in (STAIRS, []))
    assert beside.loss == closed.loss
    assert beside.level > closed.level + 1


def test_a_wall_stands_on_its_own_floor():
    for floor, blocked in (("low", [True, False]), ("high", [False, True]), (None, [True, True])):
        walls = [{"points": [[3, -9], [3, 9]], "floor": floor}]
        assert link([[0, 0, 1], [0, 0, 5]], [[6, 0, 1], [6, 0, 5]], walls=walls).nlos.tolist() == blocked


def test_walkers_change_floor_only_on_the_stairs():
    truth = simulate(load_scenario("floors", duration=600, radio={"rate": 1}, people=0), 1).truth
    for name in truth.tags:
        x, y, z = truth.position[truth.tag == truth.tags.index(name)].T
        between = (z > 1.4) & (z < 4.6)
        assert (np.ptp(z) > 3.5) == between.any() == (name != "cart")
        assert np.all((np.abs(x[between] - 10) < 3.2) & (np.abs(y[between] - 10.8) < 0.6))


def test_stairs_need_a_floor_above():
    with pytest.raises(FirstpathError, match=r"stairs\[1\].floor: there is no floor above 'high'"):
        build_scenario({"floors": FLOORS, "stairs": [STAIRS[0] | {"floor": "high"}]})
