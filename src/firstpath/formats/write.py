"""Writing tables as CSV, Parquet or JSON Lines, by extension. `-` is CSV on standard output."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike, atomic_path
from firstpath.core.types import Array, Arrivals, Bodies, Fixes, Imu, Odometry, Ranges, Recording, Site, Status, Track
from firstpath.formats.arrays import is_list, is_text, list_array, text_array, to_arrow
from firstpath.formats.formulas import guard
from firstpath.formats.options import NamingOptions
from firstpath.formats.poses import McapWriter, TumWriter
from firstpath.formats.read import long_table
from firstpath.formats.tables.passthrough import all_rows

BLOCK_CELLS = 1_000_000  # formatted at a time, which bounds memory
_OPTIONAL_FIX_COLUMNS = ("yaw", "yaw_sd", "roll", "pitch", "floor")


def fixes_table(fixes: Fixes) -> pa.Table:
    numbers = np.hstack([fixes.position, fixes.velocity, fixes.covariance]).T
    names = ("x", "y", "z", "vx", "vy", "vz", "cov_xx", "cov_xy", "cov_yy", "cov_zz")
    return _table(
        {"time": fixes.time, "tag": _named(fixes.tag, fixes.tags)}
        | dict(zip(names, numbers, strict=True))
        | {"anchors": fixes.anchors, "residual": fixes.residual}
        | {"status": _named(fixes.status, [status.name.lower() for status in Status])}
        | {name: column for name, column in fixes.columns().items() if name in _OPTIONAL_FIX_COLUMNS}
    )


def ranges_table(ranges: Ranges, only_differences: bool = False) -> pa.Table:
    """With references, a row fills either `range` or `reference` and `difference`. The flag leaves `range` out."""
    columns = {
        "time": ranges.time,
        "tag": _named(ranges.tag, ranges.tags),
        "anchor": _named(ranges.anchor, ranges.anchors),
    }
    columns |= {} if only_differences else {"range": ranges.range}
    if ranges.reference is not None:
        plain = ranges.reference < 0
        columns |= {} if only_differences else {"range": np.where(plain, ranges.range, np.nan)}
        columns["reference"] = _named(ranges.reference + 1, ("", *ranges.anchors))
        columns["difference"] = np.where(plain, np.nan, ranges.range)
    return _table(
        columns | {name: value for name, value in ranges.columns().items() if name not in (*columns, "range")}
    )


def arrivals_table(arrivals: Arrivals) -> pa.Table:
    """Ticks are whole numbers, which CSV would otherwise show with an exponent."""
    ids = {
        "sender": _named(arrivals.sender, arrivals.senders),
        "receiver": _named(arrivals.receiver, arrivals.receivers),
    }
    ticks = {name: to_arrow(np.rint(getattr(arrivals, name))).cast(pa.int64()) for name in ("sent", "received")}
    return _table({"time": arrivals.time} | ids | ticks)


def imu_table(imu: Imu) -> pa.Table:
    readings = zip(("ax", "ay", "az", "gx", "gy", "gz"), (*imu.force.T, *imu.rate.T), strict=True)
    return _table({"time": imu.time, "tag": _named(imu.tag, imu.tags)} | dict(readings))


def odometry_table(odometry: Odometry) -> pa.Table:
    return _table(odometry.columns() | {"tag": _named(odometry.tag, odometry.tags)})


def track_table(track: Track) -> pa.Table:
    axes = "xy" if len(track) and np.isnan(track.position[:, 2]).all() else "xyz"
    positions = dict(zip(axes, track.position.T, strict=False))
    yaw = {} if track.yaw is None else {"yaw": np.fmod(track.yaw, 2 * np.pi)}
    return _table({"time": track.time, "tag": _named(track.tag, track.tags)} | positions | yaw)


def _named(codes: Array, ids: Sequence[str]) -> pa.Array:
    if len(codes) < len(ids):  # a live block holds few of the ids
        return text_array([ids[code] for code in codes.tolist()])
    return text_array(ids).take(to_arrow(codes))


def _table(columns: Mapping[str, Array | pa.Array]) -> pa.Table:
    return pa.Table.from_arrays([_column(values) for values in columns.values()], names=list(columns))


def _column(values: Array | pa.Array) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    values = np.asarray(values)
    if values.dtype.kind in "UO":
        return text_array([str(value) for value in values])
    return list_array(values) if values.ndim == 2 else to_arrow(values)


def csv_bytes(table: pa.Table, header: bool) -> bytes:
    """Rows as CSV. Numbers keep every digit, lists are joined by spaces, and text cannot run as a formula."""
    columns = [_csv_cells(column.combine_chunks()) for column in table.columns]
    texts = [column for column in columns if is_text(column.type)]
    quoted = any(pc.match_substring_regex(pc.unique(column), r'[",\r\n]').true_count for column in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    sink = io.BytesIO()
    if header:
        names = io.StringIO()
        csv.writer(names, lineterminator="\n").writerow(guard(text_array(table.column_names)).to_pylist())
        sink.write(names.getvalue().encode())
    pyarrow.csv.write_csv(pa.Table.from_arrays(columns, names=table.column_names), sink, options)
    return sink.getvalue()


def _csv_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type):
        space, nan = text_array([" ", "nan"])
        lists = column.cast(pa.list_(pa.string()))
        joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, pc.coalesce(lists.values, nan)), space)
        return guard(joined) if is_text(column.type.value_type) else joined
    if pa.types.is_nested(column.type) or pa.types.is_binary(column.type):
        return text_array([json.dumps(cell, default=repr) for cell in column.to_pylist()])
    if is_text(column.type):
        coded = column.cast(pa.string()).dictionary_encode()
        return guard(coded.dictionary).take(coded.indices)
    return column


def json_lines_bytes(table: pa.Table) -> bytes:
    """Rows as JSON Lines; a missing or infinite number is null."""
    from pydantic_core import to_json  # several times as fast as the standard encoder

    return b"".join([to_json(row, inf_nan_mode="null") + b"\n" for row in table.to_pylist()])


class TableWriter:
    """Writes blocks that have the same columns. A table with no rows still writes its header."""

    def __init__(self, file: BinaryIO, suffix: str) -> None:
        self._file, self._suffix = file, suffix
        self._schema: pa.Schema | None = None
        self._parquet = None

    def write(self, table: pa.Table) -> None:
        first = self._schema is None
        if first:
            self._schema = table.schema
        elif table.column_names != self._schema.names:  # type: ignore[union-attr]
            raise ValueError("every block of a table must have the same columns")
        if self._suffix == ".parquet":
            self._write_parquet(table)
            return
        step = max(1, BLOCK_CELLS * 8 * len(table) // max(table.nbytes, 1))
        for start in range(0, max(len(table), 1), step):
            block = table.slice(start, step)
            as_csv = self._suffix == ".csv"
            self._file.write(csv_bytes(block, first and not start) if as_csv else json_lines_bytes(block))

    def _write_parquet(self, table: pa.Table) -> None:
        from pyarrow.parquet import ParquetWriter

        texts = [column.name for column in table.schema if is_text(column.type)]
        writer = self._parquet or ParquetWriter(self._file, table.schema, use_dictionary=texts, compression="zstd")
        self._parquet = writer
        writer.write_table(table if table.schema == self._schema else table.cast(self._schema))

    def close(self) -> None:
        if self._parquet is not None:
            self._parquet.close()


def table_suffix(path: PathLike) -> str:
    """The kind of table that a name asks for: .csv, .parquet or .jsonl."""
    suffix = Path(path).suffix.lower()
    kinds = {"": ".csv", ".txt": ".csv", ".pq": ".parquet", ".ndjson": ".jsonl"}
    if kinds.get(suffix, suffix) not in (".csv", ".parquet", ".jsonl"):
        raise FirstpathError(f"cannot write {path}: end its name in .csv, .parquet or .jsonl")
    return kinds.get(suffix, suffix)


@contextmanager
def _open_output(path: PathLike) -> Iterator[BinaryIO]:
    if str(path) == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        yield file


@contextmanager
def open_table(path: PathLike) -> Iterator[TableWriter]:
    """Write a table block by block. The file appears only if the `with` block succeeds."""
    suffix = table_suffix(path)
    with _open_output(path) as file, closing(TableWriter(file, suffix)) as writer:
        yield writer


class FixesWriter(Protocol):
    def write(self, fixes: Fixes) -> None: ...


@dataclass(frozen=True)
class _FixesTable:
    table: TableWriter

    def write(self, fixes: Fixes) -> None:
        self.table.write(fixes_table(fixes))


@contextmanager
def open_fixes(path: PathLike) -> Iterator[FixesWriter]:
    """Like `open_table`, for fixes; also writes TUM (.tum) and MCAP (.mcap)."""
    poses: dict[str, Callable[[BinaryIO], AbstractContextManager[FixesWriter]]]
    poses = {".tum": lambda file: closing(TumWriter(file)), ".mcap": lambda file: closing(McapWriter(file))}
    if make := poses.get(Path(path).suffix.lower()):
        with _open_output(path) as file, make(file) as writer:
            yield writer
    else:
        with open_table(path) as table:
            yield _FixesTable(table)


def write_fixes(path: PathLike, fixes: Fixes) -> None:
    step = BLOCK_CELLS // 10
    with open_fixes(path) as writer:
        for start in range(0, max(len(fixes), 1), step):
            writer.write(fixes.take(slice(start, start + step)))


def write_ranges(path: PathLike, ranges: Ranges) -> None:
    _write_ranges(path, ranges, {})


def _write_ranges(path: PathLike, ranges: Ranges, extra: Mapping[str, Array]) -> None:
    step = BLOCK_CELLS // (4 + (0 if ranges.cir is None else ranges.cir.shape[1]))
    only_differences = ranges.reference is not None and bool((ranges.reference >= 0).all())
    with open_table(path) as writer:
        for start in range(0, max(len(ranges), 1), step):
            rows = slice(start, start + step)
            table = ranges_table(ranges.take(rows), only_differences)
            writer.write(_extend(table, {name: extra[name][rows] for name in extra}))


def _write(path: PathLike, table: pa.Table) -> None:
    with open_table(path) as writer:
        writer.write(table)


def write_truth(path: PathLike, track: Track) -> None:
    _write(path, track_table(track))


def write_arrivals(path: PathLike, arrivals: Arrivals) -> None:
    _write(path, arrivals_table(arrivals))


def write_imu(path: PathLike, imu: Imu) -> None:
    _write(path, imu_table(imu))


def write_odometry(path: PathLike, odometry: Odometry) -> None:
    _write(path, odometry_table(odometry))


def write_bodies(path: PathLike, bodies: Bodies) -> None:
    ids = {"body": text_array([mount.body for mount in bodies.values()]), "tag": text_array(list(bodies))}
    places = np.array([mount.at for mount in bodies.values()], np.float64).reshape(-1, 3)
    _write(path, _table(ids | dict(zip("xyz", places.T, strict=True))))


def write_anchors(path: PathLike, site: Site, extra_columns: Mapping[str, Array] | None = None) -> None:
    positions = dict(zip("xyz" if site.has_heights else "xy", site.positions.T, strict=False))
    _write(path, _table({"anchor": text_array(site.anchors)} | positions | dict(extra_columns or {})))


def _extend(table: pa.Table, columns: Mapping[str, Array]) -> pa.Table:
    table = table.select([index for index, name in enumerate(table.column_names) if name not in columns])
    for name, values in columns.items():
        table = table.append_column(name, pa.chunked_array([_column(values)]))
    return table


def write_with_columns(
    source: object, recording: Recording, added: Mapping[str, Array], path: PathLike, **options: Unpack[NamingOptions]
) -> None:
    """Write the rows of `source` in their order, plus (n,) numbers for the n ranges that were read from it.

    A row that gave no range gets empty cells. A wide table or a device log is written as a long table.
    """
    if recording.rows is None:
        _write_ranges(path, recording.ranges, added)
        return
    table, filled = all_rows(long_table(source, **options), typed=table_suffix(path) != ".csv")
    padded = {name: np.full(len(table), np.nan) for name in added}
    for name, values in padded.items():
        values[recording.rows] = added[name]
    _write(path, _extend(table, padded).filter(to_arrow(filled)))
