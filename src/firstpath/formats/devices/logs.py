"""Recognising a device's dialect, and reading a whole log."""

import io
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.types import Ranges, Recording
from firstpath.formats.devices.arduino import Arduino, ArduinoPairs, Links
from firstpath.formats.devices.bu03 import Bu03
from firstpath.formats.devices.decaranging import DecaRanging
from firstpath.formats.devices.dwm1001 import Dwm1001
from firstpath.formats.devices.dwm3001 import Dwm3001
from firstpath.formats.devices.jsonl import JsonLines
from firstpath.formats.devices.lines import Bu03Text, Esphome, Loco, SingleLink
from firstpath.formats.devices.linktrack import LinkTrack
from firstpath.formats.devices.mauwb import MakerfabsDw3000, Mauwb
from firstpath.formats.devices.parser import GARBLED, NO_ANSWER, NO_RANGES, FrameParser, Parser
from firstpath.formats.devices.reyax import Reyax
from firstpath.formats.devices.rounds import to_ranges, to_recording
from firstpath.formats.devices.trek import Trek
from firstpath.formats.devices.uci import UciText

# Where two could claim a live stream's first lines, the earlier wins.
_DIALECTS = (Dwm1001, Arduino, ArduinoPairs, Links, Mauwb, MakerfabsDw3000, Dwm3001, UciText, Trek, LinkTrack, Bu03)
FORMATS: dict[str, type[Parser]] = {
    dialect.name: dialect
    for dialect in (*_DIALECTS, Bu03Text, Reyax, Loco, Esphome, DecaRanging, SingleLink, JsonLines)
}
_ALIASES = {
    **dict.fromkeys(("les", "lec", "dwm1001-les", "dwm1001-lec"), "dwm1001"),
    **{"arduino-dw1000": "arduino", "links": "makerfabs", "dwm3001cdk": "dwm3001", "trek": "trek1000"},
}
HEAD_BYTES = 65_536
_CHUNK_BYTES = 1 << 20
_PACKED = (b"PAR1", b"ARROW1", b"PK\x03\x04", b"\x1f\x8b", b"\x28\xb5\x2f\xfd")
_TABLE_HEADER = re.compile(
    rb"^(?![^\r\n]{0,2000}[{=])(?=[^\r\n]{0,2000}\banchor(?:\b|_))(?=[^\r\n]{0,2000}\b(?:range|distance)(?:\b|_))"
    rb"(?=[^\r\n]{0,2000}\btime)",
    re.IGNORECASE | re.MULTILINE,
)

_COLUMN_NAMES = re.compile(rb"(?:^|[,;\t])\W{0,4}(?:time|tag|anchor)\w{0,12}\"? ?[,;\t]", re.IGNORECASE | re.MULTILINE)


def dialect_named(format: str) -> type[Parser]:
    name = _ALIASES.get(format.lower(), format.lower())
    if name not in FORMATS:
        raise FirstpathError(f"unknown format '{format}': choose from {', '.join(FORMATS)}")
    return FORMATS[name]


def detect(head: bytes) -> str | None:
    """The dialect of a file that starts with these bytes, or None for a table or anything else.

    A log with positions only, or with a dialect's keywords in a foreign layout, gets that dialect's name, so
    that `read_log` can say what is wrong with it.
    """
    head = head[:HEAD_BYTES]
    suspects = [dialect for dialect in FORMATS.values() if any(mark in head for mark in dialect.marks)]
    if not suspects or head.startswith(_PACKED) or _TABLE_HEADER.search(head, 0, 4096):
        return None
    lines = sum(1 for line in head.splitlines() if line.strip())
    titled = _COLUMN_NAMES.search(head, 0, 4096)
    scores = {}
    for dialect in suspects:
        parser = dialect()
        rows = sum(len(part.ranges) for part in parser.feed(head, final=True))
        rejected = parser.skipped[NO_RANGES] + parser.skipped[NO_ANSWER]
        if isinstance(parser, FrameParser):  # any binary file holds a few frames by chance
            likely = parser.framed_bytes > len(head) / 4
        elif isinstance(parser, DecaRanging):  # accumulators may fill the whole head
            likely = rows > 0 or b"Accum Len" in head
        elif isinstance(parser, Links) and parser.has_lines:
            likely = False  # the lines alone are timed at their own rate
        elif isinstance(parser, JsonLines):
            likely = not parser.plain_rows and (rows > 0 or parser.skipped[NO_RANGES] > 0)
        else:
            likely = rows > 0 or (not titled and (rejected > lines / 20 or parser.skipped[GARBLED] > lines / 2))
        if likely:
            scores[dialect.name] = rows, rejected
    return max(scores, key=scores.__getitem__, default=None)


def read_log(source: PathLike | bytes, format: str, rate: float | None = None, anchor: str | None = None) -> Recording:
    """Read a device log, given as a path or its bytes. `rate` is in rounds a second, for a log with no times.

    `anchor` names the anchor of a dialect that has no ids.
    """
    parser = dialect_named(format)(rate)
    parser.own_anchor = anchor if isinstance(parser, SingleLink | DecaRanging) else None
    parts, samples, leading = [], [], 0
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
        chunk = stream.readline(_CHUNK_BYTES)  # alone, as a capture often starts in the middle of a line
        while True:
            parts.append(to_ranges(parser.feed(chunk, final=not chunk)))
            samples += parser.take_samples()
            leading = len(parts[0]) if len(parts) == 1 and not parser.timeline.timed else leading
            if not chunk:
                break
            chunk = stream.read(_CHUNK_BYTES)
    parser.end_of_stream()
    if leading and parser.timeline.timed:  # that line lost its stamp
        parser.garbled()
        del parts[0]
    ranges = Ranges.concatenate([part for part in parts if len(part)] or parts[:1])
    if not len(ranges):
        raise FirstpathError(f"the log {why_no_ranges(parser)}")
    skipped = +parser.skipped
    ranges = _since_moved(ranges, parser.layout.moved, skipped)
    return replace(to_recording([], samples), ranges=ranges, site=parser.layout.site(), skipped=skipped)


def why_no_ranges(parser: Parser) -> str:
    """The end of a sentence about a log or a stream that has given nothing."""
    if parser.skipped[NO_RANGES]:
        hint = ": log a tag's `les` or `lec` output" if isinstance(parser, Dwm1001) else ""
        return f"holds positions but no ranges, and firstpath needs the ranges{hint}"
    if parser.skipped[NO_ANSWER]:
        return f"holds {parser.name} records, but no anchor answered in any of them"
    if parser.skipped[GARBLED]:
        return f"resembles {parser.name} output, but in an unknown dialect: describe its lines with --pattern"
    return f"holds no {parser.name} ranges"


def _since_moved(ranges: Ranges, moved: dict[str, int], skipped: Counter[str]) -> Ranges:
    """A recording has one site, the last, which ranges to an anchor's earlier coordinates may not fit."""
    keep = np.ones(len(ranges), dtype=bool)
    for anchor, count in moved.items():
        keep[np.flatnonzero(ranges.anchor == ranges.anchors.index(anchor))[:count]] = False
        skipped[f"range from before anchor {anchor}'s coordinates changed"] += count
    return ranges.take(keep) if moved else ranges
