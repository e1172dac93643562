"""Home-made lines, read by an example such as `{anchor}: {range_mm}, {rx_power}`."""

import re

from firstpath.core.errors import FirstpathError
from firstpath.formats.dates import CLOCK
from firstpath.formats.tables.names import ID_ROLES, role_of

_FIELD = re.compile(r"\{([\w .()\[\]/-]*)\}")
_LONGEST_LINE = 65_536  # characters searched, which bounds the backtracking


class LinePattern:
    """`{name}` is a value and `{}` is anything. Spacing is free, and text may stand before and after a record."""

    def __init__(self, pattern: str) -> None:
        parts = _FIELD.split(re.sub(r"\\[trn]", " ", pattern).strip())
        literals, fields = parts[::2], [field.strip() for field in parts[1::2]]
        self.names = tuple(field for field in fields if field)
        if not self.names or len(set(self.names)) < len(self.names) or not all(literals[1:-1]):
            raise FirstpathError("a pattern needs different {names} with text between them, as in '{anchor}: {range}'")
        marks = set(re.findall(r"[^\w\s.+-]", "".join(literals)))  # they end a number
        ends = re.escape("".join(sorted({",", ";"} - marks)))  # they may stand between the records of a line
        regex = _literal(literals[0])
        for field, literal in zip(fields, literals[1:], strict=True):
            regex += _value(field, marks) + (r"\s+" if literal.isspace() else _literal(literal))
        self._regex = re.compile(
            rf"(?<![^\s\]>{ends}])" * (not literals[0]) + regex + rf"(?![^\s{ends}])" * (not literals[-1])
        )
        self._timed = any(role_of(name) == "time" for name in self.names)

    def records(self, line: str) -> tuple[str, list[tuple[str, ...]]]:
        """The text before the first record, which may hold a logger's stamp, and each record's values."""
        stamp = None if self._timed else CLOCK.search(line, 0, 48)
        start = stamp.end() if stamp and stamp["second"] else 0
        found = list(self._regex.finditer(line, start, _LONGEST_LINE))
        return line[: found[0].start()] if found else "", [record.groups() for record in found]


def _literal(text: str) -> str:
    return r"\s*".join(map(re.escape, ["", *re.findall(r"\w+|\S", text), ""])).removeprefix(r"\s*" * (not text))


def _value(name: str, marks: set[str]) -> str:
    role = role_of(name)
    if not name or role == "cir":
        return "(.*?)" if name else ".{0,256}?"
    if role == "time":
        return r"(\d[\w:.,/+ -]{0,48}?)"
    outside = re.escape("".join(sorted(marks - {":"} if role in ID_ROLES else marks | {";"})))
    return rf"([^\s{outside}]{{1,256}}?)" if role in ID_ROLES else rf"([^\s{outside}]{{0,40}}?)"
