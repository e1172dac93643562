"""Ranges for timing, made quickly at any size: tags that wander under a grid of anchors and hear the 8 nearest."""

import numpy as np
from scipy.spatial import KDTree

from firstpath.core.types import Array, Ranges, Site

HEARD, STEP, SPACING = 8, 0.1, 6.0  # anchors a round, s between rounds, m between anchors


def wander(rounds: int, tags: int = 1, anchors: int = HEARD, seed: int = 0) -> tuple[Ranges, Site, Array]:
    """`rounds` for each tag, and their (rounds * tags, 3) true positions. One range in ten reads long."""
    rng, columns = np.random.default_rng(seed), int(np.ceil(np.sqrt(2 * anchors)))
    cells = np.column_stack(np.divmod(np.arange(anchors), columns))
    places = np.column_stack([SPACING * cells + rng.uniform(-1, 1, cells.shape), 0.4 + 2.4 * (cells.sum(axis=1) % 2)])
    site, size = Site(tuple(f"A{number}" for number in range(anchors)), places.round(3)), SPACING * cells.max(axis=0)
    step, tag = (index.ravel() for index in np.indices((rounds, tags), np.int32))
    time = (step * STEP).round(3)
    swing = np.sin(np.outer(time, [1.2, 1.7] / size) + rng.uniform(0, 7, (tags, 2))[tag])
    position = np.column_stack([size * (0.5 + 0.45 * swing), 1.2 + 0.1 * swing[:, 0]])
    anchor = np.sort(KDTree(site.positions).query(position, HEARD)[1], axis=1).astype(np.int32)
    measured = np.linalg.norm(position[:, None] - site.positions[anchor], axis=2).ravel()
    measured += rng.normal(0, 0.06, len(measured)) + rng.exponential(0.3, len(measured)) * (
        rng.random(len(measured)) < 0.1
    )
    names = tuple(f"T{number}" for number in range(tags))
    return (
        Ranges(time.repeat(HEARD), tag.repeat(HEARD), anchor.ravel(), measured.round(3), names, site.anchors),
        site,
        position,
    )
