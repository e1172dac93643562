"""Ranges as they arrive in; whole rounds out, each tag's in increasing time, with as little waiting as is safe."""

import math
from collections import Counter
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numba.extending import register_jitable

from firstpath.core.algebra import compiled, lean
from firstpath.core.roster import with_room
from firstpath.core.types import Array, Ranges
from firstpath.formats.clock import jumps
from firstpath.formats.clock.jumps import LATE, PERIODS, ClockState, follow
from firstpath.formats.clock.stamps import (
    AWAITED,
    ENDED,
    ENOUGH,
    NEAR,
    PACE,
    PAUSED,
    ROW,
    UNTIMED,
    link_bit,
    links_of,
    restamp,
)

HOLD = NEAR  # s after a tag's latest range for which a round or a burst that may be incomplete stays open
MARGIN = 1.25  # times the lateness that was seen, to wait
MEMORY = 10.0  # s over which that lateness fades

FRESH, HELD, READY, TOO_LATE, STRAY, REPEATED = range(6)  # a row's fate
_REASONS = {TOO_LATE: "late range", STRAY: "range with a stray time", REPEATED: "repeated"}

_TAG = np.dtype(
    [
        ("clock", np.dtype([(field.name, field.type) for field in fields(ClockState)], align=True)),
        ("pace", PACE),
        ("touched", "f8"),  # when its latest range came
        ("latest", "f8"),  # s by which a range has lately come after the tag's clock had passed it, at most,
        ("late", "f8"),  # and at least twice, as one straggler is not worth waiting for
        ("latest_stamp", "f8"),
        *[(name, "i8") for name in ("head", "tail", "brought")],  # within a call: its list of rows, and the new ones
    ],
    align=True,
)

for _function in (jumps.wrap_period, jumps.shift_after, jumps.doubt, jumps.mark_jump, follow):
    register_jitable(_function)


class Sequencer:
    """Tags and anchors must keep their indices from call to call."""

    def __init__(self) -> None:
        self.due = math.inf  # when held rows should next be looked at
        self._tags = np.zeros(0, _TAG)
        self._held: Ranges | None = None
        self._lateness = np.zeros(1)  # s, of the tag that last had some: what a new tag expects

    def forget(self, tags: list[int]) -> None:
        self._tags[[tag for tag in tags if tag < len(self._tags)]] = np.zeros((), _TAG)
        if self._held is not None and tags:
            self._held = self._held.take(~np.isin(self._held.tag, tags))

    def put(self, ranges: Ranges, skipped: Counter[str], now: float = math.nan, whole: bool = True) -> Ranges:
        """The rounds that are ready, by time and tag, once `ranges` have come. Rows that are of no use are counted.

        `now` is a steady clock's time in seconds. Without it nothing waits for late ranges; infinity ends the
        stream. `whole` says that no round is known to go on in a later call.
        """
        self._tags, held = with_room(self._tags, len(ranges.tags)), 0
        if self._held is not None:
            held = len(self._held)
            ranges = Ranges.concatenate([replace(self._held, tags=ranges.tags, anchors=ranges.anchors), ranges])
        time, fate, self.due, unchanged = _sequence(
            ranges.time, ranges.tag, links_of(ranges), ranges.range, held, now, whole, self._tags, self._lateness
        )
        self._held = None
        if unchanged:
            return ranges
        ranges, counts = replace(ranges, time=time), np.bincount(fate, minlength=REPEATED + 1)
        skipped.update({reason: int(counts[code]) for code, reason in _REASONS.items() if counts[code]})
        if counts[HELD]:
            self._held = ranges.take(np.flatnonzero(fate == HELD))
        ready = np.flatnonzero(fate == READY)
        return ranges.take(ready[np.lexsort((ranges.tag[ready], time[ready]))])


