"""The pictures of docs/simulation.md: `python -m benchmarks.simulator_figures docs/images`."""

import sys
from pathlib import Path

import numpy as np

from firstpath.core.tracks import group_rows
from firstpath.formats.figures import new_figure
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario
from firstpath.simulate.waveform import PAPER_RADIO, PulseRadio, correlator_output, measure_distances, pulse


def plot_scenarios():
    figure = new_figure(12, 5.6)
    names = ("hall", "office", "warehouse", "factory", "floors", "robots")
    for panel, name in zip(figure.subplots(2, 3).ravel(), names, strict=True):
        run = simulate(name)
        for zone in load_scenario(name).zones:
            panel.fill(*np.transpose(zone.points), color="#fbbc04", alpha=0.15, lw=0)
        panel.plot(run.walls[:, ::2].T, run.walls[:, 1::2].T, color="#222222", lw=1.2)
        for _, rows in group_rows(run.truth.tag):
            panel.plot(*run.truth.position[rows, :2].T, lw=1, marker="o", ms=4, markevery=[0])
        panel.plot(*run.site.positions[:, :2].T, "^", color="#c5221f")
        panel.set(title=name + " (both, from above)" * bool(run.site.floors), aspect="equal", xlabel="m")
    return figure


def plot_pulse_radio():
    figure = new_figure(12, 3.1)
    shape, output, errors = figure.subplots(1, 3)
    rng = np.random.default_rng(2)
    shape.plot(*pulse())
    shape.set(title="The pulse", xlabel="ns")
    output.plot(*correlator_output(15.0, rng), lw=0.8)
    output.axhline(PAPER_RADIO.threshold, color="#222222", ls="--", lw=0.8)
    output.set(title="The correlator at 15 m, and the threshold", xlabel="ns")
    distances = rng.uniform(3, 25, 10_000)
    for channel in ("cm7", "cm7-listing"):
        errors.ecdf(measure_distances(distances, rng, PulseRadio(channel=channel)) - distances, label=channel)
    errors.set(title="Share of ranges, by error", xlabel="m", xlim=(-0.15, 0.4))
    errors.legend()
    return figure


if __name__ == "__main__":
    plot_scenarios().savefig(Path(sys.argv[1], "scenarios.png"), dpi=90)
    plot_pulse_radio().savefig(Path(sys.argv[1], "pulse-radio.png"), dpi=90)
