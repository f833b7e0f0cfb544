"""The search for `mmap`: branch and bound, then other methods beside it. Those are imported late."""

import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from messagepassing import Beliefs, Budget, OverBudget, Settings, marginalmap
from messagepassing.arrays import Ints
from messagepassing.maxproduct import decode
from messagepassing.satisfiability import possible_assignment
from polytope.proof.derivation import Problem
from polytope.proof.rules.entropy import maximise, sum_all
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.reductions import fix
from polytope.provers import map as map_provers, partition, tuning
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets import Rounds, bound_sum
from polytope.provers.partition.exact import EXACT, exact_sum
from polytope.provers.presolve import presolve
from polytope.provers.scheduler import Policy, Scheduler, Weighted
from polytope.provers.tree_reweighting import prove_by_reweighting


def prove_mixed(ledger: Ledger) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no method can do more."""
    budget = ledger.budget
    if not ledger.problem.maximised.any():
        partition.prove_sum(ledger)
        return
    problem = presolve(ledger.problem)
    ledger.offer(factorwise(problem), "elimination")
    witnesses = Witnesses(ledger, problem)
    if not problem.maximised.any():  # presolving has settled the query, but each side needs its own sum
        witnesses.propose(np.full(problem.layout.variable_count, -1), "elimination", budget)
        if not ledger.done:
            half = problem.under(budget.fraction(1 / 2))
            partition.prove_sum(ledger.reporting(half, ledger.gap))
    elif not ledger.done:
        rounds = witnesses.branching(problem)

        def short_round(turn: Budget) -> bool:
            longest = min(tuning.LONE_ROUND_SHARE * turn.seconds_left, tuning.LONE_ROUND_SECONDS)
            return rounds.seconds < longest and rounds.round(witnesses.untimed(turn))

        Scheduler(ledger, [(short_round, 1.0)], Policy.IN_ORDER)(budget)
        if not ledger.done and ledger.lower == -math.inf:
            witnesses.satisfy(budget)
        if not ledger.done:
            Scheduler(ledger, Methods(witnesses).beside(rounds))(budget)
    if not ledger.done:
        witnesses.refine(budget)


def warm_up() -> None:
    """Compile every kernel that `prove_mixed` can reach."""
    partition.warm_up()
    map_provers.warm_up()


class Candidate(NamedTuple):
    value: float  # that it is known to reach, though perhaps not checked
    assignment: Ints  # of the reduced problem; a summed variable has a likely state, or −1
    label: str
    settled: bool  # whether more time cannot raise the ledger's lower bound through it


class Witnesses:
    """Takes candidates for a reduced form of the ledger's problem, from any thread, and keeps the best.

    A candidate's checked lower bound comes from fixing the query, and summing over the rest.
    """

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self.ledger, self.problem = ledger, problem
        self._candidates: dict[bytes, Candidate] = {}

    @property
    def best(self) -> Candidate | None:
        return max(list(self._candidates.values()), key=lambda candidate: candidate.value, default=None)

    def propose(self, assignment: Ints, label: str, budget: Budget, value: float = -math.inf) -> None:
        """Take a first look at a candidate that is new, or note that a known one reaches `value`."""
        if known := self._candidates.get(self._key(assignment)):
            self._candidates[self._key(assignment)] = known._replace(value=max(value, known.value))
        else:
            self._sum(Candidate(value, assignment, label, False), budget, tuning.NEW_CANDIDATE_SHARE)

    def satisfy(self, budget: Budget) -> None:
        """Take a candidate from the SAT solver, if decoding finds no possible assignment."""
        graph = self.problem.graph
        decoding = budget.fraction(tuning.WITNESS_DECODING_SHARE)
        if not graph.has_zeros or graph.score(guess := decode(graph, decoding)) > -math.inf:
            return
        share = budget.fraction(tuning.FIRST_WITNESS_SHARE).within(tuning.FIRST_WITNESS_SECONDS)
        with contextlib.suppress(OverBudget):
            if (found := possible_assignment(graph, share, guess)) is not None:
                candidate = Candidate(-math.inf, found, "a possible assignment", False)
                self._sum(candidate, budget, tuning.NEW_CANDIDATE_SHARE)

    def refine(self, budget: Budget) -> None:
        """Spend the budget on the best candidate's sum."""
        if (best := self.best) and not best.settled:
            self._sum(best, budget, 1.0)

    def branching(self, problem: Problem) -> Rounds:
        """Branch and bound on the query of a problem derived from this one. It proposes what it finds."""

        def found(assignment: Ints, value: float, budget: Budget) -> None:
            lifted = problem.assignment_in(self.problem, assignment)
            value = value if problem is self.problem else -math.inf  # cycle terms overstate it
            self.propose(lifted, "search over mini-buckets", budget, value)

        return Rounds(self.ledger, problem, found)

    def untimed(self, turn: Budget) -> Budget:
        """A turn's memory and threads with all the time left, for work that would be lost if cut short."""
        return self.ledger.budget.within(memory=turn.memory, threads=turn.threads)

    def _key(self, assignment: Ints) -> bytes:
        return assignment[self.problem.maximised].astype(np.int64).tobytes()

    def _sum(self, candidate: Candidate, budget: Budget, share: float) -> None:
        ledger, root = self.ledger, self.ledger.problem
        states = self.problem.assignment_in(root, np.maximum(candidate.assignment, 0))
        fixed = fix(root.under(budget), np.where(root.maximised, states, -1))
        own = ledger.reporting(fixed, 0.0, candidate.label)
        exact = exact_sum(fixed, budget=budget.fraction(share))
        if exact:
            own.offer(exact, EXACT)
        else:
            ledger.offer(factorwise(fix(root, states)), candidate.label)  # the sum is at least this one term
            bound_sum(own, fixed, budget, quick=share < 1)
        settled = exact is not None or own.upper <= ledger.cutoff
        value = max(candidate.value, own.lower)
        self._candidates[self._key(candidate.assignment)] = candidate._replace(value=value, settled=settled)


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

    def beside(self, rounds: Rounds) -> list[Weighted]:
        def branch(turn: Budget) -> bool:
            return rounds.round(self.witnesses.untimed(turn))

        budget, usual = self.ledger.budget, tuning.MMAP_USUAL_WEIGHT
        return [
            (branch, tuning.MMAP_OWN_THREAD_WEIGHT if budget.threads > 1 else usual),
            (self.most_probable, tuning.MMAP_EARLY_WEIGHT),
            (self.pass_messages, usual),
            (self.climb, usual),
            (self.sum_everything, tuning.MMAP_LATE_WEIGHT),
            (self.reweigh, usual if rounds.is_last(budget) else tuning.MMAP_LATE_WEIGHT),
        ]

    def most_probable(self, turn: Budget) -> bool:
        """MAP over all variables: a candidate, and an upper bound that is good where few are summed.

        Each search starts afresh, so one whose bound could beat the ledger's gets a long run.
        """
        relaxed, budget = self._relaxed, self.witnesses.untimed(turn)
        lower = relaxed.lower
        could_win = -math.inf < lower < self.ledger.upper
        share = budget.fraction(tuning.MMAP_MAXIMUM_SHARE if could_win else tuning.MMAP_CANDIDATE_SHARE)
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
        share = self.witnesses.untimed(turn).fraction(tuning.MMAP_CANDIDATE_SHARE)
        if bound := exact_sum(sum_all(self.problem), budget=share):
            self.ledger.offer(bound, "the sum over all variables")
        return False

    def pass_messages(self, turn: Budget) -> bool:
        """A candidate from the next heuristic."""
        name, heuristic = self._heuristics.pop(0)
        budget = self.witnesses.untimed(turn)
        share = budget.fraction(tuning.MMAP_CANDIDATE_SHARE)
        settings = Settings(tuning.MMAP_HEURISTIC_ITERATIONS, maximised=self.problem.maximised, budget=share)
        assignment = heuristic(self.problem.graph, settings).assignment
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
        budget = self.witnesses.untimed(turn)
        if self._unfrustrated:
            return self._unfrustrated.round(budget)
        share = budget.fraction(tuning.MMAP_REWEIGHTING_SHARE)
        problem = prove_by_reweighting(self.ledger, self.problem.under(budget), share)
        self._unfrustrated = self.witnesses.branching(problem)
        return True
