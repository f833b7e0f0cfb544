"""Cluster pursuit (Sontag et al. 2008): choose clusters that tighten the local relaxation.

A cluster is a factor of zeros that must agree with the factors inside it. Each function returns the
scopes of clusters that the layout lacks, the most promising first.
"""

import numpy as np

from messagepassing import Budget, FactorGraph, Layout
from messagepassing.arrays import Bools, Floats, Ints, in_runs, offsets_of, owners_of, ranges
from messagepassing.cycles import Cycles, ProjectionGraph, frustrated_cycles, violated_cycles
from messagepassing.maxproduct.dual import MESSAGE_LIMIT, Dual
from messagepassing.scopes import inclusions, joined, missing
from messagepassing.tables import maxima, minima, slacks, spreads

DECIDED = 0.98  # a variable with a belief this high takes no part in new clusters
GROWTH = 0.3  # each kind of cluster may add this share to the work of a sweep
LEAST_ROOM = 20_000  # or so much work, if that is more
TRIALS = 40  # the work of scoring candidates, over that of those kept
LEAST_GAIN = 1e-7
CLEAR_VIOLATION = 0.02  # of a cycle inequality by beliefs that have not converged
FRUSTRATION = 0.05  # of the gap per variable: the least strength of a cycle worth adding
LEAST_CYCLES = 25  # that a search for frustrated ones may return
MOST_LINKS = 500_000
MOST_CANDIDATES = 3_000_000
CANDIDATES_PER_RUN, ENTRIES_PER_RUN = 200_000, 1_000_000  # between polls of the budget
BYTES_PER_TRIAL = 50
BYTES_PER_LINK = 500  # of a cycle, while its triangles are listed and merged


def pursue_clusters(graph: FactorGraph, beliefs: Floats, budget: Budget) -> Layout:
    """Clusters that cut the beliefs off: those of greatest gain, and triangles across violated cycles."""
    layout = graph.layout
    wanted = max(LEAST_ROOM, GROWTH * float(layout.sizes @ layout.arities))
    room = min(wanted, budget.memory / (TRIALS * BYTES_PER_TRIAL))
    clusters = _first_within(_by_gain(graph, beliefs, TRIALS * room, budget), room)
    if ProjectionGraph(layout).link_count <= min(MOST_LINKS, TRIALS * room):
        limited = budget.within(memory=int(TRIALS * BYTES_PER_TRIAL * room))
        triangles = across_violated(layout, beliefs, CLEAR_VIOLATION, limited)
        clusters = joined(clusters, _first_within(triangles, room))
    return missing(layout, clusters)


def across_violated(layout: Layout, beliefs: Floats, tolerance: float, budget: Budget) -> Layout:
    """Triangles across the cycles whose inequalities are most violated for their length."""
    projection = ProjectionGraph(layout)
    cut = projection.cut_probabilities(beliefs)
    cycles = violated_cycles(projection.network, cut, tolerance, budget=budget)
    return cycle_clusters(projection, cycles[np.argsort(cycles.slacks(cut) / cycles.lengths)], budget.memory)


