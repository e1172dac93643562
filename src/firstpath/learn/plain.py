"""Fitting the plain noise policy's constants to random simulated sites: `python -m firstpath.learn.plain`.

It prints them, for `statespace.noise.Constants`.
"""

import argparse
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from firstpath.learn.corpus import TRAINING, calibrated, score, simulate_episodes
from firstpath.learn.episodes import Episode
from firstpath.learn.search import search
from firstpath.models.noise.policy import Policy

RUNS = 600
SENSORS = ("force", "rate", "slip", "skid")  # the constants that only bodies have
STEPS = (2.0, 1.4)
WORTHWHILE = 0.001  # of the loss


def fit(policy: Policy, names: Sequence[str], episodes: Sequence[Episode]) -> Policy:
    knobs = [((name,), step) for step in STEPS for name in names]
    return search(policy, knobs, lambda trial: np.array([score(trial, episodes).loss]), WORTHWHILE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=RUNS)
    given = parser.parse_args()
    episodes, policy = simulate_episodes(given.runs, given.seed, TRAINING), Policy()
    tags, bodies = ([episode for episode in episodes if (episode.mounts is None) == own] for own in (True, False))
    policy = fit(
        policy, [name for name in asdict(policy.constants) if name not in (*SENSORS, "hindsight", "climb")], tags
    )
    policy = calibrated(fit(policy, SENSORS, bodies), tags)
    print(score(policy, tags))
    for name, value in asdict(policy.constants).items():
        print(f"{name}: float = {value:.2g}")


if __name__ == "__main__":
    main()
