"""What the anchors' arrangement leaves open: which side of their plane, or line, a tag is on."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Site

Side = Literal["above", "below"] | None

FLAT_IN_3D = 0.12  # m RMS off one plane, under which ranges cannot tell its sides apart
FLAT_IN_2D = 0.03  # m RMS off one line
THIN = 0.05  # thickness over length, under which the layout is reported
HEAD_HEIGHT = 1.5  # m; tags are taken to be below a plane of anchors that is higher than this

# The half-space that a tag keeps to: normal . position >= level. A zero normal allows every position.
HALF_SPACE = np.dtype([("normal", "f8", 3), ("level", "f8"), ("assumed", "?")], align=True)


@dataclass(frozen=True, eq=False)
class Layout:
    """A site prepared for the estimators."""

    side: Side  # as the user gave it
    origin: Array  # (3,) m; estimators work near zero, so that UTM coordinates cost no precision
    anchors: Array  # (anchors, 3) m from the origin
    sides: Array  # (2,) HALF_SPACE: for tags of known height, then for tags in 3D
    warnings: tuple[tuple[str, ...], tuple[str, ...]]  # in the same order


def lay_out(site: Site, side: Side = None, origin: Array | None = None) -> Layout:
    """Work out the half-spaces and what to tell the user about them."""
    if side not in (None, "above", "below"):
        raise FirstpathError(f"the side must be 'above' or 'below', not {side!r}")
    positions = np.asarray(site.positions, dtype=np.float64)
    if origin is None:
        origin = np.append(positions[0, :2], 0.0) if len(positions) else np.zeros(3)
    anchors = np.ascontiguousarray(positions - origin)
    sides = np.zeros(2, HALF_SPACE)
    if len(anchors) < 3:
        return Layout(side, origin, anchors, sides, ((), ()))
    centre = anchors.mean(axis=0)
    planar, spatial = [], []
    spread, normal = _thinnest(anchors[:, :2])
    if spread[0] <= THIN * spread[1]:
        planar.append("the anchors are almost in a line, so a position and its mirror image across it fit alike")
    if spread[0] < FLAT_IN_2D:
        sides[0] = (normal, normal @ centre, True)
    spread, normal = _thinnest(anchors)
    level = abs(normal[2]) > 0.7
    if level and (side or spread[0] < FLAT_IN_3D):
        chosen = side or ("below" if centre[2] > HEAD_HEIGHT else "above")
        normal = normal if chosen == "above" else -normal
        sides[1] = (normal, normal @ centre, side is None)
        if side is None:
            spatial.append(f"the anchors are in one plane; tags are taken to be {chosen} it (see --side and --height)")
    elif spread[0] < FLAT_IN_3D:
        sides[1] = (normal, normal @ centre, True)
        spatial.append("the anchors are in one upright plane, so a position and its mirror image fit alike")
    return Layout(side, origin, anchors, sides, (tuple(planar), tuple(planar + spatial)))


def _thinnest(points: Array) -> tuple[Array, Array]:
    """RMS extents along the principal axes, least first, and the least's axis with its largest part positive."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    normal = np.zeros(3)
    normal[: points.shape[1]] = axes[:, 0]
    return np.sqrt(np.abs(variances)), normal * np.sign(normal[np.argmax(np.abs(normal))])
