"""Generalised belief propagation: stationary points of the free energy of any region graph.

The message update is in `updates`. This module drives it, and hands over to `newton` where it crawls.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from messagepassing import Beliefs, FactorGraph, InputError, OverBudget, Settings, Stop
from messagepassing.arrays import Floats
from messagepassing.penalties import without_penalties
from messagepassing.regions import RegionGraph, RegionSpec, bethe, region_graph
from messagepassing.regions.specs import DEFAULT_REGIONS
from messagepassing.sumproduct.engine import Engine
from messagepassing.sumproduct.iteration import Iteration
from messagepassing.sumproduct.newton import newton_point
from messagepassing.tables import finite, free_energy

CHOICES = (DEFAULT_REGIONS, "loops:3", "bethe")  # of regions: by default, the first that fits
ITERATIONS = 5000  # sweeps
INNER_ACCURACY = 0.1  # of the last outer step
ALLOWED_FALL = 1e-3  # relative, since the free energy of beliefs that still disagree is only that exact
OSCILLATION = 0.1  # a stall at a residual this large is not just slow convergence
LEAST_TOTAL = 1e-9
INNER_DAMPING = 0.5  # negative counting numbers need it, even in a concave bound
TANGENT_SHARE = 0.5  # of each negative counting number: with none GBP often diverges, with all it crawls


@dataclass(frozen=True, eq=False)
class RegionBeliefs(Beliefs):
    """`messages` follow `regions.outer_arcs`. A run that could not start or go on has no beliefs."""

    regions: RegionGraph = field(kw_only=True)
    region_beliefs: Floats | None = None


def gbp(
    graph: FactorGraph,
    settings: Settings,
    *,
    regions: str | RegionSpec | None = None,
    damping: float | None = None,
    messages: Floats | None = None,
) -> RegionBeliefs:
    """Generalised belief propagation, whose fixed points are the stationary points of the free energy."""
    return _Solver(settings, climbs=False).run(graph, regions, damping, messages)


def double_loop(
    graph: FactorGraph,
    settings: Settings,
    *,
    regions: str | RegionSpec | None = None,
    messages: Floats | None = None,
) -> RegionBeliefs:
    """Maximise, again and again, a concave lower bound that touches the free energy at the current beliefs.

    In the bound, tangents replace the negative entropies that conditional entropies cannot absorb (Heskes,
    Albers and Kappen 2003).
    """
    return _Solver(settings, climbs=True).run(graph, regions, INNER_DAMPING, messages)


class _Solver:
    """Sweeps with counting numbers c̃ ≥ c, and θ + (c̃ − c) ln b to make up for them at the last beliefs.

    These tangents move after each sweep or, if the solver `climbs`, once the sweeps have maximised the bound.
    """

    outer_step: float  # how far the tangents last moved
    landing: Floats | None  # the log-beliefs where Newton's method last landed

    def __init__(self, settings: Settings, climbs: bool) -> None:
        self.budget = settings.budget
        self.progress = Iteration(settings, ITERATIONS)
        self.climbs = self.starts_nearby = climbs

    def run(
        self, graph: FactorGraph, spec: RegionSpec | None, damping: float | None, messages: Floats | None
    ) -> RegionBeliefs:
        """Sweep on these regions, or on the first of CHOICES that fits. The time limit has no say in that."""
        choices = CHOICES if spec is None else (spec,)
        for choice in choices:
            try:
                self._adopt(region_graph(graph, choice, self.budget))
                break
            except (InputError, OverBudget) as refusal:
                if isinstance(refusal, OverBudget) and self.budget.spent:
                    return RegionBeliefs(Stop.TIME_LIMIT, 0, regions=bethe(graph))
                if choice is choices[-1]:
                    raise
        if messages is not None:
            self.engine.start_from(messages)
            if self.excess.any():
                self.engine.adopt_outer_beliefs()
                self._move_tangents()
        self.progress.run(self.sweep, damping, self.rescue)
        return self._result({"chosen_regions": choice} if spec is None else {})

    def sweep(self, damping: float) -> float:
        residual = self.engine.sweep(damping)
        if self.landing is not None and residual < math.inf:  # Newton has settled the improbable states
            residual = self.engine.gap
        accuracy = INNER_ACCURACY * min(self.outer_step, INNER_ACCURACY)
        if not self.climbs or self.engine.gap <= max(accuracy, self.progress.tolerance):
            self.outer_step = self._move_tangents()
        return max(residual, self.outer_step)

    def rescue(self) -> None:
        """Take Newton's fixed point. Failing that, if the sweeps oscillate, restart as a safe double loop."""
        engine, regions = self.engine, self.regions
        found = newton_point(engine, regions, self.starts_nearby)
        self.starts_nearby = not self.starts_nearby
        is_risky = self.excess.any() and engine.counting.min() < 0
        if found and not (self.climbs and self._is_lower(found.log_beliefs)):
            engine.start_from(found.messages)
            engine.absorb(found.slopes)  # so that only outer entries have a slack, and sink by it
            self._anchor_at(found.log_beliefs)
            self.landing = engine.log_beliefs(inner=found.log_beliefs)
        elif self.progress.residual > OSCILLATION and is_risky and not engine.budget.spent:
            self.climbs = True
            self._start(_safe_numbers(regions))

    def _result(self, details: dict[str, object]) -> RegionBeliefs:
        regions, progress, logs = self.regions, self.progress, self._final_logs()
        if logs is None or regions.graph.constant == -math.inf:
            return RegionBeliefs(Stop.CONTRADICTION, progress.iterations, log_z=-math.inf, regions=regions)
        beliefs = np.exp(logs)
        factor_beliefs = regions.factor_beliefs(beliefs)
        used_newton = self.landing is not None
        details.update(regions=regions.layout.factor_count, damping=progress.damping, newton=used_newton)
        return RegionBeliefs(
            *progress.outcome,
            log_z=regions.graph.constant + self._value(beliefs),
            marginals=factor_beliefs[: regions.layout.state_count],
            factor_beliefs=factor_beliefs,
            messages=self.engine.messages,
            details=details,
            regions=regions,
            region_beliefs=beliefs,
        )

    def _final_logs(self) -> Floats | None:
        """The sweeps' log-beliefs, or Newton's if sweeps with tangents have confirmed those.

        At a maximum on the boundary, such sweeps stir the vanishing entries, and some rise for a while.
        """
        if self.progress.stop is not Stop.CONVERGED:
            return self.engine.log_beliefs()
        self.engine.absorb(self.shifts)  # the last move of the tangents shows in improbable states
        logs = self.engine.log_beliefs()
        if logs is None or self.landing is None or not self.excess.any():
            return logs
        moved = np.abs(np.exp(logs) - np.exp(self.landing)).max()
        return self.landing if moved <= self.progress.tolerance else logs

    def _adopt(self, regions: RegionGraph) -> None:
        graph = without_penalties(regions.graph, self.budget)
        self.regions = regions if graph is regions.graph else replace(regions, graph=graph)
        self._start(_concave_numbers(self.regions) if self.climbs else _stable_numbers(self.regions))

    def _start(self, counting: Floats) -> None:
        regions = self.regions
        self.engine = Engine(regions.layout, regions.outer_arcs, regions.theta, counting, self.budget)
        self.excess = np.repeat(counting - regions.counting, regions.layout.sizes)
        self.anchors = self.shifts = np.zeros(regions.layout.entry_count)
        self.landing = None
        self.outer_step = 1.0

    def _is_lower(self, logs: Floats) -> bool:
        current = self.engine.beliefs()
        reached = -math.inf if current is None else self._value(current)
        return self._value(np.exp(logs)) < reached - ALLOWED_FALL * (1 + abs(reached))

    def _value(self, beliefs: Floats) -> float:
        return free_energy(self.regions.layout, self.regions.theta, self.regions.counting, beliefs)

    def _move_tangents(self) -> float:
        """Touch at the current beliefs, and return how far that moves θ, weighted by them."""
        if not self.excess.any() or (logs := self.engine.log_beliefs()) is None:
            return 0.0
        before = self.anchors
        self._anchor_at(logs)
        self.shifts = self.excess * (self.anchors - before)
        return float((np.abs(self.shifts) * np.exp(logs)).max())

    def _anchor_at(self, logs: Floats) -> None:
        self.anchors = finite(logs).clip(self.engine.state.floor)
        self.engine.set_theta(self.regions.theta + self.excess * self.anchors)


