"""Branch and bound on dense binary pairwise models, by the semidefinite bound with hypermetric inequalities.

A split makes two spins equal in one child and opposite in the other, so each child has one node fewer.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from messagepassing import Budget, FactorGraph
from messagepassing.arrays import Floats, Ints, Singles
from messagepassing.budget import clock
from messagepassing.maxcut.hypermetric import WIDEST, Hypermetrics
from messagepassing.maxcut.hyperplanes import best_spins
from messagepassing.maxcut.low_rank import LowRankRelaxation, SpinDual, random_vectors, rank_for
from messagepassing.tables import maxima, minima
from polytope.proof.derivation import Bound, Problem, Step
from polytope.proof.rules.hypermetric import BYTES_PER_PLACE, factor_ends, hypermetric, tied_spin_form
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.splits import branch, inherit, part
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf

NAME = "semidefinite branch and bound"
VECTOR_STEPS = 127  # a unit length in a warm start, so that each entry fits in a byte
AGREEING = np.array([0, 1, 1, 0])  # the labels of a split; an own table takes the first two


def branch_on_spins(ledger: Ledger, problem: Problem, allowance: float = math.inf) -> BranchAndBound:
    """It needs variables, each of two states, and couplings of two each."""
    root = reopener(ledger, problem)(problem, factorwise(problem))
    return BranchAndBound(ledger, root, NAME, allowance)


def reopener(ledger: Ledger, root: Problem) -> Callable[[Problem, Bound], Leaf]:
    """What makes a leaf from a problem of the tree and a bound on it, whose inequalities it starts with."""
    strategy = _SpinBranching(root, ledger.problem)
    nodes = root.layout.variable_count + 1
    return lambda problem, bound: strategy.leaf(problem, bound, _pool_in(bound.step, nodes))


class _Descent:
    """One leaf's relaxation over its groups of merged nodes, and the best dual that it has given.

    The pool and the warm start that it takes and gives are in terms of all the nodes, whichever are merged.
    """

    def __init__(
        self, problem: Problem, stand_ins: Floats, pool: Hypermetrics, warm_start: np.ndarray | None
    ) -> None:
        self._problem, self._stand_ins = problem, stand_ins
        self.form = form = tied_spin_form(problem, stand_ins)
        self._leaders = np.unique(form.groups, return_index=True)[1]
        merging = np.zeros((len(form.matrix), len(form.groups)), np.float32)
        merging[form.groups, np.arange(len(form.groups))] = form.signs
        pool = pool.renamed(form.groups, form.signs < 0)
        known = _vectors_in(warm_start, len(form.groups))
        vectors = random_vectors(len(form.groups)) if known is None else known
        self.relaxation = LowRankRelaxation(form.matrix, merging @ vectors, pool)
        if known is None and len(pool.sizes):  # a round would adapt the multipliers to random vectors
            self.relaxation.settle(tuning.REOPENING_ITERATIONS, problem.budget)
        self._dual: SpinDual | None = None
        self._history: list[tuple[int, float]] = []  # the rounds and the bound at each measurement
        self._spins, self._spins_value = np.ones(len(form.matrix)), -math.inf  # the best, less the constant
        self._has_challenged = False
        self.bound = math.inf
        self.plan_check(0.0)

    @property
    def is_due(self) -> bool:
        """Whether to measure the bound now. That costs several rounds, so the intervals grow."""
        last = self._history[-1][0] if self._history else 0
        growth = 0.0 if self.relaxation.is_challenged else tuning.SPIN_ROUNDS_GROWTH
        interval = max(tuning.LEAST_SPIN_ROUNDS, growth * last)
        return self.relaxation.rounds >= last + interval or clock() > self.check_due

    @property
    def inequality_count(self) -> int:
        return len(self._dual.pool.sizes) if self._dual else 0

    def plan_check(self, seconds: float) -> None:
        """Rules stop at the deadline, so checks come closer together as it nears."""
        usual = max(tuning.LEAST_SECONDS_BETWEEN_CUT_CHECKS, seconds / tuning.SPIN_CHECKING_SHARE)
        self.check_due = clock() + min(usual, (self._problem.budget.seconds_left - seconds) / 2)

    def measure(self, cutoff: float) -> None:
        """Let the vectors settle while their motion is much of what keeps the dual above the cutoff."""
        relaxation, last = self.relaxation, math.inf
        for attempt in range(1, tuning.MOST_SETTLINGS + 1):
            bound = self._settled_bound(attempt * tuning.SETTLING_ITERATIONS)
            if bound <= cutoff or relaxation.is_challenged or clock() > self.check_due:
                break
            if not self._has_challenged and self._needs_challenge(cutoff):
                self._has_challenged = True
                relaxation.challenge(self._spins)
                break
            hoped = min(bound - self.form.constant - relaxation.estimate, last - bound)
            if hoped < tuning.SETTLING_SHARE * (bound - cutoff):
                break
            last = bound
        self._history.append((relaxation.rounds, self.bound))

    def _settled_bound(self, iterations: int) -> float:
        self.relaxation.settle(iterations, self._problem.budget)
        self._problem.budget.require()
        dual = self.relaxation.dual()
        bound = self.form.constant + dual.bound
        if bound < self.bound:
            self._dual, self.bound = dual, bound
        return bound

    def _needs_challenge(self, cutoff: float) -> bool:
        """Whether the relaxation looks tight, and the cutoff leaves too little room for its errors."""
        accuracy = tuning.TIGHT_SPIN_SHARE * float(np.abs(self.form.matrix).sum())
        room = cutoff - self.form.constant - self._spins_value
        looks_tight = self.relaxation.estimate - self._spins_value < accuracy
        return looks_tight and room < tuning.SPIN_ROOM_SHARE * (self.bound - cutoff)

    def has_stalled(self, cutoff: float) -> bool:
        """Whether a challenge failed, or the gap is large beside what the later half of the rounds closed."""
        if self._has_challenged:
            return not self.relaxation.is_challenged
        earlier = [bound for rounds, bound in self._history if 2 * rounds <= self.relaxation.rounds]
        count = len(self.form.matrix)
        patience = tuning.SPIN_PATIENCE * count * max(1.0, count / tuning.SPLITTABLE_SPINS) ** 2
        return bool(earlier) and self.bound - cutoff > patience * (earlier[-1] - self.bound)

    def better_assignment(self, hyperplanes: int) -> Ints | None:
        """Round the vectors, and return the result if it is this leaf's best so far."""
        form, relaxation = self.form, self.relaxation
        merged = best_spins(form.matrix, relaxation.vectors, hyperplanes, relaxation.random)
        value = float(merged @ form.matrix @ merged)
        if value <= self._spins_value:
            return None
        self._spins, self._spins_value = merged, value
        spins = form.signs * merged[form.groups]
        return (spins[:-1] != spins[-1]).astype(np.int64)

    def checked(self, known: Bound) -> Bound:
        """Have the checker prove the best dual's bound, if that is better than a known one."""
        if self._dual is None or self.bound >= known.upper:
            return known
        pool, exponent, diagonal = self._dual
        pool = pool.renamed(self._leaders)
        sizes, members = pool.sizes.astype(np.int64), pool.signed.astype(np.int64)
        whole = pool.multipliers.astype(np.int64)
        bound = hypermetric(self._problem, self._stand_ins, sizes, members, whole, exponent, diagonal)
        return min(known, bound, key=lambda one: one.upper)

    def branching_factor(self) -> int:
        """One between two heavy groups whose vectors are far from parallel."""
        vectors, masses = self.relaxation.vectors, self.relaxation.masses
        doubts = np.maximum(1 - np.abs(vectors @ vectors.T), tuning.LEAST_SPIN_DOUBT)
        stakes = doubts * np.outer(masses, masses)
        np.fill_diagonal(stakes, -1)
        firsts, seconds = factor_ends(self._problem)
        return int(np.argmax(stakes[self.form.groups[firsts], self.form.groups[seconds]]))

    def warm_start(self) -> np.ndarray:
        vectors = self.relaxation.vectors[self.form.groups] * self.form.signs[:, None]
        return np.rint(VECTOR_STEPS * vectors).astype(np.int8).ravel()

    def pool(self) -> Hypermetrics:
        pool = self.relaxation.pool
        return pool.only(np.flatnonzero(pool.multipliers)).renamed(self._leaders)


