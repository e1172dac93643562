"""The folder that `simulate` and `demo` write."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from firstpath.core.errors import FirstpathError
from firstpath.core.files import atomic_path
from firstpath.core.types import Progress, no_progress
from firstpath.formats.write import open_table, ranges_table, track_table, write_anchors
from firstpath.simulate.run import Simulation
from firstpath.simulate.scenario import Scenario

RECORD = "simulation.json"  # says that the folder's tables are simulated, and from what
TABLES = ("anchors.csv", "ranges.parquet", "truth.csv")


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
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with ExitStack() as files:
            *paths, record = (files.enter_context(atomic_path(folder / name)) for name in names)
            yield paths
            facts = {"simulated_files": sorted({*names, *earlier}), "seed": seed, "scenario": scenario.model_dump()}
            record.write_text(json.dumps(facts) + "\n")
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


def write_tables(
    paths: Sequence[Path], blocks: Iterable[Simulation], duration: float, progress: Progress = no_progress
) -> int:
    """Write a simulation's blocks to the paths of TABLES, and return the number of ranges."""
    count = 0
    with open_table(paths[1]) as ranges, open_table(paths[2]) as truth:
        for block in blocks:
            ranges.write(ranges_table(block.ranges))
            truth.write(track_table(block.truth))
            count += len(block.ranges)
            progress(block.truth.time.max(initial=0) / duration)
    write_anchors(paths[0], block.site)
    return count
