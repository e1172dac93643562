"""A vehicle's pose as a GPS receiver's sentences, for ArduPilot and PX4."""

import math
from datetime import UTC, datetime
from functools import reduce
from operator import xor

import numpy as np

from firstpath.live.sinks.autopilot import Origin, Pose

RATE = 10.0  # Hz; ArduPilot wants more than 4.7
SATELLITES = 12  # there are none, but autopilots want some before they arm
ASSUMED_HEIGHT_SD = 4.0  # m: next to no weight, yet within what both autopilots accept for arming
# Both turn degrees back into metres on a sphere: ArduPilot's has 6,378,100 m, and PX4's 6,371,000 m.
RADIUS = 6_374_550.0
_KNOT = 1852 / 3600  # m/s


def _sentence(*fields: object) -> str:
    body = ",".join(map(str, fields))
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def _angle(degrees: float, digits: int, hemispheres: str) -> str:
    whole, minutes = divmod(round(abs(degrees) * 60e7), 60 * 10**7)  # rounded first, so that minutes stay below 60
    return f"{whole:0{digits}}{minutes / 1e7:010.7f},{hemispheres[degrees < 0]}"


def sentences(pose: Pose | None, unix_time: float, origin: Origin) -> bytes:
    """One set. RMC comes last, since it is what makes both autopilots take in all that came before."""
    seconds, hundredths = divmod(round(unix_time * 100), 100)
    moment = datetime.fromtimestamp(seconds, UTC)
    clock, date = f"{moment:%H%M%S}.{hundredths:02}", f"{moment:%d%m%y}"
    if pose is None:
        empty = _sentence("GPGGA", clock, ",,,", 0, "00", "99.9", ",M,,M,,")
        return (empty + _sentence("GPRMC", clock, "V", ",,,,,", date, ",,N")).encode()
    north, east, down = pose.position
    latitude = origin.latitude + math.degrees(north / RADIUS)
    eastward = math.degrees(east / (RADIUS * math.cos(math.radians((latitude + origin.latitude) / 2))))
    place = f"{_angle(latitude, 2, 'NS')},{_angle((origin.longitude + eastward + 180) % 360 - 180, 3, 'EW')}"
    variances, axes = np.linalg.eigh(pose.covariance)
    minor, major = np.sqrt(np.maximum(variances, 0))
    # A deviation that rounds to 0 would read as "not given".
    deviations = np.maximum([*np.sqrt(np.diag(pose.covariance)), pose.vertical_sd or ASSUMED_HEIGHT_SD], 0.01)
    errors = (pose.residual, major, minor, math.degrees(math.atan2(axes[1, 1], axes[0, 1])) % 180, *deviations)
    lines = [_sentence("GPGST", clock, *[f"{error:.3f}" for error in errors])]
    # ArduPilot reads no GST, but it does read Allystar's accuracies in mm and mm/s, and velocity in cm/s.
    lines.append(_sentence("PHD,01,26,,,0", *[round(1000 * sd) for sd in (*deviations, *[pose.speed_sd] * 3)]))
    if pose.vertical_sd is not None:  # or it would be told that the vehicle is not climbing
        lines.append(_sentence("PHD,01,12,,,0", *[round(100 * speed) for speed in pose.velocity]))
    if pose.attitude:
        lines.append(_sentence("GPHDT", f"{round(math.degrees(pose.attitude[2]), 2) % 360:.2f}", "T"))
    # Autopilots judge a fix by HDOP, and accept up to about 1.4: here that is 0.7 m of horizontal error.
    dilution, altitude = min(max(2 * math.hypot(major, minor), 0.5), 99.9), origin.altitude - down
    lines.append(_sentence("GPGGA", clock, place, 1, SATELLITES, f"{dilution:.1f}", f"{altitude:.2f}", "M,0.0,M,,"))
    knots, course = math.hypot(*pose.velocity[:2]) / _KNOT, math.degrees(math.atan2(*pose.velocity[1::-1]))
    lines.append(_sentence("GPRMC", clock, "A", place, f"{knots:.3f}", f"{round(course, 1) % 360:.1f}", date, ",,A"))
    return "".join(lines).encode()
