"""Sixteen single-precision numbers as one value in a kernel, which LLVM maps to the machine's vectors.

numba vectorises only long loops, and a message has few labels. Arrays are flat, contiguous and float32.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, LANES)


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = LanesType()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _lanes(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, _lanes), emit


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """The same number in each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], _INDEX(0))
        return builder.shuffle_vector(first, first, _INDICES([0] * LANES))

    return _lanes(types.float32), emit


@intrinsic
def greatest(_: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        best = arguments[0]
        for distance in (8, 4, 2, 1):
            swapped = builder.shuffle_vector(best, best, _INDICES([lane ^ distance for lane in range(LANES)]))
            best = _larger(builder, best, swapped)
        return builder.extract_element(best, _INDEX(0))

    return types.float32(_lanes), emit


def _beside(distance: int) -> Any:
    """In each lane, the larger of the two that are `distance` away. Past either end, it is its own."""

    def typed(_: Any, values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            shifted = []
            for step in (-distance, distance):
                lanes = [lane + step if 0 <= lane + step < LANES else lane for lane in range(LANES)]
                shifted.append(builder.shuffle_vector(arguments[0], arguments[0], _INDICES(lanes)))
            return _larger(builder, *shifted)

        return _lanes(_lanes), emit

    return intrinsic(typed)


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, one: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, *arguments)

        return _lanes(_lanes, _lanes), emit

    return intrinsic(typed)


plus = _lanewise(ir.IRBuilder.fadd)
minus = _lanewise(ir.IRBuilder.fsub)
times = _lanewise(ir.IRBuilder.fmul)
larger = _lanewise(_larger)
one_away, two_away, four_away, eight_away = map(_beside, (1, 2, 4, 8))
