"""A column of times, as numbers, clock readings or dates, to seconds. Dates become Unix times; no zone means UTC."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.formats.arrays import is_text, to_numpy
from firstpath.formats.cells import Ids, as_text, numbers
from firstpath.formats.headers import TIME_UNITS

MAX_DATES = 100_000
_STAMP = (
    r"(?i)^(?P<date>.*?)[T ,_]*(?:(?P<first>\d\d?):(?P<second>\d\d)(?::(?P<third>\d\d))?(?P<fraction>[.,]\d+)?"
    r"\s*(?P<half>[AP]M)?\s*(?:Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?$"
)
_DATE_FORMS: tuple[str, ...] = ("%Y-%m-%d", "%Y%m%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y")
_DATE_FORMS += ("%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y", "%d-%b-%y", "%a-%b-%d-%Y")
_SPREADSHEET_DAYS = (36_526, 73_051)  # the years 2000 to 2100, counted from 1900
_SPREADSHEET_1970 = 25_569


class Times:
    """Parses block by block. The order of day and month is settled at the end, from all the dates."""

    def __init__(self, per_second: float | None) -> None:
        self._per_second = per_second
        self._dates = Ids("different dates", MAX_DATES)
        self._stamps: bool | None = None

    def parse(self, cells: pa.Array, mark: str) -> tuple[Array, Array | None]:
        """(n,) times, NaN where unreadable, and for text stamps each row's date for `finish`."""
        if pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("ms"))
        if pa.types.is_temporal(cells.type):
            self._per_second = 1.0
            ticks = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32())
            whole, part = np.divmod(to_numpy(ticks, np.int64, 0), int(TIME_UNITS[cells.type.unit]))
            return np.where(np.isnan(to_numpy(ticks)), np.nan, whole + part / TIME_UNITS[cells.type.unit]), None
        if self._stamps is None and len(cells):
            sample = cells.slice(0, 1000)
            stamps = pc.match_substring_regex(as_text(sample), r"\d:\d\d|\d[-/. ]\w+[-/., ]+\d\d").true_count
            self._stamps = is_text(cells.type) and stamps > np.isfinite(numbers(sample, mark)).sum()
        return self._parse_stamps(as_text(cells)) if self._stamps else (numbers(cells, mark), None)

    def _parse_stamps(self, cells: pa.Array) -> tuple[Array, Array]:
        self._per_second = 1.0
        parts = pc.extract_regex(cells, _STAMP)

        def part(name: str, missing: float = 0.0) -> Array:
            coded = parts.field(name).dictionary_encode()
            values = [_PARTS.get(text.upper()) or _number(text, missing) for text in coded.dictionary.to_pylist()]
            return np.array([*values, missing])[to_numpy(coded.indices, np.int32, -1)]

        first, second, third = part("first", np.nan), part("second"), part("third", np.nan)
        half, fraction = part("half"), part("fraction", np.nan)
        dates = self._dates.encode(parts.field("date"))
        hours = np.where(half > 0, first % 12 + 12 * (half == _PARTS["PM"]), first)
        seconds = np.nan_to_num(hours) * 3600 + second * 60 + np.nan_to_num(third)
        # Two fields with a fraction are minutes and seconds, as spreadsheets shorten a time.
        seconds = np.where(np.isnan(third) & np.isfinite(fraction), first * 60 + second, seconds)
        seconds += np.nan_to_num(fraction) - part("sign") * (part("hours") * 3600 + part("minutes") * 60)
        cut = np.isnan(first) & ((dates < 0) | np.isfinite(first).any())  # among clock times, a bare date
        seconds[cut | (second >= 60) | (third >= 61)] = np.nan
        return seconds, dates

    def finish(self, times: Array, dates: Array | None) -> Array:
        """Seconds for all the rows kept; NaN where a date is unreadable."""
        if dates is not None and (dates >= 0).any():
            codes, names = self._dates.used(dates[dates >= 0])
            midnights = np.full(len(times), np.nan)
            midnights[dates >= 0] = _midnights(names, np.bincount(codes))[codes]
            return times + midnights
        if not len(times) or self._per_second == 1.0:
            return times
        spreadsheet = _SPREADSHEET_DAYS[0] < times.min() and times.max() < _SPREADSHEET_DAYS[1]
        if self._per_second == TIME_UNITS["days"]:
            return (times - _SPREADSHEET_1970 * spreadsheet) * 86400
        if self._per_second:
            return times / self._per_second
        if spreadsheet and 0 < np.ptp(times) < 1 and np.median(np.diff(np.unique(times))) < 5e-4:
            raise FirstpathError("the times look like a spreadsheet's day numbers: name the column time_days or time_s")
        middle = np.median(times[:1001])
        # Unix times in ms, us or ns are told by their size.
        return times / next((scale for scale in (1e3, 1e6, 1e9) if 3e8 < middle / scale < 5e9), 1.0)


_PARTS = {"AM": 1.0, "PM": 2.0, "+": 1.0, "-": -1.0}


def _number(text: str, missing: float) -> float:
    return float(text.replace(",", ".")) if text else missing


def _midnights(dates: tuple[str, ...], counts: Array) -> Array:
    """The Unix time at which each date starts, by the one form that reads the most rows."""
    dotted = re.fullmatch(r"\d+\. ?\d+\. ?\d+\.?", dates[counts.argmax()])  # always day first
    forms = [form for form in _DATE_FORMS if not (dotted and form.startswith("%m"))]
    readings = np.array([[_midnight(date, form) for date in dates] for form in forms])
    read = np.isfinite(readings) @ counts
    best = readings[read == read.max()]
    if len(differing := np.flatnonzero(np.nan_to_num(best[0]) != np.nan_to_num(best[-1]))):
        raise FirstpathError(
            f"the date {dates[differing[0]]} may be day first or month first: write it like 2024-01-31"
        )
    return best[0]


def _midnight(date: str, form: str) -> float:
    try:
        return datetime.strptime(re.sub(r"[-/., ]+", "-", date.strip(".")), form).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan
