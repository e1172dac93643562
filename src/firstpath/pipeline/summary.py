"""What a run has to say besides its fixes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from firstpath.calibrate.suspects import Suspect, find_suspects
from firstpath.core.algebra import compiled, sight, vector
from firstpath.core.types import Array, Ranges, Site, Status
from firstpath.estimate.engine import Estimate
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import LOST

SAMPLE_ROWS = 4_400  # kept to look for misplaced anchors
BURST = 16  # consecutive ranges of a tag that are kept together
RECENT_STRIDE = 16  # a live sample is thinned no further than this; it forgets its oldest rows instead
FAR_OFF = 2.0  # m
BROKEN_SHARE, BROKEN_RANGES = 0.3, 4  # of an anchor's ranges that must be rejected before it is named
LISTED = 20  # anchors in the printed table
MAX_REASONS = 200


@dataclass(frozen=True)
class AnchorHealth:
    anchor: str
    ranges: int
    offset: float  # m, mean of range minus distance to the fix over accepted ranges; NaN if there are none
    rejected: float  # share of its ranges


@dataclass(frozen=True)
class Summary:
    used: int  # ranges that reached the estimator
    skipped: Counter[str]  # rows by reason
    statuses: dict[str, int]  # fixes by status
    anchors: tuple[AnchorHealth, ...]  # every anchor of the site
    suspects: tuple[Suspect, ...]  # anchors that look misplaced or swapped
    findings: tuple[str, ...]  # trouble with the layout or an anchor, suspects included, a line each

    def __str__(self) -> str:
        skipped = sum(self.skipped.values())
        lines = [f"{self.used + skipped:,} rows read, {skipped:,} skipped"]
        lines += [f"  {count:,} {reason}" for reason, count in self.skipped.most_common()]
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items() if count)
        lines.append(f"{sum(self.statuses.values()):,} fixes: {counts}")
        heard = [anchor for anchor in self.anchors if anchor.ranges]
        shown = heard if len(heard) <= LISTED else sorted(heard, key=lambda anchor: -anchor.rejected)[:LISTED]
        width = max([6] + [len(anchor.anchor) for anchor in shown])
        lines.append(f"{'anchor':{width}}      ranges    offset  rejected")
        for a in shown:
            offset = "-" if np.isnan(a.offset) else f"{a.offset:+.2f} m"
            lines.append(f"{a.anchor:{width}} {a.ranges:11,} {offset:>9} {a.rejected:9.1%}")
        if len(heard) > LISTED:
            lines.append(f"and {len(heard) - LISTED:,} more with fewer rejected")
        return "\n".join(lines + [f"note: {finding}" for finding in self.findings])


class Monitor:
    """Gathers a summary block by block, in bounded memory."""

    def __init__(self, recent: bool) -> None:
        self._skipped: Counter[str] = Counter()
        self._sampled, self._stride, self._most_stride = 0, 1, RECENT_STRIDE if recent else 2**40
        self._totals = np.zeros((0, 4))  # per anchor: ranges, rejected, accepted, sum of the accepted's residuals
        self._statuses = np.zeros(len(Status), np.int64)
        self._counts = np.zeros(0, np.int64)  # ranges per tag
        self._sample = np.empty((SAMPLE_ROWS, 9))  # burst, tag, anchor, time, range, x, y, z, height
        self._modes: set[bool] = set()  # whether tags were in 3D

    def skip(self, skipped: Counter[str]) -> None:
        for reason, count in skipped.items():
            room = reason in self._skipped or len(self._skipped) < MAX_REASONS
            self._skipped[reason if room else "for other reasons"] += count

    def add(self, ranges: Ranges, estimate: Estimate, site: Site, heights: Array) -> None:
        if len(site.anchors) > len(self._totals):
            self._totals = np.pad(self._totals, ((0, len(site.anchors) - len(self._totals)), (0, 0)))
        if len(heights) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(heights) - len(self._counts)))
            self._modes |= set(np.isnan(heights).tolist())
        fixes, bounds = estimate.fixes, estimate.bounds
        columns = (ranges.anchor, ranges.range, estimate.rejected, np.ascontiguousarray(site.positions, np.float64))
        status, position = np.ascontiguousarray(fixes.status), np.ascontiguousarray(fixes.position)
        tallies = (self._totals, self._statuses, self._counts, self._sample)
        self._sampled, self._stride = _accumulate(
            bounds,
            fixes.time,
            fixes.tag,
            status,
            position,
            *columns,
            heights,
            *tallies,
            self._sampled,
            self._stride,
            self._most_stride,
        )

    def summary(self, site: Site, layout: Layout, tags: tuple[str, ...]) -> Summary:
        totals = np.pad(self._totals, ((0, len(site.anchors) - len(self._totals)), (0, 0))).tolist()
        anchors = tuple(
            AnchorHealth(name, int(count), total / accepted if accepted else np.nan, rejected / max(count, 1))
            for name, (count, rejected, accepted, total) in zip(site.anchors, totals, strict=True)
        )
        findings = list(dict.fromkeys(line for spatial in self._modes for line in layout.warnings[spatial]))
        broken = [
            anchor for anchor in anchors if anchor.rejected > max(BROKEN_SHARE, BROKEN_RANGES / (anchor.ranges + 1))
        ]
        findings += [
            f"anchor {a.anchor}: {a.rejected:.0%} of its ranges disagree with the others" for a in broken[:LISTED]
        ]
        rows = self._sample[: self._sampled]
        _, tag, anchor, time, measured = rows[:, :5].T.copy()
        sample = Ranges(time, tag.astype(np.int32), anchor.astype(np.int32), measured, tags, site.anchors)
        suspects = find_suspects(site, sample, rows[:, 5:8].copy(), ~np.isnan(rows[:, 8]))
        findings += [suspect.message for suspect in suspects]
        statuses = {status.name.lower(): int(self._statuses[status]) for status in Status}
        used = sum(anchor.ranges for anchor in anchors)
        return Summary(used, self._skipped.copy(), statuses, anchors, suspects, tuple(findings))


@compiled
def _accumulate(
    bounds: Array,
    time: Array,
    tag: Array,
    status: Array,
    position: Array,
    anchor: Array,
    measured: Array,
    rejected: Array,
    anchors: Array,
    heights: Array,
    totals: Array,
    statuses: Array,
    counts: Array,
    sample: Array,
    sampled: int,
    stride: int,
    most_stride: int,
) -> tuple[int, int]:
    """Add rounds to the totals, and every `stride`th burst to the sample. Returns its rows and stride after that."""
    for r in range(len(tag)):
        statuses[status[r]] += 1
        burst, point = counts[tag[r]] // BURST + 7919 * tag[r], vector(position[r])
        for row in range(bounds[r], bounds[r + 1]):
            own = anchor[row]
            totals[own, 0] += 1
            if status[r] == LOST:
                continue
            counts[tag[r]] += 1
            residual = measured[row] - sight(point, anchors[own])[0]
            if rejected[row] or abs(residual) > FAR_OFF:
                totals[own, 1] += 1
            else:
                totals[own, 2] += 1
                totals[own, 3] += residual
            while sampled == len(sample):
                sampled, stride = _make_room(sample, stride, most_stride)
            if burst & (stride - 1) == 0:
                ids = float(burst), float(tag[r]), float(own)
                for column, value in enumerate((*ids, time[r], measured[row], *point, heights[tag[r]])):
                    sample[sampled, column] = value
                sampled += 1
    return sampled, stride


@compiled
def _make_room(sample: Array, stride: int, most_stride: int) -> tuple[int, int]:
    """Drop every other burst of a full sample, or else its oldest eighth. Returns the rows left and the stride."""
    thinning, kept = stride < most_stride, 0
    stride *= 1 + thinning
    for row in range(0 if thinning else len(sample) // 8, len(sample)):
        if int(sample[row, 0]) & (stride - 1) == 0:
            for column in range(sample.shape[1]):
                sample[kept, column] = sample[row, column]
            kept += 1
    return kept, stride
