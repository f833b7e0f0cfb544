"""Branch and cut on binary pairwise models: add cycle inequalities to a leaf while that pays, then split."""

import copy
import functools
import math
from collections.abc import Callable
from typing import cast

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Ints
from messagepassing.budget import clock
from messagepassing.cycles.inequalities import CutPool, Cycles
from messagepassing.maxcut.contraction import BestCut
from messagepassing.maxcut.cycle_relaxation import CycleRelaxation
from messagepassing.maxcut.symmetric_form import SymmetricForm
from polytope.proof.derivation import Bound, Problem, Step
from polytope.proof.rounding import EPSILON
from polytope.proof.rules.cycles import add_cycles
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import shift
from polytope.proof.rules.splits import branch, inherit, part
from polytope.proof.verdict import tolerance
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf


def branch_and_cut(ledger: Ledger, problem: Problem) -> BranchAndBound:
    """It needs variables, each of two states, and couplings of two each."""
    problem.budget.require(tuning.CUTTING_BYTES_PER_FACTOR * problem.layout.factor_count)
    form = SymmetricForm(problem.graph)
    if form.messages.any():
        problem = shift(problem, *problem.graph.arcs, form.messages)
    relaxation = CycleRelaxation(form.maxcut, form.first_pool())
    root = _CuttingPlanes(form, ledger.problem, ledger.gap).leaf(problem, factorwise(problem), relaxation)
    ledger.offer(root.bound, "table maxima")
    return BranchAndBound(ledger, root, "branch and cut")


def reopener(ledger: Ledger, root: Problem) -> Callable[[Problem, Bound], Leaf]:
    """What makes a leaf from a problem of the tree and a bound on it, whose inequalities it starts with."""
    form = SymmetricForm(_unshifted(root))
    strategy = _CuttingPlanes(form, ledger.problem, ledger.gap)
    links = np.full(root.layout.factor_count, -1)  # of the factors
    links[form.projection.link_factors] = np.arange(form.projection.link_count)

    def reopen(problem: Problem, bound: Bound) -> Leaf:
        relaxation = CycleRelaxation(form.maxcut, _pool_in(bound.step, links) or form.first_pool())
        step = cast(Step, problem.step)
        while step is not root.step and step.rule == "part":
            split = step.premises[0]
            if split.rule == "branch" and (link := links[split.arguments["factor"]]) >= 0:
                relaxation = relaxation.fixing(link, step.arguments["index"])
            step = split.premises[0]
        return strategy.leaf(problem, bound, relaxation)

    return reopen


def _unshifted(root: Problem) -> FactorGraph:
    """A graph whose symmetric form is the root. Where there are zeros, the root's own would need a shift."""
    step = cast(Step, root.step)
    if step.rule != "shift" or not root.graph.has_zeros:
        return root.graph
    parents, children, messages = step.arguments.values()
    return shift(root, parents, children, -messages).graph


def _pool_in(step: Step | None, links: Ints) -> CutPool | None:
    """The inequalities of the bound that a step proves or inherits, if they fit."""
    while step is not None and step.rule in ("inherit", "factorwise"):
        step = step.premises[-1]
    if step is None or step.rule != "add_cycles":
        return None
    given = step.arguments
    if given["link_factors"].max(initial=0) >= len(links) or (links[given["link_factors"]] < 0).any():
        return None
    cycles = Cycles(given["lengths"], links[given["link_factors"]][given["links"]], given["odd"])
    return CutPool(cycles, given["multipliers"], np.zeros(len(cycles), np.int64))


