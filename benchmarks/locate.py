"""`locate` beside SciPy, FilterPy and GTSAM, in 3D with 8 anchors: on one core, then from file to file."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.timing import Measurement, best_seconds, run_command
from benchmarks.walks import HEARD, STEP, wander
from firstpath import Tracker, locate
from firstpath.core.types import Array
from firstpath.formats.write import write_anchors, write_ranges

SMALL, LARGE = 2_000, 200_000  # rounds
PEER_ROUNDS = 2_000  # the peers' cost per round is taken from this many; it does not fall with more

# By name: the options of `locate`, the peer, and the ratio to reach on a long log.
CASES = {
    "maximum likelihood": ({"method": "mle"}, "SciPy least_squares", 300),
    "causal tracker": ({"causal": True, "model": "prior"}, "FilterPy EKF", 10),
    "causal tracker with the network": ({"causal": True, "model": "shipped"}, "FilterPy EKF", 3),
    "smoother": ({"model": "prior"}, "GTSAM batch", 30),
}


def _peer_costs() -> dict[str, float]:
    """Microseconds a round."""
    ranges, site, truth = wander(PEER_ROUNDS)
    table, anchors = ranges.range.reshape(-1, HEARD), site.positions
    jobs: dict[str, Callable[[], Array]] = {
        "SciPy least_squares": partial(peers.scipy_least_squares, table, anchors),
        "FilterPy EKF": partial(peers.filterpy_ekf, table, anchors, STEP),
        "GTSAM batch": partial(peers.gtsam_smoother, table, anchors, STEP, peers.filterpy_ekf(table, anchors, STEP)),
    }
    for name, job in jobs.items():
        assert np.hypot(*(job() - truth)[:, :2].T).mean() < 0.2, f"{name} does not solve the problem"
    return {name: best_seconds(job, 2) / PEER_ROUNDS * 1e6 for name, job in jobs.items()}


def _pandas_cost(log: Path, fixes: Path) -> float:
    """Microseconds a round that a peer's script spends on reading the ranges and writing bare positions."""
    positions = pd.read_csv(fixes)[["time", "x", "y", "z"]]

    def job() -> None:
        pd.read_csv(log).pivot(index="time", columns="anchor", values="range")
        positions.to_csv(fixes.with_name("peer.csv"), index=False)

    return best_seconds(job, 1) / len(positions) * 1e6


def run() -> Iterator[Measurement]:
    costs = _peer_costs()
    for rounds in (SMALL, LARGE):
        ranges, site, _ = wander(rounds, seed=rounds)
        for name, (options, peer, ratio) in CASES.items():
            ours = best_seconds(partial(locate, ranges, site, threads=1, **options)) / rounds * 1e6
            yield Measurement(f"{name}, {rounds:,} rounds", "library", ours, "us/round", peer, costs[peer], ratio)

    ranges, site, _ = wander(SMALL)
    rounds = [ranges.take(slice(row, row + HEARD)) for row in range(0, len(ranges), HEARD)]
    seconds = best_seconds(lambda: list(map(Tracker(site).update, rounds)))
    peer = ("FilterPy EKF", costs["FilterPy EKF"])
    yield Measurement("Tracker.update, a round a call", "library", seconds / SMALL * 1e6, "us/round", *peer)

    yield Measurement("--help", "command line", min(run_command("--help")[0] for _ in range(5)), "s", limit=0.3)
    with tempfile.TemporaryDirectory() as folder:
        log, anchors, fixes = (Path(folder, f"{name}.csv") for name in ("ranges", "anchors", "fixes"))
        command = partial(run_command, "locate", log, "--anchors", anchors, "-o", fixes)
        write_anchors(anchors, site)
        write_ranges(log, ranges)
        yield Measurement(
            f"locate, {SMALL:,} rounds", "command line", min(command()[0] for _ in range(3)), "s", limit=2
        )

        count = 10_000_000 // HEARD
        write_ranges(log, wander(count)[0])
        tables = None
        for name, (options, peer, ratio) in CASES.items():
            flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
            seconds, megabytes = command(*flags)
            tables = tables or _pandas_cost(log, fixes)
            what, peer_cost = f"{name}, 10 million ranges, CSV to CSV", costs[peer] + tables
            yield Measurement(what, "command line", seconds / count * 1e6, "us/round", peer, peer_cost, ratio)
        yield Measurement(what, "command line", megabytes, "MB", limit=2000)
