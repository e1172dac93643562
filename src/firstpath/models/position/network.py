"""Position models: a network from a window of ranges straight to a position, for one layout of anchors.

Two graphs do the work. The encoder turns a round into features, filling in missing anchors from the others.
The network turns a window of features into a position, in units of `scale` from `origin`.
"""

from typing import Self

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import group_rows, tag_heights
from firstpath.core.types import Array, Fixes, Height, Ranges, Site, Status, index_ids
from firstpath.models.file import ModelFile
from firstpath.models.runtime import open_graph
from firstpath.models.windows import MAX_STEPS, RecentFeatures, range_table, run_in_blocks

KIND = "position"
MOVED_BEYOND = 0.02  # m; an anchor further than this from where it was in training makes another layout
HEIGHT_WITHIN = 0.3  # m from the height that a 2D model was trained at
COAST_FOR = 5.0  # s that the last position is repeated with too few anchors
_COAST_SPEED = 1.0  # m/s at which its deviation grows
_POOR_BEYOND = (0.1, 1.0)  # m; bounds on the misfit that is poor, so that a badly trained model cannot excuse itself
_IN_LINE_WITHIN = 0.1  # m; answering anchors this near one line cannot tell its sides apart


def anchors_needed(axes: int) -> int:
    """For a position without a mirror image."""
    return axes + 1


