"""Reductions that keep V and suit every task."""

from contextlib import suppress

import numpy as np

from messagepassing import Layout, OverBudget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.connectivity import components
from polytope.proof.derivation import Problem
from polytope.proof.rules.reductions import compact, eliminate
from polytope.proof.rules.shifts import propagate
from polytope.provers import tuning


def tidy(problem: Problem) -> Problem:
    """Spread zeros, then drop impossible states and fixed variables. Marginals lift back through this."""
    impossible = np.count_nonzero(problem.graph.unary == -np.inf) / max(problem.layout.state_count, 1)
    their_entries = impossible * problem.layout.entry_count
    if impossible > tuning.EARLY_COMPACTING_SHARE and their_entries > tuning.EARLY_COMPACTING_ENTRIES:
        problem = compact(problem)  # zeros then spread over far fewer entries
    if problem.graph.theta[problem.layout.state_count :].min(initial=0) == -np.inf:
        problem = propagate(problem, tuning.PROPAGATION_ROUNDS)
    removable = problem.graph.unary.min(initial=0) == -np.inf or (problem.layout.cardinalities == 1).any()
    return compact(problem) if removable else problem


def presolve(problem: Problem, *, max_neighbours: int = 2, least_share: float = 0.02) -> Problem:
    """Tidy, then eliminate cheap variables in rounds while a round removes `least_share` of them.

    A variable is cheap if it is in one coupling only, or has at most `max_neighbours` and a small bucket.
    Marginals do not lift back through this.
    """
    problem = tidy(problem)
    with suppress(OverBudget):  # what was reduced so far is still a problem of the same value
        while problem.layout.variable_count and problem.graph.constant > -np.inf:
            chosen = independent(problem.layout, cheap(problem, max_neighbours))
            if not chosen.any() or _share_of(problem.layout, chosen) < least_share:
                break
            problem = tidy(eliminate(problem, chosen))
    return problem


def _share_of(layout: Layout, chosen: Bools) -> float:
    """Of the variables. A round copies every table, so among many entries the share of those counts too."""
    if layout.entry_count <= tuning.CHEAP_ROUND_ENTRIES:
        return float(chosen.mean())
    entries = layout.sizes[layout.slot_factors[chosen[layout.scope_variables]]].sum()
    return float(min(chosen.mean(), entries / layout.entry_count))


def component_labels(layout: Layout) -> Ints:
    """Labels for `Ledger.split`: components from the smallest up, with all but the largest few as one."""
    firsts = layout.scope_variables[layout.scope_offsets[:-1]][layout.slot_factors]
    labels = components(firsts, layout.scope_variables, layout.variable_count)
    ranks = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    return np.maximum(ranks - max(len(ranks) - tuning.MOST_COMPONENTS, 0), 0)[labels]


def cheap(problem: Problem, max_neighbours: int) -> Bools:
    """The variables that `presolve` would eliminate. A maximised one waits for its summed neighbours."""
    layout, count = problem.layout, problem.layout.variable_count
    pairs = layout.neighbour_pairs()

    def over_neighbours(values: Floats | Bools) -> Floats:
        return np.bincount(pairs.ravel(), values[pairs[:, ::-1].ravel()], count).astype(float)

    log_states = np.log2(layout.cardinalities)
    couplings = np.bincount(layout.scope_variables, minlength=count) - 1
    small = log_states + over_neighbours(log_states) <= np.log2(tuning.SMALL_BUCKET)
    few = np.bincount(pairs.ravel(), minlength=count) <= max_neighbours
    allowed = ~problem.maximised | (over_neighbours(~problem.maximised) == 0)
    return allowed & ((couplings <= 1) | (few & small))


def independent(layout: Layout, candidates: Bools) -> Bools:
    """A maximal set of candidates of which no two share a factor, by Luby's rounds on fixed priorities."""
    priorities = np.random.default_rng(0).permutation(layout.variable_count) + 1
    chosen, starts = np.zeros(layout.variable_count, bool), layout.scope_offsets[:-1]

    def nearby(values: Ints) -> Ints:
        highest = np.zeros_like(values)
        in_factors = np.maximum.reduceat(values[layout.scope_variables], starts)
        np.maximum.at(highest, layout.scope_variables, in_factors[layout.slot_factors])
        return highest

    while candidates.any():
        chosen |= candidates & (nearby(priorities * candidates) == priorities)
        candidates = candidates & (nearby(chosen.astype(np.int64)) == 0)
    return chosen


def surviving(problem: Problem, ancestor: Problem) -> Bools:
    """For each of the ancestor's variables, whether the problem still has it."""
    unassigned = np.full(problem.layout.variable_count, -1)
    return problem.assignment_in(ancestor, unassigned) < 0
