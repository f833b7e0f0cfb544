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
from polytope.provers.buckets.tuning import checked, even_weights
from polytope.provers.presolve import independent

MAX_PASSES = 50
STALL = 1e-3  # a pass that gains less than this share of the gain so far is the last


def cut_set(layout: Layout, order: Ints, limit: float, budget: Budget) -> Bools:
    """Variables without which the order has no table above `limit`. Those eliminated latest go first."""
    states, steps = layout.cardinalities[order].tolist(), np.argsort(order)[layout.scope_variables].tolist()
    ends, cut = layout.scope_offsets.tolist(), set[int]()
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


def mean_field_bound(problem: Problem, order: Ints, limit: float, start: Ints, share: Budget) -> Bound:
    """A lower bound that is no worse than `start`, found by coordinate ascent on q while `share` lasts."""
    layout, graph = problem.layout, problem.graph
    cut = cut_set(layout, order, limit, problem.budget)
    restriction, targets = averaging(layout, cut)
    stays = np.isin(order, restriction.variables)
    rest_order = np.searchsorted(restriction.variables, order[stays])
    tree = bucket_tree(restriction.new, measure_order(restriction.new, rest_order))
    field = _Field(graph, cut, start)
    values, lasted = [], 0.0
    while len(values) < MAX_PASSES and share.seconds_left > lasted:
        began, tables = (
            clock(),
            np.bincount(targets, field.expected_entries(), restriction.new.entry_count + 1),
        )
        rest = FactorGraph(restriction.new, tables[:-1].astype(float), float(tables[-1]))
        beliefs = eliminate(rest, tree, marginals=True, budget=problem.budget)
        if beliefs.factor_beliefs is None or beliefs.log_z is None:
            break
        values.append(beliefs.log_z + field.entropy())
        field.update(np.append(beliefs.factor_beliefs, 1.0)[targets])
        lasted = clock() - began
        if len(values) > 1 and values[-1] - values[-2] <= STALL * (values[-1] - values[0]):
            break
    child = average(problem, field.shares)
    plan = plan_buckets(child.layout, rest_order, math.inf, problem.budget)
    return meet(child, checked(child, plan, even_weights(plan), np.zeros(0)))


class _Field:
    """The distribution q of the cut variables, as the checker's shares."""

    def __init__(self, graph: FactorGraph, cut: Bools, start: Ints) -> None:
        layout = graph.layout
        self.graph, self.in_cut = graph, cut[layout.state_variables]
        self.shares = np.zeros(layout.state_count, np.int64)
        self.shares[(layout.state_offsets[:-1] + start)[cut]] = CERTAIN
        entries, states, places = layout.arc_entries(*graph.arcs)
        own, involved = np.flatnonzero(self.in_cut), self.in_cut[states[places]]
        self.entries = np.append(own, entries[involved])
        self.states = np.append(own, states[places][involved])
        self.colours = []
        while cut.any():
            self.colours.append(independent(layout, cut))
            cut = cut & ~self.colours[-1]

    def entropy(self) -> float:
        chances = self.shares[self.shares > 0] / CERTAIN
        return -float(chances @ np.log(chances))

    def expected_entries(self) -> Floats:
        """Each entry times the chance of its cut variables' states, with 0·(−inf) = 0."""
        zeros, logs = self._chances()
        return np.where(zeros == 0, self.graph.theta, 0.0) * np.exp(logs)

    def update(self, rest_beliefs: Floats) -> None:
        """q_v ∝ exp E[θ | x_v], for one set of variables that share no factor after another."""
        layout, variables = self.graph.layout, self.graph.layout.state_variables
        starts = layout.state_offsets[:-1]
        for colour in self.colours:
            (zeros, logs), own = self._chances(), self.shares[self.states]
            others = np.exp(logs[self.entries] - np.log(np.where(own > 0, own / CERTAIN, 1.0)))
            weights = others * (zeros[self.entries] == (own == 0)) * rest_beliefs[self.entries]
            terms = weights * np.where(weights > 0, self.graph.theta[self.entries], 0.0)
            scores = np.bincount(self.states, terms, layout.state_count)
            tops = np.maximum.reduceat(scores, starts)
            chances = np.exp(scores - np.where(tops > -np.inf, tops, 0.0)[variables])
            totals = np.maximum(np.add.reduceat(chances, starts), 1.0)
            shares = (chances / totals[variables] * CERTAIN).astype(np.int64)
            shares[starts + layout.best_states(scores)] += CERTAIN - np.add.reduceat(shares, starts)
            self.shares = np.where((colour & (tops > -np.inf))[variables], shares, self.shares)

    def _chances(self) -> tuple[Floats, Floats]:
        """For each entry, how many of its cut states have chance 0, and the log-chance of the others."""
        own, count = self.shares[self.states], self.graph.layout.entry_count
        logs = np.log(np.where(own > 0, own / CERTAIN, 1.0))
        return np.bincount(self.entries, own == 0, count), np.bincount(self.entries, logs, count)
