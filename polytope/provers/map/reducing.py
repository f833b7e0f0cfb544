"""Shrink a MAP problem to what could still beat the incumbent."""

import math
from dataclasses import dataclass

import numpy as np

from messagepassing.maxproduct.dead_end_elimination import dominated_states
from messagepassing.scopes import nested_arcs
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import dominate, prune
from polytope.proof.rules.shifts import propagate
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.primal_heuristics import Incumbent
from polytope.provers.presolve import presolve, tidy


@dataclass(eq=False)
class Reduced:
    """What MAP's provers share: a ledger, and the smallest problem so far whose solution would close it."""

    ledger: Ledger
    problem: Problem


def reduce(incumbent: Incumbent, problem: Problem) -> Problem:
    """Prune against the cutoff, then drop dominated states and cheap variables while that pays."""
    if incumbent.cutoff > -math.inf:
        problem = tidy(prune(problem, incumbent.cutoff))
    if not problem.graph.is_pairwise and problem.graph.has_zeros:
        problem = propagate(
            problem, tuning.NESTED_PROPAGATION_ROUNDS, *nested_arcs(problem.layout, problem.budget)
        )
    states = math.inf
    while (
        problem.layout.state_count < tuning.REDUCTION_REPEAT_SHARE * states
        and problem.graph.constant > -math.inf
    ):
        problem.budget.require()
        states = problem.layout.state_count
        problem = presolve(without_dominated(problem), max_neighbours=3)
    if not problem.layout.variable_count:
        incumbent.offer_assignment(problem, np.zeros(0, np.int64), "elimination")
    return problem


def without_dominated(problem: Problem) -> Problem:
    losers, winners = dominated_states(problem.graph)
    return dominate(problem, losers, winners) if len(losers) else problem
