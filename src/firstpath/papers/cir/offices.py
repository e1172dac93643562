"""Two simulated offices of the shape in the paper's table 1."""

from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Ranges, Site
from firstpath.papers.cir.datasets import Dataset
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import build_scenario

PACKETS = 100  # on each link
LINKS = {"T1": (17, 31), "T2": (15, 36), "T3": (13, 22), "T4": (6, 30)}  # in line of sight, and not
_CANDIDATES = 160  # anchor positions simulated for each tag, of which table 1's numbers are kept
_HEIGHT = 1.2  # m, of every radio: the paper works in a plane
_RATE = 10.0  # Hz

# Each is a size, walls as a material and a line of points, and where its two tags stand.
_TWO_ROOMS_AND_A_HALLWAY = (
    (13.0, 9.0),
    [
        ("brick", [(6.5, 0), (6.5, 6.5)]),
        ("brick", [(0, 6.5), (4.8, 6.5)]),
        ("brick", [(5.7, 6.5), (7.3, 6.5)]),
        ("brick", [(8.2, 6.5), (13, 6.5)]),
        ("wood", [(1, 4.6), (2.8, 4.6)]),
        ("metal", [(11.2, 1), (11.2, 2.8)]),
    ],
    {"T1": (3.1, 2.7), "T2": (9.4, 3.6)},
)
_SIX_ROOMS = (
    (16.0, 12.0),
    [
        *(("brick", [(start, 5), (end, 5)]) for start, end in [(0, 5.5), (6.4, 8), (8.9, 12.5), (13.4, 16)]),
        *(("drywall", [(start, 7), (end, 7)]) for start, end in [(0, 3), (3.9, 6), (6.9, 12), (12.9, 16)]),
        ("concrete", [(7.5, 0), (7.5, 5)]),
        ("drywall", [(12, 0), (12, 5)]),
        ("brick", [(5, 7), (5, 12)]),
        ("concrete", [(11, 7), (11, 12)]),
        ("metal", [(6.5, 10.8), (8.5, 10.8)]),
    ],
    {"T3": (3.6, 2.4), "T4": (13.6, 9.7)},
)


def simulate_offices(seed: int, packets: int = PACKETS) -> Dataset:
    """Four standing tags, each ranged from its own anchor positions by one radio that is carried about."""
    rng = np.random.default_rng(seed)
    parts, anchors = [], []
    tags: list[tuple[float, float]] = []
    for size, walls, spots in _TWO_ROOMS_AND_A_HALLWAY, _SIX_ROOMS:
        for tag, spot in spots.items():
            candidates = rng.uniform(0.3, np.subtract(size, 0.3), (_CANDIDATES, 2)).round(2)
            candidates = candidates[np.linalg.norm(candidates - spot, axis=1) > 0.5]
            scenario = _scenario(size, walls, tag, spot, candidates, packets)
            ranges = simulate(build_scenario(scenario), seed * len(LINKS) + len(tags), cir=True).ranges
            kept = _links_of_table_1(ranges, LINKS[tag], packets)
            ranges = ranges.take(np.isin(ranges.anchor, kept))
            codes = np.searchsorted(kept, ranges.anchor).astype(np.int32)
            parts.append(replace(ranges, anchor=codes, anchors=tuple(ranges.anchors[index] for index in kept)))
            anchors.append(candidates[kept])
            tags.append(spot)
    joined, on_floor = Ranges.concatenate(parts), ((0, 0), (0, 1))
    site = Site(joined.anchors, np.pad(np.concatenate(anchors), on_floor), has_heights=False)
    return Dataset("simulated offices", joined, site, np.pad(np.array(tags), on_floor))


def _scenario(size: tuple, walls: list, tag: str, spot: tuple, anchors: Array, packets: int) -> dict:
    outline = ("concrete", [(0, 0), (size[0], 0), size, (0, size[1]), (0, 0)])
    return {
        "duration": packets / _RATE,
        "ceiling": 3.0,
        "radio": {"rate": _RATE, "dropouts": 0.0},
        "walls": [{"material": material, "points": points} for material, points in (outline, *walls)],
        "anchors": [
            {"id": f"{tag}A{number}", "position": (x, y, _HEIGHT), "offset": 0.0}
            for number, (x, y) in enumerate(anchors.tolist())
        ],
        "tags": [{"id": tag, "motion": "still", "path": [spot], "height": _HEIGHT}],
    }


def _links_of_table_1(ranges: Ranges, wanted: tuple[int, int], packets: int) -> Array:
    """The first anchors of each kind, among those that are heard nearly always."""
    heard = np.bincount(ranges.anchor, minlength=len(ranges.anchors))
    obstructed = np.bincount(ranges.anchor, ranges.nlos, len(ranges.anchors)) > heard / 2
    kept = [
        np.flatnonzero((obstructed == kind) & (heard >= 0.9 * packets))[:count] for kind, count in enumerate(wanted)
    ]
    if tuple(map(len, kept)) != wanted:
        raise FirstpathError("this seed gives too few links for the paper's table 1: choose another")
    return np.sort(np.concatenate(kept))
