"""The pulse radio of Poulose and Han (2020): pulses, channel, noise, averaging, correlation, threshold, distance.

Signals are complex baseband and times are in ns. `correlate_literally` takes every step on the whole pulse
train; `correlate` gives the same distribution from one interval.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array
from firstpath.simulate.channel import ChannelModel, Rays, draw_rays

_BATCH = 32  # links at a time: their signals stay in the processor's cache


@dataclass(frozen=True)
class PulseRadio:
    """The paper's table 1, and the choices that it leaves open."""

    channel: str | ChannelModel = "cm7"
    pulse_width: float = 0.5  # ns, at half the amplitude
    repetitions: int = 100
    interval: float = 200.0  # ns
    sample_rate: float = 20.0  # GHz
    snr: float = 3.0  # dB: the received train's mean power over the noise's, per sample
    threshold: float = 0.3  # share of the correlator's highest output that the first path must reach
    light_speed: float = 0.3  # m/ns, as the paper rounds it

    @property
    def samples(self) -> int:
        """In one interval."""
        return round(self.interval * self.sample_rate)


PAPER_RADIO = PulseRadio()


def pulse(radio: PulseRadio = PAPER_RADIO) -> tuple[Array, Array]:
    """The Gaussian pulse, with a peak of 1: times in ns around its centre, and amplitudes."""
    sigma = radio.pulse_width / np.sqrt(8 * np.log(2))
    reach = int(np.ceil(5 * sigma * radio.sample_rate))
    time = np.arange(-reach, reach + 1) / radio.sample_rate
    return time, np.exp(-0.5 * (time / sigma) ** 2)


def measure_distances(distances: Array, rng: np.random.Generator, radio: PulseRadio = PAPER_RADIO) -> Array:
    """Measure true distances in metres, of any shape, each through a fresh channel."""
    true = np.asarray(distances, dtype=np.float64).ravel()
    measured = np.empty_like(true)
    for start in range(0, len(true), _BATCH):
        batch = true[start : start + _BATCH]
        channels = [draw_rays(radio.channel, rng) for _ in batch]
        measured[start : start + _BATCH] = detect(correlate(batch, channels, rng, radio), radio)
    return measured.reshape(np.shape(distances))


def correlator_output(
    distance: float, rng: np.random.Generator, radio: PulseRadio = PAPER_RADIO
) -> tuple[Array, Array]:
    """One link's times in ns and correlator magnitudes, with a peak of 1."""
    output = correlate(np.array([distance]), [draw_rays(radio.channel, rng)], rng, radio)[0]
    return np.arange(radio.samples) / radio.sample_rate, output / output.max()


def correlate(distances: Array, channels: list[Rays], rng: np.random.Generator, radio: PulseRadio) -> Array:
    """The correlator's (links, samples) magnitudes.

    Every repetition meets the same channel, so their average is one interval, with late echoes folded in,
    plus noise of 1 / repetitions of the variance. White noise is white in frequency too, and is drawn there,
    only in the band that the template passes.
    """
    samples = radio.samples
    response = np.zeros((len(channels), samples), np.complex64)
    for row, distance, rays in zip(response, distances, channels, strict=True):
        taps = _sampled_response(distance, rays, radio)
        for lap in range(min(-(-len(taps) // samples), radio.repetitions)):
            echoes = taps[lap * samples : (lap + 1) * samples]
            row[: len(echoes)] += echoes * np.float32(1 - lap / radio.repetitions)  # the first intervals hear none
    template = _template_spectrum(radio)
    band = np.flatnonzero(template > 1e-4 * template[0])
    spectrum = fft.fft(response, overwrite_x=True)
    spectrum *= template
    power = np.vecdot(spectrum, spectrum).real / samples**2
    deviation = np.sqrt(samples * power / 10 ** (radio.snr / 10) / radio.repetitions / 2)
    noise = rng.standard_normal((len(channels), 2 * len(band)), np.float32).view(np.complex64)
    spectrum[:, band] += deviation[:, None] * noise
    spectrum *= template
    return np.abs(fft.ifft(spectrum, overwrite_x=True))


def correlate_literally(distance: float, rays: Rays, rng: np.random.Generator, radio: PulseRadio) -> Array:
    """The correlator's (samples,) magnitudes, by the paper's equations 1 to 5 with no shortcut."""
    from scipy.signal import oaconvolve

    shape = pulse(radio)[1]
    interval = np.zeros(radio.samples)
    interval[: len(shape)] = shape
    sent = np.tile(interval, radio.repetitions)
    received = oaconvolve(sent, _sampled_response(distance, rays, radio).astype(np.complex128))[: len(sent)]
    deviation = np.sqrt(np.vdot(received, received).real / len(sent) / 10 ** (radio.snr / 10) / 2)
    received += deviation * rng.standard_normal(2 * len(sent)).view(np.complex128)
    average = received.reshape(radio.repetitions, radio.samples).mean(axis=0)
    return np.abs(np.correlate(np.concatenate([average, average[: len(shape) - 1]]), shape))


def detect(output: Array, radio: PulseRadio = PAPER_RADIO) -> Array:
    """The distance in metres of the first peak over the threshold, from (..., samples) correlator magnitudes."""
    peaks = output >= radio.threshold * output.max(axis=-1, keepdims=True)
    peaks[..., :-1] &= output[..., :-1] >= output[..., 1:]
    return np.argmax(peaks, axis=-1) / radio.sample_rate * radio.light_speed


def _sampled_response(distance: float, rays: Rays, radio: PulseRadio) -> Array:
    """The channel at the sample rate, from the moment of sending."""
    reach = radio.interval * radio.light_speed
    if not 0 <= distance < reach:
        raise FirstpathError(f"a distance must be from 0 to {reach:g} m, which a pulse covers in one interval")
    index = (rays.delay * radio.sample_rate + (distance / radio.light_speed * radio.sample_rate + 0.5)).astype(np.intp)
    taps = np.zeros(index.max() + 1, np.complex64)
    np.add.at(taps, index, rays.gain)
    return taps


def _template_spectrum(radio: PulseRadio) -> Array:
    """Of the pulse centred on time 0, so it is real."""
    shape = pulse(radio)[1]
    centred = np.roll(np.pad(shape, (0, radio.samples - len(shape))), -(len(shape) // 2))
    return fft.fft(centred).real.astype(np.float32)
