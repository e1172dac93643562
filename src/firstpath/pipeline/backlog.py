"""Single rounds on their way to the monitor, whose cost per call is more than that of tracking one."""

from dataclasses import replace
from typing import Any

import numpy as np

from firstpath.core.types import Array, Ranges, Site
from firstpath.estimate.engine import Estimate
from firstpath.pipeline.summary import Monitor

MOST_ROUNDS = 128
_FLOAT = np.dtype(np.float64)
_KINDS = ("f8", "i4", "i4", "f8", "u1", "f8", "u1")


class Backlog:
    """Keeps bytes, which are quick to join, and safe from a caller who fills the same arrays again."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._rounds: list[tuple[bytes, ...]] = []
        self._last: tuple[Estimate, Site, Array] | None = None

    def add(self, estimate: Estimate, site: Site, heights: Array) -> None:
        """As `Monitor.add`. Flush before the site changes, or a tag's index is given to another."""
        ranges = estimate.ranges
        fixes, time, measured = estimate.fixes, ranges.time, ranges.range
        single = len(fixes.time) == 1 and len(estimate.verdicts) == len(time) and fixes.yaw is None
        if not single or ranges.reference is not None or time.dtype != _FLOAT or measured.dtype != _FLOAT:
            self.flushed().add(estimate, site, heights)
            return
        self._last = estimate, site, heights
        self._rounds.append(
            (
                time.tobytes(),
                ranges.tag.tobytes(),
                ranges.anchor.tobytes(),
                measured.tobytes(),
                estimate.verdicts.tobytes(),
                fixes.position.tobytes(),
                fixes.status.tobytes(),
            )
        )
        if len(self._rounds) >= MOST_ROUNDS:
            self.flushed()

    def flushed(self) -> Monitor:
        """The monitor, once it has had everything."""
        if self._last:
            (estimate, site, heights), columns = self._last, list(zip(*self._rounds, strict=True))
            self._last, self._rounds = None, []
            time, tag, anchor, measured, verdicts, position, status = (
                np.frombuffer(bytearray().join(column), kind) for column, kind in zip(columns, _KINDS, strict=True)
            )
            bounds = np.cumsum([0, *map(len, columns[4])])
            own: dict[str, Any] = {
                "time": time[bounds[:-1]],
                "tag": tag[bounds[:-1]],
                "position": position.reshape(-1, 3),
            }
            fixes = replace(estimate.fixes.take(np.zeros(len(status), int)), **own, status=status)
            joined = Ranges(time, tag, anchor, measured, estimate.ranges.tags, site.anchors)
            self._monitor.add(Estimate(fixes, joined, bounds, verdicts), site, heights)
        return self._monitor
