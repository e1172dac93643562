"""Bodies, sensors, TDoA, floors and the tracker's other options, through the service."""

import csv
import io
import json
import math
import socket

import numpy as np
import pytest
from devices.boards import CORNERS, HEX_IDS
from live.harness import free_port, json_round, round_at, stroll, until, write_site_file
from pymavlink.dialects.v20 import common
from walks import assert_same, misses, site_at

from firstpath import locate, read_fixes, read_imu, read_odometry, read_ranges
from firstpath.formats.write import (
    arrivals_table,
    imu_table,
    json_lines_bytes,
    ranges_table,
    write_anchors,
    write_arrivals,
    write_bodies,
    write_imu,
    write_odometry,
    write_ranges,
)
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario, scenario_path

SECONDS = 12.0


def shortened(name, **changes):
    return simulate(load_scenario(name, duration=SECONDS, **changes), seed=0)


@pytest.fixture(scope="module")
def robots():
    return shortened("robots")


@pytest.fixture(scope="module")
def factory():
    scenario = load_scenario("factory", duration=SECONDS)
    return simulate(scenario.model_copy(update={"tags": scenario.tags[:1]}), seed=0)


def stream(service, *feeds):
    """Send each feed's rows in tenths of a second. A feed is rows, what makes them bytes, and perhaps a sender."""
    radio, sent = feeds[-1][0], 0
    for start in np.arange(-1, SECONDS + 1, 0.1):
        for rows, to_bytes, *send in feeds:
            if len(part := rows.take((rows.time >= start) & (rows.time < start + 0.1))):
                (send[0] if send else service.send)(to_bytes(part))
                sent += len(part) * (rows is radio)
        until(lambda sent=sent: service.status()["ranges"] >= sent - 1, 120)


def as_json(to_table):
    return lambda rows: json_lines_bytes(to_table(rows))


def yaw_errors(fixes, truth, body):
    own, true = fixes.take(fixes.tag == fixes.tags.index(body)), truth.take(truth.tag == truth.tags.index(body))
    turns = own.yaw - np.interp(own.time, true.time, np.unwrap(true.yaw))
    return np.degrees(np.abs(np.angle(np.exp(1j * turns))))[own.time > SECONDS / 2]


def test_files_of_a_robot_play_as_locate_takes_them(cli, robots, tmp_path):
    tables = {name: tmp_path / f"{name}.csv" for name in ("anchors", "body", "imu", "odometry")}
    writers = write_anchors, write_bodies, write_imu, write_odometry
    for write, path, rows in zip(
        writers, tables.values(), (robots.site, robots.bodies, robots.imu, robots.odometry), strict=True
    ):
        write(path, rows)
    write_ranges(tmp_path / "ranges.csv", robots.ranges)
    options = [part for name, path in tables.items() for part in (f"--{name}", path)]
    cli("serve", tmp_path / "ranges.csv", *options, "--speed", 0, "--no-web", "--to", tmp_path / "fixes.csv")
    served, logged = read_fixes(tmp_path / "fixes.csv"), locate(tmp_path / "ranges.csv", **tables, causal=True).fixes
    assert_same(served, logged, 1e-6)
    np.testing.assert_allclose(served.yaw, logged.yaw, atol=1e-6)


def test_live_samples_give_heading_and_bridge_a_gap_and_are_recorded(serve, robots, tmp_path):
    port, site = free_port(), scenario_path("robots")
    sensor = "--odometry", f"tcp://127.0.0.1:{port}?listen", "--columns", "odometry:speed=v"
    outputs = "--to", tmp_path / "fixes.csv", "--record", tmp_path / "run.csv"
    service = serve("udp://127.0.0.1:0", "--site", site, *sensor, *outputs)
    heard = robots.ranges.take((robots.ranges.time < 8) | (robots.ranges.time > 10))
    service.port("tcp")
    with socket.create_connection(("127.0.0.1", port)) as wheels:
        wheels.sendall(b"time,tag,v,yaw_rate\n")

        def lines(rows):
            return "".join(map("{},rover,{},{}\n".format, rows.time, rows.speed, rows.yaw_rate)).encode()

        feeds = (robots.odometry, lines, wheels.sendall), (robots.imu, as_json(imu_table))
        stream(service, *feeds, (heard, as_json(ranges_table)))
    service.stop()
    fixes = read_fixes(tmp_path / "fixes.csv")
    assert set(fixes.tags) == {"rover", "drone"}
    assert yaw_errors(fixes, robots.truth, "rover").mean() < 6
    bridged = fixes.take((fixes.time > 8.5) & (fixes.time < 10) & (fixes.tag == fixes.tags.index("rover")))
    assert len(bridged) >= 12
    assert misses(bridged, robots.truth).max() < 0.4
    np.testing.assert_allclose(read_imu(tmp_path / "run.imu.csv").force, robots.imu.force, atol=1e-4)
    np.testing.assert_allclose(read_odometry(tmp_path / "run.odometry.csv").speed, robots.odometry.speed)


