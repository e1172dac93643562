"""Sites, ranges, error distributions, fixes and tracks. Shapes are in the comments; n counts rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from firstpath.core.limits import check_padding

Array = NDArray[Any]
Height = float | Mapping[str, float] | None  # of every tag, of each tag by id, or unknown (3D)
Progress = Callable[[float], None]  # called with the share of the work done, 0 to 1


def no_progress(share: float) -> None:
    """The default progress callback, which shows nothing."""


def encode_ids(ids: Iterable[str]) -> tuple[Array, tuple[str, ...]]:
    """Return each id's index into the distinct ids, and those ids in order of appearance."""
    known: dict[str, int] = {}
    codes = np.array([known.setdefault(name, len(known)) for name in ids], dtype=np.int32)
    return codes, tuple(known)


def index_ids(ids: Iterable[str], known: Sequence[str]) -> Array:
    """Return each id's index into `known`, or -1."""
    lookup = {name: index for index, name in enumerate(known)}
    return np.array([lookup.get(name, -1) for name in ids], dtype=np.int32)


@dataclass(frozen=True, eq=False)
class Rows:
    """Equally long array columns. An optional column is None when absent and NaN where one row lacks it."""

    _coded: ClassVar[Mapping[str, str]] = {}  # column of int32 indices -> the field that holds their ids

    def columns(self) -> dict[str, Array]:
        """The array columns that are present, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def take(self, rows: Array | slice) -> Self:
        """The rows picked by indices, a mask or a slice. The id tuples stay whole."""
        picked: dict[str, Any] = {name: column[rows] for name, column in self.columns().items()}
        return replace(self, **picked)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join at least one part end to end, merging their ids and padding absent values with NaN."""
        if len(parts) == 1:
            return parts[0]
        joined: dict[str, Any] = {}
        for codes, ids in cls._coded.items():
            joined[codes], joined[ids] = _join_coded([(getattr(p, codes), getattr(p, ids)) for p in parts])
        for name in (column.name for column in fields(cls) if column.name not in joined):
            joined[name] = _join_padded([getattr(part, name) for part in parts], [len(part) for part in parts])
        return cls(**joined)


def _join_coded(parts: list[tuple[Array, tuple[str, ...]]]) -> tuple[Array, tuple[str, ...]]:
    if all(ids is parts[0][1] for _, ids in parts):
        return np.concatenate([codes for codes, _ in parts]), parts[0][1]
    merged, names = encode_ids(name for _, ids in parts for name in ids)
    starts = np.cumsum([0] + [len(ids) for _, ids in parts])
    return np.concatenate([merged[start + codes] for start, (codes, _) in zip(starts, parts, strict=False)]), names


def _join_padded(columns: list[Array | None], lengths: list[int]) -> Array | None:
    present = [column for column in columns if column is not None]
    if not present:
        return None
    widest = max(column.shape[1:] for column in present)
    if len(present) == len(columns) and all(column.shape[1:] == widest for column in present):
        return np.concatenate(present)
    if widest:
        check_padding(sum(lengths), widest[0], sum(column.size for column in present))
    dtype = np.result_type(*present)
    joined = np.full((sum(lengths), *widest), "" if dtype.kind == "U" else np.nan, dtype=dtype)
    for column, end in zip(columns, np.cumsum(lengths), strict=True):
        if column is not None:
            joined[(slice(end - len(column), end), *map(slice, column.shape[1:]))] = column
    return joined


@dataclass(frozen=True, eq=False)
class Site:
    """The anchors."""

    anchors: tuple[str, ...]
    positions: Array  # (anchors, 3) m
    has_heights: bool = True  # False when only x and y were given: z is 0, and tags share the anchors' plane
    floors: Mapping[str, float] = field(default_factory=dict)  # each one's level in m, lowest first


@dataclass(frozen=True)
class Mount:
    """Where a tag's antenna is on a body."""

    body: str
    at: tuple[float, float, float] = (0.0, 0.0, 0.0)  # m, in the body's frame


