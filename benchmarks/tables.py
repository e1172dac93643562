"""Reading, writing and evaluating tables, beside pandas."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.core.types import Fixes, Ranges, Track
from firstpath.evaluate.metrics import evaluate
from firstpath.formats import read, write


def _ranges(count: int, rng: np.random.Generator) -> Ranges:
    rows = np.arange(count, dtype=np.int32)
    time, distance = (1.7e9 + rows // 80 * 0.1).round(3), rng.uniform(1, 30, count).round(3)
    return Ranges(time, rows // 8 % 10, rows % 8, distance, tuple("0123456789"), tuple("ABCDEFGH"))


def _fixes(count: int, rng: np.random.Generator) -> Fixes:
    zeros, position = np.zeros(count, np.int32), rng.random((count, 3))
    covariance = rng.random((count, 4)) * [1, 0, 1, 1]
    return Fixes(np.arange(count) / 10, zeros, position, position, covariance, zeros, position[:, 0], zeros, ("T",))


def _reader_megabytes(path: Path) -> float:
    script = (
        "import re, sys; from firstpath.formats.read import read_ranges; read_ranges(sys.argv[1]);"
        r"print(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1])"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, path])) / 1024


def _reading(folder: Path, rng: np.random.Generator) -> Iterator[Measurement]:
    ids = {"tag": "category", "anchor": "category"}
    peers = {"csv": partial(pd.read_csv, dtype=ids), "parquet": pd.read_parquet}
    peers["jsonl"] = partial(pd.read_json, lines=True)
    for count, kind in [(10**4, "csv"), (10**6, "csv"), (10**7, "csv"), (10**6, "parquet"), (5 * 10**5, "jsonl")]:
        path = folder / f"ranges.{kind}"
        write.write_ranges(path, _ranges(count, rng))
        ours, theirs = (
            best_seconds(partial(reader, path), 2 if count > 10**6 else 5) for reader in (read.read_ranges, peers[kind])
        )
        yield Measurement(f"read {count:,} ranges, {kind}", "library", ours, "s", "pandas", theirs, ratio_target=1.0)
        if count == 10**7 and sys.platform == "linux":
            yield Measurement(f"read {count:,} ranges, csv", "library", _reader_megabytes(path), "MB", limit=1000)
    round_ = {"time": [0.1] * 4, "anchor": list("ABCD"), "range": [3.8, 6.5, 7.9, 6.0]}
    seconds = best_seconds(lambda: [read.read_ranges(round_) for _ in range(1000)])
    yield Measurement("read a round from a mapping", "library", 1000 * seconds, "us/round")


def run() -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _reading(folder, rng)
        path, truth_path = folder / "fixes.csv", folder / "truth.csv"
        for count in (1_000, 300_000):
            fixes = _fixes(count, rng)
            theirs = best_seconds(partial(write.fixes_table(fixes).to_pandas().to_csv, path, index=False), 1)
            ours = best_seconds(partial(write.write_fixes, path, fixes))
            yield Measurement(f"write {count:,} fixes, csv", "library", ours, "s", "pandas", theirs)
            for kind in ("tum", "mcap"):
                ours = best_seconds(partial(write.write_fixes, folder / f"fixes.{kind}", fixes), 1)
                yield Measurement(f"write {count:,} fixes, {kind}", "library", ours, "s")
            truth = Track(fixes.time, fixes.tag, np.sort(fixes.position, axis=0), fixes.tags)
            write.write_truth(truth_path, truth)
            yield Measurement(
                f"evaluate {count:,} fixes", "library", best_seconds(partial(evaluate, fixes, truth)), "s"
            )
            for label, options in [("", []), (" with a report", ["--report", folder / "report.html"])]:
                seconds, _ = run_command("evaluate", path, "--truth", truth_path, *options)
                yield Measurement(f"evaluate {count:,} fixes{label}", "command line", seconds, "s")
