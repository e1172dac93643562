"""What a column's name means: its role and its unit."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ANCHORS, MAX_ID_LENGTH, MAX_TAGS
from firstpath.core.text import match_ids


def _units(per_unit: Mapping[float, str]) -> dict[str, float]:
    return {name: count for count, names in per_unit.items() for name in names.split()}


# How many of each unit make one of ours. Dividing by them turns 1234 mm into exactly 1.234.
LENGTHS = _units({1: "m metre metres meter meters", 10: "dm", 100: "cm centimetres centimeters"})
LENGTHS |= _units({1000: "mm millimetres millimeters", 1 / 0.3048: "ft feet", 1 / 0.0254: "in"})
TIMES = _units({1: "s sec secs seconds utc", 1 / 60: "min", 1 / 86400: "days", 1e3: "ms msec millis milliseconds"})
TIMES |= _units({1e6: "us usec micros microseconds", 1e9: "ns nanoseconds"})
_ANGLES = _units({1: "rad radians", 180 / math.pi: "deg degrees"})
_UNITS: dict[str, Mapping[str, float]] = {"time": TIMES, "rx_power": {"dbm": 1}, "fp_power": {"dbm": 1}}
_UNITS |= dict.fromkeys(["x", "y", "z", "range", "true_range", "predicted_error", "error_sd"], LENGTHS)
_UNITS |= {"difference": LENGTHS | {unit: TIMES[unit] / 299_792_458 for unit in ("s", "ns")}}
_UNITS |= dict.fromkeys(["yaw", "yaw_sd", "roll", "pitch"], _ANGLES)
_UNITS |= dict.fromkeys(["gx", "gy", "gz", "yaw_rate"], _ANGLES | _units({1: "rads", 180 / math.pi: "degs dps"}))
_UNITS |= dict.fromkeys(["ax", "ay", "az"], _units({1: "ms2 mps2", 1 / 9.80665: "g", 1000 / 9.80665: "mg"}))
_UNITS |= {"speed": _units({1: "ms mps", 100: "cms", 1000: "mms", 3.6: "kmh"})}
ID_ROLES = dict.fromkeys(["anchor", "reference", "floor", "status"], MAX_ANCHORS)  # how many ids each may have
ID_ROLES |= dict.fromkeys(["tag", "body", "sender", "receiver"], MAX_TAGS)
SOME, WIDE, WHOLE = 1, 2, 3  # how well a row serves as a header
UNUSED = "unused "  # in front of a name that the user gave to another column


class Column(NamedTuple):
    place: int
    per_unit: float | None = None  # cells per unit of ours, when the header says


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind of table."""

    name: str  # as in `--columns truth:x=east`
    roles: Mapping[str, str]  # each one's other spellings, best first, in lower case and without punctuation
    needed: tuple[str, ...]
    arrays: tuple[str, ...] = ()  # the columns of a plain array, by how many it has

    @cached_property
    def meanings(self) -> dict[str, tuple[str, int, float | None]]:
        """Every plain name's role, rank and unit."""
        meanings: dict[str, tuple[str, int, float | None]] = {}
        for role, spellings in self.roles.items():
            units = _UNITS.get(role, {})
            for rank, name in enumerate([plain(role), *spellings.split()]):
                meanings |= {name + link + unit: (role, rank, units[unit]) for unit in units for link in ("", "in")}
                meanings[name] = (role, rank, units.get(name))
        return meanings


def _axes(role: str, spellings: str, axes: str = "xyz") -> dict[str, str]:
    return {role + axis: spellings.replace("*", axis) for axis in axes}


