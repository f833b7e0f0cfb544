"""Both sides of a relaxation's own optimum: a feasible point from below, and a dual point from above."""

import math
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of
from polytope.proof.derivation import Bound, Interval, Problem, Step, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, accumulate, sum_down
from polytope.proof.rules.feasibility import ALL_PARTITIONS_UP_TO, UNDERFLOW, Polytope, feasible_point
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.relaxed import Polyhedral, RegionEnergy, Reweighted
from polytope.proof.rules.shifts import propagate, require_room, shift

ON_A_FOREST = ("factorwise", "eliminate", "compact", "propagate")
LEAST_WEIGHT = 1e-300  # above the subnormal numbers


@rule
def optimum_from_point(problem: Problem, counts: Ints, total: int, order: Ints | None = None) -> Bound:
    """The optimum is at least the objective at b = counts / total, if that is exactly feasible."""
    term = problem.term(Polyhedral)
    polytope, counting = term.polytope(problem), term.counting(problem)
    beliefs, value = feasible_point(problem, polytope, counts, total, order)
    if counting is not None:
        value = sum_down([value, _least_entropy(counting[polytope.layout.entry_factors], beliefs)])
    return problem.finding(optimum=(value, math.inf))


def _least_entropy(counting: Floats, beliefs: Floats) -> float:
    """At most −Σ κ b ln b, where each κ and each b has been rounded once.

    That moves ln b by less than EPSILON. `log` and the products add a relative error below 2·LIBRARY_ERROR.
    """
    used = beliefs > 0
    weights, logs = counting[used] * beliefs[used], np.log(beliefs[used])
    errors = 4 * LIBRARY_ERROR * np.abs(weights) * (1 - logs) + UNDERFLOW
    return sum_down(np.append(-weights * logs, -errors))


@rule
def optimum_from_dual(problem: Problem, bound: Bound) -> Bound:
    """An upper bound on V holds for the optimum, if each step holds for beliefs as for assignments."""
    term, step = problem.term(Polyhedral), bound.step
    upper = bound.about(problem.origin).upper
    require(not isinstance(term, RegionEnergy), "a bound on V says nothing of a region graph's free energy")
    assert step is not None
    if not term.is_exact(problem):
        if step.rule == "refute":  # no entropy here is negative, so no point is below every score either
            require(step.premises[0] is problem.step, "`refute` is not on the posed problem")
            step = step.premises[1]
        if step.rule == "join" and isinstance(term, Reweighted):
            step = _mixture_behind(step, term, problem)
        else:
            require(step.rule == "factorwise", f"`{step.rule}` does not hold for the relaxation")
        if step.premises[0] is not problem.step:
            require_reparameterisation(problem, step.premises[0], term.polytope(problem))
    return problem.finding(optimum=(-math.inf, upper))


def _mixture_behind(join: Step, term: Reweighted, problem: Problem) -> Step:
    """The split that was joined. On each forest, energy plus Bethe entropy is at most that part's V."""
    step = join.premises[0]
    while step.rule in ON_A_FOREST:
        problem.budget.require()
        step = step.premises[0]
    require(step.rule == "part" and step.premises[0].rule == "mixture", "the parts are not of a mixture")
    shares, members = (step.premises[0].arguments[name] for name in ("shares", "members"))
    same = len(shares) == term.forests and not np.ptp(shares) and np.array_equal(members, term.members)
    require(same, "the mixture is not of the relaxation's forests")
    return step.premises[0]


def require_reparameterisation(problem: Problem, step: Step, polytope: Polytope) -> None:
    """Raise Rejected unless the steps from the posed problem to this one lower ⟨θ, b⟩ at no feasible b."""
    count, first = polytope.layout.factor_count, problem.layout.factor_count
    added = polytope.layout.only(np.arange(first, count))
    while step is not problem.step:
        problem.budget.require()
        given = step.arguments
        if step.rule == "add_factors":
            same = np.array_equal(given["arities"], added.arities)
            same = same and np.array_equal(given["variables"], added.scope_variables)
            require(same, "the added factors are not the relaxation's sets")
        elif step.rule == "add_cycles" and polytope.cycles:
            _require_projection_graph(
                problem, given["node_variables"], given["node_sides"], given["link_ends"]
            )
        else:
            require(step.rule in ("shift", "propagate"), f"`{step.rule}` does not hold for the relaxation")
            if "parents" in given:
                known = np.all(np.append(given["parents"], given["children"]) < count)
                arcs = given["parents"] * count + given["children"]
                known = known and np.isin(arcs, polytope.parents * count + polytope.children).all()
                require(known, "an arc is not a constraint of the relaxation")
        step = step.premises[0]


