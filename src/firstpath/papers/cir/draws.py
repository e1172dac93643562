"""The position experiment: random sets of anchors around each tag, solved by LS, WLS and WRLS."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, ErrorMixture, Ranges, Site
from firstpath.models.load import ModelChoice
from firstpath.papers.cir.datasets import Dataset
from firstpath.pipeline.locate import locate

ANCHOR_COUNTS = (4, 5, 6, 7, 8)
SOLVERS = ("ls", "wls", "wrls")
DRAWS = 100  # for each tag and number of anchors
_FORCED = 2  # obstructed links in every draw, and clear ones too in the largest
_DEVIATION = 0.1  # m; it shapes only the covariances, which the study does not use


def draw_packets(dataset: Dataset, usable: Array, count: int, draws: int, rng: np.random.Generator) -> Array:
    """(draws of all tags, count) rows: a usable packet from each of `count` links of one standing tag.

    Every tag with enough links for the largest draw takes part. With no nlos column, all links are drawn freely.
    """
    ranges, drawn = dataset.ranges, []
    for tag, rows in group_rows(np.where(usable, ranges.tag, -1)):
        if tag < 0 or dataset.spots is None or np.isnan(dataset.spots[tag]).any():
            continue
        links = [rows[own] for _, own in group_rows(ranges.anchor[rows])]
        kinds = []
        if ranges.nlos is not None:
            obstructed = np.array([ranges.nlos[link].mean() > 0.5 for link in links])
            kinds = [np.flatnonzero(obstructed), np.flatnonzero(~obstructed)]
        if len(links) < ANCHOR_COUNTS[-1] or any(len(kind) < _FORCED for kind in kinds):
            continue
        forced = kinds if count == ANCHOR_COUNTS[-1] else kinds[:1]
        for _ in range(draws):
            chosen = [link for kind in forced for link in rng.choice(kind, _FORCED, replace=False)]
            chosen += [link for link in rng.permutation(len(links)) if link not in chosen][: count - len(chosen)]
            drawn.append([links[link][rng.integers(len(links[link]))] for link in chosen])
    return np.array(drawn, dtype=np.intp).reshape(-1, count)


@dataclass(frozen=True, eq=False)
class _Predictions:
    """A range model that replays errors predicted earlier, when each packet still had its link's past."""

    errors: Array  # (draws, anchors) m

    def start(self, site: Site | None) -> Self:
        return self

    def predict(self, ranges: Ranges) -> ErrorMixture:
        means = self.errors[ranges.tag, ranges.anchor][:, None]
        return ErrorMixture(np.ones_like(means), means, np.full_like(means, _DEVIATION))


def solve(dataset: Dataset, drawn: Array, solver: str, predicted: Array) -> Array:
    """(draws, 2) m: each fix minus the truth, given the (n,) predicted error of every packet in the data."""
    errors = np.zeros((len(drawn), len(dataset.ranges.anchors)))
    np.put_along_axis(errors, dataset.ranges.anchor[drawn], predicted[drawn], axis=1)
    return misses(dataset, drawn, solver, _Predictions(errors))  # type: ignore[arg-type]


def as_rounds(dataset: Dataset, drawn: Array) -> Ranges:
    """Each draw as one round of a tag of its own."""
    packets = dataset.ranges.take(drawn.ravel()).columns()
    packets |= {"time": np.zeros(drawn.size), "tag": np.arange(len(drawn), dtype=np.int32).repeat(drawn.shape[1])}
    return Ranges(**packets, tags=tuple(map(str, range(len(drawn)))), anchors=dataset.ranges.anchors)


def misses(dataset: Dataset, drawn: Array, method: str, model: ModelChoice, **columns: Array) -> Array:
    """(draws, 2) m, at the tags' known heights. `columns` are added to the rounds."""
    assert dataset.spots is not None
    spots = dataset.spots[dataset.ranges.tag[drawn[:, 0]]]
    rounds = replace(as_rounds(dataset, drawn), **columns)  # type: ignore[arg-type]
    heights = dict(zip(rounds.tags, spots[:, 2], strict=True))
    fixes = locate(rounds, dataset.site, height=heights, method=method, model=model, threads=1).fixes
    position = np.full((len(drawn), 2), np.nan)
    position[fixes.tag] = fixes.position[:, :2]
    return position - spots[:, :2]
