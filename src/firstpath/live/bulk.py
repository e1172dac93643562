"""Many plain JSON rows at once, through Arrow: a busy site's main cost. All else is left to the dialect's parser."""

import numpy as np
import pyarrow as pa
import pyarrow.json

from firstpath.core.limits import MAX_ID_LENGTH
from firstpath.core.types import Array, Ranges
from firstpath.formats.arrays import to_numpy

WORTH_IT = 24  # messages; fewer do not repay Arrow's fixed cost
_LATEST_TIME = 1e11  # s; the parser takes larger numbers for milliseconds
_SHARED = {"time": pa.float64(), "tag": pa.string(), "anchor": pa.string()}
_RANGE = pa.schema(_SHARED | {"range": pa.float64()})
_DIFFERENCE = pa.schema(_SHARED | {"reference": pa.string(), "difference": pa.float64()})
_OPTIONAL = {"rx_power", "fp_power", "preamble_count"}
_READING = pyarrow.json.ReadOptions(use_threads=False, block_size=2**26)


def read_plain_rows(messages: list[bytes]) -> Ranges | None:
    """None unless all rows are ranges, or all differences, with a time and ids that need no interpreting."""
    needed = _DIFFERENCE if b'"difference"' in messages[0] else _RANGE
    try:
        parsing = pyarrow.json.ParseOptions(explicit_schema=needed)
        table = pyarrow.json.read_json(pa.py_buffer(b"\n".join(messages)), _READING, parsing)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        if columns.keys() - needed.names - _OPTIONAL or any(columns[name].null_count for name in needed.names):
            return None
        ends = [columns.pop(name) for name in ("anchor", "reference") if name in columns]
        (tag, tags), (anchor, anchors) = _encode(columns.pop("tag")), _encode(pa.concat_arrays(ends))
        numbers = {name: to_numpy(column) for name, column in columns.items()}
    except (pa.ArrowException, ValueError):
        return None
    if needed is _DIFFERENCE:
        numbers["range"], numbers["reference"] = numbers.pop("difference"), anchor[len(tag) :]
    if not len(tag) or not (np.abs(numbers["time"]) < _LATEST_TIME).all() or not np.isfinite(numbers["range"]).all():
        return None
    return Ranges(tag=tag, anchor=anchor[: len(tag)], tags=tags, anchors=anchors, **numbers)


def _encode(column: pa.Array) -> tuple[Array, tuple[str, ...]]:
    coded = column.dictionary_encode()
    ids = tuple(coded.dictionary.to_pylist())
    text = "".join(ids)
    if not (text.isascii() and text.isprintable() and all(ids)) or max(map(len, ids), default=0) > MAX_ID_LENGTH:
        raise ValueError("an id needs checking")
    if " " in text and any(name != name.strip() for name in ids):
        raise ValueError("an id needs trimming")
    return to_numpy(coded.indices, np.int32), ids
