"""The pulse radio beside its literal chain, and buildings through the library and the command line."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.simulate.channel import draw_rays
from firstpath.simulate.random_sites import random_scenario
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario
from firstpath.simulate.waveform import PAPER_RADIO, correlate_literally, detect, measure_distances

LITERAL_LINKS = 150  # all 7,746 would take minutes, and each costs the same


def run():
    rng = np.random.default_rng(0)
    distances = rng.uniform(3, 25, (2582, 3))

    def literal():
        for distance in distances.flat[:LITERAL_LINKS]:
            detect(correlate_literally(distance, draw_rays("cm7", rng), rng, PAPER_RADIO))

    yield Measurement(
        "pulse radio, 2,582 positions by 3 anchors",
        "library",
        best_seconds(lambda: measure_distances(distances, rng), 2),
        "s",
        peer=f"literal chain in NumPy, scaled from {LITERAL_LINKS} links",
        theirs=best_seconds(literal, 2) * distances.size / LITERAL_LINKS,
        ratio_target=20,
    )

    sites = [random_scenario(rng) for _ in range(20)]
    polls = sum(site.total_ranges() for site in sites)
    seconds = best_seconds(lambda: [simulate(site) for site in sites], 2)
    yield Measurement("simulate 20 random sites, no CIRs, one core", "library", seconds / polls * 1e6, "us/range")

    with tempfile.TemporaryDirectory() as folder:
        seconds, _ = run_command("simulate", "office", "-o", Path(folder, "small"))
        yield Measurement("simulate the office, 9,600 ranges with CIRs", "command line", seconds, "s")
        duration = 1.12e6 / load_scenario("warehouse", duration=1).total_ranges()  # over a million are heard
        seconds, megabytes = run_command("simulate", "warehouse", "--duration", duration, "-o", Path(folder, "large"))
        yield Measurement("simulate a million ranges with CIRs", "command line", seconds, "s", limit=60)
        yield Measurement("simulate a million ranges with CIRs, largest process", "command line", megabytes, "MB")
