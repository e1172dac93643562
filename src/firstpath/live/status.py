"""How the service and its anchors are doing, for the map, the API and the terminal."""

import asyncio
import math
import re
import time
from collections import Counter, deque
from dataclasses import replace
from typing import Any

from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.pipeline.summary import Summary

SILENT_AFTER = 10.5  # s; a tag at rest may report only every 10 s
HEALTH_WINDOW = 30.0  # s over which the share of rejected ranges is taken
SUMMARY_SHARE = 0.02  # of the time in which a thread looks for misplaced anchors
REMINDER = 60.0  # s between messages about dropped data


class Monitor:
    def __init__(self, engine: Engine, ledger: Ledger) -> None:
        self._engine, self._ledger = engine, ledger
        self._started, self._silent_after = time.monotonic(), min(SILENT_AFTER, engine.expiry)
        self._tracker, self._site = engine.tracker, engine.scene.site
        self._summaries = deque([(self._started, engine.tracker.summary())])
        self._due = self._reminded = -math.inf
        self._summarised = 0  # ranges
        self._dropped: dict[str, int] = {}
        self._told: set[object] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(1.0)
            silent = time.monotonic() > max(self._engine.scene.last_heard, self._started) + self._silent_after
            unheard = silent and (self._engine.scene.site is not None or not self._ledger.ranges)
            self._ledger.problem(
                "ranges", f"no anchor has been heard for {math.floor(self._silent_after)} s" if unheard else ""
            )
            await self._refresh()

    async def _refresh(self) -> None:
        """Take a new summary if there is news and time for it, and tell the user what has come up."""
        now = time.monotonic()
        moved = self._site is not self._engine.scene.site
        if moved or (now >= self._due and self._ledger.ranges > self._summarised):
            self._site = self._engine.scene.site
            self._summarised = self._ledger.ranges
            try:
                summary = await asyncio.to_thread(self._engine.tracker.summary_job())
            except Exception as error:  # a fit to odd ranges may fail, and positions matter more than findings
                self._ledger.say_once(f"note: the anchors could not be judged: {error}", "summary")
                summary = self._summaries[-1][1]
            self._ledger.problem("the layout", summary.cause or "", quiet=True)  # it is told as a finding
            self._summaries.append((now, summary))
            if self._tracker is not self._engine.tracker:  # its counts begin again
                self._tracker, self._summaries = self._engine.tracker, deque([(now, summary)] * 2)
            self._due = now + min((time.monotonic() - now) / SUMMARY_SHARE, HEALTH_WINDOW / 2)
            while self._summaries[1][0] < now - HEALTH_WINDOW:
                self._summaries.popleft()
            for finding in summary.findings:
                if (gist := re.sub(r"[-+]?\d+\.\d+|\d+%", "", finding)) not in self._told and len(self._told) < 1000:
                    self._told.add(gist)
                    self._ledger.say(f"note: {finding}")
        if (dropped := self._ledger.dropped()) != self._dropped and now > self._reminded + REMINDER:
            self._dropped, self._reminded = dropped, now
            self._say_dropped()

    def status(self) -> dict[str, Any]:
        ledger, summary = self._ledger, self._summaries[-1][1]
        return {
            "uptime": round(time.monotonic() - self._started, 3),
            "ranges": ledger.ranges,
            "fixes": ledger.fixes,
            "tags": len(self._engine.scene),
            "skipped": dict(ledger.skipped + summary.skipped),
            "dropped": ledger.dropped(),
            "connections": ledger.connections(),
            "problems": ledger.problems(),
            "zones": self._engine.desk.watcher.counts(),
            "anchors": self._anchors(summary),
            "findings": summary.findings,
        }

    def _anchors(self, summary: Summary) -> list[dict[str, Any]]:
        now, earlier = time.monotonic(), {anchor.anchor: anchor for anchor in self._summaries[0][1].anchors}
        described, listed = [], set(self._site.anchors if self._site else ())
        for anchor in (anchor for anchor in summary.anchors if anchor.anchor in listed):
            count, rejected = anchor.ranges, anchor.ranges * anchor.rejected
            if (old := earlier.get(anchor.anchor)) and old.ranges < count:
                count, rejected = count - old.ranges, rejected - old.ranges * old.rejected
            silent, share = self._engine.scene.silence(anchor.anchor, now), rejected / count if count else None
            health: str = anchor.verdict
            if health in ("ok", "unheard") or (health != "failing" and silent and silent > self._silent_after):
                health = "unheard" if silent is None else "silent" if silent > self._silent_after else "ok"
            offset = None if math.isnan(anchor.offset) else anchor.offset
            numbers = {"ranges": anchor.ranges, "offset": offset, "rejected": share, "silent": silent}
            described.append({"anchor": anchor.anchor, "health": health} | numbers)
        return described

    def say_totals(self) -> None:
        summary = self._engine.tracker.summary()
        skipped: Counter[str] = self._ledger.skipped + summary.skipped
        if summary.used:
            self._ledger.say(str(replace(summary, skipped=skipped)))
        else:
            reasons = "".join(f"\n  {count:,} {reason}" for reason, count in skipped.most_common())
            self._ledger.say(f"No fixes; {skipped.total():,} skipped{reasons}")
        self._say_dropped()

    def _say_dropped(self) -> None:
        for what, count in self._ledger.dropped().items():
            self._ledger.say(f"dropped {count:,} {what}")
