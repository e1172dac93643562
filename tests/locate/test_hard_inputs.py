"""Inputs that users report to break other tools."""

from dataclasses import replace

import numpy as np
import pytest
from walks import HALL, HEIGHT, assert_same, laps, measure, misses, plus, save, site_at, walk

from firstpath import FirstpathError, Site, Status, Tracker, locate

EVERY_WAY = pytest.mark.parametrize("how", [{}, {"causal": True}, {"method": "mle"}], ids=str)
BOTH_WAYS = pytest.mark.parametrize("causal", [False, True])


def rounds(site, measured, count=1):
    ranges, _ = measure(np.arange(count) / 10, np.zeros((count, 3)), site)
    return replace(ranges, range=np.tile(np.array(measured, float), count))


@pytest.mark.parametrize("how", [{}, {"causal": True}, *({"method": m} for m in ("mle", "llse", "ls"))], ids=str)
@pytest.mark.parametrize(("side", "z"), [(None, 3), ("above", 3), ("below", -3)])
def test_a_tag_off_the_anchors_plane_keeps_to_one_side(how, side, z):
    site = site_at((0, 0, 0), (4.5, 0, 0), (4.5, 9.6, 0), (0, 9.6, 0))
    ranges = plus(rounds(site, [6.09] * 4, 60), np.random.default_rng(0).normal(0, 0.01, 240))
    result = locate(ranges, site, side=side, **how)
    np.testing.assert_allclose(result.fixes.position[:, :2], [(2.25, 4.8)] * 60, atol=0.05)
    np.testing.assert_allclose(result.fixes.position[:, 2], z, atol=0.3)
    assert set(result.fixes.status) == {Status.OK if side else Status.AMBIGUOUS}
    assert any("one plane" in line for line in result.summary.findings) == (side is None)


@BOTH_WAYS
@pytest.mark.parametrize("size", [1, 0])
def test_a_tag_under_four_ceiling_anchors_does_not_drift_up_to_them(causal, size):
    """In the middle of the room, a change of height and an offset common to the ranges look the same."""
    site = site_at((0, 0, 3), (12, 0, 3), (12, 8, 3), (0, 8, 3))
    ranges, truth = walk(1800, size=size, site=site)
    fixes = locate(ranges, site, causal=causal).fixes
    assert misses(fixes, truth).mean() < 0.05
    assert fixes.position[:, 2].max() < 2.3
    assert np.mean(np.abs(fixes.position[:, 2] - HEIGHT) < 2 * np.sqrt(fixes.covariance[:, 3])) > 0.9


@EVERY_WAY
def test_anchors_almost_in_a_line(how):
    site = site_at((53.35, 4.67), (33.43, 4.77), (0.38, 0.26), (73.30, 5.14))
    result = locate(rounds(site, [3.38, 19.19, 51.89, 21.07]), site, **how)
    assert np.hypot(*(result.fixes.position[0, :2] - (52.38, 1.47))) < 0.3
    assert "almost in a line" in str(result.summary)


@EVERY_WAY
@pytest.mark.parametrize("count", [1, 50])
def test_ranges_that_fit_no_position_are_not_ok(how, count):
    site = site_at((2, 4), (21, 13), (0, 42))
    assert Status.OK not in locate(rounds(site, [35, 45, 5], count), site, **how).fixes.status


@pytest.mark.parametrize(("unit", "factor", "word"), [("cm", 100, "centimetres"), ("mm", 1000, "millimetres")])
def test_ranges_in_another_unit(tmp_path, cli, refused, unit, factor, word):
    ranges, truth = walk(5)
    log, _, anchors = save(tmp_path, replace(ranges, range=ranges.range * factor), truth)
    assert word in refused("locate", log, "--anchors", anchors)
    by_option = cli("locate", log, "--anchors", anchors, "--units", unit).stdout
    log.write_text(log.read_text().replace("range", f"range_{unit}", 1))
    assert by_option == cli("locate", log, "--anchors", anchors).stdout
    assert misses(locate(log, anchors).fixes, truth).max() < 0.2


def test_anchors_in_another_unit():
    with pytest.raises(FirstpathError, match="coordinates in metres"):
        locate(walk(5)[0], replace(HALL, positions=HALL.positions * 100))


