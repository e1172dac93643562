"""The runs of the study: the paper's simulated hall, with our choices where it is silent, and real recordings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG, Array, Ranges, Site, Track
from firstpath.formats.read import read_truth
from firstpath.papers.architectures.positions import is_level
from firstpath.papers.recordings import read_with_anchors, run_name, truth_beside
from firstpath.pipeline.rounds import prepare
from firstpath.simulate.waveform import measure_distances

ANCHORS = np.array([(5, 18), (18, 5), (18, 18), (0, 10), (10, 0)], dtype=float)  # the paper gives the first three
RECTANGLE = np.array([(0, 2), (15, 2), (15, 15), (0, 15)], dtype=float)
UNSEEN_PATH = np.array([(3, 4), (7, 12), (13, 13), (8, 8), (12, 5)], dtype=float)  # inside the rectangle
SAMPLES = 2582
TRAINING_SHARE = 0.75
SPEED = 1.2  # m/s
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


def load_run(path: Path) -> Run:
    """A recording with the anchors and truth beside it. Tags that stay level are given their mean height."""
    (ranges, site), truth_path = read_with_anchors(path), truth_beside(path)
    if site is None or truth_path is None:
        raise FirstpathError(f"{path} needs anchors.csv and {run_name(path)}.truth.csv in its folder")
    truth = read_truth(truth_path)
    heights = truth.position[:, 2] if site.has_heights else np.zeros(1)
    if np.isnan(heights).any():
        raise FirstpathError(f"{truth_path} needs a column z, since the anchors have heights")
    ranges = prepare(ranges, site)[0]
    if not len(ranges):
        raise FirstpathError(f"{path} has no usable ranges from the anchors in its folder")
    ranges = Ranges(ranges.time, ranges.tag, ranges.anchor, ranges.range, ranges.tags, ranges.anchors)
    return Run(site, ranges, truth, float(heights.mean()) if is_level(heights) else None)
