"""Recordings, with whatever truth there is, as one table to learn from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import antenna_tracks, group_rows, positions_at, tag_heights
from firstpath.core.types import UNNAMED_TAG, Array, Fixes, Height, Ranges, Recording, Site, Track
from firstpath.estimate.layout import Inside, Side, lay_out
from firstpath.estimate.rounds import round_bounds
from firstpath.evaluate.align import Alignment, fit_alignment
from firstpath.formats.read import read_anchors, read_ranges, read_truth
from firstpath.pipeline.locate import locate, site_of
from firstpath.pipeline.methods import start_method, usual_height
from firstpath.pipeline.rounds import prepare
from firstpath.pipeline.sensors import with_differences
from firstpath.pipeline.summary import Monitor

RUN_GAP = 120.0  # s put between runs, so that no state carries from one to the next
# By how much the log of the errors' spread must fall, for the truth's clock to be changed, and for its frame.
CLOCK_GAIN, FRAME_GAIN = 0.005, 0.2
MISMATCH, MISMATCH_DEVIATIONS = 1.0, 4.0  # m, and fixes' deviations: truth that is typically further off is not of them


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Runs laid end to end in time. The ranges are prepared as for `locate`, and hold `true_range` where known."""

    ranges: Ranges
    site: Site | None  # None when there is only a `true_range` column
    position: Array  # (n, 3) m, the tag's true position; NaN where unknown
    run: Array  # (n,) which recording each row is from
    height: Height = None
    side: Side = None
    inside: Inside = None
    alignments: tuple[Alignment | None, ...] = ()  # what each run's truth needed, if anything
    skipped: Counter[str] = field(default_factory=Counter)
    fused: Track | None = None  # the tags by the radio and a sensor together, to stand in for the truth

    @property
    def error(self) -> Array:
        """(n,) m, measured minus true; NaN where unknown."""
        true = self.ranges.true_range
        return np.full(len(self.ranges), np.nan) if true is None else self.ranges.range - true


def load_runs(
    ranges: Sequence[Any],
    truths: Sequence[Any] = (),
    anchors: Any = None,
    height: Height = None,
    side: Side = None,
    inside: Inside = None,
    **reading: Any,
) -> TrainingData:
    """Read runs from paths or anything else that the readers take. `reading` goes to `read_ranges`.

    There is a truth table per run, or one for all, or none.
    """
    if len(truths) not in (0, 1, len(ranges)):
        raise FirstpathError(f"there are {len(ranges)} ranges files but {len(truths)} truth files: give one for each")
    anchors = None if anchors is None else read_anchors(anchors)
    recordings = [read_ranges(source, anchors=anchors, **reading) for source in ranges]
    skipped: Counter[str] = Counter()
    tracks = [read_truth(source, skipped) for source in truths] * (len(ranges) if len(truths) == 1 else 1)
    labelled = all(recording.ranges.true_range is not None for recording in recordings)
    siteless = anchors is None and recordings[0].site is None and labelled and not tracks
    site = None if siteless else site_of(recordings[0], anchors)
    height = usual_height(site, height) if site else height
    parts, positions, offsets, end = [], [], [], 0.0
    for index, recording in enumerate(recordings):
        recording = with_differences(recording, site, Monitor(recent=False)) if site else recording
        part, dropped = prepare(recording.ranges, site)
        skipped += recording.skipped + dropped
        if not len(part):
            raise FirstpathError(f"ranges file {index + 1} has no usable ranges")
        position, offset = np.full((len(part), 3), np.nan), None
        if site and tracks:
            part, position, offset = _label(
                part, site, tracks[index], smoothed(part, site, height, side, inside), height
            )
        shift = end + RUN_GAP - part.time[0] if index else 0.0
        parts.append(replace(part, time=part.time + shift))
        positions.append(position)
        offsets.append(offset)
        end = parts[-1].time[-1]
    joined, run = Ranges.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    order = np.lexsort((joined.tag, joined.time))
    position = np.concatenate(positions)[order]
    return TrainingData(joined.take(order), site, position, run[order], height, side, inside, tuple(offsets), skipped)


