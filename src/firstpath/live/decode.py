"""One sender's bytes to rounds and samples, in a dialect that is named or else recognised on the fly."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG
from firstpath.formats.devices.layout import Layout
from firstpath.formats.devices.logs import FORMATS, dialect_named, why_no_ranges
from firstpath.formats.devices.named import NamedLines
from firstpath.formats.devices.parser import GARBLED, NO_ANSWER, NO_RANGES, Parser
from firstpath.formats.devices.rounds import Round, Sample
from firstpath.formats.devices.timeline import Timeline
from firstpath.formats.options import Naming, NamingOptions, naming_for
from firstpath.live.addresses import Address
from firstpath.live.ledger import Ledger
from firstpath.site.schema import Serve

DECODING_OPTIONS = ("format", "rate", "units", "tag", "anchor")
STORED_LOG_BYTES = 2048  # a stream that starts with so much at once is a saved log, not a board
PER_METRE = {"m": 1.0, "cm": 100.0, "mm": 1000.0}
PATIENCE = 10  # reads without a range, after which the user is told why


Rows = tuple[list[Round], list[Sample]]


def naming_options(options: Serve, table: str = "ranges") -> NamingOptions:
    return naming_for(table, options.columns, options.header, options.pattern, options.topic)


@dataclass(frozen=True)
class Decoding:
    """How to read a source: the command's options, overridden by its address's own."""

    label: str
    format: str | None
    rate: float | None
    tag: str | None  # for records that name none
    anchor: str | None
    per_metre: float
    named: Callable[[], Parser] | None  # makes the parser of lines whose values the user has named

    @classmethod
    def of(cls, address: Address, options: Serve, anchors: tuple[str, ...]) -> "Decoding":
        format, rate = address.options.get("format", options.format), address.number("rate", options.rate, 1e-6, 1e6)
        parser = dialect_named(format or "jsonl")(rate)  # refuses a bad name or rate now, not at the first byte
        label = _label(address)
        if (units := address.options.get("units", options.units or "m")) not in PER_METRE:
            raise FirstpathError(f"{label}: units must be m, cm or mm")
        ids = address.options.get("tag"), address.options.get("anchor")
        decoding = cls(label, format and parser.name, rate, *ids, PER_METRE[units], None)
        naming = replace(Naming.of(**naming_options(options)), topics=())  # those are for files
        if naming == Naming() or "format" in address.options:
            return decoding
        named = partial(NamedLines, rate, naming, anchors, address.options.get("units", options.units))
        return replace(decoding, format=named().name, per_metre=1.0, named=named)

    @classmethod
    def of_sensor(cls, address: Address, options: Serve, table: str) -> "Decoding":
        """Lines of JSON or of a table. Samples with no tag are of the only body, whoever sends them."""
        if idle := address.options.keys() & set(DECODING_OPTIONS) - {"tag"}:
            raise FirstpathError(
                f"{_label(address)}: ?{min(idle)}= is for ranges; name a sensor's values with --columns"
            )
        named = partial(NamedLines, None, Naming.of(**naming_options(options, table)))
        return cls(_label(address), named().name, None, address.options.get("tag", UNNAMED_TAG), None, 1.0, named)

    def parsers(self) -> list[Parser]:
        """A new one for each dialect that a sender may speak."""
        if self.named:
            return [self.named()]
        dialects = [dialect_named(self.format)] if self.format else [d for d in FORMATS.values() if d.marks]
        return [dialect(self.rate) for dialect in dialects]


def _label(address: Address) -> str:
    return "standard input" if address.label == "-" else address.label


class Shared:
    """What outlasts a connection, and is common to the boards that report the same tags."""

    def __init__(self) -> None:
        self.layout = Layout()
        self.timelines: dict[tuple[str, float | None], Timeline] = {}


class Decoder:
    """Until a dialect is known, all parsers read along, and the first to find a round or a sample wins."""

    def __init__(self, decoding: Decoding, sender: str | None, shared: Shared, ledger: Ledger) -> None:
        self._decoding, self._ledger = decoding, ledger
        self._timed = decoding.rate is None  # by arrival
        self._reads = 0
        self.parser: Parser | None = None
        self._candidates: list[Parser] = []
        for parser in decoding.parsers():
            parser.own_tag, parser.own_anchor = decoding.tag or sender or UNNAMED_TAG, decoding.anchor
            parser.layout = shared.layout
            parser.timeline = shared.timelines.setdefault((parser.name, decoding.rate), parser.timeline)
            parser.timeline.keeps_stated = True
            self._candidates.append(parser)

    def feed(self, data: bytes, arrival: float, message: bool) -> Rows:
        """Parse what one read gave. A `message`, such as a datagram, holds whole records."""
        if self.parser:
            rows = self._parse(self.parser, data, arrival, message)
            # Messages under one name may come from several programs, each with its own dialect.
            if any(rows) or not message:
                return rows
        self._reads += 1
        if self._reads == 1 and not message and len(data) >= STORED_LOG_BYTES:
            self._timed = False
        for parser in self._candidates:
            if parser is not self.parser and any(rows := self._parse(parser, data, arrival, message)):
                if self.parser:
                    self.parser.skipped = Counter()
                elif not message:
                    self._ledger.skipped.update(parser.skipped)
                self.parser, parser.skipped = parser, self._ledger.skipped
                self._ledger.say_once(f"{self._decoding.label}: reading {parser.name}")
                return rows
        if not self.parser and message and data:
            self._ledger.skipped["message without ranges"] += 1
        if not self.parser and self._reads % PATIENCE == 0:
            self._explain()
        return [], []

    def _parse(self, parser: Parser, data: bytes, arrival: float, message: bool) -> Rows:
        return parser.feed(data, arrival if self._timed else None, final=message), parser.take_samples()

    def finish(self) -> Rows:
        """The sender has gone. What it left unfinished is read, or counted."""
        rows = self.feed(b"", time.time(), message=True)
        if self.parser:
            self.parser.end_of_stream()
        return rows

    def why_nothing(self) -> str:
        """The end of a sentence about a sender that has given no range."""
        for reason in (NO_RANGES, NO_ANSWER, GARBLED):
            for parser in self._candidates:
                # To those two, all that is not theirs looks garbled.
                if parser.skipped[reason] and (reason != GARBLED or parser.name not in ("linktrack", "jsonl")):
                    return why_no_ranges(parser)
        return "holds no ranges in a known dialect (on a serial port, check the baud rate)"

    def _explain(self) -> None:
        self._ledger.say_once(f"{self._decoding.label}: so far, the stream {self.why_nothing()}")
