"""The text that Qorvo's Python tools print for the DWM3001CDK's UCI firmware: a record of many lines a round."""

import re

from firstpath.formats.devices.parser import LineParser

_START = "Ranging Data:"
_FIELDS = {
    "sequence": r"sequence n: +(\d{1,10})$",
    "interval": r"ranging interval: +(\d{1,7}(?:\.\d{1,6})?) ms",
    "count": r"n of measurement: +(\d{1,3})$",
    "measurement": r"# Measurement (\d{1,3}):",
    "status": r"\bstatus: +\w{1,60} \(0x([0-9a-f]{1,2})\)",
    "address": r"mac address: +((?:[0-9a-f]{2}:){1,7}[0-9a-f]{2}) hex",
    "distance": r"\bdistance: +(-?\d{1,5}(?:\.\d{1,3})?) cm",
    "power": r"\brssi: +(-?\d{1,3}(?:\.\d{1,3})?) dBm",
}
_FIELD = re.compile("|".join(_FIELDS.values()), re.ASCII | re.IGNORECASE)
_GOOD, _GOOD_BUT_NEGATIVE, _NO_DISTANCE = 0x00, 0x1B, 65535


class UciText(LineParser):
    """Anchor ids are the addresses without their colons. The sequence number and the interval give the time."""

    name = "dwm3001-uci"
    marks = (_START.encode(),)

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._parts: list[dict[str, str]] = []  # of the open record: its head, then each measurement
        self._prefix, self._own_rate = "", rate is not None

    def parse(self, data: bytes, final: bool) -> None:
        super().parse(data, final)
        if final and self._parts and self._is_whole():
            self.end_of_stream()

    def parse_line(self, line: str) -> None:
        if _START in line:
            self.end_of_stream()
            self._parts, self._prefix = [{}], line.partition(_START)[0]
        elif self._parts and (found := _FIELD.search(line)) and found.lastindex:
            name = list(_FIELDS)[found.lastindex - 1]
            if name == "measurement" or name in self._parts[-1]:  # a field twice means that a line was lost
                self._parts.append({})
            self._parts[-1][name] = found[found.lastindex]
            if (name == "power" and self._is_whole()) or len(self._parts) > 256:
                self.end_of_stream()

    def _is_whole(self) -> bool:
        head, *measurements = self._parts
        filled = all(part.keys() >= {"status", "address", "distance"} for part in measurements)
        return filled and "sequence" in head and int(head.get("count", -1)) == len(measurements)

    def end_of_stream(self) -> None:
        if self._parts and self._is_whole():
            self._emit_record(*self._parts)
        elif self._parts:
            self.garbled()
        self._parts = []

    def _emit_record(self, head: dict[str, str], *measurements: dict[str, str]) -> None:
        anchors, ranges, powers = [], [], []
        for part in measurements:
            status, centimetres = int(part["status"], 16), float(part["distance"])
            if status in (_GOOD, _GOOD_BUT_NEGATIVE) and centimetres != _NO_DISTANCE:
                anchors.append(part["address"].replace(":", "").upper())
                ranges.append((-abs(centimetres) if status else centimetres) / 100)
                powers.append(float(part.get("power", 0)) or None)
        sequence, interval = int(head["sequence"]), float(head.get("interval", 0))
        clock = sequence * interval / 1000 if interval and not self._own_rate else None
        self.emit(
            None, anchors, ranges, prefix=self._prefix, clock=clock, counter=sequence, extras={"rx_power": powers}
        )
