"""Choosing between the link network and the fixed prior, by which columns a range has and by nothing else."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstpath.core.types import Array, ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile
from firstpath.models.link import LinkNetwork, LinkRun, shipped_network
from firstpath.models.prior import Prior

KIND = "default"
COLUMNS = ("cir", "fp_power", "rx_power", "range")  # that a network may ask for, the most telling first

# A network that knows only simulation is too sure of itself, the more so the less it has to read.
SHIPPED_TRUST = {"cir": 0.7, "fp_power": 0.3}


def has_column(ranges: Ranges, name: str) -> Array:
    """(n,) whether each row has a value in a column."""
    column = getattr(ranges, name)
    if column is None or not column.size:
        return np.zeros(len(ranges), bool)
    return np.isfinite(column if column.ndim == 1 else column[:, 0])


@dataclass(frozen=True, eq=False)
class ByColumns:
    """The prior, moved towards the network's mixture by the most `trust`, 0 to 1, of any column that a range has."""

    trust: Mapping[str, float] = field(default_factory=SHIPPED_TRUST.copy)
    network: Callable[[], LinkNetwork] = shipped_network  # called late, so that bare ranges never load it
    prior: Prior = field(default_factory=Prior)

    def start(self, site: Site | None) -> "_Run":
        return _Run(self)

    def to_file(self) -> ModelFile:
        """The network goes into the file too, so that it behaves the same under a later release."""
        network, own = self.network().to_file(), {"trust": dict(self.trust), "prior": self.prior.to_file().settings}
        return replace(network, kind=KIND, settings={**network.settings, **own})

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        trust = dict(file.settings["trust"])
        if not all(name in COLUMNS and 0 <= share <= 1 for name, share in trust.items()):
            raise ValueError("a setting is out of range")
        network = LinkNetwork(replace(file, arrays={n: a for n, a in file.arrays.items() if n.startswith("link.")}))
        return cls(trust, lambda: network, Prior.from_file(replace(file, settings=file.settings["prior"])))


class _Run:
    def __init__(self, model: ByColumns) -> None:
        self._model = model
        self._network: LinkRun | None = None

    def predict(self, ranges: Ranges) -> ErrorMixture:
        errors, columns = self._model.prior.predict(ranges), self._model.trust.items()
        shares = [
            np.float32(share) * has_column(ranges, name) for name, share in columns if getattr(ranges, name) is not None
        ]
        if shares and (trust := np.max(shares, axis=0)).any():
            self._network = self._network or self._model.network().start(None)
            rows = slice(None) if trust.all() else trust > 0
            for name, learned in self._network.predict(ranges.take(rows)).columns().items():
                column = getattr(errors, name)
                column[rows] += trust[rows, None] * (learned - column[rows])
        return errors

    def forget(self, tag: int) -> None:
        if self._network:
            self._network.forget(tag)
