"""What the pipeline asks of a model.

`start` returns an object with the state of one run. It is then given blocks of whole rounds, each tag's in time
order, whose `anchors` are the site's own tuple and whose `tags` tuple never shrinks. However the rows are cut
into blocks, the results are the same.
"""

from typing import Protocol, runtime_checkable

from firstpath.core.types import ErrorMixture, Fixes, Height, Ranges, Site


class RangeRun(Protocol):
    def predict(self, ranges: Ranges) -> ErrorMixture:
        """Each range's error distribution, from it and earlier ranges."""

    def forget(self, tag: int) -> None:
        """Drop a tag's state: its index may next stand for another tag."""


@runtime_checkable
class RangeModel(Protocol):
    def start(self, site: Site | None) -> RangeRun:
        """Begin a run. There is no site when ranges are only corrected; `anchors` then stays one tuple."""


class PositionRun(Protocol):
    def update(self, ranges: Ranges) -> Fixes:
        """One fix per round, in the order in which the rounds end."""

    def forget(self, tag: int) -> None:
        """Drop a tag's state: its index may next stand for another tag."""


@runtime_checkable
class PositionModel(Protocol):
    def start_positions(self, site: Site, height: Height) -> PositionRun:
        """Begin a run, or refuse a layout other than the one learned."""
