"""Small recordings with known truth, from plain geometry rather than from the simulator."""

from dataclasses import replace

import numpy as np

from firstpath.core.tracks import positions_at
from firstpath.core.types import Ranges, Site, Track
from firstpath.formats.write import write_anchors, write_ranges, write_truth

HEIGHT = 1.2


def site_at(*positions):
    positions = np.array(positions, float)
    padded = np.pad(positions, ((0, 0), (0, 3 - positions.shape[1])))
    return Site(tuple(f"A{n}" for n in range(len(positions))), padded, has_heights=positions.shape[1] == 3)


HALL = site_at((0, 0, 2.9), (12, 0, 0.3), (12, 8, 2.9), (0, 8, 0.3), (6, 0, 2.9), (6, 8, 2.9))


def laps(time, size=1.0, phase=0.0):
    """(n, 3) positions on an ellipse in the hall, at about 1 m/s."""
    angle = 0.3 * np.asarray(time) + phase
    return np.column_stack([6 + 4 * size * np.cos(angle), 4 + 2.5 * size * np.sin(angle), np.full(len(angle), HEIGHT)])


def measure(time, position, site=HALL, noise=0.05, seed=0, tag="T"):
    """A round to every anchor at each time, with white noise, and the truth."""
    time, position, count = np.asarray(time, float), np.asarray(position, float), len(site.anchors)
    distance = np.linalg.norm(position[:, None] - site.positions, axis=2).ravel()
    measured = distance + np.random.default_rng(seed).normal(0, noise, len(distance))
    anchor, codes = np.tile(np.arange(count, dtype=np.int32), len(time)), np.zeros(len(time), np.int32)
    ranges = Ranges(time.repeat(count), codes.repeat(count), anchor, measured, (tag,), site.anchors)
    return ranges, Track(time, codes, position, (tag,))


def walk(seconds=30, rate=10, size=1.0, phase=0.0, **options):
    time = np.arange(int(seconds * rate)) / rate
    return measure(time, laps(time, size, phase), **options)


def crowd(tags, seconds=10):
    """Several tags' walks, in order of time."""
    walks = [walk(seconds, phase=n, seed=n, tag=f"T{n}") for n in range(tags)]
    ranges, truth = Ranges.concatenate([w[0] for w in walks]), Track.concatenate([w[1] for w in walks])
    return ranges.take(np.argsort(ranges.time, kind="stable")), truth


def plus(ranges, error):
    return replace(ranges, range=ranges.range + error)


def misses(fixes, truth):
    """(n,) horizontal errors."""
    return np.hypot(*(fixes.position - positions_at(truth, fixes.time, fixes.tag, fixes.tags))[:, :2].T)


def save(folder, ranges, truth, site=HALL, name="run"):
    """Write the three tables, and return their paths: ranges, truth and anchors."""
    paths = folder / f"{name}.csv", folder / f"{name}.truth.csv", folder / "anchors.csv"
    write_ranges(paths[0], ranges)
    write_truth(paths[1], truth)
    write_anchors(paths[2], site)
    return paths


def assert_same(fixes, others, tolerance=0.0):
    assert np.array_equal(np.array(fixes.tags)[fixes.tag], np.array(others.tags)[others.tag])
    for name in ("time", "position", "velocity", "covariance", "anchors", "status"):
        np.testing.assert_allclose(getattr(fixes, name), getattr(others, name), rtol=0, atol=tolerance, err_msg=name)
