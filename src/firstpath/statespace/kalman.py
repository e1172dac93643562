"""The Kalman filter's three steps, on the first `count` states of a vector x and a symmetric matrix P.

The smoother and training walk back through the same steps with other vectors and matrices.
"""

from firstpath.core.algebra import Record, lean
from firstpath.core.types import Array
from firstpath.statespace.lanes import add, load, scale, store
from firstpath.statespace.layout import LANES


@lean
def add_scaled(target: Array, factor: float, source: Array, count: int) -> None:
    """target += factor source."""
    for start in range(0, count, LANES):
        store(target, start, add(load(target, start, LANES), factor, load(source, start, LANES)))


@lean
def copy_rows(target: Array, source: Array, rows: int, count: int) -> None:
    """target[:rows] = source[:rows], for matrices of one width."""
    for row in range(rows):
        for start in range(row * source.shape[1], row * source.shape[1] + count, LANES):
            store(target, start, load(source, start, LANES))


@lean(forceinline=False)
def clear(vector: Array, matrix: Array) -> None:
    for i in range(len(vector)):
        vector[i] = 0.0
        for j in range(len(vector)):
            matrix[i, j] = 0.0


@lean
def multiply(weights: Array, matrix: Array, rows: int, count: int, result: Array) -> None:
    """result = weights[:rows] matrix[:rows]."""
    for start in range(0, count, LANES):
        total = scale(weights[0], load(matrix, start, LANES))
        for row in range(1, rows):
            total = add(total, weights[row], load(matrix, row * matrix.shape[1] + start, LANES))
        store(result, start, total)


@lean
def inner(a: Array, b: Array, count: int) -> float:
    """a' b, over an even count."""
    even, odd = 0.0, 0.0
    for i in range(0, count, 2):
        even, odd = even + a[i] * b[i], odd + a[i + 1] * b[i + 1]
    return even + odd


@lean
def transform_vector(vector: Array, transposed: Array, scratch: Array) -> None:
    """x = F x on the leading states, given F'."""
    size = len(transposed)
    multiply(vector, transposed, size, size, scratch)
    for start in range(0, size, LANES):
        store(vector, start, load(scratch, start, LANES))


@lean
def transform(matrix: Array, count: int, transposed: Array, scratch: Array) -> None:
    """P = F P F' on the leading states, given F'. `scratch` has a row for each of those."""
    size, width = len(transposed), matrix.shape[1]
    for row in range(count):
        transform_vector(matrix[row], transposed, scratch[0])
    for row in range(size):
        for start in range(0, count, LANES):
            store(scratch, row * width + start, scale(transposed[row, row], load(matrix, row * width + start, LANES)))
        for other in range(size):
            if other != row and transposed[other, row] != 0.0:
                add_scaled(scratch[row], transposed[other, row], matrix[other], count)
    copy_rows(matrix, scratch, size, count)
    for row in range(size):  # F would otherwise magnify what rounding leaves unsymmetric, and no update removes that
        for other in range(row):
            matrix[row, other] = scratch[other, row]


@lean
def move(mean: Array, covariance: Array, count: int, motion: Record, scratch: Array) -> None:
    """x = F x + u, P = F P F' + Q."""
    size = len(motion.input)
    transform_vector(mean, motion.transposed, scratch[0])
    add_scaled(mean, 1.0, motion.input, size)
    transform(covariance, count, motion.transposed, scratch)
    for row in range(size):
        add_scaled(covariance[row], 1.0, motion.noise[row], size)


@lean
def fade(vector: Array, matrix: Array, count: int, index: int, kept: float, added: float) -> None:
    """x_i = a x_i + w, where w has the variance `added`: one step of a Gauss-Markov process."""
    vector[index] *= kept
    own = kept**2 * matrix[index, index] + added
    for other in range(count):
        matrix[other, index] = matrix[index, other] = kept * matrix[index, other]
    matrix[index, index] = own


@lean
def along(row: Record, vector: Array) -> float:
    """h' x."""
    total = 0.0
    for i in range(row.count):
        total += row.slope[i] * vector[row.index[i]]
    return total


@lean
def project(covariance: Array, count: int, row: Record) -> float:
    """Set the row's g = P h, and return h' P h."""
    width = covariance.shape[1]
    for start in range(0, count, LANES):
        total = scale(row.slope[0], load(covariance, row.index[0] * width + start, LANES))
        for i in range(1, row.count):
            total = add(total, row.slope[i], load(covariance, row.index[i] * width + start, LANES))
        store(row.gain, start, total)
    return along(row, row.gain)


@lean
def update(mean: Array, covariance: Array, count: int, row: Record) -> None:
    """e = z - h' x, S = h' P h + R, x += g e / S, P -= g g' / S. The row keeps e, 1 / S and g."""
    row.precision = precision = 1.0 / (project(covariance, count, row) + row.variance)
    row.innovation = row.target - along(row, mean)
    add_scaled(mean, row.innovation * precision, row.gain, count)
    width = covariance.shape[1]
    for start in range(0, count, LANES):
        step = scale(-precision, load(row.gain, start, LANES))
        for state in range(count):
            at = state * width + start
            store(covariance, at, add(load(covariance, at, LANES), row.gain[state], step))
