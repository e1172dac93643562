"""Options that several commands share."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from firstpath.cli.console import say, say_skipped
from firstpath.core.errors import FirstpathError
from firstpath.core.text import printable
from firstpath.formats.options import NamingOptions, naming_for

if TYPE_CHECKING:
    from firstpath.core.types import Recording, Site, Track
    from firstpath.learn.data import TrainingData
    from firstpath.pipeline.setup import Setup

Anchors = Annotated[Path | None, typer.Option("--anchors", help="Table of anchor,x,y and optionally z, in metres.")]
SiteFile = Annotated[
    Path | None, typer.Option("--site", help="A site file: anchors, floors, zones, tags and model. Other options win.")
]
Truth = Annotated[
    list[Path] | None, typer.Option("--truth", help="Table of time,x,y and optionally tag, z; repeat for each run.")
]
Heights = Annotated[
    list[str] | None,
    typer.Option("--height", metavar="[TAG=]M", help="The tags' known height, or one tag's (repeat). Without it: 3D."),
]
Side = Annotated[
    Literal["above", "below"] | None,
    typer.Option("--side", help="Which side of the anchors the tags are on, when the anchors lie in one plane."),
]
Inside = Annotated[
    str | None,
    typer.Option("--inside", metavar="X,Y[,Z]", help="A point on the tags' side of a line or plane of anchors."),
]
Imu = Annotated[
    Path | None, typer.Option("--imu", help="Table of time,ax,ay,az,gx,gy,gz and optionally tag; or a bag.")
]
Odometry = Annotated[Path | None, typer.Option("--odometry", help="Table of time,speed,yaw_rate and optionally tag.")]
Body = Annotated[Path | None, typer.Option("--body", help="Table of body,tag,x,y,z: each antenna on its body.")]
OutputRate = Annotated[
    float | None, typer.Option("--output-rate", metavar="HZ", help="Give fixes at this steady rate, not one a round.")
]
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="FILE", help="A model from `train`; 'prior' or 'shipped' for a built-in one."),
]
Units = Annotated[Literal["m", "cm", "mm"] | None, typer.Option("--units", help="Unit of a table's ranges [m].")]
Format = Annotated[str | None, typer.Option("--format", metavar="NAME", help="Device format, if not recognised.")]
Rate = Annotated[float | None, typer.Option("--rate", metavar="HZ", help="Rounds a second, for a log with no times.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="ID", help="Only this tag (repeat).")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seed of all random choices.")]
Workers = Annotated[int | None, typer.Option("--workers", min=1, help="Local workers [one per core].")]
Cluster = Annotated[str | None, typer.Option("--cluster", metavar="ADDRESS", help="Use this Dask scheduler instead.")]


def parse_heights(values: list[str] | None) -> float | dict[str, float] | None:
    """Read `--height 1.2` or `--height A=1.2 --height B=0.3`."""
    if not values:
        return None
    try:
        heights = {tag: float(metres) for tag, _, metres in (value.rpartition("=") for value in values)}
    except ValueError:
        raise FirstpathError("--height takes metres, such as 1.2, or TAG=1.2") from None
    if "" in heights and len(values) > 1:
        raise FirstpathError("give --height once for all tags, or as TAG=M for each")
    return heights.get("", heights)


def parse_point(text: str | None) -> tuple[float, ...] | None:
    """Read `--inside 4,2.5`."""
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise FirstpathError("--inside takes X,Y or X,Y,Z in metres, such as 4,2.5") from None


def _repeated(*names: str, metavar: str, help: str) -> Any:
    return typer.Option(*names, metavar=f"[TABLE:]{metavar}", help=help)


@dataclass(frozen=True)
class Reading:
    """How to read a command's files. A value is for the ranges, unless it starts with a table's name, as `truth:`."""

    units: Units = None
    format: Format = None
    rate: Rate = None
    columns: Annotated[
        list[str] | None,
        _repeated("--columns", metavar="OURS=THEIRS,...", help="As range_cm=dist. TABLE is anchors, truth and so on."),
    ] = None
    header: Annotated[
        list[str] | None, _repeated("--header", metavar="NAME,...", help="The columns of a table with no header.")
    ] = None
    pattern: Annotated[
        list[str] | None, _repeated("--pattern", metavar="TEXT", help="Home-made lines, as '{anchor}: {range_mm}'.")
    ] = None
    topic: Annotated[
        list[str] | None,
        _repeated("--topic", "--sheet", metavar="NAME", help="A bag's topics, as globs, or a workbook's sheet."),
    ] = None
    join: Annotated[bool, typer.Option("--join", help="The files are one recording.")] = False

    def of(self, table: str, main: str = "ranges") -> NamingOptions:
        """The keywords for one table's reader. `main` is the table that values with no table's name are for."""
        return naming_for(table, self.columns, self.header, self.pattern, self.topic, main)

    def of_ranges(self) -> dict[str, Any]:
        """The keywords for `read_ranges`."""
        return {"units": self.units, "format": self.format, "rate": self.rate, **self.of("ranges")}

    def site(self, anchors: Path | None) -> "Site | None":
        from firstpath.formats.read import read_anchors

        return None if anchors is None else read_anchors(anchors, **self.of("anchors"))

    def setup(self, site: Path | None, anchors: Path | None, body: Path | None = None, **given: Any) -> "Setup":
        """`given` are the options --height, --side, --inside and --model, as typed."""
        from firstpath.formats.read import read_bodies
        from firstpath.pipeline.setup import Setup

        given |= {"height": parse_heights(given.get("height")), "inside": parse_point(given.get("inside"))}
        return Setup.of(site, self.site(anchors), body and read_bodies(body, **self.of("body")), **given)

    def sensors(self, imu: Path | None, odometry: Path | None) -> dict[str, Any]:
        """The keywords of those names, for `locate`."""
        from firstpath.formats.read import read_imu, read_odometry

        skipped = Counter[str]()
        tables = {
            "imu": imu and read_imu(imu, skipped, **self.of("imu")),
            "odometry": odometry and read_odometry(odometry, skipped, **self.of("odometry")),
        }
        say_skipped(skipped)
        return tables

    def recordings(self, logs: Sequence[Path], **more: Any) -> "list[Recording]":
        """One for each log, or with --join one in all. `more` are further keywords of `read_ranges`."""
        from firstpath.formats.read import read_ranges

        return [read_ranges(log, **self.of_ranges() | more) for log in ([list(logs)] if self.join else logs)]

    def runs(
        self, logs: Sequence[Path], truth: Sequence[Path] | None, setup: "Setup", **sensors: Any
    ) -> "TrainingData":
        """What `train` and `tune` learn from. `sensors` are `locate`'s, for a run with no truth."""
        from firstpath.core.tracks import antenna_tracks
        from firstpath.formats.recordings import tags_of
        from firstpath.learn.data import fused_track, load_runs

        recordings, skipped = self.recordings(logs, anchors=setup.site), Counter[str]()
        tags = list(dict.fromkeys(tag for recording in recordings for tag in tags_of(recording)))
        truths = [antenna_tracks(track, tags, setup.body or {}) for track in self.truths(truth, skipped)]
        site = setup.with_anchors(recordings[0].site).site
        data = load_runs(recordings, truths, site, setup.antenna_heights(tags), setup.side, setup.inside)
        if sensors:
            if len(recordings) > 1:
                raise FirstpathError("a sensor goes with one recording: give one file of ranges, or --join")
            data = replace(data, fused=fused_track(recordings[0], site, tags, **setup.options(), **sensors))
        return replace(data, skipped=skipped + data.skipped)

    def recording(self, logs: Sequence[Path], **more: Any) -> "Recording":
        if len(logs) > 1 and not self.join:
            raise FirstpathError("give one file of ranges, or --join if these are one recording")
        return self.recordings(logs, **more)[0]

    def truths(self, paths: Sequence[Path] | None, skipped: Counter[str]) -> "list[Track]":
        from firstpath.core.types import Track
        from firstpath.formats.read import read_truth

        tracks = [read_truth(path, skipped, **self.of("truth")) for path in paths or ()]
        return [Track.concatenate(tracks)] if self.join and tracks else tracks


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the fields of `Reading` as options, in place of its parameter `reading`.

    A table that is refused is shown below the message, as far as it was understood.
    """
    shared = inspect.signature(Reading).parameters

    @wraps(command)
    def run(*arguments: Any, **given: Any) -> None:
        reading = Reading(**{name: given.pop(name) for name in shared if name in given})
        try:
            command(*arguments, **given, reading=reading)
        except FirstpathError as error:
            if not hasattr(error, "__notes__"):
                raise
            say("\n".join([f"firstpath: {printable(str(error))}", *error.__notes__]))
            raise SystemExit(1) from error

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "reading"]
    run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *shared.values()]}
    return run
