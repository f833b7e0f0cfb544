"""`prepare`: plan once, for loops that change the evidence or the unary potentials."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from messagepassing import Budget, Evidence, Model, OverBudget
from messagepassing.arrays import Ints
from messagepassing.formats import Index, PathLike, as_model
from messagepassing.likelihoods import Likelihoods, prior_of
from messagepassing.objectives import cutoff_of
from messagepassing.restriction import states_allowed
from polytope.proof.certificate import Certificate
from polytope.proof.derivation import Interval
from polytope.proof.questions import Question, Status
from polytope.proof.rules.likelihoods import stated
from polytope.proof.rules.queries import MarginalQuery
from polytope.proof.verdict import conclude, pose, require_gap
from polytope.provers import tuning
from polytope.provers.asking import Scopes, ask
from polytope.provers.direct import DIRECT
from polytope.provers.shared_plan import SharedPlan
from polytope.provers.solution import Ending, Solution, with_estimates
from polytope.provers.solving import DEFAULT_TIME_LIMIT, solve
from polytope.provers.unary import Potentials, unary_terms

ANY_GAP = 1e300  # the answer was judged already, and only its certificate is wanted


def prepare(model: Model | PathLike) -> "Prepared":
    """The model, ready to be solved many times."""
    return Prepared(as_model(model))


class PreparedSolution(Solution):
    """It is given a function in place of its certificate, and calls that when the certificate is read."""

    @property
    def certificate(self) -> Certificate:
        if callable(maker := vars(self)["certificate"]):
            vars(self)["certificate"] = maker()
        return vars(self)["certificate"]

    @certificate.setter
    def certificate(self, maker: Certificate | Callable[[], Certificate]) -> None:
        vars(self)["certificate"] = maker

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"certificate": self.certificate}


class Prepared:
    """It keeps a plan for each task and query. A plan cuts out what every call so far observed."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._plans: dict[object, SharedPlan] = {}

    def __repr__(self) -> str:
        return f"<Prepared {self.model!r}>"

    def solve(
        self,
        task: str = "map",
        *,
        evidence: Evidence | PathLike | None = None,
        unary: Potentials | None = None,
        likelihood: Likelihoods | None = None,
        query: Scopes | PathLike | None = None,
        time_limit: float = DEFAULT_TIME_LIMIT,
        gap: float | None = None,
        memory: int | str | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> Solution:
        """What `polytope.solve` gives. `unary` adds a vector of log-potentials to each variable.

        A question that the plan cannot close, or that has further options, is left to `solve`.
        """
        started = time.perf_counter()
        require_gap(gap)
        budget = Budget.of(time_limit, memory, threads)
        question = ask(self.model, task, evidence, query, likelihood=likelihood)
        model, question = stated(self.model, question.with_terms(*unary_terms(self.model, unary)))
        if not options and is_plannable(model):
            observed = model.observed_states(dict(question.evidence))
            with suppress(OverBudget):
                share = budget.fraction(tuning.DIRECT_SHARE)
                plan = self._plan(question, observed, share)
                solution = _by_elimination(model, question, observed, plan, gap, share, started)
                if solution := solution or plan.solution(model, question, gap, share):
                    return solution
        seconds = max(budget.seconds_left, time_limit * (1 - tuning.DIRECT_SHARE))
        asked = {"evidence": dict(question.evidence), "unary": unary, "likelihood": likelihood}
        limits = {"time_limit": seconds, "gap": gap, "memory": memory, "threads": threads}
        return solve(self.model, task, query=query_of(question), **asked, **limits, **options)  # type: ignore[arg-type]

    def _plan(self, question: Question, observed: Ints, budget: Budget) -> SharedPlan:
        chosen = tuple(term for term in question.terms if isinstance(term, MarginalQuery))
        scopes = tuple(tuple(scope) for term in chosen for scope in term.scopes)
        key = question.task, question.query, scopes
        plan = self._plans.get(key)
        if plan and (observed[plan.checker.fixed[: len(observed)]] >= 0).all():
            return plan
        posed = pose(prior_of(self.model), replace(question, evidence=(), terms=chosen), budget)
        posed = posed.under(Budget(memory=budget.memory))  # it outlives this call's time limit
        fixed = padded(observed, posed.layout.variable_count) >= 0
        if plan:
            fixed &= plan.checker.fixed
        plan = SharedPlan(posed, fixed, question.task == "mar", budget)
        # Chosen marginals may need only a part of a wide network, which the search finds.
        if plan.elimination is None and question.task in ("pr", "mar") and not chosen:
            plan.search_tree(tuning.PREPARED_USES, 1, budget)
        self._plans[key] = plan
        if len(self._plans) > tuning.KEPT_PLANS:
            del self._plans[next(iter(self._plans))]
        return plan


def is_plannable(model: Model) -> bool:
    """On a larger model a plan saves little, and `solve` may have a way that writes no table out."""
    if cutoff_of(model):  # only `conclude` applies it, and blocks of rows do without that
        return False
    has_few_entries = bool(model.structured) or model.layout.entry_count <= tuning.PATIENT_ENTRIES
    return has_few_entries and len(model.cardinalities) <= tuning.PLANNED_VARIABLES


def padded(observed: Ints, count: int) -> Ints:
    """Observed states for the model's variables, followed by −1 for those that posing adds."""
    return np.concatenate([observed, np.full((count - len(observed), *observed.shape[1:]), -1)])


def query_of(question: Question) -> Scopes | None:
    """The `query` that asks this question again."""
    for term in question.terms:
        if isinstance(term, MarginalQuery):
            return [tuple(map(Index, scope)) for scope in term.scopes]
    return question.query


def _by_elimination(
    model: Model,
    question: Question,
    observed: Ints,
    plan: SharedPlan,
    gap: float | None,
    budget: Budget,
    started: float,
) -> Solution | None:
    """The answer from the plan's own tables, without posing the evidence. None unless that solves it."""
    if plan.elimination is None:
        return None
    problem, blank = plan.posed, Question("pr")
    for term in question.terms:
        if not isinstance(term, MarginalQuery):
            problem = term.posed(model, blank, problem)
    states = padded(observed, problem.layout.variable_count)
    wanted = np.ones(len(states), bool) if plan.marginals else None
    found = plan.checker.eliminate(plan.elimination, problem.tables, states[:, None], wanted, budget)
    interval = Interval(found.lower.item(), found.upper.item())
    if found.witness is not None:
        interval = interval._replace(assignment=found.witness[:, 0])
    if found.marginals:
        allowed = states_allowed(problem.layout, states)
        lows, highs = found.marginals
        interval = interval._replace(marginals=(lows[allowed, 0], highs[allowed, 0]))
    verdict = conclude(model, question, interval, gap)
    if verdict.status is not Status.SOLVED:
        return None
    return PreparedSolution(
        **with_estimates(verdict, None),
        estimate=(verdict.lower + verdict.upper) / 2 if question.task in ("pr", "mar") else None,
        certificate=partial(_certificate, plan, model, question, budget.memory),  # type: ignore[arg-type]
        lower_from=DIRECT,
        upper_from=DIRECT,
        stop=Ending.ANSWERED,
        short_of_memory=False,
        error=None,
        interrupted=False,
        history=(),
        seconds=time.perf_counter() - started,
    )


def _certificate(plan: SharedPlan, model: Model, question: Question, memory: int) -> Certificate:
    solution = plan.solution(model, question, ANY_GAP, Budget(memory=memory))
    assert solution is not None
    return solution.certificate
