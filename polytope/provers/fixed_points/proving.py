"""Put given beliefs to the checker: find a fixed point near them, box it, and try to show it unique."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Model, Settings
from messagepassing.arrays import Floats, Ints
from messagepassing.regions import RegionGraph
from messagepassing.regions.forests import bethe_numbers
from messagepassing.speeds import speeds
from messagepassing.sumproduct.gbp import RegionBeliefs, gbp
from messagepassing.tables import normalised
from messagepassing.threads import one_blas_thread
from polytope.programs import is_acyclic
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import REFUSALS, Bound, Problem
from polytope.proof.questions import Question
from polytope.proof.rounding import Balls
from polytope.proof.rules.given_beliefs import FreeEnergy, GivenBeliefs, GivenTables
from polytope.proof.rules.krawczyk import derivative, distance, krawczyk, validated_gauge
from polytope.proof.rules.message_equations import MessageEquations, Support
from polytope.proof.rules.splits import meet
from polytope.proof.rules.uniqueness import bp_contracts, strictly_concave
from polytope.proof.verdict import conclude, pose
from polytope.provers import tuning
from polytope.provers.fixed_points.centres import (
    UNDERFLOW,
    CentreFinder,
    likeliest_entries,
    midpoints,
    zero_patterns,
)
from polytope.provers.fixed_points.gauge import redundancies
from polytope.provers.fixed_points.preconditioners import preconditioned_box
from polytope.provers.fixed_points.uniqueness import concavity_weights, contraction_weights

NONE = np.zeros(0, np.int64)


class RegionTables(NamedTuple):
    """Beliefs to be held against the free energy of `regions`."""

    regions: RegionGraph
    merged: bool  # whether the regions' factor graph has the factors on one scope multiplied together
    marginals: Floats  # for each state of the model
    tables: Floats  # for each entry of the regions; NaN where none was given
    guide: Floats  # those, with the tables that follow from them
    messages: Floats | None  # of the run that gave the beliefs


class Enclosure(NamedTuple):
    """A proved fixed point. All but the bound and the isolation are estimates, at the centre of its box."""

    bound: Bound
    radius: float
    isolation: float | None  # the box's least width; None if there are further zeros
    residual: float
    beliefs: Floats  # of the outer regions; NaN for the others
    excluded: int  # outer entries that only the further zeros rule out


@dataclass(frozen=True, eq=False)
class FixedPointProof:
    certificate: Certificate | None = None
    enclosure: Enclosure | None = None
    unique: bool = False
    concave: bool = False  # whether that was proved by strict concavity
    contraction: float | None = None  # an estimate of BP's rate


def prove_fixed_point(
    model: Model, evidence: tuple[tuple[int, int], ...], given: RegionTables, wanted: float, budget: Budget
) -> FixedPointProof:
    """What can be proved in the time. The search for a nearer fixed point ends at the `wanted` radius."""
    try:
        question = Question("pr", evidence, terms=(_term(given),))
        problem = pose(model, question, budget)
    except REFUSALS:
        return FixedPointProof()
    with one_blas_thread, np.errstate(over="raise", invalid="raise", under="ignore"):
        enclosure = _nearest(problem, given, wanted)
        rate, unique = _uniqueness(problem, given.regions)
    bounds = [bound for bound in (enclosure and enclosure.bound, unique) if bound]
    if not bounds:
        return FixedPointProof(contraction=rate)
    conclusion = meet(problem, *bounds)
    verdict = conclude(model, question, conclusion.interval)
    certificate = certify(model, verdict, conclusion)
    concave = any(line.rule == strictly_concave.__name__ for line in certificate.steps)
    return FixedPointProof(certificate, enclosure, unique is not None, concave, rate)


def swept(regions: RegionGraph, beliefs: Floats, budget: Budget) -> RegionBeliefs:
    """Message passing, started from the inner regions' beliefs where those are not NaN."""
    inner = np.nan_to_num(beliefs[regions.layout.entries_of(regions.outer_arcs[1])], nan=1.0)
    settings = Settings(tuning.FIXED_POINT_SWEEPS, budget=budget.fraction(1 / 2))
    return gbp(regions.graph, settings, regions=regions, messages=np.log(inner.clip(UNDERFLOW)))


def _term(given: RegionTables) -> GivenBeliefs:
    regions, layout = given.regions, given.regions.layout
    tables = np.flatnonzero((layout.arities > 1) & ~np.isnan(given.tables[layout.table_offsets[:-1]]))
    if layout is not regions.graph.layout:
        name = "region"
    elif np.array_equal(regions.counting, bethe_numbers(regions.graph)):
        name = "Bethe"
    else:
        name = "reweighted Bethe"
    return GivenBeliefs(
        name,
        given.merged,
        layout.arities,
        layout.scope_variables,
        regions.counting,
        *regions.outer_arcs,
        homes=regions.homes,
        marginals=given.marginals,
        tables=tables,
        beliefs=given.tables[layout.entries_of(tables)],
    )


