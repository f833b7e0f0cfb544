"""Structured mean field: average out a cut set under a factorised q, and sum the rest exactly."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget, clock
from messagepassing.elimination import bucket_tree, eliminate, measure_order
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import CERTAIN, average, averaging
from polytope.proof.rules.splits import meet
from polytope.provers.mini_buckets.plans import plan_buckets
from polytope.provers.mini_buckets.tuning import checked
from polytope.provers.presolve import independent

MAX_PASSES = 50
STALL = 1e-3  # a pass that gains less than this share of the gain so far is the last


def cut_set(layout: Layout, order: Ints, limit: float, budget: Budget, given: Bools | None = None) -> Bools:
    """Variables without which the order has no table above `limit`. They are `given`, then the latest."""
    states = layout.cardinalities[order].tolist()
    steps = np.argsort(order)[layout.scope_variables].tolist()
    ends = layout.scope_offsets.tolist()
    cut = set([] if given is None else np.flatnonzero(given[order]).tolist())
    waiting: list[list[set[int]]] = [[] for _ in states]
    for factor in range(layout.factor_count):
        scope = set(steps[ends[factor] : ends[factor + 1]])
        waiting[min(scope)].append(scope)
    for step, scopes in enumerate(waiting):
        budget.require()
        if step not in cut:
            clique, size = sorted(set().union(*scopes) - cut), 1
            for member in clique:
                size *= states[member]
                if size > limit and member != step:
                    cut.add(member)
            scopes = [set(clique)]
        for scope in scopes:
            if rest := {member for member in scope if member > step and member not in cut}:
                waiting[min(rest)].append(rest)
    return np.isin(np.arange(layout.variable_count), order[list(cut)])


def mean_field_bound(problem: Problem, order: Ints, cut: Bools, start: Ints, share: Budget) -> Bound:
    """A lower bound on ln Z that is no worse than `start`, improved while `share` lasts."""
    field = MeanField(problem, order, cut, start)
    field.ascend(MAX_PASSES, share)
    child = average(problem, field.shares)
    plan = plan_buckets(child.layout, field.rest_order, math.inf, problem.budget)
    return meet(child, checked(child, plan))


class MeanField:
    """Coordinate ascent on E_q θ + H(q), where the cut variables are independent and the rest is exact.

    The cut variables' distributions are the checker's `shares`. A maximised variable keeps to one state.
    """

    def __init__(self, problem: Problem, order: Ints, cut: Bools, start: Ints) -> None:
        layout = problem.layout
        self.problem, self.value, self.assignment = problem, -math.inf, start.copy()
        self.shares = np.zeros(layout.state_count, np.int64)
        self.shares[(layout.state_offsets[:-1] + start)[cut]] = CERTAIN
        self._rest, self._targets = averaging(layout, cut)
        self.rest_order = np.searchsorted(self._rest.variables, order[np.isin(order, self._rest.variables)])
        self._tree = bucket_tree(self._rest.new, measure_order(self._rest.new, self.rest_order))
        self._colours = _colours(problem, cut)
        # For each entry, how many of its cut states have chance 0, and the log-chance of the others.
        self._zeros = np.zeros(layout.entry_count, np.int64)
        self._logs = np.zeros(layout.entry_count)
        for colour in self._colours:
            self._count(colour, +1)

    def ascend(self, passes: int, share: Budget) -> None:
        """Update `value` (an estimate), `shares`, and `assignment`: each variable's most probable state."""
        values: list[float] = []
        lasted = 0.0
        while not values or (len(values) < passes and share.seconds_left > lasted):
            began = clock()
            if not self._pass():
                return
            values, lasted = [*values, self.value], clock() - began
            if len(values) > 1 and values[-1] - values[-2] <= STALL * (values[-1] - values[0]):
                return

    def _pass(self) -> bool:
        problem, rest = self.problem, self._rest
        expected = np.where(self._zeros == 0, problem.graph.theta, 0.0) * np.exp(self._logs)  # 0·(−inf) = 0
        tables = np.bincount(self._targets, expected, rest.new.entry_count + 1).astype(float)
        graph = FactorGraph(rest.new, tables[:-1], problem.graph.constant + tables[-1])
        beliefs = eliminate(graph, self._tree, problem.maximised[rest.variables], True, problem.budget)
        if beliefs.factor_beliefs is None or beliefs.marginals is None or beliefs.value is None:
            return False
        chances = self.shares[self.shares > 0] / CERTAIN
        self.value = beliefs.value - float(chances @ np.log(chances))
        rest_beliefs = np.append(beliefs.factor_beliefs, 1.0)[self._targets]
        for colour in self._colours:
            self._count(colour, -1)
            self._update(colour, rest_beliefs)
            self._count(colour, +1)
        self.assignment = problem.layout.best_states(self.shares)
        self.assignment[rest.variables] = rest.new.best_states(beliefs.marginals)
        return True

    def _count(self, colour: _Colour, sign: int) -> None:
        """Multiply the colour's chances into its entries, or take them out."""
        chances = self.shares[colour.states] / CERTAIN
        self._zeros[colour.entries] += sign * (chances == 0)
        self._logs[colour.entries] += sign * np.log(np.where(chances > 0, chances, 1.0))

    def _update(self, colour: _Colour, rest_beliefs: Floats) -> None:
        """q_v ∝ exp E[θ | x_v], while the colour's own chances are out."""
        layout, entries = self.problem.layout, colour.entries
        starts, variables = layout.state_offsets[:-1], layout.state_variables
        weights = np.exp(self._logs[entries]) * (self._zeros[entries] == 0) * rest_beliefs[entries]
        terms = weights * np.where(weights > 0, self.problem.graph.theta[entries], 0.0)
        scores = np.bincount(colour.states, terms, layout.state_count)
        tops = np.maximum.reduceat(scores, starts)
        chances = np.exp(scores - np.where(tops > -np.inf, tops, 0.0)[variables])
        chances /= np.maximum(np.add.reduceat(chances, starts), 1.0)[variables]
        shares = (chances * CERTAIN * ~self.problem.maximised[variables]).astype(np.int64)
        shares[starts + layout.best_states(scores)] += CERTAIN - np.add.reduceat(shares, starts)
        self.shares = np.where((colour.variables & (tops > -np.inf))[variables], shares, self.shares)


class _Colour(NamedTuple):
    """Cut variables that share no factor, each entry that involves one, and the state that it selects."""

    variables: Bools
    entries: Ints
    states: Ints


def _colours(problem: Problem, cut: Bools) -> list[_Colour]:
    layout, colours = problem.layout, []
    couplings, variables = problem.graph.arcs
    while cut.any():
        problem.budget.require()
        chosen = independent(layout, cut)
        entries, states, places = layout.arc_entries(
            couplings[chosen[variables]], variables[chosen[variables]]
        )
        own = np.flatnonzero(chosen[layout.state_variables])
        colours.append(_Colour(chosen, np.append(own, entries), np.append(own, states[places])))
        cut = cut & ~chosen
    return colours
