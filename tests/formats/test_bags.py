"""Bags written by `rosbags` itself, and the real ones against the tables that others made of them."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from formats.test_read import rows_of
from formats.test_sensors import POSED
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from firstpath.core.errors import FirstpathError
from firstpath.evaluate.pairing import true_positions
from firstpath.formats import read, write

DEFINITIONS = {
    "Node": "uint8 role\nuint8 id\nfloat32 dis\nfloat32 fp_rssi\nfloat32 rx_rssi",
    "Nodeframe": "uint8 role\nuint8 id\nuint32 system_time\nfloat32 voltage\nNode[] nodes",
    "Tagframe": "uint8 role\nuint8 id\nfloat32[3] pos_3d\nfloat32[8] dis_arr",
    "Anchorframe": "uint8 role\nuint8 id\nTagframe[] nodes",
    "Link": "uint8 id\nfloat32 dis",
    "Tag": "uint8 id\nLink[] anchors",
    "Tagsframe": "uint8 role\nuint8 id\nTag[] tags",
    "Lists": "string tag_id\nstring[] anchor_ids\nfloat64[] ranges",
    "Odd": "uint8 who\nint32 far",
    "Tdoa": "uint8 idA\nuint8 idB\nfloat64 data",
}
TYPES = get_typestore(Stores.ROS2_HUMBLE)
for name, text in DEFINITIONS.items():
    TYPES.register(get_types_from_msg(text, f"uwb/msg/{name}"))
START = 1_700_000_000


def make(name, *values):
    return TYPES.types[name if "/" in name else f"uwb/msg/{name}"](*values)


def header(seconds, frame=""):
    return make(
        "std_msgs/msg/Header", make("builtin_interfaces/msg/Time", int(seconds), round(seconds % 1 * 1e9)), frame
    )


def sonar(seconds, metres, frame=""):
    return make("sensor_msgs/msg/Range", header(seconds, frame), 0, 0.0, 0.0, 0.0, metres)


def bag(folder, messages, kind="bag"):
    """Each (topic, message) is recorded a second after the one before."""
    path, old = folder / ("run.bag" if kind == "bag" else "run"), kind == "bag"
    storage = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if old else rosbag2.Writer(path, version=9, storage_plugin=storage) as writer:
        links = {}
        for index, (topic, message) in enumerate(messages):
            if topic not in links:
                links[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPES)
            data = (TYPES.serialize_ros1 if old else TYPES.serialize_cdr)(message, message.__msgtype__)
            writer.write(links[topic], (START + index) * 10**9, data)
    return path


def heard(path, **options):
    return [row[1:] for row in rows_of(read.read_ranges(path, **options))]


TAG = make("Tagframe", 2, 6, np.ones(3, np.float32), np.array([0, 2.5, 0, 4, 0, 0, 0, 0], np.float32))
NODES = [make("Node", 1, 1, 2.5, -85, -80), make("Node", 2, 9, 7.0, -85, -80), make("Node", 1, 3, 4.0, -86, -81)]
MESSAGES = {
    "node frame": [make("Nodeframe", 2, 6, 5, 4.9, []), make("Nodeframe", 2, 6, 5, 4.9, NODES)],
    "at the anchors": [make("Nodeframe", 1, a, 5, 4.9, [make("Node", 2, 6, m, 0, 0)]) for a, m in ((1, 2.5), (3, 4))],
    "tag frame": [TAG],
    "anchor frame": [make("Anchorframe", 1, 0, [TAG])],
    "tags frame": [make("Tagsframe", 3, 0, [make("Tag", 6, [make("Link", 1, 2.5), make("Link", 3, 4)])])],
    "parallel lists": [make("Lists", "6", ["1", "3"], np.array([2.5, 4]))],
}


@pytest.mark.parametrize(("name", "kind"), list(zip(MESSAGES, ["bag", "mcap", "db3"] * 2, strict=True)))
def test_ranges_are_found_by_their_fields(tmp_path, name, kind):
    others = [("/sonar", sonar(START, 0.5))] if kind != "bag" else []
    path = bag(tmp_path, [*others, *[("/uwb", message) for message in MESSAGES[name]]], kind)
    assert heard(path) == heard(next(path.glob(f"*.{kind}"), path)) == [("6", "1", 2.5), ("6", "3", 4)]


def test_topics_and_fields_can_be_chosen(tmp_path):
    messages = [
        ("/a", TAG),
        ("/b", MESSAGES["node frame"][1]),
        ("/c", make("Odd", 4, 1500)),
        ("/d", make("Tdoa", 1, 2, -0.5)),
    ]
    path = bag(tmp_path, messages)
    with pytest.raises(FirstpathError, match="--topic from /a, /b, /d"):
        read.read_ranges(path)
    assert read.read_ranges(path, topic="b").ranges.rx_power.tolist() == [-80, -81]
    assert heard(path, topic="/c", columns="anchor=who,range_mm=far") == [("0", "4", 1.5)]
    pairs = read.read_ranges(path, topic="/d").ranges
    assert (pairs.anchors[pairs.anchor[0]], pairs.anchors[pairs.reference[0]], pairs.range[0]) == ("2", "1", -0.5)
    with pytest.raises(FirstpathError, match="no topic /e has ranges"):
        read.read_ranges(path, topic="/e")


def test_a_topic_for_each_link_and_stamps_on_another_clock(tmp_path):
    path = bag(
        tmp_path, [("/uwb/anchor1/range", sonar(START - 0.25, 2.5)), ("/uwb/anchor2/range", sonar(7, 4.0))], "mcap"
    )
    assert rows_of(read.read_ranges(path, anchors=["1", "2"])) == [
        (START - 0.25, "0", "1", 2.5),
        (START + 1, "0", "2", 4),
    ]


def test_sensors_come_with_the_ranges(tmp_path):
    def vector(*values):
        return make("geometry_msgs/msg/Vector3", *values)

    turn, twist = (
        make("geometry_msgs/msg/Quaternion", 0, 0, 1, 0),
        make("geometry_msgs/msg/Twist", vector(0.5, 0, 0), vector(0, 0, -0.25)),
    )
    pose = make("geometry_msgs/msg/Pose", make("geometry_msgs/msg/Point", 1, 2, 0), turn)
    spread = [
        make(f"geometry_msgs/msg/{name}WithCovariance", part, np.zeros(36))
        for name, part in (("Pose", pose), ("Twist", twist))
    ]
    imu = make(
        "sensor_msgs/msg/Imu",
        header(START),
        turn,
        np.zeros(9),
        vector(1, 2, 3),
        np.zeros(9),
        vector(4, 5, 6),
        np.zeros(9),
    )
    wheels = make("nav_msgs/msg/Odometry", header(START), "base", *spread)
    path = bag(tmp_path, [("/uwb", TAG), ("/imu", imu), ("/odom", wheels), ("/cmd_vel", twist)], "db3")
    found = read.read_ranges(path)
    assert (found.imu.tags, *found.imu.rate[0], *found.imu.force[0]) == (("6",), 1, 2, 3, 4, 5, 6)
    assert (found.odometry.tags, found.odometry.speed[0], found.odometry.yaw_rate[0]) == (("6",), 0.5, -0.25)
    assert read.read_odometry(path).speed.tolist() == [0.5]
    truth = read.read_truth(path, topic="cart=/odom")
    assert (truth.tags, *truth.position[0], truth.yaw[0]) == (("cart",), 1, 2, 0, np.pi)


def test_a_bag_without_definitions_takes_them_from_its_folder(tmp_path):
    path = bag(tmp_path, [("/uwb", TAG)], "db3")
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database, database:
        database.execute("DELETE FROM message_definitions")
    with pytest.raises(FirstpathError, match="does not define uwb/msg/Tagframe"):
        read.read_ranges(path)
    (path / "Tagframe.msg").write_text(DEFINITIONS["Tagframe"])
    assert heard(path) == [("6", "1", 2.5), ("6", "3", 4)]


def test_a_cut_bag_is_refused(tmp_path):
    path = bag(tmp_path, [("/uwb", TAG)])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(FirstpathError, match="cannot read this bag"):
        read.read_ranges(path)


@pytest.mark.parametrize("suffix", ["tum", "mcap"])
def test_our_own_poses_come_back(tmp_path, suffix):
    for fixes in POSED, replace(POSED, yaw=None, yaw_sd=None, roll=None, pitch=None):
        write.write_fixes(path := tmp_path / f"fixes.{suffix}", fixes)
        ours, back = fixes.take(slice(None, None, 2)), read.read_fixes(path)
        assert (back.yaw is None) == (ours.yaw is None)
        for name in ours.columns().keys() & {"time", "position", "yaw", "roll", "pitch"}:
            np.testing.assert_allclose(getattr(back, name), getattr(ours, name), rtol=1e-15, atol=1e-9)
    if suffix == "mcap":
        assert back.tags == ours.tags
        np.testing.assert_array_equal(back.covariance, ours.covariance)


def test_the_real_bag_with_lists_of_ranges(real_data):
    found, folder = read.read_ranges(path := real_data / "logs" / "isas-walk1.bag"), real_data / "isas-walk"
    ranges, table = found.ranges, pd.read_csv(folder / "walk1.ranges.csv", dtype={"anchor": str})
    ours = pd.DataFrame(rows_of(found), columns=["time", "tag", "anchor", "range"]).sort_values(["anchor", "time"])
    theirs = table.sort_values(["anchor", "time"])
    assert ours["anchor"].tolist() == theirs["anchor"].tolist()
    np.testing.assert_allclose(
        [ours["time"] - ranges.time[0] + table["time"][0], ours["range"]], theirs[["time", "range"]].T, atol=1e-5
    )
    np.testing.assert_allclose(found.imu.force, pd.read_csv(folder / "walk1.imu.csv")[["ax", "ay", "az"]], atol=1e-4)
    site = read.read_anchors(folder / "anchors.csv")
    assert dict(zip(found.site.anchors, found.site.positions.tolist(), strict=True)) == dict(
        zip(site.anchors, site.positions.tolist(), strict=True)
    )
    with pytest.raises(FirstpathError, match=r"--topic truth:NAME from .*/vive"):
        read.read_truth(path)


def test_the_real_bag_with_a_topic_for_each_link(real_data):
    path, site = real_data / "logs" / "turku.bag", read.read_anchors(real_data / "turku-platform" / "anchors.csv")
    ranges = read.read_ranges(path).ranges
    assert (sorted(ranges.tags), sorted(ranges.anchors)) == (["5", "6"], ["1", "2", "3", "4"])
    truth = read.read_truth(path, topic=["5=/vrpn_client_node/uwb_01/pose", "6=/vrpn_client_node/uwb_02/pose"])
    places = site.positions[[site.anchors.index(anchor) for anchor in ranges.anchors]][ranges.anchor]
    errors = ranges.range - np.linalg.norm(true_positions(ranges, truth) - places, axis=1)
    assert np.nanpercentile(errors, [25, 75]) == pytest.approx([0.37, 0.37], abs=0.1)  # the source's stated offset
