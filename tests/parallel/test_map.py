import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from firstpath.core.errors import FirstpathError
from firstpath.parallel.map import parallel_map


def test_results_keep_their_order_and_come_from_other_processes_with_one_thread():
    def job(number):
        import numpy  # noqa: F401 (loads a BLAS)
        from threadpoolctl import threadpool_info

        time.sleep(0.3 if number == 0 else 0)
        return number, os.getpid(), max(library["num_threads"] for library in threadpool_info())

    numbers, processes, threads = zip(*parallel_map(job, range(9), workers=2), strict=True)
    assert numbers == tuple(range(9))
    assert os.getpid() not in processes
    assert set(threads) == {1}


def test_one_worker_or_one_item_runs_here():
    assert list(parallel_map(lambda _: os.getpid(), range(3), workers=1)) == [os.getpid()] * 3
    assert list(parallel_map(lambda _: os.getpid(), [0], workers=2)) == [os.getpid()]
    assert list(parallel_map(abs, [])) == []


def test_items_are_taken_only_as_results_are_and_closing_ends_the_workers():
    items = itertools.count()
    with closing(parallel_map(lambda _: os.getpid(), items, workers=2, ahead=2)) as results:
        worker = next(results)
        assert next(items) == 4
    assert not psutil.pid_exists(worker)


def test_failures_reach_the_caller():
    def refuse(number):
        raise FirstpathError(f"no {number}")

    with pytest.raises(FirstpathError, match="no 0"):
        list(parallel_map(refuse, range(4), workers=2))
    with pytest.raises(FirstpathError, match="worker process died"):
        list(parallel_map(os._exit, [1, 1], workers=2))
    with pytest.raises(FirstpathError, match="from 1 to 256"):
        list(parallel_map(abs, [1], workers=10_000))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("how", ["Ctrl-C while workers start", "Ctrl-C midway", "killed"])
def test_a_stopped_command_leaves_no_traceback_file_or_process(tmp_path, how):
    arguments = ["simulate", "office", "--duration", "1e5", "--workers", "2", "--no-cir", "-o", tmp_path / "out"]
    with psutil.Popen(
        [sys.executable, "-m", "firstpath", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background test run ignores it
    ) as program:
        try:
            wait_for(lambda: sum("LokyProcess" in " ".join(child.cmdline()) for child in program.children()) == 2)
            time.sleep(0.1)
            if how != "Ctrl-C while workers start":
                wait_for(lambda: any(path.stat().st_size for path in (tmp_path / "out").iterdir()))
            children = program.children(recursive=True)
            if how == "killed":
                program.kill()
            else:
                os.killpg(program.pid, signal.SIGINT)  # as a terminal does
            errors = program.communicate(timeout=60)[1]
            wait_for(lambda: not any(map(running, children)))
        finally:
            if program.poll() is None:
                os.killpg(program.pid, signal.SIGKILL)
    assert program.returncode != 0
    if how != "killed":
        assert len(errors.strip().splitlines()) <= 1, errors
        assert not (tmp_path / "out").exists()
