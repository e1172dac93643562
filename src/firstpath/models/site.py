"""A site model: a link model, corrected by what a recording showed of the site's devices and places."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, ErrorMixture, Height, Ranges, Site, index_ids
from firstpath.estimate.engine import Engine
from firstpath.estimate.layout import Side, lay_out
from firstpath.estimate.tuning import Tuning
from firstpath.models.default import ByColumns
from firstpath.models.file import ModelFile
from firstpath.models.prior import Prior
from firstpath.models.routes import WEIGHT, Routes
from firstpath.models.terms import DIRECTION, GROUP_SHIFT, make_terms, sum_terms

KIND = "site"
MOVED = 0.02  # m
# The coefficients' columns. FALLBACK is the shift in places that training did not cover.
SHIFT, SPREAD, FAMILIARITY, FALLBACK, OUTPUTS = range(5)
_CHUNK = 16_384  # rows whose terms are held at once


@dataclass(frozen=True, eq=False)
class SiteModel:
    link: ByColumns
    anchors: tuple[str, ...]
    tags: tuple[str, ...]
    positions: Array | None  # (anchors, 3) m; None when trained on true ranges alone
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))  # sorted, from `make_terms`
    coefficients: Array = field(default_factory=lambda: np.empty((0, OUTPUTS)))  # (keys, OUTPUTS)
    familiar_scale: float = 1.0  # of the deviations, in places that training covered
    tuning: Mapping[str, float] = field(default_factory=dict)  # the tracker's constants, for the tags trained on
    height: Height = None
    side: Side = None
    routes: Routes | None = None
    tuned_for_any_tag: bool = False  # the tuning was judged on tags that training had not seen

    def start(self, site: Site | None) -> "_SiteRun":
        if site is not None and self.positions is not None:
            _check_layout(self.anchors, self.positions, site)
        return _SiteRun(self)

    def to_file(self) -> ModelFile:
        link = self.link.to_file()
        height = dict(self.height) if isinstance(self.height, Mapping) else self.height
        own = {"anchors": self.anchors, "tags": self.tags, "familiar_scale": self.familiar_scale}
        own["tuned_for_any_tag"] = self.tuned_for_any_tag
        settings = {**own, "tuning": dict(self.tuning), "height": height, "side": self.side, "link": link.settings}
        arrays = {**link.arrays, "keys": self.keys, "coefficients": self.coefficients}
        if self.positions is not None:
            arrays["positions"] = self.positions
        if self.routes is not None:
            arrays["routes"], settings["route_width"] = self.routes.points, self.routes.width
        return ModelFile(KIND, settings, arrays, link.graphs)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        settings, arrays = file.settings, file.arrays
        anchors, tags = (tuple(map(str, settings[name])) for name in ("anchors", "tags"))
        keys = arrays["keys"].astype(np.int64).ravel()
        coefficients = np.asarray_chkfinite(arrays["coefficients"], np.float64).reshape(len(keys), OUTPUTS)
        positions = None
        if "positions" in arrays:
            positions = np.asarray_chkfinite(arrays["positions"], np.float64).reshape(len(anchors), 3)
        tuning = {name: float(value) for name, value in settings["tuning"].items()}
        height, side, scale = settings["height"], settings["side"], float(settings["familiar_scale"])
        routes, any_tag = None, bool(settings["tuned_for_any_tag"])
        if "routes" in arrays:
            points = np.asarray_chkfinite(arrays["routes"], np.float64).reshape(-1, WEIGHT + 1)
            routes = Routes(points, float(settings["route_width"]))
            routes.start()
        # What a run would trip over fails here, where it is reported as damage.
        numbers = np.array([scale, routes.width if routes else 1.0, *vars(Tuning(**tuning)).values()])
        tag_heights(height, tags)
        if side not in (None, "above", "below") or not np.all((numbers > 0) & (numbers < np.inf)):
            raise ValueError("a setting is out of range")
        link = ByColumns.from_file(replace(file, settings=settings["link"]))
        return cls(link, anchors, tags, positions, keys, coefficients, scale, tuning, height, side, routes, any_tag)


def _check_layout(anchors: tuple[str, ...], positions: Array, site: Site) -> None:
    index = index_ids(site.anchors, anchors)
    if (index < 0).any():
        name = site.anchors[np.argmax(index < 0)]
        raise FirstpathError(f"the anchors have changed: the model was trained without anchor {name}; train it again")
    moved = np.linalg.norm(site.positions - positions[index], axis=1)
    if (moved > MOVED).any():
        name, others = site.anchors[np.argmax(moved)], np.sum(moved > MOVED) - 1
        raise FirstpathError(
            f"anchor {name} has moved {moved.max():.2f} m since the model was trained"
            f"{f', and {others} more have moved too' if others else ''}: train it again"
        )


class RoughTrack:
    """Where each range's tag about is, from a causal pass with the fixed prior: enough to look up its place."""

    def __init__(self, site: Site, height: Height, side: Side) -> None:
        self.layout, self._height = lay_out(site, side), height
        self.engine = Engine(self.layout, Tuning())
        self._tags: tuple[str, ...] = ()
        self._heights = np.empty(0)

    def follow(self, ranges: Ranges) -> tuple[Array, Array]:
        """(n, 3) positions from the layout's origin, and velocities. Rows of anchor -1 get NaN."""
        if ranges.tags is not self._tags:
            self._tags, self._heights = ranges.tags, tag_heights(self._height, ranges.tags)
        motion, rows = np.full((2, len(ranges), 3), np.nan), ranges.anchor >= 0
        ranges = ranges if rows.all() else ranges.take(rows)
        estimate = self.engine.run(ranges, Prior().predict(ranges), self._heights)
        fixes = np.stack([estimate.fixes.position - self.layout.origin, estimate.fixes.velocity])
        motion[:, rows] = np.repeat(fixes, np.diff(estimate.bounds), axis=1)
        return motion[0], motion[1]


