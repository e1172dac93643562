"""The reading options on the command line, runs that locate nothing, and a result in a notebook."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import firstpath
from firstpath.core.errors import FirstpathError
from firstpath.core.types import Ranges, Track
from firstpath.formats.read import read_anchors, read_fixes, read_imu, read_ranges
from firstpath.formats.write import write_ranges, write_truth

LOCATE = "--anchors anchors.csv --height 1 -o out.csv"


def test_every_table_of_a_command_can_be_named(command, folder, capsys):
    pd.read_csv("ranges.csv").set_axis(["when", "tag", "anchor", "r"], axis=1).to_csv("ranges.csv", index=False)
    pd.read_csv("anchors.csv").to_csv("anchors.csv", index=False, header=False)
    pd.read_csv("truth.csv").rename(columns={"x": "e", "y": "n"}).to_csv("truth.csv", index=False)
    naming = "--columns time=when --columns range=r --header anchors:anchor,x,y,z"
    command(f"locate ranges.csv {LOCATE} {naming}")
    assert Path("out.csv").read_text() == Path("fixes.csv").read_text()
    tables = "--truth truth.csv --ranges ranges.csv --anchors anchors.csv"
    command(f"evaluate out.csv {tables} --json {naming} --columns truth:x=e,y=n")
    assert len(json.loads(capsys.readouterr().out)["anchors"]) == 6
    command(f"correct ranges.csv -o corrected.csv {naming}")
    assert np.isfinite(read_ranges("corrected.csv").ranges.error_sd).all()
    command(f"survey ranges.csv {LOCATE} {naming}")
    assert read_anchors("out.csv").anchors == tuple("ABCDEF")


def test_a_refusal_is_a_line_and_then_the_table(cli, folder):
    Path("ranges.csv").write_text("t,anchor,d\n0,A,1\x1b[31m\n")
    done = cli(*f"locate ranges.csv {LOCATE}".split(), check=False)
    first, *shown = done.stderr.splitlines()
    assert (done.returncode, first) == (
        1,
        "firstpath: ranges.csv: there is no column range: name yours with --columns range=d",
    )
    assert shown == ["  | t (time) | anchor | d", "  | 0 | A | 1?[31m"]


def test_a_file_for_each_anchor(command, folder, walk):
    for code, anchor in enumerate(walk[0].anchors):
        write_ranges(f"{anchor}.csv", walk[1].take(walk[1].anchor == code))
    files = " ".join(f"{anchor}.csv" for anchor in walk[0].anchors)
    for line in (f"locate {files} {LOCATE}", f"locate A.csv {LOCATE}", f"convert {files}"):
        with pytest.raises(FirstpathError, match="--join"):
            command(line)
    assert not Path("out.csv").exists()
    command(f"locate {files} {LOCATE} --join")
    assert Path("out.csv").read_text() == Path("fixes.csv").read_text()


def test_a_run_that_locates_nothing_says_why(walk):
    site, ranges, _ = walk
    for broken, cause in (
        (
            replace(ranges, anchors=("A", "B", "c1", "c2", "c3", "c4")),
            "only A, B answered; skipped 480 not in the anchors",
        ),
        (replace(ranges, tag=ranges.anchor, tags=site.anchors), "no tag has ranges to 3 anchors"),
        (replace(ranges, time=100.0 * np.arange(len(ranges))), "time_ms"),
    ):
        with pytest.raises(FirstpathError, match=f"nothing could be located: .*{cause}"):
            firstpath.locate(broken, site, height=1.0)


def test_tags_can_be_picked(command, folder, walk, capsys):
    _, ranges, truth = walk
    write_ranges("ranges.csv", Ranges.concatenate([ranges, replace(ranges, tags=("U",))]))
    write_truth("truth.csv", Track.concatenate([truth, replace(truth, tags=("U",))]))
    command(f"locate ranges.csv {LOCATE} --tag U")
    command("convert ranges.csv --tag U -o picked.csv")
    assert read_fixes("out.csv").tags == read_ranges("picked.csv").ranges.tags == ("U",)
    for option, named in ("", True), ("--tag U", False):
        command(f"evaluate out.csv --truth truth.csv {option}")
        assert ("Tags with truth but no fixes: T." in capsys.readouterr().out) == named


def test_converting_sensors_and_bags(command, folder, real_data):
    others = "--imu-out imu.csv --anchors-out a.csv --truth-out t.csv --topic truth:/vive/*"
    command(f"convert {real_data}/logs/isas-walk1.bag -o r.csv --tag-id me {others}")
    command("convert imu.csv -o imu.parquet")
    assert (
        read_imu("imu.parquet").tags
        == firstpath.read_truth("t.csv").tags
        == read_ranges("r.csv").ranges.tags
        == ("me",)
    )
    assert len(read_anchors("a.csv").anchors) == 5


def test_a_result_is_a_picture(walk):
    site, ranges, truth = walk
    result, axes = firstpath.locate(ranges, site, height=1.0), Figure().subplots()
    assert result._repr_png_().startswith(b"\x89PNG")
    assert result.plot(truth, axes) is axes.figure
    drawn = {line.get_label(): line.get_xydata() for line in axes.lines}
    np.testing.assert_array_equal(drawn["fixes"], result.fixes.position[:, :2])
    assert "truth" in drawn
