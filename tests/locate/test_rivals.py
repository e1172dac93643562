"""Layouts and faults in which a single filter is confidently wrong. Ranges have 5 cm of noise."""

from dataclasses import replace

import numpy as np
import pytest
from walks import HEIGHT, assert_same, measure, misses, plus, site_at

from firstpath import FirstpathError, Status, locate
from firstpath.evaluate.metrics import evaluate

ROOM = site_at((0, 0, 2.5), (10, 0, 2.5), (10, 8, 2.5), (0, 8, 2.5))
BOTH_WAYS = pytest.mark.parametrize("causal", [False, True])
BOTH_POLICIES = pytest.mark.parametrize("model", ["prior", "shipped"])


def circuit(seconds=60, site=ROOM, **options):
    time = np.arange(10 * seconds) / 10
    return measure(
        time,
        np.column_stack([5 + 3.5 * np.cos(time / 3), 4 + 2.5 * np.sin(time / 3), 0 * time + HEIGHT]),
        site,
        **options,
    )


def along(points, speed=1.0):
    """Times at 10 Hz, and positions on a path through (n, 2) points."""
    points = np.array(points, float)
    reached = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))) / speed
    time = np.arange(0, reached[-1], 0.1)
    return time, np.column_stack([*(np.interp(time, reached, axis) for axis in points.T), 0 * time + HEIGHT])


def coverage(fixes, truth):
    return evaluate(fixes, truth).overall.coverage


@BOTH_WAYS
@BOTH_POLICIES
@pytest.mark.parametrize(("seed", "off"), list(enumerate([0.7, 0.7, 1.0, 1.3, 1.7])))
def test_a_corridor_with_anchors_along_one_wall_is_never_ok_on_the_wrong_side(causal, model, seed, off):
    site = site_at(*[(x, 0, 2.5) for x in range(0, 81, 10)], *[(80, y, 2.5) for y in range(10, 61, 10)])
    route = [(2, off), (80 - off, off), (80 - off, 58), (80 - off, off), (2, off)]
    ranges, truth = measure(*along(route), site, seed=seed)
    fixes = locate(ranges.take(ranges.range < 22), site, height=HEIGHT, causal=causal, model=model).fixes
    ok = fixes.take(fixes.status == Status.OK)
    assert not np.any((ok.position[:, 1] < 0) | (ok.position[:, 0] > 80))
    assert misses(ok, truth).max() < off
    assert len(ok) > 0.1 * len(fixes)
    assert coverage(fixes, truth) > 0.9


@BOTH_POLICIES
@pytest.mark.parametrize("side", [-2, 2])
@pytest.mark.parametrize("seconds", [10, 400])
def test_later_ranges_settle_the_earlier_side(model, side, seconds):
    site = site_at((0, 0, 2.5), (5, 0, 2.5), (10, 0, 2.5), (2, 6, 2.5), (8, -6, 2.5))
    time = np.arange(10 * seconds + 100) / 10
    ranges, truth = measure(time, np.column_stack([5 + 3 * np.sin(time / 4), 0 * time + side, 0 * time + HEIGHT]), site)
    ranges = ranges.take((ranges.anchor < 3) | (ranges.time >= seconds))
    causal, smoothed = (locate(ranges, site, height=HEIGHT, causal=way, model=model).fixes for way in (True, False))
    assert set(causal.status[: 10 * seconds]) == {Status.AMBIGUOUS}
    assert coverage(causal, truth) > 0.95
    assert misses(causal, truth)[10 * seconds + 3 :].max() < 0.3
    assert misses(smoothed, truth).max() < 0.3
    assert np.mean(smoothed.status == Status.OK) > 0.95


