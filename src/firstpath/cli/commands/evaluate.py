from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    fixes: Annotated[Path, typer.Argument(help="The output of `locate`, or another tool's table of time,x,y.")],
    truth: Annotated[Path, typer.Option("--truth", help="Table of time,x,y and optionally tag, z, yaw; or a bag.")],
    ranges: Annotated[
        list[Path] | None, typer.Option("--ranges", help="The ranges, for each anchor's residuals.")
    ] = None,
    anchors: options.Anchors = None,
    site_file: options.SiteFile = None,
    align: Annotated[bool, typer.Option("--align", help="First fit the truth's frame and clock to the fixes.")] = False,
    tag: options.Tags = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    report: Annotated[Path | None, typer.Option("--report", metavar="OUT.html", help="Write a page of plots.")] = None,
    *,
    reading: options.Reading,
) -> None:
    """Score fixes against the truth: error, availability and ellipse coverage."""
    import json
    from collections import Counter
    from dataclasses import asdict

    from firstpath.cli.console import say_skipped
    from firstpath.core.errors import FirstpathError
    from firstpath.core.files import check_output
    from firstpath.evaluate.align import fit_alignment, misalignment
    from firstpath.evaluate.metrics import evaluate
    from firstpath.evaluate.summary import describe
    from firstpath.formats.read import read_fixes, read_truth
    from firstpath.formats.recordings import check_tags, of_tags

    setup = reading.setup(site_file, anchors)
    check_output(report, [fixes, truth, anchors, *setup.inputs, *(ranges or [])])
    skipped: dict[str, Counter[str]] = {"fixes": Counter(), "truth": Counter()}
    located = read_fixes(fixes, skipped["fixes"], **reading.of("fixes", main="ranges" if ranges else "fixes"))
    track, site, measured = read_truth(truth, skipped["truth"], **reading.of("truth")), setup.site, None
    if ranges:
        recording = reading.recording(ranges, anchors=site)
        if not len(recording.ranges):
            raise FirstpathError("--ranges takes ranges or differences of distance: raw arrivals have no residuals")
        measured, site, skipped["ranges"] = recording.ranges, site or recording.site, recording.skipped
    if tag:
        tags = check_tags(tag, list(dict.fromkeys(located.tags + track.tags)))
        located, track = of_tags(located, tags), of_tags(track, tags)
        measured = measured if measured is None or set(tags).isdisjoint(measured.tags) else of_tags(measured, tags)
    alignment = fit_alignment(located, track) if align else None
    track = alignment.apply(track) if alignment else track
    note = f"The truth was aligned: {alignment}." if alignment else misalignment(located, track)
    notes = [note] if note else []
    if report is None:
        evaluation = evaluate(located, track, measured, site, setup.body)
    else:
        from firstpath.evaluate.report import write_report

        heading = " ".join([f"{fixes.name} against {truth.name}.", *notes])
        evaluation = write_report(report, located, track, measured, site, note=heading, bodies=setup.body)
    for table, reasons in skipped.items():
        say_skipped(reasons, table)
    figures = asdict(evaluation) | {"alignment": alignment and asdict(alignment), "notes": notes}
    print(
        json.dumps(figures, indent=2, default=lambda array: array.tolist()) if as_json else describe(evaluation, notes)
    )
