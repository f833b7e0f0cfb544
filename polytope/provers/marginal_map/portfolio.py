"""The search for `mmap`: branch and bound, then other methods beside it."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from messagepassing import Beliefs, Budget, OverBudget, Settings, marginalmap
from messagepassing.marginalmap import collapsed_annealing
from polytope.proof.rules.entropy import maximise, sum_all
from polytope.proof.rules.maxima import factorwise
from polytope.provers import counting, map as map_provers, partition, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.annealing import Annealing
from polytope.provers.marginal_map.probing import Probing
from polytope.provers.marginal_map.pruning import Pruning, without_dominated_query_states
from polytope.provers.marginal_map.witnesses import Witnesses
from polytope.provers.mini_buckets import Rounds
from polytope.provers.partition.exact import exact_sum
from polytope.provers.presolve import presolve
from polytope.provers.scheduler import Policy, Scheduler, Weighted
from polytope.provers.tree_reweighting import prove_by_reweighting


def prove_mixed(ledger: Ledger) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no method can do more."""
    budget = ledger.budget
    if not ledger.problem.maximised.any():
        partition.prove_sum(ledger)
        return
    if counting.is_logical(ledger.problem):  # before presolving, whose sums would hide the logic
        _count(Witnesses(ledger, ledger.problem), budget.fraction(tuning.MMAP_LOGICAL_SHARE))
        if ledger.closed:
            return
    problem = presolve(ledger.problem)
    with contextlib.suppress(OverBudget):
        problem = without_dominated_query_states(problem)
    ledger.offer(factorwise(problem), "elimination")
    witnesses = Witnesses(ledger, problem)
    if not problem.maximised.any():
        witnesses.settle(problem, budget)
    elif not ledger.done:
        rounds = witnesses.branching(problem)

        def short_round(turn: Budget) -> bool:
            longest = min(tuning.LONE_ROUND_SHARE * turn.seconds_left, tuning.LONE_ROUND_SECONDS)
            return rounds.seconds < longest and rounds.round(ledger.with_all_time(turn))

        Scheduler(ledger, [(short_round, 1.0)], Policy.IN_ORDER)(budget)
        if not ledger.done and ledger.lower == -math.inf:
            witnesses.satisfy(budget)
        if not ledger.done:
            Methods(witnesses).run(rounds, budget)
    if not ledger.done:
        witnesses.refine(budget)


def _count(witnesses: Witnesses, share: Budget) -> None:
    """Search with components and a cache, the query first. It stops early if it is hopeless."""
    found = witnesses.listener(witnesses.problem, counting.SEARCH)
    with contextlib.suppress(OverBudget):
        counting.Counting(witnesses.ledger, witnesses.problem, found).run(share)


def warm_up() -> None:
    """Compile every kernel that `prove_mixed` can reach."""
    partition.warm_up()
    map_provers.warm_up()
    collapsed_annealing.warm_up()


