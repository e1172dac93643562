"""Looking up known positions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import UNNAMED_TAG, Array, Bodies, Height, Track, index_ids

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


def antenna_offsets(mounts: Array, yaw: Array) -> Array:
    """(n, 3) m from level bodies' origins to their antennas, in the site's frame, given (n, 3) mounts or one."""
    level = (mounts[..., 0] + 1j * mounts[..., 1]) * np.exp(1j * yaw)
    return np.column_stack([level.real, level.imag, np.broadcast_to(mounts[..., 2], level.shape)])


def antenna_tracks(track: Track, tags: Sequence[str], bodies: Bodies) -> Track:
    """The track, with those of the tags that are on its bodies. A track with no tags is of the only body."""
    mounts = {tag: bodies[tag] for tag in tags if tag in bodies and tag not in set(track.tags) - {bodies[tag].body}}
    if track.tags == (UNNAMED_TAG,) and len(names := {mount.body for mount in mounts.values()}) == 1:
        track = replace(track, tags=(*names,))
    parts = [track.take(~np.isin(track.tags, [*mounts])[track.tag])]
    for tag, mount in mounts.items():
        if mount.body in track.tags:
            own = track.take(track.tag == track.tags.index(mount.body))
            if own.yaw is None and any(mount.at[:2]):
                raise FirstpathError(f"the truth of {mount.body} needs a yaw, to say where its tag {tag} is")
            offset = antenna_offsets(np.array(mount.at), 0 * own.time if own.yaw is None else own.yaw)
            parts.append(replace(own, tag=0 * own.tag, position=own.position + offset, tags=(tag,)))
    return Track.concatenate(parts)


def tag_heights(height: Height, tags: tuple[str, ...]) -> Array:
    """Each tag's known height in metres, NaN where it must be estimated."""
    given = [height if height is None or np.isscalar(height) else height.get(tag) for tag in tags]  # type: ignore[union-attr]
    if any(value is not None and not np.isfinite(value) for value in given):
        raise FirstpathError("the height must be a number of metres")
    return np.array(given, dtype=np.float64)


def heights_of(height: Height, tags: tuple[str, ...], bodies: Bodies | None) -> Array:
    """(tags,) m, NaN for 3D. That of a tag on a body is its origin's, and may be given under the body's name."""
    own = tag_heights(height, tags)
    if not bodies:
        return own
    return np.where(
        np.isnan(own), tag_heights(height, tuple(bodies[tag].body if tag in bodies else tag for tag in tags)), own
    )
