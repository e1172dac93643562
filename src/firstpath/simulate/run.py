"""Run a scenario, in blocks of time. Each block has its own random stream, so workers do not change the data."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.types import Array, Ranges, Site, Track
from firstpath.parallel.map import parallel_map
from firstpath.simulate.firmware import Firmware
from firstpath.simulate.links import Polls, World, crowd_loss
from firstpath.simulate.motion import Routes
from firstpath.simulate.scenario import Scenario, load_scenario
from firstpath.site.schema import Tag

BLOCK_RANGES = 8192
_WORTH_PROCESSES = 400_000  # ranges, a CIR counting as four; fewer are done before workers have started
_WORLD, _ROUTES, _PEOPLE, _FIRMWARE, _CLOCKS, _BLOCKS = range(6)  # random streams


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated recording, or a stretch of one."""

    site: Site
    ranges: Ranges  # by time, with true_range, nlos, both powers and the preamble count
    truth: Track  # a row for each round
    walls: Array  # (pieces, 4) m: x1, y1, x2, y2
    device_error: Array  # (n,) m, the constant part of each range's error, from the devices' offsets


def simulate(
    scenario: Scenario | PathLike,
    seed: int = 0,
    *,
    cir: bool = False,
    workers: int | None = 1,
    cluster: str | None = None,
) -> Simulation:
    """Simulate a whole scenario in memory. The ranges are the same with and without `cir`."""
    blocks = list(simulate_blocks(scenario, seed, cir=cir, workers=workers, cluster=cluster))
    return replace(
        blocks[0],
        ranges=Ranges.concatenate([block.ranges for block in blocks]),
        truth=Track.concatenate([block.truth for block in blocks]),
        device_error=np.concatenate([block.device_error for block in blocks]),
    )


def simulate_blocks(
    scenario: Scenario | PathLike,
    seed: int = 0,
    *,
    cir: bool = False,
    workers: int | None = 1,
    cluster: str | None = None,
) -> Generator[Simulation, None, None]:
    """Yield a scenario in order of time, in whole rounds and bounded memory. `workers=None` uses all cores."""
    scenario = load_scenario(scenario)
    for key, devices in ("anchors", scenario.anchors), ("tags", scenario.tags):
        if not devices:
            raise FirstpathError(f"{key}: the scenario has none; add one under [[{key}]]")
    if workers is None and scenario.total_ranges() * (4 if cir else 1) < _WORTH_PROCESSES:
        workers = 1
    world = World.draw(scenario, _stream(seed, _WORLD))
    site = Site(tuple(anchor.id for anchor in scenario.anchors), world.anchors)
    tags = tuple(name for tag in scenario.tags for name in tag.ids())
    firmware = Firmware(scenario, _stream(seed, _FIRMWARE))
    jobs = enumerate(_schedule(scenario, world, seed))
    with closing(parallel_map(partial(_measure, world, seed, cir), jobs, workers, cluster, ahead=3)) as results:
        for ranges, heard, truth in results:
            ranges = firmware.report(replace(ranges, tags=tags, anchors=site.anchors), heard)
            yield Simulation(site, ranges, replace(truth, tags=tags), world.walls[:, :4], firmware.device_error(ranges))


def _stream(seed: int, *purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


def _schedule(scenario: Scenario, world: World, seed: int) -> Iterator[tuple[Polls, Track, Array]]:
    """Yield each block's polls, the truth at their stamps, and each poll's row in that truth."""
    radio, anchors = scenario.radio, len(world.anchors)
    area = _area(scenario, world)
    plan = partial(
        Routes.plan, area=area, walls=world.walls, ceiling=scenario.ceiling or np.inf, duration=scenario.duration
    )
    routes = plan(scenario.tags, rng=_stream(seed, _ROUTES))
    walkers = [Tag(id="person", pause=3.0)] * scenario.people
    people = plan(walkers, rng=_stream(seed, _PEOPLE)) if walkers else None

    rng = _stream(seed, _CLOCKS)
    per_round = anchors if radio.polling == "together" else 1
    rates = np.array([tag.rate or radio.rate for tag in scenario.tags for _ in range(tag.count)]) * anchors / per_round
    lags = np.arange(len(rates)) / len(rates) * np.minimum(rates * scenario.duration, 1)  # tags take turns
    steps = ceil(scenario.total_ranges() / BLOCK_RANGES)
    done = np.zeros(len(rates), np.int64)
    for step in range(1, steps + 1):
        end = scenario.duration * step / steps
        counts = np.ceil(end * rates - lags - 1e-9).astype(np.int64) - done
        if not counts.any():
            continue
        tag = np.repeat(np.arange(len(rates), dtype=np.int32), counts)
        number = np.arange(len(tag)) + (done + counts - np.cumsum(counts))[tag]
        done += counts
        time = (number + lags[tag]) / rates[tag]
        latency = np.minimum(rng.exponential(radio.jitter, len(tag)), np.minimum(0.9 / rates[tag], 0.9 * (end - time)))
        order = np.argsort(time + latency, kind="stable")
        tag, number, time, stamp = tag[order], number[order], time[order], (time + latency)[order].round(6)

        rounds = np.repeat(np.arange(len(tag)), per_round)
        anchor = (np.tile(np.arange(anchors), len(tag)) if per_round > 1 else number % anchors).astype(np.int32)
        position, heading = (column[rounds] for column in routes.at(tag, time))
        loss = np.zeros(len(rounds))
        if people:
            for person in range(len(walkers)):
                place = people.at(np.full(len(time), person), time)[0]
                loss += crowd_loss(place[rounds], position, world.anchors[anchor])
        truth = Track(stamp, tag, routes.at(tag, stamp)[0].round(5), ())
        yield Polls(stamp[rounds], tag[rounds], anchor, position, heading, loss), truth, rounds


def _area(scenario: Scenario, world: World) -> Array:
    """The (2, 2) lowest and highest corner of where tags and people wander."""
    if scenario.area:
        return np.sort(np.array(scenario.area), axis=0)
    points = np.concatenate([world.anchors[:, :2], world.walls[:, :4].reshape(-1, 2)])
    return np.array([points.min(axis=0), points.max(axis=0)])


def _measure(
    world: World, seed: int, cir: bool, job: tuple[int, tuple[Polls, Track, Array]]
) -> tuple[Ranges, Array, Track]:
    """A worker's share of a block: the chip's ranges, which of them were heard, and the truth."""
    block, (polls, truth, rounds) = job
    values, nlos, reception = world.measure(polls, _stream(seed, _BLOCKS, block), cir)
    ranges = Ranges(
        polls.time,
        polls.tag,
        polls.anchor,
        values,
        tags=(),
        anchors=(),
        rx_power=(reception.rx_power + world.scenario.radio.power_error).round(2),
        fp_power=reception.fp_power.round(2),
        preamble_count=reception.preamble_count,
        cir=reception.cir,
        first_path=reception.first_path if cir else None,
        true_range=np.linalg.norm(truth.position[rounds] - world.anchors[polls.anchor], axis=1),
        nlos=nlos.astype(np.float64),
    )
    return ranges, reception.heard, truth
