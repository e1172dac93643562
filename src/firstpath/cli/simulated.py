"""The folder that `simulate` and `demo` write."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, compress
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import atomic_path
from firstpath.core.types import Progress, no_progress
from firstpath.formats.write import (
    arrivals_table,
    imu_table,
    odometry_table,
    open_table,
    ranges_table,
    track_table,
    write_anchors,
    write_bodies,
)
from firstpath.simulate.run import Simulation
from firstpath.simulate.scenario import Scenario
from firstpath.site.tags import known_heights, tag_mounts, tag_names

RECORD = "simulation.json"  # says that the folder's tables are simulated, and from what
TABLES = ("anchors.csv", "ranges.parquet", "truth.csv")
SITE_FILE = "site.toml"
_OTHERS = ("imu.csv", "odometry.csv", "arrivals.csv", "body.csv", SITE_FILE)


@contextmanager
def simulated_folder(folder: Path, names: Sequence[str], scenario: Scenario, seed: int) -> Iterator[list[Path]]:
    """Yield a temporary path for each name. The files all appear if the block succeeds, and otherwise none does.

    Real recordings have these names too, so only files that an earlier simulation wrote are replaced.
    """
    if folder.exists() and not folder.is_dir():
        raise FirstpathError(f"cannot write into {folder}: it is a file, not a folder")
    earlier: list[str] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        earlier = [*map(str, json.loads((folder / RECORD).read_bytes())["simulated_files"])]
    names = [*names, RECORD]
    for name in names:
        if (folder / name).exists() and name not in earlier:
            raise FirstpathError(f"{folder / name} is not from a simulation, so it is kept: choose another folder")
    stale = {*earlier} & {*_OTHERS} - {*names}  # they would pass for part of this run
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as files:
            *paths, record = (files.enter_context(atomic_path(folder / name)) for name in names)
            yield paths
            facts = {
                "simulated_files": sorted({*names, *earlier} - stale),
                "seed": seed,
                "scenario": scenario.model_dump(),
            }
            record.write_text(json.dumps(facts) + "\n")
        for name in stale:
            (folder / name).unlink(missing_ok=True)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


def file_names(scenario: Scenario) -> tuple[str, ...]:
    """TABLES, and then those of the other files that this scenario has something for."""
    wanted = (
        any(tag.imu for tag in scenario.tags),
        any(tag.odometry for tag in scenario.tags),
        scenario.clocks is not None,
        any(tag.has_pose() for tag in scenario.tags),
        bool(scenario.floors or scenario.zones),
    )
    return (*TABLES, *compress(_OTHERS, wanted))


def write_tables(
    paths: Sequence[Path], blocks: Iterable[Simulation], duration: float, progress: Progress = no_progress
) -> int:
    """Write a simulation's blocks to the paths of its tables in `file_names`, and return the number of ranges."""
    count, blocks = 0, iter(blocks)
    first = next(blocks)
    streams: dict[str, Any] = {
        "ranges": ranges_table,
        "truth": track_table,
        "imu": imu_table,
        "odometry": odometry_table,
        "arrivals": arrivals_table,
    }
    streams = {name: table for name, table in streams.items() if getattr(first, name) is not None}
    with ExitStack() as files:
        writers = {name: files.enter_context(open_table(path)) for name, path in zip(streams, paths[1:], strict=False)}
        for block in chain([first], blocks):
            for name, writer in writers.items():
                writer.write(streams[name](getattr(block, name)))
            count += len(block.ranges)
            progress(block.truth.time.max(initial=0) / duration)
    write_anchors(paths[0], first.site)
    if first.bodies:
        write_bodies(paths[1 + len(streams)], first.bodies)
    return count


def write_site_file(path: Path, scenario: Scenario) -> None:
    """What a user would know of the site: its floors, zones and walls, and the tags' names, heights and mounts."""
    names, heights, mounts = tag_names(scenario.tags), known_heights(scenario.tags), tag_mounts(scenario.tags)
    tags = []
    for tag in (name for entry in scenario.tags for name in entry.ids()):
        mount = {"body": mounts[tag].body, "mount": mounts[tag].at} if tag in mounts else {}
        tags.append({"id": tag, "name": names.get(tag), "height": heights.get(tag)} | mount)
    lists = scenario.model_dump(include={"floors": {"__all__": {"id", "level"}}, "zones": True, "walls": True})
    lines = [f'anchors = "{TABLES[0]}"']
    for key, entries in (lists | {"tags": tags}).items():
        for entry in entries:  # these values are spelt alike in JSON and TOML
            given = [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in entry.items() if v is not None]
            lines += ["", f"[[{key}]]", *given]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
