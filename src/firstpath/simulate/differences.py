"""TDoA from the errors of single links: a difference is the true one, plus its anchor's error, less its reference's."""

from dataclasses import replace

import numpy as np

from firstpath.core.types import Array, Ranges
from firstpath.simulate.fields import Field
from firstpath.simulate.scenario import Scenario

_SYNC_SECONDS = 1.0
_ANCHOR, _TIME, _ERROR, _DEVICE, _NLOS = range(5)  # what a difference needs of its reference's link


class Differencer:
    """Pairs up the links of TDoA tags. It remembers each tag's last packet, so blocks must pass through it in order."""

    def __init__(self, scenario: Scenario, anchors: Array, rng: np.random.Generator) -> None:
        self._radio, self._anchors = scenario.radio, anchors
        self._modes = np.array(scenario.modes())
        self._rounds = 1 / np.array(
            [tag.rate or scenario.radio.rate for tag in scenario.tags for _ in range(tag.count)]
        )
        self._sync = Field.draw(len(anchors), _SYNC_SECONDS, rng)
        self._last = np.full((len(self._modes), 5), -np.inf)

    def pair(self, links: Ranges, antenna: Array, device_error: Array) -> tuple[Ranges, Array]:
        """Turn links, whose tags are at (n, 3) `antenna`, into differences. Returns those and their devices' errors.

        Rows of ranging tags pass as they are. The powers and the CIR stay those of the anchor's own link.
        """
        true_range, mode = np.asarray(links.true_range), self._modes[links.tag]
        clock = self._radio.sync_error * self._sync.at(np.outer(links.time, [1, 0, 0]), links.anchor)
        error = links.range - true_range + clock
        own = np.column_stack([links.anchor, links.time, error, device_error, np.asarray(links.nlos)])
        other = np.full(own.shape, -np.inf)
        uplink, downlink = (np.flatnonzero(mode == name) for name in ("uplink", "downlink"))
        other[uplink] = own[_round_references(links, uplink, self._radio.reference == "nearest")]
        self._follow(links.tag, downlink, own, other)
        paired = (other[:, _ANCHOR] != links.anchor) & (links.time - other[:, _TIME] < self._rounds[links.tag])

        other[~paired] = [-1, 0, 0, 0, 0]
        reference = other[:, _ANCHOR].astype(np.int32)
        true_range = true_range - paired * np.linalg.norm(antenna - self._anchors[reference], axis=1)
        values = np.where(paired, (true_range + own[:, _ERROR] - other[:, _ERROR]).round(4), links.range)
        nlos = np.maximum(own[:, _NLOS], other[:, _NLOS])
        kept = paired | (mode == "ranging")
        differences = replace(links, range=values, reference=reference, true_range=true_range, nlos=nlos)
        return differences.take(kept), (device_error - other[:, _DEVICE])[kept]

    def _follow(self, tag: Array, rows: Array, own: Array, other: Array) -> None:
        """Make each of these rows' reference the packet that its tag heard last."""
        rows = rows[np.argsort(tag[rows], kind="stable")]
        first, last = np.diff(tag[rows], prepend=-1) != 0, np.diff(tag[rows], append=-1) != 0
        other[rows] = np.where(first[:, None], self._last[tag[rows]], own[np.roll(rows, 1)])
        self._last[tag[rows[last]]] = own[rows[last]]


def _round_references(links: Ranges, rows: Array, nearest: bool) -> Array:
    """For each of these rows, the row of its round's first anchor, or of the one that heard it soonest."""
    starts = (np.diff(links.time[rows], prepend=-np.inf) != 0) | (np.diff(links.tag[rows], prepend=-1) != 0)
    rounds = np.cumsum(starts) - 1
    ranked = rows[np.lexsort((links.range[rows], rounds))] if nearest else rows
    return ranked[starts][rounds]