def typical_misfit(ranges: Array, positions: Array, anchors: Array) -> Array:
    """(n,) m: the median miss of (n, anchors) ranges, NaN where missing, against (n, 3) positions."""
    ordered = np.sort(np.abs(ranges - np.linalg.norm(positions[:, None] - anchors, axis=2)), axis=1)
    return ordered[np.arange(len(ordered)), np.isfinite(ordered).sum(axis=1) // 2]


class PositionNetwork:
    """A trained position model."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        settings, arrays = file.settings, file.arrays
        self.anchors = tuple(map(str, settings["anchors"]))
        self.steps, self.axes = int(settings["steps"]), int(settings["axes"])
        self.period, self.max_age = float(settings["period"]), float(settings["max_age"])
        self.scale, self.usual_misfit = float(settings["scale"]), float(settings["usual_misfit"])
        self.positions = arrays["anchors"].reshape(len(self.anchors), 3)
        self.offsets = arrays["offsets"].reshape(len(self.anchors))
        self.origin, self.covariance = arrays["origin"].reshape(3), arrays["covariance"].reshape(3, 3)
        if not (1 <= self.steps <= MAX_STEPS and self.axes in (2, 3) and self.period > 0):
            raise ValueError("settings out of range")
        self._encoder, self._network = open_graph(file.graphs["encoder"]), open_graph(file.graphs["network"])
        features, _ = self.encode(np.ones((1, len(self.anchors))))  # graphs that do not fit fail here, not in a run
        self.predict(features, np.zeros((1, self.steps), np.intp))

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        return cls(file)

    def to_file(self) -> ModelFile:
        return self._file

    def encode(self, ranges: Array) -> tuple[Array, Array]:
        """(n, features), and the (n, 3, 3) covariance of plain trilateration from the anchors that answered."""
        features, covariance = run_in_blocks(self._encoder, len(ranges), lambda rows: ranges[rows], 4096)
        return features, covariance

    def predict(self, features: Array, windows: Array) -> Array:
        """(n, 3) m, from (n, steps) indices into the features."""
        (answers,) = run_in_blocks(self._network, len(windows), lambda rows: features[windows[rows]])
        positions = np.tile(self.origin, (len(windows), 1))
        positions[:, : self.axes] += answers[:, -1] * self.scale
        return positions

    def start_positions(self, site: Site, height: Height) -> "_Run":
        """Begin a run, or refuse a layout other than the one learned. Further anchors are ignored."""
        advice = "a position model fits only the layout that it was trained on; train it again, or leave out --model"
        for name, index, position in zip(
            self.anchors, index_ids(self.anchors, site.anchors), self.positions, strict=True
        ):
            if index < 0:
                raise FirstpathError(f"the model's anchor {name} is not among the anchors: {advice}")
            if (moved := np.linalg.norm(site.positions[index] - position)) > MOVED_BEYOND:
                raise FirstpathError(f"anchor {name} is {moved:.2f} m from where the model knows it: {advice}")
        return _Run(self, index_ids(self.anchors, site.anchors), height if site.has_heights else None)


class _Run:
    def __init__(self, model: PositionNetwork, columns: Array, height: Height) -> None:
        self._model, self._columns, self._height = model, columns, height
        self._recent = RecentFeatures(model.steps, model.period, model.max_age)
        self._young: Ranges | None = None  # rows that can still stand in for an anchor's next range
        self._last: dict[int, tuple[float, Array]] = {}  # by tag: the time of its last fix, and that fix's row

    def update(self, ranges: Ranges) -> Fixes:
        """One fix per round, in the order in which the rounds end."""
        model = self._model
        ends, latest = self._rounds(ranges)
        time, tag, heard = ranges.time[ends], ranges.tag[ends], np.isfinite(latest).sum(axis=1, dtype=np.int32)
        heights = self._heights(ranges.tags, tag)
        rows = np.full((len(ends), 7), np.nan)  # position, then covariance
        residual, status = np.full(len(ends), np.nan), np.full(len(ends), Status.LOST, np.uint8)
        if len(solved := np.flatnonzero(heard >= anchors_needed(model.axes))):
            features, geometry = model.encode(latest[solved])
            position = model.predict(*self._recent.windows(tag[solved], time[solved], features))
            covariance, residual[solved], status[solved] = self._judge(latest[solved], position, geometry)
            rows[solved] = np.column_stack([position, covariance])
        for code, own in group_rows(tag):
            rows[own], status[own] = self._coast(code, time[own], rows[own], status[own])
        pinned = np.isfinite(heights) & (status != Status.LOST)
        rows[pinned, 2], rows[pinned, 6] = heights[pinned], 0.0
        velocity = np.full((len(ends), 3), np.nan)
        return Fixes(time, tag, rows[:, :3], velocity, rows[:, 3:], heard, residual, status, ranges.tags)

    def forget(self, tag: int) -> None:
        self._recent.streams.pop(tag, None)
        self._last.pop(tag, None)
        self._young = self._young and self._young.take(self._young.tag != tag)

    def _rounds(self, ranges: Ranges) -> tuple[Array, Array]:
        """Each round's last row, and the latest range from each of the model's anchors."""
        max_age, rows = self._model.max_age, [ranges.time, ranges.tag, ranges.anchor, ranges.range]
        if young := self._young:
            rows = [np.append(old, new) for old, new in zip(young.columns().values(), rows, strict=True)]
        joined = Ranges(rows[0], rows[1], rows[2], rows[3], ranges.tags, ranges.anchors)
        ends, table = range_table(joined, max_age)
        newest = np.full(len(ranges.tags), -np.inf)
        np.maximum.at(newest, joined.tag, joined.time)
        self._young = joined.take(newest[joined.tag] - joined.time <= max_age)
        ends -= len(joined) - len(ranges)
        return ends[ends >= 0], table[ends >= 0][:, self._columns]

    def _heights(self, tags: tuple[str, ...], tag: Array) -> Array:
        """(n,) m, NaN where not given."""
        model, heights = self._model, tag_heights(self._height, tags)[tag]
        if model.axes == 2 and len(other := heights[np.abs(heights - model.origin[2]) > HEIGHT_WITHIN]):
            raise FirstpathError(f"the model was trained at a height of {model.origin[2]:.2f} m, not {other[0]:g} m")
        return heights

    def _judge(self, latest: Array, position: Array, geometry: Array) -> tuple[Array, Array, Array]:
        """Covariances (n, 4), residuals and statuses. The ranges themselves say when the network is off its ground."""
        model = self._model
        corrected, heard = latest - model.offsets, np.isfinite(latest)
        incomplete = heard.sum(axis=1) < len(model.anchors)
        misfit = typical_misfit(corrected, position, model.positions)
        poor = misfit > np.clip(1.5 * model.usual_misfit, *_POOR_BEYOND)
        covariance = model.covariance + incomplete[:, None, None] * geometry
        covariance += (poor * (2 * misfit) ** 2)[:, None, None] * np.diag([1, 1, model.axes - 2])
        status = np.where(poor, Status.POOR, Status.OK)
        status[np.flatnonzero(incomplete)[_in_line(model.positions, heard[incomplete])]] = Status.AMBIGUOUS
        misses = corrected - np.linalg.norm(position[:, None] - model.positions, axis=2)
        return covariance[:, [0, 0, 1, 2], [0, 1, 1, 2]], np.sqrt(np.nanmean(misses**2, axis=1)), status

    def _coast(self, tag: int, time: Array, fixes: Array, status: Array) -> tuple[Array, Array]:
        """Repeat a tag's last fix for a while in the rounds that have none."""
        earlier_time, earlier = self._last.get(tag, (-np.inf, np.full(7, np.nan)))
        times, known = np.append(earlier_time, time), np.vstack([earlier, fixes])
        last = np.maximum.accumulate(np.where(status != Status.LOST, np.arange(1, len(times)), 0))
        self._last[tag] = times[last[-1]], known[last[-1]].copy()
        age = time - times[last]
        coasting = (status == Status.LOST) & (age <= COAST_FOR)
        growth = np.outer((_COAST_SPEED * age[coasting]) ** 2, [0, 0, 0, 1, 0, 1, self._model.axes - 2])
        fixes[coasting], status[coasting] = known[last[coasting]] + growth, Status.COASTING
        return fixes, status


def _in_line(anchors: Array, heard: Array) -> Array:
    """(n,) whether the anchors heard, (n, anchors), lie in a line when seen from above."""
    share = (heard / heard.sum(axis=1, keepdims=True))[:, :, None]
    offsets = anchors[:, :2] - (share * anchors[:, :2]).sum(axis=1, keepdims=True)
    return np.linalg.eigvalsh((share * offsets).transpose(0, 2, 1) @ offsets)[:, 0] < _IN_LINE_WITHIN**2
