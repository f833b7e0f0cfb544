"""`crosscheck`: run every pair that applies to a model."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from messagepassing import Budget, Evidence, FactorGraph, InputError, Model, OverBudget, Query, Settings
from messagepassing.arrays import Bools, Floats
from messagepassing.consistency import Consistency
from messagepassing.display import Displayed, question_rows, table
from messagepassing.formats import PathLike, as_evidence, as_query
from messagepassing.likelihoods import Likelihoods, likelihood_of, weighted
from messagepassing.objectives import require_no_cutoff
from messagepassing.penalties import without_penalties
from messagepassing.structured import StructuredModel, needs_sums
from messagepassing.threads import one_blas_thread
from polytope.crosschecks import hierarchy_pairs, map_pairs, partition_pairs, sampler_pairs
from polytope.crosschecks.case import INFEASIBLE, Case
from polytope.crosschecks.checks import Broken, Check, Skip, Unconverged
from polytope.crosschecks.reuse import require_same_question, reused
from polytope.programs.room import term_count
from polytope.proof.questions import OPTIONAL
from polytope.provers.relaxations.pacing import require_time_for
from polytope.provers.relaxing import Relaxation
from polytope.provers.solution import Solution

PAIRS = map_pairs.PAIRS | partition_pairs.PAIRS | hierarchy_pairs.PAIRS | sampler_pairs.PAIRS
DEFAULT_TIME_LIMIT = 15.0
SUPPORT_BYTES_PER_TERM = 40  # in spreading zeros
PAIR_PASSES = 60  # over the model, in setting up a method and reading its result
SHARES = 8  # a pair may take this many equal shares of the time left, since most need far less than one


@dataclass(frozen=True)
class SkippedPair:
    name: str
    reason: str


@dataclass(frozen=True)
class Crosscheck(Displayed):
    verdict: str  # "passed", "failed", or "undecided" if no pair had two answers to compare
    passed: bool
    evidence: tuple[tuple[int, int], ...]  # (variable, state)
    query: tuple[int, ...] | None
    checks: tuple[Check, ...]
    skipped: tuple[SkippedPair, ...]
    seconds: float
    model: Model = field(kw_only=True, repr=False, metadata={"json": False})
    likelihood: dict[int, Floats] | None = field(default=None, kw_only=True, metadata=OPTIONAL)

    def lines(self) -> Iterator[str]:
        kinds = [_kind(check) for check in self.checks]
        yield (
            f"{self.verdict}: {kinds.count('BROKEN')} broken, {kinds.count('agrees')} in agreement, "
            f"{kinds.count('finding')} with a finding, {len(self.skipped)} skipped ({self.seconds:.1f} s)"
        )
        yield from table(question_rows(self.model, self.evidence, self.query))
        rows = [(check.name, _kind(check), _difference(check), check.note) for check in self.checks]
        yield from table(rows + [(skip.name, "skipped", "", skip.reason) for skip in self.skipped])


def _difference(check: Check) -> str:
    return "" if check.finding and math.isnan(check.difference) else f"{check.difference:.1e}"


def _kind(check: Check) -> str:
    if not check.passed:
        return "BROKEN"
    return "finding" if check.finding else "agrees"


def crosscheck(
    model: Model | PathLike,
    *,
    evidence: Evidence | PathLike | None = None,
    likelihood: Likelihoods | None = None,
    query: Query | PathLike | None = None,
    only: Iterable[str] | None = None,
    time_limit: float = DEFAULT_TIME_LIMIT,
    memory: int | str | None = None,
    seed: int = 0,
    reuse: Sequence[Solution | Relaxation] = (),
) -> Crosscheck:
    """Hold each method against an independent route. `only` picks pairs by words in their names.

    `reuse` holds results of `solve` and `relax` on this model and evidence, which are then not found again.
    """
    model = weighted(model, likelihood)
    require_no_cutoff(model, "a cross-check")
    names = _chosen(only)
    started = time.perf_counter()
    budget = Budget.of(time_limit, memory, threads=1)
    observed = as_evidence(model, evidence)
    queried = None if query is None else as_query(model, query)
    maximised = None if queried is None else model.queried(queried)
    settings = Settings(seed=seed, maximised=maximised)
    require_same_question(reuse, model, observed)
    case = None
    summing = needs_sums(model, observed, budget)
    graph, way_back = FactorGraph.of(model, observed, summing=summing, budget=budget)
    if isinstance(model, StructuredModel):
        reuse = ()  # results say nothing of the helper variables
        maximised = None if maximised is None else model.decomposition(summing).maximised(maximised)
    try:
        graph, kept = _possible(without_penalties(graph, budget), budget)
    except (Skip, OverBudget) as obstacle:
        why_no_case = str(obstacle)
    else:
        states = np.zeros(way_back.old.state_count, bool)
        states[way_back.states] = kept
        case = Case(graph, maximised, settings.seed, reused=reused(reuse, graph, states))
    checks, skipped = [], []
    verdict = "undecided"
    with one_blas_thread:
        for place, name in enumerate(names):
            try:
                if case is None:
                    raise Skip(why_no_case)
                if summing and name in map_pairs.PAIRS | hierarchy_pairs.OF_MAP:
                    raise Skip("a large noisy-OR cannot be maximised over")
                budget.require()
                require_time_for(PAIR_PASSES, graph.layout, budget)
                case.begin_pair(budget.fraction(SHARES / (len(names) - place + SHARES - 1)))
                checks.append(replace(PAIRS[name](case), name=name))
                verdict = "passed"
            except Unconverged as unconverged:
                checks.append(replace(unconverged.args[0], name=name))
            except Broken as fault:
                checks.append(Check(False, fault.difference, False, fault.note, name=name))
            except (Skip, OverBudget, InputError) as reason:
                skipped.append(SkippedPair(name, str(reason)))
    if not all(check.passed for check in checks):
        verdict = "failed"
    seconds = time.perf_counter() - started
    question = tuple(observed.items()), queried
    return Crosscheck(
        verdict,
        verdict == "passed",
        *question,
        tuple(checks),
        tuple(skipped),
        seconds,
        model=model,
        likelihood=likelihood_of(model),
    )


def _chosen(only: Iterable[str] | None) -> list[str]:
    words = [only] if isinstance(only, str) else list(only or [""])
    for word in words:
        if not any(word in name for name in PAIRS):
            raise InputError(f"no pair has {word!r} in its name; they are: {', '.join(PAIRS)}")
    return [name for name in PAIRS if any(word in name for word in words)]


def _possible(graph: FactorGraph, budget: Budget) -> tuple[FactorGraph, Bools]:
    """The graph over the states that its zeros leave, and which those are. It skips if they leave nothing."""
    layout = graph.layout
    if graph.has_zeros:
        budget.require_memory(SUPPORT_BYTES_PER_TERM * term_count(layout, graph.arcs[0]))
    kept = Consistency.of(graph).support(graph.theta > -np.inf)[: layout.state_count]
    if graph.constant == -np.inf or not np.logical_or.reduceat(kept, layout.state_offsets[:-1]).all():
        raise Skip(INFEASIBLE)
    if not kept.all():
        graph, _ = graph.restricted(kept)
    return graph, kept