@pytest.mark.parametrize("how", [{}, {"causal": True}, {"method": "mle"}], ids=str)
@pytest.mark.parametrize("x", [-1.0, 5.0])
def test_inside_says_which_side_of_a_line_the_tags_are_on(how, x):
    site = site_at(*[(2, y, 1.2) for y in (-3, -1, 1.2, 3)])
    ranges, truth = measure(*along([(x, 2), (x, -1)], 0.5), site)
    fixes = locate(ranges, site, height=HEIGHT, inside=(x, 0), **how).fixes
    assert misses(fixes, truth).max() < 0.3
    assert set(fixes.status) == {Status.OK}
    unsaid = locate(ranges, site, height=HEIGHT, **how)
    assert set(unsaid.fixes.status) == {Status.AMBIGUOUS}
    assert "--inside" in str(unsaid.summary)


@pytest.mark.parametrize(("inside", "z"), [((5, 4, 0), 1.2), ((5, 4, 9), 3.8)])
def test_inside_says_which_side_of_a_plane(inside, z):
    fixes = locate(circuit(10)[0], ROOM, inside=inside).fixes
    assert np.median(fixes.position[:, 2]) == pytest.approx(z, abs=0.3)
    assert set(fixes.status) == {Status.OK}


@pytest.mark.parametrize(("inside", "cause"), [((2, 7), "own line"), ((1,), "x and y"), ((1, np.nan), "x and y")])
def test_a_point_that_names_no_side_is_refused(inside, cause):
    site = site_at(*[(2, y, 1.2) for y in range(4)])
    with pytest.raises(FirstpathError, match=cause):
        locate(circuit(1, site)[0], site, height=HEIGHT, inside=inside)


@BOTH_WAYS
@BOTH_POLICIES
def test_the_ellipse_of_a_still_tag_holds_with_uncalibrated_anchors(causal, model):
    held = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        ranges, truth = measure(np.arange(300) / 10, [(*rng.uniform(1, 7, 2), HEIGHT)] * 300, ROOM, seed=seed)
        ranges = plus(ranges, rng.uniform(0.3, 1, 4)[ranges.anchor])
        held.append(coverage(locate(ranges, ROOM, height=HEIGHT, causal=causal, model=model).fixes, truth))
    assert np.mean(held) > 0.85


@BOTH_WAYS
def test_the_order_of_many_anchors_rows_does_not_matter(causal):
    site = site_at(*[(8 * x, 8 * y, 2.5) for y in range(4) for x in range(8)])
    ranges, truth = measure(*along([(3, 22), (50, 20), (50, 3)]), site)
    result = locate(ranges, site, height=HEIGHT, causal=causal)
    assert misses(result.fixes, truth).max() < 0.2
    shuffled = ranges.take(np.lexsort((np.random.default_rng(0).random(len(ranges)), ranges.time)))
    assert_same(locate(shuffled, site, height=HEIGHT, causal=causal).fixes, result.fixes)
    assert result.summary.left_out == 17 * len(truth)
    assert f"{17 * len(truth):,} left out" in str(result.summary)


@BOTH_POLICIES
@pytest.mark.parametrize("seed", range(3))
def test_smoothing_a_drone_that_hovers_and_then_climbs_is_no_worse(model, seed):
    site = replace(ROOM, positions=ROOM.positions * (1, 1, 0))
    time = np.arange(800) / 10
    path = np.column_stack([5 + 2 * np.cos(time / 4), 4 + 2 * np.sin(time / 4), 1 + np.clip(time - 60, 0, 8)])
    ranges, _ = measure(time, path, site, seed=seed)
    causal, smoothed = (
        np.abs(locate(ranges, site, side="above", causal=way, model=model).fixes.position - path)
        for way in (True, False)
    )
    assert smoothed[:600, 2].mean() < max(causal[:600, 2].mean(), 0.15)
    assert smoothed.mean() < causal.mean()


def mixed_up(ranges):
    return replace(ranges, anchor=np.array([0, 2, 3, 1], np.int32)[ranges.anchor])


