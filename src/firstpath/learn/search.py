"""Searching a noise policy's constants on whole runs: gradients over short stretches cannot judge the slow ones."""

from collections.abc import Callable, Iterable

import numpy as np

from firstpath.core.types import Array
from firstpath.models.noise.policy import Policy

Knob = tuple[tuple[str, ...], float]  # constants that change together, and the factor of one step
MOST_STEPS = 4


def search(policy: Policy, knobs: Iterable[Knob], losses: Callable[[Policy], Array], worthwhile: float) -> Policy:
    """Take each knob in turn up or down, for as long as most of the `losses` fall, and their mean by `worthwhile`."""
    least = losses(policy)
    for names, step in knobs:
        start = policy
        for factor in (step, 1 / step):
            for _ in range(MOST_STEPS):
                found = losses(trial := policy.scaled(dict.fromkeys(names, factor)))
                if not (found.mean() < least.mean() - worthwhile and np.mean(found < least) > 0.5):
                    break
                policy, least = trial, found
            if policy is not start:
                break
    return policy
