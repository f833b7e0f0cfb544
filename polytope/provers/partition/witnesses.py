"""Lower bounds on ln Z from one assignment: its own weight, and an exact sum around it."""

import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Ints
from messagepassing.elimination import elimination_order
from messagepassing.maxproduct import decode, local_search
from messagepassing.satisfiability import possible_assignment
from messagepassing.tables import maxima
from polytope.proof.derivation import Problem
from polytope.proof.rules.entropy import maximise
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import ExactSum
from polytope.provers.presolve import surviving


class WitnessSums:
    """Finds assignments of a reduced form of the ledger's problem. The checker weighs each by `fix`."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger, self._problem = ledger, problem
        self._witness: Ints | None = None

    @property
    def is_needed(self) -> bool:
        """Whether nothing shows yet that Z is above 0."""
        return self._ledger.lower == -math.inf < self._ledger.upper

    @property
    def could_gain(self) -> bool:
        """Whether one assignment might outweigh the lower bound."""
        graphs = self._ledger.problem.graph, self._problem.graph
        ceiling = min(graph.constant + float(maxima(graph.layout, graph.theta).sum()) for graph in graphs)
        return not self._ledger.closed and ceiling > self._ledger.lower

    def satisfy(self, turn: Budget) -> bool:
        """A prover for one turn: any possible assignment, by decoding or else from the SAT solver."""
        graph = self._problem.graph
        with suppress(OverBudget):
            guess = decode(graph, turn.fraction(tuning.WITNESS_DECODING_SHARE))
            found = guess if graph.score(guess) > -math.inf else possible_assignment(graph, turn, guess)
            if found is not None:
                self._keep(local_search(graph, found, turn), "a possible assignment")
                self._sum_around(turn.fraction(tuning.FIRST_WITNESS_SUM_SHARE))
        return False

    def most_probable(self, turn: Budget) -> None:
        """Search as for MAP, until no assignment can outweigh the lower bound, and sum around the best."""
        from polytope.provers.map import prove_maximum

        share = turn.fraction(tuning.WITNESS_MAXIMUM_SHARE)
        entropy = np.log(self._problem.layout.cardinalities).sum()  # `maximise` adds it to every score

        def heard(source: Ledger, _: str) -> None:
            if source.assignment is not None:
                self._keep(source.assignment, "the most probable assignment found")
            if source.closed or source.upper - entropy <= self._ledger.lower:
                share.stop()

        with suppress(OverBudget):
            maximum = Ledger(maximise(self._problem.under(share)), listener=heard)
            if self._witness is not None:
                maximum.offer_assignment(maximum.problem, self._witness)
            prove_maximum(maximum)
        with suppress(OverBudget):
            self._sum_around(turn)

    def _keep(self, assignment: Ints, label: str) -> None:
        graph = self._problem.graph
        best = -math.inf if self._witness is None else graph.score(self._witness)
        if graph.score(assignment) > best:
            self._witness = assignment
            self._ledger.offer(factorwise(fix(self._problem, assignment)), label)

    def _sum_around(self, turn: Budget) -> None:
        """Fix the busiest variables to the witness, reduce, and repeat until what is left can be summed."""
        if self._witness is None or self._ledger.closed:
            return
        rest = problem = self._problem.under(turn)
        states = np.full(len(self._witness), -1)
        share = tuning.FIRST_FIXED_SHARE
        while rest.layout.variable_count:
            turn.require()
            chosen = _busiest(rest, problem, share)
            states[chosen] = self._witness[chosen]
            share *= tuning.FIXED_SHARE_GROWTH
            plan = ExactSum(fix(problem, states), False, turn)
            rest = plan.problem
            widest = tuning.WITNESS_SUM_LOG_WORK
            if elimination_order(rest.layout, tries=1, budget=turn, widest=widest).log_total > widest:
                continue
            if bound := plan.run(turn, turn.seconds_left / 2):
                self._ledger.offer(bound, "an exact sum around an assignment")
                return


def _busiest(rest: Problem, ancestor: Problem, share: float) -> Ints:
    """The share of the variables that have most neighbours, by their numbers in the ancestor."""
    count = rest.layout.variable_count
    numbers = np.flatnonzero(surviving(rest, ancestor))
    degrees = np.bincount(rest.layout.neighbour_pairs().ravel(), minlength=count)
    return numbers[np.argsort(-degrees, kind="stable")[: math.ceil(share * count)]]
