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
    if not len(track):
        return np.full((len(time), 3), np.nan)
    track, code = track.take(np.lexsort((track.time, track.tag))), in_track[tag]
    first, last = np.searchsorted(track.tag, code), np.searchsorted(track.tag, code, "right") - 1
    # Complex numbers sort by their real part first, so one search finds both the tag and the time.
    before = np.searchsorted(track.tag + 1j * track.time, code + 1j * time, "right") - 1
    before = np.minimum(np.maximum(before, first), last)
    after = np.minimum(before + 1, last)
    elapsed, gap = time - track.time[before], track.time[after] - track.time[before]
    step = np.where((elapsed > 0)[:, None], track.position[after] - track.position[before], 0.0)
    positions = track.position[before] + step * (elapsed / np.where(gap > 0, gap, 1.0))[:, None]
    in_hole = (gap > MAX_TRUTH_GAP) & (np.hypot(step[:, 0], step[:, 1]) > STILL_WITHIN)
    outside = (first < last) & ((elapsed < 0) | (time > track.time[last]))
    positions[(first > last) | in_hole | outside] = np.nan
    return positions


def tag_heights(height: Height, tags: tuple[str, ...]) -> Array:
    """Each tag's known height in metres, NaN where it must be estimated."""
    given = [height if height is None or np.isscalar(height) else height.get(tag) for tag in tags]  # type: ignore[union-attr]
    if any(value is not None and not np.isfinite(value) for value in given):
        raise FirstpathError("the height must be a number of metres")
    return np.array(given, dtype=np.float64)
