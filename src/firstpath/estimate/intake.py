"""Taking in a round: which link each measurement is of, which are left out or stale, and what is fresh."""

import math
from typing import NamedTuple

import numpy as np

from firstpath.core.algebra import Record, lean
from firstpath.core.types import Array
from firstpath.estimate.records import NEEDED_ANCHORS
from firstpath.statespace.errors import USUAL_ERROR

USED, REJECTED, STALE, LEFT_OUT = range(4)  # what became of a measurement

OLDEST = 3.0  # s; no older measurement supports a fix
_IN_USE, _ABANDONED = 1.0, 60.0  # s of silence, before which a link keeps its place and after which any other takes it
_NEARER = 1.0  # m by which an anchor must be nearer to take a place that is in use
_STALE_AFTER = 0.3  # m travelled, over which a real range would have changed in its last digit
_POWER_TIME = 4.0  # s
_LEAST_SPREAD, _MOST_SPREAD = 0.1, 1000.0


class Columns(NamedTuple):
    """Measurements as the tracker reads them. All from `reference` on are empty when absent."""

    anchor: Array  # (n,) int32
    value: Array  # (n,) m
    reference: Array  # int32
    antenna: Array  # int32 into the mounts
    predicted_error: Array
    error_sd: Array
    rx_power: Array
    fp_power: Array


@lean
def _optional(column: Array, row: int) -> float:
    return column[row] if len(column) else np.nan


@lean
def _comes_before(columns: Columns, a: int, b: int) -> bool:
    if len(columns.reference) and columns.reference[a] != columns.reference[b]:
        return columns.reference[a] < columns.reference[b]
    if columns.value[a] != columns.value[b]:
        return columns.value[a] < columns.value[b]
    return columns.anchor[a] < columns.anchor[b]


@lean
def _nearest_first(columns: Columns, start: int, end: int, order: Array) -> int:
    """As many rows as `order` holds: the ranges, then the differences by reference. Returns their number."""
    count = 0
    for row in range(start, end):
        place = count
        while place and _comes_before(columns, row, order[place - 1]):
            if place < len(order):
                order[place] = order[place - 1]
            place -= 1
        if place < len(order):
            order[place] = row
        count = min(count + 1, len(order))
    return count


@lean(forceinline=False)
def _open_link(tag: Record, anchor: int, antenna: int, distance: float) -> int:
    """Find a place for a new link: a free one, else the one silent longest, else that of a much further anchor."""
    silent, silence, far, furthest = -1, _IN_USE, -1, distance + _NEARER
    for index in range(tag.link_count):
        link = tag.links[index]
        if tag.time - link.time > silence:
            silent, silence = index, tag.time - link.time
        if link.time < tag.time and link.range > furthest:
            far, furthest = index, link.range
    index = silent if silent >= 0 else far
    if tag.link_count < len(tag.links) and silence < _ABANDONED:
        index = tag.link_count
        tag.link_count += 1
    if index >= 0:
        link, tag.planed = tag.links[index], -np.inf
        tag.serial += 1
        link.anchor, link.antenna, link.serial, link.range = anchor, antenna, tag.serial, 0.0
        for slot in range(2 * tag.link_count):
            heard = tag.heard[slot]
            if slot // 2 == index or heard.reference == index:
                heard.time, heard.interval, heard.measured, heard.power = -np.inf, np.inf, np.nan, np.nan
    return index


@lean
def _link(tag: Record, anchor: int, antenna: int, distance: float, anchors: Array, mounts: Array) -> int:
    """The index of a link that is heard now, or -1 if there is no place for it."""
    index = -1
    for other in range(tag.link_count):
        index = other if (tag.links[other].anchor == anchor) & (tag.links[other].antenna == antenna) else index
    if index < 0:
        index = _open_link(tag, anchor, antenna, distance)
    if index >= 0:
        link = tag.links[index]
        if tag.time - link.time > OLDEST:
            tag.planed = -np.inf
        link.time = tag.time
        for axis in range(3):
            link.position[axis], link.mount[axis] = anchors[anchor, axis], mounts[antenna, axis]
        link.storey[0], link.storey[1] = anchors[anchor, 3], anchors[anchor, 4]
    return index


