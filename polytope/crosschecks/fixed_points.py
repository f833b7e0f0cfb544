"""`certify_fixed_point`: how near are these beliefs to an exact fixed point, and of what kind is it?"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, FactorGraph, Inference, InputError, Model, OverBudget
from messagepassing.arrays import Floats
from messagepassing.consistency import Consistency
from messagepassing.display import Displayed
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.likelihoods import Likelihoods, likelihood_of, prior_of, weighted
from messagepassing.regions import RegionGraph, RegionSpec, region_graph
from messagepassing.restriction import Restriction, kept_apart
from messagepassing.structured import StructuredModel
from messagepassing.sumproduct.gbp import RegionBeliefs
from polytope import programs
from polytope.crosschecks.pseudomarginals import Pseudomarginals, completed, marginalised
from polytope.crosschecks.stationarity import CURVATURE_ACCURACY, Lagrangian
from polytope.output.wording import rounded
from polytope.programs.room import require_room
from polytope.proof.certificate import Certificate
from polytope.proof.questions import OPTIONAL
from polytope.provers.fixed_points.proving import Enclosure, RegionTables, prove_fixed_point, swept
from polytope.provers.relaxing import Relaxation
from polytope.provers.solving import DEFAULT_TIME_LIMIT

LEAST_RISE = 1e-3
SOLVER_ACCURACY = 1e-6  # relative, of the duality gap
GAP_UP_TO = 2000  # entries. A proved fixed point needs no duality gap, so it gets one only if that is quick.


class Point(StrEnum):
    GLOBAL_OPTIMUM = "global optimum"  # stationary, and the free energy is concave or has no other such point
    LOCAL_OPTIMUM = "local optimum"
    SADDLE = "saddle"
    STATIONARY = "stationary"  # the curvature is about 0 or was not found, or BP sustains zeros of its own
    BOUNDARY = "boundary"  # stationary but for entries that have no belief, or a tiny one that is rising
    NOT_STATIONARY = "not stationary"
    INCONSISTENT = "inconsistent"


@dataclass(frozen=True)
class FixedPoint(Displayed):
    """`radius`, `isolation` and `unique` are proved by `certificate`. The rest is measured in floating point.

    A field is None where it does not apply, was not proved, or the time ran out.
    """

    verdict: Point
    evidence: tuple[tuple[int, int], ...]  # (variable, state)
    radius: float | None = None  # an exact fixed point is this near each marginal, and each region's table
    isolation: float | None = None  # no other has log-messages within this of the certificate's
    unique: bool = False  # the free energy has at most one fixed point
    merged: bool = False  # whether factors that share a scope were multiplied into one
    consistency: float = 0.0  # the largest violation of a constraint
    stationarity: float = 0.0  # the largest derivative of the Lagrangian, on entries with a positive belief
    rise: float = 0.0  # the most, in logs, that an entry is below what its outer regions ask for
    value: float = 0.0  # the free energy, which estimates ln Z
    excluded: int = 0  # entries with no belief that the model's zeros do not rule out
    concave: bool | None = None
    gap: float | None = None  # where concave: the program's optimum less `value`
    curvature: float | None = None  # where neither concave nor unique: the largest along the constraints
    contraction: float | None = None  # for BP: below 1 it has one fixed point
    likelihood: dict[int, Floats] | None = field(default=None, compare=False, metadata=OPTIONAL)
    certificate: Certificate | None = field(default=None, repr=False, compare=False, metadata={"json": False})

    @property
    def is_fixed_point(self) -> bool:
        return self.verdict not in (Point.BOUNDARY, Point.NOT_STATIONARY, Point.INCONSISTENT)

    def lines(self) -> Iterator[str]:
        """The proved numbers are rounded so that they still hold."""
        radius = self.radius and float(rounded(self.radius, +1, 3))
        isolation = self.isolation and float(rounded(self.isolation, -1, 3))
        return Displayed.lines(replace(self, radius=radius, isolation=isolation))


def certify_fixed_point(
    model: Model | PathLike,
    beliefs: Any,
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    regions: RegionSpec | None = None,
    merged: bool | None = None,
    tolerance: float = 1e-6,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> FixedPoint:
    """Hold beliefs against a free energy: that of `regions`, or of the method that gave them, or Bethe's.

    It proves, where it can, that an exact fixed point lies within `radius` of them. `beliefs` is a result of
    `infer` or `relax`, a dict from scopes to tables, or an array for each variable, each factor or both.
    Bethe's free energy is that of the model's own factors or, for a fixed point of code that merges equal
    scopes as `infer` does, of those. `merged` says which, if you know.
    A result brings its own likelihoods, unless others are given.
    """
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance must be at least 0 and below 1, not {tolerance}")
    model = as_model(model)
    if likelihood is None and likelihood_of(model) is None:
        likelihood = getattr(beliefs, "likelihood", None)
    model = weighted(model, likelihood)
    budget = Budget.of(time_limit)
    observed = as_evidence(model, evidence)
    graph, merging = FactorGraph.of(model, observed, summing=True, budget=budget)
    given = _read(prior_of(model), beliefs, observed, graph)
    # A table on one variable is that variable's belief, on any factor graph.
    mismatch = max(size for scope, size in given.disagreements.items() if len(scope) < 2)
    is_ours = isinstance(beliefs, Inference | Relaxation)
    examiner = _Examiner(model, tuple(observed.items()), merging, given, is_ours, mismatch, tolerance, budget)
    apart = kept_apart(merging)
    merges = apart.new.factor_count > graph.layout.factor_count
    may_keep_apart = not (is_ours or model.structured) and regions in (None, "bethe")
    if merged is False and merges and not may_keep_apart:
        raise InputError("merged=False needs your own tables, Bethe's regions and no structured factors")

    own = beliefs.beliefs if isinstance(beliefs, Inference) else beliefs
    if regions is None and isinstance(own, RegionBeliefs | Relaxation) and own.region_beliefs is not None:
        messages = own.messages if isinstance(own, RegionBeliefs) else None
        point = examiner.judged(_with_graph(own.regions, graph), True, own.region_beliefs, messages)
        return replace(point, merged=merges)

    def on_merged_factors() -> FixedPoint:
        built = _built(graph, regions or "bethe")
        is_bp = isinstance(beliefs, Inference) and beliefs.method == "bp" and built.layout is graph.layout
        if is_bp and own.factor_beliefs is not None:
            return replace(examiner.judged(built, True, own.factor_beliefs, own.messages), merged=merges)
        return replace(examiner.judged(built, True, given.on_merged_factors(built.layout)), merged=merges)

    if merged or not (merges and may_keep_apart):
        return on_merged_factors()
    unmerged = FactorGraph(apart.new, apart.add_up(model.log_entries)[:-1], graph.constant)

    def on_own_factors() -> FixedPoint:
        first = replace(examiner, budget=budget.fraction(1 / 2 if merged is None else 1))
        return first.judged(_built(unmerged, "bethe"), False, given.on_own_factors(apart))

    return _first_fixed_point([on_own_factors, on_merged_factors] if merged is None else [on_own_factors])


def _first_fixed_point(readings: list[Callable[[], FixedPoint]]) -> FixedPoint:
    """The first reading under which the beliefs are a fixed point. Failing that, the very first decides."""
    outcomes: list[FixedPoint | InputError] = []
    for reading in readings:
        try:
            point = reading()
        except InputError as error:
            outcomes.append(error)
            continue
        if point.is_fixed_point:
            return point
        outcomes.append(point)
    if isinstance(outcomes[0], InputError):
        raise outcomes[0]
    return outcomes[0]


def _read(model: Model, beliefs: Any, observed: Evidence, graph: FactorGraph) -> Pseudomarginals:
    """The beliefs, on the model's variables and on any helpers of its structured factors, which have none."""
    if not isinstance(model, StructuredModel):
        return Pseudomarginals.read(model, beliefs, observed)
    if isinstance(beliefs, Inference | Relaxation):
        flat = beliefs.beliefs.factor_beliefs if isinstance(beliefs, Inference) else None
        if flat is not None and len(flat) != len(graph.theta):
            raise InputError("this result is from another model, or from other evidence")
        beliefs = beliefs.marginals
    given = Pseudomarginals.read(model.tables, beliefs, observed)
    helpers = graph.layout.cardinalities[len(model.cardinalities) :]
    layout = replace(given.layout, cardinalities=np.append(model.cardinalities, helpers))
    return Pseudomarginals(layout, given.entries, np.append(given.allowed, np.ones(helpers.sum(), bool)))


