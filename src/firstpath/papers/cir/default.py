"""The product's own default beside the paper's solvers: a site model from `train`, then `locate`."""

from collections.abc import Collection, Sequence

import numpy as np

from firstpath.core.types import Array, Track
from firstpath.learn.data import load_runs
from firstpath.learn.site import train_site
from firstpath.models.site.model import SiteModel
from firstpath.papers.cir.datasets import Dataset
from firstpath.papers.cir.draws import as_rounds, misses
from firstpath.papers.cir.protocols import TEST
from firstpath.papers.jobs import Outcome


def train_default(dataset: Dataset, training: Array, parts: Collection[str], seed: int) -> Outcome:
    """Train on the (n,) rows that are not the test's; `train` holds out its own validation links among them."""
    assert dataset.spots is not None
    tags = dataset.ranges.tags
    surveyed = np.flatnonzero(np.isfinite(dataset.spots).all(axis=1)).astype(np.int32)
    truth = Track(np.zeros(len(surveyed)), surveyed, dataset.spots[surveyed], tags)
    heights = {tags[tag]: float(dataset.spots[tag, 2]) for tag in surveyed}
    data = load_runs([dataset.ranges.take(training)], [truth], dataset.site, heights)
    return train_site(data, seed=seed, parts=parts).model.to_file()


def trained_misses(dataset: Dataset, splits: Sequence[Array], trained: Sequence[Outcome], drawn: Array) -> Array:
    """(draws, 2) m. No packet meets a model that was trained on it.

    Where one split tests a whole draw, its model locates it. Where a draw mixes splits, no one model may. Each then
    predicts the errors of its own test packets, and the tracker takes those as a user's columns.
    """
    models = [SiteModel.from_file(file) for file in trained]
    tested = np.array([roles[drawn] == TEST for roles in splits])
    if (whole := tested.all(axis=2)).any(axis=0).all():
        missed = np.empty((len(drawn), 2))
        for model, own in zip(models, np.asarray(whole), strict=True):
            if own.any():
                missed[own] = misses(dataset, drawn[own], "tracker", model)
        return missed
    rounds, (error, deviation) = as_rounds(dataset, drawn), np.empty((2, drawn.size))
    for model, own in zip(models, tested.reshape(len(splits), -1), strict=True):
        predicted = model.start(dataset.site).predict(rounds.take(own))
        error[own], deviation[own] = predicted.core(), predicted.typical_deviation()
    return misses(dataset, drawn, "tracker", None, predicted_error=error, error_sd=deviation)
