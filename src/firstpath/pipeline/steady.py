"""Fixes at a steady rate, whatever the radio's."""

from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Status
from firstpath.statespace.sensors import TURN_SD

MOST_RATE = 1000.0  # Hz
LONGEST = 3.0  # s for which a fix is carried on
_COASTING_AFTER = 1.0  # s
_ACCELERATION = 1.0  # m/s^2, the deviation that carrying on allows for


class Steady:
    """Turns each tag's fixes into ones at whole multiples of 1 / rate. Each comes out with the first fix after it."""

    def __init__(self, rate: float, smoothed: bool) -> None:
        """Smoothed fixes are interpolated. Causal ones are carried on at their velocity, so as to use only the past."""
        if not 0 < rate <= MOST_RATE:
            raise FirstpathError(f"the output rate must be above 0 and at most {MOST_RATE:,.0f} Hz")
        self._rate, self._smoothed = rate, smoothed
        self._last: Fixes | None = None  # each tag's

    def update(self, fixes: Fixes) -> Fixes:
        if not len(fixes):
            return fixes
        old = 0
        if self._last is not None:
            kept = self._last.take(self._last.time > fixes.time.min() - LONGEST)
            old, fixes = len(kept), Fixes.concatenate([replace(kept, tags=fixes.tags), fixes])
        order = np.lexsort((fixes.time, fixes.tag))
        new, fixes = order >= old, fixes.take(order)
        final = np.diff(fixes.tag, append=-1) != 0
        self._last, steps = fixes.take(final), fixes.time * self._rate
        following = np.where(final, steps, np.minimum(np.roll(steps, -1), steps + LONGEST * self._rate))
        on_time = np.abs(steps - np.rint(steps)) < 1e-4
        first = np.where(on_time & new, np.rint(steps), np.floor(steps + 1e-4) + 1)
        counts = np.maximum(np.ceil(following - 1e-4) - first, on_time & new & final).astype(np.intp)
        source = np.repeat(np.arange(len(fixes)), counts)
        time = (first[source] + np.arange(len(source)) - np.repeat(np.cumsum(counts) - counts, counts)) / self._rate
        before, age = fixes.take(source), np.maximum(time - fixes.time[source], 0.0)
        yaw, position = before.yaw, before.position + age[:, None] * np.nan_to_num(before.velocity)
        if self._smoothed:
            after = fixes.take(np.where(final[source], source, source + 1))
            share = age / np.maximum(after.time - before.time, 1e-9)
            back = after.position + (time - after.time)[:, None] * np.nan_to_num(after.velocity)
            position = np.where(np.isnan(back), position, position + share[:, None] * (back - position))
            if yaw is not None and after.yaw is not None:
                yaw = np.angle(np.exp(1j * yaw) * (1 - share) + np.exp(1j * np.nan_to_num(after.yaw)) * share)
            age = age * (1 - share)
        level = before.covariance[:, 0] + before.covariance[:, 2]  # a velocity rests on about a second of positions
        growth = level * age**2 + (_ACCELERATION * age**2 / 2) ** 2
        covariance = before.covariance + growth[:, None] * (before.covariance > 0) * [1, 0, 1, 1]
        status = np.where(age > _COASTING_AFTER, np.maximum(before.status, Status.COASTING), before.status)
        steady = replace(before, time=time, position=position, covariance=covariance, status=status.astype(np.uint8))
        if before.yaw_sd is not None:
            steady = replace(steady, yaw=yaw, yaw_sd=np.hypot(before.yaw_sd, TURN_SD * age))
        return steady.take(np.lexsort((steady.tag, time)))
