import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings."""
    if not os.environ.get("FIRSTPATH_DATA"):
        pytest.skip("set FIRSTPATH_DATA to the folder of real recordings")
    return Path(os.environ["FIRSTPATH_DATA"])


@pytest.fixture(scope="session")
def cli():
    """Run the real command line; unless `check` is False, it must succeed."""

    def run(*arguments, check=True, **options):
        command = [sys.executable, "-m", "firstpath", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def refused(cli):
    """Run a command that must fail with one line, and return that line."""

    def run(*arguments, **options):
        done = cli(*arguments, check=False, **options)
        assert done.returncode != 0
        assert len(done.stderr.splitlines()) == 1, done.stderr
        return done.stderr

    return run


def pytest_sessionfinish(session):
    """With the recordings at hand, nothing may skip."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("FIRSTPATH_DATA") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
