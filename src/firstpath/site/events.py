"""Tags entering and leaving zones, and being lost and found, from fixes as they come."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from firstpath.core.algebra import compiled
from firstpath.core.files import PathLike
from firstpath.core.roster import Roster, with_room
from firstpath.core.types import Array, Fixes, Status, index_ids
from firstpath.formats.arrays import text_array, to_arrow
from firstpath.formats.write import TableWriter, open_table
from firstpath.site.schema import Zone
from firstpath.site.zones import LIKELY, SURE, Zones

LOST_AFTER = 15.0  # s without a position, unless the tag usually reports less often
SURE_FOR, LIKELY_FOR = 0.15, 5.0  # s for which a verdict must hold to change a tag's side
KINDS = ("lost", "found", "leave", "enter")  # in their order within a moment
_LOST, _FOUND, _LEAVE, _ENTER = range(4)

# `seen` is by the caller's clock, and `time` by the tag's. A pair's times are those of its last fix that was not so.
_TAG = np.dtype([("present", "?"), ("seen", "f8"), ("time", "f8"), ("patience", "f8")], align=True)
_PAIR = np.dtype([("inside", "?"), ("unsure", "f8"), ("unlikely", "f8")], align=True)


class Event(NamedTuple):
    time: float  # s, on the fixes' clock
    tag: str
    event: str  # one of KINDS
    zone: str  # empty for `lost` and `found`


class Watcher:
    """A tag is `found` at its first position. A `lost` one stays in its zones until it is seen elsewhere."""

    def __init__(self, zones: Sequence[Zone] = (), lost_after: float = LOST_AFTER) -> None:
        self._zones, self._lost_after, self._roster = Zones(zones), lost_after, Roster()
        self._tags, self._pairs = np.zeros(0, _TAG), np.zeros((0, len(zones)), _PAIR)

    def update(self, fixes: Fixes, now: float | None = None) -> list[Event]:
        """The events that these fixes show, in order. Each tag's fixes must be in order of time.

        Live, `now` is a steady clock's time, by which silence is measured. In a log, the fixes' own times serve.
        """
        latest = now if now is not None else float(fixes.time.max(initial=-math.inf))
        fixes = fixes.take(np.isfinite(fixes.position[:, 0]))
        tag = self._roster.codes(fixes.tag, fixes.tags)
        self._roster.added.clear()
        self._tags, self._pairs = (with_room(state, len(self._roster.ids)) for state in (self._tags, self._pairs))
        judged, seen = self._zones.judge(fixes), fixes.time if now is None else np.full(len(fixes), now)
        pairs = np.searchsorted(judged.row, np.arange(len(fixes) + 1)), judged.zone, judged.verdict
        rows = np.array(fixes.time), np.array(seen), tag, fixes.status != Status.AMBIGUOUS
        changes = _follow(*rows, *pairs, self._tags, self._pairs, self._lost_after)
        events = [self._event(*change) for change in changes] + self.check_silence(latest)
        return events if now is not None else sorted(events, key=lambda event: event.time)

    def check_silence(self, now: float) -> list[Event]:
        """The tags that are lost by `now`. `update` does this too."""
        lost = np.flatnonzero(self._tags["present"] & (self._tags["seen"] + self._tags["patience"] < now))
        self._tags["present"][lost] = False
        times = (self._tags["time"] + self._tags["patience"])[lost].tolist()
        return [self._event(time, tag, _LOST, -1) for time, tag in zip(times, lost.tolist(), strict=True)]

    def _event(self, time: float, tag: int, kind: int, zone: int) -> Event:
        return Event(time, self._roster.ids[tag], KINDS[kind], self._zones.ids[zone] if zone >= 0 else "")

    def is_present(self, tag: str) -> bool:
        return tag in self._roster.index and bool(self._tags["present"][self._roster.index[tag]])

    def zones_of(self, tag: str) -> list[str]:
        if tag not in self._roster.index:
            return []
        return [self._zones.ids[zone] for zone in np.flatnonzero(self._pairs["inside"][self._roster.index[tag]])]

    def counts(self) -> dict[str, int]:
        """How many tags that are not lost each zone holds."""
        return dict(zip(self._zones.ids, self._pairs["inside"][self._tags["present"]].sum(0).tolist(), strict=True))

    def set_zones(self, zones: Sequence[Zone]) -> list[Event]:
        """Go on with other zones. Tags stay in those that keep their ids, and leave those that are gone."""
        changed = Zones(zones)
        places, pairs = index_ids(self._zones.ids, changed.ids), np.zeros((len(self._pairs), len(zones)), _PAIR)
        pairs[:, places[places >= 0]] = self._pairs[:, places >= 0]
        left = np.argwhere(self._pairs["inside"] & (places < 0)).tolist()
        events = [self._event(float(self._tags["time"][tag]), tag, _LEAVE, zone) for tag, zone in left]
        self._zones, self._pairs = changed, pairs
        return events

    def forget_absent(self) -> None:
        """Free the state of tags that are lost and in no zone."""
        idle = ~self._tags["present"] & ~self._pairs["inside"].any(axis=1)
        freed = self._roster.forget([name for name, index in self._roster.index.items() if idle[index]])
        self._tags[freed] = np.zeros((), _TAG)


@compiled
def _follow(
    time: Array,
    seen: Array,
    tag: Array,
    trusted: Array,
    bounds: Array,
    zone: Array,
    verdict: Array,
    tags: Array,
    pairs: Array,
    lost_after: float,
) -> list[tuple[float, int, int, int]]:
    """Each change as time, tag, kind and zone. Fix r has the verdicts bounds[r]:bounds[r + 1]."""
    changes, verdicts = [(0.0, 0, 0, 0)][:0], np.empty(pairs.shape[1], np.int8)
    for row in range(len(time)):
        code = tag[row] + 0  # as wide as the other integers
        own, gap = tags[code], seen[row] - tags[code].seen
        if own.present and gap > own.patience:
            own.present = False
            changes.append((own.time + own.patience, code, _LOST, -1))
        if not own.present:
            changes.append((time[row], code, _FOUND, -1))
        if not own.present or time[row] < own.time:
            for index in range(len(verdicts)):
                pairs[code, index].unsure, pairs[code, index].unlikely = time[row] - SURE_FOR / 2, time[row]
        usual = min(3 * gap, 40 * lost_after) if own.patience else 0.0
        own.present, own.seen, own.time, own.patience = True, seen[row], time[row], max(lost_after, usual)
        verdicts[:] = -SURE if trusted[row] else 0
        for index in range(bounds[row], bounds[row + 1] if trusted[row] else 0):
            verdicts[zone[index]] = verdict[index]
        first = len(changes)
        for index in range(len(verdicts)):
            pair = pairs[code, index]
            against = -verdicts[index] if pair.inside else verdicts[index]
            if against < SURE:
                pair.unsure = time[row]
            if against < LIKELY:
                pair.unlikely = time[row]
            if time[row] - pair.unsure > SURE_FOR or time[row] - pair.unlikely > LIKELY_FOR:
                pair.inside, pair.unsure, pair.unlikely = not pair.inside, time[row], time[row]
                if pair.inside:
                    changes.append((time[row], code, _ENTER, index))
                else:
                    changes.insert(first, (time[row], code, _LEAVE, index))
    return changes


def events_table(events: Sequence[Event]) -> pa.Table:
    time, *texts = zip(*events, strict=True) if events else ((), (), (), ())
    return pa.Table.from_arrays([to_arrow(np.array(time, float)), *map(text_array, texts)], names=Event._fields)


class EventsWriter:
    """Takes a log's fixes block by block, and writes their events."""

    def __init__(self, table: TableWriter, zones: Sequence[Zone]) -> None:
        self._table, self._watcher = table, Watcher(zones)

    def write(self, fixes: Fixes) -> None:
        self._table.write(events_table(self._watcher.update(fixes)))


@contextmanager
def open_events(path: PathLike, zones: Sequence[Zone]) -> Iterator[EventsWriter]:
    """Like `open_fixes`, for the events that the fixes show."""
    with open_table(path) as table:
        yield EventsWriter(table, zones)
