"""One step of an LSTM cell, with a head that gives bounded factors.

    i, f, o = sigmoid(W [x, h]), g = tanh(W [x, h]), c = f c + i g, h = o tanh(c)
    t = tanh(V h + b), factor = ((1 + k t) / (1 - k t))^2

x is the cell's own features, each squashed by u / (1 + |u|), and then what the other kind of cell passes to it.
"""

import numpy as np

from firstpath.core.algebra import Record, lean
from firstpath.core.types import Array
from firstpath.statespace.lanes import add, load, scale, store

FEATURES, PASSED, UNITS, FACTORS = 28, 8, 32, 16
INPUTS, GATES = FEATURES + PASSED + UNITS, 4 * UNITS
REACH = np.float32(0.85)  # k, which keeps a factor between 1 / 150 and 150
HALF_GATES = GATES // 2  # summed at once; more would not fit in the registers of most processors

WEIGHTS = np.dtype(
    [("gates", "f4", (INPUTS, GATES)), ("head", "f4", (UNITS, FACTORS)), ("bias", "f4", FACTORS)]
)  # the gates are in the order i, f, o, g, and the first feature is a constant
MEMORY = np.dtype([("hidden", "f4", UNITS), ("cell", "f4", UNITS)])
# One step's working values, which training reads back.
ACTIVATIONS = np.dtype(
    [
        ("inputs", "f4", INPUTS + -INPUTS % 16),
        ("gates", "f4", GATES),
        ("before", "f4", UNITS),  # c
        ("squashed", "f4", UNITS),  # tanh of the new c
        ("head", "f4", FACTORS),  # t
        ("factors", "f4", FACTORS),
    ]
)

_ONE, _HALF, _LIMIT = np.float32(1), np.float32(0.5), np.float32(4.97)
_ABOVE, _BELOW = tuple(map(np.float32, (135135, 17325, 378))), tuple(map(np.float32, (135135, 62370, 3150, 28)))


@lean
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, which is within 1e-4 and, unlike the library's, runs on all lanes at once."""
    x = x if x < _LIMIT else _LIMIT
    x = x if x > -_LIMIT else -_LIMIT
    s = x * x
    above = x * (_ABOVE[0] + s * (_ABOVE[1] + s * (_ABOVE[2] + s)))
    return above / (_BELOW[0] + s * (_BELOW[1] + s * (_BELOW[2] + s * _BELOW[3])))


@lean(forceinline=False)
def step(weights: Record, memory: Record, passed: Array, now: Record) -> None:
    """Advance `memory` by the raw features at the start of now.inputs, and set now.factors."""
    for i in range(FEATURES + PASSED // 2):  # a whole number of registers; the extra ones are overwritten
        now.inputs[i] /= _ONE + abs(now.inputs[i])
    store(now.inputs, FEATURES, load(passed, 0, PASSED))
    store(now.inputs, FEATURES + PASSED, load(memory.hidden, 0, UNITS))
    store(now.before, 0, load(memory.cell, 0, UNITS))
    for start in range(0, GATES, HALF_GATES):
        total = scale(now.inputs[0], load(weights.gates, start, HALF_GATES))
        for i in range(1, INPUTS):
            total = add(total, now.inputs[i], load(weights.gates, i * GATES + start, HALF_GATES))
        store(now.gates, start, total)
    for i in range(3 * UNITS):
        now.gates[i] = _HALF + _HALF * _tanh(_HALF * now.gates[i])
    for i in range(3 * UNITS, GATES):
        now.gates[i] = _tanh(now.gates[i])
    for i in range(UNITS):
        now.squashed[i] = now.gates[UNITS + i] * now.before[i] + now.gates[i] * now.gates[3 * UNITS + i]
    store(memory.cell, 0, load(now.squashed, 0, UNITS))
    for i in range(UNITS):
        now.squashed[i] = _tanh(now.squashed[i])
    for i in range(UNITS):
        memory.hidden[i] = now.gates[2 * UNITS + i] * now.squashed[i]
    head = load(weights.bias, 0, FACTORS)
    for i in range(UNITS):
        head = add(head, memory.hidden[i], load(weights.head, i * FACTORS, FACTORS))
    store(now.head, 0, head)
    for i in range(FACTORS):
        now.head[i] = _tanh(now.head[i])
        root = (_ONE + REACH * now.head[i]) / (_ONE - REACH * now.head[i])
        now.factors[i] = root * root


@lean
def forget(memory: Record) -> None:
    for i in range(UNITS):
        memory.hidden[i] = memory.cell[i] = 0.0
