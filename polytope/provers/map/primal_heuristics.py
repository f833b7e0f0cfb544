"""Good assignments. Nothing here is trusted: the ledger scores whatever it is offered."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.arrays import Ints
from messagepassing.maxproduct import anneal, decode, local_search, neighbourhood_search, partition_crossover
from messagepassing.maxproduct.dual import Dual
from messagepassing.satisfiability import possible_assignment
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.reducing import Incumbent, Reduced


def round_dual(incumbent: Incumbent, problem: Problem, dual: Dual) -> None:
    _polish(incumbent, problem, decode(dual.reparameterised(), dual.budget, restarts=2), dual.budget)


def round_strictly(ledger: Ledger, problem: Problem, budget: Budget, seed: int = 0) -> None:
    """Decode with ever smaller penalties treated as zeros, which propagation sees coming."""
    slack = slacks(problem.layout, problem.graph.theta)
    allowed = min(ledger.width, slack.max(initial=0.0, where=slack < math.inf))
    for _ in range(tuning.STRICT_ROUNDING_PASSES):
        ledger.budget.require()
        allowed /= tuning.STRICT_ROUNDING_RATIO
        strict = FactorGraph(problem.layout, np.where(slack > allowed, -math.inf, problem.graph.theta))
        found = decode(strict, budget, seed, restarts=1)
        if strict.score(found) == -math.inf:
            break
        _polish(ledger, problem, found, budget)


def satisfy(ledger: Ledger, problem: Problem, budget: Budget) -> None:
    """Ask the SAT solver, if nothing else has found a possible assignment."""
    if ledger.lower == -math.inf < ledger.upper and problem.graph.has_zeros:
        with suppress(OverBudget):
            if (found := possible_assignment(problem.graph, budget)) is not None:
                _polish(ledger, problem, found, budget)


def seek_assignments(reduced: Reduced, attempts: Iterator[int], turn: Budget) -> bool:
    """A prover: round the tables, anneal the best assignment, and search its neighbourhoods exactly."""
    ledger, graph = reduced.ledger, reduced.ledger.problem.graph
    while not (turn.spent or ledger.closed):
        attempt = next(attempts)
        problem = reduced.problem
        _polish(ledger, problem, decode(problem.graph, turn, attempt, restarts=2 + attempt), turn)
        satisfy(ledger, problem, turn.fraction(tuning.FIRST_WITNESS_SHARE))
        round_strictly(ledger, problem, turn, attempt)
        start = decode(graph, turn, attempt) if ledger.assignment is None else ledger.assignment
        found = anneal(graph, start, tuning.FIRST_ANNEALING_SWEEPS * attempt, turn, attempt)
        ledger.offer_assignment(ledger.problem, found, "annealing")
        found = neighbourhood_search(graph, found, tuning.FIRST_NEIGHBOURHOOD_STEPS * attempt, turn, attempt)
        ledger.offer_assignment(ledger.problem, found, "neighbourhood search")
    return True


def _polish(incumbent: Incumbent, problem: Problem, assignment: Ints, budget: Budget) -> None:
    """Local search on the posed problem, where more moves are open, unless that one is far larger."""
    affordable = tuning.POLISHED_ENTRIES_RATIO * problem.layout.entry_count + tuning.CHEAP_ROUND_ENTRIES
    searched = incumbent.problem if incumbent.problem.layout.entry_count <= affordable else problem
    polished = local_search(searched.graph, problem.assignment_in(searched, assignment), budget)
    if searched is incumbent.problem and incumbent.assignment is not None:
        polished = partition_crossover(searched.graph, incumbent.assignment, polished)
    incumbent.offer_assignment(searched, polished, "rounding")
