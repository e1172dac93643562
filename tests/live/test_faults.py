"""Streams as real sites send them: late, oddly stamped, with failure codes, and from too many boards."""

import json
import re
import resource
import socket
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from devices import boards
from live.harness import Terminal, json_round, json_rows, round_at, until, write_site
from stamped import ROOM, slow_rounds, walker
from walks import HEIGHT, misses, walk

from firstpath import Ranges, Status
from firstpath.formats.read import read_fixes, read_ranges
from firstpath.formats.write import write_anchors


@pytest.fixture
def serve_room(serve, tmp_path):
    write_anchors(tmp_path / "room.csv", ROOM)
    outputs = "--record", "ranges.csv", "--to", "fixes.csv"
    return serve("udp://127.0.0.1:0", "--anchors", "room.csv", "--height", HEIGHT, *outputs, cwd=tmp_path)


def play(service, ranges, arrival):
    """Send the rows that arrive together as one datagram, at that time. The tag `untimed` states no times."""
    service.port("udp")
    rows, start = np.array(json_rows(ranges), object), time.monotonic()
    for moment in np.unique(arrival):
        time.sleep(max(start + moment - time.monotonic(), 0))
        service.send(re.sub(rb'"time": [^,]*, (?="tag": "untimed")', b"", b"\n".join(rows[arrival == moment])))


def fixes_of(folder, tag):
    fixes = read_fixes(folder / "fixes.csv")
    return fixes.take(fixes.tag == fixes.tags.index(tag))


def test_late_ranges_are_used_and_a_wrong_stamp_costs_one_record(serve_room, tmp_path):
    ranges, _ = walk(5, site=ROOM)
    time_, late, after = ranges.time, ranges.anchor >= 2, ranges.time > 2.45
    cases = {
        "late": (time_, time_ + 0.04 * late),
        "skewed": (time_ + 0.15 * late, time_),
        "future": (time_ + 3600 * (time_ == 2.5), time_),
        "untimed": (time_, np.floor(time_) + 0.95),
        "stepped": (time_ - 3600 * after, time_),
    }
    parts = [replace(ranges, time=1.75e9 + stamps, tags=(tag,)) for tag, (stamps, _) in cases.items()]
    play(serve_room, Ranges.concatenate(parts), np.concatenate([arrival for _, arrival in cases.values()]))
    serve_room.stop()
    assert (tmp_path / "ranges.csv").read_bytes().count(b"\n") == 1 + len(cases) * len(ranges)
    assert np.mean(fixes_of(tmp_path, "late").anchors == 4) > 0.8
    skewed = fixes_of(tmp_path, "skewed")
    assert len(skewed) > 85  # of 100: each pair of anchors has its own time
    assert np.mean(skewed.status == Status.OK) > 0.7
    bursts = fixes_of(tmp_path, "untimed")
    assert (len(bursts), np.median(np.diff(bursts.time))) == (50, pytest.approx(0.1, abs=0.02))
    for tag in "future", "stepped":
        expected = np.delete(np.arange(50) / 10, 25)
        np.testing.assert_allclose(fixes_of(tmp_path, tag).time - 1.75e9, expected, atol=0.01)


