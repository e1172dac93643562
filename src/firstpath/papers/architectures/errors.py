"""Training the range-error LSTM: a packet's CIR or diagnostics in, its range error out."""

from dataclasses import dataclass

import numpy as np
import torch

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Ranges
from firstpath.learn.export import to_onnx
from firstpath.learn.seeding import seeded
from firstpath.models.file import ModelFile
from firstpath.models.noise.cir import KIND, POWERS, TAPS, packet_features, standardise
from firstpath.models.windows import link_codes, usual_gap, whole_windows
from firstpath.papers.architectures.loop import EpochHook, Examples, History, Network, fit, ignore_epoch, misses
from firstpath.papers.architectures.networks import CirRangeLstm, RangeErrorLstm
from firstpath.papers.architectures.recipes import Recipe

MIN_PACKETS = 10  # on each side of the split
TAPS_A_STEP = 10  # when time runs along the taps
_ERROR_UNIT = 0.2  # m at a spread of 1; log-cosh is quadratic within about one unit and linear beyond
_RANGE_UNIT = 5.0  # m
_WILD = 20.0  # m; a larger error is a failed ranging, not a property of the channel


@dataclass(frozen=True, eq=False)
class ErrorTask:
    """Ranges labelled with their errors. A row on neither side only serves as the past of later packets."""

    ranges: Ranges  # each link's in time order
    error: Array  # (n,) m, measured minus true
    training: Array  # (n,) bool
    held_out: Array  # (n,) bool


def is_plausible(error: Array) -> Array:
    """Which range errors are worth learning from, or scoring."""
    return np.abs(error) < _WILD


def input_columns(ranges: Ranges, architecture: str) -> list[str]:
    """The columns that an architecture reads from these ranges."""
    if architecture != "diagnostics-lstm":
        extra = ["range"] if architecture == "cir-range-lstm" else []
        return ["cir", "first_path", *([] if ranges.preamble_count is None else ["preamble_count"]), *extra]
    if not (present := [name for name in POWERS if getattr(ranges, name) is not None]):
        raise FirstpathError(f"{architecture} needs at least one of the columns {', '.join(POWERS)}")
    return present


def train_error_model(
    task: ErrorTask, recipe: Recipe, seed: int, on_epoch: EpochHook = ignore_epoch
) -> tuple[ModelFile, History]:
    """Train on the training rows. The held-out ones choose the epoch and give the model its deviation."""
    columns = input_columns(task.ranges, recipe.architecture)
    features = packet_features(task.ranges, columns)
    rows = np.isfinite(features).all(axis=1)
    features = features[rows]
    error = task.error[rows]
    time = task.ranges.time[rows]
    links = link_codes(task.ranges)[rows]
    trained, held_out = (side[rows] & is_plausible(error) for side in (task.training, task.held_out))
    if min(trained.sum(), held_out.sum()) < MIN_PACKETS:
        raise FirstpathError(
            f"too little data for {recipe.architecture}: training and validation each need {MIN_PACKETS} packets"
            f" with a true range and {', '.join(columns)}"
        )
    centre, spread = features[trained].mean(axis=0), np.maximum(features[trained].std(axis=0), 1e-6)
    if "cir" in columns:  # one scale for all taps, or the noise in the tail would count as much as the first path
        spread[:TAPS], spread[TAPS:] = np.sqrt(np.mean(spread[:TAPS] ** 2)), _RANGE_UNIT
    period, offset, unit = usual_gap(time, links), float(np.median(error[trained])), _ERROR_UNIT / recipe.spread
    windows, _ = whole_windows(links, time, recipe.steps, period, period)
    inputs = torch.from_numpy(standardise(features, centre, spread))
    targets = torch.tensor((error[:, None] - offset) / unit, dtype=torch.float32)
    training, validation = (
        Examples(inputs, targets, torch.from_numpy(windows[side]), unit) for side in (trained, held_out)
    )
    with seeded(seed):
        network = _network(recipe, inputs.shape[1], unit)
        history = fit(network, training, validation, recipe, on_epoch)
        missed = misses(network, validation)
    settings = {
        "architecture": recipe.architecture,
        "columns": columns,
        "steps": recipe.steps,
        "period": period,
        "offset": offset,
        "scale": unit,
        "deviation": max(float(np.sqrt(np.mean(missed**2))), 0.01),
        "blind_deviation": max(float(np.sqrt(np.mean((error[trained | held_out] - offset) ** 2))), 0.01),
        "held_out_error": float(np.abs(missed).mean()),
    }
    graph = to_onnx(network, {"windows": inputs[training.windows[:2]]}, ["errors"])
    return ModelFile(KIND, settings, {"centre": centre, "spread": spread}, {"network": graph}), history


def _network(recipe: Recipe, features: int, unit: float) -> Network:
    if recipe.architecture == "cir-range-lstm":
        return CirRangeLstm(features, recipe, _RANGE_UNIT / unit)
    return RangeErrorLstm(features, TAPS // TAPS_A_STEP if recipe.architecture == "cir-lstm" else 1, recipe)
