"""The rule that adds clique inequalities: of states that exclude each other, x has at most one."""

import numpy as np

from messagepassing.arrays import Floats, Ints, in_runs, owners_of, ranges
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import Balls, sum_up
from polytope.proof.rules.shifts import BYTES_PER_TERM, RUN_TERMS, with_terms


@rule
def add_cliques(problem: Problem, lengths: Ints, states: Ints, multipliers: Floats) -> Problem:
    """Add λ·(1 − Σ_{s in the clique} [x has s]) for each clique of flat states, so θ(x) only grows.

    Two states exclude each other if they are of one variable, or select a zero in a table of two variables.
    """
    _validate_cliques(problem, lengths, states)
    require(len(multipliers) == len(lengths), "each clique needs a multiplier")
    require(np.all(multipliers >= 0), "a multiplier is negative")
    # Rounding Σλ up adds a little more to θ, which an upper bound allows.
    terms = Balls.exact(np.append(-multipliers.repeat(lengths), sum_up(multipliers)))
    targets = np.append(states, problem.layout.entry_count)
    return problem.child(with_terms(problem, targets, terms), Interval.upper_only)


def conflicts(problem: Problem) -> tuple[Ints, Ints]:
    """The lesser and the greater flat state of each zero in a table of two variables."""
    layout = problem.layout
    zeros = np.flatnonzero((problem.graph.theta == -np.inf) & np.repeat(layout.arities == 2, layout.sizes))
    factors = np.searchsorted(layout.table_offsets, zeros, side="right") - 1
    firsts = layout.scope_variables[layout.scope_offsets[factors]]
    seconds = layout.scope_variables[layout.scope_offsets[factors] + 1]
    rows, columns = np.divmod(zeros - layout.table_offsets[factors], layout.cardinalities[seconds])
    return layout.state_offsets[firsts] + rows, layout.state_offsets[seconds] + columns


def _validate_cliques(problem: Problem, lengths: Ints, states: Ints) -> None:
    count, variables = problem.layout.state_count, problem.layout.state_variables
    require(np.all(lengths > 0) and sum(lengths.tolist()) == len(states), "the lengths do not fit")
    require_indices(states, count, "a state")
    cliques = owners_of(lengths)
    require(np.all((np.diff(states) > 0) | (np.diff(cliques) > 0)), "a clique is not in ascending order")

    lesser, greater = conflicts(problem)
    known = np.append(np.sort(lesser * count + greater), count * count)
    places = np.arange(len(states))
    later = np.cumsum(lengths)[cliques] - places - 1
    for run in in_runs(places, later, RUN_TERMS):
        problem.budget.require(BYTES_PER_TERM * later[run].sum())
        firsts, seconds = states[run].repeat(later[run]), states[ranges(run + 1, later[run])]
        keys = (firsts * count + seconds)[variables[firsts] != variables[seconds]]
        require(np.all(known[np.searchsorted(known, keys)] == keys), "two states do not exclude each other")