class _SpinBranching:
    """Expands leaves, and keeps nothing between them."""

    def __init__(self, root: Problem, posed: Problem) -> None:
        root.budget.require(BYTES_PER_PLACE * (root.layout.variable_count + 1) ** 2)
        self._root, self._posed = root, posed
        self._entries = _without_zeros(root.graph)

    def leaf(
        self,
        problem: Problem,
        bound: Bound,
        state: Hypermetrics | _Descent,
        warm_start: np.ndarray | None = None,
    ) -> Leaf:
        size = problem.graph.theta.nbytes + problem.radii.nbytes
        if isinstance(state, Hypermetrics):
            size += sum(array.nbytes for array in state)
        return Leaf(problem, bound, functools.partial(self._expand, state), size, warm_start)

    def _expand(self, state: Hypermetrics | _Descent, leaf: Leaf, cutoff: float, turn: Budget) -> Expansion:
        """Run rounds until the leaf is beaten or stalls. It pauses to report an assignment, or its bound."""
        problem = leaf.problem
        if isinstance(state, _Descent):
            descent = state
        else:
            stand_ins = self._entries[problem.graph.theta == -np.inf]
            descent = _Descent(problem, stand_ins, state, leaf.warm_start)
        at_root = problem.origin is self._root.origin
        hyperplanes = tuning.ROOT_HYPERPLANES if at_root else tuning.LEAF_HYPERPLANES
        stalled, measuring = False, 0.0
        while not turn.spent:
            descent.relaxation.tighten(turn)
            if not descent.is_due:
                continue
            started = clock()
            assignment = descent.better_assignment(hyperplanes)
            if assignment is not None and problem.graph.score(assignment) > cutoff:
                found = problem.assignment_in(self._posed, assignment)
                return Expansion(leaf.bound, [self.leaf(problem, leaf.bound, descent)], found)
            descent.measure(cutoff)
            measuring = clock() - started
            stalled = descent.has_stalled(cutoff)
            if descent.bound <= cutoff or stalled or clock() > descent.check_due:
                break
        started = clock()
        bound = descent.checked(leaf.bound)
        descent.plan_check(measuring + clock() - started)
        label = f"{descent.inequality_count:,} hypermetric inequalities" if at_root else ""
        return Expansion(bound, self._children(problem, bound, descent, cutoff, stalled), label=label)

    def _children(
        self, problem: Problem, bound: Bound, descent: _Descent, cutoff: float, stalled: bool
    ) -> list[Leaf]:
        if bound.upper <= cutoff or (stalled and len(descent.form.matrix) == 1):
            return []
        if not stalled:
            return [self.leaf(problem, bound, descent)]
        factor = descent.branching_factor()
        split = branch(problem, factor, AGREEING[: problem.layout.sizes[factor]])
        pool, warm_start = descent.pool(), descent.warm_start()
        children = (part(split, index) for index in range(2))
        return [self.leaf(child, inherit(child, bound), pool, warm_start) for child in children]


