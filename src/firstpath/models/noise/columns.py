"""Choosing between a link network and the fixed prior, by which columns a range has."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from firstpath.core.types import Array, ErrorMixture, Ranges, Site
from firstpath.models.noise.link import LinkNetwork, LinkRun, shipped_network
from firstpath.models.noise.prior import Prior

COLUMNS = ("cir", "fp_power", "rx_power", "range")  # that a network may ask for, the most telling first


def has_column(ranges: Ranges, *names: str) -> Array:
    """(n,) whether each row is a range with a value in any of some columns."""
    found = np.zeros(len(ranges), bool)
    for column in (getattr(ranges, name) for name in names):
        if column is not None and column.size:
            found |= np.isfinite(column if column.ndim == 1 else column[:, 0])
    return found if ranges.reference is None else found & (ranges.reference < 0)


@dataclass(frozen=True, eq=False)
class ByColumns:
    """The network's mixture for a range that has any of the columns that it `reads`, and the prior's for the rest."""

    reads: tuple[str, ...] = ()
    network: Callable[[], LinkNetwork] = shipped_network  # called late, so that bare ranges never load it
    prior: Prior = field(default_factory=Prior)

    def start(self, site: Site | None) -> "_Run":
        return _Run(self)


class _Run:
    def __init__(self, model: ByColumns) -> None:
        self._model = model
        self._network: LinkRun | None = None

    def predict(self, ranges: Ranges) -> ErrorMixture:
        errors, rows = self._model.prior.predict(ranges), has_column(ranges, *self._model.reads)
        if rows.any():
            self._network = self._network or self._model.network().start(None)
            for name, learned in self._network.predict(ranges if rows.all() else ranges.take(rows)).columns().items():
                getattr(errors, name)[rows] = learned
        return errors

    def forget(self, tag: int) -> None:
        if self._network:
            self._network.forget(tag)
