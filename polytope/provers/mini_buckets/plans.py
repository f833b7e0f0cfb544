"""Divide each bucket of an elimination order into mini-buckets under a size limit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of, owners_of
from messagepassing.budget import Budget
from messagepassing.elimination import Order
from messagepassing.layout import Layout

CANDIDATES = 24  # a table looks for room, and a mini-bucket for partners, among this many mini-buckets
PARTNERS = 3
MAX_MATCH = 1024  # entries of a shift, each of which goes into the certificate

Scope = frozenset[int]  # of steps


@dataclass(frozen=True, eq=False)
class Plan:
    """Step k has the mini-buckets firsts[k] : firsts[k + 1], and the matches step_matches[k] : [k + 1].

    A match is a scope on which some mini-buckets of a step are made to agree. Each of them has a shift there,
    and those of match m are the shifts match_shifts[m] : match_shifts[m + 1], which add up to zero.
    """

    layout: Layout  # the factors, then the messages, the shifts and the mini-buckets, each in step order
    order: Ints
    firsts: Ints
    homes: Ints  # the mini-bucket of each factor, message and shift; one past the last is the constant
    step_matches: Ints
    match_shifts: Ints
    exact: Bools  # for each step, whether neither it nor one that feeds it is split

    @property
    def count(self) -> int:
        return int(self.firsts[-1])

    @property
    def first_shift(self) -> int:
        return len(self.homes) - int(self.match_shifts[-1])

    @property
    def first_message(self) -> int:
        return self.first_shift - self.count

    @cached_property
    def steps(self) -> Ints:
        """The step of each mini-bucket."""
        return owners_of(np.diff(self.firsts))

    @property
    def sizes(self) -> Ints:
        """The entries of each mini-bucket."""
        return self.layout.sizes[len(self.homes) :]


def depth_first(order: Order, last: Bools) -> Ints:
    """An equivalent order in which each subtree is a run, apart from `last`.

    Search goes through it backwards and meets small subtrees first, so few variables matter at a time.
    """
    parents = order.parents.tolist()
    sizes = [1] * (len(parents) + 1)
    children: list[list[int]] = [[] for _ in sizes]
    for step, parent in enumerate(parents):
        sizes[parent] += sizes[step]
        children[parent].append(step)
    pending, visits = [-1], []
    while pending:
        visits.append(pending.pop())
        pending += sorted(children[visits[-1]], key=sizes.__getitem__, reverse=True)
    variables = order.variables[visits[:0:-1]]
    return variables[np.argsort(last[variables], kind="stable")]


def plan_buckets(layout: Layout, order: Ints, limit: float, budget: Budget) -> Plan:
    """Mini-buckets of at most `limit` entries, or of one table that is larger already."""
    states = layout.cardinalities[order].tolist()
    slot_steps = np.argsort(order)[layout.scope_variables].tolist()
    ends = layout.scope_offsets.tolist()
    waiting: list[list[tuple[int, Scope]]] = [[] for _ in states]
    for factor in range(layout.factor_count):
        scope = frozenset(slot_steps[ends[factor] : ends[factor + 1]])
        waiting[min(scope)].append((factor, scope))

    homes: dict[int, int] = {}
    scopes: list[Scope] = []
    matches: list[tuple[Scope, list[int]]] = []
    firsts, step_matches, exact = [0], [0], np.ones(len(states), bool)
    for step, tables in enumerate(waiting):
        budget.require()
        parts, places = _partition(tables, states, limit)
        homes.update((table, firsts[-1] + place) for table, place in places.items())
        exact[step] &= len(parts) == 1
        for scope, members in _matches(parts, states).items():
            matches.append((scope, [firsts[-1] + member for member in sorted(members)]))
        for part in parts:
            if rest := part - {step}:
                waiting[min(rest)].append((layout.factor_count + len(scopes), rest))
                exact[min(rest)] &= exact[step]
            scopes.append(part)
        firsts.append(len(scopes))
        step_matches.append(len(matches))

    cliques = [sorted(scope) for scope in scopes]
    shifts = [sorted(scope) for scope, members in matches for _ in members]
    added = [clique[1:] for clique in cliques] + shifts + cliques
    table_homes = [homes.get(table, len(scopes)) for table in range(layout.factor_count + len(scopes))]
    return Plan(
        layout.extended(_ints(map(len, added)), order[_ints(step for scope in added for step in scope)]),
        order,
        _ints(firsts),
        _ints(table_homes + [member for _, members in matches for member in members]),
        _ints(step_matches),
        offsets_of(_ints(len(members) for _, members in matches)),
        exact,
    )


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _size(scope: Iterable[int], states: list[int]) -> int:
    return math.prod(map(states.__getitem__, scope))


def _partition(
    tables: list[tuple[int, Scope]], states: list[int], limit: float
) -> tuple[list[Scope], dict[int, int]]:
    """Put each table, from the largest down, where it adds the fewest variables and still fits."""
    whole = frozenset().union(*(scope for _, scope in tables))
    if _size(whole, states) <= limit:
        return [whole], {table: 0 for table, _ in tables}
    parts: list[Scope] = []
    sizes: list[int] = []
    places = {}
    for table, scope in sorted(tables, key=lambda pair: -_size(pair[1], states)):
        best, least = len(parts), math.inf
        for place in range(max(len(parts) - CANDIDATES, 0), len(parts)):
            growth = _size(scope - parts[place], states)
            if growth < least and (growth == 1 or growth * sizes[place] <= limit):
                best, least = place, growth
        if best == len(parts):
            parts.append(scope)
            sizes.append(_size(scope, states))
        else:
            parts[best] |= scope
            sizes[best] *= int(least)
        places[table] = best
    return parts, places


def _matches(parts: list[Scope], states: list[int]) -> dict[Scope, set[int]]:
    """Match each mini-bucket with the earlier ones that best cover it, on all that they have in common.

    Agreement on more than the eliminated variable is what enforces the short cycles that a split cuts.
    """
    matches: dict[Scope, set[int]] = {}
    for place in range(1, len(parts)):
        uncovered, earlier = parts[place], range(max(place - CANDIDATES, 0), place)
        for _ in range(PARTNERS):
            overlap, partner = max((len(uncovered & parts[other]), other) for other in earlier)
            if not overlap:
                break
            common = sorted(parts[place] & parts[partner])
            while len(common) > 1 and _size(common, states) > MAX_MATCH:
                common.pop()
            matches.setdefault(frozenset(common), set()).update((partner, place))
            uncovered -= parts[partner]
    return matches
