"""What the NMEA and MAVLink sinks share: one vehicle's state in north, east and down, at a steady rate."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import serial

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.live.addresses import Address
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer
from firstpath.live.sinks.network import Datagrams
from firstpath.live.sources.ports import PORT_ERRORS, RETRY, baud_of, open_port, port_problem

FARTHEST = 10_000.0  # m from the origin; beyond it the site's plane is no longer the ground's
LONGEST_PREDICTION = 1.5  # s after a fix, so that a tag at 1 Hz will do
ACCELERATION = 1.0  # m/s^2, the deviation that a prediction allows for
COASTING_LIMIT = 0.5  # m of horizontal deviation up to which a coasting fix is still one
JUMP = 0.5  # m, and radians: a change that is larger than this, and than its uncertainty explains, is a reset
KNOWN_HEADING = 0.2  # rad of deviation


@dataclass(frozen=True)
class Origin:
    """Where the site's (0, 0, 0) is on Earth."""

    latitude: float  # degrees
    longitude: float
    altitude: float = 0.0  # m above sea level

    def __post_init__(self) -> None:
        if not (abs(self.latitude) < 89 and abs(self.longitude) <= 180):
            raise FirstpathError(
                "--origin takes the LATITUDE,LONGITUDE[,ALTITUDE] of the site's 0,0,0, in degrees and m"
            )


@dataclass(frozen=True, eq=False)
class Pose:
    position: Array  # (3,) m north, east and down
    velocity: Array  # (3,) m/s
    covariance: Array  # (2, 2) m^2 of north and east
    vertical_sd: float | None  # m; None when the height is assumed, not measured
    speed_sd: float  # m/s, along each axis
    attitude: tuple[float, float, float] | None  # roll, pitch and heading of a body that has x forward and z up
    heading_sd: float  # rad
    residual: float  # m


def pose_of(fix: Mapping[str, Any], bearing: float, age: float = 0.0) -> Pose | None:
    """A row of the fixes table, carried `age` seconds on; None if a vehicle should not steer by it.

    `bearing` is that of the site's +y axis, in degrees clockwise from north.
    """
    horizontal = math.sqrt(fix["cov_xx"] + fix["cov_yy"])
    usable = fix["status"] in ("ok", "poor") or (fix["status"] == "coasting" and horizontal <= COASTING_LIMIT)
    if not usable or age > LONGEST_PREDICTION or not math.isfinite(fix["x"] + horizontal):
        return None
    cosine, sine = math.cos(math.radians(bearing)), math.sin(math.radians(bearing))
    turn = np.array([[-sine, cosine, 0], [cosine, sine, 0], [0, 0, -1]])
    position, velocity = (turn @ np.nan_to_num([fix[kind + axis] for axis in "xyz"]) for kind in ("", "v"))
    speed_sd = max(horizontal, 0.1)  # fixes carry none: a track's velocity rests on about a second of positions
    growth = (speed_sd * age) ** 2 + (ACCELERATION * age**2 / 2) ** 2
    plane = turn[:2, :2] @ [[fix["cov_xx"], fix["cov_xy"]], [fix["cov_xy"], fix["cov_yy"]]] @ turn[:2, :2].T
    attitude = None
    if (heading_sd := fix.get("yaw_sd", math.nan)) <= KNOWN_HEADING:
        roll, pitch = np.nan_to_num([fix.get("roll", 0.0), fix.get("pitch", 0.0)]).tolist()
        attitude = roll, -pitch, math.remainder(math.radians(bearing + 90) - fix["yaw"], math.tau)
    return Pose(
        position + age * velocity,
        velocity,
        plane + growth * np.eye(2),
        math.sqrt(fix["cov_zz"] + growth) if fix["cov_zz"] > 0 else None,
        math.hypot(speed_sd, ACCELERATION * age / 2),
        attitude,
        heading_sd + age / 2,
        float(np.nan_to_num(fix["residual"])),
    )


def is_reset(before: Pose | None, after: Pose | None) -> bool:
    """Whether the estimate jumps between two poses for the same moment."""
    if before is None or after is None:
        return after is not None
    spread = np.trace(before.covariance) + (before.vertical_sd or 0) ** 2
    if np.linalg.norm(after.position - before.position) > JUMP + 3 * math.sqrt(spread):
        return True
    if before.attitude is None or after.attitude is None:
        return after.attitude is not None
    return abs(math.remainder(after.attitude[2] - before.attitude[2], math.tau)) > JUMP + 3 * before.heading_sd


Encoder = Callable[[Pose | None, float, int], bytes]  # from a pose or none, the Unix time and the number of resets


class AutopilotSink:
    """Autopilots time out between a slow tag's fixes, so the latest is predicted on to each tick."""

    def __init__(self, address: Address, encode: Encoder, bearing: float, rate: float, ledger: Ledger) -> None:
        self._label, self._encode, self._bearing, self._ledger = address.label, encode, bearing, ledger
        self._interval = 1 / (address.number("rate", rate, 5, 50) or rate)
        self._out = _SerialOut(address, ledger) if address.scheme.endswith("serial") else Datagrams(address, ledger)
        self._tag = address.options.get("tag")
        self._seen: set[str] = set()
        self._fix: Mapping[str, Any] | None = None
        self._fixed_at, self._resets = 0.0, 0
        self._to_unix = time.time() - time.monotonic()  # a step of the system's clock must not reach the autopilot
        self._due = time.monotonic()
        self._timer = ledger.loop.call_soon(self._tick)

    def send(self, batch: Batch) -> None:
        rows = [row for row, tag in enumerate(batch.tags) if self._tag in (None, tag)]
        if len(self._seen) < 2:
            self._seen.update(batch.tags[row] for row in rows)
        if not rows:
            return
        fix, now, problem = Batch(batch.fixes.take(np.array(rows[-1:]))).rows[0], time.monotonic(), ""
        if len(self._seen) > 1:  # a vehicle must never be given another's position
            problem = "there are several tags, so no position is sent: choose one with ?tag=ID"
        elif math.hypot(fix["x"], fix["y"]) > FARTHEST:
            problem = f"the tag is over {FARTHEST:,.0f} m from the site's 0,0: use local coordinates"
        self._ledger.problem(f"the vehicle at {self._label}", problem)
        before, self._fix, self._fixed_at = self._pose(now), None if problem else fix, now
        self._resets += is_reset(before, self._pose(now))

    def _pose(self, now: float) -> Pose | None:
        return None if self._fix is None else pose_of(self._fix, self._bearing, now - self._fixed_at)

    def _tick(self) -> None:
        now = time.monotonic()
        if data := self._encode(self._pose(now), now + self._to_unix, self._resets):
            self._out.send(data) if isinstance(self._out, Datagrams) else self._out.send([data])
        self._due = max(self._due + self._interval, now + self._interval / 2)
        self._timer = self._ledger.loop.call_later(self._due - now, self._tick)

    def backed_up(self) -> bool:
        return False

    def close(self) -> None:
        self._timer.cancel()
        self._out.close()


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
