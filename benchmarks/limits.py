"""Each command on input at a stated limit, within a cap. `python -m benchmarks.limits [CASE...]` prints the costs."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from benchmarks.timing import Measurement, run_command
from firstpath.core import limits
from firstpath.core.types import Ranges, Site, Track
from firstpath.deploy.evidence import MAX_SURVEY_ANCHORS
from firstpath.deploy.plan import MAX_SUGGESTED
from firstpath.formats.write import write_anchors, write_ranges, write_truth
from firstpath.simulate import scenario
from firstpath.site.schema import MAX_FLOORS

SECONDS, MEGABYTES = 120.0, 3000.0
SPACING = 8.0  # m between anchors

LOCATE = "locate ranges.csv --anchors anchors.csv --height 1 --workers 1 -o fixes.csv"
EVALUATE = "evaluate fixes.csv --truth truth.csv --ranges ranges.csv --anchors anchors.csv --report report.html"
SERVE = "serve ranges.csv --anchors anchors.csv --height 1 --no-web --speed 0 --to -"
SIMULATE = "simulate site.toml --no-cir --workers 1 -o simulated"


def _places(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 3) anchors on a rough square grid."""
    side = int(np.ceil(np.sqrt(count)))
    grid = SPACING * np.indices((side, side)).reshape(2, -1).T[:count] + rng.uniform(-1, 1, (count, 2))
    return np.column_stack([grid, rng.uniform(2, 3, count)]).round(3)


def _tables(anchors: int, tags: int, rounds: int, taps: int = 0) -> None:
    """Write the tables of tags that each hear their 6 nearest anchors."""
    rng = np.random.default_rng(0)
    site = Site(tuple(f"A{number}" for number in range(anchors)), _places(anchors, rng))
    step, tag = (index.ravel() for index in np.indices((rounds, tags)))
    time, size = step / 5, np.ptp(site.positions[:, :2], axis=0)
    swing = np.sin(np.outer(time, [2.0, 1.37] / size) + rng.uniform(0, 7, (tags, 2))[tag])
    path = np.column_stack([size * (1 + swing) / 2, np.ones(len(time))])
    distance, anchor = (values.ravel() for values in KDTree(site.positions).query(path, 6))
    distance, names = (distance + rng.normal(0, 0.05, len(distance))).round(3), tuple(map(str, range(tags)))
    cir = rng.integers(1, 999, (len(anchor), taps)) + 20_000.0 * (np.arange(taps) == 741) if taps else None
    radio = {"cir": cir, "first_path": np.full(len(anchor), 740.0)} if taps else {}
    write_anchors("anchors.csv", site)
    write_ranges("ranges.csv", Ranges(time.repeat(6), tag.repeat(6), anchor, distance, names, site.anchors, **radio))
    write_truth("truth.csv", Track(time, tag, path, names))


def _long_lines() -> None:
    _tables(9, 1, 20)
    header, *rows = Path("ranges.csv").read_text().splitlines()
    rows = [f"{row},".ljust(limits.MAX_LINE_BYTES - 1, "x") for row in rows]
    Path("ranges.csv").write_text("\n".join([f"{header},note", *rows]))


def _scenario(
    anchors: int = 25, walls: int = 0, tags: int = 1, people: int = 0, duration: float = 60, more: str = ""
) -> None:
    """Write a building of 4 m rooms, each with two walls."""
    rooms = 4 * np.indices((50, 50)).reshape(2, -1).T[: walls // 2]
    places = _places(anchors, np.random.default_rng(0)) * ([5, 5, 1] if walls else 1)
    lines = [f"duration = {duration}", f"people = {people}", "anchors = ["]
    lines += [f'{{id = "A{number}", position = {place}}},' for number, place in enumerate(places.tolist())]
    lines += ["]", "walls = [", *(f"{{points = {[[x + 3, y], [x, y], [x, y + 3]]}}}," for x, y in rooms.tolist()), "]"]
    Path("site.toml").write_text("\n".join([*lines, "[[tags]]", 'id = "T"', f"count = {tags}", more]))


def _tower() -> None:
    """Write a building with four anchors and a tag on each floor."""
    lines = ["duration = 2"]
    for floor in range(MAX_FLOORS):
        lines += ["[[floors]]", f'id = "F{floor}"', f"level = {3.5 * floor}"]
        lines += ["[[tags]]", f'id = "T{floor}"', f'floor = "F{floor}"', "height = 1.2"]
        for number, (x, y, z) in enumerate(_places(4, np.random.default_rng(floor)).tolist()):
            lines += ["[[anchors]]", f'id = "A{floor}-{number}"', f"position = {[x, y, z + 3.5 * floor]}"]
    Path("site.toml").write_text("\n".join(lines))


CASES: dict[str, tuple[Callable[[], None], list[str]]] = {
    "anchors": (
        lambda: _tables(limits.MAX_ANCHORS, 100, 100),
        [
            LOCATE,
            EVALUATE,
            SERVE,
            "plan --anchors anchors.csv",
            f"plan --anchors anchors.csv --suggest {MAX_SUGGESTED}",
        ],
    ),
    "tags": (lambda: _tables(9, limits.MAX_TAGS, 2), [LOCATE, EVALUATE, SERVE]),
    "CIR taps": (lambda: _tables(9, 1, 500, limits.MAX_CIR_TAPS), [LOCATE, "correct ranges.csv -o corrected.csv"]),
    "line length": (_long_lines, [LOCATE]),
    "surveyed anchors": (
        lambda: _tables(MAX_SURVEY_ANCHORS, 20, 4000),
        ["survey ranges.csv --anchors anchors.csv --height 1"],
    ),
    "walls": (
        lambda: _scenario(walls=scenario.MAX_WALLS),
        [SIMULATE, "plan --scenario site.toml", "plan --scenario site.toml --suggest 10"],
    ),
    "simulated anchors": (lambda: _scenario(anchors=limits.MAX_ANCHORS, duration=1), [SIMULATE]),
    "simulated tags": (lambda: _scenario(anchors=9, tags=scenario.MAX_SIMULATED_TAGS, duration=0.2), [SIMULATE]),
    "floors": (_tower, [SIMULATE, "locate simulated/ranges.parquet --site site.toml --workers 1 -o fixes.csv"]),
    "clocked anchors": (
        lambda: _scenario(scenario.MAX_CLOCKED_ANCHORS, duration=2, more='[radio]\nmode = "uplink"\n[clocks]'),
        [SIMULATE, "locate simulated/arrivals.csv --site site.toml --workers 1 -o fixes.csv"],
    ),
    "people": (lambda: _scenario(people=scenario.MAX_PEOPLE), [SIMULATE]),
}


def run(*names: str) -> Iterator[Measurement]:
    for name in names or CASES:
        write, commands = CASES[name]
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            write()
            for command in commands:
                seconds, megabytes = run_command(*command.split())
                what = f"{command.split()[0]}{' --suggest' * ('--suggest' in command)} at the limit of {name}"
                yield Measurement(what, "command line", seconds, "s", limit=SECONDS)
                yield Measurement(what, "command line", megabytes, "MB", limit=MEGABYTES)


if __name__ == "__main__":
    for one in run(*sys.argv[1:]):
        print(f"{one.what}: {one.ours:.1f} {one.unit}{' OVER THE CAP' * (one.ours > (one.limit or 0))}", flush=True)
