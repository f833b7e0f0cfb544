"""The MAP methods behind `infer`. Each lowers the dual objective, and decodes assignments on the way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.cycles import ProjectionGraph, frustrated_cycles, violated_cycles
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.maxproduct.annealing import local_search
from messagepassing.maxproduct.clusters import Scopes, cycle_clusters, nested_arcs, with_clusters
from messagepassing.maxproduct.decoding import decode
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import BYTES_PER_STEP, PrimalDual
from messagepassing.penalties import without_penalties

SWEEPS, ITERATIONS = 10_000, 100_000  # the default limits of coordinate descent and of the primal-dual method
BATCH = 20  # sweeps between tests of convergence
DESCENT_TOLERANCE = 1e-10  # on the dual's relative fall over a batch, and on the relative gap
PRIMAL_DUAL_TOLERANCE = 1e-7  # on the relative gap and the largest inconsistency
DECODING_SPACING = 1.5  # decode when the iterations have grown by this factor
FRUSTRATION = 0.05  # of the gap per variable: the least strength of a cycle worth adding
LEAST_CYCLES = 25  # that a round may add
VIOLATION = 1e-5


class _Run:
    """The best dual and the best assignment so far."""

    def __init__(self, graph: FactorGraph, settings: Settings, iterations: int, tolerance: float) -> None:
        graph = without_penalties(graph, settings.budget)
        self.graph, self.settings = graph, settings
        self.limit = settings.iterations or iterations
        self.tolerance = tolerance if settings.tolerance is None else settings.tolerance
        self.dual = Dual(graph, settings.budget)
        self.assignment = np.zeros(graph.layout.variable_count, np.int64)
        self.value = graph.score(self.assignment)
        self.iterations, self.residual, self._decoded_at = 0, np.inf, 0

    @property
    def stop(self) -> Stop | None:
        if self.dual.value == -np.inf:
            return Stop.CONTRADICTION
        if self.residual <= self.tolerance:
            return Stop.CONVERGED
        if self.settings.budget.spent:
            return Stop.TIME_LIMIT
        return Stop.ITERATION_LIMIT if self.iterations >= self.limit else None

    @property
    def gap(self) -> float:
        return self._relative(self.dual.value - self.value)

    def descend(self, sweep: Callable[[Dual, int], None], most: float = np.inf) -> None:
        end = min(self.limit, self.iterations + most)
        while not self.stop and self.iterations < end:
            before, count = self.dual.value, int(min(BATCH, end - self.iterations))
            sweep(self.dual, count)
            self._record(count, self._relative(abs(before - self.dual.value)))

    def converge(self) -> Floats | None:
        """Run the primal-dual method from the current dual, and return its beliefs if it had to run."""
        self.residual = self.gap
        if self.stop:
            return None
        method = PrimalDual(self.dual.copy())
        while not self.stop:
            before = method.iterations
            polished = method.advance(self.limit - self.iterations)
            self.dual = min(self.dual, polished, key=lambda dual: dual.value)
            residual = max(self._relative(abs(self.dual.value - method.value)), method.infeasibility)
            self._record(method.iterations - before, residual)
        return method.beliefs

    def tighten(self, scopes: Scopes) -> None:
        self.settings.budget.require_memory(BYTES_PER_STEP * scopes.sizes(self.graph.layout).sum())
        graph = with_clusters(self.dual.reparameterised(), scopes)
        self.dual = Dual(graph, self.settings.budget, nested_arcs(graph.layout))
        self.residual = np.inf

    def result(self, **fields: Any) -> Beliefs:
        if self._decoded_at < self.iterations or not self.iterations:
            self._decode()
        residual = self.residual if self.residual < np.inf else None
        fields |= {"assignment": self.assignment, "value": self.value, "dual": self.dual.value}
        return Beliefs(self.stop or Stop.FINISHED, self.iterations, residual, **fields)

    def _record(self, iterations: int, residual: float) -> None:
        self.iterations += iterations
        if self.iterations >= DECODING_SPACING * self._decoded_at:
            self._decode()
        self.residual = self.gap if self.settings.budget.spent else min(residual, self.gap)

    def _decode(self) -> None:
        budget, self._decoded_at = self.settings.budget, self.iterations
        found = decode(self.dual.reparameterised(), budget, self.settings.seed + self.iterations)
        self.assignment = max(local_search(self.graph, found, budget), self.assignment, key=self.graph.score)
        self.value = self.graph.score(self.assignment)

    def _relative(self, difference: float) -> float:
        scale = max(abs(self.dual.value), min(self.dual.spread, 1.0)) or 1.0
        return max(difference, 0.0) / scale if np.isfinite(difference) else np.inf


def mplp(graph: FactorGraph, settings: Settings) -> Beliefs:
    """Max-product linear programming. It reaches the local LP's value on binary pairwise models.

    On others it can come to rest above that value: a fixed point is not an optimum.
    """
    run = _Run(graph, settings, SWEEPS, DESCENT_TOLERANCE)
    run.descend(Dual.mplp)
    return run.result(messages=run.dual.messages)


def trws(graph: FactorGraph, settings: Settings) -> Beliefs:
    """Sequential tree-reweighted message passing. It has the guarantees of `mplp`, and is usually faster."""
    run = _Run(graph, settings, SWEEPS, DESCENT_TOLERANCE)
    run.descend(Dual.trws)
    return run.result(messages=run.dual.messages)


def primal_dual(graph: FactorGraph, settings: Settings) -> Beliefs:
    """The local LP's optimum for any model: a few sweeps of TRW-S, and then the primal-dual iteration."""
    run = _Run(graph, settings, ITERATIONS, PRIMAL_DUAL_TOLERANCE)
    run.descend(Dual.trws, BATCH)
    beliefs = run.converge()
    if run.gap <= run.tolerance:
        beliefs = np.zeros(graph.layout.entry_count)
        beliefs[graph.layout.selected_entries(run.assignment)] = 1.0
    marginals = None if beliefs is None else beliefs[: graph.layout.state_count]
    return run.result(messages=run.dual.messages, marginals=marginals, factor_beliefs=beliefs)


