"""`audit`: decide, from checked bounds alone, whether another solver's answer is right."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, Inference, InputError, Model, Query
from messagepassing.arrays import Floats
from messagepassing.budget import clock
from messagepassing.display import (
    Displayed,
    Row,
    assignment_text,
    question_rows,
    table,
    time_row,
    vectors_text,
)
from messagepassing.formats import PathLike, as_evidence, as_model, require_distinct, require_writable
from messagepassing.formats.observations import listed_query
from messagepassing.likelihoods import Likelihoods, likelihood_of, weighted
from polytope.auditing.claim_reader import Assignment, ClaimReader, MarginalTables
from polytope.auditing.claims import Ruling
from polytope.auditing.judge import Judge
from polytope.output.wording import QUANTITIES, interval
from polytope.proof.certificate import Certificate
from polytope.proof.questions import OPTIONAL, Marginals
from polytope.provers.solution import Ending, Progress
from polytope.provers.solving import DEFAULT_TIME_LIMIT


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
    stop: Ending  # why the search for the true answer stopped
    error: str | None  # the fault that crashed a search, if one did; what was proved still holds
    interrupted: bool
    model: Model = field(repr=False, metadata={"json": False})  # with a variable for each joint belief
    certificate: Certificate = field(repr=False, metadata={"json": False})  # proves the true value's bounds
    claim_certificate: Certificate | None = field(repr=False, metadata={"json": False})  # and an assignment's
    likelihood: dict[int, Floats] | None = field(default=None, kw_only=True, metadata=OPTIONAL)

    def lines(self, *more: Row) -> Iterator[str]:
        yield f"{self.verdict}: {self.reason}"
        rows = [("likely cause", cause) for cause in self.causes]
        rows += question_rows(self.model, self.evidence, self.query)
        if self.likelihood and not likelihood_of(self.model):  # joint beliefs rebuilt the model
            rows.append(("likelihood", vectors_text(self.model, self.likelihood)))
        if self.task == "pr" and self.claimed_lower is not None:
            log10 = self.claimed_lower / math.log(10)
            rows.append(("claimed ln Z", f"{self.claimed_lower:.12g} (log10 Z = {log10:.9g})"))
        elif self.claimed_lower is not None and self.claimed_upper is not None:
            rows.append(("its value", interval(self.claimed_lower, self.claimed_upper)))
        rows.append((QUANTITIES[self.task], interval(self.lower, self.upper)))
        if self.verdict == "refuted" and self.assignment is not None:
            rows.append(("better assignment", assignment_text(self.model, self.assignment)))
        rows.append(("tolerance", f"{self.tolerance:.3g}"))
        if self.error:
            rows.append(("error", f"a search crashed: {self.error}"))
        elif self.verdict == "undecided" and self.stop not in ("answered", "until"):
            rows.append(("stopped", self.stop))
        rows.append(time_row(self.seconds, self.interrupted))
        yield from table([*rows, *more])


def audit(
    model: Model | PathLike,
    result: PathLike | Inference | None = None,
    *,
    assignment: Assignment | None = None,
    log_z: float | None = None,
    value: float | None = None,
    lower: float | None = None,
    upper: float | None = None,
    marginals: MarginalTables | None = None,
    beliefs: Any = None,
    task: str | None = None,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    query: Query | PathLike | None = None,
    tolerance: float | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    threads: int | None = None,
    certificate: PathLike | None = None,
    diagnose: bool = True,
    progress: Callable[[Progress], None] | None = None,
) -> Audit:
    """Confirm or refute one claim, and stop as soon as the verdict is known.

    The claim is a `result` (a UAI file, or what `infer` returns), an optimal `assignment`, `log_z`, the
    `value` of `task`, a `lower` or `upper` bound on that value (or both), the variables' `marginals`, or
    `beliefs` on any scopes, in a form that `membership` takes. Values are natural logs.
    `task` is `pr` by default, and `mmap` with a query. `diagnose` looks for the cause of a refuted claim.
    A dimod sample set as the `result` gives a `SampleAudit`, and `model` may then be dimod's own.
    A result of `infer` brings its own evidence and likelihoods, unless others are given.
    """
    require_distinct([model, result, evidence, query], [certificate])
    if certificate:
        require_writable(certificate)
    if hasattr(result, "record"):  # a dimod sample set
        from polytope.auditing.samples import audit_samples  # it extends `Audit`

        others = assignment, log_z, value, lower, upper, marginals, beliefs, likelihood, query
        if (task or "map").lower() != "map" or any(other is not None for other in others):
            raise InputError("a sample set answers the task map, with no other claim, query or likelihood")
        limits = {"time_limit": time_limit, "memory": memory, "threads": threads, "progress": progress}
        return audit_samples(model, result, evidence, tolerance, certificate=certificate, **limits)
    model = as_model(model)
    if likelihood is None and likelihood_of(model) is None:
        likelihood = getattr(beliefs if result is None else result, "likelihood", None)
    model = weighted(model, likelihood)
    started = time.perf_counter()
    judge = Judge(Budget.of(time_limit, memory, threads), progress)
    began = clock()
    if evidence is None:
        evidence = getattr(beliefs if result is None else result, "evidence", None)
    queried = None if query is None else listed_query(model, query)
    reader = ClaimReader(model, as_evidence(model, evidence), queried, task and task.lower(), tolerance)
    forms = [
        (result, reader.result),
        (assignment, reader.assignment),
        (log_z, lambda _: reader.value(log_z, log_z, "pr")),
        (value, lambda _: reader.value(value, value)),
        (upper if lower is None else lower, lambda _: reader.value(lower, upper)),
        (marginals, reader.marginals),
        (beliefs, reader.beliefs),
    ]
    claims = [read(given) for given, read in forms if given is not None]
    if len(claims) != 1:
        raise InputError("give one claim: a result, assignment, log_z, value, bounds, marginals or beliefs")

    judgement = judge.judge(claims[0], judge.budget)
    if diagnose and judgement.ruling is Ruling.REFUTED:
        judgement = judge.diagnose(judgement, clock() - began)
    claim, truth = judgement.claim, judgement.truth
    if certificate:
        truth.certificate.write(certificate)
    least, most = judgement.error_range
    return Audit(
        verdict=judgement.ruling,
        reason=judgement.reason,
        causes=judgement.causes,
        task=truth.task,
        evidence=truth.evidence,
        query=truth.query,
        tolerance=float(np.max(claim.tolerance, initial=0)),
        error_at_least=math.nextafter(least, 0) if math.isfinite(least) else least,
        error_at_most=most,
        claimed_lower=claim.worth[0] if claim.worth else None,
        claimed_upper=claim.worth[1] if claim.worth else None,
        lower=truth.lower,
        upper=truth.upper,
        assignment=truth.assignment,
        marginals=truth.marginals and Marginals(truth.marginals.lower, truth.marginals.upper),
        seconds=time.perf_counter() - started,
        stop=truth.stop,
        error=judge.error,
        interrupted=judge.interrupted,
        model=claim.model,
        certificate=truth.certificate,
        claim_certificate=judgement.worth.certificate if judgement.worth else None,
        likelihood=likelihood_of(model),
    )