def test_a_bodys_heading_reaches_mavlink_beside_a_plain_tag(serve_udp, receiver, tmp_path):
    (tmp_path / "body.csv").write_text("body,tag,x,y,z\ncart,front,1.5,0,0\ncart,back,-1.5,0,0\n")
    sink = f"mavlink+udp://127.0.0.1:{receiver.getsockname()[1]}?tag=cart"
    service = serve_udp("--body", tmp_path / "body.csv", "--to", sink, "--bearing", 30)
    parser, step = common.MAVLink(None), 0
    for step in range(30):  # it faces +y
        service.send(round_at(step / 10, 3, 4, "front") + round_at(step / 10, 3, 1, "back"))
    service.await_fixes(30)
    service.send(round_at(3, 1, 1, "badge"))
    service.await_fixes(31)
    tags = {fix["tag"]: fix for fix in service.get("/api/tags").json()}
    assert (tags["cart"]["yaw"], tags["badge"]["yaw"]) == (pytest.approx(math.pi / 2, abs=0.1), None)

    def headed():
        nonlocal step
        step += 1
        service.send(round_at(step / 10, 3, 4, "front") + round_at(step / 10, 3, 1, "back"))
        return [m for m in parser.parse_buffer(receiver.recv(1000)) if "POSITION" in m.get_type() and m.yaw]

    assert until(headed)[0].yaw == pytest.approx(math.radians(30), abs=0.1)


def test_samples_of_no_one_are_named_and_the_radio_carries_on(serve_udp):
    service = serve_udp()
    service.send(*stroll(0, [2, 2], "one"), *stroll(0, [4, 4], "other"))
    service.await_fixes(4)
    service.send(b'{"time": 0.2, "speed": 0, "yaw_rate": 0}')
    assert "needs a tag column" in until(lambda: service.problems().get("the odometry"))
    service.send(*stroll(0.2, [2], "one"))
    service.await_fixes(5)


@pytest.mark.parametrize("raw", [False, True], ids=["differences", "arrivals"])
def test_live_tdoa_is_located_and_recorded(serve, factory, tmp_path, raw):
    site, rows = scenario_path("factory"), factory.arrivals if raw else factory.ranges
    service = serve("udp://127.0.0.1:0", "--site", site, "--to", tmp_path / "f.csv", "--record", tmp_path / "run.csv")
    stream(service, (rows, as_json(arrivals_table if raw else ranges_table)))
    service.stop()
    served = read_fixes(tmp_path / "f.csv")
    logged = locate(tmp_path / ("run.arrivals.csv" if raw else "run.csv"), site=site, causal=True).fixes
    assert len(served) == pytest.approx(len(logged), rel=0.02)
    assert np.nanmedian(misses(served, factory.truth)) < min(0.3, 1.1 * np.nanmedian(misses(logged, factory.truth)))
    assert ("sync error" in service.log) == raw


def test_a_file_of_arrivals_plays_as_locate_takes_it(cli, factory, tmp_path):
    write_arrivals(log := tmp_path / "arrivals.csv", factory.arrivals)
    site = scenario_path("factory")
    said = cli("serve", log, "--site", site, "--speed", 0, "--no-web", "--to", tmp_path / "fixes.csv").stderr
    assert_same(read_fixes(tmp_path / "fixes.csv"), locate(log, site=site, causal=True).fixes, 1e-6)
    assert "sync error" in said


