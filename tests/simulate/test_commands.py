import json
import re
import resource
import subprocess
import sys
import time
from urllib.request import urlopen

import numpy as np
import pytest

from firstpath.formats.read import read_anchors, read_bodies, read_imu, read_odometry, read_ranges, read_truth
from firstpath.simulate.run import simulate
from firstpath.simulate.scenario import SHIPPED, load_scenario
from firstpath.site.file import load_site_file


def test_any_number_of_workers_writes_what_the_library_gives(cli, tmp_path):
    scenario = tmp_path / "site.toml"
    scenario.write_text(SHIPPED["warehouse"].read_text().replace("rate = 5", "rate = 5\nsmoothing = 0.5"))
    done = cli("simulate", scenario, "--seed", 5, "--duration", 60, "--workers", 2, "-o", tmp_path / "new" / "out")
    assert "simulated ranges" in done.stderr
    folder, expected = tmp_path / "new" / "out", simulate(load_scenario(scenario, duration=60), 5, cir=True)
    ranges = read_ranges(folder / "ranges.parquet").ranges
    for name in set(expected.ranges.columns()) - {"tag", "anchor"}:
        assert np.array_equal(getattr(ranges, name), getattr(expected.ranges, name)), name
    assert np.array_equal(read_truth(folder / "truth.csv").position, expected.truth.position)
    assert read_anchors(folder / "anchors.csv").anchors == expected.site.anchors
    assert json.loads((folder / "simulation.json").read_text())["seed"] == 5


def test_only_an_earlier_simulation_is_replaced(cli, refused, tmp_path):
    (tmp_path / "anchors.csv").write_text("surveyed")
    assert "anchors.csv is not from a simulation" in refused("simulate", "hall", "-o", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["surveyed"]
    cli("simulate", "hall", "--duration", 1, "-o", tmp_path / "out")
    cli("simulate", "random:room", "--no-cir", "-o", tmp_path / "out")
    assert read_ranges(tmp_path / "out" / "ranges.parquet").ranges.cir is None


def test_sensors_arrivals_bodies_and_the_site_are_written_and_later_cleared(cli, tmp_path):
    zone = 'zones = [{ id = "bay", points = [[0, 0], [4, 0], [4, 4]] }]\n'
    text = SHIPPED["robots"].read_text().replace('id = "drone"', 'id = "drone"\nmode = "downlink"')
    (scenario := tmp_path / "all.toml").write_text(zone + text + "[clocks]\n")
    out, run = tmp_path / "out", simulate(load_scenario(scenario, duration=3))
    cli("simulate", scenario, "--duration", 3, "--no-cir", "-o", out)
    assert np.array_equal(read_ranges(out / "ranges.parquet").ranges.range, run.ranges.range)
    assert np.array_equal(read_ranges(out / "arrivals.csv").arrivals.received, run.arrivals.received)
    assert np.array_equal(read_imu(out / "imu.csv").force, run.imu.force)
    assert np.array_equal(read_odometry(out / "odometry.csv").speed, run.odometry.speed)
    assert np.array_equal(read_truth(out / "truth.csv").yaw, run.truth.yaw)
    site = load_site_file(out / "site.toml")
    assert read_bodies(out / "body.csv") == dict(site.bodies) == run.bodies
    assert (site.zones[0].id, site.heights.get("rover"), site.heights.get("drone")) == ("bay", 0.1, None)
    cli("simulate", "hall", "--duration", 1, "-o", out)
    assert len(list(out.iterdir())) == 4


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))


@pytest.mark.parametrize(
    ("radio", "options", "message"),
    [
        ("rat = 3", {}, "radio.rat: unknown key; did you mean rate?"),
        ("dropouts = 1", {}, "no range was heard"),
        ("", {"preexec_fn": small_files}, "cannot write"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(refused, tmp_path, radio, options, message):
    (tmp_path / "site.toml").write_text(SHIPPED["office"].read_text() + f"[radio]\n{radio}")
    assert message in refused("simulate", tmp_path / "site.toml", "-o", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_demo_beats_least_squares_and_says_that_it_is_simulated(cli, tmp_path):
    printed = cli("demo", cwd=tmp_path).stdout
    plain, ours = (
        float(re.search(rf"^{name} +(\S+)", printed, re.MULTILINE)[1]) for name in ("least squares", "firstpath")
    )
    assert ours < plain < 1
    assert "data are simulated" in printed
    assert "data are simulated" in (tmp_path / "firstpath-demo" / "report.html").read_text()


def test_the_live_demo_serves_the_warehouse_with_its_zones(tmp_path):
    command = [sys.executable, "-m", "firstpath", "demo", "--live", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as demo:
        try:
            address = next(found[0] for line in demo.stderr if (found := re.search(r"http://127\S+", line)))
            deadline = time.monotonic() + 120
            while b'"enter","zone":"dock"' not in urlopen(address + "api/events", timeout=120).read():
                assert time.monotonic() < deadline
                time.sleep(0.1)
        finally:
            demo.terminate()
        assert "data are simulated" in demo.stderr.read()
