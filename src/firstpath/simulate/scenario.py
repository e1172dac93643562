"""What a scenario file may say. docs/scenarios.md describes each key."""

import math
import tomllib
from collections import Counter
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.limits import MAX_ANCHORS, MAX_ID_LENGTH

MAX_SCENARIO_BYTES = 2 * 2**20
MAX_WALLS = 5_000  # straight pieces
MAX_SIMULATED_TAGS = 10_000
MAX_PEOPLE = 200
MAX_WAYPOINTS = 2_000_000  # of all tags together
MAX_RANGES = 10**9
MAX_SPAN = 10_000.0  # m across the site

SHIPPED = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml"))}

_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Corner = tuple[Coordinate, Coordinate]
Point = Annotated[tuple[Coordinate, ...], Field(min_length=2, max_length=3)]
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH - 8, pattern=r"^\P{Cc}*$")]
Share = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(ge=0, le=10)]  # m
Offset = Annotated[float, Field(ge=-1000, le=1000)]  # m
Rate = Annotated[float, Field(ge=0.001, le=1000)]  # Hz
Decibels = Annotated[float, Field(ge=0, le=60)]
Material = Literal["drywall", "wood", "glass", "brick", "concrete", "shelving", "metal"]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool):
            raise ValueError("should be a number or text, not true or false")
        if info.field_name == "id" and isinstance(value, float):  # TOML reads 12E4 as 120000.0
            raise ValueError("should be in quotes")
        if info.field_name == "position" and isinstance(value, list | tuple) and len(value) != 3:
            raise ValueError("needs x, y and z")
        return value


class Wall(_Section):
    """Upright wall along a line of points."""

    points: Annotated[tuple[Corner, ...], Field(min_length=2)]
    material: Annotated[Material, _ANY_CASE] = "drywall"
    thickness: Annotated[float, Field(gt=0, le=5)] | None = None  # m; by default the material's usual
    height: Annotated[float, Field(gt=0, le=1000)] | None = None  # m; by default nothing passes over it


class Anchor(_Section):
    id: Id
    position: tuple[Coordinate, Coordinate, Coordinate]
    offset: Offset | None = None  # its antenna delay; by default drawn at random


class Tag(_Section):
    id: Id
    motion: Annotated[Literal["still", "walking", "vehicle", "drone"], _ANY_CASE] = "walking"
    path: tuple[Point, ...] = ()  # waypoints; with none, it stands or wanders at random
    height: Annotated[float, Field(ge=0, le=1000)] = 1.2  # m, where the path gives none; a drone's mean
    speed: Annotated[float, Field(ge=0.01, le=100)] | None = None  # m/s
    pause: Annotated[float, Field(ge=0, le=1e5)] = 0.0  # s at each waypoint; a wanderer's mean
    turn: Annotated[float, Field(ge=0.05, le=100)] | None = None  # s that a change of velocity takes
    wobble: Spread = 0.0  # deviation of a smooth random motion around the path, as of a hand or in gusts
    shadow: Decibels = 0.0  # loss through whatever carries it
    rate: Rate | None = None
    offset: Offset | None = None
    count: Annotated[int, Field(ge=1, le=MAX_SIMULATED_TAGS)] = 1  # copies, called id1, id2, ...

    def ids(self) -> list[str]:
        """Of its copies."""
        return [self.id] if self.count == 1 else [f"{self.id}{number + 1}" for number in range(self.count)]


class Clutter(_Section):
    """What the walls leave out, as smooth random functions of the tag's position."""

    scatter: Annotated[float, Field(ge=-100, le=10)] = -6.0  # dB, diffuse echoes over the direct path at 1 m
    furniture: Decibels = 2.0  # typical loss where something small stands in the way
    multipath: Spread = 0.04  # deviation of the error from echoes too close to tell apart
    length: Annotated[float, Field(ge=0.05, le=100)] = 1.0  # m over which these change


class Radio(_Section):
    """A DW1000-like radio, its firmware and its faults."""

    rate: Rate = 10.0  # ranges a second from each tag to each anchor
    polling: Annotated[Literal["together", "in-turn"], _ANY_CASE] = "together"
    frequency: Annotated[float, Field(ge=3, le=10.6)] = 4.0  # GHz
    power: Annotated[float, Field(ge=-100, le=-20)] = -62.0  # dBm received over a clear metre
    power_error: Annotated[float, Field(ge=-20, le=20)] = 0.5  # dB that rx_power reads high
    preamble: Annotated[int, Field(ge=64, le=4096)] = 1024  # symbols
    noise: Spread = 0.02  # white, from the timestamps
    offset: Offset = 0.0  # common to all ranges
    scale: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.0  # share by which all ranges read long
    antenna_delay: Spread = 0.03  # deviation of each device's own offset
    antenna_pattern: Spread = 0.025  # deviation of each device's error by direction
    elevation_bias: Offset = 0.1  # added straight above or below an antenna
    level_bias: Offset = 0.06  # strong signals read this much short, weak ones long
    drift: Spread = 0.004  # deviation of a link's slow change in time
    flutter: Spread = 0.0  # deviation of a link's quick change in time
    flutter_time: Annotated[float, Field(ge=0.01, le=100)] = 0.3  # s over which it changes
    detours: Share = 0.0  # of the places, where a link follows a reflection for as long as the tag stays
    quantisation: Spread = 0.0047
    dropouts: Share = 0.01  # of ranges, lost one by one
    outages: Share = 0.0  # of the time, when a link is down for seconds
    hold: Annotated[float, Field(ge=0, le=1e4)] = 0.0  # s for which a link that is down repeats its last reading
    long_outliers: Share = 0.001
    short_outliers: Share = 0.0005
    jitter: Annotated[float, Field(ge=0, le=10)] = 0.001  # s, mean delay of a time stamp
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.0  # weight of a link's last value in its next
    repeats: Share = 0.0  # of readings, which are the link's last one again


