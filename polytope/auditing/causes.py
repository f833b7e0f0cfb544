"""Likely causes of a wrong answer. One is named only if the answer is confirmed once it is allowed for."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from messagepassing import Model
from messagepassing.arrays import Ints, ranges
from messagepassing.formats.results import LN_10
from polytope.auditing.claims import AssignmentClaim, Claim, MarginalsClaim, ModesClaim, ValueClaim

Suspect = tuple[str, Claim]  # a cause, and what would be right if it were the cause


def suspects_for(claim: Claim) -> Iterator[Suspect]:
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
    if claim.model.structured:  # a rule has no table to misread
        return
    for cause, model in _misreadings(claim.model):
        yield cause, replace(claim, model=model)


def _other_units(claim: ValueClaim) -> Iterator[Suspect]:
    yield "a natural log was given where log10 is due", claim.scaled(1 / LN_10)
    yield "log10 was given where a natural log is due", claim.scaled(LN_10)
    yield "the sign is reversed, as in an energy or a cost", claim.scaled(-1)
    if 0 < claim.worth[0] < math.inf:
        logged = math.log(claim.worth[0])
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
