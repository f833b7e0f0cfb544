"""Free energies as programs: max ⟨θ, b⟩ + Σ_r κ_r H(b_r) over consistent beliefs."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import Budget, InputError
from messagepassing.arrays import Floats
from messagepassing.regions import RegionGraph, bethe
from polytope.programs.concavity import EntropySplit, free_energy, split_entropy
from polytope.programs.families import ExponentialFamily
from polytope.programs.program import Program
from polytope.programs.solutions import SMALLEST_BELIEF, ProgramSolution, Termination

LEAST_GAIN = 1e-10  # relative, of one concave-convex step
MAX_STEPS = 1000


def free_energy_program(
    regions: RegionGraph, split: EntropySplit | None = None, *, budget: Budget | None = None
) -> Program:
    """max ⟨θ, b⟩ + Σ_r own_r H(b_r) + Σ_{p→c} conditional_pc H(b_p | b_c), if the split has no deficit."""
    split = split or split_entropy(regions, budget)
    if not split.concave:
        raise InputError("the counting numbers are not provably concave; use maximise_free_energy")
    program = Program.over(regions, budget)
    return program.plus(program.entropies(split.own) + program.conditional_entropies(split.conditional))


def maximum_entropy_program(family: ExponentialFamily, parameters: ArrayLike) -> Program:
    """A(θ) = max ⟨θ, μ⟩ + H(p) over distributions p, the program's beliefs, with μ = statisticsᵀ p."""
    return free_energy_program(bethe(family.graph(parameters)))


def maximise_free_energy(
    regions: RegionGraph,
    split: EntropySplit | None = None,
    start: Floats | None = None,
    *,
    steps: int = MAX_STEPS,
    budget: Budget | None = None,
) -> ProgramSolution:
    """Solve outright where provably concave, and otherwise by the concave-convex procedure (Yuille 2002).

    Each step replaces −H(b_r) in the deficit by its tangent ⟨b_r, ln a_r⟩ at the last point a, which lies
    below it, so the free energy never falls. `start` is the first a, and uniform by default.
    """
    split = split or split_entropy(regions, budget)
    concave_part = replace(split, deficit=np.zeros_like(split.deficit))
    program = free_energy_program(regions, concave_part, budget=budget)
    if split.concave:
        return program.solve(budget)
    entry_regions = regions.layout.entry_factors
    point = 1 / regions.layout.sizes[entry_regions] if start is None else start
    best = ProgramSolution(Termination.UNFINISHED)
    for step in range(1, steps + 1):
        tangent = split.deficit[entry_regions] * np.log(np.maximum(point, SMALLEST_BELIEF))
        solution = program.plus(tangent @ program.beliefs).solve(budget)
        if solution.beliefs is None:
            return solution if step == 1 else replace(best, status=solution.status)
        point, value = solution.beliefs, free_energy(regions, solution.beliefs)
        # The surrogate lies between the last value and this one, and meets this one only at a fixed point.
        settled = value - (solution.value or 0.0) <= LEAST_GAIN * (1 + abs(value))
        stalled = best.value is not None and value <= best.value
        best = replace(solution, value=value, rounds=step)
        if settled or stalled:
            return replace(best, status=Termination.STATIONARY) if solution.finished else best
    return replace(best, status=Termination.UNFINISHED)
