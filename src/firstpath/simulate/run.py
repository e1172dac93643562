"""Run a scenario, in blocks of time. Each block has its own random stream, so workers do not change the data."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.types import Array, Arrivals, Bodies, Imu, Odometry, Ranges, Site, Track
from firstpath.parallel.map import parallel_map
from firstpath.simulate.bodies import Fleet
from firstpath.simulate.differences import Differencer
from firstpath.simulate.firmware import Firmware
from firstpath.simulate.links import World
from firstpath.simulate.scenario import Scenario, load_scenario
from firstpath.simulate.schedule import Block, schedule
from firstpath.simulate.sensors import Sensors
from firstpath.simulate.stamps import Stamper

_WORTH_PROCESSES = 400_000  # ranges, a CIR counting as four; fewer are done before workers have started
_WORLD, _ROUTES, _PEOPLE, _FIRMWARE, _TURNS, _BLOCKS, _SYNC, _CRYSTALS, _SENSORS = range(9)  # random streams


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulated recording, or a stretch of one. What the scenario does not ask for is None."""

    site: Site
    ranges: Ranges  # or differences, by time, with true_range, nlos, both powers and the preamble count
    truth: Track  # a row for each round; for a tag on a body, the body's origin and yaw under the body's name
    walls: Array  # (pieces, 4) m: x1, y1, x2, y2
    device_error: Array  # (n,) m, the constant part of each range's error, from the devices' offsets
    attitude: Array | None = None  # (rounds, 3) rad: the truth's roll, pitch and yaw, NaN for tags on no body
    bodies: Bodies = field(default_factory=dict)
    imu: Imu | None = None  # by body
    odometry: Odometry | None = None
    arrivals: Arrivals | None = None  # of the same packets as the differences, and of those between the anchors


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
    joined: dict[str, Any] = {}
    for name in ("ranges", "truth", "device_error", "attitude", "imu", "odometry", "arrivals"):
        parts = [getattr(block, name) for block in blocks]
        if parts[0] is not None:
            joined[name] = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else parts[0].concatenate(parts)
    return replace(blocks[0], **joined)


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
    site = Site(tuple(anchor.id for anchor in scenario.anchors), world.anchors, floors=scenario.levels())
    tags = tuple(name for tag in scenario.tags for name in tag.ids())
    fleet = Fleet.plan(scenario, world.building, _stream(seed, _ROUTES))
    firmware, sensors = Firmware(scenario, _stream(seed, _FIRMWARE)), Sensors(fleet, _stream(seed, _SENSORS))
    tdoa = set(scenario.modes()) != {"ranging"}
    differencer = Differencer(scenario, world.anchors, _stream(seed, _SYNC)) if tdoa else None
    offsets = _anchor_offsets(firmware, site)
    stamper = scenario.clocks and Stamper(scenario, scenario.clocks, world, offsets, _stream(seed, _CRYSTALS))
    bodies = fleet.bodies(tags)

    jobs = enumerate(schedule(scenario, world, fleet, _stream(seed, _TURNS), _stream(seed, _PEOPLE)))
    with closing(parallel_map(partial(_measure, world, seed, cir), jobs, workers, cluster, ahead=3)) as results:
        for number, (block, chip, heard) in enumerate(results):
            links = firmware.report(replace(chip, tags=tags, anchors=site.anchors), heard)
            ranges, device_error = links, firmware.device_error(links)
            if differencer:
                ranges, device_error = differencer.pair(links, block.antennas_of(links), device_error)
            rng = _stream(seed, _SENSORS, number)
            yield Simulation(
                site,
                ranges,
                block.truth,
                world.building.walls[:, :4],
                device_error,
                block.attitude,
                bodies,
                sensors.imu(block.start, block.end, rng),
                sensors.odometry(block.start, block.end, rng),
                stamper.stamp(links, block.start, block.end) if stamper else None,
            )


def _stream(seed: int, *purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


def _anchor_offsets(firmware: Firmware, site: Site) -> Array:
    """The anchors' (anchors,) antenna delays in metres, less their mean, which no difference shows."""
    anchor = np.arange(len(site.anchors))
    offsets = firmware.device_error(Ranges(anchor, np.zeros_like(anchor), anchor, anchor, (), site.anchors))
    return offsets - offsets.mean()


def _measure(world: World, seed: int, cir: bool, job: tuple[int, Block]) -> tuple[Block, Ranges, Array]:
    """A worker's share of a block: the chip's ranges, and which of them were heard."""
    number, block = job
    polls = block.polls
    values, nlos, reception = world.measure(polls, _stream(seed, _BLOCKS, number), cir)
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
        true_range=np.linalg.norm(block.antennas[block.rounds] - world.anchors[polls.anchor], axis=1),
        nlos=nlos.astype(np.float64),
    )
    return block, ranges, reception.heard
