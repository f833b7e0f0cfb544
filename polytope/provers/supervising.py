"""Run a search, tell the caller of its progress, and say why it stopped."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from messagepassing import Budget, OverBudget
from messagepassing.budget import clock
from messagepassing.threads import finishes, in_background, one_blas_thread
from polytope.proof.derivation import Interval
from polytope.proof.questions import Verdict
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.searches import Search
from polytope.provers.solution import Ending, Progress

Outcome = tuple[Ending, BaseException | None]  # why a search stopped, and the fault if it crashed


@dataclass(eq=False)
class Callbacks:
    """A ledger's listener. It calls the user's functions, and stops the budget once the search should end."""

    began: float  # by `clock`
    budget: Budget
    progress: Callable[[Progress], None] | None
    until: Callable[[Verdict], bool] | None
    verdict_on: Callable[[Interval], Verdict]
    history: list[Progress] = field(default_factory=list)
    _heard: list[Ending | Exception] = field(default_factory=list)  # why a callback ended the search

    def __call__(self, ledger: Ledger, label: str) -> None:
        self.history.append(Progress(clock() - self.began, ledger.lower, ledger.upper, label))
        try:
            if self.progress and not self._heard:
                self.progress(self.history[-1])
            if self.until and not self._heard and self.until(self.verdict_on(ledger.interval)):
                self._heard.append(Ending.UNTIL)
        except KeyboardInterrupt:
            self._heard.append(Ending.INTERRUPTED)
        except Exception as error:  # it must not lose what has been proved
            self._heard.append(error)
        if ledger.answered or self._heard:
            self.budget.stop()

    def outcome(self, stop: Ending, fault: BaseException | None) -> Outcome:
        """The search's own, unless it was a callback that ended it."""
        match self._heard:
            case [Exception() as error, *_]:
                return Ending.ERROR, error
            case [Ending() as ending, *_] if stop not in (Ending.ANSWERED, Ending.ERROR):
                return ending, fault
        return stop, fault


def supervise(search: Search, ledger: Ledger) -> Outcome:
    """Search on another thread, so that this one answers Ctrl-C whatever that one is in.

    If it crashes, what it offered before that still holds.
    """
    budget = ledger.budget
    allowed = budget.seconds_left
    searching: Future | None = None
    interrupted = False
    with one_blas_thread:  # the provers use the cores, and idle BLAS threads would spin on them
        try:
            if not (budget.spent or ledger.answered):
                searching = in_background(lambda: search(ledger))
                finishes(searching, lambda: budget.spent)
        except KeyboardInterrupt:
            interrupted = True
        unused = budget.deadline - clock()
        budget.stop()
        ledger.offer_guess()
        fault = searching.exception() if searching else None  # it waits, so no thread outlives the call
    if fault and not isinstance(fault, OverBudget):
        return Ending.ERROR, fault
    if interrupted:
        return Ending.INTERRUPTED, None
    if ledger.answered:
        return Ending.ANSWERED, None
    if unused <= tuning.UNUSABLE_SHARE * allowed < math.inf:
        return Ending.TIME_LIMIT, None
    return Ending.MEMORY_LIMIT if budget.shortage.is_set() else Ending.EXHAUSTED, None