@BOTH_WAYS
@pytest.mark.parametrize("readings", [(1.17, 45.12, 254.88, 206.40), (-4500,)])
@pytest.mark.parametrize("anchors", [4, 6])
def test_the_other_links_carry_a_broken_one(causal, readings, anchors):
    site = site_at(*HALL.positions[:anchors])
    ranges, truth = walk(site=site)
    ranges.range[2::anchors] = np.resize(readings, len(truth))
    result = locate(ranges, site, height=HEIGHT, causal=causal)
    assert misses(result.fixes, truth).max() < 0.35
    assert [line.split(":")[0] for line in result.summary.findings if "disagree" in line] == ["anchor A2"]


@BOTH_WAYS
def test_ranges_far_too_short_or_long_do_not_move_the_track(causal):
    ranges, truth = walk()
    rng = np.random.default_rng(1)
    wild = np.where(rng.random(len(ranges)) < 0.08, rng.choice([-20, -3, 2, 15], len(ranges)), 0)
    wild[:6] = 0
    assert misses(locate(plus(ranges, wild), HALL, height=HEIGHT, causal=causal).fixes, truth).max() < 0.3


def test_a_negative_range_counts_once_the_offset_is_known():
    time = np.arange(600) / 10
    towards = np.clip((time - 45) / 6, 0, 1)[:, None]
    site = replace(HALL, positions=HALL.positions * (1, 1, 0) + (0, 0, HEIGHT))
    ranges, truth = measure(time, laps(time) * (1 - towards) + towards * (6, 0.3, HEIGHT), site, noise=0.03)
    result = locate(plus(ranges, -0.5), site, height=HEIGHT, causal=True)
    assert (ranges.range[-2] - 0.5) == pytest.approx(-0.2, abs=0.1)
    assert not result.summary.skipped
    assert set(result.fixes.anchors[-50:]) == {6}
    assert misses(result.fixes, truth)[-50:].max() < 0.2


@BOTH_WAYS
@pytest.mark.parametrize("silence", [0, 1, 8, 300])
def test_a_tag_carried_away_is_found_within_three_rounds(causal, silence):
    time = np.arange(200) / 10 + np.repeat([0, silence], 100)
    ranges, truth = measure(time, np.repeat([(1, 2, HEIGHT), (10.5, 5.5, HEIGHT)], 100, axis=0))
    fixes = locate(ranges, HALL, height=HEIGHT, causal=causal).fixes
    error = np.hypot(*(fixes.position - truth.position)[:, :2].T)
    assert error[:100].max() < 0.2
    assert error[102:].max() < 0.3
    assert error[fixes.status == Status.OK].max() < 0.3


@BOTH_WAYS
def test_anchors_fall_silent_and_the_rate_falls(causal):
    time = np.concatenate([np.arange(400) / 10, 40 + 10.0 * np.arange(6)])
    answering = np.concatenate([np.repeat([6, 4, 3, 2], 100), [6] * 6])
    ranges, truth = measure(time, laps(time))
    fixes = locate(ranges.take(ranges.anchor < answering.repeat(6)), HALL, height=HEIGHT, causal=causal).fixes
    error = misses(fixes, truth)
    assert len(fixes) == len(time)
    assert set(fixes.status[answering >= 3]) == {Status.OK}
    assert error[fixes.status == Status.OK].max() < 0.5
    assert set(fixes.status[303:400]) == {Status.COASTING}
    assert fixes.covariance[350, [0, 2]].sum() > fixes.covariance[50, [0, 2]].sum()


def test_one_anchor_alone_ends_in_lost():
    ranges, _ = walk(400, rate=2)
    fixes = locate(ranges.take((ranges.time < 5) | (ranges.anchor == 0)), HALL, height=HEIGHT, causal=True).fixes
    assert set(fixes.status[20:]) <= {Status.COASTING, Status.LOST}
    assert np.array_equal(np.isnan(fixes.position[:, 0]), fixes.status == Status.LOST)


def test_rows_out_of_order_or_repeated_change_nothing():
    ranges, _ = walk(10)
    rng = np.random.default_rng(0)
    by_round = rng.permutation(np.append(np.arange(100), rng.choice(100, 20)))
    result = locate(ranges.take((6 * by_round[:, None] + np.arange(6)).ravel()), HALL, height=HEIGHT)
    assert_same(result.fixes, locate(ranges, HALL, height=HEIGHT).fixes)
    assert result.summary.skipped == {"repeated": 120}


