"""`check`: replay a certificate's steps against a model, and hold the result against its claim."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing.budget import Budget
from messagepassing.fields.field import field_digest
from messagepassing.formats import as_model
from messagepassing.likelihoods import prior_of
from messagepassing.model import Model
from messagepassing.threads import one_blas_thread
from polytope.proof.certificate import Certificate, Line, lines_of
from polytope.proof.derivation import REFUSALS, Bound, Origin, Problem, Rejected, require
from polytope.proof.fields import FieldOrigin, has_digest, has_field_digest, pose_field
from polytope.proof.questions import Question, Verdict
from polytope.proof.replay import replay
from polytope.proof.verdict import conclude, pose, require_gap

CLAIM_MARGIN = 1e-10  # another machine's exp, log and BLAS may differ in the last place


def check(
    model: Model | str | os.PathLike[str],
    certificate: Certificate | str | os.PathLike[str],
    *,
    gap: float | None = None,
    memory: int | str | None = None,
    time_limit: float = math.inf,
    threads: int | None = None,
    scheduler: str | None = None,
) -> Verdict:
    """What the certificate proves of the model. Raises Rejected, naming the step, if it fails its claim.

    The workers of a Dask `scheduler` replay parts of it, and are trusted as this machine is.
    """
    require_gap(gap)
    budget, model = Budget.of(time_limit, memory, threads), prior_of(as_model(model))
    if not isinstance(certificate, Certificate):
        certificate = Certificate.read(certificate, budget)
    as_field = has_field_digest(model, certificate.model)
    belongs = as_field or has_digest(model, certificate.model)
    require(belongs, "the header: the certificate belongs to another model")
    posing = partial(posed_for_replay, model, certificate.question, as_field)
    try:
        problem = posing(budget)
    except REFUSALS as error:
        raise Rejected(f"the header: {error}") from error
    lines: Mapping[int, Line] = dict(enumerate(certificate.steps, 1))
    stand_ins = None
    with one_blas_thread:  # as in `solve`: the order of BLAS's sums depends on its threads
        if scheduler is not None:
            from polytope.proof.remote import replayed_remotely

            lines, stand_ins = replayed_remotely(scheduler, posing, problem, lines)
        [conclusion] = replay([problem], lines, [len(certificate.steps)], stand_ins=stand_ins)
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


def posed_for_replay(model: Model, question: Question, as_field: bool, budget: Budget) -> Problem:
    """Step 0, on which lifts too keep to the budget."""
    problem = pose_field(model, question, budget, pose) if as_field else pose(model, question, budget)
    return replace(problem, origin=Origin(poll=budget.require))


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
