"""`solve`: run the prover for a task within its limits, and return what the checker proved."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Floats, flattened
from messagepassing.budget import Budget, OverBudget, clock
from messagepassing.display import Displayed
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model, as_query, require_writable, write_result
from messagepassing.model import Evidence, Model, Query
from messagepassing.restriction import restrict, states_allowed
from messagepassing.threads import in_background, one_blas_thread
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.derivation import Bound
from polytope.proof.verdict import Marginals, Question, Status, Verdict, conclude, pose, require_gap
from polytope.provers.ledger import Ledger
from polytope.provers.tasks import Prover, prover_for

DEFAULT_TIME_LIMIT = 60.0
FINISHING_SHARE = 0.03  # of the time limit, kept for the prover to stop and the certificate to be written
POLL_SECONDS = 0.05
GRACE_SECONDS = 0.3  # how long a stopped prover is waited for


class Ending(StrEnum):
    """Why a search stopped."""

    ANSWERED = "answered"
    UNTIL = "until"  # the caller's `until` accepted the bounds
    TIME_LIMIT = "time limit"
    MEMORY_LIMIT = "memory limit"  # time was left, but what could have gone on did not fit
    EXHAUSTED = "no method can do more"
    INTERRUPTED = "interrupted"
    ERROR = "error"


class Progress(NamedTuple):
    """The checked interval at one moment, and the method that last improved it."""

    seconds: float
    lower: float
    upper: float
    label: str


@dataclass(frozen=True, eq=False)
class EstimatedMarginals(Marginals):
    estimate: tuple[Floats, ...]  # inside the bounds


@dataclass(frozen=True, eq=False)
class Solution(Verdict, Displayed):
    """What `solve` returns: the checker's verdict, how it was reached, and its proof."""

    marginals: EstimatedMarginals | None
    seconds: float
    lower_from: str
    upper_from: str
    stop: Ending
    error: str | None  # the fault that ended the search, if one did; the bounds still hold
    interrupted: bool
    history: tuple[Progress, ...] = field(repr=False, metadata={"json": False})
    certificate: Certificate = field(repr=False, metadata={"json": False})


