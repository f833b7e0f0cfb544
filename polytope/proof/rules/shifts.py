"""Rules that leave θ(x) as it is for every x."""

from collections.abc import Iterator

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, in_runs, owners_of
from messagepassing.budget import Budget
from messagepassing.layout import REMEMBERED_TERMS, Layout
from messagepassing.validation import MAX_ARITY
from polytope.proof.derivation import Interval, Problem, Rejected, require, require_indices, rule
from polytope.proof.rounding import Balls, RunningSums

BYTES_PER_TERM = 96  # the temporary arrays behind one added term
BYTES_PER_HELD_TERM = 24  # its three indices
RUN_TERMS = 2**17  # of each run of a larger step
MAX_LOG2_SIZE = 40  # of a table, so that sizes and their sums fit an int64
BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)

ArcEntries = tuple[Ints, Ints, Ints]


def require_room(budget: Budget, layout: Layout, factors: Ints) -> None:
    """For a term at each entry of the factors, or at each slot if variables of one state make those more."""
    budget.require(BYTES_PER_TERM * np.maximum(layout.sizes, layout.arities)[factors].sum(dtype=float))


def arc_entries(problem: Problem, parents: Ints, children: Ints) -> ArcEntries:
    """The arcs' parent entries, their child entries, and for each of the former its place in the latter."""
    _validate_arcs(problem.layout, parents, children)
    require_room(problem.budget, problem.layout, parents)
    try:
        return problem.layout.arc_entries(parents, children)
    except ValueError as error:
        raise Rejected(str(error)) from error


def arc_runs(problem: Problem, parents: Ints, children: Ints) -> Iterator[ArcEntries]:
    """`arc_entries` for one run of the arcs after another, so that those of a large model are never held."""
    _validate_arcs(problem.layout, parents, children)
    sizes = np.maximum(problem.layout.sizes, problem.layout.arities)[parents]
    if sizes.sum(dtype=float) <= REMEMBERED_TERMS:
        yield arc_entries(problem, parents, children)
        return
    for arcs in in_runs(np.arange(len(parents)), sizes, RUN_TERMS):
        yield arc_entries(problem, parents[arcs], children[arcs])


def _held_runs(problem: Problem, parents: Ints, children: Ints) -> list[ArcEntries]:
    """All the runs at once. If there are many, their indices take 32 bits where those suffice."""
    _validate_arcs(problem.layout, parents, children)
    terms = problem.layout.sizes[parents].sum(dtype=float)
    problem.budget.require(BYTES_PER_HELD_TERM * terms)
    runs = arc_runs(problem, parents, children)
    if terms <= REMEMBERED_TERMS or terms + problem.layout.entry_count >= 2**31:
        return list(runs)
    kind: type = np.int32
    return [(above.astype(kind), below.astype(kind), places.astype(kind)) for above, below, places in runs]


def _validate_arcs(layout: Layout, parents: Ints, children: Ints) -> None:
    require(len(parents) == len(children), "each arc needs a parent and a child")
    require_indices(np.append(parents, children), layout.factor_count, "a factor")
    require(np.all(layout.arities[children] <= layout.arities[parents]), "a child is wider than its parent")


def _sums_from(problem: Problem) -> RunningSums:
    """Sums that start from the problem's entries, followed by its constant."""
    sums = RunningSums(problem.layout.entry_count + 1)
    sums.add(slice(-1), problem.entries)
    sums.add(slice(-1, None), problem.constant)
    return sums


def with_terms(problem: Problem, targets: Ints, terms: Balls) -> Balls:
    """The problem's tables with each term added at its target; the one past the entries is the constant."""
    sums = _sums_from(problem)
    sums.add(targets, terms)
    return sums.finished()


def with_scopes(problem: Problem, arities: Ints, variables: Ints) -> Layout:
    """The problem's layout followed by more scopes, if their tables would fit in memory."""
    log_sizes = np.bincount(owners_of(arities), np.log2(problem.layout.cardinalities[variables]))
    problem.budget.require(BYTES_PER_TERM * np.exp2(np.minimum(log_sizes, 2 * MAX_LOG2_SIZE)).sum())
    require(log_sizes.max(initial=0) <= MAX_LOG2_SIZE, "a table is too large")
    require(arities.max(initial=0) <= MAX_ARITY, "a scope has too many variables")
    return problem.layout.extended(arities, variables)


