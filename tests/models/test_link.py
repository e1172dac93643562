"""The link network, which reads CIRs for the tracker and gives `correct` its errors."""

from dataclasses import replace
from importlib.resources import files
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from firstpath import correct, load_model
from firstpath.core.types import ErrorMixture
from firstpath.learn.link import LinkLstm, window_inputs
from firstpath.learn.shipped_link import simulate_sites, train_network
from firstpath.models.noise.columns import ByColumns
from firstpath.models.noise.link import SHIPPED, shipped_network
from firstpath.models.noise.prior import Prior
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import load_scenario

DIAGNOSTICS = ("rx_power", "fp_power", "preamble_count", "cir", "first_path")


@pytest.fixture(scope="module")
def office():
    return simulate(load_scenario("office", duration=40), seed=11, cir=True).ranges


def predict(model, ranges):
    return np.hstack(list(model.start(None).predict(ranges).columns().values()))


def without(ranges, *names):
    return replace(ranges, **dict.fromkeys(names))


def test_the_shipped_files_are_small():
    assert sum(len((files("firstpath.models.noise") / name).read_bytes()) for name in (SHIPPED, "policy.model")) < 2**21


@pytest.mark.parametrize("missing", [(), ("cir",), DIAGNOSTICS])
def test_onnx_agrees_with_pytorch(office, missing):
    link = without(office.take(office.anchor == 2), *missing)
    with torch.no_grad():
        expected = LinkLstm.from_file(shipped_network().to_file())(*window_inputs(link, len(link)))[:, 0]
    np.testing.assert_allclose(predict(shipped_network(), link), expected, atol=1e-4)


@given(st.lists(st.integers(0, 600), max_size=8))
def test_blocks_agree_with_one_pass(office, cuts):
    ranges = office.take(slice(600))
    ranges = replace(ranges, time=ranges.time + 30 * (np.arange(600) > 400))  # a silence, which ends every link's past
    run, edges = shipped_network().start(None), [0, *sorted(cuts), 600]
    parts = ErrorMixture.concatenate([run.predict(ranges.take(slice(a, b))) for a, b in pairwise(edges)])
    np.testing.assert_allclose(np.hstack(list(parts.columns().values())), predict(shipped_network(), ranges), atol=1e-4)


def test_more_columns_predict_a_simulated_office_better(office):
    def error(ranges, model):
        left = office.range - office.true_range - correct(ranges, model)["predicted_error"]
        return np.nanmean(np.abs(left - np.nanmedian(left)))

    assert error(office, "shipped") < error(without(office, "cir"), "shipped") < error(office, "prior")


def test_labels_are_not_read(office):
    assert np.array_equal(predict(ByColumns(), office), predict(ByColumns(), without(office, "true_range", "nlos")))


def test_powers_on_an_unknown_scale_count_only_by_their_differences(office):
    def shifted(by):
        return predict(shipped_network(), replace(office, rx_power=office.rx_power + by, fp_power=office.fp_power + by))

    np.testing.assert_allclose(shifted(70), shifted(120), atol=1e-4)


@given(st.integers(0, 2**32))
def test_any_rate_and_any_holes_give_a_valid_mixture(office, seed):
    rng, ranges = np.random.default_rng(seed), office.take(slice(200))
    odd = {name: getattr(ranges, name).copy() for name in ("rx_power", "fp_power", "preamble_count", "cir")}
    for column in odd.values():
        column[rng.random(200) < 0.4] = rng.choice([np.nan, np.inf, 0, -1e9])
    ranges = replace(ranges, time=ranges.time * 10 ** rng.uniform(-3, 3), range=rng.normal(5, 100, 200), **odd)
    errors = ByColumns().start(None).predict(ranges)
    np.testing.assert_allclose(errors.weights.sum(axis=1), 1, atol=1e-5)
    assert np.all(np.isfinite(errors.means) & (errors.deviations > 0))


def test_the_link_network_takes_only_the_rows_that_have_its_columns(office):
    bare = without(office, *DIAGNOSTICS)
    model = ByColumns(("cir", "fp_power", "rx_power"))
    assert np.array_equal(predict(model, bare), predict(Prior(), bare))
    partly = replace(bare, fp_power=np.where(office.anchor == 0, office.fp_power, np.nan))
    assert np.array_equal((predict(model, partly) != predict(Prior(), bare)).any(axis=1), office.anchor == 0)


def test_a_mixtures_median_and_deviation_agree_with_scipy():
    weights, means, deviations = [0.5, 0.3, 0.2], [0.0, 0.3, 1.1], [0.05, 0.2, 0.5]
    ours = ErrorMixture(*np.array([[weights], [means], [deviations]]))
    oracle = stats.Mixture(
        [stats.Normal(mu=m, sigma=s) for m, s in zip(means, deviations, strict=True)], weights=weights
    )
    expected = [oracle.median(), oracle.mean(), oracle.standard_deviation()]
    np.testing.assert_allclose(np.ravel([ours.median(), ours.mean(), ours.deviation()]), expected, atol=1e-4)


def test_the_recipe_of_the_shipped_network_repeats_by_its_seed(office, tmp_path):
    links = simulate_sites(3, seed=1, workers=1)
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        train_network(links, 12, seed).to_file().write(tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() != (tmp_path / "c").read_bytes()
    assert np.isfinite(predict(load_model(tmp_path / "a"), office)).all()
