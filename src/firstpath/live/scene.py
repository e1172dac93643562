"""What is going on now. Adding to it is cheap; the work of describing it is done only when someone asks."""

from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from firstpath.core.types import Ranges, Site, index_ids
from firstpath.live.sinks.base import Batch

RECENT = 3.0  # s of ranges that are kept, for the links
MAX_RECENT_BATCHES = 600
MAX_RECENT_RANGES = 500_000
LINK_AGE = 1.0  # s before a tag's latest fix within which a range still shows as a link


class Scene:
    """Times named `now` are the service's monotonic clock."""

    def __init__(self, site: Site | None) -> None:
        self.site = site
        self.latest: dict[str, tuple[Batch, int, float]] = {}  # tag -> its newest fix's batch, row and time
        self._recent: deque[tuple[float, Ranges]] = deque()
        self._recent_ranges = 0
        self._anchors_heard: dict[str, float] = {}

    def add(self, ranges: Ranges, batch: Batch, now: float) -> None:
        tags = batch.fixes.tags
        self.latest.update({tags[code]: (batch, row, now) for row, code in enumerate(batch.fixes.tag.tolist())})
        self._recent.append((now, ranges))
        self._recent_ranges += len(ranges)
        while len(self._recent) > 1 and (
            self._recent[0][0] < now - RECENT
            or len(self._recent) > MAX_RECENT_BATCHES
            or self._recent_ranges > MAX_RECENT_RANGES
        ):
            self._recent_ranges -= len(self._recent.popleft()[1])
        heard = np.flatnonzero(np.bincount(ranges.anchor)).tolist()
        self._anchors_heard.update({ranges.anchors[code]: now for code in heard})

    def expire(self, before: float) -> None:
        for tag in [tag for tag, (_, _, seen) in self.latest.items() if seen < before]:
            del self.latest[tag]
        known = self.site.anchors if self.site else ()
        self._anchors_heard = {name: self._anchors_heard[name] for name in known if name in self._anchors_heard}

    def fix(self, tag: str, now: float) -> dict[str, Any]:
        """A tag's latest row of the fixes table, and its age in seconds."""
        batch, row, seen = self.latest[tag]
        return batch.rows[row] | {"age": round(now - seen, 3)}

    def silence(self, anchor: str, now: float) -> float | None:
        """Seconds since an anchor was heard, if it ever was."""
        return round(now - self._anchors_heard[anchor], 1) if anchor in self._anchors_heard else None

    def links(self, tag: str) -> list[dict[str, Any]]:
        """The latest range to each anchor, and by how much it exceeds the distance from the tag's fix."""
        batch, row, _ = self.latest[tag]
        fixes, site = batch.fixes, self.site
        parts = list(self._last_ranges(tag, fixes.time[row] - LINK_AGE))
        if not parts or site is None:
            return []
        ranges = Ranges.concatenate(parts)
        anchor = index_ids(ranges.anchors, site.anchors)[ranges.anchor]
        newest_first = np.argsort(-ranges.time, kind="stable")
        known, first = np.unique(anchor[newest_first], return_index=True)
        ranges, known = ranges.take(newest_first[first[known >= 0]]), known[known >= 0]
        then = fixes.position[row] + np.outer(ranges.time - fixes.time[row], np.nan_to_num(fixes.velocity[row]))
        apart = then - site.positions[known]
        misfit = ranges.range - np.linalg.norm(apart if site.has_heights else apart[:, :2], axis=1)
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

    def _last_ranges(self, tag: str, since: float) -> Iterable[Ranges]:
        found = 0
        for _, ranges in reversed(self._recent):
            if tag in ranges.tags and len(rows := np.flatnonzero(ranges.tag == ranges.tags.index(tag))):
                rows = rows[ranges.time[rows] >= since]
                if not len(rows) or found >= 32:
                    return
                found += len(rows)
                yield ranges.take(rows)
