"""Tables that need the user's names, tables that would be misread, and the containers that they come in."""

import gzip
import json
from collections import Counter
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
import yaml
from devices.boards import BOARDS, CORNERS, distances, place
from formats.test_read import rows_of
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.errors import FirstpathError
from firstpath.core.text import match_ids
from firstpath.formats.read import read_anchors, read_fixes, read_imu, read_ranges, read_truth
from firstpath.formats.tables import decode

IDS = ("K1", "K2", "K3", "K4")
ROUNDS = [(step / 10, distances(step)) for step in range(40)]
LONG = [(time, anchor, metres) for time, ranges in ROUNDS for anchor, metres in zip(IDS, ranges, strict=True)]
WALK = [(time, "0", anchor, metres) for time, anchor, metres in LONG]
PLACES = {name: list(corner) for name, corner in zip(("0010", "1e3", "no", "K4"), CORNERS, strict=True)}


@pytest.fixture
def saved(tmp_path):
    def save(*lines, name="table.csv"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return save


def long(form):
    return [form.format(t=t, ms=round(1000 * t), a=a, m=m, mm=round(1000 * m)) for t, a, m in LONG]


def wide(form):
    return [form.format(*ranges, t=t, ms=round(1000 * t)) for t, ranges in ROUNDS]


NAMED = {
    "other names": (["when,who,r", *long("{t},{a},{m}")], {"columns": "time=when,anchor=WHO,range=r"}),
    "our unit": (["t,anchor,r", *long("{ms},{a},{mm}")], {"columns": {"time_ms": "t", "range_mm": "r"}}),
    "their unit": (["t,anchor,smooth [mm]", *long("{t},{a},{mm}")], {"columns": "range=smooth [mm]"}),
    "a rival": (["t,anchor,range,raw", *long("{t},{a},9,{m}")], {"columns": "range=raw"}),
    "swapped": (["t,tag,anchor,range", *long("{t},{a},0,{m}")], {"columns": "anchor=tag,tag=anchor"}),
    "no tag": (["t,tag,anchor,range", *long("{t},{a},{a},{m}")], {"columns": "tag="}),
    "wide names": (["t,p,q,r,s,u", *wide("{t},{},{},{},{},7")], {"columns": "K1=p,K2=q,K3=r,K4=s"}),
    "header": (["booting", *long("{ms} {a} {mm}")], {"header": "time_ms,anchor,range_mm"}),
    "header with a gap": (wide("x;{};{};{};{}"), {"header": ",K1,K2,K3,K4", "rate": 10}),
    "header over theirs": (["a,b,c", *long("{t},{a},{m}")], {"header": ["time", "anchor", "range"]}),
    "pattern": (["ready", *long("{a}: {mm}, -80")], {"pattern": "{anchor}: {range_mm}, {rx_power}"}),
    "pattern with noise": (long("[{t}]  d( {a} )={m}m q=3"), {"pattern": "[{time}] d({anchor})={range}m"}),
    "pattern after a stamp": (long("00:00:0{t:.3f} -> {a}:{m}"), {"pattern": "{anchor}:{range}", "rate": 3}),
    "pattern that repeats": (wide("K1={}, K2={}, K3={}, K4={}"), {"pattern": "{anchor}={range}"}),
    "wide pattern": (wide("{t}\tn 5 ({},{},{},{})"), {"pattern": r"{time}\t{} ({K1},{K2},{K3},{K4})"}),
    "ROS export": (["%time,field.header.seq,field.id,field.range", *long("{t},7,{a},{m}")], {}),
    "ROS 2 export": (
        [
            "header.stamp.sec,header.stamp.nanosec,anchor,range",
            *[f"{int(t)},{t % 1 * 1e9:.0f},{a},{m}" for t, a, m in LONG],
        ],
        {},
    ),
    "wide with others": (["t,K1,K2,K3,K4,battery,seq", *wide("{t},{},{},{},{},3.7,4")], {"anchors": IDS}),
}


def assert_walk(recording):
    assert [(round(time, 6), *rest) for time, *rest in rows_of(recording)] == WALK
    assert not recording.skipped


@pytest.mark.parametrize("name", NAMED)
def test_the_users_names(saved, name):
    lines, options = NAMED[name]
    assert_walk(read_ranges(saved(*lines), **options))


@pytest.mark.parametrize(
    ("lines", "options", "message", "shown"),
    [
        (wide("{}, {}, {}, {}"), {}, "header is missing: name the 4 columns", "| 5.76 | "),
        (["576,350,350,576"] * 3, {}, "header is missing", "| 576 | 350"),
        (["t,beacon,d_raw", "0,A,1"], {}, "--columns range=d_raw", "| t (time) | beacon (anchor) | d_raw"),
        (["t,door,desk,battery", "0,1,2,3"], {}, "give --anchors if each anchor has a column", "| 0 | 1 | 2 | 3"),
        (["t,K1,K2,K3,volts", "0,1,2,3,4"], {}, "is the column volts an anchor's? Give --anchors", "| 0 | 1"),
        (["t,anchor,reference,dt", "0,A,B,1"], {}, "--columns difference=NAME", "| 0 | A"),
        (["t,sender,receiver,ticks", "0,A,B,1"], {}, "--columns received=NAME", "| 0 | A"),
        (["t,anchor,range", "0,A,1"], {"columns": "rx_power=rsi"}, "names rsi, but there is no such", "| 0 | A"),
        (["t,anchor,range,r", "0,A,1,2"], {"columns": "rnage=r"}, "ours are time", "| 0 | A"),
        (["0,A,1"], {"header": "time,tag,anchor,range"}, "names 4 columns, but no line", "| 0 | A | 1"),
        (["A1 is 3.5 away"], {"pattern": "{anchor}: {range}"}, "no usable rows", "| A1 is 3.5 away"),
        (["hello", "A1=>3.5m"], {}, "--pattern", "| A1=>3.5m"),
    ],
)
def test_a_refusal_shows_the_lines_and_the_option_that_mends_it(saved, lines, options, message, shown):
    with pytest.raises(FirstpathError) as refusal:
        read_ranges(saved(*lines), **options)
    assert message in str(refusal.value) and "\n" not in str(refusal.value)
    assert any(shown in note for note in refusal.value.__notes__)


@pytest.mark.parametrize(
    "header",
    [
        "time,tag," + ",".join(f"anchor_{n},Distance {n} (m),q{n}" for n in range(1, 5)),
        "%time,field.id," + ",".join(f"field.nodes{n}.id,field.nodes{n}.dis,field.nodes{n}.role" for n in range(4)),
    ],
)
def test_several_links_in_a_row(saved, header):
    rows = wide("{t},7,K1,{},1,K2,{},1,K3,{},1,K4,{},1")
    recording = read_ranges(saved(header, *rows, "4,7,K1,?,1,K2,2,1,K3,3,1,K4,4,1"))
    assert rows_of(recording)[:-3] == [(time, "7", anchor, metres) for time, anchor, metres in LONG]
    assert recording.skipped == {"range is not a number (line 42)": 1}


def test_a_wide_table_may_have_notes(saved):
    assert_walk(read_ranges(saved("t,K1,K2,K3,K4,note", *wide("{t},{},{},{},{},fine"))))


def test_numbered_references_beside_blanks_as_pandas_writes_them(saved):
    frame = pd.DataFrame({"anchor": [1, 2], "range": [3.5, None], "reference": [None, 1], "difference": [None, 0.5]})
    assert "1.0" in (text := frame.to_csv(index=False))
    assert read_ranges(saved(text)).ranges.anchors == read_ranges(frame).ranges.anchors == ("1", "2")


def test_an_unlisted_anchor_of_the_same_make_is_kept_for_the_summary(saved):
    path = saved("t,K1,K2,K3,K4,temp", *wide("{t},{},{},{},{},21"))
    assert read_ranges(path, anchors=IDS[:3]).ranges.anchors == IDS


def two_tags(column, names=("17", "23")):
    """The second walks the same loop, half a lap ahead and 3 ms later."""
    rows = [
        f"{step / 10 + 0.003 * index},{name},{anchor},{metres}"
        for step in range(40)
        for index, name in enumerate(names)
        for anchor, metres in zip(IDS, distances(step + 78 * index), strict=True)
    ]
    return [f"time,{column},anchor,range", *rows]


@pytest.mark.parametrize("column", ["device_id", "Node", "mac", "field.serial_number"])
def test_a_column_of_devices_is_the_tag(saved, column):
    assert rows_of(read_ranges(saved(*two_tags(column)))) == rows_of(read_ranges(saved(*two_tags("tag"))))


@pytest.mark.parametrize("column", ["who", "id", "channel"])
def test_any_other_column_that_splits_the_tracks_is_refused(saved, column):
    with pytest.raises(FirstpathError, match=f"--columns tag={column}"):
        read_ranges(saved(*two_tags(column)))
    assert read_ranges(saved(*two_tags(column)), columns=f"tag={column}").ranges.tags == ("17", "23")
    assert read_ranges(saved(*two_tags(column)), columns="tag=").ranges.tags == ("0",)


def test_hidden_tags_in_a_wide_table_and_in_the_truth(saved):
    steps = [(step, index) for step in range(40) for index in (0, 1)]
    rows = [f"{step / 10},{index},{','.join(map(str, distances(step + 78 * index)))}" for step, index in steps]
    assert read_ranges(saved("time,node,K1,K2,K3,K4", *rows), anchors=IDS).ranges.tags == ("0", "1")
    rows = [f"{step / 10},P{index},{place(step + 78 * index)[0]},2" for step, index in steps]
    with pytest.raises(FirstpathError, match="--columns truth:tag=person"):
        read_truth(saved("time,person,x,y", *rows))


def test_columns_that_split_nothing_are_ignored(saved):
    rng = np.random.default_rng(0)
    rows = [f"{t},{a},{m},mac-{a},{index // 4 % 2},{rng.integers(3)}" for index, (t, a, m) in enumerate(LONG)]
    assert_walk(read_ranges(saved("time,anchor,range,mac,slot,quality", *rows)))


@pytest.mark.parametrize(("scale", "unit"), [(1e3, "ms"), (100, "ms"), (1e6, "us"), (1e9, "ns")])
def test_ticks_since_boot_are_never_read_as_seconds(saved, scale, unit):
    path = saved("time,anchor,range", *[f"{round((t + 0.3) * scale)},{a},{m}" for t, a, m in LONG])
    with pytest.raises(FirstpathError, match=f"--columns time_{unit}=time"):
        read_ranges(path)
    assert read_ranges(path, columns="time_s=time").ranges.time[0] == round(0.3 * scale)


def test_milliseconds_in_other_tables_and_of_a_tag_at_rest(saved):
    with pytest.raises(FirstpathError, match="milliseconds"):
        read_ranges(saved("time,K1,K2,K3", *wide("{ms},3,4,5")))
    with pytest.raises(FirstpathError, match="truth:time_ms=t"):
        read_truth(saved("t,x,y", *wide("{ms},{},{}")))
    with pytest.raises(FirstpathError, match="imu:time_ms=t"):
        read_imu(saved("t,ax,ay,az,gx,gy,gz", *[f"{5 * row},0,0,9.8,0,0,0" for row in range(20)]))


@pytest.mark.parametrize(("period", "stride"), [(1, 10), (5, 50), (10, 0), (100, 61)])
def test_slow_rounds_in_whole_seconds_are_left_alone(saved, period, stride):
    rows = [f"{period * step},{','.join(map(str, distances(step * stride)))}" for step in range(40)]
    assert read_ranges(saved("time,K1,K2,K3,K4", *rows)).ranges.time[-1] == 39 * period


def test_joining_files(saved):
    lines = {anchor: [f"{t},{m}" for t, a, m in LONG if a == anchor] for anchor in IDS}
    paths = [saved("time,range", *lines[anchor], name=f"run2_{anchor}.csv") for anchor in IDS]
    assert_walk(read_ranges(paths, anchors=IDS))
    halves = [saved("t,anchor,range", *long("{t},{a},{m}")[part], name=f"{part.start}") for part in np.s_[82:, :82]]
    assert sorted(rows_of(read_ranges(halves))) == WALK
    with pytest.raises(FirstpathError, match="both have tag 0 and anchor K"):
        read_ranges([halves[0], halves[0]])
    pairs = saved("time,anchor,reference,difference", "0.05,K2,K1,-0.5", name="tdoa.csv")
    joined = read_ranges([halves[1], pairs]).ranges
    assert [joined.anchors[code] for code in joined.reference if code >= 0] == ["K1"]


def test_picking_tags(saved):
    ranges = read_ranges(saved(*two_tags("tag")), tags=["23"]).ranges
    assert (ranges.tags, len(ranges), ranges.time[0]) == (("23",), 160, 0.003)
    with pytest.raises(FirstpathError, match="no tag 5; the tags are 17, 23"):
        read_ranges(saved(*two_tags("tag")), tags=["5"])


@pytest.mark.parametrize(
    ("heard", "known", "matched"),
    [
        (["0001", "00ab", "C"], ["0x0001", "0xAB", "B"], ["0x0001", "0xAB", "C"]),
        (["de:ca:01", "0x7d"], ["DECA01", "7D"], ["DECA01", "7D"]),
        (["27956", "27957"], ["0x6D34", "0x6D35"], ["0x6D34", "0x6D35"]),
        (["10"], ["0x10", "0xA"], ["10"]),
        (["01", "1"], ["0x1"], ["01", "1"]),
        (["40"], ["0x040", "0x40"], ["40"]),
        (["door"], ["DOOR"], ["door"]),
    ],
)
def test_hex_ids_match_only_where_that_is_plain(heard, known, matched):
    assert list(match_ids(heard, known)) == matched


@given(st.lists(st.integers(0, 2**16), unique=True, min_size=1), st.sampled_from(["{:x}", "{:04X}", "0X{:x}"]))
def test_a_hex_id_never_takes_anothers_name(numbers, form):
    known, heard = [f"0x{number:04x}" for number in numbers], [form.format(number) for number in numbers]
    assert all(ours in pair for ours, *pair in zip(match_ids(heard, known), known, heard, strict=True))


@pytest.mark.parametrize("packing", [gzip.compress, lambda data: data.decode().encode("utf-16")])
def test_packed_and_recoded_tables_and_logs(tmp_path, packing):
    for data in "\n".join(["time,anchor,range", *long("{t},{a},{m}")]).encode(), BOARDS["lec"].log():
        (tmp_path / "plain").write_bytes(data)
        (tmp_path / "packed").write_bytes(packing(data))
        assert rows_of(read_ranges(tmp_path / "packed")) == rows_of(read_ranges(tmp_path / "plain"))


def test_a_cut_or_huge_gzip_file_is_refused(tmp_path, monkeypatch):
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(BOARDS["lec"].log())[:-20])
    with pytest.raises(FirstpathError, match="cut short"):
        read_ranges(path)
    monkeypatch.setattr(decode, "MAX_UNPACKED_BYTES", 1000)
    path.write_bytes(gzip.compress(BOARDS["lec"].log()))
    with pytest.raises(FirstpathError, match="unpacks to over"):
        read_ranges(path)


