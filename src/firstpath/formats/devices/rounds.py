"""Rounds as parsers hand them over, one at a time, and their conversion to arrays."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import nan
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.types import Array, Ranges

EXTRAS = ("rx_power", "fp_power", "preamble_count", "first_path", "cir", "true_range")
NO_EXTRAS: Mapping[str, list[Any]] = MappingProxyType({})


class Round(NamedTuple):
    """One tag's ranges at one time."""

    time: float  # s
    tag: str
    anchors: list[str]
    ranges: list[float]  # m
    extras: Mapping[str, list[Any]] = NO_EXTRAS  # by the names in EXTRAS; None where a range lacks one
    whole: bool = True  # False when more ranges with this tag and time may follow


def to_ranges(rounds: Sequence[Round]) -> Ranges:
    """The rounds' rows, in their order."""
    counts = [len(part.ranges) for part in rounds]
    tag, tags = _encode([part.tag for part in rounds])
    anchor, anchors = _encode(list(chain.from_iterable([part.anchors for part in rounds])))
    extras: dict[str, Any] = {}
    for name in {name for part in rounds for name in part.extras}:
        values = list(chain.from_iterable([part.extras.get(name) or [None] * len(part.ranges) for part in rounds]))
        if any(value is not None for value in values):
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
