"""`tune`: searching an architecture's hyperparameters with Optuna.

This process proposes trials and keeps the study. Workers only train, so a cluster needs no shared storage.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from firstpath.core.errors import FirstpathError
from firstpath.learn.data import TrainingData
from firstpath.learn.result import Trained
from firstpath.models.file import ModelFile, read_model_file
from firstpath.papers.architectures.digest import digest
from firstpath.papers.architectures.recipes import Recipe, recipe_named
from firstpath.papers.architectures.train import Problem, pose_problem
from firstpath.parallel.map import parallel_map

_ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
_UNPRUNED_TRIALS = 3


@dataclass(frozen=True, eq=False)
class _Attempt:
    errors: list[float]  # m, held out, by epoch
    model: ModelFile | None = None  # None when pruned, or failed
    failure: str = ""


def search_space(recipe: Recipe) -> dict[str, tuple[BaseDistribution, Any]]:
    """Each hyperparameter's range, and its value in the recipe."""
    width = {"width": (IntDistribution(16, 512, log=True), max(recipe.widths, default=0))}
    if recipe.architecture == "fingerprint":
        return {
            "pitch": (FloatDistribution(0.02, 1.0, log=True), recipe.pitch),
            "neighbours": (IntDistribution(1, 32, log=True), recipe.neighbours),
        }
    if recipe.architecture == "elm":
        return width | {"ridge": (FloatDistribution(1e-10, 1e-2, log=True), recipe.ridge)}
    space: dict[str, tuple[BaseDistribution, Any]] = {
        **width,
        "dropout": (FloatDistribution(0.0, 0.5), recipe.dropout),
        "learning_rate": (FloatDistribution(1e-5, 1e-2, log=True), recipe.learning_rate),
        "batch": (IntDistribution(5, 256, log=True), recipe.batch),
        "optimiser": (CategoricalDistribution(["adam", "nadam", "adamax", "rmsprop"]), recipe.optimiser),
        "schedule": (CategoricalDistribution(["constant", "step", "cosine"]), recipe.schedule),
    }
    if recipe.steps > 1:
        space["steps"] = IntDistribution(2, 2 * recipe.steps, log=True), recipe.steps
    if len(set(recipe.widths)) == 1:
        space["layers"] = IntDistribution(1, 3), len(recipe.widths)
    return space


def with_parameters(recipe: Recipe, parameters: Mapping[str, Any]) -> Recipe:
    """The recipe with a trial's values. `width` is the widest layer's, and the others keep their proportions."""
    values = dict(parameters)
    if width := values.pop("width", None):
        widths = tuple(max(round(own * width / max(recipe.widths)), 4) for own in recipe.widths)
        values["widths"] = widths[:1] * values.pop("layers") if "layers" in values else widths
    return replace(recipe, **values)


def tune_architecture(
    name: str,
    data: TrainingData,
    folder: Path,
    *,
    trials: int,
    epochs: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    cluster: str | None = None,
    announce: Callable[[str], None] | None = None,
) -> Trained:
    """Bring the study in `folder` up to `trials` trials and return its best model. The first is the default recipe.

    Other data, epochs or seed start a study of their own in the same folder.
    """
    recipe = recipe_named(name, epochs)
    problem, space = pose_problem(recipe, data, seed), search_space(recipe)
    study = _open_study(folder, f"{recipe.architecture}-{digest((problem.task, recipe, seed))}", seed)
    if not study.trials:
        study.enqueue_trial({parameter: default for parameter, (_, default) in space.items()})
    best_path = folder / f"{study.study_name}.model"
    counted = [trial for trial in study.trials if trial.state in _ENDED or "failure" in trial.user_attrs]
    running: list[optuna.Trial] = []

    def proposals() -> Iterator[tuple[Recipe, list[FrozenTrial]]]:
        for _ in range(trials - len(counted)):
            running.append(study.ask({parameter: spread for parameter, (spread, _) in space.items()}))
            yield with_parameters(recipe, running[-1].params), study.get_trials(states=[TrialState.COMPLETE])

    attempts = parallel_map(partial(_attempt, problem, seed), proposals(), workers, cluster, ahead=1)
    with closing(attempts):
        for number, attempt in enumerate(attempts, len(counted) + 1):
            line = _record(study, running.pop(0), attempt, best_path)
            if announce and not attempt.failure:
                announce(f"trial {number} of {trials}: {line}")
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise FirstpathError(next(trial.user_attrs["failure"] for trial in study.trials if trial.user_attrs))
    failed = sum("failure" in trial.user_attrs for trial in study.trials)
    notes = (
        f"Best of {len(study.get_trials(states=_ENDED))} trials ({failed} more failed): {_listed(study.best_params)}.",
        "The held-out data chose among them, so expect a little more error on a new run.",
    )
    return problem.result(read_model_file(best_path), notes)


def _open_study(folder: Path, name: str, seed: int) -> optuna.Study:
    """Trials that an interruption cut short are queued again."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    folder.mkdir(exist_ok=True)
    journal = str(folder / "trials.jsonl")
    try:
        storage = JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal)))
        study = optuna.create_study(study_name=name, storage=storage, load_if_exists=True)
    except (ValueError, KeyError, TypeError) as error:
        raise FirstpathError(f"{journal} is damaged: remove it to start the search again") from error
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32)
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(trial.number, state=TrialState.FAIL)
        study.enqueue_trial(trial.params)
    return study


def _attempt(problem: Problem, seed: int, proposal: tuple[Recipe, list[FrozenTrial]]) -> _Attempt:
    """Train one recipe, and stop once it trails the median of the finished trials."""
    recipe, finished = proposal
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_warmup_steps=max(recipe.epochs // 5, 1))
    rivals, errors = optuna.create_study(pruner=pruner), []
    rivals.add_trials(finished)
    trial = rivals.ask()

    def on_epoch(epoch: int, error: float) -> None:
        errors.append(error)
        trial.report(error, epoch)
        if epoch < recipe.epochs and trial.should_prune():
            raise optuna.TrialPruned

    try:
        return _Attempt(errors, problem.train(recipe, seed, on_epoch)[0])
    except optuna.TrialPruned:
        return _Attempt(errors)
    except FirstpathError as error:
        return _Attempt(errors, failure=str(error))


def _record(study: optuna.Study, trial: optuna.Trial, attempt: _Attempt, best_path: Path) -> str:
    """Store an attempt, with its model if it is the best so far, and describe it."""
    for epoch, error in enumerate(attempt.errors, 1):
        trial.report(error, epoch)
    if attempt.failure:
        trial.set_user_attr("failure", attempt.failure)
        study.tell(trial, state=TrialState.FAIL)
        return attempt.failure
    if attempt.model is None:
        study.tell(trial, state=TrialState.PRUNED)
        return f"pruned after {len(attempt.errors)} epochs; {_listed(trial.params)}"
    error = attempt.model.settings["held_out_error"]
    if not study.get_trials(states=[TrialState.COMPLETE]) or error < study.best_value:
        attempt.model.write(best_path)  # first, so that the study never names a model that was not saved
    study.tell(trial, error)
    return f"{error:.3f} m; {_listed(trial.params)}"


def _listed(parameters: Mapping[str, Any]) -> str:
    shown = {name: f"{value:.2g}" if isinstance(value, float) else value for name, value in parameters.items()}
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in shown.items())
