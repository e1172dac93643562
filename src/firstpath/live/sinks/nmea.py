"""One tag's fixes as a GPS receiver's sentences, for ArduPilot and PX4."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce
from operator import xor
from typing import Any

import numpy as np
import serial

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import Address
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer
from firstpath.live.sinks.network import Datagrams
from firstpath.live.sources.ports import PORT_ERRORS, RETRY, baud_of, open_port, port_problem

FARTHEST = 10_000.0  # m from the origin; beyond it the site's plane is no longer the ground's
SHORTEST_INTERVAL = 0.045  # s between sets of sentences, so at most about 20 Hz
SATELLITES = 12  # there are none, but autopilots want some before they arm
_QUALITY = {"ok": 1, "poor": 1, "coasting": 6}  # 6 is "estimated"; any other status is 0, no fix
_SEMI_MAJOR, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.694_379_990_14e-3  # WGS 84
_KNOT = 1852 / 3600  # m/s


@dataclass(frozen=True)
class Origin:
    """Where the site's (0, 0, 0) is on Earth."""

    latitude: float  # degrees
    longitude: float
    altitude: float  # m above sea level
    bearing: float  # of the site's +y axis, in degrees clockwise from true north

    @classmethod
    def parse(cls, text: str | None, bearing: float | None) -> "Origin":
        try:
            latitude, longitude, *altitude = map(float, (text or "").split(","))
            if abs(latitude) < 89 and abs(longitude) <= 180 and len(altitude) < 2 and math.isfinite(sum(altitude)):
                if bearing is None or not math.isfinite(bearing):
                    raise FirstpathError("NMEA needs --bearing: the site's +y axis in degrees clockwise from north")
                return cls(latitude, longitude, sum(altitude), bearing)
        except ValueError:
            pass
        raise FirstpathError("NMEA needs --origin LATITUDE,LONGITUDE[,ALTITUDE] of the site's 0,0,0, in degrees and m")

    def rotation(self) -> np.ndarray:
        """(2, 2), from the site's x, y to east, north."""
        cosine, sine = math.cos(math.radians(self.bearing)), math.sin(math.radians(self.bearing))
        return np.array([[cosine, sine], [-sine, cosine]])

    def degrees(self, east: float, north: float) -> tuple[float, float]:
        """Latitude and longitude by the ellipsoid's two radii at the origin, the map that autopilots undo."""
        latitude = math.radians(self.latitude)
        squeeze = 1 - _ECCENTRICITY_SQUARED * math.sin(latitude) ** 2
        across = _SEMI_MAJOR / math.sqrt(squeeze)
        along = across * (1 - _ECCENTRICITY_SQUARED) / squeeze
        eastward = math.degrees(east / ((across + self.altitude) * math.cos(latitude)))
        return self.latitude + math.degrees(north / (along + self.altitude)), (
            self.longitude + eastward + 180
        ) % 360 - 180


def _sentence(*fields: object) -> str:
    body = ",".join(map(str, fields))
    return f"${body}*{reduce(xor, body.encode()):02X}\r\n"


def _angle(degrees: float, digits: int, hemispheres: str) -> str:
    whole, minutes = divmod(round(abs(degrees) * 60e7), 60 * 10**7)  # rounded first, so that minutes stay below 60
    return f"{whole:0{digits}}{minutes / 1e7:010.7f},{hemispheres[degrees < 0]}"


