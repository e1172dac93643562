"""Walls as arrays, and the paths that a pulse takes through, off and around them. Lengths are in metres."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array
from firstpath.site.schema import Wall

# Relative permittivity, loss in dB/m and usual thickness: round figures for 4 to 6.5 GHz.
MATERIALS = {
    "drywall": (2.2, 25.0, 0.10),
    "wood": (2.0, 50.0, 0.04),
    "glass": (6.3, 60.0, 0.01),
    "brick": (4.0, 45.0, 0.12),
    "concrete": (5.5, 70.0, 0.20),
    "shelving": (3.0, 70.0, 0.08),  # one face of a loaded rack
    "metal": (2500.0, 15_000.0, 0.002),
}
TOP, THICKNESS, PERMITTIVITY, LOSS, BOTTOM = range(4, 9)  # columns of a wall table, after x1, y1, x2, y2
GROUP, BOX = 9, 10  # how many rows from this one on form a group, and their box: its centre and half its size
_SMALL_GROUP = 12  # pieces that are not split further
_FEW_WALLS = 64  # pieces that are quicker to try one by one
_NEGLIGIBLE = 1e-6  # amplitude, 120 dB down, at which an indirect path is given up

REFLECTIONS = 10  # the strongest are followed
BENDS = 8  # paths around the edges of the walls in the way
PATHS = 3 + REFLECTIONS + BENDS  # after the direct path, the floor's echo and the ceiling's
_MOST_OBSTACLES = 24  # whose edges are tried, so that time stays linear in the walls
_SLAB_PERMITTIVITY = MATERIALS["concrete"][0]  # of floor and ceiling
_ROUGHNESS = 0.7  # share of a reflection's amplitude that stays mirror-like
_CLEARANCE = 0.02

# Without reference counts, which would cost more than these functions do.
_inner: Any = partial(cached_njit, _nrt=False, forceinline=True)


def wall_table(walls: Sequence[Wall], levels: Mapping[str, float] | None = None) -> Array:
    """One row of (pieces, 14) for each straight piece, in nested groups that a path may miss as a whole.

    `levels` are the floors', lowest first. Without them every wall stands at z = 0.
    """
    levels = levels or {}
    spans = dict(zip(levels, pairwise([*levels.values(), np.inf]), strict=True))
    rows, whole = [], (min(levels.values(), default=0.0), np.inf)
    for wall in walls:
        permittivity, loss, usual = MATERIALS[wall.material]
        level, above = spans.get(wall.floor or "", whole)
        top, bottom = level + wall.height if wall.height else above, level if level > whole[0] else -np.inf
        build = (top, wall.thickness or usual, permittivity, loss, bottom)
        rows += [(*start, *end, *build) for start, end in pairwise(wall.points) if start != end]
    table = np.pad(np.array(rows, dtype=np.float64).reshape(-1, GROUP), [(0, 0), (0, 5)])
    if len(table) > _FEW_WALLS:
        _group(table)
    return table


def _group(table: Array) -> None:
    """Reorder in place: the longest piece leads and holds the group's box, and the rest are split in two halves."""
    corners = table[:, :4].reshape(-1, 2)
    size, centre = np.ptp(corners, axis=0), (corners.min(axis=0) + corners.max(axis=0)) / 2
    if len(table) > _SMALL_GROUP:
        along = table[:, size.argmax()] + table[:, 2 + size.argmax()]
        along[np.hypot(*(table[:, 2:4] - table[:, :2]).T).argmax()] = -np.inf
        table[:] = table[np.argsort(along, kind="stable")]
        for half in np.array_split(table[1:], 2):
            _group(half)
    table[0, GROUP:] = len(table), *centre, *(size / 2 + _CLEARANCE)


