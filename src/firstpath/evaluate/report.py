"""The report of one run: its figures, the map, the errors and each anchor's residuals."""

import numpy as np
from matplotlib.figure import Figure

from firstpath.core.files import PathLike
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Bodies, Fixes, Ranges, Site, Track
from firstpath.evaluate import summary
from firstpath.evaluate.metrics import CHI_SQUARE_95, Evaluation, evaluate
from firstpath.evaluate.page import Page
from firstpath.evaluate.pairing import true_positions
from firstpath.formats.figures import by_colour, literal, map_figure, new_figure

TIME_BINS = 500


def write_report(
    path: PathLike,
    fixes: Fixes,
    truth: Track,
    ranges: Ranges | None = None,
    site: Site | None = None,
    walls: Array | None = None,
    note: str = "",
    bodies: Bodies | None = None,
) -> Evaluation:
    """Write one self-contained HTML page, and return the figures on it. `walls` is (n, 4): x1, y1, x2, y2."""
    evaluation = evaluate(fixes, truth, ranges, site, bodies)
    errors = np.hypot(*(fixes.position - true_positions(fixes, truth))[:, :2].T)
    scored = np.isfinite(errors)
    page = Page("Positioning report")
    if note:
        page.text(note)
    header, *rows = summary.error_rows(evaluation)
    page.table(header, rows)
    page.text(" ".join(summary.remarks(evaluation)))
    page.heading("Map")
    page.figure(map_figure(fixes, truth, site, walls), "The fixes and the true path, seen from above.")
    if scored.any():
        page.heading("Horizontal error")
        page.figure(_distribution(fixes.take(scored), errors[scored]), "The share of the fixes within each error.")
        caption = "The error over time, beside the longer half-axis of the 95% ellipse that the fixes claim."
        page.figure(_over_time(fixes.take(scored), errors[scored]), caption)
    page.heading("Residuals by anchor")
    if evaluation.anchors:
        header, *rows = summary.anchor_rows(evaluation)
        caption = "Measured minus true range: the median, and the 5th to 95th percentile."
        page.figure(_residuals(evaluation, [row[0] for row in rows]), caption)
        page.table(header, rows)
    else:
        page.text("These need the ranges (--ranges) and the anchors (--anchors), with the same ids and times.")
    page.write(path)
    return evaluation


def _distribution(fixes: Fixes, errors: Array) -> Figure:
    figure = new_figure(9, 3.4)
    axes = figure.subplots()
    shares = np.linspace(0, 100, 501)
    groups = by_colour(fixes)
    for label, rows in groups:
        axes.plot(np.percentile(errors[rows], shares), shares, label=label)
    axes.set(xlabel="error (m)", ylabel="fixes (%)", ylim=(0, 100), xlim=(0, 1.2 * np.percentile(errors, 99) + 1e-3))
    axes.grid(alpha=0.3)
    if len(groups) > 1:
        axes.legend(frameon=False, loc="lower right")
    return figure


def _over_time(fixes: Fixes, errors: Array) -> Figure:
    figure = new_figure(9, 3.4)
    axes = figure.subplots()
    time = fixes.time - fixes.time.min()
    xx, xy, yy = fixes.covariance[:, :3].T
    claimed = np.sqrt(CHI_SQUARE_95 * np.maximum((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy), 0))
    bins = [rows for _, rows in group_rows((time / (time.max() or 1) * TIME_BINS).astype(int))]
    middle, mean, bound = ([values[rows].mean() for rows in bins] for values in (time, errors, claimed))
    marker = "o" if len(bins) < 20 else ""
    if len(bins) < len(time):
        axes.fill_between(middle, [errors[rows].max() for rows in bins], alpha=0.25, linewidth=0, label="largest error")
    axes.plot(middle, mean, linewidth=1, marker=marker, label="mean error")
    if np.isfinite(bound).any():
        axes.plot(middle, bound, linewidth=1, marker=marker, color="darkorange", label="95% ellipse")
    top = 1.1 * max(errors.max(), np.percentile(np.nan_to_num(bound), 90)) + 1e-3
    axes.set(xlabel="seconds since the first scored fix", ylabel="error (m)", ylim=(0, top))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _residuals(evaluation: Evaluation, names: list[str]) -> Figure:
    figure = new_figure(9, 3.4)
    axes = figure.subplots()
    low, median, high = np.array(
        [(one.p5, one.median, one.p95) for one in map(evaluation.anchors.__getitem__, names)]
    ).T
    axes.axhline(0, color="0.4", linewidth=0.8)
    axes.errorbar(np.arange(len(names)), median, [median - low, high - median], fmt="o", capsize=4)
    crowded = sum(map(len, names)) > 60
    axes.set_xticks(np.arange(len(names)), list(map(literal, names)), rotation=90 if crowded else 0)
    axes.set(xlabel="anchor", ylabel="residual (m)")
    axes.grid(alpha=0.3, axis="y")
    return figure
