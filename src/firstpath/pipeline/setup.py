"""What is known of a site: the caller's options, and a site file for whatever those leave open."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.tracks import heights_of
from firstpath.core.types import Bodies, Height, Site
from firstpath.formats.read import read_anchors, read_bodies

if TYPE_CHECKING:  # these load Numba and Pydantic, which `convert` can do without
    from firstpath.estimate.layout import Inside, Side
    from firstpath.models.load import ModelChoice
    from firstpath.site.file import SiteFile


@dataclass(frozen=True, eq=False)
class Setup:
    site: Site | None = None  # None while the anchors are yet to come with the ranges
    height: Height = None
    side: "Side" = None
    inside: "Inside" = None
    model: "ModelChoice" = None
    body: Bodies | None = None
    file: "SiteFile | None" = None

    @classmethod
    def of(
        cls, site_file: "PathLike | SiteFile | None", anchors: Any = None, body: Any = None, **given: Any
    ) -> "Setup":
        """`given` are the other fields. Heights and mounts that are given by tag replace only those tags'."""
        site = None if anchors is None else read_anchors(anchors)
        own = cls(site, body=None if body is None else read_bodies(body), **given)
        if site_file is None:
            return own
        from firstpath.site.file import SiteFile, load_site_file

        file = site_file if isinstance(site_file, SiteFile) else load_site_file(site_file)
        return cls(
            None,
            _over(own.height, file.heights),
            own.side or file.side,
            file.inside if own.inside is None else own.inside,
            file.model if own.model is None else own.model,
            _over(own.body, file.bodies),
            file,
        ).with_anchors(own.site or file.site)

    def with_anchors(self, carried: Site | None) -> "Setup":
        """With the anchors that a recording carries, unless it has its own."""
        if self.site or not carried:
            return self
        if self.file and self.file.floors:
            if len(self.file.floors) > 1 and not carried.has_heights:
                raise FirstpathError("to tell the floors apart, the anchors need a z")
            carried = replace(carried, floors={floor.id: floor.level for floor in self.file.floors})
        return replace(self, site=carried)

    @property
    def inputs(self) -> tuple[PathLike, ...]:
        """The site file, those that it names, and the model."""
        return (*(self.file.inputs if self.file else ()), *([self.model] if isinstance(self.model, str) else []))

    def options(self) -> dict[str, Any]:
        """The keywords that `LogRun` and `Tracker` share."""
        return {name: getattr(self, name) for name in ("height", "side", "inside", "model", "body")}

    def antenna_heights(self, tags: Iterable[str]) -> Height:
        """Of these tags' own antennas above their floor, for the commands that take each tag by itself."""
        if not self.body and not (self.file and isinstance(self.height, Mapping)):
            return self.height
        tags, bodies = tuple(tags), self.body or {}
        heights = heights_of(self.height, tags, bodies) + np.array(
            [bodies[t].at[2] if t in bodies else 0 for t in tags]
        )
        return {tag: z for tag, z in zip(tags, heights.tolist(), strict=True) if np.isfinite(z)} or None


def _over(own: Any, listed: Mapping[str, Any]) -> Any:
    if own is None:
        return listed or None
    return ChainMap(own, listed) if listed and isinstance(own, Mapping) else own  # type: ignore[arg-type]
