"""Choose an order and a size limit for some work and memory, and divide the buckets into mini-buckets."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.elimination import Order, elimination_order, measure_order
from messagepassing.elimination.annealed_orders import (
    FIRST_SWEEPS,
    MOST_SWEEPS,
    WIDEST_TO_ANNEAL,
    annealed_order,
    annealing_seconds,
)
from messagepassing.elimination.bucket_walk import Buckets, Groups, Scope, walk_buckets

CANDIDATES = 24  # a table looks for room, and a mini-bucket for partners, among this many mini-buckets
PARTNERS = 3
MOST_OVERLAP = 2  # variables added to a mini-bucket; on a dense graph it would otherwise fill up
MAX_MATCH = 1024  # entries of a shift, each of which goes into the certificate
SUM_COST = 2.5  # of a summed variable's entry, against a maximised one's
LARGEST_LIMIT, LEAST_LIMIT = 2**24, 2**6  # unless memory demands less
TEMPORARIES = 3  # tables the size of a mini-bucket that its elimination holds at once
HUGE = 100  # log2 of a size that stands for all larger ones
WORK_PER_TRY = 150  # for each slot: the work that justifies one more try at an order
MEMORY_SHARE = 0.5  # for the tables of a plan; the rest is for search
LEAST_ANNEALING_GAIN = 0.5  # in log2 of the entries; after a run that gains less, the next waits for a round
REHEATING_SWEEPS = 300  # fewer change an order too little, and more forget it
REHEATING_PATIENCE = 6  # runs in a row that may fail
WIDTH_COST = 0.1  # in log2 of the splits, for each doubling of the entries, which a search must tell apart

Cost = Callable[[Order], float]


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


class Sizing:
    """Work is counted in entries of mini-buckets, with those of summed variables as dearer."""

    def __init__(self, layout: Layout, maximised: Bools) -> None:
        self.layout, self.maximised = layout, maximised
        self.variables = np.argsort(maximised, kind="stable")
        self.order = measure_order(layout, self.variables)
        self.narrowest = self.order  # of those considered, the one with the fewest entries
        self._copies = 1.0  # in the last plan, the entries for each clique over the limit, in limits
        self._seed = 0
        self._sweeps = FIRST_SWEEPS  # of the next annealing
        self._annealed = False  # whether annealing has beaten min-fill, whose further tries are then in vain

    def work(self, order: Order, limit: float) -> float:
        sizes = np.exp2(np.minimum(order.log_sizes, HUGE))
        costs = np.where(self.maximised[order.variables], 1, SUM_COST)
        return float(costs @ np.where(sizes <= limit, sizes, self._copies * limit))

    def memory(self, limit: float) -> float:
        return 8 * (self.work(self.order, limit) + TEMPORARIES * limit) / MEMORY_SHARE

    def limit(self, work: float, memory: int) -> int:
        """The largest power of two that keeps to both."""
        limit = LARGEST_LIMIT
        while limit > 1 and self.memory(limit) > memory:
            limit //= 2
        while limit > LEAST_LIMIT and self.work(self.order, limit) > work:
            limit //= 2
        return limit

    def allows_exact(self, order: Order, work: float, memory: int) -> bool:
        fits = 8 * (order.total / 2 + TEMPORARIES * order.largest) < memory
        return fits and order.log_largest < HUGE and self.work(order, math.inf) <= work

    def reorder(self, work: float, exact_work: float, budget: Budget) -> None:
        """Look for an order that is exact within `exact_work`, or else whose cliques pass the limit least."""
        cost = self._cost(self._excess(work, budget), exact_work, budget.memory)
        if self.allows_exact(self.narrowest, exact_work, budget.memory):
            self._consider(self.narrowest, cost)
        elif not self._annealed:
            tries = 1 + int(work / (WORK_PER_TRY * (1 + len(self.layout.scope_variables))))
            self._consider(self._greedy_order(tries, cost, budget), cost)

    def anneal(self, work: float, exact_work: float, budget: Budget) -> None:
        """Anneal fresh orders and, for a maximum, reheat the best. None can keep some variables for last.

        Splits compare only annealed orders. A grid's greedy one has more splits, and still the better bound.
        """
        is_maximum = self.maximised.all()
        if self.maximised.any() and not is_maximum:
            return
        if not (is_maximum and self._annealed):
            by_excess = self._cost(self._excess(work, budget), exact_work, budget.memory)
            self._anneal_afresh(by_excess, exact_work, budget)
        if is_maximum and self._annealed:
            by_splits = self._cost(self._splits(work, budget), exact_work, budget.memory)
            self._anneal_afresh(by_splits, exact_work, budget)
            self._reheat(by_splits, exact_work, budget)

    def _anneal_afresh(self, cost: Cost, exact_work: float, budget: Budget) -> None:
        """From min-fill, each time twice as slowly as the last, while that makes the cliques smaller."""
        while self._may_anneal(self._sweeps, exact_work, budget):
            start = self._greedy_order(2, lambda order: order.log_total, budget)
            if start.log_largest > WIDEST_TO_ANNEAL:
                return
            found = annealed_order(self.layout, start, self._sweeps, self._seed, budget)
            gain = self.narrowest.log_total - found.log_total
            self._sweeps = min(2 * self._sweeps, MOST_SWEEPS)
            self._annealed |= self._consider(found, cost)
            if gain < LEAST_ANNEALING_GAIN:
                return

    def _reheat(self, cost: Cost, exact_work: float, budget: Budget) -> None:
        """Climb through orders of much the same width, whose splits differ by a factor of two."""
        failures = 0
        while failures < REHEATING_PATIENCE and self._may_anneal(REHEATING_SWEEPS, exact_work, budget):
            self._seed += 1
            found = annealed_order(self.layout, self.order, REHEATING_SWEEPS, self._seed, budget)
            failures = 0 if cost(found) < cost(self.order) else failures + 1
            self._consider(found, cost)

    def _may_anneal(self, sweeps: int, exact_work: float, budget: Budget) -> bool:
        is_needed = not self.allows_exact(self.order, exact_work, budget.memory)
        return is_needed and annealing_seconds(self.layout, sweeps) <= budget.seconds_left

    def _cost(self, looseness: Cost, exact_work: float, memory: int) -> Cost:
        """An order that allows exact elimination beats all that do not."""

        def cost(order: Order) -> float:
            if self.allows_exact(order, exact_work, memory):
                return order.log_total - HUGE
            return looseness(order)

        return cost

    def _excess(self, work: float, budget: Budget) -> Cost:
        """How far the cliques pass the limit. The total size is a poor guide: it makes all a grid's wide."""
        log_limit = math.log2(self.limit(work, budget.memory))
        return lambda order: float(np.maximum(order.log_sizes - log_limit, 0).sum())

    def _splits(self, work: float, budget: Budget) -> Cost:
        """The splits of the order's plan, as a log. Among narrow orders they foretell the bound best."""
        limit = self.limit(work, budget.memory)
        untimed = replace(budget, deadline=math.inf)  # a plan takes far less time than the annealing

        @cache
        def splits(order: Order) -> float:
            plan = plan_buckets(self.layout, depth_first(order, self.maximised), limit, untimed)
            return math.log2(1 + plan.count - self.layout.variable_count) + WIDTH_COST * order.log_total

        return splits

    def _greedy_order(self, tries: int, cost: Cost, budget: Budget) -> Order:
        seed, self._seed = self._seed, self._seed + 1
        last = self.maximised
        return elimination_order(self.layout, last=last, seed=seed, tries=tries, budget=budget, cost=cost)

    def _consider(self, found: Order, cost: Cost) -> bool:
        """Take the order unless it costs more than the present one, and say whether it was taken."""
        self.narrowest = min(found, self.narrowest, key=lambda order: order.log_total)
        self.order = min(found, self.order, key=cost)
        self.variables = depth_first(self.order, self.maximised)
        return self.order is found

    def plan(self, limit: float, budget: Budget) -> Plan:
        is_mixed = bool(self.maximised.any() and not self.maximised.all())
        plan = plan_buckets(self.layout, self.variables, limit, budget, overlap=is_mixed)
        sizes = np.exp2(np.minimum(self.order.log_sizes, HUGE))
        if (wide := sizes > limit).any():
            self._copies = max((plan.sizes.sum() - sizes[~wide].sum()) / (limit * wide.sum()), 0.25)
        return plan


