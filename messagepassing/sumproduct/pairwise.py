"""Sum-product on probabilities, for pairwise models whose coupled variables have equally many states.

It makes the updates of `engine` without exp or log, and is compiled for each number of states.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from messagepassing.arrays import Floats, offsets_of
from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.kernels import kernel
from messagepassing.sumproduct.engine import checked_messages

Indices = NDArray[np.uint32]
SAFE_SPAN = 600.0  # nats between a belief's peak and its least entry, well clear of underflow
LEAST_ENTRIES = 2000  # a smaller model does not repay compiling
MOST_STATES = 256
BYTES_PER_ENTRY = 48


class PairwiseEngine:
    """Arcs are sorted by variable. `tables[a, i, j]` has a's variable in state j, and the other in i."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        layout, variables = graph.layout, graph.arcs[1]
        states = int(layout.cardinalities[variables[0]])
        degrees = np.bincount(variables, minlength=layout.variable_count)
        self._coupled = np.repeat(degrees > 0, layout.cardinalities)
        self._offsets = offsets_of(degrees[degrees > 0]).astype(np.uint32)
        order = np.argsort(variables, kind="stable")
        self._places = np.empty(len(order), np.uint32)
        self._places[order] = np.arange(len(order))
        self._opposites = self._places[order ^ 1]
        weights = np.exp(graph.theta - np.repeat(_extremes(graph, np.maximum), layout.sizes))
        self._all_unary = weights[: layout.state_count].copy()
        self._unary = self._all_unary[self._coupled].reshape(-1, states)
        couplings = weights[layout.state_count :].reshape(-1, states, states)
        self._tables = np.empty((len(order), states, states))
        self._tables[self._places[0::2]] = couplings.transpose(0, 2, 1)
        self._tables[self._places[1::2]] = couplings
        self._messages = np.full((len(order), states), 1 / states)
        self._spare = np.empty_like(self._messages)
        self._beliefs = np.empty_like(self._unary)
        self._widest = int(degrees.max())

    @staticmethod
    def suits(graph: FactorGraph, budget: Budget) -> bool:
        """Whether the model has this form, has loops, and no product of its weights can underflow."""
        layout, (couplings, variables) = graph.layout, graph.arcs
        counts = layout.cardinalities[variables]
        if not (
            LEAST_ENTRIES <= layout.entry_count <= budget.memory / BYTES_PER_ENTRY
            and graph.is_pairwise
            and len(variables) // 2 >= np.count_nonzero(layout.cardinalities > 1) > 0
            and counts.min() == counts.max() <= MOST_STATES
            and graph.theta.min() > -np.inf
        ):
            return False
        spans, count = _extremes(graph, np.maximum) - _extremes(graph, np.minimum), layout.variable_count
        return bool((spans[:count] + np.bincount(variables, spans[couplings], count)).max() < SAFE_SPAN)

    @property
    def messages(self) -> Floats:
        return np.log(self._messages[self._places]).ravel()

    def start_from(self, messages: Floats) -> None:
        arcs, states = self._messages.shape
        logs = checked_messages(messages, states * np.arange(arcs + 1)).reshape(arcs, states)
        weights = np.exp(logs.clip(-SAFE_SPAN))
        self._messages[self._places] = weights / weights.sum(axis=1, keepdims=True)

    def sweep(self, damping: float, *, sequential: bool = True) -> float:
        """Update each variable, and return the largest relative change of a message."""
        target, shape = self._messages if sequential else self._spare, (0,) * self._unary.shape[1]
        graph = self._offsets, self._opposites, self._unary, self._tables
        residual = _sweep(shape, *graph, self._messages, target, self._beliefs, damping, self._widest)
        if not sequential:
            self._messages, self._spare = target, self._messages
        return residual

    def beliefs(self) -> Floats:
        layout, firsts, seconds = self.graph.layout, self._places[0::2], self._places[1::2]
        beliefs = np.empty(layout.entry_count)
        unary, pairs = beliefs[: layout.state_count], beliefs[layout.state_count :]
        unary[:] = self._all_unary
        unary[self._coupled] = self._beliefs.ravel()
        factors = self._messages[firsts], self._tables[seconds], self._messages[seconds]
        np.einsum("ai,aij,aj->aij", *factors, out=pairs.reshape(factors[1].shape))
        beliefs /= np.repeat(np.add.reduceat(beliefs, layout.table_offsets[:-1]), layout.sizes)
        return beliefs


def _extremes(graph: FactorGraph, extreme: np.ufunc) -> Floats:
    return extreme.reduceat(graph.theta, graph.layout.table_offsets[:-1])


@kernel
def _sweep(
    shape: tuple[int, ...],
    offsets: Indices,
    opposites: Indices,
    unary: Floats,
    tables: Floats,
    source: Floats,
    target: Floats,
    beliefs: Floats,
    damping: float,
    widest: int,
) -> float:
    states = len(shape)  # a tuple's length is part of its type, so the loops below have constant lengths
    incoming, belief, outgoing = np.empty((widest, states)), np.empty(states), np.empty(states)
    residual = 0.0
    for variable in range(len(offsets) - 1):
        first = offsets[variable]
        degree = offsets[variable + 1] - first
        for j in range(states):
            belief[j] = unary[variable, j]
        for k in range(degree):
            arc = first + k
            for j in range(states):
                outgoing[j] = source[opposites[arc], 0] * tables[arc, 0, j]
            for i in range(1, states):
                for j in range(states):
                    outgoing[j] += source[opposites[arc], i] * tables[arc, i, j]
            for j in range(states):
                incoming[k, j] = outgoing[j]
                belief[j] *= outgoing[j]
        for j in range(states):
            beliefs[variable, j] = belief[j]
        for k in range(degree):
            arc, total = first + k, 0.0
            for j in range(states):
                outgoing[j] = belief[j] / incoming[k, j]
                total += outgoing[j]
            scale = 1 / total
            for j in range(states):
                new, old = outgoing[j] * scale, source[arc, j]
                if abs(new - old) > residual * new:
                    residual = abs(new - old) / new
                target[arc, j] = (1 - damping) * new + damping * old
    return residual
