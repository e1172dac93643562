"""A table whose cells are yet to be converted, and the sources that need no splitting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.formats.arrays import text_array, to_arrow

NUMBER, TEXT, ID = pa.float64(), pa.string(), pa.dictionary(pa.int32(), pa.string())


class Cells(NamedTuple):
    columns: dict[int, pa.Array | pa.ChunkedArray]  # by position in the header
    lines: Sequence[int] | Array = range(1, 2**62)  # each row's number in the file
    garbled: Sequence[int] = ()  # the lines that hold something but gave no row


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]  # empty if no header was found
    load: Callable[
        [Mapping[int, pa.DataType]], Cells
    ]  # the columns at these positions, of these types if that is quick
    unit: str = "row"
    separator: str = ""  # of delimited text, whose cells may also be guarded against formulas
    head: Sequence[Sequence[str]] = ()  # a text file's first lines as they were split
    one_tag: bool = False  # the user has said that no column is the tag


def parquet_table(data: bytes) -> Table:
    from pyarrow.parquet import ParquetFile

    def load(types: Mapping[int, pa.DataType]) -> Cells:
        coded = [names[index] for index, kind in types.items() if kind == ID]
        table = ParquetFile(pa.BufferReader(data), read_dictionary=coded).read([names[index] for index in types])
        return Cells({index: table[names[index]] for index in types})

    names = ParquetFile(pa.BufferReader(data)).schema_arrow.names
    return Table(tuple(name.strip() for name in names), load)


def memory_table(source: Any) -> Table:
    """From an Arrow table, a data frame, a mapping of columns, a structured array or a list of records."""
    if hasattr(source, "reset_index"):
        source = dict((source.reset_index() if any(source.index.names) else source).items())
    elif isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif isinstance(source, Sequence) and source and all(isinstance(row, Mapping) for row in source):
        source = {name: [row.get(name) for row in source] for name in dict.fromkeys(k for row in source for k in row)}
    if isinstance(source, Mapping):
        lengths = {len(values) for values in source.values() if not np.isscalar(values) and values is not None}
        if len(lengths) > 1:
            raise FirstpathError(f"the columns differ in length, from {min(lengths)} to {max(lengths)}")
        names, columns, rows = list(source), list(source.values()), max(lengths, default=1)
    elif hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        names, columns, rows = table.column_names, table.columns, len(table)
    else:
        raise FirstpathError(f"expected a path, a data frame or arrays, not {type(source).__name__}")
    return Table(
        tuple(str(name).strip() for name in names),
        lambda types: Cells({index: _column(columns[index], rows) for index in types}),
    )


def _column(values: Any, rows: int) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    values = [values] * rows if values is None or np.isscalar(values) else values
    if isinstance(values, list | tuple):
        kinds = set(map(type, values))
        if kinds <= {str, type(None)}:
            return text_array([value or "" for value in values])
        values = np.array(values) if kinds <= {float, int} else values
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        flat = to_arrow(values.ravel())
        return pa.FixedSizeListArray.from_arrays(flat, values.shape[1]) if values.ndim == 2 else flat
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # mixed kinds, such as ids 1 and "A2"
        return text_array(["" if value is None or value != value else str(value) for value in values])
