"""Likely causes of a wrong answer. One is named only if the answer is confirmed once it is allowed for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Ints, ranges
from messagepassing.budget import Budget
from messagepassing.formats.results import LN_10
from messagepassing.layout import Layout
from messagepassing.model import Model
from polytope.auditing.claims import AssignmentClaim, Claim, MarginalsClaim, ModesClaim, Ruling, ValueClaim
from polytope.auditing.judging import Judgement, judge, sharpened
from polytope.provers.tasks import prover_for

Suspect = tuple[str, Claim]  # a cause, and what would be right if it were the cause
SHARPENING_SECONDS = 1.0
DIAGNOSIS_SECONDS = 2.0  # or as long as the verdict took, if that is more


def diagnosed(
    refutation: Judgement, budget: Budget, seconds_taken: float
) -> tuple[Judgement, tuple[str, ...]]:
    """The refutation with a sharper true answer, and every suspect that a short search shows to fit."""
    claim, causes = refutation.claim, []
    suspects = [(cause, suspect) for cause, suspect in _suspects(claim) if not suspect.flaw()]
    for task in {claim.task, *(suspect.task for _, suspect in suspects)}:
        if not budget.spent:
            prover_for(task)  # loading it would use up a short budget
    refutation = sharpened(refutation, budget.within(SHARPENING_SECONDS))
    budget = budget.within(max(DIAGNOSIS_SECONDS, seconds_taken))
    for cause, suspect in suspects:
        ruling = suspect.ruling(refutation.truth) if _same_question(suspect, claim) else Ruling.UNDECIDED
        if ruling is Ruling.UNDECIDED and not budget.spent:
            judgement = judge(suspect, budget.fraction(1 / 2))
            ruling = judgement.ruling
            if judgement.interrupted:
                budget.stop()
        if ruling is Ruling.CONFIRMED:
            causes.append(cause)
    return refutation, tuple(causes)


def _same_question(first: Claim, second: Claim) -> bool:
    return first.model is second.model and (first.task, first.evidence) == (second.task, second.evidence)


def _suspects(claim: Claim) -> Iterator[Suspect]:
    if isinstance(claim, AssignmentClaim):
        claim = replace(claim, worth=(-math.inf, math.inf))
        yield from _other_tasks(claim)
    if isinstance(claim, ValueClaim):
        if claim.low != claim.high:
            return  # a loose bound holds of too many other models to point at one
        yield from _other_units(claim)
    if isinstance(claim, MarginalsClaim) and claim.flaw():
        yield from _normalised(claim)
    if claim.evidence:
        yield "the evidence was ignored", replace(claim, evidence={})
    for cause, model in _misreadings(claim.model):
        yield cause, replace(claim, model=model)


def _other_units(claim: ValueClaim) -> Iterator[Suspect]:
    def scaled(factor: float) -> Claim:
        value = claim.low * factor
        return replace(claim, low=value, high=value, tolerance=claim.tolerance * abs(factor))

    yield "a natural log was given where log10 is due", scaled(1 / LN_10)
    yield "log10 was given where a natural log is due", scaled(LN_10)
    yield "the sign is reversed, as in an energy or a cost", scaled(-1)
    if 0 < claim.low < math.inf:
        log = math.log(claim.low)
        yield "a weight was given where its log is due", replace(claim, low=log, high=log)
    if claim.task != "map":
        yield (
            "it is the MAP value: variables were maximised, not summed",
            replace(claim, task="map", query=None),
        )


def _other_tasks(claim: AssignmentClaim) -> Iterator[Suspect]:
    states = claim.model.layout.state_offsets[[*claim.states]] + np.array([*claim.states.values()], np.int64)
    modes = ModesClaim(
        model=claim.model, task="mar", evidence=claim.evidence, tolerance=claim.tolerance, states=states
    )
    yield "each variable was given its own most probable state, which is not the joint maximum", modes
    if claim.task == "mmap":
        yield (
            "a MAP assignment was projected onto the query, with no sum over the rest",
            replace(claim, task="map", query=None),
        )


def _normalised(claim: MarginalsClaim) -> list[Suspect]:
    owners, given = claim.model.layout.state_variables, claim.probabilities
    with np.errstate(all="ignore"):
        normalised = given / np.bincount(owners, given)[owners]
        exponentials = np.exp(given)
    return [
        ("the marginals were not normalised", replace(claim, probabilities=normalised)),
        ("logs were given where probabilities are due", replace(claim, probabilities=exponentials)),
    ]


def _misreadings(model: Model) -> Iterator[tuple[str, Model]]:
    """The models that a faulty reader would see, where they differ from this one."""
    layout = model.layout

    def with_scopes(slots: Ints) -> Model:
        return Model(
            Layout(layout.cardinalities, layout.scope_offsets, layout.scope_variables[slots]),
            model.entries,
            model.is_log,
        )

    reversal = np.repeat(layout.scope_offsets[1:] - 1, layout.arities) - ranges(0, layout.arities)
    ascending = np.lexsort((layout.scope_variables, layout.slot_factors))
    if layout.arities.max(initial=0) > 1:
        yield (
            "tables were read transposed, with the first variable of a scope varying fastest",
            with_scopes(reversal),
        )
    if not (np.array_equal(ascending, np.arange(len(ascending))) or np.array_equal(ascending, reversal)):
        yield "tables were read transposed, as if each scope were in ascending order", with_scopes(ascending)
    keys = _scope_keys(layout)
    first, last = (np.unique(order, return_index=True)[1] for order in (keys, keys[::-1]))
    if len(first) < len(keys):
        yield "of the factors on one scope, only the first was kept", _with_factors(model, np.sort(first))
        yield (
            "of the factors on one scope, only the last was kept",
            _with_factors(model, np.sort(len(keys) - 1 - last)),
        )


def _scope_keys(layout: Layout) -> Ints:
    """A hash of each factor's set of variables. A collision could only hide a cause."""
    codes = np.random.default_rng(0).integers(2**56, size=layout.variable_count)
    keys = np.zeros(layout.factor_count, np.int64)
    np.add.at(keys, layout.slot_factors, codes[layout.scope_variables])
    return keys


def _with_factors(model: Model, factors: Ints) -> Model:
    layout = model.layout
    return Model(layout.only(factors), model.entries[layout.entries_of(factors)], model.is_log)
