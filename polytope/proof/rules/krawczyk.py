"""The Krawczyk test on the fixed-point equations. `docs/rules/fixed-points.md` has the argument.

With G(ν) = ν − T(ν) + N Nᵀ (ν − centre) and a preconditioner C, the map ν − C·G(ν) is shown to contract
a box round the centre into itself. Where C is the identity, that is a contraction bound on T.
"""

import math

import numpy as np

from messagepassing.arrays import Floats, Ints, in_runs, ranges
from messagepassing.budget import Budget
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, Balls, accumulate
from polytope.proof.rules.given_beliefs import FreeEnergy, GivenTables
from polytope.proof.rules.message_equations import MessageEquations, Support
from polytope.proof.rules.shifts import require_room
from polytope.proof.sparse_balls import SparseBalls, log_sums_and_shares, negated, raised, sizes_of

LEAST_WIDTH = 1e-100
MAX_GAUGE = 2**10  # so that sums of coefficients are exact
ROWS_PER_BLOCK = 256


@rule
def krawczyk(
    problem: Problem,
    zeros: Ints,
    pivots: Ints,
    centre: Floats,
    widths: Floats,
    gauge_rows: Ints,
    gauge_columns: Ints,
    gauge_values: Ints,
    rows: Ints,
    counts: Ints,
    columns: Ints,
    values: Floats,
) -> Bound:
    """Of the fixed points with these zeros, one is within `widths` of `centre`. Bound its distance.

    C is the identity, except that row `rows[k]` has only the next `counts[k]` `columns` and `values`.
    """
    equations = MessageEquations(Support(problem.term(FreeEnergy)), zeros, pivots)
    require(len(centre) == len(widths) == equations.count, f"there are {equations.count} unknowns")
    require(np.all(widths >= LEAST_WIDTH), "a width is too small")
    require(not (len(zeros) and len(gauge_rows)), "further zeros cannot be combined with a gauge")
    gauge = validated_gauge(equations, gauge_rows, gauge_columns, gauge_values)
    preconditioner = _validated_preconditioner(equations.count, rows, counts, columns, values)

    sums, conditionals = equations.sums(centre)
    residuals = raised(sizes_of(equations.residuals(centre, sums)))
    slopes = derivative(equations, conditionals, gauge, problem.budget)

    problem.budget.require()
    errors = slopes.weighted(slopes.values.radius, widths) + drift(equations, widths)
    images = _images(preconditioner, slopes, widths, problem.budget) + through(preconditioner, errors)
    margins = widths - raised(images)
    require(np.all(margins > 0), "the map does not contract")
    share = raised(through(preconditioner, residuals) / margins).max(initial=0)
    require(share < 1, "the map leaves the box")

    radius = distance(equations, Balls(centre, raised(share * widths)), problem.term(GivenTables))
    findings = {"radius": (0.0, radius), "fixed_points": (1.0, math.inf)}
    if not equations.excluded:  # else fixed points with fewer zeros may come arbitrarily near
        findings["isolated_radius"] = (0.0, radius)
    return problem.finding(**findings)


def validated_gauge(equations: MessageEquations, rows: Ints, columns: Ints, values: Ints) -> SparseBalls:
    """Nᵀ. Each of its rows is the part on the unknowns of a combination of constraints that is exactly 0."""
    require(len(rows) == len(columns) == len(values), "the gauge's arrays differ in length")
    require_indices(rows, len(rows), "a row of the gauge")
    require(np.all(np.abs(values) <= MAX_GAUGE), "a coefficient of the gauge is too large")
    height, coefficients = int(rows.max(initial=-1)) + 1, values.astype(np.float64)
    if height:
        constraints = equations.constraints()
        require_indices(columns, constraints.height, "a constraint")
        firsts, seconds = constraints.entries_in(columns, equations.energy.budget)
        terms = Balls.exact(coefficients[firsts] * constraints.values.middle[seconds])
        combined = SparseBalls.summed(height, rows[firsts], constraints.columns[seconds], terms)
        require(not sizes_of(combined.values).any(), "a row of the gauge does not cancel")
    kept = columns < equations.count
    return SparseBalls.summed(height, rows[kept], columns[kept], Balls.exact(coefficients[kept]))


def _validated_preconditioner(
    size: int, rows: Ints, counts: Ints, columns: Ints, values: Floats
) -> SparseBalls:
    """The rows of C that were given."""
    require(len(rows) == len(counts) and np.all(counts >= 1), "each row of the preconditioner needs entries")
    require(sum(counts.tolist()) == len(columns) == len(values), "the preconditioner's counts do not fit")
    require_indices(np.append(rows, columns), size, "an unknown")
    owners = np.repeat(rows, counts)
    ascending = np.all(np.diff(rows) > 0) and np.all(np.diff(owners * size + columns) > 0)
    require(ascending, "the preconditioner is not in ascending order")
    return SparseBalls(size, owners, columns, Balls.exact(values))


