"""Text to columns: delimited, home-made lines, or JSON Lines."""

import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.formats.arrays import text_array
from firstpath.formats.devices.stamps import read_stamp
from firstpath.formats.formulas import unguard
from firstpath.formats.pattern import LinePattern
from firstpath.formats.tables.names import WHOLE, is_unit, role_of
from firstpath.formats.tables.table import TEXT, Cells, Table, memory_table

MAX_TITLE_LINES = 100
SEPARATORS = ",;\t| "
NUMBER_CELL = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]\d+)?")
_BLOCK = 2 * MAX_LINE_BYTES  # bytes split at a time
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|$)")


def first_lines(data: bytes) -> list[tuple[int, int, str]]:
    """The number, the offset and the text of each line near the top that is not empty. Refuses any overlong line."""
    end = b"\n" if data.find(b"\n", 0, MAX_LINE_BYTES) >= 0 else b"\r"
    for at in range(0, len(data), MAX_LINE_BYTES // 2):
        start = data.rfind(end, 0, at) + 1
        if len(data) - start > MAX_LINE_BYTES and data.find(end, start, start + MAX_LINE_BYTES + 2) < 0:
            raise FirstpathError(f"a line is longer than {MAX_LINE_BYTES:,} characters, so this is not a table")
    lines = enumerate(islice(_LINE.finditer(data), MAX_TITLE_LINES), 1)
    return [
        (n, line.start(), line[1].decode(errors="backslashreplace")) for n, line in lines if line[1].strip(b" \t,;|")
    ]


def _is_content(line: str) -> bool:
    """Whether a line is more than separators, brackets, a code fence or a comment."""
    return bool(line.strip(" \t\r,;|[]")) and not line.startswith(("#", "//", "```"))


def cells_of(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        line = " ".join(line.split()) if separator == " " else line
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    return []


def row_of(line: str, width: int) -> tuple[str, list[str]]:
    """The separator and the cells of a line with this many values, some of them numbers; no cells for any other."""
    for separator in SEPARATORS[1:-1] + ", ":  # beside another separator, a comma is a decimal mark
        cells = cells_of(line, separator) if separator in line or width == 1 else []
        if len(cells) >= width and not any(cells[width:]) and any(map(NUMBER_CELL.fullmatch, cells)):
            return separator, cells
    return "", []


def delimited_table(data: bytes, header: Sequence[str], rank: Callable[[tuple[str, ...]], int]) -> Table:
    """The table under the first line that ranks highest as a header, or else the one that `header` names."""
    lines = first_lines(data)

    def table(place: int, separator: str, names: Sequence[str]) -> Table:
        number, start, _ = lines[place] if place < len(lines) else (0, len(data), "")
        load = partial(_split, data, start, number, separator, len(names))
        return Table(
            tuple(names), load, "line", separator, [cells_of(line, separator) for *_, line in lines[place:][:4]]
        )

    best, found = 0, None
    for place, (*_, line) in enumerate(lines):
        if header and _is_content(line) and (row := row_of(line, len(header)))[1]:
            return table(place, row[0], [*header, *row[1][len(header) :]])
        for separator in [] if header else [mark for mark in SEPARATORS if mark in line]:
            names, first = cells_of(line.lstrip("#% "), separator), place + 1
            if any("." in name and NUMBER_CELL.fullmatch(name) for name in names):
                break
            below = [cells_of(line, separator) for *_, line in lines[first : first + 4]] + [[], []]
            if _is_row_of_units(below[0]):
                units, first = below.pop(0) + [""] * len(names), first + 1
                names = [f"{name} {unit}" if is_unit(unit) else name for name, unit in zip(names, units, strict=False)]
            if below[0] and not any(names[len(below[0]) :] + below[0][len(names) :]):  # one may end in a separator
                names = (names + [""] * len(below[0]))[: len(below[0])]
            names = unguard(text_array(names)).to_pylist() if "'" in line else names
            fit, even = rank(tuple(names)), not below[0] or any(len(row) == len(names) for row in below)
            is_data = found and all(found.names) and len(found.names) == len(names) and any(map(str.isdecimal, names))
            if fit > best and not is_data and (even or (fit == WHOLE and separator != " ")):  # uneven is a title
                best, found = fit, table(first, separator, names)
        if best == WHOLE:
            break
    if found:
        return found
    lines = [line for line in lines if _is_content(line[2])]
    sniffer, separator = csv.Sniffer(), "\n"
    sniffer.preferred = [*SEPARATORS[1:-1], ",", " "]
    with suppress(csv.Error):
        separator = sniffer.sniff("\n".join(line[:500] for *_, line in lines[-10:]), SEPARATORS).delimiter
    return (
        table(0, separator, ())
        if separator != "\n"
        else replace(table(0, ",", ()), head=[[line] for *_, line in lines[:4]])
    )


def _is_row_of_units(cells: list[str]) -> bool:
    wordy = not any(letter.isdigit() and not is_unit(cell) for cell in cells for letter in cell)
    return wordy and any(is_unit(cell) or cell.startswith(("(", "[", "-", ":-")) for cell in cells)


def _split(data: bytes, start: int, first: int, separator: str, width: int, types: Mapping[int, pa.DataType]) -> Cells:
    """The cells from the offset `start` on, where the line numbered `first` begins."""
    quoted = data.find(b'"', start) >= 0
    if quoted or separator == " " or not data.isascii():
        # Stray bytes become escapes, so that ids stay distinct and a garbled line costs only itself.
        text = data[start:].decode(errors="backslashreplace").replace("\r\n", "\n").replace("\r", "\n") + "\n"
        if separator == " ":
            text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
        text = _one_row_a_line(text.replace(f'{separator} "', f'{separator}"'), separator) if quoted else text
        data, start = text.encode(), 0
    # Arrow's own threads neither number the lines that they skip nor bound their memory, so it gets blocks of lines.
    cuts = sorted(
        {start, len(data)} | {data.find(b"\n", at) + 1 or start for at in range(start, len(data), _BLOCK)[1:]}
    )
    blocks = [pa.py_buffer(data)[begin:end] for begin, end in pairwise(cuts)] or [b"\n"]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        spread = threads.map if len(blocks) > 1 else map
        try:
            parts = list(spread(partial(_split_block, separator, width, types), blocks))
        except pa.ArrowInvalid:  # some cell is not a plain number
            parts = list(spread(partial(_split_block, separator, width, dict.fromkeys(types, TEXT)), blocks))
    misfits: dict[int, str] = {}
    end = first
    for table, skipped in parts:
        misfits |= {end + row: line for row, line in skipped.items()}
        end += len(table) + len(skipped)
    lines = np.delete(np.arange(first, end), np.subtract(list(misfits), first)) if misfits else range(first, end)
    columns = dict(zip(types, pa.concat_tables([table for table, _ in parts]).columns, strict=True))
    return Cells(columns, lines, [number for number, line in misfits.items() if _is_content(line)])


def _split_block(
    separator: str, width: int, types: Mapping[int, pa.DataType], block: pa.Buffer
) -> tuple[pa.Table, dict[int, str]]:
    """The columns, and by their index the lines that have another number of cells."""
    misfits: dict[int, str] = {}

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        misfits[row.number - 1] = row.text
        return "skip"

    typed = {str(place): kind for place, kind in types.items()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=2 * _BLOCK, column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False, invalid_row_handler=skip),
        pyarrow.csv.ConvertOptions(include_columns=list(typed), column_types=typed, null_values=[""], check_utf8=False),
    )
    return table, misfits


def _one_row_a_line(text: str, separator: str) -> str:
    """Join a quoted cell that spans lines, and keep a quote that was cut off from swallowing the rows below."""
    letters = np.frombuffer(text.encode(), np.uint8)
    if not (np.searchsorted(np.flatnonzero(letters == ord('"')), np.flatnonzero(letters == ord("\n"))) % 2).any():
        return text
    edge = re.escape(separator)
    row = rf'((?:(?:"(?:[^"]|""){{0,{MAX_LINE_BYTES}}}+"[ ]*|(?!")[^{edge}\n]*+)(?:{edge}|(?=\n)))+?)\n|.*\n'
    return re.sub(row, lambda r: "?\n" if r[1] is None else r[1].replace("\n", " ") + "\n" * r[0].count("\n"), text)


def _table_of_lines(data: bytes, rows_of: Callable[[str], list[dict]], names: Sequence[str] = ()) -> Table:
    """From a function that gives a line's rows. A line that has digits but gives none is garbled."""
    rows, numbers, garbled = [], [], []
    for number, line in enumerate(data.splitlines(), 1):
        found = rows_of(text := line.decode(errors="backslashreplace"))
        rows += found
        numbers += [number] * len(found)
        garbled += [number] * (not found and _is_content(text) and bool(re.search(r"\d", text)))
    table = memory_table(rows or {name: [] for name in names})
    head = [list(map(str, row.values())) for row in rows[:4]] or [[line] for *_, line in first_lines(data)[:4]]
    return Table(table.names, lambda types: Cells(table.load(types).columns, numbers, garbled), "line", head=head)


def pattern_table(data: bytes, pattern: LinePattern) -> Table:
    """Where the pattern has no time, a logger's stamp in front of a line gives it."""

    def rows_of(line: str) -> list[dict]:
        prefix, records = pattern.records(line)
        stamp = read_stamp(prefix) if prefix and untimed else None
        time = {"time_s": stamp.seconds} if stamp else {}
        return [dict(zip(pattern.names, record, strict=True)) | time for record in records]

    untimed = "time" not in map(role_of, pattern.names)
    return _table_of_lines(data, rows_of, pattern.names)


def _objects(line: str) -> list[dict]:
    """Numbers stay text, so that ids are as typed."""
    with suppress(ValueError, RecursionError):
        if isinstance(
            record := json.loads(line.rstrip(", "), parse_float=str, parse_int=str, parse_constant=str), dict
        ):
            return [record]
    return []


def json_lines_table(data: bytes) -> Table | None:
    """A table of the keys, if the file starts with a JSON object a line."""
    if b"{" not in data[:4096] or not any(_objects(line) for *_, line in first_lines(data)[:5]):
        return None
    brackets = np.frombuffer(data.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
    shallow = np.ptp(np.cumsum(np.where(brackets & 2, 1, -1))) < 32  # enough for Arrow's recursion
    if shallow and data.count(b"\n{") + data.startswith(b"{") == data.count(b"\n"):
        with suppress(pa.ArrowException):  # the quick way, for lines that are all whole and agree on their types
            table = pyarrow.json.read_json(
                pa.BufferReader(data), pyarrow.json.ReadOptions(use_threads=False, block_size=_BLOCK)
            )
            table.validate(full=True)
            return replace(memory_table(table), unit="line")
    return _table_of_lines(data, _objects)
