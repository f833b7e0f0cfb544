"""Branch and cut for packing problems, whose couplings only forbid: stable sets, auctions, scheduling."""

import itertools
import queue
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from messagepassing import Budget
from messagepassing.arrays import Bools, Floats, offsets_of
from polytope.programs.packing import CLIQUE, VIOLATION, PackingOptimum, PackingProgram
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.cliques import add_cliques, conflicts
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import propagate, shift
from polytope.proof.rules.splits import branch, inherit, part
from polytope.provers import tuning
from polytope.provers.ledger import Ledger
from polytope.provers.map.branch_and_bound import BranchAndBound, Expansion, Leaf
from polytope.provers.map.reducing import LeafIncumbent

NAME = "branch and cut with cliques"


def branch_on_cliques(ledger: Ledger, problem: Problem, allowance: float) -> BranchAndBound:
    return BranchAndBound(ledger, reopener(ledger, problem)(problem, factorwise(problem)), NAME, allowance)


def reopener(ledger: Ledger, root: Problem) -> Callable[[Problem, Bound], Leaf]:
    return _CliqueSearch(ledger.problem, root).leaf


class _CliqueSearch:
    """A leaf is the root with some states forbidden. So any thread's program serves any leaf."""

    def __init__(self, posed: Problem, root: Problem) -> None:
        self._posed, self._root = posed, root
        self._programs = queue.SimpleQueue[PackingProgram]()
        layout = root.layout
        tops = np.maximum.reduceat(root.graph.theta, layout.table_offsets[:-1])
        self._offset = root.graph.constant + float(tops[layout.variable_count :].sum())
        self._expansions = itertools.count(1)

    def leaf(self, problem: Problem, bound: Bound) -> Leaf:
        size = tuning.BARE_LEAF_BYTES_PER_ENTRY * problem.layout.entry_count
        return Leaf(problem, bound, self._expand, size)

    def _expand(self, leaf: Leaf, cutoff: float, turn: Budget) -> Expansion:
        try:
            program = self._programs.get_nowait()
        except queue.Empty:
            turn.require_memory(tuning.PACKING_BYTES_PER_PAIR * self._root.layout.state_count**2)
            program = PackingProgram(self._root.graph, conflicts(self._root))
        budget = leaf.problem.budget.within(max(turn.seconds_left, tuning.LEAST_CLIQUE_LEAF_SECONDS))
        incumbent = LeafIncumbent(self._posed, cutoff)
        try:
            bound, beliefs = self._relax(program, leaf, incumbent, budget)
        finally:
            self._programs.put(program)
        if bound.upper <= incumbent.cutoff:
            children = []
        elif budget.spent:
            children = [replace(leaf, bound=bound)]
        else:
            children = self._split(leaf.problem, bound, beliefs)
        return Expansion(bound, children, incumbent.assignment)

    def _relax(
        self, program: PackingProgram, leaf: Leaf, incumbent: LeafIncumbent, budget: Budget
    ) -> tuple[Bound, Floats]:
        """The leaf's bound and beliefs. Dives are dear, so the gaps between them double."""
        problem, layout = leaf.problem, leaf.problem.layout
        live = problem.graph.unary > -np.inf
        number = next(self._expansions)
        stall = tuning.CLIQUE_ROOT_STALL_SHARE if number == 1 else tuning.CLIQUE_STALL_SHARE
        optimum = program.solve(live, incumbent.cutoff - self._offset, stall, budget)
        beliefs = optimum.beliefs if optimum else live / layout.cardinalities[layout.state_variables]
        incumbent.offer_assignment(problem, layout.best_states(beliefs), NAME)
        if not optimum:
            return leaf.bound, beliefs
        if number.bit_count() == 1:  # a power of two
            self._dive(program, live, optimum, incumbent, budget)
            optimum = program.solve(live, incumbent.cutoff - self._offset, stall, budget) or optimum
        return _lesser(leaf.bound, factorwise(_priced(problem, optimum))), beliefs

    def _split(self, problem: Problem, bound: Bound, beliefs: Floats) -> list[Leaf]:
        """One state against the others of its variable."""
        layout, live = problem.layout, problem.graph.unary > -np.inf
        choices = np.add.reduceat(live, layout.state_offsets[:-1], dtype=np.int64)
        undecided = live & (choices > 1)[layout.state_variables]
        if not undecided.any():
            return []
        state = int(np.argmax(np.where(undecided, self._stakes(beliefs), -np.inf)))
        variable = layout.state_variables[state]
        others = np.arange(*layout.state_offsets[variable : variable + 2]) != state
        split = branch(problem, variable, others.astype(np.int64))
        parts = [propagate(part(split, index), tuning.PROPAGATION_ROUNDS) for index in range(2)]
        return [self.leaf(each, _lesser(inherit(each, bound), factorwise(each))) for each in parts]

    def _stakes(self, beliefs: Floats) -> Floats:
        """How undecided each state is, times how much better it is than its variable's worst."""
        layout, unary = self._root.layout, self._root.graph.unary
        gains = unary - np.minimum.reduceat(unary, layout.state_offsets[:-1])[layout.state_variables]
        return beliefs * (1 - beliefs) * (gains + VIOLATION * (gains.max() or 1.0))

    def _dive(
        self,
        program: PackingProgram,
        live: Bools,
        optimum: PackingOptimum | None,
        incumbent: LeafIncumbent,
        budget: Budget,
    ) -> None:
        """Fix the state with most belief and gain, and solve again, until the optimum is whole or too low."""
        problem, layout = self._root, self._root.layout
        enough, live = incumbent.cutoff - self._offset, live.copy()
        while optimum and optimum.value > enough:
            beliefs = optimum.beliefs
            incumbent.offer_assignment(problem, layout.best_states(beliefs), NAME)
            fractional = np.minimum(beliefs, 1 - beliefs) > VIOLATION
            if not fractional.any():
                return
            state = np.argmax(self._stakes(beliefs) / np.maximum(1 - beliefs, VIOLATION) * fractional)
            live[layout.state_variables == layout.state_variables[state]] = False
            live[state] = True
            optimum = program.solve(live, enough, tuning.CLIQUE_STALL_SHARE, budget)


def _lesser(one: Bound, other: Bound) -> Bound:
    return one if one.upper <= other.upper else other


def _priced(problem: Problem, optimum: PackingOptimum) -> Problem:
    """With the optimum's multipliers. A wider zero's is a message from its table to each of its states."""
    layout = problem.layout
    is_clique = optimum.factors == CLIQUE
    in_clique = is_clique.repeat(optimum.lengths)
    priced = add_cliques(
        problem, optimum.lengths[is_clique], optimum.states[in_clique], optimum.multipliers[is_clique]
    )
    if is_clique.all():
        return priced
    states = optimum.states[~in_clique]
    factors = optimum.factors.repeat(optimum.lengths)[~in_clique]
    multipliers = optimum.multipliers.repeat(optimum.lengths)[~in_clique]
    variables = layout.state_variables[states]
    starts = offsets_of(layout.cardinalities[variables])
    messages = np.zeros(starts[-1])
    messages[starts[:-1] + states - layout.state_offsets[variables]] = -multipliers
    return shift(priced, factors, variables, messages)
