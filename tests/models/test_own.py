"""Range models that users bring: as columns, or as an object."""

from dataclasses import replace

import numpy as np
import pytest
from walks import HALL, HEIGHT, assert_same, misses, plus, save, walk

from firstpath import ErrorMixture, FirstpathError, locate
from firstpath.formats.read import read_fixes

OFFSETS = np.array([0.9, -0.3, 0.5, 0.0, 0.7, -0.2])
EVERY_WAY = pytest.mark.parametrize("how", [{}, {"causal": True}, {"model": "prior"}, {"method": "mle"}], ids=str)


class Offsets:
    def __init__(self, rows=slice(None), deviation=0.05):
        self.rows, self.deviation = rows, deviation

    def start(self, site):
        return self

    def predict(self, ranges):
        means = OFFSETS[ranges.anchor, None][self.rows]
        return ErrorMixture(np.ones_like(means), means, np.full_like(means, self.deviation))

    def forget(self, tag):
        pass


def offset_walk():
    ranges, truth = walk()
    return plus(ranges, OFFSETS[ranges.anchor]), truth


@EVERY_WAY
def test_predicted_errors_are_taken_off_once(how):
    ranges, truth = offset_walk()
    told = replace(ranges, predicted_error=OFFSETS[ranges.anchor])
    errors = [misses(locate(one, HALL, height=HEIGHT, **how).fixes, truth).mean() for one in (told, ranges)]
    assert errors[0] < 0.06 < 0.1 < errors[1]


@EVERY_WAY
def test_a_range_with_a_large_deviation_counts_for_less(how):
    ranges, truth = walk()
    vague = ranges.anchor < 2
    ranges = plus(ranges, vague * 0.25 * np.sin(ranges.time))
    told = replace(ranges, error_sd=np.where(vague, 1.0, 0.05))
    errors = [misses(locate(one, HALL, height=HEIGHT, **how).fixes, truth).mean() for one in (told, ranges)]
    assert errors[0] < 0.85 * errors[1]


def test_an_object_gives_what_its_columns_would():
    ranges, _ = offset_walk()
    told = replace(ranges, predicted_error=OFFSETS[ranges.anchor], error_sd=np.full(len(ranges), 0.05))
    assert_same(locate(ranges, HALL, model=Offsets()).fixes, locate(told, HALL).fixes, 1e-3)


@pytest.mark.parametrize(
    ("model", "cause"), [(object(), "model"), (Offsets(slice(1)), "a row for each"), (Offsets(deviation=0), "positive")]
)
def test_a_wrong_object_is_refused(model, cause):
    with pytest.raises(FirstpathError, match=cause):
        locate(walk(2)[0], HALL, model=model)


def test_correct_then_locate(cli, tmp_path):
    from firstpath.learn.data import load_runs
    from firstpath.learn.site import train_site

    ranges, truth = offset_walk()
    log, _, anchors = save(tmp_path, ranges, truth)
    train_site(load_runs([ranges], [truth], HALL, HEIGHT), parts=["offsets"]).model.to_file().write(tmp_path / "model")
    cli("correct", log, "--model", tmp_path / "model", "-o", tmp_path / "corrected.csv")
    cli("locate", tmp_path / "corrected.csv", "--anchors", anchors, "--height", HEIGHT, "-o", tmp_path / "fixes.csv")
    assert misses(read_fixes(tmp_path / "fixes.csv"), truth).mean() < 0.05
