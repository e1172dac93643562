"""Tables in text files: delimited, with any separator and a title above the header, or JSON Lines."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.formats.arrays import text_array
from firstpath.formats.formulas import unguard
from firstpath.formats.headers import is_unit
from firstpath.formats.sources import Block, Skips, Table, plain_column, read_head
from firstpath.parallel.ahead import one_ahead

MAX_TITLE_LINES = 100
BLOCK_CHARACTERS = 4 * MAX_LINE_BYTES
GARBLED = "cut short or garbled"

IsHeader = Callable[[list[str], list[str]], bool]  # given a row's cells and those of the row below it


def _open(path: Path) -> TextIO:
    # Stray bytes become escapes, so that ids stay distinct and a garbled line costs only itself.
    return path.open(encoding=json.detect_encoding(read_head(path)[:3]), errors="backslashreplace")


def _too_long() -> FirstpathError:
    return FirstpathError(f"a line is longer than {MAX_LINE_BYTES:,} characters, so this is not a table")


def _line(file: TextIO) -> str:
    line = file.readline(MAX_LINE_BYTES + 1)
    if len(line) > MAX_LINE_BYTES:
        raise _too_long()
    return line


def first_lines(path: Path) -> list[str]:
    with _open(path) as file:
        return [line.rstrip("\n") for line in islice(iter(partial(_line, file), ""), MAX_TITLE_LINES)]


def _chunks(path: Path, skipped_lines: int) -> Iterator[tuple[str, int, int]]:
    """Whole lines of text, the number of the first, and how many they are."""
    with _open(path) as file:
        for _ in range(skipped_lines):
            _line(file)
        first = skipped_lines + 1
        while text := file.read(BLOCK_CHARACTERS) + _line(file):
            text += "" if text.endswith("\n") else "\n"
            for start in range(0, len(text), MAX_LINE_BYTES // 2):
                if text.find("\n", start) - text.rfind("\n", 0, start) > MAX_LINE_BYTES + 1:
                    raise _too_long()
            count = int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == ord("\n")))  # quicker than str.count
            yield text, first, count
            first += count


def _is_content(line: str) -> bool:
    """Whether a line is more than separators, brackets, a code fence or a comment."""
    return bool(line.strip(" \t,;|[]")) and not line.startswith(("#", "//", "```"))


def _separator(line: str) -> str:
    try:
        return csv.Sniffer().sniff(line[:500], ",;\t|").delimiter
    except csv.Error:
        return " "


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return [
            cell.strip() for cell in next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
        ]
    return []


def _is_row_of_units(cells: list[str]) -> bool:
    wordy = not any(letter.isdigit() for cell in cells for letter in cell)
    return wordy and any(is_unit(cell) or cell.startswith(("(", "[", "-", ":-")) for cell in cells)


def delimited_table(path: Path, lines: list[str], is_header: IsHeader) -> Table | None:
    """The table under the first line that `is_header` accepts."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;|")]
    for place, (number, line) in enumerate(filled):
        separator = _separator(line)
        names = _cells(line.lstrip("#% "), separator)
        below = [_cells(line, separator) for _, line in filled[place + 1 : place + 3]] + [[], []]
        if _is_row_of_units(below[0]):
            units, number = below.pop(0) + [""] * len(names), filled[place + 1][0]
            names = [f"{name} {unit}" if is_unit(unit) else name for name, unit in zip(names, units, strict=False)]
        if not is_header(names, below[0]):
            continue
        width = len(below[0])  # the header or the rows alone may end in a separator
        if below[0] and not any(names[width:] + below[0][len(names) :]):
            names = (names + [""] * width)[:width]
        blocks = partial(_delimited_blocks, path, number, separator, len(names))
        return Table(unguard(text_array(names)).to_pylist(), blocks, "line", separator)
    return None


def _delimited_blocks(
    path: Path, header_line: int, separator: str, width: int, wanted: Sequence[int], skips: Skips
) -> Iterator[Block]:
    for block, garbled in one_ahead(_split_chunks(path, header_line, separator, width, wanted)):
        skips.add(GARBLED, garbled)
        yield block


