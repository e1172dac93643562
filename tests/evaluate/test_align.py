"""Fitting the truth's frame and clock, and the figures for headings, steps and differences of distance."""

import json
from dataclasses import replace

import numpy as np
import pytest
from evo.core import metrics
from evo.core.trajectory import PoseTrajectory3D
from scipy.spatial.transform import Rotation

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Ranges, Site, Track
from firstpath.evaluate.align import fit_alignment, misalignment
from firstpath.evaluate.metrics import evaluate
from firstpath.formats import write


def wander(time):
    return np.column_stack([4 + 3 * np.sin(time / 4), 3 + 2.5 * np.sin(time / 2.9) * np.cos(time / 17), 1 + 0 * time])


def circle(time):
    return np.column_stack([4 + 2 * np.cos(time / 2), 3 + 2 * np.sin(time / 2), 1 + 0 * time])


def run(path=wander, noise=0.05, seed=0):
    """A minute of fixes at 10 Hz, and the truth at 50 Hz."""
    rng, time, dense = np.random.default_rng(seed), np.arange(600) / 10, np.arange(-100, 3100) / 50
    position, zeros = path(time) + rng.normal(0, noise, (600, 3)) * [1, 1, 0], np.zeros(600, np.int32)
    covariance = np.tile([noise**2, 0, noise**2, 0], (600, 1))
    fixes = Fixes(time, zeros, position, position * np.nan, covariance, zeros, 0 * time, zeros.astype(np.uint8), ("T",))
    return fixes, Track(dense, np.zeros(len(dense), np.int32), path(dense), ("T",), yaw=np.angle(np.exp(0.7j * dense)))


def elsewhere(truth, offset, turn=None, shift=(0, 0, 0)):
    """The truth in a frame and on a clock from which these lead back."""
    turn = turn or Rotation.identity()
    return replace(truth, time=truth.time - offset, position=turn.inv().apply(truth.position - shift))


@pytest.mark.parametrize("seed", range(6))
def test_any_frame_and_clock_are_found_despite_outliers(seed):
    rng, (fixes, truth) = np.random.default_rng(seed), run(seed=seed)
    fixes.position[::25, :2] += rng.normal(0, 2, (24, 2))
    turn = Rotation.random(rng=rng) if seed % 2 else Rotation.from_euler("z", rng.uniform(-3, 3))
    offset = [0.8, -0.25, 13.7, -1.7e9, 3600.4, 0][seed]
    moved = elsewhere(truth, offset, turn, rng.normal(0, [1e5, 10, 1]))
    moved = moved.take(slice(300, None))
    alignment = fit_alignment(fixes, moved)
    assert alignment.clock_offset == pytest.approx(offset, abs=0.02, rel=0)
    np.testing.assert_allclose(alignment.rotation, turn.as_matrix(), atol=0.01)
    np.testing.assert_allclose(alignment.apply(moved).position, truth.position[300:], atol=0.03)


def test_headings_turn_with_the_frame_and_a_mirrored_plan_is_found():
    fixes, truth = run()
    flat = truth.position * [1, -1, np.nan]
    aligned = fit_alignment(fixes, mirrored := replace(truth, position=flat, yaw=-truth.yaw)).apply(mirrored)
    np.testing.assert_allclose(aligned.position, truth.position * [1, 1, np.nan], atol=0.02)
    np.testing.assert_allclose(np.exp(1j * aligned.yaw), np.exp(1j * truth.yaw), atol=0.01)


def test_on_a_circle_a_delay_is_not_taken_for_a_turn():
    fixes, truth = run(circle)
    alignment = fit_alignment(fixes, elsewhere(truth, 0.8))
    assert (alignment.clock_offset, alignment.turn) == pytest.approx((0.8, 0), abs=0.01)


