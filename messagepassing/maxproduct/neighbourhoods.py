"""Improve an assignment by exact elimination over a part of the model that is narrow enough."""

import numpy as np

from messagepassing import Budget, FactorGraph, Layout, OverBudget
from messagepassing.arrays import Bools, Ints
from messagepassing.elimination import bucket_tree, eliminate, elimination_order
from messagepassing.restriction import states_allowed

LOG_WORK = 19  # log2 of the entries that one elimination may visit
FIRST_SIZE, GROWTH, SHRINKAGE = 10.0, 1.12, 0.85  # of a neighbourhood, in variables
STATES_EACH = 8  # about so many of a variable's states take part
TIE_BREAK = 1e-11


def _best_within(graph: FactorGraph, kept: Bools, budget: Budget, seed: int) -> Ints | None:
    """The best assignment over the kept states, a random one of any ties; None if that is too much work."""
    narrow, way_back = graph.restricted(kept, drop_fixed=True)
    order = elimination_order(narrow.layout, seed=seed, tries=1, budget=budget, widest=LOG_WORK)
    if order.log_total > LOG_WORK:
        return None
    noise = TIE_BREAK * np.random.default_rng(seed).random(len(narrow.theta))
    everything = np.ones(narrow.layout.variable_count, bool)
    try:
        tree = bucket_tree(narrow.layout, order)
        found = eliminate(FactorGraph(narrow.layout, narrow.theta + noise), tree, everything, False, budget)
    except OverBudget:
        return None
    return None if found.assignment is None else way_back.assignment(found.assignment)


def neighbourhood_search(
    graph: FactorGraph, assignment: Ints, steps: int, budget: Budget, seed: int = 0
) -> Ints:
    """Re-optimise random connected neighbourhoods, whose size follows what elimination can afford."""
    layout = graph.layout
    rng = np.random.default_rng(seed)
    size = min(FIRST_SIZE, layout.variable_count)
    value = graph.score(assignment)
    for _ in range(steps):
        if budget.spent or not layout.variable_count:
            break
        free = _neighbourhood(layout, int(size), rng, budget)[layout.state_variables]
        sampled = rng.random(layout.state_count) * layout.cardinalities[layout.state_variables] < STATES_EACH
        kept = states_allowed(layout, assignment) | (free & sampled)
        found = _best_within(graph, kept, budget, int(rng.integers(2**31)))
        size = float(np.clip(size * (SHRINKAGE if found is None else GROWTH), 1, layout.variable_count))
        if found is not None and (score := graph.score(found)) >= value:
            assignment, value = found, score
    return assignment


def _neighbourhood(layout: Layout, size: int, rng: np.random.Generator, budget: Budget) -> Bools:
    """Spread to a random half of the frontier at a time, and jump when stuck."""
    inside = np.zeros(layout.variable_count, bool)
    while (wanted := size - np.count_nonzero(inside)) > 0 and not budget.spent:
        touched = np.logical_or.reduceat(inside[layout.scope_variables], layout.scope_offsets[:-1])
        nearby = np.zeros_like(inside)
        nearby[layout.scope_variables[touched[layout.slot_factors]]] = True
        frontier = rng.permutation(np.flatnonzero(nearby & ~inside))
        if not len(frontier):
            frontier = rng.permutation(np.flatnonzero(~inside))[: wanted // 4 + 1]
        inside[frontier[: min(wanted, len(frontier) // 2 + 1)]] = True
    return inside
