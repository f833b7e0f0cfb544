"""Models of codes, from a parity-check matrix or from Stim's detector error model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messagepassing.arguments import real_numbers, require_unmasked
from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError
from messagepassing.factors import Parity
from messagepassing.model import Model
from messagepassing.validation import first_where

MAX_STIM_ITEMS = 10**7  # instructions, their targets and the shifts of detectors, with every loop unrolled
MAX_STIM_CHECKS = 10**6  # detectors and observables
MAX_STIM_DEPTH = 50  # of loops inside loops


def from_check_matrix(H: Any, priors: ArrayLike) -> Model:
    """The bits, then for each row of H a variable that is the parity of its bits: the syndrome.

    H holds 0 and 1, and may be a SciPy sparse matrix. `priors` is the probability that a bit is 1,
    as one number or as one for each bit.
    """
    (row_count, column_count), rows, columns = _ones_of(H)
    given = real_numbers(priors, "priors")
    try:
        chances = np.broadcast_to(given, column_count)
    except ValueError:
        raise InputError(f"priors must be one probability, or one for each of {column_count} bits") from None
    if (bit := first_where(~((chances >= 0) & (chances <= 1)))) is not None:
        raise InputError(f"the prior of bit {bit} must lie between 0 and 1, but it is {chances[bit]}")
    checks = np.split(columns, np.searchsorted(rows, np.arange(1, row_count + 1)))[:-1]
    return _code_model(chances, [check.tolist() for check in checks])


def from_stim(dem: Any) -> Model:
    """A `stim.DetectorErrorModel`: its errors E0… in order, then detectors D0… and observables L0…."""
    if not hasattr(dem, "num_errors"):
        hint = "; call its detector_error_model()" if hasattr(dem, "detector_error_model") else ""
        raise InputError(f"a {type(dem).__name__} is not a stim.DetectorErrorModel{hint}")
    if _unrolled_size(dem) > MAX_STIM_ITEMS:
        raise InputError(f"unrolled, it passes the limit of {MAX_STIM_ITEMS:,} instructions and targets")
    if dem.num_detectors + dem.num_observables > MAX_STIM_CHECKS:
        raise InputError(f"it passes the limit of {MAX_STIM_CHECKS:,} detectors and observables")
    detectors = dem.num_detectors
    checks: list[set[int]] = [set() for _ in range(detectors + dem.num_observables)]
    chances: list[float] = []
    for instruction in dem.flattened():
        if instruction.type != "error":
            continue
        for target in instruction.targets_copy():
            if not target.is_separator():  # the parts of an error happen together, so a repeat cancels
                checks[target.val + detectors * target.is_logical_observable_id()] ^= {len(chances)}
        chances.append(instruction.args_copy()[0])
    kinds = {"E": len(chances), "D": detectors, "L": dem.num_observables}
    names = [f"{letter}{index}" for letter, count in kinds.items() for index in range(count)]
    return _code_model(np.array(chances), [sorted(check) for check in checks], names)


def _unrolled_size(dem: Any, depth: int = 0) -> int:
    """Stim's own counts wrap round at 2^64, and so do its detectors' numbers if the shifts add up to that."""
    if depth > MAX_STIM_DEPTH:
        raise InputError(f"its loops are nested more than {MAX_STIM_DEPTH} deep, which is the limit")
    size = 0
    for instruction in dem:
        if instruction.type == "repeat":
            size += instruction.repeat_count * (1 + _unrolled_size(instruction.body_copy(), depth + 1))
        elif instruction.type == "shift_detectors":
            size += 1 + sum(instruction.targets_copy())
        else:
            size += 1 + len(instruction.targets_copy())
    return size


def bit_count(model: Model) -> int | None:
    """The number of bits, if the model's last variables are the parities of the others, as in those above."""
    first = model.layout.variable_count - len(model.structured)
    for syndrome, factor in enumerate(model.structured, first):
        if not (isinstance(factor, Parity) and factor.scope and factor.scope[-1] == syndrome):
            return None
        if max(factor.scope[:-1], default=-1) >= first:
            return None
    return first if model.structured else None


def _code_model(chances: Floats, checks: Sequence[list[int]], names: list[str] | None = None) -> Model:
    count = len(chances)
    priors = np.arange(count)[:, None], np.column_stack([1 - chances, chances])
    parities = [Parity([*bits, syndrome]) for syndrome, bits in enumerate(checks, count)]
    return Model.from_tables(np.full(count + len(checks), 2), [priors, *parities], variable_names=names)


def _ones_of(matrix: Any) -> tuple[tuple[int, int], Ints, Ints]:
    """The shape, and the row and the column of each 1, row by row."""
    try:
        if hasattr(matrix, "tocsr"):
            cells = matrix.tocsr().tocoo(copy=True)
            cells.sum_duplicates()
            shape, (rows, columns), values = cells.shape, cells.coords, cells.data
        else:
            dense = np.asarray(matrix)
            shape, (rows, columns) = dense.shape, np.nonzero(dense)
            values = dense[rows, columns]
    except (TypeError, ValueError):
        raise InputError("H must be a matrix, with a row for each check and a column for each bit") from None
    require_unmasked(matrix, 2, "H")
    if values.dtype.kind not in "biuf":
        raise InputError("H must hold the numbers 0 and 1")
    if (k := first_where((values != 0) & (values != 1))) is not None:
        raise InputError(f"H must hold 0 and 1, but H[{rows[k]}, {columns[k]}] is {values[k]}")
    return shape, rows[values != 0], columns[values != 0]
