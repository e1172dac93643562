import numpy as np
import pytest
from devices import boards
from devices.boards import BOARDS
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.formats.devices.logs import FORMATS, detect
from firstpath.formats.devices.parser import GARBLED
from firstpath.formats.devices.rounds import to_ranges

SAMPLES = [(board.format, board.log(4)) for board in BOARDS.values()] + [
    ("decaranging", (boards.decaranging_reception(1.0, 9, taps=20) + boards.decaranging_range(2)).encode() * 2),
    ("arduino-pairs", b"82,1.75\n83,4.10\n82,1.80\n"),
]


def parse(format, chunks):
    parser = FORMATS[format]()
    rounds = [part for chunk in chunks for part in parser.feed(chunk)] + parser.feed(b"", final=True)
    ranges = to_ranges(rounds)
    assert np.isfinite(ranges.time).all()
    assert np.isfinite(ranges.range).all()
    columns = {name: column.tobytes() for name, column in ranges.columns().items()}
    return columns, ranges.tags, ranges.anchors, +parser.skipped, parser.layout.points


@st.composite
def damaged(draw, log):
    log = bytearray(log)
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(log)))
        log[at : at + draw(st.integers(0, 12))] = draw(
            st.binary(max_size=4) | st.sampled_from([b"\n", b"]}", b"1e999"])
        )
    return bytes(log)


@pytest.mark.parametrize(("format", "log"), SAMPLES, ids=[*BOARDS, "decaranging", "pairs"])
@given(data=st.data())
def test_any_split_of_a_damaged_stream_parses_the_same(format, log, data):
    log = data.draw(damaged(log))
    cuts = sorted(data.draw(st.lists(st.integers(0, len(log)), max_size=20)))
    assert parse(format, [log[a:b] for a, b in zip([0, *cuts], [*cuts, len(log)], strict=True)]) == parse(format, [log])


@pytest.mark.parametrize(("format", "log"), SAMPLES, ids=[*BOARDS, "decaranging", "pairs"])
def test_a_byte_at_a_time(format, log):
    assert parse(format, [log[at : at + 1] for at in range(len(log))]) == parse(format, [log])


@given(st.lists(st.binary(max_size=40) | st.sampled_from([log[:90] for _, log in SAMPLES]), max_size=12))
def test_no_bytes_crash_a_parser(pieces):
    assert detect(b"".join(pieces)) in (None, *FORMATS)
    for format in FORMATS:
        assert parse(format, pieces) == parse(format, [b"".join(pieces)])


def test_an_endless_line_is_dropped_and_the_next_is_read():
    parser = FORMATS["dwm1001"]()
    for _ in range(5):
        assert not parser.feed(b"7" * MAX_LINE_BYTES)
    assert len(parser.feed(b"\n" + BOARDS["lec"].record(0))) == 1
    assert parser.skipped == {GARBLED: 1}
