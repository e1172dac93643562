"""Accuracy on the real recordings in $FIRSTPATH_DATA, whose cases.csv lists them with their best peers' errors."""

import argparse
import csv
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.pages import write_table
from firstpath import correct, locate, read_anchors, read_ranges, read_truth
from firstpath.core.types import Array, Ranges
from firstpath.evaluate.metrics import Score, evaluate
from firstpath.learn.data import load_runs
from firstpath.learn.shipped import TRUST
from firstpath.learn.site import PARTS, train_site
from firstpath.models.guide import BuiltIn
from firstpath.models.load import ModelChoice
from firstpath.models.noise.policy import shipped_policy
from firstpath.models.site.model import SiteModel
from firstpath.models.windows import link_codes

Row = Iterable[object]
LINK_FOLDS, SHUFFLES = 6, 3
LEAST_RATIO = 1 / 3  # that a case counts as in a mean, so that one rout cannot carry it


@dataclass(frozen=True)
class Case:
    site: str
    run: str
    training: str  # the run that its models learn from, if there is one
    height: float | None
    radio: str
    peers: tuple[float, ...]  # m: causal, on the whole log, and causal once calibrated

    def __str__(self) -> str:
        return f"{self.site}/{self.run}"

    @property
    def tables(self) -> tuple[Path, Path, Path]:
        """Measurements, truth and anchors."""
        folder = data() / self.site
        return folder / f"{self.run}.{self.radio}.csv", folder / f"{self.run}.truth.csv", folder / "anchors.csv"


def data() -> Path:
    return Path(os.environ["FIRSTPATH_DATA"])


def cases(radio: str = "ranges") -> list[Case]:
    found = []
    for row in csv.DictReader((data() / "cases.csv").read_text().splitlines()):
        peers = tuple(float(row[f"peer_{name}"] or "nan") for name in ("live", "log", "calibrated"))
        height = float(row["height"]) if row["height"] else None
        found.append(Case(row["site"], row["run"], row["train"], height, row["radio"], peers))
    return [case for case in found if case.radio == radio]


@cache
def score(case: Case, causal: bool, model: ModelChoice = None) -> Score:
    ranges, truth, anchors = case.tables
    recording = read_ranges(ranges)
    fixes = locate(recording, read_anchors(anchors), height=case.height, causal=causal, model=model).fixes
    return evaluate(fixes, read_truth(truth), recording.ranges).overall


@cache
def trained(case: Case, supervised: bool = True) -> SiteModel:
    ranges, truth, anchors = replace(case, run=case.training).tables
    return train_site(load_runs([ranges], [truth] * supervised, anchors, case.height)).model


def _with_coverage(one: Score) -> str:
    return f"{one.mean_by_second:.3f} ({one.coverage:.0%})"


def _summed_up(name: str, own: Sequence[Case], scores: Sequence[Score], peer: int) -> Row:
    """Each lab, which is a site's name up to its dash, weighs the same."""
    ratios = np.array([one.mean_by_second / case.peers[peer] for case, one in zip(own, scores, strict=True)])
    lab = np.unique([case.site.split("-")[0] for case in own], return_inverse=True)[1]
    mean = np.exp(np.mean(np.bincount(lab, np.log(np.maximum(ratios, LEAST_RATIO))) / np.bincount(lab)))
    held, worst = [one.coverage for one in scores], f"{ratios.max():.2f}, {own[ratios.argmax()].site}"
    return name, len(own), f"{mean:.2f}", worst, f"{np.mean(held):.0%}, at least {min(held):.0%}"


def headline() -> Iterator[Row]:
    yield "Mode", "Recordings", "Error over the best peer's", "Worst", "In the 95% ellipse"
    for what, radio, model in (("", "ranges", None), (", no LSTM", "ranges", "prior"), (", TDoA", "tdoa", None)):
        for name, causal in (("Live", True), ("Smoothed", False)):
            scores = [score(case, causal, model) for case in cases(radio)]
            yield _summed_up(name + what, cases(radio), scores, 0 if causal else 1)
    own = [case for case in cases() if case.training]
    scores = [score(case, True, trained(case)) for case in own]
    yield _summed_up("Live, trained on another run; calibrated peers", own, scores, 2)


