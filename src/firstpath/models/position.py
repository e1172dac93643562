"""Position models: a network from a window of ranges straight to a position, for one layout of anchors.

Two graphs do the work. The encoder turns a round into features, filling in missing anchors from the others.
The network turns a window of features into a position, in units of `scale` from `origin`.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.tracks import group_rows, tag_heights
from firstpath.core.types import Array, Fixes, Height, Ranges, Site, Status, index_ids
from firstpath.models.file import ModelFile
from firstpath.models.runtime import open_graph
from firstpath.models.windows import latest_ranges, run_in_blocks, windows_by_time

KIND = "position"
MAX_STEPS = 1_000
MOVED_BEYOND = 0.02  # m; an anchor further than this from where it was in training makes another layout
HEIGHT_WITHIN = 0.3  # m from the height that a 2D model was trained at
COAST_FOR = 5.0  # s that the last position is repeated with too few anchors
_COAST_SPEED = 1.0  # m/s at which its deviation grows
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
        self.features = features.shape[1]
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
        return _Run(self, index_ids(site.anchors, self.anchors), height if site.has_heights else None)


@dataclass
class _Memory:
    """What one tag's next block needs of the earlier ones."""

    anchor: Array  # the rows young enough to stand in for an anchor's next range
    range: Array
    range_time: Array
    features: Array  # the rounds that a window can still reach
    time: Array
    fix_time: float = -np.inf
    fix: Array = field(default_factory=lambda: np.full(7, np.nan))  # position, then covariance


class _Run:
    def __init__(self, model: PositionNetwork, columns: Array, height: Height) -> None:
        self._model, self._columns, self._height = model, columns, height
        self._memories: dict[int, _Memory] = {}

    def update(self, ranges: Ranges) -> Fixes:
        """One fix per round, in the order in which the rounds end."""
        model, tags = self._model, list(group_rows(ranges.tag))
        parts = [self._rounds(tag, ranges, rows) for tag, rows in tags]
        ends = np.concatenate([np.empty(0, np.intp), *(part[0] for part in parts)])
        latest = np.concatenate([np.empty((0, len(model.anchors))), *(part[1] for part in parts)])
        time, tag, heard = ranges.time[ends], ranges.tag[ends], np.isfinite(latest).sum(axis=1)
        fixes = np.full((len(ends), 7), np.nan)
        residual, status = np.full(len(ends), np.nan), np.full(len(ends), Status.LOST, np.uint8)
        if len(solved := np.flatnonzero(heard >= anchors_needed(model.axes))):
            features, geometry = model.encode(latest[solved])
            position = model.predict(*self._windows(tag[solved], time[solved], features))
            covariance, residual[solved], status[solved] = self._judge(latest[solved], position, geometry)
            fixes[solved] = np.column_stack([position, covariance])
        for code, rows in group_rows(tag):
            fixes[rows], status[rows] = self._coast(self._memories[code], time[rows], fixes[rows], status[rows])
        if self._height is not None:
            known = tag_heights(self._height, ranges.tags)[tag]
            pinned = np.isfinite(known) & (status != Status.LOST)
            fixes[pinned, 2], fixes[pinned, 6] = known[pinned], 0.0
        velocity = np.full((len(ends), 3), np.nan)
        result = Fixes(
            time, tag, fixes[:, :3], velocity, fixes[:, 3:], heard.astype(np.int32), residual, status, ranges.tags
        )
        return result.take(np.argsort(ends))

    def forget(self, tags: list[int]) -> None:
        """Drop the memory of these tags."""
        for tag in tags:
            self._memories.pop(tag, None)

    def _rounds(self, tag: int, ranges: Ranges, rows: Array) -> tuple[Array, Array]:
        """Each of a tag's rounds: its last row, and the latest range from each of the model's anchors."""
        model = self._model
        memory = self._memories.get(tag) or self._remember(tag, ranges.tags[tag])
        time = np.concatenate([memory.range_time, ranges.time[rows]])
        anchor = np.concatenate([memory.anchor, self._columns[ranges.anchor[rows]]])
        measured = np.concatenate([memory.range, ranges.range[rows]])
        # An anchor that the model does not know has index -1, and so lands in a spare last column.
        ends, latest = latest_ranges(time, anchor, measured, len(model.anchors) + 1, model.max_age)
        new = ends - len(memory.range_time)
        young = time >= time[-1] - model.max_age
        memory.range_time, memory.anchor, memory.range = time[young], anchor[young], measured[young]
        return rows[new[new >= 0]], latest[new >= 0, :-1]

    def _remember(self, tag: int, name: str) -> _Memory:
        model = self._model
        height = tag_heights(self._height, (name,))[0]
        if model.axes == 2 and abs(height - model.origin[2]) > HEIGHT_WITHIN:
            raise FirstpathError(f"the model was trained at a height of {model.origin[2]:.2f} m, not {height:g} m")
        nothing = np.empty(0)
        features = np.empty((0, model.features), np.float32)
        self._memories[tag] = _Memory(np.empty(0, np.int32), nothing, nothing, features, nothing)
        return self._memories[tag]

    def _windows(self, tag: Array, time: Array, features: Array) -> tuple[Array, Array]:
        """The remembered and new features together, and each new round's window into them."""
        model, pool, count = self._model, [], 0
        windows = np.empty((len(tag), model.steps), np.intp)
        for code, rows in group_rows(tag):
            memory = self._memories[code]
            times = np.concatenate([memory.time, time[rows]])
            pool.append(np.concatenate([memory.features, features[rows]]))
            new = np.arange(len(memory.time), len(times))
            windows[rows] = count + windows_by_time(times, new, model.steps, model.period, model.max_age)
            count += len(times)
            reachable = times >= times[-1] - model.steps * model.period - model.max_age
            memory.time, memory.features = times[reachable], pool[-1][reachable]
        return np.concatenate(pool), windows

    def _judge(self, latest: Array, position: Array, geometry: Array) -> tuple[Array, Array, Array]:
        """Covariances (n, 4), residuals and statuses. The ranges themselves say when the network is off its ground."""
        model = self._model
        corrected, heard = latest - model.offsets, np.isfinite(latest)
        incomplete = ~heard.all(axis=1)
        misfit = typical_misfit(corrected, position, model.positions)
        poor = misfit > max(1.5 * model.usual_misfit, 0.1)
        covariance = model.covariance + incomplete[:, None, None] * geometry
        covariance += (poor * (2 * misfit) ** 2)[:, None, None] * np.diag([1, 1, model.axes - 2])
        status = np.where(poor, Status.POOR, Status.OK)
        status[np.flatnonzero(incomplete)[_in_line(model.positions, heard[incomplete])]] = Status.AMBIGUOUS
        misses = corrected - np.linalg.norm(position[:, None] - model.positions, axis=2)
        return covariance[:, [0, 0, 1, 2], [0, 1, 1, 2]], np.sqrt(np.nanmean(misses**2, axis=1)), status

    def _coast(self, memory: _Memory, time: Array, fixes: Array, status: Array) -> tuple[Array, Array]:
        """Repeat a tag's last fix for a while in the rounds that have none."""
        times, known = np.append(memory.fix_time, time), np.vstack([memory.fix, fixes])
        last = np.maximum.accumulate(np.where(status != Status.LOST, np.arange(1, len(times)), 0))
        memory.fix_time, memory.fix = times[last[-1]], known[last[-1]]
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
