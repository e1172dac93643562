import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_CIR_TAPS, MAX_LINE_BYTES
from firstpath.core.types import Status
from firstpath.formats.read import read_anchors, read_fixes, read_ranges, read_truth
from firstpath.formats.tables import cells

CLEAN = "time,tag,anchor,range\n0.5,T,0040,1.25\n0.5,T,12E4,-0.2\n1200.5,T,0040,3.125\n"
EXPECTED = [(0.5, "T", "0040", 1.25), (0.5, "T", "12E4", -0.2), (1200.5, "T", "0040", 3.125)]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def rows_of(recording):
    r = recording.ranges
    return [(t, r.tags[g], r.anchors[a], d) for t, g, a, d in zip(r.time, r.tag, r.anchor, r.range, strict=True)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")

    def save(content, name="table.csv"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return save


SPELLINGS = {
    "clean": CLEAN,
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "no last line end": CLEAN.strip(),
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "accountant's minus": CLEAN.replace("-0.2", "(0.2)"),
    "pipes": CLEAN.replace(",", " | "),
    "aligned": CLEAN.replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "title": "Walk 3, hall; time and range\n\nExported:,today\n" + CLEAN,
    "excel hint": "sep=;\n" + SEMICOLONS,
    "comment header": "# " + CLEAN + "# the end\n",
    "empty rows": CLEAN.replace("\n0.5", "\n\n  \n,,,\n0.5") + ",,,\n,,\n",
    "other names": "Timestamp (s),Tag ID,ANCHOR_ID,Distance [m] \n" + BODY,
    "rows end in a separator": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "header ends in a separator": HEADER + ",\n" + BODY,
    "notes over two lines": HEADER + ",note\n" + BODY.replace("\n", ',"a, ""b""\nc"\n'),
    "units in the header": "time_ms,tag,anchor,range_mm\n500,T,0040,1250\n500,T,12E4,-200\n1200500,T,0040,3125\n",
    "a row of units": HEADER + "\n[ms],,,[cm]\n500,T,0040,125\n500,T,12E4,-20\n1200500,T,0040,312.5\n",
    "wide": "time,tag,0040,12E4\n0.5,T,1.25,-0.2\n1200.5,T,3.125,\n",
    "wide with labels": "t;tag;battery;range 0040 (cm);Dist_12E4_mm\n0,5;T;97;125;-200\n1200,5;T;96;312,5;\n",
    "json lines": "".join(f'{{"Time":{t},"tag":"{g}","anchor":"{a}","range":{d}}}\n\n' for t, g, a, d in EXPECTED),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_table_reads_the_same_however_it_was_saved(saved, name):
    recording = read_ranges(saved(SPELLINGS[name]))
    assert rows_of(recording) == EXPECTED
    assert not recording.skipped


def test_a_wide_table_may_carry_the_true_position(saved):
    walls = ("north", "south", "east")
    assert read_ranges(saved("t,north,south,east,x,y\n0,1,2,3,4,5\n"), anchors=walls).ranges.anchors == walls


def test_a_name_is_never_a_pattern(saved):
    saved("time,anchor,range\n0,other,1\n", "a1.csv")
    assert rows_of(read_ranges(saved(CLEAN, "a[1].csv"))) == EXPECTED


def test_bad_rows_are_skipped_counted_and_named(saved):
    recording = read_ranges(saved(CLEAN + "7,T,00\n8,T,B,n/a\n9,T,,1\nsoon,T,B,1\n10,,B,1\n11,T,B,inf\n12,T"))
    assert rows_of(recording) == EXPECTED
    assert recording.ranges.anchors == ("0040", "12E4")
    assert recording.skipped == {
        "cut short or garbled (lines 5, 11)": 2,
        "range is not a number (lines 6, 10)": 2,
        "no anchor (line 7)": 1,
        "time is not a number or date (line 8)": 1,
        "no tag (line 9)": 1,
    }


def test_a_cut_quote_costs_only_its_line(saved):
    recording = read_ranges(saved('time,anchor,range,note\n0,A,1,"cut sho\n1,A,2,x\n2,A,3,"whole"\n3,A,4,y\n'))
    assert recording.ranges.range.tolist() == [2, 3, 4]
    assert recording.skipped == {"cut short or garbled (line 2)": 1}


def test_json_lines_with_a_cut_line_and_mixed_ids(saved):
    lines = '{"time":0,"anchor":7,"range":1.5}\n{"time":0,"anchor":"B","range":"2"}\n{"time":1,"anch'
    recording = read_ranges(saved(lines, "t.jsonl"))
    assert rows_of(recording) == [(0, "0", "7", 1.5), (0, "0", "B", 2)]
    assert recording.skipped == {"cut short or garbled (line 3)": 1}


def test_line_numbers_hold_deep_in_a_large_file(saved):
    rows = [f"{i / 10},T{i % 3},A{i % 5},{1 + i % 7}\n" for i in range(200_000)]
    rows[150_000], rows[190_000] = "cut\n", "19000,T0,A0,?\n"
    recording = read_ranges(saved(HEADER + "\n" + "".join(rows)))
    assert recording.skipped == {"cut short or garbled (line 150002)": 1, "range is not a number (line 190002)": 1}
    assert rows_of(recording)[-1] == (19999.9, "T1", "A4", 3)


@pytest.mark.parametrize(
    "table",
    [
        'time,anchor,range,cir\n0,A,1,"[1.5, 2, 3]"\n1,A,1,"[4,5]"\n2,A,1,\n',
        "time,anchor,range,cir\n0,A,1,1.5 2 3\n1,A,1,4;5\n2,A,1,\n",
        "time;anchor;range;cir\n0;A;1;1,5 2 3\n1;A;1;4 5\n2;A;1;\n",
        "time,anchor,range,CIR2,CIR0,CIR1\n0,A,1,3,1.5,2\n1,A,1,,4,5\n2,A,1,,,\n",
        "".join(f'{{"time":{i},"anchor":"A","range":1,"cir":{c}}}\n' for i, c in enumerate([[1.5, 2, 3], [4, 5], []])),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_cir_cells(saved, table, block, monkeypatch):
    monkeypatch.setattr(cells, "CIR_BLOCK", block)
    np.testing.assert_array_equal(read_ranges(saved(table)).ranges.cir, [[1.5, 2, 3], [4, 5, np.nan], [np.nan] * 3])


def test_a_later_block_may_have_longer_cirs(saved, monkeypatch):
    monkeypatch.setattr(cells, "CIR_BLOCK", 1)
    cir = read_ranges(saved("time,anchor,range,cir\n0,A,1,\n1,A,1,5\n2,A,1,6 7\n")).ranges.cir
    np.testing.assert_array_equal(cir, [[np.nan, np.nan], [5, np.nan], [6, 7]])


def test_empty_optional_columns_are_absent(saved):
    ranges = read_ranges(saved("time,tag,anchor,range,rx_power,cir,fp_power\n0,,A,1,,,\n1,,A,1,,,-80\n")).ranges
    assert (ranges.tags, ranges.rx_power, ranges.cir) == (("0",), None, None)
    np.testing.assert_array_equal(ranges.fp_power, [np.nan, -80])


def test_units_by_option(saved):
    ranges = read_ranges(saved("time,anchor,range,true_range\n0,A,1234,1200\n"), units="mm").ranges
    assert (ranges.range[0], ranges.true_range[0]) == (1.234, 1.2)
    with pytest.raises(FirstpathError, match="another unit"):
        read_ranges(saved("time,anchor,range_cm\n0,A,1234\n"), units="mm")


def test_without_times(saved):
    assert read_ranges(saved("tag,anchor,range\nT,A,1\nU,A,2\nT,B,3\n")).ranges.time.tolist() == [0, 0, 0]
    for table in ("anchor,range\nA,1\nB,2\nC,2\nA,3\nC,4\n", "A,B,C\n1,2,2\n3,,4\n"):
        assert read_ranges(saved(table), rate=4).ranges.time.tolist() == [0, 0, 0, 0.25, 0.25]
        with pytest.raises(FirstpathError, match="--rate"):
            read_ranges(saved(table))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "empty"),
        (HEADER + "\n", "no rows"),
        ("time,tag,anchor\n0,T,A\n", "no column range"),
        ("time,x,y\n0,1,2\n", "no column anchor or range"),
        ("time,anchor,range,Range\n0,A,1,2\n", "two columns"),
        ("time,anchor,range\n0,5,A,1,25\n", "cut short or garbled"),
        ("time\tanchor\trange\n0\tA\t1,234\n", "decimal or a thousands"),
        ("time;anchor;range\n0,5;A;1.234\n", "decimal or a thousands"),
        ("Dear diary,\nnothing today.\n", "neither a table"),
        (b"PK\x03\x04 a workbook", "save the table as CSV"),
        (b"PAR1 cut short", "damaged"),
        (HEADER + "\n0,T," + "A" * 300 + ",1\n", "longer than 256"),
        pytest.param("time,anchor,range,cir\n0,A,1," + "1 " * (MAX_CIR_TAPS + 1), "taps", id="long CIR"),
        pytest.param(CLEAN * 50 + "1" * (MAX_LINE_BYTES + 9) + "\n" + BODY, "line is longer", id="long line"),
        pytest.param(HEADER + "".join(f"\n0,T,{i},1" for i in range(10_001)), "10,000 anchors", id="many anchors"),
    ],
)
def test_refusals_name_the_file_and_the_cause(saved, table, cause):
    with pytest.raises(FirstpathError, match=rf"table\.csv: .*{cause}"):
        read_ranges(saved(table))


@given(st.lists(st.tuples(st.integers(0, 400), st.binary(max_size=3)), max_size=4), st.sampled_from(list(SPELLINGS)))
def test_no_damage_crashes_the_reader(saved, edits, name):
    content = bytearray(SPELLINGS[name] if isinstance(SPELLINGS[name], bytes) else SPELLINGS[name].encode())
    for place, replacement in edits:
        content[place % len(content) : place % len(content) + 1] = replacement
    try:
        ranges = read_ranges(saved(bytes(content))).ranges
    except FirstpathError:
        return
    assert np.isfinite([ranges.time, ranges.range]).all()


COLUMNS = dict(zip(HEADER.split(","), map(list, zip(*EXPECTED, strict=True)), strict=True))


@pytest.mark.parametrize(
    "source",
    [
        COLUMNS,
        COLUMNS | {"tag": "T"},
        EXPECTED,
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"anchor": "category"}),
        pd.DataFrame(COLUMNS).set_index("time"),
        pd.DataFrame(COLUMNS).to_records(index=False),
        pd.DataFrame(COLUMNS).to_dict("records"),
    ],
)
def test_ranges_in_memory(source):
    assert rows_of(read_ranges(source)) == EXPECTED


