"""Accuracy on the real recordings in $FIRSTPATH_DATA: `python -m benchmarks.accuracy [PART...]` prints the tables."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from firstpath import correct, locate, read_anchors, read_ranges, read_truth
from firstpath.core.types import Array, Ranges
from firstpath.evaluate.metrics import Score, evaluate
from firstpath.learn.data import load_runs
from firstpath.learn.site import PARTS, train_site
from firstpath.models.load import ModelChoice
from firstpath.models.site.model import SiteModel
from firstpath.models.windows import link_codes

Row = Iterable[object]


@dataclass(frozen=True)
class Run:
    site: str
    name: str
    height: float | None

    def __str__(self) -> str:
        return f"{self.site}/{self.name}"

    @property
    def tables(self) -> tuple[Path, Path, Path]:
        """Ranges, truth and anchors."""
        folder = data() / self.site
        return folder / f"{self.name}.ranges.csv", folder / f"{self.name}.truth.csv", folder / "anchors.csv"


# Each scored run, with the run that its models learn from.
CASES = {
    Run("inrol-env1", "filter", None): "selfcal",
    Run("isas-walk", "walk2", None): "walk1",
    Run("lias-planar", "fast", 0.97): "mid",
    Run("labyrinth", "second", 0.0): "first",
    Run("ronet-pozyx", "val-02-25", 0.0): "val-02_11_00-28",
    Run("hanyang-b3", "nlos", 1.0): "los",
    Run("ghent-industrial", "draws-a", 1.5): "train-a",
    Run("ghent-industrial", "draws-b", 1.5): "train-b",
}
RONET = [Run("ronet-pozyx", f"val-02-{number}", 0.0) for number in (25, 22, 32)]
CONFIRMING = [  # these guided no choice in the tracker or the models
    Run("hanyang-a1-los", "los", 1.0),
    Run("hanyang-a1-nlos", "nlos", 1.0),
    Run("inrol-modeltest", "modeltest", None),
    *RONET[1:],
]
LINK_FOLDS, SHUFFLES = 6, 3


def data() -> Path:
    return Path(os.environ["FIRSTPATH_DATA"])


def score(run: Run, **options: object) -> Score:
    ranges, truth, anchors = run.tables
    recording, site = read_ranges(ranges), read_anchors(anchors)
    fixes = locate(recording, site, height=run.height, **options).fixes
    return evaluate(fixes, read_truth(truth), recording.ranges).overall


@cache
def trained(scored: Run, supervised: bool = True, parts: tuple[str, ...] = PARTS) -> SiteModel:
    ranges, truth, anchors = replace(scored, name=CASES[scored]).tables
    return train_site(load_runs([ranges], [truth] * supervised, anchors, scored.height), parts=parts).model


def _causal(run: Run, model: ModelChoice) -> float:
    return score(run, causal=True, model=model).mean_by_second


def _with_coverage(one: Score) -> str:
    return f"{one.mean_by_second:.3f} ({one.coverage:.0%})"


def modes() -> Iterator[Row]:
    yield "Run", "Maximum likelihood", "Causal", "Smoothed", "Trained without truth", "Trained with truth"
    for run in CASES:
        models = [{"causal": True, "model": trained(run, supervised)} for supervised in (False, True)]
        scores = [score(run, **options) for options in ({"method": "mle"}, {"causal": True}, {}, *models)]
        yield run, *map(_with_coverage, scores)


def shipped() -> Iterator[Row]:
    yield "Run", "Fixed prior", "Network alone", "Default"
    for run in [*(replace(run, name=name) for run, name in CASES.items()), *CONFIRMING]:
        yield run, _causal(run, "prior"), _causal(run, "shipped"), _with_coverage(score(run, causal=True))


def parts() -> Iterator[Row]:
    yield "Run", "Fixed prior", "Offsets", "and link LSTM", "and places", "and routes"
    for run in CASES:
        models = [replace(trained(run, True, PARTS[:count]), routes=None) for count in (1, 2, 3)]
        yield run, *(_causal(run, model) for model in ("prior", *models, trained(run)))


def ronet() -> Iterator[Row]:
    yield "Run", "Causal 2D RMSE"
    scores = [score(run, causal=True, model=trained(RONET[0])) for run in RONET]
    yield from zip(RONET, (one.horizontal.rmse for one in scores), strict=True)
    yield "pooled", np.sqrt(np.average([s.horizontal.rmse**2 for s in scores], weights=[s.fixes for s in scores]))


def _forgetful(ranges: Ranges) -> Ranges:
    """So far apart in time that no range has a past."""
    return replace(ranges, time=np.unique(ranges.time, return_inverse=True)[1] * 100.0, cir=None)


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
        ("no memory, no CIR", _forgetful, PARTS),
        ("LSTM, no CIR", lambda run: replace(run, cir=None), PARTS),
        ("LSTM with CIR", replace, PARTS),
    ):
        yield name, *(_cross_validated(splits, view, used) for splits in (by_link, by_flight))


TABLES = {table.__name__: table for table in (modes, shipped, parts, ronet, ranges)}

if __name__ == "__main__":
    if "FIRSTPATH_DATA" not in os.environ or set(sys.argv[1:]) - set(TABLES):
        sys.exit(f"set FIRSTPATH_DATA to the folder of real recordings, and name any of {', '.join(TABLES)}")
    for name in sys.argv[1:] or TABLES:
        for number, row in enumerate(TABLES[name]()):
            cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
            print(f"| {' | '.join(cells)} |" + f"\n|---{'|--:' * (len(cells) - 1)}|" * (number == 0), flush=True)
        print()
