"""Dates and times of day, in tables and in front of a log's lines. No zone means UTC."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from math import nan

CLOCK = re.compile(
    r"(?<![\d:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60))?(?:[.,:](?P<fraction>\d{1,9}))?"
    r"(?:\s?(?P<half>[AP])M\b)?(?:\s?(?:Z|UTC|GMT)\b)?"
    r"(?:\s?(?P<sign>[-+])(?P<zone_hours>[01]\d)(?::?(?P<zone_minutes>[034][05])\b|$))?",
    re.ASCII | re.IGNORECASE,
)


def clock_seconds(clock: re.Match[str]) -> float:
    """Seconds from midnight UTC, of a match of CLOCK."""
    hour, minute, second, fraction, half, sign, zone_hours, zone_minutes = clock.groups()
    if fraction and not second:  # minutes and seconds, as a spreadsheet shortens a time
        hour, minute, second = "0", hour, minute
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    zone = int(f"{sign}1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60) if sign else 0
    return hours * 3600 + int(minute) * 60 + float(f"{second or 0}.{fraction or 0}") - zone


@lru_cache(1024)
def midnight(date: str, day_first: bool = False) -> float:
    """The Unix time at which a date starts; NaN if it is not a whole date."""
    from dateutil.parser import parse

    try:  # what the text leaves out is filled from the default, so two defaults show that
        one, other = (parse(date, default=datetime(n, n, n), dayfirst=day_first, ignoretz=True) for n in (1, 3))
    except (ValueError, ArithmeticError):
        return nan
    return one.replace(tzinfo=UTC).timestamp() if one == other else nan
