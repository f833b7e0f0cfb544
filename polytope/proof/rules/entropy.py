"""Both sides of a sum from ln Σ exp θ = max over q of E_q θ + H(q)."""

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.layout import Layout
from messagepassing.restriction import Restriction, restrict, states_allowed
from polytope.proof.derivation import Interval, Problem, require, rule
from polytope.proof.rounding import LIBRARY_ERROR, Balls, accumulate, log_sum, logs_of, magnitudes, sum_up
from polytope.proof.rules.shifts import arc_entries, with_terms, without

CERTAIN = 2**24  # a probability is its share of this, so that probabilities add up exactly
UNDERFLOW = 2.0**-1000
PRODUCT_ERROR = 2.0**-46  # 128 roundings: of an entry times the probability of each of its states


def projected_out(layout: Layout, removed: Bools) -> tuple[Restriction, Ints]:
    """The layout without some variables, and where each old entry goes; one past the end is the constant."""
    restriction = restrict(layout, states_allowed(layout, np.where(removed, 0, -1)), drop_fixed=True)
    targets = np.zeros(layout.entry_count, np.int64)
    targets[restriction.sources] = restriction.targets
    strides = layout.strides * removed[layout.scope_variables]
    steps = layout.weighted_states(np.arange(layout.factor_count), strides)
    return restriction, targets[np.arange(layout.entry_count) - steps]


@rule
def average(problem: Problem, shares: Ints) -> Problem:
    """Replace θ by E_q θ + H(q) over the variables that have a distribution q = shares / CERTAIN.

    They are independent under q, and summed; the others have shares of 0. V can only fall. Summing the
    rest exactly gives the structured mean-field bound (Saul and Jordan 1996).
    """
    layout, averaged = problem.layout, _validated_averaged(problem, shares)
    chances = np.where(averaged[layout.state_variables], shares / CERTAIN, 1.0)

    # A table has under 2^40 entries, so no product of its probabilities underflows.
    above, below, places = arc_entries(problem, *problem.graph.arcs)
    weights = np.append(chances, np.ones(layout.entry_count - layout.state_count))
    np.multiply.at(weights, above, chances[below[places]])
    used, uncertain = np.flatnonzero(weights), chances[(chances > 0) & (chances < 1)]
    expectations = _weighted(problem.entries.at(used), weights[used])
    entropies = -uncertain * np.log(uncertain)
    terms = Balls.joined(expectations, Balls(entropies, 2 * LIBRARY_ERROR * entropies), problem.constant)
    restriction, targets = projected_out(layout, averaged)
    constant = restriction.new.entry_count
    tables = accumulate(constant + 1, np.append(targets[used], np.full(len(uncertain) + 1, constant)), terms)
    maximised = problem.maximised[restriction.variables]
    return problem.child(tables, Interval.lower_only, restriction.new, maximised, restriction.decoder)


def _validated_averaged(problem: Problem, shares: Ints) -> Bools:
    """Whether each variable has a distribution."""
    require(len(shares) == problem.layout.state_count, "each state needs a share")
    require(np.all((shares >= 0) & (shares <= CERTAIN)), "a share is out of range")
    totals = np.add.reduceat(shares, problem.layout.state_offsets[:-1])
    require(np.all((totals == 0) | (totals == CERTAIN)), "a distribution does not sum to 1")
    require(not problem.maximised[totals > 0].any(), "a maximised variable is averaged")
    return totals > 0


def _weighted(entries: Balls, weights: Floats) -> Balls:
    """Each entry times its weight, which is a rounded product of probabilities."""
    middle = weights * entries.middle
    radius = (1 + PRODUCT_ERROR) * weights * entries.radius + PRODUCT_ERROR * magnitudes(middle) + UNDERFLOW
    return Balls(middle, radius)


@rule
def maximise(problem: Problem) -> Problem:
    """Maximise the summed variables too, and add the most entropy they can have. V can only rise."""
    entropies = _most_entropy(problem)
    tables = with_terms(problem, np.full(len(entropies.middle), problem.layout.entry_count), entropies)
    return problem.child(tables, Interval.upper_only, maximised=np.ones_like(problem.maximised))


@rule
def sum_all(problem: Problem) -> Problem:
    """Sum the maximised variables too. V can only rise."""
    return problem.child(problem.tables, Interval.upper_only, maximised=np.zeros_like(problem.maximised))


@rule
def neglect(problem: Problem, depth: float) -> Problem:
    """Zero the entries more than `depth` below their table's maximum, and allow for all they could add."""
    layout, highs = problem.layout, problem.entries.highs()
    tops = np.maximum.reduceat(highs, layout.table_offsets[:-1])
    far = highs < np.nextafter(tops - depth, -np.inf)[layout.entry_factors]
    rest = sum_up(np.concatenate([tops, problem.constant.highs(), _most_entropy(problem).highs(), [-depth]]))
    tables = without(problem, np.flatnonzero(far))
    return problem.child(tables, lambda found: Interval(found.lower, log_sum([found.upper, rest], +1)))


def _most_entropy(problem: Problem) -> Balls:
    return logs_of(problem.layout.cardinalities[~problem.maximised].astype(float))
