"""What every dialect's parser shares. However a stream is cut into chunks, the rows are the same."""

import math
import re
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, ClassVar

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_LINE_BYTES
from firstpath.core.types import UNNAMED_TAG
from firstpath.formats.devices.layout import Layout
from firstpath.formats.devices.rounds import NO_EXTRAS, Round, Sample
from firstpath.formats.devices.stamps import Stamp, read_stamp
from firstpath.formats.devices.timeline import Timeline

DEFAULT_RATE = 10.0  # Hz, for a log with no times whose dialect has no rate of its own

GARBLED = "cut or garbled record"
REPEATED = "repeated record"
LATE = "late range"
NO_RANGES = "position without ranges"
NO_ANSWER = "round in which no anchor answered"

MAX_SAMPLES = 200_000  # waiting to be taken; the oldest go first

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;]{0,20}[A-Za-z]")


class Parser:
    """Bytes in, rounds out. What cannot be used is counted in `skipped`, and no input raises."""

    name: ClassVar[str]
    marks: ClassVar[tuple[bytes, ...]]  # a log in this dialect holds at least one of these
    default_rate: ClassVar[float] = DEFAULT_RATE
    clock_period: ClassVar[float | None] = 2**32 / 1000  # s
    counter_period: ClassVar[int] = 2**32

    def __init__(self, rate: float | None = None) -> None:
        if rate is not None and not (math.isfinite(rate) and 1e-6 <= rate <= 1e6):
            raise FirstpathError("the rate must be a positive number of rounds a second")
        self.skipped: Counter[str] = Counter()
        self.layout = Layout()
        self.timeline = Timeline(rate or self.default_rate, self.clock_period, self.counter_period)
        self.own_tag = UNNAMED_TAG  # for records that name no tag
        self.own_anchor: str | None = None  # set when the board is an anchor, so that the addresses it prints are tags
        self._rounds: list[Round] = []
        self._samples: deque[Sample] = deque(maxlen=MAX_SAMPLES)
        self._arrival: Stamp | None = None

    def feed(self, data: bytes, arrival: float | None = None, *, final: bool = False) -> list[Round]:
        """Parse a chunk. `arrival` is its Unix time when live; `final` says that no record goes on past it."""
        self._arrival = None if arrival is None else Stamp(arrival)
        self.parse(data, final)
        rounds, self._rounds = self._rounds, []
        return rounds

    def take_samples(self) -> list[Sample]:
        """The sensors' samples and raw arrivals that have come since the last call, for `to_recording`."""
        samples = list(self._samples)
        self._samples.clear()
        return samples

    def parse(self, data: bytes, final: bool) -> None:
        raise NotImplementedError

    def end_of_stream(self) -> None:
        """Count a record of several lines that will never be finished."""

    def garbled(self) -> None:
        self.skipped[GARBLED] += 1

    def emit(
        self,
        tag: str | None,
        anchors: list[str],
        ranges: list[float],
        *,
        prefix: str = "",
        clock: float | None = None,
        counter: int | None = None,
        extras: Mapping[str, list[Any]] = NO_EXTRAS,
        whole: bool = True,
    ) -> bool:
        """Time a record and hand it over, unless it is empty or a repeat. `prefix` is the text before it."""
        if tag is None and self.own_anchor and len(anchors) == 1:
            tag, anchors, whole = anchors[0], [self.own_anchor], False
        tag = tag or self.own_tag
        stamp = (prefix and read_stamp(prefix)) or None
        if self.timeline.is_repeat(tag, (stamp, clock, counter), (anchors, ranges)):
            self.skipped[REPEATED] += 1
            return False
        part = f"{anchors[0]}{extras.get('reference', '')}" if anchors and not whole and clock is None else None
        time = self.timeline.place(tag, stamp or self._arrival, clock, counter, part)
        if ranges:
            self._rounds.append(Round(time, tag, anchors, ranges, extras, whole))
        else:
            self.skipped[NO_ANSWER] += 1
        return bool(ranges)


class FrameParser(Parser):
    """A dialect of binary frames with no escaping, so after a bad frame the search goes on one byte later."""

    slack: ClassVar[int] = 0  # bytes that may follow a frame without being counted as garbled

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self.framed_bytes = 0
        self._pending = b""
        self._stray = 0  # bytes since the last frame
        self._starts = re.compile(b"[%b]" % re.escape(bytes(mark[0] for mark in self.marks)))

    def parse(self, data: bytes, final: bool) -> None:
        data, start = self._pending + data, 0
        while start < len(data):
            length = self.length_at(data, start)
            if length is not None and start + length > len(data) and not final:
                break
            if length is not None and start + length <= len(data) and self.read_frame(data[start : start + length]):
                if not self.framed_bytes and self._stray > self.slack:  # until now, this may have been another dialect
                    self.garbled()
                self.framed_bytes += length
                self._stray, start = 0, start + length
                continue
            following = found.start() if (found := self._starts.search(data, start + 1)) else len(data)
            if self.framed_bytes and self._stray <= self.slack < self._stray + following - start:
                self.garbled()
            self._stray, start = self._stray + following - start, following
        self._pending = data[start:]

    def length_at(self, data: bytes, start: int) -> int | None:
        """How many bytes a frame here needs, at the least; None if none can start here."""
        raise NotImplementedError

    def read_frame(self, frame: bytes) -> bool:
        """Emit a frame's rounds, if it is sound."""
        raise NotImplementedError


class LineParser(Parser):
    """A dialect of text lines, ended by CR, LF or both. Lines that are no record, such as prompts, pass uncounted."""

    closer: ClassVar[bytes] = b""  # two bytes that also end a line

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._pending = bytearray()

    def parse(self, data: bytes, final: bool) -> None:
        if self.closer:
            last = bytes(self._pending[-1:])
            data = (last + data).replace(self.closer, self.closer + b"\n")[len(last) :]
        end = len(data) if final else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if end or final:
            lines, self._pending = (bytes(self._pending) + data[:end]).splitlines(), bytearray()
            self.parse_lines(lines)
        self._pending += data[end:]
        del self._pending[MAX_LINE_BYTES + 1 : -1]  # enough stays to show that the line is too long

    def parse_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            if len(line) > MAX_LINE_BYTES:
                self.garbled()
            elif text := line.decode("utf-8", "replace").strip():
                self.parse_line(_TERMINAL_CODE.sub("", text).strip() if "\x1b" in text else text)

    def parse_line(self, line: str) -> None:
        raise NotImplementedError
