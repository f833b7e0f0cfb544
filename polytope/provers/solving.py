"""`solve`: run the prover for a task within its limits, and return what the checker proved."""

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Evidence, InputError, Model
from messagepassing.budget import clock
from messagepassing.formats import PathLike, as_model
from messagepassing.formats.files import require_distinct, require_writable
from messagepassing.likelihoods import Likelihoods
from polytope.proof.certificate import Certificate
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
from polytope.provers.supervising import Callbacks, supervise
from polytope.provers.unary import Potentials, unary_terms

BY_FINDINGS = ("top", "factor_marginals")  # the terms that only findings can answer; each has its own search
WITH_OPEN_PARTS = ("map", "pr", "mar")  # the searches whose leaves or slices can be resumed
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
    earlier = None
    if resume is not None:
        from polytope.provers.resuming import Resumption

        earlier = Resumption(resume, model, question, route.ledger_type(route.problem))

    def verdict_on(interval: Interval) -> Verdict:
        return conclude(model, question, interval, gap)

    def is_solved(interval: Interval) -> bool:
        return verdict_on(interval).status is Status.SOLVED

    with _crew(scheduler, model, question, route, trust_workers) as crew:
        search, budget, warming = _loaded(route, gap, budget, time_limit)
        callbacks = Callbacks(began + warming, budget, progress, until, verdict_on)
        judge = is_solved if route.search in BY_FINDINGS else None
        ledger = route.ledger_type(
            route.problem.under(budget), gap, callbacks, wants_marginals=question.task == "mar", judge=judge
        )
        if start is not None:
            _offer_start(model, question, ledger, start)
        if route.known:
            ledger.offer(route.known, NARROWING if route.rest else DIRECT)
        if earlier:
            search = earlier.take_up(ledger, search, reopen=route.search in WITH_OPEN_PARTS)
        with saved_as_it_goes(certificate if search else None, model, question, ledger):
            stop, fault = supervise(search, ledger) if search else (Ending.ANSWERED, None)
    stop, fault = callbacks.outcome(stop, fault)
    solution = solution_of(model, question, ledger, started, stop, fault, tuple(callbacks.history))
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

    @property
    def ledger_type(self) -> type[Ledger]:
        return FieldLedger if self.search == "field" else Ledger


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


def _loaded(
    route: _Route, gap: float | None, budget: Budget, time_limit: float
) -> tuple[Search | None, Budget, float]:
    """The search if one is needed, its budget, and the seconds of `clock` that went into warming it up.

    Loading and compiling count against a time limit that can spare them. Otherwise it starts after them.
    """
    if route.known and is_closed(route.known.interval, gap):
        return None, budget, 0.0
    started = time.monotonic()
    left = budget.seconds_left
    search, warming = prover_for(route.search)
    budget = replace(budget, deadline=budget.deadline + warming)
    seconds = time.monotonic() - started
    if seconds < tuning.COMPILING_SHARE * time_limit:
        budget = budget.within(left - seconds)
    if route.rest:
        search = partial(search, rest=route.rest.under(budget))
    return search, budget, warming


def _crew(
    address: str | None, model: Model, question: Question, route: _Route, is_trusted: bool
) -> AbstractContextManager:
    if address is None:
        return nullcontext()
    from polytope.provers.crew import Crew

    return Crew(address, model, question, route.problem, route.search, is_trusted)


def _offer_start(model: Model, question: Question, ledger: Ledger, start: Sequence[int]) -> None:
    if question.task != "map" or len(start) != len(model.cardinalities):
        raise InputError("`start` is for task map, and needs a state for each variable")
    states = model.observed_states(dict(enumerate(start)))
    observed = model.observed_states(dict(question.evidence))
    offer_assignment_of_model(
        model, ledger, np.where(observed >= 0, observed, states), "the given assignment"
    )
