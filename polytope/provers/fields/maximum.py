"""MAP on a field: TRW-S, and the exact provers on what it leaves undecided.

That is CombiLP (Haller, Swoboda and Savchynskyy 2018). Where the labelling attains each table's maximum, the
messages prove it optimal. The rest is solved on its own, and grows until its solution fits at the rim.
"""

import gc
import math
from contextlib import suppress

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import clock
from messagepassing.fields.descent import FieldDescent
from messagepassing.fields.moves import exact_cut, expansion_moves, suits_a_cut
from polytope.proof.derivation import Problem
from polytope.proof.rules.field_duals import field_dual, field_focus
from polytope.proof.verdict import tolerance
from polytope.provers import tuning
from polytope.provers.field_ledger import FieldLedger
from polytope.provers.ledger import Ledger

MESSAGES = "message passing"


def hand_over(ledger: FieldLedger, problem: Problem, gap: float | None) -> Ledger:
    """Give a derived problem to the general provers, and take what they find."""
    from polytope.provers.map import prove_maximum

    def report(source: Ledger, label: str) -> None:
        if source.assignment is not None:
            ledger.offer_assignment(problem, source.assignment, label)
        ledger.offer(source.best(), label)

    inner = Ledger(problem, gap, report)
    with suppress(OverBudget):
        prove_maximum(inner)
    inner.offer_guess()
    return inner


