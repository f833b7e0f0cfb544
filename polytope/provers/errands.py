"""Parts that are done in one go, by this machine's threads or on a cluster: slices and components."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Bools
from messagepassing.threads import on_threads
from polytope.proof.derivation import Bound, Problem
from polytope.provers import tuning
from polytope.provers.crew import Crew, Hand, Job, Trunk, crew_for
from polytope.provers.ledger import Ledger
from polytope.provers.proof_trees import Trace
from polytope.provers.scheduler import Prover
from polytope.provers.searches import prover_for

BY_A_WORKER = "a worker's search"


class Errands:
    """An employer of numbered parts. Threads claim them from the front, and workers from the back.

    `job` makes the job for a part, whose `settle` must call `release`.
    """

    def __init__(self, count: int, job: Callable[[int], Job | None], budget: Budget) -> None:
        self._job, self._budget = job, budget
        self._waiting = deque(range(count))
        self._refused: set[int] = set()  # a worker made nothing of them, so they stay here
        self._away: set[int] = set()
        self._lock = threading.Lock()

    @property
    def is_finished(self) -> bool:
        return self._budget.spent

    @property
    def _any_left(self) -> bool:
        with self._lock:
            return bool(self._waiting or self._away)

    def job(self, would_wait: bool) -> Job | None:
        with self._lock:
            index = next((each for each in reversed(self._waiting) if each not in self._refused), None)
            if index is None or would_wait:
                return None
            self._waiting.remove(index)
            self._away.add(index)
        if not (job := self._job(index)):
            self.release(index, [])
        return job

    def release(self, index: int, bounds: list[Bound] | None) -> None:
        """A part without a bound waits again: for anyone if its worker was lost, and else for a thread."""
        with self._lock:
            self._away.remove(index)
            if not bounds:
                self._waiting.append(index)
            if bounds == []:
                self._refused.add(index)

    def claim(self, index: int) -> bool:
        """Keep a part for this machine, unless it is away."""
        with self._lock:
            if index in self._waiting:
                self._waiting.remove(index)
            return index not in self._away

    def give_back(self, index: int) -> None:
        """Let a part that was claimed wait again."""
        with self._lock:
            self._waiting.append(index)

    def work_through(self, task: Callable[[int, Budget], None], lanes: Budget, crew: Crew | None) -> None:
        """Do on these threads each part that no worker does."""

        def work(_: int, shared: Budget) -> None:
            while self._any_left:
                shared.require()
                with self._lock:
                    index = self._waiting.popleft() if self._waiting else None
                if index is not None:
                    task(index, shared)
                elif crew:
                    crew.help(wait=True)

        on_threads(work, range(lanes.threads), lanes)


def spread_components(pieces: Sequence[Ledger], provers: Sequence[Prover], task: str) -> list[Prover]:
    """Provers for the components that let a cluster's workers, if there are any, take some of them first."""
    crew = crew_for(pieces[0].problem)
    if crew is None:
        return list(provers)
    components = _Components(pieces, list(provers), task, crew)
    crew.employ(components.errands)
    return [_Component(components, index) for index in range(len(pieces))]


class _Components:
    """A worker runs the whole search on one for a while. A tree that it leaves open is then shared out."""

    def __init__(self, pieces: Sequence[Ledger], provers: list[Prover], task: str, crew: Crew) -> None:
        self.pieces, self.provers, self.crew, self._task = pieces, provers, crew, task
        self._tried: set[int] = set()
        self.errands = Errands(len(pieces), self._job, pieces[0].budget)

    def _job(self, index: int) -> Job | None:
        piece = self.pieces[index]
        if piece.answered or index in self._tried:
            return None
        share = tuning.JOB_SHARE * min(1, (self.crew.threads + 1) / len(self.pieces))
        longest = tuning.COMPONENT_JOB_SECONDS if self._task == "map" else tuning.SUM_JOB_SECONDS
        seconds = min(longest, share * piece.budget.seconds_left)
        trace = Trace(piece.cutoff) if self._task == "map" else None
        details = self._task, piece.gap, piece.wanted, seconds
        trunk = Trunk([piece.problem], _searcher)
        return Job(trunk, [piece.problem], details, seconds, trace, partial(self._settle, index, trace))

    def _settle(self, index: int, trace: Trace | None, bounds: list[Bound] | None) -> None:
        from polytope.provers.resuming import ThenAfresh, reopened

        piece = self.pieces[index]
        try:
            for bound in bounds or ():
                if bound.origin is not piece.problem.origin:
                    continue
                self._tried.add(index)
                piece.offer(bound, BY_A_WORKER)
                if trace and (rest := reopened(piece, bound, trace)):
                    self.provers[index] = ThenAfresh(piece, rest)
        finally:
            self.errands.release(index, bounds)


class _Component:
    """A component's prover, which waits while the component is away. It is `Divisible` if that prover is."""

    leads = False

    def __init__(self, components: _Components, index: int) -> None:
        self._components, self._index = components, index
        self._turns = 0

    @property
    def has_spare_work(self) -> bool:
        return getattr(self._components.provers[self._index], "has_spare_work", False)

    def __call__(self, turn: Budget) -> bool:
        components = self._components
        if not components.errands.claim(self._index):
            components.crew.help(wait=True)
            return True
        piece = components.pieces[self._index]
        is_unfinished = not piece.answered and components.provers[self._index](turn)
        self._turns += 1
        if is_unfinished and self._turns == 1 and not (turn.spent or piece.problem.maximised.any()):
            components.errands.give_back(self._index)  # a sum's first turn is only a rough bound
        return is_unfinished


def _searcher(_: Problem) -> Hand:
    return _search


def _search(
    ends: Sequence[Problem], task: str, gap: float | None, wanted: Bools, seconds: float
) -> list[Bound]:
    """On a worker."""
    [problem] = ends
    ledger = Ledger(problem.under(problem.budget.within(seconds)), gap, wants_marginals=task == "mar")
    ledger.wanted = wanted
    with suppress(OverBudget):
        prover_for(task)[0](ledger)
    return [ledger.best()]
