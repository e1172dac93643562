"""The compiled tracker and smoother over blocks of measurements, with every tag's state carried between blocks."""

import mmap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from firstpath.core.types import Array, Fixes, Ranges
from firstpath.estimate.intake import REJECTED, Columns
from firstpath.estimate.layout import Layout
from firstpath.estimate.records import BODY_FIX, FIX, to_fixes
from firstpath.estimate.rounds import Rounds, group_by_code
from firstpath.estimate.state import lazy_zeros, tag_type
from firstpath.estimate.terms import Terms
from firstpath.estimate.track import Surroundings
from firstpath.estimate.worker import Block, Worker
from firstpath.statespace.layout import TAG, Blocks

FEW_ROWS = 512
ROWS_PER_THREAD = 20_000  # fewer do not pay for a thread

_NO_NUMBERS, _NO_CODES, _AT_ORIGIN = np.empty(0), np.empty(0, np.int32), np.zeros((1, 3))


@dataclass(frozen=True, eq=False)
class Estimate:
    fixes: Fixes  # in the order of the rounds
    ranges: Ranges  # of which the first are used
    bounds: Array  # (rounds + 1,) each round's rows
    verdicts: Array  # (ranges,) uint8, as in `intake`
    sensor: Array | None = None  # (rounds, 2) uint8 for bodies, as in `records`

    @property
    def rejected(self) -> Array:
        return self.verdicts == REJECTED


def _columns(ranges: Ranges) -> Columns:
    codes = [_NO_CODES if column is None else column for column in (ranges.reference, ranges.antenna)]
    optional = (ranges.predicted_error, ranges.error_sd, ranges.rx_power, ranges.fp_power)
    numbers = [_NO_NUMBERS if column is None else np.require(column, np.float64, ("C", "W")) for column in optional]
    return Columns(ranges.anchor, ranges.range, *codes, *numbers)


class Engine:
    """Tracks either tags or bodies. It takes ranges whose rounds are adjacent and in time order for each of those,
    indexed by the layout's anchors.
    """

    def __init__(
        self, layout: Layout, policies: Array, blocks: Blocks = TAG, threads: int = 1, worker: Worker | None = None
    ) -> None:
        self.layout, self.policies, self.mounts = layout, policies, _AT_ORIGIN
        self.policy_of = np.zeros(0, np.uint8)  # (tags,) into the policies; by default the first
        self._blocks, self._threads = blocks, threads
        self.tags, self._workers = lazy_zeros(0, tag_type(blocks)), [worker or Worker(blocks)]

    def forget(self, tag: int) -> None:
        self.tags["begun"][tag : tag + 1] = False

    def block(self, ranges: Ranges, rounds: Rounds, heights: Array, terms: Terms | None = None) -> Block:
        if len(ranges.tags) > len(self.tags):
            self.tags = _grown(self.tags, max(len(ranges.tags), 2 * len(self.tags)))
        layout = self.layout
        surroundings = Surroundings(
            layout.storeys, layout.sides, self.mounts, float(next(iter(layout.floors.values()), 0.0))
        )
        fixes = np.empty(len(rounds.time), FIX if self._blocks is TAG else BODY_FIX)
        verdicts = np.empty(len(ranges), np.uint8)
        if len(self.policy_of) < len(ranges.tags):
            self.policy_of = np.zeros(len(ranges.tags), np.uint8)
        policies = self.policies, self.policy_of
        return Block(
            self.tags,
            *rounds[:3],
            _columns(ranges),
            surroundings,
            heights,
            *policies,
            fixes,
            verdicts,
            rounds.samples,
            terms,
        )

    def run(
        self, ranges: Ranges, rounds: Rounds, heights: Array, smoothed: int | None = None, terms: Terms | None = None
    ) -> Estimate:
        """Track; or smooth the first `smoothed` rounds, with the rest only read ahead.

        `heights` is (tags,) m, NaN for 3D.
        """
        block = self.block(ranges, rounds, heights, terms)
        if smoothed is None and len(ranges) < FEW_ROWS:  # as a live stream gives them: not worth sorting by tag
            self._workers[0].track(block, np.arange(len(rounds.time)))
        else:
            self._share_out(block, len(ranges.tags), smoothed)
        records, bounds = block.fixes[:smoothed], rounds.bounds[: None if smoothed is None else smoothed + 1]
        fixes = to_fixes(records, rounds.time[:smoothed], rounds.tag[:smoothed], ranges.tags, self.layout)
        return Estimate(
            fixes, ranges, bounds, block.verdicts[: bounds[-1]], None if self._blocks is TAG else records["sensor"]
        )

    def _share_out(self, block: Block, tags: int, revised_before: int | None) -> None:
        """Take one tag after another, so that its state stays in cache, with about as many rounds for each thread."""
        order, starts = group_by_code(block.round_tag, tags)
        threads = max(min(self._threads, tags, len(block.verdicts) // ROWS_PER_THREAD), 1)
        self._workers += [Worker(self._blocks) for _ in range(threads - len(self._workers))]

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
