"""Odd and oversized input, and ids that look like code."""

import csv
import json
import os
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from firstpath.core import limits
from firstpath.core.errors import FirstpathError, require_extra
from firstpath.formats.devices.logs import read_log
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.formats.tables import cells
from firstpath.formats.write import write_anchors, write_ranges, write_truth

ODD_IDS = ("=1+1", "@SUM(A1)", "<b>bold</b>", "$x^{$", "\x1b[31m", "台所")


@pytest.mark.parametrize("row", [",-,-", "-,-,-", ":--,---,---"])
def test_dashes_under_the_header_are_no_anchor(tmp_path, row):
    (tmp_path / "anchors.csv").write_text(f"anchor,x,y\n{row}\nA,1,2\n")
    assert read_anchors(tmp_path / "anchors.csv").anchors == ("A",)


def test_ids_that_look_the_same_are_the_same():
    names = ["Caf\u00e9", "Cafe\u0301", "Caf\u00e9\0\0"]
    assert read_ranges({"time": [0, 1, 2], "anchor": names, "range": [1, 2, 3]}).ranges.anchors == (names[0],)
    assert read_log(json.dumps({"anchor": names[1], "range": 1}).encode(), "jsonl").ranges.anchors == (names[0],)


def test_a_log_may_start_with_the_noise_of_plugging_in(tmp_path):
    line = b"from: 7D\t Range: 1.25 m\t RX power: -70.5 dBm\r\n"
    count = 3 * limits.MAX_LINE_BYTES // len(line)
    (tmp_path / "walk.log").write_bytes(b"\0" + line * count)
    assert len(read_ranges(tmp_path / "walk.log").ranges) == count


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("from: 7D\t Range: 1.25 m\r\n".encode("utf-16-le"), "UTF-16 needs its byte-order mark"),
        (b"55 05 1d 00 02 00 e8 03 00 00 d0 07\n" * 3, "hex dump"),
        (b"a," + b"[" * 100_000 + b",b\n1,2\n", "header is missing"),  # once took minutes
    ],
    ids=["bare utf-16", "hex dump", "long name"],
)
def test_what_cannot_be_read_says_why(tmp_path, content, cause):
    (tmp_path / "ranges").write_bytes(content)
    with pytest.raises(FirstpathError, match=cause):
        read_ranges(tmp_path / "ranges")


@pytest.mark.parametrize("block", [10, 10**6])
def test_one_long_cir_cannot_fill_the_memory(tmp_path, monkeypatch, block):
    monkeypatch.setattr(limits, "MAX_CIR_PADDING", 10_000)
    monkeypatch.setattr(cells, "CIR_BLOCK", block)
    path, cir = tmp_path / "ranges.csv", "1 " * 100
    path.write_text("time,anchor,range,cir\n" + f"0,A,1,{cir}\n" * 200)
    assert read_ranges(path).ranges.cir.shape == (200, 100)
    path.write_text(f"time,anchor,range,cir\n0,A,1,{cir}\n" + "0,A,1,\n" * 200)
    with pytest.raises(FirstpathError, match="many rows have fewer or none"):
        read_ranges(path)


def test_evaluate_refuses_ranges_in_another_unit(command, folder, walk):
    write_ranges("ranges.csv", replace(walk[1], range=1000 * walk[1].range))
    with pytest.raises(FirstpathError, match="millimetres"):
        command("evaluate fixes.csv --truth truth.csv --ranges ranges.csv --anchors anchors.csv")


def test_ids_stay_text_in_every_output(command, cli, folder, walk, capsys):
    site, ranges, truth = walk
    write_anchors("anchors.csv", replace(site, anchors=ODD_IDS))
    write_ranges("ranges.csv", replace(ranges, anchors=ODD_IDS, tags=("=T()",)))
    write_truth("truth.csv", replace(truth, tags=("=T()",)))
    for line in (
        "locate ranges.csv --anchors anchors.csv --height 1 -o fixes.csv",
        "serve ranges.csv --anchors anchors.csv --height 1 --no-web --speed 0 --to live.csv --record heard.csv",
        "correct ranges.csv -o corrected.csv",
        "survey ranges.csv --anchors anchors.csv --height 1 -o surveyed.csv",
        "plan --anchors anchors.csv --save planned.csv -o plan.svg",
    ):
        command(line)
    scoring = "evaluate fixes.csv --truth truth.csv --ranges ranges.csv --anchors anchors.csv --report report.html"
    printed = cli(*scoring.split(), env=os.environ | {"PYTHONIOENCODING": "cp1252"}).stdout + capsys.readouterr().err
    assert "?[31m" in printed and "\x1b" not in printed
    for path in folder.glob("*.csv"):
        cells = {cell for row in csv.reader(path.read_text().splitlines()) for cell in row}
        assert cells & {"'=T()", "'=1+1"} and not any(cell.startswith(("=", "@")) for cell in cells), path
    assert read_anchors("surveyed.csv").anchors == ODD_IDS
    assert "&lt;b&gt;bold" in (page := Path("report.html").read_text()) and "<b>" not in page
    assert not ElementTree.parse("plan.svg").findall(".//{*}b")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr("firstpath.core.errors.find_spec", lambda module: None)
    with pytest.raises(FirstpathError, match=r'-m pip install "firstpath\[live\]"'):
        require_extra("live")
