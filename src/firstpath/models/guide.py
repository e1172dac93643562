"""What the tracker takes from a model: noise policies, each range's predicted error, and what it knows of a site."""

from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, ErrorMixture, Fixes, Ranges, Site
from firstpath.estimate.layout import Layout
from firstpath.estimate.terms import Terms
from firstpath.models.file import ModelFile
from firstpath.models.noise.columns import ByColumns, has_column
from firstpath.models.noise.link import shipped_network
from firstpath.models.noise.policy import Policy, as_records, shipped_policy
from firstpath.models.noise.prior import Prior
from firstpath.models.protocols import RangeModel, RangeRun


class Guide:
    """One run's. A model of a site extends it."""

    notes: tuple[str, ...] = ()  # on what of the model does not apply

    def __init__(self, policies: tuple[Policy, ...], run: RangeRun | None = None, reads: tuple[str, ...] = ()) -> None:
        """`run` predicts the errors of the ranges that have a column which it `reads`."""
        self.policies, self._run, self._reads = as_records(*policies), run, reads

    def place(self, site: Site, layout: Layout) -> None:
        """Take note of the anchors, at the start and when they change."""

    def policy_of(self, tags: tuple[str, ...]) -> Array:
        """(tags,) uint8 into the policies. The first is also the one that a tag falls back on."""
        return np.zeros(len(tags), np.uint8)

    def annotate(self, ranges: Ranges) -> Ranges:
        """The rows with `predicted_error` and `error_sd`, where they had none. Each row must come once, in order."""
        if self._run is None or all(getattr(ranges, name) is None for name in self._reads):
            return ranges
        rows = has_column(ranges, *self._reads)
        errors = predict(self._run, ranges if rows.all() else ranges.take(rows))
        error, deviation = np.full((2, len(ranges)), np.nan)
        error[rows], deviation[rows] = errors.core(), errors.typical_deviation()
        return with_predictions(ranges, error, deviation)

    def terms(self, ranges: Ranges) -> Terms | None:
        """For rows that `annotate` gave."""
        return None

    def revise(self, fixes: Fixes) -> None:
        """Change a block's fixes in place."""

    def forget(self, tag: int) -> None:
        if self._run:
            self._run.forget(tag)

    def forget_fixes(self, tag: int) -> None:
        """As `forget`, but by the fixes' index, which for a body is not its tags'."""


def with_predictions(ranges: Ranges, error: Array, deviation: Array) -> Ranges:
    """A row's own columns go before a model's."""
    if ranges.predicted_error is not None:
        error = np.where(np.isfinite(ranges.predicted_error), ranges.predicted_error, error)
    if ranges.error_sd is not None:
        deviation = np.where(np.isfinite(ranges.error_sd), ranges.error_sd, deviation)
    return replace(ranges, predicted_error=error, error_sd=deviation)


def predict(run: RangeRun, ranges: Ranges) -> ErrorMixture:
    """A range model's mixtures, checked, as the model may be a user's own."""
    errors = run.predict(ranges)
    shapes = {np.shape(part) for part in vars(errors).values()} if isinstance(errors, ErrorMixture) else set()
    if len(shapes) != 1 or len(shape := shapes.pop()) != 2 or shape[0] != len(ranges) or not shape[1]:
        raise FirstpathError("a range model's `predict` must return an ErrorMixture with a row for each range")
    if not (errors.deviations > 0).all():
        raise FirstpathError("a range model's `predict` gave a deviation that is not a positive number of metres")
    return errors


@runtime_checkable
class TrackerModel(Protocol):
    def guide(self) -> Guide: ...


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """A noise policy, with the range model that stands in where nothing is tracked."""

    policy: Policy

    def guide(self) -> Guide:
        """The LSTM reads powers itself, and CIRs through the link network."""
        return Guide((self.policy,), None if self.policy.weights is None else ByColumns(("cir",)).start(None), ("cir",))

    def start(self, site: Site | None) -> RangeRun:
        return Prior() if self.policy.weights is None else shipped_network().start(site)

    def to_file(self) -> ModelFile:
        return self.policy.to_file()

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        return cls(Policy.from_file(file))


def guide_of(model: TrackerModel | RangeModel, site: Site) -> Guide:
    if isinstance(model, TrackerModel):
        return model.guide()
    return Guide((shipped_policy(),), model.start(site), ("range",))
