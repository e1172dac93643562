"""The compiled tracker and smoother over blocks of measurements, with every tag's state carried between blocks."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firstpath.core.types import Array, Fixes, Ranges
from firstpath.estimate.intake import REJECTED, Columns
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import FIX, to_fixes
from firstpath.estimate.rounds import group_by_code, round_bounds
from firstpath.estimate.smooth import smooth
from firstpath.estimate.state import lazy_zeros, tag_type
from firstpath.estimate.tape import NOTHING, SMOOTHING, tape_type
from firstpath.estimate.track import Surroundings, track_rounds
from firstpath.statespace.layout import TAG

WINDOW_SECONDS, AHEAD_SECONDS = 300.0, 20.0  # that a smoothing window revises, and reads past its end
WINDOW_SHARE, AHEAD_SHARE = 0.65, 0.9  # of the tape, that may be used by the end of each part
LEAST_ROUNDS = 32  # read ahead, however slow the rate
FEW_ROWS = 512
ROWS_PER_THREAD = 20_000  # fewer do not pay for a thread

_NO_NUMBERS, _NO_CODES = np.empty(0), np.empty(0, np.int32)


@dataclass(frozen=True, eq=False)
class Estimate:
    fixes: Fixes  # in the order of the rounds
    bounds: Array  # (rounds + 1,) each round's rows
    verdicts: Array  # (ranges,) uint8, as in `intake`

    @property
    def rejected(self) -> Array:
        return self.verdicts == REJECTED


def columns_of(ranges: Ranges) -> Columns:
    optional = (ranges.predicted_error, ranges.error_sd, ranges.rx_power, ranges.fp_power)
    numbers = [_NO_NUMBERS if column is None else np.require(column, np.float64, "CW") for column in optional]
    reference = _NO_CODES if ranges.reference is None else ranges.reference
    return Columns(ranges.time, ranges.anchor, ranges.range, reference, _NO_CODES, *numbers)


class Block(NamedTuple):
    """What the threads share, in the order that `track_rounds` takes it."""

    tags: Array
    round_tag: Array
    bounds: Array
    columns: Columns
    surroundings: Surroundings
    heights: Array
    policies: Array
    policy_of: Array
    fixes: Array
    verdicts: Array


class Engine:
    """Takes ranges whose rounds are adjacent and in time order for each tag, indexed by the layout's anchors."""

    def __init__(self, layout: Layout, policies: Array, threads: int = 1, workers: "list[Worker] | None" = None) -> None:
        self.layout, self._threads, self._policies = layout, threads, policies
        self._tags, self._workers = lazy_zeros(0, tag_type(TAG)), [Worker()] if workers is None else workers

    def forget(self, tag: int) -> None:
        self._tags["begun"][tag : tag + 1] = False

    def block(self, ranges: Ranges, heights: Array) -> Block:
        if len(ranges.tags) > len(self._tags):
            self._tags = _grown(self._tags, max(len(ranges.tags), 2 * len(self._tags)))
        bounds, layout = round_bounds(ranges), self.layout
        surroundings = Surroundings(layout.anchors, layout.sides, np.zeros((1, 3)), layout.levels)
        outputs = np.empty(len(bounds) - 1, FIX), np.empty(len(ranges), np.uint8)
        policies = self._policies, np.zeros(len(ranges.tags), np.uint8)
        return Block(self._tags, ranges.tag[bounds[:-1]], bounds, columns_of(ranges), surroundings, heights, *policies, *outputs)

    def run(self, ranges: Ranges, heights: Array, smooth_rows: int | None = None) -> Estimate:
        """Track; or smooth the first `smooth_rows` rows, with the rest only read ahead.

        `heights` is (tags,) m, NaN for 3D.
        """
        block = self.block(ranges, heights)
        rounds = len(block.fixes) if smooth_rows is None else int(block.bounds.searchsorted(smooth_rows))
        if smooth_rows is None and len(ranges) < FEW_ROWS:  # as a live stream gives them: not worth sorting by tag
            self._workers[0].track(block, np.arange(rounds))
        else:
            self._share_out(block, len(ranges.tags), None if smooth_rows is None else rounds)
        time = ranges.time[block.bounds[:rounds]]
        fixes = to_fixes(block.fixes[:rounds], time, block.round_tag[:rounds], ranges.tags, self.layout.origin)
        return Estimate(fixes, block.bounds[: rounds + 1], block.verdicts[:smooth_rows])

    def _share_out(self, block: Block, tags: int, revised_before: int | None) -> None:
        """Take one tag after another, so that its state stays in cache, with about as many rounds for each thread."""
        order, starts = group_by_code(block.round_tag, tags)
        threads = max(min(self._threads, tags, len(block.verdicts) // ROWS_PER_THREAD), 1)
        self._workers += [Worker() for _ in range(threads - len(self._workers))]

        def work(thread: int) -> None:
            worker, share = self._workers[thread], len(order) / threads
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


def _grown(records: Array, count: int) -> Array:
    """More records, with only the pages that hold anything copied, so that the rest still take no memory."""
    grown, whole = lazy_zeros(count, records.dtype), records.nbytes // mmap.PAGESIZE * mmap.PAGESIZE
    old, new = records.view(np.uint8), grown.view(np.uint8)
    pages, new_pages = (part[:whole].reshape(-1, mmap.PAGESIZE) for part in (old, new))
    used = pages.view(np.uint64).any(axis=1)
    new_pages[used], new[whole : len(old)] = pages[used], old[whole:]
    return grown


class Worker:
    """One thread's tape."""

    def __init__(self) -> None:
        self.tapes = lazy_zeros(1, tape_type(TAG))

    def track(self, block: Block, rounds: Array) -> None:
        track_rounds(rounds, self.tapes, 1.0, *block)

    def start_taping(self, tags: Array, purpose: int) -> None:
        self.tapes[["row_count", "motion_count", "mark_count", "thought_count", "step_count"]] = 0
        hypotheses, self.tapes["purpose"] = tags["hypotheses"], purpose
        hypotheses["step"], hypotheses["mark"] = -1 - np.arange(hypotheses.shape[1]), -1

    def stop_taping(self) -> None:
        self.tapes["purpose"] = NOTHING

    def smooth(self, block: Block, code: int, rounds: Array, revised_before: int) -> None:
        """Smooth those of one tag's rounds that come before an index, in overlapping windows."""
        tag, time = block.tags[code : code + 1], block.columns.time[block.bounds[rounds]]
        hypotheses = tag["hypotheses"][0]
        start, stop, explored = 0, int(np.searchsorted(rounds, revised_before)), 0
        while start < stop:
            self.start_taping(tag, SMOOTHING)
            before = tag.view(np.uint8).copy().view(tag.dtype)
            end = min(_window_end(time, start, WINDOW_SECONDS), stop)
            end = start + track_rounds(rounds[start:end], self.tapes, WINDOW_SHARE, *block)
            kept, ahead, taken = tag.view(np.uint8).copy(), end, hypotheses["step"].copy()
            if end < len(rounds):
                ahead += track_rounds(rounds[end : _window_end(time, end, AHEAD_SECONDS)], self.tapes, AHEAD_SHARE, *block)
            hypotheses["ancestor"] = hypotheses["step"]
            self.stop_taping()
            if tag["rivals"][0] and explored <= ahead < len(rounds):  # go on, off the tape, until the data decide
                scout, explored = Worker(), ahead
                while tag["rivals"][0] and explored < len(rounds):
                    scout.track(block, rounds[explored : explored + LEAST_ROUNDS])
                    explored += LEAST_ROUNDS
            last, settled = int(hypotheses["ancestor"][tag["leader"][0]]), not tag["rivals"][0]
            smooth(self.tapes, last, settled, before, block.policies[block.policy_of[code] :], rounds[end - 1], block.fixes)
            tag.view(np.uint8)[:] = kept
            if settled and explored > ahead:
                self._keep_only(tag, last, taken)
            start = end

    def _keep_only(self, tag: Array, last: int, steps: Array) -> None:
        """End the hypotheses, with these last steps, that step `last` does not descend from."""
        hypotheses, previous = tag["hypotheses"][0], self.tapes["steps"][0]["previous"]
        while last > steps[hypotheses["alive"]].max():
            last = previous[last]
        hypotheses["alive"] &= steps == last
        tag["leader"], tag["rivals"] = np.argmax(hypotheses["alive"]), 0


def _window_end(time: Array, start: int, seconds: float) -> int:
    by_time = int(time.searchsorted(time[start] + seconds))
    return min(max(by_time, start + int(LEAST_ROUNDS * seconds / AHEAD_SECONDS)), len(time))
