"""Playing recordings or a simulated scenario at their own pace."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.types import Recording, Site
from firstpath.formats.read import read_imu, read_odometry, read_ranges
from firstpath.formats.recordings import Tagged, join, streams_of, with_own_tags
from firstpath.live.addresses import Address
from firstpath.live.decode import naming_options
from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.live.premises import Premises
from firstpath.pipeline.rounds import prepare
from firstpath.pipeline.sensors import check_sensor

LARGEST_BATCH = 4096  # ranges, rounded up to whole rounds
SHORTEST_PAUSE = 0.01  # s
LONGEST_PAUSE = 5.0  # s; a longer silence in a recording is cut short


@dataclass(frozen=True)
class Replay:
    label: str
    blocks: Callable[[], Iterator[Recording]]  # in time order and whole rounds, from the start at each call
    site: Site | None
    skipped: Counter[str] = field(default_factory=Counter)
    simulated: bool = False
    site_file: Path | None = None  # the scenario's own


def is_scenario(address: Address) -> bool:
    if address.scheme != "file":
        return address.scheme == "scenario"
    path = Path(address.path)
    if path.suffix or path.exists():
        return path.suffix.lower() == ".toml"
    from firstpath.simulate.scenario import SHIPPED

    return address.path in SHIPPED


def load_scenario(address: Address) -> Replay:
    from firstpath.simulate.run import simulate_blocks
    from firstpath.simulate.scenario import scenario_path

    address.allow("seed")
    seed = int(address.number("seed", 0, 0, 2**32) or 0)
    first = next(simulate_blocks(address.path, seed))

    def blocks() -> Iterator[Recording]:
        for block in simulate_blocks(address.path, seed):
            yield Recording(block.ranges, imu=block.imu, odometry=block.odometry)

    return Replay(address.label, blocks, first.site, simulated=True, site_file=scenario_path(address.path))


def load_files(paths: list[str], sensors: dict[str, str], premises: Premises) -> Replay:
    """Several files play together, merged by time. `sensors` are the files of the IMU and the odometry."""
    options = premises.options
    reading: dict[str, Any] = {"units": options.units, "format": options.format, "rate": options.rate}
    recordings = [read_ranges(path, anchors=premises.site, **reading, **naming_options(options)) for path in paths]
    whole, tables = join(recordings, paths), dict[str, Any](imu=None, odometry=None)
    for name, path in sensors.items():
        read = read_imu if name == "imu" else read_odometry
        tables[name] = read(path, whole.skipped, **naming_options(options, name))
        if len(whole.ranges):
            check_sensor(tables[name], whole.ranges, premises.setup.body or {})
    return Replay(", ".join(paths), lambda: iter([replace(whole, **tables)]), whole.site, whole.skipped)


def _in_order(rows: Tagged, shift: float) -> Tagged:
    rows = replace(rows, time=rows.time + shift)
    return rows.take(np.argsort(rows.time, kind="stable")) if (np.diff(rows.time) < 0).any() else rows


class ReplaySource:
    """Rounds are prepared as a log's are, and wait for the sinks, so that the fixes are those of `locate --causal`."""

    def __init__(self, replay: Replay, engine: Engine, ledger: Ledger, speed: float, loop: bool) -> None:
        self._replay, self._engine, self._ledger = replay, engine, ledger
        self._speed, self._loop = speed or np.inf, loop
        self._started: tuple[float, float] | None = None  # a time in the data, and when it was due

    async def run(self) -> None:
        self._ledger.connection(self._replay.label, quiet=True)
        self._ledger.skipped.update(self._replay.skipped)
        if self._replay.simulated:
            self._ledger.say(f"Playing {self._replay.label}. The data are simulated.")
        shift = 0.0
        while True:
            blocks, times, tags = self._replay.blocks(), list[float](), set[str]()
            while (block := await asyncio.to_thread(next, blocks, None)) is not None:
                ranges = self._engine.tracker.with_differences(block, final=True)
                ranges, skipped = await asyncio.to_thread(prepare, ranges, self._engine.scene.site)
                self._ledger.skipped.update(skipped)
                if len(ranges):
                    times = [*(times[:1] or ranges.time[:1]), ranges.time[-1]]
                    tags.update(ranges.tags)
                streams = streams_of(replace(block, ranges=ranges, arrivals=None))
                await self._play({name: _in_order(rows, shift) for name, rows in streams.items()})
            if not (self._loop and times):
                return
            shift += times[1] - times[0] + 0.1
            self._engine.tracker.forget(self._engine.with_bodies(tags))

    async def _play(self, streams: dict[str, Any]) -> None:
        while times := [rows.time for rows in streams.values() if len(rows)]:
            first = min(time[0] for time in times)
            await self._wait_for(first)
            await self._engine.sinks_have_room()
            last = min([max(self._data_time(), first), *(t[LARGEST_BATCH] for t in times if len(t) > LARGEST_BATCH)])
            ends = {name: int(np.searchsorted(rows.time, last, side="right")) for name, rows in streams.items()}
            self._engine.play(
                Recording(**{name: with_own_tags(streams[name].take(slice(ends[name]))) for name in ends})
            )
            streams = {name: rows.take(slice(ends[name], None)) for name, rows in streams.items()}

    def _data_time(self) -> float:
        if self._started is None or self._speed == np.inf:
            return np.inf
        return self._started[0] + (time.monotonic() - self._started[1]) * self._speed

    async def _wait_for(self, data_time: float) -> None:
        if self._speed == np.inf:
            await asyncio.sleep(0)
            return
        pause = (data_time - self._data_time()) / self._speed
        if self._started is None or pause > LONGEST_PAUSE:
            pause = 0.0 if self._started is None else LONGEST_PAUSE
            self._started = data_time, time.monotonic() + pause
        await asyncio.sleep(max(pause, SHORTEST_PAUSE))
