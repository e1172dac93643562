"""The simulated runs that the noise policies are fitted to, and a policy's score on some of them."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.optimize import brentq

from firstpath.learn.episodes import Episode
from firstpath.models.noise.link import shipped_network
from firstpath.models.noise.policy import Policy, as_records
from firstpath.parallel.local import count_cores
from firstpath.parallel.map import parallel_map
from firstpath.simulate.random_runs import random_run

TRAINING, VALIDATION = range(2)  # random streams
_LEAST_ROWS = 20
_THREADS = ThreadPoolExecutor(count_cores())  # the filter releases the GIL

Item = TypeVar("Item")
Result = TypeVar("Result")


class Score(NamedTuple):
    loss: float
    error: float  # m, the geometric mean of the runs' mean errors
    coverage: float


def _episode(seed: int, stream: int, index: int) -> Episode:
    rng = np.random.default_rng([seed, stream, index])
    run = random_run(rng)
    ranges = run.simulation.ranges
    if ranges.cir is not None and len(ranges):  # as the tracker has them, or as `correct` writes them
        errors = shipped_network().start(None).predict(ranges)
        error, spread = (
            (errors.core(), errors.typical_deviation()) if rng.random() < 0.6 else (errors.median(), errors.deviation())
        )
        ranges = replace(ranges, predicted_error=error.astype(float), error_sd=spread.astype(float))
    ranges = replace(ranges, cir=None, first_path=None, preamble_count=None, true_range=None, nlos=None)
    return Episode.from_run(replace(run, simulation=replace(run.simulation, ranges=ranges)))


def simulate_episodes(count: int, seed: int, stream: int) -> list[Episode]:
    episodes = parallel_map(partial(_episode, seed, stream), range(count), None)
    return [episode for episode in episodes if len(episode.ranges) >= _LEAST_ROWS]


def on_all_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(_THREADS.map(job, items))


def score(policy: Policy, episodes: Sequence[Episode], smooth: bool = False) -> Score:
    records = as_records(policy)
    losses = np.array(on_all_cores(lambda episode: episode.loss(records, smooth)[:3], episodes))
    loss, error, coverage = losses[np.isfinite(losses).all(axis=1)].T
    return Score(float(loss.mean()), float(np.exp(np.log(error).mean())), float(coverage.mean()))


def calibrated(policy: Policy, episodes: Sequence[Episode], covered: float = 0.95) -> Policy:
    """With ellipses that hold this share of the causal fixes of these runs, and then of the smoothed ones."""

    policy = policy.wider(
        brentq(lambda size: score(policy.wider(size), episodes).coverage - covered, 0.3, 4, xtol=0.01)
    )
    sizes = [2 ** (step / 2) for step in range(-3, 7)]
    tried = (policy.scaled({"hindsight": size}) for size in sizes)
    return next(
        (one for one in tried if score(one, episodes, True).coverage >= covered),
        policy.scaled({"hindsight": sizes[-1]}),
    )
