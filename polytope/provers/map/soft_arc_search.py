"""Branch and bound on cost networks. One step covers thousands of compiled nodes, and leaves a few open."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from messagepassing import Layout
from messagepassing.budget import Budget
from messagepassing.coloured_trws import greedy_colours
from messagepassing.costs.depth_first import DepthFirst
from messagepassing.costs.soft_arcs import EXACT_SINGLES, cost_network
from messagepassing.fields.lanes import LANES
from messagepassing.maxproduct import local_search
from polytope.proof.derivation import Bound, Parts, Problem
from polytope.proof.rounding import are_whole
from polytope.proof.rules.maxima import factorwise, least_score
from polytope.proof.rules.reductions import compact
from polytope.proof.rules.soft_arcs import NARROW_CAP, soft_arc_search
from polytope.proof.rules.splits import join, part
from polytope.proof.whole_costs import MAX_EXPONENT, pair_tables, whole_costs
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf
from polytope.provers.map.reducing import LeafIncumbent
from polytope.provers.scheduler import overtime

NAME = "search with soft arc consistency"


def node_work(layout: Layout) -> int:
    """What a sweep costs, in entries. Every table is as wide as the widest."""
    return layout.factor_count * (int(layout.cardinalities.max(initial=1)) ** 2 + tuning.SOFT_ARC_PAIR_WORK)


def soft_arc_tree(ledger: Ledger, problem: Problem, allowance: float) -> BranchAndBound:
    """For a pairwise problem."""
    return BranchAndBound(ledger, _leaf(ledger.problem, problem, factorwise(problem)), NAME, allowance)


def reopener(ledger: Ledger, root: Problem) -> Callable[[Problem, Bound], Leaf]:
    return functools.partial(_leaf, ledger.problem)


class FallingCeilings:
    """A prover for a search that cannot finish: refuting only what scores above a ceiling takes far less."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger, self._problem = ledger, problem
        self._work = tuning.FIRST_CLUSTER_WORK
        self._share = tuning.MOST_CEILING_SHARE  # of the gap, by which the next ceiling is lower

    def __call__(self, turn: Budget) -> bool:
        ledger = self._ledger
        while ledger.width < math.inf and self._work < tuning.MOST_CLUSTER_WORK:
            upper = ledger.upper
            ceiling = upper - self._share * ledger.width
            try_search(ledger, self._problem, self._work, overtime(ledger, turn), ceiling)
            if ledger.upper < upper:
                self._share = min(2 * self._share, tuning.MOST_CEILING_SHARE)
            else:
                self._share = max(self._share / 2, tuning.LEAST_CEILING_SHARE)
                self._work *= 2
            if turn.spent or ledger.closed:
                break
        return self._work < tuning.MOST_CLUSTER_WORK


def try_search(
    ledger: Ledger, problem: Problem, work: float, budget: Budget, ceiling: float = -math.inf
) -> int:
    """Search a pairwise problem for what beats the ceiling, and return how many subtrees the work left out.

    The checker is several times slower than the search, so it is shown only a finished one.
    """
    problem = problem.under(budget)
    while not ledger.closed and problem.layout.variable_count:
        incumbent = LeafIncumbent(ledger.problem, max(ledger.cutoff, ceiling))
        search = SoftArcSearch(problem, incumbent, work)
        if incumbent.assignment is None:
            if not search.nodes.skipped:
                split = search.checked()
                parts = (part(split, index) for index in range(split.junction.count))
                ledger.offer(join(*(factorwise(compact(each)) for each in parts)), f"a {NAME}")
            return search.nodes.skipped
        raised = ledger.offer_assignment(ledger.problem, incumbent.assignment, f"a {NAME}")
        if search.nodes.skipped or not raised:
            return search.nodes.skipped
    return 0


def _leaf(posed: Problem, problem: Problem, bound: Bound) -> Leaf:
    size = tuning.BARE_LEAF_BYTES_PER_ENTRY * problem.layout.entry_count
    return Leaf(problem, bound, functools.partial(_expand, posed), size)


