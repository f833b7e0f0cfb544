"""The prover for `pr` and `mar`. What only hard models need is imported when they need it."""

from __future__ import annotations

import numpy as np

from messagepassing import elimination
from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import ExactSum, probed
from polytope.provers.partition.trees import Tree

PRESOLVE_SHARE, PROBING_SHARE = 0.5, 0.15  # of the time left


def prove_sum(ledger: Ledger, marginals: bool = False) -> Floats | None:
    """Bound ln Z, and the marginals if asked. Returns an estimate of them unless their bounds are exact."""
    budget = ledger.budget
    plan = ExactSum(ledger.problem, marginals, budget.fraction(PRESOLVE_SHARE))
    if plan.offer_if_short(ledger, budget):
        return None
    smaller = probed(plan.problem.under(budget.fraction(PROBING_SHARE)))
    if smaller.origin is not plan.problem.origin:
        plan = ExactSum(smaller, marginals, budget.fraction(PRESOLVE_SHARE))
        if plan.offer_if_short(ledger, budget):
            return None

    from polytope.provers.partition.bounding import prove_hard_sum

    return prove_hard_sum(ledger, plan)


def warm_up() -> None:
    """Compile every kernel that `prove_sum` can reach."""
    from messagepassing.sumproduct import mean_field
    from polytope.provers import mini_buckets, reweighted

    for package in (elimination, mean_field, mini_buckets, reweighted):
        package.warm_up()
    one_variable = Layout(np.array([2]), np.arange(2), np.arange(1))
    Tree.of_order(one_variable, np.arange(1)).annealed(np.ones(1), 0, Budget())
