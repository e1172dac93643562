"""`locate` and `Tracker`: what they take, and that every way of running them gives the same fixes."""

from dataclasses import replace
from importlib import import_module
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from walks import HALL, HEIGHT, assert_same, crowd, laps, measure, misses, plus, save, site_at, walk

from firstpath import FirstpathError, Fixes, Site, Status, Tracker, locate
from firstpath.estimate import engine, worker
from firstpath.estimate.solvers import SOLVERS
from firstpath.evaluate.metrics import evaluate
from firstpath.simulate.run import simulate

locating = import_module("firstpath.pipeline.locate")


@pytest.fixture(scope="module")
def office():
    return simulate("office", seed=5, cir=True)


def test_smoothing_beats_tracking_which_beats_single_rounds_behind_walls(office):
    def score(**how):
        return evaluate(locate(office.ranges, office.site, height=HEIGHT, **how).fixes, office.truth).overall

    smoothed, causal, single = score(), score(causal=True), score(method="mle")
    assert smoothed.horizontal.mean < causal.horizontal.mean < 0.7 * single.horizontal.mean
    assert min(smoothed.coverage, causal.coverage) > 0.85


def test_uncalibrated_offsets_are_estimated_and_reported():
    ranges, truth = walk(90)
    offsets = 0.3 + np.array([0.1, -0.05, 0, 0.08, -0.1, 0])
    result = locate(plus(ranges, offsets[ranges.anchor]), HALL, height=HEIGHT)
    assert misses(result.fixes, truth).mean() < 0.06
    np.testing.assert_allclose([anchor.offset for anchor in result.summary.anchors], offsets, atol=0.05)


def test_an_offset_of_a_metre_is_found_within_a_minute_with_four_anchors():
    site = site_at((0, 0, 3), (12, 0, 3), (12, 8, 3), (0, 8, 3))
    ranges, truth = walk(120, site=site)
    assert misses(locate(plus(ranges, 1.0), site, height=HEIGHT, causal=True).fixes, truth)[600:].mean() < 0.08


def test_the_tracker_adapts_to_how_the_tag_moves():
    time = np.arange(1200) / 20
    still, fast = measure(time, laps(0 * time), noise=0.1), measure(time, laps(5 * time), noise=0.1)
    errors = [
        misses(locate(r, HALL, height=HEIGHT, causal=True).fixes, truth)[400:].mean() for r, truth in (still, fast)
    ]
    assert errors[0] < 0.06
    assert errors[1] < 0.12


def test_heights_per_tag_and_3d():
    ranges, truth = crowd(3)
    fixes = locate(ranges, HALL, height={"T0": 1.0, "T1": 1.3}).fixes
    for tag, height in enumerate((1.0, 1.3)):
        assert set(fixes.position[fixes.tag == tag, 2]) == {height}
    assert np.all((fixes.covariance[:, 3] > 0) == (fixes.tag == 2))
    np.testing.assert_allclose(fixes.position[fixes.tag == 2], truth.position[truth.tag == 2], atol=0.4)


def test_a_height_over_anchors_without_z_is_refused():
    site = site_at(*HALL.positions[:, :2])
    ranges, _ = walk(3, site=site)
    with pytest.raises(FirstpathError, match="no z"):
        locate(ranges, site, height=HEIGHT)
    assert set(locate(ranges, site).fixes.position[:, 2]) == {0}


def test_paths_frames_and_arrays_give_the_same_fixes(tmp_path):
    ranges, truth = walk(3)
    log, _, anchors = save(tmp_path, ranges, truth)
    result = locate(log, anchors)
    assert_same(locate(pd.read_csv(log), pd.read_csv(anchors)).fixes, result.fixes, 1e-9)
    by_arrays = locate(np.column_stack([ranges.time, ranges.anchor, ranges.range]), HALL.positions).fixes
    np.testing.assert_allclose(by_arrays.position, result.fixes.position, atol=1e-3)
    assert ",".join(result.table().to_pandas().columns) == (
        "time,tag,x,y,z,vx,vy,vz,cov_xx,cov_xy,cov_yy,cov_zz,anchors,residual,status"
    )


@given(st.lists(st.integers(1, 59), unique=True, max_size=12), st.sampled_from(["prior", "shipped"]))
def test_a_stream_cut_anywhere_equals_the_causal_log(cuts, model):
    ranges, _ = crowd(3, seconds=2)
    tracker, edges = Tracker(HALL, model=model), 6 * np.array([0, *sorted(cuts), 60])
    parts = [tracker.update(ranges.take(slice(*span))) for span in pairwise(edges)]
    expected = locate(ranges, HALL, causal=True, model=model).fixes
    assert_same(Fixes.concatenate(parts), expected, 0 if model == "prior" else 1e-5)


