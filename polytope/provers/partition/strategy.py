"""The search for `pr` and `mar`: which prover runs when. What only hard models need is imported late."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing import elimination, generators
from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.graph import FactorGraph
from messagepassing.inference import Settings
from polytope.proof.derivation import Problem
from polytope.proof.verdict import tolerance
from polytope.provers import mini_buckets
from polytope.provers.ledger import Ledger
from polytope.provers.partition.contraction import segment_for
from polytope.provers.partition.exact import EXACT, ExactSum, exact_sum, probed, without_barren
from polytope.provers.partition.restricted_sums import estimate, narrow
from polytope.provers.partition.self_avoiding_walk_tree import SelfAvoidingWalks
from polytope.provers.presolve import component_labels
from polytope.provers.scheduler import Policy, Prover, Scheduler

HOPELESS_SUM = 100  # a sum that takes this many times the time left will not come within it
BRIEF_ROUGH_BOUND_SECONDS = 0.4  # before a hopeless sum, since the provers that follow do the same and more
SUM_PRESOLVE_SHARE = 0.5  # of the time left, as are those below; only huge models use it up
PROBING_SHARE = 0.15  # it shrinks logical models a lot, and others not at all
ESTIMATE_SHARE = 0.08  # belief propagation settles in a few dozen sweeps, or never
ROUGH_BOUND_SHARE = 0.6  # its one round ends far sooner, except on models too large for anything else
VALUE_ALONE_SHARE = 0.4  # for an exact ln Z, where that is easier than what was asked for
SUM_REWEIGHTING_SHARE = 0.4  # the mini-buckets that follow on its tables gain more
WALKS_ALONE_SHARE = 0.5  # walks are many short NumPy calls, which crawl beside another thread


def prove_sum(ledger: Ledger, marginals: bool = False) -> None:
    """Bound ln Z, and the marginals if asked. Unless that is quick, the ledger also gets an estimate."""
    budget = ledger.budget
    plan = ExactSum(ledger.problem, marginals, budget.fraction(SUM_PRESOLVE_SHARE))
    if plan.offer_if_short(ledger, budget):
        return
    smaller = probed(plan.problem.under(budget.fraction(PROBING_SHARE)))
    if smaller.origin is not plan.problem.origin:
        plan = ExactSum(smaller, marginals, budget.fraction(SUM_PRESOLVE_SHARE))
        if plan.offer_if_short(ledger, budget):
            return

    # A rough bound and an estimate come first, so that there is an answer whatever is cut off later.
    rough = budget.fraction(ROUGH_BOUND_SHARE)
    if _hopeless(plan, budget):
        rough = rough.within(BRIEF_ROUGH_BOUND_SECONDS)
    mini_buckets.bound_sum(ledger, plan.problem, rough, quick=True)
    if ledger.answered:
        return
    if marginals:
        ledger.estimate = estimate(ledger.problem, budget.fraction(ESTIMATE_SHARE))
    elif beliefs := estimate(plan.problem, budget.fraction(ESTIMATE_SHARE)):
        ledger.estimate = replace(beliefs, marginals=None, factor_beliefs=None, messages=None)
    with suppress(OverBudget):
        Scheduler(ledger, [(each, 1.0) for each in _components(ledger, plan)], Policy.IN_ORDER)(budget)


def reporting_ledger(ledger: Ledger, problem: Problem, gap: float | None, label: str = "") -> Ledger:
    """A ledger on a derived problem that passes on what it learns."""

    def report(source: Ledger, method: str) -> None:
        ledger.offer(source.best(), label or method)

    return Ledger(problem, gap, report)


def _hopeless(plan: ExactSum, budget: Budget) -> bool:
    return plan.seconds > HOPELESS_SUM * budget.seconds_left


def _components(ledger: Ledger, plan: ExactSum) -> list[Prover]:
    """A prover for each connected component; none if they could all be summed exactly."""
    problem = plan.problem.under(ledger.budget)
    labels = component_labels(problem.layout)
    if not (labels.any() or plan.marginals):
        return [_Component(ledger, plan)]
    if not labels.any():
        # Marginals are narrowed on a ledger's own problem, so the reduced one needs a ledger.
        own = reporting_ledger(ledger, problem, ledger.gap)
        own.wants_marginals = True
        return [_Component(own, plan)]
    if plan.offer(ledger, ledger.budget):
        return []
    pieces = ledger.split(problem, labels)
    if plan.marginals:  # their tolerance does not grow with ln Z, as a piece's share of the gap does
        for piece in pieces:
            piece.gap = min(tolerance(0, piece.gap), tolerance(0, ledger.gap) / 2)
    return [_Component(piece) for piece in pieces]


class _Component:
    """Without a plan, its first turn is a short sum or a rough bound. Then an exact sum, or else bounds."""

    def __init__(self, ledger: Ledger, plan: ExactSum | None = None) -> None:
        self._ledger, self._plan = ledger, plan

    def __call__(self, turn: Budget) -> bool:
        ledger, allowed = self._ledger, turn.seconds_left
        if self._plan is None:
            self._plan = ExactSum(ledger.problem, ledger.wants_marginals, turn)
            if self._plan.offer_if_short(ledger, turn):
                return False
            mini_buckets.bound_sum(ledger, self._plan.problem, turn.fraction(ROUGH_BOUND_SHARE), quick=True)
            return not ledger.answered
        if self._plan.offer(ledger, turn):
            return False
        provers = _bounding(ledger, self._plan, turn)
        Scheduler(ledger, [(prover, 1.0) for prover in provers], Policy.SIDE_BY_SIDE)(turn)
        return not ledger.answered and turn.seconds_left < allowed / 2  # if so, it was time that they lacked


def _bounding(ledger: Ledger, plan: ExactSum, turn: Budget) -> list[Prover]:
    """Do what is best done alone on a problem out of exact reach, and return the provers for the rest."""
    problem = ledger.problem if plan.marginals else plan.problem
    ancestors = without_barren(problem.under(turn.fraction(VALUE_ALONE_SHARE)))
    smaller = ancestors.layout.variable_count < problem.layout.variable_count
    if (smaller or (plan.marginals and not _hopeless(plan, turn))) and (bound := exact_sum(ancestors)):
        ledger.offer(bound, EXACT)

    def by_reweighting(share: Budget) -> bool:
        from polytope.provers.reweighted import prove_by_reweighting  # SciPy is slow to load

        descent = share.fraction(SUM_REWEIGHTING_SHARE)
        unfrustrated = prove_by_reweighting(ledger, problem.under(share), descent)
        return mini_buckets.bound_sum(ledger, problem if plan.marginals else unfrustrated, share)

    if not plan.marginals:
        return [by_reweighting, partial(mini_buckets.bound_sum, ledger, problem)]
    walks = SelfAvoidingWalks(ledger)
    walks.while_informative(turn.fraction(WALKS_ALONE_SHARE))
    return [partial(narrow, walks)] if ledger.closed else [by_reweighting, partial(narrow, walks)]


def warm_up() -> None:
    """Compile every kernel that `prove_sum` can reach."""
    from messagepassing.sumproduct import mean_field
    from messagepassing.sumproduct.bp import bp
    from polytope.provers import reweighted

    for package in (elimination, mean_field, mini_buckets, reweighted):
        package.warm_up()
    graph = FactorGraph.of(generators.grid(16))[0]
    bp(graph, Settings(1))  # its kernel for large binary models
    tree = ContractionTree.of_order(graph.layout, np.arange(16 * 16), Costs(1.0, 1.0, 1.0), Budget())
    segment_for(tree.annealed(np.ones(1), 0, Budget()), False, Budget())
