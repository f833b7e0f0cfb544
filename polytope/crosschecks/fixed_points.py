"""`certify_fixed_point`: are these beliefs a stationary point of a free energy, and of what kind?"""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, FactorGraph, Inference, InputError, Model, OverBudget, Settings
from messagepassing.arrays import Floats
from messagepassing.display import Displayed
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.regions import RegionGraph, RegionSpec, region_graph
from messagepassing.regions.forests import bethe_numbers
from messagepassing.sumproduct.gbp import RegionBeliefs, gbp
from polytope import programs
from polytope.crosschecks.contraction import contraction_rate
from polytope.crosschecks.pseudomarginals import Pseudomarginals, completed, kept_apart, marginalised
from polytope.crosschecks.stationarity import CURVATURE_ACCURACY, UNDERFLOW, Lagrangian
from polytope.programs.room import require_room
from polytope.provers.relaxing import Relaxation
from polytope.provers.solving import DEFAULT_TIME_LIMIT

LEAST_RISE = 1e-3
SOLVER_ACCURACY = 1e-6  # relative, of the duality gap
NEARBY_SWEEPS = 1000


class Point(StrEnum):
    GLOBAL_OPTIMUM = "global optimum"  # stationary, and the free energy is concave or has no other such point
    LOCAL_OPTIMUM = "local optimum"
    SADDLE = "saddle"
    STATIONARY = "stationary"  # the curvature is about 0, or there was no time to find it
    BOUNDARY = "boundary"  # stationary but for entries that have no belief, or a tiny one that is rising
    NOT_STATIONARY = "not stationary"
    INCONSISTENT = "inconsistent"


@dataclass(frozen=True)
class FixedPoint(Displayed):
    """Floating-point measurements. A field is None where it does not apply, or the time ran out."""

    verdict: Point
    evidence: tuple[tuple[int, int], ...]  # (variable, state)
    consistency: float  # the largest violation of a constraint
    stationarity: float  # the largest derivative of the Lagrangian, on entries with a positive belief
    rise: float  # the most, in logs, that an entry is below what its outer regions ask for
    value: float  # the free energy, which estimates ln Z
    excluded: int  # entries with no belief that the model's zeros do not rule out
    concave: bool | None = None
    gap: float | None = None  # where concave: the program's optimum less `value`
    curvature: float | None = None  # where neither concave nor unique: the largest along the constraints
    contraction: float | None = None  # for BP: below 1 it has one fixed point
    unique: bool = False  # whether contraction or strict concavity shows that there is only one
    merged: bool = False  # whether factors that share a scope were multiplied into one

    @property
    def is_fixed_point(self) -> bool:
        return self.verdict not in (Point.BOUNDARY, Point.NOT_STATIONARY, Point.INCONSISTENT)


