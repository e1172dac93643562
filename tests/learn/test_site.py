"""Training a site model, judged on another walk than the one that it learned from."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import rides
from scipy.spatial.transform import Rotation
from walks import HALL, HEIGHT, assert_same, measure, misses, plus, save, site_at, walk

from firstpath import FirstpathError, Fixes, Site, Tracker, correct, load_model, locate
from firstpath.core.types import Ranges, Track
from firstpath.evaluate.align import Alignment
from firstpath.evaluate.metrics import evaluate
from firstpath.formats.write import write_anchors, write_imu, write_ranges
from firstpath.learn.data import load_runs
from firstpath.learn.site import train_site
from firstpath.learn.splits import FOLDS, assign_folds, link_ids

OFFSETS = np.array([0.35, 0.1, 0.3, 0.05, 0.2, 0.4])


def biased(seconds, **options):
    """Every anchor has an offset, and a pillar lengthens two links in the hall's east."""
    ranges, truth = walk(seconds, **options)
    shadow = np.exp(-(((truth.position[:, 0] - 9.5) / 1.2) ** 2)).repeat(6)
    return plus(ranges, OFFSETS[ranges.anchor] + 0.35 * shadow * np.isin(ranges.anchor, (0, 3))), truth


def error(run, model=None):
    return misses(locate(run[0], HALL, height=HEIGHT, causal=True, model=model).fixes, run[1]).mean()


@pytest.fixture(scope="module")
def trained():
    ranges, truth = biased(100)
    return train_site(load_runs([ranges], [truth], HALL, HEIGHT))


def test_a_site_model_halves_the_error_on_another_walk_with_an_honest_ellipse(trained):
    ranges, truth = run = biased(40, seed=1, phase=2)
    assert "places" in trained.notes[0]
    assert trained.after < 0.5 * trained.before
    assert error(run, trained.model) < 0.5 * error(run)
    fixes = locate(ranges, HALL, height=HEIGHT, causal=True, model=trained.model).fixes
    assert evaluate(fixes, truth).overall.coverage > 0.9


def test_a_tag_with_another_id_gets_the_offsets_too(trained):
    run = biased(5, seed=1)[0]
    predicted = [correct(replace(run, tags=(tag,)), trained.model)["predicted_error"].mean() for tag in ("T", "new")]
    assert predicted[0] == pytest.approx(predicted[1], abs=0.04)  # the heading's terms are its own


def test_away_from_the_track_that_it_learned_it_falls_back_smoothly(trained):
    runs = [biased(40, seed=2, size=size) for size in (0.85, 0.6, 0.3, 0.1)]
    errors, defaults = ([error(run, model) for run in runs] for model in (trained.model, None))
    assert errors[0] < 0.5 * defaults[0]
    assert np.all(np.subtract(errors, defaults) < 0.02)


def test_saved_and_streamed_it_gives_the_same_fixes(trained, tmp_path):
    ranges, _ = biased(5, seed=3)
    trained.model.to_file().write(tmp_path / "site.model")
    tracker = Tracker(HALL, height=HEIGHT, model=tmp_path / "site.model")
    streamed = Fixes.concatenate([tracker.update(ranges.take(slice(row, row + 6))) for row in range(0, 300, 6)])
    assert_same(streamed, locate(ranges, HALL, height=HEIGHT, causal=True, model=trained.model).fixes, 1e-4)


def test_a_moved_or_new_anchor_loses_only_its_own_terms(trained):
    moved = replace(HALL, positions=HALL.positions + np.outer(np.arange(6) == 2, (0.4, 0, 0)))
    for site, note in (moved, "anchor A2 has moved 0.40 m"), (site_at(*HALL.positions, (3, 3, 3)), "anchor A6 is new"):
        ranges, truth = walk(20, seed=4, site=site)
        shadow = np.exp(-(((truth.position[:, 0] - 9.5) / 1.2) ** 2)).repeat(len(site.anchors))
        ranges = plus(ranges, np.append(OFFSETS, 0.1)[ranges.anchor] + 0.35 * shadow * np.isin(ranges.anchor, (0, 3)))
        ours, untrained = (locate(ranges, site, height=HEIGHT, causal=True, model=m) for m in (trained.model, None))
        assert note in str(ours.summary)
        assert misses(ours.fixes, truth).mean() < 0.8 * misses(untrained.fixes, truth).mean()


