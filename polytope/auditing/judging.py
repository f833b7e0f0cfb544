"""Solve until the checked bounds settle a claim."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from messagepassing.budget import Budget
from polytope.auditing.claims import AssignmentClaim, Claim, Ruling
from polytope.proof.verdict import Status, Verdict
from polytope.provers.solving import Progress, Solution, solve

GAP_SHARES = (0.5, 0.001)  # of the tolerance; the second is for a claim whose error is close to it
SIDE_SHARE = 0.1  # of the time, for work that the verdict may not need
SHORTEST_RUN = 0.05  # seconds


@dataclass(frozen=True, eq=False)
class Judgement:
    claim: Claim
    truth: Solution
    worth: Solution | None = None  # of a claimed assignment

    @property
    def ruling(self) -> Ruling:
        return Ruling.REFUTED if self.claim.flaw() else self.claim.ruling(self.truth)

    @property
    def interrupted(self) -> bool:
        return self.truth.interrupted or bool(self.worth and self.worth.interrupted)

    @property
    def largest_error(self) -> float:
        return float(self.claim.errors(self.truth)[1].max(initial=0))


def judge(claim: Claim, budget: Budget, progress: Callable[[Progress], None] | None = None) -> Judgement:
    judgements: list[Judgement] = []
    for share in GAP_SHARES:
        gap = share * float(np.min(claim.tolerance, initial=math.inf if np.size(claim.tolerance) else 0))
        if isinstance(claim, AssignmentClaim):
            latest = _judge_assignment(claim, budget, gap, progress)
        else:
            latest = Judgement(claim, _truth(claim, budget, gap=gap, progress=progress))
        if latest.ruling is not Ruling.UNDECIDED:
            return latest
        judgements.append(latest)
        if budget.spent or latest.truth.status is not Status.SOLVED:
            break
    return min(judgements, key=lambda judgement: judgement.largest_error)


def _judge_assignment(
    claim: AssignmentClaim, budget: Budget, gap: float, progress: Callable[[Progress], None] | None
) -> Judgement:
    """With summed variables the claim's own value is a hard sum too, so the two searches share the time."""
    if claim.flaw():
        claim = replace(claim, worth=(-math.inf, -math.inf))
        return Judgement(claim, _truth(claim, budget, gap=gap, progress=progress))
    worth = _worth(claim, budget, SIDE_SHARE, gap, lambda proved: proved.upper - proved.lower <= gap / 2)
    claim, is_open = _valued(claim, worth), worth.status is Status.BOUNDED and claim.task == "mmap"
    start = None
    if claim.task == "map":
        start = [state for _, state in sorted((claim.evidence | claim.states).items())]
    truth = _truth(claim, budget, 0.5 if is_open else 1, gap=gap, progress=progress, start=start)
    if is_open and claim.ruling(truth) is Ruling.UNDECIDED and not budget.spent:
        again = _worth(
            claim, budget, 1, gap, lambda now: _valued(claim, now).ruling(truth) is not Ruling.UNDECIDED
        )
        return min(
            (Judgement(_valued(claim, each), truth, each) for each in (again, worth)),
            key=lambda judgement: (judgement.ruling is Ruling.UNDECIDED, judgement.largest_error),
        )
    return Judgement(claim, truth, worth)


def _valued(claim: AssignmentClaim, worth: Verdict) -> AssignmentClaim:
    return replace(claim, worth=(worth.lower, worth.upper))


def _worth(
    claim: AssignmentClaim, budget: Budget, share: float, gap: float, until: Callable[[Verdict], bool]
) -> Solution:
    return _solve(
        claim, "pr", budget, share, evidence=claim.evidence | claim.states, gap=gap / 2, until=until
    )


def _truth(claim: Claim, budget: Budget, share: float = 1, **options: Any) -> Solution:
    """A claim that is flawed on its face gets a short search for the right answer."""
    return _solve(
        claim,
        claim.task,
        budget,
        SIDE_SHARE if claim.flaw() else share,
        evidence=claim.evidence,
        query=claim.query,
        until=lambda proved: claim.ruling(proved) is not Ruling.UNDECIDED,
        **options,
    )


def _solve(claim: Claim, task: str, budget: Budget, share: float, **options: Any) -> Solution:
    seconds = max(share * budget.seconds_left, SHORTEST_RUN)
    solution = solve(
        claim.model, task, time_limit=seconds, memory=budget.memory, threads=budget.threads, **options
    )
    if solution.interrupted:
        budget.stop()
    return solution
