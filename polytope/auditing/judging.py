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
        gap = share * float(np.min(claim.tolerance, initial=1))
        if isinstance(claim, AssignmentClaim):
            latest = _judge_assignment(claim, budget, gap, progress)
        else:
            latest = Judgement(claim, _truth(claim, budget, gap=gap, progress=progress))
        judgements.append(latest)
        if latest.ruling is not Ruling.UNDECIDED or latest.truth.status is not Status.SOLVED or budget.spent:
            break
    return _best(*judgements)


def sharpened(judgement: Judgement, budget: Budget) -> Judgement:
    """A refutation with the true answer in place of the first bound that sufficed, if that comes in time."""
    claim, old = judgement.claim, judgement.truth
    if budget.spent or (old.status is not Status.BOUNDED and claim.task != "mar"):
        return judgement
    new = _solve(claim, claim.task, budget, 1, evidence=claim.evidence, query=claim.query)
    is_sharper = claim.errors(new)[0].max(initial=0) >= claim.errors(old)[0].max(initial=0)
    candidate = replace(judgement, truth=new)
    return candidate if is_sharper and candidate.ruling is Ruling.REFUTED else judgement


def _judge_assignment(
    claim: AssignmentClaim, budget: Budget, gap: float, progress: Callable[[Progress], None] | None
) -> Judgement:
    """The value of a partial assignment is a hard problem too, so the two searches share the time."""
    if claim.flaw():
        claim = replace(claim, worth=(-math.inf, -math.inf))
        return Judgement(claim, _truth(claim, budget, gap=gap, progress=progress))
    fixed = dict(sorted((claim.evidence | claim.states).items()))
    is_full = len(fixed) == claim.model.layout.variable_count

    def valued(worth: Verdict) -> AssignmentClaim:
        return replace(claim, worth=(worth.lower, worth.upper))

    def evaluate(share: float, until: Callable[[Verdict], bool]) -> Solution:
        task = "map" if claim.task == "map" and not is_full else "pr"
        return _solve(claim, task, budget, share, evidence=fixed, gap=gap / 2, until=until)

    worth = evaluate(SIDE_SHARE, lambda _: is_full)
    is_open = worth.status is Status.BOUNDED and not is_full
    start = [*fixed.values()] if is_full and claim.task == "map" else None
    truth = _truth(valued(worth), budget, 0.5 if is_open else 1, gap=gap, progress=progress, start=start)
    judgement = Judgement(valued(worth), truth, worth)
    if is_open and judgement.ruling is Ruling.UNDECIDED and not budget.spent:
        worth = evaluate(1, lambda now: valued(now).ruling(truth) is not Ruling.UNDECIDED)
        return _best(judgement, Judgement(valued(worth), truth, worth))
    return judgement


def _best(*judgements: Judgement) -> Judgement:
    return min(judgements, key=lambda each: (each.ruling is Ruling.UNDECIDED, each.largest_error))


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
