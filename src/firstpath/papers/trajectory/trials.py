"""The study's jobs: training a network or a site model, and scoring a method."""

import time
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from firstpath.core.tracks import positions_at
from firstpath.core.types import Status, Track
from firstpath.evaluate.metrics import evaluate
from firstpath.learn.data import load_runs
from firstpath.learn.site import train_site
from firstpath.models.position.network import KIND, PositionNetwork
from firstpath.models.site.model import SiteModel
from firstpath.papers.architectures.positions import PositionTask, train_position_model
from firstpath.papers.architectures.recipes import Recipe
from firstpath.papers.jobs import Outcome
from firstpath.papers.trajectory.scene import TRAINING_SHARE, Run
from firstpath.pipeline.locate import locate

_TRACK_POINTS = 1000  # kept for the plots


def split_time(run: Run, share: float = TRAINING_SHARE) -> float:
    """The time of the first round after the training share."""
    times = np.unique(run.ranges.time)
    return float(times[int(share * len(times))])


def train(run: Run, recipe: Recipe, seed: int, share: float = TRAINING_SHARE) -> Outcome:
    """A model trained on the start of a run, with its history among its settings."""
    position = positions_at(run.truth, run.ranges.time, run.ranges.tag, run.ranges.tags)
    if run.height is not None:
        position[:, 2] = run.height
    labelled = np.flatnonzero(np.isfinite(position).all(axis=1))
    ranges = run.ranges.take(labelled)
    task = PositionTask(run.site, ranges, position[labelled], ranges.time >= split_time(run, share))
    model, history = train_position_model(task, recipe, seed)
    return replace(model, settings={**model.settings, "history": asdict(history)})


def train_default(run: Run, parts: Collection[str], seed: int, share: float = TRAINING_SHARE) -> Outcome:
    """What `firstpath train` learns from the same rounds and their truth."""
    start, ranges = time.thread_time(), run.ranges.take(run.ranges.time < split_time(run, share))
    model = train_site(load_runs([ranges], [run.truth], run.site, run.height), seed=seed, parts=parts).model.to_file()
    return replace(model, settings={**model.settings, "history": {"cpu_seconds": time.thread_time() - start}})


def without_routes(model: Outcome) -> Outcome:
    """A site model that does not remember where its tags went."""
    return replace(SiteModel.from_file(model), routes=None).to_file()


def trilaterated(run: Run) -> Run:
    """The run with the paper's linear solver in place of its truth."""
    fixes = locate(run.ranges, run.site, height=run.height, method="llse", threads=1).fixes
    return replace(run, truth=Track(fixes.time, fixes.tag, fixes.position, fixes.tags))


def after_split(run: Run) -> Run:
    """The rounds that training leaves for the test."""
    return replace(run, ranges=run.ranges.take(run.ranges.time >= split_time(run)))


def score(run: Run, method: Outcome | str, skipped: int = 0, causal: bool = True) -> Outcome:
    """Locate with a trained model or a named method, and score all fixes but the first `skipped`."""
    options: dict[str, Any] = {"causal": causal}
    if isinstance(method, str):
        options["method"] = method
    else:
        options["model"] = (PositionNetwork if method.kind == KIND else SiteModel).from_file(method)
    head = run.ranges.take(slice(len(run.site.anchors)))
    locate(head, run.site, height=run.height, threads=1, **options)  # loads compiled code, which is not to be timed
    start = time.thread_time()
    fixes = locate(run.ranges, run.site, height=run.height, threads=1, **options).fixes
    seconds = time.thread_time() - start
    fixes = fixes.take(slice(skipped, None))
    overall = evaluate(fixes, run.truth).overall
    figures = {
        "error": overall.horizontal.mean if overall.horizontal else np.nan,
        "share_ok": float(np.mean(fixes.status == Status.OK)),
        "test_seconds": seconds,
    }
    return Outcome("score", figures, {"track": fixes.position[:_TRACK_POINTS, :2]})