@_inner
def _crossing(walls: Array, w: int, start: tuple, end: tuple) -> float:
    """How far along the way from `start` to `end` it meets wall `w`, as a share, or -1."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    x1, y1, x2, y2 = walls[w, 0] - start[0], walls[w, 1] - start[1], walls[w, 2] - start[0], walls[w, 3] - start[1]
    side1, side2 = dx * y1 - dy * x1, dx * y2 - dy * x2
    if (side1 > 0) == (side2 > 0):  # a joint that is hit exactly counts for one of its two pieces
        return -1.0
    share = (x1 * y2 - y1 * x2) / (side2 - side1)
    z = start[2] + share * (end[2] - start[2])
    return share if 1e-7 < share < 1 - 1e-7 and walls[w, BOTTOM] <= z < walls[w, TOP] else -1.0


@_inner
def _next_crossed(walls: Array, w: int, start: tuple, end: tuple) -> int:
    """The first wall from `w` on that the way from `start` to `end` meets, or else len(walls)."""
    dx, dy = (end[0] - start[0]) / 2, (end[1] - start[1]) / 2
    while w < len(walls):
        if walls[w, GROUP]:
            x, y = walls[w, BOX] - start[0] - dx, walls[w, BOX + 1] - start[1] - dy
            wide, deep = walls[w, BOX + 2], walls[w, BOX + 3]
            beside = abs(x * dy - y * dx) > wide * abs(dy) + deep * abs(dx)
            if beside or abs(x) > wide + abs(dx) or abs(y) > deep + abs(dy):
                w += int(walls[w, GROUP])
                continue
        if _crossing(walls, w, start, end) > 0:
            break
        w += 1
    return w


@cached_njit
def blocked(walls: Array, start: tuple, end: tuple) -> bool:
    """Whether a wall stands between two (x, y, z) points."""
    return _next_crossed(walls, 0, start, end) < len(walls)


@cached_njit
def distance(start: tuple, end: tuple) -> float:
    return np.sqrt((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2 + (end[2] - start[2]) ** 2)


@_inner
def dielectric(permittivity: float, loss: float, thickness: float, cosine: float) -> tuple[float, float]:
    """The amplitude left and the length added by a sheet: Fresnel's loss at both faces, and Snell's path inside."""
    inside = np.sqrt(permittivity - 1 + cosine**2)
    absorbed = loss * thickness * np.sqrt(permittivity) / inside
    return 4 * cosine * inside / (cosine + inside) ** 2 * 10 ** (-absorbed / 20), thickness * (inside - cosine)


@_inner
def _pierce(walls: Array, w: int, start: tuple, end: tuple) -> tuple[float, float]:
    """The amplitude left and the length added by wall `w`."""
    ex, ey = walls[w, 2] - walls[w, 0], walls[w, 3] - walls[w, 1]
    cosine = abs((end[0] - start[0]) * ey - (end[1] - start[1]) * ex) / np.hypot(ex, ey) / distance(start, end)
    return dielectric(walls[w, PERMITTIVITY], walls[w, LOSS], walls[w, THICKNESS], cosine)


@_inner
def knife_edge(direct: float, detour: float, wavelength: float) -> float:
    """A bent path's amplitude: 0.225 / v deep in the shadow, joined smoothly to the clear path at its border."""
    return 1 / (1 + 2 * np.sqrt(detour / wavelength) / 0.225) * direct / (direct + detour)


@_inner(forceinline=False)
def _through(walls: Array, start: tuple, end: tuple, least: float) -> tuple[float, float]:
    """The amplitude left and the length added by all walls on a straight leg. An amplitude below `least` is 0."""
    amplitude, extra, w = 1.0, 0.0, _next_crossed(walls, 0, start, end)
    while w < len(walls):
        left, added = _pierce(walls, w, start, end)
        amplitude *= left
        extra += added
        if amplitude < least:
            return 0.0, extra
        w = _next_crossed(walls, w + 1, start, end)
    return amplitude, extra


@cached_njit
def via(walls: Array, start: tuple, turn: tuple, end: tuple) -> tuple[float, float]:
    """The amplitude left and the length added by the walls on a path with one turn."""
    first = _through(walls, start, turn, _NEGLIGIBLE)
    if first[0] == 0:
        return first
    second = _through(walls, turn, end, _NEGLIGIBLE / first[0])
    return first[0] * second[0], first[1] + second[1]


@_inner
def _mirror(walls: Array, w: int, start: tuple, end: tuple) -> tuple[float, float, tuple]:
    """The signed strength, length and turning point of a wall's echo. The strength is 0 where there is none."""
    ex, ey = walls[w, 2] - walls[w, 0], walls[w, 3] - walls[w, 1]
    x1, y1, x2, y2 = start[0] - walls[w, 0], start[1] - walls[w, 1], end[0] - walls[w, 0], end[1] - walls[w, 1]
    off1, off2, along1, along2 = x1 * ey - y1 * ex, x2 * ey - y2 * ex, x1 * ex + y1 * ey, x2 * ex + y2 * ey
    # Most walls are ruled out before any root or division: all four are still times the wall's width.
    if off1 * off2 <= 0 or not 0 < along1 * abs(off2) + along2 * abs(off1) < (ex * ex + ey * ey) * abs(off1 + off2):
        return 0.0, 1.0, start
    width = np.sqrt(ex * ex + ey * ey)
    ex, ey, off1, off2, along1, along2 = (
        ex / width,
        ey / width,
        off1 / width,
        off2 / width,
        along1 / width,
        along2 / width,
    )
    if min(abs(off1), abs(off2)) < _CLEARANCE:
        return 0.0, 1.0, start
    share = off1 / (off1 + off2)
    along, z = along1 + share * (along2 - along1), start[2] + share * (end[2] - start[2])
    margin = min(along, width - along, walls[w, TOP] - z, z - walls[w, BOTTOM])
    if margin <= 0:
        return 0.0, 1.0, start
    length = np.sqrt((off1 + off2) ** 2 + (along2 - along1) ** 2 + (end[2] - start[2]) ** 2)
    cosine = abs(off1 + off2) / length
    inside = np.sqrt(walls[w, PERMITTIVITY] - 1 + cosine**2)
    strength = _ROUGHNESS * (cosine - inside) / (cosine + inside) * min(1.0, margin / 0.4)  # fades towards an edge
    return strength, length, (walls[w, 0] + along * ex, walls[w, 1] + along * ey, z)


