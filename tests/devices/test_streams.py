"""Streams with the user's names, rows other than ranges, polling, and the Crazyflie's log."""

import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from devices import boards
from devices.boards import BOARDS
from formats.test_naming import NAMED, assert_walk
from formats.test_sensors import links

from firstpath.core.errors import FirstpathError
from firstpath.formats.devices.logs import FORMATS, detect, read_log
from firstpath.formats.devices.named import MILLISECONDS, NamedLines
from firstpath.formats.devices.reyax import ANSWER_WITHIN, ReyaxPoller
from firstpath.formats.devices.rounds import to_recording
from firstpath.formats.options import Naming
from firstpath.formats.read import read_imu, read_ranges


def stream(parser, lines):
    data = "".join(f"{line}\r\n" for line in lines).encode()
    rounds = [part for at in range(0, len(data), 7) for part in parser.feed(data[at : at + 7])]
    return to_recording(rounds, parser.take_samples())


@pytest.mark.parametrize("name", NAMED)
def test_a_stream_gives_what_a_file_does(name):
    lines, options = NAMED[name]
    naming = Naming.of(**{key: value for key, value in options.items() if key not in ("rate", "anchors")})
    parser = NamedLines(options.get("rate"), naming, options.get("anchors", ()))
    assert_walk(stream(parser, lines))
    assert not parser.skipped


def test_json_with_other_keys_and_lines_that_do_not_match():
    parser = NamedLines(None, Naming.of(columns="anchor=a,range_cm=d"))
    assert stream(parser, ['{"a": 7, "d": 250}', '{"a": 7, "d"']).ranges.range.tolist() == [2.5]
    parser = NamedLines(None, Naming.of(pattern="{anchor}: {range}"))
    assert len(stream(parser, ["hello", "A: 1.5", "3.25"]).ranges) == sum(parser.skipped.values()) == 1
    with pytest.raises(FirstpathError, match="name an anchor and a range"):
        NamedLines(None, Naming.of(header="time,anchor"))


def test_live_milliseconds_are_not_taken_for_seconds():
    parser = NamedLines(None, Naming.of(header="time,anchor,range"))
    rounds = [part for step in range(9) for part in parser.feed(b"%d,A,2.5\n" % (4000 + 100 * step), 50 + step / 10)]
    assert (len(rounds), parser.skipped) == (1, {MILLISECONDS: 8})


@pytest.mark.parametrize("parser", [FORMATS["jsonl"], NamedLines])
def test_one_stream_may_hold_every_table(parser):
    rows = [
        {"time": 1, "anchor": "A", "range": 2.5},
        {"time": 1, "anchor": "B", "reference": "C", "difference": 0},
        {"time": 1, "anchor": "B", "reference": "A", "difference_cm": -50},
        {"time": 1.5, "tag": "cart", "ax": 1, "ay": 2, "az": 3, "gx": 4, "gy": 5, "gz": 6},
        {"time": 1.25, "tag": "cart", "speed": 0.5, "yaw_rate": -1},
        {"time": 2, "sender": "T", "receiver": "A", "received": 2**40 - 1},
    ]
    found = stream(parser(), map(json.dumps, rows))
    assert links(found.ranges) == [("A", None, 2.5), ("B", "C", 0), ("B", "A", -0.5)]
    assert (found.imu.tags, *found.imu.time, *found.imu.force[0], *found.imu.rate[0]) == (
        ("cart",),
        1.5,
        1,
        2,
        3,
        4,
        5,
        6,
    )
    assert (*found.odometry.time, *found.odometry.speed, *found.odometry.yaw_rate) == (1.25, 0.5, -1)
    assert (found.arrivals.receivers, found.arrivals.received[0], np.isnan(found.arrivals.sent[0])) == (
        ("A",),
        2**40 - 1,
        True,
    )


def test_a_sensors_lines_are_timed_by_their_arrival():
    parser = NamedLines(None, Naming.of(pattern="v={speed_cms} w={yaw_rate_deg}"))
    assert not parser.feed(b"v=50 w=90\n", 1000.5)
    assert parser.take_samples() == [("odometry", 1000.5, ("0",), (0.5, np.pi / 2))]


def test_polling_goes_round_and_passes_a_silent_peer():
    poller, parser, asked, rounds = ReyaxPoller(["WALL1", "GONE", "WALL2"], 0.0), FORMATS["reyax"](), [], []
    for now in np.arange(0, 0.8, 0.01):
        if request := poller.to_send(now):
            address, length, payload = request.removeprefix(b"AT+ANCHOR_SEND=").removesuffix(b"\r\n").split(b",")
            assert int(length) == len(payload)
            asked.append((address, len(payload), now))
            reply = b"+OK\r\n" + b"+ANCHOR_RCV=%b,7,STATION,312 cm\r\n" % address * (address != b"GONE")
            for part in reply[:20], reply[20:]:
                poller.hear(part, now)
                rounds += parser.feed(part, now)
    assert [request[:2] for request in asked[:4]] == [(b"WALL1", 4), (b"GONE", 4), (b"WALL2", 4), (b"WALL1", 7)]
    assert np.diff([request[2] for request in asked[:4]]) == pytest.approx([0.01, ANSWER_WITHIN, 0.01], abs=0.011)
    assert [(*part.anchors, *part.ranges) for part in rounds[:2]] == [("WALL1", 3.12), ("WALL2", 3.12)]
    with pytest.raises(FirstpathError, match="addresses"):
        ReyaxPoller(["the north wall"], 0.0)