class Methods:
    """The provers that share the time with branch and bound on a hard problem."""

    def __init__(self, witnesses: Witnesses) -> None:
        self.witnesses, self.ledger, self.problem = witnesses, witnesses.ledger, witnesses.problem
        self._relaxed = self.ledger.reporting(maximise(self.problem), self.ledger.gap)
        self._unfrustrated: Rounds | None = None
        self._heuristics: list[tuple[str, Callable[..., Beliefs]]] = [
            ("mixed-product", marginalmap.mixed_product),
            ("hybrid messages", marginalmap.hybrid),
            ("EM", marginalmap.em),
        ]
        self._rng = np.random.default_rng(0)
        self._failed_walks = 0
        self._walked_from = -math.inf

    def run(self, rounds: Rounds, budget: Budget) -> None:
        """While pruning is promising, only a short MAP runs beside it: a rival can halve its speed."""
        ledger, pruning = self.ledger, Pruning(self.witnesses, self.problem, rounds)
        has_map = True

        def first_map(turn: Budget) -> bool:
            nonlocal has_map
            has_map = self.most_probable(turn, tuning.MMAP_FIRST_MAP_SECONDS)
            return False

        Scheduler(ledger, [(first_map, 1.0), (pruning.prune, 1.0)])(budget)
        if not ledger.done:
            further: list[Weighted] = [(self.most_probable, tuning.MMAP_EARLY_WEIGHT)] if has_map else []
            Scheduler(ledger, self._beside(pruning, rounds) + further)(budget)

    def _beside(self, pruning: Pruning, rounds: Rounds) -> list[Weighted]:
        budget, usual = self.ledger.budget, tuning.MMAP_USUAL_WEIGHT
        annealing = Annealing(self.witnesses)
        provers: list[Weighted] = [
            (pruning, tuning.MMAP_OWN_THREAD_WEIGHT if budget.threads > 1 else usual),
            (Probing(self.witnesses), usual),
            (annealing, tuning.EXACT_ANNEALING_WEIGHT if annealing.is_exact else usual),
            (self.pass_messages, usual),
            (self.climb, usual),
            (self.sum_everything, tuning.MMAP_LATE_WEIGHT),
            (self.reweigh, usual if rounds.is_last(budget) else tuning.MMAP_LATE_WEIGHT),
        ]
        if counting.suits(self.problem) and not counting.is_logical(self.ledger.problem):
            provers.append((self.count, usual))
        return provers

    def count(self, turn: Budget) -> bool:
        _count(self.witnesses, self.ledger.with_all_time(turn).fraction(tuning.MMAP_CANDIDATE_SHARE))
        return False

    def most_probable(self, turn: Budget, longest: float = math.inf) -> bool:
        """MAP over all variables: a candidate, and an upper bound that is good where few are summed.

        Each search starts afresh, so one whose bound could beat the ledger's gets a long run.
        """
        relaxed, budget = self._relaxed, self.ledger.with_all_time(turn)
        lower = relaxed.lower
        could_win = -math.inf < lower < self.ledger.upper
        share = budget.fraction(tuning.MMAP_MAXIMUM_SHARE if could_win else tuning.MMAP_CANDIDATE_SHARE)
        share = share.within(longest)
        seconds = share.seconds_left
        relaxed.problem = relaxed.problem.under(share)
        with contextlib.suppress(OverBudget):
            map_provers.prove_maximum(relaxed)
        ended = relaxed.closed or share.seconds_left > seconds / 2
        stalled = relaxed.lower == lower > -math.inf
        if relaxed.assignment is not None:
            self.witnesses.propose(relaxed.assignment, "the most probable assignment", budget)
        return not (ended or stalled)

    def sum_everything(self, turn: Budget) -> bool:
        """ln Z is an upper bound, and can be easy where putting the query last makes the model wide."""
        share = self.ledger.with_all_time(turn).fraction(tuning.MMAP_CANDIDATE_SHARE)
        if bound := exact_sum(sum_all(self.problem), budget=share):
            self.ledger.offer(bound, "the sum over all variables")
        return False

    def pass_messages(self, turn: Budget) -> bool:
        """A candidate from the next heuristic."""
        name, heuristic = self._heuristics.pop(0)
        budget = self.ledger.with_all_time(turn)
        share = budget.fraction(tuning.MMAP_CANDIDATE_SHARE)
        settings = Settings(tuning.MMAP_HEURISTIC_ITERATIONS, maximised=self.problem.maximised, budget=share)
        with contextlib.suppress(OverBudget):  # the scheduler might give another turn, with no heuristic left
            assignment = heuristic(self.problem.graph, settings).assignment
            if assignment is not None:
                self.witnesses.propose(assignment, name, budget)
        return bool(self._heuristics)

    def climb(self, turn: Budget) -> bool:
        """Local search from the best candidate, and a closer look at its sum."""
        best, budget = self.witnesses.best, self.ledger.with_all_time(turn)
        if best is None:
            return bool(self._heuristics)
        self._failed_walks = 0 if best.value > self._walked_from else self._failed_walks + 1
        self._walked_from = best.value
        if self._failed_walks >= tuning.MMAP_LOCAL_PATIENCE:
            return False
        if self._failed_walks and not best.settled:
            self.witnesses.refine(budget.fraction(tuning.MMAP_REFINING_SHARE))
        else:
            settings = Settings(maximised=self.problem.maximised, budget=budget)
            split = marginalmap.Split(self.problem.graph, settings)
            assignment = best.assignment
            for _ in range(tuning.MMAP_LOCAL_STEPS):
                assignment = marginalmap.neighbourhood_step(split, assignment, self._rng)
                if turn.spent:
                    break
            self.witnesses.propose(assignment, "local search", budget)
        return True

    def reweigh(self, turn: Budget) -> bool:
        """Forests with cycle inequalities; on later turns, mini-buckets on the tables that they leave."""
        budget = self.ledger.with_all_time(turn)
        if self._unfrustrated:
            return self._unfrustrated.round(budget)
        share = budget.fraction(tuning.MMAP_REWEIGHTING_SHARE)
        problem = prove_by_reweighting(self.ledger, self.problem.under(budget), share)
        self._unfrustrated = self.witnesses.branching(problem)
        return True
