import math
import time
from itertools import pairwise

import numpy as np
import pynmea2
import pytest
from live.harness import Terminal, round_at, stroll, until
from pymavlink.dialects.v20 import common
from scipy.spatial.transform import Rotation

from firstpath.live.sinks.autopilot import Origin, is_reset, pose_of
from firstpath.live.sinks.mavlink import MavlinkEncoder
from firstpath.live.sinks.nmea import sentences

FIX = {"x": 30.0, "y": 40.0, "z": 1.5, "vx": 0.0, "vy": 1.0, "vz": 0.3, "residual": 0.05, "status": "ok"}
FIX |= {"cov_xx": 0.01, "cov_xy": 0.0, "cov_yy": 0.09, "cov_zz": 0.25}
TURNED = FIX | {"yaw": 0.4, "yaw_sd": 0.03, "roll": 0.1, "pitch": -0.2}
ORIGIN = Origin(48.1, 11.5, 500)


def parse(data):
    """By kind, in order. The two $PHD sentences are told by their ids, and give their values."""
    assert data.endswith(b"\r\n")
    parsed = {}
    for line in data.decode().splitlines():
        body, checksum = line[1:].split("*")
        assert int(checksum, 16) == pynmea2.NMEASentence.checksum(body)
        kind, *fields = body.split(",")
        parsed |= {fields[1]: list(map(int, fields[5:]))} if kind == "PHD" else {kind[2:]: pynmea2.parse(line)}
    return parsed


def east_north(sentence, origin, radius=6_371_000):
    """As PX4 projects it: azimuthal equidistant, on a sphere."""
    lat, lon, lat0, lon0 = np.radians([sentence.latitude, sentence.longitude, origin.latitude, origin.longitude])
    north = math.cos(lat0) * math.sin(lat) - math.sin(lat0) * math.cos(lat) * math.cos(lon - lon0)
    return radius * math.cos(lat) * math.sin(lon - lon0), radius * north


def decode(data):
    return {message.get_type(): message for message in common.MAVLink(None).parse_buffer(data) or ()}


@pytest.mark.parametrize(("latitude", "longitude"), [(52.2, 21.0), (-33.9, -70.6), (0.0001, 179.9999), (64.0, -0.0001)])
@pytest.mark.parametrize(("bearing", "expected"), [(0, (30, 40)), (90, (40, -30)), (216.8699, (-48, -14))])
def test_the_position_on_the_autopilots_spheres(latitude, longitude, bearing, expected):
    origin = Origin(latitude, longitude, 300.0)
    sent = parse(sentences(pose_of(FIX, bearing), 1748779259.996, origin))
    gga, rmc, gst = sent["GGA"], sent["RMC"], sent["GST"]
    for radius in 6_371_000, 6_378_100:
        np.testing.assert_allclose(east_north(gga, origin, radius), expected, atol=0.03)
    assert (gga.gps_qual, gga.altitude, len(gga.data), len(rmc.data), len(gst.data)) == (1, 301.5, 14, 12, 8)
    assert (rmc.status, rmc.latitude, rmc.datetime.isoformat()) == ("A", gga.latitude, "2025-06-01T12:01:00+00:00")
    assert (rmc.spd_over_grnd, rmc.true_course) == pytest.approx((1.944, bearing), abs=0.05)
    assert (gst.std_dev_major, gst.std_dev_minor, gst.std_dev_altitude) == (0.3, 0.1, 0.5)
    assert math.sin(math.radians(gst.orientation - bearing)) == pytest.approx(0, abs=1e-4)


def test_accuracy_climb_and_heading_come_before_the_sentence_that_publishes_them():
    sent = parse(sentences(pose_of(TURNED, 90), 0.0, ORIGIN))
    assert list(sent) == ["GST", "26", "12", "HDT", "GGA", "RMC"]
    assert (sent["GST"].std_dev_latitude, sent["GST"].std_dev_longitude) == (0.1, 0.3)
    assert (sent["26"], sent["12"]) == ([100, 300, 500, 316, 316, 316], [0, 100, -30])
    assert float(sent["HDT"].heading) == pytest.approx(180 - math.degrees(0.4), abs=0.01)


def test_an_assumed_height_and_an_unknown_heading_are_not_passed_off_as_measured():
    pose = pose_of(TURNED | {"cov_zz": 0.0, "vz": 0.0, "yaw_sd": 1.5}, 0)
    sent = parse(sentences(pose, 0.0, ORIGIN))
    assert list(sent) == ["GST", "26", "GGA", "RMC"]
    assert (sent["GST"].std_dev_altitude, sent["26"][2]) == (4, 4000)
    assert decode(MavlinkEncoder(1, None)(pose, 0.0, 0))["VISION_POSITION_ESTIMATE"].covariance[20] > 9


