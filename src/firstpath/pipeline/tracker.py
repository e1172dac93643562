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
from firstpath.core.roster import Roster
from firstpath.core.tracks import tag_heights
from firstpath.core.types import Fixes, Height, Ranges, Site, index_ids
from firstpath.estimate.layout import Layout, Side, lay_out
from firstpath.estimate.records import FIX, to_fixes
from firstpath.formats.clock.sequencer import Sequencer
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.models.load import ModelChoice, choose_model
from firstpath.pipeline.backlog import Backlog
from firstpath.pipeline.methods import Positioning, Tracking, start_method, usual_height
from firstpath.pipeline.rounds import by_time, check_units, find_repeats, find_usable, is_plain, reindexed
from firstpath.pipeline.summary import Monitor, Summary

UNITS_CHECKED = 100  # ranges at the start of a stream


class Tracker:
    """The causal tracker on a stream. It gives the same fixes as `locate(causal=True)`, and takes its options."""

    def __init__(self, anchors: Any, *, height: Height = None, side: Side = None, model: ModelChoice = None) -> None:
        self._site = anchors if isinstance(anchors, Site) else read_anchors(anchors)
        self._height, self._side = usual_height(self._site, height), side
        self._layout, self._model = lay_out(self._site, side), choose_model(model)
        self._method = self._start(self._site, self._layout)
        self._backlog, self._heard = Backlog(Monitor(recent=True)), 0
        self._roster, self._heights, self._sequencer = Roster(everyone=True), np.empty(0), Sequencer()
        self._skipped: Counter[str] = Counter()  # since the monitor was last told
        self._listed = self._site.anchors  # those of the site's anchors that have not been taken down
        self._anchor_ids: tuple[str, ...] | None = None  # of the latest call, with their indices into the site's
        self._anchor_codes = np.empty(0, np.int32)

    def _start(self, site: Site, layout: Layout) -> Tracking | Positioning:
        method = start_method("tracker", self._model, site, layout, self._height)
        assert isinstance(method, Tracking | Positioning)
        return method

    def update(self, ranges: Any) -> Fixes:
        """Take whole rounds, of any tags, as `Ranges` or anything that `read_ranges` takes. Returns a fix per round.

        Rounds older than a tag's latest are dropped and counted. A call has a fixed cost, so pass all that waits.
        """
        if not isinstance(ranges, Ranges):
            recording = read_ranges(ranges)
            self._skipped += recording.skipped
            ranges = recording.ranges
        if self._heard < UNITS_CHECKED:
            check_units(self._reindexed(ranges), self._site)
            self._heard += len(ranges)
        return self.track(self.gather(ranges))

    def admit(self, ranges: Ranges) -> Ranges:
        """The usable rows, with this tracker's indices. If their times need no repair, `track` can take them."""
        given, ranges = ranges, self._reindexed(ranges)
        usable = find_usable(ranges, given, self._site, self._skipped)
        if self._skipped:
            self._pass_on_skipped()
        return ranges if usable is None else ranges.take(usable)

    def gather(self, ranges: Ranges, now: float = math.nan, whole: bool = True) -> Ranges:
        """The first half of `update`: the usable rounds that are ready. `now` and `whole` are `Sequencer.put`'s."""
        given, ranges = ranges, self._reindexed(ranges)
        plain = is_plain(ranges)
        if not plain:
            if (usable := find_usable(ranges, given, self._site, self._skipped)) is not None:
                ranges = ranges.take(usable)
            if math.isnan(now):  # their order is not that of arrival
                ranges = ranges.take(by_time(ranges, np.arange(len(ranges))))
        ready = self._sequencer.put(ranges, self._skipped, now, whole)
        repeated = None if plain and ready is ranges else find_repeats(ready, self._skipped)
        if self._skipped:
            self._pass_on_skipped()
        return ready if repeated is None else ready.take(~repeated)

    def _pass_on_skipped(self) -> None:
        self._backlog.flushed().skip(self._skipped)
        self._skipped = Counter()

    def _reindexed(self, ranges: Ranges) -> Ranges:
        roster = self._roster
        if len(roster.index) + len(ranges.tags) > MAX_TAGS and len(roster.index.keys() | ranges.tags) > MAX_TAGS:
            raise FirstpathError(f"there are more than {MAX_TAGS:,} tags, which is the limit")
        if ranges.anchors is not self._anchor_ids and ranges.anchors != self._anchor_ids:
            codes, listed = index_ids(ranges.anchors, self._site.anchors), index_ids(ranges.anchors, self._listed)
            self._anchor_ids, self._anchor_codes = ranges.anchors, np.where(listed < 0, listed, codes)
        tag = roster.codes(ranges.tag, ranges.tags)
        if roster.added:
            self._heights = np.resize(self._heights, len(roster.ids))
            self._heights[roster.added] = tag_heights(self._height, tuple(roster.ids[i] for i in roster.added))
            roster.added.clear()
        return reindexed(ranges, self._anchor_codes, self._site, tag=tag, tags=roster.ids)

    @property
    def due(self) -> float:
        """The `now` at which `gather` may have more, even with no new ranges."""
        return self._sequencer.due

    def track(self, ranges: Ranges) -> Fixes:
        """The second half of `update`: the fixes of what `gather` gave."""
        if not len(ranges):
            return to_fixes(np.empty(0, FIX), ranges.time, ranges.tag, self._roster.ids, self._layout.origin)
        estimate = self._method.estimate(ranges, self._heights, len(ranges))
        self._backlog.add(ranges, estimate, self._site, self._heights)
        return estimate.fixes

    def forget(self, tags: Iterable[str]) -> None:
        """Drop these tags' state. A tag that is silent for a minute starts afresh even without this."""
        self._backlog.flushed()
        indices = self._roster.forget(list(tags))
        for index in indices:
            self._method.forget(index)
        self._sequencer.forget(indices)

    def set_height(self, height: Height) -> None:
        """Go on with other heights. Only the tags whose height changes start afresh."""
        height = usual_height(self._site, height)
        heights = tag_heights(height, self._roster.ids)
        for index in np.flatnonzero(~np.isclose(heights, self._heights, equal_nan=True)).tolist():
            self._method.forget(index)
        self._height, self._heights = height, heights

    def set_site(self, site: Site) -> None:
        """Go on with anchors that have been moved, added or taken down."""
        self._backlog.flushed()
        # Tags' states know the anchors by index, so each keeps its own, even when it is gone.
        places = dict(zip((*self._site.anchors, *site.anchors), (*self._site.positions, *site.positions), strict=True))
        listed, site = site.anchors, replace(site, anchors=tuple(places), positions=np.array(list(places.values())))
        layout = lay_out(site, self._side, self._layout.origin if self._site.anchors else None)
        method = self._start(site, layout)  # a model refuses anchors other than those that it learned
        self._site, self._layout, self._listed, self._anchor_ids = site, layout, listed, None
        if isinstance(self._method, Tracking):
            self._method.engine.layout = self._layout
        else:
            self._method = method

    def summary(self) -> Summary:
        """Counts since the start, and findings from recent ranges."""
        return self.summary_job()()

    def summary_job(self) -> Callable[[], Summary]:
        """The summary as of now, to be worked out on another thread while updates go on."""
        self._pass_on_skipped()
        if not self._site.anchors:  # as while `serve` waits for boards to report theirs
            return partial(Summary, 0, Counter(), {}, (), (), ())
        return partial(deepcopy(self._backlog.flushed()).summary, self._site, self._layout, self._roster.ids)
