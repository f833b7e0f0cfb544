"""Arcs from a parent factor to a child on part of its scope, and the steps that every sweep is made of.

An arc cuts its parent's table into blocks of consecutive entries. Within a block the child's entry either
stays the same or advances in step, so the inner loops are dense. A pair's blocks are its rows.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, outer_sums, owners_of, ranges
from messagepassing.kernels import kernel, subroutine
from messagepassing.layout import Layout

WideIndices = NDArray[
    np.uint64
]  # unsigned, which spares the test for a negative index and lets loops vectorise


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
    slots, child_slots = layout.slots_of(parents), layout.slots_of(children)
    arities, variables = layout.arities[parents], layout.scope_variables[slots]
    slot_arcs, lasts = owners_of(arities), offsets_of(arities)[1:] - 1
    wanted = owners_of(layout.arities[children]) * layout.variable_count + layout.scope_variables[child_slots]
    weights = np.zeros(len(slots), np.int64)
    matching = np.searchsorted(slot_arcs * layout.variable_count + variables, wanted)
    weights[matching] = layout.strides[child_slots]

    advances = weights[lasts] > 0
    unlike_last = offsets_of((weights > 0) != advances[slot_arcs])
    is_outer = unlike_last[lasts + 1][slot_arcs] > unlike_last[:-1]
    outer_arities = np.bincount(slot_arcs[is_outer], minlength=len(parents))
    counts = layout.cardinalities[variables[is_outer]]
    places = outer_sums(outer_arities, counts, np.repeat(weights[is_outer], counts) * ranges(0, counts))
    lengths = layout.strides[layout.scope_offsets[parents] + outer_arities - 1]
    return Arcs(
        layout.table_offsets[parents].view(np.uint64),
        layout.table_offsets[children].view(np.uint64),
        offsets_of(layout.sizes[children]).view(np.uint64),
        offsets_of(layout.sizes[parents] // lengths).view(np.uint64),
        places.view(np.uint64),
        lengths.view(np.uint64),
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
def transfer_all(arcs: Arcs, tables: Floats, messages: Floats, amounts: Floats) -> None:
    for arc in range(len(arcs.advances)):
        transfer(arcs, tables, messages, arc, amounts[arcs.message_offsets[arc] :])
