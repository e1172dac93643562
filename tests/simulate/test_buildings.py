import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.tracks import positions_at
from firstpath.simulate.links import expected_links
from firstpath.simulate.random_sites import KINDS, random_scenario
from firstpath.simulate.receiver import leading_edge
from firstpath.simulate.run import simulate, simulate_blocks
from firstpath.simulate.scenario import SHIPPED, build_scenario, load_scenario
from firstpath.simulate.schedule import BLOCK_RANGES

FAULTS = "noise antenna_delay antenna_pattern elevation_bias level_bias drift quantisation dropouts jitter"
FAULTLESS = dict.fromkeys([*FAULTS.split(), "long_outliers", "short_outliers", "power_error"], 0)
STILL = {"id": "T", "motion": "still", "path": [[0, 0, 20]]}


def link(radio=(), distance=6, tag=STILL, **keys):
    """One link, far above the floor, with nothing wrong but what is asked for."""
    scenario = {
        "duration": 200,
        "clutter": {"scatter": -100, "furniture": 0, "multipath": 0},
        "radio": FAULTLESS | dict(radio),
        "anchors": [{"id": "A", "position": [distance, 0, 20]}],
        "tags": [tag],
    }
    return simulate(build_scenario(scenario | keys), 1).ranges


def errors(ranges):
    return ranges.range - ranges.true_range


@pytest.fixture(scope="module")
def office():
    return simulate("office", 3, cir=True)


@given(st.floats(6, 30), st.floats(2000, 20000))
def test_the_leading_edge_is_where_a_pulse_reaches_half_its_height(centre, height):
    taps = height * np.exp(-0.5 * ((np.arange(48) - centre) / 0.95) ** 2)
    edge = leading_edge(taps[None].astype(np.float32), np.array([800.0]))[0]
    assert edge == pytest.approx(centre - 0.95 * np.sqrt(2 * np.log(2)), abs=0.09)


def test_a_clear_link_is_true_to_a_centimetre_or_two():
    ranges = link()
    assert len(ranges) == 2000
    assert abs(errors(ranges).mean()) < 0.003
    assert errors(ranges).std() < 0.015
    assert not ranges.nlos.any()


def test_power_estimates_saturate_and_weak_links_use_the_whole_preamble():
    near, nearer, far, farther = (link(distance=metres, duration=10) for metres in (1, 0.5, 40, 80))
    assert nearer.rx_power.mean() - near.rx_power.mean() < 1
    assert far.fp_power.mean() - farther.fp_power.mean() == pytest.approx(6, abs=1.5)
    assert np.median(near.preamble_count) < 300 < 990 < np.median(farther.preamble_count)
    assert len(link(distance=400, duration=10)) == 0


def test_a_wall_adds_its_delay():
    ranges = link(walls=[{"points": [[3, -99], [3, 99]], "material": "brick", "thickness": 0.25}])
    assert errors(ranges).mean() == pytest.approx(0.25, abs=0.015)
    assert ranges.nlos.all()


def test_an_echo_is_ranged_when_the_direct_path_is_lost():
    boxed = [{"points": [[x, -1.2], [x, 1.2]], "material": "metal"} for x in (2.8, 3.2)]
    ranges = link(walls=[*boxed, {"points": [[-9, 3], [15, 3]], "material": "metal"}])
    assert np.median(ranges.range) == pytest.approx(np.hypot(6, 6), abs=0.03)


def test_passing_people_shadow_a_link_for_moments():
    low = {"anchors": [{"id": "A", "position": [6, 0, 1]}], "tag": STILL | {"path": [[0, 0, 1]]}}
    ranges = link(people=2, area=[[1, -3], [5, 3]], **low)
    hidden = ranges.nlos == 1
    assert 0.03 < hidden.mean() < 0.5
    assert np.sum(np.diff(ranges.nlos) > 0) > 10
    assert errors(ranges)[hidden].mean() > errors(ranges)[~hidden].mean() + 0.05
    assert ranges.fp_power[hidden].mean() < ranges.fp_power[~hidden].mean() - 3


