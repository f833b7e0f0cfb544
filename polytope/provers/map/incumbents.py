"""Good assignments. Nothing here is trusted: the ledger scores whatever it is offered."""

import itertools
import math

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.maxproduct import anneal, decode, local_search, neighbourhood_search
from messagepassing.maxproduct.neighbourhoods import best_within
from messagepassing.tables import maxima, slacks
from polytope.proof.derivation import Problem
from polytope.provers.ledger import Ledger
from polytope.provers.map.focus import Focus

SUPPORT = 0.02  # of a variable's largest belief: the states above it are searched exactly
STRICTNESS, STRICT_PASSES = 5.0, 3  # each pass of `round_strictly` divides the slack allowed by so much
FIRST_SWEEPS, FIRST_STEPS = 300, 10  # of annealing and of neighbourhood search; each turn has more


def round_tables(
    ledger: Ledger, problem: Problem, tables: FactorGraph, budget: Budget, seed: int = 0
) -> bool:
    return _offer(ledger, problem, decode(tables, budget, seed, restarts=2 + seed), budget)


def round_beliefs(
    ledger: Ledger, problem: Problem, tables: FactorGraph, beliefs: Floats, budget: Budget
) -> None:
    """The best assignment among the states that the relaxation believes in, or failing that a greedy one."""
    layout = problem.layout
    kept = (beliefs >= SUPPORT * maxima(layout, beliefs)[layout.entry_factors])[: layout.state_count]
    found = best_within(problem.graph, kept, budget)
    if found is not None and problem.graph.score(found) > -math.inf:
        _offer(ledger, problem, found, budget)
    else:
        round_tables(ledger, problem, tables, budget)


def round_strictly(ledger: Ledger, problem: Problem, budget: Budget, seed: int = 0) -> None:
    """Decode with ever smaller penalties treated as zeros, which propagation sees coming."""
    slack = slacks(problem.layout, problem.graph.theta)
    allowed = min(ledger.upper - ledger.lower, slack.max(initial=0.0, where=slack < math.inf))
    for _ in range(STRICT_PASSES):
        allowed /= STRICTNESS
        strict = FactorGraph(problem.layout, np.where(slack > allowed, -math.inf, problem.graph.theta))
        found = decode(strict, budget, seed, restarts=1)
        if strict.score(found) == -math.inf:
            break
        _offer(ledger, problem, found, budget)


class Improvement:
    """A prover that takes turns at rounding, annealing and exact search of neighbourhoods."""

    def __init__(self, focus: Focus) -> None:
        self._focus, self._seeds = focus, itertools.count(1)

    def __call__(self, budget: Budget) -> bool:
        ledger = self._focus.ledger
        graph = ledger.problem.graph
        while not (budget.spent or ledger.closed):
            problem, seed = self._focus.problem, next(self._seeds)
            round_tables(ledger, problem, problem.graph, budget, seed)
            round_strictly(ledger, problem, budget, seed)
            start = decode(graph, budget, seed) if ledger.assignment is None else ledger.assignment
            found = anneal(graph, start, FIRST_SWEEPS * seed, budget, seed)
            ledger.offer_assignment(ledger.problem, found, "annealing")
            found = neighbourhood_search(graph, found, FIRST_STEPS * seed, budget, seed)
            ledger.offer_assignment(ledger.problem, found, "neighbourhood search")
        return True


def _offer(ledger: Ledger, problem: Problem, assignment: Ints, budget: Budget) -> bool:
    root = ledger.problem
    polished = local_search(root.graph, problem.assignment_in(root, assignment), budget)
    return ledger.offer_assignment(root, polished, "rounding")
