"""Planning and surveying: `run()` times them; `python -m benchmarks.deploy $FIRSTPATH_DATA [IMAGES]` scores them."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.linalg import orthogonal_procrustes
from scipy.spatial import KDTree

from benchmarks.timing import Measurement, best_seconds, run_command
from firstpath.calibrate.clocks import Synchroniser
from firstpath.calibrate.diagnosis import Sample, diagnose
from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import positions_at
from firstpath.core.types import Array, Ranges, Site, index_ids
from firstpath.deploy.plan import plan
from firstpath.deploy.survey import survey
from firstpath.formats.figures import image_bytes, new_figure
from firstpath.formats.read import read_anchors, read_ranges, read_truth
from firstpath.formats.write import write_anchors, write_ranges
from firstpath.pipeline.locate import locate
from firstpath.simulate.random_sites import random_scenario
from firstpath.simulate.run import simulate

Faults = Iterator[tuple[str, Ranges, Site, tuple[int, ...]]]  # the right verdict, the input, and the anchors at fault

REAL_WALKS = {
    "inrol-env1/filter": None,
    "inrol-env1/selfcal": None,
    "lias-planar/fast": 0.97,
    "lias-planar/mid": 0.97,
    "inrol-modeltest/modeltest": None,
    "ronet-pozyx/val-02-25": 0.0,
    "labyrinth/second": 0.0,
    "isas-walk/walk2": None,
    "hanyang-b3/los": 1.0,
    "ghent-industrial/train-a": 1.5,
    "starloc-v3/loop-2d_s5": None,
    "turku-platform/parallel2": None,
    "cmu-plaza1/mow": 0.0,
}


def _grid_site(columns: int, rows: int, rng: np.random.Generator) -> Site:
    places = np.indices((columns, rows)).reshape(2, -1).T * 8.0 + rng.uniform(-1.5, 1.5, (columns * rows, 2))
    return Site(tuple(map(str, range(len(places)))), np.column_stack([places, rng.uniform(2, 3, len(places))]))


def _walk(site: Site, rounds: int, rng: np.random.Generator) -> tuple[Ranges, Array]:
    """A tag that hears the nearest 8 anchors, and its position at each range."""
    time, size = np.arange(rounds) / 5, np.ptp(site.positions[:, :2], axis=0)
    path = site.positions[:, :2].min(axis=0) + size * (1 + np.sin(np.outer(time, [2.0, 1.37] / size))) / 2
    path = np.column_stack([path, np.ones(rounds)])
    distance, anchor = (values.ravel() for values in KDTree(site.positions).query(path, 8))
    distance += rng.normal(0.05, 0.05, len(distance))
    return Ranges(time.repeat(8), 0 * anchor, anchor, distance, ("T",), site.anchors), path.repeat(8, axis=0)


def _moved(site: Site, distances: Array | float, rng: np.random.Generator) -> Site:
    turns = rng.uniform(0, 2 * np.pi, len(site.anchors))
    return replace(site, positions=site.positions + (distances * np.array([np.cos(turns), np.sin(turns), 0 * turns])).T)


def run() -> Iterator[Measurement]:
    rng = np.random.default_rng(0)
    small, large, huge = _grid_site(4, 2, rng), _grid_site(10, 10, rng), _grid_site(40, 25, rng)
    for what, job in [
        ("plan, 8 anchors", partial(plan, small)),
        ("plan, 1,000 anchors", partial(plan, huge)),
        ("plan, the office's walls, 2 suggestions", partial(plan, scenario="office", suggest=2)),
        ("plan, 100 anchors, 20 suggestions", partial(plan, large, suggest=20)),
    ]:
        yield Measurement(what, "library", best_seconds(job, 2), "s")
    for site in (small, huge):
        ranges, positions = _walk(site, 500, rng)
        wrong = _moved(site, np.arange(len(site.anchors)) == np.bincount(ranges.anchor).argmax(), rng)
        seconds = best_seconds(partial(diagnose, wrong, Sample(ranges, positions, positions[:, 2])))
        yield Measurement(f"find a misplaced anchor among {len(site.anchors):,}", "library", seconds, "s", limit=0.2)
    with tempfile.TemporaryDirectory() as name:
        anchors, walk = Path(name, "anchors.csv"), Path(name, "walk.csv")
        for site, rounds in ((large, 40_000), (small, 2_000)):
            write_anchors(anchors, _moved(site, 0.5, rng))
            write_ranges(walk, _walk(site, rounds, rng)[0])
            what = f"survey {len(site.anchors)} anchors from {8 * rounds:,} ranges"
            yield Measurement(what, "library", best_seconds(partial(survey, walk, anchors, height=1.0), 1), "s")
            seconds, _ = run_command("survey", walk, "--anchors", anchors, "--height", 1)
            yield Measurement(what, "command line", seconds, "s", limit=30)
        seconds, _ = run_command("plan", "--anchors", anchors, "-o", Path(name, "plan.png"))
        yield Measurement("plan, 8 anchors, with the map", "command line", seconds, "s")


def _score_plan(rng: np.random.Generator) -> None:
    """Measured over predicted RMS error at 100 places of a room, from 1,500 rounds at each."""
    corners = [(0, 0, 2.9), (12, 0, 0.3), (12, 8, 2.9), (0, 8, 0.3), (6, 0, 2.9), (6, 8, 2.9)]
    site = Site(tuple("ABCDEF"), np.array(corners))
    result, (time, anchor) = plan(site), (index.ravel() for index in np.indices((1500, 6)))
    ratios = []
    for cell in rng.choice(len(result.points), 100):
        point = result.points[cell]
        measured = np.linalg.norm(site.positions - point, axis=1)[anchor] + rng.normal(0, 0.1, len(anchor))
        ranges = Ranges(10.0 * time, 0 * anchor, anchor, measured, ("T",), site.anchors)
        fixes = (locate(ranges, site, height=height, method="mle").fixes for height in (1.2, None))
        level, spatial = (np.mean((one.position - point) ** 2, axis=0) for one in fixes)
        predicted = [result.known_height.horizontal[cell], result.in_3d.horizontal[cell], result.in_3d.vertical[cell]]
        ratios.append(np.sqrt([level[:2].sum(), spatial[:2].sum(), spatial[2]]) / predicted)
    for name, column in zip(["known height", "3D horizontal", "3D vertical"], np.transpose(ratios), strict=True):
        spread = np.percentile(column, [0, 50, 100]).round(2)
        print(f"plan, {name}: least, median, most {spread}; {np.mean(abs(column - 1) < 0.15):.0%} within 15%")


def _aligned(found: Site, site: Site) -> Array:
    """(anchors, 2): the found anchors, turned and shifted onto the site's."""
    ours, true = (one.positions[:, :2] - one.positions[:, :2].mean(axis=0) for one in (found, site))
    return ours @ orthogonal_procrustes(ours, true)[0] + site.positions[:, :2].mean(axis=0)


