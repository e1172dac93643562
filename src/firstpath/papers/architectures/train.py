"""`train --architecture`: a named network on a user's own recordings."""

from dataclasses import dataclass, replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Progress, no_progress
from firstpath.estimate.rounds import round_bounds
from firstpath.learn.data import TrainingData
from firstpath.learn.result import Trained
from firstpath.learn.splits import FOLDS, assign_folds
from firstpath.models.file import ModelFile
from firstpath.models.load import choose_model
from firstpath.models.noise.cir import CirNetwork
from firstpath.models.position.network import PositionNetwork
from firstpath.papers.architectures.errors import ErrorTask, is_plausible, train_error_model
from firstpath.papers.architectures.loop import EpochHook, History
from firstpath.papers.architectures.positions import PositionTask, train_position_model
from firstpath.papers.architectures.recipes import POSITION_RECIPES, Recipe, recipe_named
from firstpath.pipeline.locate import locate


@dataclass(frozen=True, eq=False)
class Problem:
    """Labelled data, split for validation, with the default's error on the held-out part."""

    task: PositionTask | ErrorTask
    measure: str
    default_error: float  # m

    def train(self, recipe: Recipe, seed: int, on_epoch: EpochHook) -> tuple[ModelFile, History]:
        if isinstance(self.task, PositionTask):
            return train_position_model(self.task, recipe, seed, on_epoch)
        return train_error_model(self.task, recipe, seed, on_epoch)

    def result(self, file: ModelFile, notes: tuple[str, ...] = ()) -> Trained:
        model = PositionNetwork(file) if isinstance(self.task, PositionTask) else CirNetwork(file)
        error = file.settings["held_out_error"]
        if error > self.default_error:
            notes += (f"{file.settings['architecture']} does worse here than locating with no model of your own.",)
        return Trained(model, self.measure, self.default_error, error, notes)


def train_architecture(
    name: str, data: TrainingData, *, seed: int = 0, epochs: int | None = None, progress: Progress = no_progress
) -> Trained:
    """Train with the architecture's own recipe, and validate on held-out stretches of time or links."""
    recipe = recipe_named(name, epochs)
    problem = pose_problem(recipe, data, seed)
    file, _ = problem.train(recipe, seed, lambda epoch, error: progress(epoch / recipe.epochs))
    return problem.result(file)


def pose_problem(recipe: Recipe, data: TrainingData, seed: int) -> Problem:
    """Hold out a quarter of the data, for a position model or a range model as the recipe needs."""
    if recipe.architecture in POSITION_RECIPES:
        if data.site is None or np.isnan(data.position).any(axis=1).all():
            raise FirstpathError(f"{recipe.architecture} learns from true positions: give --truth and --anchors")
    elif np.isnan(data.error).all():
        raise FirstpathError(f"{recipe.architecture} learns from true ranges: give --truth, or a column true_range")
    folds, kind = assign_folds(data, seed)
    pose = _position_problem if recipe.architecture in POSITION_RECIPES else _error_problem
    return pose(data, folds == FOLDS - 1, kind)


def _position_problem(data: TrainingData, held_out: Array, kind: str) -> Problem:
    assert data.site is not None
    bounds = round_bounds(data.ranges)
    if (np.repeat(held_out[bounds[:-1]], np.diff(bounds)) != held_out).any():
        raise FirstpathError(f"a position model needs a tag that moves, or tags standing at {FOLDS} spots or more")
    # Rounds are scored with their past, as the network's windows are.
    fixes = locate(data.ranges, data.site, height=data.height, side=data.side, causal=True).fixes
    missed = np.linalg.norm((fixes.position - data.position[bounds[:-1]])[:, :2], axis=1)[held_out[bounds[:-1]]]
    missed = missed[np.isfinite(missed)]
    rows = np.flatnonzero(np.isfinite(data.position).all(axis=1))
    heard, anchor = np.unique(data.ranges.anchor[rows], return_inverse=True)
    site = replace(data.site, anchors=tuple(data.site.anchors[i] for i in heard), positions=data.site.positions[heard])
    ranges = replace(replace(data.ranges, cir=None).take(rows), anchor=anchor.astype(np.int32), anchors=site.anchors)
    task = PositionTask(site, ranges, data.position[rows], held_out[rows])
    return Problem(task, f"mean position error on held-out {kind}", float(missed.mean()) if len(missed) else np.nan)


def _error_problem(data: TrainingData, held_out: Array, kind: str) -> Problem:
    known = np.isfinite(data.error)
    task = ErrorTask(data.ranges, data.error, known & ~held_out, known & held_out)
    predicted = choose_model(None).start(data.site).predict(data.ranges).mean()  # type: ignore[union-attr]
    scored = task.held_out & is_plausible(data.error)
    return Problem(task, f"mean range error on held-out {kind}", float(np.abs(predicted - data.error)[scored].mean()))
