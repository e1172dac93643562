"""All that the service knows of a site, which may be read again while it runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from firstpath.core.types import Height, Site
from firstpath.estimate.layout import Side
from firstpath.formats.read import read_anchors, read_bodies
from firstpath.live.decode import naming_options
from firstpath.live.web.backdrop import Backdrop, load_backdrops
from firstpath.pipeline.setup import Setup
from firstpath.pipeline.tracker import Tracker
from firstpath.site.file import load_site_file
from firstpath.site.schema import Serve, Zone

RELOADED = ("inside", "body", "output_rate", "floor_plan", "extent")  # of the keys under [serve]


@dataclass(frozen=True, eq=False)
class Premises:
    setup: Setup  # its site is None until boards report their anchors' coordinates
    options: Serve
    backdrops: tuple[Backdrop, ...]  # one for each floor, lowest first; or one for the whole site
    inputs: tuple[Path, ...]  # the files that all this came from
    model_version: int  # changes when the model's file does
    simulated: bool

    @property
    def site(self) -> Site | None:
        return self.setup.site

    @property
    def zones(self) -> tuple[Zone, ...]:
        return self.setup.file.zones if self.setup.file else ()

    @property
    def names(self) -> Mapping[str, str]:
        return self.setup.file.names if self.setup.file else {}

    def placed(self, reported: Site | None) -> Site | None:
        """Its own anchors, or else those that boards have reported, on its floors."""
        return self.setup.with_anchors(reported and replace(reported, floors={})).site

    def start(self, site: Site | None) -> Tracker:
        site = site or Site((), np.empty((0, 3)))
        tracker = Tracker(site, **self.setup.options(), output_rate=self.options.output_rate)
        tracker.expect_crowd()
        if self.options.imu or self.options.odometry:
            tracker.expect_sensors()
        return tracker

    def basis(self) -> object:
        """What a tracker cannot change once it has started."""
        return self.setup.options() | {"height": None}, self.model_version, self.options.output_rate


@dataclass(frozen=True)
class Description:
    """Where the premises come from. The command's options win over the site file."""

    options: Serve  # those of the command that a site file may give too
    site_file: Path | None = None
    anchors: Path | None = None
    height: Height = None
    side: Side = None
    model: str | None = None
    carried: Site | None = None  # by the recording or the scenario that is played
    simulated: bool = False

    def load(self) -> Premises:
        file = load_site_file(self.site_file) if self.site_file else None
        options = file.serve.under(self.options) if file else self.options
        site = self.anchors and read_anchors(self.anchors, **naming_options(options, "anchors"))
        body = read_bodies(options.body, **naming_options(options, "body")) if options.body else None
        setup = Setup.of(file, site, body, height=self.height, side=self.side, inside=options.inside, model=self.model)
        plan = Path(options.floor_plan) if options.floor_plan else None
        backdrops = load_backdrops(file.floors if file else (), file.walls if file else (), plan, options.extent)
        model = Path(setup.model) if isinstance(setup.model, str) and Path(setup.model).is_file() else None
        inputs = [Path(path) for path in (self.anchors, plan, options.body, model) if path]
        inputs += file.inputs if file else ()
        version = model.stat().st_mtime_ns if model else 0
        return Premises(setup.with_anchors(self.carried), options, backdrops, tuple(inputs), version, self.simulated)
