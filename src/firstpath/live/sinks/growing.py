"""A table that is readable at every moment, goes on after a restart, and is rotated by day or by size."""

import csv
import json
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.formats.write import csv_bytes, json_lines_bytes, table_suffix

SYNC_EVERY = 2.0  # s; at most this much is lost with the power
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmg])b", re.IGNORECASE)


@dataclass(frozen=True)
class Rotation:
    daily: bool = False  # at local midnight
    size: float = float("inf")  # bytes
    keep: int | None = None  # files that were set aside

    @classmethod
    def parse(cls, text: str | None, keep: int | None) -> "Rotation":
        if text is None or text.lower() in ("day", "daily"):
            return cls(daily=text is not None, keep=keep)
        if not (found := _SIZE.fullmatch(text)) or not float(found[1]):
            raise FirstpathError("--rotate takes day, or a size such as 100MB")
        return cls(size=float(found[1]) * 1000 ** ("kmg".index(found[2].lower()) + 1), keep=keep)

    def set_aside(self, path: Path) -> None:
        """Name a file after the time of its last row, and delete the oldest of its kind."""
        stem, number = f"{path.stem}-{datetime.fromtimestamp(path.stat().st_mtime):%Y%m%d-%H%M%S}", 0
        earlier = self._earlier(path)
        if same := [key[1] for key, other in earlier if other.stem.startswith(stem)]:
            number = max(same) + 1
        path.rename(path.with_stem(f"{stem}_{number:03}" if number else stem))
        for _, old in self._earlier(path)[: -self.keep] if self.keep else ():
            old.unlink(missing_ok=True)

    @staticmethod
    def _earlier(path: Path) -> list[tuple[tuple[str, int], Path]]:
        name = re.compile(rf"{re.escape(path.stem)}-(\d{{8}}-\d{{6}})(?:_(\d+))?{re.escape(path.suffix)}")
        matches = ((name.fullmatch(other.name), other) for other in path.parent.iterdir())
        return sorted(((found[1], int(found[2] or 0)), other) for found, other in matches if found)


def table_text(table: pa.Table, suffix: str, first: bool) -> bytes:
    return csv_bytes(table, header=first) if suffix == ".csv" else json_lines_bytes(table)


class GrowingTable:
    """CSV or JSON Lines. An existing file must begin with the `leading` columns. An empty one is removed at the end."""

    def __init__(
        self, path: Path, leading: Sequence[str], rotation: Rotation, retire: Callable[[Path], None] | None = None
    ) -> None:
        """`retire` takes a finished file away; by default it is set aside."""
        self.path, self.suffix = path, table_suffix(path)
        self._rotation, self._retire, self._synced = rotation, retire or rotation.set_aside, time.monotonic()
        self._file = self._open()
        try:
            self._columns = self._read_columns()
            if self._size() and self._columns[: len(leading)] != list(leading):
                raise FirstpathError(f"{path} holds another table, which serve does not add to: choose another name")
            self._day = date.fromtimestamp(os.fstat(self._file.fileno()).st_mtime)
            self._drop_cut_row()
        except BaseException:
            self._file.close()
            raise

    def _open(self) -> BinaryIO:
        file = self.path.open("a+b", buffering=0)
        try:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise FirstpathError(f"another firstpath is writing {self.path}") from None
        except (ImportError, OSError):  # there are no locks here
            pass
        return file

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _read_columns(self) -> list[str]:
        self._file.seek(0)
        line = self._file.read(MAX_LINE_BYTES).partition(b"\n")[0].decode(errors="replace")
        with suppress(ValueError, TypeError, csv.Error):
            return next(csv.reader([line])) if self.suffix == ".csv" else list(json.loads(line))
        return []

    def _drop_cut_row(self) -> None:
        """A power cut may have left half a row, whose last number would be read as another."""
        start = self._file.seek(max(self._size() - MAX_LINE_BYTES, 0))
        if (tail := self._file.read()) and not tail.endswith(b"\n"):
            self._file.truncate(start + tail.rfind(b"\n") + 1)

    def append(self, table: pa.Table) -> None:
        if self._file.closed or not self.path.exists():  # it was moved, or deleted to make room
            self._reopen()
        reshaped = self.suffix == ".csv" and table.column_names != self._columns
        stale = self._rotation.daily and self._day != date.today()
        if self._size() and (reshaped or stale or self._size() >= self._rotation.size):
            self.retire()
        size = self._size()
        data = memoryview(table_text(table, self.suffix, first=not size))
        self._columns, self._day = table.column_names, date.today()
        try:
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() > self._synced + SYNC_EVERY:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError:
            with suppress(OSError):
                self._file.truncate(size)  # back to the last whole row
            raise

    def retire(self) -> None:
        """Begin a new file, if this one has rows."""
        if self._size():
            self._file.close()
            self._retire(self.path)
            self._reopen()

    def _reopen(self) -> None:
        self._file.close()
        self._file = self._open()

    def close(self) -> None:
        if not self._file.closed and not self._size():
            self.path.unlink(missing_ok=True)
        self._file.close()
