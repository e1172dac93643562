import numpy as np
import pytest
from scipy import stats

from firstpath.core.errors import FirstpathError
from firstpath.simulate.channel import CHANNELS, draw_fading, draw_profile, draw_rays, path_loss

# From a separate implementation, over 2000 realisations: mean excess delay and RMS spread in ns, taps within
# 10 dB and taps holding 85% at 6.5 GHz, taps within 10 dB at 500 MHz, and how often the first ray is strongest.
REFERENCE = {
    "cm1": (15.7, 16.3, 8.1, 8.5, 6.0, 0.40),
    "cm2": (20.1, 18.9, 12.4, 14.4, 8.5, 0.29),
    "cm3": (8.9, 10.1, 19.0, 27.1, 5.7, 0.14),
    "cm4": (16.7, 13.4, 132, 160, 12.4, 0.0),
    "cm5": (24.4, 29.0, 22.0, 43.5, 7.8, 0.15),
    "cm6": (77.9, 79.1, 30.7, 66.2, 14.2, 0.12),
    "cm7": (12.4, 19.6, 15.4, 79.0, 4.8, 0.41),
    "cm8": (99.7, 86.3, 196, 843, 46.7, 0.0),
    "cm9": (17.7, 20.7, 2.7, 2.3, 2.6, 0.66),
    "cm7-listing": (0.8, 1.7, 3.4, 4.1, 1.4, 0.70),
}


def moments(delay, power):
    mean = np.average(delay, weights=power)
    return mean, np.sqrt(np.average((delay - mean) ** 2, weights=power))


def tap_powers(rays, bandwidth):
    taps = (rays.delay * bandwidth + 1e-6).astype(int)
    return np.bincount(taps, rays.gain.real) ** 2 + np.bincount(taps, rays.gain.imag) ** 2


def describe(rays):
    power, wide, narrow = np.abs(rays.gain) ** 2, tap_powers(rays, 6.5), tap_powers(rays, 0.5)
    holding = 1 + np.searchsorted(np.cumsum(np.sort(wide)[::-1]), 0.85 * wide.sum())
    strong = [np.sum(taps > taps.max() / 10) for taps in (wide, narrow)]
    return *moments(rays.delay, power), strong[0], holding, strong[1], power.argmax() == 0


@pytest.mark.parametrize("name", CHANNELS)
def test_statistics_match_the_reference(name):
    rng = np.random.default_rng(1)
    measured = np.mean([describe(draw_rays(name, rng)) for _ in range(2000)], axis=0)
    assert measured[:5] == pytest.approx(REFERENCE[name][:5], rel=0.2 if name == "cm7-listing" else 0.1)
    assert measured[5] == pytest.approx(REFERENCE[name][5], abs=0.04)


@pytest.mark.parametrize(("name", "expected"), [("cm4", (16.69, 13.46)), ("cm8", (99.78, 86.57))])
def test_soft_onset_has_its_closed_form_moments_and_unit_area(name, expected):
    delay, power = draw_profile(CHANNELS[name], np.random.default_rng(0), spacing=0.01)
    assert moments(delay, power) == pytest.approx(expected, rel=0.005)
    assert power.sum() * 0.01 == pytest.approx(1, rel=0.001)


@pytest.mark.parametrize("name", ["cm1", "cm7", "cm9"])
def test_the_fading_table_matches_drawing_m_and_then_a_gamma_variate(name):
    rng, count = np.random.default_rng(2), 200_000
    m = rng.lognormal(*CHANNELS[name].nakagami, count)
    literal, gains = rng.gamma(m, 1 / m), draw_fading(CHANNELS[name], count, rng)
    assert stats.ks_2samp(np.abs(gains) ** 2, literal).statistic < 0.006
    assert np.quantile(np.abs(gains) ** 2, 0.999) == pytest.approx(np.quantile(literal, 0.999), rel=0.07)
    assert stats.kstest(np.angle(gains), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.01


@pytest.mark.parametrize(("name", "metres"), [("cm1", 0), ("cm2", 2.5), ("cm6", 12.3), ("cm9", 9.8)])
def test_the_first_cluster_is_late_only_on_request(name, metres):
    rng = np.random.default_rng(3)
    late = [draw_profile(CHANNELS[name], rng, late_start=True)[0][0] for _ in range(1500)]
    assert 0.2998 * np.mean(late) == pytest.approx(metres, rel=0.08)
    rays = draw_rays(name, rng)
    assert rays.delay.min() == 0
    assert np.sum(np.abs(rays.gain) ** 2) == pytest.approx(1, rel=1e-5)


def test_path_loss_follows_distance_frequency_and_shadowing():
    loss = path_loss("CM3", np.full(20_000, 10.0), np.random.default_rng(0), frequency=10.0)
    assert loss.mean() == pytest.approx(35.4 + 16.3 + 20 * 1.03 * np.log10(2), abs=0.05)
    assert loss.std() == pytest.approx(1.9, rel=0.03)
    with pytest.raises(FirstpathError, match="cm7-listing"):
        draw_rays("cm10", np.random.default_rng(0))
