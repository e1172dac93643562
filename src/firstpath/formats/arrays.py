"""Arrow arrays from and to NumPy. PyArrow's own conversions import pandas, which would double a small job's time."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstpath.core.types import Array


def to_arrow(values: Array) -> pa.Array:
    """(n,) numbers or flags; NaN becomes null."""
    if values.dtype == bool:
        return pa.Array.from_buffers(pa.bool_(), len(values), [None, _bits(values)])
    values = np.ascontiguousarray(values)
    missing = np.isnan(values)
    buffers = [_bits(~missing) if missing.any() else None, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(flags: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def to_numpy(values: pa.Array | pa.ChunkedArray, dtype: type = np.float64, missing: float = np.nan) -> Array:
    """A writable copy of numbers or flags, with `missing` for null."""
    kind = pa.from_numpy_dtype(dtype)
    values = values if values.type == kind else values.cast(kind, safe=False)
    chunks = [chunk for chunk in getattr(values, "chunks", [values]) if len(chunk)]
    views: list[Array] = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk) + chunk.offset)[chunk.offset :] for chunk in chunks
    ]
    # Arrow's pool keeps its pages, where NumPy would fault in fresh ones, which takes longer than the copy.
    copy: Array = np.frombuffer(pa.allocate_buffer(len(values) * kind.byte_width), dtype)
    np.concatenate(views or [copy], out=copy)
    if values.null_count:
        copy[to_flags(pc.is_null(values))] = missing
    return copy


def to_flags(values: pa.Array) -> Array:
    """(n,) bool; null is False."""
    return to_numpy(values, np.uint8, 0).view(bool)


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.array([0, *accumulate(map(len, encoded))], np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def list_array(rows: Array) -> pa.Array:
    """(n, width) numbers as lists, without the NaN that pads the end of a row."""
    kept = np.logical_or.accumulate(~np.isnan(rows[:, ::-1]), axis=1)[:, ::-1]
    offsets = np.concatenate([[0], np.cumsum(kept.sum(axis=1))]).astype(np.int32)
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(rows[kept]))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
