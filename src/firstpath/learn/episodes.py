"""Runs with their truth, as the noise policy is fitted to them."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from firstpath.core.tracks import positions_at, tag_heights
from firstpath.core.types import Array, Ranges
from firstpath.estimate.engine import Engine, Worker
from firstpath.estimate.layout import Layout, lay_out
from firstpath.estimate.rounds import group_by_code, round_bounds
from firstpath.estimate.state import lazy_zeros
from firstpath.estimate.tape import TRAINING
from firstpath.estimate.track import track_rounds
from firstpath.learn.gradient import adjoint_type, backpropagate
from firstpath.learn.loss import Loss, fix_loss
from firstpath.simulate.random_runs import Run
from firstpath.statespace.layout import TAG


@dataclass(frozen=True, eq=False)
class Episode:
    layout: Layout
    ranges: Ranges  # as the engine takes them
    heights: Array  # (tags,) m
    truth: Array  # (rounds, 3) m from the layout's origin; NaN where unknown

    @classmethod
    def from_run(cls, run: Run) -> Self:
        ranges, truth, layout = run.simulation.ranges, run.simulation.truth, lay_out(run.simulation.site)
        first = round_bounds(ranges)[:-1]
        position = positions_at(truth, ranges.time[first], ranges.tag[first], ranges.tags) - layout.origin
        return cls(layout, ranges, tag_heights(run.heights, ranges.tags), position)

    def loss(self, policy: Array, smooth: bool = False) -> Loss:
        engine = Engine(self.layout, policy, workers=[_worker()])
        fixes = engine.run(self.ranges, self.heights, len(self.ranges) if smooth else None).fixes
        return fix_loss(fixes.position - self.layout.origin, fixes.covariance, self.truth)

    def gradient(self, policy: Array) -> tuple[Loss, Array]:
        """The loss of as much of the run as the tape holds, and its gradient by the network's flat weights."""
        worker, block = _worker(), Engine(self.layout, policy, workers=[]).block(self.ranges, self.heights)
        block.fixes["position"] = np.nan
        worker.start_taping(block.tags, TRAINING)
        track_rounds(group_by_code(block.round_tag, len(block.tags))[0], worker.tapes, 0.95, *block)
        worker.stop_taping()
        loss = fix_loss(block.fixes["position"], block.fixes["covariance"], self.truth)
        bar = lazy_zeros(1, adjoint_type(TAG))
        for cell in ("link", "tag"):
            bar[cell]["gates"] = policy[cell]["gates"].mT
        lasts = block.tags["hypotheses"]["step"][np.arange(len(block.tags)), block.tags["leader"]]
        backpropagate(worker.tapes, lasts, policy, block.fixes, loss.gradient, bar)
        return loss, np.concatenate([bar[cell]["slope"].copy().view(np.float32) for cell in ("link", "tag")])


@cache
def _worker() -> Worker:
    return Worker()
