"""`audit`: decide, from checked bounds alone, whether another solver's answer is right."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from messagepassing.budget import Budget, clock
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model, as_query, require_writable
from messagepassing.inference import Inference
from messagepassing.model import Evidence, Model, Query
from polytope.auditing.causes import diagnosed
from polytope.auditing.claims import Ruling
from polytope.auditing.findings import Audit, audit_of
from polytope.auditing.judging import judge
from polytope.auditing.stating import Assignment, Context, MarginalTables
from polytope.provers.solving import DEFAULT_TIME_LIMIT, Progress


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
    """
    model = as_model(model)
    started = time.perf_counter()
    budget = Budget.of(time_limit, memory, threads)
    began = clock()
    queried = None if query is None else as_query(model, query)
    context = Context(model, as_evidence(model, evidence), queried, task and task.lower(), tolerance)
    bounds = -math.inf if lower is None else lower, math.inf if upper is None else upper
    offers = [
        (result, context.result),
        (assignment, context.assignment),
        (log_z, lambda given: context.value(given, given, "pr")),
        (value, lambda given: context.value(given, given, None)),
        (upper if lower is None else lower, lambda _: context.value(*bounds, None)),
        (marginals, context.marginals),
        (beliefs, context.beliefs),
    ]
    claims = [state(given) for given, state in offers if given is not None]
    if len(claims) != 1:
        raise InputError(
            "give one claim: a result file, assignment, log_z, value, bounds, marginals or beliefs"
        )
    if certificate:
        require_writable(certificate)
    judgement, causes = judge(claims[0], budget, progress), tuple[str, ...]()
    if diagnose and judgement.ruling is Ruling.REFUTED:
        judgement, causes = diagnosed(judgement, budget, clock() - began)
    if certificate:
        judgement.truth.certificate.write(certificate)
    return audit_of(judgement, causes, time.perf_counter() - started)
