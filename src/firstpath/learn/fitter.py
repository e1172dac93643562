"""Fitting the candidates for a site model, each with its predictions for the rows that it did not learn from."""

from dataclasses import dataclass, replace

import numpy as np

from firstpath.core.types import Array, ErrorMixture, Progress
from firstpath.learn.data import TrainingData
from firstpath.learn.finetune import fine_tune
from firstpath.learn.ridge import Ridge
from firstpath.learn.splits import FOLDS, LINKS, link_ids
from firstpath.models.noise.columns import COLUMNS, ByColumns, has_column
from firstpath.models.noise.link import LinkNetwork, shipped_network
from firstpath.models.site.model import SiteModel
from firstpath.models.site.runs import RoughTrack, apply_corrections, sighted
from firstpath.statespace import terms
from firstpath.statespace.terms import OUTPUTS

FITTED_ROWS = 40_000
WILD = 5.0  # m; a larger error is a failed ranging
SAME_PLACE, SAME_TIME = 0.25, 30.0  # m and s within which a link's errors are near copies
SPREAD_UNIT = 0.06  # m that a doubled spread is fitted as, since the ridge expects range errors
PLACE_TRUST = 0.7  # share of the place terms that is applied: stretches of one run are more alike than two runs
SELF_TRUST = 0.6  # share of an anchor's offset that is applied without truth: its antenna's pattern mimics one

# Each group's usual deviation, in metres for the shift, and the groups of each part.
USUAL = np.array([0.3, 0.08, 0.06, 0.2, 0.2, 0.02, 0.03, 0.03, 0.03, 0.03, 0.02])
DEVICES = (terms.ANCHOR, terms.TAG)  # all that is learned without truth: the rest would fit the track's own errors
OFFSETS = (*DEVICES, terms.SLOPE, terms.PREDICTED)
PLACES = (terms.PLACE + 2, terms.HEADING, terms.DIRECTION, terms.PLACE + 1, terms.PLACE + 3, terms.PLACE)
FAMILIAR_GROUP = terms.PLACE + 1


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    model: SiteModel
    held_out: ErrorMixture  # each row's, from the link network that did not learn from its fold
    corrections: Array  # (n, OUTPUTS), likewise

    def errors(self, familiar_scale: float = 1.0) -> ErrorMixture:
        return apply_corrections(self.held_out, self.corrections, familiar_scale)


def information(data: TrainingData) -> Array:
    """(n,) weights that count a link's near copies as about one range together. Zero for rows with no usable error."""
    usable = np.abs(data.error) < WILD
    where = np.column_stack([np.nan_to_num(data.position), np.nan_to_num(data.ranges.range - data.error)])
    cells = np.floor(np.column_stack([where / SAME_PLACE, data.ranges.time / SAME_TIME])).astype(np.int64)
    mixed = link_ids(data) + cells @ np.random.default_rng(0).integers(2**40, 2**48, cells.shape[1])
    _, cell, counts = np.unique(mixed[usable], return_inverse=True, return_counts=True)
    weight = np.zeros(len(usable))
    weight[usable] = 1 / counts[cell]
    return weight


