"""`locate` on short logs, on its first run, and from file to file."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from benchmarks.library import CASES, SMALL, locating, peer_costs
from benchmarks.timing import Measurement, best_seconds, run_command
from benchmarks.walks import HEARD, wander
from firstpath.formats.write import write_anchors, write_ranges


def _pandas_cost(log: Path, fixes: Path) -> float:
    """Microseconds a round that a peer's script spends on reading the ranges and writing bare positions."""
    positions = pd.read_csv(fixes)[["time", "x", "y", "z"]]

    def job() -> None:
        pd.read_csv(log).pivot(index="time", columns="anchor", values="range")
        positions.to_csv(fixes.with_name("peer.csv"), index=False)

    return best_seconds(job, 1) / len(positions) * 1e6


def run() -> Iterator[Measurement]:
    yield from locating(SMALL)
    ranges, site, _ = wander(SMALL)
    yield Measurement("--help", "command line", min(run_command("--help")[0] for _ in range(5)), "s", limit=0.3)
    with tempfile.TemporaryDirectory() as folder:
        log, anchors, fixes = (Path(folder, f"{name}.csv") for name in ("ranges", "anchors", "fixes"))
        command = partial(run_command, "locate", log, "--anchors", anchors, "-o", fixes)
        write_anchors(anchors, site)
        write_ranges(log, ranges)
        yield Measurement(
            f"locate, {SMALL:,} rounds", "command line", min(command()[0] for _ in range(3)), "s", limit=2
        )
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(Path(folder, "compiled"))):
            yield Measurement("the same, with nothing compiled", "command line", command()[0], "s", limit=12)

        count = 10_000_000 // HEARD
        write_ranges(log, wander(count)[0])
        tables, most = None, 0.0
        for name, (options, peer, _, ratio) in CASES.items():
            flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
            seconds, megabytes = command(*flags)
            tables, most = tables or _pandas_cost(log, fixes), max(most, megabytes)
            what, peer_cost = f"{name}, 10 million ranges, CSV to CSV", peer_costs()[peer] + tables
            yield Measurement(what, "command line", seconds / count * 1e6, "us/round", peer, peer_cost, ratio)
        yield Measurement("the most memory of those", "command line", most, "MB", limit=2000)
