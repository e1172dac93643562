"""Catching a table that reads without a fault but does not mean what its header seems to say."""

import re

import numpy as np

from firstpath.core.limits import MAX_TAGS
from firstpath.core.types import Array
from firstpath.formats.arrays import to_arrow, to_numpy
from firstpath.formats.tables import cells
from firstpath.formats.tables.find import option, refusal
from firstpath.formats.tables.names import ID_ROLES, Kind, find_columns, plain, role_of
from firstpath.formats.tables.parse import Parsed
from firstpath.formats.tables.table import Table

SAMPLE = 5000  # rows
JUMP = 0.3  # m between a link's successive values; more than noise
_DEVICE = re.compile(
    r"(source|src|uwb)?(device|dev|node|mac|eui|serial|asset|tracker|robot|vehicle|drone|uid)(id|name|no|number|addr|address)?"
)


def checked_tags(
    table: Table, kind: Kind, parsed: Parsed, rows: Array | slice, link: Array, value: Array
) -> tuple[Array, tuple[str, ...]]:
    """The tags of some rows, given their links and their (n,) ranges or coordinates in metres.

    With no tag column, one that names devices serves. Any other that splits the rows into tracks is refused.
    """
    tag, tags = parsed.tags()
    tag, time = tag[rows], parsed.values.get("time", parsed.rows)[rows]
    spare = {name: column for name, column in parsed.spare.items() if not role_of(name) or role_of(name) in ID_ROLES}
    for name in (name for name in spare if _DEVICE.fullmatch(plain(name.rpartition(".")[2]))):
        codes, names = cells.in_use(*cells.ids(spare[name].take(to_arrow(parsed.rows[rows])), bool(table.separator)))
        pairs = len(np.unique(codes.astype(np.int64) * (link.max() + 1) + link))
        of_anchors = "anchor" in kind.roles and pairs == len(names) == len(np.unique(link))
        if codes.min() >= 0 and len(names) <= MAX_TAGS and not of_anchors:
            return codes, names
    if spare and len(time) >= 12:
        sample = np.flatnonzero((time <= np.sort(time)[:SAMPLE][-1]) & (value != 0))  # 0 is a failed range
        picked = to_arrow(parsed.rows[rows][sample])
        for name, column in spare.items():
            group = to_numpy(cells.as_text(column.take(picked)).dictionary_encode().indices, np.int64)
            if _splits(time[sample], link[sample], value[sample], group):
                mend = option("columns", kind)
                message = f"the column {name} splits the rows into different tracks: give {mend}tag={name}"
                raise refusal(table, kind, f"{message}, or {mend}tag= if there is one tag")
    return tag, tags


def _splits(time: Array, link: Array, value: Array, group: Array) -> bool:
    """Whether most links' values jump whenever the group changes, which it often does, and hardly otherwise."""
    tracks = link + (link.max(initial=0) + 1) * group
    if not 0 < 3 * len(np.unique(tracks)) <= len(time):
        return False
    order = np.lexsort((time, link))
    switches = (np.diff(link[order]) == 0) & (np.diff(group[order]) != 0)
    if 10 * switches.sum() < len(time):
        return False
    jumps = np.abs(np.diff(value[order]))[switches]
    return bool(np.median(jumps) > max(JUMP, 4 * np.percentile(_steps(time, tracks, value)[1], 75)))


def _steps(time: Array, link: Array, value: Array) -> tuple[Array, Array]:
    """The changes in time and in value between each link's successive rows."""
    order = np.lexsort((time, link))
    same = np.diff(link[order]) == 0
    return np.diff(time[order])[same], np.abs(np.diff(value[order]))[same]


def check_time_unit(
    table: Table, kind: Kind, parsed: Parsed, time: Array, tag: Array, link: Array, value: Array | None
) -> None:
    """Refuse times that are plainly not seconds: rows far apart in time whose (n,) values, in metres, hardly differ."""
    if "time" not in parsed.unitless or len(time) < 10:
        return
    time, link = time[:SAMPLE], tag[:SAMPLE] + (link[:SAMPLE].astype(np.int64) << 32)
    if np.ptp(time) < len(time) / len(np.unique(link)) / 2:
        return
    steps, changes = _steps(time, link, time * 0 if value is None else value[:SAMPLE])
    steps, changes = steps[steps > 0], changes[steps > 0]
    if len(steps) < max(5 * len(np.unique(link)), 9) or (step := float(np.median(steps))) < 1:
        return
    whole, change = not (time % 1).any(), float(np.median(changes))
    if value is None:  # a sensor, which is of no use at one sample a second
        doubtful = True
    else:
        shuffled = np.random.default_rng(0).permutation(len(time))
        smooth = 3 * change < np.median(_steps(shuffled, link, value[:SAMPLE])[1])
        doubtful = (smooth and whole and step >= 8) or (
            step >= 20 and (smooth or (change < JUMP and "range" in kind.roles))
        )
    if doubtful:
        unit, words = ("ms", "milli") if step < 3000 else ("us", "micro") if step < 3e6 else ("ns", "nano")
        name = table.names[find_columns(table.names, kind)["time"].place]
        mend = option("columns", kind)
        message = f"the times step by {step:g}, so they look like {words}seconds: give {mend}time_{unit}={name}"
        raise refusal(table, kind, f"{message}, or time_s={name} if they are seconds")