def sentences(fix: Mapping[str, Any], origin: Origin, unix_time: float) -> bytes:
    """GGA, RMC and GST for a row of the fixes table."""
    seconds, hundredths = divmod(round(unix_time * 100), 100)
    moment = datetime.fromtimestamp(seconds, UTC)
    clock, date = f"{moment:%H%M%S}.{hundredths:02}", f"{moment:%d%m%y}"
    if fix["x"] is None or fix["cov_xx"] is None:
        empty = _sentence("GPGGA", clock, ",,,", 0, "00", "99.9", ",M,,M,,")
        return (empty + _sentence("GPRMC", clock, "V", ",,,,,", date, ",,N")).encode()
    turn = origin.rotation()
    latitude, longitude = origin.degrees(*turn @ (fix["x"], fix["y"]))
    place = f"{_angle(latitude, 2, 'NS')},{_angle(longitude, 3, 'EW')}"
    eastward, northward = turn @ (fix["vx"] or 0.0, fix["vy"] or 0.0)
    knots, course = math.hypot(eastward, northward) / _KNOT, round(math.degrees(math.atan2(eastward, northward)), 1)
    covariance = turn @ [[fix["cov_xx"], fix["cov_xy"]], [fix["cov_xy"], fix["cov_yy"]]] @ turn.T
    variances, axes = np.linalg.eigh(covariance)
    minor, major = np.sqrt(np.maximum(variances, 0))
    east_sd, north_sd = np.sqrt(np.maximum(np.diag(covariance), 0))
    # Autopilots judge a fix by HDOP, and accept up to about 1.4: here that is 0.7 m of horizontal error.
    dilution = min(max(2 * math.hypot(major, minor), 0.5), 99.9)
    quality, altitude = _QUALITY.get(fix["status"], 0), origin.altitude + (fix["z"] or 0.0)
    state, mode = {1: ("A", "A"), 6: ("V", "E"), 0: ("V", "N")}[quality]
    errors = (fix["residual"] or 0.0, major, minor, math.degrees(math.atan2(*axes[:, 1])) % 180, north_sd, east_sd)
    return (
        _sentence("GPGGA", clock, place, quality, SATELLITES, f"{dilution:.1f}", f"{altitude:.2f}", "M,0.0,M,,")
        + _sentence("GPRMC", clock, state, place, f"{knots:.3f}", f"{course % 360:.1f}", date, ",", mode)
        # A deviation of 0, as for a known height, would read as "not given".
        + _sentence("GPGST", clock, *[f"{e:.3f}" for e in errors], f"{max(math.sqrt(fix['cov_zz'] or 0), 0.01):.3f}")
    ).encode()


class _SerialOut(Writer[list[bytes]]):
    """Only the newest fix is worth sending to an autopilot."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        self._address, self._baud = address, baud_of(address)
        self._port: serial.Serial | None = None
        self._retry_at = 0.0
        super().__init__(address.label, ledger)

    def write(self, items: list[list[bytes]]) -> None:
        self.drop(len(items) - 1)
        try:
            if self._port is None and time.monotonic() >= self._retry_at:
                self._port = open_port(self._address, self._baud)
                self.ledger.connection(self.label)
            if self._port:
                self._port.write(data := items[-1][0])
                time.sleep(len(data) * 10 / self._baud)  # until it has left, so that nothing ages in the driver
                return
        except PORT_ERRORS as error:
            self.ledger.connection(self.label, port_problem(error))
            self.finish()
            self._retry_at = time.monotonic() + RETRY
        self.drop(1)

    def finish(self) -> None:
        if self._port:
            self._port.close()
            self._port = None


class NmeaSink:
    def __init__(self, address: Address, origin: Origin, ledger: Ledger) -> None:
        over_serial = address.scheme == "nmea+serial"
        address.allow("tag", *["baud"] * over_serial)
        self._label, self._origin, self._ledger = address.label, origin, ledger
        self._out = _SerialOut(address, ledger) if over_serial else Datagrams(address, ledger)
        self._tag = address.options.get("tag")
        self._seen: set[str] = set()
        self._last = -math.inf
        self._to_unix: float | None = None

    def send(self, batch: Batch) -> None:
        for fix in batch.rows:
            if self._tag not in (None, fix["tag"]):
                continue
            if problem := self._problem(fix):
                self._ledger.say_once(f"{self._label}: {problem}")
                self._ledger.drop(f"rows for {self._label}")
                continue
            if self._to_unix is None:  # the fixes' own clock gives the steps, which is what an autopilot's filter needs
                self._to_unix = time.time() - fix["time"]
            if abs(fix["time"] - self._last) < SHORTEST_INTERVAL:
                self._ledger.drop(f"rows over 20 Hz for {self._label}")
                continue
            if not 0 < fix["time"] - self._last < 3600 and self._last > -math.inf:  # that clock has jumped
                self._to_unix = max(time.time(), self._last + self._to_unix + SHORTEST_INTERVAL) - fix["time"]
            self._last = fix["time"]
            data = sentences(fix, self._origin, fix["time"] + self._to_unix)
            self._out.send(data) if isinstance(self._out, Datagrams) else self._out.send([data])

    def _problem(self, fix: Mapping[str, Any]) -> str:
        if len(self._seen) < 2:
            self._seen.add(fix["tag"])
        if len(self._seen) > 1:  # a vehicle must never be given another's position
            return "there are several tags, so nothing is sent: choose one with ?tag=ID"
        if math.hypot(fix["x"] or 0, fix["y"] or 0) > FARTHEST:
            return f"the tag is over {FARTHEST:,.0f} m from the site's 0,0: use local coordinates"
        return ""

    def backed_up(self) -> bool:
        return False

    def close(self) -> None:
        self._out.close()
