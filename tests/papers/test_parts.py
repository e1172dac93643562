import os
from dataclasses import replace

import numpy as np
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.core.types import ErrorMixture, Track
from firstpath.formats.ewine import is_ewine, read_ewine
from firstpath.formats.write import write_anchors, write_ranges, write_truth
from firstpath.models.site.model import SiteModel
from firstpath.papers.cir.datasets import load_dataset
from firstpath.papers.cir.default import trained_misses
from firstpath.papers.cir.draws import draw_packets, solve
from firstpath.papers.cir.offices import LINKS, simulate_offices
from firstpath.papers.cir.protocols import TEST, VALIDATION, rotations
from firstpath.papers.cir.seeds import over_seeds
from firstpath.papers.claims import falling, ordering
from firstpath.papers.jobs import Job, Outcome, Workshop
from firstpath.papers.trajectory.scene import RECTANGLE, SAMPLES, load_run, simulate_walk, walk
from firstpath.papers.trajectory.trials import after_split, score, train_default, without_routes


@pytest.fixture(scope="module")
def offices():
    return simulate_offices(1, packets=10)


def test_the_walk_and_its_split():
    path = walk(RECTANGLE, SAMPLES)
    assert path[0].tolist() == [0, 2]
    np.testing.assert_allclose(np.abs(np.diff(path, axis=0)).sum(axis=1), 0.12)
    three, five = (simulate_walk(RECTANGLE, 40, anchors, 0) for anchors in (3, 5))
    np.testing.assert_array_equal(five.ranges.range[five.ranges.anchor < 3], three.ranges.range)
    assert np.unique(after_split(three).ranges.time).tolist() == (np.arange(30, 40) / 10).tolist()


def test_routes_flatter_the_default_on_laps_that_it_has_seen():
    hall = simulate_walk(RECTANGLE, SAMPLES, 3, 0)
    model = train_default(hall, ("routes",), 0)
    remembering, plain = (score(after_split(hall), one).settings["error"] for one in (model, without_routes(model)))
    assert remembering < 0.9 * plain


def test_the_offices_have_the_shape_of_table_1(offices):
    ranges = offices.ranges
    for code, tag in enumerate(ranges.tags):
        links = np.unique(ranges.anchor[ranges.tag == code])
        obstructed = sum(ranges.nlos[ranges.anchor == link].mean() > 0.5 for link in links)
        assert (len(links) - obstructed, obstructed) == LINKS[tag]
    distances = np.linalg.norm(offices.spots[ranges.tag] - offices.site.positions[ranges.anchor], axis=1)
    np.testing.assert_allclose(distances, ranges.true_range, atol=1e-4)


def test_every_link_is_tested_once_and_never_split(offices):
    splits = np.array(rotations(offices.link, 0))
    assert ((splits == TEST).sum(axis=0) == 1).all()
    for roles in splits:
        sides = [set(offices.link[side]) for side in (roles == TEST, roles == VALIDATION, roles > VALIDATION)]
        assert list(map(len, sides)) == [34, 34, 102]


def test_radios_that_range_each_other_share_a_link(offices):
    pairs = {"tag": np.array([0, 1, 0]), "anchor": np.array([0, 1, 2]), "tags": ("a", "b"), "anchors": ("b", "a", "c")}
    link = replace(offices, ranges=replace(offices.ranges.take(slice(3)), **pairs)).link
    assert link[0] == link[1] != link[2]


@pytest.mark.parametrize("count", [4, 8])
def test_draws_follow_the_papers_rules_and_equations(offices, count):
    ranges, rng = offices.ranges, np.random.default_rng(0)
    usable = rng.random(len(ranges)) < 0.5
    drawn = draw_packets(offices, usable, count, 25, rng)
    assert drawn.shape == (100, count)
    assert usable[drawn].all()
    assert all(len(set(anchors)) == count for anchors in ranges.anchor[drawn])
    assert ranges.nlos[drawn].sum(axis=1).min() >= 2
    assert ranges.nlos[drawn].sum(axis=1).max() == min(count, 6)
    predicted = rng.uniform(0.05, 0.5, len(ranges))
    for rows, missed in zip(drawn, solve(offices, drawn, "wrls", predicted), strict=True):
        anchors, root = offices.site.positions[ranges.anchor[rows], :2], 1 / (ranges.range[rows] * predicted[rows])
        sides = (ranges.range[rows] - predicted[rows]) ** 2 - (anchors**2).sum(axis=1)
        fix = np.linalg.lstsq(np.column_stack([-2 * anchors, np.ones(count)]) * root[:, None], sides * root)[0]
        np.testing.assert_allclose(missed, fix[:2] - offices.spots[ranges.tag[rows[0]], :2], atol=1e-3)