def _require_projection_graph(problem: Problem, variables: Ints, sides: np.ndarray, ends: Ints) -> None:
    """`add_cycles` allows more nodes and links than the cycle polytope is stated on."""
    require(np.all(variables >= 0), "the cycle polytope has no ground")
    require(np.all(variables[ends[::2]] != variables[ends[1::2]]), "a link joins a variable to itself")
    states = problem.layout.cardinalities[variables]
    ones = np.add.reduceat(sides.astype(np.int64), offsets_of(states)[:-1])
    fewer = np.minimum(ones, states - ones)
    listed = (fewer == 1) | ((fewer > 1) & (states <= ALL_PARTITIONS_UP_TO))
    require(listed.all(), "a node is not one of the cycle polytope's partitions")


@rule
def optimum_from_tangent(problem: Problem, conditional: Floats, weights: Floats, messages: Floats) -> Bound:
    """A region graph's free energy lies below a linear function, which `messages` on the arcs bound."""
    polytope = problem.term(RegionEnergy).polytope(problem)
    shifted = shift(tangent(problem, conditional, weights), polytope.parents, polytope.children, messages)
    return problem.finding(optimum=(-math.inf, factorwise(shifted).upper))


def tangent(problem: Problem, conditional: Floats, weights: Floats) -> Problem:
    """Tables on the term's polytope, with ⟨tables, b⟩ at least the free energy of every feasible b.

    Σ κ_r H(b_r) = Σ own_r H(b_r) + Σ_{p→c} conditional_pc H(b_p | b_c), which defines `own`. A negative
    own_r counts as 0. By Gibbs' inequality, H(b_p | b_c) ≤ −⟨b_p, ln q(x_p | x_c)⟩ for any q ∝ weights.
    """
    term = problem.term(RegionEnergy)
    layout, parents, children, _ = term.polytope(problem)
    require(len(conditional) == len(term.parents) and np.all(conditional >= 0), "each arc needs a weight ≥ 0")
    require(len(weights) == layout.entry_count, f"the tangent needs {layout.entry_count} weights")
    require(np.all((weights >= LEAST_WEIGHT) & (weights <= 1)), "a weight is out of range")
    require_room(problem.budget, layout, np.append(parents, np.arange(layout.factor_count)))

    count, first = len(term.numbers), len(term.homes)
    flows = Balls.exact(np.concatenate([term.numbers, -conditional, conditional]))
    own = accumulate(count, np.concatenate([np.arange(count), term.parents, term.children]), flows).highs()
    own = np.append(np.zeros(first), own.clip(0))[layout.entry_factors]
    above, _, places = layout.arc_entries(parents[first:], children[first:])
    terms = Balls.joined(
        problem.tables,
        _surprises(own, weights, layout.entry_factors),
        _surprises(np.repeat(conditional, layout.sizes[parents[first:]]), weights[above], places),
    )
    size = layout.entry_count
    targets = np.concatenate([np.arange(problem.layout.entry_count), [size], np.arange(size), above])
    maximised = np.ones(layout.variable_count, bool)
    linear = problem.child(accumulate(size + 1, targets, terms), lambda _: Interval(), layout, maximised)
    return propagate(replace(linear, step=problem.step), size, parents, children)


def _surprises(scales: Floats, weights: Floats, groups: Ints) -> Balls:
    """−scale · ln(weight / the sum of its group's weights), to within its radius.

    A sum of k weights errs by a relative k·EPSILON at most, and so does its log absolutely.
    """
    logs, total_logs = np.log(weights), np.log(np.bincount(groups, weights)[groups])
    errors = 2 * LIBRARY_ERROR * (np.abs(logs) + np.abs(total_logs)) + EPSILON * np.bincount(groups)[groups]
    return Balls(scales * (total_logs - logs), scales * errors + UNDERFLOW)
