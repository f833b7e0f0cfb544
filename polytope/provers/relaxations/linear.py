"""The linear relaxations of MAP: local, cycle, Sherali-Adams and marginal."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget, Settings
from messagepassing.maxproduct import decode, local_search
from messagepassing.maxproduct.methods import primal_dual
from messagepassing.regions import RegionGraph, region_graph
from messagepassing.regions.constructions import on_tables
from messagepassing.scopes import joined
from polytope.programs import Program, ProgramSolution, Termination
from polytope.programs.bounds import UNTIL_STABLE, bound_from_duals
from polytope.programs.first_order import FirstOrderSolver
from polytope.programs.forests import with_multipliers
from polytope.programs.room import fits_cvxpy, suits_simplex
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.rules.entropy import sum_all
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.maxima import factorwise, least_score, refute
from polytope.proof.rules.optima import optimum_from_dual
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.relaxed import NamedPolytope, Polyhedral
from polytope.proof.rules.sherali_adams import SheraliAdams
from polytope.proof.rules.shifts import add_factors, propagate, shift
from polytope.provers import partition, tuning
from polytope.provers.relaxations.outcomes import NOT_SOLVED, Request, SolvedProgram
from polytope.provers.relaxations.pacing import has_time_for, require_time_for, solving_budget
from polytope.provers.relaxations.rounding import point_bound

LEAST_PASSES = tuning.RELAX_LINEAR_SETUP_PASSES + tuning.RELAX_LINEAR_CHECK_PASSES


def term(request: Request, *_: object) -> Polyhedral:
    if request.name == "sherali-adams":
        return SheraliAdams(request.name, request.level, request.connected)
    return NamedPolytope(request.name)


def linear(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    stated = term(request)
    if stated.is_exact(root):
        return _marginal(root, budget)
    polytope = stated.polytope(root.under(budget))
    require_time_for(LEAST_PASSES, polytope.layout, budget)
    problem = on_polytope(root, polytope)
    regions = on_tables(problem.graph, polytope.parents, polytope.children)
    solving = solving_budget(tuning.RELAX_LINEAR_CHECK_PASSES, polytope.layout, budget)
    solution = maximise(regions, polytope.cycles, solving)
    shifted = reparameterised(problem, regions, solution)
    bound = factorwise(shifted)

    def prove(budget: Budget) -> Iterator[Bound]:
        yield optimum_from_dual(root, bound)
        if solution.status is Termination.INFEASIBLE:
            yield from refutation(root, polytope, budget)
            return
        if not solution.finished:  # first, since the search for a point may then run out of time
            yield _assignment_bound(root, shifted, budget)
        if solution.beliefs is not None:
            points = list(point_bound(root, polytope, solution.beliefs, solution.cycles, budget))
            yield from points
            if solution.finished and not points:
                yield _assignment_bound(root, shifted, budget)

    return SolvedProgram(
        solution, bound, on_tables(root.graph, polytope.parents, polytope.children, problem.layout), prove
    )


def maximise(regions: RegionGraph, cycles: bool, budget: Budget) -> ProgramSolution:
    """The linear program, by cvxpy and by PDHG until one finishes. The one that suits its size goes first."""
    if not fits_cvxpy(regions, cycles, budget):
        return _by_pdhg(regions, cycles, budget)
    first, second = (_by_cvxpy, _by_pdhg) if suits_simplex(regions, cycles) else (_by_pdhg, _by_cvxpy)
    solution = first(regions, cycles, budget.fraction(tuning.RELAX_FIRST_SOLVER_SHARE))
    if solution.finished or budget.spent:
        return solution
    other = second(regions, cycles, budget)
    known = [each for each in (solution, other) if each.value is not None]
    return other if other.finished else min(known, key=lambda each: each.value or 0.0, default=other)


def _by_cvxpy(regions: RegionGraph, cycles: bool, budget: Budget) -> ProgramSolution:
    try:
        return replace(Program.over(regions, budget), all_cycles=cycles).solve(budget)
    except OverBudget:
        if not budget.spent:
            raise
        return NOT_SOLVED


def _by_pdhg(regions: RegionGraph, cycles: bool, budget: Budget) -> ProgramSolution:
    if budget.spent:
        return NOT_SOLVED
    graph = FactorGraph(regions.layout, regions.theta, regions.graph.constant)
    solver = FirstOrderSolver(graph, regions.consistency, cycles, budget)
    if budget.spent:  # on millions of entries, starting and then checking the duals take seconds more
        return NOT_SOLVED
    if not all(map(np.array_equal, regions.graph.arcs, (regions.parents, regions.children))):
        return solver.solve(budget)

    # On the local polytope, TRW-S gives a good start, and often an assignment that is optimal.
    start = primal_dual(regions.graph, Settings(budget=budget.fraction(1 / 2)))
    assert start.assignment is not None
    attained = regions.graph.score(start.assignment)
    solution = solver.solve(budget, start.messages, attained)
    optimum = solution.value if solution.finished else None
    if optimum is not None and math.isclose(optimum, attained, rel_tol=1e-8):
        beliefs = np.bincount(regions.layout.selected_entries(start.assignment), minlength=len(graph.theta))
        return replace(solution, beliefs=beliefs.astype(float))
    return solution


def on_polytope(root: Problem, polytope: Polytope) -> Problem:
    """The problem with a factor for each table of the polytope, and its zeros spread along the arcs."""
    added = polytope.layout.only(np.arange(root.layout.factor_count, polytope.layout.factor_count))
    problem = add_factors(root, added.arities, added.scope_variables) if added.factor_count else root
    return propagate(problem, UNTIL_STABLE, polytope.parents, polytope.children)


def reparameterised(problem: Problem, regions: RegionGraph, solution: ProgramSolution) -> Problem:
    """With the solution's multipliers and messages applied. The regions are the problem's factors."""
    if not solution.duals:
        return problem
    messages = regions.consistency.shift(solution.duals["consistency"])
    return shift(with_multipliers(problem, solution.cuts), *messages)


def refutation(root: Problem, polytope: Polytope, budget: Budget) -> Iterator[Bound]:
    """A proof that no point avoids the zeros: the duals of the least belief on them, scaled up (Farkas)."""
    problem = on_polytope(root, polytope)
    if (bound := factorwise(problem)).upper == -math.inf:
        yield optimum_from_dual(root, bound)
        return
    graph = FactorGraph(problem.layout, np.where(problem.graph.theta > -np.inf, 0.0, -1.0))
    regions = on_tables(graph, polytope.parents, polytope.children)
    solution = maximise(regions, polytope.cycles, budget)
    if solution.value is not None and solution.value < 0:
        scale = 2 * (1 + bound.upper - least_score(root)) / -solution.value
        cuts = solution.cuts.priced(scale * solution.multipliers)
        messages = regions.consistency.shift(scale * solution.duals["consistency"])
        with suppress(Rejected):
            shifted = shift(with_multipliers(problem, cuts), *messages)
            refuted = refute(root, factorwise(shifted))
            yield from (refuted, optimum_from_dual(root, refuted))


def exact_refutation(root: Problem, budget: Budget) -> Bound | None:
    """Where a relaxation has no point, no assignment is possible, and elimination may find that Z = 0."""
    return partition.exact_sum(sum_all(propagate(root, UNTIL_STABLE)), budget=budget)


def _marginal(root: Problem, budget: Budget) -> SolvedProgram:
    """Consistency on a junction tree. Its optimum is V, so any bound and any assignment will do."""
    require_time_for(LEAST_PASSES, root.layout, budget)
    problem = propagate(root, UNTIL_STABLE)
    regions = region_graph(problem.graph, "junction-tree", budget)
    require_time_for(LEAST_PASSES, regions.layout, budget)
    solving = solving_budget(tuning.RELAX_LINEAR_CHECK_PASSES, regions.layout, budget)
    solution = maximise(regions, False, solving)
    bound = factorwise(problem)
    if solution.duals:
        bound = bound_from_duals(problem, regions, solution.duals["consistency"], solution.cuts)

    def prove(budget: Budget) -> Iterator[Bound]:
        yield optimum_from_dual(root, bound)
        if solution.status is Termination.INFEASIBLE and (refuted := exact_refutation(root, budget)):
            yield from (refuted, optimum_from_dual(root, refuted))
        if solution.beliefs is None:
            return
        beliefs = regions.factor_beliefs(solution.beliefs)[: root.layout.state_count]
        states = root.layout.best_states(beliefs)
        yield factorwise(fix(root, states))
        if beliefs[root.layout.state_offsets[:-1] + states].min(initial=1) < 1 - tuning.ROUNDING_NOISE:
            with np.errstate(divide="ignore"):  # every assignment within an optimum's support is optimal
                logs = np.append(np.zeros(root.layout.entry_count), np.log(solution.beliefs))
            support = FactorGraph(joined(root.layout, regions.layout), logs)
            yield factorwise(fix(root, decode(support, budget)))

    return SolvedProgram(solution, bound, regions, prove)


def _assignment_bound(root: Problem, shifted: Problem, budget: Budget) -> Bound:
    """An assignment is a point of every relaxation."""
    if not has_time_for(tuning.RELAX_DECODING_PASSES, root.layout, budget):
        return factorwise(fix(root, root.layout.best_states(shifted.graph.unary)))
    return factorwise(fix(root, local_search(root.graph, decode(shifted.graph, budget), budget)))