@compiled
def _sequence(
    stamp: Array, tag: Array, link: Array, value: Array, held: int, now: float, whole: bool, tags: Array, site: Array
) -> tuple[Array, Array, float, bool]:
    """Each row's time and fate; when to look again; and whether the rows can go on just as they are.

    The first `held` rows are from earlier calls.
    """
    time, fate, following = stamp.copy(), np.zeros(len(stamp), np.uint8), np.full(len(stamp), -1)
    for row in range(len(stamp)):
        tags[tag[row]].head, tags[tag[row]].brought = -1, 0
    for row in range(len(stamp)):
        own = tags[tag[row]]
        if row >= held:
            time[row] = _arrive(own, stamp[row], link[row], now, site)
        if math.isnan(time[row]):
            fate[row] = STRAY
        elif own.head < 0:
            own.head = own.tail = row
        else:
            following[own.tail], own.tail = row, row
    rows, order, due = np.empty(len(stamp), ROW), np.empty(len(stamp), np.int64), math.inf
    for first in range(len(stamp)):
        own = tags[tag[first]]
        if own.head != first:
            continue
        count = _line_up(own, time, following, fate, order)
        for index in range(count):
            row = order[index]
            rows[index].stamp, rows[index].link, rows[index].value = time[row], link[row], value[row]
        done, again = _release(own, rows[:count], now, whole)
        due = min(due, again)
        for index in range(count):
            row = order[index]
            if index < done:
                time[row] = rows[index].time
            fate[row] = HELD if index >= done else REPEATED if math.isnan(time[row]) else READY
    unchanged = True
    for row in range(len(stamp)):
        unchanged &= fate[row] == READY and time[row] == stamp[row]
        if row and (time[row] < time[row - 1] or (time[row] == time[row - 1] and tag[row] < tag[row - 1])):
            unchanged = False
    return time, fate, due, unchanged


@lean
def _arrive(own: Any, stamp: float, link: int, now: float, site: Array) -> float:
    """Follow the tag's clock, and learn how late its ranges come."""
    clock, bit = own.clock, link_bit(link)
    if not clock.count:
        own.latest = own.late = site[0]
    elif own.latest and now > own.touched:
        fading = 1 / (1 + (now - own.touched) / MEMORY)
        own.latest, own.late = own.latest * fading, own.late * fading
        site[0] = min(site[0], own.late)
    newest, heard, known = clock.last + clock.shift, clock.heard, clock.links & bit
    time = follow(clock, stamp, bit, now, True, PERIODS)
    own.touched, own.brought = now, own.brought + 1
    if clock.last + clock.shift < newest and own.pace.last > time:  # back from a stray time that was believed
        own.pace.rows, own.pace.counted, own.pace.seconds = 0, 0.0, 0.0
    elif clock.heard == heard and (time < newest or (time == newest and not known)):
        lateness = min(newest - time + now - heard, LATE)
        if lateness > own.late:
            if time != own.latest_stamp:
                own.late = site[0] = min(lateness, own.latest)
            own.latest, own.latest_stamp = max(own.latest, lateness), time
    return time


@lean
def _line_up(own: Any, time: Array, following: Array, fate: Array, order: Array) -> int:
    """Put those of a tag's rows that can still be used into `order`, by time. Returns how many they are."""
    count, row, clock = 0, own.head, own.clock
    while row >= 0:
        if own.pace.rows and time[row] < own.pace.last:
            fate[row] = TOO_LATE
        elif time[row] > clock.last + clock.shift + LATE and not (
            clock.doubting and 0 <= time[row] - clock.shift - clock.doubted + 1e-6 < 2 * jumps.BOOT
        ):
            fate[row] = STRAY
        else:
            place = count
            while place and time[order[place - 1]] > time[row]:  # they come nearly in order
                order[place] = order[place - 1]
                place -= 1
            order[place] = row
            count += 1
        row = following[row]
    return count


@lean
def _release(own: Any, rows: Array, now: float, whole: bool) -> tuple[int, float]:
    """Time the rows that need wait no longer. Returns their number, and when the next of the others is due."""
    newest, wait = own.clock.last + own.clock.shift, MARGIN * own.late
    if math.isnan(now):
        own.pace.pieces &= own.brought < ENOUGH
        until, sequel = math.inf, UNTIMED
    else:
        own.pace.pieces |= not whole
        until = newest + min(now - own.clock.heard - wait, 0.0) if now < math.inf else now
        sequel = ENDED if now == math.inf else AWAITED if now < own.touched + HOLD else PAUSED
    done = restamp(own.pace, rows, until, sequel)
    if done == len(rows) or rows[done].stamp > newest or math.isnan(now):
        return done, math.inf
    due = own.clock.heard + wait + rows[done].stamp - newest
    if rows[done].stamp <= until:  # it waits for the rest of its cluster
        due = own.touched + HOLD if rows[-1].stamp <= until else now + 0.002
    return done, max(due, now) + 1e-6
