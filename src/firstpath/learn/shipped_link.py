"""Building the shipped link network from random simulated sites: `python -m firstpath.learn.shipped_link OUT`."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges
from firstpath.learn.link import LinkLstm, surprise, window_inputs
from firstpath.learn.seeding import seeded
from firstpath.learn.steps import descend
from firstpath.models.noise.features import CIR_FEATURES, HAS_CIR, cir_features
from firstpath.models.windows import link_codes
from firstpath.parallel.map import parallel_map
from firstpath.simulate.random_sites import random_scenario
from firstpath.simulate.run import simulate

SITES, STEPS = 3000, 16_000
WINDOW, BATCH = 48, 96
REPORT_EVERY = 1000  # steps
FIRST_WEIGHT = 8.0  # of a window's first range in the loss: single rounds have nothing else


@dataclass(frozen=True, eq=False)
class Links:
    """Simulated links, each one's rows together."""

    ranges: Ranges  # `true_range` includes the devices' delays, which no link's ranges can reveal
    cir: Array  # (n, CIR_FEATURES) float16
    spans: Array  # (links, 2) first row and length


def simulate_site(seed: int, index: int) -> Links:
    rng = np.random.default_rng([seed, index])
    run = simulate(random_scenario(rng, rounds=150, tags=2), int(rng.integers(2**31)), cir=True)
    links = [rows for _, rows in group_rows(link_codes(run.ranges)) if len(rows) >= WINDOW]
    rows = np.concatenate([np.empty(0, np.intp), *links])
    ranges = run.ranges.take(rows)
    cir = cir_features(ranges)
    assert cir is not None and ranges.true_range is not None
    lengths = np.array([len(link) for link in links], np.intp)
    ranges = replace(
        ranges, true_range=ranges.true_range + run.device_error[rows], cir=None, first_path=None, nlos=None
    )
    return Links(ranges, cir[0].astype(np.float16), np.column_stack([np.cumsum(lengths) - lengths, lengths]))


def simulate_sites(count: int, seed: int, workers: int | None = None) -> Links:
    sites = list(parallel_map(partial(simulate_site, seed), range(count), workers))
    starts = np.cumsum([0] + [len(site.ranges) for site in sites])
    spans = np.concatenate([site.spans + np.array([start, 0]) for site, start in zip(sites, starts, strict=False)])
    return Links(Ranges.concatenate([site.ranges for site in sites]), np.concatenate([s.cir for s in sites]), spans)


def draw_batch(links: Links, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Features, CIRs and errors of random windows, as radios with other columns and power scales would give them."""
    first, length = links.spans[rng.integers(len(links.spans), size=BATCH)].T
    stride = np.minimum(rng.choice([1, 1, 1, 2, 3], BATCH), length // WINDOW)
    rows = (first + rng.integers(length - stride * (WINDOW - 1)) + stride * np.arange(WINDOW)[:, None]).ravel()
    ranges = links.ranges.take(rows)
    assert ranges.rx_power is not None and ranges.fp_power is not None and ranges.preamble_count is not None

    def some(share: float) -> Array:
        return np.tile(rng.random(BATCH) < share, WINDOW)

    def each(low: float, high: float) -> Array:
        return np.tile(rng.uniform(low, high, BATCH), WINDOW)

    bare, foreign = some(0.25), some(0.2)
    shift = np.where(foreign, each(45, 120), each(-2, 2) + some(0.25) * each(-8, 8))
    rx_power = ranges.rx_power + shift
    fp_power = (
        rx_power - (ranges.rx_power - ranges.fp_power) * np.where(foreign, each(0.6, 1.5), 1) + foreign * each(-5, 2)
    )
    hidden: dict[str, Any] = {
        "rx_power": np.where(bare | some(0.15), np.nan, rx_power),
        "fp_power": np.where(bare | some(0.15), np.nan, fp_power),
        "preamble_count": np.where(bare | foreign | some(0.5), np.nan, ranges.preamble_count),
    }
    features, _ = window_inputs(replace(ranges, **hidden), WINDOW)
    has_cir = some(0.3) & (rng.random(len(rows)) > 0.5 * some(0.1))
    features[..., HAS_CIR] = torch.from_numpy(has_cir).view(WINDOW, BATCH)
    cir = torch.from_numpy(links.cir[rows]).float().view(WINDOW, BATCH, CIR_FEATURES)
    return features, cir, torch.from_numpy(ranges.range - ranges.true_range).float().view(WINDOW, BATCH)


def train_network(links: Links, steps: int, seed: int) -> LinkLstm:
    rng = np.random.default_rng(seed)
    weights = torch.ones(WINDOW, 1)
    weights[0] = FIRST_WEIGHT
    with seeded(seed):
        network = LinkLstm()
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=steps, pct_start=0.1)

        def losses(count: int) -> Iterator[torch.Tensor]:
            for _ in range(count):
                features, cir, error = draw_batch(links, rng)
                yield (surprise(network(features, cir), error) * weights).mean() / weights.mean()
                schedule.step()

        for done in range(0, steps, REPORT_EVERY):
            recent = descend(optimiser, losses(min(REPORT_EVERY, steps - done)), clip=1.0)
            print(f"step {done + len(recent)} of {steps}: negative log likelihood {np.mean(recent):.3f}", flush=True)
    return network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    for name, default in (("--seed", 0), ("--sites", SITES), ("--steps", STEPS)):
        parser.add_argument(name, type=int, default=default)
    given = parser.parse_args()
    train_network(simulate_sites(given.sites, given.seed), given.steps, given.seed).to_file().write(given.output)


if __name__ == "__main__":
    main()
