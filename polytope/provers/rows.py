"""`solve_rows`: many rows of evidence against one model."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, Model, OverBudget
from messagepassing.arrays import Bools, Ints, offsets_of, ranges
from messagepassing.cases import Cases, as_cases
from messagepassing.display import states_text, vectors_text
from messagepassing.formats import Index, PathLike, as_evidence, as_model, require_distinct, require_writable
from messagepassing.likelihoods import Likelihoods, as_likelihood, likelihood_of
from messagepassing.threads import one_blas_thread
from polytope.proof.questions import Question
from polytope.proof.rules.elimination import RowBounds
from polytope.proof.verdict import pose, require_gap, tolerance
from polytope.provers import tuning
from polytope.provers.asking import Scopes, ask
from polytope.provers.prepared import is_plannable, padded, query_of
from polytope.provers.row_solutions import Answers, RowSolutions
from polytope.provers.shared_plan import SharedPlan
from polytope.provers.solution import Solution
from polytope.provers.solving import DEFAULT_TIME_LIMIT, solve


def solve_rows(
    model: Model | PathLike,
    rows: Any,
    task: str = "pr",
    *,
    query: Scopes | PathLike | None = None,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    top: int | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    gap: float | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    output: PathLike | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> RowSolutions:
    """What `solve` gives for each row, within `time_limit` each. Narrow models take the rows together.

    `rows` is a DataFrame or a CSV file's path, whose cells are labels. Or it lists rows, each of which is
    evidence as `solve` takes it, or a state for each variable with −1 where it is not observed.
    `evidence` and `likelihood` hold in every row. `output` names a CSV file for the answers, and `progress`
    hears how many of the distinct rows are done. Ctrl-C leaves the rest open.
    """
    started = time.perf_counter()
    require_distinct([model, rows, query, evidence], [output])
    if output:
        require_writable(output)
    model = as_model(model)
    require_gap(gap)
    Budget.of(time_limit, memory, threads)  # refuses bad limits, even if there are no rows
    likelihood = as_likelihood(model, likelihood)  # a copy, since a row may be solved after this call
    question = ask(model, task, None, query, likelihood=likelihood)
    observed = as_evidence(model, evidence)
    cases = as_cases(model, rows, observed)
    options: dict[str, Any] = {"likelihood": likelihood}
    if top is not None:
        options["top"] = top
    solver = _RowSolver(model, question, cases, options, time_limit, gap, memory, threads)
    with suppress(KeyboardInterrupt):
        for done in solver.run():
            if progress:
                progress(done, len(solver.distinct))
    seconds = time.perf_counter() - started
    shared = {
        "evidence": states_text(model, list(observed.items())),
        "likelihood": vectors_text(model, likelihood_of(model) or likelihood),
    }
    solutions = RowSolutions(cases, solver.numbers, solver.answers, solver.solution, seconds, shared)
    if output:
        solutions.write(output)
    return solutions


class _RowSolver:
    """It answers each distinct row once: in a block with others if there is a plan, and otherwise alone."""

    def __init__(
        self,
        model: Model,
        question: Question,
        cases: Cases,
        options: dict[str, Any],
        time_limit: float,
        gap: float | None,
        memory: int | str | None,
        threads: int | None,
    ) -> None:
        self.model, self.question, self.variables = model, question, cases.variables
        self.time_limit, self.gap = time_limit, gap
        self.budget = partial(Budget.of, memory=memory, threads=threads)
        self.search = partial(
            solve,
            model,
            question.task,
            query=query_of(question),
            gap=gap,
            memory=memory,
            threads=threads,
            **options,
        )
        self.shares_a_plan = is_plannable(model) and "top" not in options
        self.distinct, self.numbers = _distinct_rows(cases)
        self.answers = Answers(model, question, len(self.distinct))
        self.plan: SharedPlan | None = None
        self._solved_alone: dict[int, Solution] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A plan cannot be pickled, and a solution can do without one."""
        return vars(self) | {"plan": None}

    def run(self) -> Iterator[int]:
        """Fill the answers in, and yield the number that are done."""
        if len(self.distinct) and self.shares_a_plan:
            with suppress(OverBudget):
                self.plan = self._planned()
                yield from self._in_blocks(self.plan)
        waiting = np.flatnonzero(self.answers.statuses == "open").tolist()
        for done, number in enumerate(waiting, len(self.distinct) - len(waiting) + 1):
            self._solved_alone[number] = solution = self.solution(number)
            self.answers.record(number, solution)
            if solution.interrupted:
                return
            yield done

    def solution(self, number: int) -> Solution:
        """One distinct row's solution, with an ordinary certificate."""
        if number in self._solved_alone:
            return self._solved_alone[number]
        pairs = zip(self.variables.tolist(), self.distinct[number].tolist(), strict=True)
        evidence = {Index(variable): Index(state) for variable, state in sorted(pairs) if state >= 0}
        question = replace(self.question, evidence=tuple(evidence.items()))
        budget = self.budget(self.time_limit)
        share = budget.fraction(tuning.DIRECT_SHARE)
        if self.plan and (solution := self.plan.solution(self.model, question, self.gap, share)):
            return solution
        seconds = max(budget.seconds_left, self.time_limit * (1 - tuning.DIRECT_SHARE))
        return self.search(evidence=evidence, time_limit=seconds)

    def _planned(self) -> SharedPlan:
        budget, count = self.budget(self.time_limit), len(self.distinct)
        posed = pose(self.model, self.question, budget)
        fixed = np.zeros(posed.layout.variable_count, bool)
        fixed[self.variables] = (self.distinct >= 0).all(axis=0)
        plan = SharedPlan(posed, fixed, self.question.task == "mar", budget)
        work = plan.elimination.entries * count if plan.elimination else math.inf
        if self.question.task in ("pr", "mar") and work > tuning.ROWS_WORTH_ANNEALING:
            plan.search_tree(count, min(count, tuning.LEAST_BLOCK_ROWS), budget)
            if plan.tree and self.answers.is_chosen and plan.tree.seconds > tuning.CHOSEN_ROW_SECONDS:
                plan.tree = None
        return plan

    def _in_blocks(self, plan: SharedPlan) -> Iterator[int]:
        """Raises OverBudget if a block is too slow or too large, which leaves the rest to be solved alone."""
        wanted, places = self._wanted(plan)
        if self.question.task in ("pr", "mar") and (contraction := plan.contraction(len(self.distinct))):
            steps, entries = contraction
            bounds, size = partial(plan.checker.contract, steps), self._block_rows(entries)
        elif plan.elimination:
            bounds, size = partial(plan.checker.eliminate, plan.elimination), plan.elimination.block
        else:
            return
        done = 0
        blocks = np.array_split(np.arange(len(self.distinct)), math.ceil(len(self.distinct) / size))
        with one_blas_thread:
            for numbers in blocks:
                observed = np.full((len(self.model.cardinalities), len(numbers)), -1)
                observed[self.variables] = self.distinct[numbers].T
                observed = padded(observed, len(plan.checker.fixed))
                budget = self.budget(self.time_limit * len(numbers) * tuning.DIRECT_SHARE)
                found = bounds(plan.posed.tables, observed, wanted, budget)
                if found.marginals:
                    lows, highs = found.marginals
                    found = found._replace(marginals=(lows[places], highs[places]))
                closed = _closed(found, self.gap)
                self.answers.record_block(numbers, found, closed)
                done += int(closed.sum())
                yield done

    def _block_rows(self, entries: float) -> int:
        """As many as stay near the cache, but enough to share the steps' cost if memory allows."""
        rows = max(tuning.BLOCK_ENTRIES / entries, tuning.LEAST_BLOCK_ROWS)
        room = min(self.budget().memory / tuning.BLOCK_ENTRY_BYTES, tuning.MOST_BLOCK_ENTRIES) / entries
        if room < 1:
            raise OverBudget("one row fills a block")
        return int(min(rows, room))

    def _wanted(self, plan: SharedPlan) -> tuple[Bools | None, Ints | None]:
        """The posed variables whose marginals are wanted, and each answer's place among their states."""
        if not plan.marginals:
            return None, None
        counts, scopes = plan.posed.layout.cardinalities, self.answers.scopes
        indicators = iter(range(len(counts) - sum(len(scope) > 1 for scope in scopes), len(counts)))
        variables = np.array(
            [scope[0] if len(scope) == 1 else next(indicators) for scope in scopes], np.int64
        )
        wanted = np.isin(np.arange(len(counts)), variables)
        return wanted, ranges(offsets_of(counts * wanted)[variables], counts[variables])


def _distinct_rows(cases: Cases) -> tuple[np.ndarray, Ints]:
    """The distinct rows of states, in order of appearance, and each case's number among them, or −1."""
    is_good = np.ones(len(cases.states), bool)
    is_good[list(cases.faults)] = False
    states = np.ascontiguousarray(cases.states[is_good])
    seen: dict[bytes, int] = {}
    numbers = np.full(len(is_good), -1)
    numbers[is_good] = [seen.setdefault(row.tobytes(), len(seen)) for row in states]
    return states[np.unique(numbers[is_good], return_index=True)[1]], numbers


def _closed(found: RowBounds, gap: float | None) -> Bools:
    possible = found.upper > -np.inf
    widths = np.subtract(found.upper, found.lower, out=np.zeros(len(possible)), where=possible)
    closed = widths <= tolerance(found.upper, gap)  # type: ignore[arg-type]
    if found.marginals:
        lows, highs = found.marginals
        closed &= (highs - lows <= tolerance(0.0, gap)).all(axis=0)
    return closed | ~possible
