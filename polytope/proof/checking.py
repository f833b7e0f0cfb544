"""Replay a certificate's steps against a model, within a limit on memory that no bound depends on."""

import math
import os
import weakref
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing.budget import Budget
from messagepassing.fields.field import field_digest
from messagepassing.formats import as_model
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.likelihoods import prior_of
from messagepassing.model import Model
from messagepassing.restriction import Restriction
from messagepassing.threads import one_blas_thread
from polytope.proof.certificate import Certificate, Line, lines_of
from polytope.proof.derivation import REFUSALS, RULES, Bound, Origin, Parts, Problem, Rejected, require
from polytope.proof.fields import FieldOrigin, has_digest, has_field_digest, pose_field, require_suited
from polytope.proof.questions import Question, Verdict
from polytope.proof.rules.shifts import BYTES_PER_TERM
from polytope.proof.verdict import conclude, pose, require_gap

CLAIM_MARGIN = 1e-10  # another machine's exp, log and BLAS may differ in the last place
MAX_SHARE = 3  # of the limit on one step: the tables of a lower and an upper bound, and their problems
WORKING_BYTES = 300  # for each entry of the model: the limit does not cover working copies of its own tables


def check(
    model: Model | str | os.PathLike[str],
    certificate: Certificate | str | os.PathLike[str],
    *,
    gap: float | None = None,
    memory: int | str | None = None,
    time_limit: float = math.inf,
) -> Verdict:
    """What the certificate proves of the model. Raises Rejected, naming the step, if it fails its claim."""
    require_gap(gap)
    budget, model = Budget.of(time_limit, memory), prior_of(as_model(model))
    if not isinstance(certificate, Certificate):
        certificate = Certificate.read(certificate, budget)
    as_field = has_field_digest(model, certificate.model)
    belongs = as_field or has_digest(model, certificate.model)
    require(belongs, "the header: the certificate belongs to another model")
    try:
        problem = (partial(pose_field, pose=pose) if as_field else pose)(model, certificate.question, budget)
        problem = replace(problem, origin=Origin(poll=budget.require))
    except REFUSALS as error:
        raise Rejected(f"the header: {error}") from error
    with one_blas_thread:  # as in `solve`: the order of BLAS's sums depends on its threads
        conclusion = _replay(problem, certificate.steps)
    last = f"step {len(certificate.steps)}"
    if not isinstance(conclusion, Bound) or conclusion.origin is not problem.origin:
        raise Rejected(f"{last}: the last step is not a bound on the question")
    verdict = conclude(model, certificate.question, conclusion.interval, gap)
    claim = certificate.lower, certificate.upper
    _require_claim(f"{last}: the certificate claims", claim, (verdict.lower, verdict.upper))
    findings = _claimable(conclusion)
    for name, claim in certificate.claims.items():
        require(name in findings, f"{last}: the steps prove nothing about {name[:40]!r}")
        _require_claim(f"{last}: the certificate claims {name} in", claim, findings[name])
    return verdict


def _require_claim(what: str, claimed: tuple[float, float], proved: tuple[float, float]) -> None:
    holds = claimed[0] <= proved[0] and proved[1] <= claimed[1]
    require(holds, f"{what} {list(claimed)}, but its steps prove only {list(proved)}")


def certify(model: Model, verdict: Verdict, conclusion: Bound) -> Certificate:
    """The certificate of a bound on the posed problem, claiming a hair less than its verdict."""
    assert conclusion.step is not None
    question = Question(verdict.task, verdict.evidence, verdict.query, verdict.terms)
    claim = _widened(verdict.lower, verdict.upper)
    claims = {name: _widened(*ends) for name, ends in _claimable(conclusion).items()}
    digest = field_digest(model) if isinstance(conclusion.origin, FieldOrigin) else prior_of(model).digest
    return Certificate(digest, question, *claim, lines_of(conclusion.step), claims)


def _claimable(conclusion: Bound) -> dict[str, tuple[float, float]]:
    """The findings that are single numbers. Arrays, like the marginals, are only recomputed."""
    findings = conclusion.interval.findings or {}
    return {name: (float(low), float(high)) for name, (low, high) in findings.items() if not np.ndim(low)}


def _widened(lower: float, upper: float) -> tuple[float, float]:
    return lower - _margin(lower), upper + _margin(upper)


def _margin(end: float) -> float:
    return CLAIM_MARGIN * (1 + abs(end)) if math.isfinite(end) else 0.0


def _replay(problem: Problem, lines: tuple[Line, ...]) -> Problem | Parts | Bound:
    last_uses = {premise: number for number, line in enumerate(lines, 1) for premise in line.premises}
    results: dict[int, Problem | Parts | Bound] = {0: problem}
    holdings = Holdings(problem)
    for number, (rule, premises, arguments) in enumerate(lines, 1):
        try:
            require(rule in RULES, "there is no such rule")
            require(all(premise in results for premise in premises), "a premise is not an earlier step")
            require_suited(rule, (results[premise] for premise in premises))
            problem.budget.require()
            result = RULES[rule](*(results[premise] for premise in premises), **arguments)
            if isinstance(result, Problem):
                result = replace(result, decoders=())  # they keep ancestors' tables, for provers alone
            holdings.count(result, *(results[premise] for premise in set(premises)))
            for premise in {premise for premise in premises if last_uses[premise] == number}:
                del results[premise]
            if number in last_uses or number == len(lines):
                results[number] = result
            holdings.admit(result)
        except REFUSALS as error:
            raise Rejected(f"step {number} ({rule[:40]!r}): {error}") from error
    return results[len(lines)]


class Holdings:
    """The bytes in the arrays that steps leave behind, apart from the posed problem's.

    An array is counted from the step that makes it until it is freed, whoever holds it by then. So a rule
    need only list, in its result's `keeps`, the arrays that it makes and leaves in closures.
    """

    def __init__(self, posed: Problem) -> None:
        self._entries, self._bytes = posed.layout.entry_count, 0
        self._counted: dict[int, weakref.ref] = {}
        self.count(posed)
        self._limit = self._bytes + WORKING_BYTES * (self._entries + 1) + MAX_SHARE * posed.budget.memory

    def count(self, result: Problem | Parts | Bound, *premises: Problem | Parts | Bound) -> None:
        """Count what a step made, and the indices that it left cached in its premises' layouts."""
        self._add(vars(result))
        self._add([premise.layout for premise in premises if isinstance(premise, Problem)])

    def admit(self, result: Problem | Parts | Bound) -> None:
        """Reject a step that leaves too much behind, or a problem too large to work on."""
        require(self._bytes <= self._limit, f"the steps so far keep over {MAX_SHARE} times the memory limit")
        if isinstance(result, Problem):
            growth = result.layout.entry_count - self._entries
            require(BYTES_PER_TERM * growth <= MAX_SHARE * result.budget.memory, "the problem is too large")

    def _add(self, item: object) -> None:
        if isinstance(item, np.ndarray):
            self._add_array(item.base if isinstance(item.base, np.ndarray) else item)
        elif isinstance(item, FactorGraph | Layout | Restriction):
            self._add(vars(item))
        elif isinstance(item, dict):
            self._add(list(item.values()))
        elif isinstance(item, tuple | list):
            for member in item:
                self._add(member)

    def _add_array(self, array: np.ndarray) -> None:
        key, size = id(array), array.nbytes

        def release(_: object) -> None:
            self._bytes -= size
            del self._counted[key]

        if key not in self._counted:
            self._counted[key] = weakref.ref(array, release)
            self._bytes += size
