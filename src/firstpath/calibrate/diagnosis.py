"""What raw ranges say is wrong with a site. Fixes only give the fits a start, and may be poor or lost."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from firstpath.calibrate.bias import OFFSET, parameters_at
from firstpath.calibrate.causes import find_cause, reads
from firstpath.calibrate.positions import Fit, centroids, restart
from firstpath.calibrate.spots import gather_spots, weigh
from firstpath.calibrate.suspects import LEAST_GAIN, LEAST_RANGES, Story, find_stories, is_sound, refit
from firstpath.core.types import Array, Ranges, Site
from firstpath.statespace.errors import USUAL_ERROR as NOISE

SPOTS_PER_ANCHOR, MAX_SPOTS = 15, 500
MISFIT, FEW_MISFITS = 0.3, 0.1  # m, and the share of an anchor's ranges that may be further off


@dataclass(frozen=True, eq=False)
class Sample:
    ranges: Ranges  # indexed by the site's anchors; no differences
    positions: Array  # (n, 3) m, the fix at each; NaN where there is none
    heights: Array  # (n,) m, the tag's z where it is known, else NaN


@dataclass(frozen=True)
class Suspect:
    anchors: tuple[str, ...]  # one, or two that look swapped
    message: str
    verdict: Literal["long", "short", "misplaced", "swapped"]


@dataclass(frozen=True)
class Diagnosis:
    suspects: tuple[Suspect, ...] = ()
    cause: str | None = None  # of a misfit of all the ranges
    likeliest: Suspect | None = None  # an anchor whose offset explains the recent ranges best, though not clearly
    fitting: tuple[str, ...] = ()  # anchors whose recent ranges agree with the others', once the suspects are mended


@dataclass(frozen=True)
class _Examined:
    best: Fit | None = None  # with the stories
    stories: tuple[Story, ...] = ()
    cause: str | None = None
    likeliest: Story | None = None


def diagnose(site: Site, recent: Sample, whole: Sample | None = None) -> Diagnosis:
    """Judge a site by its recent ranges, and by a sample of the whole run where they do not contradict it.

    It takes the whole run's many directions to tell a misplaced anchor from one that reads long.
    """
    if not len(recent.ranges):
        return Diagnosis()
    origin = np.append(site.positions[0, :2], 0.0)
    ever = _Examined() if whole is None else _examine(site, whole, origin, brief=False)
    usual = 0.0 if ever.cause or ever.best is None else ever.best.parameters[-1, OFFSET]  # few places show it poorly
    recent = replace(recent, ranges=replace(recent.ranges, range=recent.ranges.range - usual))
    now = _examine(site, recent, origin, brief=whole is not None)
    fits_now = now.best is not None and not now.stories and now.best.cost_per_range() < LEAST_GAIN
    if cause := (None if fits_now else ever.cause) or now.cause:
        return Diagnosis(cause=cause)
    stories = [story for story in ever.stories if _still_holds(story, now)]
    named = {anchor for story in stories for anchor in story.anchors}
    stories += [story for story in now.stories if named.isdisjoint(story.anchors)]
    likeliest = _describe(now.likeliest, site, origin) if now.likeliest else None
    fit = now.likeliest.fit if now.likeliest else now.best
    fitting = tuple(site.anchors[index] for index in _fitting(fit)) if fit else ()
    return Diagnosis(tuple(_describe(story, site, origin) for story in stories), None, likeliest, fitting)


def _fitting(fit: Fit) -> list[int]:
    anchor = fit.spots.sightings["anchor"]
    counts, misfits = np.bincount(anchor), np.bincount(anchor, fit.errors() > MISFIT)
    return np.flatnonzero((counts >= LEAST_RANGES) & (misfits < FEW_MISFITS * counts)).tolist()


def _examine(site: Site, sample: Sample, origin: Array, brief: bool) -> _Examined:
    if len(sample.ranges) < 4 * LEAST_RANGES:
        return _Examined()
    limit = min(SPOTS_PER_ANCHOR * max(len(site.anchors), 8), MAX_SPOTS)
    spots = gather_spots(sample.ranges, sample.positions - origin, sample.heights, limit)
    if len(spots) < LEAST_RANGES:
        return _Examined()
    parameters = parameters_at(site.positions - origin)
    lost = np.isnan(spots.position).any(axis=1)
    spots.position[lost, 2] = site.positions[:, 2].mean() - 1.0  # off the anchors' plane, where z has no gradient
    spots.position[lost] = centroids(spots, parameters)[lost]
    listed = refit(spots, parameters)
    listed = refit(weigh(listed.spots), listed.parameters)
    stories, best = find_stories(listed, site.has_heights, brief)
    plain = restart(listed.spots, parameters, NOISE)
    cause = find_cause(plain, listed, best, bool(stories)) if plain.cost_per_range() > LEAST_GAIN else None
    likeliest = best if best and not stories and best.kind == "offset" and is_sound(best, listed) else None
    return _Examined(stories[0].fit if stories else listed, () if cause else tuple(stories), cause, likeliest)


def _still_holds(story: Story, now: _Examined) -> bool:
    """Whether the recent ranges fit a story of the whole run about as well as anything that they suggest themselves."""
    if (best := now.best) is None:
        return True
    parameters, rows = best.parameters.copy(), list(story.anchors)
    parameters[rows] = story.fit.parameters[rows]
    own = np.isin(best.spots.sightings["anchor"], rows)
    worse = refit(best.spots, parameters).cost - refit(best.spots, best.parameters).cost
    return bool(worse <= LEAST_GAIN / 2 * best.spots.sightings["weight"][own].sum() + 1e-3)


def _describe(story: Story, site: Site, origin: Array) -> Suspect:
    names, found = tuple(site.anchors[index] for index in story.anchors), story.fit.parameters[story.anchors[0]]
    if story.kind == "swapped":
        message = f"anchors {names[0]} and {names[1]} look swapped: each one's ranges fit the other's place"
        return Suspect(names, message, "swapped")
    if story.kind == "offset":
        return reading_off(names[0], found[OFFSET], unsure=story.rival is not None)
    place = found[:3] + origin
    distance = np.linalg.norm(place - site.positions[story.anchors[0]])
    where = ", ".join(f"{value:.1f}" for value in place[: 2 + site.has_heights])
    return Suspect(
        names, f"anchor {names[0]} looks misplaced by {distance:.1f} m: its ranges fit ({where})", "misplaced"
    )


def reading_off(anchor: str, metres: float, unsure: bool) -> Suspect:
    """An anchor that reads long or short. It is `unsure` where a move would fit too."""
    causes = "its antenna delay" + " and what stands in front of it" * bool(metres > 0)
    causes += ", or else its coordinates" * unsure
    return Suspect(
        (anchor,), f"anchor {anchor} reads {reads(metres)}: check {causes}", "long" if metres > 0 else "short"
    )
