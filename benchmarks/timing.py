"""What every benchmark module shares. Each has a `run()` that yields `Measurement`s."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    what: str  # the feature and the size of its input
    interface: str  # library, command line or live
    ours: float
    unit: str  # a cost, so that less is better: s, us/round, MB
    peer: str = ""
    theirs: float | None = None  # the peer's cost in the same unit, from the same run
    ratio_target: float | None = None  # theirs / ours must reach this
    limit: float | None = None  # ours must stay within this


def best_seconds(job: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of a job. The first run also warms caches."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def run_command(*arguments: object) -> tuple[float, float]:
    """Run `firstpath ARGUMENTS` and return its wall time in seconds and peak memory in MB."""
    # A child's peak counts the memory of the process that forked it, so a small one stands between.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "firstpath", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes
