from datetime import UTC, datetime

import pandas as pd
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.formats.read import read_ranges

MOMENT = datetime(2025, 1, 31, 14, 5, 6, 250_000, UTC).timestamp()


def times(*cells, header="time"):
    return read_ranges({header: list(cells), "anchor": "A", "range": 1.0}).ranges.time.tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "2025-01-31T14:05:06.25Z",
        "2025-01-31 14:05:06,250",
        "2025-01-31T15:35:06.250+01:30",
        "2025-01-31 09:05:06.25 -0500",
        "2025/01/31 14:05:06.25",
        "31/01/2025 14:05:06.25",
        "1/31/2025 2:05:06.25 PM",
        "31.01.2025 14:05:06,25",
        "31 Jan 2025 14:05:06.25",
        "January 31, 2025 14:05:06.25",
        "1738332306.25",
        "1738332306250",
        1738332306250000,
        pd.Timestamp("2025-01-31 15:05:06.25", tz="Europe/Paris"),
    ],
)
def test_spellings_of_one_moment(cell):
    assert times(cell) == [MOMENT]


def test_day_and_month_are_settled_by_all_the_dates():
    assert times("01/31/2025 14:05:06.25", "02/01/2025 14:05:06.25") == [MOMENT, MOMENT + 86400]
    assert times("01.02.2025 14:05:06.25") == [MOMENT + 86400]
    with pytest.raises(FirstpathError, match="01/02/2025 may be day first or month first"):
        times("01/02/2025 14:05:06")


def test_clock_readings():
    assert times("23:59:59.5", "00:00:00.5", "00:00:01.5") == [86399.5, 86400.5, 86401.5]
    assert times("05:06.2", "05:06.3") == [306.2, 306.3]


def test_a_cut_stamp_is_skipped_rather_than_read_as_midnight():
    cells = ["2025-01-31 14:05:06.25", "2025-01-31", "2025-01-31 14:0", "2025-01-31 14:05:07.25", "5-01-31 14:05:08"]
    assert times(*cells, "2025-01-31 14:05:09.25") == [MOMENT, MOMENT + 1, MOMENT + 3]


def test_spreadsheet_day_numbers():
    days = [25569 + (MOMENT + step) / 86400 for step in range(3)]
    with pytest.raises(FirstpathError, match="time_days"):
        times(*days)
    assert times(*days, header="time_days") == pytest.approx([MOMENT, MOMENT + 1, MOMENT + 2], abs=1e-5, rel=0)
    assert times(45000.0, 45000.1, 45000.2) == [45000.0, 45000.1, 45000.2]
