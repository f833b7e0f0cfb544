"""Weitz's tree of self-avoiding walks on a binary pairwise model without zeros, in ratios.

A variable's odds R = P(1) / P(0) are its own table's, times a message along each of its arcs. With the arc's
table w(tail, head), that is m = (w₁₀ + w₁₁·R′) / (w₀₀ + w₀₁·R′), where R′ is the odds of the head without
that table and with the tail's other copies pinned. m is monotone in R′, so an interval's ends give m's.
An interval is an array of shape (2, count). Every number is positive, so rounding errors are relative.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, in_runs, offsets_of, owners_of
from messagepassing.budget import Budget, OverBudget
from messagepassing.threads import on_threads
from polytope.proof.derivation import Bound, Problem, require, require_indices, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, sum_down, sum_up
from polytope.proof.rules.marginals import outward
from polytope.proof.rules.self_avoiding_walk_tree import LEAST_THRESHOLD, STRONGEST

WIDEST_SPAN = 200  # of all the tables of a variable together, in logs, so that no product leaves the range
MOST_ERROR = 1 / 4  # relative, of the odds of one variable
SIDES = np.array([[-1], [1]])
BLOCK_ARCS = 2**17  # that one level of the walks looks at in one go
BLOCK_ROOTS = 2**11  # that a thread takes at a time
ARC_BYTES, WALK_BYTES = 400, 150  # the arrays behind an arc of the model, and behind one that a walk looks at


@rule
def localise_ratios(problem: Problem, roots: Ints, threshold: float) -> Bound:
    """Bounds on the roots' marginals, from the walks that could narrow them by about the threshold."""
    layout = problem.layout
    require_indices(roots, layout.variable_count, "a root")
    roots = np.flatnonzero(np.bincount(roots, minlength=layout.variable_count) * (layout.cardinalities - 1))
    odds = _odds(problem, roots, threshold, None)
    ends = np.stack([np.zeros(layout.state_count), np.ones(layout.state_count)])
    ends[:, layout.state_offsets[roots]] = outward(1 / (1 + odds[::-1]), 2 * EPSILON, SIDES)
    ends[:, layout.state_offsets[roots] + 1] = outward(odds / (1 + odds), 2 * EPSILON, SIDES)
    return problem.bound(-np.inf, np.inf, (ends[0], ends[1]))


@rule
def chain_ratios(problem: Problem, assignment: Ints, threshold: float) -> Bound:
    """ln Z = θ(x) + Σ_v ln 1 / P(x_v | x_u for u < v), with each probability from the walks of v."""
    layout = problem.layout
    require(len(assignment) == layout.variable_count, "each variable needs a state")
    require(np.all((assignment >= 0) & (assignment < layout.cardinalities)), "a state is out of range")
    roots = np.flatnonzero(layout.cardinalities > 1)
    odds = _odds(problem, roots, threshold, assignment)
    against = np.where(assignment[roots] == 1, 1 / odds[::-1], odds)
    surprises = np.log(1 + against) * (1 + SIDES * 2 * LIBRARY_ERROR) + SIDES * 2 * EPSILON
    score = Balls.joined(problem.entries.at(layout.selected_entries(assignment)), problem.constant)
    lower, upper = np.append(score.lows(), surprises[0]), np.append(score.highs(), surprises[1])
    return problem.bound(sum_down(lower), sum_up(upper))


