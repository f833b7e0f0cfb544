"""The k best assignments: a list of assignments with their values, and bounds on the k + 1 greatest values.

The two are proved apart. If j listed assignments are each worth more than the (j + 1)-th greatest value can
be, then they are the j best, and no other is worth more than that.
"""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.model import Model
from polytope.proof import verdict as verdicts  # which imports this package
from polytope.proof.derivation import Bound, Interval, Problem, require, rule
from polytope.proof.questions import Question, Ranked, Ranking, Status, Term, Verdict
from polytope.proof.rounding import sum_down, sum_up
from polytope.proof.rules.likelihoods import require_no_other_term
from polytope.proof.rules.search import Frontier, validated_elimination

MAX_COUNT = 10_000
BYTES_PER_STATE = 48  # of a listed assignment, in the arrays and in the verdict
# Each of these has a child in which every assignment of the parent, unless its lift accounts for it,
# has an image of its own that is worth at least as much.
KEEP_ASSIGNMENTS = {"shift", "add_factors", "propagate", "compact", "prune", "neglect"}


@dataclass(frozen=True, eq=False)
class Top(Term):
    """It defines the array `greatest`: the `count` + 1 greatest θ(x) in descending order, with repeats."""

    KEY: ClassVar[str] = "top"
    count: int

    def posed(self, model: Model, question: Question, problem: Problem) -> Problem:
        require(
            question.task == "map" and problem.maximised.all(), "a ranking needs every variable maximised"
        )
        require(1 <= self.count <= MAX_COUNT, "the count is out of range")
        require_no_other_term(question, self)
        return problem

    def concluded(self, model: Model, interval: Interval, gap: float | None, verdict: Verdict) -> Verdict:
        findings = interval.findings or {}
        listed = _listed(model, verdict, interval)
        _, greatest = findings.get("greatest", (None, np.full(self.count + 1, np.inf)))
        settled = [j for j in range(len(listed) + 1) if j == 0 or listed[j - 1].lower > greatest[j]]
        ranking = Ranking(self.count, listed, min(verdict.upper, float(greatest[settled].min())))
        if listed and listed[0].upper >= verdict.lower:  # of assignments that tie, give the first
            verdict = replace(verdict, lower=listed[0].lower, assignment=listed[0].assignment)
        status = verdicts.status_of(Interval(verdict.lower, verdict.upper), gap)
        if status is Status.SOLVED and not _is_complete(ranking, gap):
            status = Status.BOUNDED
        return replace(verdict, status=status, ranking=ranking)


def _listed(model: Model, verdict: Verdict, interval: Interval) -> tuple[Ranked, ...]:
    """The listed assignments in the model's terms, the best first."""
    if not interval.findings or "listed" not in interval.findings:
        return ()
    (rows, same_rows), (lows, highs) = interval.findings["listed"], interval.findings["listed_values"]
    require(np.array_equal(rows, same_rows), "two lists of assignments differ")
    observed = model.observed_states(dict(verdict.evidence))
    states = np.where(observed >= 0, observed, rows[:, : len(observed)]).tolist()
    order = np.argsort(-lows, kind="stable")
    return tuple(Ranked(tuple(states[k]), float(lows[k]), float(highs[k]), model) for k in order)


def _is_complete(ranking: Ranking, gap: float | None) -> bool:
    """Whether each value is known, and nothing unlisted beats the last, to within the gap."""
    if any(each.upper - each.lower > verdicts.tolerance(each.upper, gap) for each in ranking):
        return False
    if len(ranking) < ranking.asked:
        return ranking.rest_upper == -math.inf
    return ranking.rest_upper - ranking[-1].lower <= verdicts.tolerance(ranking[-1].lower, gap)


@rule
def list_assignments(problem: Problem, count: int, states: Ints) -> Bound:
    """The findings `listed` and `listed_values`: distinct assignments that are not zero, and θ of each."""
    layout = problem.layout
    require(1 <= count <= problem.term(Top).count, "the count is out of range")
    require(len(states) == count * layout.variable_count, "each assignment needs a state for each variable")
    problem.budget.require(BYTES_PER_STATE * len(states))
    rows = states.reshape(count, layout.variable_count)
    require(np.all((rows >= 0) & (rows < layout.cardinalities)), "a state is out of range")
    require(len({row.tobytes() for row in rows}) == count, "an assignment is listed twice")

    tables, lows, highs = problem.tables, np.empty(count), np.empty(count)
    for index, row in enumerate(rows):
        problem.budget.require()
        terms = tables.at(np.append(layout.selected_entries(row), -1))
        lows[index], highs[index] = sum_down(terms.lows()), sum_up(terms.highs())
    require(np.all(lows > -np.inf), "an assignment has weight zero")
    return problem.finding(listed=(rows, rows), listed_values=(lows, highs))


@dataclass(frozen=True, eq=False, kw_only=True)
class Enumerated(Bound):
    """A bound, and what the search came across. Nothing is claimed of that."""

    hints: Ints  # a row for each of the best finished nodes
    crowded: bool


@rule
def rank(
    problem: Problem, reduced: Problem, elimination: Bound, width: int, threshold: float | None = None
) -> Enumerated:
    """Bound `greatest` from above, by a search of a reduced problem in which no nodes merge.

    Every assignment is a finished node, or lies below a dropped one. So the j-th greatest value is at most
    that of the j-th best finished node, or that of the best dropped one.
    """
    count = problem.term(Top).count + 1
    _validate_reduction(problem, reduced)
    elimination = validated_elimination(reduced, elimination, width)
    frontier = _Unmerged(reduced, replace(elimination, inexact=list(range(len(elimination.buckets)))), width)

    best_dropped = frontier.search_maximised(-math.inf if threshold is None else threshold)
    best = np.argsort(-frontier.values, kind="stable")[:count]
    values = np.full(count, best_dropped)
    values[: len(best)] = np.maximum(frontier.values[best], best_dropped)

    uppers = _lifted(values, sum_up(frontier.errors), reduced, problem)
    interval = Interval(upper=float(uppers[0]), findings={"greatest": (np.full(count, -np.inf), uppers)})
    return Enumerated(problem.origin, interval, hints=frontier.assignments(best), crowded=frontier.crowded)


def _validate_reduction(problem: Problem, reduced: Problem) -> None:
    step = reduced.step
    while step is not problem.step:
        problem.budget.require()
        require(step and step.rule in KEEP_ASSIGNMENTS, "a step in between may lose or merge assignments")
        step = step and step.premises[0]


def _lifted(values: Floats, error: float, reduced: Problem, problem: Problem) -> Floats:
    """Each lift of KEEP_ASSIGNMENTS raises an upper end past all the assignments that its rule lost."""
    bounds = (Bound(reduced.origin, Interval(upper=sum_up([value, error]))) for value in values)
    return np.array([bound.about(problem.origin).upper for bound in bounds])


class _Unmerged(Frontier):
    """Each node stands for one partial assignment."""

    def _merge(self, step: int) -> Ints:
        return np.arange(len(self.values))

    def assignments(self, nodes: Ints) -> Ints:
        self.budget.require(self.size + 8 * len(nodes) * len(self.buckets))
        states = np.zeros((len(nodes), len(self.buckets)), np.int64)
        for bucket, sources in reversed(self.trail):
            nodes, states[:, bucket.variable] = np.divmod(sources[nodes], bucket.states)
        return states
