"""The arduino-dw1000 library's example sketches, and Makerfabs' `links` JSON built on it."""

import re
from typing import ClassVar

from firstpath.formats.devices.parser import NO_RANGES, LineParser

_NUMBER = r"-?\d{1,9}(?:\.\d{1,9})?"
_FLAGS = re.ASCII | re.IGNORECASE
_RANGE = re.compile(
    rf"from: {{0,9}}(?:0x)?([0-9A-F]{{1,4}})[,;\s]{{1,20}}Range: {{0,9}}({_NUMBER}) ?m\b"
    rf"(?:[,;\s]{{1,20}}RX power: {{0,9}}({_NUMBER}) ?dBm)?(?:[,;\s]{{1,20}}FP power: {{0,9}}({_NUMBER}) ?dBm)?",
    _FLAGS,
)
_BARE = re.compile(r"(?<![^\s>\]])([0-9A-F]{1,4}), ?(-?\d{1,4}\.\d{2,3})$", _FLAGS)
_DAMAGED = re.compile(r"from: ?\w{1,6}\s*$|from:.{0,30}\bRa|Range: ?-?\d", _FLAGS)
_POSITION = re.compile(rf"\bP= ?{_NUMBER}, ?{_NUMBER}")
_LINK = re.compile(rf'\{{"A":"([0-9A-F]{{1,4}})","R":"?({_NUMBER})"?\}}', _FLAGS)
_LINKS_START = re.compile(r"""\{\s?["']links["']|\[\{["']A["']""")


class Arduino(LineParser):
    """One range per line, with no round marker: a round ends when an anchor comes up again."""

    name = "arduino"
    marks: ClassVar[tuple[bytes, ...]] = (b"ange:", b"P=")

    def parse_line(self, line: str) -> None:
        if found := _RANGE.search(line):
            powers = {name: [float(level)] for name, level in (("rx_power", found[3]), ("fp_power", found[4])) if level}
            self.emit(
                None, [found[1].upper()], [float(found[2])], prefix=line[: found.start()], extras=powers, whole=False
            )
        elif _POSITION.search(line):
            self.skipped[NO_RANGES] += 1
        elif _DAMAGED.search(line):
            self.garbled()


class ArduinoPairs(Arduino):
    """`address,metres` lines. They look like any table, so this dialect is never guessed."""

    name = "arduino-pairs"
    marks = ()

    def parse_line(self, line: str) -> None:
        if found := _BARE.search(line):
            self.emit(None, [found[1].upper()], [float(found[2])], prefix=line[: found.start()], whole=False)
        elif "," in line:
            self.garbled()


class Links(LineParser):
    """One object per round. Over TCP they follow an HTTP request, with nothing between them."""

    name = "makerfabs"
    marks = (b"links", b'"R"', b"'R'")
    default_rate = 1.0
    closer = b"]}"

    def parse_line(self, line: str) -> None:
        starts = [found.start() for found in _LINKS_START.finditer(line)]
        if not starts:
            if '"R":"' in line or "'R': '" in line:
                self.garbled()
            return
        body = line[starts[-1] :].replace("'", '"').replace(" ", "").partition("[")[2]
        listed, closed, _ = body.partition("]")
        links = _LINK.findall(listed)
        if not closed or _LINK.sub("", listed).strip(","):
            self.garbled()
            return
        links = [(anchor.upper(), float(metres)) for anchor, metres in links if float(metres)]  # 0: not yet measured
        self.emit(None, [link[0] for link in links], [link[1] for link in links], prefix=line[: starts[0]])