class FieldMaximum:
    """If it `may_give_up`, it returns once the messages rest and leave most of the field undecided."""

    def __init__(self, ledger: FieldLedger, budget: Budget, may_give_up: bool) -> None:
        self._ledger, self._budget, self._may_give_up = ledger, budget, may_give_up
        self._field = ledger.posed.high
        self._began = self._checked_at = clock()
        self._sweeps = 0
        self._sweep_seconds = self._check_seconds = 0.0
        self._checked_gap = math.inf  # as the messages showed it at the time

    def run(self) -> None:
        ledger = self._ledger
        if suits_a_cut(self._field):
            labels, messages = exact_cut(self._field, ledger.budget)
            ledger.offer_labels(labels, "minimum cut")
            ledger.offer(field_dual(ledger.problem, messages.ravel()), "minimum cut")
            if ledger.closed:
                return
        self._descent = descent = FieldDescent(self._field, self._budget)
        if ledger.assignment is not None:
            descent.consider(ledger.posed.labels_of(ledger.assignment))
        try:
            while self._round():
                pass
        except OverBudget:
            descent.decode()
        finally:
            ledger.offer_labels(descent.labels, MESSAGES)

    @property
    def _gap(self) -> float:
        return self._descent.dual - self._descent.value

    @property
    def _tolerance(self) -> float:
        """The gap that the messages may leave. With whole scores, the checker rounds a fraction away."""
        allowed = tolerance(self._descent.dual, self._ledger.gap)
        return math.floor(allowed) + tuning.FIELD_FRACTION if self._ledger.is_whole else allowed

    @property
    def _check_cost(self) -> float:
        return self._check_seconds or tuning.FIELD_CHECK_SWEEPS * self._sweep_seconds

    def _round(self) -> bool:
        """Double the sweeps, and then try to finish. Returns whether another round could help."""
        ledger, descent = self._ledger, self._descent
        before, gap, target = descent.dual, self._gap, max(2 * self._sweeps, tuning.FIELD_KEPT_SWEEPS)
        while self._sweeps < target and not ledger.closed:
            if not self._sweep(max(2, round(tuning.FIELD_BATCH_SHARE * self._sweeps))):
                self._check()
                return False
            if self._is_worth_checking():
                self._check()
        if ledger.closed:
            return False
        stalled = before - descent.dual <= tuning.FIELD_STALL_SHARE * max(self._gap, self._tolerance)
        near = self._gap <= tuning.FIELD_NEAR_GAP * abs(descent.dual)
        if near:  # the general provers would do worse on the whole, so the turn need not end
            self._budget = ledger.budget
        elif stalled:
            self._check()
            descent.consider(expansion_moves(self._field, descent.wiring.ends, descent.labels, self._budget))
        if not (stalled or near):
            return True
        return self._focus(stalled, gap_to_beat=(1 - tuning.FIELD_STALL_SHARE / 4) * gap)

    def _sweep(self, count: int, kept: float = 0.0) -> bool:
        """Sweep, and round the messages. Returns whether there is time for more than a check."""
        for _ in range(count):
            began = clock()
            self._descent.trws(self._budget, kept)
            self._sweeps += 1
            if self._sweeps > 1:  # the first also fetches the memory
                self._sweep_seconds = clock() - began
            reserve = 1.5 * self._check_cost + 3 * self._sweep_seconds
            if not (has_time := self._budget.seconds_left > reserve):
                break
        self._descent.decode()
        return has_time

    def _is_worth_checking(self) -> bool:
        """It is if the gap has passed a milestone, or if checks have taken little of the time."""
        milestones = [self._tolerance]
        if self._ledger.gap is None:
            milestones += [share * abs(self._descent.dual) for share in tuning.FIELD_MILESTONES]
        if any(self._gap <= milestone < self._checked_gap for milestone in milestones):
            return True
        is_due = self._check_cost < tuning.FIELD_CHECK_SHARE * (clock() - self._checked_at)
        return is_due and self._gap < self._checked_gap

    def _check(self) -> None:
        began, ledger = clock(), self._ledger
        ledger.offer_labels(self._descent.labels, MESSAGES)
        ledger.offer(field_dual(ledger.problem, self._descent.messages().ravel()), MESSAGES)
        self._checked_at, self._checked_gap = clock(), self._gap
        self._check_seconds = self._checked_at - began

    def _focus(self, stalled: bool, gap_to_beat: float) -> bool:
        """Solve the undecided part while it is small enough. Returns whether to go on with the messages."""
        ledger, descent, field = self._ledger, self._descent, self._field
        self._sweep(tuning.FIELD_KEPT_SWEEPS, tuning.FIELD_KEPT)
        descent.break_ties()
        ledger.offer_labels(descent.labels, MESSAGES)
        if stalled or self._gap <= tuning.FIELD_NOISE * abs(descent.dual):
            self._settle_ties()
        kept = self._undecided(descent.labels)
        if not kept.any():
            self._check()
            return not (ledger.closed or stalled)
        most = ledger.budget.memory / tuning.FOCUS_BYTES_PER_ENTRY
        if not stalled:
            steps = self._sweeps * len(field.edges) * field.label_count
            most = min(most, tuning.FOCUS_ENTRIES_PER_STEP * steps)
        kept = self._with_neighbours(kept)
        while not ledger.done:
            entries = np.count_nonzero(kept[field.edges].all(axis=1)) * field.label_count**2
            if stalled and self._may_give_up and kept.mean() > 1 / 2:
                return False
            if entries > most:
                return not stalled or (self._gap < gap_to_beat and not self._may_give_up)
            turn = ledger.budget if stalled else self._budget.within(2 * (clock() - self._began))
            labels = self._solved(kept, turn)
            gc.collect()  # the provers' cycles of references would keep each attempt's copy of the messages
            if labels is None or ledger.closed:
                return not (ledger.closed or stalled)
            misfits = self._undecided(labels) & self._rim(kept)
            grown = kept | self._with_neighbours(misfits, rings=2 * tuning.FOCUS_MARGIN)
            if np.array_equal(grown, kept):
                return not (ledger.closed or stalled)
            kept = grown
        return False

    def _settle_ties(self) -> None:
        """Sweep in double precision for as long as that shrinks what is left open."""
        descent, sweeps = self._descent, tuning.FIELD_KEPT_SWEEPS
        if self._field.has_zeros or self._gap > tuning.FIELD_NEAR_GAP * abs(descent.dual):
            return
        before, left = np.full(2, np.inf), self._left_open()
        with suppress(OverBudget):
            while left.all() and np.any(left < tuning.FIELD_TIES_SHARE * before):
                descent.refine(sweeps, tuning.FIELD_KEPT, self._budget)
                before, left, sweeps = left, self._left_open(), 2 * sweeps

    def _left_open(self) -> Floats:
        """The number of undecided variables, and the gap in double precision."""
        descent = self._descent
        dual, _ = descent.slacks(descent.labels)
        return np.array([self._undecided(descent.labels).sum(), dual - descent.value])

    def _solved(self, kept: Bools, turn: Budget) -> Ints | None:
        """The best labels with the optimum of the kept part in their place, if the turn finds it."""
        ledger, descent = self._ledger, self._descent
        part = field_focus(ledger.problem, descent.messages().ravel(), kept).under(turn)
        inner = hand_over(ledger, part, self._tolerance / 2)
        if inner.assignment is None:
            return None
        solved = ledger.posed.labels_of(part.assignment_in(ledger.problem, inner.assignment))
        labels = np.where(kept, solved, descent.labels)
        descent.consider(labels)
        ledger.offer_labels(descent.labels, inner.lower_label)
        return labels if inner.closed else None

    def _undecided(self, labels: Ints) -> Bools:
        """The fewest variables without which the labels lose less than a quarter of the tolerance."""
        _, losses = self._descent.slacks(labels)
        losing = np.flatnonzero(losses > 0)
        losing = losing[np.argsort(losses[losing])]
        undecided = np.zeros(len(labels), bool)
        undecided[losing[np.cumsum(losses[losing]) > self._tolerance / 4]] = True
        return undecided

    def _rim(self, kept: Bools) -> Bools:
        """The variables that are not kept, and their neighbours."""
        return self._with_neighbours(~kept, rings=1)

    def _with_neighbours(self, chosen: Bools, rings: int = tuning.FOCUS_MARGIN) -> Bools:
        chosen, (first, second) = chosen.copy(), self._field.edges.T
        for _ in range(rings):
            chosen[self._field.edges[chosen[first] | chosen[second]]] = True
        return chosen