def test_errors_repeat_with_the_place_and_change_smoothly():
    lap = {"id": "T", "motion": "vehicle", "speed": 0.5, "pause": 2, "path": [[0, -4.5, 20], [0, 4.5, 20]]}
    error = errors(link(tag=lap, duration=80, clutter={"multipath": 0.06})).reshape(2, 400)
    assert error.std() > 0.03
    assert np.corrcoef(error)[0, 1] > 0.9
    assert np.corrcoef(error[0, 1:], error[0, :-1])[0, 1] > 0.7


def test_bias_follows_level_and_direction():
    assert errors(link({"level_bias": 0.1}, 0.5)).mean() < -0.08 < 0.07 < errors(link({"level_bias": 0.1}, 40)).mean()
    above = [{"id": "A", "position": [3, 0, 23]}]
    assert errors(link({"elevation_bias": 0.2}, anchors=above)).mean() == pytest.approx(0.1, abs=0.01)
    ring = [{"id": str(n), "position": [6 * np.cos(n), 6 * np.sin(n), 20]} for n in range(60)]
    assert errors(link({"antenna_pattern": 0.05}, anchors=ring, duration=1)).std() == pytest.approx(0.07, abs=0.02)


def test_device_errors_are_the_constant_part():
    scenario = load_scenario("hall", radio={"offset": 0.2}, tags=[STILL | {"path": [[5, 5, 1]], "offset": -0.5}])
    scenario = load_scenario(
        scenario, anchors=[dict(anchor) | {"offset": 0} for anchor in scenario.anchors], duration=20
    )
    plain, skewed = simulate(load_scenario(scenario, radio={"offset": 0.5})), simulate(scenario)
    assert skewed.device_error == pytest.approx(-0.3)
    assert np.median(skewed.ranges.range - plain.ranges.range) == pytest.approx(-0.3, abs=0.005)


def test_each_fault_comes_at_its_stated_rate():
    assert errors(link({"noise": 0.1})).std() == pytest.approx(0.1, rel=0.06)
    assert len(link({"dropouts": 0.3})) == pytest.approx(1400, abs=70)
    wild = errors(link({"long_outliers": 0.1, "short_outliers": 0.05}))
    assert (np.mean(wild > 0.2), np.mean(wild < -0.2)) == pytest.approx((0.1, 0.05), abs=0.02)
    steps = link({"noise": 0.1, "quantisation": 0.05}).range / 0.05
    assert steps == pytest.approx(steps.round())
    assert np.mean(np.diff(link({"noise": 0.1, "repeats": 0.4}).range) == 0) == pytest.approx(0.4, abs=0.04)
    smooth = link({"noise": 0.1, "smoothing": 0.7}).range
    assert np.corrcoef(smooth[1:], smooth[:-1])[0, 1] == pytest.approx(0.7, abs=0.05)
    patchy = link({"outages": 0.3}, anchors=[{"id": n, "position": [6, n, 20]} for n in range(20)])
    assert len(patchy) == pytest.approx(0.7 * 20 * 2000, rel=0.05)
    assert np.diff(patchy.time[patchy.anchor == 0]).max() > 2
    assert np.mean(link({"jitter": 0.004}).time % 0.1) == pytest.approx(0.004, rel=0.1)


def test_anchors_polled_in_turn_each_keep_the_rate():
    three = [{"id": name, "position": [n + 2, 0, 20]} for n, name in enumerate("ABC")]
    ranges = link({"polling": "in-turn", "rate": 5}, anchors=three, duration=2)
    assert ranges.anchor.tolist() == [0, 1, 2] * 10
    assert np.diff(ranges.time) == pytest.approx(1 / 15, abs=2e-6)


