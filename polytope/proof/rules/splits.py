"""Rules that divide a problem into parts, and that put bounds together."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Interval, Parts, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, Balls, log_sum, magnitudes, sum_down, sum_up
from polytope.proof.rules.shifts import BYTES_PER_TERM, without


@rule
def branch(problem: Problem, factor: int, labels: Ints) -> Parts:
    """Label each entry of one factor; part k keeps the assignments that select an entry labelled k.

    If the factor's variables are all maximised, V is the parts' maximum. Otherwise V ≤ ln Σ exp V(part),
    with equality if no variable of the problem is maximised.
    """
    layout = problem.layout
    require_indices(factor, layout.factor_count, "the factor")
    require(len(labels) == layout.sizes[factor], "each entry needs a label")
    require_indices(labels, len(labels), "a label")
    on_maximised, any_maximised = problem.maximised[layout.scope(factor)].all(), problem.maximised.any()

    def combine(parts: Sequence[Interval]) -> Interval:
        lowers, uppers = [part.lower for part in parts], [part.upper for part in parts]
        lower = max(lowers) if any_maximised else log_sum(lowers, -1)
        return Interval(lower, max(uppers) if on_maximised else log_sum(uppers, +1))

    def make(label: int) -> Problem:
        excluded = layout.table_offsets[factor] + np.flatnonzero(labels != label)
        return problem.child(without(problem, excluded), Interval.lower_only)

    return problem.parts(int(labels.max()) + 1, make, combine, keeps=(labels,))


@rule
def components(problem: Problem, labels: Ints) -> Parts:
    """Label each variable so that no factor has two labels. V = constant + Σ V(part)."""
    layout, constant = problem.layout, problem.constant
    require(len(labels) == layout.variable_count > 0, "each variable needs a label")
    require_indices(labels, len(labels), "a label")
    factor_labels = labels[layout.scope_variables[layout.scope_offsets[:-1]]]
    apart = np.array_equal(labels[layout.scope_variables], factor_labels[layout.slot_factors])
    require(apart, "a factor joins two parts")
    state_labels = labels[layout.state_variables]
    all_summed, poll = not problem.maximised.any(), problem.origin.poll

    def combine(parts: Sequence[Interval]) -> Interval:
        lows, highs = np.zeros(len(state_labels)), np.ones(len(state_labels))
        known = [(label, part.marginals) for label, part in enumerate(parts) if part.marginals]
        for label, marginals in known:
            poll()
            lows[state_labels == label], highs[state_labels == label] = marginals
        return Interval(
            sum_down([*constant.lows(), *(part.lower for part in parts)]),
            sum_up([*constant.highs(), *(part.upper for part in parts)]),
            (lows, highs) if known and all_summed else None,
        )

    def make(label: int) -> Problem:
        inside, factors = labels == label, np.flatnonzero(factor_labels == label)
        numbers = np.cumsum(inside) - 1
        scopes = numbers[layout.scope_variables[layout.slots_of(factors)]]
        return problem.child(
            Balls.joined(problem.entries.at(layout.entries_of(factors)), Balls.exact(np.zeros(1))),
            lambda _: Interval(),
            Layout(layout.cardinalities[inside], offsets_of(layout.arities[factors]), scopes),
            problem.maximised[inside],
            lambda assignment: np.where(inside, np.append(assignment, -1)[numbers], -1),
        )

    return problem.parts(int(labels.max()) + 1, make, combine, keeps=(state_labels, factor_labels))


@rule
def mixture(problem: Problem, shares: Ints, members: Bools) -> Parts:
    """Write θ = Σ_k w_k θ_k, with w_k = shares[k] / Σ shares. Then V ≤ Σ_k w_k V(part k).

    `members` holds a flag for each coupling, for each part in turn. Part k has the constant, the variables'
    own tables, and θ_f / ρ_f for its couplings f, where ρ_f is the sum of w over the parts that have f.
    V is convex in θ, as tree-reweighted bounds use (Wainwright, Jaakkola and Willsky 2005).
    """
    layout, count, total = problem.layout, problem.layout.variable_count, sum(shares.tolist())
    require(np.all(shares > 0) and 0 < total <= 2**53, "the shares are not positive, or too large")
    require(len(members) == len(shares) * (layout.factor_count - count), "each coupling needs its flags")
    problem.budget.require(BYTES_PER_TERM * layout.entry_count + 8 * len(members))
    flags = members.reshape(len(shares), layout.factor_count - count)
    require(flags.any(axis=0).all(), "a coupling is in no part")
    scales = np.append(np.ones(count), total / (shares @ flags))

    def combine(parts: Sequence[Interval]) -> Interval:
        uppers = [part.upper for part in parts]
        if -math.inf in uppers or math.inf in uppers:
            return Interval(upper=sum_up(uppers))
        mean = sum(share * Fraction(upper) for share, upper in zip(shares.tolist(), uppers, strict=True))
        return Interval(upper=math.nextafter(float(mean / total), math.inf))

    def make(index: int) -> Problem:
        factors = np.flatnonzero(np.append(np.ones(count, bool), flags[index]))
        entries = problem.entries.at(layout.entries_of(factors))
        scaled = _scaled(entries, np.repeat(scales[factors], layout.sizes[factors]))
        tables = Balls.joined(scaled, problem.constant)
        return problem.child(tables, lambda _: Interval(), layout.only(factors))

    return problem.parts(len(shares), make, combine, keeps=(scales,))


def _scaled(entries: Balls, scales: np.ndarray) -> Balls:
    """The products with real numbers of 1 or more, of which `scales` are the roundings.

    A scale and a product round once each, for which 4·EPSILON leaves room to spare; 2^−1070 covers underflow.
    """
    middle, radius = entries.middle * scales, entries.radius * scales
    radius += 4 * EPSILON * (magnitudes(middle) + radius) + 2.0**-1070
    radius[middle == -np.inf] = 0
    return Balls(middle, radius)


@rule
def part(split: Parts, index: int) -> Problem:
    """One part of a split."""
    require_indices(index, split.junction.count, "the part")
    problem = split.make(index)
    return replace(problem, origin=replace(problem.origin, part=(split.junction, index)))


@rule
def join(*bounds: Bound) -> Bound:
    """From a bound on each part of one split, in order, the bound on the problem that was split."""
    require(bounds, "there is nothing to join")
    _, junction, _ = bounds[0].origin.nearest_part()
    require(len(bounds) == junction.count, "the bounds are not one for each part")
    parts = []
    held = 0  # bytes: a lift may make marginals for every state of its part
    for index, bound in enumerate(bounds):
        origin, split, place = bound.origin.nearest_part()
        require(split is junction and place == index, "the bounds are not one for each part")
        parts.append(bound.about(origin))
        held += sum(ends.nbytes for ends in parts[-1].marginals or ())
        origin.poll(held)
    return Bound(junction.origin, junction.combine(parts))


@rule
def inherit(problem: Problem, bound: Bound) -> Bound:
    """An upper bound on an ancestor holds for a problem if no step in between can raise V."""
    ancestors = set(bound.origin.lineage())
    for origin in problem.origin.lineage():
        if origin in ancestors:
            break
        cannot_raise = origin.lift in (Interval.unchanged, Interval.lower_only)
        require(cannot_raise, "a step in between may have raised the value")
    return problem.bound(-math.inf, bound.about(origin).upper)  # `about` rejects an unrelated problem


@rule
def meet(problem: Problem, *bounds: Bound) -> Bound:
    """All that several bounds prove of a problem. On a maximum, a lower bound needs a witness."""
    lower, upper, marginals, assignment, _ = Interval()
    findings: dict[str, tuple] = {}
    any_maximised = problem.maximised.any()
    for new in (bound.about(problem.origin) for bound in bounds):
        upper = min(upper, new.upper)
        if new.lower > lower and (new.assignment is not None or not any_maximised):
            lower, assignment = new.lower, new.assignment
        if new.marginals:
            lows, highs = marginals or new.marginals
            marginals = np.maximum(lows, new.marginals[0]), np.minimum(highs, new.marginals[1])
        for name, (low, high) in (new.findings or {}).items():
            known = findings.get(name, (low, high))
            findings[name] = np.maximum(known[0], low), np.minimum(known[1], high)
    return Bound(problem.origin, Interval(lower, upper, marginals, assignment, findings or None))
