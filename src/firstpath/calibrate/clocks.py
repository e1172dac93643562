"""Differences of distance from raw arrivals, by keeping track of the anchors' free-running clocks.

Packets between anchors feed the clocks' filters at once. A tag's packet waits `hold` seconds for the other anchors'
reports of it, and is then compared with what every clock read at that instant.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from firstpath.calibrate.clock_pair import NEIGHBOURS, PAIR, TICK, convert, elapsed, find_pair, is_two_way, observe
from firstpath.calibrate.timescale import NEARBY, READING, WORST_SYNC, find_reading, read_clocks
from firstpath.core.algebra import compiled, sight, vector
from firstpath.core.limits import MAX_RANGE, MAX_TAGS
from firstpath.core.ticks import TICKS_PER_SECOND
from firstpath.core.types import Array, Arrivals, Ranges, Site, index_ids

HOLD = 0.05  # s
MOST_WAITING = 4096  # rows
MEMORY = 100  # of an anchor's latest packets with tags, over which its state is judged

SYNC, UPLINK, DOWNLINK, DONE = range(4)
# `anchor` and `other` are the receiver and the tag, the sender and the tag, or the sender and the receiver.
_ROW = np.dtype(
    [("kind", "i4"), ("anchor", "i4"), ("other", "i4"), ("ear", "i4"), ("time", "f8"), ("sent", "f8"), ("got", "f8")]
)
_DIFFERENCE = np.dtype([("time", "f8"), ("tag", "i4"), ("anchor", "i4"), ("reference", "i4"), ("metres", "f8")])
_TALLY = np.dtype([("packets", "i8"), ("lost", "i8"), ("lately_lost", "f8"), ("variance", "f8")])
_SHARED = np.dtype([("excess", "f8"), ("two_way", "i8"), ("lonely", "i8"), ("written", "i8")])


@dataclass(frozen=True)
class AnchorSync:
    anchor: str
    error: float  # m, the recent deviation of its clock when tags' packets came; NaN if it never had one to give
    synchronised: bool  # for most of its recent packets with tags


class Synchroniser:
    """Turns blocks of arrivals, in the order in which they were logged, into TDoA. How they are cut does not matter."""

    def __init__(self, site: Site, hold: float = HOLD) -> None:
        self._anchors, self._positions, self._hold = site.anchors, np.array(site.positions, np.float64), float(hold)
        self._pairs = np.zeros((len(site.anchors), NEIGHBOURS), PAIR)
        self._tallies, self._shared = np.zeros(len(site.anchors), _TALLY), np.zeros(1, _SHARED)
        self._tags: dict[str, int] = {}
        self._ears: dict[int, int] = {}  # the tags that listen -> their rows in the next two
        self._ear_pairs, self._last_heard = np.zeros((0, NEIGHBOURS), PAIR), np.zeros(0, _ROW)
        self._waiting = np.zeros(0, _ROW)
        self._skipped: Counter[str] = Counter()
        self._told: Counter[str] = Counter()

    def update(self, arrivals: Arrivals) -> Ranges:
        """The differences that are complete now. An uplink round's reference is the anchor that heard it first."""
        return self._run(self._rows(arrivals), -np.inf)

    def flush(self, before: float = np.inf) -> Ranges:
        """Those of the packets that still wait: all at the end of a log, or those logged `before` a time."""
        return self._run(np.zeros(0, _ROW), before)

    def take_skipped(self) -> Counter[str]:
        """The rows that gave nothing since the last call, by reason."""
        total = self._skipped + Counter({"heard by only one synchronised anchor": int(self._shared["lonely"][0])})
        for index in np.flatnonzero(self._tallies["lost"]):
            total[f"clock not synchronised (anchor {self._anchors[index]})"] += int(self._tallies["lost"][index])
        new, self._told = total - self._told, total
        return new

    def report(self) -> tuple[AnchorSync, ...]:
        """Of the anchors that have had packets with tags."""
        return tuple(
            AnchorSync(name, variance**0.5 if lost < packets else np.nan, lately_lost < 0.5)
            for name, (packets, lost, lately_lost, variance) in zip(self._anchors, self._tallies.tolist(), strict=True)
            if packets
        )

    def _rows(self, arrivals: Arrivals) -> Array:
        sender = index_ids(arrivals.senders, self._anchors)[arrivals.sender]
        receiver = index_ids(arrivals.receivers, self._anchors)[arrivals.receiver]
        rows = np.zeros(len(arrivals), _ROW)
        rows["time"], rows["sent"], rows["got"] = arrivals.time, arrivals.sent, arrivals.received
        rows["kind"] = np.where(sender < 0, UPLINK, np.where(receiver < 0, DOWNLINK, SYNC))
        rows["anchor"], rows["other"] = np.where(sender < 0, receiver, sender), receiver
        for reason, bad in (
            ("neither sent nor received by a listed anchor", rows["anchor"] < 0),
            ("from an anchor to itself", sender == receiver),
            ("from an anchor, with no `sent` stamp", (sender >= 0) & ~np.isfinite(arrivals.sent)),
            ("with no time or no `received` stamp", ~np.isfinite(arrivals.time + arrivals.received)),
        ):
            self._drop(rows, bad, reason)

        of_tags = np.flatnonzero((rows["kind"] == UPLINK) | (rows["kind"] == DOWNLINK))
        names = arrivals.senders + arrivals.receivers
        named = np.where(sender < 0, arrivals.sender, len(arrivals.senders) + arrivals.receiver)[of_tags]
        tags, ears = np.full((2, len(names)), -1)
        for code in named[np.sort(np.unique(named, return_index=True)[1])].tolist():
            if names[code] in self._tags or len(self._tags) < MAX_TAGS:
                tags[code] = tag = self._tags.setdefault(names[code], len(self._tags))
                ears[code] = self._ears.setdefault(tag, len(self._ears)) if code >= len(arrivals.senders) else -1
        rows["other"][of_tags], rows["ear"][of_tags] = tags[named], ears[named]
        self._drop(rows, rows["other"] < 0, f"over the limit of {MAX_TAGS:,} tags")
        if len(self._ears) > len(self._last_heard):
            self._ear_pairs = np.concatenate([self._ear_pairs, np.zeros((len(self._ears), NEIGHBOURS), PAIR)])
            self._last_heard = np.concatenate([self._last_heard, np.zeros(len(self._ears), _ROW)])
        return rows[rows["kind"] != DONE]

    def _drop(self, rows: Array, bad: Array, reason: str) -> None:
        self._skipped[reason] += int(np.count_nonzero(bad & (rows["kind"] != DONE)))
        rows["kind"][bad] = DONE

    def _run(self, new: Array, before: float) -> Ranges:
        rows = np.concatenate([self._waiting, new])
        found, self._shared["written"] = np.empty(len(rows), _DIFFERENCE), 0
        work = np.empty(NEARBY, READING), np.empty((NEARBY, NEARBY + 1))
        state = self._pairs, self._ear_pairs, self._last_heard, self._tallies, self._shared
        head = _advance(rows, len(self._waiting), self._hold, float(before), self._positions, *state, *work, found)
        self._waiting, found = rows[head:].copy(), found[: self._shared["written"][0]]
        time, tag, anchor, reference, metres = (np.ascontiguousarray(found[name]) for name in _DIFFERENCE.names or ())
        return Ranges(time, tag, anchor, metres, tuple(self._tags), self._anchors, reference=reference)