def derivative(
    equations: MessageEquations, conditionals: SparseBalls, gauge: SparseBalls, budget: Budget
) -> SparseBalls:
    """J = T′ − N Nᵀ, so that G′ = I − J."""
    plain = equations.mixing.product(conditionals, budget)
    transposed = SparseBalls.summed(equations.count, gauge.columns, gauge.rows, negated(gauge.values))
    fixing = transposed.product(gauge, budget)
    rows, columns = np.append(plain.rows, fixing.rows), np.append(plain.columns, fixing.columns)
    budget.require()
    return SparseBalls.summed(equations.count, rows, columns, Balls.joined(plain.values, fixing.values))


def drift(equations: MessageEquations, widths: Floats) -> Floats:
    """A bound on |T′(ν) − T′(centre)|·widths throughout the box.

    A step within the box moves the logs of an outer region by at most ±s, where s adds up the largest width
    of each of its arcs. A second derivative of m is a covariance of two such moves, so it is at most s².
    """
    energy, arcs, mixing = equations.energy, equations.support.message_arcs, equations.mixing
    largest = np.zeros(len(energy.parents))
    np.maximum.at(largest, arcs[equations.unknowns], widths)
    reach = np.bincount(energy.parents, largest).astype(np.float64)[energy.parents][arcs]
    return mixing.weighted(sizes_of(mixing.values), raised(reach**2))


def through(preconditioner: SparseBalls, vector: Floats) -> Floats:
    """A bound on |C|·vector."""
    result = vector.copy()
    given = preconditioner.weighted(np.abs(preconditioner.values.middle), vector)
    result[preconditioner.rows] = given[preconditioner.rows]
    return result


def _images(preconditioner: SparseBalls, slopes: SparseBalls, widths: Floats, budget: Budget) -> Floats:
    """A bound on |I − C (I − J)|·widths, for the midpoints of J.

    Each entry of a given row is a sum of at most n + 2 products, so it errs by less than (n + 2)·EPSILON
    times the sum of their sizes.
    """
    images = slopes.weighted(np.abs(slopes.values.middle), widths)
    rounding = (len(widths) + 2) * EPSILON * (widths + through(preconditioner, widths + images))
    given, starts, counts = np.unique(preconditioner.rows, return_index=True, return_counts=True)
    for block in in_runs(np.arange(len(given)), np.ones(len(given)), ROWS_PER_BLOCK):
        places = ranges(starts[block], counts[block])
        used, where = np.unique(preconditioner.columns[places], return_inverse=True)
        owners, entries = slopes.entries_in(used, budget)
        reached = np.unique(np.concatenate([given[block], used, slopes.columns[entries]]))
        budget.require(8.0 * len(reached) * (len(used) + 4 * len(block)))
        left, right = np.zeros((len(block), len(used))), np.zeros((len(used), len(reached)))
        left[np.repeat(block - block[:1], counts[block]), where] = preconditioner.values.middle[places]
        right[owners, np.searchsorted(reached, slopes.columns[entries])] = slopes.values.middle[entries]
        remainder = left @ right
        remainder[:, np.searchsorted(reached, used)] -= left
        remainder[np.arange(len(block)), np.searchsorted(reached, given[block])] += 1
        images[given[block]] = raised(np.abs(remainder) @ widths[reached] + rounding[given[block]])
    return images


def distance(equations: MessageEquations, point: Balls, given: GivenTables) -> float:
    """How far the given beliefs can be from those of a fixed point whose messages lie in these balls."""
    energy, layout = equations.energy, equations.energy.layout
    entries = np.flatnonzero(equations.believed & ~energy.is_inner[layout.entry_factors])
    lengths = np.bincount(layout.entry_factors[entries], minlength=layout.factor_count)[~energy.is_inner]
    require(lengths.all(), "a region has no possible entry")
    beliefs = Balls.exact(np.zeros(layout.entry_count))
    _, shares = log_sums_and_shares(equations.outer_logs(point).at(entries), lengths)
    beliefs.middle[entries], beliefs.radius[entries] = shares

    outer = np.arange(layout.factor_count)  # at a fixed point, an inner belief is any parent's marginal
    outer[energy.children] = energy.parents
    sources = outer[given.regions]
    require_room(energy.budget, layout, sources)
    both = layout.extended(given.layout.arities, given.layout.scope_variables)
    places = both.projection(sources, layout.factor_count + np.arange(len(sources)))
    terms = Balls.joined(beliefs.at(layout.entries_of(sources)), Balls.exact(-given.beliefs))
    size = len(given.beliefs)
    differences = accumulate(size, np.append(places, np.arange(size)), terms)
    largest = sizes_of(differences).max(initial=0)
    return max(math.nextafter(largest, math.inf), given.stray)
