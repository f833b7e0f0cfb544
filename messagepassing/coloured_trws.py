"""TRW-S (Kolmogorov 2006, 2015) in NumPy, for models that it settles before numba has loaded.

The variables are ordered by colour. Those of one colour share no factor, so one vectorised step visits them.
A process that has loaded the kernels uses `maxproduct.dual` instead, whose sweep is three times faster.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, digits, offsets_of, ranges
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout

FORWARD, BACKWARD = 0, 1
KEPT_SHARE = 0.02  # of an arc's share: a variable keeps so much more, so that rounding revives no state
ZERO_SPREADS = 10.0  # of all entries: a zero counts as so far below the least


def greedy_colours(layout: Layout) -> Ints:
    """For each variable in turn, the first colour that no earlier neighbour has."""
    taken = [0] * layout.variable_count  # a bit for each colour
    for first, second in layout.neighbour_pairs().tolist():
        taken[second] |= ~taken[first] & (taken[first] + 1)
    return np.array([(~bits & (bits + 1)).bit_length() - 1 for bits in taken], np.int64)


class _Senders(NamedTuple):
    """For each row of an inflow, one of the other variables of its factor."""

    variables: Ints
    strides: Ints  # within the row, and 0 where the factor has no further variable
    places: Ints  # for each entry, that of the sender's message entry


class _Inflow(NamedTuple):
    """The tables of some arcs into one colour, with a row for each of their message entries."""

    places: Ints  # of each row's message entry
    starts: Ints  # of each row in `entries`
    entries: Floats
    senders: list[_Senders]


class _Colour(NamedTuple):
    variables: Ints
    own: Layout  # of those variables alone
    unary: Floats
    places: Ints  # of the message entries of all their arcs
    states: Ints  # of each of those, in `own`
    inflows: list[_Inflow]  # by direction: from the factors with an earlier colour, and with a later
    shares: list[Floats]  # by direction: of the belief, that is sent on at each place


class ColouredTrws:
    """Messages lie on `graph.arcs`. The shifted tables are θ_f − Σ `messages`, and θ_v + Σ `messages`.

    Zeros count as a finite floor, so that all messages stay finite.
    """

    def __init__(self, graph: FactorGraph, messages: Floats | None = None) -> None:
        layout, (couplings, variables) = graph.layout, graph.arcs
        colours = greedy_colours(layout)
        self.graph, self._floor = graph, _floor(graph)
        self._counts = layout.cardinalities[variables]
        self._offsets = offsets_of(self._counts)
        self._states = layout.entries_of(variables)
        self._unary = np.maximum(graph.unary, self._floor)
        self._sent = np.zeros(len(self._states) + 1)  # the last stays 0, for a sender that a factor lacks
        self._received = np.zeros(len(self._states))  # max over the others of θ_f + what they sent
        of_slots, starts = colours[layout.scope_variables], layout.scope_offsets[:-1]
        has_earlier = np.minimum.reduceat(of_slots, starts)[couplings] < colours[variables]
        has_later = np.maximum.reduceat(of_slots, starts)[couplings] > colours[variables]
        self._collects = has_earlier, has_later
        self._shares = _shares(variables, has_later), _shares(variables, has_earlier)
        self._steps = [self._colour(colours == colour) for colour in range(colours.max() + 1)]
        if messages is not None:
            self._sent[:-1] = -messages
            for step in self._steps:
                self._receive(step.inflows[BACKWARD])

    @property
    def messages(self) -> Floats:
        return -self._sent[:-1]

    def _colour(self, members: Bools) -> _Colour:
        layout, variables = self.graph.layout, np.flatnonzero(members)
        arcs = np.flatnonzero(members[self.graph.arcs[1]])
        own = Layout(layout.cardinalities[variables], np.zeros(1, np.int64), variables[:0])
        counts = self._counts[arcs]
        return _Colour(
            variables,
            own,
            self._unary[members[layout.state_variables]],
            ranges(self._offsets[arcs], counts),
            ranges(own.state_offsets[variables.searchsorted(self.graph.arcs[1][arcs])], counts),
            [self._inflow(arcs[collects[arcs]]) for collects in self._collects],
            [shares[arcs].repeat(counts) for shares in self._shares],
        )

    def _inflow(self, arcs: Ints) -> _Inflow:
        layout, count = self.graph.layout, self.graph.layout.variable_count
        factors, counts, strides = self.graph.arcs[0][arcs], self._counts[arcs], layout.strides[count:]
        sizes, arities = layout.sizes[factors], layout.arities[factors]
        widths = (sizes // counts).repeat(counts)
        firsts = layout.table_offsets[factors].repeat(counts)
        firsts += strides[arcs].repeat(counts) * ranges(0, counts)
        indices = firsts.repeat(widths)
        senders, within = [], np.ones(len(arcs), np.int64)
        for from_end in range(1, arities.max(initial=0)):
            present = arities > from_end
            others = layout.scope_offsets[factors + 1] - count - from_end
            others = np.where(present, others - (others <= arcs), arcs)
            states = np.where(present, self._counts[others], 1)
            offsets = np.where(present, self._offsets[others], len(self._states))
            places = digits(offsets, states, within, sizes)
            indices += strides[others].repeat(sizes) * (places - offsets.repeat(sizes))
            variables = self.graph.arcs[1][others]
            senders.append(_Senders(variables.repeat(counts), (within * present).repeat(counts), places))
            within = within * states
        entries = self.graph.theta.take(indices)
        np.maximum(entries, self._floor, out=entries)
        return _Inflow(ranges(self._offsets[arcs], counts), offsets_of(widths)[:-1], entries, senders)

    def sweep(self) -> None:
        """A forward and a backward pass."""
        for direction, steps in ((FORWARD, self._steps), (BACKWARD, self._steps[::-1])):
            for step in steps:
                self._receive(step.inflows[direction])
                received = self._received[step.places]
                beliefs = step.unary + np.bincount(step.states, received, len(step.unary))
                self._sent[step.places] = step.shares[direction] * beliefs[step.states] - received

    def _receive(self, inflow: _Inflow) -> None:
        sums = inflow.entries
        for senders in inflow.senders:
            terms = self._sent.take(senders.places)
            sums = np.add(terms, sums, out=terms)
        self._received[inflow.places] = np.maximum.reduceat(sums, inflow.starts)

    def bounds(self) -> tuple[float, Floats]:
        """After a sweep: the dual value, and how far each state lowers it. Each coupling's maximum is 0."""
        layout = self.graph.layout
        for step in self._steps:
            self._receive(step.inflows[FORWARD])
        own = self._unary + np.bincount(self._states, self.messages, layout.state_count)
        tops = np.maximum.reduceat(own, layout.state_offsets[:-1])
        beliefs = self._unary + np.bincount(self._states, self._received, layout.state_count)
        return self.graph.constant + float(tops.sum()), tops[layout.state_variables] - beliefs

    def decode(self, start: Ints) -> Ints:
        """Choose each colour given the earlier ones, and then move each once more given all the others."""
        assignment, values = start.copy(), self._received.copy()
        for known, steps in ((1, self._steps), (2, self._steps[::-1])):
            for step in steps:
                for inflow in step.inflows[:known]:
                    steps_in_row = (each.strides * assignment[each.variables] for each in inflow.senders)
                    values[inflow.places] = inflow.entries[sum(steps_in_row, inflow.starts)]
                scores = step.unary + np.bincount(step.states, values[step.places], len(step.unary))
                assignment[step.variables] = step.own.best_states(scores)
        return assignment


def _floor(graph: FactorGraph) -> float:
    """What a zero counts as: far below every other entry."""
    if not graph.has_zeros:
        return -np.inf
    least = float(graph.theta.min(initial=0.0, where=graph.theta > -np.inf))
    return least - ZERO_SPREADS * (1 + float(graph.theta.max(initial=0.0)) - least)


def _shares(variables: Ints, sends: Bools) -> Floats:
    """γ on the arcs that send: 1 / max(those of the variable's arcs that do, those that do not)."""
    sending, degrees = np.bincount(variables, sends), np.bincount(variables)
    return sends / (np.maximum(sending, degrees - sending) + KEPT_SHARE)[variables]
