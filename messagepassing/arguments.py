"""A caller's Python values as arrays, lists and flags, or an InputError that names the argument."""

from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError, shown


def whole_numbers(values: ArrayLike, name: str) -> Ints:
    """A copy."""
    array = _rectangular(values, name)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{name} must be whole numbers, of an integer type that fits in 64 bits")
    return array.astype(np.int64)


def real_numbers(values: ArrayLike, name: str) -> Floats:
    """Not a copy, if they are doubles already. A plain cast would read text, and drop an imaginary part."""
    array = _rectangular(values, name)
    if array.dtype.kind in "fiubO":  # objects may be fractions, or integers of any size
        try:
            return array.astype(np.float64, copy=False)
        except OverflowError:
            raise InputError(f"{name} holds a number that is too large for a double") from None
        except (TypeError, ValueError):
            pass
    raise InputError(f"{name} must be an array of real numbers")


def listed(values: Iterable[Any], name: str) -> list[Any]:
    """A dict is refused, since only its keys would be read. So is a sparse matrix, which has `tocsr`."""
    if isinstance(values, dict) or not np.iterable(values) or hasattr(values, "tocsr"):
        raise InputError(f"{name} must be a list, not of the type {type(values).__name__}")
    return list(values)


def flag(value: object, name: str) -> bool:
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {shown(value)}")
    return bool(value)


def require_unmasked(values: object, axes: int, name: str) -> None:
    """NumPy's casts drop masks, also those of the rows within lists. `axes` is how many the cast gave.

    NumPy imports `ma` only when it is used, so an array without a `mask` must not reach it.
    """
    if isinstance(values, list | tuple):
        for row in values if axes > 1 else ():
            require_unmasked(row, axes - 1, name)
    elif isinstance(values, np.ndarray) and hasattr(values, "mask") and np.ma.is_masked(values):
        raise InputError(f"{name} must have no masked entries; say what they are worth with .filled(…)")


def _rectangular(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with rows of equal length") from None
    require_unmasked(values, array.ndim, name)
    return array
