"""A binary pairwise model as a maximum cut."""

import numpy as np

from messagepassing import FactorGraph
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.cycles import Cycles, ProjectionGraph
from messagepassing.cycles.inequalities import CutPool
from messagepassing.maxcut.contraction import MaxCut
from messagepassing.tables import maxima, minima

NEGLIGIBLE_FIELDS = 1e-13  # as a share of the weights: what rounding leaves of fields that cancel
OUTLIER = 10  # a weight counts towards the scale as at most this many times the 90th percentile


class SymmetricForm:
    """`messages` on the graph's arcs leave each coupling as a constant plus a weight if it is cut.

    Every variable needs two states, and every coupling two variables. Fields become links to the ground.
    In `maxcut` a zero is a penalty that outweighs all else, so its value is never below θ(x).
    """

    def __init__(self, graph: FactorGraph) -> None:
        self._zeros = graph.theta == -np.inf
        self._count = graph.layout.variable_count
        tops = maxima(graph.layout, graph.theta)
        filled = np.where(self._zeros, np.nan_to_num(tops, neginf=0)[graph.layout.entry_factors], graph.theta)
        scale = _typical(*_weights(graph, filled)[:2])
        lows = minima(graph.layout, filled)
        self._penalty = float(np.ceil(np.maximum(tops - lows, 0).sum() + scale))
        filled[self._zeros] -= self._penalty

        fields, weights, self.messages = _weights(graph, filled)
        has_fields = np.abs(fields).sum() > NEGLIGIBLE_FIELDS * np.abs(weights).sum()
        has_ground = bool(self._zeros.any() or has_fields)
        self.projection = ProjectionGraph(graph.layout, has_ground)
        constant = graph.constant + filled[graph.layout.table_offsets[:-1]].sum()
        if has_ground:
            weights = np.append(fields, weights)
        self.maxcut = MaxCut(self.projection.network, weights, constant, scale)

    def first_pool(self) -> CutPool:
        """Inequalities whose multipliers cancel the penalties, which would take many steps to do.

        A coupling's entry is half the slack of one inequality on the triangle with the ground.
        """
        layout = self.projection.layout
        pairs, entries = np.nonzero(self._zeros[2 * self._count :].reshape(-1, 4))
        variables = layout.scope_variables[self._count :].reshape(-1, 2)[pairs]
        links = np.stack([variables[:, 0], self._count + pairs, variables[:, 1]], axis=1)
        first, second = entries >= 2, entries % 2 == 1
        odd = np.stack([~first, first == second, ~second], axis=1)
        triangles = Cycles(np.full(len(pairs), 3), links.ravel(), odd.ravel())
        return CutPool(triangles, np.full(len(pairs), self._penalty / 2), np.zeros(len(pairs), np.int64))

    def assignment(self, sides: Bools) -> Ints:
        return (sides[: self._count] != sides[-1:]).astype(np.int64)


def _weights(graph: FactorGraph, theta: Floats) -> tuple[Floats, Floats, Floats]:
    """The fields, the couplings' weights, and the messages that leave each coupling with only its weight."""
    count = graph.layout.variable_count
    own, tables = theta[: 2 * count].reshape(-1, 2), theta[2 * count :].reshape(-1, 4)
    tilt, rise = (tables[:, 2] - tables[:, 1]) / 2, (tables[:, 3] - tables[:, 0]) / 2
    moved = np.stack([rise + tilt, rise - tilt], axis=1).ravel()
    fields = own[:, 1] - own[:, 0] + np.bincount(graph.arcs[1], moved, count)
    weights = (tables[:, 1] + tables[:, 2] - tables[:, 0] - tables[:, 3]) / 2
    return fields, weights, np.stack([np.zeros(len(moved)), moved], axis=1).ravel()


def _typical(fields: Floats, weights: Floats) -> float:
    sizes = np.abs(np.append(fields, weights))
    sizes = sizes[sizes > NEGLIGIBLE_FIELDS * sizes.max(initial=0)]
    if not len(sizes):
        return 1.0
    rank = len(sizes) * 9 // 10
    return float(np.minimum(sizes, OUTLIER * np.partition(sizes, rank)[rank]).mean())
