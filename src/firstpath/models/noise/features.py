"""What the link network reads: a range against its link's past, the radio's diagnostics, and the CIR's shape."""

import math

import numpy as np

from firstpath.core.algebra import compiled, lean
from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, Ranges

FEATURES = 18
FIRST, HAS_CIR = 0, 17  # the columns that say a link has no past, and that the range has a CIR
FORGET_AFTER = 10.0  # s of silence, after which a link has no past
TAPS_BEFORE, TAPS_AFTER = 6, 26  # read one by one around the first path
TAIL_EDGES = (26, 32, 40, 52, 70, 100, 150)  # taps after it; the bands between are read as their RMS
CIR_FEATURES = TAPS_BEFORE + TAPS_AFTER + len(TAIL_EDGES)

HISTORY = np.dtype([(name, "f8") for name in ("time", "range", "level", "speed", "rx_power", "fp_power")])


def no_history(count: int) -> Array:
    """HISTORY records of links not yet heard."""
    return np.full(count, np.nan, HISTORY)


def link_features(ranges: Ranges, link: Array, histories: Array) -> Array:
    """(n, FEATURES) float32. `link` is each row's index into `histories`, which are advanced."""
    columns = (ranges.rx_power, ranges.fp_power, ranges.preamble_count)
    absent = np.full(len(ranges), np.nan)
    diagnostics = (absent if column is None else np.ascontiguousarray(column, np.float64) for column in columns)
    return _link_features(ranges.time, ranges.range, *diagnostics, link, histories)


@lean
def _squash(value: float) -> float:
    """Linear near zero and logarithmic beyond, so that centimetres and metres both show.

    The sign is dropped. With it the network learns to smooth the ranges, and its lag then misleads the tracker,
    which smooths them again.
    """
    return math.log(1.0 + min(abs(value), 300.0)) / 2


@lean
def _follow(mean: float, value: float, rate: float) -> tuple[float, float]:
    """A running mean after a value, and how far the value was from it in tens of dB."""
    if math.isnan(value) or math.isnan(mean):
        return (mean if math.isnan(value) else value), 0.0
    return mean + rate * (value - mean), min(max((value - mean) / 10, -3.0), 3.0)


@compiled
def _link_features(
    time: Array, measured: Array, rx_power: Array, fp_power: Array, preamble: Array, link: Array, histories: Array
) -> Array:
    features = np.zeros((len(time), FEATURES), np.float32)
    for row in range(len(time)):
        past, out, value = histories[link[row]], features[row], measured[row]
        elapsed = time[row] - past.time
        if 0 < elapsed < FORGET_AFTER:
            surprise = value - past.level - past.speed * elapsed
            out[1], out[2] = math.log(max(elapsed, 1e-3) / 0.1) / 2, _squash((value - past.range) / 0.03)
            out[3], out[4] = _squash(surprise / 0.03), value == past.range
            # An alpha-beta filter that a jump moves the level of, but not the speed.
            gain = elapsed / (elapsed + 0.15)
            past.level += past.speed * elapsed + (gain if abs(surprise) < 1.0 else 1.0) * surprise
            past.speed += 0.3 * gain**2 * min(max(surprise, -0.3), 0.3) / elapsed
            rate = elapsed / (elapsed + 4.0)
        else:
            out[FIRST], rate = 1.0, 1.0
            past.level, past.speed, past.rx_power, past.fp_power = value, 0.0, np.nan, np.nan
        past.time, past.range = time[row], value
        distance = math.log(min(max(value, 0.3), 200.0) / 5)
        out[5] = distance

        # Differences of powers need no known scale. A level is used only where it can be dBm.
        rx, fp = rx_power[row], fp_power[row]
        past.rx_power, out[6] = _follow(past.rx_power, rx if abs(rx) < 200 else np.nan, rate)
        past.fp_power, out[7] = _follow(past.fp_power, fp if abs(fp) < 200 else np.nan, rate)
        if -5 < rx - fp < 40:
            out[8], out[9] = 1.0, (rx - fp - 5) / 5
        if -115 < rx < -60:
            out[10], out[11] = 1.0, (rx + 85) / 8
        if -125 < fp < -60:
            out[12], out[13], out[14] = 1.0, (fp + 88) / 8, (fp + 88 + 8.7 * distance) / 8
        if 16 <= preamble[row] <= 4096:
            out[15], out[16] = 1.0, math.log(preamble[row] / 400)
    return features


def cir_features(ranges: Ranges) -> tuple[Array, Array] | None:
    """(n, CIR_FEATURES) float32 around the first path, over the highest tap, and which rows have them."""
    if ranges.cir is None:
        return None
    first_path = np.full(len(ranges), np.nan) if ranges.first_path is None else ranges.first_path.astype(np.float64)
    features, present, missed = _cir_features(np.ascontiguousarray(ranges.cir, np.float32), first_path)
    if 2 * missed > present.sum() + missed >= 1:
        raise FirstpathError(
            "the CIR window misses the first path: save taps on both sides of it, "
            "and count first_path from the first tap saved"
        )
    return features, present


@compiled
def _cir_features(cir: Array, first_path: Array) -> tuple[Array, Array, int]:
    features, present, missed = np.zeros((len(cir), CIR_FEATURES), np.float32), np.zeros(len(cir), np.bool_), 0
    for row in range(len(cir)):
        taps, length, highest = cir[row], 0, 0.0
        while length < len(taps) and np.isfinite(taps[length]):
            highest, length = max(highest, abs(taps[length])), length + 1
        if highest == 0:
            continue
        start = first_path[row]
        if math.isnan(start):  # not given: the first tap well over the noise
            start = 0.0
            while abs(taps[int(start)]) < 0.25 * highest:
                start += 1.0
        if not 0 <= start <= length - 4:
            missed += 1
            continue
        present[row], whole, fraction = True, int(start), start % 1.0
        for i in range(TAPS_BEFORE + TAPS_AFTER):
            tap = whole + i - TAPS_BEFORE
            if 0 <= tap < length - 1:
                features[row, i] = 2 * math.sqrt(abs(taps[tap] + fraction * (taps[tap + 1] - taps[tap])) / highest)
        for band in range(len(TAIL_EDGES)):
            low, high = (
                (whole + TAIL_EDGES[band - 1], whole + TAIL_EDGES[band]) if band else (whole - 30, whole - TAPS_BEFORE)
            )
            squares, count = 0.0, 0
            for tap in range(max(low, 0), min(high, length)):
                squares, count = squares + taps[tap] ** 2, count + 1
            features[row, TAPS_BEFORE + TAPS_AFTER + band] = 2 * math.sqrt(math.sqrt(squares / max(count, 1)) / highest)
    return features, present, missed
