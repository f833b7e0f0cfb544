"""TRW-S (Kolmogorov 2006) on a pairwise graph in NumPy, for models that it settles before numba has loaded.

The variables are ordered by colour. Those of one colour share no edge, so one vectorised step visits them.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, ranges
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout

FORWARD, BACKWARD = 0, 1
KEPT_SHARE = 0.02  # of an edge's share: a variable keeps so much more, so that rounding revives no state


def greedy_colours(layout: Layout) -> Ints:
    """For each variable in turn, the first colour that no earlier neighbour has."""
    taken = [0] * layout.variable_count  # a bit for each colour
    for first, second in layout.neighbour_pairs().tolist():
        taken[second] |= ~taken[first] & (taken[first] + 1)
    return np.array([(~bits & (bits + 1)).bit_length() - 1 for bits in taken], np.int64)


class _Inflow(NamedTuple):
    """The tables of some arcs into one colour, with a row for each of their message entries."""

    places: Ints  # of each row's message entry
    senders: Ints  # the variable at each row's other end, whose states are its columns
    starts: Ints  # of each row in `entries`
    entries: Floats
    sources: Ints  # for each entry, the place of the sender's message entry


class _Colour(NamedTuple):
    variables: Ints
    own: Layout  # of those variables alone
    unary: Floats
    places: Ints  # of the message entries of all their arcs
    states: Ints  # of each of those, in `own`
    inflows: list[_Inflow]  # by direction: from the earlier colours, and from the later
    shares: list[Floats]  # by direction: of the belief, that is sent on at each place


class ColouredTrws:
    """Messages lie on `graph.arcs`. The shifted tables are θ_f + Σ `sent`, and θ_v − Σ `sent`.

    Zeros count as `floor`, so that all messages stay finite.
    """

    def __init__(self, graph: FactorGraph, colours: Ints, floor: float) -> None:
        layout, variables = graph.layout, graph.arcs[1]
        self.graph, self.colours, self.floor = graph, colours, floor
        self._counts = layout.cardinalities[variables]
        self._offsets = offsets_of(self._counts)
        self._states = layout.entries_of(variables)
        self._unary = np.maximum(graph.unary, floor)
        self.sent = np.zeros(len(self._states))
        self.received = np.zeros(len(self._states))  # max over the other end of θ_f + what that end sent
        mates = variables[np.arange(len(variables)) ^ 1]
        self._directions = (colours[mates] > colours[variables]).astype(np.int64)  # in which each receives
        degrees = np.bincount(2 * variables + self._directions, minlength=2 * layout.variable_count)
        self._shares = 1 / (degrees.reshape(-1, 2).max(axis=1) + KEPT_SHARE)[variables]
        self._steps = [self._colour(colours == colour) for colour in np.flatnonzero(np.bincount(colours))]

    def _colour(self, members: Bools) -> _Colour:
        layout, variables = self.graph.layout, np.flatnonzero(members)
        arcs = np.flatnonzero(members[self.graph.arcs[1]])
        own = Layout(layout.cardinalities[variables], np.zeros(1, np.int64), variables[:0])
        counts, directions = self._counts[arcs], self._directions[arcs]
        return _Colour(
            variables,
            own,
            self._unary[members[layout.state_variables]],
            ranges(self._offsets[arcs], counts),
            ranges(own.state_offsets[variables.searchsorted(self.graph.arcs[1][arcs])], counts),
            [self._inflow(arcs[directions == each]) for each in (FORWARD, BACKWARD)],
            [(self._shares[arcs] * (directions != each)).repeat(counts) for each in (FORWARD, BACKWARD)],
        )

    def _inflow(self, arcs: Ints) -> _Inflow:
        layout, (couplings, variables) = self.graph.layout, self.graph.arcs
        strides = layout.strides[layout.variable_count :]
        row_arcs = arcs.repeat(self._counts[arcs])
        places = ranges(self._offsets[arcs], self._counts[arcs])
        mates = row_arcs ^ 1
        widths, first_sources = self._counts[mates], self._offsets[mates]
        sources = ranges(first_sources, widths)
        firsts = layout.table_offsets[couplings[row_arcs]] + strides[row_arcs] * (
            places - self._offsets[row_arcs]
        )
        indices = strides[mates].repeat(widths)
        indices *= sources
        indices += (firsts - strides[mates] * first_sources).repeat(widths)
        entries = self.graph.theta.take(indices)
        np.maximum(entries, self.floor, out=entries)
        return _Inflow(places, variables[mates], offsets_of(widths)[:-1], entries, sources)

    def sweep(self) -> None:
        """A forward and a backward pass."""
        for direction, steps in ((FORWARD, self._steps), (BACKWARD, self._steps[::-1])):
            for step in steps:
                self._receive(step.inflows[direction])
                received = self.received[step.places]
                beliefs = step.unary + np.bincount(step.states, received, len(step.unary))
                self.sent[step.places] = step.shares[direction] * beliefs[step.states] - received

    def _receive(self, inflow: _Inflow) -> None:
        sums = self.sent.take(inflow.sources)
        sums += inflow.entries
        self.received[inflow.places] = np.maximum.reduceat(sums, inflow.starts)

    def bounds(self) -> tuple[float, Floats]:
        """After a sweep: the dual value, and how far each state lowers it. Each coupling's maximum is 0."""
        layout = self.graph.layout
        for step in self._steps:
            self._receive(step.inflows[FORWARD])
        own = self._unary - np.bincount(self._states, self.sent, layout.state_count)
        tops = np.maximum.reduceat(own, layout.state_offsets[:-1])
        beliefs = self._unary + np.bincount(self._states, self.received, layout.state_count)
        return self.graph.constant + float(tops.sum()), tops[layout.state_variables] - beliefs

    def decode(self) -> Ints:
        """Choose each colour given the earlier ones, and then move each once more given all the others."""
        assignment, values = np.zeros(len(self.colours), np.int64), self.received.copy()
        for known, steps in ((1, self._steps), (2, self._steps[::-1])):
            for step in steps:
                for inflow in step.inflows[:known]:
                    values[inflow.places] = inflow.entries[inflow.starts + assignment[inflow.senders]]
                scores = step.unary + np.bincount(step.states, values[step.places], len(step.unary))
                assignment[step.variables] = step.own.best_states(scores)
        return assignment

    def narrowed(self, graph: FactorGraph, kept: Bools) -> "ColouredTrws":
        """The same messages on `graph`: this one's kept states, without the variables that keep only one."""
        layout = self.graph.layout
        stays = np.add.reduceat(kept, layout.state_offsets[:-1], dtype=np.int64) > 1
        edges_stay = stays[self.graph.arcs[1]].reshape(-1, 2).all(axis=1)
        places = kept[self._states] & edges_stay.repeat(2).repeat(self._counts)
        other = ColouredTrws(graph, self.colours[stays], self.floor)
        other.sent, other.received = self.sent[places], self.received[places]
        return other
