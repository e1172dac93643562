"""The summary's verdicts. The room is 10 by 8 m with four anchors, and ranges have 5 cm of noise."""

from dataclasses import replace
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest

from firstpath.calibrate.clocks import AnchorSync
from firstpath.calibrate.sampling import SAMPLE_ROWS, WINDOW, Sampler
from firstpath.core.types import Fixes, Ranges, Site, Status
from firstpath.estimate.engine import Estimate
from firstpath.estimate.intake import REJECTED
from firstpath.pipeline.locate import locate
from firstpath.pipeline.summary import Monitor
from firstpath.pipeline.tracker import Tracker

CORNERS = np.array([[0, 0, 2.5], [10, 0, 2.2], [10, 8, 2.6], [0, 8, 2.3], [4, 0.2, 2.7], [6.5, 7.8, 2.4]])
ROOM, WIDER = Site(tuple("ABCD"), CORNERS[:4]), Site(tuple("ABCDEF"), CORNERS)
NO_WARNINGS = SimpleNamespace(warnings={False: [], True: []})


def walk(seconds=60, site=ROOM, size=1.0, rate=10):
    time, anchor = (index.ravel() for index in np.indices((int(rate * seconds), len(site.anchors)), np.int32))
    time = time / rate
    path = np.column_stack([4 + 3.5 * size * np.sin(time / 4), 3.5 + 3 * size * np.sin(time / 2.9), 0 * time + 1])
    distance = np.linalg.norm(path - site.positions[anchor], axis=1)
    noise = np.random.default_rng(0).normal(0, 0.05, len(time))
    return Ranges(time, 0 * anchor, anchor, distance + noise, ("T",), site.anchors), path


def verdicts(summary):
    return {anchor.anchor: anchor.verdict for anchor in summary.anchors if anchor.verdict != "ok"}


def estimate_at(ranges, positions, rejected=False):
    """One fix for each row, where it is told to be."""
    count = len(ranges)
    status = np.where(np.isnan(positions[:, 0]), Status.LOST, Status.OK).astype(np.uint8)
    fixes = Fixes(ranges.time, ranges.tag, positions, positions, np.zeros((count, 4)), *[status] * 3, ranges.tags)
    return Estimate(fixes, ranges, np.arange(count + 1), np.broadcast_to(REJECTED * rejected, count))


def watched(ranges, positions, site=ROOM, rejected=False, clocks=()):
    monitor = Monitor(recent=False)
    monitor.add(estimate_at(ranges, positions, rejected), site, np.ones(1))
    monitor.clocks(clocks)
    return monitor.summary(site, NO_WARNINGS)


@pytest.mark.parametrize(("size", "rate"), [(1.0, 10), (0.0, 10), (1.0, 1)], ids=["walking", "still", "slow"])
@pytest.mark.parametrize(
    ("verdict", "words"), [("long", "reads 1.5 m long"), ("short", "1.5 m short"), ("failing", "zeros")]
)
def test_a_fault_is_named_within_30_s_for_what_it_is_and_cleared_30_s_after_its_repair(size, rate, verdict, words):
    # Seen from one place on a diagonal, either of its anchors could be the short one; more anchors tell.
    site = WIDER if (size, verdict) == (0, "short") else ROOM
    ranges, _ = walk(210, site, size, rate)
    broken = (ranges.anchor == 2) & (ranges.time >= 40) & (ranges.time < 160)
    ranges.range[broken] = {"long": ranges.range + 1.5, "short": ranges.range - 1.5, "failing": 0 * broken}[verdict][
        broken
    ]
    tracker = Tracker(site, height=1.0)
    for end in range(10, 211, 10):
        for second in range(end - 10, end, 2):
            tracker.update(ranges.take((ranges.time >= second) & (ranges.time < second + 2)))
        summary = tracker.summary()
        if 70 <= end <= 160:
            assert verdicts(summary) == {"C": verdict}, end
            assert [words in line for line in summary.findings if "anchor C" in line] == [True], end
        elif end <= 40 or end >= 190:
            assert (verdicts(summary), [line for line in summary.findings if "anchor C" in line]) == ({}, []), end
        assert summary.suspects == (), end


def test_a_long_anchor_and_a_misplaced_one_are_told_apart_with_every_fix_lost():
    ranges, path = walk(site=WIDER)
    long = replace(ranges, range=ranges.range + 1.5 * (ranges.anchor == 2))
    nearer = replace(WIDER, positions=CORNERS - np.outer(np.arange(6) == 2, [1.2, 0.9, 0]))  # so it reads as long
    assert verdicts(watched(long, path * np.nan, WIDER)) == {"C": "long"}
    assert verdicts(watched(ranges, path * np.nan, nearer)) == {"C": "misplaced"}


