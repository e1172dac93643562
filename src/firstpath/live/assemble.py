"""Collecting ranges into whole rounds, each tag's in time order, with as little waiting as is safe."""

from collections import Counter
from dataclasses import dataclass, field
from math import inf

from firstpath.core.limits import MAX_ANCHORS, MAX_TAGS
from firstpath.formats.devices.parser import LATE, REPEATED
from firstpath.formats.devices.rounds import Round

HOLD = 0.025  # s after its latest range for which a round that may be incomplete stays open


@dataclass(slots=True)
class _Tag:
    time: float = -inf  # of the latest round
    heard: float = 0.0  # when that round last grew, by the service's clock
    anchors: set[str] = field(default_factory=set)  # in that round
    largest: int = 0  # anchors in any earlier round
    parts: list[Round] = field(default_factory=list)  # of the round, while it is open


class Assembler:
    """A round is over when the next begins, when `HOLD` has passed, or when it evidently came in one piece."""

    def __init__(self, skipped: Counter[str]) -> None:
        self.site_anchors: frozenset[str] = frozenset()
        self._skipped = skipped
        self._tags: dict[str, _Tag] = {}
        self._open: dict[str, _Tag] = {}  # least recently heard first
        self._ready: list[Round] = []

    def add(self, parts: list[Round], now: float) -> None:
        """Take what one read gave."""
        begun = set()
        for part in parts:
            tag = self._tags.get(part.tag)
            if tag is None:
                if len(self._tags) >= MAX_TAGS:
                    self._skipped[f"range of a tag past the limit of {MAX_TAGS:,}"] += len(part.ranges)
                    continue
                tag = self._tags[part.tag] = _Tag()
            if part.time > tag.time:
                self._close(part.tag)
                tag.largest = max(tag.largest, len(tag.anchors))
                tag.time, tag.anchors = part.time, set()
                begun.add(part.tag)
            elif part.time < tag.time or len(tag.anchors) > MAX_ANCHORS:
                self._skipped[LATE] += len(part.ranges)
                continue
            elif tag.anchors.issuperset(part.anchors):
                self._skipped[REPEATED] += len(part.ranges)
                continue
            elif self._open.pop(part.tag, None) is None:  # its round has gone, but the next will wait for as many
                tag.anchors.update(part.anchors)
                self._skipped[LATE] += len(part.ranges)
                continue
            tag.heard = now
            tag.anchors.update(part.anchors)
            tag.parts.append(part)
            self._open[part.tag] = tag
            if part.whole or (self.site_anchors and tag.anchors >= self.site_anchors):
                self._close(part.tag)
        for name in begun:
            if 0 < self._tags[name].largest <= len(self._tags[name].anchors):
                self._close(name)

    def _close(self, name: str) -> None:
        if tag := self._open.pop(name, None):
            self._ready += tag.parts
            tag.parts = []

    def due(self) -> float | None:
        """When `take` will next have something."""
        if self._ready:
            return -inf
        return next((tag.heard + HOLD for tag in self._open.values()), None)

    def take(self, now: float) -> list[Round]:
        """The parts of every round that is over."""
        while self._open and (first := next(iter(self._open.items())))[1].heard + HOLD <= now:
            self._close(first[0])
        ready, self._ready = self._ready, []
        return ready

    def expire(self, before: float) -> list[str]:
        """Forget, and name, the tags last heard before a time."""
        silent = [name for name, tag in self._tags.items() if tag.heard < before and not tag.parts]
        for name in silent:
            del self._tags[name]
        return silent
