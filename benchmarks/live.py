"""The live service on loopback, and the device parsers.

    FIRSTPATH_LIVE_SECONDS=300 python -m benchmarks live      # how long the 3,000 tags run

Each round is one datagram of eight JSON rows, stamped as it is sent, and the tags take turns evenly. Latency runs
from that stamp until the fix comes back over UDP, so it includes this process's own delays. Twenty zones, an events
file and the history are on.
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
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.formats.devices.logs import read_log
from firstpath.live.history import queries
from firstpath.live.history.schema import open_to_write

ANCHORS = np.array([[x, y, z] for x in (0.0, 40.0) for y in (0.0, 30.0) for z in (0.5, 5.0)])
RATE = 10  # Hz
CROWD = 3_000  # tags
ZONES = [(x, y) for x in range(2, 40, 8) for y in range(2, 30, 7)]  # corners of 6 by 5 m each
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
        outline = "[[{0}, {1}], [{2}, {1}], [{2}, {3}], [{0}, {3}]]"
        zones = ", ".join(f'{{ id = "Z{x}-{y}", points = {outline.format(x, y, x + 6, y + 5)} }}' for x, y in ZONES)
        serve = 'history = "history.db"\nevents = "events.csv"'
        Path(folder, "site.toml").write_text(f'anchors = "anchors.csv"\nzones = [{zones}]\n[serve]\n{serve}\n')
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 8 * 2**20)
        link.bind(("127.0.0.1", 0))
        link.setblocking(False)
        command = [sys.executable, "-m", "firstpath", "serve", "udp://127.0.0.1:0", "--site", "site.toml"]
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
    many, name = apply_load(CROWD, seconds), f"serve {CROWD:,} tags at {RATE} Hz for {seconds:g} s"
    yield Measurement(f"{name}: fixes lost", "live", many.sent - len(many.latencies), "fixes", limit=0)
    yield Measurement(f"{name}: median latency", "live", np.median(many.latencies) * 1e3, "ms")
    yield Measurement(f"{name}: 99th percentile", "live", np.quantile(many.latencies, 0.99) * 1e3, "ms", limit=50)
    yield Measurement(f"{name}: CPU", "live", many.cpu / len(many.latencies) * 1e6, "us/fix")
    yield Measurement(f"{name}: memory growth", "live", many.growth, "MB", limit=10)


def history(days: float, tags: int = 100) -> Iterator[Measurement]:
    """Each tag has a fix every second, and visits a zone every two minutes."""
    end = round(days * 86_400)
    count = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + {} FROM n WHERE i < {})".format
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "history.db")
        with closing(open_to_write(path)) as database, database:
            database.execute("PRAGMA journal_mode = OFF")
            database.executemany("INSERT INTO names VALUES (?, ?)", [(n, f"T{n}") for n in range(1, tags + 1)])
            each, zone = "FROM n CROSS JOIN names", "1 + i / 120 % 20"
            place = "(i * 700 + id * 377) % 40000, (i * 310 + id * 991) % 30000, 1200, 150, 0, NULL, NULL"
            database.execute(f"{count(1, end)} INSERT INTO fixes SELECT i, id, {place} {each}")
            database.execute(f"{count(60, end)} INSERT INTO minutes SELECT id, i {each}")
            database.execute(f"{count(60, end)} INSERT INTO events SELECT i, i, id, 'enter', {zone} {each}")
            database.execute(f"{count(120, end)} INSERT INTO visits SELECT id, {zone}, i, i + 60 {each}")
        name = f"history of {tags} tags for {days:g} days"
        yield Measurement(f"{name}: size", "live", path.stat().st_size / 1e6, "MB")
        for question, query, arguments in (
            ("a tag's hour", queries.track, ("T7", end - 3600, end, 4000)),
            ("a tag's whole track", queries.track, ("T7", 0, end, 2000)),
            ("one moment", queries.moment, (end / 2,)),
            ("a tag's events", queries.events, ("T7", None, 0, end, 2000)),
            ("time in zones", queries.time_in_zones, (None, 0, end)),
            ("heat map", queries.heat, (None, None, 0, end, 0.5)),
        ):
            yield Measurement(
                f"{name}: {question}", "live", best_seconds(partial(query, path, *arguments), 2) * 1e3, "ms"
            )


def run() -> Iterator[Measurement]:
    yield from parsers()
    yield from history(7)
    yield from loads(float(os.environ.get("FIRSTPATH_LIVE_SECONDS", 20)))