def test_fewer_or_reordered_anchors_keep_theirs(trained):
    ranges, truth = run = biased(20, seed=4)
    fewer = Site(HALL.anchors[:0:-1], HALL.positions[:0:-1])
    assert misses(locate(ranges, fewer, height=HEIGHT, model=trained.model).fixes, truth).mean() < 0.5 * error(run)


@pytest.mark.parametrize(
    "change", [-OFFSETS, np.full(6, -0.3), 0.5 * np.eye(6)[1]], ids=["every anchor", "the tag", "one anchor"]
)
def test_a_recalibrated_board_is_noticed_and_the_ellipse_still_holds(trained, change):
    ranges, truth = biased(60, seed=5)
    assert "no longer holds" not in str(locate(ranges, HALL, height=HEIGHT, model=trained.model).summary)
    result = locate(plus(ranges, change[ranges.anchor]), HALL, height=HEIGHT, causal=True, model=trained.model)
    assert "no longer holds" in str(result.summary)
    assert evaluate(result.fixes, truth).overall.coverage > 0.85


@pytest.mark.parametrize("offset", [0.0, 0.35, -1.2, 3600.0])
def test_the_truths_clock_is_aligned(offset):
    ranges, truth = biased(60)
    data = load_runs([ranges], [replace(truth, time=truth.time - offset)], HALL, HEIGHT)
    assert (data.alignments[0] or Alignment()).clock_offset == pytest.approx(offset, abs=0.06)


def test_truth_in_another_frame_is_fitted_and_reported():
    ranges, truth = walk(60)
    turn = Rotation.from_euler("z", 25, degrees=True)
    data = load_runs(
        [ranges], [replace(truth, position=turn.apply(truth.position) + np.array([20, -3, 0]))], HALL, HEIGHT
    )
    assert np.nanmax(np.abs(data.position[::6] - truth.position)) < 0.1
    assert re.search(r"turned by -2[45]\.", train_site(data, parts=["offsets"]).notes[1])


def test_training_on_sound_ranges_does_no_harm():
    ranges, truth = walk(60)
    other = walk(40, seed=1, size=0.7, phase=2)
    for truths in [truth], []:
        model = train_site(load_runs([ranges], truths, HALL, HEIGHT), parts=["offsets", "place", "noise"]).model
        assert error(other, model) < 1.03 * error(other)


def test_a_few_surveyed_spots_teach_the_offsets():
    spots = [(2, 2), (10, 2), (10, 6), (2, 6), (6, 4)]
    runs = [measure(np.arange(50) / 10, [(*spot, HEIGHT)] * 50, seed=n, tag=f"S{n}") for n, spot in enumerate(spots)]
    ranges, truth = Ranges.concatenate([r for r, _ in runs]), Track.concatenate([t.take(slice(1)) for _, t in runs])
    trained = train_site(load_runs([plus(ranges, OFFSETS[ranges.anchor])], [truth], HALL, HEIGHT), parts=["offsets"])
    assert trained.measure == "mean range error on held-out links"
    fresh = walk(5)[0]
    found = correct(plus(fresh, OFFSETS[fresh.anchor]), trained.model)["predicted_error"].reshape(-1, 6).mean(axis=0)
    np.testing.assert_allclose(found, OFFSETS, atol=0.06)


