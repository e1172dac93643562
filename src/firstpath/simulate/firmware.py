"""What happens between the chip and the log: device offsets, noise, outliers, losses, filtering and rounding."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array, Ranges
from firstpath.simulate.fields import Field
from firstpath.simulate.scenario import Scenario

_DRIFT_SECONDS = 30.0
_OUTAGE_SECONDS = 3.0
_DETOUR_METRES = 1.5  # of range, over which a link finds or loses its direct path
_STALE_ROUNDS = 10  # a filter forgets a link that has been silent for longer


class Firmware:
    """All devices' faults. It remembers each link's last reading, so blocks must pass through it in order."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._radio = radio = scenario.radio
        self._rng = rng
        tags = [tag for tag in scenario.tags for _ in range(tag.count)]
        drawn = rng.normal(0, radio.antenna_delay, len(scenario.anchors) + len(tags))
        given = np.array([anchor.offset for anchor in scenario.anchors] + [tag.offset for tag in tags], np.float64)
        offsets = np.where(np.isnan(given), drawn, given)
        self._anchor_offsets, self._tag_offsets = np.split(offsets, [len(scenario.anchors)])
        self._drift = Field.draw(len(scenario.anchors), _DRIFT_SECONDS, rng)
        self._outages = Field.draw(len(scenario.anchors), _OUTAGE_SECONDS, rng)
        own = rng.spawn(1)[0]  # so that these faults, when off, leave the others' draws as they are
        self._flutter = Field.draw(len(scenario.anchors), radio.flutter_time, own, spread=1.2)
        self._detours = Field.draw(len(scenario.anchors), _DETOUR_METRES, own)
        self._detour_sizes = Field.draw(len(scenario.anchors), 4 * _DETOUR_METRES, own, spread=0.3)
        self._patience = _STALE_ROUNDS / np.array([tag.rate or radio.rate for tag in tags])
        remembers = radio.smoothing or radio.repeats or radio.hold
        self._memory = np.full((len(tags), len(scenario.anchors), 2), -np.inf) if remembers else None

    def device_error(self, ranges: Ranges) -> Array:
        """The (n,) constant part of each range's error in metres: the common offset and both antenna delays."""
        return self._radio.offset + self._anchor_offsets[ranges.anchor] + self._tag_offsets[ranges.tag]

    def report(self, ranges: Ranges, heard: Array) -> Ranges:
        """Turn the chip's ranges into those that reach the log."""
        radio, rng, count = self._radio, self._rng, len(ranges)
        moment = np.column_stack([ranges.time, 1e3 * ranges.tag, np.zeros(count)])
        values = ranges.range + self.device_error(ranges) + rng.normal(0, radio.noise, count)
        values += radio.drift * self._drift.at(moment, ranges.anchor) + radio.scale * ranges.range
        if radio.flutter:
            values += radio.flutter * np.expm1(0.7 * self._flutter.at(moment, ranges.anchor))  # mostly long
        if radio.detours:
            place = np.column_stack([np.asarray(ranges.true_range), moment[:, 1:]])
            length = 0.3 * (20 / 0.3) ** ndtr(self._detour_sizes.at(place, ranges.anchor)) ** 2
            values += length * (self._detours.at(place, ranges.anchor) < ndtri(radio.detours))

        luck, size = rng.random(count), rng.random(count)
        values += np.where(luck < radio.long_outliers, 0.3 * 100**size, 0)  # 0.3 to 30 m
        values -= np.where(luck >= 1 - radio.short_outliers, np.maximum(values, 0) * (0.05 + 0.95 * size), 0)

        kept = heard & (rng.random(count) >= radio.dropouts)
        if radio.outages:
            kept &= self._outages.at(moment, ranges.anchor) > ndtri(radio.outages)
        if self._memory is not None:
            weights = np.where(rng.random(count) < radio.repeats, 1.0, radio.smoothing)
            links = ranges.time, ranges.tag, ranges.anchor
            _filter(values, kept, weights, self._patience, radio.hold, *links, self._memory)
        ranges, values = ranges.take(kept), values[kept]
        if radio.quantisation > 1e-6:
            values = np.rint(values / radio.quantisation) * radio.quantisation
        return replace(ranges, range=values.round(6))


@cached_njit
def _filter(
    values: Array,
    kept: Array,
    weights: Array,
    patience: Array,
    hold: float,
    time: Array,
    tag: Array,
    anchor: Array,
    memory: Array,
) -> None:
    """Mix each kept value with its link's last, and put that one in place of a lost value for `hold` seconds.

    `memory` holds (tags, anchors) pairs of value and time.
    """
    for row in range(len(values)):
        last = memory[tag[row], anchor[row]]
        if kept[row]:
            if time[row] - last[1] < patience[tag[row]]:
                values[row] += weights[row] * (last[0] - values[row])
            last[0], last[1] = values[row], time[row]
        elif time[row] - last[1] < hold:
            values[row], kept[row] = last[0], True
