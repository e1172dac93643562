"""Floors under the accuracy on real recordings; `benchmarks.accuracy` has the full tables."""

import pytest

from firstpath import locate, read_truth
from firstpath.evaluate.metrics import evaluate
from firstpath.learn.data import load_runs
from firstpath.learn.site import train_site


def score(folder, run, **options):
    fixes = locate(folder / f"{run}.ranges.csv", folder / "anchors.csv", **options).fixes
    return evaluate(fixes, read_truth(folder / f"{run}.truth.csv")).overall


@pytest.mark.parametrize(
    ("site", "run", "height"),
    [
        ("inrol-env1", "filter", None),
        ("isas-walk", "walk1", None),
        ("lias-planar", "fast", 0.97),
        ("labyrinth", "first", 0),
        ("ronet-pozyx", "val-02-25", 0),
        ("hanyang-b3", "los", 1.0),
        ("ghent-industrial", "draws-a", 1.5),
    ],
)
def test_the_default_is_ahead_of_maximum_likelihood_and_honest(real_data, site, run, height):
    plain = score(real_data / site, run, height=height, method="mle")
    for causal in (True, False):
        ours = score(real_data / site, run, height=height, causal=causal)
        assert ours.mean_by_second < 0.95 * plain.mean_by_second
        assert ours.horizontal.rmse < 0.85 * plain.horizontal.rmse
        assert ours.coverage > 0.85
        assert ours.availability > 0.98


def test_a_robot_that_retraces_its_routes_gains_from_training(real_data):
    folder = real_data / "labyrinth"
    data = load_runs([folder / "first.ranges.csv"], [folder / "first.truth.csv"], folder / "anchors.csv", 0.0)
    model = train_site(data, parts=["offsets", "place", "routes"]).model
    before, after = (score(folder, "second", height=0, causal=True, model=one) for one in (None, model))
    assert after.mean_by_second < 0.8 * before.mean_by_second
    assert after.coverage > 0.85
