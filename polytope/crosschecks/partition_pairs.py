"""Pairs for ln Z, marginals and marginal MAP: message passing against free energies and exact inference."""

from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing import Beliefs, Model
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.consistency import Consistency
from messagepassing.regions import bethe
from messagepassing.restriction import states_allowed
from messagepassing.sumproduct.bp import bp
from polytope import programs
from polytope.crosschecks.case import Case, Pair, number, solved
from polytope.crosschecks.checks import TOLERANCE, Broken, Check, Skip, at_least, finding, identity, require
from polytope.crosschecks.contraction import contraction_rate
from polytope.crosschecks.enumeration import possible_assignments
from polytope.crosschecks.stationarity import Lagrangian
from polytope.programs.room import require_room, term_count
from polytope.programs.solutions import SMALLEST_BELIEF

MOST_ASSIGNMENTS = 2**16
BELIEF_TOLERANCE = 1e-4
STARTS, START_SPREAD = 4, 3.0  # random messages from which BP starts again
STEPS = 100  # of the concave-convex procedure, on hybrid's objective
LAGRANGIAN_BYTES_PER_TERM = 120  # in the constraints' matrix, its scaled copies and its transpose
PRODUCT_BYTES_PER_TERM = 80  # in the indices that multiply marginals out


def _distance(first: Floats | None, second: Floats | None) -> float:
    return np.nan if first is None or second is None else float(np.abs(first - second).max(initial=0))


def elimination_against_enumeration(case: Case) -> Check:
    layout = case.graph.layout
    if np.log2(layout.cardinalities).sum() > np.log2(MOST_ASSIGNMENTS):
        raise Skip(f"there are more than {MOST_ASSIGNMENTS:,} assignments")
    free, _ = case.graph.restricted(np.ones(layout.state_count, bool), drop_fixed=True)
    scores = free.constant + possible_assignments(Model(free.layout, free.theta, True), {})[1]
    best = scores.max(initial=-np.inf)
    log_z = np.logaddexp.reduce(scores)
    maximum = case.eliminated(np.ones(layout.variable_count, bool))
    values = [(maximum, best), (case.eliminated(None), log_z), (case.exact.log_z, log_z)]
    error = np.max([abs(case.excess(found, listed)) for found, listed in values])
    return identity(error, f"ln Z {log_z:.8g}, MAP {best:.8g}")


def against_lagrangian(method: str, name: str, case: Case) -> Check:
    """Fixed points are stationary points (Yedidia, Freeman and Weiss 2005)."""
    regions = case.regions(name)
    case.budget.require(LAGRANGIAN_BYTES_PER_TERM * term_count(regions.layout, regions.parents))
    result, beliefs = case.fixed_point(method, name)
    lagrangian = Lagrangian(regions, beliefs)
    consistency = lagrangian.consistency()
    stationarity = lagrangian.stationarity(case.budget)
    error = abs(case.excess(result.log_z, programs.free_energy(lagrangian.regions, beliefs)))
    note = f"consistency {consistency:.1g}, stationarity {stationarity:.1g}, value {error:.1g}"
    return identity(np.max([consistency, stationarity, error]), note)


def against_program(method: str, name: str, case: Case) -> Check:
    """A concave program is solved from nothing. Otherwise a concave-convex step must stay where it is."""
    regions = case.regions(name)
    require_room(regions, case.budget)
    result, beliefs = case.fixed_point(method, name)
    split = programs.split_entropy(regions, case.budget)
    solution = programs.maximise_free_energy(regions, split, beliefs, steps=1, budget=case.budget)
    if split.concave or solution.value is None:
        solved(solution)
    error = abs(case.excess(result.log_z, solution.value))
    distance = _distance(beliefs, solution.beliefs)
    what = "optimum" if split.concave else "after a concave-convex step"
    note = f"{result.log_z:.8g}, {what} {solution.value:.8g}; beliefs within {distance:.1g}"
    if error <= TOLERANCE and split.strictly_concave and not distance <= BELIEF_TOLERANCE:
        # A strictly concave program has one stationary point, so the Lagrangian says which side is right.
        if not against_lagrangian(method, name, case).passed:
            return identity(distance, note, BELIEF_TOLERANCE)
        return finding(distance, f"the objective is too flat for the solver to place the beliefs: {note}")
    # The step's tangent is taken at beliefs no smaller than a solver's, so it can leave a sharper point.
    may_leave = not split.concave and (beliefs[regions.theta > -np.inf] < SMALLEST_BELIEF).any()
    if error > TOLERANCE and may_leave and against_lagrangian(method, name, case).passed:
        return finding(error, f"it is stationary, but the step leaves it for another mode: {note}")
    return identity(error, note)