_TIME = "timestamp t ts stamp datetime unixtime epoch elapsedtime elapsed seconds sec secs millis micros ms date"
_TIMED = {"time": _TIME, "nanoseconds": "nanosec nsec nsecs"}  # ROS has those beside whole seconds
_TAG = "tagid tagname tagaddress idtag mobile rover"
_TAGGED = _TIMED | {"tag": f"{_TAG} body"}
_ANCHOR = "anchorid anchorname anchoraddress idanchor anchorids beacon beaconid basestation station"
_PLACE = _axes("", "pos* *pos position* p* *coordinate true* anchor* translation* point* pose* t*")
_PLACE = {"x": f"{_PLACE['x']} east easting", "y": f"{_PLACE['y']} north northing", "z": f"{_PLACE['z']} height up"}
_POSE = _TAGGED | _PLACE | _axes("q", "quat* orientation* rotation*", "xyzw") | {"yaw": "theta"}
FIX_NUMBERS = ("vx", "vy", "vz", "cov_xx", "cov_xy", "cov_yy", "cov_zz", "anchors", "residual")
_FIX = dict.fromkeys([*FIX_NUMBERS, "status", "yaw_sd", "roll", "pitch", "floor"], "")
_INERTIAL = _axes("a", "acc* accel* acceleration* linearacceleration*") | _axes("g", "gyro* gyr* w* angularvelocity*")
_RANGE = "distance dist measuredrange measureddistance rawrange rawdistance rangemeasured"
_MEASURED = {
    "tag": f"{_TAG} initiator from fromid",
    "anchor": f"{_ANCHOR} responder to toid idb address id ids",
    "range": f"{_RANGE} dis ranges distances disarr",
    "reference": "ref referenceid referenceanchor refanchor ida",
    "difference": "tdoa distancediff distancedifference rangedifference diff",
    "rx_power": "rxlevel rssi rss rxl rxrssi rxp power",
    "fp_power": "firstpathpower fplevel fprssi fpl fpp",
    "preamble_count": "rxpacc",
    "first_path": "firstpathindex fpindex fpidx",
    "true_range": "truedistance gtrange groundtruthrange",
} | dict.fromkeys(["cir", "nlos", "predicted_error", "error_sd"], "")
_STAMPS = {"sender": "transmitter", "receiver": "", "received": "rxtime rxstamp", "sent": "txtime txstamp"}
_WHEELS = {"speed": "v velocity linearx", "yaw_rate": "omega angularvelocity angularz"}

RANGES = Kind("ranges", _TIMED | _MEASURED, ("anchor", "range"), ("time,anchor,range", "time,tag,anchor,range"))
ARRIVALS = Kind("ranges", _TIMED | _STAMPS, ("time", "sender", "receiver", "received"))
ANCHORS = Kind(
    "anchors",
    {"anchor": f"{_ANCHOR} id name address label"} | _PLACE,
    ("anchor", "x", "y"),
    ("x,y", "x,y,z", "anchor,x,y,z"),
)
TRUTH = Kind("truth", _POSE, ("x", "y"), ("time,x,y", "time,x,y,z"))
FIXES = Kind("fixes", _POSE | _FIX, ("time", "x", "y"), TRUTH.arrays)
IMU = Kind("imu", _TAGGED | _INERTIAL, ("time", *_INERTIAL), ("time,ax,ay,az,gx,gy,gz", "time,tag,ax,ay,az,gx,gy,gz"))
ODOMETRY = Kind("odometry", _TAGGED | _WHEELS, ("time", *_WHEELS), ("time,speed,yaw_rate", "time,tag,speed,yaw_rate"))
BODY = Kind("body", {"body": "bodyid", "tag": _TAG} | _PLACE, ("body", "tag", "x", "y"))
KINDS = (RANGES, FIXES, ARRIVALS, IMU, ODOMETRY, BODY)  # which have every role between them


@lru_cache(8192)
def plain(name: str) -> str:
    """A name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower().replace("μ", "u").replace("°", "deg"))


def is_unit(cell: str) -> bool:
    return any(plain(cell) in units for units in _UNITS.values())


def meaning(name: str, kind: Kind) -> tuple[str, int, float | None] | None:
    """A path such as `field.pose.position.x` means what its longest known end does, but ranks after plain names."""
    parts = name[: 2 * MAX_ID_LENGTH].removeprefix("field.").split(".")
    for start in range(len(parts)):
        end = plain("".join(parts[start:]))
        if end in kind.meanings and (not start or len(end) > 1) and not name.startswith(UNUSED):
            role, rank, per_unit = kind.meanings[end]
            return role, rank + 100 * start, per_unit
    return None


def role_of(name: str) -> str | None:
    return next((found[0] for kind in KINDS if (found := meaning(name, kind))), None)


@lru_cache(256)
def find_columns(names: tuple[str, ...], kind: Kind) -> Mapping[str, Column]:
    """The column for each role that has one."""
    meant = [(found[1], place, found) for place, name in enumerate(names) if (found := meaning(name, kind))]
    columns: dict[str, Column] = {}
    for _, place, (role, _, per_unit) in sorted(meant):
        chosen = columns.setdefault(role, Column(place, per_unit)).place
        if chosen != place and plain(names[chosen]) == plain(names[place]):
            raise FirstpathError(f"two columns are named {names[chosen]!r}: rename or remove one")
    if "time" not in columns or not plain(names[columns["time"].place]).endswith(("sec", "secs")):
        columns.pop("nanoseconds", None)
    return {role: columns[role] for role in kind.roles if role in columns}


def renamed(names: tuple[str, ...], columns: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    """With each of the user's (ours, theirs) applied. Ours takes the unit of theirs if it names none."""
    result = list(names)
    for ours, theirs in columns:
        role, place = role_of(ours), place_of(theirs, names)
        for other, name in enumerate(names):
            if result[other] == name and (name == ours or (role and role_of(name) == role)):
                result[other] = UNUSED + name
        if place is not None:
            unit = re.search(r"[\W_]([a-z]+)\W*$", names[place].lower())
            inherits = unit and unit[1] in _UNITS.get(role or "range", ()) and not _UNIT.fullmatch(ours)
            result[place] = f"{ours}_{unit[1]}" if unit and inherits and role_of(f"{ours}_{unit[1]}") == role else ours
    return tuple(result)


