import json
import re

import numpy as np
import pytest
from devices import boards
from devices.boards import BOARDS, CORNERS, HEX_IDS, distances

from firstpath.core.errors import FirstpathError
from firstpath.formats.devices.logs import detect, read_log
from firstpath.formats.devices.parser import GARBLED, REPEATED


def read(log, rate=None):
    log = log if isinstance(log, bytes) else log.encode()
    return read_log(log, detect(log), rate)


def rows(ranges):
    return [(ranges.anchors[anchor], value) for anchor, value in zip(ranges.anchor, ranges.range.tolist(), strict=True)]


@pytest.mark.parametrize("name", BOARDS)
def test_each_board_is_recognised_and_read(name):
    board = BOARDS[name]
    assert detect(board.log()) == (None if name == "json_rows" else board.format)  # plain rows are a table
    recording = read_log(board.log(), board.format)
    ranges = recording.ranges
    assert ranges.tags == (board.tag,)
    assert [ranges.anchors[code] for code in ranges.anchor] == board.anchors * 12
    np.testing.assert_allclose(ranges.range, np.ravel([distances(step) for step in range(12)]), atol=board.resolution)
    np.testing.assert_allclose(ranges.time - ranges.time[0], np.repeat(np.arange(12) * board.period, 4), atol=1e-6)
    assert not recording.skipped


@pytest.mark.parametrize("name", ["les", "lec"])
def test_dwm1001_carries_the_site_through_prompts_and_echoes(name):
    banner = f"\x00@\x01\r\n DWM1001 TWR Real Time Location System\r\n\r\ndwm> {name}\r\n\x1b[0mdwm> ".encode()
    recording = read(banner + BOARDS[name].log())
    assert recording.site.anchors == tuple(HEX_IDS)
    np.testing.assert_array_equal(recording.site.positions, CORNERS)
    assert (len(recording.ranges), dict(recording.skipped)) == (48, {})


def test_a_garbled_coordinate_moves_no_anchor_but_a_lasting_change_does():
    lines = [boards.lec(step, distances(step)) for step in range(10)]
    changed = [line.replace("7.00,5.00", "7.00,6.00") for line in lines]
    assert read("".join(lines[:9] + changed[9:])).site.positions[2, 1] == 5.0
    moved = read("".join(lines[:4] + changed[4:]))
    assert moved.site.positions[2, 1] == 6.0
    assert len(moved.ranges) == 36
    assert list(moved.skipped.values()) == [4]


def test_les_and_lec_together_count_once():
    recording = read("".join(form(step, distances(step)) for step in range(5) for form in (boards.les, boards.lec)))
    assert (len(recording.ranges), recording.skipped) == (20, {REPEATED: 5})


@pytest.mark.parametrize("number", [b"1e999", b"NaN", b"9" * 350])
@pytest.mark.parametrize("name", ["dwm3001_json", "mauwb_first", "json_rounds"])
def test_a_number_that_is_not_finite_spoils_only_its_record(name, number):
    board = BOARDS[name]
    recording = read(re.sub(rb"5\.?76", number, board.record(0), count=1) + board.record(1))
    assert (len(recording.ranges), recording.skipped) == (4, {GARBLED: 1})


def test_unconfigured_anchors_give_no_site():
    assert read("AB01[0.00,0.00,0.00]=1.50 AB02[0.00,0.00,0.00]=2.50 \n").site is None


@pytest.mark.parametrize(
    ("prefix", "start"),
    [
        ("[2025-06-01 12:00:{:06.3f}] ", 1748779200),
        ("2025-06-01T14:00:{:06.3f}+02:00\t", 1748779200),
        ("12:00:{:06.3f} -> ", 43200),
        ("1:00:{:06.3f} PM ", 46800),
        ("17487792{:06.3f},", 1748779200),
        ("[{:.3f}] ", 0),
    ],
)
@pytest.mark.parametrize("name", ["les", "lec", "arduino", "links", "mauwb_first", "dwm3001_json", "dwm3001_notice"])
def test_a_loggers_prefix_gives_the_time(name, prefix, start):
    seconds = [1.0, 1.25, 2.0, 2.125]
    lines = [
        prefix.format(second) + line + "\n"
        for step, second in enumerate(seconds)
        for line in BOARDS[name].record(step).decode().splitlines()
    ]
    np.testing.assert_allclose(read("".join(lines)).ranges.time - start, np.repeat(seconds, 4), atol=1e-6)


