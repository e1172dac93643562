"""Locating tags as their ranges arrive."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_TAGS
from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, Fixes, Height, Ranges, Site
from firstpath.estimate.layout import Side, lay_out
from firstpath.estimate.records import FIX, to_fixes
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.models.load import ModelChoice, choose_model
from firstpath.pipeline.methods import Positioning, Tracking, start_method, usual_height
from firstpath.pipeline.rounds import screen
from firstpath.pipeline.summary import Monitor, Summary

RESTART_BEHIND = 2.0  # s; rounds this late, and
RESTART_ROUNDS = 3  # this many in a row, mean that the tag's clock restarted
UNITS_CHECKED = 100  # ranges at the start of a stream

CLOCK = np.dtype([("time", "f8"), ("late_time", "f8"), ("late_rounds", "i8")])
NEVER = (-np.inf, -np.inf, 0)


class Tracker:
    """The causal tracker on a stream. It gives the same fixes as `locate(causal=True)`, and takes its options."""

    def __init__(self, anchors: Any, *, height: Height = None, side: Side = None, model: ModelChoice = None) -> None:
        self._site = anchors if isinstance(anchors, Site) else read_anchors(anchors)
        self._height, self._side = usual_height(self._site, height), side
        self._layout, self._model = lay_out(self._site, side), choose_model(model)
        self._method = self._start(self._site)
        self._monitor, self._heard = Monitor(recent=True), 0
        self._index: dict[str, int] = {}
        self._free: list[int] = []
        self._tags: tuple[str, ...] = ()
        self._heights, self._clocks = np.empty(0), np.empty(0, CLOCK)

    def _start(self, site: Site) -> Tracking | Positioning:
        method = start_method("tracker", self._model, site, self._layout, self._height)
        assert isinstance(method, Tracking | Positioning)
        return method

    def update(self, ranges: Any) -> Fixes:
        """Take whole rounds, of any tags, as `Ranges` or anything that `read_ranges` takes. Returns a fix per round.

        Rounds older than a tag's latest are dropped and counted. A call has a fixed cost, so pass all that waits.
        """
        if not isinstance(ranges, Ranges):
            recording = read_ranges(ranges)
            self._monitor.skip(recording.skipped)
            ranges = recording.ranges
        codes = self._enrol(ranges.tags)
        ranges = Ranges(**vars(ranges) | {"tag": codes[ranges.tag], "tags": self._tags})  # `replace` is slower
        ranges, rows, skipped = screen(ranges, self._site, units=self._heard < UNITS_CHECKED)
        self._heard += len(ranges)
        ranges = ranges if rows is None else ranges.take(rows)
        late = _find_late(ranges.time, ranges.tag, self._clocks)
        if late.any():
            skipped += Counter({"late or repeated": int(late.sum())})
            ranges = ranges.take(~late)
        self._monitor.skip(skipped)
        if not len(ranges):
            return to_fixes(np.empty(0, FIX), ranges.time, ranges.tag, self._tags, self._layout.origin)
        estimate = self._method.estimate(ranges, self._heights, len(ranges))
        self._monitor.add(ranges, estimate, self._site, self._heights)
        return estimate.fixes

    def _enrol(self, ids: tuple[str, ...]) -> Array:
        """Each id's index, with new tags taking forgotten tags' places first."""
        if new := tuple(name for name in ids if name not in self._index):
            if len(self._index) + len(new) > MAX_TAGS:
                raise FirstpathError(f"there are more than {MAX_TAGS:,} tags, which is the limit")
            added = max(len(new) - len(self._free), 0)
            tags = [*self._tags, *[""] * added]
            self._free[:0] = range(len(tags) - 1, len(self._tags) - 1, -1)
            self._heights = np.append(self._heights, np.zeros(added))
            self._clocks = np.append(self._clocks, np.zeros(added, CLOCK))
            for name, height in zip(new, tag_heights(self._height, new), strict=True):
                self._index[name] = index = self._free.pop()
                tags[index], self._heights[index], self._clocks[index] = name, height, NEVER
            self._tags = tuple(tags)
        return np.array([self._index[name] for name in ids], np.int32)

    def forget(self, tags: Iterable[str]) -> None:
        """Drop these tags' state. A tag that is silent for a minute starts afresh even without this."""
        for index in [self._index.pop(name) for name in tags if name in self._index]:
            self._method.forget(index)
            self._free.append(index)

    def set_site(self, site: Site) -> None:
        """Go on with anchors that have moved, or with more after the present ones."""
        if site.anchors[: len(self._site.anchors)] != self._site.anchors:
            raise FirstpathError("a running tracker's anchors can be moved or added to, not removed or reordered")
        self._layout = lay_out(site, self._side, self._layout.origin if self._site.anchors else None)
        self._site, method = site, self._start(site)  # a model refuses anchors other than those that it learned
        if isinstance(self._method, Tracking):
            self._method.engine.layout = self._layout
        else:
            self._method = method

    def summary(self) -> Summary:
        """Counts since the start, and findings from recent ranges."""
        return self.summary_job()()

    def summary_job(self) -> Callable[[], Summary]:
        """The summary as of now, to be worked out on another thread while updates go on."""
        return partial(deepcopy(self._monitor).summary, self._site, self._layout, self._tags)


@compiled
def _find_late(time: Array, tag: Array, clocks: Array) -> Array:
    """Mark the rows of rounds that are not after their tag's latest, and advance the tags' CLOCK records."""
    late = np.zeros(len(time), np.bool_)
    for row in range(len(time)):
        clock = clocks[tag[row]]
        if row and time[row] == time[row - 1] and tag[row] == tag[row - 1]:
            late[row] = late[row - 1]
            continue
        if time[row] < clock.time - RESTART_BEHIND:
            clock.late_rounds = clock.late_rounds + 1 if time[row] > clock.late_time else 1
            clock.late_time = time[row]
        late[row] = time[row] <= clock.time and clock.late_rounds < RESTART_ROUNDS
        if not late[row]:
            clock.time, clock.late_rounds = time[row], 0
    return late
