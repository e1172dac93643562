"""What the sinks share: a batch of fixes that is formatted at most once, and a writer thread with a bounded queue."""

import threading
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from pydantic_core import to_json

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Status
from firstpath.live.ledger import Ledger

RETRY = 0.5  # s after a write that failed
MAX_QUEUED_ROWS = 200_000
MAX_QUEUED_BATCHES = 20_000
Item = TypeVar("Item", bound=Sized)
_NUMBERS = ("x", "y", "z", "vx", "vy", "vz", "cov_xx", "cov_xy", "cov_yy", "cov_zz")
_OPTIONAL = ("yaw", "yaw_sd", "roll", "pitch", "floor")
_STATUSES = [status.name.lower() for status in Status]


@dataclass(frozen=True)
class Batch:
    fixes: Fixes

    def __len__(self) -> int:
        return len(self.fixes)

    @cached_property
    def tags(self) -> list[str]:
        """Of each fix."""
        return list(map(self.fixes.tags.__getitem__, self.fixes.tag.tolist()))

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """The fixes table's, with NaN for a missing number. Going through Arrow would add 0.4 ms a batch."""
        fixes = self.fixes
        numbers = np.concatenate([fixes.position, fixes.velocity, fixes.covariance], axis=1).T.tolist()
        return (
            {"time": fixes.time.tolist(), "tag": self.tags}
            | dict(zip(_NUMBERS, numbers, strict=True))
            | {"anchors": fixes.anchors.tolist(), "residual": fixes.residual.tolist()}
            | {"status": list(map(_STATUSES.__getitem__, fixes.status.tolist()))}
            | {name: column.tolist() for name in _OPTIONAL if (column := getattr(fixes, name)) is not None}
        )

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return list(map(dict, map(zip, repeat(tuple(self.columns)), zip(*self.columns.values(), strict=True))))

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
    """Writes in a thread of its own, all that is waiting at a time. What finds the queue full is counted.

    A write that fails, as on a full disk, loses its rows and is reported. Later ones are tried as usual.
    """

    pause = 0.0  # s between writes, for outputs where a few large ones are cheaper than many small ones
    patience: float | None = 5.0  # s without progress after which closing gives up
    capacity = MAX_QUEUED_ROWS
    errors: tuple[type[Exception], ...] = (OSError, FirstpathError)  # that do not stop the service

    def __init__(self, label: str, ledger: Ledger) -> None:
        self.label, self.ledger = label, ledger
        self.closing = threading.Event()
        self.progress = time.monotonic()
        self._queue: list[Item] = []
        self._failure: str | None = None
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
                    rows = sum(map(len, items))
                    self.drop(0 if self._attempt(partial(self.write, items)) else rows)
                    with self._changed:
                        self._rows -= rows
                    self.progress = time.monotonic()
                    self.closing.wait(RETRY if self._failure else self.pause)
            finally:
                failure = self._failure
                self._attempt(self.finish, heals=False)
                self.ledger.failure = self.ledger.failure or failure or self._failure
        except Exception as error:
            self.ledger.stop(error)

    def _attempt(self, job: Callable[[], None], heals: bool = True) -> bool:
        try:
            job()
        except BrokenPipeError:  # whoever ran us has gone
            raise
        except self.errors as error:
            reason = getattr(error, "strerror", None) or str(error)
            self._failure = f"cannot write {self.label}: {reason}"
            self.ledger.problem(self.label, f"cannot write ({reason}); its rows are lost until it can")
            return False
        if heals and self._failure:
            self._failure = None
            self.ledger.problem(self.label)
        return True

    def _next(self) -> list[Item]:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self.closing.is_set())
            items, self._queue = self._queue, []
            return items
