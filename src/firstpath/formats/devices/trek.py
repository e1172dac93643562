"""Decawave's TREK1000 firmware and its clones: `mc` lines of hexadecimal millimetres, and HaoruTech's `mi`."""

import re

from firstpath.core.limits import MAX_TAGS
from firstpath.formats.devices.parser import LineParser

_RECORD = re.compile(
    r"\bm(?P<kind>[cra]) (?P<mask>[0-9a-f]{2})(?P<slots>(?: {1,3}[0-9a-f]{8}){4,16}) {1,3}(?P<count>[0-9a-f]{4})"
    r" (?P<sequence>[0-9a-f]{2}) (?P<time>[0-9a-f]{8}|0) [ta](?P<tag>\d{1,5}):a?\d{1,5}(?P<extra> [0-9a-f]{4}\b)?",
    re.ASCII | re.IGNORECASE,
)
_WITH_IMU = re.compile(
    r"\bmi,(\d{1,7}\.\d{3})((?:,(?:\d{1,4}\.\d\d|NULL)){4,16})(?:,-?\d{1,6}\.\d{6}){6},T(\d{1,5})$", re.ASCII
)
_DAMAGED = re.compile(r"\bmi,\d|\bm[cr] [0-9a-f]{2} [0-9a-f]|[0-9a-f]{8} [ta]\d{1,5}:\d", re.ASCII | re.IGNORECASE)
_WEAKEST = 15_000  # hundredths of a dBm below 0
_MISSING = (0, 0xFFFFFFFF)


class Trek(LineParser):
    """The slot is the anchor's id. `mr` repeats a round uncorrected, and `ma` is not about a tag."""

    name = "trek1000"
    marks = (b"mc ", b"mr ", b"mi,")
    counter_period = 256

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._hex_time = False
        self._last_time = "0"
        self._shift = 0  # ms that keep the clock continuous when its digits turn out to be hexadecimal
        self._uncorrected = 0  # `mr` lines since the last `mc`
        self._corrected = False
        self._counts: dict[str, tuple[int, int, int]] = {}  # by tag: its last count and sequence number, and its round

    def parse_line(self, line: str) -> None:
        if not (found := _RECORD.search(line)):
            if found := _WITH_IMU.search(line):
                heard = {
                    str(slot): float(m) for slot, m in enumerate(found[2][1:].split(",")) if m not in ("NULL", "0.00")
                }
                self.emit(
                    str(int(found[3])),
                    list(heard),
                    list(heard.values()),
                    prefix=line[: found.start()],
                    clock=float(found[1]),
                )
            elif _DAMAGED.search(line):
                self.garbled()
            return
        kind = found["kind"].lower()
        self._corrected |= kind == "c"
        self._uncorrected += kind == "r"
        # The firmware prints `mc` and `mr` in turn, so a second `mr` with no `mc` means a log of `mr` alone.
        if kind == "a" or (kind == "r" and (self._corrected or self._uncorrected < 2)):
            return
        # Clones that end in the received power have an SOS flag in place of the mask.
        mask = 0xFFFF if found["extra"] else int(found["mask"], 16) or 0xFFFF
        tag, power = str(int(found["tag"])), int(found["extra"] or "0", 16)
        words = [int(word, 16) for word in found["slots"].split()]
        slots = [slot for slot, word in enumerate(words) if mask >> slot & 1 and word not in _MISSING]
        self.emit(
            tag,
            [str(slot) for slot in slots],
            [(words[slot] - (words[slot] >> 31 << 32)) / 1000 for slot in slots],
            prefix=line[: found.start()],
            counter=self._round(tag, int(found["count"], 16), int(found["sequence"], 16)),
            extras={"rx_power": [power / -100] * len(slots)} if 0 < power < _WEAKEST else {},
            clock=self._seconds(found["time"], clone=bool(found["extra"])) if kind == "c" else None,
        )

    def _round(self, tag: str, count: int, sequence: int) -> int:
        """Firmware differs in which of its two counters counts rounds, and the other runs faster or stands still."""
        if len(self._counts) >= MAX_TAGS:
            self._counts.clear()
        last_count, last_sequence, number = self._counts.get(tag, (count, sequence, 0))
        steps = (count - last_count + 2**15) % 2**16 - 2**15, (sequence - last_sequence + 128) % 256 - 128
        number = (number + min(filter(None, steps), key=abs, default=0)) % self.counter_period
        self._counts[tag] = count, sequence, number
        return number

    def _seconds(self, digits: str, clone: bool) -> float | None:
        """Milliseconds in hex. A clone with an extra last field counts in decimal, until a letter shows."""
        if not int(digits, 16):
            return None
        if not self._hex_time and not (clone and digits.isdigit()):
            self._hex_time, self._shift = True, int(self._last_time) - int(self._last_time, 16)
        self._last_time = digits
        return (int(digits, 16) + self._shift if self._hex_time else int(digits)) / 1000