Bodies = Mapping[str, Mount]  # by tag


@dataclass(frozen=True, eq=False)
class Ranges(Rows):
    """Measured ranges, or differences of distance (TDoA). One tag's rows that share a time are a round."""

    _coded: ClassVar[Mapping[str, str]] = {"tag": "tags", "anchor": "anchors"}

    time: Array  # (n,) float64 s
    tag: Array  # (n,) int32 into `tags`
    anchor: Array  # (n,) int32 into `anchors`, which need not be a site's
    range: Array  # (n,) float64 m
    tags: tuple[str, ...]
    anchors: tuple[str, ...]
    rx_power: Array | None = None  # (n,) dBm
    fp_power: Array | None = None  # (n,) dBm, of the first path
    preamble_count: Array | None = None  # (n,) float
    cir: Array | None = None  # (n, taps) float32 magnitudes, about 1 ns a tap; short rows end in NaN
    first_path: Array | None = None  # (n,) fractional index into `cir`
    true_range: Array | None = None  # (n,) m; a label, never an input to an estimate
    nlos: Array | None = None  # (n,) float, 1 where the link is obstructed; also only a label
    predicted_error: Array | None = None  # (n,) m, from a range model
    error_sd: Array | None = None  # (n,) m, likewise
    reference: Array | None = None  # (n,) int32 into `anchors`: `range` is less the distance to it. -1 for a range.
    antenna: Array | None = None  # (n,) int32, which of its antennas measured, once `tag` has come to name a body
    terms: Array | None = None  # (n, 5), what a site model makes of each row before its position is known

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1 or all(part.reference is None for part in parts):
            return super().concatenate(parts)
        joined = super().concatenate([replace(part, reference=None) for part in parts])
        references = [
            np.full(len(part), -1)
            if part.reference is None
            else np.append(index_ids(part.anchors, joined.anchors), -1)[part.reference]
            for part in parts
        ]
        return replace(joined, reference=np.concatenate(references).astype(np.int32))


@dataclass(frozen=True, eq=False)
class Arrivals(Rows):
    """Packets' raw stamps, in ticks of 1 / 63.8976 GHz on each node's own clock, which wraps at 2^40."""

    _coded: ClassVar[Mapping[str, str]] = {"sender": "senders", "receiver": "receivers"}

    time: Array  # (n,) float64 s, by the logger's clock
    sender: Array  # (n,) int32 into `senders`
    receiver: Array  # (n,) int32 into `receivers`
    received: Array  # (n,) float64 ticks
    sent: Array  # (n,) float64 ticks; NaN where the sender does not say
    senders: tuple[str, ...]
    receivers: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Imu(Rows):
    """An inertial sensor's samples, in its body's frame."""

    _coded: ClassVar[Mapping[str, str]] = {"tag": "tags"}

    time: Array  # (n,) float64 s
    tag: Array  # (n,) int32 into `tags`, which name bodies or any of their tags
    force: Array  # (n, 3) m/s^2, with gravity
    rate: Array  # (n, 3) rad/s
    tags: tuple[str, ...]  # (UNNAMED_TAG,) when the table has no tag column


@dataclass(frozen=True, eq=False)
class Odometry(Rows):
    """Wheel odometry."""

    _coded: ClassVar[Mapping[str, str]] = {"tag": "tags"}

    time: Array  # (n,) float64 s
    tag: Array  # (n,) int32 into `tags`, as for `Imu`
    speed: Array  # (n,) m/s along the body's x axis
    yaw_rate: Array  # (n,) rad/s, anticlockwise
    tags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Recording:
    """What a reader found in one file or table."""

    ranges: Ranges  # in the source's order, with clock wraps and restarts undone
    site: Site | None = None  # when the source carries the anchors' coordinates
    skipped: Counter[str] = field(default_factory=Counter)  # rows by reason
    rows: Array | None = None  # (n,) each range's index among a long table's data rows
    arrivals: Arrivals | None = None  # when the source holds raw stamps; `ranges` may then be empty
    imu: Imu | None = None  # when the source carries these too, as a bag does
    odometry: Odometry | None = None


