"""The tracker's constants. One set serves every site; a trained site model may replace some."""

from dataclasses import astuple, dataclass, fields

import numpy as np

from firstpath.core.types import Array


@dataclass(frozen=True)
class Tuning:
    # Calibration, as standard deviations before any range
    common_offset: float = 0.15  # m
    anchor_offset: float = 0.04  # m
    slope: float = 0.15  # m per unit of nearness
    slope_mean: float = 0.1
    calibration_time: float = 1000.0  # s, over which certainty about it fades
    lasting_time: float = 15.0  # s, over which a link's unexplained error is averaged
    lasting_share: float = 0.3  # how far that error reopens the link's offset

    # Each link's error
    noise: float = 0.035  # m, white, at the start
    noise_rate: float = 0.03  # per range, at which that adapts
    drift_scale: float = 0.8  # the drift's deviation over the mixture's core
    drift_time: float = 5.0  # s
    drift_length: float = 1.5  # m travelled
    drift_skew: float = 0.3  # extra variance per squared metre of positive drift
    roughness_rate: float = 0.02  # per range, at which the drift's scale adapts
    roughness_size: float = 0.3  # weight of large, as against persistent, innovations in that
    roughness_time: float = 30.0  # s, over which it returns to 1
    jump_rate: float = 0.3  # per s, at which the error is drawn anew from the mixture
    jump_chance: float = 0.02  # per range, likewise
    jump_kept: float = 0.7  # share of a jump that lasts
    stray_weight: float = 0.02  # of jumps that the mixture does not foresee
    stray_deviation: float = 0.5  # m
    outlier_density: float = 0.001  # per m

    # Motion
    agility: float = 0.3  # m^2/s^3, at the start
    vertical_agility: float = 0.05
    least_agility: float = 0.003
    agility_rate: float = 0.5  # per s
    agility_target: float = 1.0
    push_time: float = 0.7  # s
    push_limit: float = 6.0
    velocity_time: float = 8.0  # s, over which velocity is forgotten

    # Reported covariance
    widening: float = 1.3
    floor: float = 0.02  # m; errors that mimic a shift in position, such as the antenna's pattern, show in no range

    def record(self) -> Array:
        """As a one-element structured array, for compiled code."""
        return np.array([astuple(self)], dtype=[(field.name, "f8") for field in fields(self)])
