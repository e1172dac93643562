"""Naming an anchor whose coordinates look wrong, or two that look swapped.

Each story (this anchor is elsewhere; those two changed places) is fitted to the ranges, with the tags' positions
free. One is told only if it explains the ranges well, and much better than the listed site and every other story.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from firstpath.calibrate.bias import OFFSET, parameters_at
from firstpath.calibrate.bundle import adjust
from firstpath.calibrate.positions import Fit, restart, trilaterate
from firstpath.calibrate.spots import Spots, gather_spots, weigh
from firstpath.core.types import Array, Ranges, Site

NOISE = 0.1  # m
SPOTS_PER_ANCHOR, MAX_SPOTS = 15, 500
LEAST_RANGES = 12  # to an anchor, before it is judged
CANDIDATES = 6  # the anchors that fit worst are examined
MAX_SUSPECTS = 3
LEAST_CELLS = 12  # different places from which it was heard, before it is called misplaced
LEAST_MOVE = 0.7  # m
LEAST_CHANGE = 0.45  # m, that the move makes to some of its ranges
CLEAN, STEADY = 0.05, 0.075  # m, the usual and the largest median size of errors in line of sight
LEAST_GAIN = 0.55  # cost per range of the accused; as if each had been off by one or two times the noise
CLEAR_LEAD = 0.25  # share of its gain by which a story must beat the next
GOOD_FIT = 0.15  # m, median size of the residuals that a story leaves
LEAST_SPREAD = 0.15  # radians; from one direction, a wall in the way looks just like an anchor further off


@dataclass(frozen=True)
class Suspect:
    anchors: tuple[str, ...]  # one that looks misplaced, or two that look swapped
    message: str


@dataclass(frozen=True)
class _Story:
    anchors: tuple[int, ...]
    fit: Fit


def find_suspects(site: Site, ranges: Ranges, positions: Array, height_known: Array) -> tuple[Suspect, ...]:
    """Judge the site by a sample of n ranges, indexed by it, with the (n, 3) fix at each and (n,) flags."""
    usable = np.isfinite(positions[:, 0]) & np.isfinite(ranges.range)
    if usable.sum() < 4 * LEAST_RANGES:
        return ()
    origin = np.append(site.positions[0, :2], 0.0)
    positions = positions[usable] - origin
    limit = min(SPOTS_PER_ANCHOR * max(len(site.anchors), 8), MAX_SPOTS)
    spots = gather_spots(ranges.take(usable), positions, np.where(height_known[usable], positions[:, 2], np.nan), limit)
    if len(spots) < LEAST_RANGES:
        return ()
    listed = _refit(spots, parameters_at(site.positions - origin))
    listed = _refit(weigh(listed.spots), listed.parameters)
    stories: list[_Story] = []
    fit = listed
    while len(stories) < MAX_SUSPECTS and (story := _best_story(fit, site.has_heights)):
        stories.append(story)
        fit = story.fit
    named = [anchor for story in stories for anchor in story.anchors]
    if len(set(named)) < len(named) or np.median(fit.spots.redundancy()) < 2 * len(stories) - 1:
        return ()  # too few of the anchors are left to vouch for the stories
    sound = [story for story in stories if _is_sound(replace(story, fit=fit), listed)]
    return tuple(_describe(replace(story, fit=fit), site, origin) for story in sound)


def _refit(spots: Spots, parameters: Array, moved: int | None = None, vertically: bool = False) -> Fit:
    """Fit the spots and the common offset, and perhaps one anchor's place."""
    deviations, means = np.zeros_like(parameters), parameters.copy()
    deviations[-1, OFFSET], means[-1, OFFSET] = 0.1, 0.0
    if moved is not None:
        deviations[moved, :3] = 5.0, 5.0, float(vertically)
    return adjust(restart(spots, parameters, NOISE).spots, parameters, (means, deviations), NOISE, iterations=8)


