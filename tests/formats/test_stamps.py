"""Time as people really log it, through `locate`, `Tracker` and the sequencer under `serve`."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stamped import ROOM, STAMPINGS, slow_rounds, walker
from walks import HEIGHT, crowd, laps, measure, misses, walk

from firstpath import Fixes, Ranges, Status, Tracker, locate
from firstpath.formats.clock.sequencer import HOLD, Sequencer
from firstpath.formats.read import read_ranges
from firstpath.pipeline.rounds import prepare, screen


def in_calls(ranges, rows):
    tracker = Tracker(ROOM, height=HEIGHT)
    return Fixes.concatenate([tracker.update(ranges.take(slice(at, at + rows))) for at in range(0, len(ranges), rows)])


WAYS = {
    "smoothed": lambda ranges: locate(ranges, ROOM, height=HEIGHT).fixes,
    "causal": lambda ranges: locate(ranges, ROOM, height=HEIGHT, causal=True).fixes,
    "one call": lambda ranges: in_calls(ranges, len(ranges)),
    "ten rounds a call": lambda ranges: in_calls(ranges, 40),
    "a round a call": lambda ranges: in_calls(ranges, 4),
    "a range a call": lambda ranges: in_calls(ranges, 1),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("stamping", STAMPINGS)
def test_bursts_and_whole_seconds_are_spread_back_out(stamping, way):
    ranges, truth = walker(stamping)
    fixes = WAYS[way](ranges)
    assert (np.diff(fixes.time) > 0).all()
    assert len(fixes) == len(truth) or "call" in way  # a stream's first burst shows only afterwards what it was
    settled = fixes.take(slice(30 - len(truth), None))
    assert np.abs(settled.time - truth.time[30:]).max() < 0.08
    assert np.hypot(*(settled.position - truth.position[30:])[:, :2].T).mean() < 0.055
    assert np.mean(settled.status == Status.OK) > 0.98


@pytest.mark.parametrize("way", [way for way in WAYS if way != "ten rounds a call"])
def test_ranges_a_few_milliseconds_apart_are_one_round(way):
    ranges, truth = slow_rounds()
    fixes = WAYS[way](ranges)
    assert len(fixes) == 60 + 3 * (way == "a range a call")  # which shows that they come in pieces
    assert np.nanmean(misses(fixes, truth)[-59:]) < 0.065
    assert set(fixes.status[-59:]) == {Status.OK}


@pytest.mark.parametrize("rate", [2, 5, 10, 40])
@pytest.mark.parametrize("by_anchor", [False, True])
def test_a_logs_first_and_last_seconds_may_be_partial(rate, by_anchor):
    time = 1.7e9 + np.arange(rate // 2, int(8.5 * rate)) / rate
    ranges, _ = measure(time, laps(time - 1.7e9), ROOM)
    ranges = ranges.take(np.argsort(ranges.anchor, kind="stable")) if by_anchor else ranges
    prepared, skipped = prepare(replace(ranges, time=np.floor(ranges.time)), ROOM)
    assert not skipped
    np.testing.assert_allclose(prepared.time[4:], time.repeat(4)[4:], atol=0.005, rtol=0)


def test_a_stall_is_spread_but_an_outage_is_not_filled():
    ranges, _ = walk(20, site=ROOM)
    stalled = (ranges.time > 4.95) & (ranges.time < 5.75) | (ranges.time > 14.95) & (ranges.time < 15.35)
    stamps = np.where(stalled, np.where(ranges.time < 10, 5.75, 15.35) + ranges.time % 5 / 100, ranges.time)
    heard = (ranges.time < 10) | (ranges.time > 14.95)
    prepared, _ = prepare(replace(ranges, time=stamps).take(heard), ROOM)
    np.testing.assert_allclose(prepared.time, ranges.time[heard], atol=0.03)


@pytest.mark.parametrize("interval", [0.001, 0.002, 0.01, 0.025, 0.128])
def test_anchors_polled_evenly_in_turn_keep_their_stamps(interval):
    ranges, _ = walk(30, site=ROOM)
    time = interval * (np.arange(len(ranges)) + np.random.default_rng(0).uniform(0, 0.3, len(ranges)))
    ranges = replace(ranges, time=time + 3.0 * (np.arange(len(ranges)) > 601))  # with an outage
    screened, rows, _ = screen(ranges, ROOM)
    assert screened.time is ranges.time
    assert rows is None
    np.testing.assert_array_equal(in_calls(ranges, 1).time, ranges.time)


@pytest.mark.parametrize(
    "name", ["inrol-env1/filter", "labyrinth/second", "miluv-arena/obstacles-1", "turku-platform/parallel2"]
)
def test_real_recordings_polled_in_turn_keep_their_stamps(real_data, name):
    ranges = read_ranges(real_data / f"{name}.ranges.csv").ranges
    np.testing.assert_array_equal(screen(ranges, None)[0].time, ranges.time)


@given(st.lists(st.sampled_from([0, 0, 1e-4, 0.002, 0.02, 0.1, 1, 1, 30, -0.05, -3, -200]), min_size=1), st.data())
def test_whatever_the_stamps_each_row_is_used_or_counted_and_no_link_comes_twice(steps, data):
    rng, count = np.random.default_rng(len(steps)), len(steps)
    codes = [rng.integers(0, most, count, dtype=np.int32) for most in (2, 4)]
    ranges = Ranges(500 + np.cumsum(steps, dtype=float), *codes, rng.uniform(1, 9, count), ("T", "U"), ROOM.anchors)
    prepared, skipped = prepare(ranges, ROOM)
    assert len({*zip(prepared.time, prepared.tag, prepared.anchor, strict=True)}) + skipped.total() == count
    tracker, timed = Tracker(ROOM), data.draw(st.booleans())
    parts = [tracker.gather(ranges.take([row]), 0.02 * row if timed else math.nan) for row in range(count)]
    used = Ranges.concatenate([*parts, tracker.gather(ranges.take(slice(0)), math.inf)])
    assert len({*zip(used.time, used.tag, used.anchor, strict=True)}) == len(used)
    assert len(used) + tracker.summary().skipped.total() == count


def arrive(ranges, arrival):
    """Pass rows to a sequencer as they arrive. Returns the rows that come out, when they do, and those skipped."""
    sequencer, skipped, parts, released = Sequencer(), Counter(), [], []

    def put(rows, now):
        parts.append(sequencer.put(ranges.take(rows), skipped, now, whole=False))
        released.extend([now] * len(parts[-1]))

    for now in [*np.unique(arrival), arrival.max() + 5]:
        while sequencer.due <= now:
            put(slice(0), sequencer.due)
        put(arrival == now, now)
    return Ranges.concatenate(parts), np.array(released), skipped


def test_whole_rounds_on_time_do_not_wait():
    ranges, _ = crowd(3, 3)
    used, released, skipped = arrive(ranges, ranges.time)
    assert not skipped
    np.testing.assert_array_equal(used.range, ranges.range)
    np.testing.assert_allclose(released, np.maximum(ranges.time, HOLD), atol=1e-5)  # the first shows how large they are


@pytest.mark.parametrize("lag", [0.04, 0.25])
def test_late_ranges_are_waited_for_only_while_they_come_late(lag):
    ranges, _ = walk(100, site=ROOM)
    used, released, skipped = arrive(ranges, ranges.time + lag * ((ranges.anchor >= 2) & (ranges.time < 20)))
    assert skipped.total() <= 8
    assert set(np.unique(used.time[used.time > 1], return_counts=True)[1]) == {4}
    wait = released - used.time
    assert wait[used.time < 20].max() <= 1.3 * lag + HOLD
    assert wait[used.time > 95].max() < 0.001


def test_anchors_whose_clocks_differ_are_all_used():
    ranges, _ = walk(20, site=ROOM)
    used, _, skipped = arrive(replace(ranges, time=ranges.time + 0.15 * ranges.anchor), ranges.time)
    assert (np.diff(used.time) >= 0).all()
    assert len(used) == len(ranges) - skipped.total() > 0.98 * len(ranges)


@pytest.mark.parametrize("start", [100.0, 1.75e9])
@pytest.mark.parametrize("jump", [1e6, 3600, 5, -0.8, -5, -50])
@pytest.mark.parametrize("lasting", [False, True])
def test_a_stray_stamp_or_a_step_costs_one_record_at_most(start, jump, lasting):
    ranges, _ = walk(10, site=ROOM)
    hit = (ranges.time > 4.95) & (ranges.time < (99 if lasting else 5.05))
    used, released, skipped = arrive(replace(ranges, time=start + ranges.time + jump * hit), ranges.time)
    assert len(used) == len(ranges) - skipped.total() >= len(ranges) - 4
    assert (np.diff(used.time) >= 0).all()
    assert np.diff(released).max() < 0.31
    assert used.time[-1] - start == pytest.approx(9.9 + max(jump, 0) * lasting, abs=1e-3)


def test_a_stray_first_stamp_moves_no_other():
    ranges, _ = walk(3, site=ROOM)
    used, _, _ = arrive(replace(ranges, time=ranges.time + 9e4 * (ranges.time == 0)), ranges.time)
    np.testing.assert_array_equal(used.time[4:], ranges.time[8:])


def test_an_anchor_that_empties_its_backlog_is_not_taken_for_a_restart():
    ranges, _ = walk(10, site=ROOM)
    stalled = (ranges.anchor == 1) & (ranges.time > 2) & (ranges.time < 6.05)
    used, _, _ = arrive(ranges, np.where(stalled, 6.05, ranges.time))
    assert used.time[-1] == ranges.time[-1]
    assert np.count_nonzero(used.anchor == 0) == 100


def test_a_tracker_goes_on_after_a_record_from_the_future():
    ranges, truth = walk(10, site=ROOM)
    fixes = in_calls(replace(ranges, time=ranges.time + 3600 * (ranges.time == 5)), 4)
    np.testing.assert_array_equal(np.delete(fixes.time, 50), np.delete(truth.time, 50))


def differences(rows, anchors=("X", "A3", "A0", "A1", "A2")):
    time, anchor, reference, metres = zip(*rows, strict=True)
    anchor, reference = (np.int32([anchors.index(a) if a else -1 for a in names]) for names in (anchor, reference))
    return Ranges(np.array(time), 0 * anchor, anchor, np.array(metres), ("T",), anchors, reference=reference)


def test_differences_are_screened_as_pairs():
    good = [(0.5, "A0", "A1", 0.0), (0.5, "A0", "A2", -3.0), (0.5, "A0", None, 4.0), (0.5, "A3", "A0", 8.9)]
    bad = [(0.5, "A1", "A0", 0.0), (0.5, "A1", "A1", 0.1), (0.5, "A1", "X", 1.0), (0.5, "X", "A1", 1.0)]
    ranges = differences([*good, *bad, (0.5, "A2", "A3", -11.2), (0.5, "A2", None, 0.0)])
    tracker = Tracker(ROOM)
    for prepared, skipped in prepare(ranges, ROOM), (tracker.gather(ranges), tracker.summary().skipped):
        assert (prepared.anchor.tolist(), prepared.reference.tolist()) == ([0, 0, 0, 3], [1, 2, -1, 0])
        assert skipped == {
            "repeated": 1,
            "difference of an anchor against itself (anchor A1)": 1,
            "reference not in the anchors file (anchor X)": 1,
            "not in the anchors file (anchor X)": 1,
            "difference longer than its baseline (anchor A2)": 1,
            "failed range: 0, a failure code or over 10000 m (anchor A2)": 1,
        }


def test_small_differences_between_distant_anchors_are_not_taken_for_another_unit():
    ranges = differences([(step / 10, name, "A0", 0.5) for step in range(9) for name in ("A1", "A2", "A3")])
    assert screen(ranges, replace(ROOM, positions=20 * ROOM.positions))[1] is None


def test_a_tracker_fed_a_round_a_call_from_one_buffer_has_the_same_summary():
    ranges, _ = walk(30, site=ROOM)
    ranges.range[2::4] += 0.2
    together, singly, buffer = Tracker(ROOM, height=HEIGHT), Tracker(ROOM, height=HEIGHT), ranges.take(np.arange(4))
    together.update(ranges)
    for row in range(0, len(ranges), 4):
        buffer.time[:], buffer.range[:] = ranges.time[row : row + 4], ranges.range[row : row + 4]
        singly.update(buffer)
    assert str(singly.summary()) == str(together.summary())