class _CuttingPlanes:
    """Expands leaves. Between them it keeps only hints: the best cut so far, and what is due next."""

    def __init__(self, form: SymmetricForm, posed: Problem, gap: float | None) -> None:
        self._form = form
        self._posed = posed
        self._gap = gap
        self._best = BestCut(form.maxcut)
        self._rounding_error = EPSILON * float(np.abs(form.maxcut.weights).sum())
        self._rounds_until_rounding = 0
        self._plan_check(0.0)

    def leaf(self, problem: Problem, bound: Bound, relaxation: CycleRelaxation) -> Leaf:
        pool_bytes = tuning.CUT_LEAF_BYTES_PER_ITEM * len(relaxation.pool.cycles.links)
        table_bytes = tuning.CUT_LEAF_BYTES_PER_ENTRY * problem.layout.entry_count
        return Leaf(problem, bound, functools.partial(self._expand, relaxation), pool_bytes + table_bytes)

    def _expand(self, inherited: CycleRelaxation, leaf: Leaf, cutoff: float, turn: Budget) -> Expansion:
        """Run rounds until the leaf is beaten or stalls. It pauses to report a better cut, or its bound."""
        relaxation = copy.copy(inherited)
        at_root = relaxation.free.all()
        window = tuning.ROOT_STALL_ROUNDS if at_root else tuning.LEAF_STALL_ROUNDS
        spacing = tuning.ROOT_ROUNDS_PER_ROUNDING if at_root else tuning.LEAF_ROUNDS_PER_ROUNDING
        best = self._best.value
        if best > -math.inf:  # the best cut's own cutoff also ends a search that no witness can close
            cutoff = max(cutoff, best + max(tolerance(best, self._gap) / 4, self._rounding_error))
        link = None
        while True:
            if self._rounds_until_rounding <= 0:
                self._rounds_until_rounding = spacing
                if self._best.improve(relaxation.cut, turn):
                    found = leaf.problem.assignment_in(self._posed, self._form.assignment(self._best.sides))
                    return Expansion(leaf.bound, [self.leaf(leaf.problem, leaf.bound, relaxation)], found)
            gap = min(relaxation.bound, leaf.bound.upper) - cutoff
            stalled = relaxation.progress(window) < tuning.CUTTING_STALL_SHARE * (relaxation.bound - cutoff)
            if gap > 0 and stalled:
                link = relaxation.branching_link()
            if gap <= 0 or link is not None or turn.spent or clock() > self._check_due:
                break
            relaxation.tighten(turn)
            self._rounds_until_rounding -= 1

        bound = self._checked(leaf, relaxation)
        if gap <= 0:
            children = []
        elif link is None:
            children = [self.leaf(leaf.problem, bound, relaxation)]
        else:
            children = self._split(leaf.problem, bound, relaxation, link)
        label = f"{np.count_nonzero(relaxation.pool.multipliers):,} cycle inequalities" if at_root else ""
        return Expansion(bound, children, label=label)

    def _checked(self, leaf: Leaf, relaxation: CycleRelaxation) -> Bound:
        """Have the checker prove the relaxation's bound, if that is better than the leaf's."""
        started = clock()
        bound = leaf.bound
        if relaxation.bound < bound.upper:
            pool = relaxation.pool.binding()
            cycles = self._form.projection.describe(pool.cycles)
            tightened = add_cycles(leaf.problem, *cycles, pool.multipliers)
            bound = min(bound, factorwise(tightened), key=lambda one: one.upper)
        self._plan_check(clock() - started)
        return bound

    def _plan_check(self, check_seconds: float) -> None:
        """Rules stop at the deadline, so checks come closer together as it nears."""
        usual = max(tuning.LEAST_SECONDS_BETWEEN_CUT_CHECKS, check_seconds / tuning.CUT_CHECKING_SHARE)
        self._check_due = clock() + min(usual, self._posed.budget.seconds_left / 2)

    def _split(self, problem: Problem, bound: Bound, relaxation: CycleRelaxation, link: int) -> list[Leaf]:
        """The first child leaves the link whole, and the second cuts it."""
        projection = self._form.projection
        labels = projection.cut_entries(np.array([link])).astype(np.int64)
        split = branch(problem, projection.link_factors[link], labels)
        children = []
        for cut in range(2):
            child = part(split, cut)
            children.append(self.leaf(child, inherit(child, bound), relaxation.fixing(link, cut)))
        return children