def certify_fixed_point(
    model: Model | PathLike,
    beliefs: Any,
    *,
    evidence: Evidence | PathLike | None = None,
    regions: RegionSpec | None = None,
    tolerance: float = 1e-6,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> FixedPoint:
    """Hold beliefs against a free energy: that of `regions`, or of the method that gave them, or Bethe's.

    `beliefs` is a result of `infer` or `relax`, a dict from scopes to tables, or an array for each variable,
    each factor or both. Missing factor beliefs are rebuilt from the marginals. Bethe's free energy is that of
    the model's own factors or, for a fixed point of code that merges equal scopes as `infer` does, of those.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance must be at least 0 and below 1, not {tolerance}")
    model = as_model(model)
    budget = Budget.of(time_limit)
    observed = as_evidence(model, evidence)
    given = Pseudomarginals.read(model, beliefs, observed)
    # A table on one variable is that variable's belief, on any factor graph.
    mismatch = max(size for scope, size in given.disagreements.items() if len(scope) < 2)
    is_ours = isinstance(beliefs, Inference | Relaxation)
    examiner = _Examiner(tuple(observed.items()), is_ours, mismatch, tolerance, budget)
    graph, merging = FactorGraph.of(model, observed)
    apart = kept_apart(merging)
    merges = apart.new.factor_count > graph.layout.factor_count

    own = beliefs.beliefs if isinstance(beliefs, Inference) else beliefs
    if regions is None and isinstance(own, RegionBeliefs | Relaxation) and own.region_beliefs is not None:
        return replace(examiner.examined(_with_graph(own.regions, graph), own.region_beliefs), merged=merges)

    def on_merged_factors() -> FixedPoint:
        built = _built(graph, regions or "bethe")
        return replace(examiner.judged(built, given.on_merged_factors(built.layout)), merged=merges)

    if is_ours or not merges or regions not in (None, "bethe"):
        return on_merged_factors()
    unmerged = FactorGraph(apart.new, apart.add_up(model.log_entries)[:-1], graph.constant)
    point = examiner.judged(_built(unmerged, "bethe"), given.on_own_factors(apart))
    with suppress(InputError):
        if not point.is_fixed_point and (other := on_merged_factors()).is_fixed_point:
            return other
    return point


def _built(graph: FactorGraph, spec: RegionSpec) -> RegionGraph:
    try:
        regions = region_graph(graph, spec, Budget())
        require_room(regions, Budget())
    except OverBudget as error:
        raise InputError(f"the regions are too large to examine: {error}") from None
    return regions


def _with_graph(regions: RegionGraph, graph: FactorGraph) -> RegionGraph:
    """A result's regions over the model as it is given now, whose tables may differ from those it ran on."""
    before = regions.graph.layout
    names = "cardinalities", "scope_offsets", "scope_variables"
    if not all(np.array_equal(getattr(before, name), getattr(graph.layout, name)) for name in names):
        raise InputError("this result is from another model, or from other evidence")
    return replace(regions, graph=replace(graph, layout=before))


@dataclass(frozen=True)
class _Examiner:
    evidence: tuple[tuple[int, int], ...]
    is_ours: bool  # a result of `infer` or `relax`
    mismatch: float  # between the tables that the beliefs were read from
    tolerance: float
    budget: Budget

    def judged(self, regions: RegionGraph, tables: Floats) -> FixedPoint:
        """The verdict on tables of which some may be missing, as NaN."""
        whole = completed(regions, tables)
        point = None if whole is None else self.examined(regions, whole)
        if point is None or (not point.is_fixed_point and (point.excluded or not self.is_ours)):
            point = self._nearby_fixed_point(regions, tables) or point
        if point is None:
            raise InputError("the factors' beliefs cannot be rebuilt from these marginals; give them as well")
        return point

    def examined(self, regions: RegionGraph, beliefs: Floats) -> FixedPoint:
        """The verdict on a belief for each entry of the regions."""
        graph, budget = regions.graph, self.budget
        lagrangian = Lagrangian(regions, beliefs)
        possible = lagrangian.constraints.support(regions.theta > -np.inf)
        point = FixedPoint(
            Point.STATIONARY,
            self.evidence,
            consistency=max(lagrangian.consistency(), self.mismatch),
            stationarity=lagrangian.stationarity(Budget()),
            rise=lagrangian.rise(),
            value=programs.free_energy(regions, np.where(lagrangian.held, beliefs, 0.0)),
            excluded=int(np.count_nonzero(possible & ~lagrangian.held)),
        )
        with suppress(OverBudget):
            if regions.layout is graph.layout and (regions.counting == bethe_numbers(graph)).all():
                rate = contraction_rate(graph, budget)
                point = replace(point, contraction=rate, unique=rate is not None and rate < 1)
            split = programs.split_entropy(regions, budget)
            point = replace(point, concave=split.concave, unique=point.unique or split.strictly_concave)
            if split.concave and point.consistency <= self.tolerance:
                solution = programs.free_energy_program(regions, split, budget=budget).solve(budget)
                if solution.finished and solution.value is not None:
                    point = replace(point, gap=solution.value - point.value)
            elif not point.unique and max(point.consistency, point.stationarity) <= self.tolerance:
                point = replace(point, curvature=lagrangian.curvature(budget))
        return replace(point, verdict=_verdict(point, self.tolerance))

    def _nearby_fixed_point(self, regions: RegionGraph, tables: Floats) -> FixedPoint | None:
        """The fixed point that sweeps reach from these tables, if it lies within the tolerance of them all.

        Code that converges in probabilities leaves the logs of tiny beliefs unsettled, and at strong
        couplings marginals do not determine the factors' beliefs. Either would fail the test in logs.
        """
        tables = marginalised(regions.consistency, tables)
        inner = tables[regions.layout.entries_of(regions.outer_arcs[1])]
        settings = Settings(NEARBY_SWEEPS, budget=self.budget.fraction(1 / 2))
        result = gbp(regions.graph, settings, regions=regions, messages=np.log(inner.clip(UNDERFLOW)))
        if result.region_beliefs is None:
            return None
        distance = float(np.nanmax(np.abs(result.region_beliefs - tables), initial=self.mismatch))
        if distance > self.tolerance:
            return None
        point = replace(self, mismatch=distance).examined(regions, result.region_beliefs)
        if result.converged:  # in logs, where no possible entry is 0 or rising, so these only underflowed
            point = replace(point, excluded=0, verdict=_verdict(replace(point, excluded=0), self.tolerance))
        return point if point.is_fixed_point else None


def _verdict(point: FixedPoint, tolerance: float) -> Point:
    if point.consistency > tolerance:
        return Point.INCONSISTENT
    short = point.gap is not None and point.gap > max(tolerance, SOLVER_ACCURACY) * (1 + abs(point.value))
    if point.stationarity > tolerance or short:
        return Point.NOT_STATIONARY
    if point.gap is None and (point.excluded or point.rise > max(tolerance, LEAST_RISE)):
        return Point.BOUNDARY
    if point.concave or point.unique:
        return Point.GLOBAL_OPTIMUM
    if point.curvature is None or abs(point.curvature) <= CURVATURE_ACCURACY:
        return Point.STATIONARY
    return Point.SADDLE if point.curvature > 0 else Point.LOCAL_OPTIMUM
