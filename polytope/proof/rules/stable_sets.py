"""Branch and bound for the heaviest stable set, run by the checker itself, with colourings as the bounds.

A set S of variables is worth W(S) = Σ_v gain_v − Σ_{u<v} penalty_uv. Two variables conflict if their penalty
is at least the lesser gain. Dropping that one from a set that holds both loses nothing, so some best set has
no conflict, and takes at most one from each class of variables that all conflict (Tomita and Seki 2003).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.budget import Budget
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.whole_costs import WholeCosts, pair_tables, whole_costs

CAP = 2**40
MAX_VARIABLES = 2**12  # so that the sum of all gains is a whole double
BATCH_ENTRIES = 2**18  # nodes × variables
BYTES_PER_PAIR = 32  # of variables: the matrices of penalties and conflicts, and their copies
BYTES_PER_ENTRY = 64  # of a batch at work, with its temporary arrays


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchedSets(Bound):
    """A bound, and what the search came across. Nothing is claimed of that."""

    hint: Ints | None  # the assignment of the best set, if that is worth more than the threshold
    nodes: int


@rule
def stable_set_search(problem: Problem, exponent: int, order: Ints, threshold: int) -> SearchedSets:
    """Bound a binary problem by the worth of its best set, or by the threshold if that is more.

    The order of the variables decides only how long this takes.
    """
    count = problem.layout.variable_count
    require(np.all(problem.layout.cardinalities == 2), "a variable is not binary")
    require(np.array_equal(np.sort(order), np.arange(count)), "the order is not a permutation")
    sets = stable_sets(problem, exponent)
    total = int(sets.gains.sum())
    require(0 <= threshold <= total, "the threshold is out of range")

    search = _Search(sets.gains[order], sets.penalties[np.ix_(order, order)], threshold, problem.budget)
    search.run()

    bound = problem.bound(-np.inf, sets.whole.upper(total - search.best))
    hint = None if search.members is None else sets.better_states ^ ~search.members[np.argsort(order)]
    return SearchedSets(**vars(bound), hint=hint, nodes=search.nodes)


class StableSets(NamedTuple):
    """An assignment costs at least Σ gains − W(S), where S holds the variables in their better states."""

    whole: WholeCosts
    better_states: Ints
    gains: Ints
    penalties: Ints  # [variable, variable], and CAP for a conflict


def stable_sets(problem: Problem, exponent: int) -> StableSets:
    """For a binary problem. A pair's costs are left out, apart from that of its two better states."""
    count = problem.layout.variable_count
    require(0 < count <= MAX_VARIABLES, "the number of variables is out of range")
    problem.budget.require(BYTES_PER_PAIR * count**2)
    whole = whole_costs(problem, exponent, CAP)
    tables = pair_tables(problem, whole.costs, np.int64)
    better, gains = (tables.own[:, 1] == 0).astype(np.int64), tables.own.max(axis=1)
    firsts, seconds = tables.ends.T
    penalties = np.zeros((count, count), np.int64)
    costs = tables.pairs[np.arange(len(firsts)), better[firsts], better[seconds]]
    np.maximum.at(penalties, (firsts, seconds), costs)
    penalties = np.maximum(penalties, penalties.T)
    penalties[penalties >= np.minimum.outer(gains, gains)] = CAP
    return StableSets(whole, better, gains, penalties)


class _Nodes(NamedTuple):
    """Each is a set, with the candidates that may still join it."""

    worths: Ints
    members: Bools  # [node, variable]
    gains: Ints  # [node, variable]: what it would add. It is a candidate if that is positive.


class _Branches(NamedTuple):
    """Children that wait. Each adds a variable to its parent, and keeps the candidates of lower rank."""

    nodes: _Nodes
    ranks: np.ndarray  # [node, variable]
    parents: Ints
    variables: Ints
    bounds: Ints

    @property
    def size(self) -> int:
        return sum(array.nbytes for array in (*self.nodes, *self[1:]))


