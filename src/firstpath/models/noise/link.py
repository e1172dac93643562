"""The link network: an LSTM that reads one link's ranges and gives each a mixture. It knows no layout."""

from functools import cache
from importlib.resources import as_file, files
from typing import Self

import numpy as np

from firstpath.core.algebra import compiled
from firstpath.core.types import COMPONENTS, Array, ErrorMixture, Ranges, Site
from firstpath.models.file import ModelFile, read_model_file
from firstpath.models.noise.features import (
    CIR_FEATURES,
    FEATURES,
    FIRST,
    HAS_CIR,
    cir_features,
    link_features,
    no_history,
)
from firstpath.models.runtime import open_graph
from firstpath.models.windows import link_codes

KIND = "link"
SHIPPED = "link.model"
CIR_CODE = 10  # numbers to which the CIR encoder reduces a CIR
_CALL_ROWS = 4096  # per call of the network, which keeps its activations in cache


class LinkNetwork:
    """The graphs that run, and the same weights as arrays, from which training goes on."""

    def __init__(self, file: ModelFile) -> None:
        self._file = file
        self.encoder, self.network = open_graph(file.graphs["encoder"]), open_graph(file.graphs["link"])
        self.hidden = int(file.settings["hidden"])
        probe = Ranges(np.zeros(1), np.zeros(1, np.int32), np.zeros(1, np.int32), np.ones(1), ("",), ("",))
        self.encoder.run(None, {"cir": np.zeros((1, CIR_FEATURES), np.float32)})
        self.start(None).predict(probe)  # a graph that does not fit fails here, not in the middle of a run

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        return cls(file)

    def to_file(self) -> ModelFile:
        return self._file

    def start(self, site: Site | None) -> "LinkRun":
        return LinkRun(self)


@cache
def shipped_network() -> LinkNetwork:
    """The network that comes with firstpath, trained on simulated sites alone."""
    with as_file(files("firstpath.models.noise") / SHIPPED) as path:
        return LinkNetwork(read_model_file(path))


class LinkRun:
    def __init__(self, model: LinkNetwork) -> None:
        self._model = model
        self._codes = np.empty(0, np.int64)  # sorted; the arrays below have a row for each
        self._histories = no_history(0)
        self._states = np.empty((0, 2, model.hidden), np.float32)

    def _find(self, codes: Array) -> Array:
        link = np.searchsorted(self._codes, codes)
        known = self._codes[np.minimum(link, len(self._codes) - 1)] == codes if len(self._codes) else codes < 0
        if known.all():
            return link
        new = np.unique(codes[~known])
        at = np.searchsorted(self._codes, new)
        self._codes, self._states = np.insert(self._codes, at, new), np.insert(self._states, at, 0, axis=0)
        self._histories = np.insert(self._histories, at, no_history(1))
        return np.searchsorted(self._codes, codes)

    def forget(self, tag: int) -> None:
        kept = self._codes >> 32 != tag
        self._codes, self._histories, self._states = self._codes[kept], self._histories[kept], self._states[kept]

    def predict(self, ranges: Ranges) -> ErrorMixture:
        mixtures = np.empty((3, len(ranges), COMPONENTS), np.float32)
        if len(ranges):
            link = self._find(link_codes(ranges))
            features = link_features(ranges, link, self._histories)
            codes = np.zeros((len(ranges), CIR_CODE), np.float32)
            if cir := cir_features(ranges):
                features[:, HAS_CIR] = cir[1]
                codes = self._model.encoder.run(None, {"cir": cir[0]})[0] * cir[1][:, None]
            self._recur(features, codes, link, mixtures)
        return ErrorMixture(*mixtures)

    def _recur(self, features: Array, codes: Array, link: Array, mixtures: Array) -> None:
        """Run all links side by side, a slab of steps at a time."""
        order = np.argsort(link.astype(np.uint16) if len(self._codes) <= 65536 else link, kind="stable")
        at, ends = _link_spans(link, order)
        while len(at):
            links, rows, lengths, inputs, hidden, cell = _next_slab(
                features, codes, link, order, at, ends, self._states
            )
            feed = {"inputs": inputs, "lengths": lengths, "hidden": hidden, "cell": cell}
            outputs, hidden, cell = self._model.network.run(None, feed)
            at, ends = _store_slab(outputs, hidden, cell, links, rows, lengths, at, ends, self._states, mixtures)


@compiled
def _link_spans(link: Array, order: Array) -> tuple[Array, Array]:
    """Where each link's rows start and end in `order`."""
    edges, count = np.zeros(len(order) + 1, np.int64), 0
    for i in range(1, len(order) + 1):
        if i == len(order) or link[order[i]] != link[order[i - 1]]:
            count += 1
            edges[count] = i
    return edges[:count].copy(), edges[1 : count + 1].copy()


@compiled
def _next_slab(
    features: Array, codes: Array, link: Array, order: Array, at: Array, ends: Array, states: Array
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The next steps of the first links. A link's part ends before a row that has no past, whose state is zero."""
    count = min(len(at), _CALL_ROWS)
    steps = max(min((ends[:count] - at[:count]).sum() // count, _CALL_ROWS // count), 1)
    links, rows, lengths = np.empty(count, np.int64), np.empty((steps, count), np.int64), np.zeros(count, np.int32)
    inputs = np.zeros((steps, count, FEATURES + CIR_CODE), np.float32)
    hidden, cell = np.empty((1, count, states.shape[2]), np.float32), np.empty((1, count, states.shape[2]), np.float32)
    for i in range(count):
        links[i], kept = link[order[at[i]]], features[order[at[i]], FIRST] == 0
        for unit in range(states.shape[2]):
            hidden[0, i, unit], cell[0, i, unit] = kept * states[links[i], 0, unit], kept * states[links[i], 1, unit]
        for step in range(min(steps, ends[i] - at[i])):
            row = order[at[i] + step]
            if step and features[row, FIRST]:
                break
            rows[step, i], lengths[i] = row, step + 1
            for column in range(FEATURES):
                inputs[step, i, column] = features[row, column]
            for column in range(CIR_CODE):
                inputs[step, i, FEATURES + column] = codes[row, column]
    return links, rows, lengths, inputs, hidden, cell


@compiled
def _store_slab(
    outputs: Array,
    hidden: Array,
    cell: Array,
    links: Array,
    rows: Array,
    lengths: Array,
    at: Array,
    ends: Array,
    states: Array,
    mixtures: Array,
) -> tuple[Array, Array]:
    """Put a slab's results in place. Returns the spans of the links that have rows left."""
    for i in range(len(links)):
        for unit in range(states.shape[2]):
            states[links[i], 0, unit], states[links[i], 1, unit] = hidden[0, i, unit], cell[0, i, unit]
        for step in range(lengths[i]):
            for part in range(3):
                for k in range(COMPONENTS):
                    mixtures[part, rows[step, i], k] = outputs[step, i, part * COMPONENTS + k]
        at[i] += lengths[i]
    left = at < ends
    return at[left], ends[left]
