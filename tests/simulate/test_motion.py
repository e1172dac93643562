from itertools import pairwise

import numpy as np
import pytest

from firstpath.simulate.building import Building
from firstpath.simulate.motion import Routes
from firstpath.simulate.scenario import Scenario, load_scenario
from firstpath.simulate.walls import blocked, wall_table
from firstpath.site.schema import Tag

SQUARE = [(0, 0), (10, 0), (10, 10), (0, 10), (0, 0)]


def follow(tag, time, walls=(), mover=0):
    building = Building.of(Scenario(area=[(0, 0), (20, 12)], walls=walls, ceiling=3))
    routes = Routes.plan([tag], building, 200.0, np.random.default_rng(0))
    return routes.at(np.full(len(time), mover), np.asarray(time, float))


def test_a_vehicle_starts_at_its_first_point_and_keeps_its_speed_and_heading():
    position, heading = follow(Tag(id="a", motion="vehicle", path=SQUARE, speed=2, height=0.5), [0, 2, 3, 8.3])
    assert position == pytest.approx(np.array([[0, 0, 0.5], [2.4, 0, 0.5], [4.4, 0, 0.5], [10, 5, 0.5]]))
    assert heading[1:] == pytest.approx([0, 0, np.pi / 2])


def test_an_open_path_is_retraced_and_a_year_later_is_as_exact():
    tag = Tag(id="a", motion="vehicle", path=[(0, 0, 1), (8, 0, 1)], speed=1, pause=2)
    assert follow(tag, [5, 10, 15, 20, 25 + 20 * 1.5e6])[0][:, 0] == pytest.approx([3.8, 8.0, 4.2, 0.0, 3.8], abs=1e-6)


def test_copies_spread_along_their_path():
    tag = Tag(id="a", motion="vehicle", path=SQUARE, count=2)
    assert np.linalg.norm(follow(tag, [5])[0] - follow(tag, [5], mover=1)[0]) > 9


def test_a_still_tag_does_not_move():
    position, heading = follow(Tag(id="a", motion="still"), np.linspace(0, 1e5, 97))
    assert np.ptp(np.column_stack([position, heading]), axis=0).max() < 1e-9


@pytest.mark.parametrize("motion", ["walking", "vehicle", "drone"])
def test_wanderers_move_smoothly_and_keep_out_of_walls(motion):
    walls = load_scenario("office").walls
    position, _ = follow(Tag(id="a", motion=motion, pause=1), np.arange(0, 200, 0.05), walls)
    assert np.linalg.norm(np.diff(position, 2, axis=0), axis=1).max() / 0.05**2 < 6  # m/s^2
    assert np.all(np.ptp(position[:, :2], axis=0) > 4)
    assert (np.ptp(position[:, 2]) > 0.5) == (motion == "drone")
    table = wall_table(walls)
    assert not any(blocked(table, tuple(a), tuple(b)) for a, b in pairwise(position))
