"""The problem that a question poses, and what a bound on it amounts to."""

import math
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, frozen
from messagepassing.budget import Budget
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.model import Model
from messagepassing.restriction import Restriction, restrict, states_allowed
from messagepassing.structured import StructuredModel
from polytope.proof.derivation import Interval, Origin, Problem, Step
from polytope.proof.objectives import keeps_weights, require_terms_fit_cutoff, source_value, under_cutoff
from polytope.proof.questions import Marginals, Question, Status, Verdict
from polytope.proof.rounding import Balls, logs_of
from polytope.proof.rules.likelihoods import stated
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.structured import decomposed_entries


def pose(model: Model, question: Question, budget: Budget) -> Problem:
    """The problem that every proof starts from: the model in normal form, with the evidence applied.

    The helper variables of structured factors follow the model's own, and `conclude` leaves them out.
    """
    model, question = stated(model, question)
    require_terms_fit_cutoff(model, [term.KEY for term in question.terms])
    observed = model.observed_states(dict(question.evidence))
    maximised = _maximised(model, question)
    restriction: Restriction
    if isinstance(model, StructuredModel):
        decomposition = model.decomposition(summing=question.task != "map", budget=budget)
        restriction, entries = decomposition.restricted(observed), decomposed_entries(decomposition)
        maximised = decomposition.maximised(maximised)
    else:
        budget.require_tables(model.layout.entry_count)
        restriction = restrict(model.layout, states_allowed(model.layout, observed))
        entries = Balls.exact(model.entries) if model.is_log else logs_of(model.entries)
    entries = Balls.joined(entries, Balls.exact(np.zeros(1)))
    tables = restricted_tables(entries, restriction)
    graph = FactorGraph(restriction.new, tables.middle[:-1], float(tables.middle[-1]))
    problem = Problem(graph, frozen(tables.radius), frozen(maximised), budget, Origin(), terms=question.terms)
    for term in question.terms:
        problem = term.posed(model, question, problem)
    return replace(problem, step=Step("model", (), {}))


def require_gap(gap: float | None) -> None:
    if gap is not None and not 0 <= gap < math.inf:
        raise InputError(f"the gap must be finite and 0 or more, not {gap}")


def tolerance(upper: float, gap: float | None) -> float:
    """The width up to which an interval counts as solved."""
    return 1e-6 + 1e-9 * abs(upper) if gap is None else gap


def status_of(interval: Interval, gap: float | None) -> Status:
    """The status of the interval on the value alone, whatever is known of the marginals."""
    if interval.upper == -math.inf:
        return Status.INFEASIBLE
    closed = interval.upper < math.inf and interval.upper - interval.lower <= tolerance(interval.upper, gap)
    return Status.SOLVED if closed else Status.BOUNDED


def conclude(model: Model, question: Question, interval: Interval, gap: float | None = None) -> Verdict:
    """An interval on the posed problem, in the model's terms. A maximum's lower bound needs a witness.

    The status covers all that was asked: `mar` is solved only if no marginal is wider than the gap.
    """
    model, question = stated(model, question)
    observed = model.observed_states(dict(question.evidence))
    maximised = _maximised(model, question)
    require_terms_fit_cutoff(model, [term.KEY for term in question.terms])
    interval = under_cutoff(model, ~maximised & (observed < 0), interval)
    if maximised.any() and interval.assignment is None:
        interval = Interval(upper=interval.upper, findings=interval.findings)
    status = status_of(interval, gap)

    assignment = None
    if question.task in ("map", "mmap") and interval.lower > -math.inf:
        witness = 0 if interval.assignment is None else interval.assignment[: len(observed)]
        states = np.where(observed >= 0, observed, witness)
        assignment = tuple(np.where(maximised, states, None).tolist())  # type: ignore[call-overload]

    marginals, width = None, 0.0
    if question.task == "mar" and status is not Status.INFEASIBLE:
        lows, highs = _marginals_of_model(model, observed, interval)
        marginals = Marginals(model.layout.per_variable(lows), model.layout.per_variable(highs))
        width = (highs - lows).max(initial=0)

    asked = question.task, question.evidence, question.query
    verdict = Verdict(
        *asked,
        status,
        interval.lower,
        interval.upper,
        assignment,
        marginals,
        terms=question.terms,
        model=model,
    )
    for term in question.terms:
        verdict = term.concluded(model, interval, gap, verdict)
    if keeps_weights(question.task, [term.KEY for term in question.terms]):
        verdict = replace(verdict, objective=source_value(model, verdict.task, verdict.lower, verdict.upper))
    if verdict.queried:
        width = max((marginal.upper - marginal.lower).max() for marginal in verdict.queried)
    width = max([width, *((table.upper - table.lower).max() for table in verdict.factor_bounds or ())])
    return replace(verdict, status=Status.BOUNDED) if width > tolerance(0.0, gap) else verdict


def _maximised(model: Model, question: Question) -> Bools:
    return model.queried(question.query or ()) | (question.task == "map")


def _marginals_of_model(model: Model, observed: Ints, interval: Interval) -> tuple[Floats, Floats]:
    """(lows, highs) for the model's states, of which the posed problem has those that the evidence allows."""
    allowed = states_allowed(model.layout, observed)
    lows, highs = np.zeros(len(allowed)), allowed.astype(float)
    if interval.marginals:
        lows[allowed], highs[allowed] = np.clip(interval.marginals, 0, 1)[:, : allowed.sum()]
    certain = allowed & ((observed >= 0) | (model.cardinalities == 1))[model.layout.state_variables]
    lows[certain] = highs[certain] = 1
    return frozen(lows), frozen(highs)
