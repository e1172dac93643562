"""Training a site model on the simulated office, and running it."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath import correct, load_model, locate, read_ranges
from firstpath.formats.write import write_ranges


def run() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, model = folder / "ranges.parquet", folder / "site.model"
        site = ("--anchors", folder / "anchors.csv", "--height", 1.2)
        for minutes, limit in ((50, None), (5, 120)):
            run_command("simulate", "office", "--duration", 60 * minutes, "--seed", minutes, "-o", folder)
            write_ranges(log, replace(read_ranges(log).ranges, true_range=None))
            for label, truth in (("without", ()), ("with", ("--truth", folder / "truth.csv"))):
                seconds, _ = run_command("train", log, *site, *truth, "-o", model)
                what = f"train {label} truth, {minutes} minutes with CIRs"
                yield Measurement(what, "command line", seconds, "s", limit=limit)
        recording, trained = read_ranges(log), load_model(model)
        count = len(recording.ranges)
        job = partial(locate, recording, folder / "anchors.csv", height=1.2, causal=True, model=trained)
        yield Measurement("causal tracker with that site model", "library", best_seconds(job) / count * 1e6, "us/range")
        seconds = best_seconds(partial(correct, recording))
        yield Measurement("correct, with CIRs", "library", seconds / count * 1e6, "us/range")
        seconds, _ = run_command("correct", log, "-o", folder / "corrected.parquet")
        yield Measurement(f"correct {count:,} ranges with CIRs", "command line", seconds, "s")