def mplp_cycle(graph: FactorGraph, settings: Settings) -> Beliefs:
    """MPLP, with triangles added across the cycles that its tables frustrate (Sontag, Choe and Li 2012).

    When it rests with none left, the primal-dual method takes over to show which inequalities are violated.
    """
    run = _Run(graph, settings, ITERATIONS, PRIMAL_DUAL_TOLERANCE)
    run.descend(Dual.mplp, 2 * BATCH)
    while run.stop in (None, Stop.CONVERGED) and len((scopes := _cycles_to_add(run)).arities):
        run.tighten(scopes)
        run.descend(Dual.mplp, 2 * BATCH)
    return run.result(details={"clusters": run.dual.graph.layout.factor_count - graph.layout.factor_count})


def _cycles_to_add(run: _Run) -> Scopes:
    if run.gap <= run.tolerance:
        return Scopes.none()
    layout, budget = run.dual.graph.layout, run.settings.budget
    projection = ProjectionGraph(layout)
    projection.require_room(budget)
    least = FRUSTRATION * min(run.dual.value - run.value, run.dual.spread) / layout.variable_count
    most = max(LEAST_CYCLES, layout.variable_count // 4)
    preferences = projection.preferences(run.dual.tables)
    cycles = frustrated_cycles(projection.network, preferences, most, least, budget=budget)[0]
    scopes = cycle_clusters(projection, cycles, budget.memory)
    if len(scopes.arities) or (beliefs := run.converge()) is None or run.gap <= run.tolerance:
        return scopes
    cut = projection.cut_probabilities(beliefs)
    return cycle_clusters(
        projection, violated_cycles(projection.network, cut, VIOLATION, budget=budget), budget.memory
    )
