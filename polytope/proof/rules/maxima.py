"""The bound by each table's maximum, and the rules that discard what cannot be the maximum."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, in_runs, offsets_of, owners_of, ranges
from polytope.proof.derivation import Bound, Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import Balls, accumulate, are_whole, magnitudes, reduce_runs, sum_down, sum_up
from polytope.proof.rules.shifts import BYTES_PER_TERM, arc_runs, without

SLACK_ERROR = 2.0**-20  # the relative error of a sum of up to 2^30 rounded, non-negative terms
CACHED_TERMS = 2**15  # of a run whose temporary arrays stay in the cache
_lattices = WeakKeyDictionary[Problem, tuple[int, int] | None]()  # each new upper bound is rounded down again


def _tops(problem: Problem, highs: Floats) -> Floats:
    """Each table's maximum, or ln Σ exp for the own table of a summed variable, rounded up."""
    summed = np.zeros(problem.layout.factor_count, bool)
    summed[: problem.layout.variable_count] = ~problem.maximised
    return reduce_runs(highs, problem.layout.table_offsets, summed, +1)


@rule
def factorwise(problem: Problem) -> Bound:
    """V ≤ constant + Σ_v (max or ln Σ exp) θ_v + Σ_f max θ_f, with equality if there is no coupling f."""
    layout, lower = problem.layout, -math.inf
    if layout.factor_count == layout.variable_count:
        lows = reduce_runs(problem.entries.lows(), layout.table_offsets, ~problem.maximised, -1)
        lower = sum_down(np.append(lows, problem.constant.lows()))
    tops = _tops(problem, problem.entries.highs())
    return problem.bound(lower, sum_up(np.append(tops, problem.constant.highs())))


@rule
def prune(problem: Problem, threshold: float) -> Problem:
    """Zero the entries over maximised variables that cannot pass `threshold`: V ≤ max(threshold, V(child)).

    An entry's slack is how far it lies below its table's maximum. Choosing an entry lowers the factorwise
    bound by its slack and its states'. Choosing a state lowers it by its own slack and by the least that
    agrees with it in each coupling.
    """
    layout, highs = problem.layout, problem.entries.highs()
    tops = _tops(problem, highs)
    room = sum_up(np.concatenate([tops, problem.constant.highs(), [-threshold]]))
    least_losses = _losses(problem, highs, tops) * (1 - SLACK_ERROR)
    maximised = np.logical_and.reduceat(problem.maximised[layout.scope_variables], layout.scope_offsets[:-1])
    hopeless = (least_losses > room) & np.repeat(maximised, layout.sizes)
    tables = without(problem, np.flatnonzero(hopeless))
    return problem.child(tables, lambda interval: Interval(interval.lower, max(interval.upper, threshold)))


def _losses(problem: Problem, highs: Floats, tops: Floats) -> Floats:
    slack = np.repeat(np.where(tops > -np.inf, tops, 0), problem.layout.sizes) - highs
    of_others = np.zeros(len(slack))
    for above, below, places in arc_runs(problem, *problem.graph.arcs):
        least = np.full(len(below), np.inf)
        np.minimum.at(least, places, slack[above])
        np.add.at(of_others, above, slack[below[places]])
        np.add.at(of_others, below, least)
    return np.add(slack, of_others, out=slack)


@rule
def dominate(problem: Problem, losers: Ints, winners: Ints) -> Problem:
    """Zero states of maximised variables, each with a winner in its place; both are flat state indices.

    Moving to the winner loses at most Σ_f max over the rest of θ_f(loser, rest) − θ_f(winner, rest).
    The upper bound grows by each such loss that is positive, so a mistake costs only tightness.
    """
    _validate_pairs(problem, losers, winners)
    excess = sum_up(np.maximum(_losses_of_moving(problem, losers, winners), 0))
    tables = without(problem, losers)
    return problem.child(tables, lambda interval: Interval(interval.lower, sum_up([interval.upper, excess])))


def _validate_pairs(problem: Problem, losers: Ints, winners: Ints) -> None:
    layout = problem.layout
    require(len(losers) == len(winners), "each loser needs a winner")
    require_indices(np.append(losers, winners), layout.state_count, "a state")
    variables = layout.state_variables[losers]
    require(np.all(variables == layout.state_variables[winners]), "a winner is of another variable")
    require(problem.maximised[variables].all(), "a variable is summed")
    require(not np.isin(winners, losers).any(), "a winner is also a loser")


