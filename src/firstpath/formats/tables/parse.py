"""Converting a table's columns by their roles, and leaving out the rows that cannot be used."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG, Array
from firstpath.formats.arrays import to_arrow
from firstpath.formats.tables import cells
from firstpath.formats.tables.find import refusal
from firstpath.formats.tables.names import ID_ROLES, Column, Kind
from firstpath.formats.tables.table import ID, NUMBER, TEXT, Cells, Table
from firstpath.formats.tables.times import seconds

MAX_SPARE_COLUMNS = 32  # looked at for a tag


@dataclass(frozen=True)
class Parsed:
    """The usable rows of a table."""

    values: dict[str, Array]  # by role: numbers in our units, or codes into `ids`
    ids: dict[str, tuple[str, ...]]
    rows: Array  # (n,) index among the table's data rows
    skipped: Counter[str]
    unitless: frozenset[str]  # the roles whose unit nothing states
    spare: dict[str, pa.Array] = field(default_factory=dict)  # of a table with no tags: its other columns, whole

    def tags(self) -> tuple[Array, tuple[str, ...]]:
        if "tag" in self.values:
            return self.values["tag"], self.ids["tag"]
        return np.zeros(len(self.rows), np.int32), (UNNAMED_TAG,)

    def numbers(self, *roles: str) -> Array:
        """(n, roles), NaN for a column that the table lacks."""
        return np.column_stack([self.values.get(role, np.full(len(self.rows), np.nan)) for role in roles])


def number_marks(table: Table, loaded: Cells, columns: Mapping[str, Column]) -> dict[int, str]:
    places = [column.place for role, column in columns.items() if role not in ID_ROLES and role != "cir"]
    return cells.decimal_marks({place: loaded.columns[place] for place in places}, ",."[table.separator != ";"])


def parse(
    table: Table, kind: Kind, columns: Mapping[str, Column], needed: Sequence[str], strict: Sequence[str] = ()
) -> Parsed:
    """Leave out rows that lack a `needed` value, a time or a tag. A `strict` cell may be blank but not unreadable."""
    types = {c.place: ID if role in ID_ROLES else TEXT if role == "cir" else NUMBER for role, c in columns.items()}
    others = [place for place, name in enumerate(table.names) if name and place not in types]
    spare = others[:MAX_SPARE_COLUMNS] if "tag" in kind.roles and "tag" not in columns and not table.one_tag else []
    loaded = table.load(types | dict.fromkeys(spare, TEXT))
    marks, values, ids, lacking = number_marks(table, loaded, columns), {}, {}, {}
    unitless = {role for role, column in columns.items() if not column.per_unit}
    for role, (place, per_unit) in columns.items():
        column = loaded.columns[place]
        if role in ID_ROLES:
            values[role], ids[role] = cells.ids(column, guarded=bool(table.separator))
        elif role == "time":
            values[role], certain = seconds(column, marks[place], per_unit)
            unitless -= {role} if certain else set()
        else:
            values[role] = cells.cirs(column) if role == "cir" else cells.numbers(column, marks[place])
            if per_unit:
                values[role] /= per_unit
        if role != "cir" and (gaps := values[role] < 0 if role in ID_ROLES else np.isnan(values[role])).any():
            lacking[role] = gaps
        elif role != "cir":
            del loaded.columns[place], column  # which frees its memory for the next
    if "nanoseconds" in values:
        values["time"] += values.pop("nanoseconds") / 1e9
    if "tag" in lacking and not ids["tag"]:  # a column that was never filled in
        del values["tag"], ids["tag"], lacking["tag"]
    rows = np.arange(len(next(iter(values.values()))), dtype=np.int32)
    checked = (*needed, *strict, "time", "nanoseconds", "tag")
    bad, skipped = _unusable(
        table, loaded, columns, {role: lacking[role] for role in lacking if role in checked}, strict
    )
    if len(bad):
        rows = np.delete(rows, bad)
        values = {role: column[rows] for role, column in values.items()}
    if not len(rows):
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in skipped.most_common(2))
        raise refusal(table, kind, f"no usable rows: {reasons}" if reasons else "there are no rows of data")
    for role in ids:
        values[role], ids[role] = cells.in_use(values[role], ids[role])
        if len(ids[role]) > ID_ROLES[role]:
            raise FirstpathError(f"there are more than {ID_ROLES[role]:,} {role}s")
    return Parsed(
        values, ids, rows, skipped, frozenset(unitless), {table.names[place]: loaded.columns[place] for place in spare}
    )


def _unusable(
    table: Table, loaded: Cells, columns: Mapping[str, Column], lacking: Mapping[str, Array], strict: Sequence[str]
) -> tuple[Array, Counter[str]]:
    """The rows to leave out, given (n,) flags by role, and their counts by reason with the first few line numbers."""
    rows = np.flatnonzero(np.logical_or.reduce(list(lacking.values())))
    lines, left_out = {"cut short or garbled": loaded.garbled}, np.zeros(len(rows), bool)
    if len(rows):
        gappy = {role: loaded.columns[place] for role, (place, _) in columns.items() if place in loaded.columns}
        blank = {role: cells.is_blank(column.take(to_arrow(rows))) for role, column in gappy.items()}
        if len(gappy) == len(columns):
            left_out = np.logical_and.reduce(list(blank.values()))  # empty rows are not worth a mention
        for role in lacking:
            missing = lacking[role][rows] & ~left_out
            unreadable, empty = missing & ~blank[role], missing & blank[role] & (role not in strict)
            for reason, picked in (
                (f"{role} is not a number{' or date' * (role == 'time')}", unreadable),
                (f"no {role}", empty),
            ):
                lines[reason] = [loaded.lines[row] for row in rows[picked].tolist()]
            left_out |= unreadable | empty
    skipped: Counter[str] = Counter()
    for reason, numbers in lines.items():
        if count := len(numbers):
            shown = ", ".join(map(str, numbers[:3])) + ", ..." * (count > 3)
            skipped[f"{reason} ({table.unit}{'s' * (count > 1)} {shown})"] = count
    return rows[left_out], skipped