def _expand(posed: Problem, leaf: Leaf, cutoff: float, _: Budget) -> Expansion:
    """A search that finds a better assignment is no proof, as its limit changed. The leaf goes on later."""
    problem, incumbent = leaf.problem, LeafIncumbent(posed, cutoff)
    if not problem.layout.variable_count:
        incumbent.offer_assignment(problem, np.zeros(0, np.int64), NAME)
        return Expansion(leaf.bound, assignment=incumbent.assignment)
    search = SoftArcSearch(problem, incumbent, tuning.SOFT_ARC_WORK_PER_LEAF)
    if incumbent.assignment is not None:
        return Expansion(leaf.bound, [leaf], incumbent.assignment)
    split = search.checked()
    closed = part(split, 0)
    if split.junction.count == 1:
        return Expansion(join(factorwise(closed)), label=f"a {NAME}")
    children = [Leaf(closed, factorwise(closed), _finished, 0)]
    for index in range(1, split.junction.count):
        problem.budget.require()
        child = compact(part(split, index))
        children.append(_leaf(posed, child, factorwise(child)))
    return Expansion(leaf.bound, children)


def _finished(leaf: Leaf, cutoff: float, turn: Budget) -> Expansion:
    return Expansion(leaf.bound)


class CostScale(NamedTuple):
    exponent: int
    cap: int


class SoftArcSearch:
    """One run of the compiled search on a problem's whole costs, for assignments that beat the incumbent."""

    def __init__(self, problem: Problem, incumbent: LeafIncumbent, work: float) -> None:
        layout, top = problem.layout, factorwise(problem).upper
        self._problem = problem
        floor = _floor(incumbent, top)
        self._scale = _scale(problem, top - floor)
        self._whole = whole_costs(problem, *self._scale)
        self._limit = self._limit_at(floor)

        width = int(layout.cardinalities.max())
        problem.budget.require(
            tuning.SOFT_ARC_BYTES_PER_ENTRY * layout.factor_count * width * (width + LANES)
        )
        tables = pair_tables(problem, self._whole.costs, np.float32)
        self._stages = greedy_colours(layout)
        network = cost_network(tables.exists, tables.ends, tables.pairs, self._stages, self._scale.cap)
        nodes = max(int(work / node_work(layout)), tuning.LEAST_SOFT_ARC_NODES)
        affordable_depth = problem.budget.memory // (tuning.SOFT_ARC_STACK_BYTES * network.floors)
        depth = min(layout.state_count, affordable_depth)
        self.nodes = DepthFirst(network, tables.exists, tables.own, nodes, depth + 2)
        self._run(incumbent)

    def checked(self) -> Parts:
        """The proof, provided that the incumbent has not changed."""
        return soft_arc_search(self._problem, *self._scale, self._limit, self._stages, *self.nodes.tree())

    def _run(self, incumbent: LeafIncumbent) -> None:
        problem = self._problem
        step = 1 + int(tuning.SOFT_ARC_WORK_PER_CALL / node_work(problem.layout))
        while not self.nodes.finished:
            if problem.budget.spent and incumbent.assignment is not None:
                return
            problem.budget.require()
            found = self.nodes.advance(self._limit, step)
            if found is None:
                continue
            before = incumbent.cutoff
            incumbent.offer_assignment(problem, found, NAME)
            if incumbent.cutoff > before:
                incumbent.offer_assignment(problem, local_search(problem.graph, found), NAME)
                self._limit = min(self._limit, self._limit_at(incumbent.cutoff)) - 1
            else:  # only its rounded cost is better. The parts left open are rounded more finely.
                self.nodes.wind_down(tuning.FALSE_SOLUTION_SHARE)

    def _limit_at(self, cutoff: float) -> int:
        if self._whole.top <= cutoff:
            return 0
        return math.ceil(min((self._whole.top - cutoff) / self._whole.unit, self._scale.cap))


def _floor(incumbent: LeafIncumbent, top: float) -> float:
    """What a bound must reach: the cutoff, or with none, less than any score of the whole problem.

    A part's own least score would not do: if the part is infeasible, its bound could stay above both.
    """
    if incumbent.cutoff > -math.inf:
        return incumbent.cutoff
    least = min(least_score(incumbent.problem), top)
    return least - 1 - abs(least) * tuning.SCORE_ROUNDING


def _scale(problem: Problem, gap: float) -> CostScale:
    """The finest unit that keeps the gap below the cap. The checker is quicker with a narrow cap."""
    degree = int(np.bincount(problem.layout.scope_variables).max())
    cap = EXACT_SINGLES // (degree + 2)
    whole = are_whole(problem.graph.theta) and not problem.radii.any()
    if whole and gap <= tuning.GAP_SHARE_OF_CAP * NARROW_CAP:
        cap = min(cap, NARROW_CAP)
    exponent = math.frexp(gap / (tuning.GAP_SHARE_OF_CAP * cap))[1]
    return CostScale(int(np.clip(exponent, -MAX_EXPONENT, MAX_EXPONENT)), cap)
