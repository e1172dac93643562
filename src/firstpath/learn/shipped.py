"""Training the shipped noise policy on random simulated sites: `python -m firstpath.learn.shipped OUT`.

It keeps its progress beside OUT, and if it is stopped the same command goes on from there.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from firstpath.core.files import atomic_path
from firstpath.learn.corpus import TRAINING, VALIDATION, calibrated, on_all_cores, score, simulate_episodes
from firstpath.learn.descent import Descent, untrained
from firstpath.learn.episodes import Episode
from firstpath.learn.seeding import seeded
from firstpath.models.file import read_model_file
from firstpath.models.noise.policy import Policy, as_records
from firstpath.statespace.noise import Constants

RUNS, STEPS, BATCH = 6000, 2200, 32
CHECKS = 20
DECAY = 0.01
# Real sites are not the simulator's. `python -m benchmarks.accuracy trust` shows what share of the outputs suits them.
TRUST = 0.6
COVERED = 0.97  # of simulated fixes, by the 95% ellipse, since real errors last longer
# The LSTM's factors are bounded, so these start in the middle of what radios and vehicles need.
MIDDLE = Constants(white=0.1, drift=0.07, drift_length=2.0, force=2e-3, skid=1e-3, height_floor=0.3)


def train_policy(output: Path, runs: int, steps: int, seed: int) -> None:
    """Write the policy that does best on simulated runs that it was not trained on."""
    progress, best = output.with_suffix(".progress"), output.with_suffix(".best")
    descent, least = Descent(Policy(MIDDLE, untrained(np.random.default_rng(seed))), steps, decay=DECAY), np.inf
    if progress.exists() and (saved := torch.load(progress))["settings"] == [runs, steps, seed]:
        descent.restore(saved["descent"])
        least = saved["least"]
    episodes, held_out = simulate_episodes(runs, seed, TRAINING), simulate_episodes(runs // 10 + 2, seed, VALIDATION)
    while descent.step < steps:
        records = as_records(descent.policy())
        batch = np.random.default_rng([seed, descent.step]).choice(len(episodes), BATCH)

        def gradient(episode: Episode, records: np.ndarray = records) -> np.ndarray:
            torch.set_flush_denormal(True)  # which holds for one thread
            return episode.gradient(records)[1]

        descent.advance(on_all_cores(gradient, [episodes[index] for index in batch]))
        if descent.step % -(-steps // CHECKS) == 0 or descent.step == steps:
            found = score(descent.policy(), held_out)
            print(f"step {descent.step} of {steps}: {found}", flush=True)
            if found.loss < least:
                descent.policy().to_file().write(best)
                least = found.loss
            with atomic_path(progress) as temporary:
                torch.save({"settings": [runs, steps, seed], "descent": descent.state(), "least": least}, temporary)
    calibrated(Policy.from_file(read_model_file(best)).trusted(TRUST), held_out, COVERED).to_file().write(output)
    progress.unlink()
    best.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    for name, default in (("--seed", 0), ("--runs", RUNS), ("--steps", STEPS)):
        parser.add_argument(name, type=int, default=default)
    given = parser.parse_args()
    with seeded(given.seed):
        train_policy(given.output, given.runs, given.steps, given.seed)


if __name__ == "__main__":
    main()
