"""Checked tree-reweighted bounds with cycle inequalities, on ln Z and on marginal MAP, without cvxpy."""

import math

import numpy as np

from messagepassing import Budget, FactorGraph, Model, OverBudget
from messagepassing.budget import clock
from messagepassing.cycles.projection import MAX_LINKS
from messagepassing.cycles.separation import NEARBY, UNLIMITED
from messagepassing.regions import greedy_cover
from messagepassing.sumproduct.trw import TrwDual
from polytope.programs.forests import mixture_bound, reparameterised
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.maxima import factorwise
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import presolve, tidy


def prove_by_reweighting(ledger: Ledger, problem: Problem, budget: Budget) -> Problem:
    """Offer upper bounds until they stop improving or the budget ends.

    Returns the problem with the last multipliers and messages applied. Its value is no lower, and since
    its tables are no longer frustrated, mini-buckets may be much tighter on it than on the original.
    """
    try:
        problem = tidy(problem)
        layout = problem.layout
        if layout.factor_count == layout.variable_count or factorwise(problem).upper == -math.inf:
            ledger.offer(factorwise(problem), "table maxima")
            return problem
        budget.require(tuning.TRW_BYTES_PER_TERM * layout.sizes[layout.slot_factors].sum(dtype=float))
        graph, maximised = problem.graph, problem.maximised
        forests = greedy_cover(graph, maximised, by_strength=True, most=tuning.TRW_MAX_COVER, budget=budget)
        dual = TrwDual(graph, maximised, forests)
        budget.require()
        _descend(ledger, problem, dual, budget)
        return reparameterised(problem, dual)
    except OverBudget:
        return problem


def forest_value(forest: Problem) -> Bound:
    """By vectorised rounds of elimination, which suit a forest of any size."""
    return factorwise(presolve(forest, least_share=0))


def warm_up() -> None:
    """Compile the kernels that `prove_by_reweighting` uses."""
    graph = FactorGraph.of(Model.from_tables([2] * 3, [([(0, 1), (1, 2), (0, 2)], 9 - 8 * np.eye(2))]))[0]
    dual = TrwDual(graph, np.zeros(3, bool), greedy_cover(graph))
    dual.minimise(1, Budget())
    dual.separate(NEARBY, tuning.TRW_LEAST_VIOLATION, Budget())


def _descend(ledger: Ledger, problem: Problem, dual: TrwDual, budget: Budget) -> None:
    """Rounds of descent, each with new inequalities, a lower temperature and, at times, another forest."""
    values: list[float] = []
    checked_at = -math.inf
    seconds_per_forest = 0.0  # of the last check
    while True:
        forests = len(dual.forests.weights)
        reserve = tuning.TRW_CHECK_RESERVE * seconds_per_forest * forests
        working = budget.within(budget.seconds_left - reserve) if values else budget.fraction(1 / 2)
        temperature = max(tuning.TRW_COLDEST, tuning.TRW_COOLING ** len(values))
        values.append(dual.minimise(tuning.TRW_ROUND_ITERATIONS, working, temperature))
        finished = ledger.done or (working.spent and len(values) > 1) or _stalled(values, ledger.lower)
        if finished or (clock() - checked_at) * tuning.TRW_CHECKING_SHARE > reserve:
            started = clock()
            label = f"{forests} forests"
            if cycles := len(dual.cuts.binding()):
                label += f" and {cycles} cycle inequalities"
            ledger.offer(mixture_bound(problem, dual, forest_value), label)
            checked_at = clock()
            seconds_per_forest = (checked_at - started) / forests
        if finished:
            return
        thorough = len(values) > tuning.TRW_CHEAP_ROUNDS and len(values) % 2 == 0
        if dual.projection.link_count <= MAX_LINKS:
            reach = UNLIMITED if thorough else NEARBY
            dual.separate(reach, tuning.TRW_LEAST_VIOLATION, budget.fraction(tuning.TRW_SEPARATING_SHARE))
        if thorough and dual.reweightings < tuning.TRW_EXTRA_FORESTS:
            dual.reweight()


def _stalled(values: list[float], lower: float) -> bool:
    if not math.isfinite(values[-1]):
        return True
    if len(values) <= tuning.TRW_PATIENCE:
        return False
    gap = values[-1] - lower if lower > -math.inf else values[0] - values[-1]
    progress = min(values[: -tuning.TRW_PATIENCE]) - min(values[-tuning.TRW_PATIENCE :])
    return progress <= tuning.TRW_LEAST_PROGRESS * abs(gap) + 1e-9
