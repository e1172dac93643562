"""Following one clock's readings through wraps, restarts, steps and stray values.

The functions keep to what Numba can compile, so that parsers and the live stream share them.
"""

import math
from dataclasses import dataclass, field
from typing import Any

LATE = 1.0  # s; a shorter step back is a late row
BOOT = 10.0  # s; a clock that restarts below this counts from the restart
SLACK = 0.3  # s by which a reading may lead what was expected of it
YOUNG = 8  # readings after a jump within which it may turn out to have been a stray one
# Counters of 16, 24 or 32 bits in ms or us, the radio's 40-bit clock, an hour and a day.
PERIODS = (2**40 / 63_897_600_000, 2**24 / 1e6, 2**16 / 1e3, 3600.0, 2**32 / 1e6, 2**24 / 1e3, 86400.0, 2**32 / 1e3)


@dataclass(slots=True)
class ClockState:
    """All zeros before the first reading. Times are in seconds, and links are bits of a mask."""

    last: float = 0.0  # the newest reading that was believed
    shift: float = 0.0  # from readings to times
    heard: float = 0.0  # when `last` came, by our own clock; NaN if that is not known
    links: int = 0  # that gave `last`
    step: float = 0.0  # usual, between readings
    lead: float = 0.0  # the most that readings have lately gained on our own clock in one step
    count: int = 0  # readings since the start or the latest jump
    undo: bool = False  # whether that jump can be taken back, to
    undo_last: float = 0.0
    undo_shift: float = 0.0
    doubting: bool = False  # whether readings have been out of line since `last`, from
    doubted: float = 0.0


def wrap_period(before: float, after: float, step: float, periods: tuple[float, ...] = PERIODS) -> float:
    """The period that explains a step back from `before` to `after`, given the usual step between readings; or 0."""
    for period in periods:
        if before < period and after >= 0 and after + period - before <= max(5 * step, min(BOOT, period / 100)):
            return period
    return 0.0


def shift_after(before: float, after: float, step: float, periods: tuple[float, ...] = PERIODS) -> float:
    """What to add to readings after a step back: a whole period, or enough to carry on from `before`."""
    period = wrap_period(before, after, step, periods)
    booted = step < after and after < min(BOOT, before / 2)
    return period if period else before - after + (after if booted else step)


def follow(clock: Any, reading: float, link: int, now: float, wary: bool, periods: tuple[float, ...]) -> float:
    """The time of a reading that came at `now`, given a `ClockState`'s fields. Only believed readings move `last`.

    A `wary` caller's rows may be late, so it believes a jump only when a second reading bears it out, on a link
    that gave `last`: one link alone may lag, but cannot run backwards. Until then a reading far behind gives NaN.
    """
    ahead, elapsed, step = reading - clock.last, now - clock.heard, clock.step if clock.step else 0.1
    if clock.count and ahead == 0:
        clock.links |= link
        return reading + clock.shift
    own, leap = clock.links & link != 0, abs(ahead) > max(SLACK, 3 * step)
    since = reading - clock.doubted if clock.doubting else 0.0
    borne_out = not wary or (since > 0 and (own or since > BOOT))
    recalled = clock.undo and clock.count <= YOUNG and 0 < reading - clock.undo_last < min(abs(ahead), BOOT)
    period = wrap_period(clock.last, reading, step, periods) if ahead < -LATE else 0.0
    if not clock.count:
        clock.undo = False
    elif leap and own and recalled:
        clock.shift, clock.undo = clock.undo_shift, False
    elif ahead > 0:
        if clock.step and ahead - elapsed > max(SLACK, 2 * clock.lead, 2 * step) and not borne_out:
            doubt(clock, reading)
            return reading + clock.shift
        if leap:
            mark_jump(clock)
        clock.step = clock.step + 0.2 * (min(ahead, BOOT) - clock.step) if clock.step else min(ahead, BOOT)
        clock.lead = min(ahead - elapsed, BOOT) if ahead - elapsed > clock.lead else 0.99 * clock.lead
    elif ahead >= -LATE and not (own and leap and borne_out and elapsed > 1.5 * step and since < elapsed):
        if own and leap:  # a short step back shows only by going on at the usual pace
            doubt(clock, reading)
        return reading + clock.shift
    elif period:
        clock.shift, clock.undo = clock.shift + period, False
    elif not borne_out:
        doubt(clock, reading)
        return math.nan
    elif clock.step or not wary:  # otherwise the very first reading was the stray one
        mark_jump(clock)
        clock.shift += shift_after(clock.last, reading - since, step, periods)
    clock.last, clock.heard, clock.links, clock.doubting = reading, now, link, False
    clock.count += 1
    return reading + clock.shift


def doubt(clock: Any, reading: float) -> None:
    if not clock.doubting or not 0 <= reading - clock.doubted < 2 * max(BOOT, clock.step):
        clock.doubting, clock.doubted = True, reading


def mark_jump(clock: Any) -> None:
    clock.undo, clock.undo_last, clock.undo_shift, clock.count = True, clock.last, clock.shift, 0


def creep(previous: float, step: float, limit: float) -> float:
    """The time of one more round under the same stamp: a step on, but never as far as `limit`."""
    return previous + max(min(step, (limit - previous) / 2), 1e-4)


@dataclass(slots=True)
class Clock:
    """Turns one device's readings, as they arrive, into times that run on."""

    period: float | None = None  # s, if the counter's is known
    wary: bool = False  # see `follow`
    _state: ClockState = field(default_factory=ClockState)

    def advance(self, reading: float) -> float:
        """A reading at most `LATE` before the newest is passed on as it is. A stray one moves no other."""
        return follow(self._state, reading, 1, math.nan, self.wary, (self.period,) if self.period else PERIODS)
