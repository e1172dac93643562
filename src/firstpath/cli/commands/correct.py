from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


def command(
    log: Annotated[Path, typer.Argument(metavar="RANGES", help="A ranges table or a device log; - for stdin.")],
    output: Annotated[Path, typer.Option("-o", "--output", help=".csv, .parquet or .jsonl.")] = Path("-"),
    model: options.Model = None,
    units: options.Units = None,
    format: options.Format = None,
    rate: options.Rate = None,
) -> None:
    """Add each range's predicted error and its deviation to the input's rows."""
    from firstpath.cli.console import progress_bar, say, say_skipped
    from firstpath.core.files import check_output
    from firstpath.formats.read import read_ranges
    from firstpath.formats.write import table_suffix, write_with_columns
    from firstpath.pipeline.correct import correct

    check_output(output, [log, model])
    table_suffix(output)
    recording = read_ranges(log, units=units, format=format, rate=rate)
    with progress_bar("correcting") as progress:
        columns = correct(recording, model, progress)
    write_with_columns(log, recording, columns, output)
    say_skipped(recording.skipped)
    say(f"{int((columns['error_sd'] > 0).sum()):,} of {len(recording.ranges):,} ranges have a predicted error")