def smoothed(ranges: Ranges, site: Site, height: Height, side: Side, inside: Inside) -> Fixes:
    """A fix for each round of prepared ranges."""
    method = start_method("tracker", None, site, lay_out(site, side, inside=inside), height, smooth=True)
    return method.estimate(ranges, tag_heights(height, ranges.tags), len(ranges)).fixes


def fused_track(recording: Recording, site: Site | None, tags: Sequence[str], **options: Any) -> Track:
    """Where the tags' antennas were, by the smoother with `locate`'s options."""
    options["model"] = None  # a site file may name the model that is being trained
    fixes = locate(recording, site, **options).fixes
    fixes = fixes.take(np.isfinite(fixes.position[:, 0]))
    track = Track(fixes.time, fixes.tag, fixes.position, fixes.tags, fixes.yaw)
    return antenna_tracks(track, tags, options.get("body") or {})


def true_values(ranges: Ranges, site: Site, position: Array) -> Array:
    """(n,) m that a perfect radio would have measured at (n, 3) positions."""
    values = np.linalg.norm(position - site.positions[ranges.anchor], axis=1)
    if ranges.reference is not None:
        values -= (ranges.reference >= 0) * np.linalg.norm(position - site.positions[ranges.reference], axis=1)
    return values


def _label(
    ranges: Ranges, site: Site, truth: Track, fixes: Fixes, height: Height
) -> tuple[Ranges, Array, Alignment | None]:
    """Each range's true position and value, and what had to be done to the truth for those.

    An alignment would take up the untrained track's own biases. So the ranges judge whether one is needed.
    """
    located = np.repeat(fixes.position, np.diff(round_bounds(ranges)), axis=0)
    given = np.isfinite(tag_heights(height, ranges.tags))[ranges.tag]

    def where(alignment: Alignment) -> Array:
        position = positions_at(alignment.apply(truth), ranges.time, ranges.tag, ranges.tags)
        position[:, 2] = np.where(given | np.isnan(position[:, 2]), located[:, 2], position[:, 2])
        return position

    def scatter(alignment: Alignment) -> float:
        """The log of how widely the errors spread about each anchor's offset."""
        error = ranges.range - true_values(ranges, site, where(alignment))
        known = [part for _, rows in group_rows(ranges.anchor) if len(part := error[rows][np.isfinite(error[rows])])]
        spread = np.concatenate([[], *(part - np.clip(np.median(part), -0.7, 0.7) for part in known)])
        return float(np.mean(np.log(0.05**2 + spread**2)) / 2) if len(spread) else np.inf

    if truth.tags != (UNNAMED_TAG,) and set(truth.tags).isdisjoint(ranges.tags):
        raise FirstpathError("the truth covers none of the ranges: check that their tag ids and times agree")
    whole, chosen = fit_alignment(fixes, truth), None
    least = scatter(Alignment())
    for alignment, gain in ((Alignment(whole.clock_offset), CLOCK_GAIN), (whole, FRAME_GAIN)):
        if (found := scatter(alignment)) < least - gain:
            chosen, least = alignment, found
    position = where(chosen or Alignment())
    apart = np.hypot(*(position - located)[:, :2].T)
    if np.isnan(apart).all():
        raise FirstpathError("the truth covers none of the ranges: check that their tag ids and times agree")
    deviation = np.sqrt(np.nanmedian(fixes.covariance[:, 0] + fixes.covariance[:, 2]))
    if (typical := np.nanmedian(apart)) > max(MISMATCH, MISMATCH_DEVIATIONS * deviation):
        raise FirstpathError(
            f"the truth is {typical:.1f} m from where the ranges put the tag, however it is turned or delayed: "
            "check that it is of this run, in metres, and in the anchors' frame"
        )
    return replace(ranges, true_range=true_values(ranges, site, position)), position, chosen
