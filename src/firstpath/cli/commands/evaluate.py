from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


def command(
    fixes: Annotated[Path, typer.Argument(help="Table of time,x,y: the output of `locate`, or another tool's.")],
    truth: Annotated[Path, typer.Option("--truth", help="Table of time,x,y and optionally tag and z.")],
    ranges: Annotated[Path | None, typer.Option("--ranges", help="The ranges, for each anchor's residuals.")] = None,
    anchors: options.Anchors = None,
    align: Annotated[bool, typer.Option("--align", help="First fit the truth's frame and clock to the fixes.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, typer.Option("--report", metavar="OUT.html", help="Write a page of plots.")] = None,
    units: options.Units = None,
    format: options.Format = None,
    rate: options.Rate = None,
) -> None:
    """Score fixes against the truth: error, availability and ellipse coverage."""
    import json
    from collections import Counter
    from dataclasses import asdict

    from firstpath.cli.console import say_skipped
    from firstpath.core.files import check_output
    from firstpath.evaluate.align import fit_alignment, misalignment
    from firstpath.evaluate.metrics import evaluate
    from firstpath.evaluate.summary import describe
    from firstpath.formats.read import read_anchors, read_fixes, read_ranges, read_truth

    check_output(report, [fixes, truth, ranges, anchors])
    skipped: dict[str, Counter[str]] = {"fixes": Counter(), "truth": Counter()}
    located, track = read_fixes(fixes, skipped["fixes"]), read_truth(truth, skipped["truth"])
    measured, site = None, None
    if ranges is not None:
        recording = read_ranges(ranges, units=units, format=format, rate=rate)
        measured, site, skipped["ranges"] = recording.ranges, recording.site, recording.skipped
    site = site if anchors is None else read_anchors(anchors)
    alignment = fit_alignment(located, track) if align else None
    track = alignment.apply(track) if alignment else track
    note = f"The truth was aligned: {alignment}." if alignment else misalignment(located, track)
    notes = [note] if note else []
    if report is None:
        evaluation = evaluate(located, track, measured, site)
    else:
        from firstpath.evaluate.report import write_report

        heading = " ".join([f"{fixes.name} against {truth.name}.", *notes])
        evaluation = write_report(report, located, track, measured, site, note=heading)
    for table, reasons in skipped.items():
        say_skipped(reasons, table)
    figures = asdict(evaluation) | {"alignment": alignment and asdict(alignment), "notes": notes}
    print(
        json.dumps(figures, indent=2, default=lambda array: array.tolist()) if as_json else describe(evaluation, notes)
    )
