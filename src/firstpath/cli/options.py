"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from firstpath.core.errors import FirstpathError

Anchors = Annotated[Path | None, typer.Option("--anchors", help="Table of anchor,x,y and optionally z, in metres.")]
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
Model = Annotated[
    str | None,
    typer.Option("--model", metavar="FILE", help="A model from `train`; 'prior' or 'shipped' for a built-in one."),
]
Units = Annotated[Literal["m", "cm", "mm"] | None, typer.Option("--units", help="Unit of a table's ranges [m].")]
Format = Annotated[str | None, typer.Option("--format", metavar="NAME", help="Device format, if not recognised.")]
Rate = Annotated[float | None, typer.Option("--rate", metavar="HZ", help="Rounds a second, for a log with no times.")]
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
