"""Arrow arrays from and to NumPy. PyArrow's own conversions import pandas, which would double a small job's time."""

from collections.abc import Sequence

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


def to_numpy(values: pa.Array, dtype: type = np.float64, missing: float = np.nan) -> Array:
    """A writable copy of numbers or flags, with `missing` for null."""
    if not len(values):
        return np.empty(0, dtype)
    values = values.cast(pa.from_numpy_dtype(dtype), safe=False)
    copy: Array = np.frombuffer(values.buffers()[1], dtype, len(values) + values.offset)[values.offset :].copy()
    if values.null_count:
        copy[to_flags(pc.is_null(values))] = missing
    return copy


def to_flags(values: pa.Array) -> Array:
    """(n,) bool; null is False."""
    return to_numpy(values, np.uint8, 0).view(bool)


def text_array(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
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
