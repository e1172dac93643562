"""Repeatable training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Run on one thread with PyTorch's generator seeded, which layers draw from; restore both afterwards."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # these networks are too small to gain from more, and results stay repeatable
    torch.set_flush_denormal(True)  # fading gradients otherwise slow a recurrent layer severalfold
    try:
        with torch.random.fork_rng(devices=[]), threadpool_limits(1):  # BLAS threads stall on a busy machine
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)
