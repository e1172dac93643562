"""Model files: stored ones keep working, and damaged ones get one line."""

import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from walks import HALL, HEIGHT, save, walk

from firstpath import FirstpathError, load_model, locate
from firstpath.formats.read import read_fixes
from firstpath.models import file as model_file
from firstpath.statespace.noise import Constants
from firstpath.statespace.terms import DIRECTION, GROUP_SHIFT

STORED, EARLIER = (Path(__file__).parent / f"format-{version}" for version in (2, 1))


def members():
    with zipfile.ZipFile(STORED / "site.model") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("folder", [EARLIER, STORED], ids=lambda folder: folder.name)
def test_a_stored_model_gives_about_the_fixes_that_it_gave(folder):
    """Never replace these files: they stand for what users have stored. The tracker may change a little."""
    stored = read_fixes(folder / "fixes.csv").position
    ours, untrained = (
        np.linalg.norm(
            locate(folder / "ranges.csv", HALL, height=HEIGHT, causal=True, model=model).fixes.position - stored, axis=1
        )
        for model in (folder / "site.model", None)
    )
    assert ours.mean() < 0.03 < 0.1 < untrained.mean()


def test_all_that_a_model_of_format_1_learned_of_its_site_is_kept():
    old, model = model_file.read_model_file(EARLIER / "site.model"), load_model(EARLIER / "site.model")
    own = old.arrays["keys"] >> GROUP_SHIFT >= DIRECTION
    assert own.sum() > 100
    assert np.array_equal(
        model.coefficients[np.isin(model.keys, old.arrays["keys"][own])], old.arrays["coefficients"][own]
    )
    assert np.array_equal(model.routes.points, old.arrays["routes"])
    assert np.array_equal(model.positions, HALL.positions)
    assert model.policy.constants.offset < 0.5 * Constants.offset


def test_a_model_is_written_back_whole_and_holds_only_data(tmp_path):
    load_model(STORED / "site.model").to_file().write(tmp_path / "copy")
    with zipfile.ZipFile(tmp_path / "copy") as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == members()
    assert {Path(name).suffix for name in members()} == {".json", ".npy", ".onnx"}


def test_a_pickled_array_is_never_unpickled(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(buffer := io.BytesIO(), np.array([Touch()]), allow_pickle=True)
    with pytest.raises(FirstpathError, match="damaged"):
        load_model(write(tmp_path / "model", members() | {"keys.npy": buffer.getvalue()}))
    assert not (tmp_path / "ran").exists()


def test_newer_cut_and_missing_files_get_one_line(refused, tmp_path):
    log, _, anchors = save(tmp_path, *walk(1))
    write(tmp_path / "newer", members() | {"manifest.json": '{"firstpath_model": 3}'})
    (tmp_path / "cut").write_bytes((STORED / "site.model").read_bytes()[:5000])
    for name, cause in ("newer", "upgrade firstpath"), ("cut", "damaged"), ("absent", "No such file"):
        assert cause in refused("locate", log, "--anchors", anchors, "--model", tmp_path / name)


def test_a_model_past_the_limit_is_refused_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(FirstpathError, match="limit"):
        load_model(STORED / "site.model")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("models") / "model"


def runs_or_is_refused(path):
    """Any other exception fails the test."""
    with suppress(FirstpathError):
        assert len(locate(walk(1)[0], HALL, height=HEIGHT, model=path).fixes) == 10


def places(value, trail=()):
    """The way to every value within JSON."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, inner in items for found in [(*trail, key), *places(inner, (*trail, key))]]


ODD = st.sampled_from([None, "", "x", -1, 0, 1e308, float("nan"), 2**70, [], [[]], {}, {"x": None}, True])


@settings(max_examples=150)
@given(st.data(), ODD)
def test_no_change_to_the_settings_crashes(scratch, data, value):
    manifest = holder = json.loads(members()["manifest.json"])
    *trail, last = data.draw(st.sampled_from(places(manifest)))
    for key in trail:
        holder = holder[key]
    holder[last] = value
    runs_or_is_refused(write(scratch, members() | {"manifest.json": json.dumps(manifest)}))


@settings(max_examples=150)
@given(st.data(), st.binary(max_size=8), st.integers(0, 8), st.booleans())
def test_no_change_to_the_bytes_crashes(scratch, data, junk, removed, packed):
    name = data.draw(st.sampled_from([name for name in members() if not name.startswith("link.") or "onnx" in name]))
    content = (STORED / "site.model").read_bytes() if packed else members()[name]
    at = data.draw(st.integers(0, len(content)))
    content = content[:at] + junk + content[at + removed :]
    scratch.write_bytes(content) if packed else write(scratch, members() | {name: content})
    runs_or_is_refused(scratch)