def test_served_fixes_carry_their_floor(cli):
    sinks = "--to", "stdout:jsonl", "--speed", 0, "--no-web"
    fixes = list(map(json.loads, cli("serve", "scenario:floors", *sinks).stdout.splitlines()))
    floors = {tag: {fix["floor"] for fix in fixes if fix["tag"] == tag} for tag in ("cart", "courier")}
    assert floors == {"cart": {"ground"}, "courier": {"ground", "upper"}}


@pytest.mark.parametrize("side", [-1, 1])
def test_inside_and_the_output_rate_from_options_or_the_site_file(cli, tmp_path, side):
    wall = site_at((0, 0, 1), (4, 0, 1), (9, 0, 1))
    write_anchors(tmp_path / "wall.csv", wall)
    metres = dict(zip(wall.anchors, np.linalg.norm(wall.positions - (3, 2, 1), axis=1).tolist(), strict=True))
    lines = "".join(json.dumps({"time": 0.03 + step / 2, "ranges": metres}) + "\n" for step in range(11))
    keys = 'anchors = "wall.csv"\n[serve]\ninside = [4, -1]\noutput_rate = 4\nsources = "-"\nto = "-"\nno_web = true'
    (tmp_path / "site.toml").write_text(keys)
    options, rate = (("--inside", "4,1", "--output-rate", 10), 10) if side > 0 else ((), 4)
    served = cli("serve", "--site", tmp_path / "site.toml", "--height", 1, *options, input=lines).stdout
    rows = np.array([[float(row[name]) for name in ("time", "y")] for row in csv.DictReader(io.StringIO(served))])
    np.testing.assert_allclose(rows[:, 0], np.arange(1, 5 * rate + 1) / rate)
    np.testing.assert_allclose(rows[:, 1], 2 * side, atol=0.15)


def test_an_edited_output_rate_is_taken_without_a_restart(serve, tmp_path):
    service = serve("--site", write_site_file(tmp_path))
    service.said("Map")
    write_site_file(tmp_path, "output_rate = 50")
    assert "restart" not in service.said("read again.*")[0]
    service.send(*stroll(0, [2] * 11))
    service.await_fixes(51)


def test_hex_ids_are_spelt_as_in_the_anchors_file_live_and_in_replay(serve_udp, cli, anchors, tmp_path):
    theirs = [f"0x{name.lower().lstrip('0')}" for name in HEX_IDS]
    service = serve_udp("--record", tmp_path / "run.csv")
    service.send(*(json_round(step, ids=theirs) for step in range(3)))
    service.await_fixes(3)
    assert [link["anchor"] for link in service.get("/api/tags/cart").json()["links"]] == list(HEX_IDS)
    service.stop()
    assert read_ranges(tmp_path / "run.csv").ranges.anchors == tuple(theirs)
    played = cli("serve", tmp_path / "run.csv", "--anchors", anchors, "--height", 1, "--no-web", "--to", "-").stdout
    assert [row["anchors"] for row in csv.DictReader(io.StringIO(played))] == [str(len(CORNERS))] * 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("udp://127.0.0.1:0 --imu anchors.csv", "give its address"),
        ("run.jsonl --imu udp://127.0.0.1:0?units=cm", "is for ranges"),
        ("udp://127.0.0.1:0 --output-rate 0", "--output-rate"),
        ("udp://127.0.0.1:0 --inside 4", "--inside"),
        ("udp://127.0.0.1:0 --body anchors.csv", "anchors.csv"),
        ("run.jsonl --odometry late.csv", "same clock"),
        ("run.jsonl --odometry run.odometry.csv --record run.csv", "also an input"),
    ],
)
def test_refusals(cli, anchors, tmp_path, options, words):
    (tmp_path / "run.jsonl").write_bytes(json_round(0) + json_round(1))
    (tmp_path / "late.csv").write_text("time,speed,yaw_rate\n900,0,0\n901,0,0\n")
    (tmp_path / "run.odometry.csv").write_text("time,speed,yaw_rate\n50,0,0\n51,0,0\n")
    done = cli("serve", *options.split(), "--anchors", anchors, "--no-web", check=False, cwd=tmp_path)
    assert (done.returncode, words in done.stderr.splitlines()[0]) == (1, True), done.stderr
