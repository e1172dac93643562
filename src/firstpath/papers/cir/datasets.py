"""The data that the study runs on."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import STILL_WITHIN, group_rows, positions_at
from firstpath.core.types import Array, Ranges, Site, Track, encode_ids, index_ids
from firstpath.formats.ewine import is_ewine, read_ewine
from firstpath.formats.read import read_truth
from firstpath.papers.recordings import read_with_anchors, run_name, truth_beside

MIN_LINKS = 5  # one for each fold
_BETWEEN_RUNS = 3600.0  # s put between joined recordings, so that no window spans two


@dataclass(frozen=True, eq=False)
class Dataset:
    """Ranges with their true values and, if the tags stand still among known anchors, where everything is."""

    name: str
    ranges: Ranges  # each link's in time order
    site: Site | None = None  # its anchors are the ranges'
    spots: Array | None = None  # (tags, 3) m

    @property
    def error(self) -> Array:
        """(n,) m, measured minus true."""
        assert self.ranges.true_range is not None
        return self.ranges.range - self.ranges.true_range

    @property
    def link(self) -> Array:
        """(n,) numbered from 0. Two radios that range each other in turn are one link."""
        ranges = self.ranges
        radios, _ = encode_ids(ranges.tags + ranges.anchors)
        ends = np.sort([radios[ranges.tag], radios[len(ranges.tags) + ranges.anchor]], axis=0)
        return np.unique(ends, axis=1, return_inverse=True)[1].ravel()


def load_dataset(path: Path) -> Dataset:
    """A ranges table or an eWINE file, or a folder of either, joined."""
    files = [path]
    if path.is_dir():
        files = sorted(path.glob("*.ranges.*")) or sorted(filter(is_ewine, path.rglob("*.csv")))
    if not files:
        raise FirstpathError(f"{path} holds neither tables named RUN.ranges.* nor eWINE files")
    name = path.resolve().name if path.is_dir() else f"{path.resolve().parent.name}/{run_name(path)}"
    if is_ewine(files[0]):
        ranges, site, truth = read_ewine(files)
        dataset = Dataset(name, ranges, site, truth.position)
    else:
        dataset = _join(name, [_read_table(file) for file in files])
    if dataset.link.max(initial=0) + 1 < MIN_LINKS:
        raise FirstpathError(f"{path}: testing on unseen links needs true ranges on at least {MIN_LINKS} links")
    return dataset


def _read_table(path: Path) -> tuple[Ranges, Site | None, Array]:
    """Ranges with true values, the anchors if known, and (n, 3) where the tag was, NaN if unknown."""
    (ranges, site), truth = read_with_anchors(path), truth_beside(path)
    position = np.full((len(ranges), 3), np.nan)
    if site is not None and truth is not None:
        position = _positions(ranges, site, read_truth(truth))
        if ranges.true_range is None:
            places = np.vstack([site.positions, np.full(3, np.nan)])[index_ids(ranges.anchors, site.anchors)]
            ranges = replace(ranges, true_range=np.linalg.norm(position - places[ranges.anchor], axis=1))
    if ranges.true_range is None:
        raise FirstpathError(
            f"{path} has no column true_range, and no anchors.csv and {run_name(path)}.truth.csv beside it"
        )
    rows = np.flatnonzero(np.isfinite(ranges.true_range))
    rows = rows[np.argsort(ranges.time[rows], kind="stable")]
    return ranges.take(rows), site, position[rows]


def _positions(ranges: Ranges, site: Site, truth: Track) -> Array:
    position = positions_at(truth, ranges.time, ranges.tag, ranges.tags)
    return position if site.has_heights else np.column_stack([position[:, :2], np.zeros(len(position))])


def _join(name: str, parts: list[tuple[Ranges, Site | None, Array]]) -> Dataset:
    runs, start = [], 0.0
    for run, _, _ in parts:
        runs.append(replace(run, time=run.time - run.time[:1].sum() + start))
        start = runs[-1].time.max(initial=start) + _BETWEEN_RUNS
    ranges, site, position = Ranges.concatenate(runs), parts[0][1], np.concatenate([part[2] for part in parts])
    if site is None or (known := index_ids(ranges.anchors, site.anchors)).min(initial=0) < 0:
        return Dataset(name, ranges)
    spots = np.full((len(ranges.tags), 3), np.nan)
    for tag, rows in group_rows(ranges.tag):
        places = position[rows][np.isfinite(position[rows]).all(axis=1)]
        if len(places) and np.ptp(places, axis=0).max() <= STILL_WITHIN:
            spots[tag] = places[0]
    return Dataset(name, ranges, replace(site, anchors=ranges.anchors, positions=site.positions[known]), spots)