def _safe_numbers(regions: RegionGraph) -> Floats:
    """None below 0, so that each update is a step of coordinate descent on the dual of a concave program."""
    inner = np.diff(regions.ancestors.indptr) > 0
    return np.where(regions.counting > 0, regions.counting, np.where(inner, 0.0, 1.0))


def _concave_numbers(regions: RegionGraph) -> Floats:
    """The negative numbers that the outer regions can pay for, since H(b_α) − H(b_β) is concave."""
    parents, children = regions.outer_arcs
    safe = _safe_numbers(regions)
    debts = (safe - regions.counting)[children]
    owed = np.bincount(parents, debts)[parents]
    credits = np.bincount(children, safe[parents] * debts / np.where(owed > 0, owed, 1), len(safe))
    return _solvable(regions, np.maximum(regions.counting, -credits))


def _stable_numbers(regions: RegionGraph) -> Floats:
    """The true numbers on two layers. On more, plain updates tend to diverge, so negative ones are raised."""
    if not np.isin(regions.parents, regions.children).any():
        return _solvable(regions, regions.counting)
    raised = regions.counting + TANGENT_SHARE * (_safe_numbers(regions) - regions.counting)
    return _solvable(regions, np.minimum(raised, _concave_numbers(regions)))


def _solvable(regions: RegionGraph, counting: Floats) -> Floats:
    """With safe numbers where an update would otherwise divide by 0 or less."""
    parents, children = regions.outer_arcs
    safe = _safe_numbers(regions)
    above = np.bincount(children, safe[parents], len(safe))
    return np.where((above > 0) & (counting + above > LEAST_TOTAL * above), counting, safe)
