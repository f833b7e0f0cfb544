"""The free energies, which stand for ln Z."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from messagepassing import Budget, FactorGraph, Layout, OverBudget, Settings
from messagepassing.arrays import Floats, offsets_of
from messagepassing.cycles import Cycles
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.inference import Stop
from messagepassing.regions import RegionGraph, bethe, faults, greedy_cover, region_graph
from messagepassing.regions.constructions import on_tables
from messagepassing.sumproduct.gbp import double_loop
from messagepassing.sumproduct.trw import TrwDual
from messagepassing.tables import normalised
from polytope import programs
from polytope.programs import ProgramSolution, Termination
from polytope.programs.bounds import UNTIL_STABLE
from polytope.programs.concavity import EntropySplit
from polytope.programs.forests import mixture_bound
from polytope.programs.room import fits_cvxpy, suits_cvxpy
from polytope.programs.solutions import SMALLEST_BELIEF
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.optima import LEAST_WEIGHT, optimum_from_dual, optimum_from_tangent, tangent
from polytope.proof.rules.relaxed import RegionEnergy, Reweighted
from polytope.proof.rules.shifts import propagate
from polytope.proof.verdict import tolerance
from polytope.provers import partition, tuning
from polytope.provers.relaxations.linear import LEAST_PASSES, maximise, refutation
from polytope.provers.relaxations.outcomes import NOT_SOLVED, Request, SolvedProgram
from polytope.provers.relaxations.pacing import require_time_for, solving_budget
from polytope.provers.relaxations.rounding import point_bound
from polytope.provers.tree_reweighting import forest_value


def forests_term(request: Request, problem: Problem, budget: Budget) -> Reweighted:
    require_time_for(tuning.RELAX_TRW_SETUP_PASSES + tuning.RELAX_TRW_CHECK_PASSES, problem.layout, budget)
    members = greedy_cover(problem.graph).members
    return Reweighted(request.name, len(members), members.ravel())


def reweighted(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    """Descend on the dual. A small program is then solved from its inequalities, and its duals polished."""
    problem, cycles = propagate(root, UNTIL_STABLE), request.name == "trw-cycle"
    solving = solving_budget(tuning.RELAX_TRW_CHECK_PASSES, problem.layout, budget)
    forests = greedy_cover(problem.graph)
    regions, bound = bethe(problem.graph, forests.appearance), factorwise(problem)
    budget.require(
        tuning.TRW_BYTES_PER_TERM * problem.layout.sizes[problem.layout.slot_factors].sum(dtype=float)
    )
    if bound.upper == -math.inf:
        solution = ProgramSolution(Termination.INFEASIBLE, -math.inf)
    elif not len(regions.parents):
        beliefs = np.exp(normalised(problem.layout, problem.graph.theta))
        solution = ProgramSolution(Termination.OPTIMAL, programs.free_energy(regions, beliefs), beliefs)
    else:
        dual = TrwDual(problem.graph, problem.maximised, forests)
        if cycles:
            dual.projection.require_room(budget)
        if suits_cvxpy(regions, cycles) and fits_cvxpy(regions, cycles, budget):
            solution = _by_cones(dual, regions, cycles, solving)
        else:
            solution = _by_descent(dual, cycles, solving)
        if solution.status is not Termination.INFEASIBLE:
            bound = mixture_bound(problem, dual, forest_value)

    def prove(budget: Budget) -> Iterator[Bound]:
        polytope = Polytope.local(root, cycles)
        yield optimum_from_dual(root, bound)
        if solution.status is Termination.INFEASIBLE:
            yield from refutation(root, polytope, budget)
        elif solution.beliefs is not None:
            yield from point_bound(root, polytope, solution.beliefs, solution.cycles, budget)

    return SolvedProgram(solution, bound, regions, prove)


def _by_cones(dual: TrwDual, regions: RegionGraph, cycles: bool, budget: Budget) -> ProgramSolution:
    head_start = budget.fraction(tuning.RELAX_HEAD_START_SHARE)
    solving = budget.fraction(tuning.RELAX_SOLVING_SHARE)
    if cycles:
        _gather_cycles(dual, head_start)
    dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, head_start)
    try:
        split = programs.split_entropy(regions, solving)
        program = replace(programs.free_energy_program(regions, split, budget=solving), all_cycles=cycles)
        solution = program.solve(solving, dual.cuts.cycles)
    except OverBudget:
        if not solving.spent:
            raise
        solution = NOT_SOLVED
    if not solution.finished:
        return _by_descent(dual, cycles, budget)
    if solution.beliefs is not None:
        dual.cuts = solution.cuts
        dual.messages = _messages(program, split.conditional, solution.beliefs, solution.duals["consistency"])
        dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, budget)
    return solution


def _by_descent(dual: TrwDual, cycles: bool, budget: Budget) -> ProgramSolution:
    """The forests' mean beliefs are the dual's gradient, and are feasible at its minimum."""
    if budget.spent:
        return NOT_SOLVED
    if cycles:
        _gather_cycles(dual, budget.fraction(1 / 2))
    status, last = Termination.UNFINISHED, math.inf
    while True:
        value = dual.minimise(tuning.RELAX_DESCENT_ITERATIONS, budget)
        if value == -math.inf:
            return ProgramSolution(Termination.INFEASIBLE, value)
        known = dual.cuts.cycles
        if cycles:
            dual.separate(UNLIMITED, tuning.RELAX_DESCENT_ERROR, budget, math.inf)
        if budget.spent:
            break
        if len(dual.cuts) == len(known):
            error = np.abs(dual.consistency.agreement @ dual.beliefs).max()
            if error <= tuning.RELAX_DESCENT_ERROR and last - value <= tolerance(value, None):
                status = Termination.OPTIMAL
                break
            if value >= last:
                status = Termination.INACCURATE
                break
        last = value
    return ProgramSolution(status, value, dual.beliefs, cuts=dual.cuts)


def _gather_cycles(dual: TrwDual, budget: Budget) -> None:
    """Find most of the inequalities on the dual, where a round costs far less than a conic program."""
    for violation in tuning.RELAX_VIOLATIONS:
        if dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, budget) == -math.inf or budget.spent:
            return
        dual.separate(NEARBY, violation, budget, tuning.RELAX_SPARE_SLACK)
        dual.separate(UNLIMITED, violation, budget, tuning.RELAX_SPARE_SLACK)


def _messages(program: programs.Program, conditional: Floats, beliefs: Floats, duals: Floats) -> Floats:
    """Messages that give every forest the optimum's marginals, from the duals y of consistency.

    At the optimum θ_f − Σ_v (y_fv + (ρ_f − c_fv) ln b_v) = ρ_f ln(b_f / Π_v b_v) up to a constant,
    where c weighs the `conditional` entropies.
    """
    regions, layout = program.regions, program.regions.layout
    logs = np.log(np.maximum(beliefs[layout.entries_of(regions.children)], SMALLEST_BELIEF))
    weights = regions.counting[regions.parents] - conditional
    return program.consistency.shift(duals)[2] + np.repeat(weights, layout.sizes[regions.children]) * logs


def regions_term(request: Request, problem: Problem, budget: Budget) -> RegionEnergy:
    regions = region_graph(problem.graph, request.regions, budget)
    require_time_for(tuning.RELAX_REGION_SETUP_PASSES, regions.layout, budget)
    scopes = regions.layout.arities, regions.layout.scope_variables
    return RegionEnergy(
        request.name, *scopes, regions.counting, regions.homes, regions.parents, regions.children
    )


def regional(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    """Concavity gives no bound on ln Z. But a junction tree's free energy is ln Z, which can be summed."""
    problem, solving = propagate(root, UNTIL_STABLE), budget.fraction(tuning.RELAX_SOLVING_SHARE)
    regions = _regions_of(root.term(RegionEnergy), problem.graph)
    split = programs.split_entropy(regions, budget)
    if suits_cvxpy(regions, False) and fits_cvxpy(regions, False, budget):
        start = None if split.concave else _by_double_loop(regions, split, budget.fraction(1 / 3)).beliefs
        solution = programs.maximise_free_energy(regions, split, start, budget=solving)
    else:
        solution = _by_double_loop(regions, split, solving)
    exact = solution.beliefs is not None and not regions.reweighted and programs.is_acyclic(regions)

    def prove(budget: Budget) -> Iterator[Bound]:
        polytope = root.term(RegionEnergy).polytope(root)
        if solution.beliefs is None:
            yield _tangent_bound(root, split, np.ones(polytope.layout.entry_count), budget)
            return
        beliefs = _of_all_tables(regions, solution.beliefs)
        yield from point_bound(root, polytope, beliefs, Cycles.joined(), budget)
        if split.concave:
            yield (bound := _tangent_bound(root, split, beliefs, budget.fraction(1 / 2)))
            # A tangent needs the logs of tiny beliefs, which message passing has and a conic solver has not.
            upper = (bound.interval.findings or {})["optimum"][1]
            if upper - (solution.value or 0.0) > tolerance(upper, None) / 10:
                exact_logs = _by_double_loop(regions, split, budget.fraction(1 / 2)).beliefs
                if exact_logs is not None:
                    yield _tangent_bound(root, split, _of_all_tables(regions, exact_logs), budget)

    return SolvedProgram(
        solution, partition.exact_sum(problem, budget=budget) if exact else None, regions, prove
    )


