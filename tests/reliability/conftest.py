import shutil

import numpy as np
import pytest

from firstpath.cli.app import build_app
from firstpath.core.types import Ranges, Site, Track
from firstpath.formats.write import write_anchors, write_fixes, write_ranges, write_truth
from firstpath.pipeline.locate import locate


@pytest.fixture(scope="session")
def walk():
    """A site, a minute of ranges at 8 Hz, and the truth."""
    corners = [[0, 0, 2.5], [9, 0, 2.25], [9, 7, 2.75], [4, 7, 0.5], [0, 7, 2.5], [5, 0, 0.5]]
    site, time = Site(tuple("ABCDEF"), np.array(corners)), np.arange(480) / 8
    path = np.column_stack([4.5 + 3.5 * np.sin(time / 4), 3.5 + 3 * np.sin(time / 2.9), 1 + 0 * time])
    step, anchor = (index.ravel() for index in np.indices((len(time), 6)))
    measured = np.linalg.norm(path[step] - site.positions[anchor], axis=1)
    measured += np.random.default_rng(0).normal(0, 0.05, len(step))
    ranges = Ranges(time[step], 0 * anchor, anchor, measured, ("T",), site.anchors)
    return site, ranges, Track(time, np.zeros(len(time), np.int32), path, ("T",))


@pytest.fixture(scope="session")
def tables(walk, tmp_path_factory):
    folder, (site, ranges, truth) = tmp_path_factory.mktemp("tables"), walk
    write_anchors(folder / "anchors.csv", site)
    write_ranges(folder / "ranges.csv", ranges)
    write_truth(folder / "truth.csv", truth)
    write_fixes(folder / "fixes.csv", locate(ranges, site, height=1.0).fixes)
    return folder


@pytest.fixture
def folder(tables, tmp_path, monkeypatch):
    """The current folder, with the walk's four tables."""
    shutil.copytree(tables, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def command():
    """Run a command line in this process, which is quicker than starting one. Errors are raised."""
    app = build_app()
    return lambda line: app(line.split(), standalone_mode=False)