def _without_zeros(graph: FactorGraph) -> Floats:
    """The entries, with a penalty for each zero that outweighs what one of its variables could gain.

    The checker takes any, and a much larger one would drown the other entries in single precision.
    """
    layout, zeros = graph.layout, graph.theta == -np.inf
    if not zeros.any():
        return graph.theta
    tops = np.nan_to_num(maxima(layout, graph.theta), neginf=0.0)
    filled = np.where(zeros, tops[layout.entry_factors], graph.theta)
    stakes = np.bincount(layout.scope_variables, (tops - minima(layout, filled))[layout.slot_factors])
    least = np.minimum.reduceat(stakes[layout.scope_variables], layout.scope_offsets[:-1])
    penalties = least + (stakes.mean() or 1.0)
    return filled - zeros * penalties[layout.entry_factors]


def _vectors_in(warm_start: np.ndarray | None, nodes: int) -> Singles | None:
    """A row for each node, if the warm start has the size that this search gives one."""
    if warm_start is None or warm_start.size != nodes * rank_for(nodes):
        return None
    return warm_start.reshape(nodes, -1) / np.float32(VECTOR_STEPS)


def _pool_in(step: Step | None, nodes: int) -> Hypermetrics:
    """The inequalities of the bound that a step proves or inherits, if they fit."""
    while step is not None and step.rule == inherit.__name__:
        step = step.premises[1]
    if step is None or step.rule != hypermetric.__name__:
        return Hypermetrics.blank()
    sizes, members = step.arguments["sizes"], step.arguments["members"]
    if sizes.max(initial=0) > WIDEST or np.maximum(members, ~members).max(initial=0) >= nodes:
        return Hypermetrics.blank()
    return Hypermetrics.of(sizes, members, step.arguments["multipliers"] * 2.0 ** step.arguments["exponent"])
