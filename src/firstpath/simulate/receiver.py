"""A DW1000-like receiver: gain control, the accumulator, leading-edge detection and the power estimates."""

from dataclasses import dataclass

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.ticks import LIGHT
from firstpath.core.types import Array

TAP_METRES = LIGHT / 998.4e6  # the chip samples at 998.4 MHz
PULSE_SIGMA = 0.95  # taps, of the Gaussian pulse after the matched filter
CIR_TAPS = 296
TAPS_BEFORE = 40  # in a reported CIR, ahead of the first path

# A response starts well ahead of the straight-line arrival. Only SEARCHED is needed for a range.
ARRIVAL = TAPS_BEFORE + 8
SEARCHED = slice(TAPS_BEFORE, TAPS_BEFORE + 72)
RESPONSE_TAPS = SEARCHED.stop + CIR_TAPS - TAPS_BEFORE

SENSITIVITY = -103.0  # dBm, where half the packets are lost
_EDGE_TO_CENTRE = 1.16  # taps: half the pulse's width, and the mean bias of interpolating between taps
_REGISTER_DBM = -121.74  # power of an amplitude of 1 a symbol, at 64 MHz pulse repetition
_CEILING_DBM = -78.3  # the gain control holds the estimates under this
_NOISE = 10.0  # RMS of a tap, a symbol
_FULL_SCALE = 19_000.0  # accumulation stops when the highest tap reaches about this
_FEWEST_SYMBOLS = 260
_NOISE_THRESHOLD = 4.0  # times the noise's RMS
_PEAK_THRESHOLD = 0.05  # of the highest tap


@dataclass(frozen=True, eq=False)
class Reception:
    """What the chip reports of n packets."""

    heard: Array  # (n,) bool; the rest means nothing where it is False
    arrival: Array  # (n,) taps into the response, of the first path's centre
    level: Array  # (n,) dBm, the true received power
    rx_power: Array  # (n,) dBm, as estimated
    fp_power: Array  # (n,) dBm
    preamble_count: Array  # (n,)
    first_path: Array  # (n,) into `cir`
    cir: Array | None  # (n, CIR_TAPS) float32


def estimated_power(level: Array) -> Array:
    """The chip's estimate in dBm of a true level: right when weak, saturating when strong."""
    return _CEILING_DBM - 12.5 * np.log10(1 + 10 ** (0.08 * (_CEILING_DBM - level)))


def receive(response: Array, late_power: Array, preamble: int, rng: np.random.Generator) -> Reception:
    """Receive (n, taps) noiseless complex responses in root milliwatts.

    With RESPONSE_TAPS taps the CIR is reported; SEARCHED.stop taps give the same ranges without it.
    `late_power` is the (n,) milliwatts that arrive after SEARCHED.
    """
    count = len(response)
    power = np.abs(response[:, SEARCHED]) ** 2
    level = 10 * np.log10(power.sum(axis=1, dtype=np.float64) + late_power + 1e-30)
    rx_power = estimated_power(level) + rng.normal(0, 0.25, count)
    gain = 10 ** ((rx_power - level - _REGISTER_DBM) / 20)
    peak = gain * np.sqrt(power.max(axis=1)) + 1e-9
    symbols = np.maximum(_FULL_SCALE / peak, _FEWEST_SYMBOLS) * rng.lognormal(0, 0.05, count)
    symbols = np.minimum(symbols, preamble - 16 - 8 * rng.integers(0, 3, count)).round()
    loud_enough = level > SENSITIVITY + rng.normal(0, 1, count)
    noise = _NOISE * np.sqrt(symbols)

    def accumulate(taps: Array) -> Array:
        hiss = rng.standard_normal((count, 2 * taps.shape[1]), np.float32).view(np.complex64)
        hiss *= (noise / np.sqrt(2)).astype(np.float32)[:, None]
        hiss += taps * (gain * symbols).astype(np.float32)[:, None]
        return np.rint(np.abs(hiss))

    searched = accumulate(response[:, SEARCHED])
    edge = leading_edge(searched, np.maximum(_NOISE_THRESHOLD * noise, _PEAK_THRESHOLD * searched.max(axis=1)))
    heard = loud_enough & np.isfinite(edge)
    edge = np.where(heard, edge, 0.0)
    whole = edge.astype(np.intp)
    rows = np.arange(count)
    first_three = searched[rows[:, None], whole[:, None] + np.arange(1, 4)].astype(np.float64)
    fp_power = 10 * np.log10((first_three**2).sum(axis=1) / symbols**2 + 1e-9) + _REGISTER_DBM

    cir = None
    if response.shape[1] == RESPONSE_TAPS:
        before, after = accumulate(response[:, : SEARCHED.start]), accumulate(response[:, SEARCHED.stop :])
        cir = np.lib.stride_tricks.sliding_window_view(np.hstack([before, searched, after]), CIR_TAPS, 1)[rows, whole]
    arrival = SEARCHED.start + edge + _EDGE_TO_CENTRE
    return Reception(heard, arrival, level, rx_power, fp_power, symbols, TAPS_BEFORE + edge - whole, cir)


@cached_njit
def leading_edge(magnitudes: Array, thresholds: Array) -> Array:
    """Where each of (n, taps) rows first rises to half of its first peak over the threshold, in 64ths, or NaN.

    The peak must come within two taps of the threshold, so a weak path just ahead of a strong one reads late.
    """
    edges = np.full(len(magnitudes), np.nan)
    for row in range(len(magnitudes)):
        taps = magnitudes[row]
        for crossing in range(2, len(taps) - 6):
            if taps[crossing] <= thresholds[row]:
                continue
            top = crossing
            while taps[top + 1] > taps[top] and (
                top < crossing + 2 or (top < crossing + 3 and taps[top + 2] < taps[top + 1])
            ):
                top += 1
            peak, curvature = float(taps[top]), 2.0 * taps[top] - taps[top - 1] - taps[top + 1]
            if taps[top] >= max(taps[top - 1], taps[top + 1]) and curvature > 0:
                peak += (taps[top + 1] - taps[top - 1]) ** 2 / (8 * curvature)
            below = top - 1
            while below > max(crossing - 2, 0) and taps[below] > peak / 2:
                below -= 1
            share = (peak / 2 - taps[below]) / max(taps[below + 1] - taps[below], 1.0)
            edges[row] = np.rint(64 * (below + min(max(share, 0.0), 1.0))) / 64
            break
    return edges