def untrained() -> Iterator[Row]:
    yield "Run", "Peer, live", "Plain", "LSTM", "Peer, whole log", "Plain, smoothed", "LSTM, smoothed"
    for case in [*cases(), *cases("tdoa")]:
        live, log = (
            (peer, score(case, causal, "prior").mean_by_second, _with_coverage(score(case, causal)))
            for peer, causal in zip(case.peers, (True, False), strict=False)
        )
        yield f"{case}{', TDoA' * (case.radio == 'tdoa')}", *live, *log


def trust() -> Iterator[Row]:
    """On the runs that are for training, and so never scored."""
    runs = [replace(case, run=case.training) for case in cases() if case.training]
    own = {str(case): case for case in reversed(runs)}.values()
    shares = (0.2, 0.4, 0.6, 0.8, 1.0)
    yield "Share of the LSTM's outputs", *map(str, shares)
    models = ["prior", *(BuiltIn(shipped_policy().trusted(share / TRUST)) for share in shares)]
    errors = np.log([[score(case, True, model).mean_by_second for case in own] for model in models]).mean(axis=1)
    yield "Causal error over the plain policy's", *np.exp(errors[1:] - errors[0])


def training() -> Iterator[Row]:
    yield "Run", "Calibrated peer", "Untrained", "Trained without truth", "Trained with truth"
    for case in cases():
        if case.training:
            alone, taught = (score(case, True, trained(case, supervised)) for supervised in (False, True))
            yield case, case.peers[2], score(case, True).mean_by_second, alone.mean_by_second, _with_coverage(taught)


def ronet() -> Iterator[Row]:
    yield "Run", "Causal 2D RMSE"
    first = next(case for case in cases() if case.site == "ronet-pozyx")
    runs = [replace(first, run=f"val-02-{number}") for number in (25, 22, 32)]
    scores = [score(run, True, trained(first)) for run in runs]
    yield from zip(runs, (one.horizontal.rmse for one in scores), strict=True)
    yield "pooled", np.sqrt(np.average([s.horizontal.rmse**2 for s in scores], weights=[s.fixes for s in scores]))


def _cross_validated(
    splits: list[tuple[list[Ranges], Ranges]], view: Callable[[Ranges], Ranges], parts: tuple[str, ...]
) -> float:
    """Mean absolute error of the test ranges after correction. With no `parts`, by the fixed prior."""
    left: list[Array] = []
    for training, test in splits:
        model = train_site(load_runs([view(run) for run in training]), parts=parts).model if parts else "prior"
        left.append(test.range - test.true_range - correct(view(test), model)["predicted_error"])
    return float(np.nanmean(np.abs(np.concatenate(left))))


def ranges() -> Iterator[Row]:
    flat = read_ranges(data() / "kolakowski-flat" / "static.ranges.parquet").ranges
    link = np.unique(link_codes(flat), return_inverse=True)[1]
    folds = [np.random.default_rng(seed).permutation(link.max() + 1)[link] % LINK_FOLDS for seed in range(SHUFFLES)]
    by_link = [([flat.take(fold != index)], flat.take(fold == index)) for fold in folds for index in range(LINK_FOLDS)]
    flights = [read_ranges(path).ranges for path in sorted((data() / "miluv-cir").glob("*.parquet"))]
    by_flight = [([other for other in flights if other is not test], test) for test in flights]
    yield "Range model", "kolakowski-flat, unseen links", "miluv-cir, unseen experiments"
    for name, view, used in (
        ("fixed prior", replace, ()),
        ("offsets only", lambda run: replace(run, cir=None, fp_power=None), PARTS[:1]),
        ("LSTM with CIR", replace, PARTS),
    ):
        yield name, *(_cross_validated(splits, view, used) for splits in (by_link, by_flight))


TABLES = {table.__name__: table for table in (headline, untrained, trust, training, ronet, ranges)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--write", action="store_true", help="also put the tables into the manual")
    given = parser.parse_args()
    if "FIRSTPATH_DATA" not in os.environ or set(given.tables) - set(TABLES):
        parser.error(f"set FIRSTPATH_DATA to the folder of real recordings, and name any of {', '.join(TABLES)}")
    for name in given.tables or TABLES:
        rows = [[f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row] for row in TABLES[name]()]
        lines = [f"| {' | '.join(cells)} |" for cells in rows]
        lines.insert(1, f"|---{'|--:' * (len(rows[0]) - 1)}|")
        print(*lines, "", sep="\n", flush=True)
        if given.write:
            write_table(f"accuracy: {name}", lines)


if __name__ == "__main__":
    main()
