"""Solving a program: penalties are capped, cycle inequalities added, costs scaled and stalls retried."""

from __future__ import annotations

import math
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from messagepassing import Budget
from messagepassing.cycles import Cycles
from messagepassing.cycles.inequalities import CutPool
from messagepassing.penalties import SLACK_RATIO, thresholds
from polytope.programs.cutting import cutting_planes, simplex_cycles
from polytope.programs.solutions import Named, ProgramSolution, Termination

if TYPE_CHECKING:
    from polytope.programs.program import Program

LARGEST_COST = 1e3  # solvers' tolerances are absolute, so linear costs are scaled to this
LINEAR_VIOLATION, CONIC_VIOLATION = 1e-8, 1e-6  # the least that is worth another round
UNUSED_BELIEF = 1e-8
LEAST_CAPPING = 10  # a cap must shrink the costs by this factor to be worth the risk of a second solve
SEARCHING_SHARE = 0.7  # of the time, for finding the inequalities on highspy
BYTES_PER_PAIR_OF_PLACES = 80  # Clarabel factors a dense block, with a row for each place of the matrix
HIGHS: dict[str, Any] = {"solver": cp.HIGHS, "primal_feasibility_tolerance": 1e-9}
CLARABEL: dict[str, Any] = {
    "solver": cp.CLARABEL,
    "max_threads": 1,
    "accept_unknown": True,
    **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11),
    **dict.fromkeys(("reduced_tol_gap_abs", "reduced_tol_gap_rel", "reduced_tol_feas"), 1e-8),
}
# Clarabel can stall near the boundary, and shorter steps keep it central.
CLARABEL_ATTEMPTS = [{**CLARABEL, "max_step_fraction": fraction} for fraction in (0.9, 0.7, 0.5)]
TERMINATIONS = {
    "Solved": Termination.OPTIMAL,
    "AlmostSolved": Termination.OPTIMAL,  # to the reduced tolerances
    "InsufficientProgress": Termination.INACCURATE,
    "PrimalInfeasible": Termination.INFEASIBLE,
    "AlmostPrimalInfeasible": Termination.INFEASIBLE,
    "MaxIterations": Termination.INACCURATE,
    "MaxTime": Termination.UNFINISHED,
    "kOptimal": Termination.OPTIMAL,
    "kInfeasible": Termination.INFEASIBLE,
    "kTimeLimit": Termination.UNFINISHED,
}


def solve(program: Program, budget: Budget, cycles: Cycles | None) -> ProgramSolution:
    """Capping the costs relaxes a program, so an optimum that avoids the capped entries is its own."""
    slack = -program.costs
    for threshold in thresholds(slack):
        largest_kept = float(slack.max(initial=1, where=slack < threshold))
        cap = min(threshold, SLACK_RATIO * largest_kept)
        if slack.max() < LEAST_CAPPING * cap:
            break
        capped = slack > cap
        solution = _with_all_cycles(replace(program, costs=program.costs.clip(-cap)), budget, cycles)
        if solution.beliefs is None:
            return solution
        if (solution.beliefs[capped] <= UNUSED_BELIEF).all():
            return replace(solution, beliefs=np.where(capped, 0.0, solution.beliefs))
    return _with_all_cycles(program, budget, cycles)


def _with_all_cycles(program: Program, budget: Budget, cycles: Cycles | None) -> ProgramSolution:
    if not program.all_cycles:
        return _as_stated(program, budget)
    projection = program.projection
    projection.require_room(budget)
    program = replace(program, all_cycles=False)
    if cycles is None and program.is_linear and projection.link_count:
        costs = program.costs / _linear_scale(program)
        cycles = simplex_cycles(program.consistency, costs, program.support, budget.fraction(SEARCHING_SHARE))

    def solve_with(cuts: CutPool) -> ProgramSolution:
        if not len(cuts):
            return _as_stated(program, budget)
        rows, least = projection.rows(cuts.cycles)
        stated = program.stated | {"cycles": rows @ program.beliefs >= least}
        solution = _as_stated(replace(program, stated=stated), budget)
        if solution.duals:
            cuts = cuts.priced(np.maximum(solution.duals["cycles"], 0))
        return replace(solution, cuts=cuts)

    violation = LINEAR_VIOLATION if program.is_linear else CONIC_VIOLATION
    first_cuts = CutPool().plus(cycles or Cycles.joined())
    return cutting_planes(solve_with, projection, first_cuts, violation, budget)


def _linear_scale(program: Program) -> float:
    return float(-program.costs.min(initial=0)) / LARGEST_COST or 1.0


def _as_stated(program: Program, budget: Budget) -> ProgramSolution:
    """Try each set of options until one finishes, and fall back on a point that one of them reached."""
    if program.moments is not None:
        budget.require_memory(BYTES_PER_PAIR_OF_PLACES * (program.moments.size / 2) ** 2)
    scale, attempts = _linear_scale(program), [HIGHS]
    if not program.is_linear:
        scale, attempts = max(1.0, scale), CLARABEL_ATTEMPTS
    problem = cp.Problem(cp.Maximize(program.objective / scale), list(program.constraints))
    solution = ProgramSolution(Termination.FAILED)
    for options in attempts:
        status = _run(problem, options, budget)
        if status is Termination.INFEASIBLE:
            return ProgramSolution(status, -math.inf)
        if status in (Termination.OPTIMAL, Termination.INACCURATE):
            # cvxpy's own value is −inf once rounding makes a belief negative, so take the solver's.
            value = scale * float(problem.solution.opt_val)
            beliefs = np.maximum(program.beliefs.value, 0)
            duals = [scale * np.asarray(each.dual_value) for each in program.constraints]
            moments = None if program.moments is None else program.moments.value
            solution = ProgramSolution(status, value, beliefs, Named(duals, program.stated), moments=moments)
        if status in (Termination.OPTIMAL, Termination.UNFINISHED):
            return replace(solution, status=status)
    return solution


def _run(problem: cp.Problem, options: dict[str, Any], budget: Budget) -> Termination:
    """`problem.solve` in its three steps, since cvxpy gives one status to solved and to stalled."""
    options = dict(options)
    data, chain, inverse = problem.get_problem_data(options.pop("solver"), solver_opts=options)
    if budget.spent:
        return Termination.UNFINISHED
    raw = chain.solve_via_data(problem, data, solver_opts={**options, "time_limit": budget.seconds_left})
    name = raw["model_status"] if isinstance(raw, dict) else str(raw.status)
    status = TERMINATIONS.get(name, Termination.FAILED)
    if status in (Termination.OPTIMAL, Termination.INACCURATE):
        with warnings.catch_warnings(action="ignore"):
            problem.unpack_results(raw, chain, inverse)
    return status
