"""The study's page and figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from firstpath.core.types import Array, Ranges
from firstpath.formats.figures import new_figure
from firstpath.models.noise.cir import taps_from_first_path
from firstpath.papers.cir.datasets import Dataset
from firstpath.papers.cir.draws import ANCHOR_COUNTS
from firstpath.papers.cir.protocols import SHUFFLED, UNSEEN
from firstpath.papers.report import Report

Results = Mapping[str, Any]
Scatter = Mapping[str, Mapping[str, Array]]  # by protocol and solver
_PROTOCOLS = (SHUFFLED, UNSEEN)
_TAGS_LISTED = 20


def write_report(folder: Path, results: Results, datasets: Sequence[Dataset], scatters: Sequence[Scatter]) -> None:
    """Write report.html, and its figures beside it."""
    note = (
        f"Gao, Zeng, Wang and Su (2020), with seed {results['seed']}. Errors are means, in m. With shuffled packets,"
        " the test packets come from the links that trained the network. With unseen links, five splits between them"
        " test every link once. cir-lstm runs along the taps, cir-lstm-packets across a link's packets, and"
        " diagnostics-lstm reads powers where there are no CIRs. On recordings our own cir-range-lstm joins them:"
        " it reads the ranges too. The default is firstpath's tracker, on each draw as a single round."
    )
    page = Report(folder, "From the CIR to ranging error, then weighted least squares", note, results)
    published = results["published"]
    page.heading("The paper's tables")
    page.text("Table 2, the error of the predicted range error:")
    page.table(["Tag", *published["range_error"]], [("Error", *published["range_error"].values())])
    _position_tables(page, "tag 4", published["position_error"])
    for number, (data, dataset, scatter) in enumerate(zip(results["data"], datasets, scatters, strict=True), 1):
        page.heading(f"{data['name']}: {data['packets']:,} packets on {data['links']} links")
        if dataset.ranges.cir is not None:
            page.plot(f"{number}-cirs", _cirs(dataset), "The packet with the median error on each kind of link.")
        page.plot(f"{number}-training", _curves(data), "Training loss and validation error, for every split.")
        for protocol in _PROTOCOLS:
            page.heading(f"{data['name']}, {protocol}")
            if results["size"]["seeds"] > 1:
                _seed_tables(page, data[protocol]["over_seeds"], results["size"]["seeds"])
            _protocol_tables(page, data[protocol])
        page.heading(f"{data['name']}, positions")
        if not all(scatter.values()):
            page.text("There are no position tables: they need a standing tag with eight or more known anchors.")
            continue
        page.plot(f"{number}-fixes", _scatter(scatter), f"Fixes around the truth, with {ANCHOR_COUNTS[0]} anchors.")
        page.plot(f"{number}-anchors", _by_anchors(data), "Position error by the number of anchors, over all tags.")
    page.finish()


def _seed_tables(page: Report, summary: Results, seeds: int) -> None:
    def shown(spread: Mapping[str, float], form: str = ".3f") -> str:
        return f"{spread['mean']:{form}} ± {spread['sd']:{form}}"

    page.text(
        f"Mean and standard deviation over {seeds} seeds. The tables after these, and all plots, are of the first."
    )
    page.table(["Predictor", "Error"], [(name, shown(error)) for name, error in summary["range_error"].items()])
    if positions := summary["position_error"]:
        rows = [
            (name, *map(shown, row.values()), shown(summary["gain"][name], ".0%")) for name, row in positions.items()
        ]
        page.table(["Solver", *map(str, ANCHOR_COUNTS), "Gain on LS"], rows)


def _protocol_tables(page: Report, figures: Results) -> None:
    errors = figures["range_error"]
    tags = list(errors["one constant"]["tags"])[:_TAGS_LISTED]
    rows = [(tag, *(error["tags"][tag] for error in errors.values())) for tag in tags]
    page.text(f"Table 2, the error of the predicted range error, with {figures['held_out']} held out:")
    page.table(["Tag", *errors], [("All tags", *(error["all"] for error in errors.values())), *rows])
    if positions := figures["position_error"]:
        tag = list(positions["ls"][str(ANCHOR_COUNTS[0])]["tags"])[-1]
        overall = {name: [error["all"] for error in row.values()] for name, row in positions.items()}
        _position_tables(page, "all tags", overall)
        last = {name: [error["tags"][tag] for error in row.values()] for name, row in positions.items()}
        _position_tables(page, f"tag {tag}", last)


def _position_tables(page: Report, whose: str, errors: Mapping[str, Sequence[float]]) -> None:
    """Tables 3 and 4 side by side."""
    page.text(f"Tables 3 and 4 for {whose}: position error by the number of anchors, then what is gained on LS:")
    rows = [(name, *row, *np.subtract(errors["ls"], row)) for name, row in errors.items()]
    page.table(["Solver", *map(str, ANCHOR_COUNTS), *(f"gain, {count}" for count in ANCHOR_COUNTS)], rows)


def _cirs(dataset: Dataset) -> Figure:
    figure = new_figure(9, 3)
    ranges: Ranges = dataset.ranges
    assert ranges.cir is not None
    assert ranges.first_path is not None
    kinds = {"any link": np.isfinite(ranges.first_path)}
    if ranges.nlos is not None:
        kinds = {"LOS": kinds["any link"] & (ranges.nlos == 0), "NLOS": kinds["any link"] & (ranges.nlos > 0)}
    kinds = {name: mask for name, mask in kinds.items() if mask.any()} or {"any link": np.isfinite(ranges.first_path)}
    for axes, (name, mask) in zip(figure.subplots(1, len(kinds), squeeze=False)[0], kinds.items(), strict=True):
        row = np.flatnonzero(mask)[np.argsort(dataset.error[mask])[[mask.sum() // 2]]]
        axes.plot(taps_from_first_path(ranges.cir[row], ranges.first_path[row])[0], linewidth=0.8)
        title = f"{name}: error {dataset.error[row][0]:+.2f} m"
        axes.set(title=title, xlabel="taps after the first path", ylabel="magnitude")
    return figure


def _curves(data: Results) -> Figure:
    figure = new_figure(9, 5)
    grid = figure.subplots(2, 2, sharex="col", sharey="row")
    for (loss, error), protocol in zip(grid.T, _PROTOCOLS, strict=True):
        for colour, (name, histories) in enumerate(data[protocol]["training"].items()):
            for split, history in enumerate(histories):
                epochs, style = np.arange(len(history["loss"])) + 1, {"color": f"C{colour}", "linewidth": 0.9}
                loss.plot(epochs, history["loss"], label=None if split else name, **style)
                error.plot(epochs, history["held_out_error"], **style)
        loss.set(title=protocol)
        error.set(xlabel="epoch")
        error.locator_params(axis="x", integer=True)
    grid[0, 0].set(ylabel="training loss", ylim=0)
    grid[1, 0].set(ylabel="validation error (m)", ylim=0)
    grid[0, 0].legend()
    return figure


def _scatter(scatter: Scatter) -> Figure:
    figure = new_figure(9, 6.2)
    reach = np.nanquantile(np.abs(scatter[UNSEEN]["ls"]), 0.97) + 1e-3
    grid = figure.subplots(2, 3, sharex=True, sharey=True)
    for row, (protocol, solvers) in zip(grid, scatter.items(), strict=True):
        for axes, (name, misses) in zip(row, solvers.items(), strict=True):
            axes.plot(*misses.T, ".", markersize=2.5, alpha=0.6)
            axes.plot(0, 0, "+", color="black")
            axes.set(title=name, xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        row[0].set(ylabel=f"{protocol}\ny error (m)")
    grid[1, 1].set(xlabel="x error (m)")
    return figure


def _by_anchors(data: Results) -> Figure:
    figure = new_figure(9, 3.6)
    for axes, protocol in zip(figure.subplots(1, 2, sharey=True), _PROTOCOLS, strict=True):
        for name, row in data[protocol]["position_error"].items():
            axes.plot(list(row), [error["all"] for error in row.values()], marker="o", label=name)
        axes.set(title=protocol, xlabel="anchors", ylabel="mean error (m)")
    axes.set(ylim=0)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    return figure
