"""TRW-S (Kolmogorov 2006): block coordinate descent on the dual, a child factor at a time."""

from typing import NamedTuple

import numpy as np

from messagepassing import Layout
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.kernels import kernel
from messagepassing.maxproduct.arcs import Arcs, max_marginal, share_of_child, transfer


class SweepOrder(NamedTuple):
    """Step k visits one child, through `arcs[offsets[k] : offsets[k + 1]]`."""

    offsets: Ints
    arcs: Ints
    collects: Bools  # whether the child takes this arc's max-marginal
    sends: Bools  # whether it then gives a share of its table back along this arc
    shares: Ints  # into how many each step divides its table


def sequential_order(layout: Layout, parents: Ints, children: Ints) -> SweepOrder:
    """A forward and a backward pass of TRW-S, in its form for any arcs (Kolmogorov 2015).

    A child collects from the parents that have changed, and shares its table among those with a later child.
    Each gets γ = 1 / max(the parents with a later child, the others).
    """
    count = layout.factor_count
    last_variables = layout.scope_variables[layout.scope_offsets[1:] - 1]
    visiting_order = np.lexsort((-layout.arities, last_variables))
    ranks = np.argsort(visiting_order)[children]
    earliest, latest = np.full(count, count), np.full(count, -1)
    np.minimum.at(earliest, parents, ranks)
    np.maximum.at(latest, parents, ranks)
    has_earlier, has_later = earliest[parents] < ranks, latest[parents] > ranks
    nested = np.bincount(children, minlength=count) > 0

    forward = np.argsort(ranks, kind="stable")
    backward = forward[::-1]
    arcs = np.concatenate([forward, backward])
    collects = np.concatenate([has_earlier[forward], has_later[backward]]) | nested[parents[arcs]]
    sends = np.concatenate([has_later[forward], has_earlier[backward]])
    degrees = np.unique(ranks, return_counts=True)[1]
    offsets = offsets_of(np.concatenate([degrees, degrees[::-1]]))
    senders = np.diff(offsets_of(sends.astype(np.int64))[offsets])
    keeps = layout.arities[children[arcs[offsets[:-1]]]] > 1  # a share for its own children
    return SweepOrder(offsets, arcs, collects, sends, np.maximum(senders, np.diff(offsets) - senders) + keeps)


@kernel
def sweep_children(
    arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats, order: SweepOrder, sweeps: int
) -> None:
    """Each child in turn takes its parents' max-marginals, and gives each later parent the share γ back."""
    for _ in range(sweeps):
        for step in range(len(order.shares)):
            first, end = order.offsets[step], order.offsets[step + 1]
            for visit in range(first, end):
                if order.collects[visit]:
                    max_marginal(arcs, tables, order.arcs[visit], amounts)
                    transfer(arcs, tables, messages, order.arcs[visit], amounts)
            shares_left = order.shares[step]
            for visit in range(first, end):
                if order.sends[visit]:
                    share_of_child(arcs, tables, order.arcs[visit], 1 / shares_left, amounts)
                    transfer(arcs, tables, messages, order.arcs[visit], amounts)
                    shares_left -= 1
