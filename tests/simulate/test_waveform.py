import numpy as np
import pytest
from scipy import stats

from firstpath.core.errors import FirstpathError
from firstpath.simulate.channel import Rays, draw_rays
from firstpath.simulate.waveform import (
    PAPER_RADIO,
    PulseRadio,
    correlate,
    correlate_literally,
    correlator_output,
    detect,
    measure_distances,
    pulse,
)

ONE_RAY = Rays(np.zeros(1), np.ones(1, np.complex64))


def both(distance, rays, rng, radio):
    return correlate(np.array([distance]), [rays], rng, radio)[0], correlate_literally(distance, rays, rng, radio)


def test_the_pulse_is_half_a_nanosecond_wide():
    time, amplitude = pulse()
    assert np.interp([-0.25, 0, 0.25], time, amplitude) == pytest.approx([0.5, 1, 0.5])


@pytest.mark.parametrize("channel", ["cm1", "cm7", "cm8"])  # cm8's echoes run on for four intervals
def test_without_noise_the_shortcut_equals_the_literal_chain(channel):
    rng = np.random.default_rng(0)
    fast, literal = both(21.3, draw_rays(channel, rng), rng, PulseRadio(snr=300))
    assert np.abs(fast - literal)[50:-50].max() < 1e-5 * literal.max()
    assert np.abs(fast - literal).max() < literal.max() / 100  # a pulse astride two intervals: one repetition's worth


def test_the_noise_has_the_literal_chains_power_and_colour():
    rng = np.random.default_rng(1)
    quiet = np.array([both(1.0, ONE_RAY, rng, PAPER_RADIO) for _ in range(12)])[:, :, 200:] ** 2
    energy = np.sum(pulse()[1] ** 2)
    expected = energy / 4000 / 10**0.3 / 100 * energy  # a sample's noise, averaged, through the template
    assert quiet.mean(axis=(0, 2)) == pytest.approx([expected, expected], rel=0.05)
    fast, literal = (np.corrcoef(one[:, :-6].ravel(), one[:, 6:].ravel())[0, 1] for one in quiet.swapaxes(0, 1))
    assert fast == pytest.approx(literal, abs=0.04)


def test_range_errors_match_the_literal_chain_where_noise_matters():
    rng, radio = np.random.default_rng(2), PulseRadio(repetitions=10, snr=-24, threshold=0.5)
    literal = [detect(correlate_literally(9.0, draw_rays("cm7", rng), rng, radio), radio) for _ in range(250)]
    fast = measure_distances(np.full(3000, 9.0), rng, radio)
    assert np.mean(fast < 8.5) > 0.02  # some false alarms
    assert stats.ks_2samp(fast, literal).pvalue > 0.01


def test_the_detector_takes_the_first_peak_over_the_threshold():
    rays = Rays(np.array([0.0, 4.0, 9.0]), np.array([0.2, 0.5j, -1], np.complex64))
    output = correlate(np.array([6.0]), [rays], np.random.default_rng(0), PAPER_RADIO)[0]
    found = [detect(output, PulseRadio(threshold=threshold)) for threshold in (0.1, 0.3, 0.9)]
    assert found == pytest.approx([6.0, 7.2, 8.7], abs=0.016)


def test_distances_keep_their_shape_and_follow_the_seed():
    true = np.random.default_rng(0).uniform(1, 25, (100, 3))
    measured = measure_distances(true, np.random.default_rng(1))
    assert np.array_equal(measured, measure_distances(true, np.random.default_rng(1)))
    assert 0.02 < np.median(measured - true) < 0.07
    time, output = correlator_output(12.0, np.random.default_rng(1))
    assert time[np.argmax(output > 0.3)] == pytest.approx(40, abs=1)


@pytest.mark.parametrize("distance", [-1, 60, np.nan])
def test_a_distance_that_one_interval_cannot_hold_is_refused(distance):
    with pytest.raises(FirstpathError, match="from 0 to 60 m"):
        measure_distances(np.array([distance]), np.random.default_rng(0))
