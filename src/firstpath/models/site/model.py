"""A site model: what a recording showed of a site's devices, places, routes and noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, Height, Site, index_ids
from firstpath.estimate.layout import Side
from firstpath.models.file import ModelFile
from firstpath.models.noise.columns import COLUMNS, ByColumns
from firstpath.models.noise.link import LinkNetwork
from firstpath.models.noise.policy import Policy, shipped_policy
from firstpath.models.noise.prior import Prior
from firstpath.models.site.routes import WEIGHT, Routes
from firstpath.models.site.runs import SiteGuide, SiteRun
from firstpath.statespace.terms import OUTPUTS

KIND = "site"
MOVED = 0.02  # m


@dataclass(frozen=True, eq=False)
class SiteModel:
    link: ByColumns
    anchors: tuple[str, ...]
    tags: tuple[str, ...]
    positions: Array | None  # (anchors, 3) m; None when trained on true ranges alone
    keys: Array = field(default_factory=lambda: np.empty(0, np.int64))  # sorted, from `statespace.terms`
    coefficients: Array = field(default_factory=lambda: np.empty((0, OUTPUTS)))  # (keys, OUTPUTS)
    familiar_scale: float = 1.0  # of the deviations, in places that training covered
    policy: Policy = field(default_factory=shipped_policy)
    height: Height = None
    side: Side = None
    routes: Routes | None = None
    tuned_for_any_tag: bool = False  # the policy was judged on tags that training had not seen
    usual_misfit: float | None = None  # m RMS, that links' misfits lasted at in training

    def start(self, site: Site | None) -> SiteRun:
        return SiteRun(self, site)

    def guide(self) -> SiteGuide:
        return SiteGuide(self)

    def match(self, site: Site) -> tuple[Array, tuple[str, ...]]:
        """(anchors,) indices into the model's anchors, -1 for one that is new or has moved; and a note on each."""
        index = index_ids(site.anchors, self.anchors)
        if self.positions is None or not len(index):
            return index, ()
        moved = np.linalg.norm(site.positions - self.positions[index], axis=1)
        notes = tuple(
            f"anchor {name} has moved {metres:.2f} m since the model was trained, so its terms are not used"
            if own >= 0
            else f"anchor {name} is new since the model was trained, so it has no terms"
            for name, own, metres in zip(site.anchors, index, moved, strict=True)
            if own < 0 or metres > MOVED
        )
        return np.where(moved > MOVED, -1, index).astype(np.int32), notes

    def to_file(self) -> ModelFile:
        """The networks go into the file too, so that it behaves the same under a later release."""
        policy, network = self.policy.to_file(), self.link.network().to_file() if self.link.reads else ModelFile("")
        link = {**network.settings, "reads": list(self.link.reads), "prior": self.link.prior.to_file().settings}
        settings = {name: getattr(self, name) for name in _PLAIN_SETTINGS} | {**policy.settings, "link": link}
        if isinstance(self.height, Mapping):
            settings["height"] = {tag: self.height[tag] for tag in self.tags if tag in self.height}
        arrays = {**network.arrays, **policy.arrays, "keys": self.keys, "coefficients": self.coefficients}
        if self.positions is not None:
            arrays["positions"] = self.positions
        if self.routes is not None:
            arrays["routes"], settings["route_width"] = self.routes.points, self.routes.width
        return ModelFile(KIND, settings, arrays, network.graphs)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        settings, arrays = file.settings, file.arrays
        anchors, tags = (tuple(map(str, settings[name])) for name in ("anchors", "tags"))
        keys = arrays["keys"].astype(np.int64).ravel()
        coefficients = np.asarray_chkfinite(arrays["coefficients"], np.float64).reshape(len(keys), OUTPUTS)
        positions, routes = None, None
        if "positions" in arrays:
            positions = np.asarray_chkfinite(arrays["positions"], np.float64).reshape(len(anchors), 3)
        if "routes" in arrays:
            points = np.asarray_chkfinite(arrays["routes"], np.float64).reshape(-1, WEIGHT + 1)
            routes = Routes(points, float(settings["route_width"]))
            routes.start()
        height, side, scale = settings["height"], settings["side"], float(settings["familiar_scale"])
        misfit = None if settings["usual_misfit"] is None else float(settings["usual_misfit"])
        # What a run would trip over fails here, where it is reported as damage.
        numbers, reads = np.array([scale, routes.width if routes else 1.0]), tuple(settings["link"]["reads"])
        tag_heights(height, tags)
        if side not in (None, "above", "below") or not np.all((numbers > 0) & (numbers < 1e3)) or {*reads} - {*COLUMNS}:
            raise ValueError("a setting is out of range")
        link = ByColumns(prior=Prior.from_file(replace(file, settings=settings["link"]["prior"])))
        if reads:
            own = {name: array for name, array in arrays.items() if name.startswith("link.")}
            network = LinkNetwork(ModelFile("link", {"hidden": settings["link"]["hidden"]}, own, file.graphs))
            link = replace(link, reads=reads, network=lambda: network)
        policy, any_tag = Policy.from_file(file), bool(settings["tuned_for_any_tag"])
        return cls(
            link, anchors, tags, positions, keys, coefficients, scale, policy, height, side, routes, any_tag, misfit
        )


_PLAIN_SETTINGS = ("anchors", "tags", "familiar_scale", "tuned_for_any_tag", "height", "side", "usual_misfit")
