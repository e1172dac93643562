"""The range model that reads nothing: one skewed error distribution for every range."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.types import COMPONENTS, Array, ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile
from firstpath.statespace.errors import nearness

KIND = "prior"


@dataclass(frozen=True)
class Prior:
    """A clear path, a lightly obstructed one, and a reflection in place of a blocked one."""

    weights: tuple[float, ...] = (0.57, 0.36, 0.07)
    means: tuple[float, ...] = (-0.019, 0.2, 0.94)  # m
    deviations: tuple[float, ...] = (0.044, 0.18, 0.44)  # m
    slope: float = 0.22  # m per unit of nearness: most receivers read strong signals short

    @cached_property
    def _table(self) -> Array:
        return np.array([self.weights, self.means, self.deviations])

    @cached_property
    def offset(self) -> float:
        """m, the mixture's core without the slope."""
        return float(ErrorMixture(*self._table[:, None]).core()[0])

    def cores(self, ranges: Ranges) -> Array:
        """(n,) m."""
        return self.predict(ranges).core().astype(float)

    def start(self, site: Site | None) -> Self:
        return self

    def predict(self, ranges: Ranges) -> ErrorMixture:
        shape = (len(ranges), len(self.weights))
        mixtures = np.empty((3, *shape), np.float32)
        _fill(self._table, self.slope, ranges.range, mixtures)
        if ranges.reference is not None:  # a difference errs as much either way
            mixtures[1, ranges.reference >= 0] = 0.0
        return ErrorMixture(mixtures[0], mixtures[1], mixtures[2])

    def forget(self, tag: int) -> None:
        """There is no state."""

    def to_file(self) -> ModelFile:
        return ModelFile(KIND, asdict(self))

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        parts = [file.settings[name] for name in ("weights", "means", "deviations")]
        weights, means, deviations = np.asarray_chkfinite(parts, np.float64).reshape(3, COMPONENTS).tolist()
        if min(weights + deviations) <= 0 or not np.isfinite(slope := float(file.settings["slope"])):
            raise ValueError("a setting is out of range")
        return cls(tuple(weights), tuple(means), tuple(deviations), slope)


@compiled
def _fill(mixture: Array, slope: float, measured: Array, mixtures: Array) -> None:
    for row in range(len(measured)):
        bias = slope * nearness(max(measured[row], 0.0))
        for k in range(mixture.shape[1]):
            mixtures[0, row, k], mixtures[2, row, k] = mixture[0, k], mixture[2, k]
            mixtures[1, row, k] = mixture[1, k] + bias
