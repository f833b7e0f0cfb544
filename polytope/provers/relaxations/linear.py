"""The linear relaxations of MAP."""

import numpy as np

from messagepassing import Budget, Settings
from messagepassing.arrays import Ints
from messagepassing.maxproduct.methods import primal_dual
from messagepassing.regions import RegionGraph
from messagepassing.tables import finite, slacks
from polytope import programs
from polytope.programs import Termination
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import add_factors, propagate, shift
from polytope.provers import tuning
from polytope.provers.relaxations.outcomes import UNTIL_STABLE, Request, SolvedProgram
from polytope.provers.tree_reweighting import with_multipliers


def linear(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    problem = propagate(root, UNTIL_STABLE)
    program = getattr(programs, f"{request.name}_program")(problem.graph, budget=budget)
    regions = program.regions
    solution = program.solve(budget.fraction(tuning.RELAX_SOLVING_SHARE))
    if solution.status is Termination.INFEASIBLE:
        return SolvedProgram(solution, None, regions)
    if solution.beliefs is None:
        # Message passing gives duals of the local relaxation, and so a bound, in the time that is left.
        settings = Settings(budget=budget.fraction(1 / 2))
        messages = primal_dual(problem.graph, settings).messages
        assert messages is not None
        return SolvedProgram(solution, factorwise(shift(problem, *problem.graph.arcs, messages)), regions)
    problem, factors = _onto(regions, with_multipliers(problem, solution.cuts))
    parents, children, messages = program.consistency.shift(solution.duals["consistency"])
    return SolvedProgram(
        solution, factorwise(shift(problem, factors[parents], factors[children], messages)), regions
    )


def _onto(regions: RegionGraph, problem: Problem) -> tuple[Problem, Ints]:
    """The problem with its tables moved into regions and its zeros spread, and the factor of each region."""
    layout, count = regions.layout, problem.layout.factor_count
    if layout is problem.layout:
        return problem, np.arange(count)
    wide = layout.arities > 1
    theta = problem.graph.theta
    moved = finite(theta) - tuning.RELAX_UNMOVED_SHARE * finite(-slacks(problem.layout, theta))
    added = layout.only(np.flatnonzero(wide))
    factors = np.where(wide, count + np.cumsum(wide) - 1, layout.scope_variables[layout.scope_offsets[:-1]])
    homes, own = factors[regions.homes], np.arange(count)
    problem = shift(add_factors(problem, added.arities, added.scope_variables), homes, own, -moved)
    arcs = np.append(homes, factors[regions.parents]), np.append(own, factors[regions.children])
    return propagate(problem, UNTIL_STABLE, *arcs), factors
