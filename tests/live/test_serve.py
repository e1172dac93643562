"""Replay, recording, files, pipes, UDP and TCP, through the real command."""

import json
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from devices.boards import BOARDS, CORNERS, HEX_IDS, distances, place
from live.harness import free_port, json_round, until
from mcap.reader import make_reader

from firstpath.formats.read import read_anchors, read_fixes, read_ranges
from firstpath.pipeline.locate import locate
from firstpath.simulate.scenario import load_scenario


def assert_same_fixes(served, located):
    def ordered(fixes):
        names = np.array(fixes.tags)[fixes.tag]
        order = np.lexsort((fixes.time, names))
        return fixes.take(order).columns() | {"tag": names[order]}

    served, located = ordered(read_fixes(served)), ordered(located.fixes)
    np.testing.assert_array_equal(served.pop("tag"), located["tag"])
    for name, column in served.items():
        np.testing.assert_allclose(column, located[name], atol=1e-9, err_msg=name)


def test_replay_of_a_real_recording_equals_locate_causal(cli, real_data, tmp_path):
    ranges, anchors = real_data / "isas-walk" / "walk2.ranges.csv", real_data / "isas-walk" / "anchors.csv"
    cli("serve", ranges, "--anchors", anchors, "--speed", 0, "--no-web", "--to", tmp_path / "fixes.parquet")
    assert_same_fixes(tmp_path / "fixes.parquet", locate(ranges, anchors, causal=True))


def test_a_device_log_replays_at_its_pace_with_no_anchors_file(serve, tmp_path):
    log = tmp_path / "walk.log"
    log.write_bytes(BOARDS["les"].log(41))
    service = serve(log, "--speed", 4, "--height", 1, "--to", "stdout:jsonl", stdout=subprocess.PIPE)
    arrivals = [(time.monotonic(), json.loads(line)) for line in service.process.stdout]
    service.stop(None)
    assert arrivals[-1][0] - arrivals[0][0] > 0.5  # of the second that it takes
    located = locate(log, height=1, causal=True).fixes
    np.testing.assert_allclose([[fix[axis] for axis in "xyz"] for _, fix in arrivals], located.position, atol=1e-9)


