"""Finding the events in live fixes, and passing them on."""

import time
from collections import deque
from typing import Any, Protocol

from firstpath.core.types import Fixes
from firstpath.live.ledger import Ledger
from firstpath.live.premises import Premises
from firstpath.site.events import LOST_AFTER, Event, Watcher

GATHERING = 0.04  # s for which fixes wait, since a look at the zones has a fixed cost
KEPT = 10_000  # recent events

Record = dict[str, Any]  # the events table's row, the tag's `name`, and `at`: Unix time by the service's clock


class EventSink(Protocol):
    def send(self, records: list[Record]) -> None:
        """Must not block."""

    def backed_up(self) -> bool: ...

    def close(self) -> None: ...


class EventDesk:
    """Lives in the event loop."""

    def __init__(self, premises: Premises, expiry: float, ledger: Ledger) -> None:
        self.watcher = Watcher(premises.zones, min(LOST_AFTER, expiry))
        self.sinks: list[EventSink] = []
        self.recent: deque[Record] = deque(maxlen=KEPT)
        self.count = 0
        self._names, self._loop = premises.names, ledger.loop
        self._waiting: list[Fixes] = []

    def add(self, fixes: Fixes) -> None:
        if not self._waiting:
            self._loop.call_later(GATHERING, self.flush)
        self._waiting.append(fixes)

    def flush(self) -> None:
        if self._waiting:
            fixes, self._waiting = Fixes.concatenate(self._waiting), []
            self._tell(self.watcher.update(fixes, time.monotonic()))

    def check_silence(self) -> None:
        self.flush()
        if lost := self.watcher.check_silence(time.monotonic()):
            self._tell(lost)
        self.watcher.forget_absent()

    def move_in(self, premises: Premises) -> None:
        self.flush()
        self._names = premises.names
        self._tell(self.watcher.set_zones(premises.zones))

    def _tell(self, events: list[Event]) -> None:
        if events:
            at = round(time.time(), 3)
            records = [event._asdict() | {"name": self._names.get(event.tag, event.tag), "at": at} for event in events]
            self.recent += records
            self.count += len(records)
            for sink in self.sinks:
                sink.send(records)
