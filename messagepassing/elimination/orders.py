"""Search for an elimination order, and measure what one costs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import scipy

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints, frozen
from messagepassing.connectivity import relation
from messagepassing.elimination.min_fill import min_fill
from messagepassing.kernels import find_root, kernel

WIDEST = 64.0  # min-fill gives up at tables of 2^WIDEST entries
NOISES = (0.0, 0.3, 1.0)  # successive tries perturb the fills by up to these shares
ENTRIES_PER_TRY = 300  # for each slot, about the table entries that one more try costs as much as
HUB_DEGREES = 5  # a sweep leaves until last the variables with this many times the mean degree


@dataclass(frozen=True, eq=False)
class Order:
    """Step k eliminates `variables[k]` from a table over it and its neighbours at that time: its clique."""

    variables: Ints
    log_sizes: Floats  # log2 of the number of entries in each step's clique
    parents: Ints  # the step that takes up each step's message, or −1
    ranks: Ints  # each step's place in a postorder of that tree, in which larger subtrees come first

    @cached_property
    def log_largest(self) -> float:
        return float(self.log_sizes.max(initial=0))

    @cached_property
    def log_total(self) -> float:
        return self.log_largest + float(np.log2(max(1, np.exp2(self.log_sizes - self.log_largest).sum())))

    @property
    def largest(self) -> float:
        """The entries in the largest clique, up to 2^1000."""
        return float(np.rint(2.0 ** min(self.log_largest, 1000)))

    @property
    def total(self) -> float:
        """The entries in all cliques, up to 2^1000."""
        return float(np.rint(2.0 ** min(self.log_total, 1000)))


def elimination_order(
    layout: Layout,
    *,
    last: Bools | None = None,
    seed: int = 0,
    tries: int = 3,
    budget: Budget | None = None,
    widest: float = WIDEST,
    cost: Callable[[Order], float] = lambda order: order.log_total,
) -> Order:
    """The order of least cost among randomised min-fill runs and sweeps, with `last` at its end.

    The order is always whole. Where min-fill meets tables of 2^widest entries, or the end of the budget,
    a sweep orders the remaining variables. The search ends early when the order is cheaper than a try.
    """
    budget, rng = budget or Budget(), np.random.default_rng(seed)
    count, weights = layout.variable_count, np.log2(layout.cardinalities)
    pairs = layout.neighbour_pairs()
    if (single := layout.cardinalities == 1).any():  # a variable with one state has no neighbours
        pairs = pairs[~single[pairs].any(axis=1)]
    late = np.zeros(count, bool) if last is None else last
    if count == 0:
        return measure_order(layout, np.arange(0))
    limit = min(widest, 4 * WIDEST) + 1e-9
    sweep = cache(lambda: _sweep(count, pairs))
    best: Order | None = None

    def better(variables: Ints) -> Order:
        order = measure_order(layout, variables[np.argsort(late[variables], kind="stable")])
        return min(best or order, order, key=cost)

    if len(pairs) > limit * count:  # more edges than any graph that can be eliminated within the limit
        return better(sweep())
    for attempt in range(max(tries, 1)):
        start = min_fill(weights, pairs, late, limit, NOISES[attempt % len(NOISES)], rng, budget)
        if len(start) == count:
            best = better(start)
        elif best is None:
            best = better(np.concatenate([start, sweep()[~np.isin(sweep(), start)]]))
        if best.total <= ENTRIES_PER_TRY * len(layout.scope_variables):
            return best
        if budget.spent or best.log_largest > limit:
            break
        limit = min(limit, best.log_total)
    return better(sweep())


def measure_order(layout: Layout, variables: Ints) -> Order:
    """The clique sizes of any order, in nearly linear time however wide it is."""
    count = layout.variable_count
    steps = np.empty(count, np.int64)
    steps[variables] = np.arange(count)
    free = layout.cardinalities[layout.scope_variables] > 1
    factors, later = layout.slot_factors[free], steps[layout.scope_variables[free]]
    firsts = np.full(layout.factor_count, count)
    np.minimum.at(firsts, factors, later)
    earlier = firsts[factors]
    later, earlier = later[later > earlier], earlier[later > earlier]

    parents, ancestors, sizes = np.full(count, -1), np.full(count, -1), np.ones(count, np.int64)
    by_later = np.argsort(later, kind="stable")
    _elimination_tree(earlier[by_later], later[by_later], parents, ancestors, sizes)
    ranks = np.zeros(count + 1, np.int64)  # the last is for the parent of the roots
    _postorder(np.argsort(-sizes, kind="stable"), parents, sizes, ranks)
    # Each step also meets itself, which closes its subtree.
    later = np.append(later, np.arange(count))
    earlier = np.append(earlier, np.arange(count))
    by_rank = np.argsort(ranks[earlier], kind="stable")
    log_sizes, weights = np.zeros(count), np.log2(layout.cardinalities[variables])
    _clique_sizes(earlier[by_rank], later[by_rank], parents, weights, log_sizes)
    return Order(frozen(variables.astype(np.int64)), frozen(log_sizes), frozen(parents), frozen(ranks[:-1]))


def _sweep(count: int, pairs: Ints) -> Ints:
    """The reverse Cuthill–McKee order, which crosses a grid diagonal by diagonal, and then the hubs."""
    degrees = np.bincount(pairs.ravel(), minlength=count)
    hubs = degrees > HUB_DEGREES * degrees[degrees > 0].mean() if len(pairs) else degrees > 0
    a, b = pairs[~hubs[pairs].any(axis=1)].T
    sweep = scipy.sparse.csgraph.reverse_cuthill_mckee(relation(a, b, count)).astype(np.int64)
    return sweep[np.argsort(hubs[sweep], kind="stable")]


@kernel
def _elimination_tree(earlier: Ints, later: Ints, parents: Ints, ancestors: Ints, sizes: Ints) -> None:
    """Liu's (1986) tree from edges sorted by their later end, and the size of each subtree."""
    for edge in range(len(later)):
        step, top = earlier[edge], later[edge]
        while step != top:
            above, ancestors[step] = ancestors[step], top
            if above < 0:
                parents[step] = above = top
            step = above
    for step in range(len(parents)):
        if parents[step] >= 0:
            sizes[parents[step]] += sizes[step]


@kernel
def _postorder(downwards: Ints, parents: Ints, sizes: Ints, ranks: Ints) -> None:
    """A step takes the first rank that its parent has free, and moves on past the subtree of each child."""
    for step in downwards:
        ranks[step] = ranks[parents[step]]
        ranks[parents[step]] += sizes[step]


@kernel
def _clique_sizes(earlier: Ints, later: Ints, parents: Ints, weights: Floats, sizes: Floats) -> None:
    """Weighted column counts (Gilbert, Ng and Peyton 1994), from edges in postorder of their earlier end.

    A variable is in the cliques on the paths up from its earlier neighbours. So its weight is added at
    each of them, taken off where successive paths meet and above its own step, and summed over subtrees.
    """
    previous, merged = np.full(len(parents), -1), np.arange(len(parents))
    for edge in range(len(later)):
        step, top = earlier[edge], later[edge]
        sizes[step] += weights[top]
        if previous[top] >= 0:
            sizes[find_root(merged, previous[top])] -= weights[top]
        previous[top] = step
        if step == top and parents[step] >= 0:
            merged[step] = parents[step]
    for step in range(len(parents)):
        if parents[step] >= 0:
            sizes[parents[step]] += sizes[step] - weights[step]