def test_the_reported_figures_come_from_the_reported_cir(office):
    ranges = office.ranges
    assert ranges.cir.shape == (len(ranges), 296)
    rows, index = np.arange(len(ranges)), ranges.first_path.astype(int)
    first = (ranges.cir[rows[:, None], index[:, None] + [1, 2, 3]] ** 2).sum(axis=1)
    assert 10 * np.log10(first / ranges.preamble_count**2) - 121.74 == pytest.approx(ranges.fp_power, abs=0.01)
    total = 10 * np.log10((ranges.cir**2).sum(axis=1) / ranges.preamble_count**2) - 121.74
    assert np.median(np.abs(total + 0.5 - ranges.rx_power)) < 0.2
    threshold = np.maximum(40 * np.sqrt(ranges.preamble_count), 0.05 * ranges.cir.max(axis=1))
    assert np.mean(leading_edge(ranges.cir, threshold) == ranges.first_path) > 0.99


def test_obstructed_links_read_longer_and_show_a_wider_power_gap(office):
    ranges = office.ranges
    error, gap, nlos = errors(ranges) - office.device_error, ranges.rx_power - ranges.fp_power, ranges.nlos == 1
    assert np.median(error[nlos]) > np.median(error[~nlos]) + 0.1
    assert np.median(gap[nlos]) > np.median(gap[~nlos]) + 2


def test_ranges_do_not_depend_on_cirs_but_do_on_the_seed(office):
    without = simulate("office", 3).ranges
    assert without.cir is None
    assert all(np.array_equal(column, getattr(office.ranges, name)) for name, column in without.columns().items())
    assert not np.array_equal(simulate("office", 4).ranges.range[:50], without.range[:50])


def test_coordinates_in_the_millions_change_no_statistic():
    far = [[5e5, 6e6, 20], [5e5 + 0.001, 6e6 + 30, 20]]
    ranges = link(tag={"id": "T", "path": far}, anchors=[{"id": "A", "position": [5e5 + 6, 6e6, 20]}])
    assert np.abs(errors(ranges)).max() < 0.06


@pytest.mark.parametrize("keys", [{"duration": 1e7, "radio": {"rate": 0.1}}, {"duration": 0.01}])
def test_blocks_stay_small_however_large_the_scenario(keys):
    anchors = [{"id": f"A{n}", "position": [n % 20, n // 20, 2]} for n in range(200)]
    scenario = build_scenario({"anchors": anchors, "tags": [{"id": "T", "motion": "still", "count": 4}], **keys})
    scenario = scenario if keys["duration"] > 1 else load_scenario(scenario, tags=[STILL | {"count": 2000}])
    assert BLOCK_RANGES / 2 < len(next(simulate_blocks(scenario)).ranges) <= BLOCK_RANGES + 400


def check_consistent(result):
    ranges = result.ranges
    assert len(ranges) > 0
    assert all(np.isfinite(column).all() for column in ranges.columns().values())
    assert np.all(np.diff(ranges.time) >= 0)
    where = positions_at(result.truth, ranges.time, ranges.tag, ranges.tags)
    assert np.allclose(np.linalg.norm(where - result.site.positions[ranges.anchor], axis=1), ranges.true_range)
    assert -0.3 < np.median(errors(ranges) - result.device_error) < 2


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_scenarios_agree_with_their_truth_and_their_tags_avoid_walls(name):
    result = simulate(name)
    if result.ranges.reference is None and not result.bodies:  # the others' truth is checked with their own kind
        check_consistent(result)
    assert len(result.ranges) > 0.85 * load_scenario(name).total_ranges()
    for tag in range(len(result.truth.tags)):
        track = result.truth.position[result.truth.tag == tag]
        assert not expected_links(load_scenario(name), track[:-1], track[1:]).nlos.any()


@given(st.integers(0, 2**32), st.sampled_from(list(KINDS)))
def test_random_sites_are_valid_and_agree_with_their_truth(seed, kind):
    scenario = random_scenario(np.random.default_rng(seed), kind=kind, rounds=40)
    assert 3 <= len(scenario.anchors) <= 16
    assert scenario == random_scenario(np.random.default_rng(seed), kind=kind, rounds=40)
    check_consistent(simulate(scenario, seed))
