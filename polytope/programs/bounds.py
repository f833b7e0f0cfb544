"""From the duals of a program to the checker's bound on V.

Each function takes any problem that has the factors of the regions' graph. It may have more tables on the
regions' scopes, as a problem with priced constraints does.
"""

import numpy as np
from scipy.linalg import eigh

from messagepassing import Budget, Layout, scopes
from messagepassing.arrays import Floats, Ints
from messagepassing.cycles import ProjectionGraph
from messagepassing.cycles.inequalities import CutPool
from messagepassing.elimination import elimination_order
from messagepassing.moments.indices import FREE, MomentIndices
from messagepassing.moments.points import MomentDuals
from messagepassing.regions import RegionGraph, greedy_cover
from messagepassing.restriction import merge_scopes
from messagepassing.sumproduct.trw import TrwDual
from messagepassing.tables import finite, slacks
from polytope.programs.forests import mixture_bound
from polytope.programs.solutions import ProgramSolution
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rounding import EPSILON
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.elimination import eliminate_all
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.moments import add_moments
from polytope.proof.rules.shifts import add_factors, propagate, shift

UNTIL_STABLE = 2**30  # rounds
DESCENT_ITERATIONS = 5000  # of L-BFGS, which stops long before this unless the couplings are strong
UNMOVED_SHARE = 1e-13  # of each slack stays in its factor, to outweigh the rounding of a penalty
LEAST_PRECISION = 1e-12  # of the largest eigenvalue, so that a solver's noise leaves a Cholesky factor


def bound_from_duals(problem: Problem, regions: RegionGraph, duals: Floats, cuts: CutPool) -> Bound:
    """Move the tables into their regions, add the cycle inequalities, and shift by the duals."""
    graph = regions.graph
    if (added := scopes.missing(problem.layout, regions.layout)).factor_count:
        problem = add_factors(problem, added.arities, added.scope_variables)
    factors, own = _same_scopes(problem.layout, regions.layout), _same_scopes(problem.layout, graph.layout)
    homes = factors[regions.homes]
    away = np.flatnonzero(homes != own)
    if len(away):
        moved = finite(graph.theta) - UNMOVED_SHARE * finite(-slacks(graph.layout, graph.theta))
        problem = shift(problem, homes[away], own[away], -moved[graph.layout.entries_of(away)])
    problem = _with_cycles(problem, regions.layout, factors, cuts)
    parents, children, messages = regions.consistency.shift(duals)
    parents, children = factors[parents], factors[children]
    problem = propagate(
        problem, UNTIL_STABLE, np.append(homes[away], parents), np.append(own[away], children)
    )
    return factorwise(shift(problem, parents, children, messages))


def bound_from_moments(problem: Problem, regions: RegionGraph, duals: MomentDuals) -> Bound:
    """Add the form, with enough of the identity to make it positive semidefinite, and go on as for an LP."""
    indices = MomentIndices(problem.layout)
    rows, columns = indices.known
    form = np.zeros_like(duals.form)
    form[rows, columns] = form[columns, rows] = duals.form[rows, columns]
    factor = None
    reduced = indices.expansion.T @ form @ indices.expansion
    if duals.precision is not None:
        values, vectors = np.linalg.eigh(duals.precision)
        root = np.linalg.cholesky(vectors * values.clip(LEAST_PRECISION * max(values.max(), 1)) @ vectors.T)
        factor, forms = root[np.tril_indices(len(root))], indices.numbering @ root
        reduced -= forms @ forms.T / 2
    form[np.diag_indices_from(form)] += _lift(reduced, indices.expansion)
    multipliers = form[rows, columns] * np.where(rows == columns, 1, 2)
    return bound_from_duals(add_moments(problem, multipliers, factor), regions, duals.consistency, duals.cuts)


def moment_duals(indices: MomentIndices, solution: ProgramSolution, log_det: bool) -> MomentDuals:
    """The duals of `moments` make a form Λ. It is the dual of M ⪰ 0, plus ½ B Γ Bᵀ for `log-det`."""
    triangle = np.zeros(indices.minimal_entries.shape)
    triangle[np.triu(indices.minimal_entries != FREE)] = solution.duals["moments"]
    minimal = (triangle + triangle.T) / 2
    form = np.zeros((indices.order, indices.order))
    form[np.ix_(indices.minimal, indices.minimal)] = minimal
    precision = None
    if log_det:
        ones = np.argmax(indices.numbering == 1, axis=0)  # the rows of B that make an identity matrix
        precision = 2 * (minimal - solution.duals["semidefinite"])[np.ix_(ones, ones)]
    return MomentDuals(form, solution.duals["consistency"], solution.cuts, precision)


def bound_by_descent(problem: Problem, cuts: CutPool, budget: Budget) -> Bound:
    """The tree-reweighted bound on the greedy cover. A conic solver's duals are too rough for it."""
    problem = propagate(problem, UNTIL_STABLE)
    layout, plain = problem.layout, factorwise(problem)
    if layout.factor_count == layout.variable_count or plain.upper == -np.inf:
        return plain
    dual = TrwDual(problem.graph, problem.maximised, greedy_cover(problem.graph))
    dual.cuts = cuts
    dual.minimise(DESCENT_ITERATIONS, budget)
    return mixture_bound(problem, dual, _eliminated)


def _eliminated(forest: Problem) -> Bound:
    order = elimination_order(forest.layout).variables
    return eliminate_all(forest, order, np.array([len(order)]), np.array([1]), False)


def _with_cycles(problem: Problem, layout: Layout, factors: Ints, cuts: CutPool) -> Problem:
    """The inequalities are on the layout's projection graph, and `factors` are its tables in the problem."""
    if not len(binding := cuts.binding()):
        return problem
    variables, sides, holders, ends, lengths, links, odd = ProjectionGraph(layout).describe(binding.cycles)
    holders = factors[holders]
    return add_cycles(problem, variables, sides, holders, ends, lengths, links, odd, binding.multipliers)


def _lift(reduced: Floats, expansion: Floats) -> float:
    """The least t with reduced + t·LᵀL ⪰ 0. A margin for the checker's rounding makes its allowance 0."""
    least = eigh(reduced, expansion.T @ expansion, eigvals_only=True, subset_by_index=(0, 0))[0]
    return max(-least, 0.0) + 4 * len(reduced) ** 2 * EPSILON * np.abs(reduced).max()


def _same_scopes(holder: Layout, family: Layout) -> Ints:
    """For each set of the family, the first factor of the holder with that scope."""
    both = scopes.joined(holder, family)
    homes = merge_scopes(both.cardinalities, both.arities, both.scope_variables)[1]
    _, firsts, places = np.unique(homes, return_index=True, return_inverse=True)
    return firsts[places[holder.factor_count :]]
