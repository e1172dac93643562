"""The published networks and their rivals. `Network` gives the shapes that they all share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from firstpath.papers.architectures.loop import Network
from firstpath.papers.architectures.recipes import Recipe

MAX_FINGERPRINTS = 20_000  # cells; a larger map gets a coarser grid


class Recurrent(Network):
    """Recurrent layers, each followed by dropout, then a time-distributed dense layer."""

    def __init__(
        self,
        features: int,
        widths: Sequence[int],
        outputs: int,
        dropout: float,
        layer: type[nn.LSTM | nn.RNN] = nn.LSTM,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(a, b, batch_first=True) for a, b in pairwise((features, *widths)))
        self.dropout = nn.Dropout(dropout)
        self.dense = nn.Linear(widths[-1], outputs)

    def forward(self, windows: Tensor) -> Tensor:
        for layer in self.layers:
            windows = self.dropout(layer(windows)[0])
        return self.dense(windows)


class ConvolutionalLstm(Network):
    """A convolution over each step and the four before it, ahead of LSTM layers."""

    _KERNEL = 5

    def __init__(self, features: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(features, recipe.widths[0], self._KERNEL)
        self.recurrent = Recurrent(recipe.widths[0], recipe.widths[1:], outputs, recipe.dropout)

    def forward(self, windows: Tensor) -> Tensor:
        padded = torch.cat([windows[:, :1]] * (self._KERNEL - 1) + [windows], dim=1)
        return self.recurrent(self.convolution(padded.transpose(1, 2)).relu().transpose(1, 2))


class BackPropagation(Network):
    """A multilayer perceptron on one round."""

    def __init__(self, features: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for a, b in pairwise((features, *recipe.widths)):
            self.layers.extend([nn.Linear(a, b), nn.ReLU(), nn.Dropout(recipe.dropout)])
        self.layers.append(nn.Linear(recipe.widths[-1], outputs))

    def forward(self, windows: Tensor) -> Tensor:
        return self.layers(windows[:, -1:])


class ExtremeLearningMachine(Network):
    """One random hidden layer that is never trained, and a ridge regression on it."""

    def __init__(self, features: int, outputs: int, recipe: Recipe) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, recipe.widths[0])
        self.dense = nn.Linear(recipe.widths[0], outputs, bias=False)
        self.ridge = recipe.ridge

    def solve(self, inputs: Tensor, targets: Tensor) -> bool:
        with torch.no_grad():
            hidden = self.hidden(inputs).tanh().double()
            normal = hidden.T @ hidden + self.ridge * len(hidden) * torch.eye(hidden.shape[1])
            self.dense.weight.copy_(torch.linalg.solve(normal, hidden.T @ targets.double()).T)
        return True

    def forward(self, windows: Tensor) -> Tensor:
        return self.dense(self.hidden(windows[:, -1:]).tanh())


class Fingerprints(Network):
    """A map of the mean ranges in each grid cell. The answer is a weighted mean of the nearest cells."""

    def __init__(self, pitch: float, neighbours: int) -> None:
        super().__init__()
        self.pitch, self.neighbours = pitch, neighbours  # the pitch is in the targets' units

    def solve(self, inputs: Tensor, targets: Tensor) -> bool:
        while True:
            _, cell, counts = (targets / self.pitch).round().unique(dim=0, return_inverse=True, return_counts=True)
            if len(counts) <= MAX_FINGERPRINTS:
                break
            self.pitch *= 1.25
        self.prints, self.places = (
            torch.zeros(len(counts), values.shape[1]).index_add(0, cell, values) / counts[:, None]
            for values in (inputs, targets)
        )
        self.neighbours = min(self.neighbours, len(counts))
        return True

    def forward(self, windows: Tensor) -> Tensor:
        ranges = windows[:, -1]
        # The product only shortlists cells: in single precision it is too coarse to weigh them by.
        nearest = (2 * ranges @ self.prints.T - self.prints.square().sum(dim=1)).topk(self.neighbours).indices
        weights = ((self.prints[nearest] - ranges[:, None]).square().sum(dim=2, keepdim=True) + 1e-10).rsqrt()
        return ((weights * self.places[nearest]).sum(dim=1) / weights.sum(dim=1))[:, None]


class RangeErrorLstm(Network):
    """LSTM layers, a dense layer and one output, with dropout after each layer.

    Each packet's features are cut into `pieces` steps, so that time runs along the taps when there are several.
    """

    def __init__(self, features: int, pieces: int, recipe: Recipe) -> None:
        super().__init__()
        self.shape = (-1, recipe.steps * pieces, features // pieces)
        self.recurrent = Recurrent(features // pieces, recipe.widths, recipe.widths[0], recipe.dropout)
        self.output = nn.Sequential(nn.ReLU(), nn.Dropout(recipe.dropout), nn.Linear(recipe.widths[0], 1))

    def forward(self, windows: Tensor) -> Tensor:
        # The taps are read last to first: the leading edge says most, and is then freshest in memory.
        steps = windows.flip(2).reshape(self.shape)
        return self.output(self.recurrent(steps)[:, -1:])


class CirRangeLstm(Network):
    """The LSTM across packets, with each packet's measured range as its last feature.

    Besides an error, it gives the weights of a mean of the window's ranges. How far the latest range is from that
    mean joins the error, so a range that jumps is corrected in full and not through saturating gates.
    """

    def __init__(self, features: int, recipe: Recipe, unit: float) -> None:
        """One unit of the range is `unit` units of the error."""
        super().__init__()
        self.unit, width = unit, recipe.widths[0]
        self.recurrent = Recurrent(features + 1, recipe.widths, width, recipe.dropout)
        self.output = nn.Sequential(nn.ReLU(), nn.Dropout(recipe.dropout), nn.Linear(width, 1 + recipe.steps))

    def forward(self, windows: Tensor) -> Tensor:
        jumps = (windows[:, -1:, -1:] - windows[:, :, -1:]) * self.unit
        answers = self.output(self.recurrent(torch.cat([windows, jumps.tanh()], dim=2))[:, -1:])
        return answers[:, :, :1] + answers[:, :, 1:].softmax(dim=2) @ jumps
