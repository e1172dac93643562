"""The time that a terminal program or a script writes in front of each line."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

_TIME_OF_DAY = re.compile(
    r"(?:(?P<date>\d{4}[-/.]\d\d[-/.]\d\d)[T _])?(?<![\d:])(?P<hour>\d\d?):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
    r"(?:[.,:](?P<fraction>\d{1,9}))?(?P<zone>Z|[-+]\d\d:?\d\d)?(?: ?(?P<half>[AP])M\b)?",
    re.ASCII,
)
# Other whole numbers may be line numbers or milliseconds since boot, so they are not trusted.
_NUMBER = re.compile(r"\W{0,4}(?:[A-Za-z]{1,9}[=: ]{1,3})?(\d{1,10}\.\d{1,9}|\d{13}|\d{10})(?![\d.])", re.ASCII)
_LONGEST_PREFIX = 120  # characters searched


class Stamp(NamedTuple):
    seconds: float  # Unix time when there is a date, taken as UTC unless a zone is given
    whole: bool = False  # the logger writes whole seconds, so that several rounds share one stamp
    period: float | None = None  # s after which it starts again


def read_stamp(prefix: str) -> Stamp | None:
    """The time in the text before a record, if there is one."""
    if found := _TIME_OF_DAY.search(prefix, 0, _LONGEST_PREFIX):
        hour = int(found["hour"])
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"] == "P")
        seconds = hour * 3600 + int(found["minute"]) * 60 + float(f"{found['second']}.{found['fraction'] or 0}")
        if not found["date"]:
            return Stamp(seconds, not found["fraction"], 86_400.0)
        try:
            midnight = datetime.fromisoformat(f"{re.sub('[/.]', '-', found['date'])}T00:00{found['zone'] or ''}")
        except ValueError:
            return None
        return Stamp(midnight.replace(tzinfo=midnight.tzinfo or UTC).timestamp() + seconds, not found["fraction"])
    if found := _NUMBER.match(prefix):
        if "." in found[1]:
            return Stamp(float(found[1]))
        return Stamp(int(found[1]) / 1000) if len(found[1]) == 13 else Stamp(float(found[1]), whole=True)
    return None
