"""Divide each bucket of an elimination order into mini-buckets under a size limit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.budget import Budget
from messagepassing.elimination.bucket_walk import Buckets, Groups, Scope, walk_buckets
from messagepassing.layout import Layout

CANDIDATES = 24  # a table looks for room, and a mini-bucket for partners, among this many mini-buckets
PARTNERS = 3
MAX_MATCH = 1024  # entries of a shift, each of which goes into the certificate


@dataclass(frozen=True, eq=False)
class Plan(Buckets):
    """The layout has the factors, messages and shifts, which have homes, and then the mini-buckets.

    Those added list their variables from the first eliminated to the last. A match is a scope on which some
    mini-buckets of a step are made to agree. Each of them has a shift there, and the shifts add up to zero.
    """

    step_matches: Ints  # step k has the matches step_matches[k] : step_matches[k + 1]
    match_shifts: Ints  # match m has the tables match_shifts[m] : match_shifts[m + 1]
    exact: Bools  # for each step, whether neither it nor one that feeds it is split

    @property
    def first_shift(self) -> int:
        return int(self.match_shifts[0])

    @property
    def sizes(self) -> Ints:
        """The entries of each mini-bucket."""
        return self.layout.sizes[len(self.homes) :]

    @property
    def even_weights(self) -> Floats:
        return 1 / np.diff(self.firsts)[self.steps]


def plan_buckets(layout: Layout, order: Ints, limit: float, budget: Budget) -> Plan:
    """Mini-buckets of at most `limit` entries, or of one table that is larger already."""
    states = layout.cardinalities[order].tolist()
    matches: dict[Scope, set[int]] = {}  # in order of their steps, each of which is its scope's least

    def divide(step: int, tables: dict[int, Scope]) -> Groups:
        parts, groups = _partition(tables, states, limit)
        matches.update(_matches(parts, states))
        return groups

    buckets = walk_buckets(layout, order, budget, limit=limit, divide=divide)
    shifts = [sorted(scope) for scope, members in matches.items() for _ in members]
    homes = _ints(buckets.firsts[min(scope)] + place for scope in matches for place in sorted(matches[scope]))
    tables = buckets.layout.extended(_ints(map(len, shifts)), order[_ints(chain.from_iterable(shifts))])
    sent = buckets.layout.only(buckets.messages)
    joints = np.insert(sent.scope_variables, sent.scope_offsets[:-1], order[buckets.steps])

    exact = [*(np.diff(buckets.firsts) == 1), True]
    receivers = np.append(buckets.steps, len(order))[buckets.homes[buckets.messages]]
    for sender, receiver in zip(buckets.steps.tolist(), receivers.tolist(), strict=True):
        exact[receiver] &= exact[sender]
    return Plan(
        tables.extended(sent.arities + 1, joints),
        order,
        buckets.firsts,
        buckets.messages,
        homes=np.append(buckets.homes, homes),
        step_matches=np.searchsorted(_ints(map(min, matches)), np.arange(len(order) + 1)),
        match_shifts=len(buckets.homes) + offsets_of(_ints(map(len, matches.values()))),
        exact=np.array(exact[:-1], bool),
    )


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _size(scope: Iterable[int], states: list[int]) -> int:
    return math.prod(map(states.__getitem__, scope))


def _partition(tables: dict[int, Scope], states: list[int], limit: float) -> tuple[list[Scope], Groups]:
    """Scopes and their tables. Each table, from the largest down, goes where it adds least and still fits."""
    parts: list[Scope] = []
    sizes: list[int] = []
    groups: Groups = []
    for table, scope in sorted(tables.items(), key=lambda pair: -_size(pair[1], states)):
        best, least = None, math.inf
        for place in range(max(len(parts) - CANDIDATES, 0), len(parts)):
            growth = _size(scope - parts[place], states)
            if growth < least and (growth == 1 or growth * sizes[place] <= limit):
                best, least = place, growth
        if best is None:
            parts.append(scope)
            sizes.append(_size(scope, states))
            groups.append([table])
        else:
            parts[best] |= scope
            sizes[best] *= int(least)
            groups[best].append(table)
    return parts, groups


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
