"""Upper bounds on what each state of a maximised variable can reach, and the rule that drops states by them.

A state's ceiling is at least V(Q) of the problem in which its variable has only that state.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.layout import Layout
from messagepassing.restriction import restrict
from polytope.proof.derivation import Bound, Interval, Problem, Rejected, require, require_indices, rule
from polytope.proof.rounding import Balls, accumulate, sum_up
from polytope.proof.rules.buckets import TEMPORARIES, MiniBucket, joint_table
from polytope.proof.rules.elimination import EliminationPlan
from polytope.proof.rules.entropy import projected_out
from polytope.proof.rules.maxima import SLACK_ERROR
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.search import validated_elimination
from polytope.proof.rules.shifts import BYTES_PER_TERM, without

BLOCK_ENTRIES = 2**22  # probes are summed in blocks whose tables have about this many entries in all


@dataclass(frozen=True, eq=False, kw_only=True)
class Ceilings(Bound):
    ceilings: Floats  # for each flat state


def _with_ceilings(problem: Problem, ceilings: Floats, upper: float) -> Ceilings:
    """V is at most `upper`, and at most each variable's highest ceiling."""
    highest = np.maximum.reduceat(ceilings, problem.layout.state_offsets[:-1])
    bound = problem.bound(-math.inf, highest.min(initial=upper))
    return Ceilings(**vars(bound), ceilings=ceilings)


@rule
def exclude(problem: Problem, bound: Bound, states: Ints) -> Problem:
    """Zero some flat states of maximised variables. V ≤ max(V(child), the highest of their ceilings)."""
    if not isinstance(bound, Ceilings) or bound.origin is not problem.origin:
        raise Rejected("the bound has no ceilings for this problem")
    _validate_states(problem, states)
    highest = float(bound.ceilings[states].max(initial=-np.inf))
    tables = without(problem, states)
    return problem.child(tables, lambda interval: Interval(interval.lower, max(interval.upper, highest)))


def _validate_states(problem: Problem, states: Ints) -> None:
    require_indices(states, problem.layout.state_count, "a state")
    require(problem.maximised[problem.layout.state_variables[states]].all(), "a variable is summed")


@rule
def max_marginals(problem: Problem, elimination: Bound) -> Ceilings:
    """Ceilings from a pass back through the maximised mini-buckets.

    An entry's slack is how far it lies below its mini-bucket's message. The value of x is at most the
    elimination's upper end less the slacks that x selects. None is negative, so those on one path up the
    tree of messages suffice. Only that sum is rounded: the elimination's error covers the entries.
    """
    checked, layout = validated_elimination(problem, elimination, width=1), problem.layout
    losses = np.zeros(layout.state_count)
    senders: dict[int, list[int]] = {}
    for member, mini_bucket in checked.maxima.items():
        senders.setdefault(mini_bucket.home, []).append(member)
    contexts: dict[int, Floats] = {}  # the least sum of slacks above each entry of a message
    held = checked.size + sum(each.message.values.nbytes for each in checked.maxima.values())

    for member, mini_bucket in reversed(checked.maxima.items()):
        shape = [checked.buckets[step].states for step in mini_bucket.scope]
        problem.budget.require(held + 8 * TEMPORARIES * math.prod(shape))
        slacks = _slacks(problem, mini_bucket, shape)
        slacks += contexts.pop(member, 0.0)
        own = layout.table(losses, checked.buckets[mini_bucket.scope[0]].variable)
        np.maximum(own, slacks.min(axis=1), out=own)
        for sender in senders.get(member, []):
            problem.budget.require()
            kept = checked.maxima[sender].message.steps
            others = tuple(axis for axis, step in enumerate(mini_bucket.scope) if step not in kept)
            contexts[sender] = slacks.reshape(shape).min(axis=others).ravel()

    ceilings = checked.upper - losses * (1 - SLACK_ERROR)
    np.nextafter(ceilings, np.inf, out=ceilings, where=ceilings > -np.inf)
    return _with_ceilings(problem, ceilings, checked.upper)


def _slacks(problem: Problem, mini_bucket: MiniBucket, shape: list[int]) -> Floats:
    """With a row for each state of the mini-bucket's variable. A zero has the slack +inf."""
    joint = joint_table(problem.budget, mini_bucket.scope, shape, mini_bucket.tables)
    message = mini_bucket.message.values.ravel()
    return np.where(message > -np.inf, message, 0.0) - joint


def _says_nothing(_: Interval) -> Interval:
    """The lift of `query_part` and of no other rule, by which `probe_query` knows its problem."""
    return Interval()


