"""Stationary points of the free energy of any region graph."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.regions.specs import DEFAULT_REGIONS, RegionSpec, region_graph
from messagepassing.regions.structure import RegionGraph
from messagepassing.sumproduct.engine import Engine
from messagepassing.sumproduct.iteration import Progress
from messagepassing.sumproduct.newton import solved_messages
from messagepassing.sumproduct.tables import finite, free_energy

ITERATIONS = 5000
INNER_ACCURACY = 0.1  # of the last outer step
ALLOWED_FALL = 1e-3  # relative, since the free energy of beliefs that still disagree is only that exact
MOST_INNER_SWEEPS = 200
TANGENT_SHARE = (
    0.5  # of each negative counting number, in GBP; with none it often diverges, with all it crawls
)


@dataclass(frozen=True, eq=False)
class RegionBeliefs(Beliefs):
    """`messages` follow `regions.outer_arcs`. After a contradiction there are no beliefs."""

    regions: RegionGraph = field(kw_only=True)
    log_region_beliefs: Floats | None = None

    @property
    def region_beliefs(self) -> Floats | None:
        return None if self.log_region_beliefs is None else np.exp(self.log_region_beliefs)


def gbp(
    graph: FactorGraph,
    settings: Settings,
    *,
    regions: RegionSpec = DEFAULT_REGIONS,
    damping: float | None = None,
    messages: Floats | None = None,
) -> RegionBeliefs:
    """Generalised belief propagation, whose fixed points are the stationary points of the free energy."""
    built = region_graph(graph, regions, settings.budget)
    solver = _Solver(built, _stable_numbers(built), settings, messages)
    solver.progress.run(solver.sweep, damping, solver.jump_or_restart)
    return solver.result()


def double_loop(
    graph: FactorGraph,
    settings: Settings,
    *,
    regions: RegionSpec = DEFAULT_REGIONS,
    messages: Floats | None = None,
) -> RegionBeliefs:
    """Maximise, again and again, a concave lower bound that touches the free energy at the current beliefs.

    The bound replaces each entropy that counts negatively by its tangent (Heskes, Albers and Kappen 2003).
    """
    built = region_graph(graph, regions, settings.budget)
    solver = _Solver(built, _concave_numbers(built), settings, messages)
    solver.progress.run(solver.maximise_bound, 0.0, solver.jump_higher)
    return solver.result()


class _Solver:
    """Sweeps with counting numbers c̃ ≥ c, and θ + (c̃ − c) ln b to make up for them at the last beliefs."""

    def __init__(
        self, regions: RegionGraph, counting: Floats, settings: Settings, messages: Floats | None
    ) -> None:
        self.regions, self.progress = regions, Progress(settings, ITERATIONS)
        self.jumped = False
        self._start(counting)
        if messages is not None:
            self.engine.start_from(messages)

    def sweep(self, damping: float) -> float:
        residual = self.engine.sweep(damping)
        if self.jumped and residual < math.inf:  # Newton's method has shown that no improbable state matters
            residual = self.engine.gap
        return max(residual, self._move_tangents()) if self.excess.any() else residual

    def maximise_bound(self, damping: float) -> float:
        accuracy = INNER_ACCURACY * min(self.progress.residual, INNER_ACCURACY)
        for _ in range(MOST_INNER_SWEEPS - 1):
            self.engine.sweep(damping)
            if self.engine.gap <= accuracy or self.engine.budget.spent:
                break
        return self.sweep(damping)

    def jump_or_restart(self) -> None:
        """Take Newton's fixed point or, failing that, start again with the slowest and safest numbers."""
        if found := solved_messages(self.engine, self.regions.theta, self.regions.counting):
            self._jump(*found)
        elif self.excess.any() and (self.engine.counting < 0).any() and not self.engine.budget.spent:
            self._start(_concave_numbers(self.regions))

    def jump_higher(self) -> None:
        """Take Newton's fixed point, unless it is a lower one than the beliefs are heading for."""
        found, logs = (
            solved_messages(self.engine, self.regions.theta, self.regions.counting),
            self.engine.log_beliefs(),
        )
        if found and logs is not None:
            reached = self._value(np.exp(logs))
            if self._value(np.exp(found[1])) >= reached - ALLOWED_FALL * (1 + abs(reached)):
                self._jump(*found)

    def result(self) -> RegionBeliefs:
        if self.progress.stop is Stop.CONVERGED:  # the last move of the tangents shows in improbable states
            self.engine.absorb(self.shifts)
        regions, logs = self.regions, self.engine.log_beliefs()
        graph = regions.graph
        if logs is None or graph.constant == -math.inf:
            return RegionBeliefs(
                Stop.CONTRADICTION, self.progress.iterations, log_z=-math.inf, regions=regions
            )
        beliefs = np.exp(logs)
        factor_beliefs = regions.factor_beliefs(beliefs)
        return RegionBeliefs(
            *self.progress.outcome,
            log_z=graph.constant + self._value(beliefs),
            marginals=factor_beliefs[: graph.layout.state_count],
            factor_beliefs=factor_beliefs,
            messages=self.engine.messages,
            details={
                "regions": regions.layout.factor_count,
                "damping": self.progress.damping,
                "newton": self.jumped,
            },
            regions=regions,
            log_region_beliefs=logs,
        )

    def _start(self, counting: Floats) -> None:
        regions, budget = self.regions, self.progress.settings.budget
        self.engine = Engine(regions.layout, regions.outer_arcs, regions.theta, counting, budget)
        self.excess = np.repeat(counting - regions.counting, regions.layout.sizes)
        self.anchors = self.shifts = np.zeros(regions.layout.entry_count)

    def _jump(self, messages: Floats, logs: Floats) -> None:
        self.engine.start_from(messages)
        self._anchor_at(logs)
        self.jumped = True

    def _value(self, beliefs: Floats) -> float:
        return free_energy(self.regions.layout, self.regions.theta, self.regions.counting, beliefs)

    def _move_tangents(self) -> float:
        """Touch at the current beliefs, and return how far that moves θ, weighted by them."""
        logs, before = self.engine.log_beliefs(), self.anchors
        if logs is None:
            return 0.0
        self._anchor_at(logs)
        self.shifts = self.excess * (self.anchors - before)
        return float((np.abs(self.shifts) * np.exp(logs)).max())

    def _anchor_at(self, logs: Floats) -> None:
        self.anchors = finite(logs).clip(self.engine.state.floor)
        self.engine.set_theta(self.regions.theta + self.excess * self.anchors)


def _concave_numbers(regions: RegionGraph) -> Floats:
    """The counting numbers, raised to 0 for an inner region, and to 1 for an outer one not above 0."""
    inner = np.diff(regions.ancestors.indptr) > 0
    return np.where(regions.counting > 0, regions.counting, np.where(inner, 0.0, 1.0))


def _stable_numbers(regions: RegionGraph) -> Floats:
    """The counting numbers, raised where plain updates tend to diverge: in the middle of three layers."""
    (parents, children), concave = regions.outer_arcs, _concave_numbers(regions)
    count = len(concave)
    totals = regions.counting + np.bincount(children, concave[parents], count)
    has_children, has_parents = (
        np.bincount(ends, minlength=count) > 0 for ends in (regions.parents, children)
    )
    layered = (has_children & has_parents).any()
    soft = regions.counting + TANGENT_SHARE * (concave - regions.counting)
    return np.where((totals <= 0) | ~has_parents, concave, soft if layered else regions.counting)
