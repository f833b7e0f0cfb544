"""`Dual`'s TRW-S behind the methods of `ColouredTrws`, for a process that has loaded its kernels."""

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats, Ints
from messagepassing.maxproduct.decoding import decode
from messagepassing.maxproduct.dual import Dual

SWEEPS = 3  # of the kernel, which take about as long as one in NumPy


class CompiledTrws:
    def __init__(self, graph: FactorGraph, messages: Floats | None = None, *, budget: Budget) -> None:
        self._dual = Dual(graph, budget)
        if messages is not None:
            self._dual.move(messages)

    @property
    def messages(self) -> Floats:
        return self._dual.messages

    def sweep(self) -> None:
        self._dual.trws(SWEEPS)

    def bounds(self) -> tuple[float, Floats]:
        """The dual value, and how far each state lowers it."""
        dual, layout = self._dual, self._dual.graph.layout
        if (upper := dual.value) == -np.inf:
            return upper, np.zeros(layout.state_count)
        own = dual.tables[: layout.state_count]
        beliefs = own + np.bincount(layout.entries_of(dual.children), dual.max_marginals(), len(own))
        tops = np.maximum.reduceat(own, layout.state_offsets[:-1])
        return upper, tops[layout.state_variables] - beliefs

    def decode(self, _start: Ints) -> Ints:
        return decode(self._dual.reparameterised(), self._dual.budget, restarts=1, in_order=True)
