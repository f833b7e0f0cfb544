"""Structured mean field: average out a cut set under a factorised q, and sum the rest exactly."""

from __future__ import annotations

import math

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget, clock
from messagepassing.elimination import bucket_tree, eliminate, measure_order
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem
from polytope.proof.rules.entropy import CERTAIN, average, averaging
from polytope.proof.rules.splits import meet
from polytope.provers.buckets.plans import plan_buckets
from polytope.provers.buckets.tuning import checked
from polytope.provers.presolve import independent

MAX_PASSES = 50
STALL = 1e-3  # a pass that gains less than this share of the gain so far is the last


def cut_set(layout: Layout, order: Ints, limit: float, budget: Budget, given: Bools | None = None) -> Bools:
    """Variables without which the order has no table above `limit`. They are `given`, then the latest."""
    states, steps = layout.cardinalities[order].tolist(), np.argsort(order)[layout.scope_variables].tolist()
    ends, cut = (
        layout.scope_offsets.tolist(),
        set([] if given is None else np.flatnonzero(given[order]).tolist()),
    )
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
        # Each entry is listed with each state of a cut variable that it selects.
        entries, states, places = layout.arc_entries(*problem.graph.arcs)
        in_cut = cut[layout.state_variables]
        own, involved = np.flatnonzero(in_cut), in_cut[states[places]]
        self._entries = np.append(own, entries[involved])
        self._states = np.append(own, states[places][involved])
        self._colours = []
        while cut.any():
            self._colours.append(independent(layout, cut))
            cut = cut & ~self._colours[-1]

    def ascend(self, passes: int, share: Budget) -> None:
        """Update `value` (an estimate), `shares`, and `assignment`: each variable's most probable state."""
        values, lasted = [], 0.0
        while len(values) < passes and share.seconds_left > lasted:
            began = clock()
            if not self._pass():
                return
            values, lasted = [*values, self.value], clock() - began
            if len(values) > 1 and values[-1] - values[-2] <= STALL * (values[-1] - values[0]):
                return

    def _pass(self) -> bool:
        problem, rest, (zeros, logs) = self.problem, self._rest, self._chances()
        expected = np.where(zeros == 0, problem.graph.theta, 0.0) * np.exp(logs)  # 0·(−inf) = 0
        tables = np.bincount(self._targets, expected, rest.new.entry_count + 1)
        graph = FactorGraph(rest.new, tables[:-1], problem.graph.constant + tables[-1])
        beliefs = eliminate(graph, self._tree, problem.maximised[rest.variables], True, problem.budget)
        if beliefs.factor_beliefs is None or beliefs.marginals is None or beliefs.value is None:
            return False
        chances = self.shares[self.shares > 0] / CERTAIN
        self.value = beliefs.value - float(chances @ np.log(chances))
        for colour in self._colours:
            self._update(colour, np.append(beliefs.factor_beliefs, 1.0)[self._targets])
        self.assignment = problem.layout.best_states(self.shares)
        self.assignment[rest.variables] = rest.new.best_states(beliefs.marginals)
        return True

    def _update(self, chosen: Bools, rest_beliefs: Floats) -> None:
        """q_v ∝ exp E[θ | x_v], for cut variables that share no factor."""
        layout, entries = self.problem.layout, self._entries
        starts, variables = layout.state_offsets[:-1], layout.state_variables
        (zeros, logs), own = self._chances(), self.shares[self._states]
        others = np.exp(logs[entries] - np.log(np.where(own > 0, own / CERTAIN, 1.0)))
        weights = others * (zeros[entries] == (own == 0)) * rest_beliefs[entries]
        terms = weights * np.where(weights > 0, self.problem.graph.theta[entries], 0.0)
        scores = np.bincount(self._states, terms, layout.state_count)
        tops = np.maximum.reduceat(scores, starts)
        chances = np.exp(scores - np.where(tops > -np.inf, tops, 0.0)[variables])
        chances /= np.maximum(np.add.reduceat(chances, starts), 1.0)[variables]
        shares = (chances * CERTAIN * ~self.problem.maximised[variables]).astype(np.int64)
        shares[starts + layout.best_states(scores)] += CERTAIN - np.add.reduceat(shares, starts)
        self.shares = np.where((chosen & (tops > -np.inf))[variables], shares, self.shares)

    def _chances(self) -> tuple[Floats, Floats]:
        """For each entry, how many of its cut states have chance 0, and the log-chance of the others."""
        own, count = self.shares[self._states], self.problem.layout.entry_count
        logs = np.log(np.where(own > 0, own / CERTAIN, 1.0))
        return np.bincount(self._entries, own == 0, count), np.bincount(self._entries, logs, count)
