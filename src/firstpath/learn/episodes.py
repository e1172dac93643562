"""Runs with their truth, as the noise policy is fitted to them."""

import threading
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from firstpath.core.tracks import positions_at, tag_heights
from firstpath.core.types import Array, Ranges
from firstpath.estimate.engine import Engine, Estimate
from firstpath.estimate.layout import Layout, lay_out
from firstpath.estimate.rounds import Rounds, group_by_code, rounds_of, with_samples
from firstpath.estimate.samples import SAMPLE, as_samples
from firstpath.estimate.state import lazy_zeros
from firstpath.estimate.tape import TRAINING
from firstpath.estimate.worker import Worker
from firstpath.learn.gradient import adjoint_type, backpropagate
from firstpath.learn.loss import Loss, fix_loss
from firstpath.simulate.random_runs import Run
from firstpath.statespace.layout import BODY, TAG, Blocks

_WORKERS = threading.local()


def _worker(blocks: Blocks) -> Worker:
    """This thread's. A new tape would have to be paged in for every episode."""
    workers = vars(_WORKERS)
    return workers.get(str(blocks)) or workers.setdefault(str(blocks), Worker(blocks))


@dataclass(frozen=True, eq=False)
class Episode:
    layout: Layout
    ranges: Ranges  # as the engine takes them
    rounds: Rounds
    heights: Array  # (tags,) m
    truth: Array  # (rounds, 3) m from the layout's origin; NaN where unknown
    mounts: Array | None = None  # (antennas, 3) m, if the run is of one body

    @classmethod
    def from_run(cls, run: Run) -> Self:
        simulated, mounts = run.simulation, None
        ranges, layout = simulated.ranges, lay_out(simulated.site)
        if simulated.bodies:
            mounts = np.array([simulated.bodies[tag].at for tag in ranges.tags])
            ranges = replace(ranges, antenna=ranges.tag, tag=np.zeros_like(ranges.tag), tags=simulated.truth.tags[:1])
        rounds = rounds_of(ranges)
        if simulated.bodies:
            sensors = [as_samples(sensor) for sensor in (simulated.imu, simulated.odometry) if sensor]
            samples = np.concatenate([np.empty(0, SAMPLE), *sensors])
            rounds = with_samples(rounds, samples, np.zeros(len(samples), np.int32))
        position = positions_at(simulated.truth, rounds.time, rounds.tag, ranges.tags) - layout.origin
        return cls(layout, ranges, rounds, tag_heights(run.heights, ranges.tags), position, mounts)

    @property
    def blocks(self) -> Blocks:
        return TAG if self.mounts is None else BODY

    def _engine(self, policy: Array) -> Engine:
        engine = Engine(self.layout, policy, self.blocks, worker=_worker(self.blocks))
        engine.mounts = engine.mounts if self.mounts is None else self.mounts
        return engine

    def estimate(self, policy: Array, smooth: bool = False) -> Estimate:
        return self._engine(policy).run(self.ranges, self.rounds, self.heights, len(self.truth) if smooth else None)

    def loss(self, policy: Array, smooth: bool = False) -> Loss:
        fixes = self.estimate(policy, smooth).fixes
        return fix_loss(fixes.position - self.layout.origin, fixes.covariance, self.truth)

    def gradient(self, policy: Array) -> tuple[Loss, Array]:
        """The loss of as much of the run as the tape holds, and its gradient by the flat weights and the log priors."""
        worker, block = _worker(self.blocks), self._engine(policy).block(self.ranges, self.rounds, self.heights)
        block.fixes["position"] = np.nan
        worker.start_taping(block.tags, TRAINING)
        worker.tape(block, group_by_code(block.round_tag, len(block.tags))[0], 0.95)
        loss = fix_loss(block.fixes["position"], block.fixes["covariance"], self.truth)
        bar = lazy_zeros(1, adjoint_type(self.blocks))
        for cell in ("link", "tag"):
            bar[cell]["gates"] = policy[cell]["gates"].mT
        lasts = block.tags["hypotheses"]["step"][np.arange(len(block.tags)), block.tags["leader"]]
        backpropagate(worker.tapes, lasts, policy, block.fixes, loss.gradient, bar)
        slopes = [bar[cell]["slope"].copy().view(np.float32) for cell in ("link", "tag")]
        return loss, np.concatenate([*slopes, bar["priors"][0]], dtype=np.float32)