def _within_query(problem: Problem) -> Bools:
    """For each factor, whether all its variables are maximised."""
    layout = problem.layout
    return np.logical_and.reduceat(problem.maximised[layout.scope_variables], layout.scope_offsets[:-1])


@rule
def query_part(problem: Problem) -> Problem:
    """The maximised variables, with the constant and the factors that hold no other."""
    layout, factors = problem.layout, np.flatnonzero(_within_query(problem))
    rest = replace(layout.only(factors), cardinalities=np.where(problem.maximised, layout.cardinalities, 1))
    restriction = restrict(rest, np.ones(rest.state_count, bool), drop_fixed=True)
    tables = Balls.joined(problem.entries.at(layout.entries_of(factors)), problem.constant)
    maximised = problem.maximised[restriction.variables]
    return problem.child(restricted_tables(tables, restriction), _says_nothing, restriction.new, maximised)


@rule
def probe_query(problem: Problem, maximum: Bound, order: Ints, states: Ints) -> Ceilings:
    """Ceilings from exact sums in which each factor chooses the query's states for itself:

        V ≤ V(query part) + ln Σ_z exp Σ_{other f} max_x θ_f(x, z).

    `maximum` bounds the first term. The sum eliminates the summed variables in `order`: once as it is, and
    once for each of the flat `states`, with x held to that state.
    """
    _validate_states(problem, states)
    of_query = _validated_maximum(problem, maximum)
    tables = _DecoupledTables(problem)
    plan = tables.validated_plan(order)

    probes, sums = [None, *states.tolist()], []
    block = min(len(probes), max(1, BLOCK_ENTRIES // plan.entries))
    for start in range(0, len(probes), block):
        problem.budget.require(tables.size + BYTES_PER_TERM * block * tables.layout.entry_count)
        columns = np.column_stack([tables.highs(state) for state in probes[start : start + block]])
        sums += plan.run(Balls(columns, np.zeros_like(columns)), False, problem.budget).upper.tolist()

    upper, *probed = (sum_up([of_query, each]) for each in sums)
    ceilings = np.full(problem.layout.state_count, upper)
    np.minimum.at(ceilings, states, probed)
    return _with_ceilings(problem, ceilings, upper)


def _validated_maximum(problem: Problem, maximum: Bound) -> float:
    for origin in maximum.origin.lineage():
        if origin.parent is problem.origin and origin.lift is _says_nothing:
            return maximum.about(origin).upper
    raise Rejected("the bound is not on this problem's query part")


class _DecoupledTables:
    """The tables max_x θ_f(x, ·) of the factors that hold a summed variable, added up in normal form."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.size = problem, BYTES_PER_TERM * problem.layout.entry_count
        problem.budget.require(self.size)
        restriction, targets = projected_out(problem.layout, problem.maximised)
        self.layout: Layout = restriction.new
        self.variables = restriction.variables
        factors = problem.layout.entry_factors
        entries = np.flatnonzero(~_within_query(problem)[factors])
        # A run is the entries of one factor that differ only in the query's states.
        self._entries = entries[np.lexsort((targets[entries], factors[entries]))]
        factors, targets = factors[self._entries], targets[self._entries]
        self._runs = np.flatnonzero(np.diff(factors, prepend=-1) | np.diff(targets, prepend=-1))
        self._targets = targets[self._runs]
        self._highs = problem.entries.highs()

    def validated_plan(self, order: Ints) -> EliminationPlan:
        require(np.array_equal(np.sort(order), self.variables), "the order must list each summed variable")
        states, scopes = self.layout.cardinalities.tolist(), [*self.layout.scopes(), []]
        numbers = np.searchsorted(self.variables, order).tolist()
        return EliminationPlan(states, [False] * len(states), scopes, numbers, self.problem.budget)

    def highs(self, state: int | None) -> Floats:
        """The entries and then a constant, rounded up, if only the x with that flat state count."""
        self.problem.budget.require()
        highs = self._highs.copy()
        if state is not None:
            highs[_entries_against(self.problem.layout, state)] = -np.inf
        maxima = np.maximum.reduceat(highs[self._entries], self._runs)
        return accumulate(self.layout.entry_count + 1, self._targets, Balls.exact(maxima)).highs()


def _entries_against(layout: Layout, state: int) -> Ints:
    """The entries in which the flat state's variable has another state."""
    variable, (starts, slots) = layout.state_variables[state], layout.incidence
    factors = layout.slot_factors[slots[starts[variable] : starts[variable + 1]]]
    is_own = layout.scope_variables[layout.slots_of(factors)] == variable
    own_states = layout.weighted_states(factors, is_own.astype(np.int64))
    return layout.entries_of(factors)[own_states != state - layout.state_offsets[variable]]
