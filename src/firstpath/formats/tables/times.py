"""A column of times, as numbers, clock readings or dates, to seconds. Dates become Unix times."""

import re
from collections import Counter
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.formats.arrays import is_text, to_numpy
from firstpath.formats.dates import CLOCK, clock_seconds, midnight
from firstpath.formats.tables.cells import as_text, numbers
from firstpath.formats.tables.names import TIMES

MAX_DATES = 100_000
_SPREADSHEET_DAYS = (36_526, 73_051)  # the years 2000 to 2100, counted from 1900
_SPREADSHEET_1970 = 25_569


def seconds(cells: pa.Array, mark: str, per_second: float | None) -> tuple[Array, bool]:
    """(n,) times, NaN where unreadable, and whether their unit is certain."""
    if is_text(cells.type):
        stamps = pc.match_substring_regex(as_text(cells[:1000]), r"\d:\d\d|\d[-/. ]\w+[-/., ]+\d\d").true_count
        if stamps > np.isfinite(numbers(cells[:1000], mark)).sum():
            return _stamps(as_text(cells)), True
    elif pa.types.is_temporal(cells.type):
        return _from_ticks(cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells), True
    times = numbers(cells, mark)
    head = np.sort(times[:1001][np.isfinite(times[:1001])])
    middle = head[len(head) // 2] if len(head) else 0.0
    spreadsheet = _SPREADSHEET_DAYS[0] < middle < _SPREADSHEET_DAYS[1]
    if per_second == TIMES["days"]:
        return (times - _SPREADSHEET_1970 * spreadsheet) * 86400, True
    if not per_second and spreadsheet and 0 < np.nanmax(times) - np.nanmin(times) < 1:
        steps = np.diff(np.unique(times[np.isfinite(times)]))
        if np.median(steps) < 5e-4:
            raise FirstpathError("the times look like a spreadsheet's day numbers: name the column time_days or time_s")
    # Unix times in s, ms, us or ns are told by their size. A finer count since boot is told by its huge steps.
    scale = per_second or next((scale for scale in (1, 1e3, 1e6, 1e9) if 3e8 < middle / scale < 5e9), None)
    if scale and not per_second and len(head) > 10 and len(steps := np.diff(np.unique(head))) > 10:
        scale = scale if np.median(steps) < 3000 * scale else None
    return times if scale in (1, None) else times / scale, bool(scale)


def _from_ticks(cells: pa.Array) -> Array:
    ticks, per_second = cells.cast(pa.int64() if cells.type.bit_width == 64 else pa.int32()), TIMES[cells.type.unit]
    whole, part = np.divmod(to_numpy(ticks, np.int64, 0), int(per_second))
    return np.where(np.isnan(to_numpy(ticks)), np.nan, whole + part / per_second)


def _stamps(cells: pa.Array) -> Array:
    if pc.min(pc.binary_length(cells)).as_py() >= len("2025-01-31 14:05:06"):  # or one may be cut short
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):  # the quick way, for ISO 8601
                return _from_ticks(cells.cast(pa.timestamp("ns", zone)))
    # Without their fractions, few of the stamps differ.
    fractions = pc.extract_regex(cells, r":\d\d:\d\d(?P<digits>[.,]\d+)").flatten()[0]
    coded = pc.replace_substring_regex(cells, r"(:\d\d:\d\d)[.,]\d+", r"\1").dictionary_encode()
    dates, times = [], []
    for text in coded.dictionary.to_pylist():
        clock = CLOCK.search(text)
        dates.append((text[: clock.start()] + text[clock.end() :] if clock else text).strip("T ,_"))
        times.append(clock_seconds(clock) if clock else np.nan)
    starts = _midnights(Counter(dates))
    if np.isnan(times).all():  # among clock times, a bare date was cut short
        times = [0.0] * len(times)
    whole = np.add(times, [starts.get(date, np.nan) for date in dates])[to_numpy(coded.indices, np.int32)]
    return whole + np.nan_to_num(numbers(pc.replace_substring(fractions, ",", ".")))


def _midnights(counts: Counter[str]) -> dict[str, float]:
    """The start of each date that is written like most. All of them together settle the order of day and month."""
    if len(counts) > MAX_DATES:
        raise FirstpathError(f"there are more than {MAX_DATES:,} different dates")
    shapes = {date: re.sub(r"\d\d?|[A-Za-z]+", "n", date) for date in counts}
    usual = Counter(shapes[date] for date in counts.elements()).most_common(1)[0][0]
    dates = [date for date in counts if shapes[date] == usual]
    pairs = {date: (int(pair[1]), int(pair[2])) for date in dates if (pair := re.match(r"(\d\d?)\W+(\d\d?)\W", date))}
    day_first = bool(pairs) and (usual.startswith("n.") or any(first > 12 for first, _ in pairs.values()))
    if not day_first and all(second <= 12 for _, second in pairs.values()):
        for date in (date for date, (first, second) in pairs.items() if first != second):
            raise FirstpathError(f"the date {date} may be day first or month first: write it like 2024-01-31")
    return {date: midnight(date, day_first) if date else 0.0 for date in dates}
