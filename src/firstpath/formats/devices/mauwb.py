"""Makerfabs MaUWB: the three layouts of `AT+RANGE`, and the JSON of its bridge sketch; and the DW3000 example."""

import re
from typing import ClassVar

from firstpath.formats.devices.parser import LineParser

_FIELD = r"(\w{1,12}):(\([-\d., ]{1,400}\)|-?\w{1,12})"
_FIELDS = re.compile(_FIELD, re.ASCII)
_RECORD = re.compile(rf"(?:{_FIELD}(?:, ?|\"?$)){{3,12}}", re.ASCII)
_BRIDGE = re.compile(r'\{"id": ?(\d{1,5}), ?"range": ?\[(-?\d{1,7}(?:, ?-?\d{1,7}){7})\]\}', re.ASCII)


def _numbers(listed: str) -> list[float]:
    numbers = [float(item) for item in listed.strip("()").split(",")]
    if max(map(abs, numbers)) > 2**32:
        raise ValueError(listed)
    return numbers


class Mauwb(LineParser):
    """Centimetres in slots. Anchors report the same round as the tag, so the sequence number drops repeats."""

    name = "mauwb"
    marks: ClassVar[tuple[bytes, ...]] = (b"AT+RANGE", b'"range":[', b'"range": [')
    counter_period = 256

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._fields: set[str] = set()

    def parse_line(self, line: str) -> None:
        if (start := line.rfind("AT+RANGE=")) >= 0:
            try:
                self._report(line[start + len("AT+RANGE=") :], line[:start])
            except (KeyError, ValueError):
                self.garbled()
        elif found := _BRIDGE.search(line):
            heard = {str(slot): value / 100 for slot, value in enumerate(_numbers(found[2])) if value}
            self.emit(str(int(found[1])), list(heard), list(heard.values()), prefix=line[: found.start()])
        elif ",range:(" in line or "AT+RANGE" in line or ',"range":[' in line:
            self.garbled()

    def _report(self, text: str, prefix: str) -> None:
        if not _RECORD.fullmatch(text):
            raise ValueError(text)
        fields = dict(_FIELDS.findall(text))
        # A line cut just before `ancid` looks whole, but its slots would pass for anchor ids.
        lost_ids = "ancid" not in fields and ("ancid" in self._fields or "rssi" not in fields or "timer" in fields)
        if lost_ids:
            raise ValueError(text)
        centimetres, mask = _numbers(fields["range"]), int(fields["mask"], 16)
        ids = _numbers(fields["ancid"]) if "ancid" in fields else range(len(centimetres))
        powers = _numbers(fields["rssi"]) if "rssi" in fields else [0.0] * len(centimetres)
        if not len(ids) == len(powers) == len(centimetres) >= 8:
            raise ValueError(text)
        self._fields = set(fields)
        slots = [slot for slot, value in enumerate(centimetres) if value and mask >> slot & 1 and ids[slot] >= 0]
        self.emit(
            str(int(fields["tid"])),
            [f"{ids[slot]:.0f}" for slot in slots],
            [centimetres[slot] / 100 for slot in slots],
            prefix=prefix,
            counter=int(fields["seq"]) % self.counter_period if "seq" in fields else None,
            extras={"rx_power": [powers[slot] or None for slot in slots]},
        )


class MakerfabsDw3000(Mauwb):
    """The "Multi Anchor + Multi Tag" example, whose lines are MaUWB's with `T` for `AT+RANGE=tid:`."""

    name = "makerfabs-dw3000"
    marks = (b",beacon:", b",fail:")
    default_rate = 1 / 1.4

    def parse_line(self, line: str) -> None:
        starts = list(re.finditer(r"T(?=\d{1,5},mask:)", line))
        if starts:
            super().parse_line(f"{line[: starts[-1].start()]}AT+RANGE=tid:{line[starts[-1].end() :]}")
        elif ",range:(" in line:
            self.garbled()
