"""Ranges and samples in; fixes out to the sinks, the events and the map. Nothing that a board sends may stop it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from firstpath.calibrate.clocks import Synchroniser
from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_TAGS
from firstpath.core.types import Fixes, Odometry, Ranges, Recording, Site, index_ids
from firstpath.formats.devices.rounds import Round, to_ranges
from firstpath.formats.recordings import Tagged, spelt_as, streams_of, with_own_tags
from firstpath.live.events import EventDesk
from firstpath.live.ledger import Ledger
from firstpath.live.premises import Premises
from firstpath.live.scene import Scene
from firstpath.live.settings import SENSORS
from firstpath.live.sinks.base import Batch, Sink
from firstpath.live.sinks.files import Recorder
from firstpath.live.spelling import Speller
from firstpath.pipeline.rounds import check_units, reindexed
from firstpath.site.events import Watcher

NO_ANCHORS = "these ranges come without their anchors' coordinates: give --anchors"
UNIT_ROWS = 30, 2_000  # the fewest and the most ranges by which their unit is judged
_TRIAL_CROWD = 200  # tags
_TRIAL_SITE = Site(("a", "b", "c", "d"), np.array([[0, 0, 2], [5, 0, 2.5], [5, 5, 2], [0, 5, 0.5]], dtype=np.float64))


def warm_up(premises: Premises, steps: int = 40) -> None:
    """Check the options and load the compiled code, so that the first real round does not wait for it."""
    site = premises.site or _TRIAL_SITE
    tracker, watcher, heard = premises.start(site), Watcher(premises.zones), site.positions[:8]
    distances = np.linalg.norm(heard - heard.mean(axis=0), axis=1)
    if premises.setup.body or premises.options.imu or premises.options.odometry:
        tracker.feed(Odometry(np.zeros(1), np.zeros(1, np.int32), np.zeros(1), np.zeros(1), ("0.0",)))
    for step in range(steps):  # enough for a summary; out of order, as live batches are; and at last a crowd
        lags = np.arange(1 + step % 2 if step < steps - 1 else _TRIAL_CROWD) / 1e4
        rounds = [Round(step / 10 - lag, str(lag), list(site.anchors[:8]), distances.tolist()) for lag in lags.tolist()]
        with suppress(FirstpathError):  # these ranges are made up, so a model may refuse them
            watcher.update(tracker.track(tracker.gather(to_ranges(rounds), step / 10)), step / 10)
    with suppress(FirstpathError):
        tracker.track(tracker.gather(to_ranges([]), math.inf))
    tracker.summary()
    Synchroniser(_TRIAL_SITE).flush()  # any stream may turn out to hold raw arrivals


class Engine:
    """Lives in the event loop. Times named `now` are the service's monotonic clock."""

    def __init__(self, premises: Premises, expiry: float, ledger: Ledger) -> None:
        self.premises, self.expiry, self._ledger = premises, expiry, ledger
        self.tracker = premises.start(premises.site)
        self.scene, self.desk = Scene(premises.site), EventDesk(premises, expiry, ledger)
        self.sinks: list[Sink] = []
        self.recorder: Recorder | None = None
        self._heard: dict[str, float] = {}  # by tag, and by body
        self._speller = Speller()
        self._sample: deque[Ranges] = deque(maxlen=UNIT_ROWS[0])  # as they came

    def move_in(self, premises: Premises) -> None:
        """Go on with an edited site. Tracks carry on, unless the floors or their basis are others."""
        old, site = self.premises, premises.placed(self.scene.site)
        frames = [known and (known.has_heights, known.floors) for known in (self.scene.site, site)]
        if frames[0] != frames[1] or old.basis() != premises.basis():
            self.tracker = premises.start(site)
        else:
            if site:
                self.tracker.set_site(site)
            self.tracker.set_height(premises.setup.height)
        self.premises, self.scene.site = premises, site
        self.desk.move_in(premises)

    def learn_site(self, site: Site | None) -> None:
        """Take the coordinates that boards have reported so far, unless the user gave their own."""
        if self.premises.site is not None or site is None:
            return
        if self.recorder:
            self.recorder.keep_site(site)
        try:
            site = self.premises.placed(site) or site
            self.tracker.set_site(site)
        except FirstpathError as error:
            self._ledger.problem("the boards' anchors", str(error))
        else:
            self._ledger.problem("the boards' anchors")
            self._ledger.problem("the anchors")
            self.scene.site = site

    def receive(self, recording: Recording, now: float, whole: bool) -> None:
        """Rows as they arrive, or none when the tracker is due. `now` is infinite at the end."""
        if site := self._take_in(recording):
            recording = spelt_as(recording, site.anchors, self._speller)
            if len(recording.ranges):
                self._sample.append(recording.ranges)
            self._locate(recording, now == math.inf, lambda ranges: self.tracker.gather(ranges, now, whole))

    def play(self, recording: Recording) -> None:
        """Whole rounds whose times are already repaired, and the samples up to the last of them."""
        if self._take_in(recording):
            self._locate(recording, False, self.tracker.admit)

    def _take_in(self, recording: Recording) -> Site | None:
        """Count and record all that came. Returns the site, if there is one to locate it in."""
        count = len(recording.ranges) + len(recording.arrivals or ())
        self._ledger.ranges += count
        if self.recorder:
            for rows in filter(len, streams_of(recording).values()):
                self.recorder.send(rows)
        if self.scene.site is None and count:
            self._ledger.skipped["range with no anchors to locate it by"] += count
            if self.recorder:
                self._ledger.say_once("No anchors' coordinates, so ranges are recorded but not located.")
            else:
                self._ledger.problem("the anchors", NO_ANCHORS)
        return self.scene.site

    def _within_limit(self, rows: Tagged) -> Tagged:
        """Without the rows of new tags, if there is no room for those. The rest count as heard."""
        if len(self._heard) + len(rows.tags) > MAX_TAGS:
            known = np.array([tag in self._heard for tag in rows.tags], bool)
            if len(self._heard) + np.count_nonzero(~known) > MAX_TAGS:
                self._ledger.skipped[f"range of a tag past the limit of {MAX_TAGS:,}"] += int(np.sum(~known[rows.tag]))
                rows = with_own_tags(rows.take(known[rows.tag]))
        self._heard.update(dict.fromkeys(self.with_bodies(rows.tags), time.monotonic()))
        return rows

    def with_bodies(self, tags: Collection[str]) -> Collection[str]:
        """These tags, and the bodies that they are on."""
        bodies = self.premises.setup.body
        return {*tags, *(mount.body for mount in map(bodies.get, tags) if mount)} if bodies else tags

    def _locate(self, recording: Recording, final: bool, prepare: Callable[[Ranges], Ranges]) -> None:
        ranges = recording.ranges
        try:
            ranges = prepare(self._within_limit(self.tracker.with_differences(recording, final)))
            sensed = [self._feed(name, getattr(recording, name)) for name in SENSORS if getattr(recording, name)]
            if not (len(ranges) or any(sensed)):
                return
            fixes = self._track(ranges)
        except Exception as error:  # even a fault of ours should cost these ranges, not the whole site's positions
            self._ledger.say_once(f"note: some ranges could not be tracked: {error}", f"track {type(error)}")
            self._ledger.skipped["range that the tracker refused"] += len(ranges)
            return
        batch, now = Batch(fixes), time.monotonic()
        self._ledger.fixes += len(batch)
        if len(batch):
            for sink in self.sinks:
                sink.send(batch)
            self.desk.add(fixes)
            self.scene.add_fixes(fixes, now)
        if len(ranges):
            self.scene.add_ranges(ranges, now)

    def _feed(self, name: str, samples: Any) -> bool:
        try:
            self.tracker.feed(self._within_limit(samples))
        except FirstpathError as error:  # the radio carries on
            self._ledger.problem(f"the {SENSORS[name]}", str(error), gist=True)
            self._ledger.skipped[f"{SENSORS[name]} sample that the tracker refused"] += len(samples)
            return False
        self._ledger.problem(f"the {SENSORS[name]}")
        return True

    def _track(self, ranges: Ranges) -> Fixes:
        try:
            return self.tracker.track(ranges)
        except FirstpathError as error:
            if ranges.cir is None:
                raise
            self._ledger.say_once(f"note: such CIRs are left out: {error}", "CIR")
            self._ledger.drop("CIRs that came with an unusable one", len(ranges))
            return self.tracker.track(replace(ranges, cir=None, first_path=None))

    def check_units(self) -> None:
        """A log in another unit is refused. A stream goes on, since its next ranges may be right."""
        if (site := self.scene.site) is None or sum(map(len, self._sample)) < UNIT_ROWS[0]:
            return
        most = math.ceil(UNIT_ROWS[1] / len(self._sample))
        sample = Ranges.concatenate([part.take(slice(most)) for part in self._sample])
        try:
            check_units(reindexed(sample, index_ids(sample.anchors, site.anchors), site), site)
        except FirstpathError as error:
            self._ledger.problem("the unit", str(error), gist=True)
        else:
            self._ledger.problem("the unit")
        self._sample.clear()

    def expire(self, now: float) -> list[str]:
        """Forget, and name, the tags that have been silent for too long."""
        silent = [tag for tag, heard in self._heard.items() if heard < now - self.expiry]
        for tag in silent:
            del self._heard[tag]
        self.tracker.forget(silent)
        self.scene.expire(now - self.expiry)
        return silent

    async def sinks_have_room(self) -> None:
        """For sources that can wait, and so need lose nothing."""
        while any(out.backed_up() for out in (*self.sinks, *self.desk.sinks, self.recorder) if out):
            await asyncio.sleep(0.01)
