"""Every assignment of a small model."""

import math
from collections.abc import Mapping

import numpy as np

from messagepassing import InputError, Model
from messagepassing.arrays import Floats, Ints

MAX_ASSIGNMENTS = 2**20


def possible_assignments(model: Model, evidence: Mapping[int, int]) -> tuple[Ints, Floats]:
    """A row for each assignment of positive weight that fits the evidence, and its log-weight."""
    shape = [1 if v in evidence else count for v, count in enumerate(model.cardinalities.tolist())]
    if math.prod(shape) > MAX_ASSIGNMENTS:
        raise InputError(f"the model has more than {MAX_ASSIGNMENTS:,} assignments, too many to list")
    numbers = np.arange(math.prod(shape))
    rows = np.zeros((len(numbers), len(shape)), np.int64)
    for variable in reversed(range(len(shape))):
        numbers, states = np.divmod(numbers, shape[variable])
        rows[:, variable] = evidence.get(variable, states)
    scores = np.zeros(len(rows))
    for scope, log_table in model.factors:
        scores += log_table[tuple(rows[:, variable] for variable in scope)]
    return rows[scores > -math.inf], scores[scores > -math.inf]