def test_a_workbook_gives_the_sheet_that_fits(tmp_path):
    book, start = openpyxl.Workbook(), datetime(2025, 1, 2, 3, 4, 5)
    walk = [
        ["Hall"],
        [],
        ["Time", "Anchor", "Range"],
        *([start + timedelta(seconds=t), int(a[1]), m] for t, a, m in LONG),
    ]
    for name, rows in ("site", [["id", "x", "y"], [7, 1.5, 2]]), ("walk", walk):
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "hall.xlsx")
    ranges = read_ranges(path).ranges
    assert (read_anchors(path).anchors, ranges.anchors) == (("7",), ("1", "2", "3", "4"))
    np.testing.assert_allclose(
        [ranges.time - 1735787045, ranges.range], np.array(LONG)[:, ::2].T.astype(float), atol=1e-6
    )
    book.copy_worksheet(book["walk"])
    book.save(path)
    with pytest.raises(FirstpathError, match="choose with --sheet walk"):
        read_ranges(path)
    assert len(read_ranges(path, topic="walk").ranges) == len(LONG)


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize(
    "document",
    [
        PLACES,
        {"name": "hall", "anchors": PLACES},
        {name: dict(zip("xyz", place, strict=True)) for name, place in PLACES.items()},
        [{"id": name, "position": dict(zip("xyz", place, strict=True)), "on": True} for name, place in PLACES.items()],
        {"beacons": [{"name": name, "pos": place} for name, place in PLACES.items()]},
        [[name, *place] for name, place in PLACES.items()],
    ],
)
def test_anchors_as_documents(saved, document, suffix):
    texts = (
        [yaml.dump(document, sort_keys=False).replace("'", "")]
        if suffix == "yaml"
        else [json.dumps(document, indent=n) for n in (None, 1)]
    )
    for text in texts:
        site = read_anchors(saved(text, name=f"anchors.{suffix}"))
        assert dict(zip(site.anchors, site.positions.tolist(), strict=True)) == PLACES


