"""Several numbers in one register, for the filter's short rows and the network's weights.

LLVM's own vectoriser spends longer on overlap checks than these rows take. Rows are contiguous, and nothing checks
that they are long enough.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model


class _Lanes(types.Type):
    def __init__(self, number: Any, width: int) -> None:
        self.number, self.width = number, width
        super().__init__(f"lanes({number}, {width})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.number).get_value_type(), lanes.width))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _times(builder: Any, scale: Any, lanes: Any) -> Any:
    first = builder.insert_element(ir.Constant(lanes.type, ir.Undefined), scale, ir.Constant(ir.IntType(32), 0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), lanes.type.count), None)
    return builder.fmul(builder.shuffle_vector(first, first, everywhere), lanes, flags=["contract"])


def _load(typing_context: Any, array: Any, start: Any, width: Any) -> Any:
    """array.flat[start:start + width], for a constant width."""
    lanes = _Lanes(array.dtype, width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_value_type(lanes)), align=4)

    return lanes(array, types.intp, width), generate


def _store(typing_context: Any, array: Any, start: Any, lanes: Any) -> Any:
    """array.flat[start:start + width] = lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), align=4)

    return types.void(array, types.intp, lanes), generate


def _scale(typing_context: Any, factor: Any, lanes: Any) -> Any:
    """factor * lanes."""
    return lanes(lanes.number, lanes), lambda context, builder, signature, arguments: _times(builder, *arguments)


def _add(typing_context: Any, total: Any, factor: Any, lanes: Any) -> Any:
    """total + factor * lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], _times(builder, *arguments[1:]), flags=["contract"])

    return lanes(lanes, lanes.number, lanes), generate


load: Any = intrinsic(prefer_literal=True)(_load)
store: Any = intrinsic(_store)
scale: Any = intrinsic(_scale)
add: Any = intrinsic(_add)