def test_plain_arrays():
    assert rows_of(read_ranges(np.array([[0.5, 3, 2.5]]))) == [(0.5, "0", "3", 2.5)]
    assert rows_of(read_ranges([4.0, 5.0])) == [(0, "0", "0", 4), (0, "0", "1", 5)]
    assert rows_of(read_ranges({"A": 4.0, "B": 5.0})) == [(0, "0", "A", 4), (0, "0", "B", 5)]
    with pytest.raises(FirstpathError, match="wide"):
        read_ranges(np.full((5, 4), 2.5))
    assert read_anchors(np.eye(3)).anchors == ("0", "1", "2")
    site = read_anchors({"door": (1, 2), "desk": (3, 4.5)})
    assert (site.anchors, site.positions.tolist(), site.has_heights) == (
        ("door", "desk"),
        [[1, 2, 0], [3, 4.5, 0]],
        False,
    )


def test_anchors(saved):
    site = read_anchors(
        saved("Hall\nID;X (mm);Y (mm);Height (mm)\n007;1500;0;2400\nB;0;250,5;2400\n007;1500;0;2400\nTotal;3;2;7")
    )
    assert (site.anchors, site.positions.tolist()) == (("007", "B"), [[1.5, 0, 2.4], [0, 0.2505, 2.4]])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("A,0,0,1\nA,1,0,1", "A is listed twice"),
        ("A,0,0,1\nB,1,0,", "B has no z"),
        ("A,0,0,1\nB,1,0,high", r"z is not a number \(line 3\)"),
        ("A,0,0,1\nB,1", "line 3"),
        ("A,0,0,1\nB,1e200,0,1", "larger than"),
    ],
)
def test_no_anchor_is_dropped_silently(saved, rows, cause):
    with pytest.raises(FirstpathError, match=cause):
        read_anchors(saved("anchor,x,y,z\n" + rows))


