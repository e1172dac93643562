"""Every experiment of the paper, under both protocols."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array
from firstpath.papers.architectures.recipes import RANGE_RECIPES, Recipe
from firstpath.papers.cir.claims import PUBLISHED, check_claims
from firstpath.papers.cir.datasets import Dataset, load_dataset
from firstpath.papers.cir.default import default_misses
from firstpath.papers.cir.draws import ANCHOR_COUNTS, DRAWS, SOLVERS, draw_packets, solve
from firstpath.papers.cir.offices import PACKETS, simulate_offices
from firstpath.papers.cir.protocols import FOLDS, SHUFFLED, TEST, UNSEEN, VALIDATION, rotations, train_and_test
from firstpath.papers.cir.report import write_report
from firstpath.papers.jobs import Job, Workshop

_PATIENCE = 10  # epochs; on unseen links the validation error soon stops falling


@dataclass(frozen=True)
class Size:
    """How much of the study is run."""

    packets: int = PACKETS  # on each simulated link
    draws: int = DRAWS
    changes: Mapping[str, Any] | None = None  # to every recipe


FULL = Size()
QUICK = Size(packets=12, draws=10, changes={"epochs": 2, "epoch_windows": 128})


@dataclass(frozen=True, eq=False)
class Protocol:
    """One data set under one protocol."""

    figures: dict[str, Any]
    scatter: dict[str, Array]  # by solver, (draws, 2) m from the truth with the fewest anchors


def run_study(workshop: Workshop, seed: int, size: Size = FULL, data: Sequence[Path] = ()) -> dict:
    """Run it all, write results.json and report.html, and return the results. With no `data`, offices are simulated."""
    datasets = [load_dataset(path) for path in data] or [simulate_offices(seed, size.packets)]
    readings = [_readings(dataset, size, bool(data)) for dataset in datasets]
    results: dict[str, Any] = {"study": "cir-lstm", "seed": seed, "size": asdict(size), "published": PUBLISHED}
    results["data"], scatters = [], []
    for dataset, recipes in zip(datasets, readings, strict=True):
        protocols = {name: run_protocol(workshop, dataset, name, recipes, seed, size) for name in (SHUFFLED, UNSEEN)}
        results["data"].append(
            {
                "name": dataset.name,
                "packets": len(dataset.ranges),
                "links": int(dataset.link.max()) + 1,
                "recipes": [asdict(recipe) for recipe in recipes],
                **{name: protocol.figures for name, protocol in protocols.items()},
            }
        )
        scatters.append({name: protocol.scatter for name, protocol in protocols.items()})
    results["claims"] = [asdict(claim) for claim in check_claims(results)]
    workshop.write_results(results)
    write_report(workshop.folder, results, datasets, scatters)
    return results


def run_protocol(
    workshop: Workshop, dataset: Dataset, protocol: str, recipes: Sequence[Recipe], seed: int, size: Size
) -> Protocol:
    """Range errors for each reading of the network and for plain baselines, then the position tables."""
    ranges, everything = dataset.ranges, np.ones(len(dataset.ranges), bool)
    # Where enough tags can be located, whole tag positions are held out, and so their links are too.
    by_tag = len(draw_packets(dataset, everything, ANCHOR_COUNTS[-1], 1, np.random.default_rng(seed))) >= FOLDS
    if protocol == SHUFFLED:
        held_out, splits = "packets", rotations(np.arange(len(ranges)), seed)[:1]
    else:
        held_out, splits = (
            "tag positions" if by_tag else "links",
            rotations(ranges.tag if by_tag else dataset.link, seed),
        )
        recipes = [replace(recipe, patience=_PATIENCE) for recipe in recipes]
    tested = np.any([roles == TEST for roles in splits], axis=0)
    predictions, histories = _baselines(dataset, splits, protocol), {}
    jobs = {
        f"{recipe.architecture}, split {number}": Job(train_and_test, ranges, roles, recipe, seed)
        for recipe in recipes
        for number, roles in enumerate(splits, 1)
    }
    done = iter(workshop.run(jobs, f"{dataset.name}, {protocol}").values())
    for recipe in recipes:
        name, outcomes = recipe.architecture, [next(done) for _ in splits]
        predictions[name] = _gathered(splits, [outcome.arrays["predicted"] for outcome in outcomes])
        histories[name] = [dict(outcome.settings) for outcome in outcomes]

    def by_tags(values: Array, tag: Array) -> dict[str, Any]:
        tags = {ranges.tags[code]: float(np.nanmean(values[rows])) for code, rows in group_rows(tag)}
        return {"all": float(np.nanmean(values)), "tags": tags}

    errors = {name: np.abs(predicted - dataset.error)[tested] for name, predicted in predictions.items()}
    figures = {
        "held_out": held_out,
        "range_error": {name: by_tags(values, ranges.tag[tested]) for name, values in errors.items()},
        "training": histories,
        "position_error": (positions := {}),
    }
    draws = {n: draw_packets(dataset, tested, n, size.draws, np.random.default_rng([seed, n])) for n in ANCHOR_COUNTS}
    if not len(draws[ANCHOR_COUNTS[0]]):
        return Protocol(figures, {})
    weighted = {f"{solver}, {name}": (solver, predictions[name]) for name in histories for solver in SOLVERS[1:]}
    methods = {"ls": ("ls", dataset.error * 0), **weighted, "wrls, true errors": ("wrls", dataset.error)}
    misses = {name: {n: solve(dataset, draws[n], *method) for n in draws} for name, method in methods.items()}
    if held_out == "tag positions":
        misses["trained default"] = default_misses(workshop, dataset, splits, draws, seed)
    for name, by_count in misses.items():
        positions[name] = {
            str(n): by_tags(np.linalg.norm(missed, axis=1), ranges.tag[draws[n][:, 0]])
            for n, missed in by_count.items()
        }
    return Protocol(figures, {name: misses[name][ANCHOR_COUNTS[0]] for name in list(methods)[: len(SOLVERS)]})


def _readings(dataset: Dataset, size: Size, with_ours: bool) -> list[Recipe]:
    names = ["cir-lstm", "cir-lstm-packets", *["cir-range-lstm"] * with_ours]
    names = ["diagnostics-lstm"] if dataset.ranges.cir is None else names
    return [replace(RANGE_RECIPES[name], **(size.changes or {})) for name in names]


def _gathered(splits: Sequence[Array], tests: Sequence[Array | float]) -> Array:
    """(n,) each split's values in its own test rows."""
    values = np.full(len(splits[0]), np.nan)
    for roles, test in zip(splits, tests, strict=True):
        values[roles == TEST] = test
    return values


def _baselines(dataset: Dataset, splits: Sequence[Array], protocol: str) -> dict[str, Array]:
    """Predictions that read no signal: the training median, and with shuffled packets each link's own."""
    error = dataset.error
    baselines = {"one constant": _gathered(splits, [float(np.median(error[roles > VALIDATION])) for roles in splits])}
    if protocol == SHUFFLED:
        baselines["each link's median"] = remembered = baselines["one constant"].copy()
        for _, rows in group_rows(dataset.link):
            if len(trained := rows[splits[0][rows] > VALIDATION]):
                remembered[rows] = np.median(error[trained])
    return baselines
