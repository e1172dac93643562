"""Every experiment of the paper, with the default tracker beside its methods, also on an unseen path and real runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.types import Array
from firstpath.learn.site import PARTS
from firstpath.papers.architectures.loop import OPTIMISERS
from firstpath.papers.architectures.recipes import POSITION_RECIPES, Recipe
from firstpath.papers.jobs import Job, Outcome, Workshop
from firstpath.papers.recordings import run_name
from firstpath.papers.trajectory.claims import PUBLISHED, check_claims
from firstpath.papers.trajectory.report import write_report
from firstpath.papers.trajectory.scene import RECTANGLE, SAMPLES, UNSEEN_PATH, Run, load_run, simulate_walk
from firstpath.papers.trajectory.trials import after_split, score, train, train_default, trilaterated, without_routes

SOLVERS = ("llse", "mle", "centroid")
UNTRAINED, TRAINED, WITH_ROUTES = "default", "trained default", "trained default with routes"
ANCHOR_COUNTS = (3, 4, 5)
_BY_ANCHORS = ("lstm", "rnn", "bp", "elm", "fingerprint", "geometric-lstm")
_ON_REAL_RUNS = ("lstm", "geometric-lstm")
_REAL_TRAINING_SHARE = 0.9  # the rest gives the covariance; the test is another run


@dataclass(frozen=True)
class Size:
    """How much of the study is run."""

    samples: int = SAMPLES
    sweep_epochs: int = 10
    changes: Mapping[str, Any] | None = None  # to every recipe
    real_rows: int | None = None  # of each recording
    parts: tuple[str, ...] = PARTS  # that the default learns of a site


FULL = Size()
QUICK = Size(
    samples=700,
    sweep_epochs=1,
    changes={"epochs": 2, "epoch_windows": 30, "widths": (32, 32)},
    real_rows=8000,
    parts=("offsets", "routes"),
)


def recipe(name: str, size: Size) -> Recipe:
    """The training data chooses the epoch to keep: the paper has no validation set, and the test may not choose."""
    return replace(POSITION_RECIPES[name], judge="training", **(size.changes or {}))


def sweeps(base: Recipe) -> dict[str, dict[str, Recipe]]:
    """Figures 10 to 16: one setting of table 2 varied at a time."""
    return {
        "learning rate": {f"{rate:g}": replace(base, learning_rate=rate) for rate in (1e-2, 1e-3, 1e-4, 1e-5)},
        "optimiser": {name: replace(base, optimiser=name) for name in OPTIMISERS},
        "loss": {name: replace(base, loss=name) for name in ("mse", "msle", "mae")},
        "batch size": {str(size): replace(base, batch=size) for size in (5, 10, 20, 40)},
        "hidden nodes": {str(nodes): replace(base, widths=(nodes, nodes)) for nodes in (16, 32, 64, 128, 256, 512)},
        "time steps": {str(steps): replace(base, steps=steps) for steps in (5, 10, 20, 30)},
        "layers": {str(layers): replace(base, widths=base.widths[:1] * layers) for layers in (1, 2, 3, 4)},
    }


def run_study(workshop: Workshop, seed: int, size: Size = FULL, real: Sequence[tuple[Path, Path]] = ()) -> dict:
    """Run it all, write results.json and report.html, and return the results. `real` pairs training and test runs."""
    recordings = {_pair_name(*paths): [_shortened(load_run(path), size) for path in paths] for paths in real}
    halls = {count: simulate_walk(RECTANGLE, size.samples, count, seed) for count in ANCHOR_COUNTS}
    unseen = simulate_walk(UNSEEN_PATH, size.samples // 4, ANCHOR_COUNTS[0], seed)
    methods, tracks = compare_methods(workshop, halls[ANCHOR_COUNTS[0]], unseen, seed, size)
    results: dict[str, Any] = {
        "study": "trajectory-lstm",
        "seed": seed,
        "size": asdict(size),
        "recipe": asdict(recipe("lstm", size)),
        "published": PUBLISHED,
        "methods": methods,
        "real": {name: on_real_runs(workshop, runs[0], runs[1], seed, size) for name, runs in recordings.items()},
        "sweeps": run_sweeps(workshop, halls[ANCHOR_COUNTS[0]], seed, size),
        "anchors": by_anchor_count(workshop, halls, seed, size),
    }
    results["claims"] = [] if size.changes else [asdict(claim) for claim in check_claims(results)]
    workshop.write_results(results)
    write_report(workshop.folder, results, halls[ANCHOR_COUNTS[0]].site, tracks)
    return results


def compare_methods(
    workshop: Workshop, hall: Run, unseen: Run, seed: int, size: Size
) -> tuple[dict[str, dict], dict[str, dict[str, Array]]]:
    """Each method's figures with three anchors, and its tracks on the test split and on the unseen path."""
    jobs = {name: Job(train, hall, recipe(name, size), seed) for name in POSITION_RECIPES}
    jobs["lstm, trilaterated labels"] = Job(train, trilaterated(hall), recipe("lstm", size), seed)
    jobs[WITH_ROUTES] = Job(train_default, hall, size.parts, seed)
    models = workshop.run(jobs, "training")
    filling = recipe("lstm", size).steps - 1
    test = _scores(workshop, after_split(hall), models, filling)
    away = _scores(workshop, unseen, models, filling)
    methods = {
        name: {
            **test[name].settings,
            "unseen_path_error": away[name].settings["error"],
            "unseen_path_share_ok": away[name].settings["share_ok"],
            **(models[name].settings["history"] if name in models else {}),
        }
        for name in test
    }
    paths = {"test split": test, "unseen path": away}
    return methods, {path: {name: scored[name].arrays["track"] for name in scored} for path, scored in paths.items()}


