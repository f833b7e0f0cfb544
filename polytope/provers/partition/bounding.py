"""Sums that take long or are out of reach: which prover runs when."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from messagepassing.arrays import Floats
from messagepassing.budget import Budget, OverBudget
from polytope.provers.ledger import Ledger
from polytope.provers.mini_buckets import bound_sum
from polytope.provers.partition.exact import EXACT, ExactSum, exact_sum, without_barren
from polytope.provers.partition.narrowing import estimate_marginals, narrow, start_walks
from polytope.provers.presolve import component_labels

HOPELESS = 100  # a plan that takes this many times the time left will not come within it
BRIEF_SECONDS = 0.4  # the rough bound then gives way soon to the provers that go on to the end
# The shares of the time left that each stage may take.
ESTIMATE_SHARE = 0.08
ROUGH_SHARE = 0.6
VALUE_SHARE = 0.4  # for an exact ln Z alone, where that is easier than what was asked for
REWEIGHTING_SHARE = 0.4
WALK_SHARE = 0.5


def prove_hard_sum(ledger: Ledger, plan: ExactSum) -> Floats | None:
    """The exact sum if it is in reach, and otherwise bounds on each component.

    A rough bound comes first, so that both ends are finite whatever is cut off later.
    """
    budget, estimate = ledger.budget, None
    rough = budget.fraction(ROUGH_SHARE).within(BRIEF_SECONDS if _hopeless(plan, budget) else math.inf)
    bound_sum(ledger, plan.problem, rough, quick=True)
    if ledger.upper == -math.inf or (ledger.closed and not plan.marginals):
        return None
    if plan.marginals:
        estimate = estimate_marginals(ledger.problem, budget.fraction(ESTIMATE_SHARE))
    with suppress(OverBudget):
        plan.search(budget)
        if not plan.offer(ledger, budget):
            _prove_components(ledger, plan)
    return estimate


def _hopeless(plan: ExactSum, budget: Budget) -> bool:
    return plan.seconds > HOPELESS * budget.seconds_left


def _prove_components(whole: Ledger, plan: ExactSum) -> None:
    """Finish the easy ones, give each other one a rough bound, and then share out the time."""
    budget, marginals, hard = whole.budget, plan.marginals, []
    problem, labels = plan.problem.under(budget), component_labels(plan.problem.layout)
    if not labels.any():
        # Marginals are narrowed on a ledger's own problem, so the reduced one needs a ledger.
        _bound(whole.split(problem, labels)[0] if marginals else whole, plan, budget)
        return
    for index, ledger in enumerate(ledgers := whole.split(problem, labels)):
        share = budget.fraction(1 / (len(ledgers) - index))
        plan = ExactSum(ledger.problem, marginals, share)
        if not plan.offer_if_short(ledger, share):
            bound_sum(ledger, plan.problem, share.fraction(ROUGH_SHARE), quick=True)
            hard.append((ledger, plan))
    for index, (ledger, plan) in enumerate(hard):
        share = budget.fraction(1 / (len(hard) - index))
        plan.search(share)
        if not plan.offer(ledger, share):
            _bound(ledger, plan, share)


def _bound(ledger: Ledger, plan: ExactSum, budget: Budget) -> None:
    """Tighten the bounds on a problem that is out of exact reach."""
    problem = ledger.problem if plan.marginals else plan.problem
    ancestors = without_barren(problem.under(budget.fraction(VALUE_SHARE)))
    smaller = ancestors.layout.variable_count < problem.layout.variable_count
    if (smaller or (plan.marginals and not _hopeless(plan, budget))) and (bound := exact_sum(ancestors)):
        ledger.offer(bound, EXACT)

    def by_reweighting(share: Budget) -> None:
        from polytope.provers.reweighted import prove_by_reweighting  # SciPy is slow to load

        unfrustrated = prove_by_reweighting(ledger, problem.under(share), share.fraction(REWEIGHTING_SHARE))
        bound_sum(ledger, problem if plan.marginals else unfrustrated, share)

    other = partial(bound_sum, ledger, problem)
    if plan.marginals:
        # Walks are many short NumPy calls, which crawl beside another thread, so they begin alone.
        other = partial(narrow, start_walks(ledger, budget.fraction(WALK_SHARE)))
    _side_by_side([other] if ledger.closed else [by_reweighting, other], budget)


def _side_by_side(jobs: list[Callable[[Budget], None]], budget: Budget) -> None:
    """Run the jobs at once, each with a part of the memory; or in turn, each with a part of the time."""
    width = min(budget.threads, len(jobs))
    memory, threads = budget.memory // width, budget.threads // width

    def run(index: int) -> None:
        share = budget.fraction(1 if width == len(jobs) else 1 / (len(jobs) - index))
        with suppress(OverBudget):
            jobs[index](share.within(memory=memory, threads=threads))

    with ThreadPoolExecutor(width) as pool:
        list(pool.map(run, range(len(jobs))))
