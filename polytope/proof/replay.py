"""Replay steps through their rules, within a limit on memory that no bound depends on.

Rules are pure, so steps that do not rest on each other may run side by side, and give the same results.
"""

import gc
import heapq
import math
import threading
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from messagepassing.budget import Budget
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.restriction import Restriction
from polytope.proof.certificate import Line
from polytope.proof.derivation import REFUSALS, RULES, Bound, Parts, Problem, Rejected, require
from polytope.proof.fields import require_suited
from polytope.proof.rules.shifts import BYTES_PER_TERM

MAX_SHARE = 3  # of the limit on one step: the tables of a lower and an upper bound, and their problems
WORKING_BYTES = 300  # for each entry of the model: the limit does not cover working copies of its own tables
LONG_STEP_SECONDS = 3e-4  # for each further thread; shorter steps would only fight over the GIL
POLL_SECONDS = 0.02

Derived = Problem | Parts | Bound
Hearer = Callable[[Derived, Sequence[Derived]], None]  # of each step's result, with its premises
StandIn = Callable[..., Derived]  # takes the place of a step's rule


def replay(
    given: Sequence[Derived],
    lines: Mapping[int, Line],
    wanted: Sequence[int],
    hearer: Hearer | None = None,
    stand_ins: Mapping[int, StandIn] | None = None,
) -> list[Derived]:
    """The results of the wanted steps. Raises Rejected, naming the first step that fails.

    The given results are numbered from 0, and the first is a problem with the budget. Only provers give a
    `hearer`, and only for them do problems keep their decoders.
    """
    assert isinstance(given[0], Problem)
    lanes = given[0].budget.threads
    while True:
        try:
            return _Replay(given[0], given, lines, wanted, hearer, stand_ins or {}).run(lanes)
        except _Crowded:
            lanes //= 2
        gc.collect()  # the failed steps' arrays are in cycles, through the frames of their tracebacks


class _Crowded(Exception):
    """Steps that ran side by side needed too much memory together, which proves nothing against them."""


@dataclass(frozen=True)
class _SharedBudget(Budget):
    """The steps that run at one time keep to `limit` together, with the threads that their rules start."""

    limit: float = math.inf  # which a part of the budget keeps, though it may have less `memory`
    lane: int = 0  # the thread of the step that was given this budget
    claims: dict[int, dict[int, float]] = field(default_factory=dict)  # by lane: the most each thread asked

    def require_memory(self, size: float) -> None:
        super().require_memory(size)
        thread = threading.get_ident()
        own = self.claims.get(thread, self.claims.get(self.lane))  # a split keeps an earlier step's budget
        if own is not None and size > own.get(thread, 0):
            own[thread] = size
            steps = [sum(each.copy().values()) for each in self.claims.copy().values()]
            if len(steps) > 1 and sum(steps) > self.limit:
                raise _Crowded


