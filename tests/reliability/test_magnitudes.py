"""Coordinates in the millions, Unix times and day-long runs cost no accuracy."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from firstpath.core.types import Ranges
from firstpath.deploy.plan import plan
from firstpath.deploy.survey import survey
from firstpath.evaluate.metrics import evaluate
from firstpath.formats.read import read_anchors, read_fixes, read_ranges, read_truth
from firstpath.formats.write import write_anchors, write_fixes, write_ranges, write_truth

UTM, UNIX = np.array([690_123.456, 5_334_567.891, 0.0]), 1_750_000_000.123


def far(rows):
    moved = {"position": rows.position + UTM} if hasattr(rows, "position") else {}
    return replace(rows, time=rows.time + UNIX, **moved)


def test_plan(walk):
    site = walk[0]
    near, distant = (plan(replace(site, positions=site.positions + shift), suggest=1) for shift in (0, UTM))
    assert distant.shares == near.shares
    assert np.median(distant.in_3d.vertical) == pytest.approx(np.median(near.in_3d.vertical), rel=0.01)
    np.testing.assert_allclose(distant.site.positions - UTM, near.site.positions, atol=0.011)  # mounts are rounded


def test_survey_of_an_hourly_walk_over_a_day(walk):
    site, ranges, _ = walk
    day = Ranges.concatenate([far(replace(ranges, time=ranges.time + 3600 * hour)) for hour in range(25)])
    rough = site.positions + np.random.default_rng(0).normal(0, 0.3, (6, 3)) * [1, 1, 0]
    near = survey(ranges, replace(site, positions=rough), height=1.0).site
    distant = survey(day, replace(site, positions=rough + UTM), height=1.0).site
    np.testing.assert_allclose(distant.positions - UTM, near.positions, atol=0.02)


@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl"])
def test_writers_and_evaluate(walk, tables, tmp_path, kind):
    (site, ranges, truth), fixes = walk, read_fixes(tables / "fixes.csv")
    paths = [tmp_path / f"{name}.{kind}" for name in ("fixes", "truth", "ranges", "anchors")]
    written = far(fixes), far(truth), far(ranges), replace(site, positions=site.positions + UTM)
    for write, path, rows in zip((write_fixes, write_truth, write_ranges, write_anchors), paths, written, strict=True):
        write(path, rows)
    back = read_fixes(paths[0]), read_truth(paths[1]), read_ranges(paths[2]).ranges, read_anchors(paths[3])
    np.testing.assert_array_equal(back[0].time, written[0].time)
    np.testing.assert_array_equal(back[0].position, written[0].position)
    near, distant = evaluate(fixes, truth, ranges, site), evaluate(*back)
    assert astuple(distant.overall.horizontal) == pytest.approx(astuple(near.overall.horizontal), abs=1e-6)
    assert astuple(distant.anchors["A"]) == pytest.approx(astuple(near.anchors["A"]), abs=1e-6)


def test_the_truth_is_interpolated_as_finely_a_day_later(walk, tables):
    truth, fixes = walk[2], read_fixes(tables / "fixes.csv").take(slice(-1))
    fixes = replace(fixes, time=fixes.time + 0.03)
    later = [far(type(rows).concatenate([rows, replace(rows, time=rows.time + 86_400)])) for rows in (fixes, truth)]
    assert evaluate(*later).overall.horizontal.mean == pytest.approx(
        evaluate(fixes, truth).overall.horizontal.mean, abs=1e-6
    )
