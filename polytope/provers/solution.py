"""What `solve` returns: the checker's verdict on a ledger, with estimates inside its intervals."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from messagepassing import Beliefs, Model
from messagepassing.arrays import Floats, flattened
from messagepassing.display import Row, time_row
from messagepassing.fields.field import is_large_field
from messagepassing.restriction import restrict, states_allowed
from polytope.output.wording import rounded
from polytope.proof.certificate import Certificate
from polytope.proof.checking import certify
from polytope.proof.questions import Marginals, Question, Status, Verdict
from polytope.proof.verdict import conclude
from polytope.provers.estimates import estimated_factors, estimated_queries, fitted
from polytope.provers.factor_marginals import FactorMarginals, factor_marginals_of
from polytope.provers.ledger import Ledger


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
class Solution(Verdict):
    """The checker's verdict, how it was reached, and its proof."""

    marginals: EstimatedMarginals | None
    estimate: float | None  # of ln Z, inside the interval; only for `pr` and `mar`
    seconds: float
    lower_from: str
    upper_from: str
    stop: Ending
    short_of_memory: bool  # whether the question is open, and some method did not fit in memory
    error: str | None  # the fault that ended the search, if one did; the bounds still hold
    interrupted: bool
    history: tuple[Progress, ...] = field(repr=False, metadata={"json": False})
    certificate: Certificate = field(repr=False, metadata={"json": False})
    rests_on_workers: bool = field(default=False, kw_only=True)  # trusted ones did some of the checking

    @property
    def estimate_error(self) -> float:
        """How far `estimate` can be from ln Z."""
        if self.estimate is None:
            return math.inf
        return math.nextafter(max(self.estimate - self.lower, self.upper - self.estimate), math.inf)

    @cached_property
    def factor_marginals(self) -> FactorMarginals | None:
        """For `pr` and `mar`. Unless `solve` was asked for them, they are proved when they are first read."""
        return factor_marginals_of(self)

    def lines(self, *details: Row) -> Iterator[str]:
        return super().lines(*self._sources(), time_row(self.seconds), *details)

    def _sources(self) -> Iterator[Row]:
        """What proved the bounds. For an open question, also the best guess and why the search stopped."""
        if self.rests_on_workers:
            yield "rests on", "the workers' arithmetic; `check` verifies the certificate without them"
        if self.status == "infeasible":
            yield "proved by", self.upper_from
            return
        yield "lower from", self.lower_from or "nothing yet"
        yield "upper from", self.upper_from
        if self.status == "bounded":
            if self.estimate is not None:
                yield "estimate", f"{self.estimate:.6g}, off by {rounded(self.estimate_error, +1, 3)} at most"
            reason = f"{self.stop}: {self.error}" if self.error else str(self.stop)
            yield "stopped", f"{reason}; some methods need more --memory" if self.short_of_memory else reason


def solution_of(
    model: Model,
    question: Question,
    ledger: Ledger,
    started: float,
    stop: Ending,
    fault: BaseException | None = None,
    history: tuple[Progress, ...] = (),
) -> Solution:
    """What a ledger on the posed problem holds."""
    best = ledger.best()
    verdict = conclude(model, question, best.interval, ledger.gap)
    zero_factor = _zero_factor(model, question) if verdict.status is Status.INFEASIBLE else None
    return Solution(
        **with_estimates(verdict, ledger.estimate),
        estimate=_estimated_log_z(verdict, ledger) if question.task in ("pr", "mar") else None,
        certificate=certify(model, verdict, best),
        lower_from=ledger.lower_label,
        upper_from=zero_factor or ledger.upper_label,
        stop=stop,
        short_of_memory=verdict.status is Status.BOUNDED and ledger.budget.shortage.is_set(),
        error=repr(fault) if fault else None,
        interrupted=stop is Ending.INTERRUPTED,
        history=history,
        seconds=time.perf_counter() - started,
    )


def with_estimates(verdict: Verdict, beliefs: Beliefs | None) -> dict[str, Any]:
    """The verdict's fields, with an estimate inside each marginal's interval."""
    proved: dict[str, Any] = vars(verdict).copy()
    if verdict.marginals:
        proved["marginals"] = _estimated_marginals(verdict, verdict.marginals, beliefs)
    if verdict.queried:
        proved["queried"] = estimated_queries(verdict, proved["marginals"].estimate, beliefs)
    if verdict.factor_bounds:
        proved["factor_bounds"] = estimated_factors(verdict, beliefs)
    return proved


def _estimated_log_z(verdict: Verdict, ledger: Ledger) -> float | None:
    """The prover's estimate, moved into the interval. Without one, the weight that has been found so far."""
    estimate = verdict.lower
    if ledger.closed:
        estimate = (verdict.lower + verdict.upper) / 2
    elif ledger.estimate and ledger.estimate.log_z is not None:
        estimate = min(max(ledger.estimate.log_z, verdict.lower), verdict.upper)
    return estimate if math.isfinite(estimate) else None


def _estimated_marginals(verdict: Verdict, bounds: Marginals, beliefs: Beliefs | None) -> EstimatedMarginals:
    """The beliefs, moved as little as it takes to lie inside the bounds and still sum to 1."""
    layout = verdict.model.layout
    lows, highs = flattened(bounds.lower), flattened(bounds.upper)
    inside = (lows + highs) / 2
    if beliefs and beliefs.marginals is not None:
        allowed = states_allowed(layout, verdict.model.observed_states(dict(verdict.evidence)))
        inside[allowed] = beliefs.marginals[: allowed.sum()]
    inside = fitted(inside, lows, highs, layout.state_offsets)
    return EstimatedMarginals(bounds.lower, bounds.upper, layout.per_variable(inside))


def _zero_factor(model: Model, question: Question) -> str | None:
    """Names a factor that alone makes the model infeasible, if there is one."""
    if model.structured or is_large_field(model):
        return None
    layout = model.layout
    allowed = states_allowed(layout, model.observed_states(dict(question.evidence)))
    sources = restrict(layout, allowed).sources
    possible = np.zeros(layout.factor_count, bool)
    possible[layout.entry_factors[sources[model.log_entries[sources] > -np.inf]]] = True
    where = "everywhere" if allowed.all() else "wherever the evidence holds"
    return None if possible.all() else f"factor {np.argmin(possible)} is zero {where}"