def test_truth_and_other_tools_fixes(saved):
    path, skipped = saved("t,pos_x,pos_y\n0,1,2\n1,,\n2,3,4\n"), Counter()
    np.testing.assert_array_equal(read_truth(path, skipped).position, [[1, 2, np.nan], [3, 4, np.nan]])
    assert skipped == {"no x (line 3)": 1}
    assert read_fixes(path).status.tolist() == [Status.OK, Status.LOST, Status.OK]


def test_standard_input_and_no_heavy_imports(tmp_path):
    script = (
        "import sys; from firstpath.formats import read, write; found = read.read_ranges('-');"
        "write.write_with_columns('-', found, {'twice': 2 * found.ranges.range}, '-');"
        "assert not {'pandas', 'matplotlib', 'scipy'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], input=CLEAN, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[:2] == [HEADER + ",twice", "0.5,T,0040,1.25,2.5"]


def test_every_real_table_agrees_with_pandas(real_data):
    for path in sorted(real_data.glob("*/*.ranges.*")):
        ids = {"tag": str, "anchor": str}
        frame = pd.read_csv(path, dtype=ids) if path.suffix == ".csv" else pd.read_parquet(path)
        ranges = read_ranges(path).ranges
        np.testing.assert_allclose([ranges.time, ranges.range], frame[["time", "range"]].T, rtol=1e-12)
        assert (np.array(ranges.anchors)[ranges.anchor] == frame["anchor"]).all()
