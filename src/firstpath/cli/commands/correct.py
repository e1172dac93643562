from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[
        list[Path], typer.Argument(metavar="RANGES...", help="A ranges table or a device log; - for stdin.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help=".csv, .parquet or .jsonl.")] = Path("-"),
    model: options.Model = None,
    anchors: options.Anchors = None,
    site: options.SiteFile = None,
    *,
    reading: options.Reading,
) -> None:
    """Add each range's predicted error and its deviation to the input's rows."""
    from firstpath.cli.console import progress_bar, say, say_skipped
    from firstpath.core.errors import FirstpathError
    from firstpath.core.files import check_output
    from firstpath.formats.write import table_suffix, write_with_columns
    from firstpath.pipeline.correct import correct

    setup = reading.setup(site, anchors, model=model)
    check_output(output, [*logs, anchors, *setup.inputs])
    table_suffix(output)
    recording = reading.recording(logs, anchors=setup.site)
    if recording.arrivals is not None or recording.ranges.reference is not None:
        raise FirstpathError("`correct` takes ranges, not differences of distance or raw arrivals")
    with progress_bar("correcting") as progress:
        columns = correct(recording, setup.model, progress)
    write_with_columns(logs[0], recording, columns, output, **reading.of("ranges"))
    say_skipped(recording.skipped)
    say(f"{int((columns['error_sd'] > 0).sum()):,} of {len(recording.ranges):,} ranges have a predicted error")
