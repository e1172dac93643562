"""Real captures, against the values that their sources state."""

import numpy as np
import pytest

from firstpath.formats.devices.logs import detect, read_log


def read(path):
    return read_log(path, detect(path.read_bytes()))


@pytest.mark.parametrize(
    ("frame", "millimetres"),
    [
        ("anchorframe0", [3640, 3340, 4900, 4930]),
        ("tagframe0", [3125, 5539, 6861, 4684]),
        ("nodeframe2", [3179, 5548, 6728, 4651]),
        ("nodeframe3", [2850, 6051, 7304, 5350]),
    ],
)
def test_linktrack(real_data, frame, millimetres):
    ranges = read(real_data / "logs" / f"linktrack-{frame}.bin").ranges
    np.testing.assert_allclose(ranges.range[:4] * 1000, millimetres)
    assert ranges.anchors == ("0", "1", "2", "3")


def test_trek_clone(real_data):
    path = real_data / "logs" / "trek-clone.txt"
    recording = read(path)
    lines = path.read_text().splitlines()
    summaries = dict(zip(lines[::2], lines[1::2], strict=True))
    printed = [[float(value) for value in summary.split(",")[1:5]] for summary in summaries.values()]
    np.testing.assert_allclose(recording.ranges.range.reshape(-1, 4), printed, atol=0.0051)
    np.testing.assert_allclose(np.diff(recording.ranges.time[::4]), 0.112, atol=1e-6)  # its clock is decimal
    assert sum(recording.skipped.values()) == len(lines) // 2 - len(summaries)


def test_decaranging(real_data):
    import pyarrow.parquet

    ranges = read(real_data / "kolakowski-flat" / "raw" / "sample.log").ranges
    link = [("tag", "=", "T1"), ("anchor", "=", "A1")]
    table = pyarrow.parquet.read_table(real_data / "kolakowski-flat" / "static.ranges.parquet", filters=link)[:3]
    np.testing.assert_allclose(ranges.time - ranges.time[0], table["time"], atol=1e-6)
    for name in ("range", "rx_power", "fp_power", "preamble_count", "first_path", "cir"):
        np.testing.assert_allclose(getattr(ranges, name), table[name].to_pylist(), rtol=1e-5, err_msg=name)
