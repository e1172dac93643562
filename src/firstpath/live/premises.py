"""All that the service knows of a site, which may be read again while it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Height, Site
from firstpath.estimate.layout import Side
from firstpath.formats.read import read_anchors
from firstpath.live.web.backdrop import Backdrop, load_backdrops
from firstpath.pipeline.tracker import Tracker
from firstpath.site.file import load_site_file
from firstpath.site.schema import Zone


@dataclass(frozen=True)
class Tracking:
    """`Tracker`'s options."""

    height: Height = None
    side: Side = None
    model: str | None = None
    model_version: int = 0  # changes when the model's file does

    def start(self, site: Site | None) -> Tracker:
        return Tracker(site or Site((), np.empty((0, 3))), height=self.height, side=self.side, model=self.model)


@dataclass(frozen=True, eq=False)
class Premises:
    site: Site | None  # None until boards report their anchors' coordinates
    tracking: Tracking
    backdrops: tuple[Backdrop, ...]  # one for each floor, lowest first; or one for the whole site
    zones: tuple[Zone, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[Path, ...] = ()  # the files that all this came from
    simulated: bool = False


@dataclass(frozen=True)
class Description:
    """Where the premises come from. The command's options win over the site file."""

    site_file: Path | None = None
    anchors: Path | None = None
    height: Height = None
    side: Side = None
    model: str | None = None
    floor_plan: Path | None = None
    extent: tuple[float, ...] | None = None
    carried: Site | None = None  # by the recording or the scenario that is played
    simulated: bool = False

    def load(self) -> Premises:
        file = load_site_file(self.site_file) if self.site_file else None
        site = read_anchors(self.anchors) if self.anchors else (file and file.site) or self.carried
        model, plan, extent = self.model, self.floor_plan, self.extent
        inputs = [path for path in (self.anchors, plan) if path]
        if model and Path(model).is_file():
            inputs.append(Path(model))
        if file is None:
            backdrops = load_backdrops((), (), plan, extent)
            tracking = Tracking(self.height, self.side, model, _version(model))
            return Premises(site, tracking, backdrops, inputs=tuple(inputs), simulated=self.simulated)
        levels = {floor.id: floor.level for floor in file.floors}
        if site and len(levels) > 1 and not site.has_heights:
            raise FirstpathError("to tell the floors apart, the anchors need a z")
        site = site and Site(site.anchors, site.positions, site.has_heights, levels)
        plan = plan or (Path(file.serve.floor_plan) if file.serve.floor_plan else None)
        backdrops = load_backdrops(file.floors, file.walls, plan, extent or file.serve.extent)
        height, model = (file.heights or None) if self.height is None else self.height, model or file.model
        tracking = Tracking(height, self.side or file.side, model, _version(model))
        return Premises(site, tracking, backdrops, file.zones, file.names, (*inputs, *file.inputs), self.simulated)


def _version(model: str | None) -> int:
    return Path(model).stat().st_mtime_ns if model and Path(model).is_file() else 0