def test_two_walks_of_one_tag_are_not_mixed(refused, tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(BOARDS["les"].log())
    assert "at the same times" in refused("serve", tmp_path / "a", tmp_path / "b", "--no-web")


def test_a_scenario_loops_with_its_walls(serve):
    service = serve("scenario:office", "--loop", "--speed", 100)
    assert len(service.get("/api/site").json()["walls"]) > 4
    until(lambda: any(fix["time"] > load_scenario("office").duration for fix in service.get("/api/tags").json()))
    service.stop(signal.SIGINT)
    assert "simulated" in service.log
    assert "late" not in service.log.replace("simulated", "")


@pytest.mark.parametrize(("number", "suffix"), [(signal.SIGINT, "csv"), (signal.SIGTERM, "jsonl")])
def test_a_signal_flushes_everything_and_the_recording_gives_the_same_fixes(
    serve_udp, anchors, tmp_path, number, suffix
):
    record, table, packed = tmp_path / f"walk.{suffix}", tmp_path / f"fixes.{suffix}", tmp_path / "fixes.parquet"
    service = serve_udp("--record", record, "--to", table, "--to", packed)
    for step in range(40):
        rows = json_round(step, "=a,b").splitlines()
        service.send(json_round(step, "0040"), b"\n".join(rows[: 3 if step % 7 == 3 else 4]))
    service.await_fixes(80)
    service.send(json_round(38, "0040"), json_round(39, "0040"), b'{"time": 60, "anch', json_round(40, "0040")[:70])
    service.stop(number)
    located = locate(record, anchors, height=1, causal=True)
    assert len(located.fixes) == 81
    assert_same_fixes(table, located)
    assert_same_fixes(packed, located)
    for counted in ("4 late range", "4 repeated", "2 cut or garbled"):
        assert counted in service.log


def test_a_killed_service_loses_no_file_and_the_same_command_goes_on_with_them(serve_udp, tmp_path):
    record, table, packed, bag = (tmp_path / name for name in ("walk.csv", "fixes.jsonl", "f.parquet", "f.mcap"))
    journals, outputs = [f"{packed}.part.csv", f"{bag}.part.csv"], ("--to", table, "--to", packed, "--to", bag)
    service = serve_udp("--record", record, *outputs)
    service.send(*map(json_round, range(20)))
    lines = {record: 81, table: 20} | dict.fromkeys(map(Path, journals), 21)
    until(lambda: all(path.read_bytes().count(b"\n") == count for path, count in lines.items()))
    service.stop(signal.SIGKILL, -signal.SIGKILL)
    assert len(read_fixes(journals[0])) == 20
    for steps in range(20, 30), range(30, 35):
        service = serve_udp("--record", record, *outputs)
        service.send(*map(json_round, steps))
        service.stop()
    times = 50 + np.arange(35) / 10
    np.testing.assert_array_equal(read_ranges(record).ranges.time, times.repeat(4))
    np.testing.assert_array_equal(read_fixes(table).time, times)
    (earlier,), (earlier_bag,) = tmp_path.glob("f-*.parquet"), tmp_path.glob("f-*.mcap")
    np.testing.assert_array_equal([*read_fixes(earlier).time, *read_fixes(packed).time], times)
    with earlier_bag.open("rb") as file:
        assert make_reader(file).get_summary().statistics.message_count == 30
    assert not list(tmp_path.glob("*part*"))


def test_other_files_are_not_added_to(refused, anchors, tmp_path):
    mine = tmp_path / "mine.csv"
    mine.write_text(kept := "time,anchor,range\n0,0040,1")
    for option, cause in ("--record", "another table"), ("--history", "not a database"):
        assert cause in refused("serve", "udp://127.0.0.1:0", "--anchors", anchors, "--no-web", option, mine)
    assert mine.read_text() == kept


def test_a_full_disk_stops_only_its_outputs_loudly_and_they_recover(serve_udp, tmp_path):
    outputs = {"--record": "walk.csv", "--history": "history.db"}
    service = serve_udp(*[word for pair in outputs.items() for word in pair], cwd=tmp_path)
    service.send(json_round(0))
    service.await_fixes(1)
    until((tmp_path / "walk.csv").read_bytes)
    steps = iter(range(1, 10_000))

    def with_room(size, until_failing):
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
        until(lambda: service.send(json_round(next(steps))) or service.problems().keys() - {"ranges"} == until_failing)

    with_room(1000, {*outputs.values()})
    assert "walk.csv: cannot write" in service.log
    with_room(resource.RLIM_INFINITY, set())
    with_room(1000, {*outputs.values()})
    service.await_fixes(next(steps))
    service.stop(code=1)
    assert service.lines[-1].startswith("firstpath: cannot write")
    assert not read_ranges(tmp_path / "walk.csv").skipped


def test_a_closed_pipe_ends_the_service_quietly(serve_udp):
    service = serve_udp("--to", "-", stdout=subprocess.PIPE)
    service.send(json_round(0))
    assert service.process.stdout.readline().startswith(b"time,tag,x,y,z,")
    service.process.stdout.close()
    service.send(json_round(1))
    service.stop(None, code=1)


def test_a_piped_log_is_recorded_with_its_anchors(cli, tmp_path):
    log = BOARDS["lec"].log(60)
    (tmp_path / "log.txt").write_bytes(log)
    (tmp_path / "walk.anchors.csv").write_text("mine")
    with (tmp_path / "log.txt").open() as stdin:
        cli("serve", "-", "--no-web", "--record", "walk.csv", "--to", "fixes.csv", stdin=stdin, cwd=tmp_path)
    assert (tmp_path / "walk.anchors.csv").read_text() == "mine"
    np.testing.assert_array_equal(read_anchors(tmp_path / "walk.anchors-2.csv").positions, CORNERS)
    assert_same_fixes(tmp_path / "fixes.csv", locate(tmp_path / "log.txt", causal=True))
    assert_same_fixes(
        tmp_path / "fixes.csv", locate(tmp_path / "walk.csv", tmp_path / "walk.anchors-2.csv", causal=True)
    )


def test_udp_in_and_out_and_silent_tags_expire(serve_udp, receiver):
    service = serve_udp("--to", f"udp://127.0.0.1:{receiver.getsockname()[1]}", "--expire", 1)
    for step in range(10):
        service.send(json_round(step))
        fix = json.loads(receiver.recv(2000))
    assert (fix["tag"], fix["time"], fix["status"]) == ("cart", 50.9, "ok")
    np.testing.assert_allclose([fix[axis] for axis in "xyz"], place(9), atol=0.15)
    until(lambda: service.get("/api/tags").json() == [])
    assert "no anchor has been heard" in until(service.problems)["ranges"]
    service.send(json_round(0))  # no longer late
    assert json.loads(receiver.recv(2000))["time"] == 50
    service.stop()


def test_one_host_may_send_several_dialects(serve_udp):
    service = serve_udp()
    service.send(b"hello", BOARDS["lec"].record(0), json_round(0), b"\xff\x00", BOARDS["lec"].record(1), json_round(1))
    service.await_fixes(4)
    assert service.status()["skipped"] == {"message without ranges": 1, "cut or garbled record": 2}


def test_datagrams_that_find_no_room_are_counted(serve_udp):
    service = serve_udp()
    service.port("udp")
    service.process.send_signal(signal.SIGSTOP)
    service.send(*[json_round(step).ljust(60_000) for step in range(400)])
    service.process.send_signal(signal.SIGCONT)
    status = until(lambda: (now := service.status())["fixes"] + sum(now["dropped"].values()) == 400 and now)
    assert 0 < status["fixes"] < 400


def test_tcp_from_a_makerfabs_tag_and_to_a_serial_server_that_restarts(serve, anchors):
    port = free_port()
    service = serve("tcp://127.0.0.1:0?listen&tag=esp", f"tcp://127.0.0.1:{port}", "--anchors", anchors, "--height", 1)
    with socket.create_connection(("127.0.0.1", service.port("tcp"))) as page:
        page.sendall(b"POST / HTTP/1.1\r\n\r\n" + json_round(0, "forged"))
    with socket.create_connection(("127.0.0.1", service.port("tcp"))) as tag:
        tag.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n" + BOARDS["links"].log(3))
        service.await_fixes(3)
    service.said("cannot connect")
    assert service.get("/health").status_code == 503
    for step in range(2):
        with socket.create_server(("127.0.0.1", port)) as server, server.accept()[0] as connection:
            connection.sendall(BOARDS["dwm3001_notice"].record(step))
            service.await_fixes(4 + step)
    assert {fix["tag"] for fix in service.get("/api/tags").json()} == {"esp", f"127.0.0.1:{port}"}
    service.stop()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["udp://127.0.0.1:0", "--listen", "0.0.0.0:0"], "token"),
        (["udp://127.0.0.1:0", "--no-web", "--record", "walk.parquet"], ".csv or .jsonl"),
        (["udp://127.0.0.1:0", "--no-web", "--record", "walk.csv", "--to", "ftp://127.0.0.1:1"], "a sink is"),
        (["udp://127.0.0.1:0", "--no-web", "--to", "nmea+udp://127.0.0.1:1"], "--origin"),
        (["udp://127.0.0.1:0?frmat=trek", "--no-web"], "unknown option"),
        (["udp://127.0.0.1:0?allow=office", "--no-web"], "allow takes"),
        (["udp://127.0.0.1:0", "--no-web", "--record", "walk.csv", "--rotate", "often"], "--rotate"),
        (["udp://127.0.0.1:0", "--no-web", "--expire", "0"], "--expire"),
        (["--no-web"], "give a source"),
        (["-", "--no-web", "--to", "fixes.parquet"], "positions but no ranges"),
    ],
)
def test_refusals_leave_no_file(refused, tmp_path, arguments, cause):
    assert cause in refused("serve", *arguments, cwd=tmp_path, input="POS,1.00,2.00,0.50,70\n")
    assert not list(tmp_path.iterdir())


def test_home_made_lines_are_read_by_a_pattern(cli, anchors):
    lines = "".join(
        f"{a}: {round(1000 * m)}\n" for step in range(9) for a, m in zip(HEX_IDS, distances(step), strict=True)
    )
    options = "--pattern", "{anchor}: {range_mm}", "--rate", 10, "--height", 1, "--to", "stdout:jsonl"
    served = cli("serve", "-", "--no-web", "--anchors", anchors, *options, input=lines).stdout.splitlines()
    np.testing.assert_allclose(
        [[json.loads(fix)[axis] for axis in "xyz"] for fix in served], [*map(place, range(9))], atol=0.25
    )
