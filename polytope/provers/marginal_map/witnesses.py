"""Candidates for marginal MAP, and their checked lower bounds: fix the query, and sum over the rest."""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Ints
from messagepassing.budget import Budget
from polytope.proof.derivation import Problem
from polytope.proof.rules.reductions import fix
from polytope.provers import mini_buckets, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import EXACT, exact_sum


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
            self._sum(Candidate(value, assignment, label, False), budget, tuning.NEW_CANDIDATE_SHARE)

    def refine(self, budget: Budget) -> None:
        """Spend the budget on the best candidate's sum."""
        if (best := self.best) and not best.settled:
            self._sum(best, budget, 1.0)

    def branching(self, problem: Problem) -> mini_buckets.Rounds:
        """Branch and bound on the query of a problem derived from this one. It proposes what it finds."""

        def found(assignment: Ints, value: float, budget: Budget) -> None:
            lifted = problem.assignment_in(self.problem, assignment)
            value = value if problem is self.problem else -math.inf  # cycle terms overstate it
            self.propose(lifted, "search over mini-buckets", budget, value)

        return mini_buckets.Rounds(self.ledger, problem, found)

    def untimed(self, turn: Budget) -> Budget:
        """A turn's memory and threads with all the time left, for work that would be lost if cut short."""
        return self.ledger.budget.within(memory=turn.memory, threads=turn.threads)

    def _key(self, assignment: Ints) -> bytes:
        return assignment[self.problem.maximised].astype(np.int64).tobytes()

    def _sum(self, candidate: Candidate, budget: Budget, share: float) -> None:
        ledger, root = self.ledger, self.ledger.problem
        states = self.problem.assignment_in(root, np.maximum(candidate.assignment, 0))
        fixed = fix(root.under(budget), np.where(root.maximised, states, -1))
        own = ledger.reporting(fixed, 0.0, candidate.label)
        exact = exact_sum(fixed, budget=budget.fraction(share))
        if exact:
            own.offer(exact, EXACT)
        else:
            mini_buckets.bound_sum(own, fixed, budget, quick=share < 1)
        settled = exact is not None or own.upper <= ledger.cutoff
        value = max(candidate.value, own.lower)
        self._candidates[self._key(candidate.assignment)] = candidate._replace(value=value, settled=settled)
