"""What the sinks share: a batch of fixes that is formatted at most once, and a writer thread with a bounded queue."""

import math
import threading
import time
from collections.abc import Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from pydantic_core import to_json

from firstpath.core.types import Fixes, Status
from firstpath.live.ledger import Ledger

MAX_QUEUED_ROWS = 200_000
MAX_QUEUED_BATCHES = 20_000
Item = TypeVar("Item", bound=Sized)
_COLUMNS: tuple[str, ...] = ("time", "tag", "x", "y", "z", "vx", "vy", "vz", "cov_xx", "cov_xy", "cov_yy", "cov_zz")
_COLUMNS += ("anchors", "residual", "status")
_STATUSES = [status.name.lower() for status in Status]


@dataclass(frozen=True)
class Batch:
    fixes: Fixes

    def __len__(self) -> int:
        return len(self.fixes)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The fixes table's rows, with None for a missing number. Going through Arrow would add 0.4 ms a batch."""
        fixes = self.fixes
        columns = np.concatenate([fixes.position, fixes.velocity, fixes.covariance, fixes.residual[:, None]], axis=1)
        numbers = np.where(np.isnan(columns), None, columns) if math.isnan(columns.sum()) else columns  # type: ignore[call-overload]
        others = (column.tolist() for column in (fixes.time, fixes.tag, fixes.anchors, fixes.status))
        return [
            dict(zip(_COLUMNS, (time, fixes.tags[tag], *row[:-1], anchors, row[-1], _STATUSES[status]), strict=True))
            for row, time, tag, anchors, status in zip(numbers.tolist(), *others, strict=True)
        ]

    @cached_property
    def messages(self) -> list[bytes]:
        """Each row as JSON."""
        return [to_json(row, inf_nan_mode="null") for row in self.rows]


class Sink(Protocol):
    def send(self, batch: Batch) -> None:
        """Must not block."""

    def backed_up(self) -> bool:
        """Whether a source that can wait should."""

    def close(self) -> None:
        """Flush everything."""


class Writer(Generic[Item]):
    """Writes in a thread of its own, all that is waiting at a time. What finds the queue full is counted."""

    pause = 0.0  # s between writes, for outputs where a few large ones are cheaper than many small ones
    patience: float | None = 5.0  # s without progress after which closing gives up
    capacity = MAX_QUEUED_ROWS

    def __init__(self, label: str, ledger: Ledger) -> None:
        self.label, self.ledger = label, ledger
        self.closing = threading.Event()
        self.progress = time.monotonic()
        self._queue: list[Item] = []
        self._rows = 0  # queued or being written
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def write(self, items: list[Item]) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Runs in the thread, last of all."""

    def drop(self, rows: int) -> None:
        self.ledger.drop(f"rows for {self.label}", rows)

    def send(self, item: Item) -> None:
        with self._changed:
            if self._rows >= self.capacity or len(self._queue) >= MAX_QUEUED_BATCHES:
                self.drop(len(item))
                return
            self._queue.append(item)
            self._rows += len(item)
            self._changed.notify()

    def backed_up(self) -> bool:
        return self._rows > self.capacity // 4 or len(self._queue) > MAX_QUEUED_BATCHES // 4

    def close(self) -> None:
        with self._changed:
            self.closing.set()
            self._changed.notify()
        self.progress = time.monotonic()
        while self._thread.is_alive() and (self.patience is None or time.monotonic() < self.progress + self.patience):
            self._thread.join(0.1)
        self.drop(self._rows)

    def _run(self) -> None:
        try:
            try:
                while items := self._next():
                    self.write(items)
                    with self._changed:
                        self._rows -= sum(map(len, items))
                    self.progress = time.monotonic()
                    self.closing.wait(self.pause)
            finally:
                self.finish()
        except Exception as error:
            self.ledger.stop(error)

    def _next(self) -> list[Item]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self.closing.is_set())
            items, self._queue = self._queue, []
            return items
