"""The prover for `mmap`: branch and bound on the query, beside the methods that help it on either side."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from messagepassing import marginalmap
from messagepassing.budget import Budget, OverBudget
from messagepassing.inference import Settings
from polytope.proof.derivation import Problem
from polytope.proof.rules.entropy import maximise
from polytope.proof.rules.maxima import factorwise
from polytope.provers import buckets, maximum, reweighted, sums
from polytope.provers.ledger import Ledger
from polytope.provers.maximum.portfolio import Part, Portfolio
from polytope.provers.mixed.neighbourhoods import improved, with_likely_states
from polytope.provers.mixed.witnesses import Witnesses
from polytope.provers.presolve import presolve

MEMORY_SHARE = 0.75  # for the parts at work; the rest holds the tables of mini-buckets that wait
MAP_PATIENCE = 1.0  # seconds of a turn, after which a MAP search that changed nothing is given up
HEURISTIC_ITERATIONS = 50
WALK, WALK_PATIENCE = 3, 4  # steps of local search between sums, and walks in a row that may fail
REWEIGHTING_SHARE = 0.25  # of the time left


def prove_mixed(ledger: Ledger) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no method can do more."""
    if not ledger.problem.maximised.any():
        sums.prove_sum(ledger)
        return
    problem = presolve(ledger.problem)
    ledger.offer(factorwise(problem), "elimination")
    if not ledger.done:
        Methods(ledger, problem).run(ledger.budget)


def warm_up() -> None:
    """Compile every kernel that `prove_mixed` can reach."""
    sums.warm_up()
    maximum.warm_up()


class Methods:
    """Each method that takes a budget is a part of the portfolio."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self.ledger, self.problem = ledger, problem
        self.witnesses, self.rng = Witnesses(ledger, problem), np.random.default_rng(0)
        self.relaxed: Ledger | None = None
        self.unfrustrated: Part | None = None
        self.methods = [
            ("mixed-product", marginalmap.mixed_product),
            ("hybrid message passing", marginalmap.hybrid),
            ("EM", marginalmap.em),
        ]
        self.failed_walks, self.walked = 0, -math.inf

    def run(self, budget: Budget) -> None:
        ledger, problem = self.ledger, self.problem
        if not problem.maximised.any():
            self.witnesses.propose(np.full(problem.layout.variable_count, -1), "elimination", budget)
            share = problem.under(budget.within(budget.seconds_left / 2))
            sums.prove_sum(Ledger(share, ledger.gap, self._pass_on))
            self.witnesses.refine(budget)
            return
        branching = self._branching(problem)
        with contextlib.suppress(OverBudget):
            branching(budget)  # its first round settles most problems
        parts: list[tuple[Part, float]] = [
            (branching, 8 if budget.threads > 1 else 2),
            (self.most_probable, 3),
            (self.climb, 2),
            (self.pass_messages, 0.7),
            (self.reweigh, 0.5),
        ]
        if not ledger.done:
            Portfolio(ledger, parts)(budget.within(memory=int(MEMORY_SHARE * budget.memory)))
        if not ledger.done:
            self.witnesses.refine(budget)

    def _pass_on(self, source: Ledger, label: str) -> None:
        self.ledger.offer(source.best(), label)

    def _untimed(self, turn: Budget) -> Budget:
        """For work that sizes itself, and would be lost if it were cut short."""
        return self.ledger.budget.within(memory=turn.memory, threads=turn.threads)

    def _branching(self, problem: Problem) -> Part:
        label = "search over mini-buckets"
        rounds = buckets.Rounds(self.ledger, problem)

        def part(turn: Budget) -> bool | None:
            before, budget = self.ledger.interval, self._untimed(turn)
            rounds.found = lambda states, value: self.witnesses.propose(states, label, budget, value)
            more = rounds.round(budget)
            return self.ledger.interval is not before if more and not rounds.finished else None

        return part

    def reweigh(self, turn: Budget) -> bool | None:
        """Forests with cycle inequalities; on later turns, mini-buckets on the tables that they leave."""
        if self.unfrustrated:
            return self.unfrustrated(turn)
        budget, upper = self._untimed(turn), self.ledger.upper
        share = budget.within(REWEIGHTING_SHARE * budget.seconds_left)
        problem = reweighted.prove_by_reweighting(self.ledger, self.problem.under(budget), share)
        self.unfrustrated = self._branching(problem)
        return self.ledger.upper < upper

    def most_probable(self, turn: Budget) -> bool | None:
        """MAP over all variables: a candidate, and an upper bound where few variables are summed."""
        ledger, before = self.ledger, self.ledger.interval
        self.relaxed = relaxed = self.relaxed or Ledger(maximise(self.problem), ledger.gap, self._pass_on)
        relaxed.problem, seconds, lower = relaxed.problem.under(turn), turn.seconds_left, relaxed.lower
        with contextlib.suppress(OverBudget):
            maximum.prove_maximum(relaxed)
        if relaxed.assignment is not None:
            self.witnesses.propose(relaxed.assignment, "the most probable assignment", self._untimed(turn))
        useless = relaxed.lower >= ledger.upper and relaxed.lower == lower and seconds > MAP_PATIENCE
        return None if relaxed.closed or useless or not turn.spent else ledger.interval is not before

    def pass_messages(self, turn: Budget) -> bool | None:
        (label, method), before = self.methods.pop(0), self.ledger.interval
        settings = Settings(HEURISTIC_ITERATIONS, maximised=self.problem.maximised, budget=turn)
        assignment = method(self.problem.graph, settings).assignment
        if assignment is not None:
            self.witnesses.propose(assignment, label, self._untimed(turn))
        return self.ledger.interval is not before if self.methods else None

    def climb(self, turn: Budget) -> bool | None:
        """Local search from the best candidate; once that has stalled, a tighter bound on its sum."""
        best, before, budget = self.witnesses.best, self.ledger.interval, self._untimed(turn)
        if best is None:
            return False
        self.failed_walks, self.walked = 0 if best.value > self.walked else self.failed_walks + 1, best.value
        if self.failed_walks >= WALK_PATIENCE:
            self.witnesses.refine(turn)
            return None if best.settled else self.ledger.interval is not before
        assignment = with_likely_states(self.problem, best.assignment, budget)
        for _ in range(WALK):
            assignment = improved(self.problem, assignment, self.rng, budget)
        self.witnesses.propose(assignment, "local search", budget)
        return self.ledger.interval is not before
