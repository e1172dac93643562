"""Smooth random functions of position, direction or time: the same place always gives the same value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstpath.core.types import Array

_WAVES = 24


def directions(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Random (*shape, 3) unit vectors."""
    vectors = rng.standard_normal((*shape, 3))
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Field:
    """A sum of plane waves with mean 0 and deviation 1. Each owner, such as an anchor, has phases of its own."""

    waves: Array  # (3, waves) radians per unit of length
    phases: Array  # (owners, waves)

    @classmethod
    def draw(cls, owners: int, length: float, rng: np.random.Generator, spread: float = 0.9) -> Self:
        """A field whose correlation halves over about `length`; `spread` is the deviation of the log of its scales."""
        numbers = 2 / length * rng.lognormal(0, spread, _WAVES)
        return cls(directions((_WAVES,), rng).T * numbers, rng.uniform(0, 2 * np.pi, (owners, _WAVES)))

    def at(self, points: Array, owner: Array, precision: type = np.float32) -> Array:
        """The (n,) values at (n, 3) points. Single precision is quicker, but too rough to differentiate."""
        turns = (np.einsum("ni,iw->nw", points, self.waves) + self.phases[owner]) / (2 * np.pi)
        angles = (2 * np.pi * (turns - np.rint(turns))).astype(precision)  # small enough for the fast sine
        return np.sqrt(2 / _WAVES) * np.sin(angles).sum(axis=1, dtype=np.float64)
