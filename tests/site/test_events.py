import csv
from dataclasses import replace

import numpy as np
import pytest
from crossings import score_events
from walks import HALL, HEIGHT, laps, measure

from firstpath import Fixes, Status, locate
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario
from firstpath.site.events import Watcher, open_events
from firstpath.site.schema import Zone
from firstpath.site.tags import known_heights


def box(name, left, right, floor=None):
    return Zone(id=name, points=[(left, -50), (right, -50), (right, 50), (left, 50)], floor=floor)


def along(time, x, deviations=(0.05, 0.05), tag="T", **columns):
    """Fixes on the x axis."""
    time = np.asarray(time, float)
    x, zeros = np.broadcast_to(np.asarray(x, float), time.shape), np.zeros(len(time))
    covariance = np.tile([deviations[0] ** 2, 0, deviations[1] ** 2, 0], (len(time), 1))
    motion = np.column_stack([x, zeros, zeros]), np.zeros((len(time), 3)), covariance
    codes = zeros.astype(np.int32)
    return replace(Fixes(time, codes, *motion, codes + 4, zeros, zeros.astype(np.uint8), (tag,)), **columns)


def told(events):
    return [f"{event.event} {event.zone}".strip() for event in events]


def test_crossings_in_the_warehouse_are_prompt_and_real_however_the_fixes_are_cut():
    scenario = load_scenario("warehouse").model_copy(update={"duration": 300.0})
    run = simulate(scenario, seed=1)
    fixes = locate(run.ranges, run.site, height=known_heights(scenario.tags), causal=True).fixes
    events = Watcher(scenario.zones).update(fixes)
    prompt, crossings, false = score_events(events, run.truth, scenario.zones)
    assert crossings > 90
    assert prompt >= 0.97
    assert false == 0
    watcher = Watcher(scenario.zones)
    assert [e for at in range(0, len(fixes), 997) for e in watcher.update(fixes.take(slice(at, at + 997)))] == events


def test_a_tag_that_rests_on_a_border_for_an_hour_does_not_flicker():
    time = np.arange(36_000) / 10
    fixes = locate(measure(time, laps(0 * time), noise=0.1)[0], HALL, height=HEIGHT, causal=True).fixes
    border = float(np.median(fixes.position[:, 0]))
    assert np.count_nonzero(np.diff(fixes.position[:, 0] > border)) > 100
    assert len(Watcher([box("z", border, 30)]).update(fixes)) <= 2  # found, and perhaps one entry


@pytest.mark.parametrize(
    ("deviations", "entered"), [((0.05, 3.0), 0.1), ((0.2, 0.05), 5.1), ((0.4, 0.05), None)], ids=str
)
def test_only_the_uncertainty_across_the_border_counts(deviations, entered):
    events = Watcher([box("z", 0, 9)]).update(along(np.arange(100) / 10, 0.5, deviations))
    assert [event.time for event in events if event.zone] == ([pytest.approx(entered)] if entered else [])


def test_one_wild_fix_or_an_ambiguous_spell_changes_nothing():
    time = np.arange(50) / 10
    status = np.where(time > 3, Status.AMBIGUOUS, Status.OK).astype(np.uint8)
    fixes = along(time, np.where((time == 1) | (time > 3), -5, 5), status=status)
    assert told(Watcher([box("z", 0, 9)]).update(fixes)) == ["found", "enter z"]


def test_a_zone_belongs_to_its_floor_and_leaving_comes_before_entering():
    time = np.arange(40) / 10
    zones = [box("attic", 0, 9, "upper"), box("cellar", 0, 9, "ground"), box("shaft", 4, 6)]
    events = Watcher(zones).update(along(time, 5, floor=np.where(time < 2, "ground", "upper")))
    assert told(events) == ["found", "enter cellar", "enter shaft", "leave cellar", "enter attic"]


def test_silent_tags_are_lost_but_slow_ones_only_once():
    quick, slow = along([0, 1, 2, 50, 51], 5, tag="quick"), along(np.arange(0, 121, 20), -5, tag="slow")
    fixes = Fixes.concatenate([quick, slow])
    events = Watcher([box("z", 0, 9)]).update(fixes.take(np.argsort(fixes.time, kind="stable")))
    by_tag = {tag: [(e.time, e.event) for e in events if e.tag == tag] for tag in ("quick", "slow")}
    assert by_tag["quick"] == [(0, "found"), (1, "enter"), (17, "lost"), (50, "found"), (66, "lost")]
    assert by_tag["slow"] == [(0, "found"), (15, "lost"), (20, "found")]


def test_live_silence_is_measured_by_the_services_clock():
    watcher = Watcher([box("z", 0, 9)])
    watcher.update(along([7, 8], 5, tag="booted"), now=100.0)
    assert told(watcher.update(along([1.7e9], -5, tag="unix"), now=110.0)) == ["found"]
    assert watcher.counts() == {"z": 1}
    assert watcher.check_silence(116.0) == [(23.0, "booted", "lost", "")]
    watcher.forget_absent()
    assert (watcher.counts(), watcher.zones_of("booted")) == ({"z": 0}, ["z"])


def test_zones_change_under_a_tag():
    watcher = Watcher([box("gone", 0, 9), box("kept", 0, 9)])
    watcher.update(along([0, 1], 5))
    assert told(watcher.set_zones([box("kept", 1, 8), box("new", 4, 6)])) == ["leave gone"]
    assert told(watcher.update(along([2, 3], 5))) == ["enter new"]


@pytest.mark.parametrize("zones", [[], [box("=1+1", 0, 9)]])
def test_the_events_table(tmp_path, zones):
    with open_events(tmp_path / "events.csv", zones) as events:
        events.write(along([0], np.nan))
        events.write(along([1, 2], 5))
    with (tmp_path / "events.csv").open() as file:
        rows = list(csv.reader(file))
    assert (
        rows
        == [["time", "tag", "event", "zone"], ["1", "T", "found", ""], ["2", "T", "enter", "'=1+1"]][: len(zones) + 2]
    )
