"""Fixes and events to a file or standard output, and the recording of raw ranges."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from firstpath.core.errors import FirstpathError, require_extra
from firstpath.core.files import check_output
from firstpath.core.types import Arrivals, Fixes, Imu, Odometry, Ranges, Rows, Site
from firstpath.formats.devices.rounds import EXTRAS
from firstpath.formats.read import read_anchors, read_fixes
from firstpath.formats.write import (
    arrivals_table,
    fixes_table,
    imu_table,
    odometry_table,
    open_fixes,
    ranges_table,
    table_suffix,
    write_anchors,
    write_fixes,
)
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer
from firstpath.live.sinks.growing import GrowingTable, Rotation, table_text
from firstpath.site.events import Event, events_table

RECORDED_COLUMNS = ("time", "tag", "anchor", "range", *EXTRAS, "nlos")
FIX_COLUMNS = ("time", "tag", "x", "y", "z", "vx", "vy", "vz")  # by which a table of ours is known
SAMPLE_TABLES: dict[str, tuple[type[Rows], Callable[[Any], pa.Table]]] = {
    "imu": (Imu, imu_table),
    "odometry": (Odometry, odometry_table),
    "arrivals": (Arrivals, arrivals_table),
}
LARGEST_JOURNAL = 128e6  # bytes, which take a few seconds to pack


def _joined(batches: list[Batch]) -> Fixes:
    return Fixes.concatenate([batch.fixes for batch in batches])


def grows(path: Path) -> bool:
    """Whether a kind of file can be read while it is still being written."""
    return path.suffix.lower() not in (".tum", ".mcap") and table_suffix(path) != ".parquet"


class GrowingFileSink(Writer[Batch]):
    pause, patience = 0.05, None

    def __init__(self, path: Path, rotation: Rotation, ledger: Ledger) -> None:
        self._table = GrowingTable(path, FIX_COLUMNS, rotation)
        super().__init__(str(path), ledger)

    def write(self, items: list[Batch]) -> None:
        self._table.append(fixes_table(_joined(items)))

    def finish(self) -> None:
        self._table.close()


class PackedFileSink(Writer[Batch]):
    """Parquet, TUM or MCAP, by way of a CSV journal beside it, which a killed service leaves readable and goes on with.

    The journal is packed when it is rotated and when the service stops. An earlier packed file is then set aside.
    """

    pause, patience = 0.2, None

    def __init__(self, path: Path, rotation: Rotation, ledger: Ledger) -> None:
        check_output(path, ())
        if path.suffix.lower() == ".mcap":
            require_extra("mcap")
        self._path, self._rotation = path, rotation
        bounded = replace(rotation, size=min(rotation.size, LARGEST_JOURNAL))
        self._table = GrowingTable(path.with_name(f"{path.name}.part.csv"), FIX_COLUMNS, bounded, self._pack)
        super().__init__(str(path), ledger)

    def write(self, items: list[Batch]) -> None:
        self._table.append(fixes_table(_joined(items)))

    def _pack(self, journal: Path) -> None:
        fixes, written = read_fixes(journal), journal.stat().st_mtime
        packed = journal.with_suffix(self._path.suffix)
        try:
            write_fixes(packed, fixes)
        except FirstpathError as error:  # no later try would do better, so the rows stay as they are
            self._rotation.set_aside(journal)
            raise FirstpathError(f"{error}; the fixes are kept as CSV beside it") from None
        os.utime(packed, (written, written))
        if self._path.exists():
            self._rotation.set_aside(self._path)
        packed.rename(self._path)
        journal.unlink()

    def finish(self) -> None:
        try:
            self._table.retire()
        finally:
            self._table.close()


class WholeFileSink(Writer[Batch]):
    """A replay's file, which appears, or replaces an earlier one, when it ends with at least one fix written."""

    pause, patience, errors = 1.0, None, ()

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._stack, self._written = ExitStack(), False
        self._out = self._stack.enter_context(open_fixes(path))
        super().__init__(str(path), ledger)

    def write(self, items: list[Batch]) -> None:
        self._written = False
        self._out.write(_joined(items))
        self._written = True

    def finish(self) -> None:
        if self._written:
            self._stack.close()
        else:
            error = sys.exception() or FirstpathError("nothing was written")
            self._stack.__exit__(type(error), error, None)


