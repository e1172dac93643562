"""Totals by anchor and two bounded samples of a run's measurements: of all of it, and of the recent past."""

import math

import numpy as np

from firstpath.core.algebra import compiled, sight, vector
from firstpath.core.types import Array, Fixes, Ranges

SAMPLE_ROWS = 4_400
WINDOW = 20.0  # s of the recent past
LEAST_ROWS = 96  # that count as recent however old they are, so that slow sites are judged too
BURST = 16  # consecutive ranges of a tag that are kept together
LIVE_STRIDE = 16  # a live run's sample is thinned no further than this; it forgets its oldest rows instead
FAR_OFF = 2.0  # m

ROW = np.dtype(
    [
        ("burst", "i8"),
        ("tag", "i4"),
        ("anchor", "i4"),
        ("reference", "i4"),  # -1 for a range
        ("rejected", "?"),
        ("time", "f8"),
        ("range", "f8"),
        ("residual", "f8"),  # against the fix; NaN where there is none
        ("position", "f8", 3),  # of the fix
        ("height", "f8"),  # the tag's, as given
    ]
)
# A difference counts for both of its anchors, but only once in `rows`.
TOTAL = np.dtype(
    [("rows", "i8"), ("ranges", "i8"), ("rejected", "i8"), ("accepted", "i8"), ("sum", "f8"), ("last", "f8")]
)
_CURSOR = np.dtype([("filled", "i8"), ("stride", "i8"), ("most_stride", "i8"), ("written", "i8"), ("thinning", "i8")])
_NO_REFERENCES = np.empty(0, np.int32)


class Sampler:
    def __init__(self, live: bool) -> None:
        self.totals = np.zeros(0, TOTAL)  # by anchor
        self.now = math.nan  # s, the time of the last row
        self._counts = np.zeros(0, np.int64)  # ranges by tag
        self._whole, self._ring = np.zeros(SAMPLE_ROWS, ROW), np.zeros(SAMPLE_ROWS, ROW)
        self._cursor = np.array([(0, 1, LIVE_STRIDE if live else 2**40, 0, 1)], _CURSOR)
        self._counted, self._since = 0, math.nan  # rows since a time, for their rate

    def add(self, ranges: Ranges, fixes: Fixes, bounds: Array, rejected: Array, anchors: Array, heights: Array) -> None:
        """Take the rows of `fixes`, each of which has those between two `bounds`. `heights` is by tag."""
        if len(anchors) > len(self.totals):
            self.totals = np.concatenate([self.totals, np.zeros(len(anchors) - len(self.totals), TOTAL)])
        if len(heights) > len(self._counts):
            self._counts = np.pad(self._counts, (0, len(heights) - len(self._counts)))
        if not len(fixes) or bounds[len(fixes)] == bounds[0]:
            return
        self._pace(ranges.time[bounds[0]], ranges.time[bounds[len(fixes)] - 1], bounds[len(fixes)] - bounds[0])
        reference = _NO_REFERENCES if ranges.reference is None else ranges.reference
        codes = [_typed(column, np.int32) for column in (ranges.tag, ranges.anchor, reference)]
        numbers = [_typed(array, np.float64) for array in (ranges.time, ranges.range, fixes.position, anchors, heights)]
        state = self.totals, self._counts, self._whole, self._ring, self._cursor
        _accumulate(_typed(bounds, np.int64), _typed(rejected, np.bool_), *codes, *numbers, self.now - WINDOW, *state)

    def _pace(self, first: float, last: float, rows: int) -> None:
        """Thin what enters the ring so that it holds a whole window."""
        self.now, self._counted = float(last), self._counted + int(rows)
        self._since = self._since if self._since <= first else float(first)
        if (span := self.now - self._since) > WINDOW / 10 or self._counted > 4 * SAMPLE_ROWS:
            excess = self._counted * WINDOW / max(span, WINDOW / 100) / SAMPLE_ROWS
            self._cursor["thinning"] = 2 ** max(math.ceil(math.log2(excess)), 0)
            self._counted, self._since = 0, self.now

    def whole(self) -> Array:
        """(n,) ROW, spread evenly over the run."""
        return self._whole[: self._cursor["filled"][0]]

    def recent(self) -> Array:
        """(n,) ROW of the last WINDOW, oldest first."""
        written = int(self._cursor["written"][0])
        rows = self._ring[np.arange(max(written - SAMPLE_ROWS, 0), written) % SAMPLE_ROWS]
        return rows[(np.abs(rows["time"] - self.now) < WINDOW) | (np.arange(len(rows)) >= len(rows) - LEAST_ROWS)]


