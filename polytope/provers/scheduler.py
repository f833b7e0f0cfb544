"""The one scheduler: it shares time, memory and threads among provers that report to a ledger."""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol, cast

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Ints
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


class Divisible(Prover, Protocol):
    """A prover that several threads may be in at once. One that finds nothing to do returns early."""

    @property
    def has_spare_work(self) -> bool:
        """Whether one more thread would find work."""

    @property
    def leads(self) -> bool:
        """Whether it is the one that is making progress, so that it deserves more than one thread."""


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
    lanes: int = 0  # that are taking a turn of it now

    @property
    def has_spare_work(self) -> bool:
        return getattr(self.prover, "has_spare_work", False)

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
    """Gives turns until the question is answered or every prover has finished. It is `Divisible` itself.

    Each thread is a lane. A prover has one lane at a time, unless it is `Divisible` and has work for more.
    """

    leads = False  # it gets a further lane only where nothing else waits for one

    def __init__(self, ledger: Ledger, provers: Iterable[Weighted], policy: Policy = Policy.RIVALS) -> None:
        self._ledger = ledger
        self._policy = policy
        self._accounts = [_Account(prover, weight) for prover, weight in provers]  # of the unfinished
        self._changed = threading.Condition()

    def __call__(self, budget: Budget) -> bool:
        sharers = 1 if self._policy is Policy.IN_ORDER else max(1, min(budget.threads, len(self._accounts)))
        divisible = any(hasattr(account.prover, "has_spare_work") for account in self._accounts)
        lanes = budget.threads if divisible and self._policy is not Policy.IN_ORDER else sharers
        memory = budget.memory * (tuning.WORKING_MEMORY_SHARE if self._policy is Policy.RIVALS else 1)

        def work(_: int, shared: Budget) -> None:
            lane = shared.within(memory=int(memory) // sharers, threads=budget.threads // lanes)
            while started := self._start_turn(lane, sharers, wait=divisible and lanes > 1):
                self._take_turn(*started)
            if self._ledger.answered:
                shared.stop()

        on_threads(work, range(lanes), budget.within(threads=lanes))
        return bool(self._accounts) and not self._ledger.answered

    @property
    def has_spare_work(self) -> bool:
        with self._changed:
            return bool(self._candidates())

    def _candidates(self) -> list[_Account]:
        """Those that wait, and any at work that could use this lane: if it leads, or if none waits."""
        waiting = [account for account in self._accounts if not account.lanes]
        if self._policy is Policy.IN_ORDER:
            return waiting if len(waiting) == len(self._accounts) else []
        spare = [account for account in self._accounts if account.lanes and account.has_spare_work]
        if not waiting:
            return spare
        return waiting + [account for account in spare if cast(Divisible, account.prover).leads]

    def _start_turn(self, lane: Budget, sharers: int, wait: bool) -> tuple[_Account, Budget] | None:
        """The prover whose turn it is, with that turn's budget. With `wait`, there may be one later."""
        with self._changed:
            while self._accounts and not (self._ledger.answered or lane.spent):
                if candidates := self._candidates():
                    account, turn = self._next_turn(candidates, lane, sharers)
                    account.lanes += 1
                    return account, turn
                if not wait:
                    break
                self._changed.wait(tuning.LEAF_POLL_SECONDS)
        return None

    def _next_turn(self, candidates: list[_Account], lane: Budget, sharers: int) -> tuple[_Account, Budget]:
        if self._policy is Policy.RIVALS:
            account = min(candidates, key=lambda account: account.time_per_weight)
            doubled = min(
                account.seconds / (1 + account.lanes), tuning.LONGEST_TURN_SHARE * lane.seconds_left
            )
            return account, lane.within(max(tuning.FIRST_TURN_SECONDS, doubled))
        account = candidates[0]
        if lane.seconds_left == math.inf and len(self._accounts) > sharers:  # a share of it would never end
            return account, lane.within(max(tuning.UNLIMITED_TURN_SECONDS, 2 * account.seconds))
        this_round = sum(other.weight for other in candidates if other.turns <= account.turns)
        return account, lane.fraction(min(1.0, sharers * account.weight / this_round))

    def _take_turn(self, account: _Account, turn: Budget) -> None:
        ledger = self._ledger
        started, gap, improvements = clock(), ledger.width, ledger.improvements_on_this_thread
        unfinished = False
        try:
            unfinished = account.prover(turn)
        except OverBudget:
            unfinished = turn.spent  # with time left, it was memory that ran out, and it would again
        finally:
            contributed = ledger.improvements_on_this_thread > improvements
            gap_closed = 1 - ledger.width / gap if contributed and 0 < gap < math.inf else 0.0
            with self._changed:
                account.record(clock() - started, gap_closed)
                account.lanes -= 1
                if account in self._accounts:
                    self._accounts.remove(account)
                    if unfinished:
                        self._accounts.append(account)
                self._changed.notify_all()


def policy_for_components(sizes: Ints, threads: int) -> Policy:
    """Side by side if they keep every thread busy to the end. Otherwise each needs all the threads."""
    return (
        Policy.SIDE_BY_SIDE if sizes.max() * threads <= tuning.EVEN_SHARES * sizes.sum() else Policy.IN_ORDER
    )


def overtime(ledger: Ledger, turn: Budget, seconds: float | None = None) -> Budget:
    """The turn with a later deadline, for work that is useless if it is cut short."""
    left = ledger.budget.seconds_left
    allowed = tuning.LONGEST_TURN_SHARE * left if seconds is None else min(seconds, left)
    return replace(turn, deadline=clock() + allowed)
