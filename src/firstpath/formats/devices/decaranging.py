"""Logs of DecaRanging, the EVK1000's PC program, with channel impulse responses."""

import math
import re
from dataclasses import dataclass, field

from firstpath.core.limits import MAX_CIR_TAPS
from firstpath.formats.devices.lines import UNNAMED_ANCHOR
from firstpath.formats.devices.parser import LineParser

TAPS_BEFORE, WINDOW_TAPS = 40, 296  # the CIR is cut around the first path, which is near tap 745 at any distance
_CLOCK_PERIOD = 2**40 / (128 * 499.2e6)  # the radio's 40-bit counter: 17.21 s
_NUMBER = r"(-?\d{1,9}(?:\.\d{1,18})?)"
_TAP = re.compile(r"(-?\d{1,6}), ?(-?\d{1,6})", re.ASCII)
_RX_TIME = re.compile(r"Rx time = (\d\.\d{1,20}e[-+]0{0,2}\d)\b", re.ASCII)
_DIAGNOSTICS = re.compile(rf"HLP\({_NUMBER}\), PSC\({_NUMBER}\).{{0,200}}RSL\({_NUMBER}\), FSL\({_NUMBER}\)", re.ASCII)
_LENGTH = re.compile(r"Accum Len (\d{1,4})$", re.ASCII)
_RANGE = re.compile(rf"ToF: {{1,9}}{_NUMBER} ns Dist: {{1,9}}{_NUMBER} m", re.ASCII)


@dataclass
class _Reception:
    diagnostics: tuple[float, ...]  # first path's tap, preamble count, received and first-path dBm
    length: int = -1
    taps: list[str] = field(default_factory=list)


class DecaRanging(LineParser):
    """One link. A range takes the time, diagnostics and CIR of the last reception before it: the final message."""

    name = "decaranging"
    marks = (b"ToF:", b"Accum Len")

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._reading = self._elapsed = 0.0
        self._time: float | None = None
        self._reception: _Reception | None = None

    def parse_line(self, line: str) -> None:
        reception = self._reception
        if _TAP.fullmatch(line):
            if reception and len(reception.taps) <= MAX_CIR_TAPS:
                reception.taps.append(line)
        elif found := _RX_TIME.search(line):
            self._elapsed += (float(found[1]) - self._reading) % _CLOCK_PERIOD  # every step back is a wrap
            self._reading = float(found[1])
            self._time, self._reception = self._elapsed, None
        elif line.startswith(("RX OK", "RX E")):  # a failed reception has an accumulator too, which is not wanted
            found = _DIAGNOSTICS.search(line)
            self._reception = _Reception(tuple(map(float, found.groups()))) if found else None
        elif reception and (found := _LENGTH.match(line)):
            reception.length = int(found[1])
        elif "ToF:" in line:
            found = _RANGE.search(line)
            if found and self._time is not None:
                self.emit(
                    self.own_tag,
                    [self.own_anchor or UNNAMED_ANCHOR],
                    [float(found[2])],
                    clock=self._time,
                    extras=self._extras(),
                )
            else:
                self.garbled()
            self._time = self._reception = None

    def _extras(self) -> dict[str, list]:
        if not (reception := self._reception):
            return {}
        first_path, preambles, rx_power, fp_power = reception.diagnostics
        extras: dict[str, list] = {"preamble_count": [preambles], "rx_power": [rx_power], "fp_power": [fp_power]}
        # With a line lost, every later tap would be shifted against the first path.
        if len(reception.taps) == reception.length and 0 <= first_path < reception.length:
            start = max(int(first_path) - TAPS_BEFORE, 0)
            extras["cir"] = [[math.hypot(*map(int, tap.split(","))) for tap in reception.taps[start:][:WINDOW_TAPS]]]
            extras["first_path"] = [first_path - start]
        elif reception.length >= 0:
            self.skipped["CIR cut or garbled (its range is kept)"] += 1
        return extras
