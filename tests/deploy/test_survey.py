from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import minimize

from firstpath.calibrate.bias import USUAL_SLOPE, parameters_at
from firstpath.calibrate.bundle import adjust
from firstpath.calibrate.positions import restart
from firstpath.calibrate.spots import gather_spots
from firstpath.core.errors import FirstpathError
from firstpath.core.types import Ranges, Site
from firstpath.deploy.survey import survey
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.formats.write import write_ranges
from firstpath.statespace.errors import LONG_TAIL, SHORT_TAIL

TRUE = np.array([[0, 0, 2.6], [9, 0.3, 2.2], [9.4, 7, 2.8], [4, 7.5, 2.0], [-0.5, 6.6, 2.5], [4.5, -0.4, 2.9]])
SITE = Site(tuple("ABCDEF"), TRUE)
HEIGHTS = replace(SITE, positions=TRUE * [np.nan, np.nan, 1])


def shape_errors(found, true):
    """Horizontal distances after the best rigid alignment, mirroring allowed."""
    found, true = (points[:, :2] - points[:, :2].mean(axis=0) for points in (found, true))
    return np.linalg.norm(found @ orthogonal_procrustes(found, true)[0] - true, axis=1)


def rough(site, seed=0):
    turns = np.random.default_rng(seed).uniform(0, 2 * np.pi, len(site.anchors))
    return replace(site, positions=site.positions + 0.5 * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns]))


def measure(steps, rng, noise):
    distance = np.linalg.norm(steps, axis=1)
    return distance + USUAL_SLOPE * (steps[:, 2] / distance) ** 2 + rng.normal(0, noise, len(steps))


def walk(reach=(3.8, 3.0), in_turn=False, offset=0.0, count=6000, tag="T"):
    anchor, rng = np.arange(count) % 6, np.random.default_rng(0)
    time = np.arange(count) * 0.1 if in_turn else np.arange(count) // 6 * 0.2
    path = np.column_stack([4.5 + reach[0] * np.sin(time / 4), 3.5 + reach[1] * np.sin(time / 2.9), 0 * time + 1])
    distance = measure(path - TRUE[anchor], rng, 0.04) + offset + (rng.random(count) < 0.03) * rng.exponential(1, count)
    return Ranges(time, 0 * anchor, anchor, distance, (tag,), SITE.anchors)


def between(positions=TRUE, pairs=None):
    first, second = np.array(pairs or list(combinations(range(len(positions)), 2))).T
    distance = measure(positions[first] - positions[second], np.random.default_rng(0), 0.02)
    return pd.DataFrame(
        {"tag": [chr(65 + i) for i in first], "anchor": [chr(65 + i) for i in second], "range": distance}
    )


