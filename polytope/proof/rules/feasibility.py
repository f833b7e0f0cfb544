"""Whether beliefs lie exactly in a polytope. They are whole `counts` over one `total`, so nothing rounds."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, offsets_of, ranges
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Problem, require
from polytope.proof.rounding import EPSILON, sum_down
from polytope.proof.rules.shifts import BYTES_PER_TERM, require_room

ALL_PARTITIONS_UP_TO = 4  # states; beyond it, a node is one state against the rest
UNDERFLOW = 2.0**-1000
BYTES_PER_PAIR = 48  # of nodes, while one of their neighbours is eliminated


class Polytope(NamedTuple):
    """Tables of beliefs that sum to 1, and agree along each arc. The problem's factors come first."""

    layout: Layout
    parents: Ints
    children: Ints
    cycles: bool = False  # whether the beliefs must meet every cycle inequality too

    @staticmethod
    def local(problem: Problem, cycles: bool = False) -> Polytope:
        return Polytope(problem.layout, *problem.graph.arcs, cycles)


class FeasiblePoint(NamedTuple):
    beliefs: Floats  # for each entry of the polytope, the double nearest to count / total
    value: float  # at most constant + ⟨θ, b⟩


def feasible_point(
    problem: Problem, polytope: Polytope, counts: Ints, total: int, order: Ints | None = None
) -> FeasiblePoint:
    """Raise Rejected unless b = counts / total is in the polytope, and is 0 at each zero of the problem.

    `order` lists the variables as the test of the cycle inequalities eliminates them. It sets only the cost.
    """
    _validate_consistency(polytope, counts, total, problem.budget)
    used = np.flatnonzero(counts[: problem.layout.entry_count])
    lows = problem.entries.at(used).lows()
    require(np.all(lows > -np.inf), "a zero has a positive belief")
    if polytope.cycles:
        _validate_cycle_inequalities(problem.layout, counts, total, order, problem.budget)

    # The quotient, the product and the subtraction round once each.
    beliefs = counts / total
    terms = lows * beliefs[used]
    terms -= np.where(counts[used] == total, 0.0, 2 * EPSILON * np.abs(terms) + UNDERFLOW)
    return FeasiblePoint(beliefs, sum_down(np.append(terms, problem.constant.lows())))


def partitions(states: int) -> Ints:
    """A row for each node of a variable, with the side of each state. The cycle polytope uses these."""
    if states > ALL_PARTITIONS_UP_TO:
        return np.eye(states, dtype=np.int64)
    return np.arange(1, 2 ** (states - 1))[:, None] >> np.arange(states) & 1


def _validate_consistency(polytope: Polytope, counts: Ints, total: int, budget: Budget) -> None:
    layout, starts = polytope.layout, polytope.layout.table_offsets[:-1]
    require(len(counts) == layout.entry_count, f"the point needs {layout.entry_count} counts")
    require(0 < total <= 2**53 and np.all(counts >= 0), "a count is negative, or the total is out of range")
    fits = np.all(np.add.reduceat(counts.astype(float), starts) <= 2 * total)  # so that no sum overflows
    require(fits and np.all(np.add.reduceat(counts, starts) == total), "a table does not sum to the total")
    marginals = _marginals(layout, polytope.parents, polytope.children, counts, budget)
    agree = np.array_equal(marginals, counts[layout.entries_of(polytope.children)])
    require(agree, "a table does not agree with its child")


def _marginals(layout: Layout, parents: Ints, children: Ints, counts: Ints, budget: Budget) -> Ints:
    """Each parent's counts, summed down to its child's scope."""
    require_room(budget, layout, parents)
    sums = np.zeros(layout.sizes[children].sum(), np.int64)
    np.add.at(sums, layout.projection(parents, children), counts[layout.entries_of(parents)])
    return sums


