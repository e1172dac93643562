"""Fixes as poses for robotics tools: TUM for evo, and MCAP with ROS 2 messages for Foxglove.

A tag with no heading gets the identity as its orientation. Lost fixes are left out.
"""

import re
from typing import BinaryIO

import numpy as np

from firstpath.core.errors import FirstpathError, require_extra
from firstpath.core.types import Array, Fixes
from firstpath.formats.rotations import quaternions_of

UNKNOWN_VARIANCE = 1e6  # how ROS marks a quantity that was not measured
# Fixes state no deviation for these, and a fusing filter would take a variance of 0 for certainty.
GIVEN_HEIGHT_SD, TILT_SD = 0.1, 0.05  # m, rad

_POSE = "geometry_msgs/msg/PoseWithCovarianceStamped"
_DEFINITION = f"\n{'=' * 80}\nMSG: ".join(
    [
        "std_msgs/Header header\ngeometry_msgs/PoseWithCovariance pose",
        "std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id",
        "builtin_interfaces/Time\nint32 sec\nuint32 nanosec",
        "geometry_msgs/PoseWithCovariance\ngeometry_msgs/Pose pose\nfloat64[36] covariance",
        "geometry_msgs/Pose\ngeometry_msgs/Point position\ngeometry_msgs/Quaternion orientation",
        "geometry_msgs/Point\nfloat64 x\nfloat64 y\nfloat64 z",
        "geometry_msgs/Quaternion\nfloat64 x 0\nfloat64 y 0\nfloat64 z 0\nfloat64 w 1",
    ]
)
# The message in little-endian CDR. With the frame "map", every field is aligned without padding.
_MESSAGE = np.dtype(
    [
        ("encapsulation", "S4"),
        ("sec", "<i4"),
        ("nanosec", "<u4"),
        ("frame_length", "<u4"),
        ("frame", "S4"),
        ("position", "<f8", 3),
        ("orientation", "<f8", 4),
        ("covariance", "<f8", 36),
    ]
)


def _located(fixes: Fixes) -> Fixes:
    return fixes.take(np.isfinite(fixes.position[:, 0]))


class TumWriter:
    """Lines of `time x y z qx qy qz qw`. The format has room for one tag."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tags: set[str] = set()

    def write(self, fixes: Fixes) -> None:
        self._tags |= {fixes.tags[code] for code in np.unique(fixes.tag)}
        if len(self._tags) > 1:
            raise FirstpathError("a TUM file holds one tag, and these ranges have several: write .csv or .mcap")
        fixes = _located(fixes)
        rows = np.column_stack([fixes.time, np.nan_to_num(fixes.position)]).tolist()
        turns = ["0 0 0 1"] * len(rows)
        if fixes.yaw is not None:
            turns = [" ".join(map(repr, turn)) for turn in quaternions_of(fixes).tolist()]
        lines = [f"{time!r} {x!r} {y!r} {z!r} {turn}\n" for (time, x, y, z), turn in zip(rows, turns, strict=True)]
        self._file.write("".join(lines).encode())

    def close(self) -> None:
        self._file.flush()


class McapWriter:
    """A topic `/firstpath/tag_ID/pose` per tag, in the frame `map`."""

    def __init__(self, file: BinaryIO) -> None:
        require_extra("mcap")
        from mcap.writer import Writer

        self._writer = Writer(file)
        self._writer.start(profile="ros2", library="firstpath")
        self._schema = self._writer.register_schema(_POSE, "ros2msg", _DEFINITION.encode())
        self._channels: dict[str, int] = {}

    def write(self, fixes: Fixes) -> None:
        fixes = _located(fixes)
        if len(fixes) and not (fixes.time.min() >= 0 and fixes.time.max() < 2**31 - 1):
            raise FirstpathError("ROS 2 times run from 0 to 2147483647 s, and these do not: write a table instead")
        seconds = np.floor(fixes.time)
        stamps = seconds.astype(np.int64) * 10**9 + np.rint((fixes.time - seconds) * 1e9).astype(np.int64)
        for code, stamp, message in zip(fixes.tag.tolist(), stamps.tolist(), _messages(fixes, stamps), strict=True):
            self._writer.add_message(self._channel(fixes.tags[code]), stamp, message.tobytes(), stamp)

    def _channel(self, tag: str) -> int:
        if tag not in self._channels:
            if len(self._channels) == 2**16 - 1:
                raise FirstpathError("an MCAP file holds at most 65535 tags: write a table instead")
            name = re.sub(r"[^A-Za-z0-9]", lambda found: f"_{ord(found[0]):x}x", tag)  # ROS allows little else
            self._channels[tag] = self._writer.register_channel(f"/firstpath/tag_{name}/pose", "cdr", self._schema)
        return self._channels[tag]

    def close(self) -> None:
        self._writer.finish()


def tag_of_topic(topic: str) -> str | None:
    """The tag of a topic that we wrote."""
    ours = re.fullmatch(r"/firstpath/tag_(\w+)/pose", topic)
    return ours and re.sub(r"_([0-9a-f]{1,5})x", lambda found: chr(int(found[1], 16)), ours[1])


def covariance_columns(covariance: Array) -> dict[str, float]:
    """The columns of a fix from a pose's (36,) covariance. ROS leaves one that it does not know at 0."""
    xx, xy, yy, zz, yaw = covariance[[0, 1, 7, 14, 35]].tolist()
    columns = {"cov_xx": xx, "cov_xy": xy, "cov_yy": yy} if 0 < xx < UNKNOWN_VARIANCE else {}
    columns |= {"cov_zz": 0.0 if zz == GIVEN_HEIGHT_SD**2 else zz} if 0 < zz < UNKNOWN_VARIANCE else {}
    unknown = {"qw": np.nan} if yaw >= UNKNOWN_VARIANCE else {}
    return columns | (unknown or ({"yaw_sd": yaw**0.5} if yaw > 0 else {}))


def _messages(fixes: Fixes, stamps: Array) -> Array:
    messages = np.zeros(len(fixes), _MESSAGE)
    messages["encapsulation"], messages["frame_length"], messages["frame"] = b"\0\1\0\0", 4, b"map"
    messages["sec"], messages["nanosec"] = np.divmod(stamps, 10**9)
    messages["position"], messages["orientation"] = np.nan_to_num(fixes.position), quaternions_of(fixes)
    known = np.where(np.isnan(fixes.covariance), [UNKNOWN_VARIANCE, 0, *[UNKNOWN_VARIANCE] * 2], fixes.covariance)
    known[known[:, 3] <= 0, 3] = GIVEN_HEIGHT_SD**2
    messages["covariance"][:, [0, 1, 6, 7, 14]] = known[:, [0, 1, 1, 2, 3]]
    deviations = {21: fixes.roll, 28: fixes.pitch, 35: fixes.yaw_sd}
    for index, column in deviations.items():
        variance = np.nan if column is None else column**2 if index == 35 else 0 * column + TILT_SD**2
        messages["covariance"][:, index] = np.maximum(np.nan_to_num(variance, nan=UNKNOWN_VARIANCE), 1e-12)
    return messages
