"""What the tracker has to say of sensors and of a site model, in words."""

import numpy as np

from firstpath.core.roster import with_room
from firstpath.core.types import Array, Site
from firstpath.estimate.engine import Estimate
from firstpath.estimate.records import SENSOR_SET_ASIDE, SENSOR_SILENT
from firstpath.statespace.layout import COMMON, LAG
from firstpath.statespace.sensors import GRAVITY, INERTIAL, WHEELED

_WORTH_SAYING = 0.02  # share of a body's fixes
_LONG_LAG = 0.05  # s
_LISTED = 20  # bodies
_SENSORS = {  # each one's name, what to look for when it disagrees, and what a flipped frame means
    INERTIAL: ("IMU", "check its axes, and that it gives rad/s", "shows that the anchors' z axis points down"),
    WHEELED: (
        "odometry",
        "the wheels may slip; or check that it gives m/s and rad/s",
        "counts its turns clockwise, or else the anchors' z axis points down",
    ),
}


class SensorTally:
    """How many of each body's fixes had each state of its IMU, and of its wheels."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, 2, SENSOR_SET_ASIDE + 1), np.int64)

    def add(self, estimate: Estimate) -> None:
        if estimate.sensor is not None:
            self.counts = with_room(self.counts, len(estimate.fixes.tags))
            np.add.at(self.counts, (estimate.fixes.tag[:, None], np.arange(2), estimate.sensor), 1)


def sensor_notes(bodies: Array, tally: SensorTally, names: tuple[str, ...]) -> list[str]:
    return [
        f"the {_SENSORS[kind][0]} of {names[index]} {finding}"
        for index in np.flatnonzero(tally.counts[: len(names)].any(axis=(1, 2)))[:_LISTED]
        for kind, counts in zip(_SENSORS, tally.counts[index], strict=True)
        for finding in _findings(bodies[index], kind, counts / counts.sum())
    ]


def _findings(body: Array, kind: int, shares: Array) -> list[str]:
    leader, sensor, (_, advice, flipped) = body["hypotheses"][body["leader"]], body["sensors"][kind - 1], _SENSORS[kind]
    aside, silent, leads = shares[SENSOR_SET_ASIDE], shares[SENSOR_SILENT], leader["kind"] == kind
    lag, deviation = leader["mean"][LAG], np.sqrt(leader["covariance"][LAG, LAG])
    found = {
        f"was set aside for {aside:.0%} of the fixes, as it disagreed with the radio: {advice}": aside > _WORTH_SAYING,
        f"was {'frozen' if sensor['frozen'] else 'silent'} for {silent:.0%} of the fixes": silent > _WORTH_SAYING,
        f"gave {sensor['unusable']:,} samples that were saturated or not numbers": sensor["unusable"],
        f"gives its forces in {'g' if sensor['unit'] == GRAVITY else 'thousandths of g'}": sensor["unit"] not in (0, 1),
        flipped: leads and leader["up"] < 0,
        "is mounted upside down": leads and sensor["upward"][2] < -0.5 * GRAVITY and kind == INERTIAL,
        f"has stamps {lag:+.2f} s from the radio's": leads and abs(lag) > max(_LONG_LAG, 2 * deviation),
    }
    return [finding for finding, holds in found.items() if holds]


def changed_boards(tags: Array, outdated: Array, site: Site) -> str:
    """Which board seems to read differently than in training, by the first such tag's offsets."""
    tag = tags[outdated[0]]
    leader, count = tag["hypotheses"][tag["leader"]], tag["link_count"]
    offsets = leader["links"]["lasting"][:count] + leader["mean"][COMMON]
    usual, worst = np.median(offsets), np.argmax(np.abs(offsets - np.median(offsets)))
    if abs(usual) > abs(offsets[worst] - usual):
        return f"all its ranges read about {usual:+.2f} m differently than in training"
    name = site.anchors[tag["links"]["anchor"][worst]]
    return f"anchor {name} reads about {offsets[worst] - usual:+.2f} m differently than in training"