def place_of(name: str, names: tuple[str, ...]) -> int | None:
    places = [place for place, other in enumerate(names) if plain(name) and plain(other) == plain(name)]
    return names.index(name) if name and name in names else places[0] if places else None


@lru_cache(16)
def tap_columns(names: tuple[str, ...]) -> list[int]:
    """The columns of a CIR that is spread over cir_0, cir_1 and so on, in that order."""
    taps = [(re.fullmatch(r"cir([0-9]{1,6})", plain(name)), place) for place, name in enumerate(names)]
    return [place for _, place in sorted((int(tap[1]), place) for tap, place in taps if tap)]


_WORD = "(?:ranges?|distances?|dist|dis_arr)"
_UNIT = re.compile(rf"(.+?)[\s_(\[]+({'|'.join(LENGTHS)})[)\]]?", re.IGNORECASE)
_LABEL = re.compile(rf"{_WORD}(?:[\s_.:-]+(?:to[\s_]+)?|(?=\d))(.+)|(.+?)[\s_.]+{_WORD}", re.IGNORECASE)


@lru_cache(256)
def anchor_columns(names: tuple[str, ...], known: tuple[str, ...] = (), named: bool = False) -> Mapping[str, Column]:
    """The anchors of a wide table, from headers such as A1, A1_mm or "range A1 (cm)".

    Unless the user has `named` them all, they are the `known` anchors and ids of the same make. With none of those,
    they are the headers that say "range", or else all the others if most are ids of one make.
    """
    bare: list[tuple[str, Column]] = []
    labelled: list[tuple[str, Column]] = []
    for place, name in enumerate(name.removeprefix("field.") for name in names):
        # The patterns are slow on long names. Anchors are often named after their walls.
        taken = (meaning(name, RANGES) or meaning(name, FIXES)) and plain(name) not in ("east", "north", "up")
        if 0 < len(name) <= 2 * MAX_ID_LENGTH and not name.startswith(UNUSED) and (name in known or not taken):
            unit = _UNIT.fullmatch(name)
            name, column = (unit[1], Column(place, LENGTHS[unit[2].lower()])) if unit else (name, Column(place))
            label = None if name in known else _LABEL.fullmatch(name)
            (labelled if label else bare).append((label[1] or label[2] if label else name, column))
    for found in labelled, bare:
        ids = [name for name, _ in found]
        makes = {_make(name) for name, match in zip(ids, match_ids(ids, known), strict=True) if match in known}
        if makes:
            found = [(name, column) for name, column in found if _make(name) in makes]
            break
    else:
        found = labelled or (bare if named or 2 * len(strangers([name for name, _ in bare])) < len(bare) else [])
    return dict(found) if len(dict(found)) == len(found) > 1 else {}


def strangers(ids: Sequence[str]) -> list[str]:
    """The ids that are not of the commonest make."""
    usual = Counter(map(_make, ids)).most_common(1)
    return [name for name in ids if _make(name) != usual[0][0]]


def _make(name: str) -> str:
    """What ids of one series share."""
    hexadecimal = re.fullmatch(r"0x[0-9A-Fa-f]+|[0-9A-F]{4,}|[0-9a-f]{4,}|[0-9A-F]+|[A-Z]", name)
    return "" if hexadecimal else re.sub(r"\d+$", "0", name)
