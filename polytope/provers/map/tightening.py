"""Tighten the relaxation with clusters, pruning as the gap falls."""

import numpy as np

from messagepassing.arrays import Floats
from messagepassing.budget import Budget
from messagepassing.cycles import ProjectionGraph, violated_cycles
from messagepassing.graph import FactorGraph
from messagepassing.maxproduct.clusters import (
    Scopes,
    cluster_gains,
    cycle_clusters,
    grown_clusters,
    joined,
    missing,
)
from messagepassing.tables import maxima
from polytope.proof.rules.maxima import factorwise
from polytope.proof.rules.shifts import add_factors
from polytope.provers.map.descending import descend
from polytope.provers.map.focus import Focus
from polytope.provers.map.reducing import reduce
from polytope.provers.scheduler import overtime

DECIDED = 0.98  # a variable with a belief this high takes no part in new clusters
GROWTH, LEAST_ROOM = 0.3, 20_000  # the work that each kind of cluster may add to a sweep: a share, or this
TRIALS = 40  # the work of scoring candidates, over that of those kept
LEAST_GAIN = 1e-7
VIOLATION = 0.02
MOST_LINKS, MOST_CANDIDATES = 500_000, 3_000_000
BYTES_PER_TRIAL = 50


def tighten(focus: Focus, budget: Budget) -> bool:
    """A prover: solve the focus's relaxation, add the clusters that cut its optimum off, and reduce.

    It overruns its turn rather than choose clusters from unsettled beliefs.
    """
    ledger, budget = focus.ledger, overtime(focus.ledger, budget)
    problem, beliefs = descend(ledger, focus.problem, budget)
    ledger.offer(factorwise(problem), "message passing with clusters")
    if beliefs is not None and not (budget.spent or ledger.closed):
        layout = problem.layout
        wanted = max(LEAST_ROOM, GROWTH * float(layout.sizes @ layout.arities))
        room = min(wanted, budget.memory / (TRIALS * BYTES_PER_TRIAL))
        both = (choose(problem.graph, beliefs, room, budget) for choose in (_by_gain, _across_cycles))
        problem = add_factors(problem, *missing(layout, joined(*both)))
    if not ledger.closed:
        focus.problem = reduce(ledger, problem)
        ledger.offer(factorwise(focus.problem), "pruning and elimination")
    return focus.problem.layout.variable_count > 0


def _by_gain(graph: FactorGraph, beliefs: Floats, room: float, budget: Budget) -> Scopes:
    """Of a sample of the factors grown by one variable, those that lower the bound most for their size."""
    layout, variables, starts = graph.layout, graph.layout.scope_variables, graph.layout.scope_offsets[:-1]
    undecided = maxima(layout, beliefs)[: layout.variable_count] < DECIDED
    bases = np.flatnonzero(np.logical_and.reduceat(undecided[variables], starts) & (layout.arities > 1))
    np.random.default_rng(layout.entry_count).shuffle(bases)
    candidates = np.add.reduceat(np.bincount(variables)[variables], starts)[bases]
    scopes = grown_clusters(layout, bases[np.cumsum(candidates) <= MOST_CANDIDATES], undecided)
    scopes = scopes.at(np.cumsum(scopes.sizes(layout) * scopes.arities**2) <= TRIALS * room)
    gains = cluster_gains(graph, beliefs, scopes, budget)
    work = scopes.sizes(layout) * scopes.arities
    order = np.argsort(-gains / np.sqrt(work))
    order = order[gains[order] > LEAST_GAIN]
    return scopes.at(order[np.cumsum(work[order]) <= room])


def _across_cycles(graph: FactorGraph, beliefs: Floats, room: float, budget: Budget) -> Scopes:
    """Triangles across the cycles whose inequalities are most violated for their length."""
    projection = ProjectionGraph(graph.layout)
    if projection.link_count > min(MOST_LINKS, TRIALS * room):
        return Scopes.none()
    cut = projection.cut_probabilities(beliefs)
    cycles = violated_cycles(projection.network, cut, VIOLATION, budget=budget)
    ranked = cycles[np.argsort(cycles.slacks(cut) / cycles.lengths)]
    scopes = cycle_clusters(projection, ranked, TRIALS * BYTES_PER_TRIAL * room)
    return scopes.at(np.cumsum(scopes.sizes(graph.layout) * scopes.arities) <= room)
