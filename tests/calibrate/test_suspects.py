from dataclasses import replace

import numpy as np
import pytest

from firstpath.core.types import Ranges, Site
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.formats.write import write_anchors, write_ranges
from firstpath.pipeline.locate import locate
from firstpath.pipeline.tracker import Tracker

TRUE = np.array([[0, 0, 2.6], [9, 0, 2.2], [9, 7, 2.8], [4, 7, 0.5], [0, 7, 2.5], [5, 0, 0.4], [0, 3, 2], [9, 4, 2]])
SITE = Site(tuple("ABCDEFGH"), TRUE)
HEIGHTS = {"lias": 0.97, "labyrinth": 0.0, "ronet": 0.0, "hanyang": 1.0, "ghent": 1.5, "kolakowski": 0.0}


def walk(site=SITE, size=1.0, seconds=60):
    rng = np.random.default_rng(0)
    time, anchor = (index.ravel() for index in np.indices((10 * seconds, len(site.anchors))))
    time = time / 10
    path = np.column_stack([4.5 + 3.5 * size * np.sin(time / 4), 3.5 + 3 * size * np.sin(time / 2.9), 0 * time + 1])
    distance = np.linalg.norm(path - site.positions[anchor], axis=1) + rng.normal(0.1, 0.05, len(time))
    return Ranges(time, 0 * anchor, anchor, distance, ("T",), site.anchors)


def moved(site, index, step):
    positions = site.positions.copy()
    positions[index] += step
    return replace(site, positions=positions)


def swapped(site, first, second):
    step = site.positions[second] - site.positions[first]
    return moved(moved(site, first, step), second, -step)


def accused(ranges, site, height=1.0):
    return sorted(suspect.anchors for suspect in locate(ranges, site, height=height, causal=True).summary.suspects)


@pytest.mark.parametrize("height", [1.0, None])
@pytest.mark.parametrize(
    ("site", "expected"),
    [
        (SITE, []),
        (moved(SITE, 2, [-0.7, -0.7, 0]), [("C",)]),
        (moved(SITE, 1, [81, 0, 0]), [("B",)]),
        (moved(SITE, 4, [0, -14, 0]), [("E",)]),
        (swapped(SITE, 0, 2), [("A", "C")]),
        (swapped(SITE, 2, 7), [("C", "H")]),
        (moved(moved(SITE, 0, [1.5, 0, 0]), 3, [0, 2, 0]), [("A",), ("D",)]),
    ],
)
def test_wrong_coordinates_are_named(site, expected, height):
    assert accused(walk(), site, height) == expected


def test_a_bad_link_is_not_blamed_on_the_coordinates():
    ranges, rng = walk(), np.random.default_rng(0)
    behind_a_wall = 0.5 + 0.4 * np.sin(ranges.time * 2) + rng.exponential(0.3, len(ranges))
    for error in (behind_a_wall, rng.uniform(0, 200, len(ranges)), -4500):
        assert accused(replace(ranges, range=ranges.range + (ranges.anchor == 2) * error), SITE) == []


def test_no_one_is_accused_when_the_others_cannot_tell():
    assert accused(walk(size=0.0), moved(SITE, 2, [-0.7, -0.7, 0])) == []
    three = Site(SITE.anchors[:3], TRUE[:3])
    assert accused(walk(three), moved(three, 2, [1, 0, 0])) == []


def test_the_command_and_the_stream_say_where_the_anchor_is(cli, tmp_path):
    ranges, wrong = walk(), moved(SITE, 2, [0, 2, 0])
    write_ranges(tmp_path / "walk.csv", ranges)
    write_anchors(tmp_path / "anchors.csv", wrong)
    said = cli("locate", "walk.csv", "--anchors", "anchors.csv", "--height", 1, cwd=tmp_path).stderr
    assert "anchor C looks misplaced by 2.0 m: its ranges fit (9.0, 7.0, " in said
    tracker = Tracker(wrong, height=1.0)
    for start in range(0, len(ranges), 80):
        tracker.update(ranges.take(slice(start, start + 80)))
    assert [suspect.anchors for suspect in tracker.summary().suspects] == [("C",)]


@pytest.mark.parametrize(("run", "height"), [("inrol-env1/filter", None), ("lias-planar/fast", 0.97)])
@pytest.mark.parametrize("index", [0, 3, 6])
def test_faults_at_real_sites_are_named(real_data, run, height, index):
    site, ranges = (
        read_anchors((real_data / run).with_name("anchors.csv")),
        read_ranges(real_data / f"{run}.ranges.csv"),
    )
    assert accused(ranges, moved(site, index, [np.cos(index), np.sin(index), 0]), height) == [(site.anchors[index],)]
    assert accused(ranges, swapped(site, index, 7), height) == [(site.anchors[index], site.anchors[7])]


def test_no_anchor_is_accused_on_the_untouched_recordings(real_data):
    paths = [path for path in sorted(real_data.glob("*/*.ranges.*")) if path.with_name("anchors.csv").exists()]
    assert paths
    for path in paths:
        height = HEIGHTS.get(path.parent.name.split("-")[0])
        summary = locate(path, path.with_name("anchors.csv"), height=height).summary
        assert (summary.suspects, summary.cause) == ((), None), path
