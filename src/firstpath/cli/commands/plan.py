import re
from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options
from firstpath.core.errors import FirstpathError

_PICTURE = Path("firstpath-plan.png")  # not plan.png, which is what people call their floor plan


@options.reads
def command(
    anchors: options.Anchors = None,
    area: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y...", help="Two opposite corners, or all; or a size, such as 20x12.")
    ] = None,
    scenario: Annotated[
        str | None,
        typer.Option(
            "--site", "--scenario", metavar="FILE", help="A site file or scenario: anchors, walls and floors."
        ),
    ] = None,
    floor: Annotated[str | None, typer.Option(metavar="ID", help="One floor [each in turn, with a map each].")] = None,
    tdoa: Annotated[bool | None, typer.Option("--tdoa/--ranging", help="How tags are located [the site's].")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The map: .png, .svg or .pdf.")] = _PICTURE,
    height: Annotated[float, typer.Option(metavar="M", help="The tags' height.")] = 1.2,
    accuracy: Annotated[float, typer.Option(metavar="M", help="The wanted horizontal RMS error.")] = 0.3,
    noise: Annotated[float, typer.Option(metavar="M", help="A range's deviation in line of sight.")] = 0.1,
    reach: Annotated[float | None, typer.Option(metavar="M", help="The longest range [50, or the scenario's].")] = None,
    suggest: Annotated[int, typer.Option(metavar="N", min=0, help="Propose N more anchors a floor, on the walls.")] = 0,
    mount_height: Annotated[float | None, typer.Option(metavar="M", help="Their height [2.5].")] = None,
    in_3d: Annotated[bool, typer.Option("--3d", help="Propose them for tags of unknown height, some low.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write all anchors, with the proposed.")] = None,
    *,
    reading: options.Reading,
) -> None:
    """Map the error to expect from a layout of anchors, and propose more."""
    from firstpath.core.files import check_output
    from firstpath.deploy.picture import picture_kind, write_picture
    from firstpath.deploy.plan import floors_of, plan
    from firstpath.formats.write import table_suffix, write_anchors

    picture_kind(output)
    table_suffix(save or "-")
    floors: list[str | None] = [*(() if floor or scenario is None else floors_of(scenario))] or [floor]
    pictures = [output] if len(floors) == 1 else [_picture_of(output, name or "") for name in floors]
    if len(set(pictures)) < len(pictures):
        raise FirstpathError("two floors' maps would have the same name: plan one at a time, with --floor")
    for path in (*pictures, save):
        check_output(path, [anchors, scenario])
    site = reading.site(anchors)
    for name, picture in zip(floors, pictures, strict=True):
        result = plan(
            site,
            area=None if area is None else _corners(area),
            scenario=scenario,
            floor=name,
            tdoa=tdoa,
            height=height,
            noise=noise,
            reach=reach,
            wanted=accuracy,
            suggest=suggest,
            mount_height=mount_height,
            in_3d=in_3d,
        )
        site = result.site  # the next floor counts on what was proposed for this one
        write_picture(picture, result)
        typer.echo(f"{result}\nthe map is in {picture}", err=str(save) == "-")
    if save is not None:
        write_anchors(save, result.site)


def _picture_of(output: Path, floor: str) -> Path:
    return output.with_stem(f"{output.stem}-" + re.sub(r"[^-\w]", "_", floor))


def _corners(area: str) -> list[float]:
    try:
        if "x" in area.lower():
            width, depth = area.lower().replace(",", ".").split("x")
            return [0.0, 0.0, float(width), float(depth)]
        return [float(number) for number in re.split(r"[\s,;]+", area.strip())]
    except ValueError:
        raise FirstpathError("--area takes corners in metres, such as 0,0,20,12, or a size, such as 20x12") from None
