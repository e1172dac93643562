"""Reyax RYUW122. Nothing streams: the host asks its module for the distance to one peer at a time."""

import re
from collections.abc import Sequence

from firstpath.core.errors import FirstpathError
from firstpath.formats.devices.parser import LineParser

_START = "+ANCHOR_RCV="
_HEAD = re.compile(r" ?([^,]{1,8}),(\d{1,2}),", re.ASCII)
_TAIL = re.compile(r", ?(-?\d{1,6}) cm(?:, ?(-\d{1,3})(?: ?dBm)?|,-?)?", re.ASCII)
ANSWER_WITHIN = 0.35  # s; a peer that is out of reach gives no message at all
LONGEST_PAYLOAD = 12  # bytes


class Reyax(LineParser):
    """The moving module is in the vendor's ANCHOR mode, and its peers, our anchors, are in TAG mode."""

    name = "reyax"
    marks = (_START.encode(),)

    def parse_line(self, line: str) -> None:
        prefix, start, record = line.rpartition(_START)
        head = _HEAD.match(record)
        tail = head and _TAIL.fullmatch(record, head.end() + int(head[2]))  # the payload may hold commas
        if start and head and tail:
            extras = {"rx_power": [float(tail[2])]} if tail[2] else {}
            self.emit(None, [head[1].strip()], [int(tail[1]) / 100], prefix=prefix, extras=extras, whole=False)
        elif start or re.search(r"RCV=|^[^ ]*,\d+ cm", line):
            self.garbled()


class ReyaxPoller:
    """Decides what to send on one connection, from what was heard and when. Times are in seconds."""

    def __init__(self, anchors: Sequence[str], now: float) -> None:
        if not anchors or not all(re.fullmatch(r"[!-+\--~]{1,8}", anchor) for anchor in anchors):
            raise FirstpathError("polling a Reyax module needs --anchors, whose ids are its peers' addresses")
        self._anchors, self._asked = [anchor.encode() for anchor in anchors], -1
        self._lengths = dict.fromkeys(self._anchors, 4)
        self._text, self._due = b"", now

    def hear(self, data: bytes, now: float) -> None:
        *lines, self._text = (self._text + data)[-4096:].split(b"\n")
        anchor = self._anchors[self._asked]
        for line in lines:
            if answer := re.search(rb"\+ANCHOR_RCV= ?%b,(\d{1,2})," % re.escape(anchor), line):
                # The module measures only if the two payloads' lengths are within 3 bytes.
                self._lengths[anchor], self._due = min(max(int(answer[1]), 1), LONGEST_PAYLOAD), now

    def to_send(self, now: float) -> bytes:
        """The next request once the last has been answered or has timed out; otherwise nothing."""
        if now < self._due:
            return b""
        self._asked, self._due = (self._asked + 1) % len(self._anchors), now + ANSWER_WITHIN
        anchor = self._anchors[self._asked]
        return b"AT+ANCHOR_SEND=%b,%d,%b\r\n" % (anchor, self._lengths[anchor], b"R" * self._lengths[anchor])