def apply_corrections(errors: ErrorMixture, corrections: Array, familiar_scale: float) -> ErrorMixture:
    """Shift mixtures, and scale them about their cores, by (n, OUTPUTS) sums of terms."""
    familiarity = np.clip(corrections[:, FAMILIARITY], 0, 1)
    scale = (np.clip(1 + corrections[:, SPREAD], 0.5, 4) * (1 + familiarity * (familiar_scale - 1)))[:, None]
    core = errors.core()[:, None]
    shift = corrections[:, FALLBACK] + familiarity * (corrections[:, SHIFT] - corrections[:, FALLBACK])
    means = core + shift[:, None] + (errors.means - core) * scale
    return ErrorMixture(errors.weights, means, errors.deviations * scale)


class _SiteRun:
    def __init__(self, model: SiteModel) -> None:
        self._model, self._link, self._track = model, model.link.start(None), None
        if model.positions is not None and (model.keys >> GROUP_SHIFT >= DIRECTION).any():
            self._track = RoughTrack(Site(model.anchors, model.positions), model.height, model.side)
        self._ids: tuple[tuple[str, ...], ...] = ((), ())
        self._indices = (np.empty(0, np.int32), np.empty(0, np.int32))

    def predict(self, ranges: Ranges) -> ErrorMixture:
        model, errors = self._model, self._link.predict(ranges)
        if not len(model.keys) or not len(ranges):
            return errors
        if ranges.anchors is not self._ids[0] or ranges.tags is not self._ids[1]:
            self._ids = ranges.anchors, ranges.tags
            self._indices = index_ids(ranges.anchors, model.anchors), index_ids(ranges.tags, model.tags)
        anchor, tag = self._indices[0][ranges.anchor], self._indices[1][ranges.tag]
        position = velocity = np.full((len(ranges), 3), np.nan)
        anchors = np.empty((0, 3))
        if self._track:
            bare = Ranges(ranges.time, ranges.tag, anchor, ranges.range, ranges.tags, model.anchors)
            (position, velocity), anchors = self._track.follow(bare), self._track.layout.anchors
        columns, corrections = (anchor, tag, ranges.range, errors.core().astype(float), position, velocity), []
        for start in range(0, len(ranges), _CHUNK):
            terms = make_terms(*(column[start : start + _CHUNK] for column in columns), anchors)
            corrections.append(sum_terms(*terms, model.keys, model.coefficients))
        return apply_corrections(errors, np.concatenate(corrections), model.familiar_scale)

    def forget(self, tag: int) -> None:
        self._link.forget(tag)
        if self._track:
            self._track.engine.forget(tag)
