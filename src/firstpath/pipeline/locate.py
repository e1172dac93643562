"""Locating every tag in a log."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.text import listing
from firstpath.core.tracks import heights_of
from firstpath.core.types import Array, Fixes, Height, Progress, Ranges, Recording, Site, no_progress
from firstpath.estimate.layout import Inside, Side, lay_out
from firstpath.estimate.records import NEEDED_ANCHORS
from firstpath.estimate.rounds import MAX_AGE
from firstpath.estimate.worker import AHEAD_SECONDS
from firstpath.formats.read import read_anchors, read_bodies, read_imu, read_odometry, read_ranges, read_truth
from firstpath.models.load import ModelChoice
from firstpath.parallel.local import count_cores
from firstpath.pipeline.methods import ONLY_TRACKER, start_method, usual_height
from firstpath.pipeline.rounds import screen
from firstpath.pipeline.sensors import check_sensor, with_differences
from firstpath.pipeline.setup import Setup
from firstpath.pipeline.steady import Steady
from firstpath.pipeline.summary import Monitor, Summary
from firstpath.pipeline.tracking import Tracking

BLOCK_ROWS = 400_000
BLOCK_GROWTH = 5  # with many tags, so that reading ahead stays a small part of smoothing; CIRs take too much memory


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    fixes: Fixes  # one per round, by time and then tag
    _summarise: Callable[[], Summary]
    site: Site | None = None

    @cached_property
    def summary(self) -> Summary:
        """Worked out on first use: looking for misplaced anchors takes longer than locating a short log."""
        return self._summarise()

    def table(self) -> Any:
        """The fixes as an Arrow table with the columns of the fixes file; `.to_pandas()` makes a data frame."""
        from firstpath.formats.write import fixes_table

        return fixes_table(self.fixes)

    def plot(self, truth: Any = None, axes: Any = None) -> Any:
        """A Matplotlib figure of the fixes, the anchors and any `truth` from above; on `axes`, if given."""
        from firstpath.formats.figures import map_figure

        return map_figure(self.fixes, None if truth is None else read_truth(truth), self.site, axes=axes)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()

    def __repr__(self) -> str:
        return f"Result({len(self.fixes):,} fixes of the tags {listing(self.fixes.tags, 5)})"


def site_of(recording: Recording, anchors: Any) -> Site:
    """The anchors given, or else those that the log carries."""
    site = recording.site if anchors is None else read_anchors(anchors)
    if site is None:
        raise FirstpathError("these ranges do not say where the anchors are: give --anchors, or a --site with them")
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
        inside: Inside = None,
        imu: Any = None,
        odometry: Any = None,
        body: Any = None,
        output_rate: float | None = None,
    ) -> None:
        self._site = site = site_of(recording, anchors)
        self._monitor = Monitor(recent=False)
        recording = with_differences(recording, site, self._monitor)
        self._ranges, self._rows, skipped = screen(recording.ranges, site)
        if not len(self._ranges if self._rows is None else self._rows):
            raise FirstpathError(_why_unusable(recording, site, skipped))
        tags, bodies = self._ranges.tags, {} if body is None else read_bodies(body)
        if bodies and not any(tag in bodies for tag in tags) and type(bodies) is dict:
            raise FirstpathError(f"the bodies have the tags {listing([*bodies], 5)}, but the ranges {listing(tags, 5)}")
        height = usual_height(site, height)
        self._layout, self._heights = lay_out(site, side, inside=inside), heights_of(height, tags, bodies)
        if type(height) is dict and height and np.isnan(self._heights).all():
            raise FirstpathError(f"a height is given for tag {min(height)}, which has no ranges")
        self._smooth = method == "tracker" and not causal
        self._steady = None if output_rate is None else Steady(output_rate, self._smooth)
        options: dict[str, Any] = {"smooth": not causal, "max_age": max_age, "threads": threads or count_cores()}
        self._method = start_method(
            method, model, site, self._layout, height, bodies=bodies, output_rate=output_rate, **options
        )
        for source, read in ((imu, read_imu), (odometry, read_odometry)):
            if source is not None:
                if not isinstance(self._method, Tracking):
                    raise FirstpathError(ONLY_TRACKER)
                self._method.feed(check_sensor(read(source, skipped), self._ranges, bodies), tags)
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
            estimate = self._method.estimate(
                block, self._heights, end - start, time[end - 1] if end < len(time) else np.inf
            )
            self._monitor.add(estimate, self._site, self._heights)
            progress(end / len(time))
            yield self._steady.update(estimate.fixes) if self._steady else estimate.fixes
            start = end

    def checked(self, blocks: Iterator[Fixes]) -> Iterator[Fixes]:
        """The same blocks, held back until one has a position. If none has, this says why."""
        held = []
        for fixes in blocks:
            held.append(fixes)
            if np.isfinite(fixes.position[:, 0]).any():
                yield from held
                yield from blocks
                return
        raise FirstpathError(f"nothing could be located: {_why_lost(self._ranges, self.summary_job()())}")

    def summary_job(self) -> Callable[[], Summary]:
        """What works out the summary. It does not keep the ranges in memory."""
        return partial(self._monitor.summary, self._site, self._layout, self._method.notes())


def cut_between_rounds(time: Array, rows: Any) -> int:
    """At least `rows` rows, or all, ending between rounds."""
    return int(np.searchsorted(time, time[min(rows, len(time)) - 1], side="right"))


def _why_unusable(recording: Recording, site: Site, skipped: Counter[str]) -> str:
    if (heard := recording.ranges.anchors) and set(heard).isdisjoint(site.anchors):
        listed = f"{listing(site.anchors, 5)}: rename those, or a wide table's columns with --columns ID=NAME"
        return f"the ranges are to the anchors {listing(heard, 5)}, but those listed are {listed}"
    reasons = (skipped + recording.skipped).most_common(1)
    return "there are no usable ranges" + "".join(f": {count:,} {reason}" for reason, count in reasons)


def _why_lost(ranges: Ranges, summary: Summary) -> str:
    heard = [anchor.anchor for anchor in summary.anchors if anchor.ranges]
    skipped = "".join(f"; skipped {count:,} {reason}" for reason, count in summary.skipped.most_common(2))
    if len(heard) < NEEDED_ANCHORS:
        mend = skipped or "; give --join if the other anchors' ranges are in other files"
        return f"a position needs {NEEDED_ANCHORS} anchors, but only {listing(heard)} answered{mend}"
    known = ranges.anchor >= 0
    links = np.unique(np.column_stack([ranges.tag, ranges.anchor])[known], axis=0)
    if np.bincount(links[:, 0]).max() < NEEDED_ANCHORS:
        return f"no tag has ranges to {NEEDED_ANCHORS} anchors; --columns tag=NAME names the tags' column"
    order, lag = np.lexsort((ranges.time, ranges.tag)), NEEDED_ANCHORS - 1
    time, tag = ranges.time[order], ranges.tag[order]
    spans = (time[lag:] - time[:-lag])[tag[lag:] == tag[:-lag]]
    if spans.min() > MAX_AGE:
        return f"no {NEEDED_ANCHORS} ranges are within {spans.min():g} s: if those are ms, name the column time_ms"
    cause = next(iter(summary.findings), f"{NEEDED_ANCHORS} anchors never answer together with ranges that agree")
    return cause + skipped


def locate(
    ranges: Any,
    anchors: Any = None,
    *,
    site: PathLike | None = None,
    height: Height = None,
    side: Side = None,
    causal: bool = False,
    model: ModelChoice = None,
    method: str = "tracker",
    max_age: float = MAX_AGE,
    threads: int | None = None,
    inside: Inside = None,
    imu: Any = None,
    odometry: Any = None,
    body: Any = None,
    output_rate: float | None = None,
) -> Result:
    """Locate every tag in a log.

    Args:
        ranges: A path, a list of paths to join, a data frame, an array, or what `read_ranges` returns.
        anchors: Likewise; None when the log carries their coordinates.
        site: A site file, for its anchors, floors, model, and the tags' heights and bodies. Other arguments win.
        height: The tags' known height in metres, one per tag id, or None for 3D.
        side: "above" or "below" the anchors, when they lie in one plane.
        causal: Use only the past, as `Tracker` does, instead of smoothing.
        model: A model or its path, "prior", "shipped", or None for the default.
        method: "tracker", or a single-round solver: llse, mle, centroid, ls, wls, wrls.
        max_age: Seconds for which a single-round solver still uses an anchor's latest range.
        threads: How many threads share the tags; by default one per core. The result does not depend on it.
        inside: x, y and perhaps z of a point on the tags' side of a line or plane of anchors.
        imu: A table of IMU samples, in any form that `ranges` takes.
        odometry: Likewise, of wheel odometry.
        body: Likewise, of the tags' mounts on bodies.
        output_rate: Give fixes at this steady rate in Hz, instead of one for each round.
    """
    setup = Setup.of(site, anchors, body, height=height, side=side, inside=inside, model=model)
    recording = read_ranges(ranges, anchors=setup.site)
    placed = site_of(recording, setup.with_anchors(recording.site).site)
    run = LogRun(
        recording,
        placed,
        **setup.options(),
        causal=causal,
        method=method,
        max_age=max_age,
        threads=threads,
        imu=imu,
        odometry=odometry,
        output_rate=output_rate,
    )
    return Result(Fixes.concatenate(list(run.checked(run.blocks()))), run.summary_job(), placed)
