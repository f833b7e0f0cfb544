"""Why a claim got its verdict, in words."""

import math

import numpy as np

from messagepassing.arrays import Floats
from polytope.auditing.claims import (
    COARSEST_TOLERANCE,
    AssignmentClaim,
    Claim,
    MarginalsClaim,
    Ruling,
    ValueClaim,
)
from polytope.auditing.judge import Judgement
from polytope.output.wording import QUANTITIES, infeasibility, interval, rounded
from polytope.proof.verdict import Status, Verdict


def reason_for(judgement: Judgement) -> str:
    claim, truth = judgement.claim, judgement.truth
    most = judgement.error_range[1]
    if truth.status is Status.INFEASIBLE:
        return infeasibility(bool(claim.evidence))
    if flaw := claim.flaw():
        return flaw
    if judgement.ruling is Ruling.REFUTED:
        return _discrepancy(claim, truth, claim.leeway)
    if claim.cannot_be_confirmed(truth):
        excuse = (
            f"the file's few digits could explain that, but never confirm an error above {COARSEST_TOLERANCE}"
        )
        return f"{_discrepancy(claim, truth, claim.tolerance)}; {excuse}"
    if most == math.inf:
        return "the bounds proved so far put no limit on the error"
    if isinstance(claim, AssignmentClaim):
        return f"no assignment is better by more than {rounded(most, +1, 3)}"
    subject = "every probability" if isinstance(claim, MarginalsClaim) else "the claim"
    return f"{subject} is off by {rounded(most, +1, 3)} at most"


def _discrepancy(claim: Claim, truth: Verdict, allowed: float | Floats) -> str:
    """The statement that is proved to be furthest beyond what is allowed."""
    least = claim.errors(truth)[0]
    if isinstance(claim, ValueClaim):
        low, high = claim.worth
        too_high = low > truth.upper
        bound = f"at least {low:.12g}" if too_high else f"at most {high:.12g}"
        stated = f"{low:.12g}" if low == high else bound
        proved = f"at most {rounded(truth.upper, +1)}" if too_high else f"at least {rounded(truth.lower, -1)}"
        return f"{QUANTITIES[claim.task]} is {proved}, not {stated}"
    if isinstance(claim, MarginalsClaim) and truth.marginals:
        model = claim.model
        flat = int(np.argmax(least - allowed))
        variable = int(model.layout.state_variables[flat])
        state = flat - int(model.layout.state_offsets[variable])
        proved = interval(truth.marginals.lower[variable][state], truth.marginals.upper[variable][state], 9)
        event = f"{model.variable_name(variable)}={model.state_name(variable, state)}"
        return f"P({event}) is in {proved}, not {claim.probabilities[flat]:.9g}"
    return f"another assignment is better by at least {rounded(math.nextafter(least[0], 0), -1, 6)}"
