"""The IEEE 802.15.4a channel models CM1 to CM9 (Molisch et al.). Times are in ns and rates in 1/ns.

A realisation is h(t) = sum over clusters l and rays k of a_kl exp(j phi_kl) delta(t - T_l - tau_kl).
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import gammainc

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array

DENSE_SPACING = 1 / 6.5  # ns between the rays of a dense model; well under CM7's first decay time
DECAYS_KEPT = 10  # a cluster's rays end after this many decay times
_TABLE_BITS = 16


@dataclass(frozen=True)
class SoftOnset:
    """A first cluster whose power goes as (1 - depth exp(-t / rise)) exp(-t / decay)."""

    depth: float
    rise: float
    decay: float


@dataclass(frozen=True, kw_only=True)
class ChannelModel:
    """One environment's parameters."""

    loss: tuple[float, float, float]  # dB at 1 m, distance exponent, shadowing in dB
    frequency_exponent: float
    nakagami: tuple[float, float]  # mean and deviation of ln m
    clusters: tuple[float, float, float, float] | None = None  # mean count, rate, decay, shadowing in dB; or just one
    ray_rates: tuple[float, float, float] | None = None  # two rates and the first one's chance; or dense rays
    ray_decay: tuple[float, float] = (0.0, 0.0)  # at delay 0, and its growth with the cluster's delay
    onset: SoftOnset | None = None
    first_ray_m: float | None = None
    delayed: bool = False  # the standard lets the first cluster arrive late


def _clustered(*values: float, delayed: bool = False) -> ChannelModel:
    """A row of the table below."""
    loss, exponent, shadowing, kappa, count, rate, decay, spread, rate1, rate2, chance, ray_decay, m, m_spread = values
    return ChannelModel(
        loss=(loss, exponent, shadowing),
        frequency_exponent=kappa,
        clusters=(count, rate, decay, spread),
        ray_rates=(rate1, rate2, chance),
        ray_decay=(ray_decay, 0.0),
        nakagami=(m, m_spread),
        delayed=delayed,
    )


_INDUSTRIAL_LOS = ChannelModel(
    loss=(56.7, 1.2, 6.0),
    frequency_exponent=-1.103,
    clusters=(4.75, 0.0709, 13.47, 4.32),
    ray_decay=(0.651, 0.926),
    nakagami=(0.36, 1.13),
    first_ray_m=12.99,
)

# fmt: off
CHANNELS = {
    #                 loss               kappa clusters                    ray rates               decay Nakagami
    "cm1": _clustered(43.9, 1.79, 2.22,  1.12, 3.0, 0.047, 22.61, 2.75,    1.54, 0.15, 0.095,      12.53, 0.67, 0.28),
    "cm2": _clustered(48.7, 4.58, 3.51,  1.53, 3.5, 0.12, 26.27, 2.93,     1.77, 0.15, 0.045,      17.5, 0.69, 0.32,
                      delayed=True),
    "cm3": _clustered(35.4, 1.63, 1.9,   0.03, 5.4, 0.016, 14.6, 3.0,      0.19, 2.97, 0.0184,     6.4, 0.42, 0.31),
    "cm4": ChannelModel(loss=(57.9, 3.07, 3.9), frequency_exponent=0.71, nakagami=(0.5, 0.25),
                        onset=SoftOnset(0.86, 15.21, 11.84)),
    "cm5": _clustered(45.6, 1.76, 0.83,  0.12, 13.6, 0.0448, 31.7, 3.0,    0.13, 2.41, 0.0078,     3.7, 0.77, 0.78),
    "cm6": _clustered(73.0, 2.5, 2.0,    0.13, 10.5, 0.0243, 104.7, 3.0,   0.15, 1.13, 0.062,      9.3, 0.56, 0.25,
                      delayed=True),
    "cm7": _INDUSTRIAL_LOS,
    "cm8": ChannelModel(loss=(56.7, 2.15, 6.0), frequency_exponent=-1.427, nakagami=(0.3, 1.15),
                        onset=SoftOnset(1.0, 17.35, 85.36)),
    "cm9": _clustered(48.96, 1.58, 3.96, 0.0, 3.31, 0.0305, 56.0, 3.0,     0.0225, 0.0225, 1.0,    0.92, 4.1, 2.5,
                      delayed=True),
    # The 2004 MATLAB listing's industrial LOS, whose time constants are 4.3 times shorter than the tables'.
    "cm7-listing": replace(_INDUSTRIAL_LOS, frequency_exponent=-5.6, clusters=(4.75, 0.0709, 3.1, 4.32),
                           ray_decay=(0.15, 0.21), first_ray_m=None),
}
# fmt: on


def channel_model(model: str | ChannelModel) -> ChannelModel:
    """Look a model up by name."""
    if isinstance(model, ChannelModel):
        return model
    if model.lower() not in CHANNELS:
        raise FirstpathError(f"no channel model is called {model!r}: choose from {', '.join(CHANNELS)}")
    return CHANNELS[model.lower()]


