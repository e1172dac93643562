"""Every experiment of the paper, under both protocols."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.tracks import group_rows
from firstpath.core.types import Array
from firstpath.learn.site import PARTS
from firstpath.papers.architectures.recipes import RANGE_RECIPES, Recipe
from firstpath.papers.cir.claims import PUBLISHED, check_claims
from firstpath.papers.cir.datasets import Dataset, load_dataset
from firstpath.papers.cir.default import train_default, trained_misses
from firstpath.papers.cir.draws import ANCHOR_COUNTS, DRAWS, SOLVERS, draw_packets, misses, solve
from firstpath.papers.cir.offices import PACKETS, simulate_offices
from firstpath.papers.cir.protocols import FOLDS, SHUFFLED, TEST, UNSEEN, VALIDATION, rotations, train_and_test
from firstpath.papers.cir.report import write_report
from firstpath.papers.cir.seeds import over_seeds
from firstpath.papers.jobs import Job, Workshop

_PATIENCE = 10  # epochs; on unseen links the validation error soon stops falling


@dataclass(frozen=True)
class Size:
    """How much of the study is run."""

    packets: int = PACKETS  # on each simulated link
    draws: int = DRAWS
    changes: Mapping[str, Any] | None = None  # to every recipe
    seeds: int = 3  # consecutive ones
    parts: tuple[str, ...] = PARTS  # that the default learns of a site


FULL = Size()
QUICK = Size(packets=12, draws=10, changes={"epochs": 2, "epoch_windows": 128}, seeds=1, parts=("offsets",))


@dataclass(frozen=True, eq=False)
class Protocol:
    """One data set under one protocol."""

    figures: dict[str, Any]
    scatter: dict[str, Array]  # by solver, (draws, 2) m from the truth with the fewest anchors


def run_study(workshop: Workshop, seed: int, size: Size = FULL, data: Sequence[Path] = ()) -> dict:
    """Run it all, write results.json and report.html, and return the results. With no `data`, offices are simulated.

    A protocol's figures are the first seed's, but for those under `over_seeds`.
    """
    seeds = range(seed, seed + size.seeds)
    by_seed = [[load_dataset(path)] * len(seeds) for path in data] or [
        [simulate_offices(s, size.packets) for s in seeds]
    ]
    datasets = [versions[0] for versions in by_seed]
    results: dict[str, Any] = {"study": "cir-lstm", "seed": seed, "size": asdict(size), "published": PUBLISHED}
    results["data"], scatters = [], []
    for dataset, versions in zip(datasets, by_seed, strict=True):
        recipes = _readings(dataset, size, bool(data))
        protocols = {
            name: [run_protocol(workshop, one, name, recipes, s, size) for one, s in zip(versions, seeds, strict=True)]
            for name in (SHUFFLED, UNSEEN)
        }
        results["data"].append(
            {
                "name": dataset.name,
                "packets": len(dataset.ranges),
                "links": int(dataset.link.max()) + 1,
                "recipes": [asdict(recipe) for recipe in recipes],
                **{
                    name: {**runs[0].figures, "over_seeds": over_seeds([run.figures for run in runs])}
                    for name, runs in protocols.items()
                },
            }
        )
        scatters.append({name: runs[0].scatter for name, runs in protocols.items()})
    results["claims"] = [] if size.changes else [asdict(claim) for claim in check_claims(results)]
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
    stage = f"{dataset.name}, seed {seed}, {protocol}"
    done = iter(workshop.run(jobs, stage).values())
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
    missed = {name: {n: solve(dataset, draws[n], *method) for n in draws} for name, method in methods.items()}
    missed["default"] = {n: misses(dataset, draws[n], "tracker", None) for n in draws}
    jobs = {
        f"split {n}": Job(train_default, dataset, roles != TEST, size.parts, seed) for n, roles in enumerate(splits, 1)
    }
    trained = list(workshop.run(jobs, f"{stage}, the default").values())
    missed["trained default"] = {n: trained_misses(dataset, splits, trained, draws[n]) for n in draws}
    for name, by_count in missed.items():
        positions[name] = {
            str(n): by_tags(np.linalg.norm(offsets, axis=1), ranges.tag[draws[n][:, 0]])
            for n, offsets in by_count.items()
        }
    return Protocol(figures, {name: missed[name][ANCHOR_COUNTS[0]] for name in list(methods)[: len(SOLVERS)]})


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
