from dataclasses import replace

import numpy as np
import pytest

from firstpath.core.types import Ranges, Site, Track
from firstpath.formats.write import write_anchors, write_ranges, write_truth
from firstpath.learn.data import load_runs
from firstpath.papers.architectures.train import train_architecture

ROOM = Site(tuple("ABCDE"), np.array([(0, 0, 2.5), (9, 0, 2.2), (9, 7, 2.6), (0, 7, 2.3), (4.5, 0, 2.4)], float))
HEIGHT = 1.1


def _walk(seed, rounds=700, radius=2.5, site=ROOM, tags=1, climb=0.0):
    """Laps of an ellipse at 10 Hz; every anchor reads 0.2 m long, with 5 cm of noise."""
    rng, count = np.random.default_rng(seed), len(site.anchors)
    time, tag = np.arange(rounds).repeat(tags) / 10, np.tile(np.arange(tags, dtype=np.int32), rounds)
    angle = 0.4 * time + seed + tag
    offsets = np.column_stack([1.2 * radius * np.cos(angle), radius * np.sin(angle), climb * np.sin(3 * angle)])
    position = site.positions[0] * (1, 1, 0) + (4.5, 3.5, HEIGHT) + offsets
    measured = np.linalg.norm(position[:, None] - site.positions, axis=2) + rng.normal(0.2, 0.05, (len(time), count))
    anchor, names = np.tile(np.arange(count, dtype=np.int32), len(time)), tuple(f"T{n}" for n in range(tags))
    ranges = Ranges(time.repeat(count), tag.repeat(count), anchor, measured.ravel(), names, site.anchors)
    return ranges, Track(time, tag, position, names)


def _with_cirs(ranges, seed):
    """Each range reads long by an amount that the height of a late echo gives away."""
    rng = np.random.default_rng(seed)
    delay = rng.uniform(0, 1, len(ranges))
    taps, first = np.arange(80), rng.uniform(8, 12, len(ranges))[:, None]
    cir = np.exp(-((taps - first - 1) ** 2) / 4) + 2 * delay[:, None] * np.exp(-((taps - first - 7) ** 2) / 8)
    return replace(
        ranges,
        range=ranges.range + delay,
        cir=(1000 * cir + rng.uniform(0, 20, cir.shape)).astype(np.float32),
        first_path=first[:, 0],
        rx_power=np.full(len(ranges), -80.0),
        fp_power=-82 - 10 * delay,
    )


@pytest.fixture(scope="session")
def room():
    return ROOM


@pytest.fixture(scope="session")
def walk():
    return _walk


@pytest.fixture(scope="session")
def with_cirs():
    return _with_cirs


@pytest.fixture(scope="session")
def data():
    ranges, truth = _walk(0)
    return load_runs([ranges], [truth], ROOM, HEIGHT)


@pytest.fixture(scope="session")
def geometric(data):
    return train_architecture("geometric-lstm", data, epochs=4).model


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    folder, (ranges, truth) = tmp_path_factory.mktemp("recording"), _walk(0)
    write_ranges(folder / "walk.ranges.csv", ranges)
    write_truth(folder / "walk.truth.csv", truth)
    write_anchors(folder / "anchors.csv", ROOM)
    return folder
