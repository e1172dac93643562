"""Against a real scheduler and workers, each a process of its own on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from walks import assert_same, save, walk

from firstpath import FirstpathError, locate
from firstpath.formats.read import read_fixes
from firstpath.parallel import cluster as cluster_module
from firstpath.parallel.map import parallel_map
from firstpath.simulate.run import simulate


@pytest.fixture
def start(tmp_path):
    processes = []

    def start(role, *arguments):
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options, *arguments]
        processes.append(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_a_cluster_from_no_workers_to_a_lost_worker_to_a_lost_scheduler(start, cli, tmp_path, monkeypatch):
    from distributed import Client

    card = tmp_path / "scheduler.json"
    scheduler = start("scheduler", "--port", "0", "--scheduler-file", card)
    with Client(scheduler_file=str(card), timeout=120, set_as_default=False) as client:
        address = json.loads(card.read_text())["address"]
        with monkeypatch.context() as patch:
            patch.setattr(cluster_module, "FIRST_WORKER_SECONDS", 0.2)
            with pytest.raises(FirstpathError, match="has no workers"):
                list(parallel_map(abs, [1], cluster=address))
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
        client.wait_for_workers(2, timeout=120)

    def slow(number):
        time.sleep(0.1)
        return number**2, os.getpid()

    results = []
    for result in parallel_map(slow, range(30), cluster=address, ahead=4):
        results.append(result)
        if len(results) == 8:
            workers[0].kill()
    assert [square for square, _ in results] == [number**2 for number in range(30)]
    assert {pid for _, pid in results[:8]} == {worker.pid for worker in workers}
    assert results[-1][1] == workers[1].pid

    assert np.array_equal(simulate("office", 2, cluster=address).ranges.range, simulate("office", 2).ranges.range)
    logs = [save(tmp_path, *walk(3, seed=seed), name=f"day{seed}")[0] for seed in range(2)]
    cli("locate", *logs, "--anchors", tmp_path / "anchors.csv", "--cluster", address, "-o", tmp_path / "out")
    for log in logs:
        expected = locate(log, tmp_path / "anchors.csv").fixes
        assert_same(read_fixes(tmp_path / "out" / f"{log.stem}.fixes.csv"), expected)
    with pytest.raises(ZeroDivisionError):
        list(parallel_map(lambda number: 1 / number, [1, 0], cluster=address))

    remaining = parallel_map(slow, range(1000), cluster=address, ahead=2)
    next(remaining)
    scheduler.kill()
    with pytest.raises(FirstpathError, match="lost the Dask scheduler"):
        list(remaining)


def test_an_address_where_no_scheduler_listens_is_one_line(refused, tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "no Dask scheduler answers" in refused("simulate", "hall", "--cluster", address, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()
