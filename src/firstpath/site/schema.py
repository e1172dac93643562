"""What a site file may say. A scenario is a site file with simulated parts; docs/site.md has the keys."""

from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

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
from firstpath.core.limits import MAX_ANCHORS, MAX_ID_LENGTH
from firstpath.core.text import listing, normal_id

MAX_FLOORS = 200
MAX_SIMULATED_TAGS = 10_000
LOWEST_STOREY = 1.0  # m between two floors' levels

_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]
Corner = tuple[Coordinate, Coordinate]
Point = Annotated[tuple[Coordinate, ...], Field(min_length=2, max_length=3)]
_LISTED = BeforeValidator(lambda entry: [entry] if isinstance(entry, str) else entry)
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_LENGTH - 8, pattern=r"^\P{Cc}*$")]
Text = Annotated[str, Field(min_length=1, pattern=r"^\P{Cc}*$")]
Texts = Annotated[tuple[Text, ...], _LISTED]
Share = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(ge=0, le=10)]  # m
Offset = Annotated[float, Field(ge=-1000, le=1000)]  # m
Rate = Annotated[float, Field(ge=0.001, le=1000)]  # Hz
Decibels = Annotated[float, Field(ge=0, le=60)]
Seconds = Annotated[float, Field(ge=0, le=1e8)]
Size = Annotated[float, Field(ge=0, le=100)]  # of a sensor's error, in its own unit
Positive = Annotated[float, Field(gt=0)]
Stretch = Annotated[float, Field(ge=-0.5, le=0.5)]  # share by which readings are too large
Extent = tuple[Coordinate, Coordinate, Coordinate, Coordinate]  # a picture's left, bottom, right and top
Mode = Annotated[Literal["ranging", "uplink", "downlink"], _ANY_CASE]
Material = Literal["drywall", "wood", "glass", "brick", "concrete", "shelving", "metal"]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, str_strip_whitespace=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_lookalikes(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation != bool | None:
            raise ValueError("should be a number or text, not true or false")
        if info.field_name in ("id", "floor", "body") and isinstance(value, float):  # TOML reads 12E4 as 120000.0
            raise ValueError("should be in quotes")
        if info.field_name in ("position", "mount") and isinstance(value, list | tuple) and len(value) != 3:
            raise ValueError("needs x, y and z")
        return normal_id(value) if isinstance(value, str) else value


class _Pictured(_Section):
    """Something that the map can draw a plan under."""

    extent: Extent | None = None

    @field_validator("extent")
    @classmethod
    def _check_extent(cls, extent: Extent | None) -> Extent | None:
        if extent and (extent[0] == extent[2] or extent[1] == extent[3]):
            raise ValueError("should be the picture's left, bottom, right and top, with a width and a depth")
        return extent


class Floor(_Pictured):
    id: Id
    level: Coordinate = 0.0  # m, the z of its surface
    plan: Text | None = None  # a picture
    slab: Annotated[float, Field(ge=0, le=0.9)] = 0.2  # m of concrete under it, when simulated

    @model_validator(mode="after")
    def _check_plan(self) -> Self:
        if self.plan and not self.extent:
            raise ValueError("a plan needs extent = [left, bottom, right, top]: where its edges are, in metres")
        return self


class Zone(_Section):
    id: Id
    points: Annotated[tuple[Corner, ...], Field(min_length=3)]
    floor: Id | None = None  # by default it is on every floor

    @field_validator("points")
    @classmethod
    def _check_outline(cls, points: tuple[Corner, ...]) -> tuple[Corner, ...]:
        from shapely import Polygon

        if len(set(points)) < 3 or not Polygon(points).is_valid:
            raise ValueError("should go once around the zone, without crossing their own line")
        return points


class Wall(_Section):
    """Upright wall along a line of points."""

    points: Annotated[tuple[Corner, ...], Field(min_length=2)]
    material: Annotated[Material, _ANY_CASE] = "drywall"
    thickness: Annotated[float, Field(gt=0, le=5)] | None = None  # m; by default the material's usual
    height: Annotated[float, Field(gt=0, le=1000)] | None = None  # m; by default nothing passes over it
    floor: Id | None = None  # by default it rises from the lowest through them all


class Stair(_Section):
    """A straight flight up to the next floor, whose slab is open above it."""

    floor: Id  # at its foot
    points: tuple[Corner, Corner]  # its foot and its head
    width: Annotated[float, Field(gt=0, le=100)] = 1.2  # m


class Anchor(_Section):
    id: Id
    position: tuple[Coordinate, Coordinate, Coordinate]
    offset: Offset | None = None  # its antenna delay; by default drawn at random
    restart: Seconds | None = None  # when its clock starts again from zero


class ImuErrors(_Section):
    """A MEMS inertial sensor at a body's origin."""

    rate: Rate = 100.0
    force_noise: Size = 0.03  # m/s^2, deviation of a sample
    gyro_noise: Size = 0.003  # rad/s
    force_bias: Size = 0.1  # m/s^2, deviation of each axis's drawn bias
    gyro_bias: Size = 0.005  # rad/s
    wander: Size = 0.2  # deviation of a bias's change over a minute, as a share of the two above
    vibration: Size = 0.2  # m/s^2 while its wheels or rotors turn
    scale: Stretch = 0.0  # of forces
    gyro_scale: Stretch = 0.0
    lag: Annotated[float, Field(ge=-10, le=10)] = 0.0  # s by which its stamps are late
    mounting: tuple[Offset, Offset, Offset] = (0.0, 0.0, 0.0)  # degrees of roll, pitch and yaw on the body


class OdometryErrors(_Section):
    """Wheel encoders."""

    rate: Rate = 20.0
    speed_noise: Size = 0.02  # m/s, deviation of a sample while it moves
    yaw_rate_noise: Size = 0.02  # rad/s
    scale: Stretch = 0.01  # of the speed
    yaw_rate_scale: Stretch = 0.0
    yaw_rate_bias: Annotated[float, Field(ge=-10, le=10)] = 0.003  # rad/s
    slip: Share = 0.0  # of the time, when a wheel spins
    lag: Annotated[float, Field(ge=-10, le=10)] = 0.0


class Tag(_Section):
    id: Id  # may be a glob; what its first * stands for replaces a * in `name` and `body`
    name: Id | None = None
    height: Annotated[float, Field(ge=-1000, le=1000)] = 1.2  # m above its floor, of its body's origin; a drone's mean
    body: Id | None = None
    mount: tuple[Offset, Offset, Offset] | None = None  # m, in the body's frame
    # The rest is simulated.
    motion: Annotated[Literal["still", "walking", "vehicle", "drone"], _ANY_CASE] = "walking"
    floor: Id | None = None  # where it starts; by default the lowest
    path: tuple[Point, ...] = ()  # waypoints; with none, it stands or wanders at random
    speed: Annotated[float, Field(ge=0.01, le=100)] | None = None  # m/s
    pause: Annotated[float, Field(ge=0, le=1e5)] = 0.0  # s at each waypoint; a wanderer's mean
    turn: Annotated[float, Field(ge=0.05, le=100)] | None = None  # s that a change of velocity takes
    wobble: Spread = 0.0  # deviation of a smooth random motion around the path, as of a hand or in gusts
    shadow: Decibels = 0.0  # loss through whatever carries it
    mode: Mode | None = None
    rate: Rate | None = None
    offset: Offset | None = None
    count: Annotated[int, Field(ge=1, le=MAX_SIMULATED_TAGS)] = 1  # copies, numbered from 1
    imu: ImuErrors | None = None
    odometry: OdometryErrors | None = None

    def has_pose(self) -> bool:
        """Whether it is on a body, whose heading can be found."""
        return any(part is not None for part in (self.body, self.mount, self.imu, self.odometry))

    def numbered(self, text: str) -> list[str]:
        """`text` for each of its copies, whose number replaces a * or else comes last."""
        if "*" in text:
            return [text.replace("*", str(copy + 1), 1) for copy in range(self.count)]
        return [text] if self.count == 1 else [f"{text}{copy + 1}" for copy in range(self.count)]

    def ids(self) -> list[str]:
        """Of its copies."""
        return self.numbered(self.id)


class Clutter(_Section):
    """What the walls leave out, as smooth random functions of the tag's position."""

    scatter: Annotated[float, Field(ge=-100, le=10)] = -6.0  # dB, diffuse echoes over the direct path at 1 m
    furniture: Decibels = 2.0  # typical loss where something small stands in the way
    multipath: Spread = 0.04  # deviation of the error from echoes too close to tell apart
    length: Annotated[float, Field(ge=0.05, le=100)] = 1.0  # m over which these change


class Radio(_Section):
    """A DW1000-like radio, its firmware and its faults."""

    mode: Mode = "ranging"  # or TDoA: tags send (uplink), or listen to one anchor after another (downlink)
    reference: Annotated[Literal["first", "nearest"], _ANY_CASE] = "first"  # of the anchors that hear an uplink round
    sync_error: Spread = 0.03  # deviation of an anchor's clock error in differences, which changes over a second
    rate: Rate = 10.0  # ranges a second from each tag to each anchor
    polling: Annotated[Literal["together", "in-turn"], _ANY_CASE] = "together"
    frequency: Annotated[float, Field(ge=3, le=10.6)] = 4.0  # GHz
    power: Annotated[float, Field(ge=-100, le=-20)] = -62.0  # dBm received over a clear metre
    power_error: Annotated[float, Field(ge=-20, le=20)] = 0.5  # dB that rx_power reads high
    preamble: Annotated[int, Field(ge=64, le=4096)] = 1024  # symbols
    noise: Spread = 0.02  # white, from the timestamps
    offset: Offset = 0.0  # common to all ranges
    scale: Stretch = 0.0  # share by which all ranges read long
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


class Clocks(_Section):
    """Free-running crystals, and the packets by which anchors keep track of each other's."""

    sync_rate: Rate = 5.0  # packets a second from each anchor
    drift: Annotated[float, Field(ge=0, le=100)] = 5.0  # ppm, deviation of the crystals' drawn errors
    wander: Annotated[float, Field(ge=0, le=1)] = 0.004  # ppm by which one changes in a second, as a random walk


class Serve(_Pictured):
    """The options of `firstpath serve`, under their own names. None, or an empty list, where the file gives none."""

    sources: Texts = ()
    to: Texts = ()
    events: Texts = ()  # sinks of zone events
    record: Text | None = None
    history: Text | None = None
    retention: Positive | Annotated[Text, Field(strict=True)] | None = None  # of the history
    rotate: Text | None = None
    keep: Annotated[int, Field(ge=1)] | None = None  # rotated files
    format: Text | None = None
    columns: Texts = ()
    header: Texts = ()
    pattern: Texts = ()
    topic: Texts = ()
    rate: Positive | None = None
    units: Annotated[Literal["m", "cm", "mm"], _ANY_CASE] | None = None
    imu: Text | None = None
    odometry: Text | None = None
    body: Text | None = None
    output_rate: Rate | None = None
    inside: Point | None = None  # by default the site's
    speed: Annotated[float, Field(ge=0)] | None = None
    loop: bool | None = None
    expire: Positive | None = None
    origin: Point | None = None  # latitude, longitude and perhaps altitude
    bearing: Annotated[float, Field(ge=-360, le=360)] | None = None
    listen: Text | None = None
    token: Text | None = Field(default=None, repr=False, exclude=True)  # so that no record of a scenario holds it
    no_web: bool | None = None
    floor_plan: Text | None = None

    @field_validator("origin", "extent", "inside", mode="before")
    @classmethod
    def _split_numbers(cls, value: Any) -> Any:
        """These may be written as on the command line."""
        return value.split(",") if isinstance(value, str) else value

    def under(self, given: "Serve") -> "Serve":
        """With each option that `given` sets replaced."""
        return self.model_copy(update={key: getattr(given, key) for key in given.model_fields_set})


class SiteKeys(_Section):
    """A whole file. Without `floors`, the floor is at z = 0."""

    description: str = ""
    anchors: Annotated[tuple[Anchor, ...], Field(max_length=MAX_ANCHORS)] = ()
    model: Text | None = None
    side: Annotated[Literal["above", "below"], _ANY_CASE] | None = None
    inside: Point | None = None
    floors: Annotated[tuple[Floor, ...], Field(max_length=MAX_FLOORS)] = ()
    zones: tuple[Zone, ...] = ()
    walls: tuple[Wall, ...] = ()
    tags: tuple[Tag, ...] = ()
    serve: Serve = Serve()
    # The rest is simulated.
    duration: Annotated[float, Field(ge=0.001, le=1e8)] = 60.0  # s
    environment: Annotated[Literal["home", "office", "industrial", "outdoor"], _ANY_CASE] = "office"
    ceiling: Coordinate | None = None  # m, the z of the highest; by default too high to matter
    area: tuple[Corner, Corner] | None = None  # where tags and people wander; by default around walls and anchors
    people: Annotated[int, Field(ge=0)] = 0
    stairs: Annotated[tuple[Stair, ...], Field(max_length=MAX_FLOORS)] = ()
    clutter: Clutter = Clutter()
    radio: Radio = Radio()
    clocks: Clocks | None = None  # with it, TDoA comes as raw arrivals too

    def levels(self) -> dict[str, float]:
        """Each floor's level, lowest first."""
        return {floor.id: floor.level for floor in self.floors}

    @field_validator("floors")
    @classmethod
    def _stack_floors(cls, floors: tuple[Floor, ...]) -> tuple[Floor, ...]:
        floors = tuple(sorted(floors, key=lambda floor: floor.level))
        for lower, upper in pairwise(floors):
            if upper.level - lower.level < LOWEST_STOREY:
                raise ValueError(f"{lower.id!r} and {upper.id!r} need levels at least {LOWEST_STOREY:g} m apart")
        return floors

    @model_validator(mode="after")
    def _check_ids(self) -> Self:
        for key in ("anchors", "floors", "zones", "tags"):
            refuse_repeats(key, (entry.id for entry in getattr(self, key)))
        floors = list(self.levels())
        for key in ("zones", "walls", "stairs", "tags"):
            for number, entry in enumerate(getattr(self, key), 1):
                if entry.floor is not None and entry.floor not in floors:
                    known = f"the floors are {listing(floors)}" if floors else "list it under floors"
                    raise ValueError(f"{key}[{number}].floor: there is no floor {entry.floor!r}; {known}")
        return self


def refuse_repeats(key: str, ids: Iterable[str]) -> None:
    """For validators, which raise ValueError."""
    for name, uses in Counter(ids).items():
        if uses > 1:
            raise ValueError(f"{key}: the id {name!r} is used more than once")


Keys = TypeVar("Keys", bound=SiteKeys)


def check_keys(schema: type[Keys], keys: dict[str, Any]) -> Keys:
    """Check the dictionary that a file holds. Errors count a list's entries from 1."""
    try:
        return schema.model_validate(keys)
    except ValidationError as failure:
        # A misspelt key also makes the right one missing; the misspelling is the cause.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    kind, key = error["type"], ""
    section: type[_Section] = SiteKeys
    for step in error["loc"]:
        if isinstance(step, int):
            key += f"[{step + 1}]"
        elif step in section.model_fields:
            key += f".{step}"
            section = _section_in(section.model_fields[step].annotation) or _Section
        elif kind == "extra_forbidden":
            key += f".{step[:60]}"
            raise FirstpathError(f"{key[1:]}: unknown key; {_suggest(step, section)}")
    if kind == "value_error":
        problem = str(error["ctx"]["error"])
    else:
        problem = _PROBLEMS[kind].format(**error.get("ctx", {})) if kind in _PROBLEMS else error["msg"]
    raise FirstpathError(f"{key[1:]}: {problem.removeprefix('Input ')}" if key else problem)


def _section_in(annotation: Any) -> Any:
    """The section that a key holds one or a list of, or None."""
    if isinstance(annotation, type) and issubclass(annotation, _Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _suggest(key: str, section: type[_Section]) -> str:
    if key in SiteKeys.model_fields:
        return "it belongs at the top of the file, above every [section]"
    close = get_close_matches(key[:60].lower(), section.model_fields, n=1, cutoff=0.7)
    if not close and key in Tag.model_fields and section in (SiteKeys, Serve):
        return 'it belongs under [[tags]], where id = "*" stands for every tag'
    return f"did you mean {close[0]}?" if close else f"the keys here are {', '.join(section.model_fields)}"


_PROBLEMS = {
    "missing": "is missing",
    "tuple_type": "should be a list",
    "model_type": "should be a table of keys",
    "too_short": "needs at least {min_length} entries",
    "too_long": "takes at most {max_length} entries",
    "string_too_short": "should not be empty",
    "string_pattern_mismatch": "should hold no control characters",
}