def on_real_runs(workshop: Workshop, training: Run, test: Run, seed: int, size: Size) -> dict[str, dict]:
    """Train on one recording and score on another."""
    jobs = {name: Job(train, training, recipe(name, size), seed, _REAL_TRAINING_SHARE) for name in _ON_REAL_RUNS}
    jobs[WITH_ROUTES] = Job(train_default, training, size.parts, seed, _REAL_TRAINING_SHARE)
    models = workshop.run(jobs, "training on a recording")
    return {
        name: {**scored.settings, **(models[name].settings["history"] if name in models else {})}
        for name, scored in _scores(workshop, test, models, 0, SOLVERS[:2]).items()
    }


def run_sweeps(workshop: Workshop, hall: Run, seed: int, size: Size) -> dict[str, dict[str, dict]]:
    """Each setting's curves, and its test error over the last third of the epochs, since single epochs jitter."""
    plan = sweeps(replace(recipe("lstm", size), epochs=size.sweep_epochs))
    jobs = {f"{name} {value}": Job(train, hall, plan[name][value], seed) for name in plan for value in plan[name]}
    models = workshop.run(jobs, "sweeps")

    def figures(model: Outcome) -> dict:
        history = model.settings["history"]
        return {"error": float(np.mean(history["held_out_error"][-max(size.sweep_epochs // 3, 1) :])), **history}

    return {name: {value: figures(models[f"{name} {value}"]) for value in plan[name]} for name in plan}


def by_anchor_count(workshop: Workshop, halls: Mapping[int, Run], seed: int, size: Size) -> dict[str, dict[str, float]]:
    """Figure 17: each method's error by the number of anchors."""
    jobs = {f"{name} {n}": Job(train, halls[n], recipe(name, size), seed) for n in halls for name in _BY_ANCHORS}
    jobs |= {f"{WITH_ROUTES} {n}": Job(train_default, halls[n], size.parts, seed) for n in halls}
    trained = workshop.run(jobs, "more anchors")
    errors: dict[str, dict[str, float]] = {}
    for count, hall in halls.items():
        models = {name: trained[f"{name} {count}"] for name in (*_BY_ANCHORS, WITH_ROUTES)}
        for name, scored in _scores(workshop, after_split(hall), models, recipe("lstm", size).steps - 1).items():
            errors.setdefault(name, {})[str(count)] = scored.settings["error"]
    return errors


def _scores(
    workshop: Workshop, run: Run, models: Mapping[str, Outcome], skipped: int, solvers: Sequence[str] = SOLVERS
) -> dict[str, Outcome]:
    """Every method uses only the past, as the paper's do. The default is also scored as `locate` runs it, smoothed."""
    defaults: dict[str, Outcome | str] = {UNTRAINED: "tracker", TRAINED: without_routes(models[WITH_ROUTES])}
    methods = {**models, **defaults, **{name: name for name in solvers}}
    jobs = {name: Job(score, run, method, skipped) for name, method in methods.items()}
    jobs |= {f"{name}, smoothed": Job(score, run, method, skipped, False) for name, method in defaults.items()}
    return workshop.run(jobs, "scoring")


def _pair_name(training: Path, test: Path) -> str:
    return f"{training.resolve().parent.name}: {run_name(training)} to {run_name(test)}"


def _shortened(run: Run, size: Size) -> Run:
    return replace(run, ranges=run.ranges.take(slice(size.real_rows)))
