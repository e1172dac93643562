"""Decawave's TREK1000 firmware and its clones: `mc` lines of hexadecimal millimetres."""

import re

from firstpath.formats.devices.parser import LineParser

_RECORD = re.compile(
    r"\bm(?P<kind>[cra]) (?P<mask>[0-9a-f]{2})(?P<slots>(?: {1,3}[0-9a-f]{8}){4,16}) {1,3}(?P<count>[0-9a-f]{4})"
    r" (?P<sequence>[0-9a-f]{2}) (?P<time>[0-9a-f]{8}|0) [ta](?P<tag>\d{1,5}):a?\d{1,5}(?P<extra> [0-9a-f]{4}\b)?",
    re.ASCII | re.IGNORECASE,
)
_DAMAGED = re.compile(r"\bm[cr] [0-9a-f]{2} [0-9a-f]|[0-9a-f]{8} [ta]\d{1,5}:\d", re.ASCII | re.IGNORECASE)
_MISSING = (0, 0xFFFFFFFF)


class Trek(LineParser):
    """The slot is the anchor's id. `mr` repeats a round uncorrected, and `ma` is not about a tag."""

    name = "trek1000"
    marks = (b"mc ", b"mr ")
    counter_period = 256

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._hex_time = False
        self._last_time = "0"
        self._shift = 0  # ms that keep the clock continuous when its digits turn out to be hexadecimal
        self._uncorrected = 0  # `mr` lines since the last `mc`
        self._corrected = False

    def parse_line(self, line: str) -> None:
        if not (found := _RECORD.search(line)):
            if _DAMAGED.search(line):
                self.garbled()
            return
        kind = found["kind"].lower()
        self._corrected |= kind == "c"
        self._uncorrected += kind == "r"
        # The firmware prints `mc` and `mr` in turn, so a second `mr` with no `mc` means a log of `mr` alone.
        if kind == "a" or (kind == "r" and (self._corrected or self._uncorrected < 2)):
            return
        mask = int(found["mask"], 16) or 0xFFFF  # some clones leave it 0 over good ranges
        words = [int(word, 16) for word in found["slots"].split()]
        slots = [slot for slot, word in enumerate(words) if mask >> slot & 1 and word not in _MISSING]
        self.emit(
            str(int(found["tag"])),
            [str(slot) for slot in slots],
            [(words[slot] - (words[slot] >> 31 << 32)) / 1000 for slot in slots],
            prefix=line[: found.start()],
            counter=int(found["sequence"], 16),
            clock=self._seconds(found["time"], clone=bool(found["extra"])) if kind == "c" else None,
        )

    def _seconds(self, digits: str, clone: bool) -> float | None:
        """Milliseconds in hex. A clone with an extra last field counts in decimal, until a letter shows."""
        if digits == "0":
            return None
        if not self._hex_time and not (clone and digits.isdigit()):
            self._hex_time, self._shift = True, int(self._last_time) - int(self._last_time, 16)
        self._last_time = digits
        return (int(digits, 16) + self._shift if self._hex_time else int(digits)) / 1000
