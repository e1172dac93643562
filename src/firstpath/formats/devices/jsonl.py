"""firstpath's own JSON Lines: any table's rows, or a whole round as `{"ranges": {"A1": 3.4}}`."""

import math
import re
from typing import Any, ClassVar

from pydantic_core import from_json

from firstpath.core.limits import MAX_ANCHORS, MAX_CIR_TAPS, MAX_ID_LENGTH, MAX_LINE_BYTES
from firstpath.core.text import normal_id
from firstpath.formats.devices.parser import GARBLED, LATE, NO_ANSWER, NO_RANGES, LineParser
from firstpath.formats.devices.rounds import EXTRAS, SAMPLES, Round, Sample
from firstpath.formats.devices.stamps import read_stamp

_POSITION = re.compile(r'"position": ?\{"x".{0,200}"quality"|"tagId".{0,200}"success"')  # DWM1001 gateway; Pozyx
_UNITS = {"range": 1, "range_m": 1, "range_cm": 100, "range_mm": 1000}
_DIFFERENCES = {name.replace("range", "difference"): count for name, count in _UNITS.items()}
_NOT_JOINED = ("cir", "reference", "ax", "speed")
_LATEST_TIME = 1e11  # s; larger numbers are Unix milliseconds


def _id(value: object) -> str:
    if type(value) not in (str, int) or not 0 < len(name := str(value).strip()) <= MAX_ID_LENGTH:
        raise ValueError(value)
    if not name.isprintable():
        raise ValueError(value)
    return normal_id(name)


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError(value)
    return number


def _seconds(value: object) -> float:
    stamp = read_stamp(value) if isinstance(value, str) and ":" in value else None
    if abs(seconds := stamp.seconds if stamp else _number(value)) > 1000 * _LATEST_TIME:
        raise ValueError(value)
    return seconds / 1000 if seconds > _LATEST_TIME else seconds


def _extra(name: str, value: Any) -> Any:
    if value is None or name != "cir":
        return None if value is None else float(value)
    if not isinstance(value, list) or len(value) > MAX_CIR_TAPS:
        raise ValueError(name)
    return [math.nan if tap is None or not abs(tap) < 1e38 else float(tap) for tap in value]


class JsonLines(LineParser):
    """`time` and `tag` may be left out. A given time is kept as it is, so that other sensors' data lines up."""

    name = "jsonl"
    marks: ClassVar[tuple[bytes, ...]] = (b'"ranges"', b'"anchor"', b'"quality"', b'"tagId"')
    clock_period = None

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self.plain_rows = 0  # that a table reader would take as well
        self._key: tuple[Any, ...] | None = None  # time and tag of the last row, if another may join it
        self._keys: Any = None
        self._anchors: set[str] = set()  # ids that have passed the checks

    def parse_lines(self, lines: list[bytes]) -> None:
        for line in lines:
            try:
                row = from_json(line) if len(line) <= MAX_LINE_BYTES else None
            except ValueError:
                row = None
            if type(row) is list and row and all(type(item) is dict for item in row):
                for item in row:
                    self.read_row(item, line[:1000], "")
            elif type(row) is not dict:
                super().parse_lines([line])
            elif not self._join(row):
                self.read_row(row, line, "")

    def parse_line(self, line: str) -> None:
        """A line that is not just an object: there may be a logger's prefix."""
        prefix, brace, rest = line.partition("{")
        try:
            self.read_row(from_json(brace + rest), rest.encode(), prefix or " ")
        except ValueError:
            self.skipped[NO_RANGES if _POSITION.search(line) else GARBLED] += 1

    def _join(self, row: dict[str, Any]) -> bool:
        """The live service's hot path: a row of the same round as the row before joins it with few checks."""
        if not self._rounds or self._key != (row.get("time"), row.get("tag")):
            return False
        anchor, metres, last = row.get("anchor"), row.get("range"), self._rounds[-1]
        if type(metres) is not float or not math.isfinite(metres):
            return False
        if type(anchor) is not str or anchor not in self._anchors or self._keys != row.keys():
            return False
        for name in last.extras:
            if type(row[name]) is not float:
                return False
        for name, values in last.extras.items():
            values.append(row[name])
        last.anchors.append(anchor)
        last.ranges.append(metres)
        self.plain_rows += 1
        return True

    def read_row(self, given: dict[str, Any], line: bytes, prefix: str) -> None:
        self._key = None
        row = {key.lower(): value for key, value in given.items()}
        try:
            tag = self.own_tag if row.get("tag") is None else _id(row["tag"])
            time = _seconds(row["time"]) if "time" in row or self.timeline.states_times(tag) else None
            extras = {}
            if self._read_samples(row, tag, time, prefix) and not row.keys() & {"ranges", *_UNITS, *_DIFFERENCES}:
                self.plain_rows += not prefix
                return
            if "ranges" in row:
                heard = {_id(anchor): _number(value) for anchor, value in row["ranges"].items() if value is not None}
            else:
                units = _UNITS if row.get("reference") in (None, "") else _DIFFERENCES
                key = next(key for key in units if key in row)
                heard = {} if row[key] is None else {_id(row["anchor"]): _number(row[key]) / units[key]}
                extras = {name: [_extra(name, row[name])] for name in EXTRAS if name in row}
                extras |= {} if units is _UNITS else {"reference": [_id(row["reference"])]}
                self.plain_rows += not prefix
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, StopIteration):
            self.skipped[NO_RANGES if _POSITION.search(line.decode("utf-8", "replace")) else GARBLED] += 1
            return
        anchors, ranges, whole = list(heard), list(heard.values()), "ranges" in row
        if time is None:
            self.emit(tag, anchors, ranges, prefix=prefix, extras=extras, whole=whole)
        elif not heard:
            self.skipped[NO_ANSWER] += 1
        elif (time := self.timeline.stated(tag, time)) is None:
            self.skipped[LATE] += len(heard)
        else:
            self._rounds.append(Round(time, tag, anchors, ranges, extras, whole))
            if "anchor" in given and not whole and row.keys().isdisjoint(_NOT_JOINED) and row.keys() == given.keys():
                self._key, self._keys = (given["time"], given.get("tag")), given.keys()
                if len(self._anchors) < MAX_ANCHORS:
                    self._anchors.update(heard)

    def _read_samples(self, row: dict[str, Any], tag: str, time: float | None, prefix: str) -> bool:
        """Keep what a row has of a sensor or an arrival. Without a time of its own, it needs a stamp."""
        tables = [table for table, names in SAMPLES.items() if names[0] in row and (names[1] in row or "sender" in row)]
        stamp = (read_stamp(prefix) or self._arrival) if tables and time is None else None
        for table in tables:
            ids = (_id(row["sender"]), _id(row["receiver"])) if table == "arrivals" else (tag,)
            values = [
                math.nan if name == "sent" and row.get(name) is None else _number(row[name]) for name in SAMPLES[table]
            ]
            when = stamp.seconds if stamp else self.timeline.stated(f"{table} {ids[0]}", _number(time))
            if when is None:
                self.skipped[LATE] += 1
            else:
                self._samples.append(Sample(table, when, ids, tuple(values)))
        return bool(tables)