def _survey_errors(ranges: object, site: Site, height: object, rng: np.random.Generator) -> tuple[Array, Array]:
    """Each anchor's horizontal error after rigid alignment, and its stated RMS error."""
    result = survey(ranges, _moved(site, 0.5, rng), height=height)
    errors = np.linalg.norm(_aligned(result.site, site) - site.positions[:, :2], axis=1)
    return errors, np.hypot(*result.deviations[:, :2].T)


def _draw_survey(data: Path, path: Path, rng: np.random.Generator) -> None:
    figure = new_figure(9, 4.4)
    panels = figure.subplots(1, 2, width_ratios=[2, 3])
    for axes, name in zip(panels, ["inrol-env1/filter", "lias-planar/fast"], strict=True):
        site, truth = read_anchors((data / name).with_name("anchors.csv")), read_truth(data / f"{name}.truth.csv")
        rough = _moved(site, 0.5, rng)
        found = survey(data / f"{name}.ranges.csv", rough, height=REAL_WALKS[name]).site
        axes.plot(*truth.position[truth.tag == 0, :2].T, color="0.8", linewidth=0.6, label="the walk")
        axes.plot(*rough.positions[:, :2].T, "x", color="crimson", label="rough start")
        axes.plot(*site.positions[:, :2].T, "^", color="black", markersize=5, label="published")
        axes.plot(*_aligned(found, site).T, "o", fillstyle="none", markersize=9, label="surveyed")
        axes.set(title=name, xlabel="x (m)", ylabel="y (m)", aspect="equal")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    path.write_bytes(image_bytes(figure))


def _faults(ranges: Ranges, site: Site, pairs: Iterable, singles: Iterable[int], rng: np.random.Generator) -> Faults:
    """All as it is; each of `singles` 1 m off in any direction, or 1.5 m long for the last 30 s; each pair swapped."""
    yield "untouched", ranges, site, ()
    late, anchor = ranges.time > ranges.time.max() - 30, index_ids(ranges.anchors, site.anchors)[ranges.anchor]
    for index in singles:
        yield "misplaced", ranges, _moved(site, np.arange(len(site.anchors)) == index, rng), (index,)
        yield "long", replace(ranges, range=ranges.range + 1.5 * (late & (anchor == index))), site, (index,)
    for pair in pairs:
        exchanged = site.positions.copy()
        exchanged[list(pair)] = exchanged[list(pair[::-1])]
        yield "swapped", ranges, replace(site, positions=exchanged), pair