@compiled
def _advance(
    rows: Array,
    seen: int,
    hold: float,
    before: float,
    positions: Array,
    pairs: Array,
    ear_pairs: Array,
    last_heard: Array,
    tallies: Array,
    shared: Array,
    readings: Array,
    system: Array,
    found: Array,
) -> int:
    """Take in the rows from `seen` on, each after the tags' packets that have waited enough. Returns the first left."""
    head, common = 0, shared[0]
    for now in range(seen, len(rows) + 1):
        while head < now:
            row = rows[head]
            if row["kind"] != DONE:
                if now == len(rows):
                    due = row["time"] < before
                else:
                    due = abs(rows[now]["time"] - row["time"]) > hold or now - head > MOST_WAITING
                if not due:
                    break
                stamp = row["got"] if row["kind"] == UPLINK else row["sent"]
                count = read_clocks(pairs, row["anchor"], stamp, row["time"], common["excess"], readings, system)
                if count == 1:
                    _tally(tallies[row["anchor"]], np.inf)
                elif row["kind"] == UPLINK:
                    _blink(rows[head:now], readings[:count], tallies, common, found)
                else:
                    _tally(tallies[row["anchor"]], readings[0]["variance"])
                    _listen(row, last_heard[row["ear"]], ear_pairs[row["ear"]], readings[:count], common, found)
            head += 1
        if now < len(rows) and rows[now]["kind"] == SYNC:
            _synchronise(rows[now], positions, pairs, common)
    return head


