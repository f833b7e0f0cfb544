"""The projection graph (Sontag and Jaakkola 2007), which carries cycle inequalities to any factor graph.

A node is a two-way partition of one variable's states. A link joins two nodes whose variables share a
factor, and belongs to that factor. The optional ground is a last node that is always on side 0, and is
linked to every other node through that variable's own table.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Floats, Ints, in_runs, offsets_of, owners_of, ranges
from messagepassing.connectivity import relation
from messagepassing.cycles.inequalities import Cycles, Network

ALL_PARTITIONS_UP_TO = 4  # states; beyond it, one state against the rest
MAX_LINKS = 10**6  # beyond this, callers that can do without cycle inequalities leave them out
BYTES_PER_LINK = 200
ENTRIES_PER_RUN = 2**18  # of the links' factors, which `rows` looks at together
GROUND = -1  # as a variable and as a slot; it has one state and one node


@dataclass(frozen=True, eq=False)
class ProjectionGraph:
    """Over the layout of a `FactorGraph`. Where every variable has two states, node v is x_v.

    Nothing is allocated until it is used, so `link_count` can be held against a budget first.
    """

    layout: Layout
    ground: bool = False

    @cached_property
    def node_variables(self) -> Ints:
        return np.append(owners_of(self._node_counts[:-1]), np.full(int(self.ground), GROUND))

    @property
    def link_count(self) -> int:
        return int(self._link_counts.sum())

    @cached_property
    def link_factors(self) -> Ints:
        return np.repeat(self.layout.slot_factors[self._pair_slots[:, 0]], self._link_counts)

    @cached_property
    def network(self) -> Network:
        variables = np.repeat(self._pair_variables, self._link_counts, axis=0)
        places = np.divmod(ranges(0, self._link_counts), self._node_counts[variables[:, 1]])
        ends = offsets_of(self._node_counts)[:-1][variables] + np.stack(places, axis=1)
        return Network(len(self.node_variables), ends)

    def require_room(self, budget: Budget) -> None:
        """Raise OverBudget unless a search for cycles fits in memory."""
        budget.require_memory(BYTES_PER_LINK * self.link_count)

    def cut_probabilities(self, beliefs: Floats) -> Floats:
        """Each link's probability of being cut, given a belief for each entry."""
        return self._over_sides(beliefs, np.add, 0.0)[1]

    def preferences(self, scores: Floats) -> Floats:
        """For each link, its factor's best score if it is not cut, less the best if it is."""
        whole, cut = self._over_sides(scores, np.maximum, -np.inf)
        return np.subtract(whole, cut, out=np.zeros(len(cut)), where=whole != cut)

    def node_sides(self, nodes: Ints) -> Bools:
        """The side of each state of each of the nodes in turn."""
        counts = self._cardinalities[self.node_variables[nodes]]
        return _side(np.repeat(counts, counts), np.repeat(self._ranks[nodes], counts), ranges(0, counts))

    def cut_entries(self, links: Ints) -> Bools:
        """Whether the link is cut at each of `layout.entries_of(link_factors[links])`."""
        layout, factors = self.layout, self.link_factors[links]
        sizes = layout.sizes[factors]
        places = ranges(0, sizes)
        cut = np.zeros(len(places), bool)
        slots = self._pair_slots[np.searchsorted(np.cumsum(self._link_counts), links, side="right")]
        for end in range(2):
            nodes = self.network.ends[links, end]
            counts = np.repeat(self._cardinalities[self.node_variables[nodes]], sizes)
            states = places // np.repeat(layout.strides[slots[:, end]], sizes) % counts
            cut ^= _side(counts, np.repeat(self._ranks[nodes], sizes), states)
        return cut

    def rows(self, cycles: Cycles) -> "tuple[scipy.sparse.csr_array, Floats]":
        """(matrix, least) such that slack = matrix @ beliefs − least, with a belief for each entry."""
        links, renumbered = np.unique(cycles.links, return_inverse=True)
        runs = in_runs(links, self.layout.sizes[self.link_factors[links]], ENTRIES_PER_RUN)
        cuts = scipy.sparse.vstack([self._cut_rows(run) for run in runs], format="csr")
        shape = len(cycles), len(links)
        signs = scipy.sparse.csr_array((1.0 - 2.0 * cycles.odd, renumbered, cycles.offsets), shape=shape)
        return signs @ cuts, 1.0 - cycles.totals(cycles.odd.astype(np.float64))

    def _cut_rows(self, links: Ints) -> "scipy.sparse.csr_array":
        factors, cut = self.link_factors[links], self.cut_entries(links)
        owners, entries = owners_of(self.layout.sizes[factors]), self.layout.entries_of(factors)
        return relation(owners[cut], entries[cut], len(links), self.layout.entry_count)

    def variables_round(self, cycles: Cycles) -> list[Ints]:
        """The variables that each cycle passes through, in order."""
        if not len(cycles):
            return []
        return np.split(self.node_variables[cycles.nodes(self.network)], cycles.offsets[1:-1])

    def describe(self, cycles: Cycles) -> tuple[Ints, Bools, Ints, Ints, Ints, Ints, Bools]:
        """The cycles with only the nodes and links that they use, as a certificate states them:

        (node_variables, node_sides, link_factors, link_ends, lengths, links, odd).
        """
        used, links = np.unique(cycles.links, return_inverse=True)
        nodes, ends = np.unique(self.network.ends[used].ravel(), return_inverse=True)
        variables = self.node_variables[nodes]
        sides = self.node_sides(nodes[variables != GROUND])
        return variables, sides, self.link_factors[used], ends, cycles.lengths, links, cycles.odd

    @cached_property
    def _cardinalities(self) -> Ints:
        return np.append(self.layout.cardinalities, 1)

    @cached_property
    def _node_counts(self) -> Ints:
        counts = self.layout.cardinalities
        every = 2 ** (np.minimum(counts, ALL_PARTITIONS_UP_TO) - 1) - 1
        return np.append(np.where(counts > ALL_PARTITIONS_UP_TO, counts, every), int(self.ground))

    @cached_property
    def _ranks(self) -> Ints:
        """Each node's place among those of its variable."""
        return ranges(0, self._node_counts)

    @cached_property
    def _pair_slots(self) -> Ints:
        """Each variable with the ground if there is one, and then each pair of slots in each factor."""
        layout = self.layout
        slots = np.arange(len(layout.scope_variables))
        later = layout.scope_offsets[layout.slot_factors + 1] - slots - 1
        grounded = slots[: layout.variable_count * self.ground]
        firsts = np.concatenate([grounded, np.repeat(slots, later)])
        return np.stack([firsts, np.append(np.full(len(grounded), GROUND), ranges(slots + 1, later))], axis=1)

    @cached_property
    def _pair_variables(self) -> Ints:
        return np.append(self.layout.scope_variables, GROUND)[self._pair_slots]

    @cached_property
    def _link_counts(self) -> Ints:
        return self._node_counts[self._pair_variables].prod(axis=1)

    def _pair_tables(self, entries: Floats, add: np.ufunc, zero: float) -> Iterator[tuple[Ints, Floats]]:
        """Pairs of equal shape, with their factors' tables reduced to shape (pairs, states, states)."""
        layout, linked = self.layout, np.flatnonzero(self._link_counts)
        shapes = self._cardinalities[self._pair_variables[linked]]
        keys = shapes[:, 0] * (self._cardinalities.max() + 1) + shapes[:, 1]
        order = np.argsort(keys, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(keys[order], prepend=-1)))[1:]:
            pairs, (height, width) = linked[group], shapes[group[0]]
            slots = self._pair_slots[pairs]
            factors = layout.slot_factors[slots[:, 0]]
            tables = entries[layout.entries_of(factors)]
            if len(tables) > len(pairs) * height * width:
                wanted = np.repeat(slots, layout.arities[factors], axis=0)
                wanted = wanted == layout.slots_of(factors)[:, None]
                places = layout.weighted_states(factors, wanted @ np.array([width, 1]))
                places += owners_of(layout.sizes[factors]) * height * width
                tables, whole = np.full(len(pairs) * height * width, zero), tables
                add.at(tables, places, whole)
            yield pairs, tables.reshape(-1, height, width)

    def _over_sides(self, entries: Floats, add: np.ufunc, zero: float) -> Floats:
        """Each link's factor reduced over the entries that leave the link whole, and over the rest."""
        result = np.empty((2, self.link_count))
        starts = offsets_of(self._link_counts)
        for pairs, tables in self._pair_tables(entries, add, zero):
            halves = _split(tables, add, zero).swapaxes(-1, -2)
            quarters = _split(halves, add, zero).swapaxes(-1, -2).reshape(2, 2, -1)
            links = ranges(starts[pairs], self._link_counts[pairs])
            result[:, links] = add(quarters[0], quarters[1, ::-1])
        return result


