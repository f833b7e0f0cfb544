"""`solve`: run the prover for a task within its limits, and return what the checker proved."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Evidence, InputError, Model, OverBudget
from messagepassing.budget import clock
from messagepassing.formats import PathLike, as_model
from messagepassing.formats.files import require_distinct, require_writable
from messagepassing.likelihoods import Likelihoods
from messagepassing.threads import finishes, in_background, one_blas_thread
from polytope.proof.certificate import Certificate
from polytope.proof.checking import posed_for_replay
from polytope.proof.derivation import Bound, Interval, Problem
from polytope.proof.questions import Question, Status, Verdict
from polytope.proof.verdict import conclude, pose, require_gap
from polytope.provers import tuning
from polytope.provers.asking import Scopes, ask
from polytope.provers.direct import DIRECT, direct_bound, is_closed
from polytope.provers.field_ledger import FieldLedger, posed_as_field
from polytope.provers.ledger import Ledger
from polytope.provers.narrowing import NARROWING, narrowed_maximum, suits_narrowing
from polytope.provers.saving import saved_as_it_goes
from polytope.provers.searches import Search, is_compiled, prover_for
from polytope.provers.solution import Ending, Progress, Solution, solution_of
from polytope.provers.solution_files import write_files
from polytope.provers.structured import offer_assignment_of_model, search_for
from polytope.provers.unary import Potentials, unary_terms

BY_FINDINGS = ("top", "factor_marginals")  # the terms that only findings can answer; each has its own search
DEFAULT_TIME_LIMIT = 60.0


def solve(
    model: Model | PathLike,
    task: str = "map",
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    unary: Potentials | None = None,
    query: Scopes | PathLike | None = None,
    top: int | None = None,
    factor_marginals: bool = False,
    time_limit: float = DEFAULT_TIME_LIMIT,
    gap: float | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    certificate: PathLike | None = None,
    output: PathLike | None = None,
    resume: Certificate | PathLike | None = None,
    scheduler: str | None = None,
    trust_workers: bool = False,
    start: Sequence[int] | None = None,
    until: Callable[[Verdict], bool] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """Answer `map`, `pr`, `mar` or `mmap` with an interval that the checker proved.

    `likelihood` is soft evidence: a weight for each state of some variables. For `mar`, `query` lists the
    marginals that are wanted, with a tuple for a joint one.
    `factor_marginals` asks for each table's as well. For `map`, `top` asks for so many best assignments.
    `unary` adds a vector of log-potentials to each variable.
    The search ends when the gap closes, at the time limit, on Ctrl-C, or once `until` accepts what is
    proved so far. `start` is a known assignment for `map` to begin from.
    `certificate` and `output` name files for the proof and for a UAI result. A long search saves its proof
    as it goes, and `resume` carries on from one.
    The workers of a Dask `scheduler` share the search, and their steps are replayed here. Replaying an exact
    sum is doing it again, so they share one only with `trust_workers`, which takes their word for it.
    """
    require_distinct([model, evidence, query], [certificate, output])
    require_distinct([resume], [output])
    for path in filter(None, (certificate, output)):
        require_writable(path)
    if output and query is not None and task.lower() == "mar":
        raise InputError("a UAI result lists every variable's marginal, so `output` takes no query")
    if trust_workers and scheduler is None:
        raise InputError("there are no workers to trust without a scheduler")
    require_gap(gap)
    model = as_model(model)
    started = time.perf_counter()
    question = ask(
        model, task, evidence, query, likelihood=likelihood, top=top, factor_marginals=factor_marginals
    )
    question = question.with_terms(*unary_terms(model, unary))
    budget = Budget.of(time_limit, memory, threads).fraction(1 - tuning.FINISHING_SHARE)
    began = clock()
    route = _route(model, question, budget, gap)
    search = None
    if not (route.known and is_closed(route.known.interval, gap)):
        search, budget, warming = _loaded(route.search, budget, time_limit)
        began += warming
        if route.rest:
            from polytope.provers.map import prove_maximum

            search = partial(prove_maximum, rest=route.rest.under(budget))
    history: list[Progress] = []
    heard: list[Ending | Exception] = []  # why a callback ended the search

    def record(ledger: Ledger, label: str) -> None:
        history.append(Progress(clock() - began, ledger.lower, ledger.upper, label))
        try:
            if progress and not heard:
                progress(history[-1])
            if until and not heard and until(conclude(model, question, ledger.interval, gap)):
                heard.append(Ending.UNTIL)
        except KeyboardInterrupt:
            heard.append(Ending.INTERRUPTED)
        except Exception as error:  # it must not lose what has been proved
            heard.append(error)
        if ledger.answered or heard:
            budget.stop()

    def is_solved(interval: Interval) -> bool:
        return conclude(model, question, interval, gap).status is Status.SOLVED

    kind = FieldLedger if route.search == "field" else Ledger
    judge = is_solved if route.search in BY_FINDINGS else None
    ledger = kind(
        route.problem.under(budget), gap, record, wants_marginals=question.task == "mar", judge=judge
    )
    if start is not None:
        _offer_start(model, question, ledger, start)
    if route.known:
        ledger.offer(route.known, NARROWING if route.rest else DIRECT)
    with _crew(scheduler, model, question, route, trust_workers) as crew:
        if resume is not None:
            search = _resumed(resume, model, question, ledger, route, search)
        with saved_as_it_goes(certificate if search else None, model, question, ledger):
            stop, fault = _supervise(search, ledger) if search else (Ending.ANSWERED, None)
    match heard:
        case [Exception() as error, *_]:
            stop, fault = Ending.ERROR, error
        case [Ending() as ending, *_] if stop not in (Ending.ANSWERED, Ending.ERROR):
            stop = ending
    solution = solution_of(model, question, ledger, started, stop, fault, tuple(history))
    if crew and crew.took_a_word:
        solution = replace(solution, rests_on_workers=True)
    write_files(solution, certificate, output)
    if fault:
        warnings.warn(f"the search stopped early: {fault!r}", RuntimeWarning, stacklevel=2, source=fault)
    return solution


class _Route(NamedTuple):
    problem: Problem
    search: str  # a key of searches.SEARCHES
    known: Bound | None = None  # proved without kernels; if it is closed, no search is needed
    rest: Problem | None = None  # of a maximum that has been narrowed, what is left to search


def _route(model: Model, question: Question, budget: Budget, gap: float | None) -> _Route:
    """Pose the question, and choose how to answer it."""
    if field := posed_as_field(model, question, budget):
        return _Route(field, "field")
    problem = pose(model, question, budget)
    for term in question.terms:
        if term.KEY in BY_FINDINGS:
            return _Route(problem, term.KEY)
    search = search_for(model, question)
    patient = "messagepassing.kernels" not in sys.modules or not is_compiled(search)  # a search starts slowly
    narrows = search == "map" and suits_narrowing(problem, patient)
    known = direct_bound(problem, question.task == "mar", gap, patient and not narrows)
    if narrows and not known:
        return _Route(problem, search, *narrowed_maximum(problem, gap, patient))
    return _Route(problem, search, known)


def _loaded(name: str, budget: Budget, time_limit: float) -> tuple[Search, Budget, float]:
    """The search, its budget, and the seconds of `clock` that went into warming it up.

    Loading and compiling count against a time limit that can spare them. Otherwise it starts after them.
    """
    started = time.monotonic()
    left = budget.seconds_left
    search, warming = prover_for(name)
    budget = replace(budget, deadline=budget.deadline + warming)
    seconds = time.monotonic() - started
    if seconds < tuning.COMPILING_SHARE * time_limit:
        budget = budget.within(left - seconds)
    return search, budget, warming


def _crew(
    address: str | None, model: Model, question: Question, route: _Route, is_trusted: bool
) -> AbstractContextManager:
    if address is None:
        return nullcontext()
    from polytope.provers.crew import Crew

    posing = partial(posed_for_replay, model, question, route.search == "field")
    return Crew(address, route.problem, posing, route.search, is_trusted)


def _resumed(
    source: Certificate | PathLike,
    model: Model,
    question: Question,
    ledger: Ledger,
    route: _Route,
    search: Search | None,
) -> Search | None:
    """The search that takes up what a certificate left open, and then goes on as usual."""
    from polytope.provers.resuming import resume

    reopened = resume(source, model, question, ledger, reopen=route.search in ("map", "pr", "mar"))
    if not (reopened and search):
        return search

    def carry_on(ledger: Ledger) -> None:
        with suppress(OverBudget):
            reopened(ledger.budget)
        if not (ledger.answered or ledger.budget.spent):
            search(ledger)

    return carry_on


def _supervise(search: Search, ledger: Ledger) -> tuple[Ending, BaseException | None]:
    """Search on another thread, so that this one answers Ctrl-C whatever that one is in.

    Returns why the search stopped, and the fault if it crashed. What it offered before that still holds.
    """
    budget = ledger.budget
    allowed = budget.seconds_left
    searching: Future | None = None
    interrupted = False
    with one_blas_thread:  # the provers use the cores, and idle BLAS threads would spin on them
        try:
            if not (budget.spent or ledger.answered):
                searching = in_background(lambda: search(ledger))
                finishes(searching, lambda: budget.spent)
        except KeyboardInterrupt:
            interrupted = True
        unused = budget.deadline - clock()
        budget.stop()
        ledger.offer_guess()
        fault = searching.exception() if searching else None  # it waits, so no thread outlives the call
    if fault and not isinstance(fault, OverBudget):
        return Ending.ERROR, fault
    if interrupted:
        return Ending.INTERRUPTED, None
    if ledger.answered:
        return Ending.ANSWERED, None
    if unused <= tuning.UNUSABLE_SHARE * allowed < math.inf:
        return Ending.TIME_LIMIT, None
    return Ending.MEMORY_LIMIT if budget.shortage.is_set() else Ending.EXHAUSTED, None


def _offer_start(model: Model, question: Question, ledger: Ledger, start: Sequence[int]) -> None:
    if question.task != "map" or len(start) != len(model.cardinalities):
        raise InputError("`start` is for task map, and needs a state for each variable")
    states = model.observed_states(dict(enumerate(start)))
    observed = model.observed_states(dict(question.evidence))
    offer_assignment_of_model(
        model, ledger, np.where(observed >= 0, observed, states), "the given assignment"
    )
