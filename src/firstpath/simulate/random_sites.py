"""Random scenarios, from a clean room to a hall full of racks: the variety that a general range model needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.simulate.scenario import Scenario, build_scenario
from firstpath.simulate.walls import MATERIALS

KINDS = {"room": 0.33, "flat": 0.13, "office": 0.15, "hall": 0.08, "warehouse": 0.19, "outdoor": 0.12}  # and shares


@dataclass(frozen=True)
class Dice:
    rng: np.random.Generator

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def scale(self, low: float, high: float, chance: float = 1.0) -> float:
        """Uniform in the logarithm; or 0, unless a draw with `chance` succeeds."""
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high)))) * self.happens(chance)

    def happens(self, chance: float) -> bool:
        return bool(self.rng.random() < chance)

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]


def random_scenario(
    rng: np.random.Generator, *, kind: str | None = None, rounds: int = 600, tags: int = 2, anchors: int | None = None
) -> Scenario:
    """Draw a site, a radio and `tags` tags, each of which ranges to every anchor `rounds` times.

    `kind` is one of KINDS and `anchors` their number; by default both are drawn too.
    """
    return build_scenario(random_keys(rng, kind, rounds, tags, anchors))


def random_keys(
    rng: np.random.Generator, kind: str | None = None, rounds: int = 600, tags: int = 2, anchors: int | None = None
) -> dict[str, Any]:
    """The same, as the keys of a scenario file."""
    kind = kind or str(rng.choice(list(KINDS), p=list(KINDS.values())))
    if kind not in KINDS:
        raise FirstpathError(f"no kind of site is called {kind!r}: choose from {', '.join(KINDS)}")
    dice = Dice(rng)
    longest = {"room": (3, 11), "flat": (6, 14), "office": (10, 32), "hall": (12, 50), "warehouse": (14, 45)}
    width = dice.scale(*longest.get(kind, (15, 60)))
    size = np.array([width, max(width * dice.between(0.4, 1), 3)])
    ceiling = dice.between(4.5, 10) if kind in ("hall", "warehouse", "outdoor") else dice.between(2.5, 3.6)
    count = anchors or dice.pick(3, 4, 4, 4, 4, 5, 5, 6, 6, 7, 8, 8, 8, 8, 10, 12, 16) + 3 * (kind == "warehouse")
    positions = _anchor_positions(dice, kind, size, ceiling, anchors or min(count, 16))
    furnished = kind in ("flat", "office")
    radio = _radio(dice, width)
    margin = size * (dice.between(0.05, 0.25) if kind == "room" and dice.happens(0.5) else 0) + 0.3
    return {
        "description": f"A random {kind} site",
        "duration": rounds / radio["rate"],
        "environment": _environment(dice, kind),
        "ceiling": None if kind == "outdoor" else ceiling,
        "area": [margin.tolist(), (size - margin).tolist()],
        "people": round(dice.scale(0.6, 1 + width / 4, chance=0.35)),
        "clutter": {
            "scatter": dice.between(-28, -14) if kind == "outdoor" else dice.between(-7, 3) - 7 * np.log10(width / 3),
            "furniture": dice.scale(1.5, 10) if furnished else dice.scale(0.5, 6, chance=0.7),
            "multipath": dice.scale(0.015, 0.09),
            "length": dice.scale(0.4, 3.0) * max(1, width / 15),
        },
        "radio": radio,
        "walls": _walls(dice, kind, size, ceiling),
        "anchors": [{"id": f"A{n}", "position": place} for n, place in enumerate(positions.tolist(), 1)],
        "tags": [_tag(dice, f"T{n + 1}", width, ceiling) for n in range(tags)],
    }


def _environment(dice: Dice, kind: str) -> str:
    if kind == "room":
        return str(dice.pick("home", "office", "office", "industrial"))
    return {"flat": "home", "hall": "industrial", "warehouse": "industrial"}.get(kind, kind)


def _radio(dice: Dice, width: float) -> dict[str, Any]:
    rate = dice.scale(5, 50) if dice.happens(0.5) else dice.scale(0.5, 100)
    return {
        "rate": rate,
        "polling": dice.pick("together", "together", "together", "in-turn", "in-turn"),
        "frequency": dice.pick(3.5, 4.0, 4.5, 6.5, 6.5),
        "power": dice.between(-70, -57) + 5 * (width > 30),
        "power_error": dice.between(-0.5, 1.8),
        "preamble": dice.pick(128, 128, 256, 512, 1024, 1024, 1536, 2048),
        "noise": dice.scale(0.01, 0.03) if dice.happens(0.7) else dice.scale(0.025, 0.06),
        "offset": dice.rng.normal(0, dice.pick(0.03, 0.12, 0.2)),
        "antenna_delay": dice.scale(0.01, 0.1),
        "antenna_pattern": dice.scale(0.008, 0.05),
        "elevation_bias": dice.between(-0.1, 0.3),
        "level_bias": dice.between(-0.02, 0.06) if dice.happens(0.5) else dice.between(0.05, 0.2),
        "drift": dice.scale(0.002, 0.012),
        "quantisation": dice.pick(0.001, 0.001, 0.0047, 0.01),
        "dropouts": dice.scale(0.002, 0.25, chance=0.7),
        "outages": dice.scale(0.01, 0.2, chance=0.25),
        "long_outliers": dice.scale(0.0002, 0.015, chance=0.6),
        "short_outliers": dice.scale(0.0002, 0.01, chance=0.5),
        "jitter": dice.scale(0.0003, 0.015, chance=0.7),
        "smoothing": dice.scale(0.2, 0.8, chance=0.2 * (rate > 8)),
        "repeats": dice.scale(0.03, 0.6, chance=0.25 * (rate > 5)),
    }


def _tag(dice: Dice, name: str, width: float, ceiling: float) -> dict[str, Any]:
    motion = dice.pick("still", "walking", "walking", "vehicle", "vehicle", "drone", "drone")
    low, high = {"walking": (0.8, 1.9), "vehicle": (0.15, 1.8), "drone": (0.7, 0.6 * ceiling)}.get(motion, (0.3, 2))
    return {
        "id": name,
        "motion": motion,
        "height": dice.between(low, high),
        "speed": dice.between(0.4, 1.7) if motion == "walking" else dice.scale(0.12, min(1 + width / 10, 4)),
        "pause": dice.scale(0.5, 10, chance=0.5),
        "shadow": dice.scale(4, 22, chance=0.6 if motion == "walking" else 0.4),
    }


def _anchor_positions(dice: Dice, kind: str, size: Array, ceiling: float, count: int) -> Array:
    """Around the edge, anywhere, or bunched together; at one height, two, or any."""
    rng = dice.rng
    if kind == "outdoor" and dice.happens(0.4):
        ground = size * rng.uniform(0.1, 0.9, 2) + rng.uniform(-1, 1, (count, 2)) * dice.between(1.5, 6)
    elif dice.happens(0.5 if kind in ("flat", "office", "warehouse") else 0.1):
        ground = size * rng.uniform(0.03, 0.97, (count, 2))
    else:
        angles = 2 * np.pi * ((np.arange(count) + rng.normal(0, 0.12, count)) / count + 1 / 8)
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        ground = size / 2 + ring / np.abs(ring).max(axis=1, keepdims=True) * (size / 2 - dice.scale(0.08, 0.7))
    top = min(ceiling - 0.15, dice.between(2.0, 5.0))
    heights = dice.pick(
        np.full(count, top),
        np.full(count, dice.between(0.3, top)),
        np.where(np.arange(count) % 2, top, dice.between(0.2, 0.8)),
        rng.uniform(0.3, top, count),
    )
    return np.column_stack([ground, heights + rng.uniform(-0.05, 0.05, count)])


def _box(low: Array, high: Array, **build: Any) -> dict[str, Any]:
    (x1, y1), (x2, y2) = low.tolist(), high.tolist()
    return {"points": [[x1, y1], [x2, y1], [x2, y2], [x1, y2], [x1, y1]], **build}


def _walls(dice: Dice, kind: str, size: Array, ceiling: float) -> list[dict[str, Any]]:
    walls = [] if kind == "outdoor" else [_box(np.zeros(2), size, material=dice.pick("brick", "concrete", "drywall"))]
    if kind in ("flat", "office"):
        materials = dice.pick(("drywall",), ("drywall", "glass", "wood"), ("brick", "drywall"), ("brick", "concrete"))
        walls += _partitions(
            dice, np.zeros(2), size, dice.between(4, 7) if kind == "flat" else dice.between(6, 12), materials
        )
    if kind == "warehouse":
        height, length = dice.between(2.2, ceiling - 0.5), dice.between(3, 10)
        for x in np.arange(2.0, size[0] - 3, dice.between(3.5, 8)):
            for y in np.arange(1.8, size[1] - 3.5, length + 2.2):
                if dice.happens(0.75):
                    far = np.array([x + 1.0, min(y + length, size[1] - 1.6)])
                    material = "metal" if dice.happens(0.12) else "shelving"
                    walls.append(_box(np.array([x, y]), far, material=material, height=height))
    for _ in range(round(dice.scale(0.5, 2 + size[0] / 5, chance=0.3 if kind == "room" else 0.6))):  # pillars, cabinets
        corner = dice.rng.uniform(0.1, 0.85, 2) * size
        build = {"material": dice.pick("concrete", "metal", "wood", "shelving"), "height": dice.between(1, ceiling)}
        walls.append(_box(corner, corner + dice.rng.uniform(0.25, min(size[0] / 8, 1.1), 2), **build))
    return walls


def _partitions(
    dice: Dice, low: Array, high: Array, largest: float, materials: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Split a rectangle into rooms no longer than `largest`, with a doorway in each wall."""
    axis = int(np.argmax(high - low))
    if high[axis] - low[axis] < largest:
        return []
    cut = low[axis] + dice.between(0.35, 0.65) * (high[axis] - low[axis])
    start, end = low.copy(), high.copy()
    start[axis] = end[axis] = cut
    door = min(1.1 / (high - low)[1 - axis], 0.6)
    hinge = dice.between(0.05, 0.95 - door)
    material = dice.pick(*materials)
    build = {"material": material, "thickness": MATERIALS[material][2] * dice.scale(0.7, 2.2)}
    pieces = [
        {"points": [(start + share * (end - start)).tolist() for share in shares], **build}
        for shares in ((0, hinge), (hinge + door, 1))
    ]
    return pieces + _partitions(dice, low, end, largest, materials) + _partitions(dice, start, high, largest, materials)
