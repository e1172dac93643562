"""The routes that a site's tags keep to, as a prior on their fixes.

Vehicles and people retrace lanes, and much of what a position network gains is knowing them. Here each tag
carries the chance that it is on a known route. That chance falls within seconds when it leaves them, and its
fixes are then the tracker's own.
"""

import math
from dataclasses import dataclass

import numpy as np

from firstpath.core.algebra import compiled, lean
from firstpath.core.types import Array, Fixes

X, Y, VX, VY, WEIGHT = range(5)  # the points' columns
STRIP = 0.25  # m; points are sorted by strip of y, then by x
STRIP_SPAN = 2.0**21  # m; more than any site's extent in x
REACH = 14.0  # squared deviations within which points count
VAGUEST = 1.5**2  # m^2; a fix with more variance says too little of which route it is on
VELOCITY_SPREAD = 0.15  # m/s between passes
USUAL_CHANCE = 0.3  # that a tag is on a route
EVIDENCE_TIME, MEMORY_TIME = 0.7, 30.0  # s over which a fix's error changes, and over which a tag's habits do


@dataclass(frozen=True, eq=False)
class Routes:
    points: Array  # (n, 5): x and y in the site's frame in m, velocity in m/s, and weight in m^2
    width: float  # m, deviation of a pass from the route

    def start(self) -> "RouteRun":
        return RouteRun(self)


class RouteRun:
    def __init__(self, routes: Routes) -> None:
        self._origin, self._width = routes.points[0, :2], routes.width
        points = routes.points - np.append(self._origin, np.zeros(3))
        keys = np.floor(points[:, Y] / STRIP) * STRIP_SPAN + points[:, X]
        self._points, self._keys = points[np.argsort(keys)], np.sort(keys)
        self._tags = np.empty((0, 2))  # time of the last fix, and the chance of being on a route

    def forget(self, tag: int) -> None:
        self._tags[tag : tag + 1] = np.nan

    def revise(self, fixes: Fixes) -> None:
        """Change the positions and covariances in place. Each tag's fixes are in time order."""
        if (missing := len(fixes.tags) - len(self._tags)) > 0:
            self._tags = np.concatenate([self._tags, np.full((missing, 2), np.nan)])
        columns = (fixes.time, fixes.tag, fixes.position, fixes.velocity, fixes.covariance)
        _revise(*columns, self._origin, self._points, self._keys, self._width, self._tags)


@lean
def _gather(
    x: float, y: float, xx: float, xy: float, yy: float, velocity: Array, points: Array, keys: Array, moments: Array
) -> float:
    """How much likelier a position is on a route than merely in their neighbourhood.

    `moments` gets the mean step to the points, x and y, and its covariance, xx, xy and yy.
    """
    determinant, ratio, total = xx * yy - xy * xy, 0.0, 1e-30
    reach_x, reach_y = math.sqrt(REACH * xx), math.sqrt(REACH * yy)
    moments[:] = 0.0
    for strip in range(math.floor((y - reach_y) / STRIP), math.floor((y + reach_y) / STRIP) + 1):
        index = np.searchsorted(keys, strip * STRIP_SPAN + x - reach_x)
        while index < len(keys) and keys[index] <= strip * STRIP_SPAN + x + reach_x:
            point, index = points[index], index + 1
            dx, dy = point[X] - x, point[Y] - y
            square = (dx * dx * yy - 2 * dx * dy * xy + dy * dy * xx) / determinant
            if square < REACH:
                weight = point[WEIGHT] * math.exp(-square / 2)
                unlike = (point[VX] - velocity[0]) ** 2 + (point[VY] - velocity[1]) ** 2
                ratio, weight = ratio + weight, weight * (0.02 + math.exp(-unlike / (2 * VELOCITY_SPREAD**2)))
                total += weight
                for i, term in enumerate((dx, dy, dx * dx, dx * dy, dy * dy)):
                    moments[i] += weight * term
    dx, dy = moments[0] / total, moments[1] / total
    for i, square in enumerate((0.0, 0.0, dx * dx, dx * dy, dy * dy)):
        moments[i] = moments[i] / total - square
    return ratio / math.sqrt(determinant)


@compiled
def _revise(
    time: Array,
    tag: Array,
    position: Array,
    velocity: Array,
    covariance: Array,
    origin: Array,
    points: Array,
    keys: Array,
    width: float,
    tags: Array,
) -> None:
    moments, blur = np.empty(5), width**2
    for row in range(len(time)):
        own, state = covariance[row], tags[tag[row]]
        if not own[0] + own[2] < VAGUEST:
            continue
        xx, xy, yy = own[0] + blur, own[1], own[2] + blur
        x, y = position[row, 0] - origin[0], position[row, 1] - origin[1]
        ratio = _gather(x, y, xx, xy, yy, velocity[row], points, keys, moments)
        elapsed = time[row] - state[0]
        elapsed, chance = (elapsed, state[1]) if 0 <= elapsed < MEMORY_TIME else (MEMORY_TIME, USUAL_CHANCE)
        chance += (USUAL_CHANCE - chance) * elapsed / MEMORY_TIME
        odds = chance / (1.0 - chance + 1e-12) * (ratio + 0.05) ** min(elapsed / EVIDENCE_TIME, 1.0)
        state[0], state[1] = time[row], odds / (1.0 + odds)
        on = state[1] * ratio / (ratio + 0.1)

        # On a route, each point moves the fix by the gain G = C (C + blur)^-1 = I - blur (C + blur)^-1.
        scale = blur / (xx * yy - xy * xy)
        a, b, c = 1.0 - scale * yy, scale * xy, 1.0 - scale * xx
        mean_x, mean_y, sxx, sxy, syy = moments[0], moments[1], moments[2], moments[3], moments[4]
        dx, dy = a * mean_x + b * mean_y, b * mean_x + c * mean_y
        position[row, 0], position[row, 1] = position[row, 0] + on * dx, position[row, 1] + on * dy
        on_route = (
            blur * a + a * a * sxx + 2 * a * b * sxy + b * b * syy + (1.0 - on) * dx * dx,
            blur * b + a * b * sxx + (a * c + b * b) * sxy + b * c * syy + (1.0 - on) * dx * dy,
            blur * c + b * b * sxx + 2 * b * c * sxy + c * c * syy + (1.0 - on) * dy * dy,
        )
        for i in range(3):
            own[i] += on * (on_route[i] - own[i])
