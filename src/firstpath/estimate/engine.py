"""The compiled tracker and smoother over blocks of ranges, with every tag's state carried between blocks."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstpath.core.types import Array, ErrorMixture, Fixes, Ranges
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import FIX, to_fixes
from firstpath.estimate.rounds import group_by_code, round_bounds
from firstpath.estimate.search import PROBLEM
from firstpath.estimate.smooth import smooth_rounds
from firstpath.estimate.state import COMPONENTS, RANGE_STEP, ROUND_STEP, TAG, aligned_zeros
from firstpath.estimate.track import Columns, track_rounds
from firstpath.estimate.tuning import Tuning

WINDOW_SECONDS, AHEAD_SECONDS = 300.0, 20.0  # that a smoothing window revises, and reads past its end
WINDOW_ROUNDS, WINDOW_RANGES = 16_384, 131_072  # the most in either part
LEAST_ROUNDS = 32  # read ahead, however slow the rate
FEW_ROWS = 512
ROWS_PER_THREAD = 20_000  # fewer do not pay for a thread


@dataclass(frozen=True, eq=False)
class Estimate:
    fixes: Fixes  # in the order of the rounds
    bounds: Array  # (rounds + 1,) each round's rows
    rejected: Array  # (ranges,) bool


def _columns(ranges: Ranges, errors: ErrorMixture) -> Columns:
    parts = [np.ascontiguousarray(part, np.float32) for part in (errors.weights, errors.means, errors.deviations)]
    if (missing := COMPONENTS - parts[0].shape[1]) > 0:
        parts = [
            np.pad(part, ((0, 0), (0, missing)), constant_values=fill)
            for part, fill in zip(parts, (0, 0, 1), strict=True)
        ]
    return ranges.time, ranges.anchor, ranges.range, parts[0], parts[1], parts[2]


class Engine:
    """Takes ranges whose rounds are adjacent and in time order for each tag, indexed by the layout's anchors."""

    def __init__(
        self, layout: Layout, tuning: Tuning, threads: int = 1, tuned_for: Collection[str] | None = None
    ) -> None:
        """Tags whose ids are not in `tuned_for`, if it is given, get the default tuning."""
        self.layout, self._threads, self._tuned_for = layout, threads, tuned_for
        self._tunings = np.concatenate([tuning.record(), Tuning().record()])
        self._ids: tuple[str, ...] = ()
        self._tuning_of = np.empty(0, np.uint8)
        self._tags, self._worker = aligned_zeros(0, TAG), _Worker()

    def forget(self, tag: int) -> None:
        self._tags["begun"][tag : tag + 1] = False

    def run(self, ranges: Ranges, errors: ErrorMixture, heights: Array, smooth_rows: int | None = None) -> Estimate:
        """Track; or smooth the first `smooth_rows` rows, with the rest only read ahead.

        `heights` is (tags,) m, NaN for 3D.
        """
        if len(ranges.tags) > len(self._tags):
            grown = aligned_zeros(max(len(ranges.tags), 2 * len(self._tags)), TAG)
            grown[: len(self._tags)].view(np.uint8)[:] = self._tags.view(np.uint8)
            self._tags = grown
        if ranges.tags is not self._ids:
            self._ids, tuned = ranges.tags, self._tuned_for
            self._tuning_of = np.array([tuned is not None and tag not in tuned for tag in ranges.tags], np.uint8)
        bounds, columns = round_bounds(ranges), _columns(ranges, errors)
        first_rows = bounds[:-1]
        round_tag, time = ranges.tag[first_rows], ranges.time[first_rows]
        records, rejected = np.empty(len(time), FIX), np.zeros(len(ranges), bool)
        site = (self.layout.anchors, heights, self.layout.sides, self._tunings, self._tuning_of)
        block = _Block(self._tags, round_tag, bounds, columns, *site, records, rejected)
        rounds = len(time) if smooth_rows is None else int(bounds.searchsorted(smooth_rows))
        if smooth_rows is None and len(rejected) < FEW_ROWS:  # as a live stream gives them: not worth sorting by tag
            self._worker.track(block, np.arange(rounds))
        else:
            self._share_out(block, len(ranges.tags), None if smooth_rows is None else rounds)
        fixes = to_fixes(records[:rounds], time[:rounds], round_tag[:rounds], ranges.tags, self.layout.origin)
        return Estimate(fixes, bounds[: rounds + 1], rejected[:smooth_rows])

    def _share_out(self, block: "_Block", tags: int, revised_before: int | None) -> None:
        """Take one tag after another, so that its state stays in cache, with about as many rounds for each thread."""
        order, starts = group_by_code(block.round_tag, tags)
        threads = max(min(self._threads, tags, len(block.rejected) // ROWS_PER_THREAD), 1)

        def work(thread: int) -> None:
            worker, share = _Worker() if thread else self._worker, len(order) / threads
            first, last = np.searchsorted(starts, (int(thread * share + 0.5), int((thread + 1) * share + 0.5)))
            if revised_before is None:
                worker.track(block, order[starts[first] : starts[last]])
            else:
                for tag in range(first, last):
                    worker.smooth(block, tag, order[starts[tag] : starts[tag + 1]], revised_before)

        if threads == 1:
            work(0)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(threads)))


