"""Which tag talks to which anchor when, and where everything is at that moment."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np

from firstpath.core.types import Array, Ranges, Track
from firstpath.simulate.bodies import Fleet
from firstpath.simulate.building import Building
from firstpath.simulate.links import Polls, World, crowd_loss
from firstpath.simulate.motion import Routes
from firstpath.simulate.scenario import Scenario
from firstpath.site.schema import Tag

BLOCK_RANGES = 8192
_SAMPLES_PER_RANGE = 16  # of sensors, which take as much memory as one range with its response


@dataclass(frozen=True, eq=False)
class Block:
    """A stretch of time, in whole rounds."""

    start: float  # s
    end: float
    polls: Polls
    rounds: Array  # (polls,) each one's row in the three below
    truth: Track  # at the stamps
    attitude: Array | None  # (rounds, 3) rad
    antennas: Array  # (rounds, 3) m

    def antennas_of(self, links: Ranges) -> Array:
        """The (n, 3) true places of the tags in some of its polls."""
        keys = self.polls.time + 1j * self.polls.tag  # complex numbers sort by their real part first
        order = np.argsort(keys, kind="stable")
        return self.antennas[self.rounds[order[np.searchsorted(keys[order], links.time + 1j * links.tag)]]]


def schedule(
    scenario: Scenario, world: World, fleet: Fleet, rng: np.random.Generator, crowd_rng: np.random.Generator
) -> Iterator[Block]:
    """Yield a scenario's blocks in order."""
    radio, anchors, modes = scenario.radio, len(world.anchors), np.array(scenario.modes())
    people = _people(scenario, world.building, crowd_rng)
    together = (modes == "uplink") | ((modes == "ranging") & (radio.polling == "together"))
    per_round = np.where(together, anchors, 1)
    rates = np.array([tag.rate or radio.rate for tag in scenario.tags for _ in range(tag.count)]) * anchors / per_round
    lags = np.arange(len(rates)) / len(rates) * np.minimum(rates * scenario.duration, 1)  # tags take turns
    samples = scenario.total_samples()
    steps = ceil(max(scenario.total_ranges(), samples / _SAMPLES_PER_RANGE) / BLOCK_RANGES)
    done, start = np.zeros(len(rates), np.int64), 0.0
    for step in range(1, steps + 1):
        end = scenario.duration * step / steps
        counts = np.ceil(end * rates - lags - 1e-9).astype(np.int64) - done
        if not (counts.any() or samples):
            continue
        tag = np.repeat(np.arange(len(rates), dtype=np.int32), counts)
        number = np.arange(len(tag)) + (done + counts - np.cumsum(counts))[tag]
        done += counts
        time = (number + lags[tag]) / rates[tag]
        latency = np.minimum(rng.exponential(radio.jitter, len(tag)), np.minimum(0.9 / rates[tag], 0.9 * (end - time)))
        order = np.argsort(time + latency, kind="stable")
        tag, number, time, stamp = tag[order], number[order], time[order], (time + latency)[order].round(6)

        sizes, mover = per_round[tag], fleet.carrier[tag]
        rounds = np.repeat(np.arange(len(tag)), sizes)
        within = np.arange(len(rounds)) - (np.cumsum(sizes) - sizes)[rounds]
        anchor = np.where(together[tag][rounds], within, number[rounds] % anchors).astype(np.int32)
        origin, attitude = fleet.poses(mover, time)
        position, heading = fleet.antennas(tag, origin, attitude)[rounds], attitude[rounds, 2]
        loss = np.zeros(len(rounds))
        if people:
            for person in range(scenario.people):
                feet = people.at(np.full(len(time), person), time)[0]
                feet[:, 2] = world.building.level_under(feet[:, 2])
                loss += crowd_loss(feet[rounds], position, world.anchors[anchor])
        polls = Polls(stamp[rounds], tag[rounds], anchor, position, heading, loss)

        origin, attitude = fleet.poses(mover, stamp)
        origin = origin.round(5)
        known = np.where(fleet.posed[mover, None], attitude.round(6), np.nan) if fleet.posed.any() else None
        truth = Track(stamp, mover, origin, fleet.names, None if known is None else known[:, 2])
        yield Block(start, end, polls, rounds, truth, known, fleet.antennas(tag, origin, attitude))
        start = end


def _people(scenario: Scenario, building: Building, rng: np.random.Generator) -> Routes | None:
    """They start on one floor after another."""
    floors = building.floors or (None,)
    walkers = [Tag(id="person", pause=3.0, floor=floors[n % len(floors)]) for n in range(scenario.people)]
    return Routes.plan(walkers, building, scenario.duration, rng) if walkers else None