def test_causal_fixes_use_only_the_past(office):
    early = office.ranges.take(office.ranges.time < 40)
    fixes = locate(early, office.site, causal=True).fixes
    assert_same(fixes, locate(office.ranges, office.site, causal=True).fixes.take(slice(len(fixes))), 1e-4)


@pytest.mark.parametrize("how", [{"causal": True}, *({"method": method} for method in SOLVERS)], ids=str)
def test_blocks_do_not_change_the_fixes(office, monkeypatch, how):
    whole = locate(office.ranges, office.site, height=HEIGHT, **how).fixes
    monkeypatch.setattr(locating, "BLOCK_ROWS", 777)
    assert_same(locate(office.ranges, office.site, height=HEIGHT, **how).fixes, whole, 1e-3)


@pytest.mark.parametrize(("module", "name", "size"), [(locating, "BLOCK_ROWS", 3000), (worker, "WINDOW_SECONDS", 80.0)])
def test_smoothing_windows_leave_no_seams(monkeypatch, module, name, size):
    ranges, _ = walk(300)
    whole = locate(ranges, HALL, height=HEIGHT).fixes
    monkeypatch.setattr(module, name, size)
    apart = np.abs(locate(ranges, HALL, height=HEIGHT).fixes.position - whole.position)
    assert 0 < apart.max() < 0.02


@pytest.mark.parametrize("causal", [False, True])
def test_tags_and_threads_are_independent(monkeypatch, causal):
    monkeypatch.setattr(engine, "ROWS_PER_THREAD", 100)
    ranges, _ = crowd(5)
    together = locate(ranges, HALL, causal=causal, threads=3).fixes
    assert_same(together, locate(ranges, HALL, causal=causal, threads=1).fixes)
    assert_same(together.take(together.tag == 3), locate(ranges.take(ranges.tag == 3), HALL, causal=causal).fixes)


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_any_ranges_give_a_finite_fix_with_a_valid_covariance_or_lost(seed, causal, known_height):
    rng = np.random.default_rng(seed)
    time = np.cumsum(rng.choice([1e-4, 0.1, 3, 100], 60, p=[0.1, 0.7, 0.15, 0.05]))
    ranges, _ = measure(time, laps(time), seed=seed)
    wild = rng.normal(0, 8, len(ranges)) * (rng.random(len(ranges)) < rng.random() / 2)
    ranges = plus(ranges, wild).take(rng.random(len(ranges)) < rng.uniform(0.2, 1))
    fixes = locate(ranges, HALL, height=HEIGHT if known_height else None, causal=causal).fixes
    found = fixes.take(fixes.status != Status.LOST)
    xx, xy, yy, zz = found.covariance.T
    assert np.isfinite(found.position).all()
    assert np.all((xx > 0) & (xx * yy > xy**2) & (zz >= 0))


def test_a_tracker_drops_late_rounds_and_forgets_tags():
    ranges, _ = walk(2)
    tracker = Tracker(HALL, height=HEIGHT)
    first = tracker.update(ranges)
    assert len(tracker.update(ranges.take(slice(-12, None)))) == 0
    assert tracker.summary().skipped == {"late range": 6, "repeated": 6}
    tracker.forget(["T"])
    assert_same(tracker.update(ranges), first)


def test_a_tracker_takes_more_anchors_as_it_runs():
    ranges, truth = walk(10)
    tracker = Tracker(Site(HALL.anchors[:4], HALL.positions[:4]), height=HEIGHT)
    assert tracker.update(ranges.take(slice(300))).anchors.max() == 4
    tracker.set_site(HALL)
    fixes = tracker.update(ranges.take(slice(300, None)))
    assert fixes.anchors.min() == 6
    assert misses(fixes, truth).max() < 0.2
    tracker.set_site(replace(HALL, anchors=HALL.anchors[:0:-1], positions=HALL.positions[:0:-1]))
    later, truth = walk(12)
    fixes = tracker.update(later.take(slice(600, None)))
    assert tracker.summary().skipped["not in the anchors file (anchor A0)"] == 20
    assert misses(fixes, truth).max() < 0.2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"anchors": None}, "give --anchors"),
        ({"anchors": HALL.positions[:2]}, "at least 3 anchors"),
        ({"anchors": HALL.positions}, "those listed are 0, 1"),
        ({"method": "magic"}, "no method"),
        ({"side": "left"}, "above"),
        ({"height": float("nan")}, "number of metres"),
        ({"height": {"U": 1.0}}, "tag U"),
    ],
)
def test_bad_options_name_their_cause(options, cause):
    with pytest.raises(FirstpathError, match=cause):
        locate(walk(1)[0], **{"anchors": HALL} | options)