def _losses_of_moving(problem: Problem, losers: Ints, winners: Ints) -> Floats:
    """The most that θ can fall when a variable moves from each loser to its winner, rounded up."""
    layout, variables = problem.layout, problem.layout.state_variables[losers]
    starts, incident = layout.incidence
    degrees = np.diff(starts)[variables]
    problem.budget.require(BYTES_PER_TERM * degrees.sum())
    pairs, slots = owners_of(degrees), incident[ranges(starts[variables], degrees)]
    widths = layout.sizes[layout.slot_factors[slots]] // layout.cardinalities[variables][pairs]
    problem.budget.require(BYTES_PER_TERM * widths.sum(dtype=float))
    lost, won = ((states - layout.state_offsets[variables])[pairs] for states in (losers, winners))
    runs = in_runs(np.arange(len(slots)), widths, CACHED_TERMS)
    gains = flattened(_greatest_differences(problem, slots[run], lost[run], won[run]) for run in runs)
    np.nextafter(gains, np.inf, out=gains, where=np.isfinite(gains) & (gains != 0))
    require(np.all(gains < np.inf), "a winner has a zero where its loser has none")
    return accumulate(len(losers), pairs, Balls.exact(gains)).highs()


def _greatest_differences(problem: Problem, slots: Ints, lost: Ints, won: Ints) -> Floats:
    """For each slot, max over the rest of its factor of high(lost, rest) − low(won, rest), to nearest."""
    layout = problem.layout
    factors, strides = layout.slot_factors[slots], layout.strides[slots]
    periods = strides * layout.cardinalities[layout.scope_variables[slots]]
    blocks = layout.sizes[factors] // periods  # of consecutive entries with one state in the slot
    firsts = (layout.table_offsets[factors] + strides * lost).repeat(blocks)
    entries = ranges(firsts + periods.repeat(blocks) * ranges(0, blocks), strides.repeat(blocks))
    widths = blocks * strides
    highs = problem.entries.at(entries).highs()
    lows = problem.entries.at(entries + (strides * (won - lost)).repeat(widths)).lows()
    np.subtract(highs, lows, out=highs, where=highs > -np.inf)
    return np.maximum.reduceat(highs, offsets_of(widths)[:-1])


def score_lattice(problem: Problem) -> tuple[int, int] | None:
    """(offset, spacing) such that every finite θ(x) is offset + k·spacing, if all is whole and maximised.

    Each coupling first gives its variables what they add alone, next to its first entry. That shows, for
    one, that every cut is even in a graph with even degrees and odd weights.
    """
    if problem not in _lattices:
        _lattices[problem] = (
            _lattice(problem) if problem.maximised.all() and not problem.radii.any() else None
        )
    return _lattices[problem]


def _lattice(problem: Problem) -> tuple[int, int] | None:
    layout, tables = problem.layout, problem.tables
    if not are_whole(tables.middle) or magnitudes(tables.middle).sum() >= 2.0**52:
        return None
    theta = np.where(tables.middle > -np.inf, tables.middle, 0).astype(np.int64)
    firsts = theta[layout.table_offsets]
    theta = theta[:-1] - np.repeat(firsts[:-1], layout.sizes)
    for above, below, places in arc_runs(problem, *problem.graph.arcs):
        alone = theta[above[np.unique(places, return_index=True)[1]]]
        np.add.at(theta, below, alone)
        np.subtract.at(theta, above, alone[places])
    return int(firsts.sum()), int(np.gcd.reduce(theta)) or 1


@rule
def round_down(problem: Problem, bound: Bound) -> Bound:
    """Lower an upper bound to the lattice on which all scores lie."""
    lattice, upper = score_lattice(problem), bound.about(problem.origin).upper
    require(lattice, "not every score is a whole number")
    if lattice and abs(upper) < 2.0**52:
        offset, spacing = lattice
        upper = max(math.floor(upper) - (math.floor(upper) - offset) % spacing, -(2**52))
    return problem.bound(-math.inf, upper)


def least_score(problem: Problem) -> float:
    """A number that no finite θ(x) is below: the constant plus each table's least finite entry.

    It is +inf if a table or the constant has none, since then no θ(x) is finite.
    """
    lows = problem.tables.lows()
    finite = np.where(lows > -np.inf, lows, np.inf)
    return sum_down(np.minimum.reduceat(finite, problem.layout.table_offsets))


@rule
def refute(problem: Problem, bound: Bound) -> Bound:
    """V ≥ θ(x) for every x, whatever is summed. So an upper bound below every finite θ(x) proves V = −inf."""
    upper = bound.about(problem.origin).upper
    require(upper < least_score(problem), "the upper bound is not below every possible score")
    return problem.bound(-math.inf, -math.inf)
