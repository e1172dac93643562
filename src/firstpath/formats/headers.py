"""What a column's name means: its role and its unit."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ID_LENGTH

# How many of each unit make a metre or a second. Dividing by them turns 1234 mm into exactly 1.234.
LENGTH_UNITS = {"cm": 100.0, "mm": 1000.0, "dm": 10.0, "ft": 1 / 0.3048, "feet": 1 / 0.3048, "in": 1 / 0.0254}
LENGTH_UNITS |= dict.fromkeys(["m", "metre", "metres", "meter", "meters"], 1.0)
LENGTH_UNITS |= {"centimetres": 100.0, "centimeters": 100.0, "millimetres": 1000.0, "millimeters": 1000.0}
TIME_UNITS = dict.fromkeys(["s", "sec", "secs", "seconds", "utc"], 1.0) | {"min": 1 / 60, "days": 1 / 86400}
TIME_UNITS |= dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 1e3)
TIME_UNITS |= dict.fromkeys(["us", "usec", "micros", "microseconds"], 1e6) | {"ns": 1e9, "nanoseconds": 1e9}
_DEGREE = 180 / math.pi
ANGLE_UNITS = {"rad": 1.0, "radians": 1.0, "deg": _DEGREE, "degrees": _DEGREE}
RATE_UNITS = ANGLE_UNITS | {"rads": 1.0, "radps": 1.0, "degs": _DEGREE, "dps": _DEGREE, "degps": _DEGREE}
FORCE_UNITS = {"ms2": 1.0, "mps2": 1.0, "g": 1 / 9.80665, "mg": 1000 / 9.80665}
SPEED_UNITS = {"ms": 1.0, "mps": 1.0, "cms": 100.0, "mms": 1000.0, "kmh": 3.6}

Roles = Mapping[str, str]  # each role's spellings, best first, in lower case and without punctuation

_TIME = "time timestamp t ts stamp datetime unixtime epoch elapsedtime elapsed seconds millis micros ms date"
_TAG = "tag tagid tagname tagaddress idtag mobile rover"
_ANCHOR = "anchor anchorid anchorname anchoraddress idanchor beacon beaconid basestation station"
_AXES = {axis: f"{axis} pos{axis} {axis}pos position{axis} p{axis} {axis}coordinate true{axis}" for axis in "xyz"}
_AXES = {"x": f"{_AXES['x']} east easting", "y": f"{_AXES['y']} north northing", "z": f"{_AXES['z']} height up"}

ANCHOR_ROLES: Roles = {"anchor": f"{_ANCHOR} id name address label"} | {
    axis: f"{spellings} anchor{axis}" for axis, spellings in _AXES.items()
}
BODY_ROLES: Roles = {"body": "body bodyid", "tag": _TAG} | _AXES
TRUTH_ROLES: Roles = {"time": _TIME, "tag": f"{_TAG} body"} | _AXES | {"yaw": "yaw"}
TRUTH_ROLES = dict(TRUTH_ROLES) | {f"q{axis}": f"q{axis} orientation{axis} quat{axis}" for axis in "xyzw"}
ANGLES = ("yaw", "yaw_sd", "roll", "pitch")
IMU_ROLES: Roles = (
    {"time": _TIME, "tag": f"{_TAG} body"}
    | {f"a{axis}": f"a{axis} acc{axis} accel{axis}" for axis in "xyz"}
    | {f"g{axis}": f"g{axis} gyro{axis} gyr{axis}" for axis in "xyz"}
)
ODOMETRY_ROLES: Roles = {"time": _TIME, "tag": f"{_TAG} body", "speed": "speed", "yaw_rate": "yawrate"}
ARRIVAL_ROLES: Roles = {"time": _TIME} | {name: name for name in ("sender", "receiver", "received", "sent")}
FIX_NUMBERS = ("vx", "vy", "vz", "cov_xx", "cov_xy", "cov_yy", "cov_zz", "anchors", "residual")
FIX_ROLES: Roles = dict(TRUTH_ROLES) | {
    name: name.replace("_", "") for name in (*FIX_NUMBERS, *ANGLES, "status", "floor")
}
RANGE_ROLES: Roles = {
    "time": _TIME,
    "tag": f"{_TAG} initiator from fromid",
    "anchor": f"{_ANCHOR} responder to toid address id",
    "range": "range distance dist measuredrange measureddistance rawrange rangemeasured",
    "rx_power": "rxpower rxlevel rssi rss rxl",
    "fp_power": "fppower firstpathpower fplevel fprssi fpl",
    "preamble_count": "preamblecount rxpacc",
    "cir": "cir",
    "first_path": "firstpath firstpathindex fpindex fpidx",
    "true_range": "truerange truedistance gtrange groundtruthrange",
    "nlos": "nlos",
    "reference": "reference",
    "difference": "difference",
    "predicted_error": "predictederror",
    "error_sd": "errorsd",
}
_UNITS = dict.fromkeys(["x", "y", "z", "range", "true_range"], LENGTH_UNITS) | {"time": TIME_UNITS}
_UNITS |= dict.fromkeys(["difference", "predicted_error", "error_sd"], LENGTH_UNITS)
_UNITS |= dict.fromkeys(ANGLES, ANGLE_UNITS) | dict.fromkeys(["gx", "gy", "gz", "yaw_rate"], RATE_UNITS)
_UNITS |= dict.fromkeys(["ax", "ay", "az"], FORCE_UNITS) | {"speed": SPEED_UNITS}
_UNITS |= {"rx_power": {"dbm": 1.0}, "fp_power": {"dbm": 1.0}}


@dataclass(frozen=True)
class Column:
    index: int
    per_unit: float | None = None  # cells per metre or second, when the header says


def plain(name: str) -> str:
    """A name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower().replace("μ", "u"))


