import subprocess
import sys

import numpy as np
import pytest
from walks import HEIGHT, assert_same, save, walk

from firstpath import locate
from firstpath.formats.read import read_fixes


@pytest.fixture
def run(tmp_path):
    return save(tmp_path, *walk(5))


def test_the_command_writes_what_the_library_returns(cli, run, tmp_path):
    log, _, anchors = run
    done = cli("locate", log, "--anchors", anchors, "--height", HEIGHT, "--causal", "-o", tmp_path / "fixes.parquet")
    assert_same(read_fixes(tmp_path / "fixes.parquet"), locate(log, anchors, height=HEIGHT, causal=True).fixes, 1e-4)
    assert "300 rows read, 0 skipped\n50 fixes: 50 ok" in done.stderr


def test_standard_input_and_output(cli, run):
    log, _, anchors = run
    piped = cli("locate", "-", "--anchors", anchors, input=log.read_text()).stdout
    assert piped == cli("locate", log, "--anchors", anchors).stdout
    assert len(piped.splitlines()) == 51


def test_many_logs_give_what_each_gives_alone(cli, tmp_path):
    logs = [save(tmp_path, *walk(3, seed=seed), name=f"day{seed}")[0] for seed in range(2)]
    site = ("--anchors", tmp_path / "anchors.csv")
    cli("locate", *logs, *site, "--workers", 2, "-o", tmp_path / "out")
    written = [(tmp_path / "out" / f"day{seed}.fixes.csv").read_text() for seed in range(2)]
    assert written[0] != written[1] == cli("locate", logs[1], *site).stdout


def test_a_failure_leaves_earlier_output_and_inputs_alone(refused, run, tmp_path):
    log, _, anchors = run
    before, output = log.read_bytes(), tmp_path / "fixes.csv"
    output.write_text("earlier")
    assert "also an input" in refused("locate", log, "--anchors", anchors, "-o", log)
    assert "give --anchors" in refused("locate", log, "-o", output)
    assert (log.read_bytes(), output.read_text()) == (before, "earlier")
    assert len(list(tmp_path.iterdir())) == 4


def test_correct_adds_two_columns_to_the_rows_in_their_order(cli, tmp_path):
    log = tmp_path / "ranges.csv"
    log.write_text("time,anchor,range,remark\n0.2,0040,4.1,b\n0.1,12E4,3.0,a\n0.3,0040,0,failed\n")
    header, *rows = (line.split(",") for line in cli("correct", log).stdout.replace('"', "").splitlines())
    assert header == ["time", "anchor", "range", "remark", "predicted_error", "error_sd"]
    assert [(row[1], row[3]) for row in rows] == [("0040", "b"), ("12E4", "a"), ("0040", "failed")]
    assert np.all(np.array([row[5] for row in rows[:2]], float) > 0)
    assert rows[2][4:] == ["", ""]


def test_locating_never_loads_pytorch_and_help_loads_no_numpy(run):
    log, _, anchors = run
    script = (
        "import sys; from firstpath.cli.app import build_app; build_app(); assert 'numpy' not in sys.modules;"
        "import firstpath; firstpath.locate(*sys.argv[1:], model='shipped'); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script, log, anchors]).returncode == 0
