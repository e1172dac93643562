"""The live service on loopback, and the device parsers.

    FIRSTPATH_LIVE_SECONDS=300 python -m benchmarks live      # how long the 1,000 tags run

Each round is one datagram of eight JSON rows, stamped as it is sent, and the tags take turns evenly. Latency runs
from that stamp until the fix comes back over UDP, so it includes this process's own delays.
"""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.formats.devices.logs import read_log

ANCHORS = np.array([[x, y, z] for x in (0.0, 40.0) for y in (0.0, 30.0) for z in (0.5, 5.0)])
RATE = 10  # Hz
LAP = 60  # rounds in which a tag walks its circle
SETTLING = 0.25  # share of the run before memory is first read


@dataclass(frozen=True)
class Load:
    sent: int
    latencies: np.ndarray  # s, of each fix that came back
    cpu: float  # s that the service used
    growth: float  # MB of resident memory, over the run after settling


def datagrams(tags: int) -> list[bytes]:
    """One lap of every tag, in sending order, with @ in place of the time."""
    rng = np.random.default_rng(0)
    angle = 2 * np.pi * (np.arange(LAP)[:, None] / LAP + rng.random(tags))
    places = rng.uniform((5, 5, 1), (35, 25, 2), (tags, 3)) + np.dstack([np.cos(angle), np.sin(angle), 0 * angle])
    ranges = np.linalg.norm(places[:, :, None] - ANCHORS, axis=3)
    ranges += rng.normal(0, 0.05, ranges.shape) + rng.exponential(0.5, ranges.shape) * (rng.random(ranges.shape) < 0.05)
    row = b'{"time":@,"tag":"T%d","anchor":"A%d","range":%.3f}\n'
    rounds = enumerate(ranges.reshape(-1, len(ANCHORS)).tolist())
    return [b"".join(row % (number % tags, *link) for link in enumerate(metres)) for number, metres in rounds]


@contextmanager
def service(*options: str) -> Iterator[tuple[psutil.Process, socket.socket, tuple[str, int]]]:
    """The running service, a socket that hears its fixes, and where to send ranges."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(type=socket.SOCK_DGRAM) as link:
        rows = "".join(f"A{number},{x},{y},{z}\n" for number, (x, y, z) in enumerate(ANCHORS))
        Path(folder, "anchors.csv").write_text(f"anchor,x,y,z\n{rows}")
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * 2**20)
        link.bind(("127.0.0.1", 0))
        link.setblocking(False)
        command = [sys.executable, "-m", "firstpath", "serve", "udp://127.0.0.1:0", "--anchors", "anchors.csv"]
        command += ["--to", f"udp://127.0.0.1:{link.getsockname()[1]}", "--listen", "127.0.0.1:0", *options]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = process.stderr.readline() + process.stderr.readline()
                if not (port := re.search(r"udp://127.0.0.1:(\d+)", said)):
                    raise RuntimeError(said)
                yield psutil.Process(process.pid), link, ("127.0.0.1", int(port[1]))
            finally:
                process.send_signal(signal.SIGTERM)
                process.communicate()


def apply_load(tags: int, seconds: float, *options: str) -> Load:
    lap, total, latencies = datagrams(tags), round(tags * RATE * seconds), array("d")
    with service(*options) as (process, link, target):
        cpu, memory, start, sent = sum(process.cpu_times()[:2]), None, time.monotonic(), 0
        while len(latencies) < total and (elapsed := time.monotonic() - start) < seconds + 2:
            for number in range(sent, due := min(int(elapsed * tags * RATE) + 1, total, sent + 100)):
                link.sendto(lap[number % len(lap)].replace(b"@", b"%.6f" % time.time()), target)
            sent = due
            if memory is None and elapsed > SETTLING * seconds:
                memory = process.memory_info().rss
            select.select([link], [], [], max(sent / (tags * RATE) - elapsed, 0.001) if sent < total else 0.1)
            with suppress(BlockingIOError):
                while fix := link.recv(2048):
                    latencies.append(time.time() - float(fix[len(b'{"time":') : fix.index(b",")]))
        growth = (process.memory_info().rss - memory) / 2**20
        return Load(sent, np.array(latencies), sum(process.cpu_times()[:2]) - cpu, growth)


def parsers() -> Iterator[Measurement]:
    groups = ",".join(f"AN{n},0A0{n},{x:.2f},{y:.2f},{z:.2f},%.2f" for n, (x, y, z) in enumerate(ANCHORS[::2]))
    for rounds in (100, 100_000):
        metres = np.random.default_rng(1).uniform(1, 30, (rounds, 4)).tolist()
        log = "".join(f"DIST,4,{groups % tuple(row)}\r\n" for row in metres).encode()
        seconds = best_seconds(lambda log=log: read_log(log, "dwm1001"), 2)
        yield Measurement(f"read a DWM1001 log, {rounds:,} rounds", "library", seconds / rounds * 1e6, "us/round")
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "log.txt").write_bytes(log)
            seconds, _ = run_command("convert", Path(folder, "log.txt"), "-o", Path(folder, "ranges.parquet"))
        yield Measurement(f"convert a DWM1001 log, {rounds:,} rounds", "command line", seconds, "s")


def loads(seconds: float) -> Iterator[Measurement]:
    one = apply_load(1, min(max(seconds / 2, 5), 30))
    yield Measurement("serve 1 tag: median latency", "live", np.median(one.latencies) * 1e3, "ms", limit=2)
    yield Measurement("serve 1 tag: 99th percentile", "live", np.quantile(one.latencies, 0.99) * 1e3, "ms")
    many, name = apply_load(1000, seconds), f"serve 1,000 tags at {RATE} Hz for {seconds:g} s"
    yield Measurement(f"{name}: fixes lost", "live", many.sent - len(many.latencies), "fixes", limit=0)
    yield Measurement(f"{name}: median latency", "live", np.median(many.latencies) * 1e3, "ms")
    yield Measurement(f"{name}: 99th percentile", "live", np.quantile(many.latencies, 0.99) * 1e3, "ms", limit=50)
    yield Measurement(f"{name}: CPU", "live", many.cpu / len(many.latencies) * 1e6, "us/fix")
    yield Measurement(f"{name}: memory growth", "live", many.growth, "MB", limit=10)


def run() -> Iterator[Measurement]:
    yield from parsers()
    yield from loads(float(os.environ.get("FIRSTPATH_LIVE_SECONDS", 20)))
