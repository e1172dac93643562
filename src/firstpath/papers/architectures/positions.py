"""Training a position model: ranges in, position out, for one layout of anchors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Ranges, Site
from firstpath.learn.export import to_onnx
from firstpath.learn.seeding import seeded
from firstpath.models.file import ModelFile
from firstpath.models.position.network import KIND, anchors_needed, typical_misfit
from firstpath.models.windows import link_codes, range_table, usual_gap, whole_windows
from firstpath.papers.architectures import networks
from firstpath.papers.architectures.geometry import Encoder, GeometricLstm, Trilateration
from firstpath.papers.architectures.loop import EpochHook, Examples, History, Network, fit, ignore_epoch, misses
from firstpath.papers.architectures.recipes import Recipe

MAX_NETWORK_ANCHORS = 64  # each is an input of the network
GEOMETRIC = "geometric-lstm"
MIN_ROUNDS = 10  # on each side of the split
_LEVEL_WITHIN = 0.05  # m; tags whose height deviates less are taken to stay at one height
_MIN_AGE = 0.5  # s that a range stands in for the next, at least
_BLOCK = 8192  # rounds encoded at once


@dataclass(frozen=True, eq=False)
class PositionTask:
    """Ranges labelled with where the tag was."""

    site: Site
    ranges: Ranges  # indexed by the site, in rounds, each tag's in time order
    position: Array  # (n, 3) m
    held_out: Array  # (n,) bool


def is_level(heights: Array) -> bool:
    """Whether tags stay at one height, so that only x and y are learned."""
    return bool(heights.std() <= _LEVEL_WITHIN)


def train_position_model(
    task: PositionTask, recipe: Recipe, seed: int, on_epoch: EpochHook = ignore_epoch
) -> tuple[ModelFile, History]:
    """Train on the rows that are not held out. The others give the model its covariance."""
    if len(task.site.anchors) > MAX_NETWORK_ANCHORS:
        raise FirstpathError(f"a position model takes at most {MAX_NETWORK_ANCHORS} anchors: use the default model")
    period = usual_gap(task.ranges.time, task.ranges.tag)
    max_age = max(_MIN_AGE, 2.5 * usual_gap(task.ranges.time, link_codes(task.ranges)))
    axes = 2 if is_level(task.position[:, 2]) else 3
    rows, table = range_table(task.ranges, max_age)
    enough = np.isfinite(table).sum(axis=1) >= anchors_needed(axes)
    rows, table = rows[enough], table[enough]
    held_out = task.held_out[rows]
    windows, whole = whole_windows(task.ranges.tag[rows], task.ranges.time[rows], recipe.steps, period, max_age)
    whole &= (held_out[windows] == held_out[:, None]).all(axis=1)  # none may straddle the split
    if min(np.sum(whole & held_out), np.sum(whole & ~held_out)) < MIN_ROUNDS:
        raise FirstpathError(
            f"too little data for {recipe.architecture}: training and validation each need {MIN_ROUNDS} stretches"
            f" of {recipe.steps} rounds, with truth and {anchors_needed(axes)} anchors or more"
        )
    origin = task.position[rows[~held_out]].mean(axis=0)
    places, anchors = task.position[rows] - origin, task.site.positions - origin
    scale = max(float(places[~held_out, :2].std()), 0.1) / recipe.spread
    encoder = _encoder(anchors, table[~held_out], places[~held_out], scale, axes, recipe)
    inputs = torch.cat([encoder(block)[0] for block in torch.tensor(table).split(_BLOCK)])
    targets = torch.tensor(places[:, :axes] / scale, dtype=torch.float32)
    training, validation = (
        Examples(inputs, targets, torch.tensor(windows[whole & side]), scale) for side in (~held_out, held_out)
    )
    with seeded(seed):
        network = _network(recipe, inputs.shape[1], axes, scale, encoder.trilateration.noise)
        history = fit(network, training, validation, recipe, on_epoch)
        validation = validation.at_most(4096)
        missed = np.pad(misses(network, validation), ((0, 0), (0, 3 - axes)))
    scored = validation.windows[:, -1].numpy()
    offsets = encoder.trilateration.offsets.numpy()
    misfit = typical_misfit(table[scored] - offsets, places[scored] + missed, anchors)
    settings = {
        "architecture": recipe.architecture,
        "anchors": list(task.site.anchors),
        "steps": recipe.steps,
        "period": period,
        "max_age": max_age,
        "axes": axes,
        "scale": scale,
        "usual_misfit": float(np.quantile(misfit, 0.99)),
        "held_out_error": float(np.linalg.norm(missed[:, :2], axis=1).mean()),
    }
    arrays = {
        "anchors": task.site.positions,
        "origin": origin,
        "offsets": offsets,
        "covariance": missed.T @ missed / len(missed) + np.diag([1e-6, 1e-6, 1e-6 * (axes - 2)]),
    }
    graphs = {
        "encoder": to_onnx(encoder, {"ranges": torch.tensor(table[:2])}, ["features", "covariance"]),
        "network": to_onnx(network, {"windows": inputs[training.windows[:2]]}, ["positions"]),
    }
    return ModelFile(KIND, settings, arrays, graphs), history


def _encoder(anchors: Array, ranges: Array, places: Array, scale: float, axes: int, recipe: Recipe) -> Encoder:
    true = np.linalg.norm(places[:, None] - anchors, axis=2)
    errors = np.ma.masked_invalid(ranges - true)
    offsets = np.ma.median(errors, axis=0).filled(0.0)
    noise = max(1.48 * float(np.ma.median(np.abs(errors - offsets))), 0.01)
    trilateration = Trilateration(anchors, offsets, noise, places.std(axis=0) * [1, 1, axes - 2])
    typical = true.mean(axis=0)
    spread = max(float((true - typical).std()), 0.1) / recipe.spread
    return Encoder(trilateration, typical + offsets, spread, scale, axes if recipe.architecture == GEOMETRIC else 0)


def _network(recipe: Recipe, features: int, axes: int, scale: float, noise: float) -> Network:
    match recipe.architecture:
        case "lstm" | "rnn":
            layer = nn.LSTM if recipe.architecture == "lstm" else nn.RNN
            return networks.Recurrent(features, recipe.widths, axes, recipe.dropout, layer)
        case "cnn-lstm":
            return networks.ConvolutionalLstm(features, axes, recipe)
        case "bp":
            return networks.BackPropagation(features, axes, recipe)
        case "elm":
            return networks.ExtremeLearningMachine(features, axes, recipe)
        case "fingerprint":
            return networks.Fingerprints(recipe.pitch / scale, recipe.neighbours)
    return GeometricLstm(features, axes, recipe, noise / scale)
