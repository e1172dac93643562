"""Simulated beside real, for docs/simulation.md: `python -m benchmarks.realism $FIRSTPATH_DATA docs/images`.

Each recording stands beside a pool of random sites of its kind. No site is fitted to a recording.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from firstpath.core.tracks import group_rows, positions_at
from firstpath.core.types import Ranges, index_ids
from firstpath.formats.figures import new_figure
from firstpath.formats.read import read_anchors, read_ranges, read_truth
from firstpath.simulate.random_sites import random_scenario
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario

SITES = 40
COLOURS = {"real": "#222222", "simulated": "#e8710a"}


@dataclass(frozen=True)
class Pair:
    name: str
    run: str
    kind: str  # of random site
    rate: float  # Hz
    rounds: int
    tags: dict


STILL = {"id": "T", "motion": "still", "height": 1.5, "count": 3}
PAIRS = (
    Pair("kolakowski-flat", "static.ranges.parquet", "flat", 1, 20, STILL),
    Pair("ghent-industrial", "static.ranges.csv", "warehouse", 10, 20, STILL),
    Pair(
        "inrol-env1",
        "selfcal.ranges.csv",
        "room",
        25,
        1000,
        {"id": "T", "motion": "drone", "speed": 0.6, "shadow": 10, "pause": 2},
    ),
)


def real(folder, pair):
    ranges = read_ranges(folder / pair.name / pair.run).ranges
    if ranges.true_range is None:
        site = read_anchors(folder / pair.name / "anchors.csv")
        truth = read_truth(folder / pair.name / pair.run.replace("ranges", "truth"))
        anchors = site.positions[index_ids(ranges.anchors, site.anchors)[ranges.anchor]]
        offsets = positions_at(truth, ranges.time, ranges.tag, ranges.tags) - anchors
        ranges = replace(ranges, true_range=np.linalg.norm(offsets, axis=1))
    return centred(ranges.take(np.isfinite(ranges.true_range)))


def simulated(pair):
    parts = []
    for seed in range(SITES):
        scenario = random_scenario(np.random.default_rng(seed), kind=pair.kind, anchors=8)
        # The recordings are raw ranges at a known rate, so those settings are not left to chance.
        radio = dict(scenario.radio) | {"rate": pair.rate, "smoothing": 0, "repeats": 0, "offset": 0}
        scenario = load_scenario(scenario, radio=radio, tags=[pair.tags], duration=pair.rounds / pair.rate)
        ranges = simulate(scenario, seed, cir=pair.kind == "flat").ranges
        parts.append(replace(ranges, tags=tuple(f"{seed}-{tag}" for tag in ranges.tags)))
    ranges = Ranges.concatenate(parts)
    return centred(ranges if pair.tags is STILL else replace(ranges, nlos=None))


def centred(ranges):
    """Take out the common offset: the median error of clear links, or of all where there are no labels."""
    clear = ranges if ranges.nlos is None else ranges.take(ranges.nlos == 0)
    return replace(ranges, range=ranges.range - np.median(errors(clear)))


def errors(ranges):
    return ranges.range - ranges.true_range


def classes(ranges):
    if ranges.nlos is None:
        return {"all": ranges}
    return {"LOS": ranges.take(ranges.nlos == 0), "NLOS": ranges.take(ranges.nlos == 1)}


def links(ranges):
    return [ranges.take(rows) for _, rows in group_rows(ranges.tag * len(ranges.anchors) + ranges.anchor)]


def correlation(ranges, lags):
    """Of each link's error with itself `lags` seconds later, about its median and clipped to 0.5 m; the links' mean."""
    curves = []
    for link in links(ranges):
        if len(link) >= 15:
            error = np.clip(errors(link) - np.median(errors(link)), -0.5, 0.5)
            error -= error.mean()
            steps = np.rint(np.asarray(lags) / np.median(np.diff(link.time))).astype(int)
            curves.append([error[step:] @ error[: max(len(error) - step, 0)] / (error @ error) for step in steps])
    return np.mean(curves, axis=0)


def table(data):
    """Rows of Markdown: the 5th, 50th and 95th percentile of each quantity."""

    def spread(values, digits):
        return " / ".join(f"{value:.{digits}f}" for value in np.percentile(values, [5, 50, 95]))

    yield "| Data | Links | | Error, m | Deviation within a link, m | Power gap, dB |\n" + "|---" * 6 + "|"
    for pair, sources in data:
        for label in classes(sources["real"]):
            for source, whole in sources.items():
                ranges = classes(whole)[label]
                within = [np.subtract(*np.percentile(errors(link), [84, 16])) / 2 for link in links(ranges)]
                gap = "" if sources["real"].rx_power is None else spread(ranges.rx_power - ranges.fp_power, 1)
                cells = (pair.name, label, source, spread(errors(ranges), 2), spread(within, 3), gap)
                yield f"| {' | '.join(cells)} |"


def _panels(columns, **options):
    figure = new_figure(3.7 * columns, 3)
    return figure, figure.subplots(1, columns, **options)


def plot_errors(data):
    figure, panels = _panels(3, sharey=True)
    shares = np.linspace(0, 1, 501)
    for panel, (pair, sources) in zip(panels, data, strict=True):
        for source, whole in sources.items():
            for label, ranges in classes(whole).items():
                style = "--" if label == "NLOS" else "-"
                quantiles = np.quantile(errors(ranges), shares)
                panel.plot(quantiles, shares, style, color=COLOURS[source], label=f"{source}, {label}")
        panel.set(title=pair.name, xlabel="range error, m", xlim=(-0.4, 1.6 if pair.tags is STILL else 0.6))
        panel.legend(loc="lower right")
    panels[0].set_ylabel("share of ranges")
    return figure


def plot_time(data):
    figure = new_figure(11.1, 6)
    panels = figure.subplot_mosaic([[0, 1, 2], ["trace"] * 3])
    for index, (pair, sources) in enumerate(data):
        panel, lags = panels[index], np.arange(8 if pair.tags is STILL else 125) / pair.rate
        for source, ranges in sources.items():
            panel.plot(lags, correlation(ranges, lags), color=COLOURS[source], label=source)
        panel.set(title=f"{pair.name} ({'still' if pair.tags is STILL else 'moving'})", xlabel="lag, s", ylim=(-0.2, 1))
    panels[0].set_ylabel("correlation of a link's error")
    panels[0].legend()
    trace = panels["trace"]
    for shift, (source, ranges) in zip((0, -1), data[2][1].items(), strict=True):
        ranked = sorted(links(ranges), key=lambda link: np.subtract(*np.percentile(errors(link), [95, 5])))
        link = ranked[len(ranked) * 3 // 4]
        link = link.take(link.time >= link.time[-1] - 40)
        trace.plot(link.time - link.time[0], errors(link) + shift, ".", ms=2, color=COLOURS[source])
    title = "A moving link at the upper quartile of spread: real, and simulated 1 m lower"
    trace.set(title=title, xlabel="time, s", ylabel="range error, m", ylim=(-1.4, 0.9))
    return figure


def plot_gap(data):
    figure, panels = _panels(4, sharex=True, sharey=True)
    cases = [(pair.name, source, ranges) for pair, sources in data[:2] for source, ranges in sources.items()]
    for panel, (name, source, whole) in zip(panels, cases, strict=True):
        for (label, ranges), colour in reversed(list(zip(classes(whole).items(), ("C0", "C3"), strict=True))):
            some = ranges.take(slice(None, None, len(whole) // 4000))
            panel.plot(some.rx_power - some.fp_power, errors(some), ".", ms=2, alpha=0.5, color=colour, label=label)
        panel.set(title=f"{name}, {source}", xlabel="rx_power - fp_power, dB", xlim=(-1, 28), ylim=(-0.5, 4))
    panels[0].set_ylabel("range error, m")
    panels[0].legend(markerscale=5)
    return figure


def plot_cirs(data):
    figure, panels = _panels(4)
    for source, whole in data[0][1].items():
        gap = whole.rx_power - whole.fp_power
        for panel, wanted in zip(panels, (3, 8, 15), strict=False):
            row = np.argmin(np.abs(gap - wanted))
            taps = np.arange(whole.cir.shape[1]) - whole.first_path[row]
            panel.plot(taps, whole.cir[row], color=COLOURS[source], lw=1, label=source)
            panel.set(
                title=f"A CIR with a power gap of {wanted} dB", xlabel="taps after the first path", xlim=(-10, 70)
            )
        power = np.nanmedian(whole.cir**2 / np.nansum(whole.cir**2, axis=1, keepdims=True), axis=0)
        panels[3].plot(np.arange(len(power)) - 40, 10 * np.log10(power), color=COLOURS[source])
    panels[0].set_ylabel("magnitude")
    panels[0].legend()
    panels[3].set(title="Median share of a CIR's energy", xlabel="taps after the first path", ylabel="dB")
    return figure


def main(folder, images):
    data = [(pair, {"real": real(folder, pair), "simulated": simulated(pair)}) for pair in PAIRS]
    print(*table(data), sep="\n")
    lags = [0.04, 0.5, 2]
    for source, ranges in data[2][1].items():
        print(f"{source}: a moving link's correlation after {lags} s is {correlation(ranges, lags).round(2)}")
    for name, plot in {"errors": plot_errors, "time": plot_time, "gap": plot_gap, "cirs": plot_cirs}.items():
        plot(data).savefig(images / f"realism-{name}.png", dpi=90)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
