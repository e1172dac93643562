from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="RANGES...", help="Walks, ranges between anchors, or both.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The anchors file to write.")] = Path("-"),
    anchors: Annotated[
        Path | None, typer.Option("--anchors", help="What is known: rough x,y and measured z. Cells may be blank.")
    ] = None,
    site_file: options.SiteFile = None,
    height: options.Heights = None,
    side: options.Side = None,
    within: Annotated[float, typer.Option(metavar="M", help="Typical error of the rough coordinates.")] = 0.5,
    fixed: Annotated[list[str] | None, typer.Option(metavar="ID", help="An anchor that is exact (repeat).")] = None,
    rough_heights: Annotated[bool, typer.Option("--rough-heights", help="The given z are guesses too.")] = False,
    *,
    reading: options.Reading,
) -> None:
    """Find the anchors' coordinates from ranges between them or from a walk."""
    from dataclasses import replace

    from firstpath.cli.console import say
    from firstpath.core.files import check_output
    from firstpath.deploy.survey import UNTIMED_RATE, survey
    from firstpath.formats.read import read_partial_anchors
    from firstpath.formats.write import table_suffix, write_anchors

    setup = reading.setup(site_file, None, height=height, side=side)
    check_output(output, [*logs, anchors, *setup.inputs])
    table_suffix(output)
    listed = anchors or setup.site
    ids, rough = read_partial_anchors(listed, **reading.of("anchors")) if listed else ((), None)
    known = None if rough is None else {"anchor": ids} | dict(zip("xyz", rough.T, strict=True))
    recordings = reading.recordings(logs, anchors=ids, rate=reading.rate or UNTIMED_RATE)
    heights = setup.antenna_heights({tag for recording in recordings for tag in recording.ranges.tags})
    if setup.file and setup.file.floors and isinstance(heights, dict) and not height:  # a survey's are z
        level, *others = (floor.level for floor in setup.file.floors)
        heights = None if others else {tag: level + metres for tag, metres in heights.items()}
    result = survey(
        recordings,
        known,
        height=heights,
        side=setup.side,
        within=within,
        fixed=fixed or (),
        rough_heights=rough_heights,
    )
    site = replace(result.site, positions=result.site.positions.round(6) + 0.0)  # without negative zeros
    write_anchors(output, site, {name: column.round(3) for name, column in result.deviation_columns().items()})
    say(str(result))
