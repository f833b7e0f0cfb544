"""From a user's `unary` to its term."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import InputError, Model
from messagepassing.arguments import real_numbers
from messagepassing.arrays import Floats
from messagepassing.errors import blaming
from messagepassing.likelihoods import in_state_order
from messagepassing.validation import are_entries, entry_fault, first_where
from polytope.proof.rules.unary import Unary

Potentials = ArrayLike | Mapping[Any, ArrayLike]  # a vector of logs for each variable, or for some by name


def unary_terms(model: Model, unary: Potentials | None) -> list[Unary]:
    if unary is None:
        return []
    with blaming("unary"):
        logs = _flat(model, unary)
        if (state := first_where(~are_entries(logs, log=True))) is not None:
            name = model.variable_name(model.layout.state_variables[state])
            raise InputError(f"variable {name}: {entry_fault(logs[state], True)}")
    return [Unary.of(logs)]


def _flat(model: Model, unary: Any) -> Floats:
    counts = model.cardinalities
    is_matrix = isinstance(unary, np.ndarray) and unary.dtype.kind in "fiu" and unary.ndim == 2
    if is_matrix and len(unary) == len(counts) and (counts == unary.shape[1]).all():
        return real_numbers(unary, "it").flatten()
    if isinstance(unary, Mapping):
        vectors = {model.variable_index(variable): vector for variable, vector in unary.items()}
        if len(vectors) < len(unary):
            raise InputError("a variable is given twice")
    elif isinstance(unary, list | tuple | np.ndarray) and np.iterable(unary) and len(unary) == len(counts):
        vectors = dict(enumerate(unary))
    else:
        raise InputError(
            f"it must list a vector for each of the {len(counts)} variables, or map some to theirs"
        )
    logs = np.zeros(model.layout.state_count)
    tables = model.layout.per_variable(logs)
    for variable, given in vectors.items():
        with blaming(f"variable {model.variable_name(variable)}"):
            vector = real_numbers(in_state_order(model, variable, given), "its vector")
        if vector.shape != tables[variable].shape:
            raise InputError(f"variable {model.variable_name(variable)} needs {counts[variable]} numbers")
        tables[variable][:] = vector
    return logs
