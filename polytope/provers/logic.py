"""Presolve for models full of zeros: equivalent and defined variables, and those that they force."""

from contextlib import suppress

import numpy as np

from messagepassing import OverBudget
from messagepassing.arrays import Bools, Ints, owners_of, ranges
from messagepassing.layout import Layout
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


def with_whole_clauses(problem: Problem) -> Problem:
    """Undo the chains that long clauses are cut into. Each large table is one nogood to a search."""
    with suppress(OverBudget):
        while (chosen := independent(problem.layout, _clause_links(problem))).any():
            problem = tidy(eliminate(problem, chosen))
    return problem


def _clause_links(problem: Problem) -> Bools:
    """The variables that only a clause reads, and that a gate sets to the forbidden state in just one way."""
    layout, theta, count = problem.layout, problem.graph.theta, problem.layout.variable_count
    is_possible = theta > -np.inf
    allowed = np.add.reduceat(is_possible, layout.table_offsets[:-1], dtype=np.int64)
    offsets, incident = layout.incidence
    variables = np.flatnonzero((np.diff(offsets) == 3) & (layout.cardinalities == 2) & ~problem.maximised)
    slots = np.sort(incident[offsets[variables, None] + np.arange(3)])[:, 1:]  # less the own table's

    is_link = np.zeros(count, bool)
    for clause_slots, gate_slots in (slots.T, slots.T[::-1]):
        clauses, gates = layout.slot_factors[clause_slots], layout.slot_factors[gate_slots]
        fits = (allowed[clauses] == layout.sizes[clauses] - 1) & (2 * allowed[gates] == layout.sizes[gates])
        fits &= layout.sizes[clauses] * layout.sizes[gates] <= 4 * tuning.WHOLE_CLAUSE_ENTRIES

        ways_to_one = _ones(layout, gate_slots[fits], is_possible)
        forbids_one = _ones(layout, clause_slots[fits], ~is_possible) == 1
        ways_to_forbidden = np.where(forbids_one, ways_to_one, allowed[gates[fits]] - ways_to_one)
        is_link[variables[fits]] |= ways_to_forbidden == 1
    return is_link


def _ones(layout: Layout, slots: Ints, marked: Bools) -> Ints:
    """How many marked entries of each slot's table have its variable in state 1."""
    sizes = layout.sizes[layout.slot_factors[slots]]
    owners, places = owners_of(sizes), ranges(0, sizes)
    is_marked = marked[layout.table_offsets[layout.slot_factors[slots]][owners] + places]
    is_one = places // layout.strides[slots][owners] % 2 == 1
    return np.bincount(owners[is_marked & is_one], minlength=len(slots))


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
