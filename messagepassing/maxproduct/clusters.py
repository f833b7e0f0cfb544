"""Tighten the relaxation with clusters: factors of zeros that must agree with the factors inside them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from messagepassing.cycles import Cycles, ProjectionGraph
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout
from messagepassing.maxproduct.dual import Dual
from messagepassing.restriction import merge_scopes
from messagepassing.tables import maxima, slacks

BYTES_PER_LINK = 500  # of a cycle, while its triangles are listed and merged


class Scopes(NamedTuple):
    """Scope k has the next `arities[k]` of `variables`, in ascending order."""

    arities: Ints
    variables: Ints

    @staticmethod
    def none() -> Scopes:
        return Scopes(np.zeros(0, np.int64), np.zeros(0, np.int64))

    def at(self, chosen: Ints | Bools) -> Scopes:
        arities = self.arities[chosen]
        return Scopes(arities, self.variables[ranges(offsets_of(self.arities)[:-1][chosen], arities)])

    def sizes(self, layout: Layout) -> Floats:
        logs = np.log2(layout.cardinalities[self.variables])
        return np.exp2(np.bincount(owners_of(self.arities), logs, len(self.arities)))


def joined(*parts: Scopes) -> Scopes:
    return Scopes(*map(np.concatenate, zip(*parts, strict=True)))


def missing(layout: Layout, scopes: Scopes) -> Scopes:
    """Those of the scopes that no factor has, each once and in the same order."""
    both = joined(Scopes(layout.arities, layout.scope_variables), scopes)
    firsts = np.unique(merge_scopes(layout.cardinalities, *both)[1], return_index=True)[1]
    return both.at(np.sort(firsts[firsts >= layout.factor_count]))


def with_clusters(graph: FactorGraph, scopes: Scopes) -> FactorGraph:
    layout = graph.layout.extended(*scopes)
    return FactorGraph(
        layout, np.pad(graph.theta, (0, layout.entry_count - len(graph.theta))), graph.constant
    )


def nested_arcs(layout: Layout) -> tuple[Ints, Ints]:
    """An arc from each factor to each of the largest factors inside it."""
    count = layout.factor_count
    parents, children = _containments(layout, layout.arities > 2)
    couplings = slice(layout.variable_count, None)
    own = layout.slot_factors[couplings] * count + layout.scope_variables[couplings]
    keys = np.sort(np.append(parents * count + children, own))
    starts = np.searchsorted(keys, np.arange(count + 1) * count)
    degrees = np.diff(starts)[children]
    implied = np.repeat(parents, degrees) * count + keys[ranges(starts[children], degrees)] % count
    direct = np.ones(len(keys), bool)
    direct[np.searchsorted(keys, implied)] = False
    return np.divmod(keys[direct], max(count, 1))


def cycle_clusters(projection: ProjectionGraph, cycles: Cycles, memory: float) -> Scopes:
    """A fan of triangles across each cycle, and their sides. Together they imply its inequality.

    It takes as many of the first cycles as it can list in `memory` bytes.
    """
    cycles = cycles[BYTES_PER_LINK * np.cumsum(cycles.lengths) <= memory]
    variables = projection.node_variables[cycles.nodes(projection.network)]
    counts = np.maximum(cycles.lengths - 2, 0)
    rims = ranges(cycles.offsets[:-1] + 1, counts)
    hubs = np.repeat(cycles.offsets[:-1], counts)
    triples = np.sort(variables[np.stack([hubs, rims, rims + 1], axis=1)])
    triples = triples[(np.diff(triples) > 0).all(axis=1)]
    fans = Scopes(np.tile([2, 2, 2, 3], len(triples)), triples[:, [0, 1, 0, 2, 1, 2, 0, 1, 2]].ravel())
    shared = variables[ranges(cycles.offsets[:-1], 2 * (cycles.lengths == 2))].reshape(-1, 2)
    return missing(projection.layout, joined(Scopes(np.full(len(shared), 2), np.sort(shared).ravel()), fans))


def grown_clusters(layout: Layout, bases: Ints, allowed: Bools) -> Scopes:
    """Each base factor with one more allowed variable that is paired with all, or all but one, of its own.

    At least two pairs are needed, so a pair grows into the triangles on it.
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
    arities = layout.arities[bases[owners]]
    old = owners_of(arities) * count + layout.scope_variables[layout.slots_of(bases[owners])]
    variables = np.sort(np.append(old, np.arange(len(owners)) * count + newcomers)) % count
    return missing(layout, Scopes(arities + 1, variables))


def cluster_gains(graph: FactorGraph, beliefs: Floats, scopes: Scopes, budget: Budget) -> Floats:
    """How much each cluster would lower the bound, were it the only one added.

    One step on it gains Σ_f max θ_f − max Σ_f θ_f over the factors f inside it (Sontag et al. 2008). Ties
    often make that 0. So this is the largest such loss, given one factor's entry, that `beliefs` expect.
    """
    old = graph.layout
    layout = old.extended(*scopes)
    parents, children = _containments(layout, np.arange(layout.factor_count) >= old.factor_count)
    parents, children = parents[children < old.factor_count], children[children < old.factor_count]
    order = np.argsort(parents, kind="stable")
    parents, children = parents[order], children[order]
    slack, entries = slacks(old, graph.theta), old.entries_of(children)
    dual = Dual(with_clusters(FactorGraph(old, -slack), scopes), budget, (parents, children))
    dual.move_to(slack[entries])
    losses = np.minimum(-dual.max_marginals(), dual.spread + 1) - np.minimum(slack[entries], dual.spread)
    expected = np.bincount(owners_of(old.sizes[children]), beliefs[entries] * losses, len(parents))
    gains = np.zeros(layout.factor_count)
    np.maximum.at(gains, parents, expected)
    return (gains - maxima(layout, dual.tables))[old.factor_count :]


def _containments(layout: Layout, holders: Bools) -> tuple[Ints, Ints]:
    """Each pair of one of the `holders` and a coupling whose scope is strictly inside its own."""
    count, variables = layout.variable_count, layout.scope_variables
    slots = np.flatnonzero(holders[layout.slot_factors])
    keys = layout.slot_factors[slots] * count + variables[slots]
    by_variable = layout.slot_factors[slots[np.argsort(variables[slots], kind="stable")]]
    degrees = np.bincount(variables[slots], minlength=count)
    by_degree = degrees[variables] * count + variables
    rarest = np.minimum.reduceat(by_degree, layout.scope_offsets[:-1])[count:] % count
    parents = by_variable[ranges(offsets_of(degrees)[rarest], degrees[rarest])]
    children = count + owners_of(degrees[rarest])
    inside = layout.arities[parents] > layout.arities[children]
    for position in range(layout.arities.max(initial=0)):
        parents, children = parents[inside], children[inside]
        slot = layout.scope_offsets[children] + np.minimum(position, layout.arities[children] - 1)
        wanted = parents * count + variables[slot]
        inside = keys[np.searchsorted(keys, wanted) % max(len(keys), 1)] == wanted
    return parents[inside], children[inside]
