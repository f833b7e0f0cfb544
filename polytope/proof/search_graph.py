"""A search graph: its shape, and the check that each edge leaves exactly its children.

`docs/rules/counting.md` has the argument. Nodes are handled in blocks, none of which spans two levels.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of, owners_of, ranges
from messagepassing.bits import bit_row, bit_rows, holds, members_of, sizes_of, unions
from messagepassing.budget import Budget
from messagepassing.cubes import Component, Cubes
from polytope.proof.derivation import require, require_indices
from polytope.proof.implications import Implications
from polytope.proof.ragged import NONE, Ragged

BLOCK_WORDS = 2**18  # in the rows of a block's edges, steps and children, so that they stay in the cache
BLOCK_COPIES = 8  # of those rows
BYTES_PER_ITEM = 80  # for each node, edge, step, child, premise and taken bit, with temporary arrays
BYTES_PER_BLOCK = 2000


class Block(NamedTuple):
    nodes: slice
    edges: slice
    owners: Ints  # the node of each edge


@dataclass(frozen=True, eq=False)
class SearchGraph:
    level_sizes: Ints
    edges: Ragged  # of each node
    homes: Ints  # for each node but the root, the edge in whose context its reasons hold
    own: Ragged  # each node's Booleans that are in none of its children
    steps: Ragged  # each edge's literals
    reasons: Ints
    children: Ragged  # of each edge

    def validate(self, boolean_count: int, nogood_count: int) -> None:
        nodes, edges = len(self.edges.lengths), len(self.edges.values)
        require(np.all(self.level_sizes > 0), "a level is empty")
        require(0 < nodes == self.level_sizes.sum(dtype=float), "the levels do not hold the nodes")
        require(np.all(self.edges.lengths <= 2), "a node has more than two edges")
        require(self.edges.lengths[-1] > 0, "the root is a leaf")
        require(len(self.own.lengths) == len(self.homes) + 1 == nodes, "each node needs Booleans and a home")
        require(len(self.children.lengths) == edges, "each edge needs a count of children")
        require(len(self.reasons) == len(self.steps.values), "each step needs a reason")
        require_indices(self.own.values, boolean_count, "a node's Boolean")
        require_indices(self.steps.values, 2 * boolean_count, "a step's literal")
        require_indices(self.reasons - NONE, nogood_count - NONE, "a step's reason")

        level_starts = np.repeat(offsets_of(self.level_sizes)[:-1], self.level_sizes)
        parents = owners_of(self.children.lengths)
        children, limits = self.children.values, np.repeat(level_starts, self.edges.lengths)[parents]
        require(np.all((children >= 0) & (children < limits)), "a child is not of an earlier level")
        housed = np.bincount(children[self.homes[children] == parents], minlength=nodes - 1)
        require(housed.all(), "a node is not a child of its home")

        firsts = self.edges.offsets[:-1][self.edges.lengths == 2]
        require(
            self.steps.lengths[firsts].all() and self.steps.lengths[firsts + 1].all(), "a branch is empty"
        )
        ones, others = (self.steps.values[self.steps.offsets[each]] for each in (firsts, firsts + 1))
        require(np.all(ones == others ^ 1), "two branches do not begin with opposite literals")

    def decisions(self) -> tuple[Ints, Ints]:
        """The nodes with two edges, and the Boolean that each branches on."""
        nodes = np.flatnonzero(self.edges.lengths == 2)
        return nodes, self.steps.values[self.steps.offsets[self.edges.offsets[nodes]]] >> 1

    def leaves(self) -> Ints:
        return np.flatnonzero(self.edges.lengths == 0)

    def is_open(self) -> Bools:
        """The nodes whose edges may miss some models, since a step other than a decision has no reason."""
        owners = owners_of(self.edges.lengths)
        is_guess = self.reasons == NONE
        is_guess[self.steps.offsets[:-1][self.edges.lengths[owners] == 2]] = False
        guessing = np.repeat(owners, self.steps.lengths)[is_guess]
        return np.bincount(guessing, minlength=len(self.edges.lengths)) > 0

    def blocks(self, words: int, budget: Budget) -> list[Block]:
        """From the leaves up."""
        firsts = self.edges.offsets
        rows = firsts + self.own.offsets + self.steps.offsets[firsts] + self.children.offsets[firsts]
        cuts = np.flatnonzero(np.diff(rows * words // BLOCK_WORDS)) + 1
        cuts = np.union1d(cuts, offsets_of(self.level_sizes))
        budget.require(
            BYTES_PER_BLOCK * len(cuts) + 8 * BLOCK_COPIES * words * int(np.diff(rows[cuts]).max())
        )
        owners = owners_of(self.edges.lengths)
        spans = (
            (slice(start, end), slice(firsts[start], firsts[end])) for start, end in pairwise(cuts.tolist())
        )
        return [Block(nodes, edges, owners[edges]) for nodes, edges in spans]


class Taken(NamedTuple):
    """What the edges of a block make true. An item is a literal, or a tracked cube's place after those."""

    edges: Ints  # counted from the block's first
    items: Ints


