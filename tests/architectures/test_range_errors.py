from dataclasses import replace

import numpy as np
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.evaluate.metrics import evaluate
from firstpath.formats.read import read_fixes
from firstpath.formats.write import write_ranges, write_truth
from firstpath.learn.data import load_runs
from firstpath.models.load import load_model
from firstpath.models.noise.cir import TAPS, taps_from_first_path
from firstpath.papers.architectures.recipes import RANGE_RECIPES
from firstpath.papers.architectures.train import train_architecture
from firstpath.pipeline.locate import locate

HEIGHT = 1.1


@pytest.fixture(scope="module")
def trained(walk, with_cirs, room):
    ranges, truth = walk(0, 300)
    data = load_runs([with_cirs(ranges, 0)], [truth], room, HEIGHT)
    return {name: train_architecture(name, data, epochs=8) for name in RANGE_RECIPES}


@pytest.mark.parametrize("name", RANGE_RECIPES)
def test_predictions_help_the_weighted_solvers_on_another_run(name, trained, walk, with_cirs, room, tmp_path):
    assert trained[name].after < 0.3 * trained[name].before
    trained[name].model.to_file().write(tmp_path / "model")
    ranges, truth = walk(1, 100)
    ranges, errors = with_cirs(ranges, 1), {}
    for method in "ls", "wls", "wrls", "tracker":
        fixes = locate(ranges, room, height=HEIGHT, method=method, model=tmp_path / "model").fixes
        errors[method] = evaluate(fixes, truth).overall.horizontal.mean
    assert errors["wls"] < errors["ls"]
    assert max(errors["wrls"], errors["tracker"]) < 0.45 * errors["ls"]


def test_a_links_past_is_carried_between_blocks_and_can_be_forgotten(trained, walk, with_cirs):
    model, ranges = trained["cir-lstm-packets"].model, with_cirs(walk(1, 40, tags=2)[0], 1)
    whole, run = model.start(None).predict(ranges).mean(), model.start(None)
    parts = [run.predict(ranges.take(rows)).mean() for rows in np.split(np.arange(len(ranges)), [10, 20, 250])]
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-5)
    later, run = ranges.take(slice(200, 210)), model.start(None)
    fresh = model.start(None).predict(later).mean()
    assert np.abs(fresh - whole[200:210]).max() > 1e-3
    run.predict(ranges.take(slice(200)))
    run.forget(0)
    np.testing.assert_allclose(run.predict(later).mean(), np.where(later.tag == 0, fresh, whole[200:210]), atol=1e-5)


def test_taps_agree_with_interpolation():
    cir = np.random.default_rng(0).random((3, 300)).astype(np.float32)
    cir[1, 120:] = np.nan
    first = np.array([40.25, 7.0, 99.9])
    for taps, row, start in zip(taps_from_first_path(cir, first), cir, first, strict=True):
        np.testing.assert_allclose(
            taps, np.interp(start + np.arange(TAPS), range(301), [*np.nan_to_num(row), 0]), atol=1e-6
        )


def test_missing_and_misplaced_cirs(trained, walk, with_cirs, tmp_path):
    plain = walk(1, 4)[0]
    model, ranges = trained["cir-lstm"].model, with_cirs(plain, 1)
    ranges.cir[3] = np.nan
    deviation = model.start(None).predict(ranges).deviation()
    assert deviation[3] > 2 * deviation[2]
    with pytest.raises(FirstpathError, match="have no cir, first_path"):
        model.start(None).predict(plain)
    with pytest.raises(FirstpathError, match="misses the first path"):
        model.start(None).predict(replace(ranges, first_path=ranges.first_path + 700))
    file = model.to_file()
    replace(file, settings={**file.settings, "columns": ["true_range"]}).write(tmp_path / "model")
    with pytest.raises(FirstpathError, match="damaged"):
        load_model(tmp_path / "model")


def test_training_names_what_it_lacks(data, walk, room):
    with pytest.raises(FirstpathError, match="have no cir"):
        train_architecture("cir-lstm", data)
    with pytest.raises(FirstpathError, match="at least one of the columns rx_power"):
        train_architecture("diagnostics-lstm", data)
    with pytest.raises(FirstpathError, match="learns from true ranges"):
        train_architecture("cir-lstm", load_runs([walk(0, 9)[0]], [], room))


def test_train_then_locate_by_wrls_on_the_command_line(cli, recording, walk, with_cirs, tmp_path):
    for seed, rounds in enumerate((300, 100)):
        ranges, truth = walk(seed, rounds)
        write_ranges(tmp_path / f"{seed}.parquet", with_cirs(ranges, seed))
        write_truth(tmp_path / f"{seed}.csv", truth)
    site, model = ["--anchors", recording / "anchors.csv", "--height", HEIGHT], tmp_path / "model"
    options = ["--truth", tmp_path / "0.csv", "--architecture", "cir-lstm-packets", "--epochs", 8]
    assert "mean range error on held-out" in cli("train", tmp_path / "0.parquet", *site, *options, "-o", model).stdout
    cli("locate", tmp_path / "1.parquet", *site, "--method", "wrls", "--model", model, "-o", tmp_path / "fixes.csv")
    assert evaluate(read_fixes(tmp_path / "fixes.csv"), truth).overall.horizontal.mean < 0.15  # plain LS: over 0.3