def _verdicts(height: object, faults: Faults) -> Iterator[str]:
    for fault, ranges, listed, guilty in faults:
        summary = locate(ranges, listed, height=height, causal=True).summary
        blames = ("long", "short", "misplaced", "swapped")
        named = {index: one.verdict for index, one in enumerate(summary.anchors) if one.verdict in blames}
        if summary.cause or named.keys() != set(guilty):
            yield f"{fault} {'put down to the site' if summary.cause else 'wrong' if named else 'missed'}"
        else:
            yield f"{fault} {'right' if set(named.values()) <= {fault} else 'misnamed'}"


def _score_real(data: Path, rng: np.random.Generator) -> None:
    for name, height in REAL_WALKS.items():
        path = next(data.glob(f"{name}.ranges.*"))
        site, ranges = read_anchors(path.with_name("anchors.csv")), read_ranges(path).ranges
        errors, stated = np.transpose([_survey_errors(ranges, site, height, rng) for _ in range(5)], (1, 0, 2))
        print(f"{name}: {errors.mean():.3f} m, stated {stated.mean():.3f}, {np.mean(errors < 1.73 * stated):.0%} held")
        anchors = range(len(site.anchors))
        pairs = rng.permutation(list(combinations(anchors, 2)))[:28].tolist()  # all those of 8 anchors
        print("   ", sorted(Counter(_verdicts(height, _faults(ranges, site, pairs, anchors, rng))).items()))


def _score_clocks(data: Path) -> None:
    """Differences from real raw stamps, using only what the anchors heard, beside those from interpolated clocks."""
    folder = data / "ucla-lab"
    site, truth = read_anchors(folder / "anchors.csv"), read_truth(folder / "ped01.truth.csv")
    arrivals, clocks = read_ranges(folder / "ped01.arrivals.csv").arrivals, Synchroniser(site)
    heard = arrivals.take(index_ids(arrivals.receivers, site.anchors)[arrivals.receiver] >= 0)
    tracked = Ranges.concatenate([clocks.update(heard), clocks.flush()])
    for name, ranges in ("tracked", tracked), ("interpolated", read_ranges(folder / "ped01.tdoa.csv").ranges):
        tag = positions_at(truth, ranges.time, ranges.tag, ranges.tags)
        ends = site.positions[index_ids(ranges.anchors, site.anchors)]
        near, far = (np.linalg.norm(tag - ends[code], axis=1) for code in (ranges.anchor, ranges.reference))
        errors = np.nanpercentile(np.abs(ranges.range - near + far), [50, 95, 99]).round(3)
        print(f"clocks, {name}: {len(ranges):,} differences; 50, 95 and 99% within {errors} m")


def _score_simulated(rng: np.random.Generator) -> None:
    surveys, verdicts = {False: [], True: []}, Counter()
    for seed in range(60):
        world = simulate(random_scenario(rng, rounds=1200), seed)
        levels = {tag: world.truth.position[world.truth.tag == code, 2] for code, tag in enumerate(world.truth.tags)}
        heights = {tag: float(np.median(z)) for tag, z in levels.items() if np.ptp(z) < 0.2} or None
        first, second = rng.choice(len(world.site.anchors), 2, replace=False)
        verdicts.update(_verdicts(heights, _faults(world.ranges, world.site, [(first, second)], [first], rng)))
        try:
            surveys[bool(world.ranges.nlos.mean() > 0.4)].append(_survey_errors(world.ranges, world.site, heights, rng))
        except FirstpathError:
            verdicts["survey refused"] += 1
    print("simulated:", dict(verdicts))
    for obstructed, results in surveys.items():
        covered = np.mean(np.concatenate([errors < 1.73 * stated for errors, stated in results]))
        typical = np.median([errors.mean() for errors, _ in results])
        print(f"simulated, obstructed {obstructed}: {len(results)} sites, {typical:.2f} m, {covered:.0%} in 95% circle")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        _draw_survey(Path(sys.argv[1]), Path(sys.argv[2], "survey.png"), np.random.default_rng(10))
    _score_clocks(Path(sys.argv[1]))
    _score_plan(np.random.default_rng(11))
    _score_real(Path(sys.argv[1]), np.random.default_rng(12))
    _score_simulated(np.random.default_rng(13))
