"""The search for the marginals of all factors."""

from contextlib import suppress
from dataclasses import replace

from messagepassing import OverBudget
from polytope.proof.derivation import Problem
from polytope.proof.rules.factor_marginals import report_entries, shrink
from polytope.proof.rules.marginals import Believed, carry_back
from polytope.proof.rules.shifts import propagate
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.partition.exact import EXACT, ExactSum
from polytope.provers.partition.strategy import prove_sum


def prove_factor_marginals(ledger: Ledger) -> None:
    """One exact sum gives them all. Failing that, the variables' marginals bound them."""
    with suppress(OverBudget):
        if _sum_exactly(ledger, ledger.problem.under(ledger.budget.fraction(tuning.FACTOR_SUM_SHARE))):
            return
    plain = ledger.reporting(replace(ledger.problem, terms=()), ledger.gap)
    try:
        prove_sum(plain)
    finally:
        ledger.estimate = plain.estimate


def _sum_exactly(ledger: Ledger, problem: Problem) -> bool:
    spread = propagate(problem, tuning.PROPAGATION_ROUNDS)
    small = shrink(spread)
    bound = ExactSum(small, True, problem.budget, as_given=True).run(problem.budget)
    if bound is None:
        return False
    ledger.offer(bound, EXACT)
    if isinstance(bound, Believed):  # it is not if Z = 0, or if the sum had to condition
        entries = report_entries(ledger.problem, spread, carry_back(small.under(ledger.budget), bound))
        ledger.offer_findings(entries, EXACT)
    return True
