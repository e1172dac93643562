"""An evaluation as rows of text, for the terminal and for the report."""

from collections.abc import Sequence
from dataclasses import astuple

from firstpath.core.text import listing, printable
from firstpath.evaluate.metrics import Evaluation, Score, Statistics

MAX_ROWS = 50  # tags or anchors listed; JSON has them all

Rows = list[list[str]]  # the first is the header


def _figures(values: Statistics | None) -> list[str]:
    return ["-"] * 5 if values is None else [f"{value:.3f}" for value in astuple(values)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _row(name: str, score: Score) -> list[str]:
    shares = [_percent(score.availability), _percent(score.coverage)]
    return [name, f"{score.fixes:,}", *_figures(score.horizontal), *shares]


def error_rows(evaluation: Evaluation) -> Rows:
    overall = evaluation.overall
    rows = [["error (m)", "fixes", "mean", "RMSE", "median", "95th", "max", "available", "in 95% ellipse"]]
    rows.append(_row("horizontal", overall))
    if len(evaluation.tags) > 1:
        rows += [_row(f"tag {tag}", score) for tag, score in list(evaluation.tags.items())[:MAX_ROWS]]
    others = [
        ("vertical", overall.vertical, ""),
        ("step over 1 s", overall.relative, ""),
        ("heading (deg)", overall.heading, _percent(overall.heading_coverage)),
        ("turn over 1 s (deg)", overall.relative_heading, ""),
    ]
    rows += [[name, "", *_figures(values), "", covered] for name, values, covered in others if values]
    return rows


def anchor_rows(evaluation: Evaluation) -> Rows:
    """Of a large site, the anchors whose ranges are furthest off."""
    anchors = list(evaluation.anchors.items())
    if len(anchors) > MAX_ROWS:
        anchors = sorted(anchors, key=lambda item: -abs(item[1].median))[:MAX_ROWS]
    return [["anchor", "ranges", "median (m)", "deviation", "5th", "95th"]] + [
        [name, f"{one.ranges:,}", f"{one.median:+.3f}", f"{one.deviation:.3f}", f"{one.p5:+.3f}", f"{one.p95:+.3f}"]
        for name, one in anchors
    ]


def remarks(evaluation: Evaluation) -> list[str]:
    lines = ["Status: " + ", ".join(f"{count:,} {name}" for name, count in evaluation.statuses.items() if count) + "."]
    if evaluation.without_truth:
        lines.append(f"Not scored: {evaluation.without_truth:,} of the fixes, which the truth does not cover.")
    if evaluation.without_fixes:
        lines.append(f"Tags with truth but no fixes: {listing(evaluation.without_fixes)}.")
    if len(evaluation.tags) > MAX_ROWS:
        lines.append(f"Listed: the first {MAX_ROWS} of {len(evaluation.tags):,} tags.")
    if len(evaluation.anchors) > MAX_ROWS:
        lines.append(f"Listed: the {MAX_ROWS} of {len(evaluation.anchors):,} anchors with the largest median error.")
    return lines


def _aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows)
    return "\n".join(map(printable, lines))


def describe(evaluation: Evaluation, notes: Sequence[str] = ()) -> str:
    parts = [_aligned(error_rows(evaluation)), "\n".join(map(printable, [*remarks(evaluation), *notes]))]
    if evaluation.anchors:
        parts.append("Measured minus true range:\n" + _aligned(anchor_rows(evaluation)))
    return "\n\n".join(parts)
