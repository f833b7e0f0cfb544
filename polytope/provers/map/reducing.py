"""Shrink a MAP problem to the part that could still beat the incumbent."""

import math

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.maxproduct.clusters import nested_arcs
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import dominate, prune
from polytope.proof.rules.shifts import propagate
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import presolve, tidy

RIVALS = 4  # each state is held against so many of its variable's best
WORTH_REPEATING = 0.95  # of the states, left after a pass
PROPAGATION_ROUNDS = 10


def reduce(ledger: Ledger, problem: Problem) -> Problem:
    """Prune against the incumbent, then drop dominated states and cheap variables while that pays."""
    if ledger.cutoff > -math.inf:
        problem = tidy(prune(problem, ledger.cutoff))
    if not problem.graph.is_pairwise and problem.graph.has_zeros:
        problem = propagate(problem, PROPAGATION_ROUNDS, *nested_arcs(problem.layout))
    states = math.inf
    while problem.layout.state_count < WORTH_REPEATING * states and problem.graph.constant > -math.inf:
        states = problem.layout.state_count
        problem = presolve(without_dominated(problem), max_neighbours=3)
    if not problem.layout.variable_count:
        ledger.offer_assignment(problem, np.zeros(0, np.int64), "elimination")
    return problem


def without_dominated(problem: Problem) -> Problem:
    """Dead-end elimination (Goldstein 1994): a state goes if another is as good whatever the rest may be."""
    layout, graph = problem.layout, problem.graph
    ranked = np.lexsort((-graph.unary, layout.state_variables))
    winners = np.full(layout.state_count, -1)
    _find_winners(structure_of(layout), graph.theta, ranked, winners)
    losers = np.flatnonzero(winners >= 0)
    return dominate(problem, losers, winners[losers]) if len(losers) else problem


@subroutine
def _loss(structure: Structure, theta: Floats, variable: int, loser: int, winner: int) -> float:
    """Σ_f max over the rest of θ_f(loser, rest) − θ_f(winner, rest)."""
    first, total = structure.state_offsets[variable], 0.0
    count = structure.state_offsets[variable + 1] - first
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        slot = structure.incident_slots[place]
        factor, stride, worst = structure.slot_factors[slot], structure.strides[slot], -np.inf
        start, end = structure.table_offsets[factor], structure.table_offsets[factor + 1]
        for block in range(start, end, stride * count):
            for entry in range(block + (loser - first) * stride, block + (loser - first + 1) * stride):
                difference = theta[entry] - theta[entry + (winner - loser) * stride]
                worst = difference if difference > worst else worst  # two zeros give NaN, which never counts
        if worst == np.inf:
            return worst
        total += worst
    return total


@kernel
def _find_winners(structure: Structure, theta: Floats, ranked: Ints, winners: Ints) -> None:
    """Give each dominated state a winner that is not dominated itself. A winner is marked −2."""
    for variable in range(len(structure.state_offsets) - 1):
        first, end = structure.state_offsets[variable], structure.state_offsets[variable + 1]
        for rank in range(first, end if end < first + RIVALS else first + RIVALS):
            winner = ranked[rank]
            for loser in range(first, end):
                undecided = loser != winner and winners[loser] == -1 and winners[winner] < 0
                if undecided and _loss(structure, theta, variable, loser, winner) <= 0:
                    winners[loser], winners[winner] = winner, -2