class _Search:
    """Depth first, a batch of nodes at a time."""

    def __init__(self, gains: Ints, penalties: Ints, threshold: int, budget: Budget) -> None:
        self._gains, self._penalties, self._budget = gains, penalties, budget
        self._conflicts = (penalties == CAP) & ~np.eye(len(gains), dtype=bool)
        self.best, self.nodes = threshold, 0
        self.members: Bools | None = None

    def run(self) -> None:
        count = len(self._gains)
        batch = max(1, BATCH_ENTRIES // count)
        root = _Nodes(np.zeros(1, np.int64), np.zeros((1, count), bool), self._gains[None])
        waiting = [self._branches(root)]
        while waiting:
            held = sum(branches.size for branches in waiting)
            self._budget.require(held + BYTES_PER_PAIR * count**2 + BYTES_PER_ENTRY * BATCH_ENTRIES)
            nodes, ranks, parents, variables, bounds = waiting.pop()
            if len(parents) > batch:
                waiting.append(_Branches(nodes, ranks, parents[batch:], variables[batch:], bounds[batch:]))
            taken = np.flatnonzero(bounds[:batch] > self.best)
            if len(taken):
                waiting.append(self._branches(self._children(nodes, ranks, parents[taken], variables[taken])))

    def _children(self, nodes: _Nodes, ranks: np.ndarray, parents: Ints, variables: Ints) -> _Nodes:
        members, gains = nodes.members[parents], nodes.gains[parents]
        members[np.arange(len(parents)), variables] = True
        gains -= self._penalties[variables]
        gains *= (ranks[parents] < ranks[parents, variables][:, None]) & (gains > 0)
        return _Nodes(nodes.worths[parents] + nodes.gains[parents, variables], members, gains)

    def _branches(self, nodes: _Nodes) -> _Branches:
        """Note the best of the nodes, and list the children that might beat it."""
        self.nodes += len(nodes.worths)
        if nodes.worths.max() > self.best:
            self.best, self.members = int(nodes.worths.max()), nodes.members[nodes.worths.argmax()].copy()
        ranks, variables, bounds = self._coloured(nodes.gains)
        bounds += nodes.worths
        steps, parents = np.nonzero(bounds > self.best)
        return _Branches(nodes, ranks, parents, variables[steps, parents], bounds[steps, parents])

    def _coloured(self, gains: Ints) -> tuple[np.ndarray, Ints, Ints]:
        """Fill one class after another, each time with the first candidate that conflicts with all in it.

        Returns the rank of each [node, variable], and for each [rank, node] the variable and the sum of the
        classes' largest gains so far. Past a node's last candidate, that sum is 0.
        """
        uncoloured = gains > 0
        counts = np.count_nonzero(uncoloured, axis=1)
        rows = np.argsort(-counts, kind="stable")  # so that those with a candidate left come first
        uncoloured, joinable = uncoloured[rows], np.zeros(gains.shape, bool)
        ranks = np.zeros(gains.shape, np.int16)
        variables, sums = np.zeros((2, counts.max(), len(rows)), np.int64)
        earlier, totals = np.zeros((2, len(rows)), np.int64)  # without and with the class being filled
        for rank in range(counts.max()):
            self._budget.require()
            rows = rows[: np.count_nonzero(counts > rank)]
            places, joinable = np.arange(len(rows)), joinable[: len(rows)]
            chosen = joinable.argmax(axis=1)
            full = np.flatnonzero(~joinable[places, chosen])
            joinable[full] = left = uncoloured[full]
            chosen[full], earlier[full] = left.argmax(axis=1), totals[full]
            totals = np.maximum(totals[: len(rows)], earlier[: len(rows)] + gains[rows, chosen])
            ranks[rows, chosen], variables[rank, rows], sums[rank, rows] = rank, chosen, totals
            uncoloured[places, chosen] = False
            joinable &= self._conflicts.take(chosen, axis=0)
        return ranks, variables, sums
