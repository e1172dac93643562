import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Site, Status
from firstpath.evaluate.metrics import evaluate
from firstpath.learn.data import load_runs
from firstpath.models.load import load_model
from firstpath.papers.architectures import positions
from firstpath.papers.architectures.geometry import Trilateration, line_fits
from firstpath.papers.architectures.loop import ignore_epoch
from firstpath.papers.architectures.recipes import POSITION_RECIPES
from firstpath.papers.architectures.train import pose_problem, train_architecture
from firstpath.pipeline.locate import locate

HEIGHT = 1.1


def scored(model, run, site, height=HEIGHT):
    return evaluate(locate(run[0], site, height=height, model=model).fixes, run[1])


@pytest.mark.parametrize("name", POSITION_RECIPES)
def test_each_architecture_learns_the_site_and_survives_its_file(name, data, walk, room, tmp_path):
    recipe = POSITION_RECIPES[name]
    if name in ("lstm", "rnn", "cnn-lstm", "bp"):
        small = {"widths": (32, 32), "steps": min(recipe.steps, 6), "dropout": 0.0, "batch": 32}
        recipe = replace(recipe, **small, learning_rate=1e-2, schedule="cosine")
    problem = pose_problem(recipe, data, 0)
    file, _ = problem.train(replace(recipe, epochs=12), 0, ignore_epoch)
    file.write(tmp_path / "model")
    overall = scored(load_model(tmp_path / "model"), walk(1), room).overall
    assert overall.horizontal.mean < 0.12
    assert overall.horizontal.mean == pytest.approx(file.settings["held_out_error"], rel=0.4)
    assert 0.85 < overall.coverage <= 1


def test_the_same_seed_gives_the_same_model(data, geometric):
    assert train_architecture("geometric-lstm", data, epochs=4).model.to_file().graphs == geometric.to_file().graphs
    other = train_architecture("geometric-lstm", data, epochs=4, seed=1)
    assert other.model.to_file().graphs != geometric.to_file().graphs
    assert other.after < other.before


def test_no_window_straddles_the_split(data, monkeypatch):
    seen = []
    monkeypatch.setattr(positions, "fit", lambda network, *sides: seen.extend(sides[:2]) or pytest.fail("stop"))
    task = positions.PositionTask(data.site, data.ranges, data.position, data.ranges.time >= 52.5)
    with pytest.raises(pytest.fail.Exception):
        positions.train_position_model(task, POSITION_RECIPES["lstm"], 0)
    windows = np.lib.stride_tricks.sliding_window_view
    np.testing.assert_array_equal(seen[0].windows, windows(np.arange(525), 30))
    np.testing.assert_array_equal(seen[1].windows, windows(np.arange(525, 700), 30))


def test_off_its_path_a_memorising_model_says_so_and_the_geometric_one_goes_on(data, geometric, walk, room):
    elsewhere = walk(2, radius=1.0)
    lost = scored(train_architecture("fingerprint", data).model, elsewhere, room)
    assert lost.overall.horizontal.mean > 1
    assert lost.statuses.get("ok", 0) == 0
    assert lost.overall.coverage > 0.9
    assert scored(geometric, elsewhere, room).overall.horizontal.mean < 0.06


def test_a_model_that_has_learned_nothing_is_not_ok(data, walk, room):
    recipe = replace(POSITION_RECIPES["bp"], epochs=1, epoch_windows=5)
    problem = pose_problem(recipe, data, 0)
    untrained = scored(problem.result(problem.train(recipe, 0, ignore_epoch)[0]).model, walk(1), room)
    assert untrained.overall.horizontal.mean > 2
    assert untrained.statuses["poor"] > 600


def test_statuses_follow_the_anchors_that_answer(geometric, walk, room):
    ranges, truth = walk(3, 300)
    time, name = ranges.time, np.array(room.anchors)[ranges.anchor]
    silent = (time >= 5) & (name == "C") | (time >= 10) & (name == "D") | (time >= 15) & (name == "E")
    fixes = locate(ranges.take(~silent | (time >= 25)), room, height=HEIGHT, model=geometric).fixes
    status = {second: Status(fixes.status[10 * second]).name for second in (3, 8, 13, 17, 23, 28)}
    assert status == {3: "OK", 8: "OK", 13: "AMBIGUOUS", 17: "COASTING", 23: "LOST", 28: "OK"}
    assert fixes.anchors[[30, 80, 130, 170]].tolist() == [5, 4, 3, 2]
    assert fixes.covariance[30, 0] < fixes.covariance[80, 0] < fixes.covariance[170, 0] < fixes.covariance[190, 0]
    assert np.isnan(fixes.position[230]).all()
    assert np.linalg.norm(fixes.position - truth.position, axis=1)[[80, 280]].max() < 0.15


@given(st.lists(st.integers(0, 239), max_size=6))
def test_blocks_do_not_change_the_fixes(geometric, walk, room, cuts):
    ranges, _ = walk(4, 120, tags=2)
    ranges = ranges.take((np.random.default_rng(0).random(len(ranges)) < 0.4) & (np.abs(ranges.time - 6) > 1))
    whole = geometric.start_positions(room, HEIGHT).update(ranges)
    run, edges = geometric.start_positions(room, HEIGHT), np.searchsorted(ranges.time, np.sort(cuts) / 20)
    parts = Fixes.concatenate([run.update(ranges.take(rows)) for rows in np.split(np.arange(len(ranges)), edges)])
    for name, column in whole.columns().items():
        np.testing.assert_allclose(parts.columns()[name], column, atol=1e-4, err_msg=name)


