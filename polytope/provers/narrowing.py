"""Close an easy maximum, or shrink it, before the search is loaded: pass messages, and drop states."""

import math
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.coloured_trws import ColouredTrws
from polytope.proof.derivation import Bound, Interval, Problem
from polytope.proof.rules.maxima import SLACK_ERROR, factorwise
from polytope.proof.rules.narrowing import narrow
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import meet
from polytope.proof.verdict import tolerance
from polytope.provers import tuning
from polytope.provers.direct import direct_bound

NARROWING = "message passing and pruning"


class Narrowed(NamedTuple):
    bound: Bound | None  # on the posed problem
    rest: Problem | None = None  # derived from that one, and solving it closes the gap


class Trws(Protocol):
    """Message passing on `graph.arcs`, in NumPy or by kernels."""

    @property
    def messages(self) -> Floats: ...

    def sweep(self) -> None: ...

    def bounds(self) -> tuple[float, Floats]:
        """The dual value, and how far each state lowers it."""

    def decode(self, start: Ints, /) -> Ints:
        """An assignment. `start` holds each variable's state of least loss."""


def suits_narrowing(problem: Problem, patient: bool) -> bool:
    """The search does better on binary or larger factors, so those are tried only to save loading it."""
    layout, graph = problem.layout, problem.graph
    couplings, entries = layout.factor_count - layout.variable_count, layout.entry_count
    if not couplings or entries > tuning.MOST_NARROWING_ENTRIES:
        return False
    if entries * layout.variable_count > tuning.MOST_NARROWING_WORK:
        return False
    if graph.is_pairwise and not graph.is_binary:
        return True
    sparse = couplings <= tuning.PATIENT_NARROWING_DENSITY * layout.variable_count
    return patient and sparse and entries <= tuning.PATIENT_NARROWING_ENTRIES and bool(graph.unary.any())


def narrowed_maximum(problem: Problem, gap: float | None, patient: bool) -> Narrowed:
    """What TRW-S proves, and then the elimination of what it leaves."""
    seconds = min(tuning.NARROWING_SHARE * problem.budget.seconds_left, tuning.MOST_NARROWING_SECONDS)
    share = replace(problem.budget.within(seconds), shortage=threading.Event())
    try:
        share.require(tuning.NARROWING_BYTES_PER_ENTRY * problem.layout.entry_count)
        narrowing = _Narrowing(problem.under(share), gap, patient)
    except OverBudget:
        return Narrowed(None)
    with suppress(OverBudget):
        narrowing.run()
    if narrowing.score == -math.inf:
        return Narrowed(direct_bound(problem, False, gap, patient) if patient else None)
    rest, best = narrowing.problem.under(problem.budget), narrowing.best
    upper = factorwise(rest)
    if rest.layout.variable_count and (exact := direct_bound(rest, False, gap, patient)):
        upper = exact
        if exact.interval.assignment is not None:
            best = exact.interval.assignment
    lower = factorwise(fix(problem, rest.assignment_in(problem, best)))
    return Narrowed(meet(problem, lower, upper), rest)


class _Narrowing:
    """`problem` keeps the assignment `best`, and whatever might beat it by more than half the tolerance."""

    def __init__(self, problem: Problem, gap: float | None, patient: bool) -> None:
        self.problem, self._gap = problem, gap
        self.best: Ints = np.zeros(problem.layout.variable_count, np.int64)
        self.score = -math.inf
        self._begin = _trws_for(patient, problem.budget)
        self._trws = self._begin(problem.graph, None)

    def run(self) -> None:
        """Sweep until nothing is left, or until the later half of the sweeps has hardly closed the gap."""
        gaps = [math.inf]  # after each number of sweeps
        while self.problem.layout.variable_count:
            sweeps = 1 + len(gaps) // tuning.NARROWING_SWEEPS_PER_BATCH_SWEEP
            gap, losses = self._batch(sweeps)
            gaps += [gap] * sweeps
            half = len(gaps) // 2
            falling = gap < tuning.NARROWING_STALL**half * gaps[half]
            stalled = len(gaps) > tuning.LEAST_NARROWING_SWEEPS and not falling
            last = stalled or len(gaps) > tuning.MOST_NARROWING_SWEEPS
            kept = self._contenders(gap, losses)
            if self._pays(kept, last) and not self._narrow(kept):
                return
            if last:
                return

    def _batch(self, sweeps: int) -> tuple[float, Floats]:
        """Sweep and decode. Returns the gap, and how far each state lowers the dual."""
        for _ in range(sweeps):
            self.problem.budget.require()
            self._trws.sweep()
        upper, losses = self._trws.bounds()
        favourites = self.problem.layout.best_states(-losses)
        if self.score == -math.inf or not np.array_equal(favourites, self.best):
            found = self._trws.decode(favourites)
            if (score := self.problem.graph.score(found)) > self.score:
                self.best, self.score = found, score
        gap = upper - self.score if self.score > -math.inf else math.inf
        return gap, losses

    def _contenders(self, gap: float, losses: Floats) -> Bools:
        allowed = tolerance(self.score, self._gap) / 4 if gap < math.inf else 0.0
        kept = losses * (1 - 2 * SLACK_ERROR) <= gap - allowed
        kept[self.problem.layout.state_offsets[:-1] + self.best] = True
        return kept

    def _pays(self, kept: Bools, last: bool) -> bool:
        layout = self.problem.layout
        counts = np.add.reduceat(kept, layout.state_offsets[:-1], dtype=np.int64)
        if last or counts.max() == 1:
            return not kept.all()
        left = np.multiply.reduceat(counts[layout.scope_variables], layout.scope_offsets[:-1]).sum()
        saved = layout.entry_count - left
        return saved > max(tuning.NARROWING_SAVING * layout.entry_count, tuning.LEAST_NARROWING_SAVING)

    def _narrow(self, kept: Bools) -> bool:
        """False if the checker's rounding errors would leave a gap that no search of the rest could close."""
        graph, messages = self.problem.graph, self._trws.messages
        child = narrow(self.problem, messages, kept)
        ceiling = child.origin.lift(Interval(upper=-math.inf)).upper
        if ceiling > self.score + tolerance(self.score, self._gap) / 2:
            return False
        starts = self.problem.layout.state_offsets
        earlier = offsets_of(kept.astype(np.int64))  # how many states are kept before each
        stays = np.diff(earlier[starts]) > 1
        self.best = (earlier[starts[:-1] + self.best] - earlier[starts[:-1]])[stays]
        self.problem = child
        if child.layout.variable_count:
            self._trws = self._begin(child.graph, _carried(graph, messages, kept, stays))
        return True


def _trws_for(patient: bool, budget: Budget) -> Callable[[FactorGraph, Floats | None], Trws]:
    if patient or "messagepassing.maxproduct" not in sys.modules:
        return ColouredTrws
    from messagepassing.maxproduct.compiled_trws import CompiledTrws

    return partial(CompiledTrws, budget=budget)


def _carried(graph: FactorGraph, messages: Floats, kept: Bools, stays: Bools) -> Floats | None:
    """The messages on what `narrow` leaves. Only pairs keep their order: larger factors may merge."""
    if not graph.is_pairwise:
        return None
    variables = graph.arcs[1]
    arcs_stay = stays[variables].reshape(-1, 2).all(axis=1).repeat(2)
    states_stay = kept[graph.layout.entries_of(variables)]
    return messages[states_stay & arcs_stay.repeat(graph.layout.cardinalities[variables])]
