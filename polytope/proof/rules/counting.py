"""V(Q) from a search graph with components and caching: a decision-DNNF with hints.

The idea is that of certified knowledge compilation (Bryant, Nawrocki, Avigad and Heule 2023), with checks
that are local to each edge, so that NumPy can make them for a level at a time.
"""

import math
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of
from messagepassing.cubes import Cubes
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.leaves import log_count
from polytope.proof.ragged import Ragged
from polytope.proof.rounding import EPSILON, Balls, accumulate, reduce_runs, sum_down, sum_up
from polytope.proof.rules.lemmas import proved_nogoods
from polytope.proof.rules.marginals import outward, shares
from polytope.proof.search_graph import Block, Components, SearchGraph, Taken

LN_2_ABOVE = 0.6931472


@rule
def count(
    problem: Problem,
    lemma_lengths: Ints,
    lemma_literals: Ints,
    hint_counts: Ints,
    hint_literals: Ints,
    hint_reasons: Ints,
    level_sizes: Ints,
    edge_counts: Ints,
    homes: Ints,
    own_counts: Ints,
    own_booleans: Ints,
    step_counts: Ints,
    step_literals: Ints,
    step_reasons: Ints,
    child_counts: Ints,
    children: Ints,
    marginals: bool,
) -> Bound:
    """The graph's value is a lower bound. It is an upper bound too, once each open node takes a crude one."""
    budget = problem.budget
    require(not (marginals and problem.maximised.any()), "a variable is maximised")
    cubes = Cubes.of(problem.graph, budget)
    nogoods = proved_nogoods(
        cubes, budget, lemma_lengths, lemma_literals, hint_counts, hint_literals, hint_reasons
    )
    graph = SearchGraph(
        level_sizes,
        Ragged.of(edge_counts, np.arange(len(step_counts)), "edges"),
        homes,
        Ragged.of(own_counts, own_booleans, "nodes' Booleans"),
        Ragged.of(step_counts, step_literals, "steps"),
        step_reasons,
        Ragged.of(child_counts, children, "children"),
    )
    graph.validate(cubes.boolean_count, len(nogoods.lengths))
    require(not (marginals and len(graph.leaves())), "a leaf gives no marginals")

    components = Components(graph, cubes, nogoods, budget)
    maximised = problem.maximised[cubes.variables]
    is_sum = _validated_sums(graph, components, maximised)
    weights = _item_weights(cubes)
    wanted = weights != 0
    wanted[: 2 * cubes.boolean_count] |= marginals | np.repeat(maximised, 2)
    values = _Values(problem, graph, list(zip(components.blocks, components.check(wanted), strict=True)))
    leaf_budget = budget.within(memory=budget.memory - components.bytes)
    for leaf in graph.leaves().tolist():
        values.lows[leaf], values.highs[leaf] = log_count(components.of_leaf(leaf), leaf_budget)
    values.evaluate(weights, is_sum, LN_2_ABOVE * components.count_among(~maximised).astype(float))

    error = _encoding_error(problem, cubes)
    lower = sum_down([values.lows[-1], problem.graph.constant, *cubes.bases, -error])
    upper = sum_up([values.highs[-1], problem.graph.constant, *cubes.bases, error])
    if upper == -math.inf:
        return problem.bound(upper, upper)
    if marginals:
        lows = values.least_probabilities(len(weights), 2 * error)
        highs = outward(1 - lows[cubes.state_literals ^ 1], 0, +1)
        return problem.bound(lower, upper, (lows[cubes.state_literals], highs))
    bound = problem.bound(lower, upper)
    if not maximised.any():
        return bound
    states = problem.layout.best_states(values.best_items(len(weights))[cubes.state_literals])
    return replace(
        bound, interval=bound.interval._replace(assignment=np.where(problem.maximised, states, -1))
    )


def _validated_sums(graph: SearchGraph, components: Components, maximised: Bools) -> Bools:
    """The nodes that add their two edges."""
    nodes, booleans = graph.decisions()
    is_sum = np.zeros(len(graph.edges.lengths), bool)
    is_sum[nodes] = ~maximised[booleans]
    has_maximum = components.count_among(maximised) > 0
    require(not has_maximum[is_sum].any(), "a sum is taken outside a maximum")
    require(not has_maximum[graph.leaves()].any(), "a leaf has a maximised Boolean")
    return is_sum


