"""The dual of a relaxation: messages on arcs, and the tables that they reparameterise."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats, Ints, offsets_of
from messagepassing.budget import polled_calls
from messagepassing.maxproduct.arcs import all_max_marginals, arcs_of, transfer_all
from messagepassing.maxproduct.mplp import sweep_parents
from messagepassing.maxproduct.trws import SweepOrder, sequential_order, sweep_children
from messagepassing.tables import maxima, slacks, spreads

MESSAGE_LIMIT = 1e3  # the largest message, over the whole spread of the model's scores


class Dual:
    """max_x θ(x) ≤ Σ_f max tables_f for any messages, where tables = θ + messages in − messages out.

    `messages` holds a table on the child for each arc in turn, and stays finite. The arcs are grouped
    by parent, and default to those of the local polytope.
    """

    def __init__(self, graph: FactorGraph, budget: Budget, arcs: tuple[Ints, Ints] | None = None) -> None:
        layout = graph.layout
        self.graph, self.budget = graph, budget
        self.parents, self.children = arcs or graph.arcs
        self.steps = int(layout.sizes[self.parents].sum())  # the work of one pass over the arcs
        self.spread = float(spreads(layout, graph.theta).sum())
        self._arcs = arcs_of(layout, self.parents, self.children, MESSAGE_LIMIT * (1 + self.spread))
        # Each table's largest entry is kept apart, so that `tables` stay near 0.
        self._constant = graph.constant + float(maxima(layout, graph.theta).sum())
        self.tables = -slacks(layout, graph.theta)
        self.messages = np.zeros(int(self._arcs.message_offsets[-1]))
        self._amounts = np.zeros_like(self.messages)

    @property
    def value(self) -> float:
        """The dual objective, or −inf once it is below the score of every possible assignment."""
        change = float(maxima(self.graph.layout, self.tables).sum())
        if change < -2 * self.spread - 1:
            return -np.inf
        return self._constant + change

    def reparameterised(self) -> FactorGraph:
        """The same θ(x), in the current tables."""
        return FactorGraph(self.graph.layout, self.tables.copy(), self._constant)

    def copy(self) -> Self:
        other = copy.copy(self)
        other.tables, other.messages = self.tables.copy(), self.messages.copy()
        return other

    def move(self, amounts: Floats) -> None:
        """Add to the messages, as far as their limit allows."""
        transfer_all(self._arcs, self.tables, self.messages, amounts.copy())

    def max_marginals(self) -> Floats:
        """For each message entry, the parent's best entry that agrees with it, less the best of all."""
        amounts = np.empty_like(self.messages)
        all_max_marginals(self._arcs, self.tables, amounts)
        return amounts

    def trws(self, sweeps: int) -> None:
        for call in polled_calls(sweeps, self.steps, self.budget):
            sweep_children(self._arcs, self.tables, self.messages, self._amounts, self._order, len(call))

    def mplp(self, sweeps: int) -> None:
        offsets = np.unique(offsets_of(np.bincount(self.parents)))
        for call in polled_calls(sweeps, self.steps, self.budget):
            sweep_parents(self._arcs, self.tables, self.messages, self._amounts, offsets, len(call))

    @cached_property
    def _order(self) -> SweepOrder:
        return sequential_order(self.graph.layout, self.parents, self.children)
