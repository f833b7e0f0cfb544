"""The search for `pr` and `mar`: which prover runs when."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget, Settings, elimination, generators
from messagepassing.barren import barren_slots, row_spreads
from messagepassing.budget import clock
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.sumproduct.bp import bp
from polytope.proof.rules.barren import drop_barren
from polytope.proof.verdict import tolerance
from polytope.provers import counting, mini_buckets, tree_reweighting, tuning
from polytope.provers.errands import spread_components
from polytope.provers.ledger import Ledger
from polytope.provers.logic import simplified
from polytope.provers.partition.ancestors import sum_ancestors
from polytope.provers.partition.dense import bound_dense, sum_counts
from polytope.provers.partition.exact import EXACT, ExactSum, exact_sum, probed, without_barren
from polytope.provers.partition.marginals import SelfAvoidingWalks, estimate, narrow_marginals
from polytope.provers.partition.weitz import sum_by_walks
from polytope.provers.partition.witnesses import WitnessSums
from polytope.provers.partition.zeros import count_logical, count_weighted
from polytope.provers.presolve import component_labels, surviving
from polytope.provers.scheduler import Policy, Prover, Scheduler


def prove_sum(ledger: Ledger) -> None:
    """Bound ln Z, and the marginals if asked. Unless that is quick, the ledger also gets an estimate."""
    if ledger.wants_marginals and not ledger.wanted.all():
        _prove_from_ancestors(ledger)
    if not ledger.answered:
        _prove_whole(ledger)


def _prove_from_ancestors(ledger: Ledger) -> None:
    """Drop what is barren: first all whose rows roughly sum to 1, then, while the gap is open, fewer."""
    problem, dropped, gap = ledger.problem, math.inf, tolerance(0, ledger.gap)
    for spread in tuning.BARREN_SPREADS:
        slots = barren_slots(problem.graph, ledger.wanted, spread)
        if ledger.answered or not len(slots):
            return
        if len(slots) == dropped:
            continue
        dropped = len(slots)
        lossless = row_spreads(problem.graph, slots).sum() <= gap / 2
        if lossless or dropped >= tuning.LEAST_BARREN_SHARE * problem.layout.variable_count:
            share = ledger.budget.fraction(1 if lossless else tuning.ROUGH_ANCESTORS_SHARE)
            ancestors = ledger.reporting(drop_barren(problem.under(share), slots), gap / 4)
            ancestors.wanted = ledger.wanted
            with suppress(OverBudget):
                _prove_whole(ancestors)
            if (beliefs := ancestors.estimate) and beliefs.marginals is not None:
                owners = problem.layout.state_variables
                is_dropped = np.isin(owners, problem.layout.scope_variables[slots])
                marginals = np.where(is_dropped, 1 / problem.layout.cardinalities[owners], beliefs.marginals)
                ledger.estimate = replace(beliefs, marginals=marginals, factor_beliefs=None, messages=None)


def _prove_whole(ledger: Ledger) -> None:
    budget, marginals = ledger.budget, ledger.wants_marginals
    problem = count_logical(ledger)
    if ledger.answered:
        return
    plan = ExactSum(problem, marginals, budget.fraction(tuning.SUM_PRESOLVE_SHARE))
    sum_counts(ledger, plan.problem, budget.fraction(tuning.COUNTS_SHARE))
    if ledger.answered or plan.offer_if_short(ledger, budget):
        return
    smaller = probed(plan.problem.under(budget.fraction(tuning.PROBING_SHARE)))
    if not marginals or ledger.wanted.all():  # a wanted variable must not give way to one that is not
        smaller = simplified(smaller.under(budget.fraction(tuning.PROBING_SHARE)), marginals=marginals)
    if smaller.layout.entry_count < plan.problem.layout.entry_count:
        plan = ExactSum(smaller, marginals, budget.fraction(tuning.SUM_PRESOLVE_SHARE))
        if plan.offer_if_short(ledger, budget):
            return

    # A rough bound and an estimate come first, so that there is an answer whatever is cut off later.
    rough = budget.fraction(tuning.ROUGH_BOUND_SHARE)
    if plan.is_hopeless(budget):
        rough = rough.within(tuning.BRIEF_ROUGH_BOUND_SECONDS)
    elif plan.is_within(budget):
        rough = rough.within(tuning.ROUGH_BOUND_OF_SUM * plan.seconds)
    mini_buckets.bound_sum(ledger, plan.problem, rough, quick=True)
    if ledger.answered:
        return
    if marginals:
        ledger.estimate = estimate(ledger.problem, budget.fraction(tuning.ESTIMATE_SHARE))
    elif beliefs := estimate(plan.problem, budget.fraction(tuning.ESTIMATE_SHARE)):
        ledger.estimate = replace(beliefs, marginals=None, factor_beliefs=None, messages=None)
    if marginals and not plan.is_within(budget):
        with suppress(OverBudget):
            sum_ancestors(ledger, budget.fraction(tuning.ANCESTORS_SHARE))
    with suppress(OverBudget):
        Scheduler(ledger, [(each, 1.0) for each in _components(ledger, plan)], Policy.IN_ORDER)(budget)


def _components(ledger: Ledger, plan: ExactSum) -> list[Prover]:
    """A prover for each connected component; none if they could all be summed exactly."""
    problem = plan.problem.under(ledger.budget)
    labels = component_labels(problem.layout)
    if not (labels.any() or plan.marginals):
        return [_Component(ledger, plan)]
    wanted = ledger.wanted[surviving(problem, ledger.problem)]
    if not labels.any():
        # Marginals are narrowed on a ledger's own problem, so the reduced one needs a ledger.
        reduced = ledger.reporting(problem, ledger.gap)
        reduced.wanted = wanted
        return [_Component(reduced, plan)]
    if plan.offer(ledger, ledger.budget):
        return []
    pieces = ledger.split(problem, labels)
    for label, piece in enumerate(pieces):
        piece.wanted = wanted[labels == label]
    task = "mar" if plan.marginals else "pr"
    return spread_components(pieces, [_Component(piece) for piece in pieces], task)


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
            rough = turn.fraction(tuning.ROUGH_BOUND_SHARE)
            mini_buckets.bound_sum(ledger, self._plan.problem, rough, quick=True)
            return not ledger.answered
        if self._plan.offer(ledger, turn):
            return False
        _bound(ledger, self._plan, turn)
        return not ledger.answered and turn.seconds_left < allowed / 2  # if so, it was time that they lacked


def _bound(ledger: Ledger, plan: ExactSum, turn: Budget) -> None:
    """A possible assignment comes first if none is known, and the most probable last if the gap is open."""
    began = clock()
    if not plan.problem.graph.has_zeros:
        ledger.offer_guess()
    count_weighted(ledger, plan.problem, turn)
    if ledger.answered:
        return
    sums = WitnessSums(ledger, plan.problem.under(ledger.budget))
    if sums.is_needed:
        sums.satisfy(turn.fraction(tuning.FIRST_WITNESS_SHARE).within(tuning.FIRST_WITNESS_SECONDS))
    share = turn.fraction(1 - tuning.MOST_PROBABLE_SHARE) if sums.could_gain else turn
    provers = _bounding(ledger, plan, share)
    if sums.is_needed:
        provers.insert(0, sums.satisfy)
    Scheduler(ledger, [(prover, 1.0) for prover in provers], Policy.SIDE_BY_SIDE)(share)
    if sums.could_gain:
        sums.most_probable(turn.within(max(clock() - began, tuning.LEAST_MOST_PROBABLE_SECONDS)))


def _bounding(ledger: Ledger, plan: ExactSum, turn: Budget) -> list[Prover]:
    """Do what is best done alone on a problem out of exact reach, and return the provers for the rest."""
    problem = ledger.problem if plan.marginals else plan.problem
    ancestors = without_barren(problem.under(turn.fraction(tuning.VALUE_ALONE_SHARE)))
    smaller = ancestors.layout.variable_count < problem.layout.variable_count
    if (smaller or (plan.marginals and not plan.is_hopeless(turn))) and (bound := exact_sum(ancestors)):
        ledger.offer(bound, EXACT)

    def by_reweighting(share: Budget) -> bool:
        descent = share.fraction(tuning.SUM_REWEIGHTING_SHARE)
        unfrustrated = tree_reweighting.prove_by_reweighting(ledger, problem.under(share), descent)
        return mini_buckets.bound_sum(ledger, problem if plan.marginals else unfrustrated, share)

    bound_dense(ledger, problem, turn.fraction(tuning.DENSE_SHARE))
    sum_by_walks(ledger, problem, turn.fraction(tuning.CHAIN_SHARE / (3 if plan.marginals else 1)))
    if not plan.marginals:
        return [by_reweighting, partial(mini_buckets.bound_sum, ledger, problem)]
    walks = SelfAvoidingWalks(ledger)
    walks.while_informative(turn.fraction(tuning.WALKS_ALONE_SHARE))
    by_walks = partial(narrow_marginals, walks)
    return [by_walks] if ledger.closed else [by_reweighting, by_walks]


def warm_up() -> None:
    """Compile every kernel that `prove_sum` can reach."""
    from polytope.provers import map as map_provers

    for package in (counting, elimination, mini_buckets, tree_reweighting, map_provers):
        package.warm_up()
    for side in (2, 16):  # large binary models have a kernel of their own
        graph = FactorGraph.of(generators.grid(side))[0]
        bp(graph, Settings(1))
    tree = ContractionTree.of_order(graph.layout, np.arange(16 * 16), Costs(1.0, 1.0, 1.0), Budget())
    tree.annealed(np.ones(1), 0, Budget())