def test_a_forgotten_tag_starts_afresh(geometric, walk, room):
    ranges, _ = walk(4, 60)
    run, later = geometric.start_positions(room, HEIGHT), ranges.take((ranges.time >= 3) & (ranges.anchor > 0))
    run.update(ranges.take(ranges.time < 3))
    run.forget(0)
    fresh = geometric.start_positions(room, HEIGHT).update(later)
    np.testing.assert_array_equal(run.update(later).position, fresh.position)


def test_another_layout_or_height_is_refused(geometric, walk, room):
    ranges, _ = walk(1, 20)
    moved = replace(room, positions=room.positions + np.outer([0, 0, 1, 0, 0], [0.3, 0, 0]))
    with pytest.raises(FirstpathError, match=r"anchor C is 0\.30 m from"):
        locate(ranges, moved, height=HEIGHT, model=geometric)
    with pytest.raises(FirstpathError, match="anchor E is not among"):
        locate(ranges, Site(room.anchors[:4], room.positions[:4]), height=HEIGHT, model=geometric)
    with pytest.raises(FirstpathError, match=r"height of 1\.10 m, not 2 m"):
        locate(ranges, room, height=2.0, model=geometric)


def test_reordered_and_extra_anchors_change_nothing(geometric, walk, room):
    ranges, _ = walk(1, 50)
    larger = Site(("Z", *room.anchors[::-1]), np.vstack([(3, 3, 3), room.positions[::-1]]))
    fixes = [locate(ranges, site, height=HEIGHT, model=geometric).fixes for site in (room, larger)]
    np.testing.assert_allclose(fixes[0].position, fixes[1].position)


def test_heights_are_learned_and_map_coordinates_lose_nothing(walk, room):
    site = replace(room, positions=room.positions * [[1, 1, z] for z in (1, 0.1, 1, 0.1, 1)] + (5e5, 6e6, 0))
    ranges, truth = walk(0, site=site, climb=0.5)
    model = train_architecture("geometric-lstm", load_runs([ranges], [truth], site), epochs=4).model
    overall = scored(model, walk(1, site=site, climb=0.5), site, None).overall
    assert overall.horizontal.mean < 0.05
    assert overall.vertical.mean < 0.1


def test_what_cannot_be_learned_from_is_refused(walk, room):
    ranges, truth = walk(0, 60)
    with pytest.raises(FirstpathError, match="give --truth"):
        train_architecture("lstm", load_runs([ranges], [], room, HEIGHT))
    with pytest.raises(FirstpathError, match="too little data for lstm"):
        train_architecture("lstm", load_runs([ranges], [truth], room, HEIGHT))
    ranges, truth = walk(0, 60, radius=0.0)
    with pytest.raises(FirstpathError, match="needs a tag that moves"):
        train_architecture("elm", load_runs([ranges], [truth], room, HEIGHT))
    with pytest.raises(FirstpathError, match="choose from lstm, rnn"):
        train_architecture("gru", load_runs([ranges], [truth], room, HEIGHT))


@pytest.mark.parametrize("change", [{"steps": 7}, {"steps": 10**9}, {"anchors": ["A"]}, {"period": "soon"}])
def test_a_model_whose_parts_disagree_is_refused(geometric, tmp_path, change):
    file = geometric.to_file()
    replace(file, settings={**file.settings, **change}).write(tmp_path / "model")
    with pytest.raises(FirstpathError, match="damaged"):
        load_model(tmp_path / "model")


def test_a_model_runs_without_pytorch(geometric, recording, tmp_path):
    geometric.to_file().write(tmp_path / "model")
    script = "import sys; sys.modules['torch'] = None; from firstpath.cli.app import main; main()"
    arguments = [recording / "walk.ranges.csv", "--anchors", recording / "anchors.csv", "--model", tmp_path / "model"]
    done = subprocess.run([sys.executable, "-c", script, "locate", *arguments], capture_output=True, text=True)
    assert done.stdout.count("ok") > 690, done.stderr


def test_trilateration_agrees_with_scipy(room):
    rng = np.random.default_rng(5)
    anchors = room.positions - (4.5, 3.5, HEIGHT)
    ranges = np.linalg.norm(rng.uniform(-3, 3, (20, 1, 3)) * (1, 1, 0) - anchors, axis=2) + rng.normal(0, 0.03, (20, 5))
    ranges[::2, 4] = np.nan
    ranges[1::4, 1] += 1.5
    found = Trilateration(anchors, np.zeros(5), 0.05, np.zeros(3))(torch.tensor(ranges))[0].numpy()
    for position, measured in zip(found, ranges, strict=True):

        def misfits(point, measured=measured):
            return np.nan_to_num(np.linalg.norm(np.append(point, 0) - anchors, axis=1) - measured)

        np.testing.assert_allclose(
            position[:2], least_squares(misfits, [0, 0], loss="cauchy", f_scale=0.15).x, atol=0.01
        )


def test_line_fits_are_exact_on_a_line():
    np.testing.assert_allclose(line_fits(30) @ (2.0 + 0.3 * np.arange(30)), 2.0 + 0.3 * 29)
