"""The accuracy to expect over a floor, and where more anchors would help most."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Site
from firstpath.deploy.bound import Accuracy, accuracy
from firstpath.deploy.storey import Links, Storey, nearest_of
from firstpath.deploy.suggest import suggest_mounts
from firstpath.formats.read import read_anchors
from firstpath.simulate.scenario import Scenario, build_scenario, scenario_path
from firstpath.site.file import read_keys

CELLS = 8_000
MAX_SUGGESTED = 100
HIGH_MOUNT, LOW_MOUNT = 2.5, 0.4  # m


@dataclass(frozen=True, eq=False)
class Plan:
    site: Site  # with the suggested anchors last
    suggested: int
    floor: Storey
    inside: Array  # (rows, columns) which cells of the floor's box are on it
    points: Array  # (n, 3) m, their centres
    known_height: Accuracy
    in_3d: Accuracy | None  # None for a site without heights
    wanted: float  # m
    shares_before: tuple[float, ...]  # `shares` without the suggested anchors

    def modes(self) -> dict[str, Accuracy]:
        return {"at a known height": self.known_height} | ({"in 3D": self.in_3d} if self.in_3d else {})

    @property
    def shares(self) -> tuple[float, ...]:
        """Of the floor within the wanted horizontal accuracy: at a known height, then in 3D."""
        return tuple(float(mode.meets(self.wanted).mean()) for mode in self.modes().values())

    def __str__(self) -> str:
        width, depth = np.ptp(self.floor.outline, axis=0)
        where, kind = (
            self.floor.name and f" of floor {self.floor.name}",
            "TDoA arrivals" if self.floor.tdoa else "ranges",
        )
        size = f"{width:.1f} by {depth:.1f} m{where}"
        lines = [f"{len(self.site.anchors)} anchors over {size}; {kind} good to {self.floor.noise:g} m"]
        for (name, mode), share, before in zip(self.modes().items(), self.shares, self.shares_before, strict=True):
            was = f" ({before:.0%} without the new anchors)" if 0 < self.suggested < len(self.site.anchors) else ""
            lines.append(f"{name}: {share:.0%} of the floor is within {self.wanted:g} m horizontally{was}")
            vertical = f", {_median(mode.vertical)} vertically" if mode is self.in_3d else ""
            lines.append(f"  median error: {_median(mode.horizontal)} horizontally{vertical}")
            if (blind := np.isinf(mode.horizontal)).any():
                lines.append(f"  no position on {_percent(blind)} of the floor")
            if (mirrored := np.isfinite(mode.mirror[:, 0])).any():
                upright = np.median(np.abs(mode.mirror[mirrored, 2]) - np.hypot(*mode.mirror[mirrored, :2].T)) > 0
                cure = "; `locate --side` settles it, as does an anchor at another height" if upright else ""
                lines.append(f"  a mirror position is possible on {_percent(mirrored)} of the floor{cure}")
        for index in range(len(self.site.anchors) - self.suggested, len(self.site.anchors)):
            place = ", ".join(f"{value:.2f}" for value in self.site.positions[index, : 2 + self.site.has_heights])
            lines.append(f"mount {self.site.anchors[index]} at ({place})")
        return "\n".join(lines)


def _median(errors: Array) -> str:
    middle = np.sort(errors)[len(errors) // 2]
    return f"{middle:.2f} m" if np.isfinite(middle) else "unbounded"


def _percent(flags: Array) -> str:
    return f"{flags.mean():.0%}" if flags.mean() >= 0.01 else "under 1%"


def plan(
    anchors: Any = None,
    *,
    area: Any = None,
    scenario: Any = None,
    floor: str | None = None,
    tdoa: bool | None = None,
    height: float = 1.2,
    noise: float = 0.1,
    reach: float | None = None,
    wanted: float = 0.3,
    suggest: int = 0,
    mount_height: float | None = None,
    in_3d: bool = False,
) -> Plan:
    """Map the least error that one round of ranges allows. Lengths are in metres.

    Args:
        anchors: Anything that `read_anchors` takes; by default the scenario's.
        area: Two opposite corners or all corners, as x, y pairs; by default the scenario's or the anchors' box.
        scenario: A site file or a scenario, or a shipped one's name. Its walls and slabs weaken and delay the ranges.
        floor: Which of its floors; by default the lowest. Anchors on the others count where they are heard.
        tdoa: Whether tags use differences of arrival; by default as the scenario's radio says.
        height: Of the tags, above the floor.
        noise: The standard deviation of a range, or of one arrival, in line of sight.
        reach: The longest range that works; by default 50, or what the scenario's radio manages.
        wanted: The horizontal RMS error to aim for.
        suggest: How many more anchors to place on the walls.
        mount_height: Of those anchors; by default high up, and with `in_3d` also near the floor.
        in_3d: Suggest anchors for tags whose height must be estimated too.
    """
    lengths = {"noise": noise, "reach": 1.0 if reach is None else reach, "accuracy": wanted}
    for name, value in lengths.items():
        if not 1e-4 <= value <= 1e5:
            raise FirstpathError(f"the {name} must be a positive number of metres")
    if not abs(height) + abs(mount_height or 0.0) < 1e5:
        raise FirstpathError("a height must be a number of metres")
    if not 0 <= suggest <= MAX_SUGGESTED:
        raise FirstpathError(f"at most {MAX_SUGGESTED} anchors can be suggested at a time")
    site = Site((), np.empty((0, 3)))
    if scenario is not None:
        scenario, site = _open(scenario)
    site = site if anchors is None else read_anchors(anchors)
    if len(site.anchors) + suggest < 3:
        raise FirstpathError(
            "a position needs at least 3 anchors: give --anchors, a --scenario with some, or --suggest"
        )
    if in_3d and not site.has_heights:
        raise FirstpathError("planning in 3D needs the anchors' heights: add a column z")
    if tdoa is None:
        tdoa = scenario is not None and scenario.radio.mode != "ranging"
    storey = Storey.of(scenario, floor, area, site.positions, height=height, tdoa=tdoa, noise=noise, reach=reach)
    lift = np.array([0, 0, 0 if site.has_heights else storey.level + height])  # such anchors are level with the tags
    inside, points = storey.grid(CELLS)

    def assess(links: Links) -> list[Accuracy]:
        return [accuracy(points, *links, axes, storey.tdoa) for axes in ((2, 3) if site.has_heights else (2,))]

    modes = assess(present := storey.links(points, site.positions + lift))
    before, added = tuple(float(mode.meets(wanted).mean()) for mode in modes), np.empty((0, 3))
    if suggest:
        high = min(HIGH_MOUNT, storey.ceiling - storey.level - 0.1)
        heights = (mount_height,) if mount_height is not None else (high, LOW_MOUNT)[: 1 + in_3d]
        heights = tuple(storey.level + z for z in (heights if site.has_heights else (height,)))
        added = suggest_mounts(storey, site.positions + lift, suggest, heights, wanted, 2 + in_3d) - lift
        unused = (name for number in count(1) if (name := f"new{number}") not in site.anchors)
        names = tuple(next(unused) for _ in added)
        site = Site(site.anchors + names, np.vstack([site.positions, added]), site.has_heights)
        modes = assess(nearest_of(points, present, storey.links(points, added + lift)))
    return Plan(site, len(added), storey, inside, points, modes[0], (*modes, None)[1], wanted, before)


def _open(source: Any) -> tuple[Scenario, Site]:
    """A site's building and radio, and its anchors. These need not suit the simulator: they may have no z."""
    table = None
    if not isinstance(source, Scenario):
        keys, table = read_keys(path := scenario_path(source))
        try:
            source = build_scenario(keys | {"tags": (), "clocks": None} | ({} if table is None else {"anchors": ()}))
        except FirstpathError as error:
            raise FirstpathError(f"{path}: {error}") from None
    listed = Site(
        tuple(one.id for one in source.anchors), np.reshape([one.position for one in source.anchors], (-1, 3))
    )
    return source, table or listed


def floors_of(scenario: Any) -> list[str]:
    """The ids of the floors of what `plan` takes as its scenario."""
    return list(_open(scenario)[0].levels())
