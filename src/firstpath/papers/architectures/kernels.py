"""PyTorch's LSTM layer, dropout and Nadam, with the same arithmetic, for the papers' small batches on one core.

At those sizes PyTorch spends much of a step repacking weights, drawing random numbers and passing over tensors.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array

_SMALL_BATCH = 5  # the accumulators of five windows just fit a processor's vector registers
_compiled = cached_njit(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
_F = np.float32


class Lstm(nn.LSTM):
    """One batch-first layer from a zero state. Only training takes the compiled path."""

    def forward(self, windows: Tensor) -> tuple[Tensor, Any]:  # type: ignore[override]
        if not self.training:
            return super().forward(windows)
        on_inputs, on_outputs, bias, second_bias = self.parameters()
        return _Recurrence.apply(windows.transpose(0, 1), on_inputs, on_outputs, bias + second_bias).transpose(
            0, 1
        ), None


class _Recurrence(torch.autograd.Function):
    """From (steps, batch, features) to (steps, batch, width). NumPy's products beat PyTorch's at these shapes."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, *weights: Tensor) -> Tensor:
        width, rows = weights[1].shape[1], inputs.detach().flatten(0, 1).numpy()
        on_inputs, on_outputs, bias = (tensor.detach().numpy().reshape(4, width, -1) for tensor in weights)
        gates = rows @ on_inputs.mT
        gates += bias.mT
        gates = gates.reshape(4, *inputs.shape[:2], width)
        outputs, cells = _forward(gates, on_outputs)
        context.kept = rows, on_inputs, on_outputs, gates, outputs, cells
        return torch.from_numpy(outputs[1:])

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
        rows, on_inputs, on_outputs, gates, outputs, cells = context.kept
        on_gates = _backward(slopes.numpy().copy(), gates, cells, _transposed(on_outputs)).reshape(4, len(rows), -1)
        earlier, ones = outputs[:-1].reshape(len(rows), -1), np.ones(len(rows), _F)
        on_weights = (torch.from_numpy(on_gates.mT @ values).flatten(0, 1) for values in (rows, earlier, ones))
        if not context.needs_input_grad[0]:
            return None, *on_weights
        return torch.from_numpy((on_gates @ on_inputs).sum(axis=0)).view(*slopes.shape[:2], -1), *on_weights


@_compiled
def _tanh(x: np.float32) -> np.float32:
    """To single precision, in a form that vectorises: Lambert's fraction at a quarter of x, then two doublings."""
    quarter = min(max(x, _F(-9)), _F(9)) * _F(0.25)
    square = quarter * quarter
    top = quarter * (_F(1) + square * (_F(17325 / 135135) + square * (_F(378 / 135135) + square * _F(1 / 135135))))
    bottom = _F(1) + square * (_F(62370 / 135135) + square * (_F(3150 / 135135) + square * _F(28 / 135135)))
    top, bottom = _F(2) * top * bottom, top * top + bottom * bottom
    return _F(2) * top * bottom / (top * top + bottom * bottom)


@_compiled
def _add_products(sums: Array, rows: Array, weights: Array) -> None:
    """sums += rows @ weights.T. For the first paper's batch this loop is over twice as fast as BLAS."""
    if len(rows) != _SMALL_BATCH or len(weights) % 2:
        product = np.dot(rows, weights.T)
        for row in range(len(rows)):
            for j in range(len(weights)):
                sums[row, j] += product[row, j]
        return
    for j in range(0, len(weights), 2):
        a0 = a1 = a2 = a3 = a4 = b0 = b1 = b2 = b3 = b4 = _F(0)
        first, second = weights[j], weights[j + 1]
        for k in range(len(first)):
            a, b = first[k], second[k]
            r0, r1, r2, r3, r4 = rows[0, k], rows[1, k], rows[2, k], rows[3, k], rows[4, k]
            a0, a1, a2, a3, a4 = a0 + a * r0, a1 + a * r1, a2 + a * r2, a3 + a * r3, a4 + a * r4
            b0, b1, b2, b3, b4 = b0 + b * r0, b1 + b * r1, b2 + b * r2, b3 + b * r3, b4 + b * r4
        for row, (left, right) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3), (a4, b4))):
            sums[row, j] += left
            sums[row, j + 1] += right


@_compiled
def _transposed(weights: Array) -> Array:
    """Each of (4, width, width), in tiles that stay in the cache."""
    result, width = np.empty_like(weights), weights.shape[1]
    for gate in range(4):
        for start in range(0, width, 8):
            strip = weights[gate, start : start + 8]
            for k in range(width):
                for j in range(len(strip)):
                    result[gate, k, np.uint64(start + j)] = strip[j, k]
    return result


