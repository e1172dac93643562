"""However a command ends, inputs and earlier results are whole, nothing is left behind, and no traceback shows."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from firstpath.core.errors import FirstpathError

FIRSTPATH = [sys.executable, "-m", "firstpath"]
WRITERS = [
    "locate ranges.csv --anchors anchors.csv --height 1 -o out.csv",
    "locate ranges.csv --anchors anchors.csv --height 1 -o out.parquet",
    "locate ranges.csv --anchors anchors.csv --height 1 -o out.mcap",
    "correct ranges.csv -o out.jsonl",
    "convert ranges.csv -o out.csv",
    "survey ranges.csv --anchors anchors.csv --height 1 -o out.csv",
    "plan --anchors anchors.csv -o out.png",
    "evaluate fixes.csv --truth truth.csv --report out.html",
    "serve ranges.csv --anchors anchors.csv --height 1 --no-web --speed 0 --to out.csv",
]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def room_for(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@pytest.mark.parametrize("line", [*WRITERS, "simulate hall --duration 1 --workers 1 -o out"])
def test_a_full_disk_keeps_the_earlier_result(command, folder, line):
    command(line)
    before, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(FirstpathError, match=r"cannot write out"):
            command(line)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(folder) == before


@pytest.mark.parametrize("line", WRITERS)
def test_no_input_is_overwritten_under_another_name(command, folder, line):
    *arguments, output = line.split()
    inputs = [argument for argument in arguments if Path(argument).is_file()]
    for name in inputs:
        Path(output).hardlink_to(name)
        with pytest.raises(FirstpathError, match="also an input"):
            command(line)
        Path(output).unlink()
    assert inputs


def test_nor_is_the_file_behind_standard_input(refused, folder):
    with Path("ranges.csv").open() as ranges:
        assert "also an input" in refused("convert", "-", "-o", "ranges.csv", stdin=ranges)


def test_a_private_file_stays_private(command, folder):
    Path("out.csv").touch(0o600)
    command("convert ranges.csv -o out.csv")
    assert Path("out.csv").stat().st_size and Path("out.csv").stat().st_mode & 0o777 == 0o600


def test_plan_writes_neither_file_if_one_cannot_be_written(command, folder):
    before = contents(folder)
    with pytest.raises(FirstpathError, match="folder does not exist"):
        command("plan --anchors anchors.csv --save missing/more.csv")
    assert contents(folder) == before


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("line", ["convert ranges.csv", "evaluate fixes.csv --truth truth.csv"])
def test_standard_output_that_fills_up_or_closes(folder, line, unbuffered):
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"PYTHONUNBUFFERED": unbuffered}}
    with Path("out").open("w") as out:
        done = subprocess.run([*FIRSTPATH, *line.split()], stdout=out, preexec_fn=room_for(100), **options)
    assert (done.returncode, done.stderr) == (1, "firstpath: File too large\n")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*FIRSTPATH, *line.split()], stdout=writer, **options)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


def test_messages_stay_out_of_the_table_when_standard_error_is_closed(cli, folder):
    assert cli("convert", "ranges.csv", preexec_fn=lambda: os.close(2)).stdout == Path("ranges.csv").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(tmp_path, number):
    arguments = ["simulate", "hall", "--duration", "100000", "--workers", "1", "-o", tmp_path / "new" / "out"]
    with subprocess.Popen(
        [*FIRSTPATH, *arguments], stderr=subprocess.PIPE, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not any(tmp_path.rglob("*.parquet")):
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.communicate(timeout=120)[1].strip(), process.returncode) == (b"", 128 + number)
    assert not contents(tmp_path)


def test_ctrl_c_is_not_lost_in_a_destructor():
    script = """
import signal, time
from firstpath.cli.stopping import signals_unwind
signal.signal(signal.SIGINT, signal.SIG_DFL)
class Swallowing:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
with signals_unwind():
    Swallowing()
    for _ in range(1000):
        time.sleep(0.01)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_an_install_with_nowhere_to_keep_compiled_code_still_loads():
    # Permissions do not stop root, so the call with which Numba tries each folder is made to fail instead.
    script = """
import tempfile
def refuse(*arguments, **options):
    raise PermissionError
tempfile.TemporaryFile = refuse
import firstpath.simulate.run, firstpath.pipeline.locate, firstpath.deploy.survey
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("NUMBA_CACHE_DIR") == len(done.stderr.splitlines()) == 1


def test_a_terminal_is_told_once_why_the_first_run_waits(tmp_path):
    script = """
import sys, numpy
sys.stderr.isatty = lambda: True
from firstpath.simulate.walls import blocked
blocked(numpy.zeros((0, 13)), (0.0, 0.0, 0.0), (1.0, 1.0, 1.0))
"""
    options = {"capture_output": True, "text": True, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    runs = [subprocess.run([sys.executable, "-c", script], check=True, **options) for _ in range(2)]
    assert [run.stderr.count("Compiling") for run in runs] == [1, 0]