def _side(counts: Ints, ranks: Ints, states: Ints) -> Bools:
    """The side of a state in partition number `rank` of a variable with `count` states."""
    bits = (2 * ranks + 2) >> np.minimum(states, ALL_PARTITIONS_UP_TO)
    return np.where(counts > ALL_PARTITIONS_UP_TO, states == ranks, bits & 1 == 1)


def _split(tables: Floats, add: np.ufunc, zero: float) -> Floats:
    """Reduce the last axis over each side of each partition: (..., states) → (2, ..., partitions)."""
    count = tables.shape[-1]
    if count > ALL_PARTITIONS_UP_TO:
        rest = np.full(tables.shape, zero)
        rest[..., 1:] = add.accumulate(tables[..., :-1], axis=-1)
        rest[..., :-1] = add(rest[..., :-1], add.accumulate(tables[..., :0:-1], axis=-1)[..., ::-1])
        return np.stack([rest, tables])
    ranks = np.arange(max(1, 2 ** (count - 1) - 1))
    sides = _side(np.array(count), ranks[:, None], np.arange(count))
    halves = np.full((2, *tables.shape[:-1], len(ranks)), zero)
    for (rank, state), side in np.ndenumerate(sides):
        half = halves[int(side), ..., rank]
        add(half, tables[..., state], out=half)
    return halves
