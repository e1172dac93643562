"""Differences of distance, raw arrivals, sensors, bodies and orientation."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from evo.tools.file_interface import read_tum_trajectory_file
from formats.test_write import FIXES, KINDS, assert_same
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Mount
from firstpath.formats import read, write

MIXED = "time,anchor,range,reference,difference\n0,A,3.5,,\n0,B,,A,0\n1,B,,C,-1.25\n"
ANGLES = np.array([[3.0, 0.3, -0.2], [np.nan] * 3, [-1.0, -1.2, 2.5]])  # yaw, pitch, roll
POSED = replace(FIXES, yaw=ANGLES[:, 0], yaw_sd=np.array([0.1, np.nan, 0]), pitch=ANGLES[:, 1], roll=ANGLES[:, 2])


def links(ranges):
    names = (*ranges.anchors, None)
    return [(names[a], names[r], d) for a, r, d in zip(ranges.anchor, ranges.reference, ranges.range, strict=True)]


@pytest.mark.parametrize("kind", KINDS)
def test_differences_mix_with_ranges_and_come_back(tmp_path, kind):
    (tmp_path / "in.csv").write_text(MIXED + "2,B,,,0.5\n")
    recording = read.read_ranges(tmp_path / "in.csv")
    assert links(recording.ranges) == [("A", None, 3.5), ("B", "A", 0), ("B", "C", -1.25)]
    assert sum(recording.skipped.values()) == 1
    write.write_ranges(tmp_path / f"out.{kind}", recording.ranges)
    assert links(read.read_ranges(tmp_path / f"out.{kind}").ranges) == links(recording.ranges)


def test_a_table_of_differences_alone(tmp_path):
    ranges = read.read_ranges({"time": 0, "anchor": ["B", "C"], "reference": "A", "difference_cm": [-50, 0]}).ranges
    write.write_ranges(tmp_path / "out.csv", ranges)
    assert (tmp_path / "out.csv").read_text() == "time,tag,anchor,reference,difference\n0,0,B,A,-0.5\n0,0,C,A,0\n"


def test_a_users_own_model():
    ranges = read.read_ranges({"anchor": "A", "range": [2.0], "predicted_error_cm": 20, "error_sd": 0.1}).ranges
    assert (ranges.predicted_error[0], ranges.error_sd[0]) == (0.2, 0.1)


@pytest.mark.parametrize("kind", KINDS)
def test_arrivals_keep_every_tick(tmp_path, kind):
    (tmp_path / "in.csv").write_text(f"time,sender,receiver,sent,received\n0,A,B,{2**40 - 1},7\n0.5,T,B,,{2**39 + 1}\n")
    write.write_arrivals(tmp_path / f"out.{kind}", read.read_ranges(tmp_path / "in.csv").arrivals)
    recording = read.read_ranges(tmp_path / f"out.{kind}")
    arrivals = recording.arrivals
    assert (len(recording.ranges), arrivals.senders, arrivals.receivers) == (0, ("A", "T"), ("B",))
    np.testing.assert_array_equal([arrivals.sent, arrivals.received], [[2**40 - 1, np.nan], [7, 2**39 + 1]])


@pytest.mark.parametrize("kind", KINDS)
def test_sensors_in_their_own_units(tmp_path, kind):
    header = "time_ms,ax_g,ay_g,az_g,gx_deg,gy (deg/s),gz_dps"
    (tmp_path / "imu.csv").write_text(f"{header}\n10,0,0.5,1,180,-90,0\n20,0,,1,0,0,0\n")
    imu = read.read_imu(tmp_path / "imu.csv", skipped := Counter())
    np.testing.assert_allclose(
        [*imu.time, *imu.force[0], *imu.rate[0]], [0.01, 0, 4.903325, 9.80665, np.pi, -np.pi / 2, 0]
    )
    assert skipped == {"no ay (line 3)": 1}
    odometry = read.read_odometry(pd.DataFrame({"t": [1.5], "tag": "cart", "speed_kmh": 3.6, "yaw_rate_deg": 90}))
    assert (odometry.tags, odometry.speed[0], odometry.yaw_rate[0]) == (("cart",), 1, np.pi / 2)
    write.write_imu(path := tmp_path / f"out.{kind}", imu)
    assert_same(read.read_imu(path), imu)
    write.write_odometry(path, odometry)
    assert_same(read.read_odometry(path), odometry)


def test_bodies(tmp_path):
    bodies = {"007": Mount("cart", (0.25, 0, 1)), "8": Mount("cart", (-0.25, 0, 1))}
    write.write_bodies(path := tmp_path / "body.csv", bodies)
    path.write_text(path.read_text() + "Total,15,0,0,2\n")
    assert read.read_bodies(path) == read.read_bodies(bodies) == bodies
    path.write_text(path.read_text() + "drone,8,0,0,0\n")
    with pytest.raises(FirstpathError, match="tag 8 is listed twice"):
        read.read_bodies(path)


def test_the_truths_yaw_is_that_of_the_x_axis():
    turns = Rotation.random(50, rng=0)
    place, axis = {"time": np.arange(50) / 10, "x": 0.0, "y": 0.0}, turns.apply([1, 0, 0])
    truth = read.read_truth(place | dict(zip(["qx", "qy", "qz", "qw"], 2 * turns.as_quat().T, strict=True)))
    np.testing.assert_allclose(truth.yaw, np.arctan2(axis[:, 1], axis[:, 0]))
    assert read.read_truth(place | {"yaw_deg": 90}).yaw[0] == np.pi / 2
    assert read.read_truth(place | {"qx": 0, "qy": 0, "qz": 0, "qw": 1}).yaw is None


@pytest.mark.parametrize("kind", KINDS)
def test_angles_and_floors_come_back(tmp_path, kind):
    fixes = replace(POSED, floor=np.array(["01", "", "upper"]))
    write.write_fixes(tmp_path / f"fixes.{kind}", fixes)
    assert_same(read.read_fixes(tmp_path / f"fixes.{kind}"), fixes)
    assert write.fixes_table(fixes).column_names[-6:] == ["status", "yaw", "yaw_sd", "roll", "pitch", "floor"]


def test_orientation_reaches_evo_and_ros(tmp_path):
    expected = Rotation.from_euler("ZYX", ANGLES[::2]).as_matrix()
    write.write_fixes(tmp_path / "walk.tum", POSED)
    np.testing.assert_allclose(np.array(read_tum_trajectory_file(tmp_path / "walk.tum").poses_se3)[:, :3, :3], expected)
    write.write_fixes(tmp_path / "walk.mcap", POSED)
    with (tmp_path / "walk.mcap").open("rb") as file:
        messages = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        poses = [message.decoded_message.pose for message in messages]
    turns = [[getattr(pose.pose.orientation, axis) for axis in "xyzw"] for pose in poses]
    np.testing.assert_allclose(Rotation.from_quat(turns).as_matrix(), expected)
    assert poses[0].covariance[35] == pytest.approx(0.01)
    assert all(np.linalg.eigvalsh(np.reshape(pose.covariance, (6, 6))).min() > 0 for pose in poses)


def test_the_real_tables_agree_with_pandas(real_data):
    ids = dict.fromkeys(["tag", "anchor", "reference"], str)
    for path in real_data.glob("*/*.tdoa.csv"):
        frame = pd.read_csv(path, dtype=ids)
        assert links(read.read_ranges(path).ranges) == list(
            zip(frame.anchor, frame.reference, frame.difference, strict=True)
        )
    for path in real_data.glob("*/*.imu.csv"):
        imu = read.read_imu(path)
        np.testing.assert_allclose(
            np.column_stack([imu.time, imu.force, imu.rate]), pd.read_csv(path).drop(columns="tag")
        )
