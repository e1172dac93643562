"""Any source of a table (a file, standard input, a data frame, arrays) as named columns in blocks of rows."""

import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array

BLOCK_ROWS = 65_536
HEAD_BYTES = 65_536


@dataclass
class Skips:
    """The rows that were left out, by reason, with the first few of their line numbers."""

    unit: str = "line"
    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    def add(self, reason: str, lines: Sequence[int] | Array) -> None:
        if len(lines):
            self.counts[reason] += len(lines)
            self.examples[reason] += list(lines[: max(0, 3 - len(self.examples[reason]))])

    def named(self) -> Counter[str]:
        named: Counter[str] = Counter()
        for reason, count in self.counts.items():
            lines = ", ".join(map(str, self.examples[reason])) + (", ..." if count > 3 else "")
            named[f"{reason} ({self.unit}{'s' * (count > 1)} {lines})"] = count
        return named


@dataclass(frozen=True)
class Block:
    columns: dict[int, pa.Array]  # by position in the header
    lines: Array  # (n,) each row's line or row number, from 1


@dataclass(frozen=True)
class Table:
    names: list[str]
    blocks: Callable[[Sequence[int], Skips], Iterator[Block]]  # reads the columns at these positions
    unit: str = "row"
    separator: str = ""  # of a delimited file, whose text may also be guarded against formulas


def plain_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    textual = column.type in (pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())
    return column.cast(pa.string()) if textual else column


def _batched(schema: pa.Schema, batches: Callable[[list[int]], Iterator[pa.RecordBatch]]) -> Table:
    def blocks(wanted: Sequence[int], skips: Skips) -> Iterator[Block]:
        start = 1
        for batch in batches(list(wanted)):
            columns = dict(zip(wanted, map(plain_column, batch.columns), strict=True))
            yield Block(columns, np.arange(start, start + len(batch)))
            start += len(batch)

    return Table([name.strip() for name in schema.names], blocks)


def parquet_table(path: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    def batches(wanted: list[int]) -> Iterator[pa.RecordBatch]:
        names = [schema.names[index] for index in wanted]
        with path.open("rb") as file:
            for batch in ParquetFile(file).iter_batches(BLOCK_ROWS, columns=names, use_threads=False):
                yield batch.select(names)

    with path.open("rb") as file:  # opened here, so that Arrow never takes a name for a URL
        schema = ParquetFile(file).schema_arrow
    return _batched(schema, batches)


def memory_table(source: Any) -> Table:
    """From an Arrow table, a data frame, a mapping of columns, a structured array or a list of records."""
    if hasattr(source, "reset_index"):
        frame = source.reset_index() if any(source.index.names) else source
        source = dict(frame.items())
    elif isinstance(source, np.ndarray) and source.dtype.names:
        source = {name: source[name] for name in source.dtype.names}
    elif isinstance(source, Sequence) and source and all(isinstance(row, Mapping) for row in source):
        source = {name: [row.get(name) for row in source] for name in dict.fromkeys(k for row in source for k in row)}
    if isinstance(source, Mapping):
        rows = max((len(values) for values in source.values() if not np.isscalar(values)), default=1)
        source = {str(name): _memory_column(values, rows) for name, values in source.items()}
    elif not hasattr(source, "__arrow_c_stream__"):
        raise FirstpathError(f"expected a path, a data frame or arrays, not {type(source).__name__}")
    table = pa.table(source)
    return _batched(table.schema, lambda wanted: iter(table.select(wanted).to_batches(BLOCK_ROWS)))


def _memory_column(values: Any, rows: int) -> pa.Array:
    if np.isscalar(values):
        values = [values] * rows
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # mixed kinds, such as ids 1 and "A2"
        return pa.array([None if value is None or value != value else str(value) for value in values])


def local_file(source: str | PathLike[str]) -> Path:
    """A file that can be read more than once: standard input and pipes are copied to a temporary one."""
    path = Path(source)
    if str(source) == "-":
        return Path(_copy_of(sys.stdin.buffer).name)
    if path.is_fifo():
        return Path(_copy_of_pipe(path).name)
    if path.is_char_device():
        raise FirstpathError("this is a device, not a file: `firstpath serve` reads a live port")
    return path


@cache
def _copy_of(stream: IO[bytes]) -> IO[bytes]:
    copy = tempfile.NamedTemporaryFile(prefix="firstpath-")  # noqa: SIM115 (lives until the process ends)
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return copy


@cache
def _copy_of_pipe(path: Path) -> IO[bytes]:
    with path.open("rb") as pipe:
        return _copy_of(pipe)


def read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)
