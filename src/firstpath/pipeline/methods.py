"""The ways from a block of prepared ranges to its fixes. Each carries its own state from block to block.

`estimate` gives the fixes of the first `rows` rows. The rest will open the next block, and may be read ahead.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Bodies, Height, Ranges, Site
from firstpath.estimate.engine import Estimate
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import FIX, to_fixes
from firstpath.estimate.rounds import MAX_AGE, latest_ranges, round_bounds
from firstpath.estimate.solvers import SOLVERS, Tables, solve_rounds
from firstpath.models.guide import guide_of, predict, with_predictions
from firstpath.models.load import ModelChoice, choose_model
from firstpath.models.protocols import PositionModel, RangeRun
from firstpath.models.site.model import SiteModel
from firstpath.pipeline.tracking import Tracking

METHODS = ("tracker", *SOLVERS)
ONLY_TRACKER = "bodies and their sensors need the tracker: leave out --method, and any model that gives positions"
PLAIN_DEVIATION = 0.12  # m, that solvers assume of a range when no model says


class Positioning:
    def __init__(self, model: PositionModel, site: Site, height: Height) -> None:
        self._model, self._height, self._run = model, height, model.start_positions(site, height)

    def set_site(self, site: Site, layout: Layout) -> None:
        self._run = self._model.start_positions(site, self._height)

    def forget(self, tags: list[int], names: list[str]) -> None:
        for tag in tags:
            self._run.forget(tag)

    def estimate(self, ranges: Ranges, heights: Array, rows: int, until: float = math.inf) -> Estimate:
        ranges = ranges.take(slice(rows))
        if ranges.reference is not None:
            raise FirstpathError("this model gives positions from ranges, not from differences of distance")
        return Estimate(self._run.update(ranges), ranges, round_bounds(ranges), np.zeros(rows, np.uint8))

    def notes(self) -> list[str]:
        return []


class Solving:
    def __init__(self, solver: str, run: RangeRun | None, layout: Layout, max_age: float) -> None:
        self._solver, self._run, self._layout, self._max_age = solver, run, layout, max_age
        self._recent: Ranges | None = None  # rows that the next block's rounds may still use

    def _predicted(self, given: Ranges) -> Ranges:
        """Only the columns that solvers read, with an error and a deviation for every row."""
        error, deviation = np.zeros(len(given)), np.full(len(given), PLAIN_DEVIATION)
        if self._run:
            errors = predict(self._run, given)
            error, deviation = errors.median().astype(float), errors.deviation().astype(float)
        given = with_predictions(given, error, deviation)
        kept = {name: getattr(given, name) for name in ("reference", "predicted_error", "error_sd")}
        return Ranges(given.time, given.tag, given.anchor, given.range, given.tags, given.anchors, **kept)

    def estimate(self, ranges: Ranges, heights: Array, rows: int, until: float = math.inf) -> Estimate:
        given, layout = ranges.take(slice(rows)), self._layout
        ranges = Ranges.concatenate([part for part in (self._recent, self._predicted(given)) if part])
        bounds = round_bounds(ranges)
        edges, members = latest_ranges(ranges, bounds, self._max_age)
        first = np.searchsorted(bounds, len(ranges) - rows)
        starts, reference = bounds[first:-1], np.empty(0, np.int32) if ranges.reference is None else ranges.reference
        records, tag = np.empty(len(starts), FIX), ranges.tag[starts]
        if len(layout.floors) > 1 and not np.isnan(heights).all():
            raise FirstpathError(f"{self._solver} cannot tell floors apart: leave out --method, or the tags' heights")
        columns = ranges.time, ranges.anchor, reference, ranges.range, np.asarray(ranges.predicted_error)
        z = heights[tag] + next(iter(layout.floors.values()), 0.0)
        tables = Tables(
            edges[first:], members, z, *columns, np.asarray(ranges.error_sd) ** 2, layout.anchors, layout.sides
        )
        if not len(reference):
            solve_rounds(SOLVERS.index(self._solver), tables, records)
        elif self._solver == "mle":
            from firstpath.estimate.differences import solve_differences

            solve_differences(tables, records)
        else:
            raise FirstpathError(
                f"{self._solver} takes only ranges: for differences of distance, use mle or the tracker"
            )
        self._recent = ranges.take(slice(np.searchsorted(ranges.time, ranges.time[-1] - self._max_age), None))
        fixes = to_fixes(records, ranges.time[starts], tag, ranges.tags, layout)
        return Estimate(fixes, given, bounds[first:] - bounds[first], np.zeros(rows, np.uint8))

    def notes(self) -> list[str]:
        return []


def start_method(
    name: str,
    choice: ModelChoice,
    site: Site,
    layout: Layout,
    height: Height,
    *,
    bodies: Bodies | None = None,
    output_rate: float | None = None,
    smooth: bool = False,
    max_age: float = MAX_AGE,
    threads: int = 1,
) -> Tracking | Positioning | Solving:
    if name not in METHODS:
        raise FirstpathError(f"there is no method {name!r}: choose from {', '.join(METHODS)}")
    unmodelled = name in ("llse", "centroid", "ls") or (name == "mle" and choice is None)
    model = None if unmodelled else choose_model(choice)
    if bodies and (name != "tracker" or isinstance(model, PositionModel)):
        raise FirstpathError(ONLY_TRACKER)
    if isinstance(model, PositionModel):
        if name != "tracker":
            raise FirstpathError(f"{name} needs a range model, but this one gives positions: leave out --method")
        return Positioning(model, site, height)
    if isinstance(model, SiteModel):
        model = replace(model, height=height, side=layout.side)
    if model is None or name != "tracker":
        return Solving(name, None if model is None else model.start(site), layout, max_age)
    # On real recordings the shipped LSTM is the better with the radio alone, and the plain policy with a sensor.
    return Tracking(guide_of(model, site), site, layout, bodies or {}, output_rate, smooth, threads, choice is None)


def usual_height(site: Site, height: Height) -> Height:
    """Anchors given without z share a plane with the tags."""
    if site.has_heights:
        return height
    if any(height.values()) if isinstance(height, Mapping) else height:
        raise FirstpathError(
            "a height is given, but the anchors have no z: add theirs, or leave out --height to put all in one plane"
        )
    return 0.0