def solve(
    model: Model | PathLike,
    task: str = "map",
    *,
    evidence: Evidence | PathLike | None = None,
    query: Query | PathLike | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    gap: float | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    certificate: PathLike | None = None,
    output: PathLike | None = None,
    start: Sequence[int] | None = None,
    until: Callable[[Verdict], bool] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Answer `map`, `pr`, `mar` or `mmap` with an interval that the checker proved.

    The search ends when the gap closes, at the time limit, on Ctrl-C, or once `until` accepts what is
    proved so far. `start` is a known assignment for `map` to begin from.
    `certificate` and `output` name files for the proof and for a UAI result.
    """
    model = as_model(model)
    started, question = time.perf_counter(), ask(model, task, evidence, query)
    require_gap(gap)
    for path in filter(None, (certificate, output)):
        require_writable(path)
    budget = Budget.of(time_limit * (1 - FINISHING_SHARE) if time_limit > 0 else time_limit, memory, threads)
    began = clock()
    prover, warming = prover_for(question.task)
    budget, began = replace(budget, deadline=budget.deadline + warming), began + warming
    history: list[Progress] = []

    def record(ledger: Ledger, label: str) -> None:
        history.append(Progress(clock() - began, ledger.lower, ledger.upper, label))
        if progress:
            progress(history[-1])
        answered = ledger.closed and question.task != "mar"
        if answered or (until and until(conclude(model, question, ledger.interval, gap))):
            budget.stop()

    ledger = Ledger(pose(model, question, budget), gap, record, wants_marginals=question.task == "mar")
    if start is not None:
        _offer_start(model, question, ledger, start)
    estimate, interrupted = _supervise(prover, ledger)
    solution = solution_of(model, question, ledger, estimate, started, tuple(history), interrupted)
    if certificate:
        solution.certificate.write(certificate)
    if output:
        _write_answer(output, solution)
    return solution


def ask(
    model: Model,
    task: str,
    evidence: Evidence | PathLike | None = None,
    query: Query | PathLike | None = None,
) -> Question:
    """A user's task, evidence and query, checked against the model."""
    observed = as_evidence(model, evidence)
    return Question(
        task.lower(), tuple(sorted(observed.items())), None if query is None else as_query(model, query)
    )


def solution_of(
    model: Model,
    question: Question,
    ledger: Ledger,
    estimate: Floats | None,
    started: float,
    history: tuple[Progress, ...] = (),
    interrupted: bool = False,
) -> Solution:
    """What a ledger on the posed problem holds. `estimate` is flat marginals of that problem."""
    best: Bound = ledger.best()
    verdict = conclude(model, question, best.interval, ledger.gap)
    marginals = verdict.marginals and _with_estimate(model, question, verdict.marginals, estimate)
    upper_from = _zero_factor(model, question) if verdict.status is Status.INFEASIBLE else None
    proved: dict[str, Any] = vars(verdict) | {"marginals": marginals}
    return Solution(
        **proved,
        certificate=certify(model, verdict, best),
        lower_from=ledger.lower_label,
        upper_from=upper_from or ledger.upper_label,
        stop=Ending.ANSWERED,
        error=None,
        interrupted=interrupted,
        history=history,
        seconds=time.perf_counter() - started,
    )


def _supervise(prover: Prover, ledger: Ledger) -> tuple[Floats | None, bool]:
    """Prove on another thread, so that this one answers the deadline and Ctrl-C whatever that one is in.

    Returns the prover's estimate of the marginals, and whether it was interrupted.
    """
    if ledger.upper == -math.inf or ledger.budget.spent:
        return None, False
    proving, interrupted = Future[Floats | None](), False  # Ctrl-C may come while the thread starts
    with one_blas_thread:  # the provers use the cores, and idle BLAS threads would spin on them
        try:
            proving = in_background(lambda: prover(ledger))
            while not wait([proving], POLL_SECONDS).done and not ledger.budget.spent:
                pass
        except KeyboardInterrupt:
            interrupted = True
        ledger.budget.stop()
        ledger.offer_guess()
        if not wait([proving], GRACE_SECONDS).done:
            return None, interrupted
    error = proving.exception()
    if error is None:
        return proving.result(), interrupted
    if not isinstance(error, OverBudget):
        # What was checked before the failure still holds.
        warnings.warn(f"the search stopped early: {error!r}", RuntimeWarning, stacklevel=3, source=error)
    return None, interrupted


def _offer_start(model: Model, question: Question, ledger: Ledger, start: Sequence[int]) -> None:
    if question.task != "map" or len(start) != len(model.cardinalities):
        raise InputError("`start` is for task map, and needs a state for each variable")
    states = model.observed_states(dict(enumerate(start)))
    observed = model.observed_states(dict(question.evidence))
    ledger.offer_assignment(ledger.problem, np.where(observed >= 0, 0, states), "the given assignment")


def _allowed_states(model: Model, question: Question) -> np.ndarray:
    return states_allowed(model.layout, model.observed_states(dict(question.evidence)))


def _with_estimate(
    model: Model, question: Question, bounds: Marginals, estimate: Floats | None
) -> EstimatedMarginals:
    """The estimate, moved as little as it takes to lie inside the bounds and still sum to 1."""
    layout = model.layout
    lows, highs = flattened(bounds.lower), flattened(bounds.upper)
    inside = (lows + highs) / 2
    if estimate is not None:
        inside[_allowed_states(model, question)] = estimate
    inside = np.clip(inside, lows, highs)

    def totals(values: Floats) -> Floats:
        return np.add.reduceat(values, layout.state_offsets[:-1])[layout.state_variables]

    missing = 1 - totals(inside)
    room = np.where(missing > 0, highs - inside, inside - lows)
    inside = np.clip(inside + missing * room / np.maximum(totals(room), 1e-300), lows, highs)
    return EstimatedMarginals(bounds.lower, bounds.upper, layout.per_variable(inside))


def _zero_factor(model: Model, question: Question) -> str | None:
    """Names a factor that alone makes the model infeasible, if there is one."""
    layout = model.layout
    sources = restrict(layout, _allowed_states(model, question)).sources
    possible = np.zeros(layout.factor_count, bool)
    possible[layout.entry_factors[sources[model.log_entries[sources] > -np.inf]]] = True
    where = "wherever the evidence holds" if question.evidence else "everywhere"
    return None if possible.all() else f"factor {np.argmin(possible)} is zero {where}"


def _write_answer(path: PathLike, solution: Solution) -> None:
    """A UAI result file, which has room for one estimate and no interval."""
    if solution.task == "pr":
        ends = [end for end in (solution.lower, solution.upper) if math.isfinite(end)]
        write_result(path, "pr", log_z=sum(ends) / len(ends) if ends else -math.inf)
    elif solution.marginals:
        write_result(path, "mar", marginals=solution.marginals.estimate)
    elif solution.assignment is not None:
        write_result(path, solution.task, assignment=solution.assignment)
    else:
        warnings.warn(f"{path} was not written: there is no answer of positive weight", stacklevel=3)
