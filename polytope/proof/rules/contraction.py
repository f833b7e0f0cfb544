"""The exact sum, as a tree of pairwise contractions, and all marginals by a pass back down that tree."""

from __future__ import annotations

from collections import Counter

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, accumulate, magnitudes, sum_down, sum_up
from polytope.proof.rules.marginals import normalised, with_beliefs
from polytope.proof.rules.tensors import REACH, Arithmetic, Table

LEAF_SLOPE = 2.0**-44  # the share of its depth below a table's top that an entry's radius may be at no cost
ENTRY_BYTES, TABLE_BYTES = 160, 1000  # the memory behind each entry and each factor of the problem
SPARE = 1 + 2.0**-16  # covers the roundings in the error formulas themselves


@rule
def contract(problem: Problem, left: Ints, right: Ints, marginals: bool) -> Bound:
    """ln Z. Step k multiplies tables left[k] and right[k], and sums out each variable that no other has.

    The tables are the factors, then the constant, and then the steps' results.
    """
    layout = problem.layout.extended(np.zeros(1, np.int64), np.zeros(0, np.int64))
    count, steps = layout.factor_count, np.column_stack([left, right])
    require(not problem.maximised.any(), "a variable is maximised")
    require(np.array_equal(np.sort(steps.ravel()), np.arange(2 * count - 2)), "a table is not used just once")
    require(np.all(count + np.arange(count - 1) > steps.T), "a table is used before it is made")
    held = ENTRY_BYTES * layout.entry_count + TABLE_BYTES * count
    problem.budget.require(held)
    arithmetic, entries = Arithmetic(layout.cardinalities, problem.budget), problem.tables
    tables = dict(enumerate(_leaves(layout, entries, arithmetic)))
    holders = Counter(layout.scope_variables.tolist())
    for step, pair in enumerate(steps.tolist(), count):
        a, b = tables[pair[0]], tables[pair[1]]
        holders.subtract(set(a.variables).intersection(b.variables))
        kept = {variable for variable in (*a.variables, *b.variables) if holders[variable] > 1}
        tables[step] = arithmetic.product(a, b, kept, held)
        held += tables[step].values.nbytes
        if not marginals:
            held -= sum(tables.pop(used).values.nbytes for used in pair if used >= count)

    root = tables[2 * count - 2]
    total, shifts = _logs(root.values, root.slope, arithmetic.error), arithmetic.shifts
    bound = problem.bound(sum_down([*total.lows(), *shifts]), sum_up([*total.highs(), *shifts]))
    if not marginals or bound.upper == -np.inf:
        return bound
    outside, places = _outsides(layout, arithmetic, steps, tables, held), np.arange(layout.entry_count)
    weights = accumulate(len(places), np.append(places, places), Balls.joined(outside, entries))
    beliefs = normalised(weights.lows(), weights.highs(), layout.table_offsets)
    return with_beliefs(problem, bound.interval, *beliefs)


def _leaves(layout: Layout, entries: Balls, arithmetic: Arithmetic) -> list[Table]:
    """Each factor as a table over its variables of more than one state."""
    theta, radius = entries
    starts, factors = layout.table_offsets[:-1], layout.entry_factors
    tops = np.maximum.reduceat(theta, starts)
    tops[tops == -np.inf] = 0
    logs = theta - tops[factors]
    depths = magnitudes(logs)
    spans = np.maximum.reduceat(depths, starts)
    wide = spans > REACH
    radii = np.where(wide[factors], radius - LEAF_SLOPE * depths, radius + EPSILON * depths)
    arithmetic.error += sum_up(np.maximum.reduceat(np.maximum(radii, 0), starts) + 2 * LIBRARY_ERROR)
    arithmetic.shifts += tops.tolist()
    values = np.where(wide[factors], logs, np.exp(logs))
    variables, slots, ends = (
        a.tolist() for a in (layout.scope_variables, layout.scope_offsets, layout.table_offsets)
    )
    return [
        Table(
            [variable for variable in variables[slots[f] : slots[f + 1]] if arithmetic.states[variable] > 1],
            values[ends[f] : ends[f + 1]],
            *((0.0, 2 * LEAF_SLOPE) if span > REACH else (span, 0.0)),
        )
        for f, span in enumerate(spans.tolist())
    ]


def _outsides(
    layout: Layout, arithmetic: Arithmetic, steps: Ints, tables: dict[int, Table], held: int
) -> Balls:
    """For each entry, the log of the sum of the product of all other factors, up to a shift for each factor.

    A table's outside is its parent's outside times its sibling, summed down to its own variables.
    """
    count = layout.factor_count
    values, slopes, starts = np.ones(layout.entry_count), np.zeros(count), layout.table_offsets.tolist()
    outsides = {2 * count - 2: Table([], np.ones(1))}
    for step in reversed(range(count, 2 * count - 1)):
        first, second = steps[step - count].tolist()
        for child, sibling in ((first, second), (second, first)):
            own = tables[child].variables
            outside = arithmetic.product(outsides[step], tables[sibling], set(own), held)
            if child >= count:
                outsides[child] = outside
                held += outside.values.nbytes
            else:  # its outside has all of a factor's variables, unless it is the only factor of one
                axes = [outside.variables.index(v) for v in own if v in outside.variables]
                values[starts[child] : starts[child + 1]] = arithmetic.shaped(outside).transpose(axes).ravel()
                slopes[child] = outside.slope
        held -= outsides.pop(step).values.nbytes
        held -= sum(tables.pop(used).values.nbytes for used in (first, second) if used >= count)
    return _logs(values, slopes[layout.entry_factors], arithmetic.error)


def _logs(values: Floats, slopes: Floats | float, error: float) -> Balls:
    """The logs of values, which are logs already where the slope is positive."""
    logs = np.log(values, out=values.copy(), where=np.equal(slopes, 0))
    radius = SPARE * ((slopes + 2 * LIBRARY_ERROR) * magnitudes(logs) + error)
    return Balls(logs, np.where(logs > -np.inf, radius, 0.0))
