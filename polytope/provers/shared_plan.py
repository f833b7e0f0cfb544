"""One plan for many questions that differ only in their evidence and their variables' own tables."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from messagepassing import Budget, FactorGraph, Model, OverBudget
from messagepassing.arrays import Bools, Ints
from messagepassing.threads import one_blas_thread
from polytope.proof.derivation import Bound, Problem
from polytope.proof.questions import Question
from polytope.proof.rows import RowChecker
from polytope.proof.rules.elimination import EliminationPlan, eliminate_all
from polytope.proof.verdict import pose
from polytope.provers import tuning
from polytope.provers.direct import DIRECT
from polytope.provers.ledger import Ledger
from polytope.provers.plain_trees import PlainTree, min_fill_order
from polytope.provers.solution import Ending, Solution, solution_of

if TYPE_CHECKING:
    from messagepassing.elimination.contraction_trees import ContractionTree


class SharedPlan:
    """For the problem posed with no evidence, and any evidence that observes the `fixed` variables."""

    def __init__(self, posed: Problem, fixed: Bools, marginals: bool, budget: Budget) -> None:
        self.posed, self.marginals = posed, marginals
        self.checker = RowChecker(posed, fixed)
        self.order: list[int] = []
        self.elimination: EliminationPlan | None = None
        self.tree: ContractionTree | None = None
        layout = self.checker.layout
        if layout.variable_count <= tuning.PLANNED_VARIABLES:
            states, last = layout.cardinalities.tolist(), self.checker.maximised
            if found := min_fill_order(states, last, layout.scopes(), tuning.PLANNED_ENTRIES):
                self.order = found[0]
                with suppress(OverBudget):
                    self.elimination = self.checker.plan(self.order, budget)

    def search_tree(self, uses: int, rows: int, budget: Budget) -> None:
        """Anneal a contraction tree for sums, of which `rows` at a time share its steps. It needs numba."""
        from polytope.provers.partition.contraction import Planner

        layout, posed = self.checker.layout, self.posed
        fixed = self.checker.fixed[:, None] - 1  # state 0, or unobserved
        theta = self.checker.entries(
            posed.tables, fixed, np.arange(layout.entry_count - 1), np.zeros(1, np.int64)
        )
        graph = FactorGraph(layout.only(np.arange(layout.factor_count - 1)), theta.middle)
        planner = Planner(graph, self.marginals, uses, rows)
        planner.search(budget)
        self.tree = planner.tree

    def contraction(self, uses: int) -> tuple[Ints, float] | None:
        """The steps of the best tree for so many sums, and the entries that its tables hold for one."""
        if self.tree:
            return self.tree.traversal.steps, float(self.tree.nodes.sizes.sum())
        if self.elimination is None:
            return None
        tree = PlainTree(self.elimination)
        tree.anneal(min(tuning.PLAIN_SWEEPS, int(uses * tree.entries / tuning.ENTRIES_PER_PLAIN_SWEEP)))
        return tree.steps(), tree.entries

    def solution(
        self, model: Model, question: Question, gap: float | None, budget: Budget
    ) -> Solution | None:
        """The answer with its certificate, if the plan leads to one within the budget."""
        started = time.perf_counter()
        if self.tree is None and self.elimination is None:
            return None
        with suppress(OverBudget):
            problem = pose(model, question, budget)
            ledger = Ledger(problem, gap, wants_marginals=self.marginals)
            ledger.offer(*self._bound(problem))
            if ledger.answered:
                return solution_of(model, question, ledger, started, Ending.ANSWERED)
        return None

    def _bound(self, problem: Problem) -> tuple[Bound, str]:
        if self.tree is None:
            widths = [len(self.order)] if self.order else []
            copies = [1] * len(widths)
            return eliminate_all(problem, self.order, widths, copies, self.marginals), DIRECT  # type: ignore[arg-type]
        from polytope.provers.partition.contraction import follow, restricted
        from polytope.provers.partition.exact import EXACT
        from polytope.provers.presolve import tidy

        smaller = tidy(problem)
        with one_blas_thread:
            return follow(restricted(self.tree, smaller, problem), smaller, self.marginals), EXACT