@compiled
def _synchronise(row: Array, positions: Array, pairs: Array, common: Array) -> None:
    """Each end keeps its own copy of the filter. One-way pairs take the mean excess of the two-way ones."""
    sender, receiver = row["anchor"], row["other"]
    distance = sight(vector(positions[sender]), positions[receiver])[0]
    observe(pairs[receiver], sender, row["got"], row["sent"], row["time"], -1.0, distance)
    pair = pairs[sender, observe(pairs[sender], receiver, row["sent"], row["got"], row["time"], 1.0, distance)]
    if is_two_way(pair):
        common["two_way"] += 1
        common["excess"] += (pair["state"][2] - common["excess"]) / min(common["two_way"], 10 * MEMORY)
    row["kind"] = DONE


@compiled
def _blink(rows: Array, readings: Array, tallies: Array, common: Array, found: Array) -> None:
    """Gather the reports of the first row's packet: those of its tag whose stamps fall at the same instant."""
    first = last = common["written"]
    tag, time, taken, earliest = rows[0]["other"], rows[0]["time"], 0, first
    for row in rows:
        if row["kind"] != UPLINK or row["other"] != tag:
            continue
        index = find_reading(readings, len(readings), row["anchor"])
        if index < 0:
            continue
        metres = TICK * elapsed(row["got"], readings[index]["ticks"], 0.0)
        if abs(metres) > MAX_RANGE:
            continue
        row["kind"] = DONE
        if not taken >> index & 1:  # a report may be logged twice
            taken |= 1 << index
            _tally(tallies[row["anchor"]], readings[index]["variance"])
            _write(found[last], time, tag, row["anchor"], -1, metres)
            earliest, last = last if metres < found[earliest]["metres"] else earliest, last + 1
    reference, soonest = found[earliest]["anchor"], found[earliest]["metres"]
    common["lonely"] += last - first == 1
    for index in range(first, last):
        if index != earliest:
            _write(
                found[common["written"]], time, tag, found[index]["anchor"], reference, found[index]["metres"] - soonest
            )
            common["written"] += 1


@compiled
def _listen(row: Array, last: Array, pairs: Array, readings: Array, common: Array, found: Array) -> None:
    """Compare a packet with the one that its tag heard last, carried on to this instant by that link's drift.

    The drift holds the Doppler shift too, so the tag's motion between the two packets drops out.
    """
    index, slot = find_reading(readings, len(readings), last["anchor"]), find_pair(pairs, last["anchor"])
    if index > 0 and slot >= 0 and convert(pairs[slot], row["got"], row["time"], 0.0)[1] < WORST_SYNC**2:
        gap = elapsed(row["got"], last["got"], row["time"] - last["time"])
        sent_then = last["sent"] + gap * (1 + pairs[slot]["state"][1] / (TICK * TICKS_PER_SECOND))
        metres = TICK * elapsed(sent_then, readings[index]["ticks"], 0.0)
        if abs(metres) <= MAX_RANGE:
            _write(found[common["written"]], row["time"], row["other"], row["anchor"], last["anchor"], metres)
            common["written"] += 1
    observe(pairs, row["anchor"], row["got"], row["sent"], row["time"], -1.0, 0.0)
    last["anchor"], last["time"], last["sent"], last["got"] = row["anchor"], row["time"], row["sent"], row["got"]


@compiled
def _write(difference: Array, time: float, tag: int, anchor: int, reference: int, metres: float) -> None:
    difference["time"], difference["tag"], difference["anchor"] = time, tag, anchor
    difference["reference"], difference["metres"] = reference, metres


@compiled
def _tally(tally: Array, variance: float) -> None:
    """Count a packet at an anchor whose best pair has this variance, half of which is its own."""
    lost = variance == np.inf
    tally["packets"] += 1
    tally["lost"] += lost
    tally["lately_lost"] += (lost - tally["lately_lost"]) / min(tally["packets"], MEMORY)
    if not lost:
        tally["variance"] += (variance / 2 - tally["variance"]) / min(tally["packets"] - tally["lost"], MEMORY)