def against_exact(method: str, name: str, case: Case) -> Check:
    """Exact where the regions form a tree."""
    result, _ = case.fixed_point(method, name)
    exact = case.exact
    error = abs(case.excess(result.log_z, exact.log_z))
    distance = _distance(result.marginals, exact.marginals)
    note = f"{result.log_z:.8g}, ln Z {exact.log_z:.8g}; marginals within {distance:.1g}"
    radius = number(exact.residual)
    difference = np.max([error, distance])
    if error <= TOLERANCE and distance <= TOLERANCE + radius:
        if radius > BELIEF_TOLERANCE:
            raise Skip(f"the exact marginals are too wide to tell: they are known only to {radius:.2g}")
        return identity(difference, note, TOLERANCE + radius)
    if programs.is_acyclic(case.regions(name)):
        raise Broken(note, float(difference))
    return finding(difference, f"loops make it inexact: {note}")


def _reached(run: Beliefs) -> list[Floats]:
    """A copy, since the marginals are a view of all the beliefs."""
    return [np.array(run.marginals)] if run.converged else []


def bp_against_other_starts(case: Case) -> Check:
    rng = np.random.default_rng(case.seed)
    size = case.graph.layout.cardinalities[case.graph.arcs[1]].sum()
    rate = contraction_rate(case.graph, case.budget)
    starts = (START_SPREAD * rng.normal(size=size) for _ in range(STARTS))
    points = _reached(case.run("bp"))
    for start in starts:
        points += _reached(bp(case.graph, case.settings(), messages=start))
        if case.budget.spent:
            break
    if len(points) < 2:
        raise Skip(f"bp converged from {len(points)} of {STARTS + 1} starts")
    distance = np.max([_distance(point, points[0]) for point in points])
    if rate < 1:
        return identity(distance, f"one fixed point, by contraction at rate {rate:.2g}", BELIEF_TOLERANCE)
    if distance > BELIEF_TOLERANCE:
        return finding(distance, "it has several fixed points")
    return identity(distance, f"{len(points)} starts reach one fixed point", BELIEF_TOLERANCE)


def _log_z(case: Case) -> tuple[float, float]:
    """An interval on ln Z, which is wide only if a reused search left it so."""
    sums = case.reused.sums
    if sums is None or not np.isfinite([sums.lower, sums.upper]).all():
        return number(case.exact.log_z), number(case.exact.log_z)
    return case.graph.constant + sums.lower, case.graph.constant + sums.upper


def _beside_log_z(case: Case, value: float | None, side: int, what: str, cause: str, tight: bool) -> Check:
    """The value must lie above ln Z (side +1) or below it (−1)."""
    lower, upper = _log_z(case)
    if case.excess(upper, lower) <= TOLERANCE / 2:
        excess = side * case.excess(value, (lower + upper) / 2)
        return at_least(excess, f"{what}, ln Z {upper:.8g}", cause, tight=tight)
    note = f"{what}, ln Z from {lower:.8g} to {upper:.8g}"
    above, below = case.excess(value, upper), case.excess(lower, value)
    allowed, forbidden = (above, below) if side > 0 else (below, above)
    require(forbidden, note)
    if allowed <= TOLERANCE:
        raise Skip(f"the certified interval is too wide to tell: {upper - lower:.2g}")
    return at_least(allowed, note, f"{cause}, by at least this", tight=tight)


def _reweighted_optima(case: Case) -> tuple[float | None, float | None, int]:
    """The optimum without cycle inequalities, that with them, and their number."""
    if {"trw", "trw-cycle"} <= (known := case.reused.relaxations).keys():
        return known["trw"].value, known["trw-cycle"].value, known["trw-cycle"].inequalities
    program = programs.free_energy_program(case.regions("trw"), budget=case.budget)
    plain = solved(program.solve(case.budget)).value
    tightened = replace(program, all_cycles=True).solve(case.budget)
    value = solved(tightened).value if tightened.value is None else tightened.value
    return plain, value, len(tightened.cycles)


