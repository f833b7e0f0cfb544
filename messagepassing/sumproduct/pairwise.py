"""Sum-product on probabilities, for pairwise models whose coupled variables have equally many states.

It makes the updates of `engine` without exp or log, and is compiled for each number of states.
"""

from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats, Indices, offsets_of
from messagepassing.kernels import kernel
from messagepassing.sumproduct.engine import checked_messages
from messagepassing.tables import maxima, minima

SAFE_SPAN = 230.0  # nats within a belief; a product of three such ratios is still a normal double
LEAST_ENTRIES = 2000  # a smaller model does not repay compiling
MOST_STATES = 256
BYTES_PER_ENTRY = 48


class _Network(NamedTuple):
    offsets: Indices  # coupled variable v has the arcs arcs[offsets[v] : offsets[v + 1]]
    arcs: Indices
    unary: Floats
    tables: Floats
    beliefs: Floats
    incoming: Floats  # scratch: the messages into one variable


class PairwiseEngine:
    """Messages and beliefs are ratios to state 0, which is left out. Coupling c has arcs 2c and 2c + 1."""

    def __init__(self, graph: FactorGraph, counting: Floats) -> None:
        self.layout = layout = graph.layout
        self.counting = counting
        variables = graph.arcs[1]
        self._states = states = int(layout.cardinalities[variables[0]])
        degrees = np.bincount(variables, minlength=layout.variable_count)
        self._weights = graph.theta - np.repeat(graph.theta[layout.table_offsets[:-1]], layout.sizes)
        np.exp(self._weights, out=self._weights)
        self._coupled = (layout.state_offsets[:-1][degrees > 0, None] + np.arange(1, states)).ravel()
        self._network = _Network(
            offsets=offsets_of(degrees[degrees > 0]).astype(np.uint32),
            arcs=np.argsort(variables, kind="stable").astype(np.uint32),
            unary=self._weights[self._coupled],
            tables=self._weights[layout.state_count :],
            beliefs=np.empty(len(self._coupled)),
            incoming=np.empty(degrees.max() * states),
        )
        self._messages = np.ones(len(variables) * (states - 1))
        self._spare = np.empty_like(self._messages)

    @staticmethod
    def suits(graph: FactorGraph, budget: Budget) -> bool:
        """Whether the model has this form, has loops, and no product of its weights can underflow."""
        layout = graph.layout
        couplings, variables = graph.arcs
        counts = layout.cardinalities[variables]
        if not (
            LEAST_ENTRIES <= layout.entry_count <= budget.memory / BYTES_PER_ENTRY
            and graph.is_pairwise
            and len(variables) // 2 >= np.count_nonzero(layout.cardinalities > 1) > 0
            and counts.min() == counts.max() <= MOST_STATES
            and not graph.has_zeros
        ):
            return False
        count = layout.variable_count
        spans = maxima(layout, graph.theta) - minima(layout, graph.theta)
        return bool((spans[:count] + np.bincount(variables, spans[couplings], count)).max() < SAFE_SPAN)

    @property
    def messages(self) -> Floats:
        return np.log(self._whole_messages()).ravel()

    def start_from(self, messages: Floats) -> None:
        offsets = self._states * np.arange(len(self._network.arcs) + 1)
        logs = checked_messages(messages, offsets).clip(-SAFE_SPAN).reshape(-1, self._states)
        self._messages = np.exp(logs[:, 1:] - logs[:, :1]).ravel()

    def sweep(self, damping: float, *, sequential: bool = True) -> float:
        """Update each variable, and return the largest relative change of a message."""
        source = self._messages
        if not sequential:
            self._messages, self._spare = self._spare, source
        return _sweep((0,) * self._states, self._network, source, self._messages, damping)

    def beliefs(self) -> Floats:
        layout = self.layout
        beliefs = self._weights.copy()
        messages = self._whole_messages()
        beliefs[self._coupled] = self._network.beliefs
        pairs = beliefs[layout.state_count :].reshape(-1, self._states, self._states)
        pairs *= messages[0::2, :, None]
        pairs *= messages[1::2, None, :]
        beliefs /= np.repeat(np.add.reduceat(beliefs, layout.table_offsets[:-1]), layout.sizes)
        return beliefs

    def _whole_messages(self) -> Floats:
        return np.insert(self._messages.reshape(-1, self._states - 1), 0, 1.0, axis=1)


@kernel
def _sweep(
    shape: tuple[int, ...], network: _Network, source: Floats, target: Floats, damping: float
) -> float:
    """A tuple's length is part of its type, so loops over states unroll. Unsigned indices never wrap."""
    offsets, arcs, unary, tables, beliefs, incoming = network
    one, states, ratios = np.uint64(1), np.uint64(len(shape)), np.uint64(len(shape) - 1)
    sums = np.empty(len(shape))
    residual = 0.0
    for variable in range(np.uint64(len(offsets) - 1)):
        first, end = np.uint64(offsets[variable]), np.uint64(offsets[variable + one])
        for place in range(first, end):
            arc = np.uint64(arcs[place])
            other = (arc ^ one) * ratios
            table = (arc >> one) * states * states
            if arc & one:  # each orientation has its own loop, so that its strides are constants
                for j in range(states):
                    total = tables[table + j]
                    for i in range(ratios):
                        total += source[other + i] * tables[table + (i + one) * states + j]
                    sums[j] = total
            else:
                for j in range(states):
                    total = tables[table + j * states]
                    for i in range(ratios):
                        total += source[other + i] * tables[table + j * states + i + one]
                    sums[j] = total
            scale = 1 / sums[0]
            for j in range(ratios):
                incoming[(place - first) * ratios + j] = sums[j + one] * scale
        for j in range(ratios):
            belief = unary[variable * ratios + j]
            for place in range(first, end):
                belief *= incoming[(place - first) * ratios + j]
            beliefs[variable * ratios + j] = belief
            inverse = 1 / belief
            change = 0.0
            for place in range(first, end):
                entry = arcs[place] * ratios + j
                received = incoming[(place - first) * ratios + j]
                change = max(change, abs(source[entry] * received * inverse - 1))
                target[entry] = (1 - damping) * belief / received + damping * source[entry]
            residual = max(residual, change)
    return residual