@lean
def _read_powers(heard: Record, rx: float, fp: float, elapsed: float) -> None:
    """Differences of powers need no known scale. A level is used only where it can be dBm."""
    heard.gap = 1.0 + (rx - fp) / 5.0 if -2.0 < rx - fp < 40.0 else 0.0
    power, heard.fading, heard.strength = fp if abs(fp) < 200.0 else rx, 0.0, 0.0
    if abs(power) < 200.0:
        heard.power = power if math.isnan(heard.power) else heard.power
        heard.fading = (power - heard.power) / 4.0
        heard.power += (power - heard.power) * min(elapsed / _POWER_TIME, 0.5)
        if -125.0 < fp < -60.0 and heard.reference < 0:  # against free space, with -74 dBm at a metre
            heard.strength = (fp + 74.0 + 20.0 * math.log10(max(heard.measured, 0.3))) / 8.0


@lean
def _mark_stale(tag: Record, travelled: float, verdicts: Array) -> None:
    """Drop from the round the values that have not changed while the tag moved, unless all say that it stands."""
    repeated = 0
    for i in range(tag.fresh_count):
        repeated += tag.heard[tag.fresh[i]].repeated
    kept, standing = 0, repeated == tag.fresh_count >= NEEDED_ANCHORS
    for i in range(tag.round_count):
        heard = tag.heard[tag.round[i]]
        if standing or not heard.repeated:
            heard.first_at = travelled
        if travelled - heard.first_at > _STALE_AFTER:
            verdicts[heard.row] = STALE
        else:
            tag.round[kept] = tag.round[i]
            kept += 1
    tag.round_count = kept


@lean
def _list_fresh(tag: Record, travelled: float) -> None:
    tag.fresh_count, links, ranges = 0, 0, False
    for slot in range(2 * tag.link_count):
        heard = tag.heard[slot]
        recent = tag.time - heard.time <= min(OLDEST, max(0.25, 2.5 * heard.interval))
        if recent and not (heard.repeated and travelled - heard.first_at > _STALE_AFTER):
            tag.fresh[tag.fresh_count] = slot
            tag.fresh_count += 1
            links |= 1 << (slot // 2) | (1 << heard.reference if heard.reference >= 0 else 0)
            ranges |= heard.reference < 0
    tag.fresh_links = 0
    for index in range(tag.link_count):
        tag.fresh_links += links >> index & 1
    tag.supported = tag.fresh_links >= NEEDED_ANCHORS + (math.isnan(tag.height) and not ranges)


@lean(forceinline=False)
def take_in(
    tag: Record, columns: Columns, start: int, end: int, anchors: Array, mounts: Array, order: Array, verdicts: Array
) -> None:
    """Note rows start:end, which are the round at tag.time. Their order makes no difference."""
    for row in range(start, end):
        verdicts[row] = LEFT_OUT
    tag.round_count, repeats = 0, False
    travelled = tag.hypotheses[tag.leader].travelled
    for i in range(_nearest_first(columns, start, end, order)):
        row = order[i]
        value, error, antenna = columns.value[row], _optional(columns.predicted_error, row), 0
        if len(columns.antenna):
            antenna = columns.antenna[row]
        paired = len(columns.reference) > 0 and columns.reference[row] >= 0
        other = _link(tag, columns.reference[row], antenna, np.inf, anchors, mounts) if paired else -1
        index = _link(tag, columns.anchor[row], antenna, np.inf if paired else value, anchors, mounts)
        if index < 0 or (paired and other < 0):
            continue
        turned = paired and tag.heard[2 * index + 1].time == tag.time  # its anchor has a pair already
        if turned:
            index, other, value, error = other, index, -value, -error
        slot = 2 * index + paired
        heard = tag.heard[slot]
        elapsed = tag.time - heard.time
        if elapsed == 0.0:
            continue
        heard.interval = elapsed if heard.interval == np.inf else 0.8 * heard.interval + 0.2 * min(elapsed, OLDEST)
        heard.repeated = value == heard.measured and other == heard.reference
        heard.time, heard.measured, heard.reference, heard.row = tag.time, value, other, row
        heard.turned = 1.0 - 2.0 * turned
        if heard.repeated:
            repeats = True
        else:
            heard.first_at = travelled
        if not paired:
            tag.links[index].range = value
        spread = _optional(columns.error_sd, row) / USUAL_ERROR
        heard.modelled = math.isfinite(error)
        heard.predicted_error = heard.given_error = error if heard.modelled else 0.0
        heard.spread = heard.given_spread = min(max(spread, _LEAST_SPREAD), _MOST_SPREAD) if spread >= 0 else 1.0
        _read_powers(heard, _optional(columns.rx_power, row), _optional(columns.fp_power, row), elapsed)
        tag.round[tag.round_count], verdicts[row] = slot, USED
        tag.round_count += 1
    if repeats:
        _list_fresh(tag, -np.inf)
        _mark_stale(tag, travelled, verdicts)
    _list_fresh(tag, travelled)
