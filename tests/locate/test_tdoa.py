"""Differences of distance, and the raw arrivals behind them, through the library and the commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
from rides import differences, during
from scipy.optimize import least_squares
from walks import HALL, HEIGHT, assert_same, laps, measure, misses, save, site_at, walk

from firstpath import FirstpathError, Ranges, Status, Tracker, locate, read_fixes, read_ranges, read_truth
from firstpath.core.types import Fixes, Recording
from firstpath.formats.write import write_anchors, write_arrivals
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import build_scenario

BOTH_WAYS = pytest.mark.parametrize("causal", [True, False], ids=["causal", "smoothed"])
RANGES, TRUTH = walk()
UPLINK = differences(RANGES)
BUNCH = site_at((0, 0, 0.3), (2, 0, 2.2), (2, 2, 0.3), (0, 2, 2.2), (1, 0, 0.8), (1, 2, 1.6))


def downlink(noise=0.05):
    """One pair at a time, each anchor against the one before."""
    time = np.arange(1800) / 60
    ranges, truth = measure(time, laps(time), noise=noise)
    step, table = np.arange(len(time), dtype=np.int32), ranges.range.reshape(len(time), -1)
    anchor, reference = step % 6, (step - 1) % 6
    metres = table[step, anchor] - table[step, reference]
    return Ranges(time, 0 * step, anchor, metres, ("T",), HALL.anchors, reference=reference), truth


def in_ellipse(fixes, truth):
    true = np.column_stack([np.interp(fixes.time, truth.time, axis) for axis in truth.position.T])
    (x, y, _), (xx, xy, yy, _) = (fixes.position - true).T, fixes.covariance.T
    return x * x * yy - 2 * x * y * xy + y * y * xx < 5.991 * (xx * yy - xy * xy)


@BOTH_WAYS
@pytest.mark.parametrize("height", [HEIGHT, None])
@pytest.mark.parametrize(("paired", "truth"), [(UPLINK, TRUTH), downlink()], ids=["uplink", "downlink"])
def test_differences_give_a_track(paired, truth, height, causal):
    fixes = locate(paired, HALL, height=height, causal=causal).fixes
    fixes = fixes.take(fixes.time > 0.5)
    assert misses(fixes, truth).mean() < (0.06 if causal else 0.04)
    assert np.abs(fixes.position[:, 2] - HEIGHT).mean() < 0.2
    assert np.all(fixes.status == Status.OK)
    assert in_ellipse(fixes, truth).mean() > 0.9


def test_two_ranges_and_a_difference_locate_what_neither_can():
    ranges, paired = RANGES.take(np.isin(RANGES.anchor, (1, 3))), UPLINK.take(UPLINK.anchor == 5)
    result = locate(Ranges.concatenate([ranges, paired]), HALL, height=HEIGHT)
    assert np.median(misses(result.fixes, TRUTH)) < 0.1
    assert result.summary.used == 900


@pytest.mark.parametrize("blocked", [0, 3], ids=["the reference", "another"])
def test_an_obstructed_anchor_is_outvoted_at_either_end_of_its_pairs(blocked):
    late = replace(RANGES, range=RANGES.range + 1.5 * ((RANGES.anchor == blocked) & during(RANGES, 10, 20)))
    fixes = locate(differences(late), HALL, height=HEIGHT, causal=True).fixes
    assert misses(fixes.take(during(fixes, 10, 22)), TRUTH).mean() < 0.15


def test_a_late_reference_does_not_send_the_track_elsewhere_with_four_anchors():
    ranges, truth = walk(site=(corners := site_at(*HALL.positions[:4])))
    late = replace(ranges, range=ranges.range + 2.0 * ((ranges.anchor == 0) & (ranges.time % 3 > 2.65)))
    assert misses(locate(differences(late), corners, height=HEIGHT, causal=True).fixes, truth).max() < 0.8


@BOTH_WAYS
def test_a_tag_outside_the_anchors_is_found_and_found_again(causal):
    time = np.arange(300) / 10
    ranges, truth = measure(time, laps(time, 0.4) + np.where(time[:, None] < 15, [10, 1, 0], [-3, -8, 0]))
    fixes = locate(differences(ranges), HALL, height=HEIGHT, causal=causal).fixes
    fixes = fixes.take(during(fixes, 1, 14.9) | (fixes.time > 18))
    assert np.median(misses(fixes, truth)) < 0.25
    assert in_ellipse(fixes, truth).mean() > 0.9


@pytest.mark.parametrize("options", [{"causal": True}, {}, {"method": "mle"}], ids=["causal", "smoothed", "mle"])
@pytest.mark.parametrize("height", [HEIGHT, None])
@pytest.mark.parametrize("distance", [6, 12, 30])
def test_far_from_bunched_anchors_no_fix_is_ok_and_metres_off(distance, height, options):
    time = np.arange(300) / 10
    ranges, truth = measure(time, np.add(laps(time, 0.4), (distance - 5, -1, 0)), BUNCH, seed=distance)
    fixes = locate(differences(ranges), BUNCH, height=height, **options).fixes
    ok = fixes.status == Status.OK
    assert np.mean(ok & (misses(fixes, truth) > 2)) < 0.02
    assert np.mean(ok & ~in_ellipse(fixes, truth)) < 0.1


@pytest.mark.parametrize("height", [HEIGHT, None])
def test_mle_is_the_generalised_least_squares_of_each_round(height):
    fixes = locate(UPLINK.take(slice(50)), HALL, height=height, method="mle", max_age=0).fixes
    whiten = np.linalg.cholesky(np.linalg.inv(np.eye(5) + 1)).T  # the reference's error is in all five

    def misfits(point, measured):
        distance = np.linalg.norm(np.append(point, HEIGHT)[:3] - HALL.positions, axis=1)
        return whiten @ (distance[1:] - distance[0] - measured)

    for fix, true, measured in zip(fixes.position, TRUTH.position, UPLINK.range.reshape(-1, 5), strict=False):
        best = least_squares(misfits, true[: 2 if height else 3], args=(measured,)).x
        np.testing.assert_allclose(fix[: len(best)], best, atol=2e-3)
    assert len(fixes) == 10


def test_solvers_for_ranges_refuse_differences():
    with pytest.raises(FirstpathError, match="use mle or the tracker"):
        locate(UPLINK, HALL, method="llse")


def test_a_stream_gives_the_fixes_of_its_log():
    paired, tracker = downlink()[0].take(slice(240)), Tracker(HALL)
    streamed = Fixes.concatenate([tracker.update(paired.take(slice(row, row + 7))) for row in range(0, 240, 7)])
    assert_same(streamed, locate(paired, HALL, causal=True).fixes, 1e-9)


def test_bad_rows_are_skipped_counted_and_named(cli, tmp_path):
    log, _, anchors = save(tmp_path, UPLINK, TRUTH)
    assert log.read_text().replace('"', "").startswith("time,tag,anchor,reference,difference\n")
    clean = cli("locate", log, "--anchors", anchors).stdout
    with log.open("a") as file:
        file.write("29.91,T,A1,A1,0.2\n29.92,T,A4,A0,9.5\n29.93,T,A4,A0,-9.5\n29.94,T,A2,B7,1\n")
    done = cli("locate", log, "--anchors", anchors)
    assert done.stdout == clean
    for line in (
        "1,504 rows read, 4 skipped",
        "1 difference of an anchor against itself (anchor A1)",
        "2 difference longer than its baseline (anchor A4)",
        "1 reference not in the anchors file (anchor B7)",
    ):
        assert line in done.stderr


def test_convert_takes_differences_under_other_names_and_units(cli, tmp_path):
    (tmp_path / "log.csv").write_text("stamp;to;from;d\n0.1;A1;A0;-152\n0.2;A2;A1;0\n")
    cli(
        "convert",
        tmp_path / "log.csv",
        "--columns",
        "time=stamp,anchor=to,reference=from,difference_cm=d",
        "-o",
        tmp_path / "out.csv",
    )
    ranges = read_ranges(tmp_path / "out.csv").ranges
    assert [ranges.anchors[index] for index in ranges.reference] == ["A0", "A1"]
    assert ranges.range.tolist() == [-1.52, 0.0]


def test_evaluate_gives_each_pairs_residuals(cli, tmp_path):
    log, truth, anchors = save(tmp_path, replace(UPLINK, range=UPLINK.range + 0.2 * (UPLINK.anchor == 2)), TRUTH)
    cli("locate", log, "--anchors", anchors, "-o", tmp_path / "fixes.csv")
    done = cli("evaluate", tmp_path / "fixes.csv", "--truth", truth, "--ranges", log, "--anchors", anchors, "--json")
    figures = json.loads(done.stdout)
    assert figures["overall"]["availability"] == 1
    assert figures["anchors"]["A2 - A0"]["median"] == pytest.approx(0.2, abs=0.02)
    assert figures["anchors"]["A1 - A0"]["median"] == pytest.approx(0.0, abs=0.02)


@pytest.fixture(scope="module", params=["uplink", "downlink"])
def stamped(request):
    """Free-running clocks in the hall, past their first wrap. One anchor restarts."""
    anchors = [{"id": name, "position": at} for name, at in zip(HALL.anchors, HALL.positions.tolist(), strict=True)]
    anchors[3]["restart"] = 12
    tag = {"id": "T", "motion": "vehicle", "height": HEIGHT, "path": laps(np.arange(22))[:, :2].tolist()}
    keys = {"duration": 25, "anchors": anchors, "tags": [tag], "radio": {"mode": request.param}}
    return simulate(build_scenario(keys | {"clocks": {"sync_rate": 10}}))


def from_arrivals(arrivals, run):
    return Recording(run.ranges.take(slice(0)), arrivals=arrivals)


def test_raw_arrivals_give_a_track_and_each_anchors_sync_error(cli, stamped, tmp_path):
    write_arrivals(tmp_path / "arrivals.csv", stamped.arrivals)
    write_anchors(tmp_path / "anchors.csv", stamped.site)
    site = ("--anchors", tmp_path / "anchors.csv", "--height", HEIGHT)
    done = cli("locate", tmp_path / "arrivals.csv", *site, "--causal", "-o", tmp_path / "fixes.csv")
    fixes = read_fixes(tmp_path / "fixes.csv")
    assert fixes.time[0] < 2
    assert np.mean(misses(fixes.take(during(fixes, 3, 24)), stamped.truth)) < 0.25
    header, *rows = (line for line in done.stderr.splitlines() if line.startswith(("anchor ", "A")))
    assert header.endswith("sync error")
    assert [0 < float(row.split()[-2]) < 0.2 for row in rows] == [True] * 6


def test_an_anchor_that_cannot_be_synchronised_is_named(stamped):
    arrivals = stamped.arrivals
    sender, receiver = np.array(arrivals.senders)[arrivals.sender], np.array(arrivals.receivers)[arrivals.receiver]
    cut_off = ((sender == "A4") | (receiver == "A4")) & (sender != "T") & (receiver != "T")
    result = locate(from_arrivals(arrivals.take(~cut_off), stamped), stamped.site, height=HEIGHT)
    assert [anchor.anchor for anchor in result.summary.anchors if anchor.verdict == "unsynchronised"] == ["A4"]
    assert result.summary.skipped["clock not synchronised (anchor A4)"] > 100
    assert np.nanmedian(misses(result.fixes, stamped.truth)) < 0.25


def test_a_stream_of_arrivals_is_located_as_its_log_is(stamped):
    arrivals, tracker = stamped.arrivals.take(stamped.arrivals.time < 6), Tracker(stamped.site, height=HEIGHT)
    blocks = (arrivals.take(slice(row, row + 50)) for row in range(0, len(arrivals), 50))
    streamed = Fixes.concatenate([tracker.update(from_arrivals(block, stamped)) for block in blocks])
    logged = locate(from_arrivals(arrivals, stamped), stamped.site, height=HEIGHT, causal=True).fixes
    streamed, logged = (fixes.take(during(fixes, 3, 5.5)) for fixes in (streamed, logged))
    np.testing.assert_allclose(streamed.position, logged.position, atol=0.02)
    assert len(streamed) >= 24


def test_converted_arrivals_give_the_same_fixes(cli, stamped, tmp_path):
    raw, anchors, converted = (tmp_path / name for name in ("arrivals.csv", "anchors.csv", "arrivals.parquet"))
    write_arrivals(raw, stamped.arrivals)
    write_anchors(anchors, stamped.site)
    cli("convert", raw, "--anchors", anchors, "-o", converted)
    assert_same(*(locate(log, anchors, height=HEIGHT, causal=True).fixes for log in (raw, converted)), 1e-6)


def test_real_stamps_give_a_causal_track(real_data):
    folder = real_data / "ucla-lab"
    fixes = locate(folder / "ped01.arrivals.csv", folder / "anchors.csv", causal=True).fixes
    assert np.nanmean(misses(fixes, read_truth(folder / "ped01.truth.csv"))) <= 0.30
