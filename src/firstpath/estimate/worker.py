"""One thread's share of the tracking, and the windows in which it smooths."""

from typing import NamedTuple

import numpy as np

from firstpath.core.types import Array
from firstpath.estimate.intake import Columns
from firstpath.estimate.rounds import Samples
from firstpath.estimate.smooth import smooth
from firstpath.estimate.state import lazy_zeros
from firstpath.estimate.tape import SMOOTHING, tape_type
from firstpath.estimate.terms import Terms
from firstpath.estimate.track import Surroundings, track_rounds
from firstpath.statespace.layout import Blocks

WINDOW_SECONDS, AHEAD_SECONDS = 300.0, 20.0  # that a smoothing window revises, and reads past its end
WINDOW_SHARE, AHEAD_SHARE = 0.65, 0.9  # of the tape, that may be used by the end of each part
LEAST_ROUNDS = 32  # read ahead, however slow the rate
_SCOUTED = 256  # rounds at a time


class Block(NamedTuple):
    """What the threads share, in the order that `track_rounds` takes it."""

    tags: Array
    round_time: Array
    round_tag: Array
    bounds: Array
    columns: Columns
    surroundings: Surroundings
    heights: Array
    policies: Array
    policy_of: Array
    fixes: Array
    verdicts: Array
    body: Samples | None
    terms: Terms | None


class Worker:
    def __init__(self, blocks: Blocks) -> None:
        self.tapes, self._scratch = lazy_zeros(2, tape_type(blocks)).reshape(2, 1)

    def track(self, block: Block, rounds: Array) -> None:
        track_rounds(rounds, self._scratch, 1.0, *block)

    def start_taping(self, tags: Array, purpose: int) -> None:
        self.tapes[["row_count", "motion_count", "mark_count", "thought_count", "step_count"]] = 0
        hypotheses, self.tapes["purpose"] = tags["hypotheses"], purpose
        hypotheses["step"], hypotheses["mark"] = -1 - np.arange(hypotheses.shape[1]), -1

    def tape(self, block: Block, rounds: Array, share: float) -> int:
        """Track until a share of the tape is used. Returns how many of the rounds that was."""
        return int(track_rounds(rounds, self.tapes, share, *block))

    def smooth(self, block: Block, code: int, rounds: Array, revised_before: int) -> None:
        """Smooth those of one tag's rounds that come before an index, in overlapping windows."""
        tag, time = block.tags[code : code + 1], block.round_time[rounds]
        hypotheses = tag["hypotheses"][0]
        start, stop, explored = 0, int(np.searchsorted(rounds, revised_before)), 0
        while start < stop:
            self.start_taping(tag, SMOOTHING)
            before = _copy(tag)
            end = start + self.tape(
                block, rounds[start : min(_window_end(time, start, WINDOW_SECONDS), stop)], WINDOW_SHARE
            )
            kept, ahead = _copy(tag), end
            if end < len(rounds):
                ahead += self.tape(block, rounds[end : _window_end(time, end, AHEAD_SECONDS)], AHEAD_SHARE)
            hypotheses["ancestor"] = hypotheses["step"]
            if scouting := explored <= ahead:  # go on, off the tape, until the data decide
                explored = ahead
                while _is_open(tag) and explored < len(rounds):
                    self.track(block, rounds[explored : explored + _SCOUTED])
                    explored += _SCOUTED
            last, settled = int(hypotheses["ancestor"][tag["leader"][0]]), not _is_open(tag)
            smooth(self.tapes, last, settled, before, rounds[end - 1], block.fixes, block.body)
            _restore(tag, kept)
            if scouting and settled and _is_open(tag):
                self._keep_only(tag, last)
            start = end

    def _keep_only(self, tag: Array, last: int) -> None:
        """End the hypotheses that step `last` does not descend from. A body's of other kinds stay."""
        hypotheses, previous = tag["hypotheses"][0], self.tapes["steps"][0]["previous"]
        newest = hypotheses["step"][hypotheses["alive"]].max()
        while last > newest:
            last = previous[last]
        best = tag["leader"] = np.argmax(hypotheses["alive"] & (hypotheses["step"] == last))
        hypotheses["alive"] &= (hypotheses["step"] == last) | (hypotheses["kind"] != hypotheses["kind"][best])
        tag["rivals"] = np.count_nonzero(hypotheses["alive"]) - 1


def _is_open(tag: Array) -> bool:
    """Whether the leader has a rival of its own kind. A body always keeps one that uses no sensor."""
    hypotheses = tag["hypotheses"][0]
    kinds = hypotheses["kind"][hypotheses["alive"]] if tag["rivals"][0] else ()
    return int(np.count_nonzero(kinds == hypotheses["kind"][tag["leader"][0]])) > 1


def _copy(tag: Array) -> Array:
    return tag.view(np.uint8).copy().view(tag.dtype)


def _restore(tag: Array, kept: Array) -> None:
    """Only what changed, since the pages of unused hypotheses and links take no memory until they are written to."""
    now, then = (record.view(np.uint8).view(np.uint64) for record in (tag, kept))
    np.copyto(now, then, where=now != then)


def _window_end(time: Array, start: int, seconds: float) -> int:
    by_time = int(time.searchsorted(time[start] + seconds))
    return min(max(by_time, start + int(LEAST_ROUNDS * seconds / AHEAD_SECONDS)), len(time))
