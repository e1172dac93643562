"""Training a site model: candidates from simple to rich, all judged on data that they were not fitted to."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import positions_at
from firstpath.core.types import Array, ErrorMixture, Progress, Status, no_progress
from firstpath.estimate.rounds import round_bounds
from firstpath.learn.adapt import fine_tuned, fitted_ellipse, fold_errors, lasting_misfit, searched
from firstpath.learn.data import TrainingData, smoothed, true_values
from firstpath.learn.fitter import DEVICES, OFFSETS, PLACES, WILD, Fitter
from firstpath.learn.judge import Judge, predicted
from firstpath.learn.result import Trained
from firstpath.learn.routes import fit_routes, misses
from firstpath.learn.splits import LINKS, assign_folds
from firstpath.models.noise.columns import ByColumns
from firstpath.models.noise.policy import Policy, shipped_policy

PARTS = ("offsets", "link", "place", "noise", "routes")
MIN_RANGES = 40
_PLAIN = "the plain noise policy with this site's constants"
WORTHWHILE = 0.005  # share of the held-out error that a richer candidate must remove
CONVINCING = 0.05  # likewise the whole model, as the folds that judge it also chose it


@threadpool_limits.wrap(1)  # BLAS threads gain nothing on these sums, and stall on a busy machine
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
    fitter, judge = Fitter(data, fold, held_out, supervised, seed), Judge(data, held_out, supervised)
    usual = ByColumns(("cir",))
    candidates = [fitter.unchanged(usual)]
    progress(0.05)
    groups = (OFFSETS if supervised else DEVICES) if "offsets" in parts else ()
    if supervised or held_out != LINKS:  # without truth, a still tag's offsets look just like another position
        candidates.append(fitter.fit("offsets", usual, candidates[0].held_out, groups))
    progress(0.1)
    if supervised and "link" in parts and (link := fitter.fit_link(lambda share: progress(0.1 + 0.3 * share))):
        candidates.append(link)
    if supervised and "place" in parts and data.site is not None:
        for index, simpler in enumerate(candidates[1:]):
            name = f"{simpler.name}, places"
            candidates.append(fitter.fit(name, simpler.model.link, simpler.held_out, PLACES + OFFSETS))
            progress(0.5 + 0.1 * index)

    best, least = candidates[0], judge.loss(candidates[0].errors(), modelled=False)
    for candidate in candidates[1:]:
        if (loss := judge.loss(candidate.errors())) < least * (1 - WORTHWHILE):
            best, least = candidate, loss
    model, errors, after = best.model, best.errors() if best.name else None, judge.error(best.errors(), bool(best.name))
    kept = [best.name]
    if judge.tracks:
        if "noise" in parts and (supervised or best.name):
            policy, how = _suit_policy(data, judge, errors, fold, seed, lambda share: progress(0.65 + 0.3 * share))
            model, kept = replace(model, policy=policy, tuned_for_any_tag=judge.still), [*kept, how]
        elif supervised and best.name:
            model = replace(model, policy=Policy().calibrated())
        fixes, truth, rows = judge.track(errors, model.policy)
        model = replace(model, usual_misfit=lasting_misfit(judge.episode(errors), fixes))
        if supervised:
            model = replace(model, policy=fitted_ellipse(model.policy, fixes, truth))
        if "routes" in parts and judge.by_position and (found := fit_routes(fixes, truth, fold[rows])):
            model, fixes, kept = replace(model, routes=found[0]), found[1], [*kept, "routes"]
        after = float(np.nanmean(misses(fixes, truth))) if judge.by_position else after
    before = judge.error(candidates[0].errors(), modelled=False)
    if judge.by_position and after > before * (1 - CONVINCING):
        model, kept, after = candidates[0].model, [], before
    notes = [f"kept: {', '.join(filter(None, kept)) or 'no change, since nothing learned did better'}"]
    notes += [f"the truth was aligned to the ranges: {one}" for one in data.alignments if one]
    progress(1.0)
    return Trained(model, judge.measure, before, after, tuple(notes))


def _suit_policy(
    data: TrainingData, judge: Judge, errors: ErrorMixture | None, fold: Array, seed: int, progress: Progress
) -> tuple[Policy, str]:
    """The LSTM fine-tuned, or the plain policy with other constants: whichever tracks better, and its name."""
    episode = judge.episode(errors)
    by_round = fold[judge.rows[episode.rounds.bounds[:-1]]]
    if not judge.supervised:  # a network would learn the errors of the track that stands in for the truth
        return searched(Policy(), episode, by_round), _PLAIN
    plain, shipped = (one if errors is None else one.calibrated() for one in (Policy(), shipped_policy()))
    plain = searched(plain, episode, by_round)
    learned = fine_tuned(shipped, data, predicted(data.ranges, errors), fold, judge.still, seed, progress)
    own, other = (fold_errors(one, episode, by_round) for one in (learned, plain))
    # The network has learned from all folds but the last, so it must be ahead on that one too.
    if own.sum() < other.sum() and own[-1] < other[-1]:
        return learned, "the tracker's LSTM, fine-tuned"
    return plain, _PLAIN


def _label_by_consistency(data: TrainingData) -> TrainingData:
    """Take the smoothed track as the truth, where more anchors support it than it has unknowns."""
    if data.site is None:
        raise FirstpathError("no range has a true_range: give --anchors to learn without truth")
    fixes = smoothed(data.ranges, data.site, data.height, data.side, data.inside)
    unknowns = np.where(fixes.covariance[:, 3] > 0, 3, 2)
    trusted = np.isin(fixes.status, (Status.OK, Status.AMBIGUOUS)) & (fixes.anchors > unknowns)
    if not trusted.any():
        raise FirstpathError("without truth, training needs a spare anchor: 3 at a known height, or 4 in 3D")
    position = np.repeat(np.where(trusted[:, None], fixes.position, np.nan), np.diff(round_bounds(data.ranges)), axis=0)
    if data.fused is not None:
        fused = positions_at(data.fused, data.ranges.time, data.ranges.tag, data.ranges.tags)
        position = np.where(np.isfinite(position + fused), fused, position)
    distance = true_values(data.ranges, data.site, position)
    return replace(data, ranges=replace(data.ranges, true_range=distance), position=position)
