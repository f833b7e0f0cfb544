"""`crosscheck`: run every pair that applies to a model."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from messagepassing.budget import Budget, OverBudget
from messagepassing.consistency import Consistency
from messagepassing.display import Displayed
from messagepassing.errors import InputError
from messagepassing.formats import PathLike, as_evidence, as_model, as_query
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings
from messagepassing.model import Evidence, Model, Query
from messagepassing.penalties import without_penalties
from messagepassing.threads import one_blas_thread
from polytope.crosschecks import maxima, mixed, sampling, sums
from polytope.crosschecks.case import Case, Pair
from polytope.crosschecks.outcomes import Broken, Skip

PAIRS: dict[str, Pair] = {**maxima.PAIRS, **sums.PAIRS, **mixed.PAIRS, **sampling.PAIRS}
DEFAULT_TIME_LIMIT = 15.0
SHARES = 8  # a pair may take this many equal shares of the time left, since most need far less than one


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool  # False only if an identity is broken
    difference: float  # between values it is relative
    finding: bool  # the routes differ, as the theory allows
    note: str


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str


@dataclass(frozen=True)
class Crosscheck(Displayed):
    passed: bool
    checks: tuple[Check, ...]
    skipped: tuple[Skipped, ...]
    seconds: float


def crosscheck(
    model: Model | PathLike,
    *,
    evidence: Evidence | PathLike | None = None,
    query: Query | PathLike | None = None,
    only: Iterable[str] | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    seed: int = 0,
) -> Crosscheck:
    """Hold each method against an independent route. `only` picks pairs by words in their names."""
    model, names = as_model(model), _chosen(only)
    started, budget = time.perf_counter(), Budget.of(time_limit, memory, threads=1)
    maximised = None if query is None else model.queried(as_query(model, query))
    seed = Settings(seed=seed).seed
    graph = _possible(without_penalties(FactorGraph.of(model, as_evidence(model, evidence))[0], budget))
    if graph is None:
        return Crosscheck(
            True,
            (),
            tuple(Skipped(name, "no assignment has positive weight") for name in names),
            time.perf_counter() - started,
        )
    case, checks, skipped = Case(graph, maximised, seed), [], []
    with one_blas_thread:
        for place, name in enumerate(names):
            left = len(names) - place
            case.budget = budget.within(budget.seconds_left * SHARES / (left + SHARES - 1))
            try:
                budget.require()
                outcome = PAIRS[name](case)
                checks.append(Check(name, outcome.passed, outcome.difference, outcome.finding, outcome.note))
            except Broken as reason:
                checks.append(Check(name, False, math.inf, False, str(reason)))
            except (Skip, OverBudget, InputError) as reason:
                skipped.append(Skipped(name, str(reason)))
    passed = all(check.passed for check in checks)
    return Crosscheck(passed, tuple(checks), tuple(skipped), time.perf_counter() - started)


def _chosen(only: Iterable[str] | None) -> list[str]:
    words = [only] if isinstance(only, str) else list(only or [""])
    for word in words:
        if not any(word in name for name in PAIRS):
            raise InputError(f"no pair has {word!r} in its name; they are: {', '.join(PAIRS)}")
    return [name for name in PAIRS if any(word in name for word in words)]


def _possible(graph: FactorGraph) -> FactorGraph | None:
    """The graph without the states that its zeros rule out, or None if they rule out everything."""
    layout = graph.layout
    kept = Consistency.of(graph).support(graph.theta > -np.inf)[: layout.state_count]
    if graph.constant == -np.inf or not np.logical_or.reduceat(kept, layout.state_offsets[:-1]).all():
        return None
    return graph if kept.all() else graph.restricted(kept)[0]
