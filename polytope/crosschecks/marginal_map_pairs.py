"""Pairs for marginal MAP: hybrid message passing against its variational objective and exact inference."""

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.consistency import Consistency
from messagepassing.inference import Beliefs
from messagepassing.restriction import states_allowed
from messagepassing.sumproduct.bp import bp
from polytope import programs
from polytope.crosschecks.case import Case, Pair, solved
from polytope.crosschecks.checks import TOLERANCE, Check, Skip, at_least, finding, identity
from polytope.crosschecks.stationarity import Lagrangian

STEPS = 100  # of the concave-convex procedure


def _hybrid(case: Case) -> tuple[Beliefs, Bools, Ints]:
    """Its result, the query, and its assignment."""
    if case.maximised is None:
        raise Skip("it needs a query")
    result = case.run("hybrid")
    if result.assignment is None:
        raise Skip("hybrid gave no assignment")
    return result, case.maximised, result.assignment


def hybrid_against_lagrangian(case: Case) -> Check:
    """Its beliefs, given its assignment, on the face of the local polytope where that assignment holds.

    Jiang, Rai and Daumé (2011) derive the fixed point as stationary, which is sure only if nothing is
    maximised.
    """
    layout = case.graph.layout
    _, maximised, assignment = _hybrid(case)
    _, unclamped = case.fixed_point("hybrid")
    allowed = case.graph.theta > -np.inf
    allowed[: layout.state_count] &= states_allowed(layout, assignment)
    constraints = Consistency.of(case.graph)
    masses = unclamped * constraints.support(allowed)
    beliefs = masses / np.maximum(constraints.totals @ masses, 1e-300)[layout.entry_factors]
    lagrangian = Lagrangian(programs.hybrid_regions(case.graph, maximised), beliefs)
    errors = lagrangian.consistency(), lagrangian.stationarity(case.budget)
    check = identity(np.max(errors), f"consistency {errors[0]:.1g}, stationarity {errors[1]:.1g}")
    if check.passed or not maximised.any():
        return check
    return finding(check.difference, f"its fixed point is not a stationary point: {check.note}")


def hybrid_against_program(case: Case) -> Check:
    """With its assignment clamped the objective is Bethe's, so BP gives a feasible point to compare."""
    _, maximised, assignment = _hybrid(case)
    clamped = bp(case.graph.restricted(states_allowed(case.graph.layout, assignment))[0], case.settings())
    if not clamped.converged:
        raise Skip(f"with its assignment clamped, bp did not converge ({clamped.stop})")
    regions = programs.hybrid_regions(case.graph, maximised)
    split = programs.split_entropy(regions, case.budget)
    solution = programs.maximise_free_energy(regions, split, steps=STEPS, budget=case.budget)
    if split.concave or solution.value is None:
        solved(solution)
    what = "optimum" if split.concave else "concave-convex procedure"
    excess = case.excess(solution.value, clamped.log_z)
    note = f"{clamped.log_z:.8g}, {what} {solution.value:.8g}"
    if excess < -TOLERANCE and not split.concave:
        return finding(-excess, f"the objective is not concave, and hybrid found the better point: {note}")
    return at_least(excess, note, "its assignment does not maximise the objective")


def hybrid_against_exact(case: Case) -> Check:
    result, maximised, _ = _hybrid(case)
    if not result.details.get("exact_value"):
        raise Skip("its assignment is too costly to value exactly")
    best = case.eliminated(maximised)
    note = f"its assignment {result.value:.8g}, marginal MAP {best:.8g}"
    return at_least(case.excess(best, result.value), note, "it misses the optimum")


PAIRS: dict[str, Pair] = {
    "hybrid vs Lagrangian": hybrid_against_lagrangian,
    "hybrid vs its program": hybrid_against_program,
    "hybrid vs exact marginal MAP": hybrid_against_exact,
}
