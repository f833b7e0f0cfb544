"""Block coordinate descent on the dual: a step for each parent (MPLP), or for each child (TRW-S)."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.kernels import kernel, subroutine
from messagepassing.layout import Layout
from messagepassing.maxproduct.arcs import Arcs, max_marginal, transfer


class Schedule(NamedTuple):
    """Step k visits one child, through `arcs[offsets[k] : offsets[k + 1]]`."""

    offsets: Ints
    arcs: Ints
    collects: Bools  # whether the child takes this arc's max-marginal
    sends: Bools  # whether it then gives a share of its table back along this arc
    shares: Ints  # into how many each step divides its table


def sequential_schedule(layout: Layout, parents: Ints, children: Ints) -> Schedule:
    """A forward and a backward pass of TRW-S (Kolmogorov 2006), in its form for any arcs (Kolmogorov 2015).

    A child collects from the parents that have changed, and shares its table among those with a later child.
    """
    count = layout.factor_count
    last_variables = layout.scope_variables[layout.scope_offsets[1:] - 1]
    ranks = np.argsort(np.lexsort((-layout.arities, last_variables)))[children]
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
    return Schedule(offsets, arcs, collects, sends, np.maximum(senders, np.diff(offsets) - senders) + keeps)


@subroutine
def _share_of_child(arcs: Arcs, tables: Floats, arc: int, share: float, amounts: Floats) -> None:
    """The amounts that give the parent a share of the child's table, less its largest entry."""
    child, size = arcs.child_starts[arc], arcs.message_offsets[arc + 1] - arcs.message_offsets[arc]
    top = -arcs.limit
    for place in range(size):
        top = tables[child + place] if tables[child + place] > top else top
    for place in range(size):
        amounts[place] = share * (top - tables[child + place])


@kernel
def sweep_children(
    arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats, schedule: Schedule, sweeps: int
) -> None:
    for _ in range(sweeps):
        for step in range(len(schedule.shares)):
            first, end = schedule.offsets[step], schedule.offsets[step + 1]
            for visit in range(first, end):
                if schedule.collects[visit]:
                    max_marginal(arcs, tables, schedule.arcs[visit], amounts)
                    transfer(arcs, tables, messages, schedule.arcs[visit], amounts)
            shares_left = schedule.shares[step]
            for visit in range(first, end):
                if schedule.sends[visit]:
                    _share_of_child(arcs, tables, schedule.arcs[visit], 1 / shares_left, amounts)
                    transfer(arcs, tables, messages, schedule.arcs[visit], amounts)
                    shares_left -= 1


@kernel
def sweep_parents(
    arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats, offsets: Ints, sweeps: int
) -> None:
    """MPLP (Globerson and Jaakkola 2007): each of k children gets max-marginal(θ_p + Σ_c θ_c) / k.

    Parent k has the arcs `offsets[k] : offsets[k + 1]`, and `amounts` has room for all their messages.
    """
    for _ in range(sweeps):
        for parent in range(len(offsets) - 1):
            first, end = offsets[parent], offsets[parent + 1]
            for arc in range(first, end):
                _share_of_child(arcs, tables, arc, 1.0, amounts)
                transfer(arcs, tables, messages, arc, amounts)
            for arc in range(first, end):
                max_marginal(arcs, tables, arc, amounts[arcs.message_offsets[arc] :])
            for place in range(arcs.message_offsets[first], arcs.message_offsets[end]):
                amounts[place] /= end - first
            for arc in range(first, end):
                transfer(arcs, tables, messages, arc, amounts[arcs.message_offsets[arc] :])