def _has_time(energy: FreeEnergy, budget: Budget) -> bool:
    """The equations have a term for each two arcs into a region, so one with thousands is slow to set up."""
    degrees = np.bincount(energy.children, minlength=len(energy.counting))
    pairs = np.square(degrees, dtype=float) @ (energy.layout.sizes - 1)
    return bool(tuning.FIXED_POINT_PAIR_COST * pairs * speeds().entry < budget.seconds_left)


def _nearest(problem: Problem, given: RegionTables, wanted: float) -> Enclosure | None:
    if not _has_time(problem.term(FreeEnergy), problem.budget):
        return None
    best = None
    with suppress(*REFUSALS):
        for finder, start in _starts(problem, given):
            with suppress(*REFUSALS):
                nearest = best.radius if best else math.inf
                best = _enclosed(problem, finder, finder.polished(start), nearest) or best
            if best and best.radius <= wanted:
                break
    return best


def _starts(problem: Problem, given: RegionTables) -> Iterator[tuple[CentreFinder, Floats]]:
    """The run's own messages, those that fit the beliefs, and those that sweeps reach from the beliefs."""
    support = Support(problem.term(FreeEnergy))
    built: dict[tuple[bytes, bytes], MessageEquations] = {}

    def finders(beliefs: Floats) -> Iterator[CentreFinder]:
        for zeros in zero_patterns(support, beliefs):
            with suppress(*REFUSALS):
                pivots = likeliest_entries(support, zeros, beliefs)
                key = zeros.tobytes(), pivots.tobytes()
                if key not in built:
                    built.clear()
                    built[key] = MessageEquations(support, zeros, pivots)
                yield CentreFinder(built[key], beliefs, problem.budget)

    for finder in finders(given.guide):
        if given.messages is not None:
            yield finder, finder.ratios(given.messages)
        if finder.can_factorise:
            yield finder, finder.fitted()
    problem.budget.require()
    result = swept(given.regions, given.guide, problem.budget)
    if result.messages is not None and result.region_beliefs is not None:
        for finder in finders(result.region_beliefs):
            yield finder, finder.ratios(result.messages)


def _enclosed(problem: Problem, finder: CentreFinder, centre: Floats, nearest: float) -> Enclosure | None:
    """The proof of the fixed point at a centre, unless that is none, or is no real gain on the `nearest`."""
    equations, budget = finder.equations, problem.budget
    if nearest < math.inf:
        expected = distance(equations, Balls.exact(centre), problem.term(GivenTables))
        if expected > tuning.FIXED_POINT_LEAST_GAIN * nearest:
            return None
    sums, conditionals = equations.sums(centre)
    residual = float(np.abs(equations.residuals(centre, sums).middle).max(initial=0))
    if residual > tuning.FIXED_POINT_USABLE:
        return None

    # Without zeros, a factor graph has no redundant constraints.
    is_regular = equations.energy.is_factor_graph and equations.support.possible.all()
    gauge: tuple[Ints, Ints, Ints] = NONE, NONE, NONE
    if finder.can_factorise and not is_regular and not len(equations.zeros):
        gauge = redundancies(equations, budget)
    enclosed_slopes = derivative(equations, conditionals, validated_gauge(equations, *gauge), budget)
    slopes = midpoints(enclosed_slopes, len(centre))
    widths, preconditioner = preconditioned_box(equations, slopes, finder.can_factorise, budget)
    arguments = equations.zeros, equations.pivots, centre, widths, *gauge, *preconditioner
    bound = krawczyk(problem, *arguments)
    assert bound.interval.findings
    radius = bound.interval.findings["radius"][1]
    if radius >= nearest:
        return None
    isolation = None if equations.excluded else float(widths.min(initial=math.inf))
    return Enclosure(
        bound, radius, isolation, residual, _outer_beliefs(equations, centre), equations.excluded
    )


def _outer_beliefs(equations: MessageEquations, centre: Floats) -> Floats:
    layout = equations.energy.layout
    logs = np.where(equations.believed, equations.outer_logs(Balls.exact(centre)).middle, -np.inf)
    return np.where(equations.energy.is_inner[layout.entry_factors], np.nan, np.exp(normalised(layout, logs)))


def _uniqueness(problem: Problem, regions: RegionGraph) -> tuple[float | None, Bound | None]:
    """The estimate of BP's rate, if the free energy is Bethe's, and the proof that it has one fixed point."""
    energy, rate = problem.term(FreeEnergy), None
    with suppress(*REFUSALS):
        if energy.is_factor_graph and energy.is_plain:
            rate, weights = contraction_weights(energy.layout, energy.theta, problem.budget)
            if is_acyclic(regions):  # it is strictly concave, which needs no weights that span its depth
                rate = 0.0
            elif rate < 1:
                return rate, bp_contracts(problem, weights)
    with suppress(*REFUSALS):
        if (conditional := concavity_weights(regions, problem.budget.fraction(1 / 2))) is not None:
            return rate, strictly_concave(problem, conditional)
    return rate, None
