import numpy as np
import pytest
from matplotlib.image import imread
from scipy.optimize import least_squares

from firstpath.core.types import Ranges, Site
from firstpath.deploy.bound import accuracy
from firstpath.deploy.plan import plan
from firstpath.formats.read import read_anchors
from firstpath.formats.write import write_anchors
from firstpath.pipeline.locate import locate
from firstpath.simulate.scenario import Scenario, build_scenario
from firstpath.site.schema import Wall


def site_at(*positions):
    return Site(tuple("ABCDEFGH"[: len(positions)]), np.array(positions, float))


ROOM = site_at((0, 0, 2.9), (12, 0, 0.3), (12, 8, 2.9), (0, 8, 0.3), (6, 0, 2.9), (6, 8, 2.9))
CEILING = site_at((0, 0, 4), (12, 0, 4), (12, 8, 4), (0, 8, 4))


def test_the_closed_form_at_the_centre_of_a_ring():
    turns = np.arange(6) * np.pi / 3
    ring = np.column_stack([4 * np.cos(turns), 4 * np.sin(turns), np.full(6, 3.0)])  # 5 m away, 3 m up
    found = accuracy(np.zeros((1, 3)), ring[None], np.full((1, 6), 0.1**-2), 3)
    assert (found.horizontal[0], found.vertical[0]) == pytest.approx((0.2 / 0.8 / 6**0.5, 0.1 / 0.6 / 6**0.5))


@pytest.mark.parametrize("site", [ROOM, CEILING])
@pytest.mark.parametrize("height", [1.2, None])
def test_the_prediction_is_within_15_percent_of_monte_carlo_runs(site, height):
    result, rng, rounds, count = plan(site), np.random.default_rng(0), 1500, len(site.anchors)
    expected = result.known_height if height else result.in_3d
    for cell in rng.choice(len(result.points), 25):
        measured = np.linalg.norm(site.positions - result.points[cell], axis=1) + rng.normal(0, 0.1, (rounds, count))
        time, anchor = (index.ravel() for index in np.indices(measured.shape))
        ranges = Ranges(10.0 * time, 0 * anchor, anchor, measured.ravel(), ("T",), site.anchors)
        errors = locate(ranges, site, height=height, method="mle").fixes.position - result.points[cell]
        squares = np.mean(errors**2, axis=0)
        assert squares[:2].sum() ** 0.5 == pytest.approx(expected.horizontal[cell], rel=0.15)
        # Right beside an anchor the height has a second solution, of which a bound knows nothing.
        if np.linalg.norm(site.positions - result.points[cell], axis=1).min() > 1.5:
            assert squares[2] ** 0.5 == pytest.approx(expected.vertical[cell], rel=0.15, abs=1e-9)


def test_the_tdoa_prediction_matches_generalised_least_squares_on_differences():
    result, rng = plan(ROOM, area=[-6, -4, 18, 12], tdoa=True, noise=0.02), np.random.default_rng(0)
    whiten = np.linalg.inv(np.linalg.cholesky(np.eye(5) + 1))

    def differences(at):
        distances = np.linalg.norm(ROOM.positions - [*at, 1.2], axis=1)
        return distances[1:] - distances[0]

    for cell in rng.choice(len(result.points), 4):
        point, noise = result.points[cell, :2], rng.normal(0, 0.02, (200, 6))
        found = [
            least_squares(lambda at, d=measured: whiten @ (differences(at) - d), point, method="lm").x
            for measured in differences(point) + noise[:, 1:] - noise[:, :1]
        ]
        error = np.sqrt(np.sum((found - point) ** 2) / len(found))
        assert error == pytest.approx(result.known_height.horizontal[cell], rel=0.15)


def test_tdoa_needs_anchors_around_the_floor_and_suggestions_put_them_there():
    options = {"area": [0, 0, 24, 8], "wanted": 0.4}
    ranging, tdoa = plan(CEILING, **options), plan(CEILING, tdoa=True, suggest=2, **options)
    assert tdoa.shares_before[0] < 0.7 < 0.95 < min(ranging.shares[0], tdoa.shares[0])
    assert tdoa.site.positions[-2:, 0].min() > 18
    assert plan(scenario="factory").floor.tdoa


def test_each_floor_of_a_site_gets_its_map_and_its_suggestions(cli, refused, tmp_path):
    write_anchors(tmp_path / "anchors.csv", site_at(*CEILING.positions - [0, 0, 1.5]))
    floors = 'floors = [{ id = "ground" }, { id = "first floor", level = 3 }]'
    (tmp_path / "site.toml").write_text(f'anchors = "anchors.csv"\n{floors}\n[[tags]]\nid = "*"\nheight = -9')
    low, high = (plan(scenario=tmp_path / "site.toml", floor=floor) for floor in ("ground", "first floor"))
    assert (low.shares[0], set(high.points[:, 2])) == (1, {4.2})
    assert high.shares[0] < 0.1  # through the slab
    cli("plan", "--site", "site.toml", "--suggest", 1, "--save", "more.csv", cwd=tmp_path)
    assert read_anchors(tmp_path / "more.csv").positions[4:, 2].tolist() == [2.5, 5.5]
    assert {path.stem for path in tmp_path.glob("*.png")} == {"firstpath-plan-ground", "firstpath-plan-first_floor"}
    assert "choose from ground, first floor" in refused("plan", "--site", "site.toml", "--floor", "roof", cwd=tmp_path)


