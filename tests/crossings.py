"""Holding zone events against the truth."""

import numpy as np
from matplotlib.path import Path  # not Shapely, which the events rest on

BRIEF = 1.0  # s; a shorter stay on one side is a graze, which may be reported or not


def score_events(events, truth, zones, levels=None):
    """The share of true crossings reported within a second, how many there were, and false events per tag-hour.

    An event is false if the tag was not on the side that it names at any time within a second of it.
    """
    prompt, false, hours = [], 0, 0.0
    for code, tag in enumerate(truth.tags):
        time, position = truth.time[truth.tag == code], truth.position[truth.tag == code]
        hours += (time[-1] - time[0]) / 3600
        for zone in zones:
            inside = Path(zone.points).contains_points(position[:, :2])
            if zone.floor:
                storey = np.searchsorted(list(levels.values()), position[:, 2]) - 1
                inside &= storey == list(levels).index(zone.floor)
            told = [(event.time, event.event == "enter") for event in events if event[1::2] == (tag, zone.id)]
            false += sum(not (inside[np.abs(time - at) <= 1] == side).any() for at, side in told)
            changes = np.flatnonzero(np.diff(inside)) + 1
            stays = np.diff([time[0], *time[changes], time[-1]])
            for row in changes[np.minimum(stays[:-1], stays[1:]) > BRIEF]:
                prompt.append(any(side == inside[row] and abs(at - time[row]) <= 1 for at, side in told))
    return np.mean(prompt), len(prompt), false / hours
