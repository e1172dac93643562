"""One site file for every command, and for the library."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from walks import HALL, HEIGHT, assert_same, crowd, laps, measure, save

from firstpath import FirstpathError, Ranges, Tracker, locate, read_anchors, read_fixes, read_ranges
from firstpath.core.tracks import antenna_tracks
from firstpath.core.types import Mount, Track
from firstpath.evaluate.metrics import evaluate

LEVEL = 5.0
RAISED = replace(HALL, positions=HALL.positions + np.array([0, 0, LEVEL]))
SITE = f"""anchors = "anchors.csv"
model = "prior"
floors = [{{ id = "second", level = {LEVEL} }}]
zones = [{{ id = "east", points = [[8, 0], [12, 0], [12, 8], [8, 8]] }}]
tags = [{{ id = "T?", height = {HEIGHT} }}]
"""
MOUNTS = {"left": Mount("cart", (0, 0.5, 0.4)), "right": Mount("cart", (0, -0.5, 0.4))}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    ranges, truth = crowd(2, 20)
    save(tmp_path, ranges, replace(truth, position=truth.position + np.array([0, 0, LEVEL])), RAISED)
    (tmp_path / "site.toml").write_text(SITE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_locate_applies_the_site_and_writes_events_that_evaluate_and_the_library_agree_with(cli, folder):
    cli("locate", "run.csv", "--site", "site.toml", "--causal", "-o", "fixes.csv", "--events", "events.csv")
    fixes = read_fixes("fixes.csv")
    assert (set(fixes.floor), set(fixes.position[:, 2])) == ({"second"}, {LEVEL + HEIGHT})
    spelt_out = replace(RAISED, floors={"second": LEVEL})
    assert_same(fixes, locate("run.csv", spelt_out, height=HEIGHT, model="prior", causal=True).fixes, 1e-9)
    assert_same(fixes, locate("run.csv", site="site.toml", causal=True).fixes, 1e-9)
    assert_same(fixes, Tracker(site="site.toml").update("run.csv"), 1e-9)

    with (folder / "events.csv").open() as file:
        events = [row for row in csv.DictReader(file) if row["tag"] == "T0"]
    assert [row["event"] for row in events] == ["found", "enter", "leave", "enter"]
    assert [float(row["time"]) for row in events[2:]] == pytest.approx([np.pi / 0.9, 5 * np.pi / 0.9], abs=0.5)
    scoring = "fixes.csv", "--truth", "run.truth.csv", "--ranges", "run.csv", "--site", "site.toml", "--json"
    assert len(json.loads(cli("evaluate", *scoring).stdout)["anchors"]) == len(HALL.anchors)


def test_options_win_over_the_site_tag_by_tag_also_for_several_logs(cli, folder):
    (folder / "again.csv").write_bytes((folder / "run.csv").read_bytes())
    cli("locate", "run.csv", "again.csv", "--site", "site.toml", "--height", "T1=1.3", "-o", "out", "--workers", 1)
    fixes = read_fixes("out/again.fixes.csv")
    assert {fixes.tags[tag]: z - LEVEL for tag, z in zip(fixes.tag, fixes.position[:, 2], strict=True)} == {
        "T0": pytest.approx(HEIGHT),
        "T1": pytest.approx(1.3),
    }


def test_convert_correct_and_survey_take_the_site(cli, folder):
    (folder / "wide.csv").write_text("time,A0,A1,A2,battery\n0,1,2,3,4\n1,1,2,3,4\n")
    cli("convert", "wide.csv", "--site", "site.toml", "-o", "long.csv")
    assert read_ranges("long.csv").ranges.anchors == ("A0", "A1", "A2")
    assert (
        cli("correct", "run.csv", "--site", "site.toml").stdout == cli("correct", "run.csv", "--model", "prior").stdout
    )
    cli("survey", "run.csv", "--site", "site.toml", "-o", "surveyed.csv")
    np.testing.assert_allclose(read_anchors("surveyed.csv").positions, RAISED.positions, atol=0.15)


def test_plan_reads_anchors_under_the_users_names(cli, folder):
    (folder / "theirs.csv").write_text("A,0,0,2\nB,9,0,2\nC,9,7,2\n")
    cli("plan", "--anchors", "theirs.csv", "--header", "anchors:anchor,x,y,z", "--save", "ours.csv")
    assert read_anchors("ours.csv").positions.tolist() == [[0, 0, 2], [9, 0, 2], [9, 7, 2]]


def test_train_writes_the_model_that_the_site_names(cli, refused, folder):
    (folder / "site.toml").write_text(SITE.replace('"prior"', '"site.model"'))
    assert "site.model" in refused("locate", "run.csv", "--site", "site.toml")
    cli("train", "run.csv", "--truth", "run.truth.csv", "--site", "site.toml", "-o", "site.model")
    assert_same(
        locate("run.csv", site="site.toml").fixes, locate("run.csv", site="site.toml", model="site.model").fixes
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("locate run.csv -o anchors.csv", "also an input"),
        ("locate run.csv -o out.csv --events run.csv", "also an input"),
        ("locate run.csv -o out.csv --events out.csv", "a file of their own"),
        ("locate run.csv --events -", "a file of their own"),
        ("locate run.csv -o out.csv --events events.tum", ".csv"),
        ("locate run.csv run.csv -o out --events events.csv", "one recording"),
        ("locate anchors.csv -o out.csv --events events.csv --format dwm1001", "no dwm1001 ranges"),
        ("survey run.csv -o anchors.csv", "also an input"),
    ],
)
def test_a_refusal_leaves_nothing(refused, folder, arguments, words):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert words in refused(*arguments.split(), "--site", "site.toml")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_site_puts_tags_on_a_body_whose_truth_gives_theirs(folder):
    time = np.arange(200) / 10
    body = Track(time, np.zeros(200, np.int32), laps(time), ("cart",), yaw=0 * time + np.pi / 2)
    antennas = antenna_tracks(body, list(MOUNTS), MOUNTS)
    places = {tag: antennas.position[antennas.tag == antennas.tags.index(tag)] for tag in MOUNTS}
    np.testing.assert_allclose(places["left"] - body.position, [[-0.5, 0, 0.4]] * 200, atol=1e-9)
    with pytest.raises(FirstpathError, match="needs a yaw"):
        antenna_tracks(replace(body, yaw=None), list(MOUNTS), MOUNTS)

    tags = [f'{{ id = "{tag}", body = "cart", mount = {list(MOUNTS[tag].at)}, height = {HEIGHT} }}' for tag in MOUNTS]
    (folder / "site.toml").write_text(f"tags = [{', '.join(tags)}]")
    ranges = Ranges.concatenate([measure(time, places[tag], tag=tag, seed=len(tag))[0] for tag in MOUNTS])
    fixes = locate(ranges, HALL, site="site.toml").fixes
    assert fixes.tags == ("cart",)
    assert np.median(fixes.yaw) == pytest.approx(np.pi / 2, abs=0.1)
    score = evaluate(fixes, body, ranges, HALL, MOUNTS)
    assert score.overall.availability > 0.99
    assert [(one.ranges, abs(one.median) < 0.02) for one in score.anchors.values()] == [(400, True)] * 6
