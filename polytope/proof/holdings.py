"""The memory that a replay keeps from step to step. No bound depends on it.

An array is counted from the step that makes it until it is freed, whoever holds it by then. So a rule need
only list, in its result's `keeps`, the arrays that it makes and leaves in closures rather than in fields.
"""

import weakref

import numpy as np

from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.restriction import Restriction
from polytope.proof.derivation import Bound, Parts, Problem, require
from polytope.proof.rules.shifts import BYTES_PER_TERM

MAX_SHARE = 3  # of the limit on one step: the tables of a lower and an upper bound, and their problems
WORKING_BYTES = 300  # for each entry of the model: the limit does not cover working copies of its own tables


class Holdings:
    """The bytes in the arrays that steps leave behind. The posed problem's cost nothing."""

    def __init__(self, posed: Problem) -> None:
        self._entries, self._bytes = posed.layout.entry_count, 0
        self._counted: dict[int, weakref.ref] = {}
        self.count(posed)
        self._limit = self._bytes + WORKING_BYTES * (self._entries + 1) + MAX_SHARE * posed.budget.memory

    def count(self, result: Problem | Parts | Bound, *premises: Problem | Parts | Bound) -> None:
        """Count what a step made, and the indices that it left cached in its premises' layouts."""
        self._add(vars(result))
        self._add([premise.layout for premise in premises if isinstance(premise, Problem)])

    def admit(self, result: Problem | Parts | Bound) -> None:
        """Reject a step that leaves too much behind, or a problem too large to work on."""
        require(self._bytes <= self._limit, f"the steps so far keep over {MAX_SHARE} times the memory limit")
        if isinstance(result, Problem):
            growth = result.layout.entry_count - self._entries
            require(BYTES_PER_TERM * growth <= MAX_SHARE * result.budget.memory, "the problem is too large")

    def _add(self, item: object) -> None:
        if isinstance(item, np.ndarray):
            self._add_array(item.base if isinstance(item.base, np.ndarray) else item)
        elif isinstance(item, FactorGraph | Layout | Restriction):
            self._add(vars(item))
        elif isinstance(item, dict):
            self._add(list(item.values()))
        elif isinstance(item, tuple | list):
            for member in item:
                self._add(member)

    def _add_array(self, array: np.ndarray) -> None:
        key, size = id(array), array.nbytes

        def release(_: object) -> None:
            self._bytes -= size
            del self._counted[key]

        if key not in self._counted:
            self._counted[key] = weakref.ref(array, release)
            self._bytes += size
