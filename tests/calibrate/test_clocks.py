from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from faultless import faultless
from hypothesis import given
from hypothesis import strategies as st

from firstpath.calibrate.clock_pair import FIRST_WANDER, PAIR, STAMP_NOISE, TICK, convert, observe
from firstpath.calibrate.clocks import Synchroniser
from firstpath.core.ticks import TICKS_PER_SECOND, WRAP
from firstpath.core.tracks import positions_at
from firstpath.core.types import Ranges
from firstpath.formats.read import read_anchors, read_ranges, read_truth
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario

MODES = ["uplink", "downlink"]


@cache
def recording(mode="uplink", wander=0.004, offset=0.0, rate=10):
    radio = {"mode": mode, "dropouts": 0.1, "jitter": 0.002, "noise": 0.02, "offset": offset, "rate": rate}
    return simulate(faultless(radio, duration=40, clocks={"wander": wander, "sync_rate": 10}))


def synchronise(arrivals, site, cuts=()):
    clocks = Synchroniser(site)
    blocks = [clocks.update(arrivals.take(rows)) for rows in np.split(np.arange(len(arrivals)), sorted(cuts))]
    return Ranges.concatenate([*blocks, clocks.flush()]), clocks


def errors(ranges, site, truth):
    tag = positions_at(truth, ranges.time, ranges.tag, ranges.tags)
    near, far = (np.linalg.norm(tag - site.positions[code], axis=1) for code in (ranges.anchor, ranges.reference))
    return (ranges.range - near + far)[np.isfinite(near)]


def between(arrivals, senders, receivers):
    return np.isin(arrivals.sender, senders) & np.isin(arrivals.receiver, receivers)


def test_a_pairs_filter_is_unbiased_and_knows_its_error_on_data_from_its_own_model():
    rng, step, pairs, scores = np.random.default_rng(0), 0.1, np.zeros(1, PAIR), []
    walk = np.linalg.cholesky(FIRST_WANDER * np.array([[step**3 / 3, step**2 / 2], [step**2 / 2, step]]))
    state = np.array([1e6, 3000.0])
    for packet in range(4000):
        state = [[1, step], [0, 1]] @ state + walk @ rng.standard_normal(2)
        time, sense = packet * step, (-1.0) ** packet
        own = time * TICKS_PER_SECOND
        if packet > 5:
            ticks, variance = convert(pairs[0], own % WRAP, time, 0.0)
            scores.append(TICK * ((ticks - own - state[0] / TICK + WRAP / 2) % WRAP - WRAP / 2) / variance**0.5)
        theirs = own + (state[0] + sense * (10 + 2.5) + rng.normal(0, STAMP_NOISE)) / TICK
        observe(pairs, 7, own % WRAP, theirs % WRAP, time, sense, 10.0)
    assert (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.1)
    assert pairs[0]["state"][2] == pytest.approx(2.5, abs=0.05)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("keys", [{}, {"offset": 154.0}, {"wander": 0.0003}, {"wander": 0.02}, {"rate": 100}])
def test_differences_are_right_through_wraps_and_losses_with_any_crystal_or_antenna_delay(mode, keys):
    run = recording(mode, **keys)
    ranges, clocks = synchronise(run.arrivals, run.site)
    assert 0.97 < len(ranges) / len(run.ranges) < 1.03
    found = np.sqrt(np.mean(errors(ranges.take(ranges.time > 5), run.site, run.truth) ** 2))
    stated = np.sqrt(2 * (np.mean([anchor.error**2 for anchor in clocks.report()]) + 0.02**2))
    assert found < (0.25 if keys.get("wander") == 0.02 else 0.08)
    assert 0.6 < found / stated < 1.6


@given(st.sampled_from(MODES), st.lists(st.integers(0, 1500), max_size=30))
def test_how_the_blocks_are_cut_changes_nothing(mode, cuts):
    run = recording(mode)
    (whole, once), (cut, often) = (synchronise(run.arrivals.take(slice(1500)), run.site, at) for at in ((), cuts))
    assert all(np.array_equal(column, cut.columns()[name]) for name, column in whole.columns().items())
    assert (once.report(), once.take_skipped()) == (often.report(), often.take_skipped())


