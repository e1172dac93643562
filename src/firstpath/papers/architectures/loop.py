"""Training a network on windows, epoch by epoch, as its recipe says."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn, optim

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.learn.steps import Stopping, descend
from firstpath.papers.architectures.recipes import Recipe

EpochHook = Callable[[int, float], None]  # called with each finished epoch, from 1, and its held-out error in metres

OPTIMISERS: dict[str, Callable[..., optim.Optimizer]] = {
    "sgd": optim.SGD,
    "rmsprop": partial(optim.RMSprop, alpha=0.9, foreach=True),
    "adagrad": partial(optim.Adagrad, foreach=True),
    "adam": partial(optim.Adam, fused=True),
    "nadam": partial(optim.NAdam, foreach=True),
    "adadelta": partial(optim.Adadelta, foreach=True),
    "adamax": partial(optim.Adamax, foreach=True),
}
_WATCHED_WINDOWS = {"held-out": 2048, "training": 320}  # scored after each epoch; fewer if they only draw a curve
_JUDGING_WINDOWS = 256  # training windows scored after each epoch, when they choose it
_BLOCK = 256  # windows predicted at once


class Diverged(FirstpathError):
    """The weights have stopped being numbers."""


def ignore_epoch(epoch: int, error: float) -> None:
    """The default hook, which does nothing."""


class Network(nn.Module):
    """Maps (windows, steps, features) to (windows, answers, outputs), in standardised units.

    The answers belong to a window's last steps: all of them for a time-distributed output, otherwise one.
    """

    def solve(self, inputs: Tensor, targets: Tensor) -> bool:
        """Fit (n, features) to (n, outputs) in closed form. False if it takes gradient descent instead."""
        return False


@dataclass(frozen=True, eq=False)
class Examples:
    """Overlapping windows, held as indices so that memory does not grow with their length."""

    inputs: Tensor  # (rows, features)
    targets: Tensor  # (rows, outputs), standardised
    windows: Tensor  # (windows, steps) into the rows, oldest first
    scale: float  # metres per unit of the targets

    def at_most(self, count: int) -> "Examples":
        """Evenly spaced windows."""
        return replace(self, windows=self.windows[:: math.ceil(len(self.windows) / count)])


@dataclass(frozen=True)
class History:
    """How a training went. The lists have an entry per epoch."""

    loss: list[float]  # on the training windows, with dropout on
    held_out_error: list[float]  # m, mean distance
    cpu_seconds: float  # without the held-out scoring after each epoch


def loss_function(name: str, lowest: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """A loss of (answers, targets). The logarithmic one measures from `lowest`, as it needs positive values."""

    def squared_logarithmic(answers: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss((answers - lowest).relu().log1p(), (targets - lowest).log1p())

    def log_cosh(answers: Tensor, targets: Tensor) -> Tensor:
        miss = answers - targets
        return (miss + nn.functional.softplus(-2 * miss) - math.log(2)).mean()

    def distance(answers: Tensor, targets: Tensor) -> Tensor:
        return torch.linalg.vector_norm(answers - targets, dim=-1).mean()

    losses: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "mse": nn.functional.mse_loss,
        "mae": nn.functional.l1_loss,
        "msle": squared_logarithmic,
        "log-cosh": log_cosh,
        "distance": distance,
    }
    return losses[name]


def learning_rate(recipe: Recipe, epoch: int) -> float:
    """The rate during an epoch, counted from 0."""
    factors = {
        "constant": 1.0,
        "step": 0.8 ** (epoch // 50),
        "cosine": (1 + math.cos(math.pi * epoch / recipe.epochs)) / 2,
    }
    return recipe.learning_rate * factors[recipe.schedule]


def misses(network: Network, examples: Examples) -> Array:
    """(windows, outputs) m: the answer minus the target, at each window's last step."""
    network.eval()
    with torch.no_grad():
        answers = torch.cat([network(examples.inputs[block])[:, -1] for block in examples.windows.split(_BLOCK)])
    return (answers - examples.targets[examples.windows[:, -1]]).double().numpy() * examples.scale


def _mean_error(network: Network, examples: Examples) -> float:
    return float(np.linalg.norm(misses(network, examples), axis=1).mean())


def fit(
    network: Network, training: Examples, held_out: Examples, recipe: Recipe, on_epoch: EpochHook = ignore_epoch
) -> History:
    """Train a network in place. Call it within `seeded`."""
    rows = training.windows[:, -1]
    start = time.thread_time()
    if network.solve(training.inputs[rows], training.targets[rows]):
        return History([], [], time.thread_time() - start)

    optimiser = OPTIMISERS[recipe.optimiser](network.parameters(), lr=recipe.learning_rate)
    loss = loss_function(recipe.loss, training.targets[training.windows.unique()].amin(dim=0))
    watched = held_out.at_most(_WATCHED_WINDOWS[recipe.judge])
    losses, errors, seconds = [], [], 0.0
    stopping, best_weights = Stopping(recipe.patience), None
    for epoch in range(recipe.epochs):
        start = time.thread_time()
        optimiser.param_groups[0]["lr"] = learning_rate(recipe, epoch)
        losses.append(_train_epoch(network, training, recipe, optimiser, loss))
        own = _mean_error(network, training.at_most(_JUDGING_WINDOWS)) if recipe.judge == "training" else None
        seconds += time.thread_time() - start
        errors.append(_mean_error(network, watched))
        if not math.isfinite(errors[-1]):
            raise Diverged(f"training {recipe.architecture} diverged in epoch {epoch + 1}")
        on_epoch(epoch + 1, errors[-1])
        if stopping.improves(errors[-1] if own is None else own):
            best_weights = copy.deepcopy(network.state_dict())
        elif stopping.exhausted:
            break
    if best_weights is not None:
        network.load_state_dict(best_weights)
    return History(losses, errors, seconds)


def _train_epoch(
    network: Network,
    training: Examples,
    recipe: Recipe,
    optimiser: optim.Optimizer,
    loss: Callable[[Tensor, Tensor], Tensor],
) -> float:
    network.train()
    drawn = training.windows[torch.randperm(len(training.windows))[: recipe.epoch_windows]]

    def batch_loss(batch: Tensor) -> Tensor:
        answers = network(training.inputs[batch])
        return loss(answers, training.targets[batch[:, -answers.shape[1] :]])

    batches = drawn.split(recipe.batch)
    return float(np.average(descend(optimiser, map(batch_loss, batches)), weights=[*map(len, batches)]))
