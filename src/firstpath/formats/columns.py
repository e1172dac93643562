"""Opening a table and parsing its columns by role, block by block."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ANCHORS, MAX_TAGS, check_padding
from firstpath.core.types import UNNAMED_TAG, Array
from firstpath.formats import cells
from firstpath.formats.arrays import to_arrow
from firstpath.formats.headers import Column
from firstpath.formats.sources import Block, Skips, Table, local_file, memory_table, parquet_table, read_head
from firstpath.formats.text import IsHeader, delimited_table, first_lines, json_lines_table
from firstpath.formats.times import Times

_ID_LIMITS = {"tag": ("tags", MAX_TAGS), "anchor": ("anchors", MAX_ANCHORS), "status": ("kinds of status", 100)}
_ID_LIMITS |= {"reference": _ID_LIMITS["anchor"], "floor": ("floors", MAX_ANCHORS), "body": ("bodies", MAX_TAGS)}
_ID_LIMITS |= dict.fromkeys(["sender", "receiver"], ("nodes", MAX_TAGS))
_NOT_TABLES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "this is a workbook or an archive: save the table as CSV",
    (b"\x1f\x8b",): "this file is compressed: unpack it first",
}


@contextmanager
def naming(source: object, what: str) -> Iterator[None]:
    """Start each message with the file's name, or with `what` for data in memory."""
    name = what if not isinstance(source, str | PathLike) else "standard input" if str(source) == "-" else source
    try:
        yield
    except FirstpathError as error:
        raise FirstpathError(f"{name}: {error}") from None
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        cause = getattr(error, "strerror", None) or f"damaged or not a table ({str(error).splitlines()[0][:120]})"
        raise FirstpathError(f"{name}: {cause}") from error


def open_source(source: object, is_header: IsHeader) -> Table | None:
    """The table in a source; None for a text file with no line that `is_header` accepts."""
    if not isinstance(source, str | PathLike):
        return memory_table(source)
    path = local_file(source)
    head = read_head(path)
    if head.startswith(b"PAR1"):
        return parquet_table(path)
    for starts, message in _NOT_TABLES.items():
        if head.startswith(starts):
            raise FirstpathError(message)
    lines = first_lines(path)
    if not any(line.strip() for line in lines):
        raise FirstpathError("the file is empty")
    if [line.strip() for line in lines[:2]] == ["[", "{"]:
        raise FirstpathError("this is indented JSON: save it as JSON Lines, one object a line, or as CSV")
    return json_lines_table(path, lines) or delimited_table(path, lines, is_header)


@dataclass(frozen=True)
class Parsed:
    """The usable rows of a table."""

    values: dict[str, Array]  # by role: seconds, metres, or codes into `ids`
    ids: dict[str, tuple[str, ...]]
    rows: Array  # (n,) index among the table's data rows
    skips: Skips

    def tags(self) -> tuple[Array, tuple[str, ...]]:
        if "tag" in self.values:
            return self.values["tag"], self.ids["tag"]
        return np.zeros(len(self.rows), np.int32), (UNNAMED_TAG,)

    def numbers(self, *roles: str) -> Array:
        """(n, roles), NaN for a column that the table lacks."""
        return np.column_stack([self.values.get(role, np.full(len(self.rows), np.nan)) for role in roles])


class _Growing:
    """A column that grows in place, since joining its blocks at the end would double the peak memory."""

    def __init__(self) -> None:
        self._bytes, self._rows, self._filled = bytearray(), 0, 0
        self._like: Array = np.empty(0)

    def append(self, values: Array) -> None:
        if values.ndim == 2:  # CIRs are padded to the longest
            width = max(values.shape[1], self._like.shape[-1])
            self._filled += int(np.count_nonzero(np.isfinite(values)))
            check_padding(self._rows + len(values), width, self._filled)
            if self._rows and width > self._like.shape[1]:
                self._bytes = bytearray(_padded(self.array(), width).tobytes())
            values = _padded(values, width)
        self._bytes += values.tobytes()
        self._rows, self._like = self._rows + len(values), values[:0].copy()

    def array(self) -> Array:
        return np.frombuffer(self._bytes, self._like.dtype).reshape(self._rows, *self._like.shape[1:])


def _padded(taps: Array, width: int) -> Array:
    return np.pad(taps, [(0, 0), (0, width - taps.shape[1])], constant_values=np.nan)


