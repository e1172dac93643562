"""Drawing a network's positions toward the routes that tags are known to take, where that is shown to help.

A tag's trail is its position, then its mean position over each of a few stretches of its window. Its position moves
to the kernel mean of the training positions with a like trail, and stays where it is if there are none.
"""

from itertools import product

import torch
from torch import Tensor

from firstpath.papers.architectures.loop import Examples, Network, misses

MAX_PLACES = 2048
_FOLDS = 8  # stretches of the training data; while settings are chosen, each is drawn only toward the others
_PARTS = 6  # of a window, in a trail
_REACHES = (0.05, 0.1)  # m, the kernel's deviation
_DOUBTS = (0.01, 0.3, 3.0)  # weight of staying put, in visits
_FAR = 3.0  # reaches; one part of a trail counts no further than this, so that an outlier does not spoil the match
_MIN_GAIN = 0.05  # share of the error


def _trails(positions: Tensor, tracks: Tensor) -> Tensor:
    """(n, parts + 1, axes), from (n, axes) positions and their windows' (n, steps, axes) tracks."""
    parts = [part.mean(dim=1) for part in tracks.chunk(_PARTS, dim=1)]
    return torch.stack([positions, *parts], dim=1)


def _likeness(trails: Tensor, known: Tensor, reach: float) -> Tensor:
    """(n, m) kernel weights between two sets of trails."""
    total = torch.zeros(())
    for part in range(known.shape[1]):
        squares = sum((trails[:, part, axis, None] - known[:, part, axis]).square() for axis in range(known.shape[2]))
        total = total + (squares / reach**2).clamp(max=_FAR**2 if part else 100.0)  # type: ignore[union-attr]
    return (-total / 2).exp()


def _drawn(positions: Tensor, places: Tensor, weights: Tensor, doubt: float) -> Tensor:
    return (weights @ places + doubt * positions) / (weights.sum(dim=1, keepdim=True) + doubt)


class Habitual(Network):
    """A network whose answers are drawn toward known trails. Its first features are each step's rough position."""

    def __init__(self, network: Network, known: Tensor, reach: float, doubt: float) -> None:
        super().__init__()
        self.network, self.known, self.reach, self.doubt = network, known, reach, doubt

    def forward(self, windows: Tensor) -> Tensor:
        positions = self.network(windows)[:, -1]
        trails = _trails(positions, windows[:, :, : self.known.shape[2]])
        return _drawn(positions, self.known[:, 0], _likeness(trails, self.known, self.reach), self.doubt)[:, None]


def with_habits(network: Network, training: Examples) -> Network:
    """The network as it is, unless tags retrace their routes closely enough for that to cut its error."""
    training = training.at_most(MAX_PLACES)
    places = training.targets[training.windows[:, -1]]
    answers = places + torch.tensor(misses(network, training) / training.scale, dtype=torch.float32)
    known = _trails(places, training.targets[training.windows])
    trails = _trails(answers, training.inputs[training.windows][:, :, : places.shape[1]])
    fold = torch.arange(len(places)) * _FOLDS // len(places)

    def error(positions: Tensor) -> float:
        return float(torch.linalg.vector_norm(positions - places, dim=1).mean())

    best, least = network, (1 - _MIN_GAIN) * error(answers)
    for reach, parts in product([metres / training.scale for metres in _REACHES], (1, known.shape[1])):
        weights = _likeness(trails, known[:, :parts], reach) * (fold[:, None] != fold)
        for doubt in _DOUBTS:
            if (found := error(_drawn(answers, places, weights, doubt))) < least:
                best, least = Habitual(network, known[:, :parts], reach, doubt), found
    return best
