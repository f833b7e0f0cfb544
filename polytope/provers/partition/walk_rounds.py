"""Bounds on marginals from ever deeper trees of self-avoiding walks, which the rule `localise` computes."""

from messagepassing.budget import Budget, clock
from polytope.proof.rules.self_avoiding_walk_tree import LEAST_THRESHOLD, localise
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.scheduler import Policy, Scheduler


class SelfAvoidingWalks:
    """A prover: rounds of ever longer walks from the open variables."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._threshold = tuning.FIRST_WALK_THRESHOLD
        self._roots = ledger.open_variables  # that this round has yet to take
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
            mostly_setup = seconds <= 2 * self._setup_seconds
            deepening = tuning.WALK_DEEPENING**2 if mostly_setup else tuning.WALK_DEEPENING
            self._roots = self.ledger.open_variables
            self._threshold /= deepening
            self._root_seconds *= deepening
        return True

    def while_informative(self, budget: Budget) -> None:
        """Deepen the walks until the budget ends, or a small part of it if they say little."""
        trial = budget.fraction(tuning.WALK_TRIAL_SHARE)

        def deepen(turn: Budget) -> bool:
            going = self(turn)
            vague = trial.spent and self.ledger.marginal_widths.mean() > tuning.VAGUE_WALK_WIDTH
            return going and not vague

        Scheduler(self.ledger, [(deepen, 1.0)], Policy.IN_ORDER)(budget)