@dataclass(frozen=True, eq=False)
class Track(Rows):
    """Known positions, such as ground truth."""

    _coded: ClassVar[Mapping[str, str]] = {"tag": "tags"}

    time: Array  # (n,) float64 s
    tag: Array  # (n,) int32 into `tags`
    position: Array  # (n, 3) m; z is NaN when not given
    tags: tuple[str, ...]  # (UNNAMED_TAG,) when the table has no tag column
    yaw: Array | None = None  # (n,) rad, of a body's x axis, anticlockwise from the site's x


UNNAMED_TAG = "0"
COMPONENTS = 3  # of the mixtures that the prior and the link network give


@dataclass(frozen=True, eq=False)
class ErrorMixture(Rows):
    """Each range's error (measured minus true) as a mixture of Gaussians."""

    weights: Array  # (n, components), each row summing to 1
    means: Array  # (n, components) m
    deviations: Array  # (n, components) m

    @classmethod
    def normal(cls, mean: Any, deviation: Any) -> Self:
        """One Gaussian for each range, from (n,) metres. Either may be one number for all."""
        mean, deviation = np.broadcast_arrays(np.asarray(mean, float), np.asarray(deviation, float))
        return cls(np.ones((mean.size, 1)), mean.reshape(-1, 1), deviation.reshape(-1, 1))

    def mean(self) -> Array:
        """(n,) m."""
        return np.sum(self.weights * self.means, axis=1)

    def core(self) -> Array:
        """(n,) m, the means weighted by precision: where the error lies unless it is in a tail."""
        precisions = self.weights / self.deviations**2
        return np.sum(precisions * self.means, axis=1) / np.sum(precisions, axis=1)

    def typical_deviation(self) -> Array:
        """(n,) m, the deviations' geometric mean, which a wide and unlikely component does not swamp."""
        return np.exp(np.sum(self.weights * np.log(self.deviations), axis=1))

    def median(self) -> Array:
        """(n,) m, the guess with the least mean absolute error."""
        from scipy.special import ndtr

        low, high = self.means.min(axis=1), self.means.max(axis=1)
        for _ in range(14):
            middle = (low + high) / 2
            below = np.einsum("nk,nk->n", self.weights, ndtr((middle[:, None] - self.means) / self.deviations)) < 0.5
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2

    def deviation(self) -> Array:
        """(n,) m."""
        spread = self.deviations**2 + (self.means - self.mean()[:, None]) ** 2
        return np.sqrt(np.sum(self.weights * spread, axis=1))


class Status(IntEnum):
    """How far a fix can be trusted. Tables hold the name in lower case."""

    OK = 0
    POOR = 1  # the ranges disagree
    AMBIGUOUS = 2  # a mirror position fits as well
    COASTING = 3  # too few ranges; the covariance grows
    LOST = 4  # the position is NaN


@dataclass(frozen=True, eq=False)
class Fixes(Rows):
    """Estimated positions, one per ranging round."""

    _coded: ClassVar[Mapping[str, str]] = {"tag": "tags"}

    time: Array  # (n,) float64 s
    tag: Array  # (n,) int32 into `tags`
    position: Array  # (n, 3) m
    velocity: Array  # (n, 3) m/s; NaN from methods that have none
    covariance: Array  # (n, 4) m^2: xx, xy, yy, zz
    anchors: Array  # (n,) int32, how many anchors support the fix
    residual: Array  # (n,) m, RMS misfit of the ranges
    status: Array  # (n,) uint8 of Status
    tags: tuple[str, ...]
    # Of bodies, in radians; NaN for other tags. The rotation to the site's frame is Rz(yaw) Ry(pitch) Rx(roll).
    yaw: Array | None = None  # (n,)
    yaw_sd: Array | None = None  # (n,)
    roll: Array | None = None  # (n,)
    pitch: Array | None = None  # (n,)
    floor: Array | None = None  # (n,) str, where the site has floors; empty for a lost fix