def number_marks(table: Table, block: Block, columns: Mapping[str, Column]) -> dict[int, str]:
    indices = [column.index for role, column in columns.items() if role not in (*_ID_LIMITS, "cir")]
    step = max(1, len(block.lines) * len(indices) // 20_000)
    sample = to_arrow(np.arange(0, len(block.lines), step))
    usual = "," if table.separator == ";" else "."
    return cells.decimal_marks({index: block.columns[index].take(sample) for index in indices}, usual)


def parse(table: Table, columns: Mapping[str, Column], needed: Sequence[str], strict: Sequence[str] = ()) -> Parsed:
    """Parse each column by its role, leaving out the rows that lack a `needed` value, a time or a tag.

    A cell of a `strict` role may be blank but not unreadable.
    """
    skips, start = Skips(table.unit), 0
    parts: dict[str, _Growing] = defaultdict(_Growing)
    ids = {role: cells.Ids(*_ID_LIMITS[role], guarded=bool(table.separator)) for role in columns if role in _ID_LIMITS}
    times = Times(columns["time"].per_unit if "time" in columns else None)
    marks: dict[int, str] = {}
    for block in table.blocks([column.index for column in columns.values()], skips):
        if not len(block.lines):
            continue
        marks = marks or number_marks(table, block, columns)
        values = {}
        for role, column in columns.items():
            text = block.columns[column.index]
            if role in ids:
                values[role] = ids[role].encode(text)
            elif role == "cir":
                values[role] = cells.cirs(text)
            elif role == "time":
                values[role], dates = times.parse(text, marks[column.index])
                values |= {} if dates is None else {"date": dates}
            else:
                values[role] = cells.numbers(text, marks[column.index]) / (column.per_unit or 1.0)
        values["row"] = np.arange(start, start + len(block.lines), dtype=np.int32)
        values["line"] = block.lines.astype(np.int32)
        start += len(block.lines)
        keep = _usable(block, columns, values, needed, strict, skips)
        for role, column_values in values.items():
            parts[role].append(column_values[keep])
    return _finish({role: part.array() for role, part in parts.items()}, ids, times, skips)


def _usable(
    block: Block,
    columns: Mapping[str, Column],
    values: Mapping[str, Array],
    needed: Sequence[str],
    strict: Sequence[str],
    skips: Skips,
) -> Array | slice:
    roles = [role for role in columns if role in (*needed, *strict, "time", "tag")]
    lacking = {role: values[role] < 0 if role in _ID_LIMITS else np.isnan(values[role]) for role in roles}
    if not any(missing.any() for missing in lacking.values()):
        return slice(None)
    doubtful = np.flatnonzero(np.logical_or.reduce(list(lacking.values())))
    texts = {role: block.columns[column.index].take(to_arrow(doubtful)) for role, column in columns.items()}
    blank = {role: cells.is_blank(text) for role, text in texts.items()}
    left_out = np.logical_and.reduce(list(blank.values()))  # empty rows are not worth a mention
    for role in roles:
        missing = lacking[role][doubtful] & ~left_out
        if role == "tag" and lacking[role].all():
            continue  # a tag column that was never filled in
        unreadable, empty = missing & ~blank[role], missing & blank[role] & (role not in strict)
        skips.add(
            f"{role} is not a {'number or date' if role == 'time' else 'number'}", block.lines[doubtful[unreadable]]
        )
        skips.add(f"no {role}", block.lines[doubtful[empty]])
        left_out |= unreadable | empty
    return np.delete(np.arange(len(block.lines)), doubtful[left_out])


def _finish(values: dict[str, Array], ids: Mapping[str, cells.Ids], times: Times, skips: Skips) -> Parsed:
    """Settle what only the whole table can: its dates, and whether it has tags at all."""
    if "time" in values:
        values["time"] = times.finish(values["time"], values.pop("date", None))
    if "tag" in values and (values["tag"] < 0).all():
        del values["tag"]
    late = {"time is not a number or date": np.isnan(values["time"])} if "time" in values else {}
    late |= {"no tag": values["tag"] < 0} if "tag" in values else {}
    if late and (bad := np.logical_or.reduce(list(late.values()))).any():
        for reason, rows in late.items():
            skips.add(reason, values["line"][rows])
        values = {role: column[~bad] for role, column in values.items()}
    values.pop("line", None)
    if not len(values.get("row", ())):
        reasons = [f"{count:,} {reason}" for reason, count in skips.named().most_common(2)]
        raise FirstpathError(
            f"no usable rows: {'; '.join(reasons)}" if reasons else "there are no rows below the header"
        )
    names = {}
    for role in ids.keys() & values.keys():
        values[role], names[role] = ids[role].used(values[role])
    return Parsed(values, names, values.pop("row"), skips)
