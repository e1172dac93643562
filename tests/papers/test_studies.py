import json
from dataclasses import replace

import numpy as np

from firstpath.formats.write import write_anchors, write_ranges, write_truth
from firstpath.papers.cir import study as cir
from firstpath.papers.trajectory import study as trajectory


def test_the_first_study_quickly(cli, tmp_path):
    logs = tmp_path / "hall"
    logs.mkdir()
    for seed, name in enumerate(("monday", "tuesday"), 1):
        run = trajectory.simulate_walk(trajectory.RECTANGLE, 420 // seed, 3, seed)
        write_ranges(logs / f"{name}.ranges.csv", run.ranges)
        write_truth(logs / f"{name}.truth.csv", run.truth)
    write_anchors(logs / "anchors.csv", run.site)
    real = ["--data", logs / "monday.ranges.csv", "--test", logs / "tuesday.ranges.csv"]
    first = cli("reproduce", "trajectory-lstm", "--quick", *real, "--workers", 1, "-o", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    errors = {name: figures["error"] for name, figures in results["methods"].items()}
    assert errors["geometric-lstm"] < errors["mle"] < errors["llse"] < errors["centroid"]
    assert errors["lstm"] != errors["lstm, trilaterated labels"]
    assert {name: len(runs) for name, runs in results["sweeps"].items()} == {
        "learning rate": 4,
        "optimiser": 7,
        "loss": 3,
        "batch size": 4,
        "hidden nodes": 6,
        "time steps": 4,
        "layers": 4,
    }
    assert len({tuple(run["loss"]) for runs in results["sweeps"].values() for run in runs.values()}) == 32 - 6
    assert results["anchors"]["mle"]["5"] < results["anchors"]["mle"]["3"] == errors["mle"]
    real = results["real"]["hall: monday to tuesday"]
    assert real["geometric-lstm"]["error"] < real["llse"]["error"] < real["lstm"]["error"]
    assert real["trained default"]["error"] < real["llse"]["error"]
    assert errors["default, smoothed"] < errors["default"] < errors["mle"]
    assert results["methods"]["trained default with routes"]["unseen_path_error"] < errors["mle"]
    assert results["claims"] == []
    verdicts = {claim.claim: claim.holds for claim in trajectory.check_claims(results)}
    assert (verdicts["LLSE beats MLE"], verdicts["The weighted centroid is the worst"]) == (False, True)
    page = (tmp_path / "report.html").read_text()
    assert "A QUICK RUN" in page
    assert "Holds" not in page
    assert page.count("<img") == len(list((tmp_path / "figures").iterdir())) == 11
    assert "training: lstm (" in first.stderr


def test_the_second_study_quickly(cli, refused, tmp_path):
    cli("reproduce", "cir-lstm", "--quick", "--seeds", 2, "--workers", 1, "-o", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    (data,) = results["data"]
    assert results["claims"] == []
    assert len(cir.check_claims(results)) == 8
    assert data["links"] == 170
    for protocol, splits in ("shuffled packets", 1), ("unseen links", 5):
        assert [len(histories) for histories in data[protocol]["training"].values()] == [splits] * 2
        assert list(data[protocol]["range_error"]["cir-lstm"]["tags"]) == ["T1", "T2", "T3", "T4"]
        positions = data[protocol]["position_error"]
        assert list(positions["ls"]) == list("45678")
        assert positions["wrls, true errors"]["8"]["all"] < 0.001 < positions["ls"]["8"]["all"]
        spread = data[protocol]["over_seeds"]["position_error"]["ls"]["8"]
        assert positions["ls"]["8"]["all"] in (spread["least"], spread["most"])
        assert spread["sd"] > 0
        assert max(positions[name]["8"]["all"] for name in ("default", "trained default")) < positions["ls"]["8"]["all"]
    page = (tmp_path / "report.html").read_text()
    assert (page.count("<img"), page.count("over 2 seeds")) == (4, 2)
    assert "not from trajectory-lstm" in refused("reproduce", "trajectory-lstm", "--quick", "-o", tmp_path)


def test_the_command_refuses_options_that_do_not_fit(refused, tmp_path):
    run = tmp_path / "a.ranges.csv"
    run.write_text("time,anchor,range\n0,A,1\n")
    assert "one --test run for each" in refused("reproduce", "trajectory-lstm", "--data", run, "-o", tmp_path / "out")
    assert "another run" in refused(
        "reproduce", "trajectory-lstm", "--data", run, "--test", run, "-o", tmp_path / "out"
    )
    assert "leave out --test" in refused("reproduce", "cir-lstm", "--test", run, "-o", tmp_path / "out")
    assert "no sweeps" in refused("reproduce", "cir-lstm", "--sweep-epochs", 3, "-o", tmp_path / "out")
    assert "one seed" in refused("reproduce", "trajectory-lstm", "--seeds", 3, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_carries_to_another_real_run(real_data):
    runs = [trajectory.load_run(real_data / "ronet-pozyx" / f"val-02{run}.ranges.csv") for run in ("_11_00-28", "-25")]
    model = trajectory.train(runs[0], replace(trajectory.recipe("geometric-lstm", trajectory.FULL), epochs=4), 0, 0.9)
    assert trajectory.score(runs[1], model).settings["error"] < 0.8 * trajectory.score(runs[1], "mle").settings["error"]


def test_shuffled_packets_flatter_a_network_on_real_cirs(real_data):
    dataset = cir.load_dataset(real_data / "kolakowski-flat")
    recipe, errors = replace(cir.RANGE_RECIPES["cir-range-lstm"], epochs=3), []
    for groups in np.arange(len(dataset.ranges)), dataset.link:
        roles = cir.rotations(groups, 0)[0]
        predicted = cir.train_and_test(dataset.ranges, roles, recipe, 0).arrays["predicted"]
        errors.append(np.abs(predicted - dataset.error[roles == cir.TEST]).mean())
    assert errors[0] < 0.12 < errors[1]
