"""What happens between the chip and the log: device offsets, noise, outliers, losses, filtering and rounding."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array, Ranges
from firstpath.simulate.fields import Field
from firstpath.simulate.scenario import Scenario

_DRIFT_SECONDS = 30.0
_OUTAGE_SECONDS = 3.0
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
        self._patience = _STALE_ROUNDS / np.array([tag.rate or radio.rate for tag in tags])
        remembers = radio.smoothing or radio.repeats
        self._memory = np.zeros((len(tags), len(scenario.anchors), 2)) if remembers else None

    def device_error(self, ranges: Ranges) -> Array:
        """The (n,) constant part of each range's error in metres: the common offset and both antenna delays."""
        return self._radio.offset + self._anchor_offsets[ranges.anchor] + self._tag_offsets[ranges.tag]

    def report(self, ranges: Ranges, heard: Array) -> Ranges:
        """Turn the chip's ranges into those that reach the log."""
        radio, rng, count = self._radio, self._rng, len(ranges)
        moment = np.column_stack([ranges.time, 1e3 * ranges.tag, np.zeros(count)])
        values = ranges.range + self.device_error(ranges) + rng.normal(0, radio.noise, count)
        values += radio.drift * self._drift.at(moment, ranges.anchor)

        luck, size = rng.random(count), rng.random(count)
        values += np.where(luck < radio.long_outliers, 0.3 * 100**size, 0)  # 0.3 to 30 m
        values -= np.where(luck >= 1 - radio.short_outliers, np.maximum(values, 0) * (0.05 + 0.95 * size), 0)

        kept = heard & (rng.random(count) >= radio.dropouts)
        if radio.outages:
            kept &= self._outages.at(moment, ranges.anchor) > ndtri(radio.outages)
        ranges, values = ranges.take(kept), values[kept]
        if self._memory is not None:
            weights = np.where(rng.random(len(values)) < radio.repeats, 1.0, radio.smoothing)
            _filter(
                values,
                weights,
                ranges.time + self._patience[ranges.tag],
                ranges.time,
                ranges.tag,
                ranges.anchor,
                self._memory,
            )
        if radio.quantisation > 1e-6:
            values = np.rint(values / radio.quantisation) * radio.quantisation
        return replace(ranges, range=values.round(6))


@cached_njit
def _filter(
    values: Array, weights: Array, expiry: Array, time: Array, tag: Array, anchor: Array, memory: Array
) -> None:
    """Mix each value with its link's last, in place. `memory` holds (tags, anchors) pairs of value and expiry."""
    for row in range(len(values)):
        last = memory[tag[row], anchor[row]]
        if time[row] < last[1]:
            values[row] += weights[row] * (last[0] - values[row])
        last[0], last[1] = values[row], expiry[row]
