"""The best checked bounds on one problem, which provers on any thread add to."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from messagepassing import Beliefs, Budget, OverBudget
from messagepassing.arrays import Floats, Ints
from polytope.proof.derivation import Bound, Interval, Problem
from polytope.proof.questions import Status
from polytope.proof.rules.maxima import factorwise, least_score, refute, round_down, score_lattice
from polytope.proof.rules.queries import wanted_variables
from polytope.proof.rules.reductions import fix
from polytope.proof.rules.splits import components, join, meet, part
from polytope.proof.verdict import status_of, tolerance
from polytope.provers import tuning
from polytope.provers.direct import DIRECT, direct_bound

Listener = Callable[["Ledger", str], None]


class Ledger:
    """`listener` hears of each improvement, with the label of the method that made it."""

    def __init__(
        self,
        problem: Problem,
        gap: float | None = None,
        listener: Listener | None = None,
        *,
        wants_marginals: bool = False,
        judge: Callable[[Interval], bool] | None = None,
    ) -> None:
        self.problem, self.gap, self.wants_marginals = problem, gap, wants_marginals
        self.wanted = wanted_variables(problem)  # whose marginals count, if any are wanted
        self._improvements = Counter[int]()  # by thread
        self.interval = Interval()
        self.lower_label = self.upper_label = ""
        self.estimate: Beliefs | None = None  # of ln Z and the marginals, where a prover has one; unchecked
        self.judge = judge  # of a question that only findings can answer
        self._listener = listener
        self._lock = threading.RLock()
        self._ends: dict[str, Bound] = {}
        self._marginals: list[Bound] = []
        self._findings: dict[frozenset[str], Bound] = {}
        self._held: dict[object, Bound] = {}
        self._passes_on: Callable[[Ledger], None] | None = None  # hears of what is held
        self._accepted = False
        self._untimed = problem.under(Budget(memory=problem.budget.memory))
        self._begin(problem)

    def _begin(self, problem: Problem) -> None:
        """Read what the tables show at once."""
        try:
            self._lattice = score_lattice(self._untimed)
        except OverBudget:
            self._lattice = None
        self.offer(factorwise(problem), "table maxima")

    @cached_property
    def _least_score(self) -> float:
        return least_score(self.problem)

    @property
    def budget(self) -> Budget:
        return self.problem.budget

    def with_all_time(self, turn: Budget) -> Budget:
        """A turn's memory and threads with all the time left, for work that would be lost if cut short."""
        return self.budget.within(memory=turn.memory, threads=turn.threads)

    @property
    def lower(self) -> float:
        return self.interval.lower

    @property
    def upper(self) -> float:
        return self.interval.upper

    @property
    def assignment(self) -> Ints | None:
        """The witness of `lower`, with −1 for summed variables."""
        return self.interval.assignment

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def improvements_on_this_thread(self) -> int:
        """It tells the scheduler whose turn made progress, while other provers run on other threads."""
        return self._improvements[threading.get_ident()]

    @property
    def answered(self) -> bool:
        """Whether the interval is closed, and so are any marginals that are wanted."""
        if self.judge and self.upper > -math.inf:
            return self._accepted
        if not self.wants_marginals or self.upper == -math.inf:
            return self.closed
        return self.closed and not len(self.open_variables)

    @property
    def marginal_widths(self) -> Floats:
        """For each variable, the widest interval of one of its states."""
        layout = self.problem.layout
        lows, highs = self.interval.marginals or (0.0, np.ones(layout.state_count))
        widths = np.maximum.reduceat(highs - lows, layout.state_offsets[:-1])
        return np.where(self.wanted & (layout.cardinalities > 1), widths, 0.0)

    @property
    def open_variables(self) -> Ints:
        """Those whose marginals are still too wide, the widest first."""
        widths = self.marginal_widths
        return np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > tolerance(0, self.gap))]

    @property
    def closed(self) -> bool:
        return status_of(self.interval, self.gap) is not Status.BOUNDED

    @property
    def done(self) -> bool:
        return self.closed or self.budget.spent

    @property
    def cutoff(self) -> float:
        """An upper bound at or below this closes the gap, so whatever is worth no more can be discarded."""
        if self.lower == -math.inf:
            return -math.inf
        spacing = self._lattice[1] * (1 - tuning.LATTICE_MARGIN) if self._lattice else 0.0
        return self.lower + max(spacing, tolerance(self.lower, self.gap) / 2)

    def best(self) -> Bound:
        """All that is known, as one bound on the problem."""
        with self._lock:
            bounds = [*self._ends.values(), *self._marginals, *self._findings.values()]
            if self._held and not self.answered:
                bounds += self._held.values()
            return meet(self.problem, *dict.fromkeys(bounds))

    def offer(self, bound: Bound, label: str) -> bool:
        """Keep what improves from a bound on the problem or on one derived from it, and say if anything did.

        The label is a few words for users, such as "212 cycle inequalities". Where variables are maximised,
        a lower bound counts only with its witness: it must be on `fix(ledger.problem, assignment)`.
        """
        offered = bound.about(self.problem.origin)
        with self._lock:
            raised = offered.lower > self.lower
            raised &= offered.assignment is not None or not self.problem.maximised.any()
            if raised:
                self._ends["lower"], self.lower_label = bound, label
            lowered = offered.upper < self.upper
            if lowered:
                self._ends["upper"], self.upper_label = self._sharpened(bound, offered.upper), label
            narrowed = self._keep_marginals(bound, offered)
            if improved := raised or lowered or narrowed:
                self._improved(label)
        return improved

    def hold(self, owner: object, bound: Bound) -> None:
        """Keep an owner's latest unfinished proof in `best`, even if it improves nothing, for resuming."""
        with self._lock:
            self._held[owner] = bound
            if self._passes_on:
                self._passes_on(self)

    def offer_findings(self, bound: Bound, label: str) -> None:
        """Keep a bound's findings, in place of any earlier ones of the same names."""
        with self._lock:
            self._findings[frozenset(bound.interval.findings or ())] = bound
            self._improved(label)

    def _improved(self, label: str) -> None:
        self.interval = self.best().interval
        self._accepted = bool(self.judge and self._findings and self.closed and self.judge(self.interval))
        self._improvements[threading.get_ident()] += 1
        if self._listener:
            self._listener(self, label)

    def offer_assignment(self, problem: Problem, assignment: Ints, label: str = "local search") -> bool:
        """Offer a full assignment of the problem, or of one derived from it. Only for MAP."""
        assignment = problem.assignment_in(self.problem, np.asarray(assignment, np.int64))
        rounding = tuning.SCORE_ROUNDING * (1 + abs(self.lower)) if self.lower > -math.inf else 0.0
        if self.problem.graph.score(assignment) <= self.lower + rounding:
            return False
        return self.offer(factorwise(fix(self.problem, assignment)), label)

    def offer_direct(self) -> None:
        if bound := direct_bound(self.problem, self.wants_marginals, self.gap):
            self.offer(bound, DIRECT)

    def offer_guess(self) -> None:
        """If there is no lower bound yet, offer that of each variable's own best state, however late."""
        if self.lower == -math.inf < self.upper:
            guess = self.problem.layout.best_states(self.problem.graph.unary)
            self.offer(factorwise(fix(self._untimed, guess)), "each variable's best state")

    def reporting(self, problem: Problem, gap: float | None, label: str = "") -> "Ledger":
        """A ledger on a derived problem that passes on what it learns."""

        def report(source: Ledger, method: str) -> None:
            self.offer(source.best(), label or method)

        ledger = Ledger(problem, gap, report, wants_marginals=self.wants_marginals)
        ledger._passes_on = lambda source: self.hold(problem.origin, source.best())
        return ledger

    def split(self, problem: Problem, labels: Ints, parts: Sequence[Problem] = ()) -> list["Ledger"]:
        """A ledger for each labelled group of components of a derived problem. All report to this one.

        `parts` are the groups' problems, if the split has been made already.
        """
        count = int(labels.max()) + 1
        if not parts:
            whole = components(problem, labels)
            parts = [part(whole, index) for index in range(count)]
        known = self.lower if self.lower > -math.inf else self.upper
        gap = tolerance(known if math.isfinite(known) else 0.0, self.gap) / (2 * count)
        if self.wants_marginals:  # their tolerance does not grow with the value
            gap = min(gap, tolerance(0.0, self.gap) / 2)
        ledgers = [Ledger(each, gap, wants_marginals=self.wants_marginals) for each in parts]
        if ledgers[0].problem.layout.variable_count > tuning.DIRECT_VARIABLES:  # it may be many small ones
            ledgers[0].offer_direct()
        bests = {ledger: ledger.best() for ledger in ledgers}
        reporting = threading.Lock()

        def report(source: Ledger, label: str) -> None:
            with reporting:
                bests[source] = source.best()
                self.offer(join(*bests.values()), label)
                offered = (best.interval.assignment for best in bests.values())
                witnesses = [witness for witness in offered if witness is not None]
                if problem.maximised.all() and len(witnesses) == count:
                    assignment = np.zeros(len(labels), np.int64)
                    for index, witness in enumerate(witnesses):
                        assignment[labels == index] = witness
                    self.offer_assignment(problem, assignment, label)

        def pass_on(source: Ledger) -> None:
            with reporting:
                bests[source] = source.best()
                self.hold(problem.origin, join(*bests.values()))

        for ledger in ledgers:
            ledger._listener, ledger._passes_on = report, pass_on
        report(ledgers[0], "table maxima")
        return ledgers

    def _sharpened(self, bound: Bound, upper: float) -> Bound:
        """An upper bound, lowered to the next score that an assignment could have, or to −inf if none can."""
        if self._lattice:
            bound = round_down(self._untimed, bound)
            upper = bound.upper
        if "lower" in self._ends or "upper" not in self._ends:  # the tables' maxima refute nothing
            return bound
        return refute(self._untimed, bound) if -math.inf < upper < self._least_score else bound

    def _keep_marginals(self, bound: Bound, offered: Interval) -> bool:
        """Keep the bound if it narrows a marginal, and forget those that it leaves with nothing to add."""

        def narrows(one: Interval, other: Interval) -> bool:
            if one.marginals is None or other.marginals is None:
                return one.marginals is not None
            (lows, highs), (other_lows, other_highs) = one.marginals, other.marginals
            return bool((lows > other_lows).any() or (highs < other_highs).any())

        if not narrows(offered, self.interval):
            return False
        useful = [old for old in self._marginals if narrows(old.about(self.problem.origin), offered)]
        self._marginals = [*useful, bound]
        return True
