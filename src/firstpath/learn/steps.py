"""The training loop of every PyTorch network: steps down a loss, and the choice of when to stop."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn, optim


def descend(optimiser: optim.Optimizer, losses: Iterable[Tensor], clip: float | None = None) -> list[float]:
    """Take a step on each loss, and return their values. `clip` bounds the gradient's length.

    `losses` must be lazy, so that each comes from the weights that the step before it left.
    """
    weights, values = [tensor for group in optimiser.param_groups for tensor in group["params"]], []
    for loss in losses:
        optimiser.zero_grad()
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(weights, clip)
        optimiser.step()
        values.append(loss.item())
    return values


@dataclass
class Stopping:
    """Follows a validation loss from check to check."""

    patience: int | None = None  # checks with no gain, after which training stops
    least: float = math.inf
    margin: float = 0.0  # by which the loss must fall to count as a gain
    waited: int = 0

    def improves(self, loss: float) -> bool:
        """Record a check. True if these are the weights to keep."""
        gained = loss < self.least - self.margin
        self.least, self.waited = (loss, 0) if gained else (self.least, self.waited + 1)
        return gained

    @property
    def exhausted(self) -> bool:
        return self.patience is not None and self.waited >= self.patience
