"""Bounds on marginals from ever deeper trees of self-avoiding walks, which the rule `localise` computes."""

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget, clock
from polytope.proof.rules.locality import LEAST_THRESHOLD, localise
from polytope.proof.verdict import tolerance
from polytope.provers.ledger import Ledger
from polytope.provers.scheduler import Policy, Scheduler

FIRST_WALK_THRESHOLD = 0.1  # hardly past the neighbours, so that every variable soon has some bound
WALK_DEEPENING = 3.0  # each round divides the threshold by this, and takes about this much longer
WALK_TRIAL_SHARE = 0.2  # of their time: enough to tell whether the couplings are too strong for walks
VAGUE_WALK_WIDTH = 0.5  # walks that leave this mean width after their trial hardly gain by going deeper


def marginal_widths(ledger: Ledger) -> Floats:
    """For each variable, the widest interval of one of its states."""
    layout = ledger.problem.layout
    lows, highs = ledger.interval.marginals or (0.0, np.ones(layout.state_count))
    return np.maximum.reduceat(highs - lows, layout.state_offsets[:-1])


def open_variables(ledger: Ledger) -> Ints:
    """Those whose marginals are still too wide, the widest first."""
    widths = marginal_widths(ledger)
    return np.argsort(-widths, kind="stable")[: np.count_nonzero(widths > tolerance(0, ledger.gap))]


class SelfAvoidingWalks:
    """A prover: rounds of ever longer walks from the open variables."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._threshold = FIRST_WALK_THRESHOLD
        self._roots = open_variables(ledger)  # that this round has yet to take
        self._setup_seconds = 0.0
        self._root_seconds = 0.0

    def __call__(self, turn: Budget) -> bool:
        """Take the roots that fit half of the turn, since a cut-off loses all. False if none does."""
        allowed = (turn.seconds_left - self._setup_seconds) / 2
        count = len(self._roots)
        if count * self._root_seconds > allowed:
            count = int(allowed / self._root_seconds) if allowed > 0 else 0
        if count == 0 or self._threshold < LEAST_THRESHOLD:
            return False
        began = clock()
        bound = localise(self.ledger.problem.under(turn), self._roots[:count], self._threshold)
        self.ledger.offer(bound, "self-avoiding walks")
        seconds = clock() - began
        self._setup_seconds = min(self._setup_seconds or seconds, seconds)
        self._root_seconds = (seconds - self._setup_seconds) / count
        self._roots = self._roots[count:]
        if not len(self._roots):
            deepening = WALK_DEEPENING if seconds > 2 * self._setup_seconds else WALK_DEEPENING**2
            self._roots = open_variables(self.ledger)
            self._threshold /= deepening
            self._root_seconds *= deepening
        return True

    def while_informative(self, budget: Budget) -> None:
        """Deepen the walks until the budget ends, or a small part of it if they say little."""
        trial = budget.fraction(WALK_TRIAL_SHARE)

        def deepen(turn: Budget) -> bool:
            return self(turn) and not (trial.spent and marginal_widths(self.ledger).mean() > VAGUE_WALK_WIDTH)

        Scheduler(self.ledger, [(deepen, 1.0)], Policy.IN_ORDER)(budget)
