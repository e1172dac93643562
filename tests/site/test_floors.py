"""The shipped two-floor scenario, through the tracker."""

from dataclasses import replace

import numpy as np
import pytest
from crossings import score_events

from firstpath import locate
from firstpath.core.tracks import positions_at
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario, scenario_path
from firstpath.site.events import Watcher

SCENARIO, SITE, UPPER = load_scenario("floors", duration=600.0), scenario_path("floors"), 3.6


@pytest.fixture(scope="module")
def runs():
    return [simulate(SCENARIO, seed) for seed in range(4)]


def true_places(run, fixes):
    return positions_at(run.truth, fixes.time, fixes.tag, fixes.tags)


def on_right_floor(run, fixes):
    return np.mean(fixes.floor == np.where(true_places(run, fixes)[:, 2] > UPPER, "upper", "ground"))


def test_fixes_are_on_the_right_floor_and_crossings_are_prompt_and_real(runs):
    scores = []
    for run in runs:
        fixes = locate(run.ranges, site=SITE, causal=True).fixes
        assert on_right_floor(run, fixes) >= 0.99
        scores.append(score_events(Watcher(SCENARIO.zones).update(fixes), run.truth, SCENARIO.zones, SCENARIO.levels()))
    prompt, crossings, false = np.transpose(scores)
    assert crossings.sum() > 500
    assert np.average(prompt, weights=crossings) >= 0.99
    assert false.mean() < 1


@pytest.mark.parametrize("known", [True, False], ids=["of known height", "in 3D"])
def test_smoothed_tags_are_followed_up_the_stairs(runs, known):
    run = runs[0]
    fixes = (locate(run.ranges, site=SITE) if known else locate(run.ranges, run.site)).fixes
    places = true_places(run, fixes)
    climbing = (places[:, 2] > 2) & (places[:, 2] < 4)
    assert on_right_floor(run, fixes) >= 0.99
    assert climbing.sum() > 500
    assert np.linalg.norm(fixes.position - places, axis=1)[climbing].mean() < 0.3
    if known:
        cart = fixes.position[fixes.tag == fixes.tags.index("cart"), 2]
        assert np.median(cart) == pytest.approx(0.8)
        assert np.abs(cart - 0.8).mean() < 0.05


def test_anchors_at_one_height_on_each_ceiling_tell_the_floors_apart():
    level = [
        one.model_copy(update={"position": (*one.position[:2], 2.9 + UPPER * one.id.startswith("U"))})
        for one in SCENARIO.anchors
    ]
    run = simulate(SCENARIO.model_copy(update={"anchors": tuple(level), "duration": 180.0}), 0)
    assert on_right_floor(run, locate(run.ranges, replace(run.site, floors={}), site=SITE, causal=True).fixes) > 0.985
