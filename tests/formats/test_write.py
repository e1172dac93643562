import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from evo.tools.file_interface import read_tum_trajectory_file
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.typesys import Stores, get_typestore

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Ranges, Site, Status
from firstpath.formats import read, write

KINDS = ["csv", "parquet", "jsonl"]
FIXES = Fixes(
    time=1_738_332_306.123456 + np.arange(3) / 7,
    tag=np.zeros(3, np.int32),
    position=np.array([[691_234.56789, 5_334_567.891234, 1 / 3], [np.nan] * 3, [1e-9, -2, 3]]),
    velocity=np.array([[0.1, 0.2, 0.3], [np.nan] * 3, [0, 0, 0]]),
    covariance=np.array([[0.04, -0.01, 0.09, 0.25], [np.nan] * 4, [1e-12, 0, 1, 0]]),
    anchors=np.array([5, 0, 3], np.int32),
    residual=np.array([0.05, np.nan, 0.7]),
    status=np.array([Status.OK, Status.LOST, Status.POOR], np.uint8),
    tags=("00-40",),
)


def assert_same(ours, theirs):
    assert ours.tags == theirs.tags
    assert ours.columns().keys() == theirs.columns().keys()
    for name, column in ours.columns().items():
        np.testing.assert_array_equal(column, getattr(theirs, name))


@pytest.mark.parametrize("kind", KINDS)
def test_fixes_come_back_to_the_last_digit(tmp_path, kind):
    with write.open_fixes(tmp_path / f"fixes.{kind}") as out:
        for rows in (slice(0), slice(0, 1), slice(1, 3)):
            out.write(FIXES.take(rows))
    assert_same(read.read_fixes(tmp_path / f"fixes.{kind}"), FIXES)


def test_the_layout_of_a_fixes_file(tmp_path):
    write.write_fixes(tmp_path / "fixes.csv", FIXES)
    header, _, lost, _ = (tmp_path / "fixes.csv").read_text().splitlines()
    assert header == "time,tag,x,y,z,vx,vy,vz,cov_xx,cov_xy,cov_yy,cov_zz,anchors,residual,status"
    assert lost.endswith(",00-40,,,,,,,,,,,0,,lost")


@pytest.mark.parametrize("kind", KINDS)
def test_ranges_with_cirs_come_back(tmp_path, kind):
    cir = np.array([[0.1, np.nan, 3], [4, 5, np.nan], [np.nan] * 3], np.float32)
    codes, power = np.array([0, 1, 0], np.int32), np.array([-80.5, np.nan, -90])
    ranges = Ranges(np.arange(3.0), codes, codes, np.ones(3) / 3, ("a", "b"), ("0040", "12E4"), power, cir=cir)
    write.write_ranges(tmp_path / f"ranges.{kind}", ranges)
    assert_same(read.read_ranges(tmp_path / f"ranges.{kind}").ranges, ranges)


@given(st.lists(st.text("=+-@'\",;1aé( ", min_size=1, max_size=5).map(str.strip).filter(bool), min_size=1, unique=True))
def test_ids_come_back_and_are_never_formulas(tmp_path_factory, ids):
    path = tmp_path_factory.getbasetemp() / "anchors.csv"
    write.write_anchors(path, Site(tuple(ids), np.zeros((len(ids), 3))))
    assert read.read_anchors(path).anchors == tuple(ids)
    for cell, *_ in csv.reader(path.read_text().splitlines()):
        assert cell[0] not in "=+-@" or (cell[0] in "+-" and set(cell[1:]) <= set("1,"))


@pytest.mark.parametrize("kind", KINDS)
def test_an_id_that_starts_with_an_apostrophe_comes_back(tmp_path, kind):
    write.write_anchors(tmp_path / f"a.{kind}", Site(("'=1", "=1"), np.eye(3)[:2]))
    assert read.read_anchors(tmp_path / f"a.{kind}").anchors == ("'=1", "=1")


@pytest.mark.parametrize("kind", [*KINDS, "tum", "mcap"])
def test_a_failure_leaves_the_old_file(tmp_path, kind):
    path = tmp_path / f"fixes.{kind}"
    path.write_text("old")

    def interrupted():
        with write.open_fixes(path) as out:
            out.write(FIXES)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_unknown_extension_is_refused(tmp_path):
    with pytest.raises(FirstpathError, match=r"\.csv, \.parquet or \.jsonl"):
        write.write_fixes(tmp_path / "fixes.xlsx", FIXES)


@pytest.mark.parametrize("kind", KINDS)
def test_added_columns_keep_every_row_and_column(tmp_path, kind):
    source, path = tmp_path / "in.csv", tmp_path / f"out.{kind}"
    source.write_text("Walk\ntime;anchor;range_cm;note\n2,5;007;150,5;=a\n\n1;007;n/a;b, c\n0,5;008;200;\n")
    recording = read.read_ranges(source)
    write.write_with_columns(source, recording, {"error": np.array([0.1, 0.2])}, path)
    readers = {"csv": pd.read_csv, "parquet": pd.read_parquet, "jsonl": lambda path: pd.read_json(path, lines=True)}
    frame = readers[kind](path)
    assert list(frame) == ["time", "anchor", "range_cm", "note", "error"]
    assert frame["note"].tolist()[:2] == ["'=a" if kind == "csv" else "=a", "b, c"]
    np.testing.assert_array_equal(frame["error"], [0.1, np.nan, 0.2])
    assert_same(read.read_ranges(path).ranges, recording.ranges)


def test_evo_reads_tum(tmp_path):
    write.write_fixes(tmp_path / "walk.tum", FIXES)
    trajectory = read_tum_trajectory_file(tmp_path / "walk.tum")
    assert trajectory.check()[0]
    np.testing.assert_array_equal(trajectory.timestamps, FIXES.time[::2])
    np.testing.assert_array_equal(trajectory.positions_xyz, FIXES.position[::2])
    with pytest.raises(FirstpathError, match="one tag"):
        write.write_fixes(tmp_path / "two.tum", replace(FIXES, tag=np.array([0, 1, 0]), tags=("a", "b")))


def test_ros_readers_read_mcap(tmp_path):
    write.write_fixes(tmp_path / "walk.mcap", replace(FIXES, tag=np.array([0, 0, 1]), tags=("00-40", "b")))
    with (tmp_path / "walk.mcap").open("rb") as file:
        first, second = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
    assert (first.channel.topic, second.channel.topic) == ("/firstpath/tag_00_2dx40/pose", "/firstpath/tag_b/pose")
    # rosbags decodes by ROS 2's own definition of the message, not by the one in the file.
    standard = get_typestore(Stores.ROS2_JAZZY).deserialize_cdr(first.message.data, first.schema.name)
    for message in (first.decoded_message, standard):
        stamp, pose = message.header.stamp, message.pose.pose
        assert (stamp.sec + stamp.nanosec / 1e9, message.header.frame_id) == (FIXES.time[0], "map")
        assert [pose.position.x, pose.position.y, pose.position.z, pose.orientation.w] == [*FIXES.position[0], 1]
        covariance = np.reshape(message.pose.covariance, (6, 6))
        np.testing.assert_array_equal(covariance[:3, :3], [[0.04, -0.01, 0], [-0.01, 0.09, 0], [0, 0, 0.25]])
