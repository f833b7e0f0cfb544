"""Candidates for marginal MAP, and the checked sums that make lower bounds of them."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Ints
from messagepassing.maxproduct import decode
from messagepassing.satisfiability import possible_assignment
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers import partition, tuning
from polytope.provers.counting import is_logical
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets import bound_sum
from polytope.provers.mini_buckets.rounds import Found, Rounds
from polytope.provers.partition.exact import EXACT, exact_sum
from polytope.provers.partition.zeros import count_logical

SEARCH = "search over mini-buckets"


class Candidate(NamedTuple):
    value: float  # that it is known to reach, though perhaps not checked
    assignment: Ints  # of the reduced problem; a summed variable has a likely state, or −1
    label: str
    settled: bool = False  # whether more time cannot raise the ledger's lower bound through it


class Witnesses:
    """Takes candidates for a reduced form of the ledger's problem, from any thread, and keeps the best.

    A candidate's checked lower bound comes from fixing the query, and summing over the rest.
    """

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
            self._sum(Candidate(value, assignment, label), budget, tuning.NEW_CANDIDATE_SHARE)

    def satisfy(self, budget: Budget) -> None:
        """Take a possible assignment as a candidate: from decoding, or else from the SAT solver."""
        graph = self.problem.graph
        if not graph.has_zeros:
            return
        guess = decode(graph, budget.fraction(tuning.WITNESS_DECODING_SHARE))
        share = budget.fraction(tuning.FIRST_WITNESS_SHARE).within(tuning.FIRST_WITNESS_SECONDS)
        with contextlib.suppress(OverBudget):
            found = guess if graph.score(guess) > -math.inf else possible_assignment(graph, share, guess)
            if found is not None:
                candidate = Candidate(-math.inf, found, "a possible assignment")
                self._sum(candidate, budget, tuning.NEW_CANDIDATE_SHARE)

    def refine(self, budget: Budget) -> None:
        """Spend the budget on the best candidate's sum."""
        if (best := self.best) and not best.settled:
            self._sum(best, budget, 1.0)

    def settle(self, problem: Problem, budget: Budget) -> None:
        """Bound a derived problem in which nothing is left of the query. Each side needs its own sum."""
        states = problem.assignment_in(self.problem, np.full(problem.layout.variable_count, -1))
        self.propose(states, "elimination", budget)
        if not self.ledger.done:
            half = problem.under(budget.fraction(1 / 2))
            partition.prove_sum(self.ledger.reporting(half, self.ledger.gap))

    def branching(self, problem: Problem) -> Rounds:
        """Branch and bound on the query of a problem derived from this one. It proposes what it finds."""
        return Rounds(self.ledger, problem, self.listener(problem, SEARCH))

    def listener(self, problem: Problem, label: str) -> Found:
        """What proposes the assignments that a search finds on a problem derived from this one."""

        def found(assignment: Ints, value: float, budget: Budget) -> None:
            lifted = problem.assignment_in(self.problem, assignment)
            value = value if problem is self.problem else -math.inf  # a relaxation overstates it
            self.propose(lifted, label, budget, value)

        return found

    def _key(self, assignment: Ints) -> bytes:
        return assignment[self.problem.maximised].astype(np.int64).tobytes()

    def _sum(self, candidate: Candidate, budget: Budget, share: float) -> None:
        ledger, root = self.ledger, self.ledger.problem
        states = self.problem.assignment_in(root, np.maximum(candidate.assignment, 0))
        fixed = fix(root.under(budget), np.where(root.maximised, states, -1))
        own = ledger.reporting(fixed, 0.0, candidate.label)
        is_summed = False
        if is_logical(fixed):
            counted = own.reporting(fixed.under(budget.fraction(share)), None)
            fixed = count_logical(counted).under(budget)  # its simplest form
            own.offer(counted.best(), EXACT)
            is_summed = counted.closed
        if not is_summed and (exact := exact_sum(fixed, budget=budget.fraction(share))):
            own.offer(exact, EXACT)
            is_summed = True
        if not is_summed:
            ledger.offer(factorwise(fix(root, states)), candidate.label)  # the sum is at least this one term
            bound_sum(own, fixed, budget, quick=share < 1)
        settled = is_summed or own.upper <= ledger.cutoff
        value = max(candidate.value, own.lower)
        self._candidates[self._key(candidate.assignment)] = candidate._replace(value=value, settled=settled)
