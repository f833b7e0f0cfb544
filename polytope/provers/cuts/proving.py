"""Branch and cut: tighten a leaf's relaxation while that pays, round it, and then split it on a link."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from messagepassing.budget import Budget, clock
from messagepassing.model import Model
from polytope.proof.derivation import Problem
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import inherit, part
from polytope.proof.verdict import Question, pose, tolerance
from polytope.provers.cuts.incumbents import Incumbent
from polytope.provers.cuts.relaxation import Relaxation
from polytope.provers.cuts.symmetric import SymmetricForm
from polytope.provers.cuts.tree import Leaf, Node, Tree
from polytope.provers.ledger import Ledger
from polytope.provers.presolve import tidy

ROUNDS_PER_SEARCH = 6  # for a better cut
ROOT_WINDOW, LEAF_WINDOW = 30, 4  # rounds over which progress is measured
STALL = 0.1  # a leaf is split when a window closes less than this share of its gap
LEAST_DOUBT = 0.01  # how far from 0 and 1 a link must be to be split on
CHECKING_SHARE = 0.1  # of the time, for the bounds that a long run shows on its way
FIRST_CHECK_SECONDS = 0.5
RULE = 1


def prove_by_cuts(ledger: Ledger, problem: Problem) -> None:
    """Close the ledger from a binary pairwise MAP problem derived from its own, within `problem.budget`."""
    problem = tidy(problem)
    ledger.offer(factorwise(problem), "table maxima")
    if problem.layout.variable_count == 0:
        ledger.offer_assignment(problem, np.zeros(0, np.int64))
    elif not ledger.closed:
        BranchAndCut(ledger, problem).run(problem.budget)


class BranchAndCut:
    """A search that `run` continues. Every variable needs two states, and every coupling two variables."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        self._ledger = ledger
        # The rules get no deadline, so that the last multipliers are still checked after a stop.
        self._form = form = SymmetricForm(problem.under(Budget(memory=problem.budget.memory)))
        self._incumbent = Incumbent(form.maxcut)
        self._tree = Tree(Leaf(Node(factorwise(form.problem)), form.problem, form.relaxation()))
        self._check_seconds = 0.0
        self._rounds = 0

    def run(self, budget: Budget) -> None:
        """Work until the ledger closes, the budget is spent, or nothing is left to search."""
        budget = budget.within()
        with ThreadPoolExecutor(budget.threads) as pool:
            helpers = [pool.submit(self._work, budget) for _ in range(budget.threads - 1)]
            self._work(budget)
            for helper in helpers:
                helper.result()

    @property
    def _cutoff(self) -> float:
        """The ledger's, or the incumbent's own if that has a zero: nothing better is then left to find."""
        value = self._incumbent.value
        return max(self._ledger.cutoff, value + tolerance(value, self._ledger.gap) / 4)

    def _work(self, budget: Budget) -> None:
        try:
            while not self._ledger.closed and (leaf := self._tree.take(budget)):
                self._tree.give_back(leaf, self._successors(leaf, budget))
        finally:
            budget.stop()

    def _successors(self, leaf: Leaf, budget: Budget) -> list[Leaf]:
        if leaf.node.bound.upper <= self._cutoff:
            return []
        link = self._tighten(leaf, budget)
        self._check(leaf)
        if leaf.relaxation.bound <= self._cutoff:
            return []
        if link is None:
            return [leaf]
        split = self._form.split(leaf.problem, link)
        parts = [part(split, cut) for cut in range(2)]
        return [
            Leaf(
                Node(inherit(problem, leaf.node.bound), leaf.node), problem, leaf.relaxation.fixing(link, cut)
            )
            for cut, problem in enumerate(parts)
        ]

    def _tighten(self, leaf: Leaf, budget: Budget) -> int | None:
        """Run rounds until the leaf is finished or the time is over, or else return a link to split on."""
        relaxation, window = leaf.relaxation, LEAF_WINDOW if leaf.node.parent else ROOT_WINDOW
        bounds, checked_at = [np.inf], clock()
        while not self._ledger.closed:
            if budget.seconds_left <= self._check_seconds:
                budget.stop()
                break
            relaxation.tighten(budget)
            if self._rounds % (ROUNDS_PER_SEARCH * (3 if leaf.node.parent else 1)) == 0:
                self._search(relaxation, budget)
            self._rounds += 1
            bounds.append(min(bounds[-1], relaxation.bound))
            gap = relaxation.bound - self._cutoff
            if gap <= 0:
                break
            stalled = len(bounds) > window and bounds[-window - 1] - bounds[-1] < STALL * gap
            if stalled and (link := _branching_link(relaxation)) is not None:
                return link
            if clock() - checked_at > max(FIRST_CHECK_SECONDS, self._check_seconds / CHECKING_SHARE):
                self._check(leaf)
                checked_at = clock()
        return None

    def _search(self, relaxation: Relaxation, budget: Budget) -> None:
        self._incumbent.improve(relaxation.cut, budget)
        if self._incumbent.value > self._ledger.lower:
            assignment = self._form.assignment(self._incumbent.sides)
            self._ledger.offer_assignment(self._form.problem, assignment, "rounding the cycle relaxation")

    def _check(self, leaf: Leaf) -> None:
        started, relaxation = clock(), leaf.relaxation
        bound = factorwise(self._form.tightened(leaf.problem, relaxation.cycles, relaxation.multipliers))
        if self._tree.lower(leaf.node, bound):
            label = f"{np.count_nonzero(relaxation.multipliers):,} cycle inequalities"
            if self._tree.branchings:
                label = f"branch and cut on {self._tree.branchings + 1:,} leaves"
            self._ledger.offer(self._tree.root.bound, label)
        self._check_seconds = clock() - started


def _branching_link(relaxation: Relaxation) -> int | None:
    maxcut, cut = relaxation.maxcut, relaxation.cut
    network = maxcut.network
    doubts = np.minimum(cut, 1 - cut)
    if doubts.max(initial=0) < LEAST_DOUBT:
        return None
    sizes = np.abs(maxcut.weights)
    if RULE == 0:
        return int(np.argmax(doubts * (sizes + 1e-3 * maxcut.scale)))
    load = sizes * doubts
    if RULE in (3, 4):
        load = doubts * np.bincount(
            relaxation.cycles.links, np.repeat(relaxation.multipliers, relaxation.cycles.lengths), len(cut)
        )
    strengths = (
        np.bincount(network.ends.ravel(), np.repeat(load, 2), network.node_count) + 1e-3 * maxcut.scale
    )
    if RULE in (1, 3):
        roots, _ = maxcut.merged(np.flatnonzero(doubts < 1e-3), cut > 0.5)
        strengths = np.bincount(roots, strengths)[roots]
    if RULE == 5:
        roots, _ = maxcut.merged(np.flatnonzero(~relaxation.free), cut > 0.5)
        strengths = np.bincount(roots, strengths)[roots]
    return int(np.argmax(doubts * strengths[network.ends].prod(axis=1)))


def warm_up() -> None:
    """Compile every kernel that `prove_by_cuts` uses."""
    triangle = Model.from_tables([2, 2, 2], [([[0, 1], [1, 2], [0, 2]], [[0, 1], [1, 0]])], log=True)
    problem = pose(triangle, Question("map", (), None), Budget())
    prove_by_cuts(Ledger(problem), problem)