def test_true_ranges_need_no_anchors():
    ranges, _ = walk(40)
    labelled = replace(plus(ranges, OFFSETS[ranges.anchor]), true_range=walk(40, noise=0)[0].range)
    trained = train_site(load_runs([labelled]), parts=["offsets"])
    assert trained.after < 0.06 < 0.1 < trained.before


def test_without_truth_it_learns_what_the_ranges_identify():
    ranges, _ = walk(120)
    model = train_site(load_runs([plus(ranges, OFFSETS[ranges.anchor])], [], HALL, HEIGHT)).model
    ranges, truth = walk(20, seed=5, size=0.7)
    ranges = plus(ranges, OFFSETS[ranges.anchor])
    single = [misses(locate(ranges, HALL, height=HEIGHT, method="mle", model=m).fixes, truth) for m in (model, "prior")]
    assert single[0].mean() < 0.7 * single[1].mean()
    site = site_at(*HALL.positions[:3])
    with pytest.raises(FirstpathError, match="spare anchor"):
        train_site(load_runs([walk(site=site)[0]], [], site))


def test_folds_hold_out_stretches_or_whole_links():
    ranges, truth = walk(200)
    fold, _ = assign_folds(load_runs([ranges], [truth], HALL, HEIGHT))
    assert set(fold) == set(range(FOLDS))
    assert np.diff(ranges.time[np.flatnonzero(np.diff(fold))]).min() > 20
    still, spot = walk(20, size=0)
    data = load_runs([still], [spot], HALL, HEIGHT)
    assert len(set(zip(link_ids(data), assign_folds(data)[0], strict=True))) == 6


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda truth: replace(truth, position=truth.position * 3.28), "in metres"),
        (lambda truth: replace(truth, tags=("other",)), "covers none"),
    ],
)
def test_truth_of_something_else_is_refused(change, cause):
    ranges, truth = walk(10)
    with pytest.raises(FirstpathError, match=cause):
        load_runs([ranges], [change(truth)], HALL, HEIGHT)


def test_the_command_is_seeded_and_prints_before_and_after(cli, tmp_path):
    log, truth, anchors = save(tmp_path, *biased(20))
    done = cli("train", log, "--anchors", anchors, "--truth", truth, "--height", HEIGHT, "-o", tmp_path / "a")
    assert "mean position error on held-out stretches of time" in done.stdout
    assert " m before, " in done.stdout
    again = train_site(load_runs([log], [truth], anchors, HEIGHT)).model
    np.testing.assert_allclose(load_model(tmp_path / "a").coefficients, again.coefficients, atol=1e-4)


def test_without_the_extra_the_command_says_how_to_install_it(monkeypatch, tmp_path):
    from firstpath.cli.commands.train import command

    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(FirstpathError, match=r"pip install .*\[train\]"):
        command([tmp_path / "ranges.csv"], tmp_path / "site.model")


def test_without_truth_a_sensor_steadies_the_track_that_stands_in_for_it(cli, tmp_path):
    ranges = rides.radio(rides.ONE_TAG)
    ranges, log, anchors = plus(ranges, OFFSETS[ranges.anchor]), tmp_path / "run.csv", tmp_path / "anchors.csv"
    write_ranges(log, ranges)
    write_anchors(anchors, HALL)
    write_imu(tmp_path / "imu.csv", rides.imu())
    (tmp_path / "body.csv").write_text("body,tag,x,y,z\nrobot,front,{},{},{}\n".format(*rides.ONE_TAG["front"].at))
    found = []
    for sensor in [], ["--imu", tmp_path / "imu.csv"]:
        site = "--anchors", anchors, "--height", HEIGHT, "--body", tmp_path / "body.csv"
        cli("train", log, *site, *sensor, "-o", tmp_path / "model")
        found.append(correct(ranges, tmp_path / "model")["predicted_error"])
    assert np.abs(found[0] - found[1]).max() > 1e-3
    assert np.std(found[1] - OFFSETS[ranges.anchor]) < 0.7 * np.std(OFFSETS)
