"""`membership`: do pseudo-marginals lie in the local, the cycle and the marginal polytope?"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, FactorGraph, InputError, Layout, Model, OverBudget
from messagepassing.arrays import Bools, Floats, Ints, ranges
from messagepassing.consistency import Consistency
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.display import SHOWN, Displayed, assignment_text, listed, question_rows, table
from messagepassing.elimination import bucket_tree, eliminate, elimination_order
from messagepassing.formats import PathLike, as_evidence, as_model
from messagepassing.likelihoods import Likelihoods, as_likelihood
from messagepassing.restriction import Restriction, kept_apart, restrict
from polytope.crosschecks.column_generation import Oracle, nearest_mixture
from polytope.crosschecks.pseudomarginals import Pseudomarginals, marginalised
from polytope.programs import ExponentialFamily
from polytope.provers.solution import Solution
from polytope.provers.solving import DEFAULT_TIME_LIMIT, solve

SCALES = (1, 2, 12, 2**10, 2**30)  # a separating direction is rounded to whole numbers, as small as will do
WIDEST_ELIMINATION = 22  # log2 of the entries; the oracle of a wider model is `solve`
ORACLE_SECONDS = 1.0  # the least that `solve` is given


@dataclass(frozen=True, eq=False)
class Inequality:
    """⟨coefficients, μ⟩ ≥ `least` holds for the marginals μ of every distribution. The beliefs give `value`.

    For a model, the coefficients are a table of whole numbers for each scope that has any. For an
    exponential family, they are a whole number for each statistic, times a power of two.
    """

    kind: str  # "local", "cycle" or "marginal": the largest polytope that it holds on
    coefficients: Mapping[tuple[int, ...], Ints] | Floats
    least: float
    value: float
    violation: Fraction = field(metadata={"json": False})  # least − value, exactly


@dataclass(frozen=True, eq=False)
class Distribution:
    outcomes: Ints  # an assignment in each row; for an exponential family, the outcomes' indices
    probabilities: Floats
    error: float  # the largest difference between its marginals and the beliefs


@dataclass(frozen=True, eq=False)
class Membership(Displayed):
    """None where the time ran out first, or for the polytopes that an exponential family does not have."""

    local: bool | None
    cycle: bool | None
    marginal: bool | None
    distribution: Distribution | None = None  # realises the beliefs
    inequality: Inequality | None = None  # shows that none does
    disputed: tuple[int, ...] | None = None  # so do two tables that differ on these variables
    evidence: tuple[tuple[int, int], ...] = ()  # (variable, state)
    model: Model | None = field(default=None, repr=False, metadata={"json": False})  # None for a family

    def lines(self) -> Iterator[str]:
        if self.model is None:
            yield from super().lines()
            return
        model, words = self.model, {True: "inside", False: "outside", None: "undecided"}
        yield "undecided" if self.marginal is None else f"{words[self.marginal]} the marginal polytope"
        rows = [("local polytope", words[self.local]), ("cycle polytope", words[self.cycle])]
        rows += question_rows(model, self.evidence)
        if self.disputed:
            names = map(model.variable_name, self.disputed)
            rows.append(("tables differ on", listed(names, len(self.disputed))))
        if broken := self.inequality:
            shortfall = f"the beliefs give {broken.value:.10g}, not {broken.least:.10g} or more"
            rows.append(("inequality", f"{broken.kind}: {shortfall}"))
            scopes = [",".join(map(model.variable_name, scope)) for scope in broken.coefficients]
            rows.append(("its scopes", listed(scopes, len(scopes))))
        yield from table(rows)
        if found := self.distribution:
            yield f"a mixture of {len(found.outcomes):,} assignments has them to within {found.error:.2g}:"
            likeliest = np.argsort(-found.probabilities, kind="stable")[:SHOWN]
            yield from table(
                (f"{found.probabilities[k]:.6f}", assignment_text(model, found.outcomes[k].tolist()))
                for k in likeliest
            )


def membership(
    model: Model | PathLike | ExponentialFamily,
    beliefs: Any,
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    tolerance: float = 1e-7,
    time_limit: float = DEFAULT_TIME_LIMIT,
) -> Membership:
    """A distribution with these marginals, or a valid inequality that they violate in exact arithmetic.

    `beliefs` is a result of `infer` or `relax`, a dict from scopes to tables, or an array for each variable,
    each factor or both; for an exponential family, the mean parameters. Beliefs are outside only if they
    would still be after each moved by `tolerance`. The model's tables and any likelihoods play no part.
    """
    if not 1e-9 <= tolerance < 1:
        raise InputError(f"the tolerance must be at least 1e-9 and below 1, not {tolerance}")
    budget = Budget.of(time_limit)
    if isinstance(model, ExponentialFamily):
        if evidence or likelihood:
            raise InputError("an exponential family takes no evidence")
        return _in_family(model, model.vector(beliefs, "the mean parameters"), tolerance, budget)
    model = as_model(model)
    observed = as_evidence(model, evidence)
    as_likelihood(model, likelihood)  # only to refuse a bad one
    result = _in_model(Pseudomarginals.read(model, beliefs, observed), tolerance, budget)
    return replace(result, evidence=tuple(observed.items()), model=model)


def _in_model(given: Pseudomarginals, tolerance: float, budget: Budget) -> Membership:
    way_back = restrict(given.layout, given.allowed)
    disputed = [scope for scope, size in given.disagreements.items() if size > 2 * tolerance]
    if not disputed:
        return _Candidate(way_back.new, given.on(way_back.new), tolerance, budget).answer(way_back)
    # Two factors on one scope may differ within the local polytope, where each meets only its variables.
    apart = kept_apart(way_back)
    inequality = _Candidate(apart.new, given.on_own_factors(apart), tolerance, budget).against_local()
    local = inequality is None and len(disputed[0]) > 1
    return Membership(local, False, False, inequality=inequality, disputed=disputed[0])


class _Candidate:
    """Beliefs on a normal layout, to be placed in or out of each polytope."""

    def __init__(self, layout: Layout, beliefs: Floats, tolerance: float, budget: Budget) -> None:
        self.layout, self.tolerance, self.budget = layout, tolerance, budget
        self.consistency = Consistency.of(FactorGraph(layout, np.zeros(layout.entry_count)))
        point = marginalised(self.consistency, beliefs)
        uniform = 1 / layout.sizes[layout.entry_factors]  # for a variable in no table, which is free
        self.point = np.where(np.isnan(point), uniform, point)

    def answer(self, way_back: Restriction) -> Membership:
        if inequality := self.against_local():
            return Membership(False, False, False, inequality=inequality)
        cycle = None
        try:
            if inequality := self._against_cycles():
                return Membership(True, False, False, inequality=inequality)
            cycle = True
            search = nearest_mixture(self.point[self._free], self._oracle(), self.tolerance, self.budget)
        except OverBudget:
            return Membership(True, cycle, None)
        if search.direction is not None:
            for scale in SCALES:
                if inequality := self._witness("marginal", -np.rint(scale * self._spread(search.direction))):
                    return Membership(True, True, False, inequality=inequality)
            return Membership(True, True, None)
        outcomes = np.array([way_back.assignment(assignment) for assignment in search.names])
        entries = np.array([self.layout.selected_entries(assignment) for assignment in search.names])
        marginals = np.bincount(entries.ravel(), search.weights.repeat(entries.shape[1]), len(self.point))
        error = float(np.abs(marginals - self.point).max(initial=0))
        return Membership(True, True, True, Distribution(outcomes, search.weights, error))

    @cached_property
    def _free(self) -> Bools:
        """The entries that consistency does not fix: states above 0, and entries with two such states."""
        layout = self.layout
        entries, _, places = layout.arc_entries(layout.slot_factors, layout.scope_variables)
        raised = np.bincount(entries, ranges(0, layout.cardinalities[layout.scope_variables])[places] > 0)
        return raised >= np.minimum(layout.arities, 2)[layout.entry_factors]

    def _spread(self, direction: Floats) -> Floats:
        tables = np.zeros(len(self.point))
        tables[self._free] = direction
        return tables

    def against_local(self) -> Inequality | None:
        """The worst of b ≥ 0 and of the equations, each as the inequality on the side where it fails."""
        matrix, point = self.consistency.matrix, self.point
        if point.min(initial=0) < -self.tolerance:
            return self._witness("local", (np.arange(len(point)) == point.argmin()) * 1.0, 0)
        errors = matrix @ point - self.consistency.right_side
        excess = np.abs(errors) - self.tolerance * np.diff(matrix.indptr)
        if excess.max(initial=0) <= 0:
            return None
        row = excess.argmax()
        sign = -np.sign(errors[row])
        least = int(sign * self.consistency.right_side[row])
        return self._witness("local", sign * matrix[[row]].toarray()[0], least)

    def _against_cycles(self) -> Inequality | None:
        projection = ProjectionGraph(self.layout)
        projection.require_room(self.budget)
        cut = projection.cut_probabilities(self.point)
        # Noise may violate short cycles slightly, and hide a long one that is violated in earnest.
        for least in np.geomspace(0.1, self.tolerance, 4):
            cycles = violated_cycles(projection.network, cut, least, budget=self.budget)
            self.budget.require()
            if len(cycles):
                rows = projection.rows(cycles[np.argsort(cycles.slacks(cut))[:1]])[0]
                if inequality := self._witness("cycle", rows.toarray()[0]):
                    return inequality
        return None

    def _witness(self, kind: str, coefficients: Floats, least: int | None = None) -> Inequality | None:
        """The inequality with these whole coefficients, if the point violates it beyond the tolerance.

        Unless `least` is given, the checker proves it, as a bound on the MAP value of the negated tables.
        """
        layout = self.layout
        coefficients = coefficients * (layout.sizes > 1)[layout.entry_factors]
        factors = np.unique(layout.entry_factors[coefficients != 0])
        if least is None:
            negated = Model(layout.only(factors), -coefficients[layout.entries_of(factors)], True)
            least = -math.floor(self._maximised(negated, gap=0.5).upper)
        value = _exact_product(coefficients, self.point)
        if least - value <= self.tolerance * np.abs(coefficients).sum():
            return None
        whole = coefficients.astype(np.int64)
        tables = {tuple(layout.scope(factor).tolist()): layout.table(whole, factor) for factor in factors}
        return Inequality(kind, tables, least, float(value), least - value)

    def _maximised(self, model: Model, gap: float | None = None) -> Solution:
        solution = solve(model, gap=gap, time_limit=max(self.budget.seconds_left / 4, ORACLE_SECONDS))
        if solution.interrupted:
            raise KeyboardInterrupt
        if solution.error:
            raise RuntimeError(f"solve crashed: {solution.error}")
        return solution

    def _oracle(self) -> Oracle:
        """MAP with the direction as its tables."""
        layout = self.layout
        order = elimination_order(layout, budget=self.budget, widest=WIDEST_ELIMINATION + 1)
        tree = bucket_tree(layout, order) if order.total <= 2**WIDEST_ELIMINATION else None
        everything = np.ones(layout.variable_count, bool)

        def farthest(direction: Floats) -> tuple[Ints, Floats]:
            if tree is not None:
                graph = FactorGraph(layout, self._spread(direction))
                assignment = eliminate(graph, tree, everything, False, Budget()).assignment
            else:
                solution = self._maximised(Model(layout, self._spread(direction), True))
                if solution.status != "solved":
                    raise OverBudget("the time ran out")
                assignment = np.array(solution.assignment)
            assert assignment is not None
            vertex = np.zeros(len(self.point))
            vertex[layout.selected_entries(assignment)] = 1
            return assignment, vertex[self._free]

        return farthest


def _in_family(family: ExponentialFamily, mean: Floats, tolerance: float, budget: Budget) -> Membership:
    """Each statistic is measured in the power of two just above its size, which loses no digit."""
    exponents = np.frexp(np.maximum(np.abs(family.statistics).max(axis=0), np.abs(mean)))[1].clip(-900)
    vertices = np.ldexp(family.statistics, -exponents)

    def farthest(direction: Floats) -> tuple[int, Floats]:
        outcome = int(np.argmax(vertices @ direction))
        return outcome, vertices[outcome]

    try:
        search = nearest_mixture(np.ldexp(mean, -exponents), farthest, tolerance, budget)
    except OverBudget:
        return Membership(None, None, None)
    if search.direction is None:
        error = float(np.abs(search.weights @ family.statistics[search.names] - mean).max())
        return Membership(None, None, True, Distribution(search.names, search.weights, error))
    for scale in SCALES:
        whole = -np.rint(scale * search.direction)
        coefficients = np.ldexp(whole, -exponents)
        scores = vertices @ whole
        margin = tolerance * np.abs(whole).sum()  # far above the rounding error of the scores
        lowest = np.unique(family.statistics[scores <= scores.min() + margin], axis=0)
        least = min(_exact_product(coefficients, statistics) for statistics in lowest)
        below = float(least) if float(least) <= least else math.nextafter(float(least), -math.inf)
        value = _exact_product(coefficients, mean)
        if (violation := Fraction(below) - value) > margin:
            inequality = Inequality("marginal", coefficients, below, float(value), violation)
            return Membership(None, None, False, inequality=inequality)
    return Membership(None, None, None)


def _exact_product(coefficients: Floats, values: Floats) -> Fraction:
    used = coefficients != 0
    pairs = zip(coefficients[used].tolist(), values[used].tolist(), strict=True)
    return sum((Fraction(coefficient) * Fraction(value) for coefficient, value in pairs), Fraction(0))
