"""A site file that can be simulated: the shipped ones, and what the simulator asks of any other."""

import math
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.site.file import read_keys
from firstpath.site.schema import MAX_SIMULATED_TAGS, SiteKeys, check_keys, refuse_repeats

MAX_WALLS = 5_000  # straight pieces
MAX_PEOPLE = 200
MAX_WAYPOINTS = 2_000_000  # of all tags together
MAX_RANGES = 10**9
MAX_SPAN = 10_000.0  # m across the site

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}


class Scenario(SiteKeys):
    """A site and what happens in it."""

    def total_ranges(self) -> int:
        """The most that it can give: every tag's rounds, before any range is lost."""
        rounds = (tag.count * math.ceil(self.duration * (tag.rate or self.radio.rate)) for tag in self.tags)
        return len(self.anchors) * sum(rounds)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        points = [point for wall in self.walls for point in wall.points]
        for key, size, limit, what in (
            ("walls", len(points) - len(self.walls), MAX_WALLS, "straight pieces"),
            ("tags", sum(tag.count for tag in self.tags), MAX_SIMULATED_TAGS, "tags"),
            ("tags", sum(tag.count * len(tag.path) for tag in self.tags), MAX_WAYPOINTS, "waypoints"),
            ("people", self.people, MAX_PEOPLE, "people"),
            ("duration", self.total_ranges(), MAX_RANGES, "ranges"),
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
        for n, tag in enumerate(self.tags, 1):
            if tag.motion == "still" and len(tag.path) > 1:
                raise ValueError(f"tags[{n}].path: a still tag takes one point")
            heights += [(f"tags[{n}].path", point[2]) for point in tag.path if len(point) == 3]
            if min(map(len, tag.path), default=2) == 2:
                heights.append((f"tags[{n}].height", levels.get(tag.floor or "", ground) + tag.height))
        for key, height in heights:
            if not ground <= height <= (ground + MAX_SPAN if self.ceiling is None else self.ceiling):
                raise ValueError(
                    f"{key}: a height of {height:g} m is not between the floor, at {ground:g}, and the ceiling"
                )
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