def _of_all_tables(regions: RegionGraph, beliefs: Floats) -> Floats:
    """The factors' beliefs and then the regions', as the term's polytope lists them."""
    return np.append(regions.factor_beliefs(beliefs), beliefs)


def _regions_of(term: RegionEnergy, graph: FactorGraph) -> RegionGraph:
    layout = Layout(graph.layout.cardinalities, offsets_of(term.arities), term.variables)
    regions = RegionGraph(
        graph, layout, term.parents.copy(), term.children.copy(), term.numbers.copy(), term.homes
    )
    same_arities = np.array_equal(layout.arities, graph.layout.arities)
    if same_arities and np.array_equal(layout.scope_variables, graph.layout.scope_variables):
        regions = replace(regions, layout=graph.layout)
    return replace(regions, reweighted=bool(faults(regions)))


def _by_double_loop(regions: RegionGraph, split: EntropySplit, budget: Budget) -> ProgramSolution:
    budget.require_memory(tuning.TRW_BYTES_PER_TERM * regions.layout.sizes[regions.parents].sum(dtype=float))
    settings = Settings(budget=budget, tolerance=tuning.RELAX_LOOP_TOLERANCE)
    result = double_loop(regions.graph, settings, regions=regions)
    if result.stop is Stop.CONTRADICTION:
        return ProgramSolution(Termination.INFEASIBLE, -math.inf)
    if result.region_beliefs is None:
        return NOT_SOLVED
    at_rest = Termination.OPTIMAL if split.concave else Termination.STATIONARY
    status = at_rest if result.stop is Stop.CONVERGED else Termination.UNFINISHED
    return ProgramSolution(
        status, programs.free_energy(regions, result.region_beliefs), result.region_beliefs
    )


def _tangent_bound(root: Problem, split: EntropySplit, beliefs: Floats, budget: Budget) -> Bound:
    """The maximum of the free energy's tangent at the beliefs, which is a linear program."""
    polytope, weights = root.term(RegionEnergy).polytope(root), beliefs.clip(LEAST_WEIGHT, 1)
    require_time_for(LEAST_PASSES, polytope.layout, budget)
    regions = on_tables(tangent(root, split.conditional, weights).graph, polytope.parents, polytope.children)
    duals = maximise(regions, False, budget).duals
    prices = duals["consistency"] if duals else np.zeros_like(regions.consistency.right_side)
    _, _, messages = regions.consistency.shift(prices)
    return optimum_from_tangent(root, split.conditional, weights, messages)
