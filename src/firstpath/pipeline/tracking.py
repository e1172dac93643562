"""The tracker with its model, over blocks of prepared ranges of tags and bodies."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from firstpath.core.text import listing
from firstpath.core.types import Array, Bodies, Fixes, Imu, Odometry, Ranges, Site
from firstpath.estimate.engine import Engine, Estimate
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import ANGLES
from firstpath.estimate.rounds import rounds_of
from firstpath.estimate.state import lazy_zeros
from firstpath.models.guide import Guide
from firstpath.models.noise.policy import Policy, as_records
from firstpath.pipeline.bodies import Rig
from firstpath.pipeline.notes import SensorTally, changed_boards, sensor_notes
from firstpath.statespace.layout import BODY, TAG


class Tracking:
    def __init__(
        self,
        guide: Guide,
        site: Site,
        layout: Layout,
        bodies: Bodies,
        output_rate: float | None,
        smooth: bool,
        threads: int,
        plain_sensors: bool = False,
    ) -> None:
        """With `plain_sensors`, a body that has a sensor takes the plain noise policy instead of the guide's."""
        self._body_policies = guide.policies
        if plain_sensors:
            self._body_policies = as_records(*[Policy()] * (len(guide.policies) + 1))
            self._body_policies[:-1] = guide.policies
        self._guide, self._smooth, self._threads, self._output_rate = guide, smooth, threads, output_rate
        self._rig = Rig(bodies, output_rate) if bodies else None
        self._engines, self._tally = {TAG: Engine(layout, guide.policies, TAG, threads)}, SensorTally()
        self._tags: tuple[str, ...] = ()
        self._ahead: Ranges | None = None  # a range model reads each row once
        self.set_site(site, layout)

    def set_site(self, site: Site, layout: Layout) -> None:
        self._site, self._layout = site, layout
        self._policy_tags: tuple[str, ...] | None = None
        self._guide.place(site, layout)
        for engine in self._engines.values():
            engine.layout = layout

    def reserve(self, tags: int) -> None:
        """Before the first round, set addresses aside for this many tags' states, or as many as the system allows.

        That takes no memory, and spares a stream the stall of copying every state when more tags come.
        """
        engine = self._engines[TAG]
        while tags > len(engine.tags):
            try:
                engine.tags = lazy_zeros(tags, engine.tags.dtype)
            except OSError:
                tags //= 4

    def expect_bodies(self) -> Rig:
        self._rig = self._rig or Rig({}, self._output_rate)
        return self._rig

    def feed(self, sensor: Imu | Odometry, tags: tuple[str, ...]) -> None:
        """Take samples for the coming rounds. `tags` are those that have ranges."""
        rig = self.expect_bodies()
        rig.know(tags)
        rig.feed(sensor)

    def forget(self, tags: list[int], names: list[str]) -> None:
        """Drop tags by their indices, and bodies by their names."""
        for index in tags:
            self._guide.forget(index)
        for index in tags if self._rig is None else self._rig.forget(names):
            self._guide.forget_fixes(index)
            for engine in self._engines.values():
                engine.forget(index)

    def estimate(self, ranges: Ranges, heights: Array, rows: int, until: float = math.inf) -> Estimate:
        """Sensors give fixes up to `until` s, which is where the next block begins."""
        ranges = self._annotated(ranges, rows)
        if ranges.tags is not self._policy_tags:
            self._tags = self._policy_tags = ranges.tags
            self._policy_of = self._guide.policy_of(ranges.tags)
        if self._rig:
            estimate = self._with_bodies(self._rig, ranges, heights, until)
        else:
            rounds, engine = rounds_of(ranges), self._engines[TAG]
            smoothed = int(rounds.bounds.searchsorted(rows)) if self._smooth else None
            engine.policy_of = self._policy_of
            estimate = engine.run(ranges, rounds, heights, smoothed, self._guide.terms(ranges))
        self._guide.revise(estimate.fixes)
        return estimate

    def _annotated(self, ranges: Ranges, rows: int) -> Ranges:
        if not self._smooth:
            return self._guide.annotate(ranges if rows == len(ranges.time) else ranges.take(slice(rows)))
        done = len(self._ahead) if self._ahead else 0
        new = ranges.take(slice(done, None))
        if (annotated := self._guide.annotate(new)) is new and not done:
            return ranges
        ranges = Ranges.concatenate([part for part in (self._ahead, annotated) if part])
        self._ahead = ranges.take(slice(rows, None))
        return ranges

    def _with_bodies(self, rig: Rig, ranges: Ranges, heights: Array, until: float) -> Estimate:
        parts: list[Estimate] = []
        unit = rig.know(ranges.tags)
        by_unit, policy_of = np.full(len(rig.units.ids), np.nan), np.zeros(len(rig.units.ids), np.uint8)
        np.fmax.at(by_unit, unit, heights[: len(unit)])
        policy_of[unit] = self._policy_of
        horizon = max(until, ranges.time.max(initial=until)) if self._smooth else until
        for blocks, own in zip((TAG, BODY), rig.split(ranges), strict=True):
            rounds = rounds_of(own) if blocks is TAG else rig.rounds(own, until, horizon)
            if not len(rounds.time) and (blocks is TAG or parts):
                continue
            if blocks not in self._engines:
                self._engines[blocks] = Engine(self._layout, self._body_policies, blocks, self._threads)
            engine = self._engines[blocks]
            smoothed = int(rounds.time.searchsorted(until, "right")) if self._smooth else None
            if blocks is BODY and self._body_policies is not self._guide.policies:
                policy_of = np.where(rig.sensed[: len(policy_of)], np.uint8(len(self._guide.policies)), policy_of)
                for changed in np.flatnonzero(engine.policy_of != policy_of[: len(engine.policy_of)]):
                    engine.forget(int(changed))
            engine.mounts, engine.policy_of = rig.mounts, policy_of
            estimate = engine.run(own, rounds, by_unit, smoothed, self._guide.terms(own))
            self._tally.add(estimate)
            parts.append(replace(estimate, ranges=replace(own, tag=np.asarray(own.antenna), tags=ranges.tags)))
        if parts[0].fixes.yaw is None:  # every block has the same columns, even one without a body
            angles: dict[str, Any] = {name: np.full(len(parts[0].fixes), np.nan) for name in ANGLES}
            parts[0] = replace(parts[0], fixes=replace(parts[0].fixes, **angles))
        return parts[0] if len(parts) == 1 else _interleaved(*parts)

    def notes(self) -> list[str]:
        """On the model, and on the sensors."""
        names = self._rig.units.ids if self._rig else self._tags
        notes = list(self._guide.notes)
        for engine in self._engines.values():
            outdated = np.flatnonzero(engine.tags["outdated"][: len(names)] & engine.tags["begun"][: len(names)])
            if len(outdated):
                notes.append(
                    f"the model no longer holds for tag {listing([names[index] for index in outdated], 5)}: "
                    f"{changed_boards(engine.tags, outdated, self._site)}. Its offsets are found anew; train again"
                )
        if BODY in self._engines:
            notes += sensor_notes(self._engines[BODY].tags, self._tally, names)
        return notes


def _interleaved(a: Estimate, b: Estimate) -> Estimate:
    """Two estimates as one, in order of time."""
    fixes, done = Fixes.concatenate([a.fixes, b.fixes]), a.bounds[-1]
    order, bounds = np.lexsort((fixes.tag, fixes.time)), np.append(a.bounds, done + b.bounds[1:])
    sizes = np.diff(bounds)[order]
    edges = np.append(0, np.cumsum(sizes))
    rows = np.repeat(bounds[order] - edges[:-1], sizes) + np.arange(edges[-1])
    ranges = Ranges.concatenate([a.ranges.take(slice(done)), b.ranges])
    return Estimate(fixes.take(order), ranges.take(rows), edges, np.append(a.verdicts, b.verdicts)[rows])
