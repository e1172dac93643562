"""The radio's tables: ranges in the long or the wide form, differences of distance, and raw arrivals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ANCHORS, MAX_CIR_TAPS
from firstpath.core.text import match_ids, normal_id
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Arrivals, Ranges, Recording, encode_ids
from firstpath.formats.clock import undo_resets
from firstpath.formats.options import Naming
from firstpath.formats.tables import cells, names
from firstpath.formats.tables.checks import check_time_unit, checked_tags
from firstpath.formats.tables.find import rank_as, refusal
from firstpath.formats.tables.groups import link_groups, stacked
from firstpath.formats.tables.names import ARRIVALS, RANGES, WHOLE, WIDE, Column, find_columns
from firstpath.formats.tables.parse import Parsed, parse
from firstpath.formats.tables.table import Table


@dataclass(frozen=True)
class Radio:
    """What is known of a table beside its own header."""

    units: str | None = None  # of its ranges
    rate: float | None = None  # rounds a second, if it has no times
    anchors: tuple[str, ...] = ()  # of the site, and any that the user named
    named: bool = False  # whether the user gave every column's name
    link: str | None = None  # the anchor of a table that names none

    def under(self, naming: Naming) -> "Radio":
        """With what the user's names add."""
        ours = names.anchor_columns(tuple(ours for ours, _ in naming.columns), (), True)
        return replace(self, anchors=self.anchors + tuple(ours), named=self.named or naming.splits_lines)

    def rank(self, header: tuple[str, ...]) -> int:
        roles = find_columns(header, RANGES).keys()
        linked = "anchor" in roles or (self.link and "time" in roles)
        if (linked and ("range" in roles or roles >= {"reference", "difference"})) or rank_as(
            ARRIVALS, header
        ) == WHOLE:
            return WHOLE
        if link_groups(header):
            return WHOLE
        anchors = names.anchor_columns(header, self.anchors, self.named)
        # A row of whole numbers is no header, unless they are the ids of the site.
        worded = roles or self.named or not all(map(str.isdecimal, anchors)) or set(anchors) <= set(self.anchors)
        return WIDE if anchors and worded and "range" not in roles else rank_as(RANGES, header)

    def read(self, table: Table) -> Recording:
        """Of a table that ranks as wide or whole."""
        if rank_as(ARRIVALS, table.names) == WHOLE:
            return _arrivals(table)
        if link_groups(table.names):
            return replace(self._long(stacked(table)), rows=None)
        return self._long(table) if self.rank(table.names) == WHOLE else self._wide(table)

    def in_units(self, column: Column) -> Column:
        if self.units and column.per_unit and column.per_unit != names.LENGTHS[self.units]:
            raise FirstpathError(f"the header gives the ranges another unit than {self.units}")
        return Column(column.place, names.LENGTHS[self.units]) if self.units else column

    def _long(self, table: Table) -> Recording:
        columns = dict(find_columns(table.names, RANGES))
        if not columns.keys() >= {"reference", "difference"}:
            columns = {role: column for role, column in columns.items() if role not in ("reference", "difference")}
        measured = [role for role in ("range", "difference") if role in columns]
        columns |= {role: self.in_units(columns[role]) for role in measured}
        if "true_range" in columns and not columns["true_range"].per_unit:
            columns["true_range"] = Column(columns["true_range"].place, columns[measured[0]].per_unit)
        taps = {} if "cir" in columns else {f"tap {place}": Column(place) for place in names.tap_columns(table.names)}
        if len(taps) > MAX_CIR_TAPS:
            raise FirstpathError(f"a CIR has {len(taps):,} taps; the limit is {MAX_CIR_TAPS:,}")
        parsed = parse(table, RANGES, columns | taps, ["anchor", *measured[: len(measured) == 1]])
        values = {role: column for role, column in parsed.values.items() if role not in ("time", "tag")}
        if taps:
            values["cir"] = np.stack([values.pop(tap) for tap in taps], axis=1, dtype=np.float32)
        anchor = values.pop("anchor") if "anchor" in values else np.zeros(len(parsed.rows), np.int32)
        anchors = parsed.ids.get("anchor", (self.link or "",))
        rows: Array | slice = slice(None)
        if "difference" in values:
            anchors, rows = _merge_differences(table, parsed, values, anchors)
        values = {
            role: column[rows]
            for role, column in values.items()
            if not np.isnan(column[0]).all() or not np.isnan(column).all()
        }
        return replace(self._recording(table, parsed, rows, anchor[rows], anchors, values), rows=parsed.rows[rows])

    def _wide(self, table: Table) -> Recording:
        anchors = names.anchor_columns(table.names, self.anchors, self.named)
        if len(anchors) > MAX_ANCHORS:
            raise FirstpathError(f"there are more than {MAX_ANCHORS:,} anchors")
        columns = {f"range {name}": self.in_units(column) for name, column in anchors.items()}
        roles = find_columns(table.names, RANGES)
        parsed = parse(table, RANGES, {r: roles[r] for r in ("time", "nanoseconds", "tag") if r in roles} | columns, [])
        guessed = not self.named and set(match_ids(list(anchors), self.anchors)).isdisjoint(self.anchors)
        for name in names.strangers([name for name in anchors if name in table.names]) if guessed else ():
            if np.isfinite(parsed.values[f"range {name}"]).any():
                raise refusal(table, RANGES, f"is the column {name} an anchor's? Give --anchors, which says which are")
        heard = [np.flatnonzero(np.isfinite(parsed.values[role])) for role in columns]
        distance = np.concatenate([parsed.values.pop(role)[rows] for role, rows in zip(columns, heard, strict=True)])
        if not len(distance):
            raise refusal(table, RANGES, "the anchors' columns hold no numbers")
        rows = np.concatenate(heard)
        order = np.argsort(rows, kind="stable")
        codes, ids = encode_ids(map(normal_id, anchors))
        anchor, ids = cells.in_use(np.repeat(codes, list(map(len, heard)))[order], ids)
        return self._recording(table, parsed, rows[order], anchor, ids, {"range": distance[order]})

    def _recording(
        self,
        table: Table,
        parsed: Parsed,
        rows: Array | slice,
        anchor: Array,
        anchors: tuple[str, ...],
        values: Mapping[str, Any],
    ) -> Recording:
        link = anchor if "reference" not in values else anchor + len(anchors) * (values["reference"] + 1)
        tag, tags = checked_tags(table, RANGES, parsed, rows, link, values["range"])
        if "time" in parsed.values:
            time = parsed.values["time"][rows]
            check_time_unit(table, RANGES, parsed, time, tag, link, values["range"])
            time = undo_resets(time, tag, link, values["range"])
        else:
            wide = "anchor" not in parsed.values and not isinstance(rows, slice)
            time = _count_rounds(tag, link, parsed.rows[rows] if wide else None) / (self.rate or 1.0)
            if self.rate is None and time.any():
                message = "there is no column time, yet several rounds: give --rate in rounds a second"
                raise refusal(table, RANGES, f"{message}, or name it with --columns time=NAME")
        return Recording(Ranges(time, tag, anchor, tags=tags, anchors=anchors, **values), skipped=parsed.skipped)


