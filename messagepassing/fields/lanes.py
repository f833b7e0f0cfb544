"""Sixteen singles or eight doubles as one value in a kernel, which LLVM maps to the machine's vectors.

numba vectorises only long loops, and a message has few labels. Arrays are contiguous, and are read as flat.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, unpack_tuple, voidptr_t
from numba.extending import intrinsic, models, register_model

LANES = 16
DOUBLE_LANES = 8
AHEAD = 24  # variables by which a pass prefetches: visiting so many outlasts a read from memory
LINE_BYTES = 64  # of the cache, and of a value of either kind
DOUBLES = ir.VectorType(ir.DoubleType(), DOUBLE_LANES)
_INDEX = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, number: Any) -> None:
        self.number = number
        self.vector = {types.float32: ir.VectorType(ir.FloatType(), LANES), types.float64: DOUBLES}[number]
        super().__init__(name=f"Lanes({number})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.vector)


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that begin a line of the cache, so that no run of lanes straddles two."""
    room: np.ndarray = np.zeros(size + LANES, dtype)
    start = -room.ctypes.data % LINE_BYTES // room.itemsize
    return room[start : start + size]


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = LanesType(signature.args[0].dtype).vector
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, kind, name), arguments)


def _shuffled(builder: Any, values: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(values, values, ir.VectorType(_INDEX, len(lanes))(lanes))


def _repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INDEX(0))
    return _shuffled(builder, first, [0] * count)


def _first_lanes(builder: Any, count: Any) -> Any:
    counts = _repeated(builder, count, DOUBLE_LANES)
    return builder.icmp_signed("<", counts.type(list(range(DOUBLE_LANES))), counts)


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def multiply_add(builder: Any, one: Any, other: Any, addend: Any) -> Any:
    """Emit one · other + addend, fused where the machine can."""
    product = builder.fmul(one, other, flags=("contract",))
    return builder.fadd(product, addend, flags=("contract",))


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return LanesType(array.dtype)(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, LanesType(array.dtype)), emit


@intrinsic
def load_first(_: Any, array: Any, start: Any, count: Any, filler: Any) -> Any:
    """At most `count` doubles, with `filler` in the other lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _address(context, builder, signature, arguments), _first_lanes(builder, arguments[2])
        rest = _repeated(builder, arguments[3], DOUBLE_LANES)
        return _call(builder, "llvm.masked.load.v8f64.p0", DOUBLES, address, _INDEX(8), mask, rest)

    return LanesType(types.float64)(array, types.int64, types.int64, types.float64), emit


@intrinsic
def store_first(_: Any, array: Any, start: Any, count: Any, values: Any) -> Any:
    """Write at most `count` doubles."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask = _address(context, builder, signature, arguments), _first_lanes(builder, arguments[2])
        _call(builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), arguments[3], address, _INDEX(8), mask)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64, LanesType(types.float64)), emit


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Ask for the line of the cache that holds this entry, without waiting. The entry need not exist."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), voidptr_t)
        to_read, every_level, data = _INDEX(0), _INDEX(3), _INDEX(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, to_read, every_level, data)
        return context.get_dummy_value()

    return types.none(array, types.int64), emit


def _spreading(number: Any) -> Any:
    """The same number in each lane."""

    def typed(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _repeated(builder, arguments[0], signature.return_type.vector.count)

        return LanesType(number)(number), emit

    return intrinsic(typed)


def _folding(operation: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(_: Any, values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            folded, count = arguments[0], values.vector.count
            for halvings in range(1, count.bit_length()):
                swapped = _shuffled(builder, folded, [lane ^ (count >> halvings) for lane in range(count)])
                folded = operation(builder, folded, swapped)
            return builder.extract_element(folded, _INDEX(0))

        return values.number(values), emit

    return intrinsic(typed)


def _beside(distance: int) -> Any:
    """In each lane, the larger of the two singles that are `distance` away. Past an end, it is its own."""

    def typed(_: Any, values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            shifted = []
            for step in (-distance, distance):
                lanes = [lane + step if 0 <= lane + step < LANES else lane for lane in range(LANES)]
                shifted.append(_shuffled(builder, arguments[0], lanes))
            return _larger(builder, *shifted)

        return values(values), emit

    return intrinsic(typed)


def lanewise(operation: Callable[..., Any]) -> Any:
    """The function of lanes, all of one type, that `operation(builder, *lanes)` emits."""

    def typed(_: Any, *values: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(builder, *unpack_tuple(builder, arguments[0]))

        return values[0](types.StarArgTuple.from_types(values)), emit

    return intrinsic(typed)


spread, spread_double = _spreading(types.float32), _spreading(types.float64)
greatest, sum_of = _folding(_larger), _folding(ir.IRBuilder.fadd)
plus = lanewise(ir.IRBuilder.fadd)
minus = lanewise(ir.IRBuilder.fsub)
times = lanewise(ir.IRBuilder.fmul)
times_plus = lanewise(multiply_add)
larger = lanewise(_larger)
one_away, two_away, four_away, eight_away = map(_beside, (1, 2, 4, 8))


@lanewise
def smaller(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", one, other), one, other)


@lanewise
def where_above(builder: Any, values: Any, limits: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", values, limits), chosen, otherwise)
