"""Largest cliques and stable sets of dense graphs, and QUBOs whose couplings are all penalties."""

import math

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget
from messagepassing.arrays import Bools, Ints
from messagepassing.budget import clock
from messagepassing.maxproduct import anneal
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.stable_sets import CAP, MAX_VARIABLES, stable_set_search, stable_sets
from polytope.proof.whole_costs import MAX_EXPONENT
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.scheduler import overtime

NAME = "a search with colouring bounds"


class StableSetSearch:
    """A prover. Each round proves a lower ceiling than the last, with several times as many nodes."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger, self._problem = ledger, problem
        largest_gain = slacks(problem.layout, problem.graph.theta)[: problem.layout.state_count].max()
        self._exponent = int(np.clip(math.frexp(2 * largest_gain / CAP)[1], -MAX_EXPONENT, MAX_EXPONENT))
        sets = stable_sets(problem, self._exponent)
        self._total, self._unit = int(sets.gains.sum()), sets.whole.unit
        self._empty_score = sets.whole.upper(self._total)
        self._order = _degeneracy_order(sets.penalties == CAP)
        self._step, self._finished = math.inf, False
        self._nodes, self._seconds = 0, 0.0  # of the last round

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether many pairs have a cost, each only where both variables are in their better states."""
        layout, graph, count = problem.layout, problem.graph, problem.layout.variable_count
        if not (1 < count <= MAX_VARIABLES and graph.is_binary and graph.is_pairwise):
            return False
        if layout.factor_count - count < tuning.LEAST_COLOURING_DENSITY * count * (count - 1) / 2:
            return False
        better = (graph.unary[1::2] >= graph.unary[::2]).astype(np.int64)
        slack = slacks(layout, graph.theta)
        slack[layout.selected_entries(better)] = 0
        return bool(np.isfinite(slack).all()) and not slack[layout.state_count :].any()

    def begin(self, budget: Budget) -> None:
        """Find a good set, and try to finish in one round."""
        graph, layout = self._problem.graph, self._problem.layout
        slack = slacks(layout, graph.theta)
        largest_gain = slack[: layout.state_count].max()
        mild = FactorGraph(layout, -np.minimum(slack, tuning.MILD_PENALTY * largest_gain))
        empty = layout.best_states(-graph.unary)
        found = anneal(mild, empty, tuning.STABLE_SET_ANNEALING_SWEEPS, budget)
        self._ledger.offer_assignment(self._problem, empty, NAME)
        self._ledger.offer_assignment(self._problem, found, "annealing")
        self._round(budget)

    def __call__(self, turn: Budget) -> bool:
        while not (turn.spent or self._ledger.closed or self._finished):
            seconds = max(turn.seconds_left, tuning.LEAST_ROUND_GROWTH**2 * self._seconds)
            self._round(overtime(self._ledger, turn, seconds))
        return not self._finished

    def _round(self, budget: Budget) -> None:
        """Prove a ceiling one step below the upper bound, or find the optimum above it."""
        ledger, began = self._ledger, clock()
        ceiling = max(ledger.cutoff, ledger.upper - self._step)
        threshold = math.floor(np.clip((ceiling - self._empty_score) / self._unit, 0, self._total))
        try:
            bound = stable_set_search(self._problem.under(budget), self._exponent, self._order, threshold)
        except OverBudget:
            self._finished = not budget.spent  # it was memory that ran out
            self._step = max(min(self._step, ledger.width) / 2, 2 * self._unit)
            return
        if bound.hint is not None:
            ledger.offer_assignment(self._problem, bound.hint, NAME)
        ledger.offer(bound, NAME)
        self._finished = bound.hint is not None or not threshold or ceiling <= ledger.cutoff
        if bound.nodes < tuning.LEAST_ROUND_GROWTH * self._nodes:
            self._step *= 2
        self._step = min(self._step, ledger.width / 2)
        self._nodes, self._seconds = bound.nodes, clock() - began


def _degeneracy_order(conflicts: Bools) -> Ints:
    """From the last place to the first, the variable that conflicts with most of those not yet placed."""
    degrees = conflicts.sum(axis=1)
    order = np.zeros(len(degrees), np.int64)
    for place in reversed(range(len(order))):
        order[place] = variable = degrees.argmax()
        degrees -= conflicts[variable]
        degrees[variable] = -1
    return order
