"""Which of the searches for cost networks and packing problems suit a problem, and when each starts."""

import math
from collections.abc import Iterator

import numpy as np

from messagepassing import Budget, FactorGraph, generators
from messagepassing.maxproduct import decode, local_search
from messagepassing.tables import minima, slacks
from polytope.proof.derivation import Problem
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise, prune
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound
from polytope.provers.presolve import tidy
from polytope.provers.scheduler import Weighted


class CostSearches:
    """`problem` is as the user wrote it: eliminations and messages would hide which states exclude which."""

    def __init__(self, ledger: Ledger, problem: Problem, allowance: float) -> None:
        self._ledger, self._problem, self._allowance = ledger, problem, allowance
        self._cliques: BranchAndBound | None = None
        self._pairs: Problem | None = None
        self._skipped = math.inf

    def begin(self, presolved: Problem, turn: Budget) -> None:
        """What is quick, and often finishes: the root of branch and cut, and a short search."""
        ledger = self._ledger
        if not ledger.closed and (packing := _as_packing(ledger, self._problem)):
            from polytope.provers.map.branch_on_cliques import branch_on_cliques

            self._cliques = branch_on_cliques(ledger, packing, self._allowance)
            self._cliques(
                turn.within(tuning.CLIQUE_ROOT_SHARE * turn.seconds_left, threads=1),
                tuning.FIRST_CLIQUE_BRANCHINGS,
            )
        if not ledger.closed and _suits_soft_arcs(presolved):
            from polytope.provers.map.soft_arc_search import node_work, try_search

            self._pairs = presolved
            dive = node_work(presolved.layout) * presolved.layout.variable_count
            work = tuning.BINARY_TRIAL_WORK if presolved.graph.is_binary else tuning.TRIAL_WORK
            if tuning.TRIAL_DIVES * dive <= work:
                self._skipped = try_search(ledger, presolved, work, ledger.budget)

    def on_the_whole(self) -> list[Weighted]:
        """Those that go on even if the reduced problem falls into components."""
        return [(self._cliques, tuning.BRANCH_ON_CLIQUES_WEIGHT)] if self._cliques else []

    def provers(self, reduced: Problem) -> Iterator[Weighted]:
        yield from self.on_the_whole()
        pairs = self._pairs
        shrunk = not pairs or reduced.layout.entry_count < tuning.SHRUNK_SHARE * pairs.layout.entry_count
        if shrunk and _suits_soft_arcs(reduced):  # its messages have spoiled any whole costs
            pairs = reduced
        if not pairs:
            return
        from polytope.provers.map.nested_clusters import NestedClusters
        from polytope.provers.map.soft_arc_search import soft_arc_tree

        within_reach = self._skipped <= tuning.PROMISING_SKIPS
        weight = tuning.PROMISING_SOFT_ARCS_WEIGHT if within_reach else tuning.SOFT_ARCS_WEIGHT
        yield soft_arc_tree(self._ledger, pairs, self._allowance), weight
        if tuning.FIRST_CLUSTER_SIZE < pairs.layout.variable_count <= tuning.MOST_CLUSTERED_VARIABLES:
            yield NestedClusters(self._ledger, pairs), tuning.NESTED_CLUSTERS_WEIGHT


def _suits_soft_arcs(problem: Problem) -> bool:
    """Cuts and squares are far stronger on a binary model, unless it is much like a stable set problem."""
    layout, graph = problem.layout, problem.graph
    if layout.factor_count == layout.variable_count or not graph.is_pairwise:
        return False
    if layout.factor_count * int(layout.cardinalities.max()) ** 2 > tuning.MOST_SOFT_ARC_ENTRIES:
        return False
    return not graph.is_binary or _repelling_share(graph) >= tuning.REPELLING_SHARE


def _repelling_share(graph: FactorGraph) -> float:
    """Of the couplings: those whose one worst entry is that of their variables' best states."""
    layout, count = graph.layout, graph.layout.variable_count
    worst = graph.theta == minima(layout, graph.theta)[layout.entry_factors]
    single = np.add.reduceat(worst, layout.table_offsets[:-1], dtype=np.int64) == 1
    at_best = worst[layout.selected_entries(layout.best_states(graph.unary))]
    return float((single & at_best)[count:].mean())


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
