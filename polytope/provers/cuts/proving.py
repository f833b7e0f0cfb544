"""Branch and cut: tighten a leaf's relaxation while that pays, round it, and then split it on a link."""

import numpy as np

from messagepassing.budget import Budget, clock
from messagepassing.model import Model
from messagepassing.threads import on_threads
from polytope.proof.derivation import Problem
from polytope.proof.rounding import EPSILON
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import inherit, part
from polytope.proof.verdict import Question, pose, tolerance
from polytope.provers.cuts.incumbents import Incumbent
from polytope.provers.cuts.relaxation import Relaxation
from polytope.provers.cuts.symmetric import SymmetricForm
from polytope.provers.ledger import Ledger
from polytope.provers.tree import Leaf, Node, Tree

ROOT_SEARCHES, LEAF_SEARCHES = 6, 18  # rounds between searches for a better cut
ROOT_WINDOW, LEAF_WINDOW = 30, 4  # rounds over which progress is measured
STALL = 0.1  # a leaf is split when a window closes less than this share of its gap
CHECKING_SHARE = 0.05  # of the time, for the bounds that a long run shows on its way
MIN_SECONDS_BETWEEN_CHECKS = 0.5
CHECK_RESERVE = 3  # rounds end this many checks' time before the deadline
BYTES_PER_FACTOR = 1500  # of one relaxation at work
BYTES_PER_ITEM, BYTES_PER_ENTRY = 12, 24  # of a leaf at rest
MAX_TREE_BYTES = 2 * 10**9  # in memory, which keeps the certificate well under its own limit


class BranchAndCut:
    """A search that `run` continues. It needs variables, each of two states, and couplings of two each."""

    def __init__(self, ledger: Ledger, problem: Problem) -> None:
        started = clock()
        # The rules get no deadline, so that the last multipliers are still checked after a stop.
        problem = problem.under(Budget(memory=problem.budget.memory))
        problem.budget.require(BYTES_PER_FACTOR * problem.layout.factor_count)
        self._ledger, self._form = ledger, SymmetricForm(problem)
        self._incumbent = Incumbent(self._form.maxcut)
        self._rounding = EPSILON * float(np.abs(self._form.maxcut.weights).sum())
        root = Node(factorwise(self._form.problem))
        self._tree = Tree(Leaf(root, self._form.problem, self._form.relaxation()))
        self._checking_rate = (clock() - started) / problem.layout.entry_count  # a guess, until one is timed
        self._rounds = 0
        ledger.offer(root.bound, "table maxima")

    def run_root(self, budget: Budget) -> None:
        """Work only until the cycle relaxation stalls, from where other provers may do better."""
        if not self._tree.branchings and (leaf := self._tree.take(budget)):
            self._tree.give_back(leaf, self._successors(leaf, budget.within()))

    def __call__(self, budget: Budget) -> bool:
        """Work until the ledger closes, the budget is spent, or nothing is left to search."""
        on_threads(lambda _, shared: self._work(shared), range(budget.threads), budget)
        return not self._tree.exhausted

    @property
    def _cutoff(self) -> float:
        """The ledger's, or the incumbent's own, which also ends a search that no witness can close."""
        if (value := self._incumbent.value) == -np.inf:
            return self._ledger.cutoff
        return max(self._ledger.cutoff, value + max(tolerance(value, self._ledger.gap) / 4, self._rounding))

    def _work(self, budget: Budget) -> None:
        try:
            while not self._ledger.closed and (leaf := self._tree.take(budget)):
                self._tree.give_back(leaf, self._successors(leaf, budget))
        finally:
            budget.stop()

    def _successors(self, leaf: Leaf[Relaxation], budget: Budget) -> list[Leaf[Relaxation]]:
        if leaf.node.bound.upper <= self._cutoff:
            return []
        link = self._tighten(leaf, budget)
        if self._ledger.closed:
            return []
        self._check(leaf)
        if leaf.state.bound <= self._cutoff:
            return []
        if link is None:
            return [leaf]
        if self._tree_bytes(leaf) > min(budget.memory / 2, MAX_TREE_BYTES):
            return []
        split, leaves = self._form.split(leaf.problem, link), []
        for cut in range(2):
            problem = part(split, cut)
            node = Node(inherit(problem, leaf.node.bound), leaf.node)
            leaves.append(Leaf(node, problem, leaf.state.fixing(link, cut)))
        return leaves

    def _tree_bytes(self, typical: Leaf[Relaxation]) -> int:
        """Roughly: each leaf's inequalities in its proof, and an open one's pool and tables."""
        pool = BYTES_PER_ITEM * len(typical.state.cycles.links)
        tables = BYTES_PER_ENTRY * typical.problem.layout.entry_count
        return self._tree.branchings * (pool + tables // 4) + self._tree.open_count * (pool + tables)

    def _tighten(self, leaf: Leaf[Relaxation], budget: Budget) -> int | None:
        """Run rounds until the leaf is finished or the time is over, or else return a link to split on."""
        window, searches = (LEAF_WINDOW, LEAF_SEARCHES) if leaf.node.parent else (ROOT_WINDOW, ROOT_SEARCHES)
        relaxation, checked_at = leaf.state, clock()
        while not self._ledger.closed:
            if self._rounds % searches == 0:
                self._search(relaxation, budget)
            self._rounds += 1
            gap = relaxation.bound - self._cutoff
            if gap <= 0:
                break
            stalled = relaxation.progress(window) < STALL * gap
            if stalled and (link := relaxation.branching_link()) is not None:
                return link
            check_seconds = self._checking_rate * _terms(leaf)
            working = budget.within(self._ledger.budget.seconds_left - CHECK_RESERVE * check_seconds)
            if working.spent:
                budget.stop()
                break
            if clock() - checked_at > max(MIN_SECONDS_BETWEEN_CHECKS, check_seconds / CHECKING_SHARE):
                self._check(leaf)
                checked_at = clock()
            relaxation.tighten(working)
        return None

    def _search(self, relaxation: Relaxation, budget: Budget) -> None:
        self._incumbent.improve(relaxation.cut, budget)
        if self._incumbent.value > self._ledger.lower:
            assignment = self._form.assignment(self._incumbent.sides)
            self._ledger.offer_assignment(self._form.problem, assignment, "rounding the cycle relaxation")

    def _check(self, leaf: Leaf[Relaxation]) -> None:
        """Have the checker prove the leaf's bound, if that is better than what it has."""
        started, relaxation = clock(), leaf.state
        if relaxation.bound >= leaf.node.bound.upper:
            return
        bound = factorwise(self._form.tightened(leaf.problem, relaxation.cycles, relaxation.multipliers))
        if self._tree.lower(leaf.node, bound):
            label = f"{np.count_nonzero(relaxation.multipliers):,} cycle inequalities"
            if self._tree.branchings:
                label = f"branch and cut on {self._tree.branchings + 1:,} leaves"
            self._ledger.offer(self._tree.root.bound, label)
        self._checking_rate = (clock() - started) / _terms(leaf)


def _terms(leaf: Leaf[Relaxation]) -> int:
    """What the time to check a leaf's bound is proportional to."""
    return len(leaf.state.cycles.links) + leaf.problem.layout.entry_count


def warm_up() -> None:
    """Compile every kernel that `BranchAndCut` uses."""
    triangle = Model.from_tables([2, 2, 2], [([[0, 1], [1, 2], [0, 2]], [[1, 2], [2, 1]])])
    problem = pose(triangle, Question("map", (), None), Budget())
    BranchAndCut(Ledger(problem), problem)(problem.budget)