def test_the_makerfabs_sketchs_lines_take_over_from_its_json():
    records = [BOARDS["links"].record(0) + b"\r\n"] + [BOARDS["arduino"].record(step) for step in range(10)]
    parser = FORMATS["makerfabs"]()
    rounds = [part for step, record in enumerate(records * 2) for part in parser.feed(record, 100 + step / 10)]
    assert len({part.time for part in rounds}) == 21
    assert detect(b"".join(records * 2)) == "arduino"


@pytest.mark.parametrize(
    "line",
    [
        "Range: 2.75 m\t RX power: -70.00 dBm\t Sampling: 9.00 Hz",
        "Distance : 2.750000",
        "DIST: 2.75 m",
        "90 ms, 2750 mm, -70 dBm",
    ],
)
def test_single_links(line):
    log = f"{line}\r\n".encode()
    ranges = read_log(log, detect(log), anchor="door").ranges
    assert (ranges.tags, ranges.anchors, ranges.range[0]) == (("0",), ("door",), 2.75)
    assert detect(b"A2 " + log) != "single-link"


def test_trek_clones_without_a_clock_or_a_mask():
    line = "mc 01 000003e8 000007d0 00000000 00000000 {:04x} {:02x} 00000000 t2:0 1f72\n"
    log = "".join(line.format(step, 9 * step % 256) for step in (26, 27, 29, 50)).encode()
    ranges = read_log(log, "trek1000", rate=4).ranges
    assert (ranges.time[::2].tolist(), ranges.range[:2].tolist(), set(ranges.rx_power)) == (
        [0, 0.25, 0.75, 6],
        [1, 2],
        {-80.5},
    )


def test_text_is_not_counted_as_garbled_frames():
    for format in ("bu03", "linktrack", "reyax"):
        parser = FORMATS[format]()
        assert not parser.feed(b"Cart: A1 is 312 cm away\r\nUnknown\r\n" * 9) and not parser.skipped


def test_linktrack_levels_in_every_node_frame():
    for write in boards.linktrack_node5, boards.linktrack_aoa:
        ranges = read_log(write(0, boards.distances(0)), "linktrack").ranges
        assert (ranges.fp_power[0], ranges.rx_power[0]) == (-85.5, -79)


def crazyflie(version, events, records):
    data = struct.pack("<BHH", 0xBC, version, len(events))
    for number, (name, *variables) in enumerate(events):
        data += struct.pack(f"<H{len(name)}sxH", number, name.encode(), len(variables))
        data += b"".join(f"{variable}\0".encode() for variable in variables)
    for number, milliseconds, *values in records:
        layout = "<H" + "IQ"[version - 1] + "".join(variable[-2] for variable in events[number][1:])
        data += struct.pack(layout, number, milliseconds * 1000 ** (version - 1), *values)
    return data + struct.pack("<I", zlib.crc32(data))


@pytest.mark.parametrize("version", [1, 2])
def test_a_crazyflies_events_also_when_the_power_was_cut(tmp_path, version):
    inertial = [f"{sensor}.{axis}(f)" for sensor in ("acc", "gyro") for axis in "xyz"]
    events = [
        ("estTDOA", "idA(B)", "idB(B)", "distanceDiff(f)"),
        ("estDistance", "id(B)", "distance(f)"),
        ("fixedFrequency", *inertial),
    ]
    log = crazyflie(version, events, [(1, 500, 3, 2.5), (2, 510, 0, 0, 1, 0, 0, 90), (0, 520, 7, 3, -0.5)])
    (path := tmp_path / "log00").write_bytes(log)
    found = read_ranges(path)
    assert (links(found.ranges), found.ranges.time.tolist()) == ([("3", None, 2.5), ("3", "7", -0.5)], [0.5, 0.52])
    for imu in found.imu, read_imu(path):
        assert (imu.time[0], imu.force[0, 2], imu.rate[0, 2]) == pytest.approx((0.51, 9.81, np.pi / 2))
    path.write_bytes(log[:-6])
    assert (len(read_ranges(path).ranges), len(read_ranges(path).skipped), len(found.skipped)) == (1, 1, 0)


def test_a_crazyflies_sampled_ranges_count_once(tmp_path):
    events, samples = (
        [("fixedFrequency", "ranging.distance0(f)", "ranging.distance5(f)")],
        [(0, 2), (1.5, 2), (1.5, 2.25)],
    )
    (tmp_path / "log").write_bytes(crazyflie(2, events, [(0, 10 * row, *pair) for row, pair in enumerate(samples)]))
    assert read_ranges(tmp_path / "log").ranges.range.tolist() == [2, 1.5, 2.25]


def test_the_real_crazyflie_log(real_data):
    found, folder = read_ranges(real_data / "logs" / "crazyflie-log05.bin"), real_data / "bitcraze-still"
    table = read_ranges(folder / "still.tdoa.csv").ranges
    assert [link[:2] for link in links(found.ranges)] == [link[:2] for link in links(table)]
    np.testing.assert_allclose(
        [found.ranges.range, found.ranges.time - found.ranges.time[0]],
        [table.range, table.time - table.time[0]],
        atol=1e-4,
    )
    means = pd.read_csv(folder / "still.imu.csv").mean()
    np.testing.assert_allclose([*found.imu.force.mean(axis=0), *found.imu.rate.mean(axis=0)], means["ax":], atol=2e-3)
