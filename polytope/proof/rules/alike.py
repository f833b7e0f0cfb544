"""Sum over how many of some interchangeable spins are +1, and not over which."""

import numpy as np

from messagepassing.arrays import Ints, offsets_of, ranges
from messagepassing.layout import Layout
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.matrices import UNDERFLOW
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, sum_down, sum_up
from polytope.proof.rules.marginals import outward
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.spins import SpinForm, spin_form


@rule
def count_alike(problem: Problem, groups: Ints) -> Problem:
    """Replace each group of spins by the number of them that are +1.

    If a spin's field and couplings depend only on the groups, so does θ on the counts. Whatever they differ
    by from those of the groups' first members widens the result.
    """
    form, count = spin_form(problem), problem.layout.variable_count
    require(len(groups) == count, "each variable needs a group")
    require_indices(groups, count, "a group")
    sizes = np.bincount(groups)
    require(sizes.min() > 0, "a group is empty")
    lumped = _lumped(form, groups, sizes)
    layout, tables = _on_counts(problem, lumped, sizes)

    ones = ranges(0, sizes + 1)
    shares = np.array([sizes.repeat(sizes + 1) - ones, ones]) / sizes.repeat(sizes + 1)
    starts, error = layout.state_offsets[:-1], lumped.error

    def lift(interval: Interval) -> Interval:
        ends = Interval(sum_down([interval.lower, -error]), sum_up([interval.upper, error]))
        if interval.marginals is None or error > 1 / 8:
            return ends
        # Moving θ by at most e ≤ 1/8 moves a probability by a factor within e^±2e, and so within 1 ± 3e.
        relative = 3 * error + 2 * (count + 4) * EPSILON
        lows, highs = (
            np.add.reduceat(shares * end, starts, axis=1).T[groups].ravel()
            for end in np.clip(interval.marginals, 0, 1)
        )
        return ends._replace(marginals=(outward(lows, relative, -1), outward(highs, relative, +1)))

    def decoded(counts: Ints) -> Ints:
        ranks = ranges(0, sizes)[np.argsort(np.argsort(groups, kind="stable"))]
        return np.where(counts[groups] < 0, -1, ranks < counts[groups])

    return problem.child(tables, lift, layout, np.zeros(len(sizes), bool), decoded, (shares, starts, groups))


def _lumped(form: SpinForm, groups: Ints, sizes: Ints) -> SpinForm:
    """The coefficients of the groups. The diagonal has the coupling between two members of one."""
    members, offsets = np.argsort(groups, kind="stable"), offsets_of(sizes)
    firsts, lasts = members[offsets[:-1]], members[offsets[1:] - 1]
    couplings, fields = form.couplings[np.ix_(firsts, firsts)], form.fields[firsts]
    np.fill_diagonal(couplings, form.couplings[firsts, lasts])
    differences = np.triu(form.couplings - couplings[np.ix_(groups, groups)], 1)
    distance = np.abs(differences).sum() + np.abs(form.fields - fields[groups]).sum()
    error = sum_up([form.error, distance * (1 + (differences.size + 4) * EPSILON)])
    return SpinForm(couplings, fields, form.constant, error)


def _on_counts(problem: Problem, lumped: SpinForm, sizes: Ints) -> tuple[Layout, Balls]:
    """With k of its n spins at +1, a group has C(n, k) states, each with the total M = 2k − n."""
    count, pairs = len(sizes), np.argwhere(np.triu(lumped.couplings, 1))
    arities = np.repeat([1, 2], [count, len(pairs)])
    layout = Layout(sizes + 1, offsets_of(arities), np.append(np.arange(count), pairs))
    problem.budget.require(BYTES_PER_TERM * layout.entry_count)

    owners, ones = layout.state_variables, ranges(0, sizes + 1)
    members = sizes[owners]
    totals = 2 * ones - members
    log_factorials = np.append(0, np.cumsum(np.log(np.arange(1, sizes.max() + 1))))
    ways = log_factorials[members] - log_factorials[ones] - log_factorials[members - ones]
    linear = lumped.fields[owners] * totals
    within = lumped.couplings.diagonal()[owners] * ((totals**2 - members) // 2)
    of_ways = 2 * (LIBRARY_ERROR + (members + 4) * EPSILON) * log_factorials[members]
    own = Balls(ways + linear + within, of_ways + 2 * EPSILON * (np.abs(linear) + np.abs(within)) + UNDERFLOW)

    tables = layout.entry_factors[layout.state_count :] - count
    firsts, seconds = pairs[tables].T
    first_ones, second_ones = np.divmod(ranges(0, layout.sizes[count:]), sizes[seconds] + 1)
    products = (2 * first_ones - sizes[firsts]) * (2 * second_ones - sizes[seconds])
    between = lumped.couplings[firsts, seconds] * products
    joint = Balls(between, EPSILON * np.abs(between) + UNDERFLOW)
    return layout, Balls.joined(own, joint, Balls.exact(np.array([lumped.constant])))
