"""Locating every tag in a log."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing
from firstpath.core.tracks import tag_heights
from firstpath.core.types import Array, Fixes, Height, Progress, Recording, Site, no_progress
from firstpath.estimate.engine import AHEAD_SECONDS
from firstpath.estimate.layout import Side, lay_out
from firstpath.estimate.records import NEEDED_ANCHORS
from firstpath.estimate.rounds import MAX_AGE
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.models.load import ModelChoice
from firstpath.parallel.local import count_cores
from firstpath.pipeline.methods import start_method, usual_height
from firstpath.pipeline.rounds import screen
from firstpath.pipeline.summary import Monitor, Summary

BLOCK_ROWS = 400_000
BLOCK_GROWTH = 5  # with many tags, so that reading ahead stays a small part of smoothing; CIRs take too much memory


@dataclass(frozen=True, eq=False)
class Result:
    fixes: Fixes  # one per round, by time and then tag
    _summarise: Callable[[], Summary] = field(repr=False)

    @cached_property
    def summary(self) -> Summary:
        """Worked out on first use: looking for misplaced anchors takes longer than locating a short log."""
        return self._summarise()

    def table(self) -> Any:
        """The fixes as an Arrow table with the columns of the fixes file; `.to_pandas()` makes a data frame."""
        from firstpath.formats.write import fixes_table

        return fixes_table(self.fixes)


def site_of(recording: Recording, anchors: Any) -> Site:
    """The anchors given, or else those that the log carries."""
    site = recording.site if anchors is None else read_anchors(anchors)
    if site is None:
        raise FirstpathError("these ranges do not say where the anchors are: give --anchors")
    if len(site.anchors) < NEEDED_ANCHORS:
        raise FirstpathError(f"a position needs at least {NEEDED_ANCHORS} anchors, but there are {len(site.anchors)}")
    return site


class LogRun:
    """One log's fixes, block by block, so that they need not all be in memory. The options are `locate`'s."""

    def __init__(
        self,
        recording: Recording,
        anchors: Any = None,
        *,
        height: Height = None,
        side: Side = None,
        causal: bool = False,
        model: ModelChoice = None,
        method: str = "tracker",
        max_age: float = MAX_AGE,
        threads: int | None = None,
    ) -> None:
        self._site = site = site_of(recording, anchors)
        self._ranges, self._rows, skipped = screen(recording.ranges, site)
        if not len(self._ranges if self._rows is None else self._rows):
            raise FirstpathError(_why_unusable(recording, site, skipped))
        if isinstance(height, Mapping) and height and (unheard := set(height) - set(self._ranges.tags)) == set(height):
            raise FirstpathError(f"a height is given for tag {min(unheard)}, which has no ranges")
        height = usual_height(site, height)
        self._layout, self._heights = lay_out(site, side), tag_heights(height, self._ranges.tags)
        options: dict[str, Any] = {"smooth": not causal, "max_age": max_age, "threads": threads or count_cores()}
        self._method = start_method(method, model, site, self._layout, height, **options)
        self._monitor, self._smooth = Monitor(recent=False), method == "tracker" and not causal
        self._monitor.skip(recording.skipped + skipped)

    def blocks(self, progress: Progress = no_progress) -> Iterator[Fixes]:
        time = self._ranges.time if self._rows is None else self._ranges.time[self._rows]
        start, most = 0, BLOCK_ROWS * (BLOCK_GROWTH if self._smooth and self._ranges.cir is None else 1)
        while start < len(time):
            rows = np.clip(time.searchsorted(time[start] + 5 * AHEAD_SECONDS) - start, BLOCK_ROWS, most)
            end = cut_between_rounds(time, start + rows)
            ahead = cut_between_rounds(time, min(end + rows // 4, time.searchsorted(time[end - 1] + AHEAD_SECONDS)))
            span = slice(start, max(ahead, end))
            block = self._ranges.take(span if self._rows is None else self._rows[span])
            estimate = self._method.estimate(block, self._heights, end - start)
            self._monitor.add(block, estimate, self._site, self._heights)
            progress(end / len(time))
            yield estimate.fixes
            start = end

    def summary_job(self) -> Callable[[], Summary]:
        """What works out the summary. It does not keep the ranges in memory."""
        return partial(self._monitor.summary, self._site, self._layout, self._ranges.tags)


def cut_between_rounds(time: Array, rows: Any) -> int:
    """At least `rows` rows, or all, ending between rounds."""
    return int(np.searchsorted(time, time[min(rows, len(time)) - 1], side="right"))


def _why_unusable(recording: Recording, site: Site, skipped: Counter[str]) -> str:
    if (heard := recording.ranges.anchors) and set(heard).isdisjoint(site.anchors):
        return f"the ranges are to the anchors {listing(heard, 5)}, but those listed are {listing(site.anchors, 5)}"
    reasons = (skipped + recording.skipped).most_common(1)
    return "there are no usable ranges" + "".join(f": {count:,} {reason}" for reason, count in reasons)


def locate(
    ranges: Any,
    anchors: Any = None,
    *,
    height: Height = None,
    side: Side = None,
    causal: bool = False,
    model: ModelChoice = None,
    method: str = "tracker",
    max_age: float = MAX_AGE,
    threads: int | None = None,
) -> Result:
    """Locate every tag in a log.

    Args:
        ranges: A path, data frame, array, `Ranges`, or the `Recording` that `read_ranges` returns.
        anchors: Likewise; None when the log carries their coordinates.
        height: The tags' known height in metres, one per tag id, or None for 3D.
        side: "above" or "below" the anchors, when they lie in one plane.
        causal: Use only the past, as `Tracker` does, instead of smoothing.
        model: A model or its path, "prior", "shipped", or None for the default.
        method: "tracker", or a single-round solver: llse, mle, centroid, ls, wls, wrls.
        max_age: Seconds for which a single-round solver still uses an anchor's latest range.
        threads: How many threads share the tags; by default one per core. The result does not depend on it.
    """
    recording = ranges if isinstance(ranges, Recording) else read_ranges(ranges)
    run = LogRun(
        recording,
        anchors,
        height=height,
        side=side,
        causal=causal,
        model=model,
        method=method,
        max_age=max_age,
        threads=threads,
    )
    return Result(Fixes.concatenate(list(run.blocks())), run.summary_job())
