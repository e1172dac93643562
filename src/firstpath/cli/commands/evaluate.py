from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


def command(
    fixes: Annotated[Path, typer.Argument(help="Table of time,x,y: the output of `locate`, or another tool's.")],
    truth: Annotated[Path, typer.Option("--truth", help="Table of time,x,y and optionally tag and z.")],
    ranges: Annotated[Path | None, typer.Option("--ranges", help="The ranges, for each anchor's residuals.")] = None,
    anchors: options.Anchors = None,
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
    if report is None:
        evaluation = evaluate(located, track, measured, site)
    else:
        from firstpath.evaluate.report import write_report

        evaluation = write_report(report, located, track, measured, site, note=f"{fixes.name} against {truth.name}.")
    for table, reasons in skipped.items():
        say_skipped(reasons, table)
    print(json.dumps(asdict(evaluation), indent=2) if as_json else describe(evaluation))