class _Block(NamedTuple):
    """What the threads share, in the order that `track_rounds` takes it."""

    tags: Array
    round_tag: Array
    bounds: Array
    columns: Columns
    anchors: Array
    heights: Array
    sides: Array
    tunings: Array
    tuning_of: Array
    fixes: Array
    rejected: Array


class _Worker:
    """One thread's scratch space and tape."""

    def __init__(self) -> None:
        self._problem, self._round_steps, self._range_steps = (
            np.empty(1, kind) for kind in (PROBLEM, ROUND_STEP, RANGE_STEP)
        )

    def _tape(self, rounds: int, ranges: int) -> tuple[Array, Array]:
        if len(self._round_steps) < rounds:
            self._round_steps = np.empty(rounds, ROUND_STEP)
        if len(self._range_steps) < ranges:
            self._range_steps = np.empty(ranges, RANGE_STEP)
        return self._round_steps, self._range_steps

    def track(self, block: _Block, rounds: Array) -> None:
        rows = len(block.rejected)
        longest = rows if rows < FEW_ROWS else int(np.diff(block.bounds).max())
        track_rounds(rounds, *self._tape(1, longest), False, self._problem, *block)

    def smooth(self, block: _Block, tag: int, rounds: Array, revised_before: int) -> None:
        """Smooth those of one tag's rounds that come before an index, in overlapping windows."""
        edges = np.append(0, np.cumsum(block.bounds[rounds + 1] - block.bounds[rounds]))
        start, stop = 0, int(np.searchsorted(rounds, revised_before))
        time = block.columns[0][block.bounds[rounds]]
        while start < stop:
            end = min(_window_end(time, edges, start, WINDOW_SECONDS), stop)
            ahead = _window_end(time, edges, end, AHEAD_SECONDS) if end < len(rounds) else end
            rows = edges[start : ahead + 1] - edges[start]
            tape = self._tape(ahead - start, rows[-1])
            track_rounds(rounds[start:end], *tape, True, self._problem, *block)
            if ahead > end:
                state = block.tags[tag : tag + 1].view(np.uint8)
                saved, rest = state.copy(), (tape[0][end - start :], tape[1][rows[end - start] :])
                track_rounds(rounds[end:ahead], *rest, True, self._problem, *block)
                state[:] = saved
            tuning = block.tunings[block.tuning_of[tag] :]
            smooth_rounds(rounds[start:ahead], rows, *tape, block.heights[tag], block.sides, tuning, block.fixes)
            start = end


def _window_end(time: Array, edges: Array, start: int, seconds: float) -> int:
    by_time = max(int(time.searchsorted(time[start] + seconds)), start + int(LEAST_ROUNDS * seconds / AHEAD_SECONDS))
    return min(by_time, int(edges.searchsorted(edges[start] + WINDOW_RANGES)), start + WINDOW_ROUNDS, len(time))
