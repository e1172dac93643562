"""The tracker's constants. One set serves every site; a trained site model may replace some."""

from dataclasses import astuple, dataclass, fields

import numpy as np

from firstpath.core.types import Array


@dataclass(frozen=True)
class Tuning:
    # Calibration, as standard deviations before any range
    common_offset: float = 0.11  # m
    anchor_offset: float = 0.035  # m
    slope: float = 0.1  # m per unit of nearness
    calibration_time: float = 500.0  # s, over which the common offset and the slope change
    offset_time: float = 45.0  # s, over which an anchor's offset changes
    offset_angle: float = 3.0  # rad, likewise
    lasting_from: float = 0.051  # m; a link's unexplained error counts from this size
    lasting_time: float = 8.4  # s, over which a link's unexplained error is averaged
    lasting_share: float = 0.8  # how far that error reopens the link's offset
    shared_from: float = 0.25  # m; the links' mean unexplained error reopens the common offset from this size

    # Each link's error
    noise: float = 0.092  # m, white, at the start
    least_noise: float = 0.051  # m
    noise_target: float = 1.3  # squared innovation, in deviations, at which it holds steady
    noise_rate: float = 0.025  # per range, at which that adapts
    drift_scale: float = 0.91  # the drift's deviation over the mixture's core
    drift_time: float = 3.0  # s
    drift_length: float = 3.5  # m travelled
    drift_skew: float = 0.4  # extra variance per squared metre of positive drift
    jump_rate: float = 1.4  # per s, at which the error is drawn anew from the mixture
    jump_chance: float = 0.2  # per range, likewise
    jump_kept: float = 0.44  # share of a jump that lasts
    stray_weight: float = 0.017  # of jumps that the mixture does not foresee
    stray_deviation: float = 0.9  # m
    outlier_density: float = 0.001  # per m

    # Motion. Agility is the density of the acceleration, in m^2/s^3.
    agility: float = 0.17  # at the start
    vertical_agility: float = 0.02  # likewise
    least_agility: float = 0.02
    agility_rate: float = 0.35  # per s, at which it adapts
    agility_target: float = 0.6  # squared push over its expected value, at which it holds steady
    held_agility: float = 3e-5  # the least vertical one, where every link has the same elevation
    held_target: float = 1.1  # the target there; over 1, so that the agility falls
    ample_elevations: float = 0.2  # variance of the elevations' sines, from which height is tracked like x and y
    push_time: float = 0.13  # s, over which corrections to velocity add up to a push
    push_limit: float = 6.0  # the most that a squared push counts as
    velocity_time: float = 6.0  # s, over which velocity is forgotten

    # Reported covariance
    widening: float = 1.05  # factor on the filter's own
    unaveraged: float = 2.0  # variance per axis that is left by misfits of unit variance, times their number
    floor: float = 0.03  # m; errors that mimic a shift in position, such as the antenna's pattern, show in no range

    def record(self) -> Array:
        """As a one-element structured array, for compiled code."""
        return np.array([astuple(self)], dtype=[(field.name, "f8") for field in fields(self)])
