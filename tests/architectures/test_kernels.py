"""The compiled layer and optimiser, with PyTorch's own as the oracle."""

import pytest
import torch

from firstpath.learn.seeding import seeded
from firstpath.papers.architectures.kernels import Dropout, Lstm, Nadam


@pytest.mark.parametrize(("steps", "width", "size"), [(1, 2, 1), (30, 34, 1), (7, 16, 100), (4, 5, 1)])
@pytest.mark.parametrize("batch", [1, 5, 12])
def test_the_layer_gives_pytorchs_outputs_and_gradients(batch, steps, width, size):
    found = []
    for kind in Lstm, torch.nn.LSTM:
        with seeded(0):
            layer = kind(3, width, batch_first=True)
            windows = (size * torch.randn(batch, steps, 3)).requires_grad_()  # large ones saturate the gates
            outputs, state = layer(windows)
            (outputs * torch.randn(outputs.shape)).sum().backward()
        assert (state is None) == (kind is Lstm)  # the compiled path was taken
        found.append([outputs, windows.grad, *(weights.grad / size for weights in layer.parameters())])
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


def test_nadam_takes_pytorchs_steps():
    found = []
    for kind in Nadam, torch.optim.NAdam:
        weights = torch.linspace(-2, 3, 42).reshape(6, 7).clone().requires_grad_()
        optimiser = kind([weights], lr=0.01)
        for step in range(200):
            optimiser.param_groups[0]["lr"] *= 0.99
            optimiser.zero_grad()
            (weights * step / 50).sin().sum().backward()
            optimiser.step()
        found.append(weights)
    torch.testing.assert_close(*found)


def test_dropout_drops_its_share_independently_and_only_in_training():
    layer, values = Dropout(0.2), torch.ones(501, 199)
    with seeded(0):
        dropped = layer(values).flatten()
    assert dropped.unique().tolist() == [0, 1.25]
    for lane in range(4):
        assert dropped[lane::4].mean().item() == pytest.approx(1, abs=0.015)
    assert (dropped[1:] * dropped[:-1]).mean().item() == pytest.approx(1, abs=0.015)
    assert layer.eval()(values) is values
