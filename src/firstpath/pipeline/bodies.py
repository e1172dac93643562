"""Gathering tags into bodies, and their sensors' samples into rounds."""

from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.roster import Roster, with_room
from firstpath.core.text import listing
from firstpath.core.types import UNNAMED_TAG, Array, Bodies, Imu, Odometry, Ranges
from firstpath.estimate.rounds import Rounds, rounds_of, with_samples
from firstpath.estimate.samples import SAMPLE, as_samples
from firstpath.estimate.track import FORGET_AFTER

GAP = 0.25  # s without a measurement, after which a sensor gives fixes by itself
GAP_RATE = 10.0  # Hz, of those
_WAITING = 2.0  # s for which samples wait for their body's first round


class Rig:
    """A tag is tracked as itself, or under its body's name. One with a sensor is a body of its own."""

    def __init__(self, bodies: Bodies, output_rate: float | None) -> None:
        self.bodies, self._rate, self._gap = bodies, output_rate or GAP_RATE, 0.0 if output_rate else GAP
        self.units = Roster(everyone=True)  # of the tags and bodies that get fixes
        self.mounts = np.zeros((0, 3))  # by tag
        self.sensed = np.zeros(0, bool)  # by unit: whether it has had a sample
        self._tags: tuple[str, ...] = ()
        self._unit_of, self._is_body = np.empty(0, np.int32), np.zeros(0, bool)
        self._samples, self._owner = np.empty(0, SAMPLE), np.empty(0, np.int32)  # in order of time
        self._latest = np.full((0, 2), np.nan)  # s: each unit's last round, and its last one with a measurement

    def _unit(self, tag: str) -> str:
        return mount.body if (mount := self.bodies.get(tag)) else tag

    def _enrol(self, names: list[str]) -> Array:
        distinct = tuple(dict.fromkeys(names))
        codes = self.units.codes(
            np.array([*map({n: i for i, n in enumerate(distinct)}.get, names)], np.int32), distinct
        )
        self._is_body = with_room(self._is_body, len(self.units.ids), False)
        self.sensed = with_room(self.sensed, len(self.units.ids), False)
        self._latest = with_room(self._latest, len(self.units.ids), np.nan)
        self.units.added.clear()
        return codes

    def know(self, tags: tuple[str, ...]) -> Array:
        """(tags,) each one's unit."""
        if tags is not self._tags:
            self._tags, self._unit_of = tags, self._enrol([*map(self._unit, tags)])
            mounts = [self.bodies.get(tag) for tag in tags]
            self.mounts = np.array([mount.at if mount else (0, 0, 0) for mount in mounts], np.float64).reshape(-1, 3)
            self._is_body[self._unit_of[[mount is not None for mount in mounts]]] = True
        return self._unit_of

    def feed(self, sensor: Imu | Odometry) -> None:
        """Samples with no tag are of the only body, or the only tag."""
        names = [*map(self._unit, sensor.tags)]
        if sensor.tags == (UNNAMED_TAG,) and UNNAMED_TAG not in self._tags:
            known = [name for name, index in self.units.index.items() if self._is_body[index]] or [*self.units.index]
            if len(known) > 1:
                raise FirstpathError(
                    f"the sensor's table needs a tag column, to say which of {listing(known, 5)} it is on"
                )
            if not (names := known):
                return
        owner = self._enrol(names)[sensor.tag]
        self._is_body[owner] = self.sensed[owner] = True
        samples, owner = np.append(self._samples, as_samples(sensor)), np.append(self._owner, owner)
        order = np.argsort(samples["time"], kind="stable")
        self._samples, self._owner = samples[order], owner[order]

    def forget(self, names: list[str]) -> list[int]:
        """Returns the units that this frees."""
        freed, self._tags = self.units.forget(names), (*self._tags,)
        self._is_body[freed], self.sensed[freed], self._latest[freed] = False, False, np.nan
        kept = ~np.isin(self._owner, freed)
        self._samples, self._owner = self._samples[kept], self._owner[kept]
        return freed

    def split(self, ranges: Ranges) -> tuple[Ranges, Ranges]:
        """The rows of tags on no body, and those of bodies, both by unit and with their own tags as antennas."""
        unit = self.know(ranges.tags)[ranges.tag]
        ranges, order = (
            replace(ranges, tag=unit, antenna=ranges.tag, tags=self.units.ids),
            np.lexsort((unit, ranges.time)),
        )
        posed = self._is_body[unit[order]]
        return ranges.take(order[~posed]), ranges.take(order[posed])

    def rounds(self, ranges: Ranges, until: float, horizon: float) -> Rounds:
        """The rounds of bodies' rows, and those that their sensors add, up to `horizon` s.

        The rounds up to `until` are taken to be done with.
        """
        radio, count = rounds_of(ranges), int(self._samples["time"].searchsorted(horizon, "right"))
        samples, owner = self._samples[:count], self._owner[:count]
        ticks = self._ticks(radio, samples["time"], owner)
        time, unit = np.append(radio.time, ticks.imag), np.append(radio.tag, ticks.real).astype(np.int32)
        order, sizes = np.lexsort((unit, time)), np.append(np.diff(radio.bounds), np.zeros(len(ticks), np.int64))
        rounds = with_samples(Rounds(time[order], unit[order], np.append(0, np.cumsum(sizes[order]))), samples, owner)

        done, had = time <= until, np.zeros(len(self._latest), bool)
        for column, rows in enumerate((done, done & (sizes > 0))):
            np.fmax.at(self._latest[:, column], unit[rows], time[rows])
        had[unit[done]] = True
        used = had[owner] & (samples["time"] <= self._latest[owner, 0])
        used |= samples["time"] < min(until, samples["time"].max(initial=-np.inf)) - _WAITING
        if used.any():
            kept = np.append(~used, np.ones(len(self._samples) - count, bool))
            self._samples, self._owner = self._samples[kept], self._owner[kept]
        return rounds

    def _ticks(self, radio: Rounds, time: Array, owner: Array) -> Array:
        """Unit + 1j time, for the steady times that samples have passed and that need a fix."""
        ticks = np.unique(owner + 1j * (np.floor(time * self._rate + 1e-9) / self._rate))
        unit, time = ticks.real.astype(np.intp), ticks.imag
        heard = np.append(-1, np.sort(radio.tag + 1j * radio.time))  # complex numbers sort by their real part first
        before = heard[np.searchsorted(heard, ticks, "right") - 1]
        silence = time - np.where(before.real == unit, before.imag, self._latest[unit, 1])
        return ticks[(silence > self._gap) & (silence < FORGET_AFTER) & ~(time <= self._latest[unit, 0])]
