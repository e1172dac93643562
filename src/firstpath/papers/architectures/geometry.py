"""Trilateration as a network layer, so that a model file carries it in its graph, and the network built on it."""

import numpy as np
import torch
from torch import Tensor, nn

from firstpath.core.types import Array
from firstpath.papers.architectures.loop import Network
from firstpath.papers.architectures.recipes import Recipe

_ITERATIONS = 5
_LARGEST = 25.0  # of a scaled range, so that a wild reading does not swamp a network
_SPANS = (2, 3, 4, 6, 9, 13, 20, 30, 45, 60)  # rounds that a straight line is fitted to


def _cross(a: Tensor, b: Tensor) -> Tensor:
    return a[:, [1, 2, 0]] * b[:, [2, 0, 1]] - a[:, [2, 0, 1]] * b[:, [1, 2, 0]]


def _inverse(matrices: Tensor) -> Tensor:
    """Of (n, 3, 3) symmetric matrices, by cofactors: ONNX has no solver."""
    a, b, c = matrices[:, 0], matrices[:, 1], matrices[:, 2]
    cofactors = torch.stack([_cross(b, c), _cross(c, a), _cross(a, b)], dim=1)
    return cofactors / (a * cofactors[:, 0]).sum(dim=1)[:, None, None]


class Trilateration(nn.Module):
    """A robust fit to whichever anchors answered, held near the heights seen in training."""

    def __init__(self, anchors: Array, offsets: Array, noise: float, spread: Array) -> None:
        """`anchors` (anchors, 3) are relative to the training positions' mean, whose deviations are `spread` (3,)."""
        super().__init__()
        self.anchors, self.offsets, self.noise = torch.tensor(anchors), torch.tensor(offsets), noise
        leeway = np.maximum(spread, [10.0, 10.0, 1e-3])
        self.prior = torch.tensor(np.diag((noise / leeway) ** 2))

    def forward(self, ranges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From (n, anchors) ranges, NaN where missing: positions (n, 3), their covariances (n, 3, 3), misfits."""
        heard = 1 - ranges.isnan().double()
        ranges = torch.where(ranges.isnan(), self.offsets, ranges) - self.offsets
        position = self._linear_start(ranges, heard)
        for iteration in range(_ITERATIONS):
            lines = position[:, None] - self.anchors
            distances = (lines.square().sum(dim=2) + 1e-12).sqrt()
            misfits, directions = ranges - distances, lines / distances[:, :, None]
            width = 3 * self.noise * max(1, 4 ** (2 - iteration))  # a Cauchy loss that narrows as the fit settles
            weighted = (directions * (heard / (1 + (misfits / width).square()))[:, :, None]).transpose(1, 2)
            inverse = _inverse(weighted @ directions + self.prior)
            position = (
                position + (inverse @ (weighted @ misfits[:, :, None] - (position @ self.prior)[:, :, None]))[..., 0]
            )
        misfits = ranges - (position[:, None] - self.anchors).square().sum(dim=2).sqrt()
        return position, inverse * self.noise**2, misfits * heard

    def _linear_start(self, ranges: Tensor, heard: Tensor) -> Tensor:
        """Least squares on 2 a.p - |p|^2 = |a|^2 - d^2, with |p|^2 removed by centring."""
        weights = heard / (ranges.square() + 1)
        share = (weights / (weights.sum(dim=1, keepdim=True) + 1e-12))[:, :, None]
        rows = self.anchors - (share * self.anchors).sum(dim=1, keepdim=True)
        weighted = (rows * weights[:, :, None]).transpose(1, 2)
        sides = (self.anchors.square().sum(dim=1) - ranges.square())[:, :, None] / 2
        return (_inverse(weighted @ rows + self.prior) @ weighted @ sides)[..., 0]


def line_fits(steps: int) -> Array:
    """(fits, steps) weights. Each row predicts a window's last value from a line through some of its latest values.

    Every span also comes without its last value, for when that one is an outlier.
    """
    fits = [np.eye(steps)[-1]]
    for span in (span for span in _SPANS if span < steps):
        for ages in (np.arange(span + 1), np.arange(1, span + 1)):
            fits.append(np.zeros(steps))
            fits[-1][steps - 1 - ages] = np.linalg.pinv(np.vander(ages, 2))[1]
    return np.array(fits)


class GeometricLstm(Network):
    """Geometry does the positioning. An LSTM chooses how far back to smooth it, and removes the site's bias.

    A step's features are its trilaterated position, in the targets' units, and then each anchor's misfit.
    """

    def __init__(self, features: int, outputs: int, recipe: Recipe, noise: float) -> None:
        """`noise` is the ranges' deviation in the targets' units."""
        super().__init__()
        self.outputs, self.noise = outputs, noise
        self.fits = torch.tensor(line_fits(recipe.steps), dtype=torch.float32)
        width, choices = recipe.widths[0], len(self.fits)
        self.lstm = nn.LSTM(features, width, len(recipe.widths), batch_first=True)
        self.choice = nn.Sequential(nn.Linear(width + choices, width), nn.ReLU(), nn.Linear(width, choices))
        self.bias = nn.Sequential(
            nn.Linear(width + outputs, 2 * width), nn.Tanh(), nn.Dropout(recipe.dropout), nn.Linear(2 * width, outputs)
        )

    def forward(self, windows: Tensor) -> Tensor:
        places, misfits = windows[:, :, : self.outputs], windows[:, :, self.outputs :]
        latest = places[:, -1:]
        moves = places - torch.cat([places[:, :1], places[:, :-1]], dim=1)
        memory = self.lstm(torch.cat([_compress(moves / self.noise), misfits], dim=2))[0][:, -1]
        options = self.fits @ (places - latest)
        gaps = ((options / self.noise).square().sum(dim=2) + 1).log() / 2
        smoothed = latest + self.choice(torch.cat([memory, gaps], dim=1)).softmax(dim=1)[:, None] @ options
        return smoothed + self.noise * self.bias(torch.cat([memory, latest[:, 0]], dim=1))[:, None]


def _compress(values: Tensor) -> Tensor:
    return values.sign() * (values.abs() + 1).log()


class Encoder(nn.Module):
    """Turns one round's ranges into a network's features. A missing range is filled in from the others."""

    def __init__(self, trilateration: Trilateration, typical: Array, spread: float, scale: float, axes: int) -> None:
        """Ranges are standardised by `typical` (anchors,) and `spread`. With `axes`, the features are geometric."""
        super().__init__()
        self.trilateration, self.typical = trilateration, torch.tensor(typical)
        self.spread, self.scale, self.axes = spread, scale, axes

    def forward(self, ranges: Tensor) -> tuple[Tensor, Tensor]:
        """(n, features), and the (n, 3, 3) covariance that the answering anchors' geometry allows."""
        position, covariance, misfits = self.trilateration(ranges)
        if self.axes:
            parts = [position[:, : self.axes] / self.scale, _compress(misfits / self.trilateration.noise)]
            return torch.cat(parts, dim=1).float(), covariance
        expected = (position[:, None] - self.trilateration.anchors).square().sum(dim=2).sqrt()
        filled = torch.where(ranges.isnan(), expected + self.trilateration.offsets, ranges)
        return ((filled - self.typical) / self.spread).float().clamp(-_LARGEST, _LARGEST), covariance