@rule
def shift(problem: Problem, parents: Ints, children: Ints, messages: Floats) -> Problem:
    """θ_child += δ and θ_parent −= δ along each arc, where `messages` holds each arc's table δ in turn."""
    _validate_arcs(problem.layout, parents, children)
    needed = problem.layout.sizes[children].sum(dtype=float)
    require(len(messages) == needed, f"the arcs need {needed:.0f} message entries")
    sums = _sums_from(problem)
    sums.add(problem.layout.entries_of(children), Balls.exact(messages))
    for above, below, places in arc_runs(problem, parents, children):
        sums.add(above, Balls.exact(-messages[places]))
        messages = messages[len(below) :]
    return problem.child(sums.finished(), Interval.unchanged)


@rule
def add_factors(problem: Problem, arities: Ints, variables: Ints) -> Problem:
    """Append factors with log-tables of 0, on ascending scopes of two or more variables."""
    require(np.all(arities >= 2) and sum(arities.tolist()) == len(variables), "the arities do not fit")
    require_indices(variables, problem.layout.variable_count, "a variable")
    ascending = (np.diff(variables) > 0) | (np.diff(owners_of(arities)) > 0)
    require(ascending.all(), "a scope is not in ascending order")
    layout = with_scopes(problem, arities, variables)
    zeros = Balls.exact(np.zeros(layout.entry_count - problem.layout.entry_count))
    return problem.child(Balls.joined(problem.entries, zeros, problem.constant), Interval.unchanged, layout)


def without(problem: Problem, entries: Ints) -> Balls:
    """The problem's tables with the given entries made exact zeros."""
    tables = Balls.joined(problem.entries, problem.constant)
    tables.middle[entries], tables.radius[entries] = -np.inf, 0
    return tables


@rule
def propagate(
    problem: Problem, rounds: int, parents: Ints | None = None, children: Ints | None = None
) -> Problem:
    """Spread zeros along arcs, by default those from each coupling to its variables, for up to `rounds`.

    A parent's entry is zero if the child's that agrees with it is, and a child's is if all that agree are.
    """
    require(rounds >= 0, "the number of rounds is negative")
    require((parents is None) == (children is None), "parents and children must be given together")
    if parents is None or children is None:
        parents, children = problem.graph.arcs
    zero = spread(
        problem.graph.theta == -np.inf, _held_runs(problem, parents, children), rounds, problem.budget
    )
    return problem.child(without(problem, np.flatnonzero(zero)), Interval.unchanged)


def spread(zero: Bools, runs: list[tuple[Ints, Ints, Ints]], rounds: int, budget: Budget) -> Bools:
    """The rounds of `propagate`, in place, along runs of arcs that are each given as `arc_entries`."""
    for _ in range(rounds):
        budget.require()
        known = np.count_nonzero(zero)
        before = zero.copy()
        for above, below, places in runs:
            zero[above[before[below][places]]] = True
        before = zero.copy()
        for above, below, places in runs:
            supported = np.zeros(len(below), bool)
            supported[places[~before[above]]] = True
            zero[below[~supported]] = True
        if np.count_nonzero(zero) == known:
            break
    return zero


@rule
def probe(problem: Problem, states: Ints) -> Problem:
    """Assume each of the flat states in turn and spread zeros; zero it if some variable has no state left.

    Each bit of a word follows one assumption, and is set for whatever that has not ruled out.
    """
    layout, starts = problem.layout, problem.layout.state_offsets[:-1]
    require_indices(states, layout.state_count, "a state")
    above, below, places = arc_entries(problem, *problem.graph.arcs)
    possible, beneath = problem.graph.theta > -np.inf, below[places]
    for first in range(0, len(states), len(BITS)):
        assumed = states[first : first + len(BITS)]
        bits, alive = BITS[: len(assumed)], np.where(possible, ~np.uint64(0), np.uint64(0))
        for bit, state, variable in zip(bits, assumed, layout.state_variables[assumed], strict=True):
            own = np.arange(starts[variable], starts[variable] + layout.cardinalities[variable])
            alive[own[own != state]] &= ~bit
        surviving, settled = ~np.uint64(0), False
        while not settled:
            problem.budget.require()
            before = alive[: layout.state_count] & surviving
            supported = np.zeros(len(below), np.uint64)
            np.bitwise_and.at(alive, above, alive[beneath])
            np.bitwise_or.at(supported, places, alive[above])
            np.bitwise_and.at(alive, below, supported)
            surviving = np.bitwise_and.reduce(np.bitwise_or.reduceat(alive[: layout.state_count], starts))
            settled = np.array_equal(before, alive[: layout.state_count] & surviving)
        possible[assumed[(bits & surviving) == 0]] = False
    return problem.child(without(problem, np.flatnonzero(~possible)), Interval.unchanged)
