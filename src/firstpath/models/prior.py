"""The range model that reads nothing: one skewed error distribution for every range."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstpath.core.types import ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile

KIND = "prior"


@dataclass(frozen=True)
class Prior:
    """A clear path, a lightly obstructed one, and a reflection in place of a blocked one."""

    weights: tuple[float, ...] = (0.65, 0.25, 0.10)
    means: tuple[float, ...] = (0.0, 0.2, 0.7)  # m
    deviations: tuple[float, ...] = (0.08, 0.2, 0.6)  # m

    def start(self, site: Site | None) -> Self:
        return self

    def predict(self, ranges: Ranges) -> ErrorMixture:
        rows = (np.tile(np.array(part, np.float32), (len(ranges), 1)) for part in vars(self).values())
        return ErrorMixture(*rows)

    def forget(self, tag: int) -> None:
        """There is no state."""

    def to_file(self) -> ModelFile:
        return ModelFile(KIND, vars(self))

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        return cls(**{name: tuple(map(float, values)) for name, values in file.settings.items()})
