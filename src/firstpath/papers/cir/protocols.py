"""The two ways to split the data 60/20/20, and the job that trains and tests on one split."""

from dataclasses import asdict

import numpy as np

from firstpath.core.types import Array, Ranges
from firstpath.models.noise.cir import CirNetwork
from firstpath.papers.architectures.errors import ErrorTask, train_error_model
from firstpath.papers.architectures.recipes import Recipe
from firstpath.papers.jobs import Outcome

SHUFFLED, UNSEEN = "shuffled packets", "unseen links"
FOLDS = 5
TEST, VALIDATION = 0, 1  # a row's role; the other three fifths train


def fifths(groups: Array, seed: int) -> Array:
    """(n,) from 0 to 4, at random but equal for rows of one group."""
    distinct, group = np.unique(groups, return_inverse=True)
    return (np.random.default_rng(seed).permutation(len(distinct)) % FOLDS)[group]


def rotations(groups: Array, seed: int) -> list[Array]:
    """Each row's role in five splits, which between them test every group once."""
    return [(fifths(groups, seed) - fold) % FOLDS for fold in range(FOLDS)]


def train_and_test(ranges: Ranges, roles: Array, recipe: Recipe, seed: int) -> Outcome:
    """Train on one split. The outcome's array `predicted` has the test rows' errors."""
    assert ranges.true_range is not None
    task = ErrorTask(ranges, ranges.range - ranges.true_range, roles > VALIDATION, roles == VALIDATION)
    model, history = train_error_model(task, recipe, seed)
    predicted = CirNetwork(model).start(None).predict(ranges).mean()
    return Outcome("predictions", asdict(history), {"predicted": predicted[roles == TEST]})
