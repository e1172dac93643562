"""The localization data of the eWINE project, which Gao et al. (2020) used.

Written from the layout in that project's README and tested on generated files: we have not seen the real ones.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges, Site, Track

TAPS = 1016
_TAG, _ANCHOR = slice(0, 2), slice(2, 4)
_RANGE, _NLOS, _FIRST_PATH, _RX_POWER, _FP_POWER, _PREAMBLE_COUNT, _CIR = 4, 5, 8, 9, 10, 17, 24
_PERIOD = 0.1  # s; the files have no times, so a link's packets are spaced evenly


def is_ewine(path: PathLike) -> bool:
    """Whether the row under a file's header has this layout's number of columns."""
    with Path(path).open("rb") as file:
        file.readline(MAX_LINE_BYTES)
        row = file.readline(MAX_LINE_BYTES)
    return row.count(b",") == _CIR + TAPS - 1 and b'"' not in row


def read_ewine(paths: Sequence[PathLike]) -> tuple[Ranges, Site, Track]:
    """The ranges, anchors and tag positions in these files.

    One radio was carried from place to place, so each distinct position gets an id of its own: T1, A1 and so on.
    """
    rows = np.concatenate([_numbers(path) for path in paths])
    tag, tags, tag_positions = _places(rows[:, _TAG], "T")
    anchor, anchors, anchor_positions = _places(rows[:, _ANCHOR], "A")
    time = np.empty(len(rows))
    for _, link in group_rows(tag.astype(np.int64) * len(anchors) + anchor):
        time[link] = np.arange(len(link)) * _PERIOD
    ranges = Ranges(
        time,
        tag,
        anchor,
        rows[:, _RANGE].copy(),
        tags,
        anchors,
        rx_power=rows[:, _RX_POWER].copy(),
        fp_power=rows[:, _FP_POWER].copy(),
        preamble_count=rows[:, _PREAMBLE_COUNT].copy(),
        cir=rows[:, _CIR:].astype(np.float32),
        first_path=rows[:, _FIRST_PATH].copy(),
        true_range=np.linalg.norm(rows[:, _TAG] - rows[:, _ANCHOR], axis=1),
        nlos=rows[:, _NLOS].copy(),
    )
    truth = Track(np.zeros(len(tags)), np.arange(len(tags), dtype=np.int32), tag_positions, tags)
    return ranges, Site(anchors, anchor_positions, has_heights=False), truth


def _numbers(path: PathLike) -> Array:
    names = [str(column) for column in range(_CIR + TAPS)]
    try:
        with Path(path).open("rb") as file:
            table = csv.read_csv(
                file,
                csv.ReadOptions(skip_rows=1, column_names=names, block_size=2**24),
                convert_options=csv.ConvertOptions(column_types=dict.fromkeys(names, pa.float64())),
            )
    except pa.ArrowInvalid as error:
        raise FirstpathError(f"{path} is not an eWINE localization file: {str(error)[:120]}") from error
    rows = np.column_stack([column.to_numpy() for column in table.columns])
    if not len(rows) or not np.isfinite(rows[:, : _RANGE + 1]).all():
        raise FirstpathError(f"{path}: every row needs the tag's position, the anchor's and a range")
    return rows


def _places(points: Array, prefix: str) -> tuple[Array, tuple[str, ...], Array]:
    """Number the distinct (n, 2) points in order of appearance: codes, ids and (ids, 3) positions."""
    distinct, first, codes = np.unique(points, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    ids = tuple(f"{prefix}{number + 1}" for number in range(len(order)))
    return np.argsort(order).astype(np.int32)[codes.ravel()], ids, np.pad(distinct[order], ((0, 0), (0, 1)))
