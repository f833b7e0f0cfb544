"""The region graph: one form for the Bethe, tree-reweighted, Kikuchi and junction-tree free energies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from messagepassing import FactorGraph, InputError, Layout
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.connectivity import components, relation
from messagepassing.consistency import Consistency
from messagepassing.scopes import joined, pairs_of, slots_holding

TOLERANCE = 1e-9  # on a sum of counting numbers


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """F(b) = constant + ⟨theta, b⟩ + Σ_r counting[r] · H(b_r), with b_p agreeing with b_c on arcs p → c.

    Region r is factor r of `layout`, so `layout.projection(parents, children)` gives the constraints.
    Factor f of the graph is counted once, in region `homes[f]` (−1 if no region contains it).
    `reweighted` says that the counting numbers are meant not to add up to 1, as tree-reweighted ones are.
    """

    graph: FactorGraph
    layout: Layout
    parents: Ints
    children: Ints
    counting: Floats
    homes: Ints
    reweighted: bool = False

    @property
    def scopes(self) -> list[tuple[int, ...]]:
        return list(map(tuple, self.layout.scopes()))

    @property
    def consistency(self) -> Consistency:
        """Each region agrees with each of its children."""
        return Consistency(self.layout, self.parents, self.children)

    @cached_property
    def ancestors(self) -> "scipy.sparse.csr_array":
        """[r, s] is true where arcs lead from s down to r."""
        return ancestry(self.parents, self.children, self.layout.factor_count)

    @cached_property
    def outer_arcs(self) -> tuple[Ints, Ints]:
        """Arcs from each region without parents to its descendants: the same constraints, in two layers."""
        inner, outer = pairs_of(self.ancestors)
        top = np.diff(self.ancestors.indptr)[outer] == 0
        order = np.lexsort((inner[top], outer[top]))
        return outer[top][order], inner[top][order]

    @cached_property
    def essential(self) -> Bools:
        """Outer arcs that imply the rest: for each arc p → c, the one to c from a fixed top above p."""
        outer, inner = self.outer_arcs
        count = self.layout.factor_count
        tops = np.arange(count)
        tops[inner] = outer
        return np.isin(outer * count + inner, tops[self.parents] * count + self.children)

    @cached_property
    def theta(self) -> Floats:
        """The sum of the factors that live in each region."""
        region_entries, factor_entries = self._placement
        sums = np.bincount(region_entries, self.graph.theta[factor_entries], self.layout.entry_count)
        return sums.astype(np.float64, copy=False)

    def factor_beliefs(self, region_beliefs: Floats) -> Floats:
        """The marginal of each factor's home on the factor's scope, for each entry of the graph."""
        region_entries, factor_entries = self._placement
        sums = np.bincount(factor_entries, region_beliefs[region_entries], self.graph.layout.entry_count)
        return sums.astype(np.float64, copy=False)

    @cached_property
    def _placement(self) -> tuple[Ints, Ints]:
        factors = self.layout.factor_count + np.arange(len(self.homes))
        both = joined(self.layout, self.graph.layout)
        return self.layout.entries_of(self.homes), both.projection(self.homes, factors)


def ancestry(parents: Ints, children: Ints, count: int) -> "scipy.sparse.csr_array":
    """The transitive closure of the arcs, with a row for each descendant."""
    closure, size = relation(children, parents, count), -1
    while closure.nnz > size:
        size = closure.nnz
        closure = closure + closure @ closure
    if closure.diagonal().any():
        raise InputError(f"region {closure.diagonal().argmax()}: the arcs make it its own ancestor")
    return closure


def moebius_numbers(ancestors: "scipy.sparse.csr_array") -> Floats:
    """κ_r = 1 − Σ κ_s over the ancestors s of r. Each round settles one more layer."""
    counting = np.ones(ancestors.shape[0])
    while not np.array_equal(counting, following := 1 - ancestors @ counting):
        counting = following
    return counting


def faults(regions: RegionGraph) -> list[str]:
    """A line for each variable and factor at fault; none if the region graph is valid.

    The regions that hold a variable must be connected, and each factor must lie in a region. Unless the
    graph is `reweighted`, the counting numbers must add up to 1 over the regions that hold a variable, and
    over a factor's home with its ancestors.
    """
    return [*_variable_faults(regions), *_factor_faults(regions)]


def _variable_faults(regions: RegionGraph) -> Iterator[str]:
    layout, variables = regions.layout, regions.layout.scope_variables
    below = layout.slots_of(regions.children)
    parents = np.repeat(regions.parents, layout.arities[regions.children])
    above = slots_holding(layout, parents, variables[below])
    _, firsts = np.unique(components(below, above, len(variables)), return_index=True)
    pieces = np.bincount(variables[firsts], minlength=layout.variable_count)
    totals = np.bincount(variables, regions.counting[layout.slot_factors], layout.variable_count)
    miscounted = (np.abs(totals - 1) > TOLERANCE) & (not regions.reweighted)
    for variable in np.flatnonzero(((pieces != 1) | miscounted) & (layout.cardinalities > 1)):
        if pieces[variable] == 0:
            yield f"variable {variable}: no region holds it"
        elif pieces[variable] > 1:
            yield f"variable {variable}: its regions fall into {pieces[variable]} groups that no arcs connect"
        else:
            yield f"variable {variable}: its regions' counting numbers add up to {totals[variable]:g}, not 1"


def _factor_faults(regions: RegionGraph) -> Iterator[str]:
    layout = regions.graph.layout
    totals = np.append(regions.counting + regions.ancestors @ regions.counting, 0)[regions.homes]
    miscounted = (np.abs(totals - 1) > TOLERANCE) & (not regions.reweighted)
    for factor in np.flatnonzero(((regions.homes < 0) | miscounted) & (layout.arities > 1)):
        name = f"the factor on variables {', '.join(map(str, layout.scope(int(factor))))}"
        if regions.homes[factor] < 0:
            yield f"{name}: no region contains it"
        else:
            yield f"{name}: its regions' counting numbers add up to {totals[factor]:g}, not 1"
