import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstpath.formats.clock import Clock, undo_resets


def log(start=0.0, seconds=60, step=0.1, tags=2, anchors=4):
    """Columns of time, tag, anchor and range."""
    grid = np.meshgrid(start + np.arange(0, seconds, step), np.arange(tags), np.arange(anchors), indexing="ij")
    return [axis.ravel() for axis in grid] + [np.random.default_rng(1).uniform(1, 9, grid[0].size).round(2)]


@pytest.mark.parametrize("period", [2**32 / 1e3, 2**32 / 1e6, 2**16 / 1e3, 2**40 / (128 * 499.2e6), 86400])
@pytest.mark.parametrize("grouped", [False, True])
def test_wraps_are_undone_exactly(period, grouped):
    columns = log(period - 10.03, seconds=200)
    time, *others = (column[np.argsort(columns[1], kind="stable")] for column in columns) if grouped else columns
    np.testing.assert_allclose(undo_resets(time % period, *others), time, atol=1e-6, rtol=0)


@pytest.mark.parametrize("start", [0, 700])
@pytest.mark.parametrize("step", [0.1, 2.0])
@pytest.mark.parametrize("tags", [[0], [0, 1]])
def test_a_restart_carries_on(start, step, tags):
    time, tag, *others = log(start, step=step)
    restarted = np.where((time >= start + 40) & np.isin(tag, tags), time - start - 40, time)
    np.testing.assert_allclose(undo_resets(restarted, tag, *others), time, atol=1e-6)


def test_a_tag_first_heard_after_a_shared_wrap_is_moved_too():
    columns = log(86400 - 20.03)
    time, *others = (column[(columns[1] == 0) | (columns[0] > 86410)] for column in columns)
    np.testing.assert_allclose(undo_resets(time % 86400, *others), time, atol=1e-6, rtol=0)


def orders(time, tag, anchor):
    rows, rng = np.arange(len(time)), np.random.default_rng(0)
    third, burst = len(rows) // 3, (time > 20) & (time < 24)
    return {
        "shuffled": rng.permutation(rows),
        "jittered": np.argsort(time + rng.uniform(0, 5, len(time))),
        "newest first": rows[::-1],
        "by tag": np.argsort(tag, kind="stable"),
        "by anchor": np.argsort(anchor, kind="stable"),
        "by link": np.lexsort((anchor, tag)),
        "twice": np.tile(rows, 2),
        "overlapping parts": np.concatenate([rows[: 2 * third], rows[third:]]),
        "parts swapped": np.roll(rows, third),
        "parts reversed": np.concatenate(np.array_split(rows, 3)[::-1]),
        "late burst": np.argsort(np.where(burst, 40, time), kind="stable"),
        "late anchor": np.argsort(np.where(burst & (anchor == 1), 40, time), kind="stable"),
        "late rows": np.argsort(time + 9 * (rng.random(len(time)) < 0.02), kind="stable"),
        "last row late": np.append(np.delete(rows, 3), 3),
    }


@pytest.mark.parametrize("name", orders(*log()[:3]))
@pytest.mark.parametrize(("seconds", "step"), [(60, 0.1), (65.5, 0.1), (60, 2.0)])
def test_mere_order_changes_no_time(name, seconds, step):
    columns = log(seconds=seconds, step=step)
    time, *others = (column[orders(*columns[:3])[name]] for column in columns)
    np.testing.assert_array_equal(undo_resets(time, *others), time)


def test_a_stream_follows_wraps_and_restarts_but_not_late_rows():
    clock = Clock(period=100.0)
    assert [clock.advance(t) for t in (99.8, 99.9, 0.0, 0.1, 0.05, 50.0)] == [99.8, 99.9, 100, 100.1, 100.05, 150]
    for step in range(1, 11):
        clock.advance(50.0 + step)
    assert clock.advance(4.0) == pytest.approx(164.0)


@pytest.mark.parametrize("stray", [3.0, 90.0, 4e6])
def test_one_garbled_reading_moves_no_other(stray):
    clock, readings = Clock(), [50.0, 50.1, 50.2, stray, 50.4, 50.5]
    assert [clock.advance(reading) for reading in readings][4:] == [50.4, 50.5]


@given(st.lists(st.floats(0, 1e7), min_size=2), st.booleans())
def test_whatever_came_before_a_steady_clock_is_followed(readings, wary):
    clock = Clock(wary=wary)
    times = [clock.advance(reading) for reading in (*readings, *(500 + np.arange(30) / 10))]
    np.testing.assert_allclose(np.diff(times[-15:]), 0.1, atol=1e-5)
