"""Fine-tuning the link network on a site's own errors, stopped early by cross-validation."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges
from firstpath.learn.link import LinkLstm, surprise, window_inputs
from firstpath.learn.seeding import seeded
from firstpath.learn.splits import FOLDS
from firstpath.learn.steps import Stopping, descend
from firstpath.models.noise.link import LinkNetwork
from firstpath.models.windows import link_codes

WINDOW, MAX_WINDOWS, BATCH = 16, 6000, 64
STEPS_A_CHECK, MAX_CHECKS, PATIENCE = 15, 30, 3
LEARNING_RATE = 1e-3
WORTHWHILE = 0.003  # of held-out log likelihood, per check


class _Windows:
    """Stretches of single links, as tensors of (WINDOW, windows)."""

    def __init__(self, ranges: Ranges, weight: Array, rng: np.random.Generator, device: str) -> None:
        order = np.concatenate([rows for _, rows in group_rows(link_codes(ranges))])
        chances = weight[order] / weight.sum()
        starts = rng.choice(len(order), min(MAX_WINDOWS, len(order)), p=chances)
        steps = starts + np.arange(WINDOW)[:, None]
        codes = link_codes(ranges)[order]
        within = (steps < len(order)) & (codes[steps.clip(max=len(order) - 1)] == codes[starts])
        self.rows = order[np.where(within, steps, starts)]
        self.usable, self._device = within & (weight[self.rows] > 0), device
        features, cir = window_inputs(ranges.take(self.rows.ravel()), WINDOW)
        self.features, self.cir = features.to(device), None if cir is None else cir.to(device)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.nan_to_num(values).astype(np.float32)).to(self._device)

    def loss(self, network: LinkLstm, error: Tensor, counted: Tensor, windows: Tensor) -> Tensor:
        mixture = network(self.features[:, windows], None if self.cir is None else self.cir[:, windows])
        return (surprise(mixture, error[:, windows]) * counted[:, windows]).sum() / counted[:, windows].sum().clamp(
            min=1
        )


class _Learner:
    """A copy of the network that learns from some rows."""

    def __init__(self, start: LinkLstm, windows: _Windows, error: Array, rows: Array) -> None:
        self.network, self._windows = copy.deepcopy(start), windows
        self._optimiser = torch.optim.Adam(self.network.parameters(), LEARNING_RATE)
        self._error = windows.tensor(error[windows.rows])
        emphasis = np.where(np.arange(WINDOW) == 0, 4.0, 1.0)[:, None] * windows.usable  # single rounds matter too
        self._own, self._other = (windows.tensor(emphasis * side[windows.rows]) for side in (rows, ~rows))

    def learn(self, steps: int) -> None:
        eligible = torch.nonzero(self._own[0])[:, 0]
        batches = (eligible[torch.randint(len(eligible), (BATCH,))] for _ in range(steps if len(eligible) else 0))
        losses = (self._windows.loss(self.network, self._error, self._own, batch) for batch in batches)
        descend(self._optimiser, losses, clip=1.0)

    def held_out_loss(self) -> float:
        with torch.no_grad():
            return self._windows.loss(
                self.network, self._error, self._other, torch.nonzero(self._other[0])[:, 0]
            ).item()


def fine_tune(
    start: LinkNetwork,
    ranges: Ranges,
    errors: list[Array],
    weight: Array,
    fold: Array,
    seed: int,
    progress: Callable[[float], None],
) -> list[LinkNetwork]:
    """A network per fold, trained without it, and last one trained on all; or none, if training does not help.

    `errors` holds the (n,) targets of each of those networks, and `weight` is 0 for rows without one.
    """
    device = "cuda" if torch.cuda.is_available() else "cpu"
    windows = _Windows(ranges, weight, np.random.default_rng(seed), device)
    with seeded(seed):
        network = LinkLstm.from_file(start.to_file()).to(device)
        learners = [_Learner(network, windows, errors[index], fold != index) for index in range(FOLDS + 1)]

        def held_out_loss() -> float:
            return float(np.mean([learner.held_out_loss() for learner in learners[:FOLDS]]))

        stopping, kept = Stopping(PATIENCE, held_out_loss(), WORTHWHILE), []
        for check in range(1, MAX_CHECKS + 1):
            for learner in learners:
                learner.learn(STEPS_A_CHECK)
            progress(check / MAX_CHECKS)
            if stopping.improves(held_out_loss()):
                kept = [copy.deepcopy(learner.network) for learner in learners]
            elif stopping.exhausted:
                break
    return [LinkNetwork(network.to_file()) for network in kept]