def _typed(array: Array, dtype: type) -> Array:
    """So that the loop is compiled once, whatever made the array."""
    flags = array.flags
    return (
        array if array.dtype == dtype and flags.c_contiguous and flags.writeable else np.array(array, dtype, order="C")
    )


@compiled
def _accumulate(
    bounds: Array,
    rejected: Array,
    tag: Array,
    anchor: Array,
    reference: Array,
    time: Array,
    measured: Array,
    position: Array,
    anchors: Array,
    heights: Array,
    since: float,
    totals: Array,
    counts: Array,
    whole: Array,
    ring: Array,
    cursors: Array,
) -> None:
    """Add rounds to the totals, every `stride`th burst to `whole`, and every `thinning`th of the latest to the ring."""
    cursor, latest = cursors[0], bounds[len(position)] - LEAST_ROWS
    for fix in range(len(position)):
        point, burst = vector(position[fix]), 0
        for row in range(bounds[fix], bounds[fix + 1]):
            if row == bounds[fix]:
                burst = counts[tag[row]] // BURST + 7919 * tag[row]
            counts[tag[row]] += 1
            other = reference[row] if len(reference) else -1
            residual = measured[row] - sight(point, anchors[anchor[row]])[0]
            residual += sight(point, anchors[other])[0] if other >= 0 else 0.0
            located = not math.isnan(residual)
            refused = located and (rejected[row] or abs(residual) > FAR_OFF)
            totals[anchor[row]]["rows"] += 1
            for end in range(1 + (other >= 0)):
                total = totals[other if end else anchor[row]]
                total["ranges"], total["last"] = total["ranges"] + 1, time[row]
                total["rejected"] += refused
                if located and not refused:
                    total["accepted"] += 1
                    total["sum"] += -residual if end else residual
            while cursor["filled"] == len(whole):
                _make_room(whole, cursor)
            for recent in range(2):
                if recent and (time[row] > since or row >= latest) and burst & (cursor["thinning"] - 1) == 0:
                    kept, cursor["written"] = ring[cursor["written"] % len(ring)], cursor["written"] + 1
                elif not recent and burst & (cursor["stride"] - 1) == 0:
                    kept, cursor["filled"] = whole[cursor["filled"]], cursor["filled"] + 1
                else:
                    continue
                kept["burst"], kept["tag"], kept["anchor"], kept["reference"] = burst, tag[row], anchor[row], other
                kept["rejected"], kept["time"], kept["range"] = refused, time[row], measured[row]
                kept["residual"], kept["height"] = residual, heights[tag[row]]
                for axis in range(3):
                    kept["position"][axis] = point[axis]


@compiled
def _make_room(sample: Array, cursor: Array) -> None:
    """Drop every other burst of a full sample, or else its oldest eighth."""
    halving = cursor["stride"] < cursor["most_stride"]
    cursor["stride"], cursor["filled"] = cursor["stride"] * (1 + halving), 0
    for row in range(0 if halving else len(sample) // 8, len(sample)):
        if sample[row]["burst"] & (cursor["stride"] - 1) == 0:
            sample[cursor["filled"]] = sample[row]
            cursor["filled"] += 1
