"""Likely causes of a wrong answer. One is named only if the answer is confirmed once it is allowed for."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Ints, ranges
from messagepassing.formats.results import LN_10
from messagepassing.model import Model
from polytope.auditing.claims import (
    COARSEST_TOLERANCE,
    AssignmentClaim,
    Claim,
    MarginalsClaim,
    ModesClaim,
    Ruling,
    ValueClaim,
)
from polytope.auditing.judge import Judge, Judgement
from polytope.provers.tasks import prover_for

Suspect = tuple[str, Claim]  # a cause, and what would be right if it were the cause
SHARPENING_SECONDS = 1.0
DIAGNOSIS_SECONDS = 2.0  # or as long as the verdict took, if that is more


def diagnosed(refutation: Judgement, judge: Judge, seconds_taken: float) -> tuple[Judgement, tuple[str, ...]]:
    """The refutation with a sharper true answer, and every suspect that a short search shows to fit."""
    claim = refutation.claim
    suspects = [(cause, suspect) for cause, suspect in _suspects(claim) if not suspect.flaw()]
    for task in {claim.task, *(suspect.task for _, suspect in suspects)}:
        if not judge.budget.spent:
            prover_for(task)  # loading it would use up a short budget
    judge.progress = None  # the bounds to come answer other questions
    refutation = judge.sharpened(refutation, judge.budget.within(SHARPENING_SECONDS))
    budget = judge.budget.within(max(DIAGNOSIS_SECONDS, seconds_taken))
    causes = []
    for cause, suspect in suspects:
        ruling = suspect.ruling(refutation.truth) if _same_question(suspect, claim) else Ruling.UNDECIDED
        if ruling is Ruling.UNDECIDED and not budget.spent:
            ruling = judge.judge(suspect, budget.fraction(1 / 2)).ruling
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
        if claim.worth[0] != claim.worth[1]:
            return  # a loose bound holds of too many other models to point at one
        yield from _other_units(claim)
    if isinstance(claim, MarginalsClaim) and claim.flaw():
        owners, given = claim.model.layout.state_variables, claim.probabilities
        with np.errstate(all="ignore"):
            normalised = given / np.bincount(owners, given)[owners]
            exponentials = np.exp(given)
        yield "the marginals were not normalised", replace(claim, probabilities=normalised)
        yield "logs were given where probabilities are due", replace(claim, probabilities=exponentials)
    if claim.evidence:
        yield "the evidence was ignored", replace(claim, evidence={})
    for cause, model in _misreadings(claim.model):
        yield cause, replace(claim, model=model)


def _other_units(claim: ValueClaim) -> Iterator[Suspect]:
    value = claim.worth[0]

    def scaled(factor: float) -> Claim:
        leeway = claim.leeway * abs(factor)
        tolerance = np.minimum(leeway, np.maximum(claim.tolerance, COARSEST_TOLERANCE))
        return replace(claim, worth=(value * factor, value * factor), tolerance=tolerance, leeway=leeway)

    yield "a natural log was given where log10 is due", scaled(1 / LN_10)
    yield "log10 was given where a natural log is due", scaled(LN_10)
    yield "the sign is reversed, as in an energy or a cost", scaled(-1)
    if 0 < value < math.inf:
        logged = math.log(value)
        yield "a weight was given where its log is due", replace(claim, worth=(logged, logged))
    if claim.task != "map":
        maximum = replace(claim, task="map", query=None)
        yield "it is the MAP value: variables were maximised, not summed", maximum


def _other_tasks(claim: AssignmentClaim) -> Iterator[Suspect]:
    states = claim.model.layout.state_offsets[[*claim.states]] + np.array([*claim.states.values()], np.int64)
    modes = replace(ModesClaim(**vars(claim)), task="mar", query=None, states=states)
    yield "each variable was given its own most probable state, which is not the joint maximum", modes
    if claim.task == "mmap":
        maximum = replace(claim, task="map", query=None)
        yield "a MAP assignment was projected onto the query, with no sum over the rest", maximum


def _misreadings(model: Model) -> Iterator[tuple[str, Model]]:
    """The models that a faulty reader would see, where they differ from this one."""
    layout = model.layout

    def with_scopes(slots: Ints) -> Model:
        reordered = replace(layout, scope_variables=layout.scope_variables[slots])
        return Model(reordered, model.entries, model.is_log)

    def with_factors(kept: Iterable[int]) -> Model:
        factors = np.array(sorted(kept))
        return Model(layout.only(factors), model.entries[layout.entries_of(factors)], model.is_log)

    reversal = np.repeat(layout.scope_offsets[1:] - 1, layout.arities) - ranges(0, layout.arities)
    ascending = np.lexsort((layout.scope_variables, layout.slot_factors))
    if layout.arities.max(initial=0) > 1:
        cause = "tables were read transposed, with the first variable of a scope varying fastest"
        yield cause, with_scopes(reversal)
    if not (np.array_equal(ascending, np.arange(len(ascending))) or np.array_equal(ascending, reversal)):
        yield "tables were read transposed, as if each scope were in ascending order", with_scopes(ascending)
    numbered = list(enumerate(map(frozenset, layout.scopes())))
    last = {scope: factor for factor, scope in numbered}
    if len(last) < layout.factor_count:
        first = {scope: factor for factor, scope in reversed(numbered)}
        yield "of the factors on one scope, only the first was kept", with_factors(first.values())
        yield "of the factors on one scope, only the last was kept", with_factors(last.values())
