"""exp and ln of eight doubles at a time, to a few units in the last place. numba has only scalar ones."""

import math
from typing import Any

import numpy as np
from llvmlite import ir

from messagepassing.arrays import Floats
from messagepassing.fields.lanes import (
    DOUBLE_LANES,
    DOUBLES,
    greatest,
    lanewise,
    larger,
    load,
    minus,
    multiply_add,
    plus,
    spread_double,
    store,
    sum_of,
)
from messagepassing.kernels import subroutine

LEAST_EXPONENT = -708.0  # below it, a power of e is subnormal
_BITS = ir.VectorType(ir.IntType(64), DOUBLE_LANES)
_MANTISSA_BITS = 52
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest whole number in the lowest bits
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # the first has 32 bits


def _all(value: float, kind: Any = DOUBLES) -> Any:
    return kind([value] * DOUBLE_LANES)


def _polynomial(builder: Any, coefficients: list[float], point: Any) -> Any:
    """Estrin's scheme, whose chain of dependent steps is shorter than Horner's."""
    terms = [_all(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        unpaired = terms[-1:] if len(terms) % 2 else []
        terms = [multiply_add(builder, high, point, low) for low, high in pairs] + unpaired
        point = builder.fmul(point, point)
    return terms[0]


@lanewise
def exp(builder: Any, logs: Any) -> Any:
    """e^x = 2^k · e^r with |r| ≤ ln 2 / 2, for x ≤ 0. It is 0 up to LEAST_EXPONENT, and for NaN."""
    rounded = multiply_add(builder, logs, _all(1 / math.log(2)), _all(_ROUNDER))
    doublings = builder.fsub(rounded, _all(_ROUNDER))
    rest = multiply_add(builder, doublings, _all(-_LN2_HIGH), logs)
    rest = multiply_add(builder, doublings, _all(-_LN2_LOW), rest)
    series = _polynomial(builder, [1 / math.factorial(power) for power in range(14)], rest)
    exponent = builder.shl(builder.bitcast(rounded, _BITS), _all(_MANTISSA_BITS, _BITS))
    weights = builder.bitcast(builder.add(builder.bitcast(series, _BITS), exponent), DOUBLES)
    return builder.select(builder.fcmp_ordered(">", logs, _all(LEAST_EXPONENT)), weights, _all(0.0))


@lanewise
def log(builder: Any, weights: Any) -> Any:
    """ln(2^k · m) = k ln 2 + 2 artanh((m − 1)/(m + 1)) with √½ ≤ m < √2, for positive normal numbers."""
    bits, shift = builder.bitcast(weights, _BITS), _all(_MANTISSA_BITS, _BITS)
    doublings = builder.ashr(builder.sub(bits, builder.bitcast(_all(math.sqrt(0.5)), _BITS)), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(doublings, shift)), DOUBLES)
    ratio = builder.fdiv(builder.fsub(mantissa, _all(1.0)), builder.fadd(mantissa, _all(1.0)))
    series = _polynomial(builder, [2 / odd for odd in range(1, 21, 2)], builder.fmul(ratio, ratio))
    whole = builder.fmul(builder.sitofp(doublings, DOUBLES), _all(math.log(2)))
    return multiply_add(builder, ratio, series, whole)


@subroutine
def top_of(logs: Floats) -> float:
    """The greatest in a row that is padded to whole lanes with −inf."""
    tops = spread_double(-np.inf)
    for lane in range(0, len(logs), DOUBLE_LANES):
        tops = larger(tops, load(logs, lane))
    return greatest(tops)


@subroutine
def exponentiate(logs: Floats, weights: Floats) -> tuple[float, float]:
    """Turn such a row into weights whose peak is 1. Returns the log of their unit, and their sum."""
    top, totals = top_of(logs), spread_double(0.0)
    for lane in range(0, len(logs), DOUBLE_LANES):
        values = exp(minus(load(logs, lane), spread_double(top)))
        store(weights, lane, values)
        totals = plus(totals, values)
    return top, sum_of(totals)
