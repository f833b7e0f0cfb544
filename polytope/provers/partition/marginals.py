"""Bounds on marginals from trees of self-avoiding walks, and from sums over restricted models."""

from contextlib import suppress
from functools import partial

import numpy as np

from messagepassing import Beliefs, Budget, OverBudget, Settings
from messagepassing.budget import clock
from messagepassing.sumproduct.bp import bp
from polytope.proof.derivation import Problem
from polytope.proof.rules.marginals import condition, confine
from polytope.proof.rules.ratio_walks import localise_ratios, suits_ratios
from polytope.proof.rules.self_avoiding_walk_tree import LEAST_THRESHOLD, localise
from polytope.proof.rules.splits import join, part
from polytope.proof.verdict import tolerance
from polytope.provers import mini_buckets, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import exact_sum
from polytope.provers.scheduler import Policy, Scheduler


class SelfAvoidingWalks:
    """A prover: rounds of ever longer walks from the open variables, which a rule of the checker takes."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._rule = localise_ratios if suits_ratios(ledger.problem) else localise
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
        bound = self._rule(self.ledger.problem.under(turn), self._roots[:count], self._threshold)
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


def estimate(problem: Problem, budget: Budget) -> Beliefs | None:
    """Belief propagation's ln Z and marginals."""
    with suppress(OverBudget):
        return bp(problem.graph, Settings(budget=budget))
    return None


def narrow_marginals(walks: SelfAvoidingWalks, turn: Budget) -> bool:
    """A prover: walks while they promise more, then restricted sums, then walks again."""
    ledger = walks.ledger
    before = ledger.marginal_widths.sum()

    def promising_walks(share: Budget) -> bool:
        # A gap g on each restricted sum leaves a marginal p a width of about 2g·p·(1 − p).
        return ledger.width / 4 >= ledger.marginal_widths.mean() and walks(share.fraction(1 / 2))

    sums = [partial(sum_likely_states, ledger), partial(bound_each_state, ledger)]
    for stage in ([promising_walks], sums, [walks]):
        Scheduler(ledger, [(prover, 1.0) for prover in stage], Policy.IN_ORDER)(turn)
    return ledger.marginal_widths.sum() < before


def sum_likely_states(ledger: Ledger, turn: Budget) -> bool:
    """A prover for one turn: exact sums over ever more of the states that belief propagation finds likely."""
    problem, layout = ledger.problem.under(turn), ledger.problem.layout
    beliefs = estimate(problem, turn.fraction(1 / 4))
    if beliefs is None or beliefs.marginals is None:
        return False
    tops = np.maximum.reduceat(beliefs.marginals, layout.state_offsets[:-1])[layout.state_variables]
    for odds in tuning.RARE_STATE_ODDS:
        bound = exact_sum(confine(problem, ledger.best(), beliefs.marginals >= odds * tops), marginals=True)
        if bound is None:
            break
        ledger.offer(bound, "a sum over the likely states")
    return False


def bound_each_state(ledger: Ledger, turn: Budget) -> bool:
    """A prover for one turn: for each open variable, bounds on the sum that each of its states leaves."""
    problem, variables = ledger.problem.under(turn), ledger.open_variables
    states = max(1, problem.layout.cardinalities[variables].sum())
    seconds = max(turn.seconds_left / states, tuning.LEAST_RESTRICTED_SUM_SECONDS)
    gap = tolerance(0, ledger.gap)
    for variable in variables:
        split = condition(problem, variable)
        bounds = []
        for state in range(split.junction.count):  # one at a time, since each part copies the tables
            turn.require()
            restricted = Ledger(part(split, state), gap)
            mini_buckets.bound_sum(restricted, restricted.problem, turn.within(seconds))
            bounds.append(restricted.best())
        ledger.offer(join(*bounds), "restricted sums")
    return False
