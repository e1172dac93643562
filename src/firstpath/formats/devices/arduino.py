"""The arduino-dw1000 library's example sketches, and Makerfabs' `links` JSON built on it."""

from typing import ClassVar

from firstpath.formats.devices.lines import NUMBER, PatternParser, pattern
from firstpath.formats.devices.parser import NO_RANGES

_POSITION = pattern(rf"\bP= ?{NUMBER}, ?{NUMBER}")
_LINK = pattern(rf'\{{"A":"([0-9A-F]{{1,4}})","R":"?({NUMBER})"?\}}')
_LINKS_START = pattern(r"""\{\s?["']links["']|\[\{["']A["']""")


class Arduino(PatternParser):
    name = "arduino"
    marks: ClassVar[tuple[bytes, ...]] = (b"ange:", b"P=")
    record = pattern(
        rf"from: {{0,9}}(?:0x)?(?P<anchor>[0-9A-F]{{1,4}})[,;\s]{{1,20}}Range: {{0,9}}(?P<range>{NUMBER}) ?m\b"
        rf"(?:[,;\s]{{1,20}}RX power: {{0,9}}(?P<rx_power>{NUMBER}) ?dBm)?"
        rf"(?:[,;\s]{{1,20}}FP power: {{0,9}}(?P<fp_power>{NUMBER}) ?dBm)?"
    )
    damaged = pattern(r"from: ?\w{1,6}\s*$|from:.{0,30}\bRa|Range: ?-?\d")

    def other_line(self, line: str) -> None:
        if _POSITION.search(line):
            self.skipped[NO_RANGES] += 1
        else:
            super().other_line(line)


class ArduinoPairs(PatternParser):
    """`address,metres` lines. They look like any table, so this dialect is never guessed."""

    name = "arduino-pairs"
    marks = ()
    record = pattern(r"(?<![^\s>\]])(?P<anchor>[0-9A-F]{1,4}), ?(?P<range>-?\d{1,4}\.\d{2,3})$")
    damaged = pattern(",")


class Links(Arduino):
    """One object per round. Over TCP they follow an HTTP request, with nothing between them.

    On its serial port the sketch also prints the library's lines, which are finer and take over when they come.
    """

    name = "makerfabs"
    marks = (b"links", b'"R"', b"'R'")
    default_rate = 1.0
    closer = b"]}"

    has_objects = has_lines = False

    def parse_line(self, line: str) -> None:
        starts = [found.start() for found in _LINKS_START.finditer(line)]
        self.has_objects |= bool(starts)
        self.has_lines |= self.has_objects and bool(self.record.search(line))
        if self.has_lines:
            super().parse_line("" if starts else line)
            return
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
