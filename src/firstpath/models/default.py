"""Choosing between the link network and the fixed prior, by which columns a range has and by nothing else."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstpath.core.types import Array, ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile
from firstpath.models.link import LinkNetwork, LinkRun, shipped_network
from firstpath.models.prior import Prior

KIND = "default"


@dataclass(frozen=True, eq=False)
class ByColumns:
    """The network for ranges that have all the columns of any one of `needs`, and the prior for the rest."""

    needs: tuple[tuple[str, ...], ...] = (("cir",),)
    network: Callable[[], LinkNetwork] = shipped_network  # called late, so that bare ranges never load it
    prior: Prior = field(default_factory=Prior)

    def reads(self, ranges: Ranges) -> Array:
        """(n,) whether the network takes each row."""
        chosen = np.zeros(len(ranges), bool)
        for names in self.needs:
            columns = [getattr(ranges, name) for name in names]
            if all(column is not None and column.size for column in columns):
                chosen |= np.all(
                    [np.isfinite(column if column.ndim == 1 else column[:, 0]) for column in columns], axis=0
                )
        return chosen

    def start(self, site: Site | None) -> "_Run":
        return _Run(self)

    def to_file(self) -> ModelFile:
        """The network goes into the file too, so that it behaves the same under a later release."""
        network = self.network().to_file() if self.needs else ModelFile(KIND)
        settings = {**network.settings, "needs": self.needs, "prior": self.prior.to_file().settings}
        return replace(network, kind=KIND, settings=settings)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        needs = tuple(tuple(names) for names in file.settings["needs"])
        if not {name for names in needs for name in names} <= {
            "range",
            "cir",
            "rx_power",
            "fp_power",
            "preamble_count",
        }:
            raise ValueError("unknown column")
        prior = Prior.from_file(replace(file, settings=file.settings["prior"]))
        if not needs:
            return cls(needs, prior=prior)
        network = LinkNetwork(replace(file, arrays={n: a for n, a in file.arrays.items() if n.startswith("link.")}))
        return cls(needs, lambda: network, prior)


class _Run:
    def __init__(self, model: ByColumns) -> None:
        self._model = model
        self._network: LinkRun | None = None

    def predict(self, ranges: Ranges) -> ErrorMixture:
        chosen = self._model.reads(ranges)
        if not chosen.any():
            return self._model.prior.predict(ranges)
        self._network = self._network or self._model.network().start(None)
        if chosen.all():
            return self._network.predict(ranges)
        errors = self._model.prior.predict(ranges)
        for name, column in self._network.predict(ranges.take(chosen)).columns().items():
            getattr(errors, name)[chosen] = column
        return errors

    def forget(self, tag: int) -> None:
        if self._network:
            self._network.forget(tag)
