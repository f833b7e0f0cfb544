"""Which of the two trees for binary pairwise models suit a problem, and when each starts."""

from collections.abc import Iterator
from contextlib import suppress

from messagepassing import Budget, OverBudget, generators
from polytope.proof.derivation import Problem
from polytope.proof.questions import Question
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound
from polytope.provers.map.branch_and_cut import branch_and_cut
from polytope.provers.map.branch_on_spins import branch_on_spins
from polytope.provers.scheduler import Weighted


def is_binary_pairwise(problem: Problem) -> bool:
    return problem.layout.variable_count > 0 and problem.graph.is_binary and problem.graph.is_pairwise


class BinarySearches:
    """Cycle inequalities lead on a sparse model, and the semidefinite bound on a dense one."""

    def __init__(self, ledger: Ledger, problem: Problem, allowance: float) -> None:
        self._ledger, self._problem, self._allowance = ledger, problem, allowance
        count, density = problem.layout.variable_count, problem.layout.pairs_per_variable
        self._suits_spins = count <= tuning.MOST_BRANCHED_SPINS and density >= tuning.LEAST_SPIN_DENSITY
        self._is_dense = self._suits_spins and density >= tuning.LEAST_SEMIDEFINITE_DENSITY
        self._cuts: BranchAndBound | None = None
        self._spins: BranchAndBound | None = None

    def begin(self, turn: Budget) -> None:
        """The leader's root, which often finishes. Once it stalls, other provers may do better."""
        alone = turn.within(threads=1)
        if self._is_dense and (spins := self._spin_tree()):
            spins(alone.within(tuning.SPIN_ROOT_SECONDS), branchings=1)
        elif cuts := self._cut_tree():
            cuts(alone, branchings=1)

    def provers(self) -> Iterator[Weighted]:
        if self._suits_spins and (spins := self._spin_tree()):
            yield spins, tuning.DENSE_SPINS_WEIGHT if self._is_dense else tuning.SEMIDEFINITE_WEIGHT
        if cuts := self._cut_tree():
            yield cuts, tuning.DENSE_CUTS_WEIGHT if self._is_dense else tuning.BRANCH_AND_CUT_WEIGHT

    def _spin_tree(self) -> BranchAndBound | None:
        with suppress(OverBudget):
            self._spins = self._spins or branch_on_spins(self._ledger, self._problem, self._allowance)
        return self._spins

    def _cut_tree(self) -> BranchAndBound | None:
        with suppress(OverBudget):
            self._cuts = self._cuts or branch_and_cut(self._ledger, self._problem)
        return self._cuts


def warm_up() -> None:
    model = generators.complete(5, frustration=1.0, distribution="constant")
    frustrated = pose(model, Question("map"), Budget())
    branch_and_cut(Ledger(frustrated), frustrated)(frustrated.budget)
    branch_on_spins(Ledger(frustrated), frustrated)(frustrated.budget)
