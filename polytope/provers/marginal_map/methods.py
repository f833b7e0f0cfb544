"""The methods that share the time with branch and bound on a hard marginal-MAP problem."""

import contextlib
import math

import numpy as np

from messagepassing import marginalmap
from messagepassing.budget import Budget, OverBudget
from messagepassing.inference import Settings
from polytope.proof.rules.entropy import maximise, sum_all
from polytope.provers.map import prove_maximum
from polytope.provers.marginal_map.neighbourhoods import improved, with_likely_states
from polytope.provers.marginal_map.witnesses import Branching, Witnesses
from polytope.provers.partition import exact_sum
from polytope.provers.reweighted import prove_by_reweighting
from polytope.provers.scheduler import Scheduler, Weighted

OWN_THREAD, EARLY, USUAL, LATE = 8.0, 3.0, 2.0, 0.6  # claims on the time
HEURISTICS = {
    "mixed-product": marginalmap.mixed_product,
    "hybrid messages": marginalmap.hybrid,
    "EM": marginalmap.em,
}
HEURISTIC_ITERATIONS = 50
WALK, WALK_PATIENCE = 5, 4  # steps of local search between sums, and walks in a row that may fail
CANDIDATE_SHARE, MAP_SHARE, REFINING_SHARE, REWEIGHTING_SHARE = 0.1, 0.7, 0.5, 0.35  # of the time left


class Methods:
    """Each method works for about a turn, and says whether it wants another."""

    def __init__(self, witnesses: Witnesses) -> None:
        self.witnesses, self.ledger, self.problem = witnesses, witnesses.ledger, witnesses.problem
        self._relaxed = witnesses.reporting(maximise(self.problem))
        self._unfrustrated: Branching | None = None
        self._heuristics, self._rng = list(HEURISTICS), np.random.default_rng(0)
        self._failed_walks, self._walked_from = 0, -math.inf

    def run(self, branching: Branching) -> None:
        budget = self.ledger.budget
        claims: list[Weighted] = [
            (branching, OWN_THREAD if budget.threads > 1 else USUAL),
            (self.most_probable, EARLY),
            (self.pass_messages, USUAL),
            (self.climb, USUAL),
            (self.sum_everything, LATE),
            (self.reweigh, USUAL if branching.rounds.is_last(budget) else LATE),
        ]
        Scheduler(self.ledger, claims)(budget)

    def most_probable(self, turn: Budget) -> bool:
        """MAP over all variables: a candidate, and an upper bound that is good where few are summed.

        Each search starts afresh, so one whose bound could beat the ledger's gets a long run.
        """
        ledger, relaxed = self.ledger, self._relaxed
        budget, promising = self.witnesses.untimed(turn), -math.inf < relaxed.lower < ledger.upper
        share = budget.fraction(MAP_SHARE if promising else CANDIDATE_SHARE)
        relaxed.problem, seconds, lower = relaxed.problem.under(share), share.seconds_left, relaxed.lower
        with contextlib.suppress(OverBudget):
            prove_maximum(relaxed)
        ended = relaxed.closed or share.seconds_left > seconds / 2
        stalled = relaxed.lower == lower > -math.inf
        if relaxed.assignment is not None:
            self.witnesses.propose(relaxed.assignment, "the most probable assignment", budget)
        return not (ended or stalled)

    def sum_everything(self, turn: Budget) -> bool:
        """ln Z is an upper bound, and can be easy where putting the query last makes the model wide."""
        share = self.witnesses.untimed(turn).fraction(CANDIDATE_SHARE)
        if bound := exact_sum(sum_all(self.problem), budget=share):
            self.ledger.offer(bound, "the sum over all variables")
        return False

    def pass_messages(self, turn: Budget) -> bool:
        """A candidate from the next heuristic."""
        name, budget = self._heuristics.pop(0), self.witnesses.untimed(turn)
        share = budget.fraction(CANDIDATE_SHARE)
        settings = Settings(HEURISTIC_ITERATIONS, maximised=self.problem.maximised, budget=share)
        assignment = HEURISTICS[name](self.problem.graph, settings).assignment
        if assignment is not None:
            self.witnesses.propose(assignment, name, budget)
        return bool(self._heuristics)

    def climb(self, turn: Budget) -> bool:
        """Local search from the best candidate, and a closer look at its sum."""
        best, budget = self.witnesses.best, self.witnesses.untimed(turn)
        if best is None:
            return bool(self._heuristics)
        self._failed_walks = 0 if best.value > self._walked_from else self._failed_walks + 1
        self._walked_from = best.value
        if self._failed_walks >= WALK_PATIENCE:
            return False
        if self._failed_walks and not best.settled:
            self.witnesses.refine(budget.fraction(REFINING_SHARE))
        else:
            assignment = with_likely_states(self.problem, best.assignment, budget)
            for _ in range(WALK):
                assignment = improved(self.problem, assignment, self._rng, budget)
                if turn.spent:
                    break
            self.witnesses.propose(assignment, "local search", budget)
        return True

    def reweigh(self, turn: Budget) -> bool:
        """Forests with cycle inequalities; on later turns, mini-buckets on the tables that they leave."""
        if self._unfrustrated:
            return self._unfrustrated(turn)
        budget = self.witnesses.untimed(turn)
        share = budget.fraction(REWEIGHTING_SHARE)
        problem = prove_by_reweighting(self.ledger, self.problem.under(budget), share)
        self._unfrustrated = Branching(self.witnesses, problem)
        return True
