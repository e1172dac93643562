import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy import stats

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes, Ranges, Site, Status, Track
from firstpath.evaluate.metrics import evaluate
from firstpath.formats import write

TAG = "<img src=x>$\\bad$"
SITE = Site(("<b>A", "$^$"), np.array([[0.0, 5, 2], [9, -5, 2]]))
TRUTH = Track(np.arange(101.0), np.zeros(101, np.int32), np.outer(np.arange(101), [0.1, 0, 0]), (TAG,))


def walk(count=20_000, covariance=((0.01, 0), (0, 0.01))):
    """Fixes along the truth, with errors drawn from their own covariance."""
    time, zeros = np.linspace(0, 100, count), np.zeros(count, np.int32)
    position = np.outer(time, [0.1, 0, 0])
    position[:, :2] += np.random.default_rng(0).multivariate_normal([0, 0], covariance, count)
    packed = np.tile([*covariance[0], covariance[1][1], 0.0], (count, 1))
    return Fixes(time, zeros, position, position * np.nan, packed, zeros, time * 0, zeros.astype(np.uint8), (TAG,))


def ranges_with(offsets):
    time, anchor = np.repeat(np.arange(100.0), 2), np.tile([0, 1], 100)
    distance = np.linalg.norm(np.outer(time, [0.1, 0, 0]) - SITE.positions[anchor], axis=1) + np.take(offsets, anchor)
    return Ranges(time, 0 * anchor, anchor, distance, (TAG,), SITE.anchors)


def test_the_figures_follow_the_rayleigh_distribution():
    errors, law = evaluate(walk(), TRUTH).overall.horizontal, stats.rayleigh(scale=0.1)
    expected = [law.mean(), law.moment(2) ** 0.5, law.median(), law.ppf(0.95)]
    assert [errors.mean, errors.rmse, errors.median, errors.p95] == pytest.approx(expected, rel=0.015)


def test_coverage_tells_an_honest_ellipse_from_a_small_or_turned_one():
    fixes = walk(covariance=((0.04, 0.018), (0.018, 0.01)))
    assert evaluate(fixes, TRUTH).overall.coverage == pytest.approx(0.95, abs=0.005)
    small = evaluate(replace(fixes, covariance=fixes.covariance / 4), TRUTH).overall.coverage
    assert small == pytest.approx(stats.chi2(2).cdf(stats.chi2(2).ppf(0.95) / 4), abs=0.01)
    assert evaluate(replace(fixes, covariance=fixes.covariance * [1, -1, 1, 1]), TRUTH).overall.coverage < 0.7
    assert evaluate(replace(fixes, covariance=fixes.covariance * np.nan), TRUTH).overall.coverage is None


def test_availability_counts_lost_fixes_and_unanswered_ranges():
    fixes = walk(1000)
    fixes.position[:100], fixes.status[:100] = np.nan, Status.LOST
    assert evaluate(fixes, TRUTH).overall.availability == 0.9
    assert evaluate(fixes.take(fixes.time < 49.5), TRUTH, ranges_with([0, 0])).overall.availability == 0.4


def test_each_second_can_weigh_the_same():
    fixes = replace(walk(4), time=np.array([0, 0.1, 0.2, 1.0]))
    fixes.position[:] = np.outer(fixes.time, [0.1, 0, 0]) + np.outer([1, 1, 1, 3], [0, 1, 0])
    score = evaluate(fixes, TRUTH).overall
    assert (score.horizontal.mean, score.mean_by_second) == pytest.approx((1.5, 2.0))


@pytest.mark.parametrize("heights", [1.0, np.nan])
def test_residuals_by_anchor(heights):
    truth = replace(TRUTH, position=TRUTH.position * [1, 1, heights])
    anchors = evaluate(walk(200), truth, ranges_with([0.3, -0.1]), SITE).anchors
    assert [anchors[name].median for name in SITE.anchors] == pytest.approx([0.3, -0.1])


def test_tables_that_do_not_meet_are_refused():
    with pytest.raises(FirstpathError, match=r"from 0\.0 to 100\.0 s, and the truth from 500\.0"):
        evaluate(walk(10), replace(TRUTH, time=TRUTH.time + 500))
    with pytest.raises(FirstpathError, match="the truth is of other"):
        evaluate(walk(10), replace(TRUTH, tags=("other",)))
    assert evaluate(replace(walk(10), tags=("0",)), TRUTH).overall.fixes == 10


@pytest.fixture
def arguments(tmp_path):
    write.write_fixes(tmp_path / "fixes.csv", walk(500))
    write.write_truth(tmp_path / "truth.csv", TRUTH)
    write.write_ranges(tmp_path / "ranges.csv", ranges_with([0.3, -0.1]))
    write.write_anchors(tmp_path / "anchors.csv", SITE)
    options = [part for name in ("truth", "ranges", "anchors") for part in (f"--{name}", tmp_path / f"{name}.csv")]
    return ["evaluate", tmp_path / "fixes.csv", *options]


def test_the_command_prints_what_the_library_finds(cli, refused, arguments):
    mean = evaluate(walk(500), TRUTH).overall.horizontal.mean
    assert json.loads(cli(*arguments, "--json").stdout)["overall"]["horizontal"]["mean"] == mean
    assert cli(*arguments).stdout.splitlines()[1].split()[:3] == ["horizontal", "500", f"{mean:.3f}"]
    assert "also an input" in refused(*arguments, "--report", arguments[1])


def test_the_report_stands_alone_in_a_browser(cli, arguments, tmp_path):
    cli(*arguments, "--report", tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 500)") == [True] * 4
        assert "<b>A\t100\t+0.300" in page.inner_text("body")
        assert len(requests) == 1
