"""From a point of the tree-reweighted dual to the checker's bound. It loads no solver."""

from collections.abc import Callable

import numpy as np

from messagepassing.arrays import in_runs
from messagepassing.cycles import ProjectionGraph
from messagepassing.cycles.inequalities import CutPool
from messagepassing.sumproduct.trw import TrwDual
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.shifts import BYTES_PER_TERM, shift
from polytope.proof.rules.splits import join, mixture, part

WEIGHT_UNITS = 2**40  # the mixture rule takes whole shares; with so many, rounding loses nothing


def mixture_bound(problem: Problem, dual: TrwDual, value_of: Callable[[Problem], Bound]) -> Bound:
    """The weighted mean of the forests' values, each of which `value_of` proves."""
    shares = np.maximum(np.rint(WEIGHT_UNITS * dual.forests.weights), 1).astype(np.int64)
    split = mixture(reparameterised(problem, dual), shares, dual.forests.members.ravel())
    return join(*(value_of(part(split, index)) for index in range(len(shares))))


def reparameterised(problem: Problem, dual: TrwDual) -> Problem:
    return shift(with_multipliers(problem, dual.cuts), *dual.consistency.shift(dual.messages))


def with_multipliers(problem: Problem, cuts: CutPool) -> Problem:
    """The problem plus each inequality's slack times its multiplier, in steps that fit the memory."""
    if not len(binding := cuts.binding()):
        return problem
    projection = ProjectionGraph(problem.layout)
    sizes = problem.layout.sizes[projection.link_factors]
    terms = binding.cycles.totals(sizes[binding.cycles.links])
    room = max(problem.budget.memory // (2 * BYTES_PER_TERM), 1)
    fits = sizes[np.unique(binding.cycles.links)].sum() <= room
    for run in [binding] if fits else (binding[run] for run in in_runs(np.arange(len(terms)), terms, room)):
        problem = add_cycles(problem, *projection.describe(run.cycles), run.multipliers)
    return problem
