"""The study's training jobs."""

from dataclasses import asdict, replace

import numpy as np

from firstpath.core.tracks import positions_at
from firstpath.learn.architectures.positions import PositionTask, train_position_model
from firstpath.learn.architectures.recipes import Recipe
from firstpath.papers.jobs import Outcome
from firstpath.papers.trajectory.scene import TRAINING_SHARE, Run


def split_time(run: Run, share: float = TRAINING_SHARE) -> float:
    """The time of the first round after the training share."""
    times = np.unique(run.ranges.time)
    return float(times[int(share * len(times))])


def train(run: Run, recipe: Recipe, seed: int, share: float = TRAINING_SHARE) -> Outcome:
    """A model trained on the start of a run, with its history among its settings."""
    position = positions_at(run.truth, run.ranges.time, run.ranges.tag, run.ranges.tags)
    if run.height is not None:
        position[:, 2] = run.height
    labelled = np.isfinite(position).all(axis=1)
    ranges = run.ranges.take(labelled)
    task = PositionTask(run.site, ranges, position[labelled], ranges.time >= split_time(run, share))
    model, history = train_position_model(task, recipe, seed)
    return replace(model, settings={**model.settings, "history": asdict(history)})