def _split_chunks(
    path: Path, header_line: int, separator: str, width: int, wanted: Sequence[int]
) -> Iterator[tuple[Block, list[int]]]:
    """Blocks, each with the numbers of its garbled lines."""
    for text, first, count in _chunks(path, header_line):
        if separator == " ":
            text = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))
        elif '"' in text:
            text = text.replace(f'{separator} "', f'{separator}"')
        table, misfits = _split(text, separator, width, wanted)
        if len(table) + len(misfits) != count or ('"' in text and text.count('"') % 2):
            table, misfits = _split(_one_row_a_line(text, separator), separator, width, wanted)
        garbled = [first + row for row, line in misfits if _is_content(line)]
        lines = np.delete(np.arange(first, first + count), [row for row, _ in misfits])
        yield Block(dict(zip(wanted, map(plain_column, table.columns), strict=True)), lines), garbled


def _split(text: str, separator: str, width: int, wanted: Sequence[int]) -> tuple[pa.Table, list[tuple[int, str]]]:
    """The wanted columns as text, and the rows that have another number of cells."""
    misfits: list[tuple[int, str]] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append((row.number - 1, row.text))
        return "skip"

    data, names = text.encode(), [str(index) for index in wanted]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))),
        pyarrow.csv.ParseOptions(
            delimiter=separator, ignore_empty_lines=False, newlines_in_values=True, invalid_row_handler=skip
        ),
        pyarrow.csv.ConvertOptions(
            include_columns=names,
            column_types=dict.fromkeys(names, pa.string()),
            check_utf8=False,
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    return table, misfits


def _one_row_a_line(text: str, separator: str) -> str:
    """Join a quoted cell that spans lines, and keep a quote that was cut off from swallowing the rows below."""
    edge = re.escape(separator) + r"\n"
    row = re.compile(rf'(?:(?:"(?:[^"]|"")*+"[ ]*|(?!")[^{edge}]*+)(?:{re.escape(separator)}|(?=\n)))+?\n')
    rows, start = [], 0
    while start < len(text):
        whole = row.match(text, start, start + MAX_LINE_BYTES)
        end = whole.end() if whole else text.index("\n", start) + 1
        rows.append(text[start:end].replace("\n", " ")[:-1] + "\n" * text.count("\n", start, end) if whole else "?\n")
        start = end
    return "".join(rows)


def _record(line: str) -> dict[str, object] | None:
    try:
        record = json.loads(line.rstrip(", "), parse_float=str, parse_int=str, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def json_lines_table(path: Path, lines: list[str]) -> Table | None:
    """A table of the keys in the first block, if the file starts with JSON objects."""
    if not any(map(_record, [line for line in lines if line.strip()][:5])):
        return None
    text = next(_chunks(path, 0))[0]
    table = _strict_json(text, text.count("\n"))
    keys = (key for line in text.split("\n") for key in _record(line) or ())
    names = list(dict.fromkeys(keys)) if table is None else table.column_names
    return Table([name.strip() for name in names], partial(_json_blocks, path, names), "line")


def _strict_json(text: str, count: int) -> pa.Table | None:
    """The quick way, for lines that are all whole and agree on their types."""
    data = text.encode()
    with suppress(pa.ArrowException):
        if _shallow(data):
            options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
            table = pyarrow.json.read_json(pa.BufferReader(data), options)
            return table if len(table) == count else None
    return None


def _shallow(data: bytes) -> bool:
    """Whether every line is an object, nested little enough for Arrow's recursion."""
    brackets = np.frombuffer(data.translate(None, bytes(set(range(256)) - set(b"[]{}"))), np.uint8)
    depth = np.cumsum(np.where(brackets & 2, 1, -1))
    return data.count(b"\n{") + data.startswith(b"{") == data.count(b"\n") and bool(np.ptp(depth) < 32)


def _json_blocks(path: Path, names: list[str], wanted: Sequence[int], skips: Skips) -> Iterator[Block]:
    for text, first, count in _chunks(path, 0):
        table = _strict_json(text, count)
        if table is not None:
            present = {index: table[names[index]] for index in wanted if names[index] in table.column_names}
            columns = {index: plain_column(present.get(index, pa.nulls(count))) for index in wanted}
            yield Block(columns, np.arange(first, first + count))
            continue
        parsed = {number: _record(line) for number, line in enumerate(text.split("\n"), first) if _is_content(line)}
        skips.add(GARBLED, [number for number, record in parsed.items() if record is None])
        records = {number: record for number, record in parsed.items() if record is not None}
        columns = {index: text_array([_json_cell(r.get(names[index])) for r in records.values()]) for index in wanted}
        yield Block(columns, np.array(list(records), np.int64))


def _json_cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join("nan" if item is None else str(item) for item in value)
    return "" if value is None else str(value)
