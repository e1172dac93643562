"""The compiled tracker and smoother over blocks of ranges, with every tag's state carried between blocks."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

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

WINDOW_ROUNDS, WINDOW_RANGES = 16_384, 131_072  # the most that one smoothing window revises
LOOK_AHEAD = 0.25  # of a window, read past its end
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

    def __init__(self, layout: Layout, tuning: Tuning, threads: int = 1) -> None:
        self.layout, self._tuning, self._threads = layout, tuning.record(), threads
        self._tags = aligned_zeros(0, TAG)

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
        rows = len(ranges) if smooth_rows is None else smooth_rows
        bounds, columns = round_bounds(ranges), _columns(ranges, errors)
        round_tag, rounds = ranges.tag[bounds[:-1]], int(np.searchsorted(bounds, rows))
        threads = max(min(self._threads, len(ranges.tags), len(ranges) // ROWS_PER_THREAD), 1)
        records, rejected = np.empty(len(round_tag), FIX), np.zeros(len(ranges), bool)
        order, starts = group_by_code(round_tag, len(ranges.tags))

        def work(thread: int) -> None:
            job = _Job(self._tags, round_tag, bounds, columns, self.layout, heights, self._tuning, records, rejected)
            first, last = np.searchsorted(starts, np.array([thread, thread + 1]) * len(order) / threads)
            if smooth_rows is None:
                job.track(order[starts[first] : starts[last]])
            else:
                for tag in range(first, last):
                    job.smooth(order[starts[tag] : starts[tag + 1]], rounds)

        if threads == 1:
            work(0)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(work, range(threads)))
        time = ranges.time[bounds[:rounds]]
        fixes = to_fixes(records[:rounds], time, round_tag[:rounds], ranges.tags, self.layout.origin)
        return Estimate(fixes, bounds[: rounds + 1], rejected[:rows])


class _Job:
    """One thread's share of a block, with its own scratch space."""

    def __init__(
        self,
        tags: Array,
        round_tag: Array,
        bounds: Array,
        columns: Columns,
        layout: Layout,
        heights: Array,
        tuning: Array,
        records: Array,
        rejected: Array,
    ) -> None:
        self._tags, self._round_tag, self._sizes, self._records = tags, round_tag, np.diff(bounds), records
        self._heights, self._sides, self._tuning = heights, layout.sides, tuning
        problem = np.empty(1, PROBLEM)
        self._fixed = (
            tags,
            round_tag,
            bounds,
            columns,
            layout.anchors,
            heights,
            layout.sides,
            tuning,
            problem,
            records,
            rejected,
        )
        self._round_steps, self._range_steps = np.empty(1, ROUND_STEP), np.empty(self._sizes.max(initial=0), RANGE_STEP)

    def track(self, rounds: Array) -> None:
        track_rounds(rounds, self._round_steps, self._range_steps, False, *self._fixed)

    def smooth(self, rounds: Array, revised_before: int) -> None:
        """Smooth those of one tag's rounds that come before an index, in overlapping windows."""
        edges = np.append(0, np.cumsum(self._sizes[rounds]))
        start, stop = 0, int(np.searchsorted(rounds, revised_before))
        while start < stop:
            tag = self._round_tag[rounds[0]]
            end = min(_window_end(edges, start, 1.0), stop)
            ahead = _window_end(edges, end, LOOK_AHEAD) if end < len(rounds) else end
            rows = edges[start : ahead + 1] - edges[start]
            if len(self._round_steps) < ahead - start:
                self._round_steps = np.empty(ahead - start, ROUND_STEP)
            if len(self._range_steps) < rows[-1]:
                self._range_steps = np.empty(rows[-1], RANGE_STEP)
            tape = self._round_steps, self._range_steps
            track_rounds(rounds[start:end], *tape, True, *self._fixed)
            if ahead > end:
                state = self._tags[tag : tag + 1].view(np.uint8)
                saved = state.copy()
                track_rounds(
                    rounds[end:ahead], tape[0][end - start :], tape[1][rows[end - start] :], True, *self._fixed
                )
                state[:] = saved
            smooth_rounds(
                rounds[start:ahead], rows, *tape, self._heights[tag], self._sides, self._tuning, self._records
            )
            start = end


def _window_end(edges: Array, start: int, share: float) -> int:
    by_ranges = int(np.searchsorted(edges, edges[start] + share * WINDOW_RANGES))
    return min(by_ranges, start + int(share * WINDOW_ROUNDS), len(edges) - 1)