class StreamSink(Writer[Any]):
    """Standard output, for fixes or for events."""

    def __init__(self, suffix: str, ledger: Ledger) -> None:
        self._suffix, self._columns = suffix, list[str]()
        super().__init__("standard output", ledger)

    def write(self, items: list[Any]) -> None:
        table = fixes_table(_joined(items)) if isinstance(items[0], Batch) else _events(items)
        if self._suffix == ".csv" and self._columns and table.column_names != self._columns:
            self.ledger.say_once("note: standard output keeps the columns of its header; stdout:jsonl has them all")
            empty, present = pa.nulls(len(table), pa.int8()), table.column_names
            table = pa.table({name: table[name] if name in present else empty for name in self._columns})
        data = memoryview(table_text(table, self._suffix, first=not self._columns))
        self._columns = table.column_names
        while data:  # not through sys.stdout, whose lock a blocked write would hold when the program ends
            data = data[os.write(1, data[:65_536]) :]
            self.progress = time.monotonic()


def _events(items: list[list[dict[str, Any]]]) -> pa.Table:
    return events_table([Event(*map(record.__getitem__, Event._fields)) for records in items for record in records])


class EventFileSink(Writer[list[dict[str, Any]]]):
    pause, patience = 0.05, None

    def __init__(self, path: Path, rotation: Rotation, ledger: Ledger) -> None:
        if not grows(path):
            raise FirstpathError(f"write live events to .csv or .jsonl, not to {path.suffix}")
        self._table = GrowingTable(path, Event._fields, rotation)
        super().__init__(str(path), ledger)

    def write(self, items: list[list[dict[str, Any]]]) -> None:
        self._table.append(_events(items))

    def finish(self) -> None:
        self._table.close()


def _holds(path: Path, site: Site) -> bool:
    """Whether a file lists just these anchors, as after a restart."""
    try:
        listed = read_anchors(path)
    except FirstpathError:
        return False
    return listed.anchors == site.anchors and np.array_equal(listed.positions, site.positions)


def beside(recording: Path, table: str, suffix: str = "") -> Path:
    """Where another of a recording's tables goes."""
    return recording.parent / f"{recording.stem.removesuffix('.ranges')}.{table}{suffix or recording.suffix}"


class Recorder(Writer[Rows]):
    """Every range that is received, however late or wrong, with its diagnostics, as an ordinary ranges table.

    Sensors' samples and raw arrivals go to tables beside it.
    """

    pause, patience, capacity = 0.02, None, 1_000_000

    def __init__(self, path: Path, rotation: Rotation, ledger: Ledger) -> None:
        if path.is_dir():
            path = path / f"ranges-{datetime.now():%Y%m%d-%H%M%S}.csv"
        if not grows(path):
            raise FirstpathError(f"record to .csv or .jsonl: a {path.suffix} file is unreadable if serve is killed")
        self.anchors_path = beside(path, "anchors", ".csv")
        self._site: Site | None = None
        self._saved: Site | None = None
        self._columns: list[str] = []  # written so far
        self._rotation, self._others = rotation, dict[str, GrowingTable]()
        self._table = GrowingTable(
            path, RECORDED_COLUMNS if table_suffix(path) == ".csv" else RECORDED_COLUMNS[:3], rotation
        )
        super().__init__(str(path), ledger)

    def keep_site(self, site: Site) -> None:
        """Also save anchors' coordinates that came with the ranges, beside them."""
        self._site = site

    def write(self, items: list[Rows]) -> None:
        if ranges := [rows for rows in items if isinstance(rows, Ranges)]:
            self._write_ranges(ranges_table(Ranges.concatenate(ranges)))
        for name, (kind, to_table) in SAMPLE_TABLES.items():
            if parts := [rows for rows in items if isinstance(rows, kind)]:
                table = to_table(kind.concatenate(parts))
                if name not in self._others:
                    self._others[name] = GrowingTable(
                        beside(self._table.path, name), table.column_names, self._rotation
                    )
                self._others[name].append(table)

    def _write_ranges(self, table: pa.Table) -> None:
        if self._table.suffix == ".csv":  # a column may first be filled at any time
            present = {name: table[name] for name in table.column_names}
            empty = dict.fromkeys(RECORDED_COLUMNS, pa.nulls(len(table), pa.int8()))
            table = pa.table(empty | dict.fromkeys(self._columns, empty["time"]) | present)
            self._columns = table.column_names
        self._table.append(table)
        if (site := self._site) is not None and site is not self._saved:
            if self._saved is None:
                self._claim_anchors_path(site)
            write_anchors(self.anchors_path, site)
            self._saved = site

    def _claim_anchors_path(self, site: Site) -> None:
        stem, number = self.anchors_path.stem, 1
        while self.anchors_path.exists() and not _holds(self.anchors_path, site):
            number += 1
            self.anchors_path = self.anchors_path.with_stem(f"{stem}-{number}")
        self.ledger.say(f"The anchors' coordinates go to {self.anchors_path}")

    def finish(self) -> None:
        for table in (self._table, *self._others.values()):
            table.close()