def test_a_reflection_between_two_anchors_and_stray_stamps_leave_the_clocks_alone():
    run, rng = recording(), np.random.default_rng(0)
    late = 4.0 * between(run.arrivals, [0, 2], [0, 2])
    late += (run.arrivals.sender < 4) * (rng.random(len(late)) < 0.02) * 10 ** rng.uniform(0, 8, len(late))
    ranges, _ = synchronise(replace(run.arrivals, received=run.arrivals.received + late / TICK), run.site)
    assert len(ranges) > 0.97 * len(run.ranges)
    assert np.percentile(np.abs(errors(ranges, run.site, run.truth)), 99) < 0.25


@pytest.mark.parametrize(
    "heard", [[([0], [1, 2, 3])], [([0, 1], [0, 1]), ([1, 2], [1, 2]), ([2, 3], [2, 3])]], ids=["master", "chain"]
)
def test_anchors_need_not_all_hear_each_other(heard):
    run = recording()
    rows = np.any([between(run.arrivals, *ends) for ends in [([4], range(4)), *heard]], axis=0)
    ranges, _ = synchronise(run.arrivals.take(rows), run.site)
    assert len(ranges) > 0.95 * len(run.ranges)
    assert np.median(np.abs(errors(ranges, run.site, run.truth))) < 0.07


@pytest.mark.parametrize("mode", MODES)
def test_a_clock_that_is_reset_costs_its_anchor_a_second_and_gives_no_wrong_difference(mode):
    run = recording(mode)
    arrivals, step = run.arrivals, 123456789012.0 * (run.arrivals.time > 20.01)
    sent, received = arrivals.sent + step * (arrivals.sender == 1), arrivals.received + step * (arrivals.receiver == 1)
    ranges, clocks = synchronise(replace(arrivals, sent=sent % WRAP, received=received % WRAP), run.site)
    assert np.abs(errors(ranges.take(ranges.time > 5), run.site, run.truth)).max() < 0.5
    assert np.diff(ranges.time[(ranges.anchor == 1) | (ranges.reference == 1)]).max() < 1
    assert all(anchor.synchronised for anchor in clocks.report())


def test_the_factorys_raw_arrivals_are_as_good_as_its_differences():
    run = simulate(load_scenario("factory", duration=80))
    ranges, _ = synchronise(run.arrivals, run.site)
    ours, given = (np.abs(errors(one, run.site, run.truth)) for one in (ranges, run.ranges))
    assert np.all(np.percentile(ours, [50, 95, 99]) < 1.15 * np.percentile(given, [50, 95, 99]))


def test_an_anchor_cut_off_from_the_others_is_named_and_bad_rows_are_counted():
    run = recording()
    cut_off = (run.arrivals.time > 20) & (between(run.arrivals, [3], range(4)) | between(run.arrivals, range(4), [3]))
    arrivals = run.arrivals.take(~cut_off)
    rows = np.flatnonzero(arrivals.sender < 4)[100:104]
    arrivals.sent[rows[0]], arrivals.received[rows[1]] = np.nan, np.inf
    arrivals.receiver[rows[2]], arrivals.sender[rows[3]], arrivals.receiver[rows[3]] = arrivals.sender[rows[2]], 4, 4
    ranges, clocks = synchronise(arrivals, run.site)
    assert [anchor.anchor for anchor in clocks.report() if not anchor.synchronised] == ["D"]
    assert ranges.time[(ranges.anchor == 3) | (ranges.reference == 3)].max() < 22
    skipped = clocks.take_skipped()
    assert skipped["clock not synchronised (anchor D)"] > 150
    assert [count for reason, count in skipped.items() if "synchronised" not in reason] == [1, 1, 1, 1]
    assert not clocks.take_skipped()


def test_real_stamps_give_better_differences_than_interpolation_that_sees_the_future(real_data):
    folder = real_data / "ucla-lab"
    site, truth = read_anchors(folder / "anchors.csv"), read_truth(folder / "ped01.truth.csv")
    arrivals = read_ranges(folder / "ped01.arrivals.csv").arrivals
    ranges, _ = synchronise(arrivals.take(arrivals.receiver != arrivals.receivers.index("10")), site)
    assert len(ranges) > 4571
    assert np.all(np.percentile(np.abs(errors(ranges, site, truth)), [50, 95]) < [0.187, 0.729])