def test_stamps_pass_midnight_and_whole_seconds_are_spread():
    stamps = ["23:59:59"] * 3 + ["00:00:00"] * 2
    log = "".join(f"{stamp} {boards.les(step, distances(step))}" for step, stamp in enumerate(stamps))
    np.testing.assert_allclose(read(log).ranges.time[::4] - 86399, [0, 0.1, 0.2, 1, 1.1], atol=1e-6)


def test_a_first_line_that_lost_its_stamp_does_not_start_time_at_zero():
    log = boards.lec(0, distances(0)) + "".join(f"174877920{s}.5 {boards.lec(s, distances(s))}" for s in (1, 2))
    assert read(log).ranges.time.min() == 1748779201.5


def test_the_device_clock_gives_the_steps_and_the_logger_the_start():
    log = "".join(f"1748779200.5{step} {boards.trek_clone(step, distances(step))}" for step in range(3))
    np.testing.assert_allclose(read(log).ranges.time[::4] - 1748779200, [0.5, 0.6, 0.7], atol=1e-6)


def test_the_rate_times_a_log_and_lost_rounds_leave_a_gap():
    board = BOARDS["mauwb_first"]
    log = b"".join(board.record(step) for step in (3, 4, 8))  # the sequence number wraps in between
    np.testing.assert_allclose(read(log, rate=4).ranges.time[::4], [0, 0.25, 1.25])
    with pytest.raises(FirstpathError, match="rate"):
        read(log, rate=0)


@pytest.mark.parametrize("name", ["mauwb_third", "dwm3001_json", "dwm3001_notice", "trek_clone", "linktrack_tag"])
def test_repeats_are_dropped_and_counted(name):
    board = BOARDS[name]
    recording = read(b"".join(board.record(step) for step in (0, 0, 1, 2, 1, 3, 3)))
    np.testing.assert_array_equal(recording.ranges.time, read(board.log(4)).ranges.time)
    assert recording.skipped == {REPEATED: 3}


@pytest.mark.parametrize("name", ["trek", "trek_clone", "linktrack_node3", "dwm3001_json", "mauwb_third"])
def test_a_restart_does_not_turn_time_back(name):
    board = BOARDS[name]
    times = read(b"".join(board.record(step) for step in [*range(100, 110), *range(4, 10)])).ranges.time[::4]
    assert len(times) == 16
    assert np.all(np.diff(times) > 0)
    assert np.diff(times).max() < 20


