"""Locating tags as their ranges arrive."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_TAGS
from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, Fixes, Height, Ranges, Site, index_ids
from firstpath.estimate.layout import Side, lay_out
from firstpath.estimate.records import FIX, to_fixes
from firstpath.formats.clock.sequencer import Sequencer
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.models.load import ModelChoice, choose_model
from firstpath.pipeline.methods import Positioning, Tracking, start_method, usual_height
from firstpath.pipeline.rounds import by_time, check_units, find_repeats, find_usable, reindexed
from firstpath.pipeline.summary import Monitor, Summary

UNITS_CHECKED = 100  # ranges at the start of a stream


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
        self._heights, self._sequencer = np.empty(0), Sequencer()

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
        if self._heard < UNITS_CHECKED:
            check_units(reindexed(ranges, index_ids(ranges.anchors, self._site.anchors), self._site), self._site)
            self._heard += len(ranges)
        return self.track(self.gather(ranges))

    def gather(self, ranges: Ranges, now: float = math.nan, whole: bool = True) -> Ranges:
        """The first half of `update`: the usable rounds that are ready. `now` and `whole` are `Sequencer.put`'s."""
        skipped: Counter[str] = Counter()
        given, codes = ranges, self._enrol(ranges.tags)
        ranges = reindexed(ranges, index_ids(ranges.anchors, self._site.anchors), self._site)
        ranges = replace(ranges, tag=codes[ranges.tag], tags=self._tags)
        if (usable := find_usable(ranges, given, self._site, skipped)) is not None:
            ranges = ranges.take(usable)
        if math.isnan(now) and (ranges.time[1:] < ranges.time[:-1]).any():  # their order is not that of arrival
            ranges = ranges.take(by_time(ranges, np.arange(len(ranges))))
        ranges = self._sequencer.put(ranges, skipped, now, whole)
        if (repeated := find_repeats(ranges, skipped)) is not None:
            ranges = ranges.take(~repeated)
        self._monitor.skip(skipped)
        return ranges

    @property
    def due(self) -> float:
        """The `now` at which `gather` may have more, even with no new ranges."""
        return self._sequencer.due

    def track(self, ranges: Ranges) -> Fixes:
        """The second half of `update`: the fixes of what `gather` gave."""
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
            for name, height in zip(new, tag_heights(self._height, new), strict=True):
                self._index[name] = index = self._free.pop()
                tags[index], self._heights[index] = name, height
            self._tags = tuple(tags)
        return np.array([self._index[name] for name in ids], np.int32)

    def forget(self, tags: Iterable[str]) -> None:
        """Drop these tags' state. A tag that is silent for a minute starts afresh even without this."""
        indices = [self._index.pop(name) for name in tags if name in self._index]
        for index in indices:
            self._method.forget(index)
        self._sequencer.forget(indices)
        self._free += indices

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
