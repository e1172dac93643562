"""A link's impulse response: traced paths, plus diffuse echoes with the 802.15.4a profile of its environment."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from firstpath.core.compiling import cached_njit
from firstpath.core.types import Array
from firstpath.simulate.channel import CHANNELS, draw_fading, draw_profile
from firstpath.simulate.fields import directions
from firstpath.simulate.receiver import ARRIVAL, PULSE_SIGMA, RESPONSE_TAPS, SEARCHED, TAP_METRES

ENVIRONMENTS = {  # clear and obstructed
    "home": ("cm1", "cm2"),
    "office": ("cm3", "cm4"),
    "outdoor": ("cm5", "cm6"),
    "industrial": ("cm7", "cm8"),
}
_ECHOES = RESPONSE_TAPS - ARRIVAL  # one a tap
_LATE = SEARCHED.stop
_POOL = 4096  # fading amplitudes, which the anchors start reading at different places
_SHADOW_TAPS = 1.5  # echoes this soon after the direct path pass what it passes, and share its loss
_NEARBY = (0.35, 4.0)  # share of the echoes' power, and its decay in taps, from things beside the antennas
_REACH = 4  # taps on each side of a pulse's centre
_CIRCLE = np.exp(2j * np.pi * np.arange(1024) / 1024).astype(np.complex64)


@cache
def mean_profile(channel: str) -> Array:
    """A channel model's mean power in each tap after the direct path, summing to 1."""
    rng, profile = np.random.default_rng(0), np.zeros(_ECHOES)
    for _ in range(100):
        delay, power = draw_profile(CHANNELS[channel], rng, spacing=0.25)
        profile += np.bincount(np.ceil(delay).astype(int), power / power.sum(), _ECHOES)[:_ECHOES]
    profile[:2] = 0, profile[2] / 2  # within a pulse's width, the model's rays are the direct path itself
    share, decay = _NEARBY
    nearby = np.exp(-np.arange(_ECHOES) / decay) * (profile > 0)
    return (1 - share) * profile / profile.sum() + share * nearby / nearby.sum()


@dataclass(frozen=True, eq=False)
class Echoes:
    """Each diffuse echo is two plane waves, so it fades as the tag moves and holds when it stops."""

    profiles: Array  # (2, echoes) mean power, clear and obstructed
    waves: Array  # (echoes, 2, 3) turns a metre
    fading: Array  # (_POOL + 2 * echoes,) complex
    views: Array  # (anchors, 4): a shift in space and a start in `fading`, which make each anchor's echoes its own

    @classmethod
    def draw(cls, environment: str, anchors: int, wavelength: float, rng: np.random.Generator) -> Self:
        """Draw a site's echoes."""
        channels = ENVIRONMENTS[environment]
        # An echo turns against the direct path by 2 sin(angle between them / 2), and early ones come from near it.
        widest = np.minimum((np.arange(_ECHOES)[:, None] + 1) / 12, 1.4)
        turns = widest * rng.uniform(0.1, 1, (_ECHOES, 2)) ** 2 / wavelength
        return cls(
            np.stack([mean_profile(channel) for channel in channels]),
            directions((_ECHOES, 2), rng) * turns[:, :, None],
            draw_fading(CHANNELS[channels[0]], _POOL + 2 * _ECHOES, rng),
            np.column_stack([rng.uniform(-500, 500, (anchors, 3)), rng.integers(0, _POOL, anchors)]),
        )

    def respond(
        self, anchor: Array, position: Array, paths: tuple[Array, Array], diffuse: Array, phase: Array, taps: int
    ) -> tuple[Array, Array]:
        """Return (n, taps) complex responses, and the (n,) power that arrives after SEARCHED.

        `paths` holds (n, paths) extra lengths and complex amplitudes, the direct path first. `diffuse` is the
        echoes' (n, 2) amplitude in all, and the share of it that is left at the direct path. `phase` is where
        the (n,) straight-line arrivals fall between two taps.
        """
        delay = ARRIVAL + phase[:, None] + paths[0] / TAP_METRES
        view = self.views[anchor]
        view[:, :3] += position
        return _render(delay, paths[1], diffuse, view, self.profiles, self.waves, self.fading, _CIRCLE, taps)


@cached_njit
def _shape(fraction: float, weights: Array) -> None:
    """Fill in a pulse of unit energy whose centre is `fraction` after tap _REACH - 1."""
    for tap in range(2 * _REACH):
        weights[tap] = np.exp(-0.5 * ((tap + 1 - _REACH - fraction) / PULSE_SIGMA) ** 2)
        weights[tap] /= (np.pi * PULSE_SIGMA**2) ** 0.25


@cached_njit
def _render(
    delay: Array,
    gain: Array,
    diffuse: Array,
    view: Array,
    profiles: Array,
    waves: Array,
    fading: Array,
    circle: Array,
    taps: int,
) -> tuple[Array, Array]:
    response, late = np.zeros((len(delay), taps), np.complex64), np.zeros(len(delay))
    weights = np.zeros(2 * _REACH, np.float32)
    shadowed = np.exp(-np.arange(_ECHOES) / _SHADOW_TAPS)
    remaining = np.zeros((2, _ECHOES + 1))
    for echo in range(_ECHOES - 1, -1, -1):
        for kind in range(2):
            remaining[kind, echo] = remaining[kind, echo + 1] + profiles[kind, echo]

    for row in range(len(delay)):
        for path in range(delay.shape[1]):
            if gain[row, path] == 0:
                continue
            if delay[row, path] >= _LATE:
                late[row] += abs(gain[row, path]) ** 2
            first = int(delay[row, path]) + 1 - _REACH
            _shape(delay[row, path] % 1, weights)
            for tap in range(min(2 * _REACH, taps - first)):
                response[row, first + tap] += gain[row, path] * weights[tap]

        amplitude, left = diffuse[row, 0], diffuse[row, 1]
        first, blend, shadow = int(delay[row, 0]) + 1 - _REACH, 0.5 * (1 - left), np.log(left)
        after = min(max(_LATE - int(delay[row, 0]), 0), _ECHOES)
        late[row] += amplitude**2 * ((1 - blend) * remaining[0, after] + blend * remaining[1, after])
        _shape(delay[row, 0] % 1, weights)
        x, y, z, pool = view[row, 0], view[row, 1], view[row, 2], int(view[row, 3])
        for echo in range(1, min(_ECHOES, taps - first)):
            ray = np.complex64(0)
            for wave in range(2):
                turns = waves[echo, wave, 0] * x + waves[echo, wave, 1] * y + waves[echo, wave, 2] * z
                ray += fading[pool + 2 * echo + wave] * circle[int(1024 * turns) & 1023]
            size = amplitude * np.sqrt(((1 - blend) * profiles[0, echo] + blend * profiles[1, echo]) / 2)
            if echo < 8 * _SHADOW_TAPS:
                size *= np.exp(shadow * shadowed[echo])
            ray *= np.float32(size)
            for tap in range(min(2 * _REACH, taps - first - echo)):
                response[row, first + echo + tap] += ray * weights[tap]
    return response, late
