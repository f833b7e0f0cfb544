"""The prover for `mmap`."""

import numpy as np

from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.provers import partition
from polytope.provers.ledger import Ledger
from polytope.provers.marginal_map.witnesses import Branching, Witnesses
from polytope.provers.presolve import presolve

ALONE_SHARE, LONG = 0.1, 10.0  # rounds within this share of the time, or of LONG seconds, run alone


def prove_mixed(ledger: Ledger) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no method can do more."""
    if not ledger.problem.maximised.any():
        partition.prove_sum(ledger)
        return
    problem = presolve(ledger.problem)
    ledger.offer(factorwise(problem), "elimination")
    witnesses = Witnesses(ledger, problem)
    if not problem.maximised.any():
        _prove_forced(ledger, problem, witnesses)
    elif not ledger.done:
        branching = Branching(witnesses, problem)
        while (
            branching.rounds.seconds < ALONE_SHARE * min(ledger.budget.seconds_left, LONG) and not ledger.done
        ):
            if not branching(ledger.budget):
                break
        if not ledger.done:
            from polytope.provers.marginal_map.methods import (
                Methods,  # slow to import, and easy problems need none
            )

            Methods(witnesses).run(branching)
    if not ledger.done:
        witnesses.refine(ledger.budget)


def warm_up() -> None:
    """Compile every kernel that `prove_mixed` can reach."""
    from messagepassing import generators
    from messagepassing.sumproduct.bp import bp
    from polytope.provers.map import warm_up as warm_up_map

    partition.warm_up()
    warm_up_map()
    bp(FactorGraph.of(generators.grid(16))[0], Settings(1))  # its kernel for large binary models


def _prove_forced(ledger: Ledger, problem: Problem, witnesses: Witnesses) -> None:
    """Presolving has settled the query, so only a sum is left. Each side needs a proof of its own."""
    budget = ledger.budget
    witnesses.propose(np.full(problem.layout.variable_count, -1), "elimination", budget)
    if not ledger.done:
        partition.prove_sum(witnesses.reporting(problem.under(budget.fraction(1 / 2))))
