"""`sdp`, `sdp-cycle` and `log-det`: by cvxpy while the moment matrix is small, and otherwise by ADMM."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.arrays import Bools
from messagepassing.moments.admm import BYTES_PER_PLACE, MomentAdmm
from messagepassing.moments.indices import MomentIndices
from messagepassing.moments.points import MomentPoint, gaussian_entropy, paired_regions
from messagepassing.penalties import HARMFUL
from messagepassing.regions import RegionGraph
from messagepassing.tables import slacks
from polytope import programs
from polytope.programs import ProgramSolution, Termination
from polytope.programs.bounds import bound_from_moments, moment_duals
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.maxima import least_score
from polytope.proof.rules.moments import MomentRelaxation, moment_upper
from polytope.provers import tuning
from polytope.provers.relaxations.moment_points import (
    assignment_bound,
    likeliest_point,
    mixed_bound,
    uniform_point,
)
from polytope.provers.relaxations.outcomes import NOT_SOLVED, Request, SolvedProgram


def term(request: Request, *_: object) -> MomentRelaxation:
    return MomentRelaxation(request.name)


def semidefinite(request: Request, problem: Problem, budget: Budget) -> SolvedProgram:
    name, indices = request.name, MomentIndices(problem.layout)
    budget.require(BYTES_PER_PLACE * indices.order**2)
    regions = paired_regions(problem.graph, indices)
    solving = budget.fraction(tuning.MOMENT_SOLVING_SHARE)
    solution = _by_cvxpy(name, problem.graph, indices, solving.fraction(1 / 2))
    if solution.status is Termination.OPTIMAL:
        bound = bound_from_moments(problem, regions, moment_duals(indices, solution, name == "log-det"))
    else:  # this also finds the duals that prove a program infeasible
        solution, bound = by_admm(name, problem, regions, indices, solving)
    return SolvedProgram(solution, bound, regions, partial(_optimum, name, problem, regions, solution, bound))


def _by_cvxpy(
    name: str, graph: FactorGraph, indices: MomentIndices, budget: Budget, centring: bool = False
) -> ProgramSolution:
    """With no objective, an interior-point method ends in the middle of the feasible set."""
    small = len(indices.minimal) <= tuning.MOST_CONIC_ORDER
    if not small or indices.layout.entry_count > tuning.MOST_CONIC_ENTRIES:
        return NOT_SOLVED
    with suppress(OverBudget):
        if name == "log-det" and not centring:
            return programs.log_det_program(graph, budget=budget).solve(budget)
        return programs.sdp_program(graph, cycles=name == "sdp-cycle", budget=budget).solve(budget)
    return NOT_SOLVED


def by_admm(
    name: str, problem: Problem, regions: RegionGraph, indices: MomentIndices, budget: Budget
) -> tuple[ProgramSolution, Bound]:
    """The last point, and the best bound. Bounds are checked ever more rarely, as each costs many steps."""
    admm = MomentAdmm(regions, indices, budget, cycles=name == "sdp-cycle", log_det=name == "log-det")
    best, checked_at = bound_from_moments(problem, regions, admm.duals), 0
    running, balanced = True, budget.fraction(tuning.MOMENT_BALANCED_SHARE)
    while running and best.upper >= least_score(problem):
        if balanced.spent:
            admm.violation_weight = tuning.MOMENT_LAST_VIOLATION_WEIGHT
        running = admm.advance(budget) and not admm.finished
        if running and admm.iterations < tuning.MOMENT_CHECK_GROWTH * checked_at:
            continue
        checked_at = admm.iterations
        best = min(best, bound_from_moments(problem, regions, admm.duals), key=lambda bound: bound.upper)
        vertex = likeliest_point(indices, admm.point)
        gap = best.upper - _objective(name, regions, indices, vertex)
        if gap <= tuning.MOMENT_CLOSED * (1 + abs(best.upper)) and best.upper > -math.inf:
            return _solution(Termination.OPTIMAL, name, regions, indices, vertex, admm), best
    if best.upper < least_score(problem):
        return ProgramSolution(Termination.INFEASIBLE, -math.inf), best
    if not admm.iterations:
        return NOT_SOLVED, best
    status = Termination.OPTIMAL if admm.finished else Termination.UNFINISHED
    return _solution(status, name, regions, indices, admm.point, admm), best


def _solution(
    status: Termination,
    name: str,
    regions: RegionGraph,
    indices: MomentIndices,
    point: MomentPoint,
    admm: MomentAdmm,
) -> ProgramSolution:
    value = _objective(name, regions, indices, point)
    return ProgramSolution(status, value, point.beliefs.clip(0), cuts=admm.duals.cuts, moments=point.matrix)


def _objective(name: str, regions: RegionGraph, indices: MomentIndices, point: MomentPoint) -> float:
    """An estimate. A solver's noise in a penalty does not count."""
    noise = np.where(_are_penalties(regions), tuning.MOMENT_UNUSED, 0.0)
    used = point.beliefs > noise
    energy = regions.graph.constant + float(regions.theta[used] @ point.beliefs[used])
    return energy + gaussian_entropy(indices, point.matrix) if name == "log-det" else energy


def _are_penalties(regions: RegionGraph) -> Bools:
    return slacks(regions.layout, regions.theta) >= HARMFUL


def _optimum(
    name: str, problem: Problem, regions: RegionGraph, solution: ProgramSolution, bound: Bound, budget: Budget
) -> Iterator[Bound]:
    yield moment_upper(problem, bound)
    if solution.beliefs is None or solution.moments is None:
        return
    indices, found = MomentIndices(problem.layout), MomentPoint(solution.beliefs, solution.moments)
    yield from assignment_bound(problem, indices, likeliest_point(indices, found))

    # However little of a penalty a point paid, it would be far from the optimum.
    avoided = _are_penalties(regions) & (found.beliefs <= tuning.MOMENT_UNUSED)
    zeros = avoided | (regions.theta == -np.inf)
    centre = _centre(name, indices, zeros, budget) if zeros.any() else uniform_point(indices)
    if centre is not None:
        yield from mixed_bound(problem, indices, found, centre, budget)


def _centre(name: str, indices: MomentIndices, zeros: Bools, budget: Budget) -> MomentPoint | None:
    """A point at which every belief and every eigenvalue that can be positive is."""
    graph = FactorGraph(indices.layout, np.where(zeros, -np.inf, 0.0))
    solution = _by_cvxpy(name, graph, indices, budget.fraction(1 / 4), centring=True)
    if solution.beliefs is not None and solution.moments is not None:
        return MomentPoint(solution.beliefs, solution.moments)
    centring = budget.fraction(2 / 3)
    admm = MomentAdmm(
        paired_regions(graph, indices), indices, budget, cycles=name == "sdp-cycle", centring=True
    )
    while admm.advance(centring) and admm.residual > tuning.MOMENT_CENTRED:
        pass
    return admm.point if admm.iterations else None
