"""What an audit found, as a result and in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from messagepassing.display import Displayed
from messagepassing.model import Model
from polytope.auditing.claims import AssignmentClaim, Claim, MarginalsClaim, Ruling, ValueClaim
from polytope.auditing.judging import Judgement
from polytope.output.wording import QUANTITIES, infeasibility, interval, rounded
from polytope.proof.certificate import Certificate
from polytope.proof.verdict import Marginals, Status
from polytope.provers.solving import Solution


@dataclass(frozen=True, eq=False)
class Audit(Displayed):
    """Errors are in natural logs, or in probability for marginals, where the worst state counts."""

    verdict: Ruling
    reason: str
    causes: tuple[str, ...]  # faults that would each explain a refuted claim exactly
    task: str
    evidence: tuple[tuple[int, int], ...]
    query: tuple[int, ...] | None
    tolerance: float
    error_at_least: float
    error_at_most: float
    claimed_lower: float | None  # the claimed value or bound, or the proved value of the claimed assignment
    claimed_upper: float | None
    lower: float  # proved of the true value; of ln Z for marginals
    upper: float
    assignment: tuple[int | None, ...] | None  # the best one found, worth at least `lower`
    marginals: Marginals | None
    seconds: float
    interrupted: bool
    model: Model = field(repr=False, metadata={"json": False})  # with a variable for each joint belief
    certificate: Certificate = field(repr=False, metadata={"json": False})  # proves the true value's bounds
    claim_certificate: Certificate | None = field(repr=False, metadata={"json": False})  # and an assignment's


def audit_of(judgement: Judgement, causes: tuple[str, ...], seconds: float) -> Audit:
    claim, truth = judgement.claim, judgement.truth
    least, most = (float(errors.max(initial=0)) for errors in claim.errors(truth))
    claimed: tuple[float | None, float | None] = None, None
    if isinstance(claim, ValueClaim | AssignmentClaim):
        claimed = (claim.low, claim.high) if isinstance(claim, ValueClaim) else claim.worth
    return Audit(
        verdict=judgement.ruling,
        reason=_reason(judgement, most),
        causes=causes,
        task=truth.task,
        evidence=truth.evidence,
        query=truth.query,
        tolerance=float(np.max(claim.tolerance, initial=0)),
        error_at_least=math.nextafter(least, 0) if math.isfinite(least) else least,
        error_at_most=most,
        claimed_lower=claimed[0],
        claimed_upper=claimed[1],
        lower=truth.lower,
        upper=truth.upper,
        assignment=truth.assignment,
        marginals=truth.marginals and Marginals(truth.marginals.lower, truth.marginals.upper),
        seconds=seconds,
        interrupted=judgement.interrupted,
        model=claim.model,
        certificate=truth.certificate,
        claim_certificate=judgement.worth.certificate if judgement.worth else None,
    )


def _reason(judgement: Judgement, most: float) -> str:
    claim, truth, ruling = judgement.claim, judgement.truth, judgement.ruling
    if truth.status is Status.INFEASIBLE:
        return infeasibility(bool(claim.evidence))
    if flaw := claim.flaw():
        return flaw
    if ruling is Ruling.REFUTED:
        return _refutation(claim, truth)
    if most == math.inf:
        return "the bounds proved so far put no limit on the error"
    if isinstance(claim, AssignmentClaim):
        return f"no assignment is better by more than {rounded(most, +1, 3)}"
    subject = "every probability" if isinstance(claim, MarginalsClaim) else "the claim"
    return f"{subject} is off by {rounded(most, +1, 3)} at most"


def _refutation(claim: Claim, truth: Solution) -> str:
    least = claim.errors(truth)[0]
    if isinstance(claim, ValueClaim):
        too_high = claim.low > truth.upper
        if claim.low == claim.high:
            stated = f"{claim.low:.12g}"
        else:
            stated = f"at least {claim.low:.12g}" if too_high else f"at most {claim.high:.12g}"
        proved = f"at most {rounded(truth.upper, +1)}" if too_high else f"at least {rounded(truth.lower, -1)}"
        return f"{QUANTITIES[claim.task]} is {proved}, not {stated}"
    if isinstance(claim, MarginalsClaim) and truth.marginals:
        model, flat = claim.model, int(np.argmax(least - claim.tolerance))
        variable = int(model.layout.state_variables[flat])
        state = flat - int(model.layout.state_offsets[variable])
        proved = interval(truth.marginals.lower[variable][state], truth.marginals.upper[variable][state], 9)
        event = f"{model.variable_name(variable)}={model.state_name(variable, state)}"
        return f"P({event}) is in {proved}, not {claim.probabilities[flat]:.9g}"
    return f"another assignment is better by at least {rounded(math.nextafter(least[0], 0), -1, 6)}"
