"""The event log that a Bitcraze Crazyflie writes to its SD card: differences of distance, ranges and the IMU.

After the byte BC, a version and a list of the events with their variables, each record is an event's number, a time
and the values. A CRC-32 ends the file, unless the power was cut.
"""

import re
import struct
import zlib
from collections import Counter

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG, Array, Imu, Ranges, Recording

GRAVITY = 9.81  # m/s^2 in the firmware's g
_STAMPS = {1: ("<u4", 1e3), 2: ("<u8", 1e6)}  # by version: the type, and how many make a second
_TYPES = {code: f"<{code}" for code in "bBhHiIqQefd"} | {"l": "<i4", "L": "<u4"}

Events = dict[str, dict[str, Array]]  # each event's variables, and its "time" in seconds


def is_log(data: bytes) -> bool:
    return data[:3] in (b"\xbc\x01\x00", b"\xbc\x02\x00")


def _layouts(data: bytes) -> tuple[dict[int, tuple[str, np.dtype]], int]:
    """Each event's name and record by its number, and where the records start."""
    layouts, at = {}, 5
    for _ in range(struct.unpack_from("<H", data, 3)[0]):
        end = data.index(0, at + 2)
        number, name, count = struct.unpack_from(f"<H{end - at - 2}sxH", data, at)
        fields, at = [("", "<u2"), ("time", _STAMPS[data[1]][0])], end + 3
        for _ in range(count):  # as in "acc.x(f)", with a code of Python's struct
            variable, at = data[at : (end := data.index(0, at))].decode(), end + 1
            fields.append((variable[:-3], _TYPES[variable[-2]]))
        layouts[number] = name.decode(), np.dtype(fields)
    return layouts, at


def _events(data: bytes, skipped: Counter[str]) -> Events:
    try:
        layouts, at = _layouts(data)
    except (ValueError, LookupError, struct.error):
        raise FirstpathError("this Crazyflie log's list of events is damaged") from None
    whole = zlib.crc32(data[:-4]) == int.from_bytes(data[-4:], "little")
    records: dict[int, list[bytes]] = {number: [] for number in layouts}
    end = len(data) - 4 * whole
    while (number := int.from_bytes(data[at : at + 2], "little")) in layouts:
        if (following := at + layouts[number][1].itemsize) > end:
            break
        records[number].append(data[at:following])
        at = following
    if not whole:
        skipped[f"end of the log, which is cut or damaged ({end - at:,} bytes)"] = 1
    tables = {name: np.frombuffer(b"".join(records[number]), record) for number, (name, record) in layouts.items()}
    with np.errstate(invalid="ignore"):
        return {
            event: {name: rows[name].astype(np.float64) for name in rows.dtype.names or ()}
            | {"time": rows["time"] / _STAMPS[data[1]][1]}
            for event, rows in tables.items()
            if len(rows)
        }


def _links(events: Events) -> Array:
    """(n, 4): time, anchor, reference or -1, and metres."""
    parts = [np.empty((0, 4))]
    if (rows := events.get("estTDOA", {})).keys() >= {"idA", "idB", "distanceDiff"}:
        parts.append(np.column_stack([rows["time"], rows["idB"], rows["idA"], rows["distanceDiff"]]))
    if (rows := events.get("estDistance", {})).keys() >= {"id", "distance"}:
        parts.append(np.column_stack([rows["time"], rows["id"], np.full(len(rows["id"]), -1), rows["distance"]]))
    for rows in events.values() if len(parts) == 1 else ():
        for name, metres in rows.items():
            if slot := re.fullmatch(r"ranging\.distance(\d)", name):  # sampled, so each range is held until the next
                fresh = (np.diff(metres, prepend=0) != 0) & (metres != 0)
                parts.append(np.column_stack(np.broadcast_arrays(rows["time"], int(slot[1]), -1, metres))[fresh])
    links = np.concatenate(parts)
    links = links[np.isfinite(links).all(axis=1)]
    return links[np.argsort(links[:, 0], kind="stable")]


def _imu(events: Events) -> Imu | None:
    """At the accelerometer's times. The log has g, and degrees a second."""
    found = []
    for sensor in ("acc", "gyro"):
        axes = [f"{sensor}.{axis}" for axis in "xyz"]
        if not (logged := [rows for rows in events.values() if rows.keys() >= set(axes)]):
            return None
        rows = max(logged, key=lambda rows: len(rows["time"]))
        found.append((rows["time"], [rows[axis] for axis in axes]))
    (time, force), (gyro_time, rate) = found
    rates = np.radians(np.column_stack([np.interp(time, gyro_time, axis) for axis in rate]))
    imu = Imu(time, np.zeros(len(time), np.int32), GRAVITY * np.column_stack(force), rates, (UNNAMED_TAG,))
    return imu.take(np.isfinite(imu.force + imu.rate).all(axis=1))


def read_imu(data: bytes) -> Imu:
    if (imu := _imu(_events(data, Counter()))) is None:
        raise FirstpathError("this Crazyflie log lacks acc.x, acc.y, acc.z or gyro.x, gyro.y, gyro.z")
    return imu


def read_log(data: bytes) -> Recording:
    skipped: Counter[str] = Counter()
    events = _events(data, skipped)
    time, anchor, reference, metres = _links(events).T.copy()
    if not len(time):
        raise FirstpathError("this Crazyflie log has no estTDOA or estDistance events, and no ranging.distance0 to 7")
    ids, codes = np.unique(np.concatenate([[-1], anchor, reference]).astype(np.int64), return_inverse=True)
    anchor, reference = (codes[1:].astype(np.int32) - 1).reshape(2, -1)
    ranges = Ranges(
        time,
        0 * anchor,
        anchor,
        metres,
        (UNNAMED_TAG,),
        tuple(map(str, ids[1:])),
        reference=reference if reference.max() >= 0 else None,
    )
    return Recording(ranges, skipped=skipped, imu=_imu(events))