def test_the_adjustment_finds_the_minimum_that_scipy_does():
    ranges = walk(count=600).take(np.arange(600) // 6 % 12 == 0)
    spots = gather_spots(ranges, np.tile([4.0, 3, 1], (len(ranges), 1)), np.ones(len(ranges)), 99)
    start = parameters_at(rough(SITE).positions)
    deviations = np.zeros_like(start)
    deviations[:-1, :2] = 0.5
    fit = adjust(restart(spots, start, 0.3).spots, start, (start, deviations), 0.3, 200)

    def cost(values):
        anchors, tags = np.column_stack([values[:12].reshape(6, 2), TRUE[:, 2]]), values[12:].reshape(-1, 2)
        steps = np.column_stack([tags, np.ones(len(tags))])[spots.owners()] - anchors[spots.sightings["anchor"]]
        residuals = spots.sightings["range"] - measure(steps, np.random.default_rng(0), 0)
        tails = np.where(residuals > 0, LONG_TAIL, SHORT_TAIL)
        return tails / 2 @ np.log1p(residuals**2 / tails / 0.09) + 2 * np.sum((anchors - start[:-1, :3]) ** 2)

    best = minimize(cost, np.append(start[:-1, :2], fit.spots.position[:, :2]))
    assert fit.cost == pytest.approx(best.fun, abs=0.01)
    np.testing.assert_allclose(fit.parameters[:-1, :2].ravel(), best.x[:12], atol=0.02)


@pytest.mark.parametrize("options", [{}, {"in_turn": True}, {"offset": 0.25}, {"tag": "A"}])
def test_a_walk_mends_rough_coordinates_and_keeps_their_frame(options):
    shift = np.array([690_000, 5_300_000, 0])
    start = rough(replace(SITE, positions=TRUE + shift))
    result = survey(walk(**options), start, height=1.0)
    errors = shape_errors(result.site.positions, TRUE)
    assert errors.mean() < 0.06
    assert (errors < 2 * np.hypot(*result.deviations[:, :2].T)).all()
    assert result.offset == pytest.approx(options.get("offset", 0), abs=0.06)
    np.testing.assert_allclose(result.site.positions.mean(axis=0), start.positions.mean(axis=0), atol=0.05, rtol=0)
    assert len(result.notes) == 1


def test_a_walk_alone_gives_a_stated_frame_and_heights():
    result = survey(walk(), height=1.0)
    found = result.site.positions
    assert shape_errors(found, TRUE).mean() < 0.08
    assert (np.abs(found[:, 2] - TRUE[:, 2]) < 2.5 * result.deviations[:, 2]).all()
    assert (np.abs(found[0, :2]).max(), abs(found[1, 1]) < 1e-9, found[2, 1] > 0) == (0, True, True)
    assert "A at the origin, B along +x from it and C towards +y" in result.notes[0]
    assert "above from below" in result.notes[1]


def test_ranges_between_anchors_with_measured_heights():
    table = between()
    table.loc[2, "range"] += 1.5
    result = survey(table, HEIGHTS)
    assert shape_errors(result.site.positions, TRUE).mean() < 0.06
    np.testing.assert_array_equal(result.site.positions[:, 2], TRUE[:, 2])
    assert "between A and D is off by +1." in result.notes[-1]


def test_heights_in_one_plane_are_not_guessed():
    result = survey(between(TRUE * [1, 1, 0]))
    assert (result.site.anchors, result.site.has_heights) == (SITE.anchors, False)
    assert shape_errors(result.site.positions, TRUE).mean() < 0.06
    assert "heights are not determined" in result.notes[1]


@pytest.mark.parametrize("links", [[(0, 5)], [(0, 5), (2, 5)]])
def test_an_anchor_with_too_few_ranges_is_left_out_or_stays_rough(links):
    table = between(pairs=[*combinations(range(5), 2), *links])
    result = survey(table, HEIGHTS)
    assert result.site.anchors == tuple("ABCDE")
    assert "left out F" in result.notes[-1]
    assert np.linalg.norm(survey(table, rough(SITE)).site.positions[5] - TRUE[5]) < 0.9


def test_fixed_anchors_stay_and_both_kinds_of_range_combine():
    start = rough(SITE)
    start.positions[:2] = TRUE[:2]
    short = read_ranges(walk(reach=(0.8, 0.8)))
    alone, both = (
        survey(data, start, height=1.0, fixed=["A", "B"]) for data in (short, [short, read_ranges(between())])
    )
    np.testing.assert_array_equal(both.site.positions[:2], TRUE[:2])
    np.testing.assert_allclose(both.site.positions, TRUE, atol=0.1)
    assert not both.deviations[:2].any()
    assert both.deviations.mean() < 0.7 * alone.deviations.mean()


def test_swapped_rough_coordinates_are_mended_and_named():
    start = rough(SITE)
    start.positions[[0, 2], :2] = start.positions[[2, 0], :2]
    result = survey(walk(), start, height=1.0)
    assert np.abs(result.site.positions - TRUE).max() < 0.6
    assert "put A, C far from the rough coordinates" in result.notes[-1]


@pytest.mark.parametrize("reach", [(0, 0), (3.8, 0)])
def test_standing_still_or_walking_a_line_determines_too_little(reach):
    with pytest.raises(FirstpathError, match="do not determine"):
        survey(walk(reach), HEIGHTS, height=1.0)


@pytest.mark.parametrize("places", [2, 3])
def test_a_few_standing_tags_do_not_pass_for_a_survey(places):
    ranges, spots = walk(), np.array([[2.0, 2, 1], [7, 3, 1], [4, 5.5, 1]])
    tag = np.arange(len(ranges)) // 6 % places
    distance = measure(spots[tag] - TRUE[ranges.anchor], np.random.default_rng(0), 0.04)
    result = survey(replace(ranges, tag=tag, tags=tuple("xyz"[:places]), range=distance), rough(SITE), height=1.0)
    assert (shape_errors(result.site.positions, TRUE) < 2 * np.hypot(*result.deviations[:, :2].T)).all()


def test_a_large_site_where_each_anchor_hears_only_its_neighbours():
    grid = np.indices((10, 6)).reshape(2, -1).T * 8.0 + np.random.default_rng(0).uniform(-2, 2, (60, 2))
    true = np.column_stack([grid, np.zeros(60)])
    first, second = np.nonzero(np.triu(np.linalg.norm(true[:, None] - true, axis=2) < 19, 1))
    distance = measure(true[first] - true[second], np.random.default_rng(0), 0.03)
    assert shape_errors(survey({"tag": first, "anchor": second, "range": distance}).site.positions, true).mean() < 0.1


def test_the_command_writes_an_ordinary_anchors_file(cli, refused, tmp_path):
    write_ranges(tmp_path / "walk.csv", walk())
    between().assign(range=lambda table: table["range"] * 1000).to_csv(tmp_path / "mm.csv")
    (tmp_path / "known.csv").write_text(
        "Anchor;Height\n" + "".join(f"{a};{z}\n" for a, z in zip("ABCDEF", TRUE[:, 2], strict=True))
    )
    arguments = ["survey", "walk.csv", "--anchors", "known.csv", "--height", 1]
    assert "A at the origin" in cli(*arguments, "-o", "anchors.csv", cwd=tmp_path).stderr
    assert (tmp_path / "anchors.csv").read_text().startswith("anchor,x,y,z,sd_x,sd_y,sd_z\nA,0,0,2.6,")
    assert shape_errors(read_anchors(tmp_path / "anchors.csv").positions, TRUE).mean() < 0.06
    assert "also an input" in refused(*arguments, "-o", "known.csv", cwd=tmp_path)
    assert "cannot be fixed" in refused(*arguments, "--fixed", "A", cwd=tmp_path)
    assert "--units" in refused("survey", "mm.csv", cwd=tmp_path)


@pytest.mark.parametrize(
    ("run", "height"),
    [("inrol-env1/filter", None), ("inrol-env1/selfcal", None), ("lias-planar/fast", 0.97), ("lias-planar/mid", 0.97)],
)
def test_real_walks_place_the_anchors_within_15_cm(real_data, run, height):
    site = read_anchors((real_data / run).with_name("anchors.csv"))
    result = survey(real_data / f"{run}.ranges.csv", rough(site), height=height)
    assert shape_errors(result.site.positions, site.positions).mean() < 0.15


@pytest.mark.parametrize("run", ["isas-walk/walk2", "isas-walk/walk1", "starloc-v3/loop-2d_s5", "iului-drone/spin"])
def test_the_deviations_hold_on_small_real_walks_with_few_anchors(real_data, run):
    site = read_anchors((real_data / run).with_name("anchors.csv"))
    results = [survey(real_data / f"{run}.ranges.csv", rough(site, seed)) for seed in range(3)]
    errors = np.array([shape_errors(result.site.positions, site.positions) for result in results])
    stated = np.array([np.hypot(*result.deviations[:, :2].T) for result in results])
    assert errors.mean() < 1.2 * stated.mean()
    assert np.mean(errors < 1.73 * stated) >= 0.9


def test_a_layout_of_another_size_than_the_rough_one_is_noted():
    large = replace(SITE, positions=TRUE * [8, 8, 1])
    notes = [survey(between(large.positions * [scale, scale, 1]), rough(large)).notes for scale in (1, 1.07)]
    assert [any("7% larger" in note for note in found) for found in notes] == [False, True]
