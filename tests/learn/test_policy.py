"""Training the noise policy through the filter."""

import numpy as np
import pytest

from firstpath import load_model, locate
from firstpath.learn import shipped
from firstpath.learn.descent import Descent
from firstpath.learn.episodes import Episode
from firstpath.learn.gradient import PRIORS
from firstpath.learn.loss import fix_loss
from firstpath.learn.plain import fit
from firstpath.models.noise.policy import Policy, as_records, shipped_policy
from firstpath.simulate.random_runs import random_run
from firstpath.statespace.lstm import WEIGHTS


def drawn(sort, seed):
    return random_run(np.random.default_rng([99, seed]), sort)


def test_training_scores_the_very_fixes_that_users_get():
    run = drawn("moving", 1)
    episode, simulated = Episode.from_run(run), run.simulation
    fixes = locate(simulated.ranges, simulated.site, height=run.heights or None, causal=True).fixes
    expected = fix_loss(fixes.position - episode.layout.origin, fixes.covariance, episode.truth)
    assert episode.gradient(as_records(shipped_policy()))[0].value == pytest.approx(expected.value, abs=1e-9)


@pytest.mark.parametrize("sort", ["moving", "still", "tdoa"])
def test_the_gradient_agrees_with_finite_differences(sort):
    """In the middle run of five: the Jacobian rows count as constants, and a search may jump."""
    start, ratios = shipped_policy(), []
    for seed in range(5):
        episode = Episode.from_run(drawn(sort, seed))
        gradient = episode.gradient(as_records(start))[1]
        step, losses = 0.003 * gradient / np.linalg.norm(gradient), []
        for change in (step, -step):
            weights = (start.weights.view(np.float32) + change[: -len(PRIORS)]).view(WEIGHTS)
            priors = dict(zip(PRIORS, np.exp(change[-len(PRIORS) :]).tolist(), strict=True))
            losses.append(episode.gradient(as_records(Policy(start.constants, weights).scaled(priors)))[0].value)
        ratios.append((losses[0] - losses[1]) / (2 * step @ gradient))
    assert np.median(ratios) == pytest.approx(1, abs=0.25)


def test_the_losss_gradient_is_exact():
    rng = np.random.default_rng(0)
    values, truth = np.column_stack([rng.normal(0, 0.2, (5, 3)), rng.uniform(1, 2, (5, 4)) * (2, 0.5, 2, 1) / 50]), 0.0
    change = 1e-7 * rng.normal(size=values.shape)
    before, after = (fix_loss(x[:, :3], x[:, 3:], np.full((5, 3), truth)) for x in (values, values + change))
    assert after.value - before.value == pytest.approx(np.sum(before.gradient * change), rel=1e-3)


def test_a_training_that_is_stopped_goes_on_to_the_same_weights(tmp_path, monkeypatch):
    episodes, advance = [Episode.from_run(drawn("still", seed)) for seed in range(4)], Descent.advance
    monkeypatch.setattr(shipped, "simulate_episodes", lambda *_: episodes)
    monkeypatch.setattr(shipped, "calibrated", lambda policy, *_: policy)
    monkeypatch.setattr(shipped, "BATCH", 2)
    shipped.train_policy(tmp_path / "whole", 4, 12, seed=0)
    steps = []

    def stopping(self, gradients):
        steps.append(self.step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        advance(self, gradients)

    monkeypatch.setattr(Descent, "advance", stopping)
    with pytest.raises(KeyboardInterrupt):
        shipped.train_policy(tmp_path / "parts", 4, 12, seed=0)
    shipped.train_policy(tmp_path / "parts", 4, 12, seed=0)
    assert len(steps) == 13
    assert (tmp_path / "parts").read_bytes() == (tmp_path / "whole").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "whole"]
    trained, plain = load_model(tmp_path / "parts").policy, Policy(shipped.MIDDLE)
    assert shipped.score(trained, episodes).loss < shipped.score(plain, episodes).loss


def test_the_plain_fit_mends_a_constant_that_is_far_off():
    episodes = [Episode.from_run(drawn("moving", seed)) for seed in range(6)]
    fitted = fit(Policy().scaled({"white": 20}), ["white"], episodes)
    assert fitted.constants.white < 3 * Policy().constants.white