class _Replay:
    """Each lane takes the lowest step whose premises are done. One lane therefore takes them in order."""

    def __init__(
        self,
        posed: Problem,
        given: Sequence[Derived],
        lines: Mapping[int, Line],
        wanted: Sequence[int],
        hearer: Hearer | None,
        stand_ins: Mapping[int, StandIn],
    ) -> None:
        self._lines, self._wanted, self._hearer, self._stand_ins = lines, wanted, hearer, stand_ins
        self._results = dict(enumerate(given))
        self._budget = replace(
            _SharedBudget(**vars(posed.budget.within())), limit=posed.budget.memory, claims={}
        )
        self._holdings = Holdings(posed)
        self._uses = Counter([*wanted, *(premise for line in lines.values() for premise in line.premises)])
        self._users: dict[int, list[int]] = defaultdict(list)
        self._awaited = dict.fromkeys(lines, 0)  # premises that are not done
        for number, line in lines.items():
            for premise in line.premises:
                if premise < number and premise in lines:
                    self._users[premise].append(number)
                    self._awaited[number] += 1
        self._ready = sorted(number for number, count in self._awaited.items() if not count)  # a heap
        self._running: set[int] = set()
        self._failures: dict[float, Exception] = {}  # by step
        self._done, self._began, self._is_parallel = 0, time.monotonic(), False
        self._changed = threading.Condition()

    def run(self, lanes: int) -> list[Derived]:
        with ThreadPoolExecutor(lanes) as pool:
            try:
                helpers = [pool.submit(self._work, lane) for lane in range(1, min(lanes, len(self._lines)))]
                self._work(0)
            except BaseException as error:  # Ctrl-C
                self._fail(-math.inf, Rejected(repr(error)))
                raise
        for helper in helpers:
            helper.result()
        if self._failures:
            self._results.clear()
            raise self._failures[min(self._failures)]
        require(all(number in self._results for number in self._wanted), "a result is not that of a step")
        return [self._results[number] for number in self._wanted]

    def _work(self, lane: int) -> None:
        while (number := self._take(lane)) is not None:
            try:
                self._apply(number)
            except _Crowded as error:
                self._fail(number, error)
            except REFUSALS as error:
                rejection = Rejected(f"step {number} ({self._lines[number].rule[:40]!r}): {error}")
                rejection.__cause__ = error
                self._fail(number, rejection)
            except Exception as error:
                self._fail(number, error)
            finally:
                self._budget.claims.pop(threading.get_ident(), None)

    def _take(self, lane: int) -> int | None:
        """The next step, or None once there is none left before the first failure."""
        with self._changed:
            while self._any_before(limit := min(self._failures, default=math.inf)):
                worth_a_thread = time.monotonic() - self._began >= lane * LONG_STEP_SECONDS * (
                    self._done + 50
                )
                if self._ready and self._ready[0] < limit and worth_a_thread:
                    number = heapq.heappop(self._ready)
                    self._running.add(number)
                    self._is_parallel |= lane > 0
                    return number
                self._changed.wait(POLL_SECONDS)
            if self._failures:
                self._budget.stop()  # only later steps are still running
            self._changed.notify_all()
        return None

    def _any_before(self, limit: float) -> bool:
        return any(number < limit for number in [*self._ready[:1], *self._running])

    def _fail(self, number: float, error: Exception) -> None:
        with self._changed:
            self._failures[number] = error
            self._running -= {number}
            if number < 0:
                self._budget.stop()

    def _apply(self, number: int) -> None:
        rule, numbers, arguments = self._lines[number]
        require(rule in RULES, "there is no such rule")
        require(all(n < number and n in self._results for n in numbers), "a premise is not an earlier step")
        premises = [self._results[premise] for premise in numbers]
        require_suited(rule, premises)
        threads = max(1, self._budget.threads // len(self._running))
        budget = replace(self._budget, threads=threads, lane=threading.get_ident())
        budget.claims[budget.lane] = {}
        budget.require()
        limited = (each.under(budget) if isinstance(each, Problem) else each for each in premises)
        result = self._stand_ins.get(number, RULES[rule])(*limited, **arguments)
        if isinstance(result, Problem) and not self._hearer:
            result = replace(result, decoders=())  # they keep ancestors' tables, for provers alone
        with self._changed:
            if self._hearer:
                self._hearer(result, premises)
            self._holdings.count(result, *dict.fromkeys(premises))
            del premises
            self._keep(number, result)

    def _keep(self, number: int, result: Derived) -> None:
        """Keep a result for its users, and forget the premises that have no more."""
        for premise in self._lines[number].premises:
            self._uses[premise] -= 1
            if not self._uses[premise]:
                del self._results[premise]
        if self._uses[number]:
            self._results[number] = result
        if self._is_parallel and self._holdings.is_full:
            raise _Crowded
        self._holdings.admit(result)
        for user in self._users.pop(number, ()):
            self._awaited[user] -= 1
            if not self._awaited[user]:
                heapq.heappush(self._ready, user)
        self._running.remove(number)
        self._done += 1
        if self._is_parallel:
            self._changed.notify()


class Holdings:
    """The bytes in the arrays that steps leave behind, apart from the posed problem's.

    An array is counted from the step that makes it until it is freed, whoever holds it by then. So a rule
    need only list, in its result's `keeps`, the arrays that it makes and leaves in closures.
    """

    def __init__(self, posed: Problem) -> None:
        self._entries, self._bytes = posed.layout.entry_count, 0
        self._counted: dict[int, weakref.ref] = {}
        self.count(posed)
        self._limit = self._bytes + WORKING_BYTES * (self._entries + 1) + MAX_SHARE * posed.budget.memory

    def count(self, result: Derived, *premises: Derived) -> None:
        """Count what a step made, and the indices that it left cached in its premises' layouts."""
        self._add(vars(result))
        self._add([premise.layout for premise in premises if isinstance(premise, Problem)])

    @property
    def is_full(self) -> bool:
        return self._bytes > self._limit

    def admit(self, result: Derived) -> None:
        """Reject a step that leaves too much behind, or a problem too large to work on."""
        require(not self.is_full, f"the steps so far keep over {MAX_SHARE} times the memory limit")
        if isinstance(result, Problem):
            growth = result.layout.entry_count - self._entries
            require(BYTES_PER_TERM * growth <= MAX_SHARE * result.budget.memory, "the problem is too large")

    def _add(self, item: object) -> None:
        if isinstance(item, np.ndarray):
            self._add_array(item.base if isinstance(item.base, np.ndarray) else item)
        elif isinstance(item, FactorGraph | Layout | Restriction):
            self._add(vars(item))
        elif isinstance(item, dict):
            self._add(list(item.values()))
        elif isinstance(item, tuple | list):
            for member in item:
                self._add(member)

    def _add_array(self, array: np.ndarray) -> None:
        key, size = id(array), array.nbytes

        def release(_: object) -> None:
            self._bytes -= size
            del self._counted[key]

        if key not in self._counted:
            self._counted[key] = weakref.ref(array, release)
            self._bytes += size
