"""Looking up known positions."""

from collections.abc import Iterator

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG, Array, Height, Track, index_ids

MAX_TRUTH_GAP = 2.0  # s; a moving tag's position is not interpolated across a longer hole
STILL_WITHIN = 0.02  # m; rows this close on both sides of a hole mean that the tag stood still


def group_rows(codes: Array) -> Iterator[tuple[int, Array]]:
    """Yield each code with the indices of its rows, in their order."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        if len(rows):
            yield int(codes[rows[0]]), rows


def positions_at(track: Track, time: Array, tag: Array, tags: tuple[str, ...]) -> Array:
    """Interpolate a track at (n,) times of (n,) tags. Returns (n, 3), NaN where the track does not say.

    A tag with a single row is a surveyed spot and is there at all times.
    """
    lone = track.tags == (UNNAMED_TAG,) and len(tags) == 1
    in_track = np.zeros(1, np.int32) if lone else index_ids(tags, track.tags)
    known = dict(group_rows(track.tag))
    positions = np.full((len(time), 3), np.nan)
    for code, rows in group_rows(in_track[tag]):
        if code not in known:
            continue
        own = known[code][np.argsort(track.time[known[code]], kind="stable")]
        times, points, wanted = track.time[own], track.position[own], time[rows]
        values = np.column_stack([np.interp(wanted, times, axis) for axis in points.T])
        if len(own) > 1:
            steps = np.diff(times)
            moved = np.linalg.norm(np.diff(points[:, :2], axis=0), axis=1) > STILL_WITHIN
            hole = moved & (steps > MAX_TRUTH_GAP)
            step = np.clip(np.searchsorted(times, wanted) - 1, 0, len(steps) - 1)
            in_hole = hole[step] & (wanted > times[step]) & (wanted < times[step + 1])
            values[in_hole | (wanted < times[0]) | (wanted > times[-1])] = np.nan
        positions[rows] = values
    return positions


def tag_heights(height: Height, tags: tuple[str, ...]) -> Array:
    """Each tag's known height in metres, NaN where it must be estimated."""
    given = [height if height is None or np.isscalar(height) else height.get(tag) for tag in tags]  # type: ignore[union-attr]
    if any(value is not None and not np.isfinite(value) for value in given):
        raise FirstpathError("the height must be a number of metres")
    return np.array(given, dtype=np.float64)