@pytest.mark.parametrize("held_out", ["links", "tags"])
def test_no_packet_meets_a_default_that_was_trained_on_it(offices, held_out, monkeypatch):
    ranges, rng = offices.ranges, np.random.default_rng(0)
    offsets = rng.uniform(0, 1, len(ranges.anchors))
    dataset = replace(offices, ranges=replace(ranges, range=ranges.true_range + offsets[ranges.anchor]))

    class RightOnlyWhenTested:
        def __init__(self, roles):
            self.errors = offsets * np.isin(np.arange(len(offsets)), ranges.anchor[roles == TEST])

        def start(self, site):
            return self

        def predict(self, rounds):
            means = self.errors[rounds.anchor, None]
            return ErrorMixture(np.ones_like(means), means, np.full_like(means, 0.02))

    monkeypatch.setattr(SiteModel, "from_file", RightOnlyWhenTested)
    splits = rotations(dataset.link if held_out == "links" else ranges.tag, 0)
    drawn = draw_packets(dataset, np.ones(len(ranges), bool), 8, 10, rng)
    right, wrong = (np.hypot(*trained_misses(dataset, splits, own, drawn).T) for own in (splits, np.roll(splits, 1, 0)))
    assert right.mean() < 0.3 * wrong.mean()


def test_figures_over_seeds():
    def figures(error, ls, wrls):
        rows = {"ls": ls, "wrls": wrls}
        positions = {name: {"4": {"all": row[0]}, "5": {"all": row[1]}} for name, row in rows.items()}
        return {"range_error": {"network": {"all": error}}, "position_error": positions}

    summary = over_seeds([figures(0.1, (1, 2), (0.5, 0.5)), figures(0.3, (2, 1), (1.5, 0.5))])
    assert summary["range_error"]["network"] == pytest.approx({"mean": 0.2, "sd": 0.02**0.5, "least": 0.1, "most": 0.3})
    assert summary["position_error"]["wrls"]["4"]["mean"] == 1
    assert [summary["gain"]["wrls"][name] for name in ("least", "mean", "most")] == [0.375, 0.5, 0.625]


def test_the_anchors_beside_a_wide_table_name_its_columns(tmp_path):
    run, path = simulate_walk(RECTANGLE, 20, 3, 0), tmp_path / "day.ranges.csv"
    write_anchors(tmp_path / "anchors.csv", replace(run.site, anchors=("door", "desk", "sink")))
    write_truth(tmp_path / "day.truth.csv", run.truth)
    rows = np.column_stack([run.truth.time, run.ranges.range.reshape(20, 3), np.full(20, 3.7)])
    np.savetxt(path, rows, "%.6f", ",", header="time,door,desk,sink,battery", comments="")
    np.testing.assert_allclose(load_run(path).ranges.range, run.ranges.range, atol=1e-5)


def test_a_table_gets_its_labels_from_the_files_beside_it(offices, tmp_path):
    ranges, table = offices.ranges, tmp_path / "day.ranges.csv"
    write_ranges(table, replace(ranges, true_range=None, cir=None, first_path=None))
    with pytest.raises(FirstpathError, match="no column true_range"):
        load_dataset(table)
    with pytest.raises(FirstpathError, match=r"needs anchors\.csv and day\.truth\.csv"):
        load_run(table)
    write_anchors(tmp_path / "anchors.csv", offices.site)
    write_truth(tmp_path / "day.truth.csv", Track(np.zeros(4), np.arange(4), offices.spots, ranges.tags))
    loaded = load_dataset(tmp_path)
    np.testing.assert_allclose(np.sort(loaded.error), np.sort(offices.error), atol=1e-3)
    np.testing.assert_allclose(loaded.spots, offices.spots[[ranges.tags.index(tag) for tag in loaded.ranges.tags]])


