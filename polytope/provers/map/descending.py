"""Lower the bound by message passing, as far as is worth it, and have the checker apply the messages."""

import math

from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.maxproduct.clusters import nested_arcs
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import BYTES_PER_STEP, PrimalDual
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.rules.shifts import shift
from polytope.provers.ledger import Ledger
from polytope.provers.map.incumbents import round_beliefs, round_tables

BATCH, ROUNDS = 15, 10  # sweeps between roundings, and the most rounds of the primal-dual method
SWEEPS_STALL = 0.25  # of the gap: a batch that closes less hands over to the primal-dual method
SETTLED = 0.02  # of the gap: that method ends when it promises less
CONSISTENT = 0.05  # and when its beliefs disagree by less
PRUNABLE = 0.3  # of the entries: with no more within the gap, it is time to prune


def descend(
    ledger: Ledger, problem: Problem, budget: Budget, rounds: int = ROUNDS
) -> tuple[Problem, Floats | None]:
    """The reparameterised problem, and the relaxation's beliefs if the primal-dual method came to run."""
    dual, beliefs = Dual(problem.graph, budget, nested_arcs(problem.layout)), None
    while True:
        before = dual.value
        dual.trws(BATCH)
        round_tables(ledger, problem, dual.reparameterised(), budget)
        if _finished(ledger, dual) or not before - dual.value > SWEEPS_STALL * _gap(ledger, dual):
            break
    if rounds and not _finished(ledger, dual) and BYTES_PER_STEP * dual.steps < budget.memory:
        dual, beliefs = _converge(ledger, problem, dual, rounds)
    return shift(problem, dual.parents, dual.children, dual.messages), beliefs


def _converge(ledger: Ledger, problem: Problem, dual: Dual, rounds: int) -> tuple[Dual, Floats]:
    method = PrimalDual(dual.copy())
    for _ in range(rounds):
        before, polished = dual.value, method.advance()
        dual = min(dual, polished, key=lambda one: one.value)
        round_beliefs(ledger, problem, polished.reparameterised(), method.beliefs, dual.budget)
        promise = max(before - dual.value, abs(polished.value - method.value))
        settled = promise < SETTLED * _gap(ledger, dual) and method.infeasibility < CONSISTENT
        if settled or _finished(ledger, dual) or _prunable(ledger, dual):
            break
    return dual, method.beliefs


def _gap(ledger: Ledger, dual: Dual) -> float:
    return min(dual.value - ledger.cutoff, dual.spread + 1)


def _finished(ledger: Ledger, dual: Dual) -> bool:
    return dual.value <= ledger.cutoff or dual.budget.spent or ledger.done


def _prunable(ledger: Ledger, dual: Dual) -> bool:
    possible = dual.tables > -math.inf
    near = slacks(dual.graph.layout, dual.tables) <= _gap(ledger, dual)
    return bool(near.sum() < PRUNABLE * possible.sum())