@pytest.mark.parametrize(
    ("change", "age", "usable"),
    [
        ({"status": "coasting"}, 0, True),
        ({"status": "coasting", "cov_xx": 1.0}, 0, False),
        ({"status": "ambiguous"}, 0, False),
        ({"status": "lost", "x": math.nan, "cov_xx": math.nan}, 0, False),
        ({}, 1.2, True),
        ({}, 1.6, False),
    ],
)
def test_a_doubtful_or_old_fix_is_no_fix(change, age, usable):
    pose = pose_of(FIX | change, 0, age)
    gga, rmc = map(parse(sentences(pose, 0.0, ORIGIN)).get, ("GGA", "RMC"))
    assert (gga.gps_qual, rmc.status, len(gga.data), len(rmc.data)) == (usable, "VA"[usable], 14, 12)
    assert ("VISION_POSITION_ESTIMATE" in decode(MavlinkEncoder(1, None)(pose, 0.0, 0))) == usable


def test_a_prediction_moves_on_and_grows_less_sure():
    now, later = pose_of(FIX, 0), pose_of(FIX, 0, 1.0)
    np.testing.assert_allclose(later.position - now.position, (1, 0, -0.3))
    assert (np.diag(later.covariance) > np.diag(now.covariance) + 0.25).all()


def test_mavlinks_frames_and_fields():
    sent = decode(MavlinkEncoder(7, ORIGIN)(pose_of(TURNED | {"cov_xy": 0.02}, 30), 1750000000.25, 259))
    assert list(sent) == ["HEARTBEAT", "SET_GPS_GLOBAL_ORIGIN", "VISION_POSITION_ESTIMATE", "VISION_SPEED_ESTIMATE"]
    assert [(message.get_srcSystem(), message.get_seq()) for message in sent.values()] == [(7, n) for n in range(4)]
    _, origin, pose, speed = sent.values()
    assert (origin.latitude, origin.longitude, origin.altitude) == (481_000_000, 115_000_000, 500_000)
    assert (pose.usec, pose.reset_counter, speed.reset_counter) == (1750000000_250000, 3, 3)
    to_ned = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]]) @ Rotation.from_euler("z", -30, degrees=True).as_matrix()
    np.testing.assert_allclose([pose.x, pose.y, pose.z], to_ned @ (30, 40, 1.5), atol=1e-5)
    np.testing.assert_allclose([speed.x, speed.y, speed.z], to_ned @ (0, 1, 0.3), atol=1e-6)
    body = to_ned @ Rotation.from_euler("ZYX", [0.4, -0.2, 0.1]).as_matrix() @ np.diag([1, -1, -1])
    np.testing.assert_allclose(
        Rotation.from_euler("ZYX", [pose.yaw, pose.pitch, pose.roll]).as_matrix(), body, atol=1e-6
    )
    spread = to_ned @ [[0.01, 0.02, 0], [0.02, 0.09, 0], [0, 0, 0.25]] @ to_ned.T
    expected = [spread[0, 0], spread[0, 1], spread[1, 1], 0.25, 0.03**2]
    np.testing.assert_allclose(np.array(pose.covariance)[[0, 1, 6, 11, 20]], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("before", "reset"),
    [
        (TURNED | {"x": 30.3, "yaw": 0.4 + math.tau}, False),
        (TURNED | {"x": 35}, True),
        (TURNED | {"yaw": 2}, True),
        (FIX, True),
    ],
)
def test_a_jump_in_position_or_heading_is_a_reset(before, reset):
    assert is_reset(pose_of(before, 0), pose_of(TURNED, 0)) == reset


def test_a_slow_tag_is_sent_at_a_steady_rate_and_never_another_tags_position(serve_udp, receiver, tmp_path):
    with Terminal(tmp_path / "autopilot") as autopilot:
        sinks = f"nmea+udp://127.0.0.1:{receiver.getsockname()[1]}", f"mavlink+serial:{autopilot.link}?tag=cart"
        service = serve_udp("--to", sinks[0], "--to", sinks[1], "--origin", "48.1,11.5,500", "--bearing", 0)
        parser, poses, sets = common.MAVLink(None), [], []

        def listen(then):
            def heard():
                sets.append(parse(receiver.recv(1000)))
                poses.extend(m for m in parser.parse_buffer(autopilot.read(0)) or () if "POSITION" in m.get_type())
                return then()

            until(heard)

        assert parse(receiver.recv(1000))["GGA"].gps_qual == 0
        for second in range(3):
            service.send(round_at(second, 2, 3))
            later = time.monotonic() + 1
            listen(lambda later=later: time.monotonic() > later)
        valid = [sent for sent in sets if sent["GGA"].gps_qual]
        stamps = [sent["RMC"].datetime.timestamp() for sent in valid]
        assert len(valid) > 15
        assert np.median(np.diff(stamps)) == pytest.approx(0.1, abs=0.02)
        np.testing.assert_allclose(east_north(valid[-1]["GGA"], ORIGIN), (2, 3), atol=0.2)
        assert len(poses) > len(valid)
        assert all(before.usec < after.usec for before, after in pairwise(poses))
        np.testing.assert_allclose([poses[-1].x, poses[-1].y, poses[-1].z], (3, 2, -1), atol=0.2)

        listen(lambda: not sets[-1]["GGA"].gps_qual)  # the tag has fallen silent
        resets = poses[-1].reset_counter
        service.send(*stroll(5, [6], "other"), round_at(5, 2, 3))
        listen(lambda: poses[-1].reset_counter > resets)
        assert poses[-1].y == pytest.approx(2, abs=0.3)
        assert "several tags" in str(service.problems())
        assert not sets[-1]["GGA"].gps_qual
        service.stop()
