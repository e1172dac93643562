"""Playing recordings or a simulated scenario at their own pace."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Ranges, Site
from firstpath.formats.read import read_ranges
from firstpath.live.addresses import Address
from firstpath.live.decode import naming_options
from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.pipeline.rounds import prepare
from firstpath.site.schema import Serve

LARGEST_BATCH = 4096  # ranges, rounded up to whole rounds
SHORTEST_PAUSE = 0.01  # s
LONGEST_PAUSE = 5.0  # s; a longer silence in a recording is cut short


@dataclass(frozen=True)
class Replay:
    label: str
    blocks: Callable[[], Iterator[Ranges]]  # in time order and whole rounds, from the start at each call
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

    def blocks() -> Iterator[Ranges]:
        return (block.ranges for block in simulate_blocks(address.path, seed))

    return Replay(address.label, blocks, first.site, simulated=True, site_file=scenario_path(address.path))


def load_files(paths: list[str], options: Serve) -> Replay:
    """Several files play together, merged by time."""
    reading: dict[str, Any] = {"units": options.units, "format": options.format, "rate": options.rate}
    recordings = [read_ranges(path, **reading, **naming_options(options)) for path in paths]
    for one, other in combinations([recording.ranges for recording in recordings], 2):
        at_once = one.time.min() <= other.time.max() and other.time.min() <= one.time.max()
        if at_once and set(one.tags) & set(other.tags) and set(one.anchors) & set(other.anchors):
            raise FirstpathError("two files have the same tag at the same times: play one, or use `convert --tag-id`")
    ranges = Ranges.concatenate([recording.ranges for recording in recordings])
    ranges = ranges.take(np.argsort(ranges.time, kind="stable"))
    sites = [recording.site for recording in recordings if recording.site]
    points = dict(chain.from_iterable(zip(site.anchors, site.positions, strict=True) for site in sites))
    site = Site(tuple(points), np.array(list(points.values()))) if points else None
    return Replay(
        ", ".join(paths), lambda: iter([ranges]), site, skipped=sum((r.skipped for r in recordings), Counter())
    )


def _with_own_tags(ranges: Ranges) -> Ranges:
    """The engine takes every tag that a batch lists as heard."""
    used, tag = np.unique(ranges.tag, return_inverse=True)
    return replace(ranges, tag=tag.astype(np.int32), tags=tuple(ranges.tags[code] for code in used.tolist()))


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
                block, skipped = await asyncio.to_thread(prepare, block, self._engine.scene.site)
                self._ledger.skipped.update(skipped)
                if len(block):
                    times = [*(times[:1] or block.time[:1]), block.time[-1]]
                    tags.update(block.tags)
                    await self._play(replace(block, time=block.time + shift))
            if not (self._loop and times):
                return
            shift += times[1] - times[0] + 0.1
            self._engine.tracker.forget(list(tags))

    async def _play(self, block: Ranges) -> None:
        start = 0
        while start < len(block):
            await self._wait_for(block.time[start])
            await self._engine.sinks_have_room()
            reached = max(self._data_time(), block.time[start])
            last = min(reached, block.time[min(start + LARGEST_BATCH, len(block)) - 1])
            end = int(np.searchsorted(block.time, last, side="right"))
            self._engine.play(_with_own_tags(block.take(slice(start, end))))
            start = end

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