@pytest.mark.parametrize("form", ['"{}" = {}', '[anchors."{}"]\nposition = {}', '[[anchors]]\nid = "{}"\nat = {}'])
def test_anchors_as_toml(saved, form):
    site = read_anchors(saved(*[form.format(*item) for item in PLACES.items()], name="anchors.toml"))
    assert dict(zip(site.anchors, site.positions.tolist(), strict=True)) == PLACES


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "A: [1, 2\nB: 3", "not valid YAML"),
        ("a.yaml", "A: [0, 0]\nB: [1, 0]\nA: [2, 2]", "A is listed twice"),
        ("a.json", '{"A": [0, 0], "B": [1, 0], "A": [2, 2]}', "A is listed twice"),
        ("a.json", '{"A": [0, 0], "B": [1]}', "a position such as"),
        ("a.json", '{"A": [0, 0], "B": [1, "far"]}', "y is not a number"),
        ("a.json", '// hall\n{"A": [0, 0]}', "not valid JSON"),
        ("a.toml", "", "no entries"),
        ("a.yaml", "just words", "a list or a mapping"),
    ],
)
def test_bad_documents(saved, name, text, cause):
    with pytest.raises(FirstpathError, match=f"{name}: .*{cause}"):
        read_anchors(saved(text, name=name))


def test_ranges_as_one_json_document(saved):
    records = pd.DataFrame(LONG, columns=["time", "anchor", "range"])
    for indent in (None, 2):
        assert_walk(read_ranges(saved(records.to_json(orient="records", indent=indent), name="r.json")))


def test_truth_and_anchors_take_the_same_options(saved):
    assert read_anchors(saved("A 1 2"), header="anchor,x_cm,y_cm").positions.tolist() == [[0.01, 0.02, 0]]
    truth = read_truth(saved("at 0.5 s: (1, 2)"), pattern="at {time} s: ({x}, {y})")
    assert (truth.time[0], *truth.position[0, :2]) == (0.5, 1, 2)
    fixes = read_fixes(saved("# a trajectory", "0.5 1 2 3 0 0 1 0", "0.6 1 2 3 0 0 1 0"))
    assert (*fixes.position[0], fixes.yaw[0]) == (1, 2, 3, np.pi)
    assert read_truth(saved("t,x,y,yaw", "0,1,2,170"), skipped := Counter()).yaw is None
    assert "yaw_deg" in next(iter(skipped))