@dataclass(frozen=True, eq=False)
class Rays:
    """One realisation, cluster by cluster. The first ray is the earliest."""

    delay: Array  # (rays,) ns
    gain: Array  # (rays,) complex, with unit energy in all


def draw_profile(
    model: ChannelModel, rng: np.random.Generator, spacing: float = DENSE_SPACING, late_start: bool = False
) -> tuple[Array, Array]:
    """Draw the rays' (rays,) delays and (rays,) mean powers, before fading and on no particular scale.

    `late_start` delays the first cluster in the models that say so. It is off by default, because read as
    a range bias it is 2.5 m on average in CM2 and 12 m in CM6.
    """
    starts, energies = np.zeros(1), np.ones(1)
    if model.clusters:
        count, rate, cluster_decay, shadowing = model.clusters
        gaps = rng.exponential(1 / rate, max(1, rng.poisson(count)))
        gaps[0] *= late_start and model.delayed
        starts = np.cumsum(gaps)
        energies = np.exp(-starts / cluster_decay) * 10 ** (rng.normal(0, shadowing, len(starts)) / 10)

    delays: list[Array] = []
    powers = []
    for start, energy in zip(starts.tolist(), energies.tolist(), strict=True):
        onset = None if delays else model.onset
        decay = onset.decay if onset else model.ray_decay[0] + model.ray_decay[1] * start
        span = DECAYS_KEPT * decay
        times = _mixed_arrivals(model.ray_rates, span, rng) if model.ray_rates else np.arange(0, span, spacing)
        power = np.exp(times * (-1 / decay))
        if onset:
            power *= 1 - onset.depth * np.exp(-times / onset.rise)
            decay -= onset.depth * onset.rise * decay / (onset.rise + decay)  # the profile's integral
        power *= energy / decay
        delays.append(start + times)
        powers.append(power)
    return np.concatenate(delays), np.concatenate(powers)


def _mixed_arrivals(rates: tuple[float, float, float], span: float, rng: np.random.Generator) -> Array:
    """Times from 0 to `span`, each gap exponential at one of two rates."""
    first, second, chance = rates
    batch = 8 + int(1.3 * span / (chance / first + (1 - chance) / second))
    times = np.zeros(1)
    while times[-1] < span:
        gaps = rng.standard_exponential(batch) / np.where(rng.random(batch) < chance, first, second)
        times = np.concatenate([times, times[-1] + np.cumsum(gaps)])
    return times[times < span]


def draw_rays(
    model: str | ChannelModel, rng: np.random.Generator, spacing: float = DENSE_SPACING, late_start: bool = False
) -> Rays:
    """Draw one realisation: a profile, with Nakagami fading and a uniform phase on each ray."""
    model = channel_model(model)
    delay, power = draw_profile(model, rng, spacing, late_start)
    gain = draw_fading(model, len(delay), rng)
    if model.first_ray_m:
        gain[0] = np.sqrt(rng.gamma(model.first_ray_m, 1 / model.first_ray_m)) * np.exp(2j * np.pi * rng.random())
    gain *= np.sqrt(power, dtype=np.float32)
    gain *= 1 / np.sqrt(np.vdot(gain, gain).real)
    return Rays(delay, gain)


def draw_fading(model: ChannelModel, count: int, rng: np.random.Generator) -> Array:
    """Draw (count,) complex gains of mean power 1, each Nakagami with its own log-normal m."""
    amplitudes, phasors = _fading_tables(*model.nakagami)
    picks = rng.bit_generator.random_raw((count + 1) // 2).view(np.uint16)
    return amplitudes.take(picks[:count]) * phasors.take(picks[count : 2 * count])


@cache
def _fading_tables(location: float, spread: float) -> tuple[Array, Array]:
    """Equally likely amplitudes and phases. A look-up is ten times as fast as drawing m and then a gamma variate."""
    shares = (np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS
    nodes, weights = np.polynomial.hermite_e.hermegauss(48)
    m = np.exp(location + spread * nodes)[:, None]
    power = np.exp(np.sinh(np.linspace(-4.5, 2.6, 700)))  # densest around 1, where a large m puts everything
    below = weights @ gammainc(m, m * power) / weights.sum()
    quantiles = np.exp(np.interp(shares, below, np.log(power)))
    return np.sqrt(quantiles / quantiles.mean()).astype(np.float32), np.exp(2j * np.pi * shares).astype(np.complex64)


def path_loss(model: str | ChannelModel, distance: Array, rng: np.random.Generator, frequency: float = 5.0) -> Array:
    """Draw each link's loss in dB at (n,) distances in metres and a frequency in GHz, shadowing included."""
    model = channel_model(model)
    at_one_metre, exponent, shadowing = model.loss
    tilt = 20 * (model.frequency_exponent + 1) * np.log10(frequency / 5.0)
    return at_one_metre + 10 * exponent * np.log10(distance) + tilt + rng.normal(0, shadowing, np.shape(distance))