@BOTH_WAYS
@BOTH_POLICIES
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(mixed_up, "ids"), (lambda r: replace(r, range=r.range / 0.3048), "feet"), (lambda r: plus(r, -1.4), "short")],
    ids=["ids", "feet", "offset"],
)
def test_ranges_that_cannot_fit_the_layout_are_not_ok_and_get_a_note(causal, model, spoil, cause):
    result = locate(spoil(circuit()[0]), ROOM, height=HEIGHT, causal=causal, model=model)
    # The walk starts on the room's axis, where such ranges can fit a position too.
    assert Status.OK not in result.fixes.status[40:]
    assert cause in result.summary.cause


@BOTH_POLICIES
def test_ranges_too_short_to_reach_a_still_tag_are_not_ok(model):
    site = site_at((0, 0, 2.1), (3.6, 0, 2.1), (3.6, 3.1, 2.1), (0, 3.1, 2.1))
    ranges, _ = measure(np.arange(200) / 10, [(1.8, 1.5, 1.0)] * 200, site)
    assert np.mean(locate(plus(ranges, -1.4), site, height=1.0, model=model).fixes.status == Status.OK) < 0.05


@BOTH_WAYS
@BOTH_POLICIES
def test_a_scale_error_is_found(causal, model):
    site = replace(ROOM, positions=ROOM.positions * (6, 6, 1))
    time = np.arange(3000) / 10
    ranges, truth = measure(
        time, np.column_stack([30 + 25 * np.cos(time / 20), 24 + 18 * np.sin(time / 13), 0 * time + HEIGHT]), site
    )
    fixes = locate(replace(ranges, range=1.07 * ranges.range), site, height=HEIGHT, causal=causal, model=model).fixes
    assert misses(fixes, truth)[1500:].mean() < 0.15
    assert np.mean((fixes.status == Status.OK) & (misses(fixes, truth) > 1)) < 0.01


@BOTH_WAYS
@BOTH_POLICIES
def test_a_range_held_while_the_tag_moves_is_stale(causal, model):
    ranges, truth = circuit()
    for anchor, start in ((0, 100), (1, 120), (2, 400)):
        ranges.range[4 * start + anchor : 4 * (start + 80) : 4] = ranges.range[4 * start + anchor]
    result = locate(ranges, ROOM, height=HEIGHT, causal=causal, model=model)
    assert misses(result.fixes, truth)[result.fixes.status == Status.OK].max() < 0.4
    assert 220 < result.summary.stale < 240


def test_a_still_tag_may_repeat_its_ranges():
    ranges, _ = measure(*along([(2, 2), (6, 5), (6, 5.001)], 1.0), ROOM)
    still, truth = measure(6 + np.arange(300) / 10, [(6, 5, HEIGHT)] * 300, ROOM, noise=0)
    fixes = locate(ranges.concatenate([ranges, still]), ROOM, height=HEIGHT, causal=True).fixes.take(slice(-280, None))
    assert set(fixes.status) == {Status.OK}
    assert misses(fixes, truth).max() < 0.1


@BOTH_WAYS
@BOTH_POLICIES
@pytest.mark.parametrize("rounds", [1, 600])
@pytest.mark.parametrize("height", [None, 2.0])
def test_exact_ranges_give_the_exact_position(causal, model, rounds, height):
    site = site_at((0, 0, 0), (6, 0, 0), (6, 8, 0), (0, 8, 0))
    ranges, truth = measure(np.arange(rounds) / 10, [(2.5, 3, 2)] * rounds, site, noise=0)
    fixes = locate(ranges, site, height=height, causal=causal, model=model).fixes
    assert np.abs(fixes.position - truth.position).max() < 0.01


@BOTH_WAYS
@BOTH_POLICIES
def test_exact_ranges_of_a_walk_give_it_within_five_centimetres(causal, model):
    ranges, truth = circuit(noise=0)
    assert misses(locate(ranges, ROOM, height=HEIGHT, causal=causal, model=model).fixes, truth).max() < 0.05
