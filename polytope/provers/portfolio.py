"""Share time and threads among provers, in favour of those that have been closing the gap."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from enum import Enum, auto

from messagepassing.budget import Budget, OverBudget, clock
from polytope.provers.ledger import Ledger

FIRST_TURN = 0.1  # seconds; each later turn is as long as all the part's earlier ones together
HEAD_START = 0.15  # seconds charged to every part, so that those with small claims start late
LAST_TURN = 0.6  # the share of the remaining time that one turn may take, so that its result gets checked
PAR = 0.04  # a part's claim is multiplied by the share of the gap that its last turn closed, over this
LEAST_REWARD, MOST_REWARD = 0.15, 6.0
MEMORY_SHARE = 0.6  # for the parts at work; those that wait keep their tables in the rest


class Outcome(Enum):
    """What came of a part's turn."""

    IMPROVED = auto()  # it improved the ledger
    STALLED = auto()  # it did not, but may later
    FINISHED = auto()  # it never will again

    @staticmethod
    def of(improved: bool, finished: bool = False) -> "Outcome":
        return Outcome.FINISHED if finished else Outcome.IMPROVED if improved else Outcome.STALLED


Part = Callable[[Budget], Outcome]  # works for about the budget's time
Claims = list[tuple[Part, float]]  # each part with its claim on the time


def overtime(ledger: Ledger, turn: Budget, seconds: float | None = None) -> Budget:
    """The turn with a later deadline, for work that is useless if it is cut short."""
    left = ledger.budget.seconds_left
    return replace(turn, deadline=clock() + (LAST_TURN * left if seconds is None else min(seconds, left)))


@dataclass(eq=False)
class _Account:
    part: Part
    claim: float
    seconds: float = 0.0
    reward: float = 1.0

    def time_per_claim(self) -> float:
        return (self.seconds + HEAD_START) / (self.claim * self.reward)


class Portfolio:
    """A part made of rivals. Each turn goes to the one furthest behind its claim."""

    def __init__(self, ledger: Ledger, parts: Claims) -> None:
        self._ledger, self._lock = ledger, threading.Lock()
        self._idle = [_Account(part, claim) for part, claim in parts]

    def __call__(self, budget: Budget) -> Outcome:
        threads = max(1, min(budget.threads, len(self._idle)))
        share = budget.within(memory=int(MEMORY_SHARE * budget.memory) // threads, threads=1)
        with ThreadPoolExecutor(threads) as pool:
            turns = [pool.submit(self._work, share) for _ in range(threads)]
        improved = [turn.result() for turn in turns]
        return Outcome.of(any(improved), finished=not self._idle or self._ledger.closed)

    def _work(self, budget: Budget) -> bool:
        improved = False
        while not (self._ledger.closed or budget.spent):
            with self._lock:
                if not self._idle:
                    return improved
                account = min(self._idle, key=_Account.time_per_claim)
                self._idle.remove(account)
            outcome = self._take_turn(account, budget)
            improved |= outcome is Outcome.IMPROVED
            if outcome is not Outcome.FINISHED:
                with self._lock:
                    self._idle.append(account)
        budget.stop()
        return improved

    def _take_turn(self, account: _Account, budget: Budget) -> Outcome:
        ledger, started = self._ledger, clock()
        gap = ledger.upper - ledger.lower
        turn = budget.within(max(FIRST_TURN, min(account.seconds, LAST_TURN * budget.seconds_left)))
        try:
            outcome = account.part(turn)
        except OverBudget:
            outcome = Outcome.of(False, finished=not turn.spent)  # with time left, it was memory that ran out
        closed = 1 - (ledger.upper - ledger.lower) / gap if 0 < gap < math.inf else 0.0
        earned = (outcome is Outcome.IMPROVED) * closed / PAR
        patience = min(account.reward / 2, 1.0)
        account.reward = min(max(earned, patience, LEAST_REWARD), MOST_REWARD)
        account.seconds += max(clock() - started, FIRST_TURN / 10)
        return outcome


class InOrder:
    """A part made of parts that must all finish. Each in turn gets every thread and its share of the time."""

    def __init__(self, ledger: Ledger, parts: Claims) -> None:
        self._ledger, self._open = ledger, parts

    def __call__(self, budget: Budget) -> Outcome:
        before = self._ledger.interval
        while self._open and not (self._ledger.closed or budget.spent):
            waiting, self._open = self._open, []
            for place, (part, claim) in enumerate(waiting):
                share = claim / sum(later for _, later in waiting[place:])
                if self._ledger.closed or part(budget.fraction(share)) is not Outcome.FINISHED:
                    self._open.append((part, claim))
        return Outcome.of(self._ledger.interval is not before, finished=not self._open or self._ledger.closed)
