import math

import numpy as np
import pynmea2
import pytest
from devices.boards import place
from live.harness import Terminal, json_round

from firstpath.live.sinks.nmea import Origin, sentences

FIX = {"x": 30.0, "y": 40.0, "z": 1.5, "vx": 0.0, "vy": 1.0, "residual": 0.05, "status": "ok"}
FIX |= {"cov_xx": 0.01, "cov_xy": 0.0, "cov_yy": 0.09, "cov_zz": 0.25}


def parse(data):
    assert data.endswith(b"\r\n")
    return [pynmea2.parse(line, check=True) for line in data.decode().splitlines()]


def east_north(sentence, origin):
    """By way of Earth-centred coordinates, which the sink does not use."""

    def centred(latitude, longitude):
        lat, lon = np.radians([latitude, longitude])
        a, b = 6378137.0, 6356752.314245
        radius = a**2 / math.hypot(a * math.cos(lat), b * math.sin(lat))
        ring = (radius + origin.altitude) * math.cos(lat)
        return np.array(
            [ring * math.cos(lon), ring * math.sin(lon), (radius * b**2 / a**2 + origin.altitude) * math.sin(lat)]
        )

    lat, lon = np.radians([origin.latitude, origin.longitude])
    step = centred(sentence.latitude, sentence.longitude) - centred(origin.latitude, origin.longitude)
    north = -math.sin(lat) * math.cos(lon), -math.sin(lat) * math.sin(lon), math.cos(lat)
    return step @ (-math.sin(lon), math.cos(lon), 0), step @ north


@pytest.mark.parametrize(("latitude", "longitude"), [(52.2, 21.0), (-33.9, -70.6), (0.0001, 179.9999), (64.0, -0.0001)])
@pytest.mark.parametrize(("bearing", "expected"), [(0, (30, 40)), (90, (40, -30)), (216.8699, (-48, -14))])
def test_the_position_on_earth(latitude, longitude, bearing, expected):
    origin = Origin(latitude, longitude, 300.0, bearing)
    gga, rmc, gst = parse(sentences(FIX, origin, 1748779259.996))
    np.testing.assert_allclose(east_north(gga, origin), expected, atol=0.002)
    assert (gga.gps_qual, gga.altitude, len(gga.data), len(rmc.data), len(gst.data)) == (1, 301.5, 14, 12, 8)
    assert (rmc.status, rmc.latitude, rmc.datetime.isoformat()) == ("A", gga.latitude, "2025-06-01T12:01:00+00:00")
    assert (rmc.spd_over_grnd, rmc.true_course) == pytest.approx((1.944, bearing), abs=0.05)
    assert (gst.std_dev_major, gst.std_dev_minor, gst.std_dev_altitude) == (0.3, 0.1, 0.5)
    assert math.sin(math.radians(gst.orientation - bearing)) == pytest.approx(0, abs=1e-4)
    if bearing == 90:
        assert (gst.std_dev_latitude, gst.std_dev_longitude) == (0.1, 0.3)


@pytest.mark.parametrize(
    ("change", "quality"), [({"status": "coasting"}, 6), ({"status": "ambiguous"}, 0), ({"x": None}, 0)]
)
def test_a_doubtful_fix_is_no_fix(change, quality):
    gga, rmc, *_ = parse(sentences(FIX | change, Origin(10, 10, 0, 0), 0.0))
    assert (gga.gps_qual, rmc.status, len(gga.data), len(rmc.data)) == (quality, "V", 14, 12)
    assert rmc.datestamp.isoformat() == "1970-01-01"


def test_over_udp_and_serial_one_tag_only(serve_udp, receiver, tmp_path):
    origin = Origin(48.1, 11.5, 500, 0)
    with Terminal(tmp_path / "autopilot") as autopilot:
        sinks = (
            "--to",
            f"nmea+udp://127.0.0.1:{receiver.getsockname()[1]}",
            "--to",
            f"nmea+serial:{autopilot.link}?tag=cart",
        )
        service = serve_udp(*sinks, "--origin", "48.1,11.5,500", "--bearing", 0)
        times = []
        for step in range(5):
            service.send(json_round(step))
            gga, rmc, _ = parse(receiver.recv(1000))
            assert gga.lat.encode() in autopilot.read_until(b"$GPGST")
            times.append(rmc.datetime.timestamp())
        np.testing.assert_allclose(np.diff(times), 0.1, atol=0.011)
        np.testing.assert_allclose(east_north(gga, origin), place(4)[:2], atol=0.15)
        service.send(json_round(5, "other"))
        service.said("several tags")
        service.send(json_round(6))
        service.await_fixes(7)
        service.stop()
        assert autopilot.read().count(b"$GPGGA") == 1
    receiver.setblocking(False)
    with pytest.raises(BlockingIOError):
        receiver.recv(1000)
