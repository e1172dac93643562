"""`locate` and `Tracker` on one core, beside SciPy, FilterPy and GTSAM, in 3D with 8 anchors."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from benchmarks import peers
from benchmarks.timing import Measurement, best_seconds
from benchmarks.walks import HEARD, STEP, wander
from firstpath import Tracker, locate
from firstpath.core.types import Array

SMALL, LARGE = 2_000, 200_000  # rounds
PEER_ROUNDS = 2_000  # the peers' cost per round is taken from this many; it does not fall with more

# By name: the options of `locate`, the peer, and the ratios to reach in the library and from file to file.
CASES = {
    "smoothed, the default": ({}, "GTSAM batch", 10, 10),
    "causal": ({"causal": True}, "FilterPy EKF", 10, 8),
    "causal, plain policy": ({"causal": True, "model": "prior"}, "FilterPy EKF", 25, None),
    "maximum likelihood": ({"method": "mle"}, "SciPy least_squares", 300, 300),
}


@cache
def peer_costs() -> dict[str, float]:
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


def locating(rounds: int) -> Iterator[Measurement]:
    ranges, site, _ = wander(rounds, seed=rounds)
    for name, (options, peer, ratio, _) in CASES.items():
        ours = best_seconds(partial(locate, ranges, site, threads=1, **options)) / rounds * 1e6
        yield Measurement(f"{name}, {rounds:,} rounds", "library", ours, "us/round", peer, peer_costs()[peer], ratio)


def run() -> Iterator[Measurement]:
    yield from locating(LARGE)
    ranges, site, _ = wander(SMALL)
    rounds = [ranges.take(slice(row, row + HEARD)) for row in range(0, len(ranges), HEARD)]
    seconds = best_seconds(lambda: list(map(Tracker(site).update, rounds)), 5)
    peer = ("FilterPy EKF", peer_costs()["FilterPy EKF"], 4)
    yield Measurement("Tracker.update, a round a call", "library", seconds / SMALL * 1e6, "us/round", *peer)
