"""Locating tags as their ranges arrive."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from firstpath.calibrate.clocks import Synchroniser
from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.limits import MAX_TAGS
from firstpath.core.roster import Roster
from firstpath.core.tracks import heights_of
from firstpath.core.types import Fixes, Height, Imu, Odometry, Ranges, Recording, Site, index_ids
from firstpath.estimate.layout import Inside, Side, lay_out
from firstpath.estimate.records import FIX, to_fixes
from firstpath.formats.clock.sequencer import Sequencer
from firstpath.formats.read import read_imu, read_odometry, read_ranges
from firstpath.formats.recordings import with_own_tags
from firstpath.models.load import ModelChoice
from firstpath.pipeline.backlog import Backlog
from firstpath.pipeline.methods import ONLY_TRACKER, Positioning, start_method, usual_height
from firstpath.pipeline.rounds import by_time, check_units, find_repeats, find_usable, is_plain, reindexed
from firstpath.pipeline.setup import Setup
from firstpath.pipeline.steady import Steady
from firstpath.pipeline.summary import Monitor, Summary
from firstpath.pipeline.tracking import Tracking

_NO_RANGES = Ranges(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0), (), ())
CROWD = 16_384  # tags; more than one service keeps up with at 2 Hz
UNITS_CHECKED = 100  # ranges at the start of a stream


class Tracker:
    """The causal tracker on a stream. It gives the same fixes as `locate(causal=True)`, and takes its options."""

    def __init__(
        self,
        anchors: Any = None,
        *,
        site: PathLike | None = None,
        height: Height = None,
        side: Side = None,
        model: ModelChoice = None,
        inside: Inside = None,
        body: Any = None,
        output_rate: float | None = None,
    ) -> None:
        setup = Setup.of(site, anchors, body, height=height, side=side, inside=inside, model=model)
        if setup.site is None:
            raise FirstpathError("a tracker needs the anchors, or a site file that lists them")
        self._site, self._side, self._inside, self._bodies = setup.site, setup.side, setup.inside, setup.body or {}
        self._height = usual_height(self._site, setup.height)
        self._layout = lay_out(self._site, self._side, inside=self._inside)
        self._steady = None if output_rate is None else Steady(output_rate, smoothed=False)
        method = start_method(
            "tracker", setup.model, self._site, self._layout, self._height, bodies=self._bodies, output_rate=output_rate
        )
        assert isinstance(method, Tracking | Positioning)
        self._method, self._sensed = method, False
        self._clocks: Synchroniser | None = None
        self._backlog, self._heard = Backlog(Monitor(recent=True)), 0
        self._roster, self._heights, self._sequencer = Roster(everyone=True), np.empty(0), Sequencer()
        self._skipped: Counter[str] = Counter()  # since the monitor was last told
        self._listed = self._site.anchors  # those of the site's anchors that have not been taken down
        self._anchor_ids: tuple[str, ...] | None = None  # of the latest call, with their indices into the site's
        self._anchor_codes = np.empty(0, np.int32)

    def update(self, ranges: Any = None, *, imu: Any = None, odometry: Any = None) -> Fixes:
        """Take whole rounds, of any tags, and any sensors' samples since the last call. Returns a fix per round.

        Each may be anything that its reader takes; `Ranges`, `Imu` and `Odometry` are quickest. Rounds older than a
        tag's latest are dropped and counted. A call has a fixed cost, so pass all that waits.
        """
        if not isinstance(ranges, Ranges):
            recording = Recording(_NO_RANGES) if ranges is None else read_ranges(ranges, anchors=self._site)
            self._skipped += recording.skipped
            ranges = self.with_differences(recording)
        if self._heard < UNITS_CHECKED:
            check_units(self._reindexed(ranges), self._site)
            self._heard += len(ranges)
        ready = self.gather(ranges)
        if imu is not None:
            self.feed(read_imu(imu, self._skipped))
        if odometry is not None:
            self.feed(read_odometry(odometry, self._skipped))
        return self.track(ready)

    def with_differences(self, recording: Recording, final: bool = False) -> Ranges:
        """A recording's ranges, and the differences that its raw arrivals complete. `final` ends their stream."""
        parts = []
        if recording.arrivals is not None:
            self._clocks = self._clocks or Synchroniser(self._site)
            parts.append(self._clocks.update(recording.arrivals))
        if self._clocks is None or not (parts or final):
            return recording.ranges
        parts += [self._clocks.flush()] if final else []
        self._skipped += self._clocks.take_skipped()
        if final:
            self._backlog.flushed().clocks(self._clocks.report())
            self._clocks = None
        found = [part for part in (recording.ranges, *map(with_own_tags, parts)) if len(part)]
        return Ranges.concatenate(found or [recording.ranges])

    def expect_crowd(self) -> None:
        """Before the first round: make room, so that no later call stalls for it."""
        if isinstance(self._method, Tracking):
            self._method.reserve(CROWD)

    def expect_sensors(self) -> Tracking:
        """Give fixes the columns of bodies from the start, as a table that grows needs."""
        if not isinstance(self._method, Tracking):
            raise FirstpathError(ONLY_TRACKER)
        self._method.expect_bodies()
        return self._method

    def feed(self, sensor: Imu | Odometry) -> None:
        """Keep samples for the next call of `track`."""
        self.expect_sensors().feed(sensor, self._roster.ids)
        self._sensed = True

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
            self._heights[roster.added] = heights_of(
                self._height, tuple(roster.ids[i] for i in roster.added), self._bodies
            )
            roster.added.clear()
        return reindexed(ranges, self._anchor_codes, self._site, tag=tag, tags=roster.ids)

    @property
    def due(self) -> float:
        """The `now` at which `gather` may have more, even with no new ranges."""
        return self._sequencer.due

    def track(self, ranges: Ranges) -> Fixes:
        """The second half of `update`: the fixes of what `gather` gave."""
        if not len(ranges.time):
            if not self._sensed:
                return to_fixes(np.empty(0, FIX), ranges.time, ranges.tag, self._roster.ids, self._layout)
            ranges = replace(_NO_RANGES, tags=self._roster.ids)
        estimate, self._sensed = self._method.estimate(ranges, self._heights, len(ranges.time)), False
        self._backlog.add(estimate, self._site, self._heights)
        return self._steady.update(estimate.fixes) if self._steady else estimate.fixes

    def forget(self, tags: Iterable[str]) -> None:
        """Drop the state of these tags or bodies. A tag that is silent for a minute starts afresh even without this."""
        self._backlog.flushed()
        names = list(tags)
        indices = self._roster.forget(names)
        self._method.forget(indices, names)
        self._sequencer.forget(indices)

    def set_height(self, height: Height) -> None:
        """Go on with other heights. Only the tags whose height changes start afresh."""
        height = usual_height(self._site, height)
        heights = heights_of(height, self._roster.ids, self._bodies)
        changed = np.flatnonzero(~np.isclose(heights, self._heights, equal_nan=True)).tolist()
        names = [self._roster.ids[index] for index in changed]
        self._method.forget(changed, [self._bodies[name].body if name in self._bodies else name for name in names])
        self._height, self._heights = height, heights

    def set_site(self, site: Site) -> None:
        """Go on with anchors that have been moved, added or taken down."""
        self._backlog.flushed()
        # Tags' states know the anchors by index, so each keeps its own, even when it is gone.
        places = dict(zip((*self._site.anchors, *site.anchors), (*self._site.positions, *site.positions), strict=True))
        listed, site = site.anchors, replace(site, anchors=tuple(places), positions=np.array(list(places.values())))
        layout = lay_out(site, self._side, self._layout.origin if self._site.anchors else None, self._inside)
        self._method.set_site(site, layout)  # a position network refuses anchors other than those that it learned
        if site.anchors != self._site.anchors or not np.array_equal(site.positions, self._site.positions):
            self._clocks = None
        self._site, self._layout, self._listed, self._anchor_ids = site, layout, listed, None

    def summary(self) -> Summary:
        """Counts since the start, and findings from recent ranges."""
        return self.summary_job()()

    def summary_job(self) -> Callable[[], Summary]:
        """The summary as of now, to be worked out on another thread while updates go on."""
        self._pass_on_skipped()
        if not self._site.anchors:  # as while `serve` waits for boards to report theirs
            return partial(Summary, 0, Counter(), {}, (), (), ())
        monitor = self._backlog.flushed()
        if self._clocks:
            monitor.clocks(self._clocks.report())
        return partial(deepcopy(monitor).summary, self._site, self._layout, self._method.notes())
