"""Shrink a MAP problem to what could still beat the incumbent."""

import math
from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.maxproduct.dead_end_elimination import dominated_states
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import dominate, prune
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import presolve, tidy


@dataclass(eq=False)
class LeafIncumbent:
    """Takes the place of the ledger of `problem` inside a leaf, which knows only a cutoff."""

    problem: Problem
    cutoff: float
    assignment: Ints | None = None  # the best that has beaten the cutoff
    closed = False

    def offer_assignment(self, problem: Problem, assignment: Ints, label: str) -> None:
        assignment = problem.assignment_in(self.problem, assignment)
        score = self.problem.graph.score(assignment)
        if score > self.cutoff:
            self.assignment, self.cutoff = assignment, score


Incumbent = Ledger | LeafIncumbent


@dataclass(eq=False)
class Reduced:
    """What MAP's provers share: a ledger, and the smallest problem so far whose solution would close it."""

    ledger: Ledger
    problem: Problem
    relaxation: tuple[Problem, Floats] | None = None  # `problem` before its last reduction, and its beliefs


def reduce(incumbent: Incumbent, problem: Problem) -> Problem:
    """Prune against the cutoff, then drop dominated states and cheap variables while that pays."""
    if incumbent.cutoff > -math.inf:
        problem = tidy(prune(problem, incumbent.cutoff))
    few_states = math.inf
    while problem.layout.state_count < few_states and problem.graph.constant > -math.inf:
        problem.budget.require()
        few_states = tuning.REDUCTION_REPEAT_SHARE * problem.layout.state_count
        problem = presolve(without_dominated(problem), max_neighbours=3)
    if not problem.layout.variable_count:
        incumbent.offer_assignment(problem, np.zeros(0, np.int64), "elimination")
    return problem


def without_dominated(problem: Problem) -> Problem:
    losers, winners = dominated_states(problem.graph)
    return dominate(problem, losers, winners) if len(losers) else problem