def test_mirrors_are_marked_where_scipy_finds_a_second_minimum():
    site = site_at((0, 0, 1.2), (6, 0.25, 1.2), (12, 0, 1.2))
    result, marked = plan(site, area=[-4, 1, 16, 12]), []
    for cell in range(0, len(result.points), 97):
        point = result.points[cell, :2]
        ranges = np.linalg.norm(site.positions[:, :2] - point, axis=1)
        fit = least_squares(lambda at, r=ranges: (np.hypot(*(site.positions[:, :2] - at).T) - r) / 0.1, point * [1, -1])
        if abs(2 * fit.cost - 9) > 0.3:
            marked.append(np.isfinite(result.known_height.mirror[cell, 0]))
            assert marked[-1] == (2 * fit.cost < 9 and np.linalg.norm(fit.x - point) > 0.5)
    assert 0.1 < np.mean(marked) < 0.9


def test_a_level_plane_of_anchors_mirrors_only_the_height():
    result = plan(CEILING)
    np.testing.assert_allclose(result.in_3d.mirror, np.tile([0, 0, 5.6], (len(result.points), 1)), atol=1e-6)
    assert result.shares == (1, 1)
    assert "--side" in str(result)


def test_out_of_reach_there_is_no_position():
    result = plan(CEILING, area=[0, 0, 60, 8], reach=20)
    heard = (np.linalg.norm(result.points[:, None] - CEILING.positions, axis=2) <= 20).sum(axis=1)
    np.testing.assert_array_equal(np.isinf(result.known_height.horizontal), heard < 3)


def test_walls_cost_accuracy_and_the_outer_wall_is_the_floor():
    outer = {"points": [[-1, -1], [20, -1], [20, 4], [13, 4], [13, 9], [-1, 9], [-1, -1]]}
    divider = {"points": [[3, -1], [3, 9]], "material": "concrete"}
    clear, split = (plan(ROOM, scenario=build_scenario({"walls": walls})) for walls in ([outer], [outer, divider]))
    assert clear.inside.mean() == pytest.approx(1 - 35 / 210, abs=0.01)
    assert np.median(split.known_height.horizontal) > 1.3 * np.median(clear.known_height.horizontal)


def test_a_suggestion_is_on_a_wall_and_about_the_best_there_is():
    line, options = site_at((0, 0, 2.5), (10, 0, 2.5), (20, 0, 2.5)), {"area": [0, 0, 20, 10], "wanted": 0.14}
    result = plan(line, suggest=1, **options)
    assert (result.shares_before[0] < 0.01, result.site.positions[-1, 1]) == (True, 9.9)
    others = [plan(site_at(*line.positions, (x, y, 2.5)), **options).shares[0] for x in (0, 10) for y in (5, 9.9)]
    assert result.shares[0] >= max(others) - 0.02


def test_no_anchor_is_suggested_in_the_air_above_a_low_wall():
    walls = [Wall(points=[(0, 0), (20, 0), (20, 20), (0, 20), (0, 0)]), Wall(points=[(8, 10), (12, 10)], height=1.5)]
    options = {"scenario": Scenario(walls=walls), "reach": 12.0, "suggest": 3}
    from_middle = [np.abs(plan(**options, mount_height=z).site.positions[:, :2] - 10).max(axis=1) for z in (1.0, 2.5)]
    assert from_middle[0].min() < 3
    assert from_middle[1].min() > 9.8


def test_suggestions_for_3d_leave_the_plane_of_the_others():
    result = plan(area=[0, 0, 20, 12], suggest=6, in_3d=True)
    assert np.isfinite(result.in_3d.mirror[:, 0]).mean() < 0.25


def test_an_empty_building_gets_a_working_layout():
    result = plan(area=[0, 0, 70, 10], reach=25, suggest=8)
    assert result.shares[0] > 0.97
    assert np.ptp(plan(area=[0, 0, 8, 6], suggest=6, in_3d=True).site.positions[:, 2]) > 2


def test_the_command(cli, refused, tmp_path):
    flat = Site(ROOM.anchors[:3], ROOM.positions[:3] * [1, 1, 0] + [690_000, 5_300_000, 0], has_heights=False)
    write_anchors(tmp_path / "anchors.csv", flat)
    arguments = ["plan", "--anchors", "anchors.csv"]
    said = cli(*arguments, "--suggest", 1, "--accuracy", 0.12, "--save", "more.csv", cwd=tmp_path).stdout
    more = read_anchors(tmp_path / "more.csv")
    assert (more.anchors, more.has_heights) == (("A", "B", "C", "new1"), False)
    assert f"{plan(more, wanted=0.12).shares[0]:.0%} of the floor is within 0.12 m" in said
    assert imread(tmp_path / "firstpath-plan.png").std() > 0.1
    assert "also an input" in refused(*arguments, "--save", "anchors.csv", cwd=tmp_path)
    assert "--area takes" in refused(*arguments, "--area", "big", cwd=tmp_path)
    assert "noise" in refused(*arguments, "--noise", "nan", cwd=tmp_path)
