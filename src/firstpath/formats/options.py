"""What a user may say about a file's layout. This loads no NumPy, as the command line imports it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

from firstpath.core.errors import FirstpathError

TABLES = ("ranges", "anchors", "truth", "fixes", "imu", "odometry", "body")
_FOR_TABLE = re.compile(rf"({'|'.join(TABLES)}):(?=\S)")
Values = Sequence[str] | None


class NamingOptions(TypedDict, total=False):
    """The keywords that every reader takes. Each may be given as on the command line."""

    columns: Mapping[str, str] | str | None  # our name, which may carry a unit -> the file's; "" for none
    header: Sequence[str] | str | None  # for a table that has none
    pattern: str | None  # of home-made lines, with a {name} for each value
    topic: Sequence[str] | str | None  # a bag's topics, as globs, or a workbook's sheet


def naming_for(
    table: str, columns: Values, header: Values, pattern: Values, topic: Values = None, main: str = "ranges"
) -> NamingOptions:
    """One table's share of a command's options. A value is for `main`, unless it starts with a name, as `truth:`."""

    def own(values: Values) -> list[str]:
        found = [(_FOR_TABLE.match(value), value) for value in values or ()]
        return [
            value[start.end() if start else 0 :] for start, value in found if (start[1] if start else main) == table
        ]

    header, pattern = own(header), own(pattern)
    if len(header) > 1 or len(pattern) > 1:
        raise FirstpathError(f"give --header or --pattern once for the {table}")
    return {
        "columns": ",".join(own(columns)),
        "header": "".join(header),
        "pattern": "".join(pattern),
        "topic": own(topic),
    }


@dataclass(frozen=True)
class Naming:
    """`NamingOptions`, checked."""

    columns: tuple[tuple[str, str], ...] = ()
    header: tuple[str, ...] = ()
    pattern: str | None = None
    topics: tuple[str, ...] = ()

    @classmethod
    def of(cls, **options: Unpack[NamingOptions]) -> "Naming":
        if unknown := options.keys() - NamingOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        columns, header, topic = options.get("columns") or {}, options.get("header") or (), options.get("topic") or ()
        if isinstance(columns, str):
            pairs = [pair.split("=", 1) for pair in columns.split(",")]
            if any(len(pair) != 2 or not pair[0].strip() for pair in pairs):
                raise FirstpathError("--columns takes OURS=THEIRS, such as range_cm=dist,time=stamp")
            columns = {ours.strip(): theirs.strip() for ours, theirs in pairs}
        if header and options.get("pattern"):
            raise FirstpathError("give --header or --pattern, not both: a pattern names its own values")
        names = tuple(name.strip() for name in (header.split(",") if isinstance(header, str) else header))
        topics = (topic,) if isinstance(topic, str) else tuple(topic)
        return cls(tuple(columns.items()), names, options.get("pattern") or None, topics)

    @property
    def splits_lines(self) -> bool:
        return bool(self.header or self.pattern)
