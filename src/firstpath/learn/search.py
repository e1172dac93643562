"""Searching a noise policy's constants on whole runs: gradients over short stretches cannot judge the slow ones."""

from collections.abc import Callable, Iterable

import numpy as np

from firstpath.core.types import Array
from firstpath.models.noise.policy import Policy

Knob = tuple[tuple[str, ...], float]  # constants that change together, and the factor of one step


def search(policy: Policy, knobs: Iterable[Knob], losses: Callable[[Policy], Array], worthwhile: float) -> Policy:
    """Take each knob in turn a step up or down, if most of the `losses` fall and their mean by `worthwhile`."""
    least = losses(policy)
    for names, step in knobs:
        for factor in (step, 1 / step):
            found = losses(trial := policy.scaled(dict.fromkeys(names, factor)))
            if found.mean() < least.mean() - worthwhile and np.mean(found < least) > 0.5:
                policy, least = trial, found
                break
    return policy
