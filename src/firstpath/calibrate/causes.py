"""Why ranges fit a layout nowhere: another unit, an offset or a scale that all share, or ids that are mixed up."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from firstpath.calibrate.bias import OFFSET, SCALE
from firstpath.calibrate.bundle import adjust
from firstpath.calibrate.positions import Fit, centroids, restart, settle
from firstpath.calibrate.spots import Spots
from firstpath.calibrate.suspects import GOOD_FIT, LEAST_CELLS, LEAST_GAIN, LEAST_MOVE, TIE, Story
from firstpath.core.types import Array
from firstpath.statespace.errors import USUAL_ERROR as NOISE

UNITS = {  # what a metre of the anchors' coordinates reads as
    1 / 0.3048: "the ranges look like feet",
    0.3048: "the anchors' coordinates look like feet",
    1 / 0.0254: "the ranges look like inches",
    10.0: "the ranges look like decimetres",
    100.0: "the ranges look like centimetres",
    1000.0: "the ranges look like millimetres",
    2.0: "the ranges look like round trips, twice the distance",
}
LEAST_SCALE = 0.12  # a smaller share is put down to calibration, which the tracker does itself
HOPELESS = 0.5  # m, median size of the errors past which no building is to blame
FEW_ANCHORS = 10  # among which other orders of the ids are searched
TRIAL_SPOTS, TRIAL_ORDERS = 12, 6
_MIXED = "the anchors' ids are mixed up: check that each has its own coordinates"


@dataclass(frozen=True)
class Cause:
    message: str | None
    fit: Fit


def find_cause(plain: Fit, listed: Fit, story: Story | None, told: bool) -> str | None:
    """`plain` fits the site as listed, and `listed` a small offset too. `story` is the best that blames few anchors.

    Among causes that fit as well as each other the simplest wins, and that story is simpler than any.
    """
    spots, rival = _unmoved(plain.spots), story.fit if story else listed
    if np.median(spots.redundancy()) >= 2 or _cells(spots) >= LEAST_CELLS:  # or one more unknown would fit anything
        causes = [cause for cause in _shared_causes(spots, plain.parameters) if _explains(cause.fit, plain)]
        if story and story.kind == "swapped" and not told and _explains(rival, listed):  # where several swaps fit
            causes, rival = [*causes, Cause(_MIXED, rival)], listed
        if rival.cost_per_range() > LEAST_GAIN / 2:
            causes += [cause for cause in _other_order(spots, plain.parameters) if _explains(cause.fit, listed)]
        least = min((cause.fit.cost_per_range() for cause in causes), default=np.inf)
        if causes and (abs(rival.parameters[-1, OFFSET]) > LEAST_MOVE or rival.cost_per_range() > least + TIE):
            return next(cause.message for cause in causes if cause.fit.cost_per_range() < least + TIE)
    # Obstacles only lengthen ranges, so many must be too short as well.
    miss, short = np.median(rival.errors()), np.bincount(rival.spots.owners(), rival.residuals < -HOPELESS) > 0
    if miss > HOPELESS and short.mean() > 0.5:
        return f"the ranges miss the anchors by {miss:.1f} m wherever the tags are; most likely {_MIXED}"
    return None


def _shared_causes(spots: Spots, parameters: Array) -> list[Cause]:
    """The best unit, the best offset and the best scale. One that is small has no message."""
    few = _some(spots)
    factor = min(UNITS, key=lambda factor: restart(*_in_unit(few, parameters, factor), NOISE).cost)
    unit = _free(*_in_unit(spots, parameters, factor), OFFSET, 0.0, 0.1)

    usual = _radius(parameters[spots.sightings["anchor"], :3])
    excess = float(np.median(spots.sightings["range"]) - usual)  # if the tags were amid the anchors
    offset, scale = (
        min((_free(spots, parameters, which, start, deviation) for start in (0.0, guess)), key=Fit.cost_per_range)
        for which, guess, deviation in ((OFFSET, excess, 100.0), (SCALE, excess / max(usual, 1.0), 10.0))
    )
    metres, share = offset.parameters[-1, OFFSET], scale.parameters[-1, SCALE]
    shifted = f"all ranges read {reads(metres)}: check the antenna delay"
    scaled = f"all ranges are {1 + share:.2f} times the distance: check the units"
    return [
        Cause(f"{UNITS[factor]}: give both in metres", unit),
        Cause(shifted if abs(metres) > LEAST_MOVE else None, offset),
        Cause(scaled if abs(share) > LEAST_SCALE else None, scale),
    ]


def _other_order(spots: Spots, parameters: Array) -> list[Cause]:
    """The best order of the ids, by making the best swap until none helps, from several orders."""
    heard = np.unique(spots.sightings["anchor"])
    if not 3 < len(heard) <= FEW_ANCHORS:
        return []
    few, rng, pairs = _some(spots), np.random.default_rng(0), np.array(list(combinations(heard, 2)))
    swaps = np.tile(np.arange(len(parameters)), (len(pairs) + 1, 1))  # the last changes nothing
    swaps[np.arange(len(pairs))[:, None], pairs] = pairs[:, ::-1]
    found = []
    for attempt in range(TRIAL_ORDERS):
        order = swaps[-1].copy()
        order[heard] = rng.permutation(heard) if attempt else heard
        while (costs := _costs_of_orders(few, parameters, order[swaps])).min() < costs[-1]:
            order = order[swaps[costs.argmin()]]
        found.append((costs[-1], order))
    reordered = parameters[min(found, key=lambda one: one[0])[1]]
    return [Cause(_MIXED, _free(spots, reordered, OFFSET, 0.0, 0.1))] if (reordered != parameters).any() else []


def _costs_of_orders(spots: Spots, parameters: Array, orders: Array) -> Array:
    """(orders,) with wide errors, which smooth the way to the right one."""
    sightings = np.tile(spots.sightings, len(orders))
    sightings["anchor"] = orders[:, spots.sightings["anchor"]].ravel()
    bounds = np.append(0, np.cumsum(np.tile(np.diff(spots.bounds), len(orders))))
    height, time = np.tile(spots.height, len(orders)), np.tile(spots.time, len(orders))
    tried = Spots(bounds, sightings, np.tile(spots.position, (len(orders), 1)), height, time)
    fit = settle(replace(tried, position=centroids(tried, parameters)), parameters, 10 * NOISE)
    return fit.spot_costs.reshape(len(orders), -1).sum(axis=1)


def reads(metres: float) -> str:
    return f"{abs(metres):.1f} m {'long' if metres > 0 else 'short'}"


def _explains(fit: Fit, before: Fit) -> bool:
    """Whether it gains much and fits nearly all ranges, without sending the tags so far off that any layout would."""
    sightings = fit.spots.sightings
    ends = fit.parameters[sightings["anchor"], :3]
    distance = np.median(np.linalg.norm(fit.spots.position[fit.spots.owners()] - ends, axis=1))
    near = distance < 2 * max(np.median(sightings["range"]), _radius(ends))
    gain = before.cost_per_range() - fit.cost_per_range()
    return bool(near and gain > LEAST_GAIN / 2 and np.percentile(fit.errors(), 75) < 3 * GOOD_FIT)


def _radius(points: Array) -> float:
    return float(np.median(np.linalg.norm(points - points.mean(axis=0), axis=1)))


def _cells(spots: Spots) -> float:
    return float(spots.sightings["weight"][spots.bounds[:-1]].sum())


def _free(spots: Spots, parameters: Array, which: int, start: float, deviation: float) -> Fit:
    """Fit one of the parameters that all ranges share, through wide errors and then the usual ones."""
    parameters, deviations = parameters.copy(), np.zeros_like(parameters)
    parameters[-1, which], deviations[-1, which] = start, deviation
    prior = parameters.copy(), deviations
    spots = replace(spots, position=centroids(spots, parameters[:, :3]))
    for noise in (10 * NOISE, NOISE):
        fit = adjust(restart(spots, parameters, noise).spots, parameters, prior, noise, iterations=8)
        spots, parameters = fit.spots, fit.parameters
    return fit


def _unmoved(spots: Spots) -> Spots:
    """Without the motion within each spot, which came from fixes that are not to be believed."""
    sightings = spots.sightings.copy()
    sightings["lever"] = 0.0
    return replace(spots, sightings=sightings)


def _in_unit(spots: Spots, parameters: Array, factor: float) -> tuple[Spots, Array]:
    """Errors are judged in metres, which is the unit of the ranges or of the anchors, whichever reads less."""
    sightings, parameters = spots.sightings.copy(), parameters.copy()
    sightings["range"] /= max(factor, 1)
    parameters[-1, SCALE] = min(factor, 1) - 1
    return replace(spots, sightings=sightings), parameters


def _some(spots: Spots) -> Spots:
    return spots.keep(spots.owners() % (len(spots) // TRIAL_SPOTS + 1) == 0)