@cached_njit
def _edge(walls: Array, w: int, which: int, share: float, start: tuple, end: tuple) -> tuple[tuple, tuple]:
    """A wall's first end, second end or top, and a point just clear of it."""
    z = start[2] + share * (end[2] - start[2])
    if which == 2:
        x, y = start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])
        return (x, y, walls[w, TOP]), (x, y, walls[w, TOP] + _CLEARANCE)
    x, y = walls[w, 2 * which], walls[w, 2 * which + 1]
    ex, ey = x - walls[w, 2 - 2 * which], y - walls[w, 3 - 2 * which]
    step = _CLEARANCE / np.hypot(ex, ey)
    return (x, y, z), (x + step * ex, y + step * ey, z)


@cached_njit
def trace(walls: Array, starts: Array, ends: Array, surfaces: Array, wavelength: float) -> tuple[Array, Array]:
    """Trace (n, 3) starts to (n, 3) ends. Returns each path's (n, PATHS) extra length and signed amplitude.

    Both are relative to a clear direct path. Path 0 is the direct one; one that does not exist has amplitude 0.
    `surfaces` holds the z of each floor and then of the ceiling. The nearest under and over both ends give echoes.
    """
    extra, amplitude = np.zeros((len(starts), PATHS)), np.zeros((len(starts), PATHS))
    strongest, mirrors = np.zeros(REFLECTIONS), np.zeros(REFLECTIONS, np.int64)
    for row in range(len(starts)):
        start, end = (starts[row, 0], starts[row, 1], starts[row, 2]), (ends[row, 0], ends[row, 1], ends[row, 2])
        direct = distance(start, end)
        amplitude[row, 0], extra[row, 0] = _through(walls, start, end, 0.0)
        under, over = 0, len(surfaces) - 1
        for surface in range(1, len(surfaces) - 1):
            if surfaces[surface] <= min(start[2], end[2]):
                under = surface
            elif surfaces[surface] > max(start[2], end[2]):
                over = min(over, surface)
        ceiling = surfaces[over]

        for path in (1, 2):
            level = surfaces[under] if path == 1 else ceiling
            drop1, drop2 = abs(start[2] - level), abs(end[2] - level)
            if np.isfinite(level) and min(drop1, drop2) > _CLEARANCE:
                share = drop1 / (drop1 + drop2)
                turn = (start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1]), level)
                length = distance(start, turn) + distance(turn, end)
                cosine = (drop1 + drop2) / length
                inside = np.sqrt(_SLAB_PERMITTIVITY - 1 + cosine**2)
                upright = (_SLAB_PERMITTIVITY * cosine - inside) / (_SLAB_PERMITTIVITY * cosine + inside)
                left, added = via(walls, start, turn, end)
                amplitude[row, path] = _ROUGHNESS * upright * left * direct / length
                extra[row, path] = length + added - direct

        strongest[:] = 0
        weakest = 0
        for w in range(len(walls)):
            strength, length, _ = _mirror(walls, w, start, end)
            if abs(strength) > strongest[weakest] * length:
                strongest[weakest], mirrors[weakest] = abs(strength) / length, w
                for slot in range(REFLECTIONS):
                    if strongest[slot] < strongest[weakest]:
                        weakest = slot
        for slot in range(REFLECTIONS):
            if strongest[slot] > 0:
                strength, length, turn = _mirror(walls, mirrors[slot], start, end)
                left, added = via(walls, start, turn, end)
                amplitude[row, 3 + slot] = strength * left * direct / length
                extra[row, 3 + slot] = length + added - direct

        if extra[row, 0] > 0:
            _bend(walls, start, end, ceiling, wavelength, extra[row, -BENDS:], amplitude[row, -BENDS:])
    return extra, amplitude


@cached_njit
def _bend(
    walls: Array, start: tuple, end: tuple, ceiling: float, wavelength: float, extra: Array, amplitude: Array
) -> None:
    """Fill in the strongest knife-edge paths around the walls that block the direct one."""
    direct, weakest, w = distance(start, end), 0, -1
    detours = np.full(BENDS, -1.0)
    for _ in range(_MOST_OBSTACLES):
        w = _next_crossed(walls, w + 1, start, end)
        if w == len(walls):
            break
        share = _crossing(walls, w, start, end)
        stopped = 1 - _pierce(walls, w, start, end)[0]
        for which in range(3 if walls[w, TOP] < ceiling else 2):
            edge, clear = _edge(walls, w, which, share, start, end)
            detour = max(distance(start, edge) + distance(edge, end) - direct, 0.0)
            strength = stopped * knife_edge(direct, detour, wavelength)
            if strength <= amplitude[weakest]:
                continue
            left, added = via(walls, start, clear, end)
            slot = weakest
            for other in range(BENDS):
                if detours[other] == detour:  # two walls share this corner
                    slot = other
            if strength * left > amplitude[slot]:
                amplitude[slot], extra[slot], detours[slot] = strength * left, detour + added, detour
                for other in range(BENDS):
                    if amplitude[other] < amplitude[weakest]:
                        weakest = other