@_compiled
def _forward(gates: Array, weights: Array) -> tuple[Array, Array]:
    """Outputs and cells, each after a step of zeros. The (4, steps, batch, width) gates are activated in place."""
    _, steps, batch, width = gates.shape
    outputs, cells = np.zeros((steps + 1, batch, width), _F), np.zeros((steps + 1, batch * width), _F)
    flat = gates.reshape(4, steps, batch * width)
    for step in range(steps):
        for gate in range(4):
            _add_products(gates[gate, step], outputs[step], weights[gate])
            values, factor = flat[gate, step], _F(1 if gate == 2 else 0.5)  # a sigmoid is a scaled tanh
            for k in range(len(values)):
                values[k] = _F(1) - factor + factor * _tanh(factor * values[k])
        admit, keep, new, show = flat[0, step], flat[1, step], flat[2, step], flat[3, step]
        before, cell, output = cells[step], cells[step + 1], outputs[step + 1].ravel()
        for k in range(len(cell)):
            cell[k] = keep[k] * before[k] + admit[k] * new[k]
            output[k] = show[k] * _tanh(cell[k])
    return outputs, cells


@_compiled
def _backward(slopes: Array, gates: Array, cells: Array, transposed: Array) -> Array:
    """The loss's slopes on the gates before activation, from those on the outputs. Both arrays are overwritten."""
    steps, batch, width = slopes.shape
    flat, carried = gates.reshape(4, steps, batch * width), np.zeros(batch * width, _F)
    for step in range(steps - 1, -1, -1):
        admit, keep, new, show = flat[0, step], flat[1, step], flat[2, step], flat[3, step]
        slope, before, cell = slopes[step].ravel(), cells[step], cells[step + 1]
        for k in range(len(cell)):
            squashed = _tanh(cell[k])
            carried[k] += slope[k] * show[k] * (_F(1) - squashed * squashed)
            show[k] *= slope[k] * squashed * (_F(1) - show[k])
        for k in range(len(cell)):
            admitted = carried[k] * admit[k]
            admit[k], new[k] = admitted * new[k] * (_F(1) - admit[k]), admitted * (_F(1) - new[k] * new[k])
            carried[k] *= keep[k]
            keep[k] = carried[k] * before[k] * (_F(1) - keep[k])
        for gate in range(4 if step else 0):
            _add_products(slopes[step - 1], gates[gate, step], transposed[gate])
    return gates


class Dropout(nn.Dropout):
    """Takes four choices from each random draw, so the rate is rounded to 1 in 65,536."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p):
            return values
        draws = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.numpy().view(np.uint16)[: values.numel()] >= round(self.p * 2**16)
        return values * torch.from_numpy(kept * _F(1 / (1 - self.p))).view(values.shape)


class Nadam(torch.optim.Optimizer):
    """`torch.optim.NAdam` with its default settings, in one pass over each tensor."""

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self._tensors = self.param_groups[0]["params"]
        self._moments = [np.zeros((2, tensor.numel()), _F) for tensor in self._tensors]
        self._steps, self._product = 0, 1.0

    def step(self) -> None:  # type: ignore[override]
        self._steps += 1
        now, then = (0.9 * (1 - 0.5 * 0.96 ** (0.004 * step)) for step in (self._steps, self._steps + 1))
        self._product *= now
        rate = self.param_groups[0]["lr"]
        factors = rate * (1 - now) / (1 - self._product), rate * then / (1 - self._product * then)
        for tensor, moments in zip(self._tensors, self._moments, strict=True):
            values, slopes = tensor.detach().view(-1).numpy(), tensor.grad.reshape(-1).numpy()
            _descend(values, slopes, *moments, *map(_F, factors), _F(1 / (1 - 0.999**self._steps)))


@_compiled
def _descend(
    values: Array, slopes: Array, means: Array, squares: Array, on_slope: float, on_mean: float, unbias: float
) -> None:
    for k in range(len(values)):
        mean = means[k] = means[k] + _F(0.1) * (slopes[k] - means[k])
        square = squares[k] = squares[k] + _F(0.001) * (slopes[k] * slopes[k] - squares[k])
        values[k] -= (on_slope * slopes[k] + on_mean * mean) / (np.sqrt(square * unbias) + _F(1e-8))
