"""`certify_fixed_point`: are these beliefs a stationary point of a free energy, and of what kind?"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.budget import Budget, OverBudget
from messagepassing.display import Displayed
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.graph import FactorGraph
from messagepassing.inference import Inference
from messagepassing.model import Evidence, Model
from messagepassing.regions import RegionGraph, RegionSpec, region_graph
from messagepassing.regions.forests import bethe_numbers
from messagepassing.sumproduct.gbp import RegionBeliefs
from polytope import programs
from polytope.crosschecks import stationarity
from polytope.crosschecks.pseudomarginals import Pseudomarginals, completed
from polytope.crosschecks.uniqueness import contraction_rate
from polytope.programs.room import require_room
from polytope.provers.relaxing import Relaxation
from polytope.provers.solving import DEFAULT_TIME_LIMIT

LEAST_RISE = 1e-3
SOLVER_ACCURACY = 1e-6  # relative, of the duality gap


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
    each factor or both. Missing factor beliefs are rebuilt from the marginals.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance must be at least 0 and below 1, not {tolerance}")
    model, budget = as_model(model), Budget.of(time_limit)
    observed = as_evidence(model, evidence)
    given = Pseudomarginals.read(model, beliefs, observed)
    own = beliefs.beliefs if isinstance(beliefs, Inference) else beliefs
    graph = FactorGraph.of(model, observed)[0]
    if regions is None and isinstance(own, RegionBeliefs | Relaxation) and own.region_beliefs is not None:
        given.on(graph.layout)  # refuses beliefs that contradict the evidence
        return examine(_with_graph(own.regions, graph), own.region_beliefs, tolerance, budget)
    try:
        built = region_graph(graph, regions or "bethe", Budget())
        require_room(built, Budget())
    except OverBudget as error:
        raise InputError(f"the regions are too large to examine: {error}") from None
    return examine(built, completed(built, given.on(built.layout)), tolerance, budget)


def examine(regions: RegionGraph, beliefs: Floats, tolerance: float, budget: Budget) -> FixedPoint:
    """`certify_fixed_point` on a belief for each entry of the regions."""
    possible = programs.Consistency.of_regions(regions).support(regions.theta > -np.inf)
    held = stationarity.held_entries(regions, beliefs)
    found: dict[str, Any] = {
        "consistency": stationarity.consistency_residual(regions, beliefs),
        "stationarity": stationarity.stationarity_residual(regions, beliefs),
        "rise": stationarity.largest_rise(regions, beliefs),
        "value": programs.free_energy(regions, np.where(held, beliefs, 0.0)),
        "excluded": int(np.count_nonzero(possible & ~held)),
    }
    with contextlib.suppress(OverBudget):
        if _is_bethe(regions):
            rate = found["contraction"] = contraction_rate(regions.graph, budget)
            found["unique"] = rate is not None and rate < 1
        split = programs.split_entropy(regions, budget)
        found["concave"], found["unique"] = split.concave, found.get("unique") or split.strictly_concave
        if split.concave and found["consistency"] <= tolerance:
            solution = programs.free_energy_program(regions, split, budget=budget).solve(budget)
            found["gap"] = solution.value - found["value"] if solution.finished else None
        elif not found["unique"] and max(found["consistency"], found["stationarity"]) <= tolerance:
            found["curvature"] = stationarity.largest_curvature(regions, beliefs, budget)
    return FixedPoint(_verdict(FixedPoint(Point.STATIONARY, **found), tolerance), **found)


def _with_graph(regions: RegionGraph, graph: FactorGraph) -> RegionGraph:
    """A result's regions over the model as it is given now, whose tables may differ from those it ran on."""
    before = regions.graph.layout
    names = "cardinalities", "scope_offsets", "scope_variables"
    if not all(np.array_equal(getattr(before, name), getattr(graph.layout, name)) for name in names):
        raise InputError("this result is from another model, or from other evidence")
    return replace(regions, graph=replace(graph, layout=before))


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
    if point.curvature is None or abs(point.curvature) <= stationarity.CURVATURE_ACCURACY:
        return Point.STATIONARY
    return Point.SADDLE if point.curvature > 0 else Point.LOCAL_OPTIMUM


def _is_bethe(regions: RegionGraph) -> bool:
    graph = regions.graph
    return regions.layout is graph.layout and np.array_equal(regions.counting, bethe_numbers(graph))