def _odds(problem: Problem, roots: Ints, threshold: float, given: Ints | None) -> Floats:
    """Each root's odds. If states are `given`, the variables before a root have them."""
    budget, held = problem.budget, ARC_BYTES * len(problem.layout.scope_variables)
    require(not problem.maximised.any(), "a variable is maximised")
    require(suits_ratios(problem), "the problem is not binary and pairwise, or a table is too strong")
    require(threshold >= LEAST_THRESHOLD, "the threshold is too small")
    budget.require(held)
    arcs = _arcs_of(problem)

    def of_block(block: Ints, lane: Budget) -> Floats:
        walks = _Walks(block, np.ones(len(block)), np.zeros((0, len(block)), np.int64))
        return arcs.free_odds[:, block] * _Trees(arcs, threshold, given, lane).narrowing(walks, 0)

    blocks = in_runs(roots, np.ones(len(roots)), BLOCK_ROOTS)
    threads = min(budget.threads, len(blocks))
    while True:
        lane = budget.within(memory=(budget.memory - held) // threads, threads=threads)
        try:
            return np.hstack(on_threads(of_block, blocks, lane))
        except OverBudget:
            if threads == 1 or budget.spent:
                raise
            threads //= 2  # a step that fits on one thread is valid on a machine with many


def suits_ratios(problem: Problem) -> bool:
    """Whether all couplings join two binary variables, and no weight is zero or out of range."""
    graph, layout = problem.graph, problem.layout
    count = layout.variable_count
    if not (graph.is_binary and graph.is_pairwise and np.all(layout.sizes[count:] == 4)):
        return False
    if graph.has_zeros or not count:
        return False
    starts = layout.table_offsets[:-1]
    spans = np.maximum.reduceat(graph.theta, starts) - np.minimum.reduceat(graph.theta, starts)
    in_range = np.bincount(layout.scope_variables, spans[layout.slot_factors]).max() <= WIDEST_SPAN
    return bool(in_range and _errors(problem).max() <= MOST_ERROR)


class _Arcs(NamedTuple):
    """Each coupling in both directions. Variable v is the tail of `degrees[v]` arcs from `starts[v]` on."""

    starts: Ints
    degrees: Ints
    tails: Ints
    heads: Ints
    reverses: Ints
    weights: Floats  # (4, arc): w₀₀, w₀₁, w₁₀ and w₁₁
    free: Floats  # the message whatever R′ is
    free_odds: Floats  # of each variable if all its messages are free, widened past every error at it
    cavities: Floats  # the head's `free_odds` without the reverse's message
    slopes: Floats  # the most that ln m moves with ln R′; like `gains`, it only steers
    gains: Floats  # the width of the free message, over the number of arcs that going on looks at


class _Walks(NamedTuple):
    variables: Ints  # where each walk is
    slopes: Floats  # the product of its arcs'
    path: Ints  # (step, walk): its arcs

    def part(self, chosen: Ints) -> "_Walks":
        return _Walks(self.variables[chosen], self.slopes[chosen], self.path[:, chosen])


def _arcs_of(problem: Problem) -> _Arcs:
    layout, theta, count = problem.layout, problem.graph.theta, problem.layout.variable_count
    ends = layout.scope_variables[count:]
    slots = np.argsort(ends, kind="stable")
    places = np.empty_like(slots)
    places[slots] = np.arange(len(slots))
    tails, heads, reverses = ends[slots], ends[slots ^ 1], places[slots ^ 1]
    degrees = np.bincount(tails, minlength=count)

    firsts, is_second = layout.state_count + 4 * (slots // 2), slots % 2
    logs = theta[[firsts, firsts + 1 + is_second, firsts + 2 - is_second, firsts + 3]]
    weights = np.exp(logs - logs[0])
    free = _ordered(weights[2:] / weights[:2])
    own = theta[layout.state_offsets[1:] - 1] - theta[layout.state_offsets[:-1]]
    free_odds = np.exp(own) * (1 + SIDES * _errors(problem))
    for side in range(2):
        np.multiply.at(free_odds[side], tails, free[side])
    cavities = free_odds.take(heads, axis=1) / free.take(reverses, axis=1)

    steepest = np.clip(np.sqrt(weights[2] / weights[1] / weights[3]), *cavities)
    slopes = 1 / (1 + weights[1] * steepest) - weights[2] / (weights[2] + weights[3] * steepest)
    slopes = np.minimum(np.abs(slopes), STRONGEST)
    gains = (1 - free[0] / free[1]) / degrees[heads]
    starts = offsets_of(degrees)[:-1]
    return _Arcs(starts, degrees, tails, heads, reverses, weights, free, free_odds, cavities, slopes, gains)


def _errors(problem: Problem) -> Floats:
    """For each variable, the most that its computed odds are off, relatively, if each R′ is right.

    A weight is off by its entry's radius, the error of `exp`, and a rounding of a difference of at most
    WIDEST_SPAN. A message is a ratio of two positive sums of weights, so it is off by twice that. Forming
    it, dividing it by the free one and multiplying both in take under 16 roundings. If the logs of such
    errors add up to e ≤ 1/2, then 1 ± 2e covers them.
    """
    layout = problem.layout
    radii = np.maximum.reduceat(problem.entries.radius, layout.table_offsets[:-1])
    of_tables = 2 * (radii + LIBRARY_ERROR + EPSILON * WIDEST_SPAN) + 8 * EPSILON
    return 2 * np.bincount(layout.scope_variables, of_tables[layout.slot_factors]).astype(float)


class _Trees(NamedTuple):
    arcs: _Arcs
    threshold: float
    given: Ints | None
    budget: Budget

    def narrowing(self, walks: _Walks, held: int) -> Floats:
        """For each walk, the product of message / free message over the arcs by which it goes on."""
        arcs, count = self.arcs, len(walks.variables)
        load = int(arcs.degrees[walks.variables].sum())
        if load > BLOCK_ARCS and count > 1:
            parts = np.array_split(np.arange(count), min(count, load // BLOCK_ARCS + 1))
            return np.hstack([self.narrowing(walks.part(part), held) for part in parts])
        held += (WALK_BYTES + 24 * len(walks.path)) * load
        self.budget.require(held)
        owners, steps = self._steps(walks)
        products = np.ones((2, count))
        if not len(steps):
            return products

        path = np.vstack([walks.path.take(owners, axis=1), steps])
        onward = _Walks(arcs.heads[steps], walks.slopes[owners] * arcs.slopes[steps], path)
        pinned, states = self._pins(onward)
        onward.slopes[pinned] = 0  # so that they go no further
        odds = arcs.cavities.take(steps, axis=1) * self.narrowing(onward, held)
        weights = arcs.weights.take(steps, axis=1)
        messages = _ordered((weights[2] + weights[3] * odds) / (1 + weights[1] * odds))  # w₀₀ is 1
        messages[:, pinned] = weights[2 + states, pinned] / weights[states, pinned]
        messages /= arcs.free.take(steps, axis=1)
        for side in range(2):
            np.multiply.at(products[side], owners, messages[side])
        return products

    def _steps(self, walks: _Walks) -> tuple[Ints, Ints]:
        """The arcs that are worth taking, each with its walk. None leads straight back."""
        arcs, degrees = self.arcs, self.arcs.degrees[walks.variables]
        owners = owners_of(degrees)
        steps = np.arange(len(owners)) + (arcs.starts[walks.variables] - offsets_of(degrees)[:-1])[owners]
        goes_on = arcs.gains[steps] * walks.slopes[owners] >= self.threshold
        if len(walks.path):
            goes_on &= steps != arcs.reverses[walks.path[-1]][owners]
        taken = np.flatnonzero(goes_on)
        return owners[taken], steps[taken]

    def _pins(self, walks: _Walks) -> tuple[Ints, Ints]:
        """The walks whose variables have known states, and those states.

        If a walk comes back to a variable, that is 1 if it does so by a later arc than it left by.
        """
        arcs, visited = self.arcs, self.arcs.tails[walks.path]
        exits, returned = np.divmod(np.flatnonzero(visited == walks.variables), len(walks.variables))
        states = (arcs.reverses[walks.path[-1, returned]] > walks.path[exits, returned]).astype(np.int64)
        if self.given is None:
            return returned, states
        earlier = np.flatnonzero(walks.variables < visited[0])
        return np.append(returned, earlier), np.append(states, self.given[walks.variables[earlier]])


def _ordered(ends: Floats) -> Floats:
    return np.stack([np.minimum(*ends), np.maximum(*ends)])
