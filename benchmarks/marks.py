"""Our errors beside published ones, on the recordings in $FIRSTPATH_DATA: `python -m benchmarks.marks`.

The marks are quoted, or scored from the authors' own outputs, in each recording's SOURCE.md.
"""

import os
import sys
from dataclasses import dataclass
from functools import cache
from operator import attrgetter

from benchmarks.accuracy import data
from firstpath import locate, read_truth
from firstpath.evaluate.metrics import Score, evaluate

FIGURES = {"RMSE, m": "horizontal.rmse", "mean, m": "horizontal.mean", "yaw RMSE, degrees": "heading.rmse"}


@dataclass(frozen=True)
class Run:
    site: str
    name: str
    radio: str
    sensors: tuple[str, ...] = ()
    causal: bool = False
    height: float | None = None

    def __str__(self) -> str:
        uses = " + ".join(name for name in (self.radio, *self.sensors) if name != "body")
        return f"{self.site}/{self.name}, {uses}, {'causal' if self.causal else 'smoothed'}"


FLYING = ("imu", "body")
# A run, its figure, and the mark with its holder.
MARKS = (
    (Run("iului-drone", "spin", "ranges", FLYING), "mean, m", 0.039, "KIMS, given its start"),
    (Run("iului-drone", "spin", "ranges", FLYING), "yaw RMSE, degrees", 4.4, "KIMS, given its start"),
    (Run("util-const3", "manual1", "tdoa", FLYING, causal=True), "RMSE, m", 0.122, "UTIL's ESKF"),
    (Run("util-const3", "manual1", "tdoa", FLYING), "RMSE, m", 0.070, "SFUISE"),
    (Run("epfl-ubisense", "clear", "tdoa", causal=True, height=0.12), "mean, m", 0.069, "Ubisense"),
    (Run("epfl-ubisense", "harsh", "tdoa", causal=True, height=0.12), "mean, m", 0.086, "Ubisense"),
    (Run("ucla-lab", "ped01", "arrivals", causal=True), "mean, m", 0.30, "our target"),
)


@cache
def score(run: Run) -> Score:
    """A body is scored at its origin, and a tag at its antenna."""
    folder = data() / run.site
    tables = {name: folder / ("body.csv" if name == "body" else f"{run.name}.{name}.csv") for name in run.sensors}
    log, truth = (folder / f"{run.name}.{name}.csv" for name in (run.radio, "pose" if "body" in tables else "truth"))
    fixes = locate(log, folder / "anchors.csv", height=run.height, causal=run.causal, **tables).fixes
    return evaluate(fixes, read_truth(truth)).overall


def main() -> None:
    if "FIRSTPATH_DATA" not in os.environ:
        sys.exit("set FIRSTPATH_DATA to the folder of real recordings")
    print("| Run | Error | firstpath | Mark | Of | |\n|---|---|--:|--:|---|---|")
    for run, figure, mark, holder in MARKS:
        ours, digits = attrgetter(FIGURES[figure])(score(run)), 1 if "degrees" in figure else 3
        verdict = "met" if ours <= mark else "**missed**"
        print(f"| {run} | {figure} | {ours:.{digits}f} | {mark:.{digits}f} | {holder} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
