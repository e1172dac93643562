from dataclasses import replace

import numpy as np
import pytest
import torch

from firstpath.learn.export import to_onnx
from firstpath.learn.seeding import seeded
from firstpath.models.runtime import open_graph
from firstpath.papers.architectures.loop import (
    OPTIMISERS,
    Diverged,
    Examples,
    fit,
    learning_rate,
    loss_function,
    misses,
)
from firstpath.papers.architectures.networks import BackPropagation
from firstpath.papers.architectures.recipes import RECIPES, Recipe

RECIPE = Recipe("bp", widths=(8,), epochs=12, batch=16, learning_rate=0.02, optimiser="adam")


def line(slope):
    inputs = torch.linspace(-1, 1, 64)[:, None]
    return Examples(inputs, slope * inputs, torch.arange(64)[:, None], 1.0)


def trained(recipe, held_out):
    with seeded(0):
        network = BackPropagation(1, 1, recipe)
        return network, fit(network, line(1), held_out, recipe)


def test_losses_match_their_formulas():
    answers, targets = np.array([0.5, -1.0, 90.0]), np.array([0.0, 2.0, -1.0])
    miss = answers - targets
    expected = {
        "mse": np.mean(miss**2),
        "mae": np.abs(miss).mean(),
        "msle": np.mean((np.log(answers + 3) - np.log(targets + 3)) ** 2),
        "log-cosh": np.log(np.cosh(miss)).mean(),
        "distance": np.linalg.norm(miss),
    }
    for name, value in expected.items():
        found = loss_function(name, torch.tensor(-2.0))(torch.tensor(answers), torch.tensor(targets))
        assert found.item() == pytest.approx(value)


def test_the_second_papers_schedule():
    recipe = RECIPES["cir-lstm"]
    rates = [learning_rate(recipe, epoch) / recipe.learning_rate for epoch in (0, 49, 50, 199)]
    assert rates == pytest.approx([1, 1, 0.8, 0.512])


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_every_optimiser_descends(optimiser):
    history = trained(replace(RECIPE, optimiser=optimiser), line(1))[1]
    assert history.loss[-1] < history.loss[0]


def test_which_epoch_is_kept():
    contrary = line(-1)  # the better the fit to the training data, the worse on this
    network, history = trained(replace(RECIPE, patience=3), contrary)
    assert len(history.loss) == 4
    assert np.abs(misses(network, contrary)).mean() == pytest.approx(min(history.held_out_error))
    network, history = trained(replace(RECIPE, judge="training"), contrary)
    assert np.abs(misses(network, line(1))).mean() < 0.05


def test_divergence_is_an_error():
    with pytest.raises(Diverged):
        trained(replace(RECIPE, optimiser="sgd", learning_rate=1e9), line(1))


def test_an_exported_graph_agrees_at_any_batch_size_with_dropout_off():
    network, windows = BackPropagation(3, 2, replace(RECIPE, dropout=0.5)), torch.linspace(-1, 1, 21).reshape(7, 1, 3)
    graph = open_graph(to_onnx(network, {"x": windows[:2]}, ["y"]))
    np.testing.assert_allclose(graph.run(None, {"x": windows.numpy()})[0], network.eval()(windows).detach(), atol=1e-6)
