"""Drop the query's states whose max-marginals cannot beat the incumbent, and plan again on what is left.

Each query variable that is settled cuts the model, so the next mini-buckets are tighter and drop more.
"""

import math

import numpy as np

from messagepassing import Budget, OverBudget
from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.maxproduct.dead_end_elimination import dominated_states
from messagepassing.mini_buckets.plans import LARGEST_LIMIT, Plan, Sizing
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from messagepassing.speeds import speeds
from polytope.proof.derivation import Problem
from polytope.proof.rules.buckets import Elimination
from polytope.proof.rules.ceilings import Ceilings, exclude, max_marginals
from polytope.proof.rules.maxima import dominate, factorwise
from polytope.proof.rules.search import search
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.witnesses import SEARCH, Witnesses
from polytope.provers.mini_buckets.rounds import Rounds, checked, completed
from polytope.provers.presolve import presolve


def query_states(problem: Problem) -> Ints:
    return np.flatnonzero(problem.maximised[problem.layout.state_variables])


def choices(problem: Problem) -> int:
    """How many states must go before the query is settled."""
    return int((problem.layout.cardinalities[problem.maximised] - 1).sum())


def without_dominated_query_states(problem: Problem) -> Problem:
    """Dead-end elimination on the query: a state that never beats another cannot do so in a sum either."""
    losers, winners = dominated_states(problem.graph)
    in_query = problem.maximised[problem.layout.state_variables[losers]]
    return presolve(dominate(problem, losers[in_query], winners[in_query])) if in_query.any() else problem


def pruned(ledger: Ledger, problem: Problem, bound: Ceilings) -> Problem | None:
    """The problem without the states whose ceilings are no better than the incumbent, if there are any."""
    states = query_states(problem)
    hopeless = states[bound.ceilings[states] <= ledger.cutoff]
    if not len(hopeless):
        return None
    smaller = presolve(exclude(problem, bound, hopeless))
    ledger.offer(factorwise(smaller), "pruning the query")
    return smaller


