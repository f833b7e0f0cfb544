"""`solve_rows`: many rows of evidence against one model."""

import functools
import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import Budget, Evidence, FactorGraph, InputError, Model, OverBudget, Query
from messagepassing.errors import blaming
from messagepassing.formats import PathLike, as_model, listed_evidence
from messagepassing.threads import one_blas_thread
from polytope.proof.questions import Question
from polytope.proof.verdict import pose, require_gap
from polytope.provers.ledger import Ledger
from polytope.provers.partition.contraction import Planner, follow, restricted
from polytope.provers.partition.exact import EXACT
from polytope.provers.presolve import tidy
from polytope.provers.solution import Ending, Solution, solution_of
from polytope.provers.solving import DEFAULT_TIME_LIMIT, ask, prover_for, solve


def solve_rows(
    model: Model | PathLike,
    rows: Iterable[Evidence | PathLike] | ArrayLike,
    task: str = "pr",
    *,
    query: Query | PathLike | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    gap: float | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
) -> list[Solution]:
    """What `solve` gives for each row, within `time_limit` each. Exact sums share one plan.

    A row is evidence as `solve` takes it, or a state for each variable with −1 where it is not observed.
    """
    model = as_model(model)
    require_gap(gap)
    fresh_budget = functools.partial(Budget.of, time_limit, memory, threads)
    fresh_budget()  # refuses bad limits, even if there are no rows
    solve_alone = functools.partial(solve, model, task, gap=gap, memory=memory, threads=threads)
    questions = _questions(model, rows, ask(model, task, None, query))
    distinct = dict.fromkeys(questions)
    planner = None
    if questions and questions[0].task in ("pr", "mar"):
        prover_for(questions[0].task)
        planner = _shared_plan(model, list(distinct), fresh_budget())

    def answer(question: Question) -> Solution:
        started, budget = time.perf_counter(), fresh_budget()
        with suppress(OverBudget):
            if planner and planner.tree:
                root = pose(model, question, budget.within(time_limit / 2))
                ledger = Ledger(root, gap, wants_marginals=planner.marginals)
                problem = tidy(root)
                tree = restricted(planner.tree, problem, root)
                ledger.offer(follow(tree, problem, planner.marginals), EXACT)
                stop = Ending.ANSWERED if ledger.answered else Ending.EXHAUSTED
                return solution_of(model, question, ledger, started, stop)
        seconds = max(budget.seconds_left, time_limit / 2)
        return solve_alone(evidence=dict(question.evidence), query=question.query, time_limit=seconds)

    with one_blas_thread:
        answers = {question: answer(question) for question in distinct}
    return [answers[question] for question in questions]


def _questions(model: Model, rows: object, blank: Question) -> list[Question]:
    if isinstance(rows, str | dict) or not isinstance(rows, Iterable):
        raise InputError("rows must be a list of rows of evidence, or an array with a row for each")
    questions = []
    for number, row in enumerate(rows):
        with blaming(f"row {number}"):
            evidence = _observed(model, row) if isinstance(row, list | tuple | np.ndarray) else row
            questions.append(ask(model, blank.task, evidence, blank.query))
    return questions


def _observed(model: Model, states: list | tuple | np.ndarray) -> Evidence:
    count = len(model.cardinalities)
    if len(states) != count:
        raise InputError(f"it has {len(states)} states, but the model has {count} variables")
    return listed_evidence(None if state == -1 else state for state in states)


def _shared_plan(model: Model, questions: list[Question], budget: Budget) -> Planner:
    """A plan for the model less the variables that every row observes. Each row needs only a part of it."""
    first = dict(questions[0].evidence)
    always = set(first).intersection(*(dict(question.evidence) for question in questions))
    graph = FactorGraph.of(model, {variable: first[variable] for variable in always})[0]
    planner = Planner(graph, questions[0].task == "mar", uses=len(questions))
    planner.search(budget)
    return planner
