"""What the anchors' arrangement leaves open: which side of their plane, or line, a tag is on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Site
from firstpath.statespace.plane import PLANE

Side = Literal["above", "below"] | None
Inside = Sequence[float] | None  # x, y and perhaps z of a point on the tags' side of a line or plane of anchors

FLAT = 0.12  # m RMS off one plane or line, under which ranges tell its sides apart only slowly, if at all
FLAT_IN_2D = 0.03  # m RMS off one line, under which they never do
THIN = 0.05  # thickness over length, under which the layout is reported
UNDER_FLOOR = 0.3  # m by which a fix may lie below its floor
HEAD_HEIGHT = 1.5  # m; tags are taken to be below a plane of anchors that is higher than this

# The plane that a tag keeps above, perhaps only by assumption; and the one that it is more usually above.
HALF_SPACE = np.dtype([*PLANE.descr, ("usual", PLANE), ("assumed", "?")], align=True)


@dataclass(frozen=True, eq=False)
class Layout:
    """A site prepared for the estimators."""

    origin: Array  # (3,) m; estimators work near zero, so that UTM coordinates cost no precision
    anchors: Array  # (anchors, 3) m from the origin
    storeys: Array  # (anchors, 5) m: the same, then the slabs under and over each one; infinite where there is none
    floors: Mapping[str, float]  # levels in m, lowest first
    sides: Array  # (2,) HALF_SPACE: for tags of known height, then for tags in 3D
    warnings: tuple[tuple[str, ...], tuple[str, ...]]  # in the same order
    side: Side = None  # as the user gave it


def lay_out(site: Site, side: Side = None, origin: Array | None = None, inside: Inside = None) -> Layout:
    """Work out the half-spaces and what to tell the user about them."""
    if side not in (None, "above", "below"):
        raise FirstpathError(f"the side must be 'above' or 'below', not {side!r}")
    positions = np.asarray(site.positions, dtype=np.float64)
    if origin is None:
        origin = np.append(positions[0, :2], 0.0) if len(positions) else np.zeros(3)
    anchors = np.ascontiguousarray(positions - origin)
    levels = np.array([*(site.floors.values() or [0.0]), np.inf])
    floor = floor_indices(levels[:-1], anchors[:, 2])
    storeys = np.column_stack([anchors, levels[floor], levels[floor + 1]])
    storeys[:, 3] = np.where(floor > 0, storeys[:, 3], -np.inf)
    point = None if inside is None else _point(inside) - origin
    if len(anchors) < 3:
        return Layout(origin, anchors, storeys, site.floors, np.zeros(2, HALF_SPACE), ((), ()), side)
    (planar, in_line), (spatial, in_plane) = _beside_line(anchors, point), _beside_plane(anchors, point, side)
    return Layout(
        origin, anchors, storeys, site.floors, np.array([planar, spatial]), (in_line, in_line + in_plane), side
    )


def floor_indices(levels: Array, z: Array) -> Array:
    """Which floor each z is on. One below them all is on the lowest."""
    return np.maximum(np.searchsorted(levels, z, "right") - 1, 0)


def _point(inside: Sequence[float]) -> Array:
    """(3,) m, with NaN for a z that was left out."""
    try:
        point = np.asarray_chkfinite(inside, np.float64)
    except (TypeError, ValueError):
        point = np.empty(0)
    if point.shape not in ((2,), (3,)):
        raise FirstpathError("the point inside must be x and y in metres, and perhaps z, such as --inside 4,2.5")
    return np.append(point, np.nan)[:3]


def _half_space(normal: Array, centre: Array, kept: bool, assumed: bool = False, usual: bool = False) -> Array:
    plane = (normal, normal @ centre)
    return np.array((*(plane if kept else (0, 0)), plane if usual else (0, 0), assumed), HALF_SPACE)


def _towards(point: Array, normal: Array, centre: Array, thickness: float) -> Array:
    """The normal, turned to the point's side."""
    height = np.nansum((point - centre) * normal)
    if abs(height) <= max(thickness, FLAT_IN_2D):
        raise FirstpathError("--inside lies on the anchors' own line or plane: give a point further to the tags' side")
    return normal * np.sign(height)


def _beside_line(anchors: Array, point: Array | None) -> tuple[Array, tuple[str, ...]]:
    (thickness, length), normal = _thinnest(anchors[:, :2])
    centre, exact = anchors.mean(axis=0), bool(thickness < FLAT_IN_2D)
    if thickness > THIN * length and not exact:
        return _half_space(normal, centre, False), ()
    if point is not None:
        return _half_space(_towards(point, normal, centre, thickness), centre, True), ()
    warning = "the anchors are almost in a line, so a position and its mirror image across it fit alike (see --inside)"
    return _half_space(normal, centre, exact, assumed=exact), (warning,)


def _beside_plane(anchors: Array, point: Array | None, side: Side) -> tuple[Array, tuple[str, ...]]:
    (thickness, _, length), normal = _thinnest(anchors)
    centre, flat, level = anchors.mean(axis=0), bool(thickness < FLAT), abs(normal[2]) > 0.7
    if point is not None and not (level and (side or np.isnan(point[2]))) and (flat or thickness <= THIN * length):
        return _half_space(_towards(point, normal, centre, thickness), centre, True), ()
    if not level:
        warning = "the anchors are in one upright plane, so a position and its mirror image fit alike (see --inside)"
        return _half_space(normal, centre, flat, assumed=flat), (warning,) * flat
    chosen = side or ("below" if centre[2] > HEAD_HEIGHT else "above")
    assumed = flat and side is None
    warning = f"the anchors are in one plane; tags are taken to be {chosen} it (see --side and --height)"
    normal = normal if chosen == "above" else -normal
    return _half_space(normal, centre, flat or bool(side), assumed, thickness <= THIN * length), (warning,) * assumed


def _thinnest(points: Array) -> tuple[Array, Array]:
    """RMS extents along the principal axes, least first, and the least's axis with its largest part positive."""
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    normal = np.zeros(3)
    normal[: points.shape[1]] = axes[:, 0]
    return np.sqrt(np.abs(variances)), normal * np.sign(normal[np.argmax(np.abs(normal))])
