"""The record layouts that the compiled estimators read and write."""

import numpy as np

from firstpath.core.algebra import Record, Symmetric, Vector, lean
from firstpath.core.types import Array, Fixes, Status
from firstpath.estimate.layout import UNDER_FLOOR, Layout, floor_indices

OK, POOR, AMBIGUOUS, COASTING, LOST = (int(status) for status in Status)
NEEDED_ANCHORS = 3
POOR_RESIDUAL = 0.5  # m RMS

_FIX = [
    ("position", "f8", 3),
    ("velocity", "f8", 3),
    ("covariance", "f8", 4),
    ("residual", "f8"),
    ("anchors", "i4"),
    ("status", "u1"),
]
ANGLES = ("yaw", "yaw_sd", "roll", "pitch")
FIX = np.dtype(_FIX, align=True)
BODY_FIX = np.dtype([*((name, "f8") for name in ANGLES), *_FIX, ("sensor", "u1", 2)], align=True)
NO_SENSOR, SENSOR_USED, SENSOR_SILENT, SENSOR_SET_ASIDE = range(4)  # of the IMU, and of the wheels


@lean
def set_fix(fix: Record, position: Vector, velocity: Vector, covariance: Symmetric) -> None:
    for axis in range(3):
        fix.position[axis] = position[axis]
        fix.velocity[axis] = velocity[axis]
    fix.covariance[0], fix.covariance[1] = covariance[0], covariance[1]
    fix.covariance[2], fix.covariance[3] = covariance[3], covariance[5]


@lean
def set_lost(fix: Record) -> None:
    nowhere = (np.nan, np.nan, np.nan)
    set_fix(fix, nowhere, nowhere, nowhere + nowhere)
    fix.residual = np.nan
    fix.status = LOST


def to_fixes(records: Array, time: Array, tag: Array, tags: tuple[str, ...], layout: Layout) -> Fixes:
    """Fixes in the site's frame from (n,) FIX records around the layout's origin."""
    motion = records["position"] + layout.origin, records["velocity"], records["covariance"]
    optional = {name: records[name] for name in ANGLES} if records.dtype == BODY_FIX else {}
    if layout.floors:
        z, names = motion[0][:, 2], np.array([*layout.floors])
        floor = floor_indices(np.array([*layout.floors.values()]), z + UNDER_FLOOR)
        optional["floor"] = np.where(np.isnan(z), "", names[floor])
    return Fixes(time, tag, *motion, records["anchors"], records["residual"], records["status"], tags, **optional)