def _built(graph: FactorGraph, spec: RegionSpec) -> RegionGraph:
    try:
        return region_graph(graph, spec, Budget())
    except OverBudget as error:
        raise InputError(f"the regions are too large to examine: {error}") from None


def _with_graph(regions: RegionGraph, graph: FactorGraph) -> RegionGraph:
    """A result's regions over the model as it is given now, whose tables may differ from those it ran on."""
    before = regions.graph.layout
    names = "cardinalities", "scope_offsets", "scope_variables"
    if not all(np.array_equal(getattr(before, name), getattr(graph.layout, name)) for name in names):
        raise InputError("this result is from another model, or from other evidence")
    return replace(regions, graph=replace(graph, layout=before))


@dataclass(frozen=True)
class _Examiner:
    model: Model
    evidence: tuple[tuple[int, int], ...]
    way_back: Restriction
    given: Pseudomarginals
    is_ours: bool  # a result of `infer` or `relax`
    mismatch: float  # between the tables that the beliefs were read from
    tolerance: float
    budget: Budget

    def judged(
        self, regions: RegionGraph, merged: bool, tables: Floats, messages: Floats | None = None
    ) -> FixedPoint:
        """The verdict on tables of which some may be missing, as NaN."""
        guide = marginalised(regions.consistency, tables)
        candidate = RegionTables(regions, merged, self._marginals(regions, guide), tables, guide, messages)
        proof = prove_fixed_point(self.model, self.evidence, candidate, self.tolerance, self.budget)
        enclosure = proof.enclosure
        proved = FixedPoint(
            Point.STATIONARY,
            self.evidence,
            likelihood=likelihood_of(self.model),
            radius=enclosure.radius if enclosure else None,
            isolation=enclosure.isolation if enclosure else None,
            unique=proof.unique,
            concave=proof.concave or None,
            contraction=proof.contraction,
            certificate=proof.certificate,
        )
        if enclosure and enclosure.radius <= self.tolerance:
            return self._at_centre(proved, regions, enclosure)
        try:
            return self._measured(proved, regions, guide)
        except InputError:
            if enclosure is None:
                raise
        # The given beliefs cannot be measured, so their distance from the fixed point has to decide.
        return replace(self._at_centre(proved, regions, enclosure), verdict=Point.NOT_STATIONARY)

    def _marginals(self, regions: RegionGraph, guide: Floats) -> Floats:
        """For each state of the model: as given, or else summed from a larger table."""
        marginals = self.given.marginals()[: self.model.layout.state_count]
        if np.isnan(marginals).any():
            summed = self.way_back.marginals(regions.factor_beliefs(guide)[: regions.layout.state_count])
            marginals = np.where(np.isnan(marginals), summed, marginals)
        if len(missing := self.model.layout.state_variables[np.isnan(marginals)]):
            raise InputError(f"the beliefs have no table on the variables ({missing[0]},)")
        return marginals

    def _at_centre(self, point: FixedPoint, regions: RegionGraph, enclosure: Enclosure) -> FixedPoint:
        """The verdict on the fixed point that was proved."""
        beliefs = marginalised(Consistency(regions.layout, *regions.outer_arcs), enclosure.beliefs)
        point = replace(
            point,
            consistency=max(enclosure.radius, self.mismatch),
            stationarity=enclosure.residual,
            value=programs.free_energy(regions, beliefs),
        )
        if not enclosure.excluded:
            point = self._classified(point, Lagrangian(regions, beliefs), len(beliefs) <= GAP_UP_TO)
        return replace(point, verdict=_verdict(point, self.tolerance), excluded=enclosure.excluded)

    def _measured(self, point: FixedPoint, regions: RegionGraph, tables: Floats) -> FixedPoint:
        """The verdict on the beliefs themselves, with any missing outer tables rebuilt."""
        if np.isnan(tables).any() or not self.is_ours:
            try:
                require_room(regions, Budget())
            except OverBudget as error:
                raise InputError(f"the regions are too large to examine: {error}") from None
        whole = None
        with suppress(InputError):  # an inner region may have no table
            whole = completed(regions, tables)
        found = None if whole is None else self._examined(point, regions, whole)
        if found is None or (not found.is_fixed_point and (found.excluded or not self.is_ours)):
            found = self._nearby_fixed_point(point, regions, tables) or found
        if found is None:
            raise InputError("no fixed point was found near these marginals; give the larger tables as well")
        return found

    def _examined(self, point: FixedPoint, regions: RegionGraph, beliefs: Floats) -> FixedPoint:
        """The verdict on a belief for each entry of the regions."""
        lagrangian = Lagrangian(regions, beliefs)
        possible = lagrangian.constraints.support(regions.theta > -np.inf)
        point = replace(
            point,
            consistency=max(lagrangian.consistency(), self.mismatch),
            stationarity=lagrangian.stationarity(Budget()),
            rise=lagrangian.rise(),
            value=programs.free_energy(regions, np.where(lagrangian.held, beliefs, 0.0)),
            excluded=int(np.count_nonzero(possible & ~lagrangian.held)),
        )
        point = self._classified(point, lagrangian, with_gap=True)
        return replace(point, verdict=_verdict(point, self.tolerance))

    def _classified(self, point: FixedPoint, lagrangian: Lagrangian, with_gap: bool) -> FixedPoint:
        """With what there is time to find of the concavity, and of the duality gap or the curvature."""
        regions, budget = lagrangian.regions, self.budget
        # Conditional entropies only move counting numbers about, so they cannot make up a negative total.
        is_negative = regions.counting.sum() < -1 / 2
        if point.unique and not (with_gap or is_negative):
            return point
        with suppress(OverBudget):
            split = None if is_negative else programs.split_entropy(regions, budget)
            point = replace(point, concave=split is not None and split.concave)
            if point.consistency > self.tolerance:
                return point
            if point.concave and with_gap:
                solution = programs.free_energy_program(regions, split, budget=budget).solve(budget)
                if solution.finished and solution.value is not None:
                    point = replace(point, gap=solution.value - point.value)
            elif not (point.concave or point.unique) and point.stationarity <= self.tolerance:
                point = replace(point, curvature=lagrangian.curvature(budget))
        return point

    def _nearby_fixed_point(
        self, point: FixedPoint, regions: RegionGraph, tables: Floats
    ) -> FixedPoint | None:
        """The fixed point that sweeps reach from these tables, if it lies within the tolerance of them all.

        It serves where the proof fails, as at a degenerate point. Code that converges in probabilities leaves
        the logs of tiny beliefs unsettled, which would fail the test in logs.
        """
        result = swept(regions, tables, self.budget)
        if result.region_beliefs is None or result.marginals is None:
            return None
        marginals = self.way_back.marginals(result.marginals)
        errors = np.append(result.region_beliefs - tables, marginals - self._marginals(regions, tables))
        distance = float(np.nanmax(np.abs(errors), initial=self.mismatch))
        if distance > self.tolerance:
            return None
        point = replace(self, mismatch=distance)._examined(point, regions, result.region_beliefs)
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