def reweighted_against_exact(case: Case) -> Check:
    """ln Z ≤ the tree-reweighted optimum with cycle inequalities ≤ that without."""
    _log_z(case)  # without it there is no use in solving the programs
    plain, value, count = _reweighted_optima(case)
    note = f"trw {plain:.8g}, with {count:,} cycle inequalities {value:.8g}"
    require(case.excess(value, plain), note)
    return _beside_log_z(case, value, +1, note, "the bound is loose", tight=case.is_forest)


def mean_field_against_exact(case: Case) -> Check:
    """Its value is Bethe's free energy at a product of marginals, which is at most ln Z."""
    layout = case.graph.layout
    case.budget.require(PRODUCT_BYTES_PER_TERM * term_count(layout, layout.slot_factors))
    result = case.run("mean-field")
    if result.marginals is None:
        raise Skip("mean-field found no assignment of positive weight in time")
    entries, states, places = layout.arc_entries(layout.slot_factors, layout.scope_variables)
    products = np.ones(layout.entry_count)
    np.multiply.at(products, entries, result.marginals[states[places]])
    value = programs.free_energy(bethe(case.graph), products)
    require(abs(case.excess(result.log_z, value)), f"it claims {result.log_z:.8g}, but has {value:.8g}")
    return _beside_log_z(case, value, -1, f"{value:.8g}", "the variables are not independent", tight=False)


def _query(case: Case) -> Bools:
    if case.maximised is None:
        raise Skip("it needs a query")
    return case.maximised


def _hybrid(case: Case) -> tuple[Beliefs, Ints]:
    """Its result and its assignment. The case must have a query."""
    result = case.run("hybrid")
    if result.assignment is None:
        raise Skip("hybrid gave no assignment")
    return result, result.assignment


def hybrid_against_lagrangian(case: Case) -> Check:
    """Its beliefs, given its assignment, on the face of the local polytope where that assignment holds.

    Jiang, Rai and Daumé (2011) derive the fixed point as stationary, which is sure only if nothing is
    maximised.
    """
    layout = case.graph.layout
    maximised = _query(case)
    case.budget.require(LAGRANGIAN_BYTES_PER_TERM * term_count(layout, case.graph.arcs[0]))
    _, assignment = _hybrid(case)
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
    regions = programs.hybrid_regions(case.graph, _query(case))
    require_room(regions, case.budget)
    _, assignment = _hybrid(case)
    clamped = bp(case.graph.restricted(states_allowed(case.graph.layout, assignment))[0], case.settings())
    if not clamped.converged:
        raise Skip(f"with its assignment clamped, bp did not converge ({clamped.stop})")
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
    maximised = _query(case)
    result, _ = _hybrid(case)
    if not result.details.get("exact_value"):
        raise Skip("its assignment is too costly to value exactly")
    best = case.eliminated(maximised)
    note = f"its assignment {result.value:.8g}, marginal MAP {best:.8g}"
    return at_least(case.excess(best, result.value), note, "it misses the optimum")


PAIRS: dict[str, Pair] = {
    "elimination vs enumeration": elimination_against_enumeration,
    "bp vs Lagrangian": partial(against_lagrangian, "bp", "bethe"),
    "bp vs Bethe program": partial(against_program, "bp", "bethe"),
    "bp vs exact": partial(against_exact, "bp", "bethe"),
    "bp vs other starts": bp_against_other_starts,
    "trw vs its program": partial(against_program, "trw", "trw"),
    "trw programs vs exact": reweighted_against_exact,
    "mean-field vs exact": mean_field_against_exact,
    "junction-tree gbp vs exact": partial(against_exact, "gbp", "junction-tree"),
    "junction-tree gbp vs its program": partial(against_program, "gbp", "junction-tree"),
    "gbp vs Lagrangian": partial(against_lagrangian, "gbp", "loops:4"),
    "gbp vs exact": partial(against_exact, "gbp", "loops:4"),
    "convex gbp vs its program": partial(against_program, "gbp", "convex:4"),
    "double-loop vs Kikuchi program": partial(against_program, "double-loop", "loops:4"),
    "hybrid vs Lagrangian": hybrid_against_lagrangian,
    "hybrid vs its program": hybrid_against_program,
    "hybrid vs exact marginal MAP": hybrid_against_exact,
}