def across_frustrated(dual: Dual, score: float) -> Layout:
    """Triangles across the cycles that the tables frustrate enough to matter, given the best score so far."""
    layout = dual.graph.layout
    projection = ProjectionGraph(layout)
    projection.require_room(dual.budget)
    least = FRUSTRATION * min(dual.value - score, dual.spread) / layout.variable_count
    most = max(LEAST_CYCLES, layout.variable_count // 4)
    preferences = projection.preferences(dual.tables)
    cycles, _ = frustrated_cycles(projection.network, preferences, most, least, budget=dual.budget)
    return cycle_clusters(projection, cycles, dual.budget.memory)


def cycle_clusters(projection: ProjectionGraph, cycles: Cycles, memory: float) -> Layout:
    """A fan of triangles across each cycle, and their sides. Together they imply its inequality.

    It takes the first cycle, and as many more as it can list in `memory` bytes.
    """
    fitting = np.count_nonzero(BYTES_PER_LINK * np.cumsum(cycles.lengths) <= memory)
    cycles = cycles[: max(fitting, 1)]
    variables = projection.node_variables[cycles.nodes(projection.network)]
    counts = np.maximum(cycles.lengths - 2, 0)
    rims = ranges(cycles.offsets[:-1] + 1, counts)
    hubs = np.repeat(cycles.offsets[:-1], counts)
    triples = np.sort(variables[np.stack([hubs, rims, rims + 1], axis=1)])
    triples = triples[(np.diff(triples) > 0).all(axis=1)]
    fans = triples[:, [0, 1, 0, 2, 1, 2, 0, 1, 2]]  # three sides, and then the triangle
    # A cycle of two parallel links needs only the pair that their factors share.
    pairs = np.sort(variables[ranges(cycles.offsets[:-1], 2 * (cycles.lengths == 2))].reshape(-1, 2))
    arities = np.append(np.full(len(pairs), 2), np.tile([2, 2, 2, 3], len(triples)))
    layout = projection.layout
    return missing(layout, Layout(layout.cardinalities, offsets_of(arities), np.append(pairs, fans)))


def grown_clusters(layout: Layout, bases: Ints, allowed: Bools) -> Layout:
    """Each base factor with one more allowed variable that is paired with all, or all but one, of its own.

    At least two pairs are needed, so a pair grows into the triangles on it. A pair (a, b) is coded as a·count
    + b.
    """
    count = layout.variable_count
    pairs = layout.scope_variables[layout.slots_of(np.flatnonzero(layout.arities == 2))].reshape(-1, 2)
    pairs = pairs[allowed[pairs].all(axis=1)]
    links = np.sort(np.append(pairs[:, 0] * count + pairs[:, 1], pairs[:, 1] * count + pairs[:, 0]))
    starts = np.searchsorted(links, np.arange(count + 1) * count)
    members = layout.scope_variables[layout.slots_of(bases)]
    owners = owners_of(layout.arities[bases])
    degrees = np.diff(starts)[members]
    keys = np.repeat(owners, degrees) * count + links[ranges(starts[members], degrees)] % count
    keys, touches = np.unique(keys, return_counts=True)
    enough = touches >= np.maximum(layout.arities[bases][keys // count] - 1, 2)
    owners, newcomers = np.divmod(keys[enough & ~np.isin(keys, owners * count + members)], count)
    grown = layout.only(bases[owners])
    old = grown.slot_factors * count + grown.scope_variables
    variables = np.sort(np.append(old, np.arange(len(owners)) * count + newcomers)) % count
    return missing(layout, Layout(layout.cardinalities, offsets_of(grown.arities + 1), variables))


def cluster_gains(graph: FactorGraph, beliefs: Floats, clusters: Layout) -> Floats:
    """How much each cluster would lower the bound, were it the only one added.

    One step on it gains Σ_f max θ_f − max Σ_f θ_f over the couplings f inside it. Ties often make that 0.
    So this is the largest such loss, given one factor's entry, that `beliefs` expect.
    """
    layout = graph.layout
    couplings = np.arange(layout.variable_count, layout.factor_count)
    inside, holders = inclusions(layout.only(couplings), clusters, limited=False)
    children = couplings[inside]
    above, below, places = joined(clusters, layout).arc_entries(holders, clusters.factor_count + children)
    below = below - clusters.entry_count
    arcs = owners_of(layout.sizes[children])  # of each entry below
    spread = spreads(layout, graph.theta).sum()
    slack = np.minimum(slacks(layout, graph.theta)[below], MESSAGE_LIMIT * (1 + spread))
    totals = np.bincount(above, slack[places], clusters.entry_count).astype(np.float64)
    least = minima(clusters, totals)
    least_given = np.full(len(below), np.inf)
    np.minimum.at(least_given, places, totals[above])
    losses = np.minimum(least_given - least[holders[arcs]], spread + 1) - np.minimum(slack, spread)
    expected = np.zeros(clusters.factor_count)
    np.maximum.at(expected, holders, np.bincount(arcs, beliefs[below] * losses, len(children)))
    return least + expected


def _by_gain(graph: FactorGraph, beliefs: Floats, effort: float, budget: Budget) -> Layout:
    """Of a sample of the couplings grown by one variable, those that lower the bound most for their size."""
    candidates = _sample(graph.layout, beliefs, effort, budget)
    work = candidates.sizes * candidates.arities
    gains = np.zeros(candidates.factor_count)
    for run in in_runs(np.arange(len(gains)), work, max(ENTRIES_PER_RUN, graph.layout.entry_count)):
        if budget.spent:
            break
        gains[run] = cluster_gains(graph, beliefs, candidates.only(run))
    order = np.argsort(-gains / np.sqrt(work))
    return candidates.only(order[gains[order] > LEAST_GAIN])


def _sample(layout: Layout, beliefs: Floats, effort: float, budget: Budget) -> Layout:
    """Random couplings of undecided variables, grown by one, as many as can be scored with that effort."""
    variables, starts = layout.scope_variables, layout.scope_offsets[:-1]
    undecided = maxima(layout, beliefs)[: layout.variable_count] < DECIDED
    bases = np.flatnonzero(np.logical_and.reduceat(undecided[variables], starts) & (layout.arities > 1))
    np.random.default_rng(layout.entry_count).shuffle(bases)
    neighbours = np.add.reduceat(np.bincount(variables)[variables], starts)
    bases = bases[np.cumsum(neighbours[bases]) <= MOST_CANDIDATES]
    sample = layout.only(bases[:0])
    for run in in_runs(bases, neighbours[bases], CANDIDATES_PER_RUN):
        sample = missing(layout, joined(sample, grown_clusters(layout, run, undecided)))
        if budget.spent or sample.sizes @ sample.arities**2 > effort:
            break
    return sample.only(np.flatnonzero(np.cumsum(sample.sizes * sample.arities**2) <= effort))


def _first_within(clusters: Layout, work: float) -> Layout:
    """The first clusters, as many as add at most this work to a sweep."""
    return clusters.only(np.flatnonzero(np.cumsum(clusters.sizes * clusters.arities) <= work))
