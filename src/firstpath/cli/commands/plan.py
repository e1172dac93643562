from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options

_PICTURE = Path("firstpath-plan.png")  # not plan.png, which is what people call their floor plan


def command(
    anchors: options.Anchors = None,
    area: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y...", help="Two opposite corners, or all; or a size, such as 20x12.")
    ] = None,
    scenario: Annotated[str | None, typer.Option(metavar="FILE", help="A scenario's walls and anchors.")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="The map: .png, .svg or .pdf.")] = _PICTURE,
    height: Annotated[float, typer.Option(metavar="M", help="The tags' height.")] = 1.2,
    accuracy: Annotated[float, typer.Option(metavar="M", help="The wanted horizontal RMS error.")] = 0.3,
    noise: Annotated[float, typer.Option(metavar="M", help="A range's deviation in line of sight.")] = 0.1,
    reach: Annotated[float | None, typer.Option(metavar="M", help="The longest range [50, or the scenario's].")] = None,
    suggest: Annotated[int, typer.Option(metavar="N", min=0, help="Propose N more anchors, on the walls.")] = 0,
    mount_height: Annotated[float | None, typer.Option(metavar="M", help="Their height [2.5].")] = None,
    in_3d: Annotated[bool, typer.Option("--3d", help="Propose them for tags of unknown height, some low.")] = False,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write all anchors, with the proposed.")] = None,
) -> None:
    """Map the error to expect from a layout of anchors, and propose more."""
    from firstpath.core.files import check_output
    from firstpath.deploy.picture import picture_kind, write_picture
    from firstpath.deploy.plan import plan
    from firstpath.formats.write import table_suffix, write_anchors

    for path in (output, save):
        check_output(path, [anchors, scenario])
    picture_kind(output)
    table_suffix(save or "-")
    result = plan(
        anchors,
        area=None if area is None else _corners(area),
        scenario=scenario,
        height=height,
        noise=noise,
        reach=reach,
        wanted=accuracy,
        suggest=suggest,
        mount_height=mount_height,
        in_3d=in_3d,
    )
    write_picture(output, result)
    if save is not None:
        write_anchors(save, result.site)
    typer.echo(f"{result}\nthe map is in {output}", err=str(save) == "-")


def _corners(area: str) -> list[float]:
    import re

    from firstpath.core.errors import FirstpathError

    try:
        if "x" in area.lower():
            width, depth = area.lower().replace(",", ".").split("x")
            return [0.0, 0.0, float(width), float(depth)]
        return [float(number) for number in re.split(r"[\s,;]+", area.strip())]
    except ValueError:
        raise FirstpathError("--area takes corners in metres, such as 0,0,20,12, or a size, such as 20x12") from None
