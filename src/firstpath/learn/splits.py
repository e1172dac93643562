"""Holding data out honestly. Neighbouring packets are near copies, so they are never split at random."""

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array
from firstpath.learn.data import TrainingData

FOLDS = 4
LINKS, STRETCHES = "links", "stretches of time"  # what a fold can hold out
STRETCH = 20.0  # s; folds take turns in stretches of at least this, where the data are long enough
STILL = 0.15  # m; a link whose distance spreads less than this does not move


def link_ids(data: TrainingData) -> Array:
    """(n,) a number for each run's tag and anchor."""
    ranges = data.ranges
    return (data.run * len(ranges.tags) + ranges.tag) * len(ranges.anchors) + ranges.anchor


def is_static(data: TrainingData) -> bool:
    """Whether the tags stand still."""
    distance = data.ranges.range if data.ranges.true_range is None else data.ranges.true_range
    links = [
        known for _, rows in group_rows(link_ids(data)) if len(known := distance[rows][np.isfinite(distance[rows])])
    ]
    spreads = [np.subtract(*np.percentile(values, [80, 20])) for values in links]
    return bool(np.average(np.less(spreads, STILL), weights=[len(values) for values in links]) > 0.6)


def assign_folds(data: TrainingData, seed: int = 0) -> tuple[Array, str]:
    """Each row's fold, from 0 to FOLDS - 1, and in words what a fold holds out.

    Moving tags are split into stretches of time, the same for all tags. Still ones are split by link: all of a
    tag's links together where there are enough tags, since those share a place.
    """
    known = np.isfinite(data.error) if data.ranges.true_range is not None else np.ones(len(data.ranges), bool)
    if not known.any():
        raise FirstpathError("no range has a true_range")
    if is_static(data):
        spots = data.run * len(data.ranges.tags) + data.ranges.tag
        units = spots if len(np.unique(spots[known])) >= FOLDS else link_ids(data)
        labelled = np.unique(units[known])
        if len(labelled) < FOLDS:
            raise FirstpathError(
                f"tags that stand still need at least {FOLDS} links to validate on, not {len(labelled)}"
            )
        order = np.random.default_rng(seed).permutation(len(labelled))
        return order[np.searchsorted(labelled, units).clip(max=len(labelled) - 1)] % FOLDS, LINKS
    times = data.ranges.time[known]
    turns = int(np.clip(np.minimum(np.diff(times), 1.0).sum() // (FOLDS * STRETCH), 1, 3))
    cuts = np.quantile(times, np.arange(1, FOLDS * turns) / (FOLDS * turns))
    return np.searchsorted(cuts, data.ranges.time) % FOLDS, STRETCHES