class Fitter:
    def __init__(self, data: TrainingData, fold: Array, held_out: str, supervised: bool, seed: int) -> None:
        self._by_link = held_out == LINKS
        self._data, self._fold, self._seed, self._weight = data, fold, seed, information(data)
        ranges, site, self._anchor_trust = data.ranges, data.site, 1.0 if supervised else SELF_TRUST
        positions = site.positions if site else None
        self._blank = SiteModel(ByColumns(), ranges.anchors, ranges.tags, positions, height=data.height, side=data.side)
        own = (np.arange(len(ids), dtype=np.int32) for ids in (ranges.anchors, ranges.tags))
        self._sighted = sighted(self._blank.link, ranges, np.zeros(len(ranges)), *own)
        if site and supervised:
            self._sighted = RoughTrack(site, data.height, data.side).follow(ranges, self._sighted)
        # Long runs are thinned, most where the rows say least.
        chance = np.minimum(self._weight * FITTED_ROWS / self._weight.sum(), 1.0)
        self._rows = np.flatnonzero(np.random.default_rng(seed).random(len(chance)) < chance)
        self._row_weight = self._weight[self._rows] / chance[self._rows]
        self._shifts: list[Array] = []

    def unchanged(self, link: ByColumns) -> Candidate:
        ranges = self._data.ranges
        errors = link.start(None).predict(ranges)
        return Candidate("", self._blank, errors, np.zeros((len(ranges), OUTPUTS)))

    def _seen(self, core: Array, rows: Array) -> terms.Sighted:
        """The rows as the terms read them, under a link model with these (n,) m cores."""
        return self._sighted._replace(excess=self._sighted.excess + core).take(rows)

    def _sum(self, core: Array, rows: Array, keys: Array, coefficients: Array) -> Array:
        return terms.sum_terms(self._seen(core, rows), keys, coefficients)

    def fit(self, name: str, link: ByColumns, errors: ErrorMixture, groups: tuple[int, ...]) -> Candidate:
        """Fit the shift that the link model leaves, and then how the spread about it varies."""
        rows, weight, core = self._rows, self._row_weight, errors.core().astype(float)
        keys, values = terms.make_terms(self._seen(core, rows))
        paired, values[:, 1:] = keys.shape[1] > 1, -values[:, 1:]
        keys, values = keys.reshape(len(rows), -1), values.reshape(len(rows), -1)
        wanted = np.isin(keys >> terms.GROUP_SHIFT, (terms.COMMON, *groups))
        ridge = Ridge(keys * wanted, values * wanted, weight, self._fold[rows])
        target = (self._data.error - core)[rows]
        prior = np.where(np.isin(np.arange(terms.GROUPS), (terms.COMMON, terms.ANCHOR, terms.TAG)), USUAL, 0.0)
        shift = ridge.pose(target, target - np.median(target))
        for _ in range(2):
            prior = shift.choose(prior, USUAL, groups)
            shift = ridge.pose(target, target - ridge.design @ shift.solve(prior))

        sharpness = np.sum(errors.weights / errors.deviations**2, axis=1)[rows]
        size = np.minimum(np.abs(shift.held_out(prior)) * np.sqrt(sharpness), 8.0)
        size = SPREAD_UNIT * (size / max(np.average(size, weights=weight), 1e-9) - 1)
        spread = ridge.pose(size, np.zeros(len(size)), power=2)
        spread_groups = [
            group for group in groups if group not in (terms.TAG, terms.PREDICTED, terms.SLOPE) and not paired
        ]
        spread_prior = spread.choose(np.zeros(terms.GROUPS), np.full(terms.GROUPS, 0.015), spread_groups)

        # Held-out links are in new places. Held-out stretches are not, so they vouch only for places near the track.
        fallback = prior if self._by_link else prior * ~np.isin(np.arange(terms.GROUPS), PLACES)
        trust = np.where(ridge.group == terms.ANCHOR, self._anchor_trust, 1.0)

        def coefficients(without: int) -> Array:
            seen = abs(ridge.design).T @ (weight * (self._fold[rows] != without))
            familiar = np.minimum(seen, 1.0) * (ridge.group == FAMILIAR_GROUP)
            near, far = (trust * _centred(shift.solve(one, without), ridge.group) for one in (prior, fallback))
            near = far + PLACE_TRUST * (near - far)
            return np.column_stack([near, spread.solve(spread_prior, without) / SPREAD_UNIT, familiar, far])

        corrections = np.empty((len(core), OUTPUTS))
        for index in range(FOLDS):
            own = np.flatnonzero(self._fold == index)
            corrections[own] = self._sum(core, own, ridge.keys, coefficients(index))
        if not self._shifts:  # the offsets that each fold's network need not learn
            fits = np.column_stack([shift.solve(prior, index) for index in range(FOLDS + 1)])
            each = (np.tile(fit[:, None], OUTPUTS) for fit in fits.T)
            self._shifts = [self._sum(core, np.arange(len(core)), ridge.keys, fit)[:, terms.SHIFT] for fit in each]
        final = coefficients(FOLDS)
        used = final.any(axis=1)
        read = link if has_column(self._data.ranges, *link.reads).any() else ByColumns()
        model = replace(self._blank, link=read, keys=ridge.keys[used], coefficients=final[used])
        return Candidate(name, model, errors, corrections)

    def fit_link(self, progress: Progress) -> Candidate | None:
        ranges, targets = self._data.ranges, [self._data.error - shift for shift in self._shifts]
        if ranges.reference is not None:  # the network knows only ranges
            return None
        networks = fine_tune(shipped_network(), ranges, targets, self._weight, self._fold, self._seed, progress)
        if not networks:
            return None
        parts = [
            network.start(None).predict(ranges).take(self._fold == index)
            for index, network in enumerate(networks[:FOLDS])
        ]
        errors = ErrorMixture.concatenate(parts).take(np.argsort(np.argsort(self._fold, kind="stable")))
        return self.fit("offsets, link network", _always(networks[FOLDS], self._data), errors, OFFSETS)


def _centred(coefficients: Array, group: Array) -> Array:
    """Move what all anchors, or all tags, share into the common offset, where a new tag has it too."""
    centred = coefficients.copy()
    for devices in DEVICES:
        if (own := (group == devices) & (coefficients != 0)).any():
            centred[own] -= coefficients[own].mean()
            centred[group == terms.COMMON] += coefficients[own].mean()
    return centred


def _always(network: LinkNetwork, data: TrainingData) -> ByColumns:
    """A tuned network takes the ranges that have the diagnostics which it was tuned on."""
    best = next(name for name in COLUMNS if has_column(data.ranges, name).mean() > 0.5)
    return ByColumns((best,), lambda: network)
