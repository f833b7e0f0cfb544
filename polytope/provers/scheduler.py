"""The one scheduler: it shares time, memory and threads among provers that report to a ledger."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from messagepassing import Budget, OverBudget
from messagepassing.budget import clock
from messagepassing.threads import on_threads
from polytope.provers import tuning
from polytope.provers.ledger import Ledger


class Prover(Protocol):
    """Offers bounds to its ledger for about one turn, and returns whether another turn could help.

    It keeps its own state between turns, and shares only problems, which are immutable, and the ledger.
    So any thread may give it its next turn. It may raise OverBudget, and what it has offered still counts.
    """

    def __call__(self, turn: Budget, /) -> bool: ...


Weighted = tuple[Prover, float]  # a prover, and its weight when the time is shared out


class Policy(Enum):
    """How long a turn is, and who takes it."""

    RIVALS = auto()  # side by side in turns that double in length, with more for those that close the gap
    SIDE_BY_SIDE = auto()  # side by side, each for its whole share of the time
    IN_ORDER = auto()  # one at a time with every thread, each for its whole share of the time


@dataclass(eq=False)
class _Account:
    prover: Prover
    weight: float
    turns: int = 0
    seconds: float = 0.0
    reward: float = 1.0

    @property
    def time_per_weight(self) -> float:
        return (self.seconds + tuning.HEAD_START_SECONDS) / (self.weight * self.reward)

    def record(self, seconds: float, gap_closed: float) -> None:
        """Charge a turn. The reward follows the share of the gap that it closed, and otherwise halves."""
        self.turns += 1
        self.seconds += max(seconds, tuning.FIRST_TURN_SECONDS / 10)
        earned = gap_closed / tuning.PAR_PROGRESS
        remembered = min(self.reward / 2, 1.0)
        self.reward = min(max(earned, remembered, tuning.LEAST_REWARD), tuning.MOST_REWARD)


class Scheduler:
    """Gives turns until the question is answered or every prover has finished. It is a prover itself."""

    def __init__(self, ledger: Ledger, provers: Iterable[Weighted], policy: Policy = Policy.RIVALS) -> None:
        self._ledger = ledger
        self._policy = policy
        self._waiting = [_Account(prover, weight) for prover, weight in provers]
        self._lock = threading.Lock()

    def __call__(self, budget: Budget) -> bool:
        lanes = 1 if self._policy is Policy.IN_ORDER else max(1, min(budget.threads, len(self._waiting)))
        memory = budget.memory * (tuning.WORKING_MEMORY_SHARE if self._policy is Policy.RIVALS else 1)

        def work(_: int, shared: Budget) -> None:
            lane = shared.within(memory=int(memory) // lanes, threads=budget.threads // lanes)
            while not (self._ledger.answered or lane.spent) and (started := self._start_turn(lane, lanes)):
                self._take_turn(*started)
            if self._ledger.answered:
                shared.stop()

        on_threads(work, range(lanes), budget.within(threads=lanes))
        return bool(self._waiting) and not self._ledger.answered

    def _start_turn(self, lane: Budget, lanes: int) -> tuple[_Account, Budget] | None:
        """The prover whose turn it is, with that turn's budget."""
        with self._lock:
            if not self._waiting:
                return None
            if self._policy is Policy.RIVALS:
                account = min(self._waiting, key=lambda account: account.time_per_weight)
                doubled = min(account.seconds, tuning.LONGEST_TURN_SHARE * lane.seconds_left)
                turn = lane.within(max(tuning.FIRST_TURN_SECONDS, doubled))
            elif self._policy is Policy.IN_ORDER and lane.seconds_left == math.inf and len(self._waiting) > 1:
                account = self._waiting[0]  # a share of no limit would never end
                turn = lane.within(max(tuning.UNLIMITED_TURN_SECONDS, 2 * account.seconds))
            else:
                account = self._waiting[0]
                this_round = sum(other.weight for other in self._waiting if other.turns <= account.turns)
                turn = lane.fraction(min(1.0, lanes * account.weight / this_round))
            self._waiting.remove(account)
            return account, turn

    def _take_turn(self, account: _Account, turn: Budget) -> None:
        ledger = self._ledger
        started, gap, improvements = clock(), ledger.width, ledger.improvements_on_this_thread
        try:
            unfinished = account.prover(turn)
        except OverBudget:
            unfinished = turn.spent  # with time left, it was memory that ran out, and it would again
        contributed = ledger.improvements_on_this_thread > improvements
        gap_closed = 1 - ledger.width / gap if contributed and 0 < gap < math.inf else 0.0
        account.record(clock() - started, gap_closed)
        if unfinished:
            with self._lock:
                self._waiting.append(account)


def overtime(ledger: Ledger, turn: Budget, seconds: float | None = None) -> Budget:
    """The turn with a later deadline, for work that is useless if it is cut short."""
    left = ledger.budget.seconds_left
    allowed = tuning.LONGEST_TURN_SHARE * left if seconds is None else min(seconds, left)
    return replace(turn, deadline=clock() + allowed)
