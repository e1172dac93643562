"""A site model at work: inside the tracker, and as a range model for what needs each range's error."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from firstpath.core.roster import with_room
from firstpath.core.tracks import group_rows, tag_heights
from firstpath.core.types import Array, ErrorMixture, Fixes, Height, Ranges, Site, index_ids
from firstpath.estimate.engine import Engine
from firstpath.estimate.layout import Layout, Side, lay_out
from firstpath.estimate.rounds import rounds_of
from firstpath.estimate.terms import Terms
from firstpath.estimate.track import FORGET_AFTER
from firstpath.models.guide import Guide, with_predictions
from firstpath.models.noise.columns import ByColumns, has_column
from firstpath.models.noise.policy import Policy, as_records, shipped_policy
from firstpath.statespace.terms import DIRECTION, GROUP_SHIFT, OUTPUTS, Sighted, combine_rows, sum_terms

if TYPE_CHECKING:
    from firstpath.models.site.model import SiteModel

_FALLBACK, _NEW_TAG, _KNOWN_TAG, _ELSEWHERE = range(4)  # the policies
_DOUBTFUL = ("offset", "reopening", "widening", "floor", "unaveraged", "unlike")  # no longer narrowed, after a change


def sighted(link: ByColumns, ranges: Ranges, core: Array, anchor: Array, tag: Array) -> Sighted:
    """What the terms read of some rows, given their link model's (n,) m cores and the model's index of each id."""
    reference = np.full(len(ranges), -2, np.int32)
    if ranges.reference is not None:
        reference = np.where(ranges.reference < 0, reference, anchor[ranges.reference])
    excess, nowhere = core - link.prior.cores(ranges), np.empty((0, 3))
    has_cir = has_column(ranges, "cir")
    return Sighted(
        anchor[ranges.anchor], reference, tag[ranges.tag], ranges.range, excess, has_cir, nowhere, nowhere, nowhere
    )


def apply_corrections(errors: ErrorMixture, sums: Array, familiar_scale: float) -> ErrorMixture:
    """Shift mixtures, and scale them about their cores, by (n, OUTPUTS) sums of terms."""
    (shift, scale), core = combine_rows(sums, familiar_scale)[..., None], errors.core()[:, None]
    return ErrorMixture(errors.weights, core + shift + (errors.means - core) * scale, errors.deviations * scale)


class SiteGuide(Guide):
    def __init__(self, model: "SiteModel") -> None:
        own = model.policy
        usual = Policy() if own.weights is None else shipped_policy()
        new = own if model.tuned_for_any_tag else own.at_least(usual, "common")  # another tag has an offset of its own
        super().__init__((own.at_least(usual, *_DOUBTFUL), new, own, shipped_policy()))
        self._model, self._link = model, model.link.start(None)
        self._routes = model.routes.start() if model.routes else None
        self._anchor, self._shift = np.empty(0, np.int32), (0.0, 0.0, 0.0)

    def place(self, site: Site, layout: Layout) -> None:
        model = self._model
        self._anchor, self.notes = model.match(site)
        if model.positions is not None:
            x, y = (layout.origin[:2] - model.positions[0, :2]).tolist()
            self._shift = x, y, 0.0
            if len(site.anchors) and (self._anchor < 0).all():  # another site, or another frame
                self._routes, self.notes = None, ("none of the anchors is as the model knew it: train it again",)

    def policy_of(self, tags: tuple[str, ...]) -> Array:
        if len(self._anchor) and (self._anchor < 0).all():
            return np.full(len(tags), _ELSEWHERE, np.uint8)
        known = _FALLBACK if (self._anchor < 0).any() else _KNOWN_TAG  # an anchor with no terms has an offset to find
        return np.where(index_ids(tags, self._model.tags) < 0, _NEW_TAG, known).astype(np.uint8)

    def annotate(self, ranges: Ranges) -> Ranges:
        """The sums of the terms that need no position ride along, so that the rows can be cut and sorted."""
        model = self._model
        if not len(model.keys) and not model.link.reads:
            return ranges
        errors, tag = self._link.predict(ranges), index_ids(ranges.tags, model.tags)
        core = errors.core().astype(float)
        sums = sum_terms(sighted(model.link, ranges, core, self._anchor, tag), model.keys, model.coefficients)
        if ranges.predicted_error is not None:
            sums[np.isfinite(ranges.predicted_error)] = np.nan
        ranges = with_predictions(ranges, core, errors.typical_deviation().astype(float))
        return replace(ranges, terms=np.column_stack([sums, tag[ranges.tag]]))

    def terms(self, ranges: Ranges) -> Terms | None:
        if ranges.terms is None:
            return None
        model = self._model
        rows = np.ascontiguousarray(ranges.terms[:, :OUTPUTS]), ranges.terms[:, OUTPUTS].astype(np.int32)
        usual = np.inf if model.usual_misfit is None else model.usual_misfit
        return Terms(*rows, self._anchor, model.keys, model.coefficients, self._shift, model.familiar_scale, usual)

    def revise(self, fixes: Fixes) -> None:
        if self._routes:
            self._routes.revise(fixes)

    def forget(self, tag: int) -> None:
        self._link.forget(tag)

    def forget_fixes(self, tag: int) -> None:
        if self._routes:
            self._routes.forget(tag)


class RoughTrack:
    """Where each range's tag about is, from a causal pass with no site model: enough to look up its place."""

    def __init__(self, site: Site, height: Height, side: Side) -> None:
        self.layout, self._height = lay_out(site, side), height
        self._engine = Engine(self.layout, as_records(shipped_policy()))
        self._last = np.empty((0, 7))  # each tag's last fix: time, position and velocity

    def forget(self, tag: int) -> None:
        self._engine.forget(tag)
        self._last[tag : tag + 1] = np.nan

    def _predicted(self, fixes: Fixes) -> Array:
        """(2, n, 3) positions and velocities, from the fix before where there is one, as the tracker has them.

        A round's own fix has its ranges' noise in it, which the terms would learn to read back.
        """
        own = np.column_stack([fixes.time, fixes.position - self.layout.origin, fixes.velocity])
        before, self._last = np.empty_like(own), with_room(self._last, len(fixes.tags), np.nan)
        for tag, rows in group_rows(fixes.tag):
            before[rows] = np.vstack([self._last[tag], own[rows[:-1]]])
            self._last[tag] = own[rows[-1]]
        elapsed = own[:, :1] - before[:, :1]
        before[:, 1:4] += np.minimum(elapsed, 1.0) * before[:, 4:]
        motion = np.where((elapsed < FORGET_AFTER) & np.isfinite(before[:, 1:2]), before, own)
        return np.stack([motion[:, 1:4], motion[:, 4:]])

    def follow(self, ranges: Ranges, rows: Sighted) -> Sighted:
        """The rows, with positions from the layout's origin and velocities. Those of anchor -1 get NaN."""
        motion, known = np.full((2, len(ranges), 3), np.nan), (rows.anchor >= 0) & (rows.reference != -1)
        reference = None if ranges.reference is None else np.maximum(rows.reference, -1)
        bare = Ranges(ranges.time, ranges.tag, rows.anchor, ranges.range, ranges.tags, (), reference=reference).take(
            known
        )
        estimate = self._engine.run(bare, rounds_of(bare), tag_heights(self._height, ranges.tags))
        motion[:, known] = np.repeat(self._predicted(estimate.fixes), np.diff(estimate.bounds), axis=1)
        return rows._replace(position=motion[0], velocity=motion[1], anchors=self.layout.anchors)


class SiteRun:
    def __init__(self, model: "SiteModel", site: Site | None) -> None:
        self._model, self._link, self._site, self._track = model, model.link.start(None), site, None
        if model.positions is not None and (model.keys >> GROUP_SHIFT >= DIRECTION).any():
            self._track = RoughTrack(Site(model.anchors, model.positions), model.height, model.side)

    def predict(self, ranges: Ranges) -> ErrorMixture:
        model, errors = self._model, self._link.predict(ranges)
        if not len(model.keys) or not len(ranges):
            return errors
        anchor = index_ids(ranges.anchors, model.anchors) if self._site is None else model.match(self._site)[0]
        rows = sighted(model.link, ranges, errors.core().astype(float), anchor, index_ids(ranges.tags, model.tags))
        rows = self._track.follow(ranges, rows) if self._track else rows
        return apply_corrections(errors, sum_terms(rows, model.keys, model.coefficients), model.familiar_scale)

    def forget(self, tag: int) -> None:
        self._link.forget(tag)
        if self._track:
            self._track.forget(tag)