def _item_weights(cubes: Cubes) -> Floats:
    """The log-weight of each literal, and then of each tracked cube. No edge takes a nogood."""
    logs = np.where(cubes.logs > -np.inf, cubes.logs, 0.0)
    singles = np.flatnonzero(cubes.lengths == 1)
    literal_logs = np.bincount(cubes.literals_of(singles), logs[singles], 2 * cubes.boolean_count)
    return np.append(literal_logs, logs[cubes.tracked])


def _encoding_error(problem: Problem, cubes: Cubes) -> float:
    """At least |θ(x) − θ'(x)| for every x of positive weight, where θ' has the doubles that are used.

    Each table errs by at most its largest radius, and by the rounding of one difference. The weights of one
    literal come from at most k tables, where k is the most that share a variable, and take k − 1 additions.
    """
    layout = problem.layout
    starts, theta = layout.table_offsets[:-1], problem.graph.theta
    differences = np.where(theta > -np.inf, np.repeat(cubes.bases, layout.sizes) - theta, 0.0)
    singles = cubes.literals_of(np.flatnonzero(cubes.lengths == 1))
    roundings = 1 + np.bincount(singles).max(initial=0)
    rounded = np.nextafter(roundings * EPSILON * sum_up(np.maximum.reduceat(differences, starts)), np.inf)
    radii = np.maximum.reduceat(problem.entries.radius, starts)
    return sum_up([*radii, *problem.constant.radius, rounded])


class _Values:
    """Bounds on each node's value, and passes back down the graph."""

    def __init__(self, problem: Problem, graph: SearchGraph, blocks: list[tuple[Block, Taken]]) -> None:
        self._budget, self._graph, self._blocks = problem.budget, graph, blocks
        self.lows, self.highs = np.zeros((2, len(graph.edges.lengths)))
        self._edge_lows = np.zeros(len(graph.edges.values))

    def evaluate(self, weights: Floats, is_sum: Bools, ceilings: Floats) -> None:
        """An edge adds its weights and its children. A node is the sum or maximum of its edges.

        The leaves have their values already.
        """
        graph, is_open = self._graph, self._graph.is_open()
        for (span, edges, owners), taken in self._blocks:
            self._budget.require()
            children = graph.children.within(edges)
            targets = np.append(taken.edges, owners_of(graph.children.lengths[edges]))
            nodes = span.start + np.flatnonzero(graph.edges.lengths[span])
            runs = offsets_of(graph.edges.lengths[nodes])
            lows, highs = (
                accumulate(len(owners), targets, Balls.exact(np.append(weights[taken.items], ends[children])))
                for ends in (self.lows, self.highs)
            )
            self._edge_lows[edges] = lows.lows()
            self.lows[nodes] = reduce_runs(self._edge_lows[edges], runs, is_sum[nodes], -1)
            closed = reduce_runs(highs.highs(), runs, is_sum[nodes], +1)
            self.highs[nodes] = np.where(is_open[nodes], ceilings[nodes], closed)

    def least_probabilities(self, item_count: int, error: float) -> Floats:
        """For each item, a lower bound on the probability of the edges that take it."""
        graph = self._graph
        flows, items = np.zeros(len(self.lows)), np.zeros(item_count)
        flows[-1:] = shares(np.zeros(1), error, -1)
        flow_errors = EPSILON * np.bincount(graph.children.values, minlength=len(flows))  # of each one's sum
        for (_, edges, owners), taken in reversed(self._blocks):
            self._budget.require()
            branching = shares(self._edge_lows[edges], self.highs[owners], -1)
            through = outward(flows[owners] * branching, flow_errors[owners], -1)
            np.add.at(flows, graph.children.within(edges), np.repeat(through, graph.children.lengths[edges]))
            np.add.at(items, taken.items, through[taken.edges])
        return outward(items, EPSILON * len(self._edge_lows), -1)

    def best_items(self, item_count: int) -> Bools:
        """The items on the way down that takes each node's first best edge."""
        graph = self._graph
        firsts, lasts = graph.edges.offsets[:-1], graph.edges.offsets[1:] - 1
        best = np.where(self._edge_lows[lasts] > self._edge_lows[firsts], lasts, firsts)
        is_reached, items = np.zeros(len(best), bool), np.zeros(item_count, bool)
        is_reached[-1] = True
        for (_, edges, owners), taken in reversed(self._blocks):
            self._budget.require()
            is_used = is_reached[owners] & (best[owners] == np.arange(edges.start, edges.stop))
            is_reached[graph.children.within(edges)[np.repeat(is_used, graph.children.lengths[edges])]] = True
            items[taken.items[is_used[taken.edges]]] = True
        return items