@pytest.mark.parametrize("ending", [b"\r\n", b""])
@pytest.mark.parametrize("name", BOARDS)
def test_a_record_cut_anywhere_is_never_misread(name, ending):
    board = BOARDS[name]
    whole = set(rows(read_log(board.log(4), board.format).ranges))
    counted = 0
    for length in range(1, len(board.record(1)), 1 + len(board.record(1)) // 250):
        log = board.record(0) + board.record(1)[:length] + ending + board.record(2) + board.record(3)
        recording = read_log(log, board.format)
        assert set(rows(recording.ranges)) <= whole, log
        assert recording.ranges.tags == (board.tag,), log
        assert len(recording.ranges) >= (12 if ending else 8), log
        counted += recording.skipped[GARBLED]
    assert counted or not ending


def test_arduino_as_users_edit_it():
    log = (
        "ranging init; 1 device added ! ->  short:7D\n"
        "from: 7d,  Range: 2.125m  RX power: -70.10 dBm 48211\n"
        "From: 0x1F4 Range: -0.25 m\n"
        "delete inactive device: 1F4\n"
        "from: 7D\t Range: 212.00 m\t RX power: -91.00 dBm\n"
    )
    ranges = read(log).ranges
    assert rows(ranges) == [("7D", 2.125), ("1F4", -0.25), ("7D", 212.0)]
    np.testing.assert_array_equal(ranges.time, [0, 0, 0.1])
    np.testing.assert_array_equal(ranges.rx_power, [-70.1, np.nan, -91])


def test_bare_pairs_are_read_only_when_asked():
    log = b"82,1.75\n83,4.10\n82,1.80\n"
    assert detect(log) is None
    assert rows(read_log(log, "arduino-pairs").ranges) == [("82", 1.75), ("83", 4.1), ("82", 1.8)]


def test_links_over_tcp_and_as_python_prints_them():
    log = (
        'GET / HTTP/1.1\r\nHost: x\r\n\r\n{"links":[]}{"links":[{"A":"9C","R":"0.0"},{"A":"9D","R":"1.5"}]}'
        "{'links': [{'A': '9C', 'R': '2.2'}]}\n[{'A': '9C', 'R': '2.3'}]\n"
    )
    ranges = read(log).ranges
    assert rows(ranges) == [("9D", 1.5), ("9C", 2.2), ("9C", 2.3)]
    assert ranges.time.tolist() == [1, 2, 3]


def test_mauwb_needs_both_the_mask_and_a_range_and_keeps_tags_apart():
    line = "AT+RANGE=tid:{},mask:16,seq:7,range:(100,0,250,0,475,0,0,0),ancid:(1,2,0,-1,44,-1,-1,-1)\n"
    ranges = read(line.format(1) + line.format(2)).ranges
    assert rows(ranges) == [("0", 2.5), ("44", 4.75)] * 2
    assert ranges.tags == ("1", "2")


def test_dwm3001_records_joined_on_one_line():
    log = BOARDS["dwm3001_notice"].log(3).replace(b"\r", b"").replace(b"\n", b"")
    ranges = read(b'ok\nSESSION_STATUS_NTF: {state="ACTIVE"}\n' + log).ranges
    assert len(ranges) == 12
    assert set(ranges.rx_power) == {-66.5}


def test_trek_masks_signs_and_clones():
    stock = "mc 05 000003e8 000007d0 ffffff9c 00000000 0001 01 00000010 t2:0\n"
    assert rows(read(stock).ranges) == [("0", 1.0), ("2", -0.1)]
    wide = "mc 9f 000003e8 ffffffff 00000000 00000000  00000bb8 ffffffff ffffffff 00000fa0 0001 {:02x} 0 a2:0\n"
    ranges = read(wide.format(1) + wide.format(3)).ranges
    assert rows(ranges)[:3] == [("0", 1.0), ("4", 3.0), ("7", 4.0)]
    assert ranges.time[-1] == 0.2


def test_a_clone_whose_clock_turns_out_to_be_hexadecimal():
    line = "mc 01 000003e8 00000000 00000000 00000000 0001 {:02x} {:08x} t2:0 7a10\n"
    log = "".join(line.format(step, 0x123456 + 100 * step) for step in range(9))
    np.testing.assert_allclose(np.diff(read(log).ranges.time), 0.1)


def test_a_log_of_uncorrected_rounds_alone():
    log = b"".join(line for line in BOARDS["trek"].log().splitlines(keepends=True) if line.startswith(b"mr"))
    assert read(log).ranges.range[-1] == pytest.approx(distances(11)[-1] - 0.1)


def test_linktrack_finds_frames_among_noise_and_reads_an_anchors_view():
    good = BOARDS["linktrack_node3"]
    flipped = bytearray(good.record(1))
    flipped[24] ^= 1
    recording = read(b"\x55\x00\x55\x05" + good.record(0) + flipped + good.record(2))
    assert recording.ranges.time[::4].tolist() == [5.0, 5.2]
    assert (recording.ranges.fp_power[0], recording.ranges.rx_power[0]) == (-85.5, -79)
    assert recording.skipped == {GARBLED: 2}
    at_anchor = read(boards.linktrack_node3(0, [1.5, 2.5], role=1)).ranges
    assert (at_anchor.tags, at_anchor.anchors) == (("0", "1"), ("6",))


def test_decaranging_takes_the_final_message_and_survives_failures():
    reception, result = boards.decaranging_reception, boards.decaranging_range
    failed = "RX E\x00 WInd(0735)\r\nAccum Len 1016\r\n" + "9, 9\r\n" * 1016
    log = result(9) + reception(16.4, 1) + reception(16.9, 100) + result(3) + failed
    recording = read(log + reception(0.7, 200) + result(4) + reception(1.7, 300, taps=1015) + result(5))
    ranges = recording.ranges
    assert ranges.range.tolist() == [3, 4, 5]
    np.testing.assert_allclose(np.diff(ranges.time), [1.0074, 1.0], atol=1e-4)
    np.testing.assert_array_equal(ranges.cir[:, 40:42], [[10, 500], [10, 1000], [np.nan, np.nan]])
    np.testing.assert_array_equal(ranges.first_path, [40.25, 40.25, np.nan])
    assert sum(recording.skipped.values()) == 2


def test_json_times_restart_but_one_stray_row_shifts_nothing():
    times = [50, 51, 20, 52, None, 1, 2, 3, 4]
    log = (
        "".join(f'[{{"time": {json.dumps(time)}, "ranges": {{"A": 2}}}}]\n' for time in times) + '{"ranges": {"A": 2}}'
    )
    recording = read(log)
    assert recording.ranges.time[:3].tolist() == [50, 51, 52]
    assert recording.ranges.time[-1] - recording.ranges.time[-2] == pytest.approx(1)
    assert np.all(np.diff(recording.ranges.time) > 0)
    assert recording.skipped[GARBLED] == 2


def test_json_lines_forms():
    log = (
        b'{"Time": "2025-06-01T12:00:00.5Z", "tag": 7, "anchor": 12, "range_mm": 1500, "note": "x"}\n'
        b'{"time": 1748779200.5, "tag": 7, "anchor": "0040", "range": null}\n'
        b'{"time": 1748779201000, "tag": "7", "anchor": "0040", "range": 2, "cir": [1, 5, 2], "first_path": 0.5}\n'
        b'{"time": 1748779202, "tag": "7", "anchor": "0040", "range": NaN}\n'
        b'{"time": 1748779202, "tag": ["7"], "anchor": "0040", "range": 2}\n'
    )
    recording = read_log(log, "jsonl")
    assert rows(recording.ranges) == [("12", 1.5), ("0040", 2)]
    assert recording.ranges.time.tolist() == [1748779200.5, 1748779201]
    assert recording.ranges.cir[1].tolist() == [1, 5, 2]
    assert sum(recording.skipped.values()) == 3


@pytest.mark.parametrize(
    "line",
    [
        "POS,1.10,2.20,0.90,64",
        "POS,2,44C1,nan,nan,nan,0,x0B",
        "[000020.100 INF] loc_data: 1\n 0) 44C1[1.10,2.20,0.90,64,x0B]",
        'dwm/node/44c1/uplink/location {"position":{"x":1.1,"y":2.2,"z":0.9,"quality":64},"superFrameNumber":5}',
        '[{"tagId":"55","timestamp":12.5,"success":true,"data":{"coordinates":{"x":1100,"y":2200,"z":900}}}]',
        "P= 1.10,2.20,0.05",
    ],
)
def test_positions_without_ranges_are_refused(line):
    with pytest.raises(FirstpathError, match="positions but no ranges"):
        read(f"{line}\n" * 5)


@pytest.mark.parametrize("line", ["DIST,44C1,3.25,-81", "AT+RANGE=3,1.5,2.5", "mc 0f 0000beef 12 t0:0"])
def test_a_foreign_layout_is_refused(line):
    with pytest.raises(FirstpathError, match="unknown dialect"):
        read(f"{line}\n" * 5)


@pytest.mark.parametrize(
    "table",
    [
        b"time,anchor,range\n0.1,0040,3.25\n",
        b"time,tag,anchor,range\n" + b"1,DIST,0,3.25\n" * 9,
        b"time,tag,A,B,C,D\n" + b"1,POS,1.0,2.0,3.0,4.0\n" * 9,
        b"time,tag,A,B\n" + b"1,DIST,1.0,2.0\n" * 9,
        b'Walk 3\n\nTime;Anchor;Range;raw\n0;A;1.5;"from: 7D Range: 1.50 m"\n',
        b"anchor,x,y,z\nPOS,1,2,3\nmc 0f,1,2,3\n",
        b'{"time":1,"anchor":"A","range":2.5,"quality":3}\n',
        b'{"anchor":"A","x":2.5,"y":1}\n',
        b'{"time":1,"A":2.5,"R":3.5,"links":2}\n' * 3,
        b"PAR1" + BOARDS["lec"].log(),
        np.random.default_rng(0).bytes(60_000),
        b"",
    ],
    ids=range(12),
)
def test_tables_and_other_files_are_not_device_logs(table):
    assert detect(table) is None
