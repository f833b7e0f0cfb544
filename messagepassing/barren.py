"""Barren variables: those that can be summed out, leaves first, and leave nearly a constant.

In a Bayesian network they are all but the ancestors of the evidence and of the variables that are kept.
They are found from the tables, so a network needs no arrows and its rows need not sum to exactly 1.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout


class TableRows(NamedTuple):
    """For each of some slots in turn, its factor's entries with the slot's variable varying fastest."""

    entries: Ints
    states: Ints  # the flat state of that variable at each of the entries
    offsets: Ints  # of the rows, in each of which only that variable varies
    firsts: Ints  # the first row of each slot

    @staticmethod
    def along(layout: Layout, slots: Ints) -> "TableRows":
        factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
        sizes, counts = layout.sizes[factors], layout.cardinalities[variables]
        owners = owners_of(sizes)
        strides = layout.strides[slots][owners]
        row, state = np.divmod(ranges(0, sizes), counts[owners])
        block, within = np.divmod(row, strides)
        entries = layout.table_offsets[factors][owners] + (block * counts[owners] + state) * strides + within
        states = layout.state_offsets[variables][owners] + state
        rows = sizes // counts
        return TableRows(entries, states, offsets_of(counts.repeat(rows)), offsets_of(rows)[:-1])


def row_spreads(graph: FactorGraph, slots: Ints) -> Floats:
    """For each slot, how far the logs of its rows' sums lie apart, with its variable's own table in them."""
    rows = TableRows.along(graph.layout, slots)
    sums = np.logaddexp.reduceat(graph.theta[rows.entries] + graph.theta[rows.states], rows.offsets[:-1])
    least, most = np.minimum.reduceat(sums, rows.firsts), np.maximum.reduceat(sums, rows.firsts)
    return np.subtract(most, least, out=np.full(len(slots), np.inf), where=least > -np.inf)


def barren_slots(graph: FactorGraph, kept: Bools, spread: float) -> Ints:
    """Each barren variable's slot in its last coupling, in an order in which they can be summed out.

    A variable is barren if it is not kept, is in one coupling only, and that one's rows along it have sums
    within `spread` in logs. Its coupling then goes, which may make others barren.
    """
    layout, count = graph.layout, graph.layout.variable_count
    slots = np.arange(count, len(layout.scope_variables))
    degrees = np.bincount(layout.scope_variables[slots], minlength=count)
    remaining = np.zeros(count, np.int64)  # the sum of each variable's slots, which is the slot if it has one
    np.add.at(remaining, layout.scope_variables[slots], slots)
    leaves, found = np.flatnonzero((degrees == 1) & ~kept), [slots[:0]]
    while len(leaves):
        last = remaining[leaves]
        last = last[row_spreads(graph, last) <= spread]
        factors, firsts = np.unique(layout.slot_factors[last], return_index=True)
        found.append(last[firsts])
        gone = layout.slots_of(factors)
        neighbours = layout.scope_variables[gone]
        np.subtract.at(degrees, neighbours, 1)
        np.subtract.at(remaining, neighbours, gone)
        leaves = np.unique(neighbours[(degrees[neighbours] == 1) & ~kept[neighbours]])
    return np.concatenate(found)
