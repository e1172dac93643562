"""The pieces that need no process."""

import asyncio
import threading
from collections import Counter

import numpy as np
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes
from firstpath.formats.devices.rounds import Round
from firstpath.formats.write import fixes_table, json_lines_bytes
from firstpath.live.addresses import parse_address
from firstpath.live.assemble import HOLD, Assembler
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer


def part(time, anchors, tag="t"):
    return Round(time, tag, list(anchors), [1.0] * len(anchors), whole=False)


def taken(assembler, now):
    return [(piece.time, "".join(piece.anchors)) for piece in assembler.take(now)]


def test_a_round_waits_only_while_more_of_it_may_come():
    assembler = Assembler(Counter())
    assembler.add([part(1, "ab")], 0)
    assembler.add([part(1, "c")], 0.02)
    assert assembler.due() == 0.02 + HOLD
    assert not taken(assembler, 0.04)
    assert taken(assembler, 0.05) == [(1, "ab"), (1, "c")]
    assembler.add([part(2, "abc")], 1)  # as large as any before
    assert taken(assembler, 1) == [(2, "abc")]
    assembler.add([part(3, "ab")], 2)
    assert not taken(assembler, 2)
    assembler.add([part(4, "a")], 2)  # the next has begun
    assert taken(assembler, 2) == [(3, "ab")]
    assembler.site_anchors = frozenset("ab")
    assembler.add([part(4, "b")], 2)
    assert taken(assembler, 2) == [(4, "a"), (4, "b")]


def test_late_and_repeated_rows_are_counted_and_tags_do_not_wait_for_each_other():
    assembler = Assembler(skipped := Counter())
    assembler.add([part(5, "ab"), part(4, "c"), part(5, "a")], 0)
    assembler.add([part(1, "a", tag="u")], 0.02)
    assert taken(assembler, 0.03) == [(5, "ab")]
    assembler.add([part(5, "c")], 0.04)
    assert skipped == {"late range": 2, "repeated record": 1}
    assert assembler.expire(before=1) == ["t"]  # the other's round is still open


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
        time, position, velocity, covariance, residual, _ = np.split(numbers, [1, 4, 7, 11, 12], axis=1)
        tag, anchors, status = np.int32([1, 0]), np.int32([4, 2]), np.uint8([2, 4])
        fixes = Fixes(time[:, 0], tag, position, velocity, covariance, anchors, residual[:, 0], status, ("a", "b"))
        assert Batch(fixes).messages == json_lines_bytes(fixes_table(fixes)).splitlines()
        assert Batch(fixes).rows == fixes_table(fixes).to_pylist()
