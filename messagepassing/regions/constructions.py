"""Ways to build a region graph on a factor graph."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from messagepassing import Budget, FactorGraph, InputError, Layout, elimination, scopes
from messagepassing.arrays import Floats, Ints
from messagepassing.regions.forests import bethe_numbers
from messagepassing.regions.structure import RegionGraph, ancestry, moebius_numbers
from messagepassing.validation import MAX_ENTRIES

IndexLists = Iterable[Iterable[int]]
MAX_COUNTING = 1e12


def bethe(graph: FactorGraph, appearance: Floats | None = None) -> RegionGraph:
    """A region for each factor. With an appearance probability for each coupling, it is tree-reweighted."""
    counting = bethe_numbers(graph, appearance)
    homes = np.arange(graph.layout.factor_count)
    return RegionGraph(graph, graph.layout, *graph.arcs, counting, homes, appearance is not None)


def on_tables(graph: FactorGraph, parents: Ints, children: Ints, layout: Layout | None = None) -> RegionGraph:
    """A region for each factor, and for any further table of `layout`, with these arcs. Each counts once."""
    layout, homes = layout or graph.layout, np.arange(graph.layout.factor_count)
    return RegionGraph(graph, layout, parents, children, np.ones(layout.factor_count), homes, True)


def kikuchi(graph: FactorGraph, clusters: IndexLists | Layout, budget: Budget | None = None) -> RegionGraph:
    """The cluster variation method: the largest clusters and factors, and all their intersections."""
    budget = budget or Budget()
    family = clusters if isinstance(clusters, Layout) else scopes.listed(graph.layout.cardinalities, clusters)
    largest = scopes.maximal(scopes.joined(family, graph.layout), budget)
    return _by_inclusion(graph, scopes.closed_under_intersection(largest, budget), budget)


def junction_tree(graph: FactorGraph, budget: Budget | None = None) -> RegionGraph:
    """The cliques and separators of an elimination order. Its free energy is exact."""
    order = elimination.elimination_order(graph.layout, budget=budget)
    if order.log_largest > np.log2(MAX_ENTRIES):  # even the cliques' scopes may not fit in memory
        largest = f"2^{order.log_largest:.0f}"
        raise InputError(f"the model is too wide: the best order found has a table of {largest} entries")
    tree = elimination.junction_tree(graph.layout, order)
    lower = np.flatnonzero(tree.parents >= 0)
    edges = np.column_stack([lower, tree.parents[lower]])
    return _with_sepsets(graph, tree.cliques, edges, tree.separators.only(lower))


def cluster_graph(
    graph: FactorGraph, clusters: IndexLists, edges: IndexLists, sepsets: IndexLists | None = None
) -> RegionGraph:
    """Clusters that agree on a sepset along each edge: by default, on all the variables that they share."""
    family = scopes.listed(graph.layout.cardinalities, clusters)
    ends = _pairs(edges, family.factor_count, "edge")
    if sepsets is None:
        shared = scopes.intersections(family, *ends.T)
    else:
        shared = scopes.listed(graph.layout.cardinalities, sepsets)
    if shared.factor_count != len(ends):
        raise InputError(f"{len(ends)} edges need as many sepsets, not {shared.factor_count}")
    if not shared.arities.all():
        raise InputError(f"edge {shared.arities.argmin()}: its clusters share no variable")
    return _with_sepsets(graph, family, ends, shared)


def from_regions(
    graph: FactorGraph,
    regions: IndexLists,
    counting: ArrayLike | None = None,
    arcs: IndexLists | None = None,
    reweighted: bool = False,
) -> RegionGraph:
    """The user's own region graph, valid or not: see `faults` and `repair`.

    `arcs` are (parent, child) pairs, by default from each region to the largest ones inside it.
    The default counting numbers are κ_r = 1 − Σ κ_s over the ancestors s of r.
    """
    family = scopes.listed(graph.layout.cardinalities, regions)
    if arcs is None:
        built = _by_inclusion(graph, family)
    else:
        built = _assembled(graph, family, *_pairs(arcs, family.factor_count, "arc").T)
    if counting is None:
        return built
    numbers = np.array(counting, object)
    is_list = numbers.shape == (family.factor_count,) and all(isinstance(each, Real) for each in numbers)
    if not (is_list and all(abs(each) <= MAX_COUNTING for each in numbers)):
        raise InputError(f"counting: it must list {family.factor_count} numbers within ±{MAX_COUNTING:g}")
    filled = np.concatenate([numbers.astype(np.float64), built.counting[len(numbers) :]])
    return replace(built, counting=filled, reweighted=reweighted)


def repair(regions: RegionGraph) -> RegionGraph:
    """A valid region graph with these regions, the factors that they miss, and all their intersections."""
    homeless = regions.graph.layout.only(np.flatnonzero(regions.homes < 0))
    family = scopes.joined(regions.layout, scopes.maximal(homeless))
    return _by_inclusion(regions.graph, scopes.closed_under_intersection(family, Budget()))


def convex(regions: RegionGraph) -> RegionGraph:
    """The same constraints with counting numbers of 0 or more, for a concave upper bound on the entropy.

    An outer region counts 1 / (the most outer regions round one of its variables), and single variables make
    each total up to 1. That is a fractional cover, to which Shearer's inequality applies.
    """
    graph, count = regions.graph, regions.layout.variable_count
    every = scopes.singletons(graph.layout.cardinalities, np.arange(count))
    family = scopes.distinct(scopes.joined(regions.layout, every))
    built = _by_inclusion(graph, family)
    outer = (np.diff(built.ancestors.indptr) == 0) & (family.arities > 1)
    degrees = np.bincount(family.scope_variables, outer[family.slot_factors], count)
    counting = outer / np.maximum.reduceat(degrees.clip(1)[family.scope_variables], family.scope_offsets[:-1])
    covered = np.bincount(family.scope_variables, counting[family.slot_factors], count)
    counting[family.arities == 1] = (1 - covered).clip(0)
    return replace(built, counting=counting, reweighted=True)


def _by_inclusion(graph: FactorGraph, family: Layout, budget: Budget | None = None) -> RegionGraph:
    """With an arc for each inclusion that has no set in between."""
    above = scopes.supersets(family, budget)
    return _assembled(graph, family, *scopes.pairs_of((above > above @ above).T.tocsr()))


def _with_sepsets(graph: FactorGraph, clusters: Layout, edges: Ints, sepsets: Layout) -> RegionGraph:
    children = clusters.factor_count + np.arange(len(edges)).repeat(2)
    return _assembled(graph, scopes.joined(clusters, sepsets), edges.ravel(), children)


def _assembled(graph: FactorGraph, family: Layout, parents: Ints, children: Ints) -> RegionGraph:
    """Give a region to each left-out variable that nothing couples, and each factor its smallest region."""
    if not (inside := scopes.lie_inside(family, children, family, parents)).all():
        arc = inside.argmin()
        raise InputError(f"region {children[arc]} does not lie inside its parent, region {parents[arc]}")
    alone = np.setdiff1d(np.arange(family.variable_count), np.append(family.scope_variables, graph.arcs[1]))
    family = scopes.joined(family, scopes.singletons(family.cardinalities, alone))
    factors, regions = scopes.inclusions(graph.layout, family)
    ancestors = ancestry(parents, children, family.factor_count)
    order = np.lexsort((-np.diff(ancestors.indptr)[regions], family.arities[regions], factors))
    housed, smallest = np.unique(factors[order], return_index=True)
    homes = np.full(graph.layout.factor_count, -1)
    homes[housed] = regions[order[smallest]]
    return RegionGraph(graph, family, parents.copy(), children.copy(), moebius_numbers(ancestors), homes)


def _pairs(pairs: IndexLists, limit: int, kind: str) -> Ints:
    rows = [scopes.whole_numbers(row, limit, f"{kind} {k}") for k, row in enumerate(pairs)]
    for k, row in enumerate(rows):
        if len(row) != 2 or row[0] == row[1]:
            raise InputError(f"{kind} {k}: it must join two different regions")
    return np.array(rows, np.int64).reshape(-1, 2)
