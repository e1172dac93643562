"""Training a site model: candidates from simple to rich, all judged on data that they were not fitted to."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Progress, Status, no_progress
from firstpath.estimate.rounds import round_bounds
from firstpath.learn.data import TrainingData
from firstpath.learn.fitter import DEVICES, OFFSETS, PLACES, WILD, Fitter
from firstpath.learn.judge import Judge
from firstpath.learn.result import Trained
from firstpath.learn.splits import assign_folds
from firstpath.models.default import ByColumns
from firstpath.pipeline.locate import locate

PARTS = ("offsets", "link", "place")
MIN_RANGES = 40
WORTHWHILE = 0.005  # share of the held-out error that a richer candidate must remove


def train_site(
    data: TrainingData, *, seed: int = 0, parts: Collection[str] = PARTS, progress: Progress = no_progress
) -> Trained:
    """Learn a site from its truth or, with none, from what the ranges' own consistency identifies."""
    supervised = bool(np.isfinite(data.error).any())
    if not supervised:
        data = _label_by_consistency(data)
    if (usable := np.sum(np.abs(data.error) < WILD)) < MIN_RANGES:
        raise FirstpathError(f"there are only {usable} usable ranges; training needs at least {MIN_RANGES}")
    fold, held_out = assign_folds(data, seed)
    fitter, judge = Fitter(data, fold, held_out, supervised, seed), Judge(data, fold, held_out, supervised)
    default = ByColumns()
    candidates = [fitter.unchanged(default)]
    progress(0.1)
    groups = (OFFSETS if supervised else DEVICES) if "offsets" in parts else ()
    candidates.append(fitter.fit("offsets", default, candidates[0].held_out, groups))
    progress(0.2)
    if supervised and "link" in parts and (link := fitter.fit_link(lambda share: progress(0.2 + 0.35 * share))):
        candidates.append(link)
    if supervised and "place" in parts and data.site is not None:
        for index, simpler in enumerate(candidates[1:]):
            name = f"{simpler.name}, places"
            candidates.append(fitter.fit(name, simpler.model.link, simpler.held_out, PLACES + OFFSETS))
            progress(0.65 + 0.1 * index)

    best, least = candidates[0], judge.loss(candidates[0].errors())
    for candidate in candidates[1:]:
        if (loss := judge.loss(candidate.errors())) < least * (1 - WORTHWHILE):
            best, least = candidate, loss
    tuned = judge.tune(best.errors, lambda share: progress(0.8 + 0.2 * share))
    kept = ", ".join(filter(None, [best.name, "tracker tuning" * bool(tuned.tuning), "routes" * bool(tuned.routes)]))
    notes = [f"kept: {kept or 'no change, since nothing learned did better'}"]
    notes += [f"the truth's clock was {abs(s):.2f} s {'behind' if s > 0 else 'ahead'}" for s in data.clock_offsets if s]
    model = replace(
        best.model,
        familiar_scale=tuned.familiar_scale,
        tuning=tuned.tuning,
        routes=tuned.routes,
        tuned_for_any_tag=tuned.for_any_tag,
    )
    return Trained(model, judge.measure, judge.error(candidates[0].errors()), tuned.error, tuple(notes))


def _label_by_consistency(data: TrainingData) -> TrainingData:
    """Take the smoothed track as the truth, where more anchors support it than it has unknowns."""
    if data.site is None:
        raise FirstpathError("no range has a true_range: give --anchors to learn without truth")
    fixes = locate(data.ranges, data.site, height=data.height, side=data.side).fixes
    unknowns = np.where(fixes.covariance[:, 3] > 0, 3, 2)
    trusted = np.isin(fixes.status, (Status.OK, Status.AMBIGUOUS)) & (fixes.anchors > unknowns)
    if not trusted.any():
        raise FirstpathError("without truth, training needs a spare anchor: 3 at a known height, or 4 in 3D")
    position = np.repeat(np.where(trusted[:, None], fixes.position, np.nan), np.diff(round_bounds(data.ranges)), axis=0)
    distance = np.linalg.norm(position - data.site.positions[data.ranges.anchor], axis=1)
    return replace(data, ranges=replace(data.ranges, true_range=distance), position=position)
