"""The study's page and figures."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firstpath.core.types import Array, Site
from firstpath.formats.figures import draw_floor, new_figure
from firstpath.papers.architectures.recipes import POSITION_RECIPES
from firstpath.papers.report import Report
from firstpath.papers.trajectory.scene import RECTANGLE, UNSEEN_PATH
from firstpath.simulate.waveform import PAPER_RADIO, correlator_output, pulse

Results = Mapping[str, Any]
_DRAWN = {"llse": "0.7", "lstm": "tab:red", "geometric-lstm": "tab:blue", "default": "tab:green"}


def write_report(folder: Path, results: Results, site: Site, tracks: Mapping[str, Mapping[str, Array]]) -> None:
    """Write report.html, and its figures beside it."""
    size = results["size"]
    note = (
        f"Poulose and Han (2020), simulated with seed {results['seed']}: {size['samples']} samples, networks trained"
        f" for {results['recipe']['epochs']} epochs and sweeps for {size['sweep_epochs']}. Errors are mean horizontal"
        " distances in metres, and times are CPU seconds on one thread. geometric-lstm is our own design,"
        " and the default is firstpath's tracker. Only the smoothed rows use later ranges. Routes remember the"
        " training laps, which the test split retraces."
    )
    page = Report(folder, "From ranges to position with an LSTM", note, results)
    page.heading("The radio")
    page.plot(
        "radio", _radio(results["seed"], site), "The pulse, and the correlator's output from anchor A1 at (0, 2)."
    )
    _methods(page, results)
    page.plot("tracks", _tracks(site, tracks), "Fixes on the test split, and on a path that no network has seen.")
    networks = {name: figures for name, figures in results["methods"].items() if figures.get("loss")}
    page.plot("training", _curves(networks, "network"), "Each network's curves. Trilaterated labels score their own.")
    for name, methods in results["real"].items():
        page.heading(f"Real runs, {name}")
        rows = [(method, run["error"], run["share_ok"], run.get("cpu_seconds")) for method, run in methods.items()]
        page.table(["Method", "Error", "Share marked ok", "Training time"], rows)
    page.heading("The number of anchors")
    counts = list(results["anchors"]["lstm"])
    page.table(["Method", *counts], [(name, *errors.values()) for name, errors in results["anchors"].items()])
    page.plot("anchors", _anchors(results["anchors"]), "Error on the test split by the number of anchors.")
    for name, runs in results["sweeps"].items():
        page.heading(f"Sweep: {name}")
        rows = [(value, run["error"], run["cpu_seconds"]) for value, run in runs.items()]
        page.table([name.capitalize(), "Error over the last third of the epochs", "Training time"], rows)
        page.plot(f"sweep-{name.replace(' ', '-')}", _curves(runs, name), f"Curves by {name}, all else as in table 2.")
    page.finish()


def _methods(page: Report, results: Results) -> None:
    published = results["published"]
    page.heading("The methods, with three anchors")
    page.table(
        ["Method", "Error", "Paper", "Unseen path", "Marked ok there", "Training time", "Paper", "Test time", "Paper"],
        [
            (
                name,
                figures["error"],
                published["error"].get(name),
                figures["unseen_path_error"],
                figures["unseen_path_share_ok"],
                figures.get("cpu_seconds"),
                published["training_seconds"].get(name),
                figures["test_seconds"],
                published["test_seconds"].get(name),
            )
            for name, figures in results["methods"].items()
        ],
    )


def _radio(seed: int, site: Site) -> Figure:
    figure = new_figure(9, 3)
    left, right = figure.subplots(1, 2, width_ratios=[1, 2])
    left.plot(*pulse(), marker=".")
    left.set(xlabel="time (ns)", ylabel="amplitude")
    distance = float(np.linalg.norm(site.positions[0, :2] - RECTANGLE[0]))
    right.plot(*correlator_output(distance, np.random.default_rng(seed)), linewidth=0.7)
    right.axhline(PAPER_RADIO.threshold, color="tab:red", linewidth=0.8, label="threshold")
    right.axvline(distance / PAPER_RADIO.light_speed, color="black", linestyle=":", label="true arrival")
    right.set(xlabel="time (ns)", ylabel="correlator output")
    right.legend()
    return figure


def _tracks(site: Site, tracks: Mapping[str, Mapping[str, Array]]) -> Figure:
    figure = new_figure(9, 4.9)
    for axes, (title, fixes), path in zip(figure.subplots(1, 2), tracks.items(), (RECTANGLE, UNSEEN_PATH), strict=True):
        for name, colour in _DRAWN.items():
            axes.plot(*fixes[name].T, ".", color=colour, markersize=3, label=name)
        axes.fill(*path.T, fill=False, edgecolor="black", linewidth=0.5, zorder=3, label="truth")
        draw_floor(axes, site)
        axes.set(title=title, xlim=(-2, 20), ylim=(-1, 20))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5, markerscale=3)
    return figure


def _curves(runs: Results, title: str) -> Figure:
    figure = new_figure(9, 3.4)
    loss, error = figure.subplots(1, 2)
    for name, run in runs.items():
        epochs = np.arange(len(run["loss"])) + 1
        loss.plot(epochs, run["loss"], label=name, linewidth=1)
        error.plot(epochs, run["held_out_error"], linewidth=1)
    loss.set(xlabel="epoch", ylabel="training loss", yscale="log")
    error.set(xlabel="epoch", ylabel="test error (m)")
    _plain_log(error)
    for axes in loss, error:
        axes.locator_params(axis="x", integer=True)
    figure.legend(title=title, loc="outside right upper")
    return figure


def _anchors(errors: Results) -> Figure:
    figure = new_figure(8, 4)
    axes = figure.subplots()
    for name, by_count in errors.items():
        style = (
            "s--" if "default" in name else "o-" if name in POSITION_RECIPES else "^:"
        )  # there are more methods than colours
        axes.plot(list(by_count), list(by_count.values()), style, label=name)
    axes.set(xlabel="anchors", ylabel="mean error (m)")
    _plain_log(axes)
    figure.legend(loc="outside right upper")
    return figure


def _plain_log(axes: Axes) -> None:
    axes.set_yscale("log", subs=[2, 5])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")
