"""The time that a terminal program or a script writes in front of each line."""

import math
import re
from typing import NamedTuple

from firstpath.formats.dates import CLOCK, clock_seconds, midnight

_DATE = re.compile(r"(\d{4}[-/.]\d\d[-/.]\d\d)[T _]$", re.ASCII)
# Other whole numbers may be line numbers or milliseconds since boot, so they are not trusted.
_NUMBER = re.compile(r"\W{0,4}(?:[A-Za-z]{1,9}[=: ]{1,3})?(\d{1,10}\.\d{1,9}|\d{13}|\d{10})(?![\d.])", re.ASCII)
_LONGEST_PREFIX = 120  # characters searched


class Stamp(NamedTuple):
    seconds: float  # Unix time when there is a date, taken as UTC unless a zone is given
    whole: bool = False  # the logger writes whole seconds, so that several rounds share one stamp
    period: float | None = None  # s after which it starts again


def read_stamp(prefix: str) -> Stamp | None:
    """The time in the text before a record, if there is one."""
    if (clock := CLOCK.search(prefix, 0, _LONGEST_PREFIX)) and clock["second"]:
        date = _DATE.search(prefix, 0, clock.start())
        seconds = clock_seconds(clock) + (midnight(date[1]) if date else 0)
        return None if math.isnan(seconds) else Stamp(seconds, not clock["fraction"], None if date else 86_400.0)
    if found := _NUMBER.match(prefix):
        if "." in found[1]:
            return Stamp(float(found[1]))
        return Stamp(int(found[1]) / 1000) if len(found[1]) == 13 else Stamp(float(found[1]), whole=True)
    return None
