"""The paper's simulated hall, with our choices where it is silent."""

from dataclasses import dataclass

import numpy as np

from firstpath.core.types import UNNAMED_TAG, Array, Ranges, Site, Track
from firstpath.simulate.waveform import measure_distances

ANCHORS = np.array([(5, 18), (18, 5), (18, 18), (0, 10), (10, 0)], dtype=float)  # the paper gives the first three
RECTANGLE = np.array([(0, 2), (15, 2), (15, 15), (0, 15)], dtype=float)
UNSEEN_PATH = np.array([(3, 4), (7, 12), (13, 13), (8, 8), (12, 5)], dtype=float)  # inside the rectangle
SAMPLES = 2582
TRAINING_SHARE = 0.75
SPEED = 1.2  # m/s; a lap is then no whole number of samples, so that no test point repeats a recent training point
RATE = 10.0  # Hz


@dataclass(frozen=True, eq=False)
class Run:
    """A recording with its truth."""

    site: Site
    ranges: Ranges  # indexed by the site, each tag's in time order
    truth: Track
    height: float | None = None


def walk(corners: Array, samples: int) -> Array:
    """(samples, 2) positions on laps of a polygon at constant speed."""
    closed = np.vstack([corners, corners[:1]])
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1)))
    covered = np.arange(samples) * SPEED / RATE % along[-1]
    return np.column_stack([np.interp(covered, along, axis) for axis in closed.T])


def simulate_walk(corners: Array, samples: int, anchors: int, seed: int) -> Run:
    """Range the first `anchors` anchors with the radio of table 1. An anchor's ranges do not depend on their number."""
    path, time = walk(corners, samples), np.arange(samples) / RATE
    measured = [
        measure_distances(np.linalg.norm(path - anchor, axis=1), np.random.default_rng([seed, len(corners), index]))
        for index, anchor in enumerate(ANCHORS[:anchors])
    ]
    site = Site(tuple(f"A{index + 1}" for index in range(anchors)), _on_floor(ANCHORS[:anchors]), has_heights=False)
    tag, anchor = np.zeros(samples * anchors, np.int32), np.tile(np.arange(anchors, dtype=np.int32), samples)
    ranges = Ranges(time.repeat(anchors), tag, anchor, np.column_stack(measured).ravel(), (UNNAMED_TAG,), site.anchors)
    return Run(site, ranges, Track(time, tag[:samples], _on_floor(path), (UNNAMED_TAG,)))


def _on_floor(points: Array) -> Array:
    return np.pad(points, ((0, 0), (0, 1)))
