"""Finding the layout that fits a survey's evidence best, and any other that fits as well."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from firstpath.calibrate import bundle
from firstpath.calibrate.bias import OFFSET, SCALE, SLOPE, USUAL_SLOPE, parameters_at
from firstpath.calibrate.evidence import Evidence
from firstpath.calibrate.positions import Fit, restart, trilaterate
from firstpath.calibrate.shapes import align, shape_deviations
from firstpath.calibrate.spots import Spots, weigh
from firstpath.core.types import Array

COMMON_OFFSET, ANCHOR_OFFSET = 0.2, 0.04  # m, deviations before any range
# A walk cannot tell these from the layout, so they are not fitted, but their deviations widen the result's.
UNSEEN = {SCALE: 0.005, SLOPE: USUAL_SLOPE}
UNPLACED = 30.0  # m, deviation of an anchor with no rough coordinates
LEAST_NOISE = 0.05  # m
COARSE_NOISE = 0.15  # m
CELLS_ALIKE = 6.0  # errors stay alike over about this many cells of a walk, which limits what they prove
AS_GOOD = 3.0  # cost within which another layout cannot be ruled out
ELSEWHERE = 0.7  # m; nearer solutions are the same one


@dataclass(frozen=True, eq=False)
class Problem:
    evidence: Evidence
    within: float  # m, deviation of the rough coordinates
    heights: Array  # (anchors,) m, given or assumed
    height_deviations: Array  # (anchors,) m; 0 holds a height

    def start(self, layout: Array) -> Array:
        """Parameters for an (anchors, 2) layout."""
        layout = np.where(self.evidence.fixed[:, None], self.evidence.given[:, :2], layout)
        return parameters_at(np.column_stack([layout, self.heights]))

    def shifts(self, parameters: Array) -> Array:
        """(anchors,) m from the rough coordinates; 0 without any."""
        return np.nan_to_num(np.linalg.norm(parameters[:-1, :2] - self.evidence.given[:, :2], axis=1))

    def prior(self, parameters: Array, coarse: bool = False) -> tuple[Array, Array]:
        """Means and deviations. Rough coordinates that the ranges contradict lose their hold."""
        evidence = self.evidence
        means = self.start(np.where(evidence.placed[:, None], evidence.given[:, :2], parameters[:-1, :2]))
        level = np.where(evidence.placed, np.maximum(self.within, self.shifts(parameters) ** 2 / 4), UNPLACED)
        deviations = np.zeros_like(means)
        deviations[:-1, :2] = (level * ~evidence.fixed)[:, None]
        deviations[:-1, 2] = self.height_deviations * (0.2 if coarse else 1.0)
        deviations[:-1, OFFSET], deviations[-1, OFFSET] = (0.0, 0.05) if coarse else (ANCHOR_OFFSET, COMMON_OFFSET)
        return means, deviations

    def adjust(self, spots: Spots, parameters: Array, noise: float, coarse: bool = False) -> Fit:
        """A coarse fit searches, and takes a walk at its word. A fine one allows for errors that repeat.

        Otherwise those errors would overrule the rough coordinates wherever a small walk determines little.
        """
        prior = self.prior(parameters, coarse)
        return self._adjust(spots, parameters, prior, noise, *((1.0, 20) if coarse else (CELLS_ALIKE, 60)))

    def _adjust(
        self, spots: Spots, parameters: Array, prior: tuple[Array, Array], noise: float, alike: float, iterations: int
    ) -> Fit:
        pairs, sightings = self.evidence.pairs, spots.sightings.copy()
        extra = partial(pairs.equations, noise=noise) if len(pairs.range) else None
        sightings["weight"] /= alike
        fit = bundle.adjust(replace(spots, sightings=sightings), parameters, prior, noise, iterations, extra)
        return replace(fit, spots=replace(fit.spots, sightings=spots.sightings))

    def covariance(self, fit: Fit, noise: float) -> Array:
        """Of the flattened parameters."""
        means, deviations = self.prior(fit.parameters)
        deviations[-1, list(UNSEEN)] = list(UNSEEN.values())
        at = self._adjust(fit.spots, fit.parameters, (means, deviations), noise, CELLS_ALIKE, iterations=0)
        free = deviations.ravel() > 0
        covariance = np.zeros((len(free), len(free)))
        covariance[np.ix_(free, free)] = np.linalg.inv(at.information)
        return covariance

    def deviations(self, fit: Fit, noise: float, linked: Array) -> Array:
        """(anchors, 3) m, of the layout's shape. `linked` flags the anchors that set its frame."""
        covariance = self.covariance(fit, noise)
        index, fixed = np.arange(len(linked))[:, None] * 4, self.evidence.fixed
        across = (index + np.arange(2)).ravel()
        flat = shape_deviations(fit.parameters[:-1, :2], covariance[np.ix_(across, across)], fixed, linked)
        # Antenna patterns and walls mimic a shift that no residual shows, taken to be as large as what they do show.
        unseen = max(noise, float(np.mean(np.minimum(fit.errors(), 1.0))) if len(fit.spots) else 0.0)
        deviations = np.hypot(np.column_stack([flat, np.sqrt(covariance[index + 2, index + 2])]), unseen)
        return deviations * (self.prior(fit.parameters)[1][:-1, :3] > 0)

    def cost(self, spots: Spots, parameters: Array, noise: float) -> float:
        """Of all the evidence, comparable between layouts."""
        between = self.evidence.pairs.cost(parameters, noise)
        rough = 2 * np.log1p((self.shifts(parameters) / self.within) ** 2 / 4).sum()
        return restart(spots, parameters, noise).cost + between + rough

    def descend(self, spots: Spots, layout: Array) -> Fit:
        """From a first guess to the nearest good layout, through ever narrower error distributions."""
        parameters = self.start(layout)
        for noise in (1.0, 0.4, COARSE_NOISE):
            fit = self.adjust(restart(spots, parameters, noise).spots, parameters, noise, coarse=True)
            spots, parameters = fit.spots, fit.parameters.copy()
        for _ in range(3):  # an anchor may be caught on the wrong side of those that it ranges to
            rivals, gains = self.rivals(fit, COARSE_NOISE)
            if gains.max() < 1:
                break
            parameters[:-1][gains >= 1, :3] = rivals[gains >= 1]
            fit = self.adjust(restart(fit.spots, parameters, noise).spots, parameters, noise, coarse=True)
            parameters = fit.parameters.copy()
        return fit

    def rivals(self, fit: Fit, noise: float) -> tuple[Array, Array]:
        """Each anchor's best other place, (anchors, 3), and how much moving it there alone would lower the cost."""
        places, gains = fit.parameters[:-1, :3].copy(), np.full(len(self.heights), -np.inf)
        pairs, sightings, owners = self.evidence.pairs, fit.spots.sightings, fit.spots.owners()
        for index in np.flatnonzero(~self.evidence.fixed):
            rows, links = np.flatnonzero(sightings["anchor"] == index), (pairs.ends == index).any(axis=1)
            some = rows[:: len(rows) // 60 + 1]
            partners = fit.parameters[pairs.ends[links].sum(axis=1) - index, :3]
            points = np.vstack([fit.spots.position[owners[some]], partners])
            if len(points) < 2:
                continue
            distances = np.append(sightings["range"][some], pairs.range[links]) - fit.parameters[-1, OFFSET]
            found = trilaterate(points, distances, places[index], noise)[0]
            found = found[np.linalg.norm(found - places[index], axis=1) > ELSEWHERE]
            if len(found):
                nearby, moved = fit.spots.keep(np.isin(owners, owners[rows])), fit.parameters.copy()
                places[index] = moved[index, :3] = found[0]
                gains[index] = self.cost(nearby, fit.parameters, noise) - self.cost(nearby, moved, noise)
        return places, gains

    def search(self, spots: Spots, layouts: list[Array]) -> tuple[Fit, Array]:
        """The best layout from these first guesses, and the anchors that another, as good, puts elsewhere."""
        fits = [self.framed(self.descend(spots, layout)) for layout in layouts]
        sightings = spots.sightings.copy()
        sightings["weight"] = weigh(min(fits, key=self._coarse_cost).spots).sightings["weight"]
        fits = [replace(fit, spots=replace(fit.spots, sightings=sightings)) for fit in fits]
        costs = np.array([self._coarse_cost(fit) for fit in fits])
        best, doubtful = fits[costs.argmin()], np.zeros(len(self.heights), bool)
        for fit, cost in zip(fits, costs, strict=True):
            if cost < costs.min() + AS_GOOD / 3:  # as the coarse noise is wider
                layout = best.parameters[:-1, :2]
                doubtful |= np.linalg.norm(align(fit.parameters[:-1, :2], layout) - layout, axis=1) > ELSEWHERE
        return best, doubtful

    def _coarse_cost(self, fit: Fit) -> float:
        return self.cost(fit.spots, fit.parameters, COARSE_NOISE)

    def framed(self, fit: Fit) -> Fit:
        """Turned and shifted onto the rough coordinates, unless an anchor is fixed."""
        if self.evidence.fixed.any():
            return fit
        count, parameters, position = len(self.heights), fit.parameters.copy(), fit.spots.position.copy()
        targets = np.vstack([self.evidence.given[:, :2], np.full((len(position), 2), np.nan)])
        moved = align(np.vstack([parameters[:-1, :2], position[:, :2]]), targets)
        parameters[:-1, :2], position[:, :2] = moved[:count], moved[count:]
        return replace(fit, parameters=parameters, spots=replace(fit.spots, position=position))

    def refine(self, spots: Spots, parameters: Array) -> tuple[Fit, float]:
        """The final fit, and the scale of the errors that it leaves."""
        noise = COARSE_NOISE
        for _ in range(3):
            fit = self.adjust(weigh(restart(spots, parameters, noise).spots), parameters, noise)
            spots, parameters, used = fit.spots, fit.parameters, noise
            noise = max(self._scatter(fit), LEAST_NOISE)
        return fit, used

    def _scatter(self, fit: Fit) -> float:
        if len(fit.spots):
            return 1.4826 * float(np.median(fit.errors()))
        residuals = self.evidence.pairs.residuals(fit.parameters)
        spare = max(len(residuals) - 2 * len(self.heights) + 2, 1)
        return 1.4826 * float(np.median(np.abs(residuals)) * np.sqrt(len(residuals) / spare))
