"""What the tracker has to say of sensors and of a site model, in words."""

import numpy as np

from firstpath.core.roster import with_room
from firstpath.core.types import Array, Site
from firstpath.estimate.engine import Estimate
from firstpath.estimate.records import SENSOR_SET_ASIDE, SENSOR_SILENT
from firstpath.statespace.layout import COMMON, LAG
from firstpath.statespace.sensors import FREE, GRAVITY, WHEELED

_WORTH_SAYING = 0.02  # share of a body's fixes
_LONG_LAG = 0.05  # s
_LISTED = 20  # bodies


class SensorTally:
    """How many of each body's fixes had each state of its sensor."""

    def __init__(self) -> None:
        self.counts = np.zeros((0, SENSOR_SET_ASIDE + 1), np.int64)

    def add(self, estimate: Estimate) -> None:
        if estimate.sensor is not None:
            self.counts = with_room(self.counts, len(estimate.fixes.tags))
            np.add.at(self.counts, (estimate.fixes.tag, estimate.sensor), 1)


def sensor_notes(bodies: Array, tally: SensorTally, names: tuple[str, ...]) -> list[str]:
    notes = []
    for index in np.flatnonzero(tally.counts[: len(names)].any(axis=1))[:_LISTED]:
        body, shares = bodies[index], tally.counts[index] / tally.counts[index].sum()
        leader, (imu, wheels) = body["hypotheses"][body["leader"]], body["sensors"]
        sensor, units = (
            ("odometry", "m/s and rad/s") if body["kind"] == WHEELED else ("IMU", "rad/s, not degrees a second")
        )
        aside, silent, lag = shares[SENSOR_SET_ASIDE], shares[SENSOR_SILENT], leader["mean"][LAG]
        unusable, lagging = imu["unusable"] + wheels["unusable"], 3 * np.sqrt(leader["covariance"][LAG, LAG])
        found = {
            f"was set aside for {aside:.0%} of the fixes, as it disagreed with the radio: "
            f"it may slip or saturate, or check its axes and that it gives {units}": aside > _WORTH_SAYING,
            f"was silent for {silent:.0%} of the fixes": silent > _WORTH_SAYING,
            f"gave {unusable:,} samples that were saturated or not numbers": unusable,
            f"gives its forces in {'g' if imu['unit'] == GRAVITY else 'thousandths of g'}": imu["unit"] not in (0, 1),
            "shows that the anchors' z axis points down": leader["kind"] != FREE and leader["up"] < 0,
            f"has stamps {lag:+.2f} s from the radio's": abs(lag) > max(_LONG_LAG, lagging),
        }
        notes += [f"the {sensor} of {names[index]} {what}" for what, holds in found.items() if holds]
    return notes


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
