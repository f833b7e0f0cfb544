"""Choose the provers for a MAP problem from its structure."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from messagepassing import Budget, OverBudget, elimination, generators
from messagepassing.elimination import annealed_orders
from messagepassing.maxproduct import anneal, decode
from messagepassing.maxproduct.dual import Dual
from messagepassing.maxproduct.pdhg import PrimalDual
from messagepassing.penalties import without_penalties
from polytope.proof.derivation import Problem
from polytope.proof.questions import Question
from polytope.proof.rules.maxima import factorwise, prune
from polytope.proof.verdict import pose
from polytope.provers import mini_buckets, tuning
from polytope.provers.errands import spread_components
from polytope.provers.ledger import Ledger
from polytope.provers.map import binary_pairwise, cost_networks
from polytope.provers.map.binary_pairwise import BinarySearches, is_binary_pairwise
from polytope.provers.map.branch_and_bound import proof_allowance
from polytope.provers.map.branch_on_states import branch_on_states
from polytope.provers.map.local_relaxation import descend, tighten_with_clusters
from polytope.provers.map.nearly_tight import pursue_early
from polytope.provers.map.primal_heuristics import round_strictly, satisfy, seek_assignments
from polytope.provers.map.reducing import Reduced, reduce, without_dominated
from polytope.provers.map.submodular import closed_by_minimum_cut
from polytope.provers.map.sum_of_squares import SumOfSquares
from polytope.provers.presolve import component_labels, presolve
from polytope.provers.scheduler import Prover, Scheduler, Weighted, overtime, policy_for_components


def prove_maximum(ledger: Ledger, rest: Problem | None = None) -> None:
    """Improve both bounds until the ledger closes, its budget is spent, or no prover can do more.

    `rest` is derived from the ledger's problem, and is all that is left to search.
    """
    allowance = proof_allowance(ledger.budget)
    problem = rest or ledger.problem
    if closed_by_minimum_cut(ledger):
        return
    strict = without_penalties(problem.graph, ledger.budget)
    if strict is not problem.graph:
        # Prune huge penalties against an assignment that avoids them, before they can enter any message.
        ledger.offer_assignment(problem, decode(strict, ledger.budget), "decoding")
        if ledger.cutoff > -math.inf:
            problem = prune(problem, ledger.cutoff)
    _MapPortfolio(ledger, presolve(problem), allowance, problem)(ledger.budget)


class _MapPortfolio:
    """A prover: it solves one relaxation, and shares the time left among the provers that suit the rest."""

    leads = False

    def __init__(
        self, ledger: Ledger, problem: Problem, allowance: float, given: Problem | None = None
    ) -> None:
        self._ledger = ledger
        self._given = given or problem
        self._reduced = Reduced(ledger, problem)
        self._unshifted = problem
        self._allowance = allowance
        self._binary: BinarySearches | None = None
        self._rest: Prover | None = None

    def __call__(self, turn: Budget) -> bool:
        if self._rest is None:
            ledger, presolved = self._ledger, self._reduced.problem
            ledger.offer(factorwise(presolved), "elimination")
            costs = cost_networks.CostSearches(ledger, self._given, presolved, self._allowance, turn)
            with contextlib.suppress(OverBudget):
                self._begin(turn)
            if self._ledger.done or not self._reduced.problem.layout.variable_count:
                return False
            self._rest = self._by_components(costs) or Scheduler(ledger, self._provers(costs))
        return self._rest(turn)

    @property
    def has_spare_work(self) -> bool:
        return isinstance(self._rest, Scheduler) and self._rest.has_spare_work

    def _begin(self, turn: Budget) -> None:
        ledger, reduced = self._ledger, self._reduced
        if not (ledger.closed or is_binary_pairwise(reduced.problem)):
            seconds = tuning.LOCAL_RELAXATION_SHARE * turn.seconds_left
            _relax(reduced, turn.within(max(seconds, tuning.LEAST_LOCAL_RELAXATION_SECONDS)))
            satisfy(ledger, reduced.problem, turn.within(tuning.FIRST_TURN_SECONDS))
        if not ledger.closed and is_binary_pairwise(reduced.problem):
            self._binary = BinarySearches(ledger, reduced.problem, self._allowance)
            self._binary.begin(turn)

    def _by_components(self, costs: cost_networks.CostSearches) -> Prover | None:
        problem = self._reduced.problem
        labels = component_labels(problem.layout)
        sizes = np.bincount(labels)
        if sizes.max() > tuning.ONE_COMPONENT_SHARE * len(labels):
            return None
        ledgers = self._ledger.split(problem, labels)
        provers = [_MapPortfolio(one, one.problem, self._allowance / len(ledgers)) for one in ledgers]
        policy = policy_for_components(sizes, self._ledger.budget.threads)
        spread = spread_components(ledgers, provers, "map")
        parts = Scheduler(self._ledger, zip(spread, np.sqrt(sizes), strict=True), policy)
        rivals = list(costs.provers(None))
        return Scheduler(self._ledger, [(parts, tuning.COMPONENTS_WEIGHT), *rivals]) if rivals else parts

    def _provers(self, costs: cost_networks.CostSearches) -> Iterator[Weighted]:
        ledger, problem = self._ledger, self._reduced.problem
        yield _buckets(ledger, problem)
        yield from costs.provers(problem)
        if self._binary:
            yield from self._binary.provers()
            if problem.graph.has_zeros:  # which cuts and spins see only as penalties
                yield from self._general_provers()
            return
        yield from self._general_provers()
        pairs = problem if problem.graph.is_pairwise else self._unshifted  # shifts move weight out of pairs
        if SumOfSquares.suits(pairs.layout):
            yield SumOfSquares(ledger, pairs), tuning.SEMIDEFINITE_WEIGHT

    def _general_provers(self) -> Iterator[Weighted]:
        """Those that take tables of any shape, with zeros or without."""
        reduced, problem = self._reduced, self._reduced.problem
        if not cost_networks.suits_soft_arcs(problem):
            smallness = min(1, tuning.CHEAP_BRANCHING_ENTRIES / problem.layout.entry_count)
            tree = branch_on_states(self._ledger, problem, self._allowance)
            yield tree, tuning.BRANCH_ON_STATES_WEIGHT * smallness
        yield functools.partial(tighten_with_clusters, reduced), tuning.CLUSTERS_WEIGHT
        yield functools.partial(seek_assignments, reduced, itertools.count(1)), tuning.ASSIGNMENTS_WEIGHT


def _buckets(ledger: Ledger, problem: Problem) -> Weighted:
    """A prover whose turn is one round of mini-buckets and search."""
    narrow = mini_buckets.is_narrow(problem.layout, ledger.budget)
    patience = tuning.NARROW_BUCKETS_PATIENCE if narrow else tuning.WIDE_BUCKETS_PATIENCE
    rounds = mini_buckets.maximum_rounds(ledger, problem)

    def take_turn(turn: Budget) -> bool:
        budget = overtime(ledger, turn, patience * turn.seconds_left)
        if rounds.round(budget) and rounds.next_is_exact(budget):
            rounds.round(budget)  # the last round need not have narrowed the gap, by which turns are given
        return not rounds.finished

    return take_turn, tuning.NARROW_BUCKETS_WEIGHT if narrow else tuning.WIDE_BUCKETS_WEIGHT


def _relax(reduced: Reduced, budget: Budget) -> None:
    """Pass messages and prune, for as long as that shrinks the problem fast."""
    ledger = reduced.ledger
    with contextlib.suppress(OverBudget):
        reduced.problem = reduce(ledger, reduced.problem)
        pursue_early(reduced, budget)
    entries = math.inf
    while 0 < reduced.problem.layout.entry_count < tuning.RELAX_AGAIN_SHARE * entries and not ledger.done:
        entries = reduced.problem.layout.entry_count
        reduced.problem, beliefs = descend(ledger, reduced.problem, budget)
        reduced.relaxation = None if beliefs is None else (reduced.problem, beliefs)
        ledger.offer(factorwise(reduced.problem), "message passing")
        if ledger.closed:
            return
        round_strictly(ledger, reduced.problem, budget)
        reduced.problem = reduce(ledger, reduced.problem)
    ledger.offer(factorwise(reduced.problem), "pruning and elimination")


def warm_up() -> None:
    """Compile every kernel that `prove_maximum` can reach."""
    mini_buckets.warm_up()
    elimination.warm_up()
    cost_networks.warm_up()
    binary_pairwise.warm_up()
    annealed_orders.warm_up()
    problem = pose(generators.complete(5, states=3), Question("map"), Budget())
    PrimalDual(Dual(problem.graph, problem.budget)).advance()
    Dual(problem.graph, problem.budget).max_marginals()
    anneal(problem.graph, decode(without_dominated(problem).graph), sweeps=1)
    closed_by_minimum_cut(Ledger(pose(generators.complete(3, frustration=0.0), Question("map"), Budget())))
