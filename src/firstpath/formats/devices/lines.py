"""Dialects that print one range a record, and so are little more than a pattern."""

import re
from typing import ClassVar

from firstpath.formats.devices.parser import LineParser
from firstpath.formats.devices.stamps import read_stamp

NUMBER = r"-?\d{1,9}(?:\.\d{1,9})?"
UNNAMED_ANCHOR = "0"


def pattern(regex: str) -> re.Pattern[str]:
    return re.compile(regex, re.ASCII | re.IGNORECASE)


class PatternParser(LineParser):
    """There is no round marker: a round ends when an anchor comes up again."""

    record: ClassVar[re.Pattern[str]]  # with the groups `anchor` and `range`, and perhaps `rx_power` and `fp_power`
    damaged: ClassVar[re.Pattern[str]]  # what is left of a record that was cut
    per_metre: ClassVar[float] = 1.0
    failures: ClassVar[tuple[float, ...]] = ()  # printed in place of a range

    def parse_line(self, line: str) -> None:
        records = list(self.record.finditer(line))
        for found in records:
            fields = found.groupdict()
            if float(fields["range"]) in self.failures:
                continue
            powers = {name: [float(fields[name])] for name in ("rx_power", "fp_power") if fields.get(name)}
            metres, prefix = float(fields["range"]) / self.per_metre, line[: records[0].start()]
            self.emit(None, [fields["anchor"].upper()], [metres], prefix=prefix, extras=powers, whole=False)
        if not records:
            self.other_line(line)

    def other_line(self, line: str) -> None:
        if self.damaged.search(line):
            self.garbled()


class Loco(PatternParser):
    """A Bitcraze Loco node in tag mode."""

    name = "loco"
    marks = (b"distance ",)
    record = pattern(r"\bdistance (?P<anchor>\d{1,3}): {1,5}(?P<range>\d{1,7})mm")
    damaged = pattern(r"\bdistance \d{1,3}:")
    per_metre = 1000.0


class Bu03Text(PatternParser):
    """Ai-Thinker's BU03, by the sketches that print its frames."""

    name = "bu03-text"
    marks = (b"BS0:", b"BS1:", b"BS2:")
    record = pattern(r"\bBS(?P<anchor>[0-7]): {0,3}(?P<range>\d{1,4}\.\d{1,3}) ?m\b")
    damaged = pattern(r"\bBS[0-7]: {0,3}\d")
    failures = (0.0,)


class Esphome(PatternParser):
    """The log of a tag that runs the ESPHome component for the DW3000."""

    name = "esphome"
    marks = (b"DIST anchor",)
    default_rate = 0.2
    record = pattern(
        rf"DIST anchor 0x(?P<anchor>[0-9A-F]{{2}}): (?P<range>{NUMBER})m(?= \(from anchor(?!.*implausible))"
    )
    damaged = pattern(r"DIST anchor(?!.*implausible)")


class SingleLink(LineParser):
    """The examples that range between two boards and print no ids."""

    name = "single-link"
    marks = (b"Sampling:", b"DIST:", b"istance", b" mm, ")
    _RECORDS = (  # each with its units a metre
        (pattern(rf"Range: (?P<range>{NUMBER}) m\s{{1,9}}RX power: (?P<power>{NUMBER}) dBm\s{{1,9}}Sampling:.*"), 1),
        (pattern(r"DIST: (?P<range>-?\d{1,4}\.\d\d) m"), 1),
        (pattern(r"Distance ?: (?P<range>-?\d{1,4}\.\d{6})"), 1),
        (pattern(r"(?P<ms>\d{1,10}) ms, (?P<range>\d{1,7}) mm, (?P<power>-\d{1,3}) dBm"), 1000),
    )

    def parse_line(self, line: str) -> None:
        for record, per_metre in self._RECORDS:
            if (found := record.search(line)) and found.end() == len(line):
                prefix, fields = line[: found.start()], found.groupdict()
                if prefix and not read_stamp(prefix):  # it may name an anchor, so that this is some other dialect
                    return
                extras = {"rx_power": [float(fields["power"])]} if "power" in fields else {}
                clock = int(fields["ms"]) / 1000 if "ms" in fields else None
                anchors, ranges = [self.own_anchor or UNNAMED_ANCHOR], [float(found["range"]) / per_metre]
                self.emit(self.own_tag, anchors, ranges, prefix=prefix, clock=clock, extras=extras, whole=False)
                return