def _best_story(listed: Fit, has_heights: bool) -> _Story | None:
    anchor, weight = listed.spots.sightings["anchor"], listed.spots.sightings["weight"]
    counts, evidence = np.bincount(anchor), np.bincount(anchor, weight)
    badness = np.bincount(anchor, weight * np.minimum(np.abs(listed.residuals), 1.0)) / np.maximum(evidence, 1e-9)
    spot_costs = np.bincount(anchor, weight * listed.spot_costs[listed.spots.owners()])
    judged = np.flatnonzero((counts >= LEAST_RANGES) & (spot_costs > LEAST_GAIN * evidence))
    candidates = judged[np.argsort(-badness[judged])[:CANDIDATES]].tolist()
    stories = [_moved(listed, index, has_heights) for index in candidates]
    if not any(listed.cost - story.fit.cost > LEAST_GAIN / 2 * evidence[story.anchors] for story in stories):
        return None
    pairs = set(combinations(sorted(candidates), 2))
    for story in stories:  # an anchor that fits another's place may have swapped with it
        (index,) = story.anchors
        apart = np.linalg.norm(listed.parameters[:-1, :2] - story.fit.parameters[index, :2], axis=1)
        pairs |= {(min(index, other), max(index, other)) for other in np.argsort(apart)[:2].tolist() if other != index}
    swaps = sorted((_swapped(listed, pair) for pair in pairs), key=lambda story: story.fit.cost)[:3]
    stories += [replace(swap, fit=_refit(swap.fit.spots, swap.fit.parameters)) for swap in swaps]
    stories.sort(key=lambda story: story.fit.cost)
    best = stories[0]
    gain = listed.cost - best.fit.cost
    rivals = [story.fit.cost for story in stories[1:] if not _agree(story, best, listed)]
    clear = min(rivals, default=listed.cost) - best.fit.cost > CLEAR_LEAD * gain
    own = np.isin(anchor, best.anchors)
    # Where all ranges are poor, as behind walls, moving an anchor gains more by chance.
    roughness = np.clip(np.median(best.fit.errors()[~own]) / CLEAN, 1.0, 2.0) ** 2
    return best if clear and gain > LEAST_GAIN * roughness * weight[own].sum() else None


def _agree(other: _Story, best: _Story, listed: Fit) -> bool:
    """Whether a second story is no rival: it is part of the best one, or explains other ranges than it does."""
    if set(other.anchors) < set(best.anchors):
        return True
    if set(other.anchors) & set(best.anchors):
        return False
    both, rows = best.fit.parameters.copy(), list(other.anchors)
    both[rows] = other.fit.parameters[rows]
    return best.fit.cost - restart(best.fit.spots, both, NOISE).cost > 0.5 * (listed.cost - other.fit.cost)


def _moved(listed: Fit, index: int, vertically: bool) -> _Story:
    spots, parameters = listed.spots, listed.parameters.copy()
    own = spots.sightings["anchor"] == index
    without = restart(spots.keep(~own), parameters, NOISE).spots.position
    points = without[spots.owners()[own]] + spots.sightings["lever"][own]
    distances = spots.sightings["range"][own] - parameters[-1, OFFSET]
    parameters[index, :3] = trilaterate(points, distances, parameters[index, :3], NOISE)[0][0]
    return _Story((index,), _refit(replace(spots, position=without), parameters, index, vertically))


def _swapped(listed: Fit, pair: tuple[int, int]) -> _Story:
    parameters = listed.parameters.copy()
    parameters[list(pair)] = parameters[list(pair[::-1])]
    return _Story(pair, restart(listed.spots, parameters, NOISE))


def _is_sound(story: _Story, listed: Fit) -> bool:
    """Whether a story leaves small residuals, and rests on more than a wall or an antenna's delay would explain."""
    fit, index = story.fit, story.anchors[0]
    own, owners = np.isin(fit.spots.sightings["anchor"], story.anchors), fit.spots.owners()
    spare = fit.spots.redundancy()[owners]
    errors = fit.errors()
    if np.median(errors[own]) > GOOD_FIT or len(story.anchors) == 2:
        return bool(np.median(errors[own]) <= GOOD_FIT)
    now, before = (fit.spots.position[owners[own]] - one.parameters[index, :3] for one in (fit, listed))
    distances = np.linalg.norm(now, axis=1) + 1e-9
    least, most = np.percentile(distances - np.linalg.norm(before, axis=1), [10, 90])
    # A wall only lengthens ranges, and scatters them too.
    steady = np.median(errors[own]) < STEADY
    sideways = min(-least, most) > LEAST_CHANGE / 2
    return bool(
        (least < -LEAST_CHANGE or sideways or (most > LEAST_CHANGE and steady))
        and np.linalg.norm(now[0] - before[0]) > LEAST_MOVE
        and np.sqrt((now / distances[:, None]).var(axis=0).sum()) > LEAST_SPREAD
        and fit.spots.sightings["weight"][own].sum() >= LEAST_CELLS
        and np.median(spare[own]) >= 2
    )


def _describe(story: _Story, site: Site, origin: Array) -> Suspect:
    names = tuple(site.anchors[index] for index in story.anchors)
    if len(names) == 2:
        return Suspect(
            names, f"anchors {names[0]} and {names[1]} look swapped: each one's ranges fit the other's place"
        )
    place = story.fit.parameters[story.anchors[0], :3] + origin
    distance = np.linalg.norm(place - site.positions[story.anchors[0]])
    where = ", ".join(f"{value:.1f}" for value in place[: 2 + site.has_heights])
    return Suspect(names, f"anchor {names[0]} looks misplaced by {distance:.1f} m: its ranges fit ({where})")
