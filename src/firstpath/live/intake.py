"""From the sources' bytes to the engine: parse at once, then hand over whatever rounds are waiting as one batch."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from math import inf

from firstpath.formats.devices.rounds import Round, to_ranges
from firstpath.live.assemble import Assembler
from firstpath.live.decode import Decoder, Decoding, Shared
from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger

MAX_SENDERS = 4096  # hosts, connections or topics of one source
MAX_WAITING_BYTES = 16 * 2**20  # read by one source's thread and not yet parsed
LONGEST_REST = 0.008  # s between batches under load, so that the tracker's cost per call is shared by many rounds


class Intake:
    """Lives in the event loop."""

    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self.engine, self.ledger = engine, ledger
        self.shared = Shared()
        self._assembler = Assembler(ledger.skipped)
        self._layout_version = 0
        self._timer: asyncio.Handle | None = None
        self._timer_at = inf
        self._rested_at = 0.0
        if engine.site_is_given and engine.scene.site:
            self._assembler.site_anchors = frozenset(engine.scene.site.anchors)

    def add(self, rounds: list[Round]) -> None:
        self._assembler.add(rounds, time.monotonic())
        self._schedule()

    def _schedule(self) -> None:
        due = self._assembler.due()
        if due is None or (due := max(due, self._rested_at)) >= self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        # Even with no wait, a timer runs after the sockets are read, where the rest of an open round may lie.
        self._timer = self.ledger.loop.call_later(max(due - time.monotonic(), 0), self.flush)
        self._timer_at = due

    def flush(self, everything: bool = False) -> None:
        start = time.monotonic()
        self._timer, self._timer_at = None, inf
        if rounds := self._assembler.take(inf if everything else start):
            if self._layout_version != self.shared.layout.version:
                self._layout_version = self.shared.layout.version
                self.engine.learn_site(self.shared.layout.site())
            self.engine.process(to_ranges(rounds))
            end = time.monotonic()
            self._rested_at = end + min(2 * (end - start), LONGEST_REST)
        self._schedule()

    def expire(self, before: float) -> None:
        silent = self._assembler.expire(before)
        for timeline in self.shared.timelines.values():
            for tag in silent:
                timeline.forget(tag)
        self.engine.tracker.forget(silent)


class Inlet:
    """One source's way in, with a decoder for each of its senders."""

    def __init__(self, intake: Intake, decoding: Decoding) -> None:
        self.ledger, self.engine, self.label = intake.ledger, intake.engine, decoding.label
        self.dialect = decoding.format  # as named, or as last recognised
        self._intake, self._decoding = intake, decoding
        self._decoders: dict[object, Decoder] = {}
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._waiting_bytes = 0
        self._lock = threading.Lock()

    def decoder(self, key: object = None, name: str | None = None) -> Decoder:
        """A sender's decoder. `name` becomes the id of a tag that has none."""
        if (decoder := self._decoders.get(key)) is None:
            if len(self._decoders) >= MAX_SENDERS:
                self.end(next(iter(self._decoders)))
            decoder = self._decoders[key] = Decoder(self._decoding, name, self._intake.shared, self.ledger)
        return decoder

    def feed(
        self, data: bytes, key: object = None, name: str | None = None, *, message: bool, arrival: float | None = None
    ) -> None:
        decoder = self.decoder(key, name)
        if rounds := decoder.feed(data, arrival or time.time(), message):
            self.dialect = decoder.parser.name if decoder.parser else None
            self._intake.add(rounds)

    def end(self, key: object = None) -> None:
        if decoder := self._decoders.pop(key, None):
            self._intake.add(decoder.finish())
        self.dialect = self._decoding.format

    def post(self, data: bytes | None, key: object = None, name: str | None = None, *, message: bool = False) -> None:
        """`feed`, or `end` for None, from another thread. Bytes that find no room are counted."""
        arrival, size = time.time(), 200 + len(data or b"")

        def job() -> None:
            return self.end(key) if data is None else self.feed(data, key, name, message=message, arrival=arrival)

        with self._lock:
            if data and self._waiting_bytes + size > MAX_WAITING_BYTES:
                self.ledger.drop(f"bytes from {self.label}", len(data))
                return
            self._waiting.append((size, job))
            self._waiting_bytes += size
            wake = len(self._waiting) == 1
        if wake and not self.ledger.loop.is_closed():
            self.ledger.loop.call_soon_threadsafe(self.drain)

    def drain(self, most: int = 256) -> None:
        """Parse what threads have posted, leaving the loop free now and then."""
        with self._lock:
            jobs = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
            self._waiting_bytes -= sum(size for size, _ in jobs)
            more = bool(self._waiting)
        for _, job in jobs:
            job()
        if more:
            self.ledger.loop.call_soon(self.drain)

    def close(self) -> None:
        self.drain(len(self._waiting))
        for key in list(self._decoders):
            self.end(key)
