"""How `locate`'s time and memory grow with ten times the duration, the tags or the anchors, and shrink with cores."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Measurement, best_seconds, run_command
from benchmarks.walks import wander
from firstpath import locate
from firstpath.formats.write import write_anchors, write_ranges
from firstpath.parallel.local import count_cores

USUAL = {"rounds": 3_000, "tags": 20, "anchors": 100}
SLACK = 1.25  # over linear growth


def _costs(folder: Path, **size: int) -> tuple[float, float]:
    """Seconds in the library on one core, and the command's peak memory in MB."""
    ranges, site, _ = wander(**size)
    write_ranges(folder / "ranges.csv", ranges)
    write_anchors(folder / "anchors.csv", site)
    options = ["--anchors", folder / "anchors.csv", "-o", folder / "fixes.csv"]
    megabytes = run_command("locate", folder / "ranges.csv", *options)[1]
    return best_seconds(partial(locate, ranges, site, threads=1), 2), megabytes


def run() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        usual = _costs(Path(folder), **USUAL)
        for name, count in USUAL.items():
            costs, limit = _costs(Path(folder), **USUAL | {name: 10 * count}), SLACK * (1 if name == "anchors" else 10)
            for what, interface, cost, base in zip(
                ("time", "memory"), ("library", "command line"), costs, usual, strict=True
            ):
                yield Measurement(
                    f"locate's {what}, {name} from {count:,} to {10 * count:,}",
                    interface,
                    cost / base,
                    "times",
                    limit=limit,
                )

    ranges, site, _ = wander(2_000, 200)
    one, every = (best_seconds(partial(locate, ranges, site, threads=threads), 2) for threads in (1, None))
    yield Measurement(f"locate 200 tags on {count_cores()} cores", "library", every, "s", "one core", one)
