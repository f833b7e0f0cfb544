"""A cvxpy program over the beliefs of a region graph, to read, extend and solve."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np

from messagepassing.arrays import Bools, Floats
from messagepassing.budget import Budget
from messagepassing.consistency import Consistency, ones_at
from messagepassing.cycles import Cycles, ProjectionGraph, violated_cycles
from messagepassing.errors import InputError
from messagepassing.penalties import GAP, ordinary_sizes
from messagepassing.regions.structure import RegionGraph
from messagepassing.tables import maxima
from polytope.programs.cutting import binding_cycles
from polytope.programs.room import require_room
from polytope.programs.solutions import ProgramSolution, Termination

LARGEST_COST = 1e3  # solvers' tolerances are absolute, so linear costs are scaled to this
LINEAR_VIOLATION, CONIC_VIOLATION = 1e-8, 1e-6  # the least that is worth another round
UNUSED_BELIEF = 1e-8
LEAST_FALL = 1e-8  # relative
SEARCHING_SHARE = 0.7  # of the time, for finding the inequalities on highspy
HIGHS: dict[str, Any] = {"solver": cp.HIGHS, "primal_feasibility_tolerance": 1e-9}
CLARABEL: dict[str, Any] = {
    "solver": cp.CLARABEL,
    "max_threads": 1,
    "accept_unknown": True,
    **dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11),
    **dict.fromkeys(("reduced_tol_gap_abs", "reduced_tol_gap_rel", "reduced_tol_feas"), 1e-8),
}
STEP_FRACTIONS = (0.9, 0.7, 0.5)  # Clarabel can stall near the boundary; shorter steps keep it central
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


@dataclass(frozen=True, eq=False)
class Program:
    """Maximise `objective` subject to `constraints`, of which the first is consistency.

    `beliefs` has an item for each entry of `regions.layout`. Only those in `support` are variables, and
    the rest are the constant 0. With `all_cycles`, `solve` also imposes every cycle inequality.
    """

    regions: RegionGraph
    consistency: Consistency
    support: Bools
    costs: Floats  # θ less each table's maximum, and 0 off the support
    beliefs: cp.Expression
    other_terms: cp.Expression | float  # of the objective, beside the costs
    constraints: tuple[cp.Constraint, ...]
    all_cycles: bool = False

    @staticmethod
    def over(regions: RegionGraph, budget: Budget | None = None) -> Program:
        """The linear program: maximise ⟨θ, b⟩ over beliefs that agree along each arc."""
        require_room(regions, budget or Budget())
        layout, theta = regions.layout, regions.theta
        consistency = Consistency.of_regions(regions)
        support = consistency.support(theta > -np.inf)
        entries = np.flatnonzero(support)
        free = cp.Variable(max(len(entries), 1), name="beliefs", nonneg=True)
        beliefs = ones_at(entries, np.arange(len(entries)), (len(support), free.size)) @ free

        # Each table sums to 1, so its largest cost moves into the constant.
        tops = maxima(layout, np.where(support, theta, -np.inf))
        costs = np.subtract(theta, tops[layout.entry_factors], out=np.zeros(len(theta)), where=support)
        constant = math.fsum([*tops, regions.graph.constant])
        other_terms = constant if constant > -math.inf else 0.0
        consistent = consistency.matrix @ beliefs == consistency.right_side
        return Program(regions, consistency, support, costs, beliefs, other_terms, (consistent,))

    @property
    def objective(self) -> cp.Expression:
        return self.costs @ self.beliefs + self.other_terms

    @property
    def problem(self) -> cp.Problem:
        """The program as cvxpy states it, with only the cycle inequalities that `with_cycles` added."""
        return cp.Problem(cp.Maximize(self.objective), list(self.constraints))

    @property
    def projection(self) -> ProjectionGraph:
        """The graph on which the cycle inequalities live."""
        if self.regions.layout is not self.regions.graph.layout:
            raise InputError("cycle inequalities need a program whose regions are the model's own factors")
        return ProjectionGraph(self.regions.layout)

    def marginal(self, *variables: int) -> cp.Expression:
        """The belief over variables that share a region, with an axis for each."""
        layout = self.regions.layout
        held = np.bincount(layout.slot_factors, np.isin(layout.scope_variables, variables))
        holders = np.flatnonzero(held == len(variables))
        if not (variables and len(holders)):
            raise InputError(f"no region of the program holds the variables {variables}")
        region = holders[np.argmin(layout.sizes[holders])][None]
        wider = layout.extended(np.array([len(variables)]), np.array(variables))
        rows = wider.projection(region, np.array([layout.factor_count]))
        sums = ones_at(rows, layout.entries_of(region), (wider.sizes[-1], layout.entry_count))
        return cp.reshape(sums @ self.beliefs, tuple(layout.cardinalities[list(variables)]), order="C")

    def plus(self, term: cp.Expression) -> Program:
        """With a concave term added to the objective."""
        return replace(self, other_terms=term + self.other_terms)

    def subject_to(self, *constraints: cp.Constraint) -> Program:
        return replace(self, constraints=(*self.constraints, *constraints))

    def with_cycles(self, cycles: Cycles) -> Program:
        """With these inequalities as one more constraint, if there are any."""
        if not len(cycles):
            return self
        rows, least = self.projection.rows(cycles)
        return self.subject_to(rows @ self.beliefs >= least)

    def solve(self, budget: Budget | None = None, cycles: Cycles | None = None) -> ProgramSolution:
        """Solve with HiGHS if the program is linear, and otherwise with Clarabel.

        With `all_cycles` it starts from `cycles`, and adds violated inequalities until there are none.
        Penalties are first cut down. That relaxes the program, so an optimum that avoids them is its own.
        """
        budget = budget or Budget()
        for floor in -GAP * ordinary_sizes(self.costs)[:-1]:
            solution = replace(self, costs=self.costs.clip(floor))._solve_with_cycles(budget, cycles)
            if solution.beliefs is None:
                return solution
            if solution.beliefs[self.costs < floor].max() <= UNUSED_BELIEF:
                return replace(solution, beliefs=np.where(self.costs < floor, 0.0, solution.beliefs))
        return self._solve_with_cycles(budget, cycles)

    def _solve_with_cycles(self, budget: Budget, cycles: Cycles | None) -> ProgramSolution:
        if not self.all_cycles:
            return self._solve_as_stated(budget)
        projection, best = self.projection, ProgramSolution(Termination.UNFINISHED, rounds=0)
        projection.require_room(budget)
        linear = self.problem.is_lp()
        if cycles is None and linear and projection.link_count:
            searching = budget.fraction(SEARCHING_SHARE)
            cycles = binding_cycles(
                self.consistency, self.costs / self._linear_scale, self.support, searching
            )
        cycles = cycles or Cycles.joined()
        tolerance = LINEAR_VIOLATION if linear else CONIC_VIOLATION
        while not budget.spent:
            solution = self.with_cycles(cycles)._solve_as_stated(budget)
            if solution.beliefs is None:
                known = solution if solution.status is Termination.INFEASIBLE else best
                return replace(known, status=solution.status)
            multipliers = np.maximum(solution.duals[-1], 0) if len(cycles) else np.zeros(0)
            settled = not linear and _hardly_fell(best.value, solution.value)
            best = replace(solution, cycles=cycles, multipliers=multipliers, rounds=best.rounds + 1)
            cut = projection.cut_probabilities(solution.beliefs)
            found = violated_cycles(projection.network, cut, tolerance, budget=budget).without(cycles)
            if settled or not (len(found) or budget.spent):
                return best
            cycles = Cycles.joined(cycles, found)
        return replace(best, status=Termination.UNFINISHED)

    @property
    def _linear_scale(self) -> float:
        return float(-self.costs.min(initial=0)) / LARGEST_COST or 1.0

    def _solve_as_stated(self, budget: Budget) -> ProgramSolution:
        constant = self.regions.graph.constant
        possible = np.logical_or.reduceat(self.support, self.regions.layout.table_offsets[:-1])
        if constant == -math.inf or not possible.all():
            return ProgramSolution(Termination.INFEASIBLE, -math.inf)
        if not len(self.support):
            return ProgramSolution(Termination.OPTIMAL, constant, np.zeros(0), (np.zeros(0),))
        if self.problem.is_lp():
            return self._attempt(self._linear_scale, [HIGHS], budget)
        attempts = [{**CLARABEL, "max_step_fraction": fraction} for fraction in STEP_FRACTIONS]
        return self._attempt(max(1.0, self._linear_scale), attempts, budget)

    def _attempt(self, scale: float, attempts: Iterable[dict[str, Any]], budget: Budget) -> ProgramSolution:
        """Try each set of options until one finishes, and fall back on a point that one of them reached."""
        problem = cp.Problem(cp.Maximize(self.objective / scale), list(self.constraints))
        solution = ProgramSolution(Termination.FAILED)
        for options in attempts:
            status = _run(problem, options, budget)
            if status is Termination.INFEASIBLE:
                return ProgramSolution(status, -math.inf)
            if status in (Termination.OPTIMAL, Termination.INACCURATE):
                # cvxpy's own value is −inf once rounding makes a belief negative, so take the solver's.
                value = scale * float(problem.solution.opt_val)
                beliefs = np.maximum(self.beliefs.value, 0)
                duals = tuple(scale * np.asarray(each.dual_value) for each in self.constraints)
                solution = ProgramSolution(status, value, beliefs, duals)
            if status in (Termination.OPTIMAL, Termination.UNFINISHED):
                return replace(solution, status=status)
        return solution


def _hardly_fell(before: float | None, after: float | None) -> bool:
    """With a strictly concave objective, this means that the last inequalities were all but met."""
    return before is not None and after is not None and before - after <= LEAST_FALL * (1 + abs(after))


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
