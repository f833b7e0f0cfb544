"""Presolve for models full of zeros: equivalent and defined variables, and those that they force."""

from contextlib import suppress

import numpy as np

from messagepassing import OverBudget
from messagepassing.arrays import Bools
from messagepassing.tables import maxima, minima
from polytope.proof.derivation import Problem
from polytope.proof.rules.reductions import eliminate, flatten
from polytope.provers import tuning
from polytope.provers.equivalences import substituted
from polytope.provers.presolve import independent, tidy


def simplified(problem: Problem, *, marginals: bool = False) -> Problem:
    """A problem of the same value, for any task. With `marginals` they lift back too, and gates stay."""
    with suppress(OverBudget):  # what was reduced so far is still a problem of the same value
        if problem.graph.has_zeros:
            problem = tidy(problem)
        while problem.graph.has_zeros and problem.graph.constant > -np.inf:
            count = problem.layout.variable_count
            if (merged := substituted(problem)) is not problem:
                problem = tidy(merged)
            if not marginals:
                problem = _without_constants(problem)
                if (chosen := independent(problem.layout, _gates(problem))).any():
                    problem = tidy(eliminate(problem, chosen))
            if problem.layout.variable_count >= (1 - tuning.LEAST_SIMPLIFIED_SHARE) * count:
                break
    return problem


def _gates(problem: Problem) -> Bools:
    """The variables whose elimination leaves a table no larger than the largest that it replaces.

    A gate that nothing reads is one, since its defining table holds all its neighbours. It leaves a constant.
    """
    layout, count = problem.layout, problem.layout.variable_count
    tails, heads = layout.neighbour_pairs().T
    tails, heads = np.append(tails, heads), np.append(heads, tails)
    left = np.bincount(tails, np.log2(layout.cardinalities)[heads], count)
    largest = np.zeros(count)
    np.maximum.at(largest, layout.scope_variables, np.log2(layout.sizes)[layout.slot_factors])
    waits = problem.maximised & (np.bincount(tails, ~problem.maximised[heads], count) > 0)
    return (left <= largest) & ~waits


def _without_constants(problem: Problem) -> Problem:
    layout, theta = problem.layout, problem.graph.theta
    constant = (maxima(layout, theta) == minima(layout, theta)) & (layout.arities > 1)
    return flatten(problem, constant) if constant.any() else problem
