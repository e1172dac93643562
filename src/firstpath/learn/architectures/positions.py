"""Training a position model: ranges in, position out, for one layout of anchors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Ranges, Site
from firstpath.learn.architectures import networks
from firstpath.learn.architectures.geometry import Encoder, GeometricLstm, Trilateration
from firstpath.learn.architectures.loop import EpochHook, Examples, History, Network, fit, ignore_epoch, misses, seeded
from firstpath.learn.architectures.recipes import Recipe
from firstpath.learn.export import to_onnx
from firstpath.models.file import ModelFile
from firstpath.models.position import KIND, anchors_needed, typical_misfit
from firstpath.models.windows import latest_ranges, windows_by_time

MAX_NETWORK_ANCHORS = 64  # each is an input of the network
MIN_ROUNDS = 10  # on each side of the split
_LEVEL_WITHIN = 0.05  # m; tags whose height deviates less are taken to stay at one height
_MIN_AGE = 0.5  # s that a range stands in for the next, at least
_BLOCK = 8192  # rounds encoded at once


@dataclass(frozen=True, eq=False)
class PositionTask:
    """Ranges labelled with where the tag was."""

    site: Site
    ranges: Ranges  # indexed by the site, each tag's in time order
    position: Array  # (n, 3) m
    held_out: Array  # (n,) bool


@dataclass(frozen=True, eq=False)
class _Rounds:
    rows: Array  # (rounds,) each one's last row in the task
    ranges: Array  # (rounds, anchors), NaN where missing
    windows: Array  # (rounds, steps) into the rounds


def train_position_model(
    task: PositionTask, recipe: Recipe, seed: int, on_epoch: EpochHook = ignore_epoch
) -> tuple[ModelFile, History]:
    """Train on the rows that are not held out. The others give the model its covariance."""
    if len(task.site.anchors) > MAX_NETWORK_ANCHORS:
        raise FirstpathError(f"a position model takes at most {MAX_NETWORK_ANCHORS} anchors: use the default model")
    period, max_age = _pace(task.ranges)
    axes = 3 if task.site.has_heights and task.position[:, 2].std() > _LEVEL_WITHIN else 2
    rounds = _rounds(task, recipe.steps, period, max_age, anchors_needed(axes))
    held_out = task.held_out[rounds.rows]
    # A window may not straddle the split, nor be padded with repeats of its first round.
    whole = (held_out[rounds.windows] == held_out[:, None]).all(axis=1) & ~_padded(rounds.windows)
    if min(np.sum(whole & held_out), np.sum(whole & ~held_out)) < MIN_ROUNDS:
        raise FirstpathError(
            f"too little data for {recipe.architecture}: training and validation each need {MIN_ROUNDS} stretches"
            f" of {recipe.steps} rounds, with truth and {anchors_needed(axes)} anchors or more"
        )
    origin = task.position[rounds.rows[~held_out]].mean(axis=0)
    places, anchors = task.position[rounds.rows] - origin, task.site.positions - origin
    scale = max(float(places[~held_out, :2].std()), 0.1)
    geometric = recipe.architecture == "geometric-lstm"
    encoder = _encoder(anchors, rounds.ranges[~held_out], places[~held_out], scale, axes, geometric)
    inputs = torch.cat([encoder(block)[0] for block in torch.tensor(rounds.ranges).split(_BLOCK)])
    targets = torch.tensor(places[:, :axes] / scale, dtype=torch.float32)
    training, validation = (
        Examples(inputs, targets, torch.tensor(rounds.windows[whole & side]), scale) for side in (~held_out, held_out)
    )
    with seeded(seed):
        network = _network(recipe, inputs.shape[1], axes, scale, encoder.trilateration.noise)
        history = fit(network, training, validation, recipe, on_epoch)
        validation = validation.at_most(4096)
        missed = np.pad(misses(network, validation), ((0, 0), (0, 3 - axes)))
    scored = validation.windows[:, -1].numpy()
    if not np.isfinite(missed).all():
        raise FirstpathError(f"training {recipe.architecture} diverged: try a lower learning rate")
    offsets = encoder.trilateration.offsets.numpy()
    misfit = typical_misfit(rounds.ranges[scored] - offsets, places[scored] + missed, anchors)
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
        "encoder": to_onnx(encoder, {"ranges": torch.tensor(rounds.ranges[:2])}, ["features", "covariance"]),
        "network": to_onnx(network, {"windows": inputs[training.windows[:2]]}, ["positions"]),
    }
    return ModelFile(KIND, settings, arrays, graphs), history


def _pace(ranges: Ranges) -> tuple[float, float]:
    """The usual seconds between a tag's rounds, and how old a range may be before its anchor counts as missing."""

    def usual_gap(groups: Array) -> float:
        gaps = np.concatenate([np.diff(np.unique(ranges.time[rows])) for _, rows in group_rows(groups)])
        return float(np.median(gaps)) if len(gaps) else 1.0

    links = ranges.tag.astype(np.int64) * len(ranges.anchors) + ranges.anchor
    return usual_gap(ranges.tag), max(_MIN_AGE, 2.5 * usual_gap(links))


def _rounds(task: PositionTask, steps: int, period: float, max_age: float, needed: int) -> _Rounds:
    ranges, parts, count = task.ranges, [], 0
    for _, rows in group_rows(ranges.tag):
        time = ranges.time[rows]
        ends, latest = latest_ranges(time, ranges.anchor[rows], ranges.range[rows], len(task.site.anchors), max_age)
        enough = np.isfinite(latest).sum(axis=1) >= needed
        windows = windows_by_time(time[ends[enough]], np.arange(enough.sum()), steps, period, max_age)
        parts.append((rows[ends[enough]], latest[enough], windows + count))
        count += len(windows)
    return _Rounds(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def _padded(windows: Array) -> Array:
    """Windows that begin before their tag's first round: no window reaches back past such a round."""
    first = windows[:, 0] == np.arange(len(windows))
    return first[windows[:, 0]] & (windows[:, 0] == windows[:, min(1, windows.shape[1] - 1)]) & (windows.shape[1] > 1)


def _encoder(anchors: Array, ranges: Array, places: Array, scale: float, axes: int, geometric: bool) -> Encoder:
    true = np.linalg.norm(places[:, None] - anchors, axis=2)
    errors = np.ma.masked_invalid(ranges - true)
    offsets = np.ma.median(errors, axis=0).filled(0.0)
    noise = max(1.48 * float(np.ma.median(np.abs(errors - offsets))), 0.01)
    trilateration = Trilateration(anchors, offsets, noise, places.std(axis=0) * [1, 1, axes - 2])
    typical = true.mean(axis=0)
    return Encoder(trilateration, typical + offsets, max(float((true - typical).std()), 0.1), scale, axes * geometric)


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
