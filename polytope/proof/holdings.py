"""The memory that a replay keeps from step to step. No bound depends on it."""

from __future__ import annotations

import gc
import weakref
from types import FunctionType

import numpy as np

from messagepassing.budget import Budget
from polytope.proof.derivation import Origin, Problem, Step, require
from polytope.proof.rules.shifts import BYTES_PER_TERM

MAX_SHARE = 3  # of the limit on one step: the tables of a lower and an upper bound, and their problems


class Holdings:
    """Counts each array that steps leave behind, until it is freed. The posed problem's cost nothing."""

    def __init__(self, posed: Problem) -> None:
        self._entries, self._bytes = posed.layout.entry_count, 0
        self._counted: dict[int, weakref.ref] = {}
        self._count([posed])
        self._limit = self._bytes + MAX_SHARE * posed.budget.memory

    def admit(self, result: object, premises: list[object]) -> None:
        """Reject a step that leaves too much behind, or a problem too large to work on."""
        self._count([result, *premises])
        require(self._bytes <= self._limit, f"the steps so far keep over {MAX_SHARE} times the memory limit")
        if isinstance(result, Problem):
            growth = result.layout.entry_count - self._entries
            require(BYTES_PER_TERM * growth <= MAX_SHARE * result.budget.memory, "the problem is too large")

    def _count(self, pending: list[object]) -> None:
        seen: set[int] = set()
        while pending:
            item = pending.pop()
            if id(item) in seen or isinstance(item, (Step, Budget, type)):
                continue
            seen.add(id(item))
            if isinstance(item, np.ndarray):
                self._add(item.base if isinstance(item.base, np.ndarray) else item)
            elif isinstance(item, Origin):
                pending.append(item.lift)  # its ancestors were counted at their own steps
            elif isinstance(item, FunctionType):
                pending += item.__closure__ or ()
            else:
                pending += gc.get_referents(item)

    def _add(self, array: np.ndarray) -> None:
        key, size = id(array), array.nbytes

        def release(_: object) -> None:
            self._bytes -= size
            del self._counted[key]

        if key not in self._counted:
            self._counted[key] = weakref.ref(array, release)
            self._bytes += size
