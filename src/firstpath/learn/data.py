"""Recordings, with whatever truth there is, as one table to learn from."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import STILL_WITHIN, group_rows, positions_at, tag_heights
from firstpath.core.types import Array, Height, Ranges, Site, Track
from firstpath.estimate.layout import Side
from firstpath.estimate.rounds import round_bounds
from firstpath.formats.read import read_ranges, read_truth
from firstpath.pipeline.locate import locate, site_of
from firstpath.pipeline.methods import usual_height
from firstpath.pipeline.rounds import prepare

RUN_GAP = 120.0  # s put between runs, so that no state carries from one to the next
NEAR_LAG = 2.0  # s; a larger clock offset needs strong evidence
LAG_SAMPLE = 1500  # ranges
MISMATCH = 2.0  # m; truth that leaves a larger typical error is not of these ranges


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Runs laid end to end in time. The ranges are prepared as for `locate`, and hold `true_range` where known."""

    ranges: Ranges
    site: Site | None  # None when there is only a `true_range` column
    position: Array  # (n, 3) m, the tag's true position; NaN where unknown
    run: Array  # (n,) which recording each row is from
    height: Height = None
    side: Side = None
    clock_offsets: tuple[float, ...] = ()  # s that were added to each run's truth times
    skipped: Counter[str] = field(default_factory=Counter)

    @property
    def error(self) -> Array:
        """(n,) m, measured minus true; NaN where unknown."""
        true = self.ranges.true_range
        return np.full(len(self.ranges), np.nan) if true is None else self.ranges.range - true


def load_runs(
    ranges: Sequence[Any],
    truths: Sequence[Any] = (),
    anchors: Any = None,
    height: Height = None,
    side: Side = None,
    **reading: Any,
) -> TrainingData:
    """Read runs from paths or anything else that the readers take. `reading` goes to `read_ranges`.

    There is a truth table per run, or one for all, or none.
    """
    if len(truths) not in (0, 1, len(ranges)):
        raise FirstpathError(f"there are {len(ranges)} ranges files but {len(truths)} truth files: give one for each")
    recordings = [read_ranges(source, **reading) for source in ranges]
    skipped: Counter[str] = Counter()
    tracks = [read_truth(source, skipped) for source in truths] * (len(ranges) if len(truths) == 1 else 1)
    labelled = all(recording.ranges.true_range is not None for recording in recordings)
    siteless = anchors is None and recordings[0].site is None and labelled and not tracks
    site = None if siteless else site_of(recordings[0], anchors)
    height = usual_height(site, height) if site else height
    parts, positions, offsets, end = [], [], [], 0.0
    for index, recording in enumerate(recordings):
        part, dropped = prepare(recording.ranges, site)
        skipped += recording.skipped + dropped
        if not len(part):
            raise FirstpathError(f"ranges file {index + 1} has no usable ranges")
        position, offset = np.full((len(part), 3), np.nan), 0.0
        if site and tracks:
            part, position, offset = _label(part, site, tracks[index], height, side)
        shift = end + RUN_GAP - part.time[0] if index else 0.0
        parts.append(replace(part, time=part.time + shift))
        positions.append(position)
        offsets.append(offset)
        end = parts[-1].time[-1]
    joined, run = Ranges.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    order = np.lexsort((joined.tag, joined.time))
    position = np.concatenate(positions)[order]
    return TrainingData(joined.take(order), site, position, run[order], height, side, tuple(offsets), skipped)


def _label(ranges: Ranges, site: Site, truth: Track, height: Height, side: Side) -> tuple[Ranges, Array, float]:
    """Each range's true position and distance, and the clock offset that was needed."""
    z = tag_heights(height, ranges.tags)[ranges.tag]
    if np.isnan(z).any() and np.isnan(truth.position[:, 2]).any():
        fixes = locate(ranges, site, height=height, side=side, model="prior").fixes
        z = np.repeat(fixes.position[:, 2], np.diff(round_bounds(ranges)))

    def where(rows: Array, offset: float) -> Array:
        position = positions_at(truth, ranges.time[rows] - offset, ranges.tag[rows], ranges.tags)
        position[:, 2] = np.where(np.isnan(z[rows]), position[:, 2], z[rows])
        return position

    sample = np.unique(np.random.default_rng(0).integers(len(ranges), size=LAG_SAMPLE))
    inner = np.isfinite(where(sample, -NEAR_LAG)[:, 0] + where(sample, NEAR_LAG)[:, 0])
    sample = sample[inner] if inner.mean() > 0.5 else sample  # so that small offsets are compared on the same rows
    by_anchor = [rows for _, rows in group_rows(ranges.anchor[sample])]

    def scatter(offset: float) -> float:
        """How widely the errors spread about each anchor's offset, with rows that have no truth left out."""
        distance = np.linalg.norm(where(sample, offset) - site.positions[ranges.anchor[sample]], axis=1)
        error = ranges.range[sample] - distance
        known = [part for rows in by_anchor if len(part := error[rows][np.isfinite(error[rows])])]
        if sum(map(len, known)) < max(least_known, 1):
            return np.inf
        spread = np.concatenate([part - np.clip(np.median(part), -0.5, 0.5) for part in known])
        return float(np.mean(np.log(0.05**2 + spread**2)) / 2)

    covered = min(np.ptp(truth.time) / max(np.ptp(ranges.time), 1e-9), 1.0)
    least_known = 0.3 * covered * len(sample)
    moves = any(np.ptp(truth.position[rows, :2], axis=0).max() > STILL_WITHIN for _, rows in group_rows(truth.tag))
    offset = _clock_offset(scatter, ranges.time, truth.time) if moves else 0.0
    position = where(np.arange(len(ranges)), offset)
    true_range = np.linalg.norm(position - site.positions[ranges.anchor], axis=1)
    if np.isnan(true_range).all():
        raise FirstpathError("the truth covers none of the ranges: check that their tag ids and times agree")
    if (typical := np.nanmedian(np.abs(ranges.range - true_range))) > MISMATCH:
        raise FirstpathError(
            f"the truth is {typical:.1f} m from what the ranges say: check that it is of this run, "
            "in metres, and in the anchors' frame"
        )
    return replace(ranges, true_range=true_range), position, offset


def _clock_offset(scatter: Callable[[float], float], times: Array, truth_times: Array) -> float:
    """What to add to the truth's times. `scatter` gives the log of the errors' spread for an offset."""

    def best(candidates: Array) -> float:
        offset = float(min(candidates, key=scatter))
        for step in (0.1, 0.02, 0.004):
            offset = float(min(offset + step * np.arange(-4, 5), key=scatter))
        return offset

    steps = np.arange(-NEAR_LAG, NEAR_LAG + 0.1, 0.25)
    near = best(steps)
    offset = near if scatter(near) < scatter(0.0) - 0.005 else 0.0
    if scatter(offset) > np.log(0.15):  # too wide to be range errors alone, so perhaps the clocks are far apart
        aligned = (times[0] - truth_times.min(), times[-1] - truth_times.max())
        hours = 1800 * np.round(aligned[0] / 1800)  # time zones
        far = best(np.concatenate([hours + steps, *(start + np.arange(-60, 60, 0.5) for start in (0, *aligned))]))
        offset = far if scatter(far) < scatter(offset) - 0.3 else offset
    return round(offset, 3)
