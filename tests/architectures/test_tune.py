import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from firstpath.core.errors import FirstpathError
from firstpath.models.load import load_model
from firstpath.papers.architectures.recipes import RECIPES
from firstpath.papers.architectures.tuning import search_space, tune_architecture, with_parameters


def studies(folder):
    storage = JournalStorage(JournalFileBackend(str(folder / "trials.jsonl")))
    return [optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)]


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_the_default_recipe_is_a_point_of_its_search_space(recipe):
    space = search_space(recipe)
    defaults = {name: default for name, (_, default) in space.items()}
    optuna.create_trial(params=defaults, distributions={name: spread for name, (spread, _) in space.items()}, value=0)
    assert with_parameters(recipe, defaults) == recipe


def test_a_search_prunes_resumes_and_keeps_its_best(data, tmp_path):
    def search(trials, announce=None, seed=0):
        return tune_architecture("bp", data, tmp_path, trials=trials, epochs=3, workers=1, announce=announce, seed=seed)

    def interrupt(line):
        if line.startswith("trial 3 "):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(10, interrupt)
    (study,) = studies(tmp_path)
    cut_short = study.ask({name: spread for name, (spread, _) in search_space(RECIPES["bp"]).items()}).params
    lines = []
    best = search(10, lines.append)
    assert [line.split(":")[0] for line in lines] == [f"trial {number} of 10" for number in range(4, 11)]
    assert study.trials[4].params == cut_short
    pruned = study.get_trials(states=[TrialState.PRUNED])
    assert pruned
    assert all(len(trial.intermediate_values) < 3 for trial in pruned)
    assert best.after == study.best_value <= study.trials[0].value
    assert search(10, pytest.fail).after == best.after
    search(1, seed=1)
    assert len(studies(tmp_path)) == 2


def test_a_search_that_cannot_train_says_why(data, tmp_path):
    with pytest.raises(FirstpathError, match="have no cir"):
        tune_architecture("cir-lstm", data, tmp_path, trials=2, workers=1)
    (tmp_path / "trials.jsonl").write_text("not a journal\nat all\n")
    with pytest.raises(FirstpathError, match="damaged"):
        tune_architecture("elm", data, tmp_path, trials=2, workers=1)


def test_the_command_saves_the_best_model(cli, refused, recording, tmp_path):
    truth = recording / "walk.truth.csv"
    inputs = ["tune", recording / "walk.ranges.csv", "--anchors", recording / "anchors.csv", "--truth", truth]
    done = cli(*inputs, "--architecture", "fingerprint", "--trials", 4, "--workers", 1, "-o", tmp_path / "best.model")
    assert "Best of 4 trials" in done.stderr
    error = load_model(tmp_path / "best.model").to_file().settings["held_out_error"]
    assert error == studies(tmp_path / "best.model.study")[0].best_value
    assert "also an input" in refused(*inputs, "-o", truth)
    assert "choose from" in refused(*inputs, "--architecture", "gru", "-o", tmp_path / "other")
    assert "folder does not exist" in refused(*inputs, "-o", tmp_path / "absent" / "other")
