"""The pieces that need no process."""

import asyncio
import os
import threading
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes
from firstpath.formats.devices.logs import read_log
from firstpath.formats.write import fixes_table, json_lines_bytes, ranges_table
from firstpath.live.addresses import parse_address
from firstpath.live.bulk import read_plain_rows
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer
from firstpath.live.sinks.growing import GrowingTable, Rotation
from firstpath.live.sources.admit import Doorkeeper


def test_a_stuck_sink_is_bounded_and_what_it_loses_is_counted():
    free, written = threading.Event(), []

    class Stuck(Writer):
        capacity = 100

        def write(self, items):
            free.wait()
            written.extend(items)

    async def run():
        sink = Stuck("slow", ledger := Ledger(print))
        for number in range(50):
            sink.send([number] * 10)
        assert sink.backed_up()
        free.set()
        sink.close()
        return ledger.dropped()

    assert asyncio.run(run()) == {"rows for slow": 400}
    assert written == [[number] * 10 for number in range(10)]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("/dev/ttyACM0", "serial:/dev/ttyACM0"),
        ("serial:///dev/ttyUSB1?baud=9600", "serial:/dev/ttyUSB1"),
        ("com3", "serial:com3"),
        ("serial://COM3", "serial:COM3"),
        (r"C:\logs\walk.txt", r"C:\logs\walk.txt"),
        ("udp:127.0.0.1:5005", "udp://127.0.0.1:5005"),
        ("TCP://[::1]:80?listen", "tcp://[::1]:80"),
        ("mqtts://me:p#a?s@s@localhost/a/#?ca=x", "mqtts://localhost:8883/a/#"),
    ],
)
def test_addresses(text, label):
    assert parse_address(text).label == label


@pytest.mark.parametrize(
    "text", ["mqtt://me:secret/x@host/a", "mqtt://me:secret", "mqt://me:secret@host", "mqtt://me:secret@[", "udp://:5"]
)
def test_a_bad_address_is_refused_without_being_quoted(text):
    with pytest.raises(FirstpathError) as error:
        parse_address(text)
    assert "secret" not in str(error.value)


def test_a_batchs_rows_are_those_of_the_fixes_table():
    numbers = np.arange(26.0).reshape(2, 13)
    for missing in (3.5, np.nan):
        numbers[1, 1:4] = missing
        stamp, position, velocity, covariance, residual, _ = np.split(numbers, [1, 4, 7, 11, 12], axis=1)
        tag, anchors, status = np.int32([1, 0]), np.int32([4, 2]), np.uint8([2, 4])
        fixes = Fixes(stamp[:, 0], tag, position, velocity, covariance, anchors, residual[:, 0], status, ("a", "b"))
        assert Batch(fixes).messages == json_lines_bytes(fixes_table(fixes)).splitlines()
        turned = replace(fixes, yaw=numbers[:, 1], floor=np.array(["up", "down"]))
        assert Batch(turned).messages == json_lines_bytes(fixes_table(turned)).splitlines()


ROW = b'{"time": 1.5, "tag": "a b", "anchor": "A", "range": 2, "rx_power": -80}'


@pytest.mark.parametrize("value", [b'"range"', b'"reference": "C", "difference"'])
def test_rows_read_in_bulk_are_those_of_the_parser(value):
    messages = [ROW, ROW.replace(b'"A"', b'"B"') + b"\r\n", b'{"range": 0.5, "anchor": "A", "tag": "c", "time": 2}']
    messages = [message.replace(b'"range"', value) for message in messages]
    bulk, parsed = read_plain_rows(messages), read_log(b"\n".join(messages), "jsonl").ranges
    assert ranges_table(bulk).to_pylist() == ranges_table(parsed).to_pylist()
    assert all(column.dtype == getattr(parsed, name).dtype for name, column in bulk.columns().items())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[(b"1.5", other) for other in (b"1748779201000", b'"12:00:00"', b"null", b"NaN")],
        *[(b'"a b"', other) for other in (b"7", b'" a"', b'""', b'"\\u001b"', b'"e\\u0301"', b'"\xff"')],
        *[(b'"range"', b'"range_mm"'), (b"-80", b"[1]"), (b"-80}", b"-8"), (b"rx_power", b"reference")],
    ],
)
def test_rows_that_need_interpreting_are_left_to_the_parser(old, new):
    assert read_plain_rows([ROW, ROW.replace(old, new)]) is None


@pytest.mark.parametrize(
    ("option", "admitted"),
    [("", "1110100"), ("?allow=any", "1111111"), ("?allow=203.0.113.0/24,10.1.2.3", "0101001")],
)
def test_only_private_networks_are_admitted_by_default(option, admitted):
    hosts = ["127.0.0.1", "10.1.2.3", "fe80::1%eth0", "203.0.113.9", "::ffff:192.168.1.5", "2001:db8::1"]
    hosts.append("::ffff:203.0.113.9")

    async def ask():
        keeper = Doorkeeper(parse_address(f"udp://0.0.0.0:5005{option}"), Ledger(print))
        return "".join(str(int(keeper.admits(host))) for host in hosts)

    assert asyncio.run(ask()) == admitted


def numbers(*values):
    return pa.table({"time": values, "n": values})


def test_a_table_goes_on_without_its_cut_row_and_is_rotated_with_the_day(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("time,n\n1,1\n22,2")
    table = GrowingTable(path, ["time"], Rotation.parse("day", None))
    table.append(numbers(3))
    with pytest.raises(FirstpathError, match="another firstpath"):
        GrowingTable(path, ["time"], Rotation())
    table.close()
    assert path.read_text() == "time,n\n1,1\n3,3\n"
    os.utime(path, (0, time.mktime((2025, 6, 21, 23, 59, 58, 0, 0, -1))))
    table = GrowingTable(path, ["time"], Rotation.parse("day", None))
    table.append(numbers(4))
    table.close()
    assert (tmp_path / "t-20250621-235958.csv").read_text() == "time,n\n1,1\n3,3\n"
    assert path.read_text() == "time,n\n4,4\n"


def test_rotation_by_size_keeps_the_newest_files_and_all_that_are_not_its_own(tmp_path):
    (tmp_path / "t-notes.csv").write_text("mine")
    table = GrowingTable(tmp_path / "t.csv", ["time"], Rotation.parse("0.01 kB", 2))
    for number in range(15):
        table.append(numbers(number))
    table.close()
    kept = [path.read_text().split()[-1] for path in sorted(tmp_path.iterdir())]
    assert kept == ["12,12", "13,13", "mine", "14,14"]
