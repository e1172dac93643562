"""What is going on now. Adding to it is cheap; the work of describing it is done only when someone asks."""

import math
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from firstpath.core.roster import Roster, with_room
from firstpath.core.tracks import antenna_offsets
from firstpath.core.types import Array, Bodies, Fixes, Ranges, Site, index_ids

RECENT = 3.0  # s of ranges that are kept, for the links
MAX_RECENT_BATCHES = 600
MAX_RECENT_RANGES = 500_000
LINK_AGE = 1.0  # s before a tag's latest fix within which a range still shows as a link


class Scene:
    """Times named `now` are the service's monotonic clock."""

    def __init__(self, site: Site | None) -> None:
        self.site = site
        self.last_heard = -math.inf  # from any anchor
        self._roster = Roster()
        self._columns: dict[str, Array] = {}  # of each tag's latest fix
        self._seen = np.empty(0)
        self._recent: deque[tuple[float, Ranges]] = deque()
        self._recent_ranges = 0
        self._anchors_heard: dict[str, float] = {}

    @property
    def tags(self) -> Iterable[str]:
        return self._roster.index.keys()

    def __len__(self) -> int:
        return len(self._roster.index)

    def add_fixes(self, fixes: Fixes, now: float) -> None:
        tag = self._roster.codes(fixes.tag, fixes.tags)
        self._roster.added.clear()
        self._seen = with_room(self._seen, len(self._roster.ids), -math.inf)
        self._seen[tag], columns = now, fixes.columns() | {"tag": tag}
        for name, values in columns.items():
            kind = object if values.dtype.kind == "U" else values.dtype
            kept = self._columns.get(name)
            kept = np.empty((0, *values.shape[1:]), kind) if kept is None else kept
            self._columns[name] = with_room(kept, len(self._seen), {"f": np.nan, "O": ""}.get(kept.dtype.kind, 0))
            self._columns[name][tag] = values  # of a tag's several fixes, the last stays
        for name in self._columns.keys() - columns.keys():
            del self._columns[name]

    def add_ranges(self, ranges: Ranges, now: float) -> None:
        self._recent.append((now, ranges))
        self._recent_ranges += len(ranges)
        while len(self._recent) > 1 and (
            self._recent[0][0] < now - RECENT
            or len(self._recent) > MAX_RECENT_BATCHES
            or self._recent_ranges > MAX_RECENT_RANGES
        ):
            self._recent_ranges -= len(self._recent.popleft()[1])
        anchor = ranges.anchor if ranges.reference is None else np.append(ranges.anchor, ranges.reference)
        heard = np.flatnonzero(np.bincount(anchor + 1)[1:]).tolist()
        self._anchors_heard.update({ranges.anchors[code]: now for code in heard})
        self.last_heard = now

    def expire(self, before: float) -> None:
        old = np.flatnonzero((self._seen < before) & (self._seen > -math.inf))
        self._seen[old] = -math.inf
        self._roster.forget([self._roster.ids[index] for index in old.tolist()])

    def latest(self, now: float, since: float = -math.inf, tag: str | None = None) -> tuple[Fixes, Array] | None:
        """The latest fix of one tag, or of each that has had one after `since`, and their ages in seconds."""
        index = self._roster.index
        rows = np.flatnonzero(self._seen > since) if tag is None else np.array([index[tag]] if tag in index else [])
        if not len(rows):
            return None
        columns: dict[str, Any] = {name: values[rows] for name, values in self._columns.items()}
        return Fixes(**columns, tags=self._roster.ids), (now - self._seen[rows]).round(3)

    def silence(self, anchor: str, now: float) -> float | None:
        """Seconds since an anchor was heard, if it ever was."""
        return round(now - self._anchors_heard[anchor], 1) if anchor in self._anchors_heard else None

    def links(self, tag: str, bodies: Bodies | None) -> list[dict[str, Any]]:
        """The latest range to each anchor, and by how much it exceeds the distance from the tag's or body's fix."""
        if (latest := self.latest(0.0, tag=tag)) is None or (site := self.site) is None:
            return []
        fix = latest[0]
        if not (parts := list(self._last_ranges(tag, bodies or {}, fix.time[0] - LINK_AGE))):
            return []
        ranges = Ranges.concatenate(parts)
        codes = index_ids(ranges.anchors, site.anchors)
        newest_first = np.argsort(-ranges.time, kind="stable")
        known, first = np.unique(codes[ranges.anchor[newest_first]], return_index=True)
        ranges, known = ranges.take(newest_first[first[known >= 0]]), known[known >= 0]
        then = fix.position + np.outer(ranges.time - fix.time, np.nan_to_num(fix.velocity[0]))
        if bodies and fix.yaw is not None:
            mounts = [bodies[name].at if (name := ranges.tags[code]) in bodies else (0, 0, 0) for code in ranges.tag]
            then += antenna_offsets(np.reshape(mounts, (-1, 3)), np.nan_to_num(fix.yaw).repeat(len(then)))
        axes = slice(3 if site.has_heights else 2)
        misfit = ranges.range - np.linalg.norm((then - site.positions[known])[:, axes], axis=1)
        if ranges.reference is not None:
            to_reference = np.linalg.norm((then - site.positions[codes[ranges.reference]])[:, axes], axis=1)
            misfit += np.where(ranges.reference >= 0, to_reference, 0.0)
        unknown = np.full(len(ranges), np.nan)
        powers = [unknown if power is None else power for power in (ranges.rx_power, ranges.fp_power)]
        numbers = np.column_stack([ranges.range, misfit, *powers]).round(3).tolist()
        return [
            {
                "anchor": site.anchors[code],
                **dict(zip(("range", "misfit", "rx_power", "fp_power"), values, strict=True)),
            }
            for code, values in zip(known.tolist(), numbers, strict=True)
        ]

    def _last_ranges(self, tag: str, bodies: Bodies, since: float) -> Iterable[Ranges]:
        found, tags, own = 0, None, np.empty(0, bool)
        for _, ranges in reversed(self._recent):
            if ranges.tags is not tags:
                tags = ranges.tags
                own = (
                    np.array(
                        [bodies[name].body if name in bodies else name for name in tags] if bodies else tags, object
                    )
                    == tag
                )
            if len(rows := np.flatnonzero(own[ranges.tag])):
                rows = rows[ranges.time[rows] >= since]
                if not len(rows) or found >= 32:
                    return
                found += len(rows)
                yield ranges.take(rows)
