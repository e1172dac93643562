"""The range that a layout predicts:

range = (1 + scale) distance + common offset + anchor's offset + slope * steepness

This is the tracker's reading, but for steepness, the squared sine of the link's elevation.
"""

import numpy as np

from firstpath.core.algebra import Vector, compiled, lean, plus, scaled, sight, vector
from firstpath.core.types import Array
from firstpath.statespace.errors import reading

USUAL_SLOPE = 0.1  # m; upright antennas read about this much long straight above or below

# Parameters are (anchors + 1, 4): x, y, z and offset of each anchor, and a last row for what all share.
OFFSET = 3
SLOPE, SCALE = range(2)  # in the last row only


def parameters_at(positions: Array) -> Array:
    """The parameters of anchors at these (anchors, 3) positions, with no offsets."""
    parameters = np.pad(positions, [(0, 1), (0, 1)])
    parameters[-1, SLOPE] = USUAL_SLOPE
    return parameters


@lean(forceinline=False)
def predict(position: Vector, anchor: int, parameters: Array) -> tuple[float, Vector, tuple[float, float]]:
    """The range from a position, its gradient with that position, and that with the slope and the scale."""
    own, shared = parameters[anchor], parameters[-1]
    distance, direction = sight(position, own)
    turning = 2.0 * shared[SLOPE] * direction[2] / max(distance, 0.3)
    gradient = plus(scaled(1.0 + shared[SCALE] - turning * direction[2], direction), turning, (0.0, 0.0, 1.0))
    predicted = reading(distance, shared[SCALE], shared[OFFSET] + own[OFFSET]) + shared[SLOPE] * direction[2] ** 2
    return predicted, gradient, (direction[2] ** 2, distance)


@compiled
def predict_between(ends: Array, parameters: Array) -> tuple[Array, Array]:
    """The (n,) ranges between (n, 2) anchors, and their (n, 12) gradients with both ends' rows and the last row."""
    ranges, gradients = np.empty(len(ends)), np.ones((len(ends), 12))
    for row in range(len(ends)):
        first = parameters[ends[row, 0]]
        predicted, gradient, shared = predict(vector(first), ends[row, 1], parameters)
        ranges[row] = predicted + first[OFFSET]
        for axis in range(3):
            gradients[row, axis], gradients[row, 4 + axis] = gradient[axis], -gradient[axis]
        gradients[row, 8], gradients[row, 9], gradients[row, 10] = shared[SLOPE], shared[SCALE], 0.0
    return ranges, gradients