@pytest.mark.parametrize("clock", [lambda t: (t + 50) % 65.536, lambda t: np.where(t < 17, t + 500, t - 17)])
def test_a_clock_that_wraps_or_restarts_causes_no_jump(tmp_path, clock):
    ranges, truth = walk()
    log, _, anchors = save(tmp_path, replace(ranges, time=clock(ranges.time)), truth)
    fixes = locate(log, anchors, height=HEIGHT).fixes
    assert np.all(np.diff(fixes.time) > 0)
    assert np.abs(fixes.position - truth.position).max() < 0.2

    tracker, stream = Tracker(HALL, height=HEIGHT), replace(ranges, time=clock(ranges.time))
    live = [tracker.update(stream.take(slice(row, row + 6))) for row in range(0, len(stream), 6)]
    assert sum(map(len, live)) >= len(truth) - 2
    assert max(np.abs(fix.position - true).max(initial=0) for fix, true in zip(live, truth.position, strict=True)) < 0.3


def test_a_cut_line_and_an_unknown_anchor_are_counted_and_named(tmp_path, cli):
    log, _, anchors = save(tmp_path, *walk(5))
    lines = log.read_text().replace("A5", "BEEF").splitlines()
    lines[40] = lines[40][:5]
    log.write_text("\n".join(lines) + "\n")
    done = cli("locate", log, "--anchors", anchors, "--height", HEIGHT)
    assert "300 rows read, 51 skipped" in done.stderr
    assert "50 not in the anchors file (anchor BEEF)" in done.stderr
    assert len(done.stdout.splitlines()) == 51


def test_failed_ranges_are_skipped():
    ranges, truth = walk(5)
    ranges.range[[10, 50, 90]] = 0, 4294967.295, np.nan
    result = locate(ranges, HALL, height=HEIGHT)
    assert sum(result.summary.skipped.values()) == 3
    assert misses(result.fixes, truth).max() < 0.15


def test_a_cir_window_that_misses_the_first_path_is_refused():
    ranges, _ = walk(2)
    early = replace(ranges, cir=np.ones((len(ranges), 128), np.float32), first_path=np.full(len(ranges), 745.3))
    with pytest.raises(FirstpathError, match="misses the first path"):
        locate(early, HALL)


@EVERY_WAY
def test_utm_coordinates_and_unix_times_lose_nothing(how):
    ranges, _ = walk(20, rate=8)
    offset = np.array([683_000.25, 5_402_000.5, 0])
    far = locate(replace(ranges, time=ranges.time + 1.8e9), Site(HALL.anchors, HALL.positions + offset), **how).fixes
    assert_same(
        replace(far, time=far.time - 1.8e9, position=far.position - offset), locate(ranges, HALL, **how).fixes, 1e-6
    )


@BOTH_WAYS
def test_the_last_hour_of_a_day_is_as_accurate_as_the_first(causal):
    ranges, truth = walk(24 * 3600, rate=3)
    fixes = locate(plus(ranges, 0.2), HALL, height=HEIGHT, causal=causal).fixes
    hours = misses(fixes, truth).reshape(24, -1).mean(axis=1)
    assert hours.max() < min(1.05 * hours[0], 0.09)
    assert set(fixes.status) == {Status.OK}


def test_a_thousand_anchors_of_which_the_nearest_answer():
    site = site_at(*[(8 * x, 8 * y, 3) for x in range(40) for y in range(25)])
    time = np.arange(1500) / 5
    ranges, truth = measure(time, np.column_stack([5 + time, 90 + 40 * np.sin(time / 60), 0 * time + HEIGHT]), site)
    fixes = locate(ranges.take(ranges.range < 13), site, height=HEIGHT).fixes
    assert misses(fixes, truth).max() < 0.2


def test_more_anchors_at_once_than_the_state_holds():
    site = site_at(*np.random.default_rng(0).uniform((0, 0, 2), (12, 8, 3), (40, 3)))
    ranges, truth = walk(10, site=site)
    assert misses(locate(ranges, site, height=HEIGHT).fixes, truth).max() < 0.15