def _merge_differences(
    table: Table, parsed: Parsed, values: dict[str, Array], anchors: tuple[str, ...]
) -> tuple[tuple[str, ...], Array]:
    """Put differences into `range`, and references among the anchors. Returns those, and the rows that have a value."""
    difference = values.pop("difference")
    if 0 < np.abs(np.nan_to_num(difference)).max() < 1e-5:
        raise refusal(table, RANGES, "the differences look like seconds, not metres: name the column difference_s")
    values["range"] = np.where(values["reference"] >= 0, difference, values.get("range", np.nan))
    codes, merged = encode_ids([*anchors, *parsed.ids["reference"]])
    values["reference"] = np.append(codes[len(anchors) :], np.int32(-1))[values["reference"]]
    rows = np.flatnonzero(np.isfinite(values["range"]))
    if not len(rows):
        raise refusal(table, RANGES, "no row has a range, or a difference with its reference")
    if len(rows) < len(difference):
        parsed.skipped["neither a range nor a difference with its reference"] = len(difference) - len(rows)
    return merged, rows


def _count_rounds(tag: Array, link: Array, line: Array | None) -> Array:
    """Each row's round within its tag. A round is a wide table's `line`, or ends when a link comes up again."""
    rounds = np.zeros(len(tag), np.int64)
    for _, rows in group_rows(tag):
        if line is not None:
            rounds[rows] = np.unique(line[rows], return_inverse=True)[1]
            continue
        heard_in: dict[int, int] = {}
        current, counted = 0, []
        for code in link[rows].tolist():
            current += heard_in.get(code) == current
            heard_in[code] = current
            counted.append(current)
        rounds[rows] = counted
    return rounds


def _arrivals(table: Table) -> Recording:
    parsed = parse(table, ARRIVALS, find_columns(table.names, ARRIVALS), ARRIVALS.needed)
    time, sender, receiver, received = (parsed.values[role] for role in ARRIVALS.needed)
    arrivals = Arrivals(
        time, sender, receiver, received, parsed.numbers("sent")[:, 0], parsed.ids["sender"], parsed.ids["receiver"]
    )
    return Recording(
        Ranges(time[:0], sender[:0], sender[:0], time[:0], (), ()), skipped=parsed.skipped, arrivals=arrivals
    )
