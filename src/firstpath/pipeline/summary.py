"""What a run has to say besides its fixes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from firstpath.calibrate.clocks import AnchorSync
from firstpath.calibrate.diagnosis import Diagnosis, Sample, Suspect, diagnose, reading_off
from firstpath.calibrate.residuals import rejected_shares, steady_offsets
from firstpath.calibrate.sampling import TOTAL, WINDOW, Sampler
from firstpath.core.types import Array, Ranges, Site, Status, index_ids
from firstpath.estimate.engine import Estimate
from firstpath.estimate.intake import LEFT_OUT, STALE
from firstpath.estimate.layout import Layout
from firstpath.statespace.layout import TAG

BROKEN_SHARE, BROKEN_RANGES = 0.3, 4  # of an anchor's ranges that must be rejected, or fail, before it is named
MANY_FAILURES = 200  # in a row name an anchor even while time stands still, as when every anchor fails
LISTED = 20  # anchors in the printed table
MAX_REASONS = 200
_FAILED = re.compile(r"failed .* \(anchor (.*)\)", re.DOTALL)  # a reason for skipping

Verdict = Literal["ok", "unheard", "failing", "unsynchronised", "long", "short", "misplaced", "swapped", "noisy"]


@dataclass(frozen=True)
class AnchorHealth:
    anchor: str
    ranges: int  # with the differences that it is either end of
    offset: float  # m, mean of range minus distance to the fix over accepted ranges; NaN if there are none
    rejected: float  # share of its ranges
    verdict: Verdict = "ok"  # on the recent past; the three above are since the start
    sync_error: float = np.nan  # m, of its clock, where raw arrivals are tracked


@dataclass(frozen=True)
class Summary:
    used: int  # ranges that reached the estimator
    skipped: Counter[str]  # rows by reason
    statuses: dict[str, int]  # fixes by status
    anchors: tuple[AnchorHealth, ...]  # every anchor of the site
    suspects: tuple[Suspect, ...]  # anchors that look misplaced or swapped
    findings: tuple[str, ...]  # trouble with the layout or an anchor, suspects included, a line each
    cause: str | None = None  # the finding, if any, on why the ranges as a whole do not fit the anchors
    stale: int = 0  # of those that reached it: the ones that repeated unchanged while the tag moved
    left_out: int = 0  # likewise, those for which the tracker's state had no place

    def __str__(self) -> str:
        skipped = sum(self.skipped.values())
        lines = [f"{self.used + skipped:,} rows read, {skipped:,} skipped"]
        lines += [f"  {count:,} {reason}" for reason, count in self.skipped.most_common()]
        lines += [f"{self.stale:,} stale, and not used: they did not change while the tag moved"] * bool(self.stale)
        lines += [f"{self.left_out:,} left out: the tracker follows the {TAG.links} nearest anchors"] * bool(
            self.left_out
        )
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.items() if count)
        lines.append(f"{sum(self.statuses.values()):,} fixes: {counts}")
        heard = [anchor for anchor in self.anchors if anchor.ranges]
        shown = heard if len(heard) <= LISTED else sorted(heard, key=lambda anchor: -anchor.rejected)[:LISTED]
        width = max([6] + [len(anchor.anchor) for anchor in shown])
        clocked = any(np.isfinite(anchor.sync_error) for anchor in shown)
        lines.append(f"{'anchor':{width}}      ranges    offset  rejected" + "  sync error" * clocked)
        for a in shown:
            offset = "-" if np.isnan(a.offset) else f"{a.offset:+.2f} m"
            sync = "-" if np.isnan(a.sync_error) else f"{a.sync_error:.2f} m"
            lines.append(f"{a.anchor:{width}} {a.ranges:11,} {offset:>9} {a.rejected:9.1%}" + f"{sync:>12}" * clocked)
        if len(heard) > LISTED:
            lines.append(f"and {len(heard) - LISTED:,} more with fewer rejected")
        return "\n".join(lines + [f"note: {finding}" for finding in self.findings])


class Monitor:
    """Gathers a summary block by block, in bounded memory. With `recent`, as when live, old trouble is forgotten."""

    def __init__(self, recent: bool) -> None:
        self._live, self._sampler = recent, Sampler(recent)
        self._skipped: Counter[str] = Counter()
        self._statuses = np.zeros(len(Status), np.int64)
        self._verdicts = np.zeros(LEFT_OUT + 1, np.int64)
        self._modes: set[bool] = set()  # whether tags were in 3D
        self._tags = 0
        self._anchors: tuple[str, ...] = ()
        self._failures: dict[str, tuple[int, int]] = {}  # anchor -> its usable ranges so far, and its failures since
        self._clocks: dict[str, AnchorSync] = {}
        self._posed = False  # whether any fix was of a body, whose tags are not at its height

    def skip(self, skipped: Counter[str]) -> None:
        """Count rows by reason. One like "failed ... (anchor ID)" also counts against that anchor."""
        for reason, count in skipped.items():
            room = reason in self._skipped or len(self._skipped) < MAX_REASONS
            self._skipped[reason if room else "for other reasons"] += count
            if (failed := _FAILED.fullmatch(reason)) and (failed[1] in self._anchors or room):
                name = failed[1]
                heard = int(self._sampler.totals["ranges"][self._anchors.index(name)]) if name in self._anchors else 0
                before, streak = self._failures.get(name, (heard, 0))
                self._failures[name] = heard, count + streak * (before == heard)

    def clocks(self, report: Sequence[AnchorSync]) -> None:
        """Take the latest `Synchroniser.report()`."""
        self._clocks = {anchor.anchor: anchor for anchor in report}

    def add(self, estimate: Estimate, site: Site, heights: Array) -> None:
        """`heights` is by the ranges' tags."""
        if len(heights) > self._tags:
            self._tags = len(heights)
            self._modes |= set(np.isnan(heights).tolist())
        fixes, self._anchors = estimate.fixes, site.anchors
        self._statuses += np.bincount(fixes.status, minlength=len(Status))
        self._posed |= fixes.yaw is not None
        self._verdicts += np.bincount(estimate.verdicts, minlength=len(self._verdicts))
        self._sampler.add(estimate.ranges, fixes, estimate.bounds, estimate.rejected, site.positions, heights)

    def summary(self, site: Site, layout: Layout, notes: Sequence[str] = ()) -> Summary:
        """`notes` are findings of the method's own."""
        totals = np.concatenate([self._sampler.totals, np.zeros(len(site.anchors) - len(self._sampler.totals), TOTAL)])
        recent, whole = self._sampler.recent(), self._sampler.whole()
        longer = len(whole) and whole["time"][0] < recent["time"].min(initial=np.inf)
        diagnosis = diagnose(site, self._sample(recent, site), self._sample(whole, site) if longer else None)
        troubles = self._troubles(site, totals, recent, diagnosis)
        anchors = tuple(
            AnchorHealth(
                name,
                count,
                total / accepted if accepted else np.nan,
                rejected / max(count, 1),
                troubles[name][0] if name in troubles else "ok" if count else "unheard",
                self._clocks[name].error if name in self._clocks else np.nan,
            )
            for name, (_, count, rejected, accepted, total, _) in zip(site.anchors, totals.tolist(), strict=True)
        )
        findings = [line for spatial in self._modes for line in layout.warnings[spatial]]
        findings += [diagnosis.cause] if diagnosis.cause else []
        findings += [line for _, line in troubles.values()][:LISTED] + list(notes)
        stale, left_out = self._verdicts[[STALE, LEFT_OUT]].tolist()
        statuses = {status.name.lower(): int(self._statuses[status]) for status in Status}
        suspects = tuple(suspect for suspect in diagnosis.suspects if suspect.verdict in ("misplaced", "swapped"))
        used, skipped = int(totals["rows"].sum()), self._skipped.copy()
        return Summary(
            used, skipped, statuses, anchors, suspects, tuple(dict.fromkeys(findings)), diagnosis.cause, stale, left_out
        )

    def _sample(self, rows: Array, site: Site) -> Sample:
        rows = rows[rows["reference"] < 0]
        ranges = Ranges(rows["time"], rows["tag"], rows["anchor"], rows["range"], (), site.anchors)
        heights = rows["height"] + next(iter(site.floors.values()), 0.0)
        if len(site.floors) > 1 or self._posed:  # a height then says too little of the antenna's z
            heights = np.full(len(rows), np.nan)
        return Sample(ranges, rows["position"], heights)

    def _troubles(
        self, site: Site, totals: Array, recent: Array, diagnosis: Diagnosis
    ) -> dict[str, tuple[Verdict, str]]:
        """Each troubled anchor's verdict and finding. Where several hold, the most telling is found first."""
        troubles: dict[str, tuple[Verdict, str]] = {}
        for name in filter(self._failures.__contains__, site.anchors):
            total, (heard, streak) = totals[site.anchors.index(name)], self._failures[name]
            streak *= heard == total["ranges"] or not self._live  # a log's failures are all counted first
            silent = not total["ranges"] or self._sampler.now - total["last"] > WINDOW / 2
            if streak > BROKEN_RANGES and (silent or (self._live and streak > MANY_FAILURES)):
                troubles[name] = "failing", f"anchor {name} sends only failed ranges, such as zeros"
        for name, clock in self._clocks.items():
            if not clock.synchronised:
                line = f"anchor {name} cannot be synchronised: too few packets pass between it and the other anchors"
                troubles.setdefault(name, ("unsynchronised", line))
        if diagnosis.cause:
            return troubles  # then every anchor disagrees, and none is to blame

        # The fixes speak where the raw ranges cannot: for differences, and where only the past tells two stories apart.
        offsets = {} if diagnosis.suspects else steady_offsets(recent, len(site.anchors))
        by_fixes = [reading_off(site.anchors[index], metres, unsure=True) for index, metres in offsets.items()]
        lately, likeliest = rejected_shares(recent, len(site.anchors)), diagnosis.likeliest
        if likeliest and site.anchors.index(likeliest.anchors[0]) == np.nan_to_num(lately).argmax():
            by_fixes = [likeliest]
        for suspect in (*diagnosis.suspects, *by_fixes):
            for name in suspect.anchors:
                troubles.setdefault(name, (suspect.verdict, suspect.message))
        # A tracker that has believed a faulty anchor rejects sound ones, for a while even after the repair.
        lately[index_ids(diagnosis.fitting, site.anchors)] = 0.0
        shares = lately if self._live else np.fmax(lately, rejected_shares(self._sampler.whole(), len(site.anchors)))
        for index in np.flatnonzero((shares > BROKEN_SHARE) & (totals["rejected"] > BROKEN_RANGES)):
            line = f"anchor {site.anchors[index]}: {shares[index]:.0%} of its ranges disagree with the others"
            troubles.setdefault(site.anchors[index], ("ok" if lately[index] <= BROKEN_SHARE else "noisy", line))
        return troubles
