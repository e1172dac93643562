"""From the sources' bytes to the engine: parse at once, then hand over whatever is waiting as one batch."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import inf

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Ranges, Recording
from firstpath.formats.devices.rounds import Round, Sample, to_ranges, to_recording
from firstpath.live.bulk import WORTH_IT, read_plain_rows
from firstpath.live.decode import Decoder, Decoding, Rows, Shared
from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger

MAX_SENDERS = 4096  # hosts, connections or topics of one source
MAX_WAITING_BYTES = 16 * 2**20  # read by one source's thread and not yet parsed
LONGEST_CYCLE = 0.012  # s from batch to batch under load, so that each step's cost per call is shared by many rounds
SHORTEST_REST = 0.001  # s; the loop's timers are no finer


class Intake:
    """Lives in the event loop."""

    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self.engine, self.ledger = engine, ledger
        self.shared = Shared()
        self.connections = 0  # open TCP connections of all sources
        self._waiting: list[tuple[float, list[Round] | Ranges]] = []  # each with its units per metre
        self._samples: list[Sample] = []
        self._resting: list[Callable[[], None]] = []
        self._layout_version = 0
        self._timer: asyncio.Handle | None = None
        self._timer_at = inf
        self._rested_at = 0.0

    def add(self, ranges: list[Round] | Ranges, per_metre: float) -> None:
        unit, last = self._waiting[-1] if self._waiting else (None, None)
        if unit == per_metre and isinstance(last, list) and isinstance(ranges, list):
            last += ranges
        else:
            self._waiting.append((per_metre, ranges))
        self._schedule(0.0)

    def add_rows(self, rows: Rows, per_metre: float) -> None:
        self._samples += rows[1]
        self.add(rows[0], per_metre)

    def when_rested(self, read: Callable[[], None]) -> bool:
        """Whether the intake is resting. If so, `read` is called just before the next batch."""
        if time.monotonic() > self._rested_at - SHORTEST_REST:
            return False
        self._resting.append(read)
        self._schedule(0.0)
        return True

    def _schedule(self, due: float) -> None:
        if (due := max(due, self._rested_at)) >= self._timer_at:
            return
        if self._timer:
            self._timer.cancel()
        # Even with no wait, a timer runs after the sockets are read, where the rest of an open round may lie.
        self._timer = self.ledger.loop.call_later(max(due - time.monotonic(), 0), self.flush)
        self._timer_at = due

    def flush(self, everything: bool = False) -> None:
        start, self._timer_at = time.monotonic(), -inf
        while self._resting:
            self._resting.pop()()
        waiting, self._waiting, self._timer, self._timer_at = self._waiting, [], None, inf
        if self._layout_version != self.shared.layout.version:
            self._layout_version = self.shared.layout.version
            self.engine.learn_site(self.shared.layout.site())
        whole = all(isinstance(part, list) and all(piece.whole for piece in part) for _, part in waiting)
        samples, self._samples, ranges = self._samples, [], self._join(waiting)
        recording = replace(to_recording([], samples), ranges=ranges) if samples else Recording(ranges)
        self.engine.receive(recording, inf if everything else start, whole)
        end = time.monotonic()
        self._rested_at = min(end + 2 * (end - start), max(start + LONGEST_CYCLE, end))
        self._schedule(self.engine.tracker.due)

    def _join(self, waiting: list[tuple[float, list[Round] | Ranges]]) -> Ranges:
        parts = []
        try:
            for per_metre, part in waiting or [(1.0, [])]:
                ranges = to_ranges(part) if isinstance(part, list) else part
                parts.append(ranges if per_metre == 1 else replace(ranges, range=ranges.range / per_metre))
            return Ranges.concatenate(parts)
        except FirstpathError:  # CIRs too unequal to pad
            return Ranges.concatenate([replace(ranges, cir=None, first_path=None) for ranges in parts])

    def expire(self, now: float) -> None:
        silent = self.engine.expire(now)
        for timeline in self.shared.timelines.values():
            for tag in silent:
                timeline.forget(tag)


class Inlet:
    """One source's way in, with a decoder for each of its senders."""

    def __init__(self, intake: Intake, decoding: Decoding) -> None:
        self.ledger, self.engine, self.label = intake.ledger, intake.engine, decoding.label
        self.dialect = decoding.format  # as named, or as last recognised
        self.intake, self._decoding = intake, decoding
        self._decoders: dict[object, Decoder] = {}
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._waiting_bytes = 0
        self._lock = threading.Lock()

    def decoder(self, key: object = None, name: str | None = None) -> Decoder:
        """A sender's decoder. `name` becomes the id of a tag that has none."""
        if (decoder := self._decoders.get(key)) is None:
            if len(self._decoders) >= MAX_SENDERS:
                self.end(next(iter(self._decoders)))
            decoder = self._decoders[key] = Decoder(self._decoding, name, self.intake.shared, self.ledger)
        return decoder

    def feed(
        self, data: bytes, key: object = None, name: str | None = None, *, message: bool, arrival: float | None = None
    ) -> None:
        decoder = self.decoder(key, name)
        if any(rows := decoder.feed(data, arrival or time.time(), message)):
            self.dialect = decoder.parser.name if decoder.parser else None
            self.intake.add_rows(rows, self._decoding.per_metre)

    def feed_many(self, messages: list[bytes]) -> bool:
        """Take many senders' messages at once, if they are plain rows. Otherwise each must go to `feed`."""
        if len(messages) < WORTH_IT or self.dialect != "jsonl" or (ranges := read_plain_rows(messages)) is None:
            return False
        self.intake.add(ranges, self._decoding.per_metre)
        return True

    def end(self, key: object = None) -> None:
        if (decoder := self._decoders.pop(key, None)) and any(rows := decoder.finish()):
            self.intake.add_rows(rows, self._decoding.per_metre)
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
