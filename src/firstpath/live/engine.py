"""Whole rounds in; fixes out to the sinks and the map."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Height, Ranges, Site
from firstpath.estimate.layout import Side
from firstpath.formats.devices.rounds import Round, to_ranges
from firstpath.live.ledger import Ledger
from firstpath.live.scene import Scene
from firstpath.live.sinks.base import Batch, Sink
from firstpath.live.sinks.files import Recorder
from firstpath.models.load import ModelChoice
from firstpath.pipeline.tracker import Tracker

_TRIAL_SITE = Site(("a", "b", "c", "d"), np.array([[0, 0, 2], [5, 0, 2.5], [5, 5, 2], [0, 5, 0.5]], dtype=np.float64))


@dataclass(frozen=True)
class Tracking:
    """`Tracker`'s options."""

    height: Height = None
    side: Side = None
    model: ModelChoice = None

    def start(self, site: Site) -> Tracker:
        return Tracker(site, height=self.height, side=self.side, model=self.model)

    def warm_up(self, site: Site | None) -> None:
        """Check the options and load the compiled code, so that the first real round does not wait for it."""
        site = site or _TRIAL_SITE
        tracker, heard = self.start(site), site.positions[:8]
        distances = np.linalg.norm(heard - heard.mean(axis=0), axis=1)
        for step in range(40):  # enough for a summary, and out of order, as live batches are
            rounds = [Round(step / 10 - lag, str(lag), list(site.anchors[:8]), distances.tolist()) for lag in (0, 0.01)]
            with suppress(FirstpathError):  # these ranges are made up, so a model or a check may refuse them
                tracker.update(to_ranges(rounds[: 1 + step % 2]))
        tracker.summary()


class Engine:
    """Lives in the event loop."""

    def __init__(self, site: Site | None, tracking: Tracking, ledger: Ledger) -> None:
        self.site_is_given = site is not None
        self.scene = Scene(site)
        self.tracker = tracking.start(site or Site((), np.empty((0, 3))))
        self.sinks: list[Sink] = []
        self.recorder: Recorder | None = None
        self._ledger = ledger

    def learn_site(self, site: Site | None) -> None:
        """Take the coordinates that boards have reported so far, unless the user gave their own."""
        if self.site_is_given or site is None:
            return
        self.scene.site = site
        if self.recorder:
            self.recorder.keep_site(site)
        self.tracker.set_site(site)

    def process(self, ranges: Ranges) -> None:
        self._ledger.ranges += len(ranges)
        if self.recorder:
            self.recorder.send(ranges)
        if self.scene.site is None:
            self._without_site(len(ranges))
            return
        batch = Batch(self.tracker.update(ranges))
        self._ledger.fixes += len(batch)
        if len(batch):
            for sink in self.sinks:
                sink.send(batch)
        self.scene.add(ranges, batch, time.monotonic())

    def _without_site(self, count: int) -> None:
        if not self.recorder:
            raise FirstpathError("these ranges come without their anchors' coordinates: give --anchors")
        self._ledger.skipped["range recorded, but with no anchors to locate it by"] += count
        self._ledger.say_once("No anchors' coordinates, so ranges are recorded but not located: give --anchors.")

    async def sinks_have_room(self) -> None:
        """For sources that can wait, and so need lose nothing."""
        while any(sink.backed_up() for sink in self.sinks) or (self.recorder and self.recorder.backed_up()):
            await asyncio.sleep(0.01)
