"""Giving each round a time from whatever there is: the device's clock, a logger's stamp, a counter or a rate."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from firstpath.core.limits import MAX_TAGS
from firstpath.formats.clock.jumps import LATE, Clock, creep
from firstpath.formats.devices.stamps import Stamp

SMALLEST_STEP = 0.001  # s between rounds that were logged or received together
SAME_ROUND = 0.02  # s within which single ranges to different anchors are one round
LARGEST_LAG = 2.0  # s; a device clock further behind the stamps has been stopped, and is set forward


@dataclass(slots=True)
class _Tag:
    time: float | None = None  # of the latest round
    steps: int = 0  # rounds since `origin`, kept whole so that no rounding builds up
    origin: float = 0.0
    counter: int | None = None
    stamp: Stamp | None = None
    stamp_clock: Clock | None = None
    clock: Clock | None = None
    offset: float | None = None  # stamp minus device clock
    stated: Clock | None = None
    step: float | None = None  # s between rounds in the latest full second, when stamps are whole seconds
    in_second: int | None = None  # rounds so far under this stamp, if they were counted from its start
    parts: set[str] = field(default_factory=set)  # anchors in the latest round
    recent: deque[Any] = field(default_factory=lambda: deque(maxlen=4))


class Timeline:
    """The device's clock gives the finest steps; stamps, where there are any, say where it starts."""

    def __init__(self, rate: float, clock_period: float | None, counter_period: int) -> None:
        self.rate, self._clock_period, self._counter_period = rate, clock_period, counter_period
        self.timed = False  # whether any round had a stamp or a clock
        self.keeps_stated = False  # set where a `Sequencer` follows, which also knows when each row came
        self._latest = 0.0
        self._tags: dict[str, _Tag] = {}

    def forget(self, tag: str) -> None:
        self._tags.pop(tag, None)

    def is_repeat(self, tag: str, when: tuple[Stamp | None, float | None, int | None], content: object) -> bool:
        """Whether a record came just before. With no counter or fine time, a still tag may well repeat itself."""
        stamp, clock, counter = when
        mark = counter if counter is not None else clock if clock is not None else stamp
        if mark is None or (mark is stamp and stamp.whole):
            return False
        recent = self._state(tag).recent
        if (mark, content) in recent:
            return True
        recent.append((mark, content))
        return False

    def states_times(self, tag: str) -> bool:
        return tag in self._tags and self._tags[tag].stated is not None

    def stated(self, tag: str, seconds: float) -> float | None:
        """A time that a sender states, with restarts undone. None for a row that is, so far, only very late."""
        state = self._state(tag)
        state.stated = state.stated or Clock(self._clock_period, wary=True)
        time = seconds if self.keeps_stated else state.stated.advance(seconds)
        return None if math.isnan(time) else time

    def _unwrap(self, state: _Tag, seconds: float) -> float:
        state.clock = state.clock or Clock(self._clock_period)
        return state.clock.advance(seconds)

    def place(self, tag: str, stamp: Stamp | None, clock: float | None, counter: int | None, part: str | None) -> float:
        """A record's time in seconds. `part` is its anchor when it is a single range that may join a round."""
        state = self._state(tag)
        if stamp:
            state.stamp_clock = state.stamp_clock or Clock(stamp.period)
            stamp = stamp._replace(seconds=state.stamp_clock.advance(stamp.seconds))
        if part is not None:
            apart = stamp and (
                not state.stamp or (not stamp.whole and stamp.seconds - state.stamp.seconds > SAME_ROUND)
            )
            if state.time is not None and part not in state.parts and not apart and len(state.parts) < 64:
                state.parts.add(part)
                return state.time
            state.parts = {part}
        steps = self._count(state, counter)
        if clock is not None:
            time = self._by_clock(state, self._unwrap(state, clock), stamp)
        elif stamp:
            time = self._by_stamp(state, stamp, steps)
        elif state.time is None:
            time = self._latest
        else:
            state.steps += steps
            state.time = self._latest = state.origin + state.steps / self.rate
            return state.time
        self.timed |= bool(stamp) or clock is not None
        state.time = state.origin = self._latest = time
        state.steps, state.stamp = 0, stamp
        return time

    def _state(self, tag: str) -> _Tag:
        if (state := self._tags.get(tag)) is None:
            if len(self._tags) >= MAX_TAGS:
                self._tags.clear()
            state = self._tags[tag] = _Tag()
        return state

    def _count(self, state: _Tag, counter: int | None) -> int:
        """Rounds since the last record. A counter that stands still or runs back has started again."""
        previous, state.counter = state.counter, counter
        if counter is None or previous is None:
            return 1
        steps = (counter - previous) % self._counter_period
        return steps if 0 < steps <= self._counter_period // 2 else 1

    @staticmethod
    def _by_clock(state: _Tag, seconds: float, stamp: Stamp | None) -> float:
        if stamp and (state.offset is None or stamp.seconds - seconds - state.offset > LARGEST_LAG):
            state.offset = stamp.seconds - seconds
        return seconds + (state.offset or 0.0)

    def _by_stamp(self, state: _Tag, stamp: Stamp, steps: int) -> float:
        if state.time is None or state.stamp is None:
            return max(stamp.seconds, -math.inf if state.time is None else state.time + SMALLEST_STEP)
        if not stamp.whole:
            # A step back is taken only from a stray stamp, or everything after it would be crowded there.
            stray = state.stamp.seconds - stamp.seconds > LATE
            return stamp.seconds if stray or stamp.seconds > state.time else state.time + SMALLEST_STEP
        if stamp.seconds == state.stamp.seconds:
            state.in_second = state.in_second and state.in_second + steps
            return creep(state.time, steps * (state.step or 1 / self.rate), stamp.seconds + 1)
        follows = stamp.seconds - state.stamp.seconds == 1
        if follows and state.in_second:
            state.step = 1 / state.in_second
        state.in_second = 1 if follows else None
        return stamp.seconds
