"""`firstpath convert`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


def command(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A device's log or a ranges table; - for standard input.")],
    output: Annotated[str, typer.Option("-o", "--output", help="Ranges table: .csv, .parquet or .jsonl.")] = "-",
    anchors_out: Annotated[
        Path | None, typer.Option("--anchors-out", help="Also write the anchors' coordinates that the log carries.")
    ] = None,
    format: options.Format = None,
    rate: options.Rate = None,
    units: options.Units = None,
    tag_id: Annotated[str | None, typer.Option("--tag-id", help="Name the log's one tag.")] = None,
    anchor_id: Annotated[str | None, typer.Option("--anchor-id", help="Name the log's one anchor.")] = None,
) -> None:
    """Turn a device's log into a ranges table."""
    from contextlib import ExitStack
    from dataclasses import replace

    from firstpath.cli.console import say, say_skipped
    from firstpath.core.errors import FirstpathError
    from firstpath.core.files import atomic_path, check_output
    from firstpath.core.text import listing
    from firstpath.formats.read import read_ranges
    from firstpath.formats.write import table_suffix, write_anchors, write_ranges

    for path in [output, str(anchors_out)] if anchors_out else [output]:
        table_suffix(path)
        check_output(path, [log])
    if anchors_out and anchors_out.resolve() == Path(output).resolve():
        raise FirstpathError("the ranges and the anchors need a file each")
    recording = read_ranges(log, units=units, format=format, rate=rate)
    ranges, site = recording.ranges, recording.site
    if anchors_out and site is None:
        raise FirstpathError(f"{log} does not carry its anchors' coordinates: only a DWM1001's log does")
    for kind, name, ids in (("tag", tag_id, ranges.tags), ("anchor", anchor_id, ranges.anchors)):
        if name and len(ids) > 1:
            raise FirstpathError(f"--{kind}-id names the one {kind} of a log, but {log} has {len(ids)}")
    ranges = replace(
        ranges, tags=(tag_id,) if tag_id else ranges.tags, anchors=(anchor_id,) if anchor_id else ranges.anchors
    )

    with ExitStack() as both:  # neither file appears unless both do
        if anchors_out and site:
            site = replace(site, anchors=(anchor_id,)) if anchor_id else site
            write_anchors(both.enter_context(atomic_path(anchors_out)), site)
        write_ranges(output, ranges)

    duration = ranges.time.max() - ranges.time.min()
    say(f"{len(ranges):,} ranges over {duration:,.1f} s")
    for kind, ids in ("tags", ranges.tags), ("anchors", ranges.anchors):
        say(f"{kind}: {listing(ids)}")
    say_skipped(recording.skipped)
    if site and not anchors_out:
        say("The log carries its anchors' coordinates: --anchors-out FILE writes them.")
