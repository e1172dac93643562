"""The studies at their quick size, and running the networks of `train --architecture`."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.formats.write import write_anchors, write_ranges
from firstpath.learn.data import load_runs
from firstpath.papers.architectures.train import train_architecture
from firstpath.pipeline.locate import locate
from firstpath.pipeline.tracker import Tracker
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario

QUICK_LIMIT = 180.0  # s


def run() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for study in "trajectory-lstm", "cir-lstm":
            seconds, _ = run_command("reproduce", study, "--quick", "-o", folder / study)
            yield Measurement(f"reproduce {study} --quick", "command line", seconds, "s", limit=QUICK_LIMIT)
        yield from _networks(folder)


def _networks(folder: Path) -> Iterator[Measurement]:
    office = simulate(load_scenario("office", duration=60), cir=True)
    data = load_runs([office.ranges], [office.truth], office.site, 1.2)
    write_ranges(folder / "ranges.parquet", office.ranges)
    write_anchors(folder / "anchors.csv", office.site)
    rounds = [office.ranges.take(office.ranges.time == time) for time in office.truth.time[:200]]
    for name in "lstm", "geometric-lstm", "cir-lstm":
        model = train_architecture(name, data, epochs=1).model
        for size in 20, len(office.truth):
            ranges = office.ranges.take(office.ranges.time <= office.truth.time[size - 1])
            seconds = best_seconds(partial(locate, ranges, office.site, height=1.2, model=model), 2)
            yield Measurement(f"locate with {name}, {size} rounds", "library", seconds / size * 1e6, "us/round")

        def track(model: object = model) -> None:
            tracker = Tracker(office.site, height=1.2, model=model)
            for ranges in rounds:
                tracker.update(ranges)

        seconds = best_seconds(track, 2) / len(rounds)
        yield Measurement(f"track with {name}, a round at a time", "live", seconds * 1e6, "us/round")
        model.to_file().write(folder / "model")
        options = ["--anchors", folder / "anchors.csv", "--height", 1.2, "--model", folder / "model"]
        seconds, _ = run_command("locate", folder / "ranges.parquet", *options, "-o", folder / "fixes.csv")
        yield Measurement(f"locate with {name}, {len(office.truth)} rounds", "command line", seconds, "s")