def _validate_cycle_inequalities(
    layout: Layout, counts: Ints, total: int, order: Ints | None, budget: Budget
) -> None:
    """No odd cycle may be shorter than the total. A link's length is its cut if even, else total − cut.

    Eliminating a node joins each two of its neighbours by their shortest even and odd walks through it.
    A violated cycle thus shrinks to two nodes, with an even and an odd walk between them.
    """
    order = np.arange(layout.variable_count) if order is None else order
    require(
        np.array_equal(np.sort(order), np.arange(layout.variable_count)), "the order is not a permutation"
    )
    if np.all((counts == 0) | (counts == total)):  # an assignment
        return
    ends, cuts = _links(layout, counts, order, budget)
    by_first = np.argsort(ends[0], kind="stable")
    starts = offsets_of(np.bincount(ends[0], minlength=ends.max(initial=0) + 1))
    waiting: dict[int, list[tuple[Ints, Ints]]] = defaultdict(list)  # (nodes, walks), at their first node
    held = 0
    for node in np.unique(ends).tolist():
        links, received = by_first[starts[node] : starts[node + 1]], waiting.pop(node, [])
        nodes = np.unique(np.concatenate([[node], ends[1, links], *(each for each, _ in received)]))
        budget.require(held + BYTES_PER_PAIR * len(nodes) ** 2)
        walks = np.full((2, len(nodes), len(nodes)), total)  # even and odd; no longer one can matter
        for some, lengths in received:
            held -= lengths.nbytes
            places = np.searchsorted(nodes, some)
            block = np.s_[:, :, :] if len(some) == len(nodes) else np.s_[:, places[:, None], places]
            walks[block] = np.minimum(walks[block], lengths)
        even, odd, rest = walks[0, 0, 1:], walks[1, 0, 1:], walks[:, 1:, 1:]
        places = np.searchsorted(nodes[1:], ends[1, links])
        np.minimum.at(even, places, cuts[links])
        np.minimum.at(odd, places, total - cuts[links])
        require(np.all(even + odd >= total), "a cycle inequality is violated")
        for parity, first, second in ((0, even, even), (0, odd, odd), (1, even, odd), (1, odd, even)):
            np.minimum(rest[parity], first[:, None] + second, out=rest[parity])
        if len(nodes) > 2:
            waiting[int(nodes[1])].append((nodes[1:], rest))
            held += rest.nbytes


def _links(layout: Layout, counts: Ints, order: Ints, budget: Budget) -> tuple[Ints, Ints]:
    """Each link's two nodes, numbered by the order and ascending, and the count of entries that cut it."""
    states = layout.cardinalities
    node_counts = np.where(states > ALL_PARTITIONS_UP_TO, states, 2 ** (states.clip(1, 8) - 1) - 1)
    first_nodes = offsets_of(node_counts[order])[np.argsort(order)]
    slots = np.arange(len(layout.scope_variables))
    later = layout.scope_offsets[layout.slot_factors + 1] - slots - 1
    pairs = layout.scope_variables[np.column_stack([np.repeat(slots, later), ranges(slots + 1, later)])]
    budget.require(BYTES_PER_TERM * node_counts[pairs].prod(axis=1).sum(dtype=float))
    factors, wider = (
        np.repeat(layout.slot_factors, later),
        layout.extended(np.full(len(pairs), 2), pairs.ravel()),
    )
    ends, cuts = [np.zeros((2, 0), np.int64)], [np.zeros(0, np.int64)]
    for height, width in np.unique(states[pairs], axis=0).tolist():
        group = np.flatnonzero((states[pairs] == (height, width)).all(axis=1))
        tables = _marginals(wider, factors[group], layout.factor_count + group, counts, budget)
        tables = tables.reshape(-1, height, width)
        both = _on_side(_on_side(tables).swapaxes(1, 2)).swapaxes(1, 2)
        cut = _on_side(tables.sum(axis=2))[:, :, None] + _on_side(tables.sum(axis=1))[:, None, :] - 2 * both
        members, *ranks = np.indices(cut.shape).reshape(3, -1)
        ends.append(first_nodes[pairs[group[members]].T] + ranks)
        cuts.append(cut.ravel())
    return np.sort(np.hstack(ends), axis=0), np.concatenate(cuts)


def _on_side(tables: Ints) -> Ints:
    """The last axis, of states, summed over side 1 of each node."""
    states = tables.shape[-1]
    return tables if states > ALL_PARTITIONS_UP_TO else tables @ partitions(states).T
