"""Gradient descent on the noise policy, through the filter. The shipped policy and a site's both come from here."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from firstpath.core.types import Array
from firstpath.learn.gradient import PRIORS
from firstpath.models.noise.policy import CELLS, Policy
from firstpath.statespace.lstm import FEATURES, PASSED, UNITS, WEIGHTS

_RATES = {"gates": 0.015, "head": 0.002, "priors": 0.01}
_CLIPPED_ABOVE = 1.3  # times the usual length of a run's gradient
_WARM_UP, _COOLING = 20, 0.5  # steps; and the share of all steps over which the rate falls to nothing


def untrained(rng: np.random.Generator) -> Array:
    """(2,) WEIGHTS whose factors are all 1, with memories from a few steps to a few hundred."""
    weights = np.zeros(len(CELLS), WEIGHTS)
    sizes = np.repeat([0.35, 0.2, 0.12], [FEATURES, PASSED, UNITS])
    weights["gates"] = rng.standard_normal(weights["gates"].shape) * sizes[:, None]
    weights["gates"][:, 0, : 2 * UNITS] = np.append(-np.linspace(-0.5, 3, UNITS), np.linspace(-0.5, 4, UNITS))
    return weights


class Descent:
    """Muon for the gates' matrices and Adam for the rest, with each run's gradient clipped by itself."""

    def __init__(
        self, start: Policy, steps: int, pace: float = 1.0, prior_pace: float = 1.0, decay: float = 0.0
    ) -> None:
        assert start.weights is not None
        self._start, self._steps, self._pace, self.step = start, steps, pace, 0
        self._prior_pace = prior_pace
        self._values = np.append(start.weights.view(np.float32), np.zeros(len(PRIORS), np.float32))
        self._gradient, self._usual = np.zeros_like(self._values), 0.0
        parts = [self._parts(flat) for flat in (self._values, self._gradient)]
        tensors: dict[str, list[torch.Tensor]] = {name: [] for name in _RATES}
        for (name, values), (_, gradient) in zip(*parts, strict=True):
            tensors[name].append(torch.from_numpy(values))
            tensors[name][-1].grad = torch.from_numpy(gradient)
        self._optimisers: dict[str, torch.optim.Optimizer] = {
            "gates": torch.optim.Muon(tensors["gates"], weight_decay=decay, momentum=0.9),
            **{name: torch.optim.Adam(tensors[name], betas=(0.9, 0.99)) for name in ("head", "priors")},
        }

    @staticmethod
    def _parts(flat: Array) -> list[tuple[str, Array]]:
        weights = flat[: -len(PRIORS)].view(WEIGHTS)
        names = {"gates": "gates", "head": "head", "bias": "head"}
        return [(group, cell) for name, group in names.items() for cell in weights[name]] + [
            ("priors", flat[-len(PRIORS) :])
        ]

    def policy(self) -> Policy:
        factors = dict(zip(PRIORS, np.exp(self._values[-len(PRIORS) :]).tolist(), strict=True))
        return Policy(self._start.constants, self._values[: -len(PRIORS)].copy().view(WEIGHTS)).scaled(factors)

    def advance(self, gradients: Iterable[Array]) -> None:
        """Take a step against some runs' flat gradients."""
        self._gradient[:] = 0.0
        for gradient in gradients:
            if 0 < (length := float(np.linalg.norm(gradient.astype(np.float64)))) < math.inf:
                self._usual = (self._usual or length) * (1.01 if length > self._usual else 1 / 1.01)  # to the median
                self._gradient += gradient * np.float32(min(1.0, _CLIPPED_ABOVE * self._usual / length))
        self.step += 1
        share = min(self.step / _WARM_UP, 1.0, (self._steps + 1 - self.step) / (_COOLING * self._steps))
        for name, optimiser in self._optimisers.items():
            optimiser.param_groups[0]["lr"] = (
                _RATES[name] * share * (self._prior_pace if name == "priors" else self._pace)
            )
            optimiser.step()

    def state(self) -> dict[str, Any]:
        optimisers = {name: optimiser.state_dict() for name, optimiser in self._optimisers.items()}
        return {
            "values": torch.from_numpy(self._values),
            "usual": self._usual,
            "step": self.step,
            "optimisers": optimisers,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._values[:], self._usual, self.step = state["values"].numpy(), state["usual"], state["step"]
        for name, optimiser in self._optimisers.items():
            optimiser.load_state_dict(state["optimisers"][name])
