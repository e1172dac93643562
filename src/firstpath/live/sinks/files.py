"""Fixes to a file or standard output, and the recording of raw ranges."""

import os
import sys
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Ranges, Site
from firstpath.formats.devices.rounds import EXTRAS
from firstpath.formats.write import (
    csv_bytes,
    fixes_table,
    json_lines_bytes,
    open_fixes,
    ranges_table,
    table_suffix,
    write_anchors,
)
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch, Writer

SYNC_EVERY = 2.0  # s; at most this much is lost with the power
RECORDED_COLUMNS = ("time", "tag", "anchor", "range", *EXTRAS, "nlos")


def _text(table: pa.Table, suffix: str, first: bool) -> bytes:
    return csv_bytes(table, header=first) if suffix == ".csv" else json_lines_bytes(table)


def _joined(batches: list[Batch]) -> Fixes:
    return Fixes.concatenate([batch.fixes for batch in batches])


class GrowingTable:
    """A new CSV or JSON Lines file that is readable at every moment. It is removed if it stays empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.suffix = path, table_suffix(path)
        try:
            self._file = path.open("xb", buffering=0)
        except FileExistsError:
            raise FirstpathError(f"{path} exists, and live data cannot be had again: choose another name") from None
        self._size, self._synced = 0, time.monotonic()

    def append(self, table: pa.Table) -> None:
        data = memoryview(_text(table, self.suffix, first=not self._size))
        try:
            written = 0
            while written < len(data):
                written += self._file.write(data[written:])
            self._size += written
            if time.monotonic() > self._synced + SYNC_EVERY:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(self._size)  # back to the last whole row
            raise FirstpathError(f"cannot write {self.path}: {error.strerror}") from None

    def close(self) -> None:
        self._file.close()
        if not self._size:
            self.path.unlink(missing_ok=True)


def grows(path: Path) -> bool:
    """Whether a kind of file can be read while it is still being written."""
    return path.suffix.lower() not in (".tum", ".mcap") and table_suffix(path) != ".parquet"


class GrowingFileSink(Writer[Batch]):
    pause, patience = 0.05, None

    def __init__(self, path: Path, ledger: Ledger) -> None:
        self._table = GrowingTable(path)
        super().__init__(str(path), ledger)

    def write(self, items: list[Batch]) -> None:
        self._table.append(fixes_table(_joined(items)))

    def finish(self) -> None:
        self._table.close()


class WholeFileSink(Writer[Batch]):
    """A file that appears, or replaces an earlier one, when the service stops with at least one fix written."""

    pause, patience = 1.0, None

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


class StreamSink(Writer[Batch]):
    """Standard output."""

    def __init__(self, suffix: str, ledger: Ledger) -> None:
        self._suffix, self._first = suffix, True
        super().__init__("standard output", ledger)

    def write(self, items: list[Batch]) -> None:
        data = memoryview(_text(fixes_table(_joined(items)), self._suffix, self._first))
        self._first = False
        while data:  # not through sys.stdout, whose lock a blocked write would hold when the program ends
            data = data[os.write(1, data[:65_536]) :]
            self.progress = time.monotonic()


class Recorder(Writer[Ranges]):
    """Every round that the tracker is given, with its diagnostics, as an ordinary ranges table."""

    pause, patience, capacity = 0.02, None, 1_000_000

    def __init__(self, path: Path, ledger: Ledger) -> None:
        if path.is_dir():
            path = path / f"ranges-{datetime.now():%Y%m%d-%H%M%S}.csv"
        if not grows(path):
            raise FirstpathError(f"record to .csv or .jsonl: a {path.suffix} file is unreadable if serve is killed")
        self.anchors_path = path.with_name(f"{path.stem.removesuffix('.ranges')}.anchors.csv")
        self._site: Site | None = None
        self._saved: Site | None = None
        self._table = GrowingTable(path)
        super().__init__(str(path), ledger)

    def keep_site(self, site: Site) -> None:
        """Also save anchors' coordinates that came with the ranges, beside them."""
        self._site = site

    def write(self, items: list[Ranges]) -> None:
        table = ranges_table(Ranges.concatenate(items))
        if self._table.suffix == ".csv":  # a column may first be filled at any time
            present = {name: table[name] for name in table.column_names}
            table = pa.table({name: present.get(name, pa.nulls(len(table), pa.int8())) for name in RECORDED_COLUMNS})
        self._table.append(table)
        if (site := self._site) is not None and site is not self._saved:
            if self._saved is None:
                self._claim_anchors_path()
            write_anchors(self.anchors_path, site)
            self._saved = site

    def _claim_anchors_path(self) -> None:
        stem, number = self.anchors_path.stem, 1
        while self.anchors_path.exists():
            number += 1
            self.anchors_path = self.anchors_path.with_stem(f"{stem}-{number}")
        self.ledger.say(f"The anchors' coordinates go to {self.anchors_path}")

    def finish(self) -> None:
        self._table.close()