def test_bursts_whole_seconds_and_near_stamps_are_repaired(serve_room, tmp_path):
    for stamping in "whole seconds", "one stamp a round":
        ranges, truth = walker(stamping, seconds=20)
        together = np.arange(len(ranges)) // (4 if stamping == "whole seconds" else 40)
        play(serve_room, replace(ranges, tags=(stamping,)), together / together[-1])
    slow, slow_truth = slow_rounds(40)
    play(serve_room, slow, np.arange(len(slow)) // 4 / 50)
    serve_room.stop()
    for stamping in "whole seconds", "one stamp a round":
        settled = fixes_of(tmp_path, stamping).take(slice(-170, None))
        assert np.abs(settled.time - truth.time[30:]).max() < 0.08
        assert np.hypot(*(settled.position - truth.position[30:])[:, :2].T).mean() < 0.06
    fixes = fixes_of(tmp_path, "T")
    assert (len(fixes), set(fixes.status)) == (40, {Status.OK})
    assert misses(fixes, slow_truth).mean() < 0.07


def test_failure_codes_and_clock_steps_on_a_boards_stream(serve, tmp_path):
    anchors = write_site(tmp_path / "anchors.csv", boards.SLOTS)
    with Terminal(tmp_path / "board") as board:
        service = serve(f"serial:{board.link}", "--anchors", anchors, "--height", 1, "--to", tmp_path / "fixes.csv")
        service.said("connected")
        for step in range(30):
            tick = 80_000 if step == 8 else 1000 + step if step < 18 else step - 18  # a garbled clock, then a restart
            metres = [655.35] * 4 if step in (0, 1, 24) else boards.distances(step)
            board.write(boards.trek_clone(tick, metres).encode())
            time.sleep(0.1)
        service.await_fixes(26)
        service.stop()
    fixes = read_fixes(tmp_path / "fixes.csv")
    assert len(fixes) == 26
    assert (np.diff(fixes.time) > 0).all()
    assert np.ptp(fixes.time) < 10
    np.testing.assert_allclose(fixes.position[-1], boards.place(29), atol=0.3)
    assert "3 failed range" in service.log


def test_no_input_stops_it_and_its_advice_on_units_can_be_followed(serve, anchors):
    service = serve("udp://127.0.0.1:0", "udp://127.0.0.1:0?units=cm", "--anchors", anchors, "--height", 1)
    in_metres, in_centimetres = map(int, service.said(r"(?s)udp://127.0.0.1:(\d+).*udp://127.0.0.1:(\d+)").groups())
    rounds = [round_at(step / 10, 0, 0, "cm", [100 * m for m in boards.distances(step)]) for step in range(20)]
    with socket.socket(type=socket.SOCK_DGRAM) as board:
        board.sendto(b"".join(rounds), ("127.0.0.1", in_metres))
        assert "--units cm" in until(lambda: service.problems().get("the unit"))
        board.sendto(b"".join(rounds).replace(b'"cm"', b'"right"'), ("127.0.0.1", in_centimetres))
    until(lambda: "the unit" not in service.problems())
    early = [json.loads(row) | {"cir": [1] * 128, "first_path": 745.3} for row in json_round(0, "cir").splitlines()]
    service.send(
        json.dumps(early).encode(), round_at(1e10, 1, 1, "far"), round_at(-5, 0, 0, "odd", [-1e4, 1e4, 1e-9, 3])
    )
    service.await_fixes(43)
    fixes = {fix["tag"]: fix for fix in service.get("/api/tags").json()}
    for tag, step in ("right", 19), ("cir", 0):
        np.testing.assert_allclose([fixes[tag][axis] for axis in "xyz"], boards.place(step), atol=0.3)
    service.stop()
    assert "misses the first path" in service.log


def test_more_boards_than_it_may_open_files_and_senders_that_are_not_allowed(serve, anchors):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))"
    sources = "tcp://127.0.0.1:0?listen", "udp://127.0.0.1:0?allow=127.0.0.2"
    service = serve(*sources, "--anchors", anchors, "--height", 1, prelude=limit)
    with ExitStack() as stack:
        target = "127.0.0.1", service.port("tcp")
        connections = [stack.enter_context(socket.create_connection(target)) for _ in range(1100)]
        until(lambda: sum(service.status()["dropped"].values()) == 1100 - 864)
        assert "ulimit -n" in str(service.problems())
        connections[0].sendall(json_round(0))
        service.await_fixes(1)
    until(lambda: "ulimit -n" not in str(service.problems()))
    service.send(json_round(0, "stranger"))
    service.said("127.0.0.1 is not allowed")
    with socket.socket(type=socket.SOCK_DGRAM) as board:
        board.bind(("127.0.0.2", 0))
        board.sendto(json_round(0, "listed"), ("127.0.0.1", service.port("udp")))
    service.await_fixes(2)
    assert {fix["tag"] for fix in service.get("/api/tags").json()} == {"cart", "listed"}
    service.stop()


def test_a_crowds_datagrams_are_read_in_bulk_with_none_lost(serve_room, tmp_path):
    ranges, truth = walk(1, site=ROOM)
    serve_room.send(b"\n".join(json_rows(ranges)))
    serve_room.await_fixes(10)
    for step in range(10):
        one = b"\n".join(json_rows(ranges.take(slice(4 * step, 4 * step + 4))))
        serve_room.send(*[one.replace(b'"T"', b'"%d"' % tag) for tag in range(100)], *[b"{"] * (step == 5))
        serve_room.await_fixes(110 + 100 * step)
    serve_room.stop()
    assert len(read_ranges(tmp_path / "ranges.csv").ranges) == 101 * len(ranges)
    np.testing.assert_allclose(fixes_of(tmp_path, "77").position, fixes_of(tmp_path, "T").position, atol=1e-6)
    np.testing.assert_allclose(fixes_of(tmp_path, "77").position, truth.position, atol=0.3)
