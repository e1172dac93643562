"""A walk cut into spots: moments whose ranges can be taken as from one position."""

from dataclasses import dataclass, replace

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.types import Array, Ranges

SHORT_SPOT, LONG_SPOT = 0.25, 1.0  # s; a spot ends after the first if an anchor answers again, else after the second
MAX_SPEED = 4.0  # m/s; fixes that move faster within a spot have jumped, and do not say how the tag moved
CELL = 0.5  # m

# One range: its anchor, and where the tag was relative to the spot.
SIGHTING = np.dtype([("anchor", "i8"), ("range", "f8"), ("lever", "f8", 3), ("weight", "f8")])


@dataclass(frozen=True, eq=False)
class Spots:
    """Moments of a walk, each with at most one range to each anchor."""

    bounds: Array  # (spots + 1,) into `sightings`
    sightings: Array  # (n,) SIGHTING
    position: Array  # (spots, 3) m
    height: Array  # (spots,) m, NaN where it must be estimated
    time: Array  # (spots,) s

    def __len__(self) -> int:
        return len(self.position)

    def owners(self) -> Array:
        """(n,) each sighting's spot."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    def keep(self, sightings: Array) -> "Spots":
        """With only these (n,) flagged sightings, and the spots that have any."""
        counts = np.bincount(self.owners()[sightings], minlength=len(self))
        bounds = np.concatenate([[0], np.cumsum(counts[counts > 0])])
        left = counts > 0
        return Spots(bounds, self.sightings[sightings], self.position[left], self.height[left], self.time[left])

    def redundancy(self) -> Array:
        """(spots,) ranges beyond those that a position needs."""
        return np.diff(self.bounds) - 2 - np.isnan(self.height)


def gather_spots(ranges: Ranges, positions: Array, heights: Array, limit: int) -> Spots:
    """Up to `limit` spots that have a range to spare, given each range's (n, 3) fix and (n,) known height or NaN."""
    order = np.lexsort((ranges.time, ranges.tag))
    time, anchor = ranges.time[order], ranges.anchor[order].astype(np.int64)
    spot = _number_spots(time, ranges.tag[order].astype(np.int64), anchor, len(ranges.anchors))
    starts = np.flatnonzero(np.diff(spot, prepend=-1))
    middle = (starts + np.append(starts, len(spot))[1:] - 1) // 2
    apart = np.abs(time - time[middle][spot])
    nearest = np.lexsort((apart, anchor, spot))
    rows = nearest[np.diff(spot[nearest] * len(ranges.anchors) + anchor[nearest], prepend=-1) != 0]
    lever = positions[order[rows]] - positions[order[middle]][spot[rows]]
    sightings = np.zeros(len(rows), SIGHTING)
    sightings["anchor"], sightings["range"], sightings["weight"] = anchor[rows], ranges.range[order[rows]], 1.0
    sightings["lever"] = np.where((np.linalg.norm(lever, axis=1) <= MAX_SPEED * apart[rows])[:, None], lever, 0.0)
    bounds = np.searchsorted(spot[rows], np.arange(len(starts) + 1))
    spots = Spots(bounds, sightings, positions[order[middle]], heights[order[middle]], time[middle])
    useful = np.flatnonzero(spots.redundancy() > 0)
    chosen = useful if len(useful) <= limit else np.random.default_rng(0).choice(useful, limit, replace=False)
    return spots.keep(np.isin(spots.owners(), chosen))


@compiled
def _number_spots(time: Array, tag: Array, anchor: Array, anchor_count: int) -> Array:
    spot, heard_in = np.empty(len(time), np.int64), np.full(anchor_count, -1)
    current, first = -1, 0
    for row in range(len(time)):
        allowed = SHORT_SPOT if heard_in[anchor[row]] == current else LONG_SPOT
        if row == 0 or tag[row] != tag[first] or time[row] - time[first] > allowed:
            current, first = current + 1, row
        spot[row] = heard_in[anchor[row]] = current
    return spot


def crowding(positions: Array) -> Array:
    """(n,) how many of the (n, 3) positions share each one's cell. Errors repeat within a cell, so it counts once."""
    _, cell, counts = np.unique(np.floor(positions / CELL), axis=0, return_inverse=True, return_counts=True)
    return counts[cell]


def weigh(spots: Spots) -> Spots:
    """Give every cell that was visited the same weight, however long the tag stayed."""
    sightings = spots.sightings.copy()
    sightings["weight"] = 1 / crowding(spots.position)[spots.owners()]
    return replace(spots, sightings=sightings)


def spots_at(positions: Array, anchor: Array, ranges: Array, weights: Array | float, heights: Array) -> Spots:
    """Spots at (n, 3) positions that each have k ranges, given as arrays that broadcast to (n, k)."""
    sightings = np.zeros((len(positions), np.shape(anchor)[-1]), SIGHTING)
    sightings["anchor"], sightings["range"], sightings["weight"] = anchor, ranges, weights
    bounds = np.arange(len(positions) + 1) * sightings.shape[1]
    return Spots(bounds, sightings.ravel(), positions, heights, np.zeros(len(positions)))
