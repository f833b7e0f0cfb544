"""Sums that take long or are out of reach: which prover runs when."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from threadpoolctl import threadpool_limits

from messagepassing.arrays import Floats
from messagepassing.budget import Budget, OverBudget
from polytope.provers.buckets import bound_sum
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import component_labels
from polytope.provers.reweighted import prove_by_reweighting
from polytope.provers.sums.exact import EXACT, ExactSum, exact_sum, fraction, without_barren
from polytope.provers.sums.narrowing import estimate_marginals, narrow, narrow_enough

# The shares of the time left that each stage may take.
ESTIMATE_SHARE = 0.08
ROUGH_SHARE = 0.6
VALUE_SHARE = 0.4  # for an exact ln Z alone, where that is easier than what was asked for
REWEIGHTING_SHARE = 0.4


def prove_hard_sum(ledger: Ledger, plan: ExactSum) -> Floats | None:
    budget = ledger.budget
    estimate = (
        estimate_marginals(ledger.problem, fraction(budget, ESTIMATE_SHARE)) if plan.marginals else None
    )
    with suppress(OverBudget):
        if (labels := component_labels(plan.problem.layout)).any():
            _prove_parts(ledger.split(plan.problem.under(budget), labels), plan.marginals, budget)
        else:
            _prove_connected(ledger, plan, budget)
    return estimate


def _prove_parts(ledgers: list[Ledger], marginals: bool, budget: Budget) -> None:
    """Finish the easy components, give each other one a rough bound, and then share out the time."""
    hard = []
    for index, ledger in enumerate(ledgers):
        share = fraction(budget, 1 / (len(ledgers) - index))
        plan = ExactSum(ledger.problem, marginals, share)
        if not plan.offer_if_short(ledger, share):
            bound_sum(ledger, plan.problem, fraction(share, ROUGH_SHARE), quick=True)
            hard.append((ledger, plan))
    for index, (ledger, plan) in enumerate(hard):
        with suppress(OverBudget):
            _prove_connected(ledger, plan, fraction(budget, 1 / (len(hard) - index)))


def _prove_connected(ledger: Ledger, plan: ExactSum, budget: Budget) -> None:
    """A rough bound; then the exact sum if it is in reach, and otherwise ever tighter bounds."""
    problem = plan.problem
    if ledger.lower == -math.inf:
        bound_sum(ledger, problem, fraction(budget, ROUGH_SHARE), quick=True)
    if narrow_enough(ledger) if plan.marginals else ledger.closed:
        return
    plan.search(budget)
    if plan.offer(ledger, budget):
        return
    ancestors = without_barren(problem.under(fraction(budget, VALUE_SHARE)))
    easier = plan.marginals or ancestors.layout.variable_count < problem.layout.variable_count
    if easier and (bound := exact_sum(ancestors)):
        ledger.offer(bound, EXACT)

    def by_reweighting(share: Budget) -> None:
        unfrustrated = prove_by_reweighting(ledger, problem.under(share), fraction(share, REWEIGHTING_SHARE))
        bound_sum(ledger, problem if plan.marginals else unfrustrated, share)

    other = functools.partial(narrow if plan.marginals else bound_sum, ledger, problem)
    _side_by_side([other] if ledger.closed else [by_reweighting, other], budget)


def _side_by_side(jobs: list[Callable[[Budget], None]], budget: Budget) -> None:
    """Run the jobs at once, each with a part of the memory; or in turn, each with a part of the time."""
    width = min(budget.threads, len(jobs))
    memory, threads = budget.memory // width, budget.threads // width

    def run(index: int) -> None:
        share = fraction(budget, 1 if width == len(jobs) else 1 / (len(jobs) - index))
        with suppress(OverBudget):
            jobs[index](share.within(memory=memory, threads=threads))

    with threadpool_limits(threads), ThreadPoolExecutor(width) as pool:
        list(pool.map(run, range(len(jobs))))
