"""What the tracker remembers of one tag or body: what it has heard, and its hypotheses."""

import mmap
from functools import cache

import numpy as np

from firstpath.core.algebra import Record, Symmetric, Vector, lean
from firstpath.core.types import Array
from firstpath.estimate.layout import UNDER_FLOOR
from firstpath.estimate.samples import SENSOR
from firstpath.statespace.layout import POSITION, TAG, VELOCITY, Blocks
from firstpath.statespace.lstm import FACTORS, MEMORY, PASSED
from firstpath.statespace.noise import PUSHES
from firstpath.statespace.plane import PLANE
from firstpath.statespace.rotation import rotate, rotation_at

_CACHE_LINE = 64  # bytes

# An antenna and an anchor that hear each other.
LINK = np.dtype(
    [
        ("position", "f8", 3),  # m, of the anchor
        ("mount", "f8", 3),  # m, of the antenna on its body
        ("storey", "f8", 2),  # m, the z between which a tag is on the anchor's floor
        ("time", "f8"),  # s, when last heard
        ("range", "f8"),  # m, its last
        ("anchor", "i4"),
        ("antenna", "i4"),
        ("serial", "i8"),  # changes when its place goes to another link
    ]
)

# A link's latest range is at twice its index, and its latest difference after that.
HEARD = np.dtype(
    [
        ("time", "f8"),  # s
        ("interval", "f8"),  # s, the usual one between them
        ("measured", "f8"),  # m
        ("given_error", "f8"),  # m, from the ranges' own column
        ("given_spread", "f8"),  # likewise, its deviation over the usual one
        ("predicted_error", "f8"),  # m, with a site model's terms
        ("spread", "f8"),
        ("first_at", "f8"),  # m that the tag had travelled when this value first came
        ("turned", "f8"),  # -1 if it is the negative of the difference that was given, or else 1
        ("power", "f8"),  # dB, a running mean
        ("gap", "f4"),  # these three are features of the powers, 0 if there are none
        ("fading", "f4"),
        ("strength", "f4"),
        ("reference", "i4"),  # its link, or -1
        ("row", "i8"),  # of the input
        ("repeated", "?"),
        ("modelled", "?"),  # it has a predicted error
    ],
    align=True,
)

# What one hypothesis makes of a link.
LINK_BELIEF = np.dtype(
    [
        ("memory", MEMORY),
        ("serial", "i8"),
        ("time", "f8"),  # s
        ("travelled", "f8"),  # m
        ("white", "f8"),  # the plain policy's factor
        ("surprise", "f8"),  # its last innovation, in deviations
        ("noise", "f8"),  # m^2, its last white variance
        ("lasting", "f8"),  # m, the long-run mean of its misfit
    ]
)


BODY_BELIEF: list[tuple] = [
    ("rotation", "f8", 4),
    ("absorbed", "f8", 3),  # the part of the attitude's corrections that is in the rotation
    ("up", "f8"),  # 1, or -1 if the site's z axis points down
    ("surprise", "f8"),  # the negative log likelihood of this round's innovations
    ("spin", "f8", 3),  # rad/s in the site's frame, by its sensor
    ("headed", "?"),  # it has a heading; or else its x and y are those of the antennas
    ("inverted", "?"),  # the rotation is its sensor's, which is rolled over on the body
    ("slipping", "?"),  # the wheels disagree with its IMU
]
BODY_STATE: list[tuple] = [
    ("sensors", SENSOR, 2),  # the IMU and the wheels
    ("trust", "f8"),  # cost by which a sensor's hypotheses are put ahead of the radio's own
    ("kind", "i8"),  # of that sensor, or FREE while none has a hypothesis
    ("centre", "f8", 3),  # m, the mean mount of the antennas heard lately
    ("baseline", "f8"),  # m, about the longest between those in x and y
]


def record_type(fields: list[tuple]) -> np.dtype:
    """Padded to whole cache lines, so that the rows of the matrices that it starts with begin on one."""
    size = np.dtype(fields, align=True).itemsize
    return np.dtype([*fields, ("padding", "u1", -size % _CACHE_LINE + 8 * (size % _CACHE_LINE == 0) * 8)], align=True)


