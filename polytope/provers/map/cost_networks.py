"""Which of the searches for cost networks and packing problems suit a problem, and when each starts."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from messagepassing import Budget, FactorGraph, OverBudget, generators
from messagepassing.maxproduct import decode, local_search
from messagepassing.tables import slacks
from polytope.proof.derivation import Problem
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise, prune
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.stable_sets import StableSetSearch
from polytope.provers.presolve import tidy
from polytope.provers.scheduler import Weighted


class CostSearches:
    """Making it does what is quick, and often finishes: short searches, and the root of branch and cut.

    `given` is as the user wrote it, since eliminations and messages hide which states exclude which.
    """

    def __init__(
        self, ledger: Ledger, given: Problem, presolved: Problem, allowance: float, turn: Budget
    ) -> None:
        self._ledger, self._allowance = ledger, allowance
        self._on_given: list[Weighted] = []
        self._pairs: Problem | None = None
        self._skipped, self._first_upper = math.inf, ledger.upper
        for begin, problem in (
            (self._begin_stable_sets, given),
            (self._begin_cliques, given),
            (self._begin_soft_arcs, presolved),
        ):
            if not ledger.closed:
                with suppress(OverBudget):
                    begin(problem, turn.within(tuning.COST_ROOT_SHARE * turn.seconds_left, threads=1))

    def provers(self, reduced: Problem | None) -> Iterator[Weighted]:
        """With no reduced problem, because it fell into components, only those that work on the given one."""
        yield from self._on_given
        if not reduced:
            return
        pairs = self._pairs
        shrunk = not pairs or reduced.layout.entry_count < tuning.SHRUNK_SHARE * pairs.layout.entry_count
        if shrunk and suits_soft_arcs(reduced):  # its messages have spoiled any whole costs
            pairs = reduced
        if not pairs:
            return
        from polytope.provers.map.nested_clusters import NestedClusters
        from polytope.provers.map.soft_arc_search import FallingCeilings, soft_arc_tree
        from polytope.provers.map.variable_neighbourhoods import VariableNeighbourhoods

        yield soft_arc_tree(self._ledger, pairs, self._allowance), _tree_weight(self._skipped)
        if self._ledger.width < tuning.NEARLY_TIGHT_SHARE * (self._first_upper - self._ledger.lower):
            return  # the rest are for problems on which the relaxation says little
        if self._skipped > tuning.PROMISING_SKIPS:
            yield FallingCeilings(self._ledger, pairs), tuning.FALLING_CEILINGS_WEIGHT
        if _has_dense_clusters(pairs):
            clusters = NestedClusters(self._ledger, pairs)
            yield clusters, tuning.NESTED_CLUSTERS_WEIGHT
            neighbourhoods = VariableNeighbourhoods(self._ledger, pairs, clusters.optima)
            yield neighbourhoods, tuning.VARIABLE_NEIGHBOURHOODS_WEIGHT

    def _begin_stable_sets(self, problem: Problem, share: Budget) -> None:
        if problem.graph.is_binary and StableSetSearch.suits(problem := tidy(problem)):
            search = StableSetSearch(self._ledger, problem)
            self._on_given.append((search, tuning.STABLE_SETS_WEIGHT))
            search.begin(share)

    def _begin_cliques(self, problem: Problem, share: Budget) -> None:
        if packing := _as_packing(self._ledger, problem):
            from polytope.provers.map.branch_on_cliques import branch_on_cliques

            tree = branch_on_cliques(self._ledger, packing, self._allowance)
            self._on_given.append((tree, tuning.BRANCH_ON_CLIQUES_WEIGHT))
            tree(share, tuning.FIRST_CLIQUE_BRANCHINGS)

    def _begin_soft_arcs(self, problem: Problem, _: Budget) -> None:
        if suits_soft_arcs(problem):
            from polytope.provers.map.soft_arc_search import node_work, try_search

            self._pairs = problem
            dive = node_work(problem.layout) * problem.layout.variable_count
            if tuning.TRIAL_DIVES * dive <= tuning.TRIAL_WORK:
                self._skipped = try_search(self._ledger, problem, tuning.TRIAL_WORK, self._ledger.budget)


def suits_soft_arcs(problem: Problem) -> bool:
    """Cuts, squares and colourings are far stronger on a binary model."""
    layout, graph = problem.layout, problem.graph
    if layout.factor_count == layout.variable_count or graph.is_binary or not graph.is_pairwise:
        return False
    if layout.variable_count > tuning.MOST_SOFT_ARC_VARIABLES:
        return False
    return layout.factor_count * int(layout.cardinalities.max()) ** 2 <= tuning.MOST_SOFT_ARC_ENTRIES


def _tree_weight(skipped: float) -> float:
    """From the subtrees that a trial skipped, if any ran. Many make a deep tree, which is slow to check."""
    if skipped <= tuning.PROMISING_SKIPS:
        return tuning.PROMISING_SOFT_ARCS_WEIGHT
    if skipped == math.inf:
        return tuning.SOFT_ARCS_WEIGHT
    return tuning.SOFT_ARCS_WEIGHT * tuning.PROMISING_SKIPS / skipped


def _has_dense_clusters(pairs: Problem) -> bool:
    is_dense = pairs.layout.pairs_per_variable >= tuning.LEAST_CLUSTERED_DENSITY
    return is_dense and pairs.layout.variable_count > tuning.FIRST_CLUSTER_SIZE


def _as_packing(ledger: Ledger, problem: Problem) -> Problem | None:
    """The problem with zeros for its couplings' costs, if each is too great to pay and most are pairs'."""
    layout, graph = problem.layout, problem.graph
    count = layout.variable_count
    pairs = np.count_nonzero(layout.arities == 2)
    if layout.state_count > tuning.MOST_PACKING_STATES or 2 * pairs <= layout.factor_count - count:
        return None
    slack = slacks(layout, graph.theta)
    own, coupled = slack[: layout.state_count], slack[layout.state_count :]
    least = coupled.min(initial=np.inf, where=coupled > 0)
    if not 0 < own.max(initial=0.0, where=own < np.inf) < least:
        return None
    if least < np.inf:
        strict = FactorGraph(layout, np.where(slack < least, graph.theta, -np.inf))
        found = local_search(graph, decode(strict, ledger.budget, restarts=1))
        ledger.offer_assignment(problem, found, "decoding")
        if least <= factorwise(problem).upper - ledger.cutoff:
            return None
        problem = prune(problem, ledger.cutoff)
    problem = tidy(problem)
    return problem if problem.layout.variable_count and factorwise(problem).upper > -np.inf else None


def warm_up() -> None:
    from messagepassing.costs.cliques import heavy_cliques
    from polytope.provers.map.soft_arc_search import try_search

    heavy_cliques(~np.eye(2, dtype=bool), np.ones(2), 1.5)
    problem = pose(generators.complete(3, states=3), Question("map"), Budget())
    try_search(Ledger(problem), problem, 0, problem.budget)
