"""Solve until the checked bounds settle a claim."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from messagepassing import Budget
from polytope.auditing.causes import suspects_for
from polytope.auditing.claims import COARSEST_TOLERANCE, AssignmentClaim, Claim, Ruling
from polytope.output.wording import infeasibility, rounded
from polytope.proof.questions import Status, Verdict
from polytope.provers.searches import prover_for
from polytope.provers.solution import Progress, Solution
from polytope.provers.solving import solve

GAP_SHARES = (0.5, 0.001)  # of the tolerance; the second is for a claim whose error is close to it
SIDE_SHARE = 0.1  # of the time, for work that the verdict may not need
SHORTEST_RUN = 0.05  # seconds
SHARPENING_SECONDS = 1.0
DIAGNOSIS_SECONDS = 2.0  # or as long as the verdict took, if that is more


@dataclass(frozen=True, eq=False)
class Judgement:
    claim: Claim
    truth: Solution
    worth: Solution | None = None  # of a claimed assignment
    causes: tuple[str, ...] = ()

    @property
    def ruling(self) -> Ruling:
        least, most = self.claim.errors(self.truth)
        if self.claim.flaw() or (least > self.claim.leeway).any():
            return Ruling.REFUTED
        return Ruling.CONFIRMED if (most <= self.claim.tolerance).all() else Ruling.UNDECIDED

    @property
    def is_settled(self) -> bool:
        return bool(self.claim.flaw()) or self.claim.is_settled(self.truth)

    @property
    def error_range(self) -> tuple[float, float]:
        """The least and the most that the largest error can be."""
        least, most = self.claim.errors(self.truth)
        return float(least.max(initial=0)), float(most.max(initial=0))

    @property
    def reason(self) -> str:
        claim, truth = self.claim, self.truth
        most = self.error_range[1]
        if truth.status is Status.INFEASIBLE:
            return infeasibility(bool(claim.evidence))
        if self.ruling is Ruling.REFUTED:
            return claim.flaw() or claim.discrepancy(truth, claim.leeway)
        if (claim.errors(truth)[0] > claim.tolerance).any():
            excuse = "the file's few digits could explain that, but never confirm an error above"
            return f"{claim.discrepancy(truth, claim.tolerance)}; {excuse} {COARSEST_TOLERANCE}"
        if most == math.inf:
            return "the bounds proved so far put no limit on the error"
        if isinstance(claim, AssignmentClaim):
            return f"no assignment is better by more than {rounded(most, +1, 3)}"
        subject = "every probability" if claim.task == "mar" else "the claim"
        return f"{subject} is off by {rounded(most, +1, 3)} at most"


@dataclass
class Judge:
    """Runs all the searches of one audit, and remembers whether any crashed or was interrupted."""

    budget: Budget
    progress: Callable[[Progress], None] | None = None
    error: str | None = None
    interrupted: bool = False

    def judge(self, claim: Claim, budget: Budget) -> Judgement:
        judgements = []
        for share in GAP_SHARES:
            gap = share * float(np.min(claim.tolerance, initial=1))
            if isinstance(claim, AssignmentClaim):
                latest = self._judge_assignment(claim, budget, gap)
            else:
                latest = Judgement(claim, self._truth(claim, budget, gap))
            judgements.append(latest)
            if latest.is_settled or latest.truth.status is not Status.SOLVED or budget.spent:
                break
        return _best(*judgements)

    def diagnose(self, refutation: Judgement, seconds_taken: float) -> Judgement:
        """The refutation with a sharper true answer, and each cause that a short search shows to fit."""
        claim, truth = refutation.claim, refutation.truth
        suspects = {cause: suspect for cause, suspect in suspects_for(claim) if not suspect.flaw()}
        for task in {claim.task, *(suspect.task for suspect in suspects.values())}:
            if not self.budget.spent:
                prover_for(task)  # loading it would use up a short budget
        self.progress = None  # the bounds to come answer other questions
        if truth.status is Status.BOUNDED and not self.budget.spent:
            sharper = replace(refutation, truth=self._solve(claim, self.budget.within(SHARPENING_SECONDS)))
            if sharper.ruling is Ruling.REFUTED and sharper.error_range[0] >= refutation.error_range[0]:
                refutation = sharper
        budget = self.budget.within(max(DIAGNOSIS_SECONDS, seconds_taken))
        causes = (cause for cause, suspect in suspects.items() if self._fits(suspect, refutation, budget))
        return replace(refutation, causes=tuple(causes))

    def _fits(self, suspect: Claim, known: Judgement, budget: Budget) -> bool:
        """Whether it is confirmed. The bounds at hand may tell, if they answer the same question."""
        claim = known.claim
        ruling = Ruling.UNDECIDED
        if (suspect.model, suspect.task, suspect.evidence) == (claim.model, claim.task, claim.evidence):
            ruling = Judgement(suspect, known.truth).ruling
        if ruling is Ruling.UNDECIDED and not budget.spent:
            ruling = self.judge(suspect, budget.fraction(1 / 2)).ruling
        return ruling is Ruling.CONFIRMED

    def _judge_assignment(self, claim: AssignmentClaim, budget: Budget, gap: float) -> Judgement:
        """The value of a partial assignment is a hard problem too, so the two searches share the time."""
        if claim.flaw():
            claim = replace(claim, worth=(-math.inf, -math.inf))
            return Judgement(claim, self._truth(claim, budget, gap))
        fixed = dict(sorted((claim.evidence | claim.states).items()))
        is_full = len(fixed) == claim.model.layout.variable_count

        # Its value answers a question of its own, in which it is the evidence.
        task = "map" if claim.task == "map" and not is_full else "pr"
        evaluate = partial(self._solve, replace(claim, task=task, evidence=fixed, query=None), gap=gap / 2)

        def valued(worth: Verdict) -> AssignmentClaim:
            return replace(claim, worth=(worth.lower, worth.upper))

        worth = evaluate(budget.fraction(SIDE_SHARE), until=lambda _: is_full)
        is_open = worth.status is Status.BOUNDED and not is_full
        start = [*fixed.values()] if is_full and claim.task == "map" else None
        truth = self._truth(valued(worth), budget.fraction(0.5 if is_open else 1), gap, start=start)
        judgement = Judgement(valued(worth), truth, worth)
        if is_open and not judgement.is_settled and not budget.spent:
            worth = evaluate(budget, until=lambda now: valued(now).is_settled(truth))
            return _best(judgement, Judgement(valued(worth), truth, worth))
        return judgement

    def _truth(self, claim: Claim, budget: Budget, gap: float, **options: Any) -> Solution:
        """A claim that is flawed on its face gets a short search for the right answer."""
        if claim.flaw():
            budget = budget.fraction(SIDE_SHARE)
        return self._solve(claim, budget, gap=gap, until=claim.is_settled, progress=self.progress, **options)

    def _solve(self, claim: Claim, budget: Budget, **options: Any) -> Solution:
        seconds = max(budget.seconds_left, SHORTEST_RUN)
        options.update(time_limit=seconds, memory=budget.memory, threads=budget.threads)
        solution = solve(claim.model, claim.task, evidence=claim.evidence, query=claim.query, **options)
        self.error = self.error or solution.error
        if solution.interrupted:
            self.interrupted = True
            self.budget.stop()
        return solution


def _best(*judgements: Judgement) -> Judgement:
    return min(judgements, key=lambda each: (not each.is_settled, each.error_range[1]))
