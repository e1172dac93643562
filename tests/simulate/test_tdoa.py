import numpy as np
import pytest
from faultless import faultless
from scipy.constants import speed_of_light

from firstpath.core.ticks import TICKS_PER_SECOND, WRAP
from firstpath.core.tracks import positions_at
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario
from firstpath.simulate.stamps import Crystals
from firstpath.site.schema import Clocks

MODES = ["uplink", "downlink"]


def residuals(run):
    """Of the differences, from the truth and the anchors alone."""
    ranges, anchors = run.ranges, run.site.positions
    tag = positions_at(run.truth, ranges.time, ranges.tag, ranges.tags)
    near, far = (np.linalg.norm(tag - anchors[code], axis=1) for code in (ranges.anchor, ranges.reference))
    assert ranges.true_range == pytest.approx(near - far)
    return ranges.range - (near - far)


@pytest.mark.parametrize("mode", MODES)
def test_an_anchors_error_biases_its_pairs_with_either_sign_and_a_common_one_cancels(mode):
    scenario = faultless({"mode": mode, "offset": 3.0, "reference": "nearest", "dropouts": 0.2}, duration=500)
    anchors = [anchor.model_copy(update={"offset": 0.5 * (anchor.id == "B")}) for anchor in scenario.anchors]
    run = simulate(load_scenario(scenario, anchors=anchors))
    sign = (run.ranges.anchor == 1).astype(int) - (run.ranges.reference == 1)
    assert set(sign) == {-1, 0, 1}
    assert run.device_error == pytest.approx(0.5 * sign)
    assert np.abs(residuals(run) - 0.5 * sign).max() < 0.1
    assert not (run.ranges.anchor == run.ranges.reference).any()


def test_an_uplink_round_shares_its_references_error():
    run = simulate(faultless({"mode": "uplink", "noise": 0.1}, duration=200))
    assert not run.ranges.reference.any()
    assert np.cov(residuals(run).reshape(-1, 3).T) == pytest.approx(0.01 * (1 + np.eye(3)), abs=0.002)


def test_downlink_pairs_follow_each_other_across_blocks():
    ranges = simulate(faultless({"mode": "downlink"}, duration=500)).ranges
    assert len(ranges) == len(np.unique(ranges.time)) == 20_000 - 1
    assert np.array_equal(ranges.reference[1:], ranges.anchor[:-1])


def test_ranging_and_tdoa_tags_share_a_site():
    tags = [{"id": mode, "mode": mode, "height": 20} for mode in ("ranging", *MODES)]
    ranges = simulate(faultless(tags=tags)).ranges
    assert np.array_equal(ranges.reference < 0, ranges.tag == 0)
    assert np.abs(ranges.range - ranges.true_range).max() < 0.1


def test_stamps_between_anchors_give_their_distance_by_double_sided_ranging():
    """The formula of Neirynck et al. needs no knowledge of either clock."""
    arrivals = simulate(faultless({"mode": "uplink"}, clocks={"sync_rate": 50}, duration=40)).arrivals
    out, back = (arrivals.take((arrivals.sender == a) & (arrivals.receiver == b)) for a, b in ((0, 2), (2, 0)))
    round_a, reply_b = (back.received - out.sent)[:-1] % WRAP, (back.sent - out.received)[:-1] % WRAP
    round_b, reply_a = (out.received[1:] - back.sent[:-1]) % WRAP, (out.sent[1:] - back.received[:-1]) % WRAP
    flight = (round_a * round_b - reply_a * reply_b) / (round_a + round_b + reply_a + reply_b) / TICKS_PER_SECOND
    assert np.abs(flight * speed_of_light - np.hypot(10, 8)).max() < 0.05
    assert np.count_nonzero(np.diff(out.sent) < 0) in (2, 3)  # wraps
    assert np.isnan(arrivals.sent[arrivals.sender == 4]).all()


def test_a_restarted_anchor_falls_silent_and_counts_from_zero():
    arrivals = simulate(load_scenario("factory", duration=80)).arrivals
    own = arrivals.take((arrivals.receiver == 3) & (arrivals.time > 70.05))
    assert own.time[0] > 72
    assert own.received / TICKS_PER_SECOND == pytest.approx(own.time - 70, abs=0.02)


def test_a_crystals_drift_is_a_random_walk_of_the_given_size():
    crystals = Crystals(Clocks(drift=5, wander=0.01), np.full(2000, np.inf), np.random.default_rng(0))
    ticks = np.array([crystals.read(np.arange(2000), np.full(2000, time), 0.0) for time in (0, 0.05, 4, 4.05)])
    first, _, later = 1e6 * (np.diff(ticks, axis=0) % WRAP / (0.05 * TICKS_PER_SECOND) - 1)
    assert first.std() == pytest.approx(5, rel=0.1)
    assert (later - first).std() == pytest.approx(0.01 * np.sqrt(4), rel=0.15)
