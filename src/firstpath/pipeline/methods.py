"""The ways from a block of prepared ranges to its fixes. Each carries its own state from block to block.

`estimate` gives the fixes of the first `rows` rows. The rest will open the next block, and may be read ahead.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, ErrorMixture, Height, Ranges, Site
from firstpath.estimate.engine import Engine, Estimate
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import FIX, to_fixes
from firstpath.estimate.rounds import MAX_AGE, latest_ranges, round_bounds
from firstpath.estimate.solvers import SOLVERS, solve_rounds
from firstpath.estimate.tuning import Tuning
from firstpath.models.load import ModelChoice, choose_model
from firstpath.models.protocols import PositionModel, PositionRun, RangeRun
from firstpath.models.site.routes import RouteRun
from firstpath.models.site.model import SiteModel

METHODS = ("tracker", *SOLVERS)
PLAIN_DEVIATION = 0.12  # m, that solvers assume of a range when no model says


class Tracking:
    def __init__(self, run: RangeRun, engine: Engine, routes: RouteRun | None, smooth: bool) -> None:
        self.run, self.engine, self._routes, self._smooth = run, engine, routes, smooth
        self._ahead: ErrorMixture | None = None  # a range model reads each row once

    def forget(self, tag: int) -> None:
        self.run.forget(tag)
        self.engine.forget(tag)
        if self._routes:
            self._routes.forget(tag)

    def estimate(self, ranges: Ranges, heights: Array, rows: int) -> Estimate:
        estimate = self._track(ranges, heights, rows)
        if self._routes:
            self._routes.revise(estimate.fixes)
        return estimate

    def _track(self, ranges: Ranges, heights: Array, rows: int) -> Estimate:
        if not self._smooth:
            ranges = ranges if rows == len(ranges) else ranges.take(slice(rows))
            return self.engine.run(ranges, self.run.predict(ranges), heights)
        parts = [self._ahead] if self._ahead else []
        if (done := sum(map(len, parts))) < len(ranges):
            parts.append(self.run.predict(ranges.take(slice(done, None))))
        errors = ErrorMixture.concatenate(parts)
        self._ahead = errors.take(slice(rows, None))
        return self.engine.run(ranges, errors, heights, smooth_rows=rows)


class Positioning:
    def __init__(self, run: PositionRun) -> None:
        self.run, self.forget = run, run.forget

    def estimate(self, ranges: Ranges, heights: Array, rows: int) -> Estimate:
        ranges = ranges.take(slice(rows))
        return Estimate(self.run.update(ranges), round_bounds(ranges), np.zeros(rows, bool))


class Solving:
    def __init__(self, solver: str, run: RangeRun | None, layout: Layout, max_age: float) -> None:
        self._solver, self._run, self._layout, self._max_age = SOLVERS.index(solver), run, layout, max_age
        self._recent: tuple[Ranges, Array, Array] | None = None  # rows that the next block's rounds may still use

    def estimate(self, ranges: Ranges, heights: Array, rows: int) -> Estimate:
        ranges = ranges.take(slice(rows))
        error, variance = np.zeros(rows), np.full(rows, PLAIN_DEVIATION**2)
        if self._run:
            errors = self._run.predict(ranges)
            error, variance = errors.median().astype(float), errors.deviation().astype(float) ** 2
        ranges = Ranges(ranges.time, ranges.tag, ranges.anchor, ranges.range, ranges.tags, ranges.anchors)
        if self._recent:
            ranges = Ranges.concatenate([self._recent[0], ranges])
            error, variance = np.append(self._recent[1], error), np.append(self._recent[2], variance)
        bounds = round_bounds(ranges)
        edges, members = latest_ranges(ranges, bounds, self._max_age)
        first = np.searchsorted(bounds, len(ranges) - rows)
        starts, layout = bounds[first:-1], self._layout
        records, tag = np.empty(len(starts), FIX), ranges.tag[starts]
        columns = (ranges.anchor, ranges.range, error, variance)
        solve_rounds(
            self._solver, edges[first:], members, *columns, layout.anchors, heights[tag], layout.sides, records
        )
        recent = slice(np.searchsorted(ranges.time, ranges.time[-1] - self._max_age), None)
        self._recent = ranges.take(recent), error[recent], variance[recent]
        fixes = to_fixes(records, ranges.time[starts], tag, ranges.tags, layout.origin)
        return Estimate(fixes, bounds[first:] - bounds[first], np.zeros(rows, bool))


def start_method(
    name: str,
    choice: ModelChoice,
    site: Site,
    layout: Layout,
    height: Height,
    *,
    smooth: bool = False,
    max_age: float = MAX_AGE,
    threads: int = 1,
) -> Tracking | Positioning | Solving:
    if name not in METHODS:
        raise FirstpathError(f"there is no method {name!r}: choose from {', '.join(METHODS)}")
    if name in ("llse", "centroid", "ls") or (name == "mle" and choice is None):
        return Solving(name, None, layout, max_age)
    model = choose_model("shipped" if choice is None and name != "tracker" else choice)  # weights need a prediction
    if isinstance(model, PositionModel):
        if name != "tracker":
            raise FirstpathError(f"{name} needs a range model, but this one gives positions: leave out --method")
        return Positioning(model.start_positions(site, height))
    tuning, tuned_for, routes = Tuning(), None, None
    if isinstance(model, SiteModel):
        tuning, tuned_for = Tuning(**model.tuning), None if model.tuned_for_any_tag else frozenset(model.tags)
        routes = model.routes.start() if model.routes else None
        model = replace(model, height=height, side=layout.side)
    if name != "tracker":
        return Solving(name, model.start(site), layout, max_age)
    return Tracking(model.start(site), Engine(layout, tuning, threads, tuned_for), routes, smooth)


def usual_height(site: Site, height: Height) -> Height:
    """Anchors given without z share a plane with the tags."""
    if site.has_heights:
        return height
    if any(height.values()) if isinstance(height, Mapping) else height:
        raise FirstpathError(
            "a height is given, but the anchors have no z: add theirs, or leave out --height to put all in one plane"
        )
    return 0.0
