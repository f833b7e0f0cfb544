"""The MAP methods behind `infer`. Each lowers the dual objective, and decodes assignments on the way."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np

from messagepassing import Beliefs, FactorGraph, Layout, Settings, Stop
from messagepassing.maxproduct.annealing import local_search
from messagepassing.maxproduct.cluster_pursuit import across_frustrated, across_violated
from messagepassing.maxproduct.decoding import decode
from messagepassing.maxproduct.descent import DualDescent
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import BYTES_PER_STEP
from messagepassing.penalties import without_penalties
from messagepassing.scopes import joined, nested_arcs

SWEEPS, ITERATIONS = 10_000, 100_000  # the default limits of coordinate descent and of PDHG
BATCH = 20  # sweeps between tests of convergence
DESCENT_TOLERANCE = 1e-10  # on the dual's relative fall over a batch, and on the relative gap
PRIMAL_DUAL_TOLERANCE = 1e-7  # on the relative gap and the largest inconsistency
DECODING_SPACING = 1.5  # decode when the iterations have grown by this factor
VIOLATION = 1e-5  # of a cycle inequality, below which it adds no cluster


class _DescentToTolerance(DualDescent):
    """It settles when the residual is within the tolerance, and keeps the best assignment so far."""

    def __init__(self, graph: FactorGraph, settings: Settings, iterations: int, tolerance: float) -> None:
        self.graph = without_penalties(graph, settings.budget)
        super().__init__(Dual(self.graph, settings.budget), settings.iterations or iterations)
        self.settings = settings
        self.tolerance = tolerance if settings.tolerance is None else settings.tolerance
        self.assignment = np.zeros(graph.layout.variable_count, np.int64)
        self.value = self.graph.score(self.assignment)
        self.residual = np.inf
        self._decoded_at = 0

    @property
    def gap(self) -> float:
        return self._relative(self.dual.value - self.value)

    @property
    def tight(self) -> bool:
        return self.gap <= self.tolerance

    def descend(self, sweep: Callable[[Dual, int], None], batches: int | None = None) -> None:
        for fall in islice(self.batches(sweep, BATCH), batches):
            if self._settles(self._relative(abs(fall))):
                break

    def solve_relaxation(self) -> None:
        """Run PDHG, unless an assignment meets the dual. That coordinate descent rests counts for nothing."""
        self.residual = self.gap
        if self.tight:
            return
        for _, _, pdhg in self.rounds():
            if self._settles(max(self._relative(abs(self.dual.value - pdhg.value)), pdhg.infeasibility)):
                break

    def add_clusters(self, clusters: Layout) -> None:
        self.settings.budget.require_memory(BYTES_PER_STEP * clusters.entry_count)
        old = self.dual.reparameterised()
        theta = np.pad(old.theta, (0, clusters.entry_count))
        graph = FactorGraph(joined(old.layout, clusters), theta, old.constant)
        self.dual = Dual(graph, self.settings.budget, nested_arcs(graph.layout))
        self.beliefs = None
        self.residual = np.inf

    def result(self, **fields: Any) -> Beliefs:
        if self._decoded_at < self.iterations or not self.iterations:
            self._decode()
        residual = self.residual if self.residual < np.inf else None
        fields |= {"assignment": self.assignment, "value": self.value, "dual": self.dual.value}
        return Beliefs(self._stop(), self.iterations, residual, **fields)

    def _settles(self, residual: float) -> bool:
        if self.iterations >= DECODING_SPACING * self._decoded_at:
            self._decode()
        if self.settings.budget.spent:
            residual = np.inf  # a batch that was cut short shows nothing
        self.residual = min(residual, self.gap)
        return self.residual <= self.tolerance

    def _stop(self) -> Stop:
        if self.dual.value == -np.inf:
            return Stop.CONTRADICTION
        if self.residual <= self.tolerance:
            return Stop.CONVERGED
        return Stop.TIME_LIMIT if self.settings.budget.spent else Stop.ITERATION_LIMIT

    def _decode(self) -> None:
        budget = self.settings.budget
        tables = self.dual.reparameterised()
        for in_order in (True, False):
            found = decode(tables, budget, self.settings.seed + self.iterations, in_order=in_order)
            polished = local_search(self.graph, found, budget)
            self.assignment = max(polished, self.assignment, key=self.graph.score)
            self.value = self.graph.score(self.assignment)
            if self.tight or (budget.spent and self.value > -np.inf):
                break
        self._decoded_at = self.iterations

    def _relative(self, difference: float) -> float:
        scale = max(abs(self.dual.value), min(self.dual.spread, 1.0)) or 1.0
        return max(difference, 0.0) / scale if np.isfinite(difference) else np.inf


def mplp(graph: FactorGraph, settings: Settings) -> Beliefs:
    """Max-product linear programming. It reaches the local LP's value on binary pairwise models.

    On others it can come to rest above that value: a fixed point is not an optimum.
    """
    descent = _DescentToTolerance(graph, settings, SWEEPS, DESCENT_TOLERANCE)
    descent.descend(Dual.mplp)
    return descent.result(messages=descent.dual.messages)


def trws(graph: FactorGraph, settings: Settings) -> Beliefs:
    """Sequential tree-reweighted message passing. It has the guarantees of `mplp`, and is usually faster."""
    descent = _DescentToTolerance(graph, settings, SWEEPS, DESCENT_TOLERANCE)
    descent.descend(Dual.trws)
    return descent.result(messages=descent.dual.messages)


def primal_dual(graph: FactorGraph, settings: Settings) -> Beliefs:
    """The local LP's optimum for any model: a few sweeps of TRW-S, and then PDHG."""
    descent = _DescentToTolerance(graph, settings, ITERATIONS, PRIMAL_DUAL_TOLERANCE)
    descent.descend(Dual.trws, batches=1)
    descent.solve_relaxation()
    beliefs = descent.beliefs
    if descent.tight:
        beliefs = np.zeros(graph.layout.entry_count)
        beliefs[graph.layout.selected_entries(descent.assignment)] = 1.0
    marginals = None if beliefs is None else beliefs[: graph.layout.state_count]
    return descent.result(messages=descent.dual.messages, marginals=marginals, factor_beliefs=beliefs)


def mplp_cycle(graph: FactorGraph, settings: Settings) -> Beliefs:
    """MPLP, with triangles added across the cycles that its tables frustrate (Sontag, Choe and Li 2012).

    When it rests with none left, PDHG takes over to show which inequalities are violated.
    """
    descent = _DescentToTolerance(graph, settings, ITERATIONS, PRIMAL_DUAL_TOLERANCE)
    descent.descend(Dual.mplp, batches=2)
    while not (descent.finished or descent.tight):
        clusters = across_frustrated(descent.dual, descent.value)
        if not clusters.factor_count:
            descent.solve_relaxation()
            if descent.beliefs is not None and not descent.tight:
                layout = descent.dual.graph.layout
                clusters = across_violated(layout, descent.beliefs, VIOLATION, settings.budget)
        if not clusters.factor_count:
            break
        descent.add_clusters(clusters)
        descent.descend(Dual.mplp, batches=2)
    if not descent.tight and descent.finished:
        descent.residual = descent.gap  # it may rest, but there are cycles that it has not tried
    added = descent.dual.graph.layout.factor_count - graph.layout.factor_count
    return descent.result(details={"clusters": added})
