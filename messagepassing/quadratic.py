"""Quadratic functions of bits or spins as models, and dimod's in particular. dimod is not imported here."""

from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.errors import InputError
from messagepassing.model import Model
from messagepassing.objectives import Objective, with_objective

BITS = (0, 1)


def quadratic_model(
    count: int,
    values: tuple[int, int],
    pairs: Ints,
    weights: Floats,
    *,
    linear: Floats | None = None,
    constant: float = 0.0,
    names: Iterable[Any] | None = None,
) -> Model:
    """θ(x) = constant + Σ linear_i x_i + Σ weight · x_i x_j, where the states of each x_i are `values`.

    A pair may have i = j. Each term is a table of its own, so nothing is rounded.
    """
    states = np.array(values, np.float64)
    is_square = pairs[:, 0] == pairs[:, 1]
    tables: list[Any] = [
        (pairs[is_square, :1], weights[is_square, None] * states**2),
        (pairs[~is_square], weights[~is_square, None, None] * np.outer(states, states)),
    ]
    if linear is not None:
        tables.insert(0, (np.arange(count)[:, None], linear[:, None] * states))
    if constant:
        tables.append(([], constant))
    state_names = None if values == BITS else [tuple(map(str, values))] * count
    return Model.from_tables(
        np.full(count, 2), tables, log=True, variable_names=names, state_names=state_names
    )


def from_dimod(bqm: Any) -> Model:
    """A `BinaryQuadraticModel`, with θ = −energy. Variables keep their order, and their labels as strings.

    The states are 0, 1 or, for spins, −1, 1.
    """
    if not hasattr(bqm, "to_numpy_vectors"):
        raise InputError(f"a {type(bqm).__name__} is not a dimod BinaryQuadraticModel")
    labels = list(bqm.variables)
    linear, (rows, columns, couplings), offset = bqm.to_numpy_vectors(labels)
    biases = [*linear.tolist(), *couplings.tolist(), offset]
    doubles = np.array(biases, np.float64)
    if not np.isfinite(doubles).all() or doubles.tolist() != biases:
        raise InputError("each bias must be finite, and exact as a double")
    model = quadratic_model(
        len(labels),
        (-1, 1) if bqm.vartype.name == "SPIN" else BITS,
        np.column_stack([rows, columns]).astype(np.int64),
        -doubles[len(labels) : -1],
        linear=-doubles[: len(labels)],
        constant=-doubles[-1],
        names=labels,
    )
    denominator = max(bias.as_integer_ratio()[1] for bias in np.unique(doubles).tolist())
    return with_objective(model, Objective("energy", -1, Fraction(1, denominator)))