def is_unit(cell: str) -> bool:
    return any(plain(cell) in units for units in _UNITS.values())


@cache
def _meanings(role: str, spellings: str) -> dict[str, tuple[int, float | None]]:
    """Every plain name for a role, with its rank and unit."""
    meanings: dict[str, tuple[int, float | None]] = {}
    units = _UNITS.get(role, {})
    for rank, spelling in enumerate(spellings.split()):
        meanings |= {spelling + link + unit: (rank, units[unit]) for unit in units for link in ("", "in")}
        meanings[spelling] = (rank, units.get(spelling))
    return meanings


def find_columns(names: Sequence[str], roles: Roles) -> dict[str, Column]:
    """The column for each role that has one."""
    found, plain_names = {}, [plain(name) for name in names]
    for role, spellings in roles.items():
        meanings = _meanings(role, spellings)
        matches = sorted((meanings[name][0], index) for index, name in enumerate(plain_names) if name in meanings)
        if not matches:
            continue
        twins = [index for rank, index in matches if plain_names[index] == plain_names[matches[0][1]]]
        if len(twins) > 1:
            raise FirstpathError(f"two columns are named {names[twins[0]]!r}: rename or remove one")
        found[role] = Column(matches[0][1], meanings[plain_names[matches[0][1]]][1])
    return found


def tap_columns(names: Sequence[str]) -> list[int]:
    """The columns of a CIR that is spread over cir_0, cir_1 and so on, in that order."""
    taps = [(re.fullmatch(r"cir([0-9]{1,6})", plain(name)), index) for index, name in enumerate(names)]
    return [index for _, index in sorted((int(tap[1]), index) for tap, index in taps if tap)]


_RANGE_WORD = "(?:range|distance|dist)"
_WIDE_UNIT = re.compile(rf"(.+?)[\s_(\[]+({'|'.join(LENGTH_UNITS)})[)\]]?", re.IGNORECASE)
_WIDE_LABEL = re.compile(
    rf"{_RANGE_WORD}(?:[\s_.:-]+(?:to[\s_]+)?|(?=\d))(.+)|(.+?)[\s_.]+{_RANGE_WORD}", re.IGNORECASE
)


def anchor_columns(names: Sequence[str]) -> dict[str, Column]:
    """The anchors of a wide table, from headers such as A1, A1_mm or "range A1 (cm)"."""
    known = {name for roles in (RANGE_ROLES, FIX_ROLES) for item in roles.items() for name in _meanings(*item)}
    known -= {"east", "north", "up"}  # anchors are often named after their walls
    bare: list[tuple[str, Column]] = []
    labelled: list[tuple[str, Column]] = []
    for index, name in enumerate(names):
        if not 0 < len(name) <= 2 * MAX_ID_LENGTH or plain(name) in known:  # the patterns are slow on long names
            continue
        unit = _WIDE_UNIT.fullmatch(name)
        name, column = (unit[1], Column(index, LENGTH_UNITS[unit[2].lower()])) if unit else (name, Column(index))
        if label := _WIDE_LABEL.fullmatch(name):
            labelled.append((label[1] or label[2], column))
        else:
            bare.append((name, column))
    found = dict(labelled or bare)
    return found if len(found) == len(labelled or bare) else {}
