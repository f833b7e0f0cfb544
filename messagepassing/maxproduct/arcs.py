"""Arcs from a parent factor to a child on part of its scope, and the steps that every sweep is made of.

An arc cuts its parent's table into blocks of consecutive entries. Within a block the child's entry either
stays the same or advances in step, so the inner loops are dense. A pair's blocks are its rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messagepassing import Layout
from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.kernels import kernel, subroutine
from messagepassing.scopes import slots_holding

# Unsigned, which spares the test for a negative index and lets loops vectorise.
WideIndices = NDArray[np.uint64]


class Arcs(NamedTuple):
    parent_starts: WideIndices  # the first entry of each arc's parent
    child_starts: WideIndices
    message_offsets: WideIndices
    block_offsets: WideIndices
    block_places: WideIndices  # where in the message each block starts
    block_lengths: WideIndices  # one for each arc
    advances: Bools
    limit: float  # no message passes ±limit, so that a zero travels as a large finite penalty


def arcs_of(layout: Layout, parents: Ints, children: Ints, limit: float) -> Arcs:
    """Scopes must ascend, as they do in a `FactorGraph`."""
    arities, variables = layout.arities[parents], layout.scope_variables[layout.slots_of(parents)]
    slot_arcs, lasts = owners_of(arities), offsets_of(arities)[1:] - 1
    child_slots = slots_holding(layout, children[slot_arcs], variables)
    in_child = child_slots >= 0
    advances = in_child[lasts]

    # A block spans the last slots that are all in the child, or all outside it. The outer slots number it.
    unlike_last = offsets_of(in_child != advances[slot_arcs])
    is_outer = unlike_last[lasts + 1][slot_arcs] > unlike_last[:-1]
    outer_arities = np.bincount(slot_arcs[is_outer], minlength=len(parents))
    blocks = Layout(layout.cardinalities, offsets_of(outer_arities), variables[is_outer])
    strides = np.where(in_child, layout.strides[child_slots], 0)[is_outer]
    return Arcs(
        layout.table_offsets[parents].view(np.uint64),
        layout.table_offsets[children].view(np.uint64),
        offsets_of(layout.sizes[children]).view(np.uint64),
        offsets_of(blocks.sizes).view(np.uint64),
        blocks.weighted_states(np.arange(len(parents)), strides).view(np.uint64),
        (layout.sizes[parents] // blocks.sizes).view(np.uint64),
        advances,
        limit,
    )


@subroutine
def max_marginal(arcs: Arcs, tables: Floats, arc: int, amounts: Floats) -> None:
    """amounts[x_c] = max of the parent's entries that agree with x_c, less the largest of all."""
    size = arcs.message_offsets[arc + 1] - arcs.message_offsets[arc]
    entry, length = arcs.parent_starts[arc], arcs.block_lengths[arc]
    for place in range(size):
        amounts[place] = -np.inf
    for block in range(arcs.block_offsets[arc], arcs.block_offsets[arc + 1]):
        place = arcs.block_places[block]
        if arcs.advances[arc]:
            for step in range(length):
                value, best = tables[entry + step], amounts[place + step]
                amounts[place + step] = value if value > best else best
        else:
            best = amounts[place]
            for step in range(length):
                value = tables[entry + step]
                best = value if value > best else best
            amounts[place] = best
        entry += length
    top = -arcs.limit
    for place in range(size):
        top = amounts[place] if amounts[place] > top else top
    for place in range(size):
        amounts[place] -= top


@subroutine
def share_of_child(arcs: Arcs, tables: Floats, arc: int, share: float, amounts: Floats) -> None:
    """The amounts that give the parent a share of the child's table, less its largest entry.

    They are negated, since `transfer` moves amounts from the parent to the child.
    """
    child, size = arcs.child_starts[arc], arcs.message_offsets[arc + 1] - arcs.message_offsets[arc]
    top = -arcs.limit
    for place in range(size):
        top = tables[child + place] if tables[child + place] > top else top
    for place in range(size):
        amounts[place] = share * (top - tables[child + place])


@subroutine
def transfer(arcs: Arcs, tables: Floats, messages: Floats, arc: int, amounts: Floats) -> None:
    """Move `amounts` from the parent to the child, as far as the limit on the message allows."""
    start, child = arcs.message_offsets[arc], arcs.child_starts[arc]
    entry, length, limit = arcs.parent_starts[arc], arcs.block_lengths[arc], arcs.limit
    for place in range(arcs.message_offsets[arc + 1] - start):
        before = messages[start + place]
        after = min(max(before + amounts[place], -limit), limit)
        messages[start + place] = after
        amounts[place] = after - before
        tables[child + place] += after - before
    for block in range(arcs.block_offsets[arc], arcs.block_offsets[arc + 1]):
        place = arcs.block_places[block]
        if arcs.advances[arc]:
            for step in range(length):
                tables[entry + step] -= amounts[place + step]
        else:
            amount = amounts[place]
            for step in range(length):
                tables[entry + step] -= amount
        entry += length


@kernel
def all_max_marginals(arcs: Arcs, tables: Floats, amounts: Floats) -> None:
    for arc in range(len(arcs.advances)):
        max_marginal(arcs, tables, arc, amounts[arcs.message_offsets[arc] :])


@kernel
def transfer_all(arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats) -> None:
    for arc in range(len(arcs.advances)):
        transfer(arcs, tables, messages, arc, amounts[arcs.message_offsets[arc] :])
