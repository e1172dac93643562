"""Rounds as parsers hand them over, one at a time, and their conversion to arrays."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import nan
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.types import Array, Arrivals, Imu, Odometry, Ranges, Recording

EXTRAS = ("rx_power", "fp_power", "preamble_count", "first_path", "cir", "true_range", "predicted_error", "error_sd")
SAMPLES = {  # each table's values
    "imu": ("ax", "ay", "az", "gx", "gy", "gz"),
    "odometry": ("speed", "yaw_rate"),
    "arrivals": ("received", "sent"),
}
NO_EXTRAS: Mapping[str, list[Any]] = MappingProxyType({})


class Round(NamedTuple):
    """One tag's ranges at one time."""

    time: float  # s
    tag: str
    anchors: list[str]
    ranges: list[float]  # m
    extras: Mapping[str, list[Any]] = NO_EXTRAS  # by the names in EXTRAS, or "reference"; None for a gap
    whole: bool = True  # False when more ranges with this tag and time may follow


class Sample(NamedTuple):
    """A row of one of the tables in SAMPLES."""

    table: str
    time: float  # s
    ids: tuple[str, ...]  # the tag; or the sender and the receiver
    values: tuple[float, ...]


def to_recording(rounds: Sequence[Round], samples: Sequence[Sample]) -> Recording:
    """A stream's rows as the tables that a file would give."""
    tables: dict[str, Any] = {}
    for table in {sample.table for sample in samples}:
        _, times, ids, rows = zip(*(sample for sample in samples if sample.table == table), strict=True)
        time, values = np.array(times), np.array(rows)
        (tag, tags), *others = (_encode(list(column)) for column in zip(*ids, strict=True))
        if table == "imu":
            tables[table] = Imu(time, tag, values[:, :3], values[:, 3:], tags)
        elif table == "odometry":
            tables[table] = Odometry(time, tag, values[:, 0], values[:, 1], tags)
        else:
            tables[table] = Arrivals(time, tag, others[0][0], values[:, 0], values[:, 1], tags, others[0][1])
    return Recording(to_ranges(rounds), **tables)


def to_ranges(rounds: Sequence[Round]) -> Ranges:
    """The rounds' rows, in their order."""
    counts = [len(part.ranges) for part in rounds]
    tag, tags = _encode([part.tag for part in rounds])
    anchor, anchors = _encode(list(chain.from_iterable([part.anchors for part in rounds])))
    extras: dict[str, Any] = {}
    for name in {name for part in rounds for name in part.extras}:
        values = list(chain.from_iterable([part.extras.get(name) or [None] * len(part.ranges) for part in rounds]))
        if name == "reference":
            codes, anchors = _encode([*anchors, *(value or anchors[0] for value in values)])
            extras[name] = np.where([value is None for value in values], np.int32(-1), codes[-len(values) :])
        elif any(value is not None for value in values):
            extras[name] = _pad(values) if name == "cir" else np.array(values, dtype=np.float64)
    return Ranges(
        time=np.repeat(np.array([part.time for part in rounds], dtype=np.float64), counts),
        tag=np.repeat(tag, counts),
        anchor=anchor,
        range=np.fromiter(chain.from_iterable([part.ranges for part in rounds]), np.float64, len(anchor)),
        tags=tags,
        anchors=anchors,
        **extras,
    )


def _encode(ids: list[str]) -> tuple[Array, tuple[str, ...]]:
    """As `encode_ids`, but with no Python step per row: this runs on every live range."""
    codes = {name: code for code, name in enumerate(dict.fromkeys(ids))}
    return np.fromiter(map(codes.__getitem__, ids), np.int32, len(ids)), tuple(codes)


def _pad(cirs: Iterable[Any]) -> Array:
    rows = [() if cir is None else cir for cir in cirs]
    padded = np.full((len(rows), max(map(len, rows))), nan, dtype=np.float32)
    for row, cir in zip(padded, rows, strict=True):
        row[: len(cir)] = cir
    return padded
