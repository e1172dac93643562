"""The LSTM that predicts a range's error from its channel impulse response, or from the radio's diagnostics."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array, ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile
from firstpath.models.runtime import open_graph
from firstpath.models.windows import MAX_STEPS, RecentFeatures, link_codes, run_in_blocks

KIND = "cir"
TAPS = 250  # from the first path on
POWERS = ("rx_power", "fp_power")  # given the range or the preamble count too, a network memorises its links
_BLOCK = 8192  # packets prepared at once


def taps_from_first_path(cir: Array, first_path: Array) -> Array:
    """(n, TAPS) magnitudes, resampled so that the first lies on the fractional index. Zero past a row's end."""
    length = np.isfinite(cir).sum(axis=1)
    present = (length > 0) & np.isfinite(first_path)
    inside = present & (first_path >= 0) & (first_path <= length - 1)
    if (outside := present & ~inside).any():
        row = np.argmax(outside)
        raise FirstpathError(
            f"a CIR window misses the first path: first_path is {first_path[row]:g}, but cir has {length[row]} taps;"
            " first_path must count from the start of the taps that were saved"
        )
    start, fraction = np.divmod(np.where(inside, first_path, 0), 1)
    index = start.astype(np.intp)[:, None] + np.arange(TAPS + 1)
    taps = np.nan_to_num(np.take_along_axis(cir, np.minimum(index, cir.shape[1] - 1), axis=1)) * (index < cir.shape[1])
    resampled = taps[:, :-1] + fraction[:, None].astype(np.float32) * np.diff(taps, axis=1)
    return np.where(inside[:, None], resampled, np.nan)


def packet_features(ranges: Ranges, columns: Sequence[str]) -> Array:
    """(n, features) from the named columns, with NaN in a row that lacks one."""
    if missing := [name for name in columns if getattr(ranges, name) is None]:
        raise FirstpathError(f"this network reads {', '.join(columns)}, but the ranges have no {', '.join(missing)}")
    values = {name: getattr(ranges, name) for name in columns}
    if "cir" in values:
        taps = np.abs(taps_from_first_path(values["cir"], values["first_path"]))
        if "preamble_count" in values:  # the accumulator sums that many symbols
            taps /= np.maximum(values["preamble_count"], 1)[:, None]
        return np.column_stack([np.sqrt(taps), *([ranges.range] if "range" in values else [])]).astype(np.float32)
    features = [*values.values()]
    if values.keys() >= set(POWERS):
        features.append(values["rx_power"] - values["fp_power"])
    return np.column_stack(features).astype(np.float32)


class CirNetwork:
    """A trained range model. Its mixture is one Gaussian: the prediction, with the held-out deviation."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        settings = file.settings
        self.columns = tuple(map(str, settings["columns"]))
        self.steps, self.period = int(settings["steps"]), float(settings["period"])
        self.offset, self.scale = float(settings["offset"]), float(settings["scale"])
        self.deviation, self.blind_deviation = float(settings["deviation"]), float(settings["blind_deviation"])
        self.centre, self.spread = file.arrays["centre"], file.arrays["spread"]
        known = {"cir", "first_path", "range", "preamble_count", *POWERS}.issuperset(self.columns)
        if not (known and 1 <= self.steps <= MAX_STEPS and min(self.period, self.deviation, self.blind_deviation) > 0):
            raise ValueError("settings out of range")
        self._network = open_graph(file.graphs["network"])
        self.errors(self.centre[None], np.zeros((1, self.steps), np.intp))  # a graph that does not fit fails here

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        return cls(file)

    def to_file(self) -> ModelFile:
        return self._file

    def start(self, site: Site | None) -> "_Run":
        """Begin a run. The network knows nothing of the layout."""
        return _Run(self)

    def errors(self, features: Array, windows: Array) -> Array:
        """(n,) m, from (n, steps) indices into raw features."""
        inputs = standardise(features, self.centre, self.spread)
        (answers,) = run_in_blocks(self._network, len(windows), lambda rows: inputs[windows[rows]])
        return self.offset + self.scale * answers[:, 0, 0].astype(np.float64)


def standardise(features: Array, centre: Array, spread: Array) -> Array:
    """A network's inputs."""
    return np.clip((features - centre) / spread, -20, 20).astype(np.float32)


class _Run:
    def __init__(self, model: CirNetwork) -> None:
        self._model = model
        self._recent = RecentFeatures(model.steps, model.period, max_age=model.period)

    def predict(self, ranges: Ranges) -> ErrorMixture:
        """A packet that lacks the network's inputs gets the training errors' overall centre and spread."""
        model = self._model
        means, deviations = np.full(len(ranges), model.offset), np.full(len(ranges), model.blind_deviation)
        for start in range(0, len(ranges), _BLOCK):
            block = ranges.take(slice(start, start + _BLOCK))
            features = packet_features(block, model.columns)
            if len(rows := np.flatnonzero(np.isfinite(features).all(axis=1))):
                windows = self._recent.windows(link_codes(block)[rows], block.time[rows], features[rows])
                means[start + rows], deviations[start + rows] = model.errors(*windows), model.deviation
        return ErrorMixture(np.ones((len(ranges), 1)), means[:, None], deviations[:, None])

    def forget(self, tag: int) -> None:
        self._recent.streams = {link: recent for link, recent in self._recent.streams.items() if link >> 32 != tag}