def test_what_fits_already_and_a_biased_resting_tag_are_left_alone():
    fixes, truth = run()
    resting, spot = run(lambda time: np.ones((len(time), 3)))
    for pair in (fixes, truth), (replace(resting, position=np.add(resting.position, [0.4, 0, 0])), spot):
        alignment = fit_alignment(*pair)
        assert (alignment.clock_offset, alignment.turn, *alignment.translation) == (0, 0, 0, 0, 0)
        assert misalignment(*pair) is None
    with pytest.raises(FirstpathError, match="covers none"):
        fit_alignment(resting, elsewhere(truth, 500))
    assert "x_mm" in misalignment(fixes, replace(truth, position=1000 * truth.position))


def test_the_command_notes_a_misalignment_and_mends_it(cli, tmp_path):
    fixes, truth = run()
    write.write_fixes(tmp_path / "fixes.csv", fixes)
    write.write_truth(tmp_path / "truth.csv", elsewhere(truth, 0.8))
    arguments = ["evaluate", tmp_path / "fixes.csv", "--truth", tmp_path / "truth.csv"]
    assert "may be misaligned: with --align" in cli(*arguments).stdout
    figures = json.loads(cli(*arguments, "--align", "--json").stdout)
    assert figures["alignment"]["clock_offset"] == pytest.approx(0.8, abs=0.01)
    assert figures["overall"]["horizontal"]["mean"] == pytest.approx(0.05 * np.sqrt(np.pi / 2), rel=0.05)


def test_heading_and_relative_errors_agree_with_evo():
    fixes, truth = run()
    true_yaw = 0.7 * fixes.time
    fixes = replace(fixes, yaw=true_yaw + np.random.default_rng(1).normal(0, 0.1, 600), yaw_sd=np.full(600, 0.1))
    score = evaluate(fixes, truth).overall
    pair = [
        PoseTrajectory3D(position, Rotation.from_euler("z", yaw[:, None]).as_quat(scalar_first=True), fixes.time)
        for position, yaw in ((wander(fixes.time), true_yaw), (fixes.position, fixes.yaw))
    ]
    angle, step = metrics.PoseRelation.rotation_angle_deg, metrics.PoseRelation.translation_part
    for ours, theirs in (
        (score.heading, metrics.APE(angle)),
        (score.relative, metrics.RPE(step, 10, all_pairs=True)),
        (score.relative_heading, metrics.RPE(angle, 10, all_pairs=True)),
    ):
        theirs.process_data(pair)
        assert ours.rmse == pytest.approx(theirs.get_statistic(metrics.StatisticsType.rmse))
    assert score.heading_coverage == pytest.approx(0.95, abs=0.025)


def test_a_given_height_has_no_error_and_a_tag_without_fixes_is_named():
    fixes, truth = run()
    truth = replace(truth, position=np.add(truth.position, [0, 0, 0.2]))
    both = Track.concatenate([truth, replace(truth, tags=("U",))])
    for unstated in (fixes, replace(fixes, covariance=fixes.covariance * np.nan)):
        evaluation = evaluate(unstated, both)
        assert (evaluation.overall.vertical, evaluation.without_fixes) == (None, ("U",))
    fixes.position[::2, 2], fixes.covariance[:, 3] = 1.1, 0.01
    assert evaluate(fixes, truth).overall.vertical.mean == pytest.approx(0.15)


def test_residuals_of_differences_and_of_a_bodys_tags():
    fixes, truth = run()
    site = Site(("A", "B"), np.array([[0.0, 0, 2], [9, 0, 2]]))
    to_a, to_b = np.linalg.norm(wander(fixes.time) - site.positions[:, None], axis=2)
    plain = Ranges(fixes.time, fixes.tag, fixes.tag, to_b + 0.3, ("left",), ("B",))
    pairs = Ranges(fixes.time, fixes.tag, fixes.tag, to_a - to_b - 0.1, ("right",), ("A", "B"), reference=fixes.tag + 1)
    evaluation = evaluate(fixes, truth, Ranges.concatenate([plain, pairs]), site)
    assert {name: one.median for name, one in evaluation.anchors.items()} == pytest.approx({"B": 0.3, "A - B": -0.1})
    assert evaluation.overall.availability == 1