def test_a_log_names_an_anchor_whose_ranges_end_in_zeros_but_not_one_with_a_few():
    ranges, _ = walk(site=WIDER)
    ranges.range[((ranges.anchor == 1) & (ranges.time > 30)) | (np.arange(len(ranges)) % 60 == 0)] = 0
    assert verdicts(locate(ranges, WIDER, height=1.0).summary) == {"B": "failing"}


def test_anchors_that_all_fail_are_named_though_no_range_moves_the_clock():
    (ranges, _), tracker = walk(40), Tracker(ROOM, height=1.0)
    tracker.update(ranges.take(ranges.time < 10))
    tracker.update(replace(ranges, range=0 * ranges.range).take(ranges.time >= 10))
    assert verdicts(tracker.summary()) == dict.fromkeys("ABCD", "failing")


@pytest.mark.parametrize("size", [1.0, 0.0], ids=["walking", "still"])
@pytest.mark.parametrize(
    ("scale", "offset", "words"),
    [
        (1 / 0.3048, 0, "the ranges look like feet"),
        (0.3048, 0, "coordinates look like feet"),
        (1, -1.4, "all ranges read 1.4 m short"),
        (1, 154, "all ranges read 154.0 m long"),
        (1, 0.3, None),
    ],
)
def test_a_misfit_of_all_ranges_gets_one_note_with_its_cause(size, scale, offset, words):
    ranges, path = walk(size=size)
    summary = watched(replace(ranges, range=ranges.range * scale + offset), path * np.nan)
    assert [words in line for line in summary.findings] == [True] * bool(words)
    assert (verdicts(summary), summary.cause) == ({}, *(summary.findings or [None]))


def test_ranges_that_are_all_a_fifth_long():
    ranges, path = walk()
    assert "1.20 times the distance" in watched(replace(ranges, range=1.2 * ranges.range), path).cause


def test_ids_that_are_mixed_up():
    ranges, path = walk(site=WIDER)
    orders = [order for order in permutations(range(6)) if np.mean(order != np.arange(6)) > 0.8][::61]
    for order in orders:
        summary = watched(ranges, path * np.nan, replace(WIDER, positions=CORNERS[list(order)]))
        assert "ids are mixed up" in summary.cause, order
    many = Site(tuple("ABCDEFGHIJKLMNOP"), np.random.default_rng(0).uniform([0, 0, 2], [10, 8, 3], (16, 3)))
    ranges, path = walk(site=many)
    assert "ids are mixed up" in watched(ranges, path, replace(many, positions=many.positions[::-1])).cause


@pytest.mark.parametrize("guilty", [0, 2])
@pytest.mark.parametrize("downlink", [False, True])
def test_a_difference_is_blamed_on_the_right_one_of_its_anchors(guilty, downlink):
    links, path = walk(site=WIDER)
    other = np.roll(np.arange(len(links)), 1) if downlink else np.arange(len(links)) // 6 * 6
    kept, at_fault = links.anchor != links.anchor[other], links.anchor == guilty

    def summary(error, rejected):
        metres = links.range + error * at_fault
        pairs = replace(links, range=metres - metres[other], reference=links.anchor[other]).take(kept)
        return watched(pairs, path[kept], WIDER, (rejected & (at_fault | at_fault[other]))[kept])

    assert (verdicts(summary(0, False)), summary(0, False).used) == ({}, kept.sum())
    assert verdicts(summary(1.5, False)) == {"ABC"[guilty]: "long"}
    assert verdicts(summary(0, True)) == {"ABC"[guilty]: "noisy"}


def test_clocks_show_in_the_table_and_the_findings():
    clocks = [AnchorSync("A", 0.04, True), AnchorSync("D", np.nan, False)]
    summary = watched(*walk(5), clocks=clocks)
    assert verdicts(summary) == {"D": "unsynchronised"}
    assert "sync error\nA " in str(summary)
    assert " 0.04 m\nB " in str(summary)
    assert "note: anchor D cannot be synchronised" in str(summary)


def test_the_recent_sample_spans_its_window_as_the_rate_rises_and_falls():
    sampler, start = Sampler(live=True), 0
    for rate in (2000, 5):
        ranges, path = walk(30, rate=rate)
        ranges = replace(ranges, time=ranges.time + start)
        for rows in np.array_split(np.arange(len(ranges)), 150):
            block = estimate_at(ranges.take(rows), path[rows])
            sampler.add(ranges.take(rows), block.fixes, block.bounds, block.rejected, CORNERS, np.ones(1))
        recent, start = sampler.recent(), start + 30
        assert np.ptp(recent["time"]) == pytest.approx(WINDOW, abs=1)
        assert len(recent) >= min(SAMPLE_ROWS / 2, 4 * rate * WINDOW)