@cache
def tag_type(blocks: Blocks) -> np.dtype:
    body = blocks is not TAG
    hypothesis = record_type(
        [
            ("covariance", "f8", (blocks.states, blocks.states)),
            ("mean", "f8", blocks.states),
            ("memory", MEMORY),
            ("links", LINK_BELIEF, blocks.links),
            ("misfits", "f8", 2 * blocks.links),  # m, what position and shared calibration left of each HEARD
            ("factors", "f8", FACTORS),  # the tag's, from the noise policy
            ("pushes", PUSHES),  # since the policy last set those
            ("lately", PUSHES),  # the plain policy's fading sum of them
            ("message", "f4", PASSED),  # likewise, the sum of what the links' cells have passed on
            ("messages", "i8"),
            ("thought", "f8"),  # s, when that was
            ("faded", "f8"),  # s, when the slowest states last faded
            ("born", "f8"),  # s
            ("corrected", "f8"),  # s, when it last took a round from a search
            ("near_since", "f8"),  # s, since when it is too near the anchors' plane to tell the sides apart; or inf
            ("lift", "f8"),  # m over that plane, that the covariance is scaled for
            ("raised", "f8", 3),  # m, from `predicted` to where the gradients were taken
            ("predicted", "f8", 3),  # m, where its last round was linearised
            ("distortion", "f8", (2, 2, 2)),  # dB / dp of `filter.predict`: by bias, direction moved and axis
            ("distorted_at", "f8"),  # m travelled when that was worked out
            ("travelled", "f8"),  # m
            ("lean", "f8", 2),  # the long-run mean of the misfits in m, and of their share of the range
            ("misfit", "f8"),  # m RMS, of the fresh measurements that agree with it
            ("prior", "f8"),  # these three are costs: negative log probabilities
            ("history", "f8"),
            ("cost", "f8"),
            ("step", "i4"),  # its last on the tape
            ("ancestor", "i4"),  # that step when taping stopped
            ("mark", "i4"),
            ("kind", "i4"),  # FREE, INERTIAL or WHEELED
            ("alive", "?"),
            *(BODY_BELIEF if body else []),
        ]
    )
    return record_type(
        [
            ("hypotheses", hypothesis, blocks.hypotheses),
            ("links", LINK, blocks.links),
            ("heard", HEARD, 2 * blocks.links),
            ("round", "i8", 2 * blocks.links),  # the HEARD of the present round
            ("fresh", "i8", 2 * blocks.links),  # those that are recent enough to support a fix
            ("round_count", "i8"),
            ("fresh_count", "i8"),
            ("fresh_links", "i8"),
            ("link_count", "i8"),
            ("first_link", "i8"),
            ("serial", "i8"),
            ("leader", "i8"),
            ("rivals", "i8"),
            ("plane", PLANE),  # of the anchors heard lately, if they lie in one
            ("height", "f8"),  # m above its floor, or NaN
            ("ground", "f8"),  # m, the lowest floor's level
            ("time", "f8"),  # s, of the last round
            ("planed", "f8"),  # s, when the plane was last fitted
            ("checked", "f8"),  # s, when a search last looked for a better position
            ("patience", "f8"),  # s until the next
            ("doubt", "f8"),  # share of the recent time for which the leader failed the consistency test
            ("doubt_time", "f8"),  # s that it is taken over
            ("supported", "?"),  # enough anchors are fresh for a position
            ("sided", "?"),  # it keeps above the plane
            ("assumed", "?"),  # though nobody said so
            ("outdated", "?"),  # its site model no longer holds
            ("begun", "?"),
            ("located", "?"),
            *(BODY_STATE if body else []),
        ]
    )


def lazy_zeros(count: int, dtype: np.dtype) -> Array:
    """Zeroed records that start on a page, and take memory only where they are written to."""
    return np.frombuffer(mmap.mmap(-1, max(count, 1) * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)[:count]


@lean
def state_count(tag: Record) -> int:
    return tag.first_link + 2 * tag.link_count


@lean
def position_of(mean: Array) -> Vector:
    return mean[POSITION], mean[POSITION + 1], mean[POSITION + 2]


@lean
def velocity_of(mean: Array) -> Vector:
    return mean[VELOCITY], mean[VELOCITY + 1], mean[VELOCITY + 2]


@lean
def position_covariance(matrix: Array) -> Symmetric:
    x, y, z = POSITION, POSITION + 1, POSITION + 2
    return matrix[x, x], matrix[x, y], matrix[x, z], matrix[y, y], matrix[y, z], matrix[z, z]


@lean
def lever_of(own: Record, mount: Vector) -> Vector:
    """R mount: from a body's position to an antenna, as one hypothesis has it."""
    sign = -1.0 if own.inverted else 1.0
    return rotate(rotation_at(own.rotation), (own.headed * mount[0], own.headed * sign * mount[1], sign * mount[2]))


@lean
def through_slab(link: Record, z: float) -> bool:
    return not link.storey[0] <= z + UNDER_FLOOR < link.storey[1]
