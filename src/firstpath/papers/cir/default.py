"""The product's own default beside the paper's solvers: a site model from `train`, then `locate`."""

from collections.abc import Mapping, Sequence

import numpy as np

from firstpath.core.types import Array, Track
from firstpath.learn.data import load_runs
from firstpath.papers.cir.datasets import Dataset
from firstpath.papers.cir.draws import misses
from firstpath.papers.cir.protocols import TEST
from firstpath.papers.jobs import Job, Outcome, Workshop


def default_misses(
    workshop: Workshop, dataset: Dataset, splits: Sequence[Array], draws: Mapping[int, Array], seed: int
) -> dict[int, Array]:
    """By number of anchors, (draws, 2) m. Each split's model has not seen the tag positions that it locates."""
    tested = [{count: roles[drawn[:, 0]] == TEST for count, drawn in draws.items()} for roles in splits]
    jobs = {
        f"split {number}": Job(train_and_locate, dataset, roles != TEST, {n: draws[n][own[n]] for n in draws}, seed)
        for number, (roles, own) in enumerate(zip(splits, tested, strict=True), 1)
    }
    missed = {count: np.empty((len(drawn), 2)) for count, drawn in draws.items()}
    for own, outcome in zip(tested, workshop.run(jobs, f"{dataset.name}, the default model").values(), strict=True):
        for count in draws:
            missed[count][own[count]] = outcome.arrays[str(count)]
    return missed


def train_and_locate(dataset: Dataset, training: Array, draws: Mapping[int, Array], seed: int) -> Outcome:
    """Train on the rows that are not the test's; `train` holds out its own validation links among them."""
    from firstpath.learn.site import train_site

    assert dataset.spots is not None
    tags = dataset.ranges.tags
    surveyed = np.flatnonzero(np.isfinite(dataset.spots).all(axis=1)).astype(np.int32)
    truth = Track(np.zeros(len(surveyed)), surveyed, dataset.spots[surveyed], tags)
    heights = {tags[tag]: float(dataset.spots[tag, 2]) for tag in surveyed}
    model = train_site(load_runs([dataset.ranges.take(training)], [truth], dataset.site, heights), seed=seed).model
    missed = {
        str(count): misses(dataset, drawn, "tracker", model) if len(drawn) else np.empty((0, 2))
        for count, drawn in draws.items()
    }
    return Outcome("misses", arrays=missed)
