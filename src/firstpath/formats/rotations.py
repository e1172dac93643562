"""Quaternions (x, y, z, w) from and to the angles of Rz(yaw) Ry(pitch) Rx(roll), without loading SciPy."""

import numpy as np

from firstpath.core.types import Array, Fixes


def angles_of(quaternions: Array) -> dict[str, Array]:
    """(n,) yaw, roll and pitch in radians, of (n, 4) quaternions of any length.

    Formats that need an orientation hold the identity, or zeros, when there is none. Those give NaN.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        x, y, z, w = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    if not np.nan_to_num(quaternions[:, :3]).any():
        w = w * np.nan
    return {
        "yaw": np.arctan2(2 * (x * y + z * w), 1 - 2 * (y * y + z * z)),
        "roll": np.arctan2(2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
        "pitch": np.arcsin(np.clip(2 * (y * w - x * z), -1, 1)),
    }


def quaternions_of(fixes: Fixes) -> Array:
    """(n, 4). An angle that is not known counts as 0."""
    angles = [np.zeros(len(fixes)) if angle is None else angle for angle in (fixes.yaw, fixes.pitch, fixes.roll)]
    halves = np.nan_to_num(angles) / 2
    (cy, cp, cr), (sy, sp, sr) = np.cos(halves), np.sin(halves)
    return np.column_stack(
        [
            cy * cp * sr - sy * sp * cr,
            cy * sp * cr + sy * cp * sr,
            sy * cp * cr - cy * sp * sr,
            cy * cp * cr + sy * sp * sr,
        ]
    )