def write_ewine(path, tag, anchors, rng):
    """Three packets a link, all under the same device ids, as when one radio is carried about."""
    rows = rng.integers(1, 500, (3 * len(anchors), 1040)).astype(float)
    rows[:, :2], rows[:, 2:4] = tag, np.repeat(anchors, 3, axis=0)
    rows[:, 4] = np.linalg.norm(rows[:, :2] - rows[:, 2:4], axis=1) + 0.25
    rows[:, 5:11], rows[:, 17], rows[:, 24 + 745] = (1, 7, 9, 745, -85, -91), 1000, 9999
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, rows, "%.8g", ",", newline="\r\n", header=",".join(f"c{n}" for n in range(1040)), comments="")


def test_generated_ewine_files(tmp_path):
    rng, paths = np.random.default_rng(0), [tmp_path / f"dataset{n}" / "tag_room0.csv" for n in (1, 2)]
    write_ewine(paths[0], (4, 1), [(9, 9), (0, 2), (3, 5)], rng)
    write_ewine(paths[1], (1, 1), [(0, 2), (6, 6)], rng)
    dataset = load_dataset(tmp_path)
    ranges = dataset.ranges
    assert dataset.spots[:, :2].tolist() == [[4, 1], [1, 1]]
    assert dataset.site.positions[:, :2].tolist() == [[9, 9], [0, 2], [3, 5], [6, 6]]
    assert ranges.anchor[::3].tolist() == [0, 1, 2, 1, 3]
    assert ranges.time[:4].tolist() == [0, 0.1, 0.2, 0]
    np.testing.assert_allclose(dataset.error, 0.25, atol=1e-6)
    assert (ranges.cir.argmax(axis=1) == ranges.first_path).all()
    assert (ranges.rx_power[0], ranges.fp_power[0], ranges.preamble_count[0], ranges.nlos[0]) == (-85, -91, 1000, 1)
    with pytest.raises(FirstpathError, match="at least 5 links"):
        load_dataset(paths[0])
    paths[0].write_bytes(paths[0].read_bytes()[:-900])
    with pytest.raises(FirstpathError, match="not an eWINE"):
        read_ewine(paths)
    paths[0].write_text("time,anchor,range\n0,A,1\n")
    assert not is_ewine(paths[0])


def test_jobs_run_once_and_resume(tmp_path):
    calls = []

    def square(values):
        calls.append(values[0])
        if calls == [1, 2]:
            raise KeyboardInterrupt
        return Outcome("test", arrays={"squares": values**2})

    jobs = {name: Job(square, np.array([value])) for name, value in {"a": 1, "b": 2, "c": 3, "a again": 1}.items()}
    with pytest.raises(KeyboardInterrupt):
        Workshop(tmp_path, 1).run(jobs)
    assert [outcome.arrays["squares"][0] for outcome in Workshop(tmp_path, 1).run(jobs).values()] == [1, 4, 9, 1]
    assert calls == [1, 2, 2, 3]
    (Workshop(tmp_path).store / f"{jobs['c'].digest()}.zip").write_bytes(b"cut short")
    Workshop(tmp_path, 1).run(jobs)
    assert calls == [1, 2, 2, 3, 3]


def test_jobs_spread_over_local_processes(tmp_path):
    def where(number):
        return Outcome("test", {"number": number, "process": os.getpid(), "threads": os.environ["OMP_NUM_THREADS"]})

    outcomes = Workshop(tmp_path, 2).run({str(number): Job(where, number) for number in range(4)}).values()
    assert [outcome.settings["number"] for outcome in outcomes] == [0, 1, 2, 3]
    assert all(
        outcome.settings["process"] != os.getpid() and outcome.settings["threads"] == "1" for outcome in outcomes
    )


def test_claims_can_fail():
    errors = {"a": 0.3, "b": 0.1, "c": 0.2}
    assert ordering("", errors, ["b", "c"]).holds
    assert not ordering("", errors, ["c"]).holds
    assert ordering("", errors, ["c"], ["a"]).measured == "c: 0.200 m, a: 0.300 m"
    assert not falling("", errors).holds