class Scenario(_Section):
    """A site and what happens in it. The floor is at z = 0."""

    description: str = ""
    duration: Annotated[float, Field(ge=0.001, le=1e8)] = 60.0  # s
    environment: Annotated[Literal["home", "office", "industrial", "outdoor"], _ANY_CASE] = "office"
    ceiling: Annotated[float, Field(gt=0, le=1000)] | None = None  # m; by default too high to matter
    area: tuple[Corner, Corner] | None = None  # where tags and people wander; by default around walls and anchors
    people: Annotated[int, Field(ge=0, le=MAX_PEOPLE)] = 0
    clutter: Clutter = Clutter()
    radio: Radio = Radio()
    walls: tuple[Wall, ...] = ()
    anchors: Annotated[tuple[Anchor, ...], Field(max_length=MAX_ANCHORS)] = ()
    tags: tuple[Tag, ...] = ()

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
        anchor_ids = [anchor.id for anchor in self.anchors]
        for key, ids in ("anchors", anchor_ids), ("tags", anchor_ids + [i for tag in self.tags for i in tag.ids()]):
            for name, uses in Counter(ids).items():
                if uses > 1:
                    raise ValueError(f"{key}: the id {name!r} is used more than once")
        heights = [(f"anchors[{n}].position", anchor.position[2]) for n, anchor in enumerate(self.anchors, 1)]
        for n, tag in enumerate(self.tags, 1):
            if tag.motion == "still" and len(tag.path) > 1:
                raise ValueError(f"tags[{n}].path: a still tag takes one point")
            heights += [(f"tags[{n}].path", point[2]) for point in tag.path if len(point) == 3]
            if min(map(len, tag.path), default=2) == 2:
                heights.append((f"tags[{n}].height", tag.height))
        for key, height in heights:
            if not 0 <= height <= (self.ceiling or MAX_SPAN):
                raise ValueError(f"{key}: a height of {height:g} m is not between the floor, at 0, and the ceiling")
        return self


def load_scenario(source: PathLike | Scenario, **changes: Any) -> Scenario:
    """Load a shipped scenario by name, or a TOML file. `changes` replace top-level keys, such as `duration`."""
    if isinstance(source, Scenario):
        return build_scenario({**dict(source), **changes}) if changes else source
    path = Path(source) if Path(source).is_file() else SHIPPED.get(str(source).lower(), Path(source))
    if not path.exists():
        raise FirstpathError(f"no scenario {source}: give a TOML file or one of {', '.join(SHIPPED)}")
    with path.open("rb") as file:
        content = file.read(MAX_SCENARIO_BYTES + 1)
    if len(content) > MAX_SCENARIO_BYTES:
        raise FirstpathError(f"{source}: a scenario may be at most {MAX_SCENARIO_BYTES // 2**20} MB")
    try:
        return build_scenario({**tomllib.loads(content.decode("utf-8-sig")), **changes})
    except UnicodeDecodeError:
        raise FirstpathError(f"{source}: a TOML file must be saved as UTF-8 text") from None
    except RecursionError:
        raise FirstpathError(f"{source}: not valid TOML: its brackets nest too deeply") from None
    except ValueError as error:
        raise FirstpathError(f"{source}: not valid TOML: {error}") from None
    except FirstpathError as error:
        raise FirstpathError(f"{source}: {error}") from None


def build_scenario(keys: dict[str, Any]) -> Scenario:
    """Check a scenario given as the dictionary that its file would hold. Errors count a list's entries from 1."""
    try:
        return Scenario.model_validate(keys)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    where, kind = error["loc"], error["type"]
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step[:60]}" for step in where).lstrip(".")
    if kind == "value_error":
        raise FirstpathError(f"{key}: {error['ctx']['error']}" if key else str(error["ctx"]["error"]))
    if kind == "extra_forbidden":
        section = _SECTIONS[str(where[0])] if len(where) > 1 else Scenario
        raise FirstpathError(f"{key}: unknown key; {_suggest(str(where[-1]), section)}")
    problem = _PROBLEMS.get(kind, error["msg"]).format(**error.get("ctx", {})).removeprefix("Input ")
    raise FirstpathError(f"{key}: {problem}")


def _suggest(key: str, section: type[_Section]) -> str:
    if key in Scenario.model_fields:
        return "it belongs at the top of the file, above every [section]"
    close = get_close_matches(key[:60].lower(), section.model_fields, n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(section.model_fields)}"


_SECTIONS: dict[str, type[_Section]] = {
    "clutter": Clutter,
    "radio": Radio,
    "walls": Wall,
    "anchors": Anchor,
    "tags": Tag,
}
_PROBLEMS = {
    "missing": "is missing",
    "tuple_type": "should be a list",
    "model_type": "should be a table of keys",
    "too_short": "needs at least {min_length} entries",
    "too_long": "takes at most {max_length} entries",
    "string_pattern_mismatch": "should hold no control characters",
}