class Components:
    """Derives each node's component, and rejects unless each edge divides it as the graph says."""

    def __init__(self, graph: SearchGraph, cubes: Cubes, nogoods: Ragged, budget: Budget) -> None:
        self._graph, self._cubes, self._nogoods, self._budget = graph, cubes, nogoods, budget
        self._rows = rows = Implications(cubes, budget)
        count = len(graph.edges.lengths)
        self.bytes = rows.bytes + 16 * count * rows.context_words
        self._hold(count + len(graph.edges.values) + len(graph.reasons) + len(graph.children.values))
        self.blocks = graph.blocks(rows.context_words, budget)
        self._keys = np.zeros((count, rows.key_words), np.int64)
        self._near = np.zeros_like(self._keys)
        self._contexts = np.zeros((count, 2 * rows.words), np.int64)  # without the cubes, which the keys have
        self._has_cubes = np.zeros(count, bool)
        self._key_sizes = np.zeros(count, np.int64)
        zeros = np.flatnonzero(cubes.tracked < cubes.nogood_count)
        self._nogood_bits = bit_row(zeros, rows.key_words - rows.words)
        for block in self.blocks:
            self._gather(block)

    def count_among(self, chosen: Bools) -> Ints:
        """How many of the chosen Booleans each node has."""
        words = self._rows.words
        return sizes_of(self._keys[:, :words] & bit_row(np.flatnonzero(chosen), words))

    def check(self, wanted: Bools) -> list[Taken]:
        """Check every edge, from the root down. Returns, for each block, the wanted items that it takes."""
        rows, count = self._rows, self._cubes.boolean_count
        literals, cubes = np.arange(2 * count), np.arange(len(self._cubes.tracked))
        places = np.append(rows.place_of(literals), 128 * rows.words + cubes)
        items = np.zeros(64 * rows.context_words, np.int64)
        items[places] = np.arange(len(places))
        wanted_bits = bit_row(places[wanted], rows.context_words)

        whole = bit_row(places, rows.context_words)
        require(np.array_equal(self._keys[-1, : rows.words], whole[: rows.words]), "the root lacks a Boolean")
        self._contexts[-1], self._keys[-1] = whole[: 2 * rows.words], whole[rows.words :]
        taken = []
        for block in reversed(self.blocks):
            self._budget.require()
            bits = self._divide(block, self._follow(block)) & wanted_bits
            self._hold(int(sizes_of(bits).sum()))
            edges, members = members_of(bits)
            taken.append(Taken(edges, items[members]))
        return taken[::-1]

    def of_leaf(self, node: int) -> Component:
        """After `check`, the leaf's sub-problem, with its Booleans numbered as it lists them."""
        booleans = self._graph.own.within(slice(node, node + 1))
        require(len(np.unique(booleans)) == len(booleans), "a leaf lists a Boolean twice")
        return self._cubes.component(booleans, members_of(self._keys[node : node + 1, self._rows.words :])[1])

    def _hold(self, items: int) -> None:
        self.bytes += BYTES_PER_ITEM * items
        self._budget.require(self.bytes)

    def _gather(self, block: Block) -> None:
        """Each node's Booleans, and all that they touch, from its own and its children's."""
        self._budget.require()
        graph, nodes, words = self._graph, block.nodes, self._rows.words
        own, own_counts = graph.own.within(nodes), graph.own.lengths[nodes]
        children = graph.children.within(block.edges)
        counts = np.diff(graph.children.offsets[graph.edges.offsets[nodes.start : nodes.stop + 1]])
        own_bits = bit_rows(owners_of(own_counts), own, len(counts), words)
        self._keys[nodes, :words] = own_bits | unions(self._keys[children, :words], counts)
        self._near[nodes] = unions(self._rows.near[own], own_counts) | unions(self._near[children], counts)

    def _follow(self, block: Block) -> Ints:
        """Each edge's context after its steps, whose premises must hold when their turn comes."""
        graph, rows, nogoods = self._graph, self._rows, self._nogoods
        literals, counts = graph.steps.within(block.edges), graph.steps.lengths[block.edges]
        is_inside = holds(self._keys, np.repeat(block.owners, counts), literals >> 1)
        require(is_inside.all(), "a step is outside its node's component")

        # Turn t has a row for each edge of at least t steps, the longest first: its context after t of them.
        turn_sizes = np.cumsum(np.bincount(counts)[::-1])[::-1]
        turns, ranks = offsets_of(turn_sizes), np.argsort(np.argsort(-counts, kind="stable"))
        step_turns, step_ranks = ranges(0, counts), np.repeat(ranks, counts)
        befores, row_literals = turns[step_turns] + step_ranks, np.zeros(turns[-1], np.int64)
        row_literals[turns[step_turns + 1] + step_ranks] = literals
        history = np.empty((turns[-1], rows.context_words), np.int64)
        history[ranks] = np.hstack([self._contexts[block.owners], self._keys[block.owners, rows.words :]])
        rows.spared.take(row_literals[len(counts) :], axis=0, out=history[len(counts) :], mode="clip")
        for (previous, start), (_, end) in pairwise(pairwise(turns.tolist())):
            self._budget.require()
            history[start:end] &= history[previous : previous + end - start]

        reasons = graph.reasons[graph.steps.span(block.edges)]
        steps = np.flatnonzero(reasons != NONE)
        lengths = nogoods.lengths[reasons[steps]]
        self._budget.require(self.bytes + BYTES_PER_ITEM * int(lengths.sum()))
        users, members = np.repeat(steps, lengths), nogoods.rows(reasons[steps])
        may_fail = holds(history, befores[users], rows.place_of(members ^ 1))
        require(np.all(members[may_fail] == literals[users[may_fail]] ^ 1), "a step's premise is not known")
        return history[turns[counts] + ranks]

    def _divide(self, block: Block, contexts: Ints) -> Ints:
        """Check that the children are what each edge leaves. Returns what it takes, laid out as a context."""
        graph, keys, words = self._graph, self._keys, self._rows.words
        booleans, falses, trues = (
            keys[block.owners, :words],
            contexts[:, :words],
            contexts[:, words : 2 * words],
        )
        require(not (booleans & ~(falses | trues)).any(), "an edge contradicts itself")

        children, counts = graph.children.within(block.edges), graph.children.lengths[block.edges]
        parents, left = owners_of(counts), self._rows.key_of(contexts)
        found = self._near[children] & left[parents]
        is_new = ~self._has_cubes[children]
        keys[children[is_new], words:] = found[is_new, words:]
        self._key_sizes[children[is_new]] = sizes_of(found[is_new])
        self._has_cubes[children] = True
        require(np.array_equal(found, keys[children]), "a child is not a component that its edge leaves")
        is_home = graph.homes[children] == parents + block.edges.start
        self._contexts[children[is_home]] = contexts[parents[is_home], : 2 * words]

        covered = unions(found, counts)
        require(sizes_of(covered).sum() == self._key_sizes[children].sum(), "two children overlap")
        require(
            np.array_equal(covered[:, :words], left[:, :words] & booleans), "an edge leaves out a Boolean"
        )
        completed = left[:, words:] & ~covered[:, words:]
        require(not (completed & self._nogood_bits).any(), "an edge violates a nogood")
        return np.hstack([booleans & ~trues, booleans & ~falses, completed])
