"""The free energies, which stand for ln Z."""

import math
from dataclasses import replace

import numpy as np

from messagepassing import Budget, OverBudget, Settings
from messagepassing.arrays import Floats
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.regions import bethe, greedy_cover, region_graph
from messagepassing.sumproduct.gbp import double_loop
from messagepassing.sumproduct.trw import TrwDual
from polytope import programs
from polytope.programs import Termination
from polytope.programs.room import require_room
from polytope.programs.solutions import SMALLEST_BELIEF
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import propagate
from polytope.provers import partition, tuning
from polytope.provers.relaxations.outcomes import NOT_SOLVED, UNTIL_STABLE, Request, SolvedProgram
from polytope.provers.tree_reweighting import mixture_bound


def reweighted(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    """Descend on the dual, solve the program from its inequalities, and polish the program's duals."""
    problem, all_cycles = propagate(root, UNTIL_STABLE), request.name == "trw-cycle"
    solving = budget.fraction(tuning.RELAX_SOLVING_SHARE)
    head_start = budget.fraction(tuning.RELAX_HEAD_START_SHARE)
    forests = greedy_cover(problem.graph)
    regions = bethe(problem.graph, forests.appearance)
    require_room(regions, budget)
    if not len(regions.parents) or factorwise(problem).upper == -math.inf:
        solution = programs.free_energy_program(regions, budget=budget).solve(solving)
        return SolvedProgram(solution, factorwise(problem), regions)
    dual = TrwDual(problem.graph, problem.maximised, forests)
    if all_cycles and dual.projection.link_count <= MAX_LINKS:
        _gather_cycles(dual, head_start)
    dual.minimise(tuning.RELAX_POLISHING_ITERATIONS, head_start)
    try:
        split = programs.split_entropy(regions, solving)
        program = replace(programs.free_energy_program(regions, split, budget=solving), all_cycles=all_cycles)
        solution = program.solve(solving, dual.cuts.cycles)
    except OverBudget:
        if not solving.spent:
            raise
        solution = NOT_SOLVED
    if solution.status is Termination.INFEASIBLE:
        return SolvedProgram(solution, None, regions)
    if solution.finished and solution.beliefs is not None:
        dual.cuts = solution.cuts
        dual.messages = _messages(program, split.conditional, solution.beliefs, solution.duals["consistency"])
    iterations = tuning.RELAX_POLISHING_ITERATIONS if solution.finished else UNTIL_STABLE
    dual.minimise(iterations, budget.fraction(1 / 2))
    return SolvedProgram(solution, mixture_bound(problem, dual), regions)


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


def regional(request: Request, root: Problem, budget: Budget) -> SolvedProgram:
    """Concavity proves no bound. But the free energy of a junction tree is ln Z, which elimination bounds."""
    problem = propagate(root, UNTIL_STABLE)
    regions = region_graph(problem.graph, request.regions, budget)
    require_room(regions, budget)
    split = programs.split_entropy(regions, budget)
    start = None
    if not split.concave:
        settings = Settings(budget=budget.fraction(1 / 3))
        start = double_loop(problem.graph, settings, regions=regions).region_beliefs
    solution = programs.maximise_free_energy(regions, split, start, budget=budget)
    exact = solution.beliefs is not None and not regions.reweighted and programs.is_acyclic(regions)
    return SolvedProgram(solution, partition.exact_sum(problem, budget=budget) if exact else None, regions)
