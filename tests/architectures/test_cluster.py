"""`tune` and a study's jobs on a real scheduler and two workers, each a process of its own on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack

from distributed import Client

from firstpath.papers.architectures.recipes import RECIPES
from firstpath.papers.architectures.tuning import tune_architecture
from firstpath.papers.jobs import Job, Workshop
from firstpath.papers.trajectory.scene import RECTANGLE, simulate_walk
from firstpath.papers.trajectory.trials import train


def test_a_search_and_a_study_outlive_a_worker(data, tmp_path):
    with ExitStack() as running:

        def start(role, *arguments):
            options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *arguments]
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options]
            process = running.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=tmp_path))
            running.callback(process.kill)
            return process

        card = tmp_path / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", card)
        with Client(scheduler_file=str(card), timeout=120, set_as_default=False) as client:
            address = json.loads(card.read_text())["address"]
            workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
            client.wait_for_workers(2, timeout=120)
        lines = []

        def stop_a_worker(line):
            lines.append(line)
            workers[0].kill()

        tuned = tune_architecture("elm", data, tmp_path / "study", trials=5, cluster=address, announce=stop_a_worker)
        assert len(lines) == 5
        assert tuned.after < 0.1
        jobs = {"elm": Job(train, simulate_walk(RECTANGLE, 80, 3, 0), RECIPES["elm"], 0)}
        remote, local = Workshop(tmp_path / "a", cluster=address).run(jobs), Workshop(tmp_path / "b", 1).run(jobs)
        assert remote["elm"].graphs == local["elm"].graphs
