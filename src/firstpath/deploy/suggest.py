"""Choosing where on the walls to mount more anchors."""

import numpy as np

from firstpath.core.types import Array
from firstpath.deploy.bound import accuracy, information, sights
from firstpath.deploy.storey import Storey

CELLS, PLACES = 600, 240
SHORTLIST = 12  # candidates at each height that are also checked for mirror positions
VAGUE = 10.0  # m, the error with no ranges, so that the first anchors count for something
APART = 0.5  # m between two anchors


def suggest_mounts(
    floor: Storey, anchors: Array, count: int, heights: tuple[float, ...], wanted: float, axes: int
) -> Array:
    """(count, 3) places, or as many as there is room for, that add most to the (anchors, 3).

    Each is the best next one; then each in turn is taken down and put in the best place given the others.
    """
    few = count <= 12
    listed = SHORTLIST if few else SHORTLIST // 4
    points = floor.grid(max(CELLS, 10 * count))[1]
    places = np.array([(x, y, z) for z in heights for x, y in floor.mounts(max(PLACES, 4 * count), z)])
    offered = np.broadcast_to(places, (len(points), *places.shape))
    precisions, directions = floor.precisions(points, offered), _gradients(floor, points, offered, axes)
    present, heard = floor.links(points, anchors)
    unknowns = axes + floor.tdoa
    known = information(_gradients(floor, points, present, axes), heard) + np.eye(unknowns) / VAGUE**2

    def best_beside(chosen: list[int]) -> int | None:
        covariance = np.linalg.inv(known + information(directions[:, chosen], precisions[:, chosen]))
        gain = directions @ covariance  # one more range changes the covariance by a rank of one (Sherman-Morrison)
        removed = (
            precisions * np.vecdot(gain[..., :axes], gain[..., :axes]) / (1 + precisions * np.vecdot(gain, directions))
        )
        errors = np.sqrt(np.maximum(np.trace(covariance[:, :axes, :axes], axis1=1, axis2=2)[:, None] - removed, 1e-12))
        links = np.hstack([heard, precisions[:, chosen]])
        lacking = np.maximum(unknowns + 1 - np.count_nonzero(links, axis=1)[:, None] - (precisions > 0), 0)
        costs = np.mean(np.log(errors) + (errors > wanted) + lacking, axis=0)
        taken = np.vstack([anchors, places[chosen]])
        costs[(np.linalg.norm(places[:, None] - taken, axis=2) < APART).any(axis=1)] = np.inf
        ranked = np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]
        shortlist = [int(place) for z in heights for place in ranked[places[ranked, 2] == z][:listed]]
        strongest = np.argsort(-links, axis=1)[:, :8]
        ends = np.take_along_axis(np.hstack([present, offered[:, chosen]]), strongest[..., None], axis=1)
        links = np.take_along_axis(links, strongest, axis=1)

        def with_mirrors(place: int) -> float:
            tried = np.hstack([ends, offered[:, [place]]]), np.hstack([links, precisions[:, [place]]])
            found = accuracy(points, *tried, axes, floor.tdoa)
            return costs[place] + np.mean(~found.meets(wanted) | (np.linalg.norm(found.mirror, axis=1) > wanted))

        return min(shortlist, key=with_mirrors, default=None)

    chosen: list[int] = []
    while len(chosen) < count and (place := best_beside(chosen)) is not None:
        chosen.append(place)
    for _ in range(len(chosen) * (2 if few and count > 1 else 0)):
        place = best_beside(chosen[1:])
        chosen = [*chosen[1:], chosen[0] if place is None else place]
    return places[sorted(chosen)]


def _gradients(floor: Storey, points: Array, anchors: Array, axes: int) -> Array:
    """(n, k, unknowns) of the paths' lengths: with the position, and for TDoA with the time of sending."""
    return np.pad(sights(points, anchors)[1][..., :axes], [(0, 0), (0, 0), (0, int(floor.tdoa))], constant_values=1.0)
