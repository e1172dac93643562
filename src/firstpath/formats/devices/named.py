"""A stream whose values the user names: by a pattern, by a header, or by other names for its own."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.formats.devices.jsonl import JsonLines
from firstpath.formats.devices.parser import LineParser
from firstpath.formats.options import Naming
from firstpath.formats.pattern import LinePattern
from firstpath.formats.tables import names as known
from firstpath.formats.tables.names import ARRIVALS, ID_ROLES, IMU, ODOMETRY, RANGES, Column, find_columns, renamed
from firstpath.formats.tables.radio import Radio
from firstpath.formats.tables.split import NUMBER_CELL, SEPARATORS, cells_of, row_of

MILLISECONDS = "time that runs like milliseconds: name it time_ms"


class NamedLines(JsonLines):
    """Gives the rows that a table of the same lines would. Delimited lines may bring their own header."""

    name = "lines"
    marks = ()

    def __init__(
        self,
        rate: float | None = None,
        naming: Naming | None = None,
        anchors: Sequence[str] = (),
        units: str | None = None,
    ) -> None:
        super().__init__(rate)
        self._naming = naming = naming or Naming()
        self._radio = Radio(units, rate, tuple(anchors)).under(naming)
        self._pattern = LinePattern(naming.pattern) if naming.pattern else None
        self._header = self._pattern.names if self._pattern else naming.header
        self._columns = lru_cache(64)(self._find_columns)
        self._first: tuple[float, float] | None = None  # a time of no stated unit, and when it came
        if self._header and not self._columns(self._header):
            raise FirstpathError("name an anchor and a range, or a value for each anchor, or a sensor's columns")

    def _find_columns(self, header: tuple[str, ...]) -> dict[str | tuple[str], Column]:
        """By role, or by (anchor,) in the wide form. Empty if these names make no table."""
        header = renamed(header, self._naming.columns)
        columns: dict[Any, Column] = {}
        for kind in (ARRIVALS, IMU, ODOMETRY):
            if find_columns(header, kind).keys() >= set(kind.needed) - {"time"}:
                columns |= find_columns(header, kind)
        roles = find_columns(header, RANGES)
        if roles.keys() & {"range", "difference"} and ("anchor" in roles or self.own_anchor):
            return columns | {
                r: self._radio.in_units(c) if r in ("range", "difference") else c for r, c in roles.items()
            }
        if not columns and self._radio.rank(header) == known.WIDE:
            wide = known.anchor_columns(header, self._radio.anchors, self._radio.named)
            return {role: roles[role] for role in ("time", "nanoseconds", "tag") if role in roles} | {
                (anchor,): self._radio.in_units(column) for anchor, column in wide.items()
            }
        return columns

    def parse_lines(self, lines: list[bytes]) -> None:
        LineParser.parse_lines(self, lines)

    def parse_line(self, line: str) -> None:
        if self._pattern:
            prefix, records = self._pattern.records(line)
        elif self._header:
            prefix, records = "", [tuple(cells) for cells in [row_of(line, len(self._header))[1]] if cells]
        elif "{" in line:
            super().parse_line(line)
            return
        else:
            headers = (tuple(cells_of(line.lstrip("#% "), separator)) for separator in SEPARATORS)
            self._header = next((header for header in headers if self._columns(header)), ())
            return
        for record in records:
            self._record(self._header, record, prefix)
        if not records and any(map(NUMBER_CELL.fullmatch, re.split(r"[^\w.]+", line[:1000]))):
            self.garbled()

    def read_row(self, given: dict[str, Any], line: bytes, prefix: str) -> None:
        self._record(tuple(given), list(given.values()), prefix)

    def _record(self, header: tuple[str, ...], cells: Sequence[Any], prefix: str) -> None:
        row: dict[str, Any] = {"anchor": self.own_anchor}
        try:
            for role, (place, per_unit) in self._columns(header).items():
                if isinstance(role, tuple):
                    row.setdefault("ranges", {})[role[0]] = _number(cells[place], per_unit)
                elif role == "time" and ":" not in str(cells[place]):
                    row[role] = _number(cells[place], per_unit)
                    if not per_unit and self._runs_like_milliseconds(row[role]):
                        self.skipped[MILLISECONDS] += 1
                        return
                elif role == "cir" and isinstance(cells[place], str):
                    row[role] = [_number(tap, None) for tap in re.findall(r"[^\s,;|\[\]]+", cells[place])]
                else:
                    as_it_is = role in ID_ROLES or role in ("time", "cir")
                    row[role] = (
                        (None if cells[place] == "" else cells[place]) if as_it_is else _number(cells[place], per_unit)
                    )
            if row.get("nanoseconds") and row["time"] is not None:
                row["time"] += row["nanoseconds"] / 1e9
        except (FirstpathError, TypeError):  # such as two values of one name
            row = {}
        super().read_row(row, b"", prefix)

    def _runs_like_milliseconds(self, time: float | None) -> bool:
        """Whether the stated time has run about a thousand times as fast as the rows came."""
        if time is None or self._arrival is None or time > 1e9:
            return False
        if self._first is None or time < self._first[0]:
            self._first = time, self._arrival.seconds
        elapsed = self._arrival.seconds - self._first[1]
        return elapsed > 0.05 and 500 * elapsed < time - self._first[0] < 2000 * elapsed


def _number(cell: Any, per_unit: float | None) -> float | None:
    try:
        number = float(cell.replace(",", ".") if isinstance(cell, str) else cell) / (per_unit or 1)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
