"""A site file that can be simulated: the shipped ones, and what the simulator asks of any other."""

import math
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.site.file import read_keys
from firstpath.site.schema import MAX_SIMULATED_TAGS, SiteKeys, Tag, check_keys, refuse_repeats

MAX_WALLS = 5_000  # straight pieces
MAX_PEOPLE = 200
MAX_WAYPOINTS = 2_000_000  # of all tags together
MAX_RANGES = 10**9
MAX_CLOCKED_ANCHORS = 1_000
SYNC_NEIGHBOURS = 16  # the nearest anchors, which listen to each one's packets
MAX_SPAN = 10_000.0  # m across the site
_MOTION_KEYS = ("motion", "floor", "path", "height", "speed", "pause", "turn", "wobble", "imu", "odometry")

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}


class Scenario(SiteKeys):
    """A site and what happens in it."""

    def total_ranges(self) -> int:
        """The most that it can give: every tag's rounds, before any range is lost."""
        rounds = (tag.count * math.ceil(self.duration * (tag.rate or self.radio.rate)) for tag in self.tags)
        return len(self.anchors) * sum(rounds)

    def total_samples(self) -> int:
        """Roughly, the rows of its sensors and of the packets between its anchors."""
        rate = sum(tag.count * sensor.rate for tag in self.tags for sensor in (tag.imu, tag.odometry) if sensor)
        if self.clocks:
            rate += self.clocks.sync_rate * len(self.anchors) * min(len(self.anchors), SYNC_NEIGHBOURS)
        return math.ceil(self.duration * rate)

    def carriers(self) -> list[Tag]:
        """For each entry of `tags`, the one that gives its motion: itself, or the first on its body."""
        first: dict[str, Tag] = {}
        return [first.setdefault(tag.body, tag) if tag.body else tag for tag in self.tags]

    def modes(self) -> list[str]:
        """Each tag's, with its copies."""
        return [tag.mode or self.radio.mode for tag in self.tags for _ in range(tag.count)]

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        points = [point for wall in self.walls for point in wall.points]
        for key, size, limit, what in (
            ("walls", len(points) - len(self.walls), MAX_WALLS, "straight pieces"),
            ("tags", sum(tag.count for tag in self.tags), MAX_SIMULATED_TAGS, "tags"),
            ("tags", sum(tag.count * len(tag.path) for tag in self.tags), MAX_WAYPOINTS, "waypoints"),
            ("people", self.people, MAX_PEOPLE, "people"),
            ("duration", self.total_ranges(), MAX_RANGES, "ranges"),
            ("duration", self.total_samples(), MAX_RANGES, "sensor samples and sync packets"),
            ("clocks", len(self.anchors) if self.clocks else 0, MAX_CLOCKED_ANCHORS, "anchors"),
        ):
            if size > limit:
                raise ValueError(f"{key}: {size:,} {what} are over the limit of {limit:,}")
        places: dict[str, list[Any]] = {
            "anchors": [anchor.position for anchor in self.anchors],
            "walls": points,
            "tags": [point for tag in self.tags for point in tag.path],
            "area": list(self.area or ()),
        }
        seen: list[Any] = []
        for key, more in places.items():
            seen += more
            if any(max(axis) - min(axis) > MAX_SPAN for axis in zip(*seen, strict=False)):
                raise ValueError(f"{key}: the site spans over {MAX_SPAN:,.0f} m; are the coordinates in metres?")
        return self

    @model_validator(mode="after")
    def _check_devices(self) -> Self:
        refuse_repeats("tags", [anchor.id for anchor in self.anchors] + [i for tag in self.tags for i in tag.ids()])
        levels = self.levels()
        ground = min(levels.values(), default=0.0)
        heights = [(f"anchors[{n}].position", anchor.position[2]) for n, anchor in enumerate(self.anchors, 1)]
        for n, (tag, carrier) in enumerate(zip(self.tags, self.carriers(), strict=True), 1):
            if tag.motion == "still" and len(tag.path) > 1:
                raise ValueError(f"tags[{n}].path: a still tag takes one point")
            heights += [(f"tags[{n}].path", point[2]) for point in tag.path if len(point) == 3]
            if min(map(len, tag.path), default=2) == 2 and carrier is tag:
                heights.append((f"tags[{n}].height", levels.get(tag.floor or "", ground) + tag.height))
        for key, height in heights:
            if not ground <= height <= (ground + MAX_SPAN if self.ceiling is None else self.ceiling):
                raise ValueError(
                    f"{key}: a height of {height:g} m is not between the floor, at {ground:g}, and the ceiling"
                )
        for n, stair in enumerate(self.stairs, 1):
            if stair.floor == self.floors[-1].id:
                raise ValueError(
                    f"stairs[{n}].floor: there is no floor above {stair.floor!r}; give the one at its foot"
                )
            if stair.points[0] == stair.points[1]:
                raise ValueError(f"stairs[{n}].points: its foot and its head are at the same place")
        if self.clocks and set(self.modes()) == {"ranging"}:
            raise ValueError('clocks: raw arrivals need TDoA; set radio.mode to "uplink" or "downlink"')
        return self

    @model_validator(mode="after")
    def _check_bodies(self) -> Self:
        names = []
        for n, (tag, carrier) in enumerate(zip(self.tags, self.carriers(), strict=True), 1):
            if tag.odometry and carrier.motion not in ("vehicle", "still"):
                raise ValueError(f'tags[{n}].odometry: only wheels give it; set motion = "vehicle"')
            if carrier is tag:
                names += tag.numbered(tag.body or tag.id)
                continue
            for key in (*_MOTION_KEYS, "count"):
                if (key == "count" or key in tag.model_fields_set) and getattr(tag, key) != getattr(carrier, key):
                    raise ValueError(f"tags[{n}].{key}: differs from that of {carrier.id!r}, the first tag on its body")
        refuse_repeats("tags", names)
        return self


def scenario_path(source: PathLike) -> Path:
    """The file of a shipped scenario's name, or the TOML file itself."""
    path = Path(source) if Path(source).is_file() else SHIPPED.get(str(source).lower(), Path(source))
    if not path.exists():
        raise FirstpathError(f"no scenario {source}: give a TOML file or one of {', '.join(SHIPPED)}")
    return path


def load_scenario(source: PathLike | Scenario, **changes: Any) -> Scenario:
    """Load a shipped scenario by name, or a TOML file. `changes` replace top-level keys, such as `duration`."""
    if isinstance(source, Scenario):
        return build_scenario({**dict(source), **changes}) if changes else source
    keys, table = read_keys(scenario_path(source))
    try:
        if table is not None:
            if not table.has_heights:
                raise FirstpathError("anchors: their table needs a z column, as a scenario is in 3D")
            places = zip(table.anchors, table.positions.tolist(), strict=True)
            keys["anchors"] = [{"id": name, "position": position} for name, position in places]
        return build_scenario(keys | changes)
    except FirstpathError as error:
        raise FirstpathError(f"{source}: {error}") from None


def build_scenario(keys: dict[str, Any]) -> Scenario:
    """Check a scenario given as the dictionary that its file would hold."""
    return check_keys(Scenario, keys)