def depth_first(order: Order, last: Bools) -> Ints:
    """An equivalent order in which each subtree is a run, apart from `last`.

    Search goes through it backwards and meets small subtrees first, so few variables matter at a time.
    """
    variables = order.variables[np.argsort(order.ranks)]
    return variables[np.argsort(last[variables], kind="stable")]


def plan_buckets(layout: Layout, order: Ints, limit: float, budget: Budget, *, overlap: bool = False) -> Plan:
    """Mini-buckets of at most `limit` entries, or of one table that is larger already."""
    neighbours = _neighbours(layout, order) if overlap and limit < math.inf else None
    states = layout.cardinalities[order].tolist()
    matches: dict[Scope, set[int]] = {}  # in order of their steps, each of which is its scope's least

    def divide(step: int, tables: dict[int, Scope]) -> Groups:
        parts, groups = _partition(tables, states, limit)
        if neighbours:
            parts = _overlapping(parts, neighbours, states, limit)
        matches.update(_matches(parts, states))
        return list(zip(groups, parts, strict=True))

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


def _partition(
    tables: dict[int, Scope], states: list[int], limit: float
) -> tuple[list[Scope], list[list[int]]]:
    """Scopes and their tables. Each table, from the largest down, goes where it adds least and still fits."""
    parts: list[Scope] = []
    sizes: list[int] = []
    groups: list[list[int]] = []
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


def _neighbours(layout: Layout, order: Ints) -> list[set[int]]:
    """For each step, those whose variables share a factor with its own."""
    neighbours: list[set[int]] = [set() for _ in order]
    for a, b in np.argsort(order)[layout.neighbour_pairs()].tolist():
        neighbours[a].add(b)
        neighbours[b].add(a)
    return neighbours


def _overlapping(
    parts: list[Scope], neighbours: list[set[int]], states: list[int], limit: float
) -> list[Scope]:
    """Each scope after the first takes in the bucket's variables that neighbour its own, while they fit.

    A split cuts the short cycles through those. Once two mini-buckets share them, a match mends the cut.
    """
    every, wider = frozenset().union(*parts), parts[:1]
    for scope in parts[1:]:
        nearby = frozenset().union(*(every & neighbours[step] for step in scope)) - scope
        for step in sorted(nearby)[:MOST_OVERLAP]:
            if _size(scope, states) * states[step] <= limit:
                scope |= {step}
        wider.append(scope)
    return wider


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