class Pruning:
    """A prover: it prunes while that is promising, and otherwise gives a round to branch and bound.

    `problem` is the witnesses' or derived from it. `rounds` may be some that have begun on it.
    """

    def __init__(self, witnesses: Witnesses, problem: Problem, rounds: Rounds | None = None) -> None:
        self._witnesses, self._ledger = witnesses, witnesses.ledger
        self._rounds = rounds or witnesses.branching(problem)
        self._seconds_per_work = 2 * tuning.PRUNING_PASSES * tuning.MATCHING_READS * speeds().entry
        seconds = max(self._rounds.seconds, tuning.PRUNING_OVERHEADS * self._rounds.overhead)
        self._work = seconds / self._seconds_per_work  # of the next mini-buckets; infinite if there are none
        self._outgrown = 0  # the entries of the last ones, if they dropped too little to be tried again
        self._is_promising = True

    @property
    def problem(self) -> Problem:
        return self._rounds.problem

    def __call__(self, turn: Budget) -> bool:
        ledger, budget = self._ledger, self._ledger.with_all_time(turn)
        while not ledger.done and self._is_worth_pruning(budget):
            self.prune(budget)
            if ledger.budget.threads == 1 or ledger.lower == -math.inf:  # the other methods need turns too
                return True
        if ledger.done:
            return False
        if not self.problem.maximised.any():
            self._witnesses.settle(self.problem, budget)
            return False
        return self._rounds.round(budget)

    def prune(self, turn: Budget) -> bool:
        """A prover whose turn is one round of pruning, for as long as that is promising."""
        budget = self._ledger.with_all_time(turn)
        if not self._is_worth_pruning(budget):
            return False
        try:
            self._prune(self.problem.under(budget))
        except OverBudget:
            self._work = math.inf
        return self._is_promising

    def _is_worth_pruning(self, budget: Budget) -> bool:
        """Pruning that did not look promising waits until branch and bound has outgrown it."""
        if not self.problem.maximised.any():
            return False
        seconds = self._work * self._seconds_per_work
        if self._is_promising:
            return seconds < tuning.PROMISING_PRUNING_SHARE * budget.seconds_left
        share = tuning.DOUBTFUL_PRUNING_SHARE
        return seconds < share * self._rounds.seconds and not self._rounds.is_last(budget)

    def _prune(self, problem: Problem) -> None:
        ledger = self._ledger
        plan = self._planned(problem)
        entries = int(plan.sizes.sum())
        if entries < tuning.LEAST_PRUNING_GROWTH * self._outgrown and not plan.exact.all():
            self._work *= tuning.PRUNING_GROWTH  # with many states, the next size of table is far larger
            return
        elimination = checked(problem, plan) if plan.exact.all() else self._tuned(problem, plan)
        bound = max_marginals(problem, elimination)
        ledger.offer(bound, "mini-buckets on the pruned query")
        self._search(problem, elimination)
        if ledger.done:
            return

        if smaller := pruned(ledger, problem, bound):
            seconds = self._rounds.seconds
            self._rounds = self._witnesses.branching(smaller)
            self._rounds.seconds = seconds
        if _is_ample(problem, bound, ledger.cutoff):
            self._is_promising, self._outgrown = True, 0
            return
        within_reach = bound.upper - tuning.PROMISING_MARGIN * (bound.upper - ledger.lower)
        self._is_promising, self._outgrown = _is_ample(problem, bound, within_reach), entries
        self._work *= tuning.PRUNING_GROWTH if self._is_promising else tuning.ROUND_GROWTH

    def _planned(self, problem: Problem) -> Plan:
        """Exact elimination, if that costs no more than a few rounds would."""
        budget, work = problem.budget, self._work
        exact_work = tuning.EXACT_AFTER_PRUNING * work
        sizing = Sizing(problem.layout, problem.maximised)
        sizing.reorder(work, exact_work, budget.within(tuning.ROUND_ORDERING_SHARE * self._rounds.seconds))
        if sizing.allows_exact(sizing.order, exact_work, budget.memory):
            self._work = math.inf  # no later round could be tighter
            return sizing.plan(math.inf, budget)
        sizing.plan(sizing.limit(work, budget.memory), budget)  # which shows how large the tables come out
        limit = sizing.limit(work, budget.memory)
        if limit >= LARGEST_LIMIT or sizing.memory(2 * limit) > budget.memory:
            self._work = math.inf  # this is the last
        return sizing.plan(limit, budget)

    def _tuned(self, problem: Problem, plan: Plan) -> Elimination:
        ledger, began = self._ledger, clock()
        share, patience = problem.budget.fraction(tuning.PROMISING_PRUNING_SHARE), tuning.PRUNING_PATIENCE
        bound = WeightedMiniBuckets(problem.graph, problem.maximised, plan, problem.budget)
        while bound.passes < tuning.PRUNING_PASSES and not (ledger.closed or share.spent):
            bound.improve()
            if bound.passes > patience and bound.has_stalled(patience, tuning.PRUNING_STALL, ledger.lower):
                break
        if self._work < math.inf:
            self._seconds_per_work = max(clock() - began, speeds().call) / self._work
        return checked(problem, plan, bound.weights, bound.shifts)

    def _search(self, problem: Problem, elimination: Elimination) -> None:
        """Searches that widen for as long as each closes much of the gap."""
        ledger, found = self._ledger, self._witnesses.listener(problem, SEARCH)
        width, upper = tuning.FIRST_SEARCH_WIDTH, elimination.upper
        while width <= tuning.WIDEST_PRUNING_SEARCH and not ledger.done:
            result = search(problem, elimination, width, ledger.cutoff if ledger.cutoff > -math.inf else None)
            ledger.offer(result, f"a search of {result.nodes:,} nodes over mini-buckets")
            if result.hint is not None:  # its value may be only part of its sum, so even a low one may win
                found(completed(elimination, result.hint), result.lower, problem.budget)
            has_halved_gap = upper - result.upper > (upper - ledger.lower) / 2
            if not (result.crowded and has_halved_gap):
                return
            width, upper = tuning.SEARCH_WIDENING * width, result.upper


def _is_ample(problem: Problem, bound: Ceilings, cutoff: float) -> bool:
    """Whether the cutoff would drop a good share of the query's states."""
    count = np.count_nonzero(bound.ceilings[query_states(problem)] <= cutoff)
    return bool(count > tuning.AMPLE_PRUNING_SHARE * choices(problem))
