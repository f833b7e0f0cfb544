"""Checked lower bounds for marginal MAP: fix the query, and bound the sum over the rest."""

from __future__ import annotations

import contextlib
import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.budget import Budget, OverBudget
from polytope.proof.derivation import Problem
from polytope.proof.rules.reductions import fix
from polytope.provers.buckets import bound_sum
from polytope.provers.ledger import Ledger
from polytope.provers.sums import exact_sum

FIRST_SHARE = 0.15  # of the time left, for the first look at a candidate


class Candidate(NamedTuple):
    value: float  # that it is known to reach, though perhaps not checked
    assignment: Ints  # of the reduced problem; a summed variable has a likely state, or −1
    label: str
    settled: bool  # whether more time cannot raise the ledger's lower bound through it


class Witnesses:
    """Takes candidates for a reduced form of the ledger's problem, from any thread, and keeps the best."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self.ledger, self.problem = ledger, problem
        self._candidates: dict[bytes, Candidate] = {}

    @property
    def best(self) -> Candidate | None:
        return max(list(self._candidates.values()), key=lambda candidate: candidate.value, default=None)

    def propose(self, assignment: Ints, label: str, budget: Budget, value: float = -math.inf) -> None:
        """Take a first look at a candidate that is new, or note that a known one reaches `value`."""
        if known := self._candidates.get(self._key(assignment)):
            self._candidates[self._key(assignment)] = known._replace(value=max(value, known.value))
        else:
            self._sum(Candidate(value, assignment, label, False), budget, FIRST_SHARE)

    def refine(self, budget: Budget) -> None:
        """Spend the budget on the best candidate's sum."""
        if (best := self.best) and not best.settled:
            self._sum(best, budget, 1.0)

    def _key(self, assignment: Ints) -> bytes:
        return assignment[self.problem.maximised].astype(np.int64).tobytes()

    def _sum(self, candidate: Candidate, budget: Budget, share: float) -> None:
        ledger, root = self.ledger, self.ledger.problem
        states = self.problem.assignment_in(root, np.maximum(candidate.assignment, 0))
        fixed = fix(root.under(budget), np.where(root.maximised, states, -1))
        own = Ledger(fixed, 0.0, lambda source, _: ledger.offer(source.best(), candidate.label))
        exact = exact_sum(fixed, budget=budget.within(share * budget.seconds_left))
        if exact:
            own.offer(exact, "exact summation")
        else:
            with contextlib.suppress(OverBudget):
                bound_sum(own, fixed, budget, quick=share < 1)
        settled = exact is not None or own.upper <= ledger.cutoff
        value = max(candidate.value, own.lower)
        self._candidates[self._key(candidate.assignment)] = candidate._replace(value=value, settled=settled)
