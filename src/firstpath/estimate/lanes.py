"""Algebra on the filter's short rows, LANES numbers at a time.

LLVM's own vectoriser spends longer on overlap checks than these rows take. Rows are contiguous float64, and a
`count` is rounded up to whole LANES, so rows must be that long.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from firstpath.core.algebra import lean
from firstpath.core.types import Array

LANES = 8
_LANES = ir.VectorType(ir.DoubleType(), LANES)


def _data(context: Any, builder: Any, signature: Any, arguments: Any, index: int) -> Any:
    return context.make_array(signature.args[index])(context, builder, arguments[index]).data


def _lanes_at(builder: Any, data: Any, start: Any) -> Any:
    return builder.bitcast(builder.gep(data, [start]), _LANES.as_pointer())


def _accumulate(builder: Any, target: Any, scale: Any, source: Any) -> None:
    factor = ir.Constant(_LANES, ir.Undefined)
    for lane in range(LANES):
        factor = builder.insert_element(factor, scale, ir.Constant(ir.IntType(32), lane))
    term = builder.fmul(factor, builder.load(source, align=8), flags=["contract"])
    builder.store(builder.fadd(builder.load(target, align=8), term, flags=["contract"]), target, align=8)


@intrinsic
def _add_lanes(typing_context: Any, target: Any, scale: Any, source: Any, start: Any) -> Any:
    """target[start:start + LANES] += scale * source[start:start + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        into, added = (
            _lanes_at(builder, _data(context, builder, signature, arguments, index), arguments[3]) for index in (0, 2)
        )
        _accumulate(builder, into, arguments[1], added)

    return types.void(target, types.float64, source, types.intp), generate


@intrinsic
def _product_lanes(
    typing_context: Any, matrix: Any, values: Any, result: Any, count: Any, width: Any, start: Any
) -> Any:
    """result[start:start + LANES] = values[:count] @ matrix[:count, start:start + LANES], summed in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells, scales, into = (_data(context, builder, signature, arguments, index) for index in range(3))
        rows, row_length, first = arguments[3:]
        total = cgutils.alloca_once_value(builder, ir.Constant(_LANES, [0.0] * LANES))
        with cgutils.for_range(builder, rows) as loop:
            row = _lanes_at(builder, cells, builder.add(builder.mul(loop.index, row_length), first))
            _accumulate(builder, total, builder.load(builder.gep(scales, [loop.index])), row)
        builder.store(builder.load(total), _lanes_at(builder, into, first), align=8)

    return types.void(matrix, values, result, types.intp, types.intp, types.intp), generate


@lean
def add_scaled(target: Array, scale: float, source: Array, count: int) -> None:
    """target += scale * source."""
    for start in range(0, count, LANES):
        _add_lanes(target, scale, source, start)  # type: ignore[call-arg]


@lean
def copy(target: Array, source: Array, count: int) -> None:
    for start in range(0, count, LANES):
        for lane in range(LANES):
            target[start + lane] = source[start + lane]


@lean
def product(matrix: Array, values: Array, count: int, result: Array) -> None:
    """result = values @ matrix, for a matrix whose rows follow one another in memory."""
    for start in range(0, count, LANES):
        _product_lanes(matrix, values, result, count, matrix.shape[1], start)  # type: ignore[call-arg]


@lean
def inner(a: Array, b: Array, count: int) -> float:
    """a @ b, over an even `count` exactly."""
    even, odd = 0.0, 0.0
    for i in range(0, count, 2):
        even, odd = even + a[i] * b[i], odd + a[i + 1] * b[i + 1]
    return even + odd
