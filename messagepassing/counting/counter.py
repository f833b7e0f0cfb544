"""The driver of the search, and what it has found as plain arrays."""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of, ranges
from messagepassing.bits import bit_row, members_of, words_for
from messagepassing.budget import Budget
from messagepassing.counting import search as kernels
from messagepassing.counting.cdcl import NONE, grown, solver_of, with_room
from messagepassing.counting.leaves import LeafCosts, planned_leaf
from messagepassing.counting.search import EDGE, FRAME, NODE, TALLY, Guide, Rows, Search
from messagepassing.cubes import Cubes

WORK_PER_CALL = 10_000_000
CHAINS = 2**20  # of the cache; untouched pages cost nothing


class Lemmas(NamedTuple):
    """Learnt nogoods with their hints, as `docs/rules/counting.md` specifies them."""

    lemma_lengths: Ints
    lemma_literals: Ints
    hint_counts: Ints
    hint_literals: Ints
    hint_reasons: Ints


class Graph(NamedTuple):
    """A search graph, likewise."""

    level_sizes: Ints
    edge_counts: Ints
    homes: Ints
    own_counts: Ints
    own_booleans: Ints
    step_counts: Ints
    step_literals: Ints
    step_reasons: Ints
    child_counts: Ints
    children: Ints


class UnfinishedEdge(NamedTuple):
    node: int
    steps: np.ndarray  # rows of a literal and its reason
    children: np.ndarray


class Snapshot(NamedTuple):
    """The search only appends to its arrays, so their lengths and its stack preserve a moment of it."""

    tally: np.void
    unfinished: list[UnfinishedEdge]

    @property
    def effort(self) -> int:
        return _effort(self.tally)


class Counter:
    """A search that can be resumed. With no `priorities` it finds only the backbone.

    With `leaf_costs`, a component becomes a leaf if that is cheaper than searches of its size have been.
    """

    def __init__(
        self,
        cubes: Cubes,
        priorities: Floats | None = None,
        activity_weight: float = 0.0,
        leaf_costs: LeafCosts | None = None,
    ) -> None:
        count, bits = cubes.boolean_count, cubes.boolean_count + len(cubes.tracked)
        backbone = priorities is None
        scores = np.zeros(count) if priorities is None else priorities
        least_leaf_effort = float(leaf_costs.plan) if leaf_costs else math.inf
        self._guide = Guide(*_rows_of(cubes), scores, float(activity_weight), backbone, least_leaf_effort)
        self._solver = solver_of(cubes)
        self._cubes, self._leaf_costs = cubes, leaf_costs
        self._leaves: dict[int, Ints] = {}  # each one's Booleans, in the order of elimination
        self._refusals = 0
        root = bit_row(np.arange(bits), words_for(bits))
        self._search = Search(
            keys=root[None],
            nodes=np.zeros(1, NODE),
            chains=np.zeros(1 if backbone else CHAINS, np.int32),
            edges=np.zeros(0, EDGE),
            steps=np.zeros((0, 2), np.int32),
            children=np.zeros(0, np.int32),
            frames=np.zeros(count + 2, FRAME),
            models=np.zeros((0, count), np.uint8),
            pending=np.zeros(0, np.int32),
            efforts=np.zeros(count + 1),
            live=np.zeros(len(root), np.int64),
            queue=np.zeros(bits, np.int64),
            tally=np.zeros(1, TALLY),
        )
        self._search.frames["other_branch"] = NONE
        self._search.tally["nodes"] = 1

    @property
    def finished(self) -> bool:
        return bool(self._search.frames[0]["phase"] >= kernels.FINISHED)

    @property
    def has_model(self) -> bool:
        return bool(self._solver.counts[0]["has_model"])

    @property
    def has_graph(self) -> bool:
        return self._search.frames[0]["phase"] in (kernels.DESCEND, kernels.FINISHED)

    @property
    def item_count(self) -> int:
        """The steps and children of all edges."""
        return _item_count(self._search.tally[0])

    @property
    def effort(self) -> int:
        """Those, and as many more as would cost what the leaves do."""
        return _effort(self._search.tally[0])

    @property
    def untried_depth(self) -> int:
        """How many nodes in a row, from the top of the search, are still in the first of two branches."""
        branches = self._search.frames["other_branch"][1 : self._search.tally[0]["depth"] + 1]
        return int(np.argmax(np.append(branches == NONE, True)))

    def advance(self, budget: Budget, work: int = WORK_PER_CALL) -> None:
        """Search for some hundredths of a second. Raises OverBudget if there is no time or no room."""
        search, tally = self._search, self._search.tally[0]
        room = len(self._solver.trail) + 2
        arrays = (*self._solver, *search)
        budget.require(3 * sum(array.nbytes for array in arrays) + 2 * room * search.live.nbytes)
        self._solver = with_room(self._solver, work)
        self._search = search._replace(
            keys=grown(search.keys, tally["nodes"] + room),
            nodes=grown(search.nodes, tally["nodes"] + room),
            edges=grown(search.edges, tally["edges"] + room),
            steps=grown(search.steps, tally["steps"] + 8 * room),
            children=grown(search.children, tally["children"] + 8 * room),
            pending=grown(search.pending, tally["pending"] + room),
            models=grown(search.models, tally["depth"] + 32),
        )
        proposed = kernels.advance(self._solver, self._guide, self._search)
        if proposed != NONE:
            self._consider_leaf(proposed, budget)

    def _consider_leaf(self, node: int, budget: Budget) -> None:
        """Make it a leaf and move past it, or else let the search enter it.

        A refusal puts off the next proposal, and by longer the fewer have become leaves so far.
        """
        assert self._leaf_costs is not None
        search, tally = self._search, self._search.tally[0]
        booleans, tracked = self._component_of(node)
        searching = search.efforts[len(booleans)]
        leaf = planned_leaf(self._cubes, booleans, tracked, self._leaf_costs, searching, budget)
        if leaf is None:
            tally["refused"] = node
            self._refusals += 1
            tally["proposals_from"] += self._leaf_costs.refusal * self._refusals // (1 + len(self._leaves))
            return
        self._leaves[node] = leaf.order
        tally["leaf_effort"] += leaf.effort
        search.frames[tally["depth"]]["next_child"] += 1

    def _component_of(self, node: int) -> tuple[Ints, Ints]:
        """Its Booleans, and its cubes as places of `Cubes.tracked`."""
        count = self._cubes.boolean_count
        bits = members_of(self._search.keys[node : node + 1])[1]
        return bits[bits < count], bits[bits >= count] - count

    def true_states(self) -> Bools:
        """For each flat state, whether the latest model has it."""
        literals = self._cubes.state_literals
        return self._solver.model[literals >> 1] == literals & 1

    def snapshot(self) -> Snapshot:
        return Snapshot(self._search.tally[0].copy(), [] if self.finished else self._unfinished_edges())

    def lemmas(self) -> Lemmas:
        """Those of at most one literal, and all that they rest on."""
        return self._trimmed(np.zeros(0, np.int64))[0]

    def _trimmed(self, reasons: Ints) -> tuple[Lemmas, Ints]:
        """The lemmas of at most one literal, those among the reasons, and all that they rest on.

        Also returns the reasons as they are numbered without the other lemmas.
        """
        solver, counts = self._solver, self._solver.counts[0]
        originals, nogoods = counts["originals"], solver.nogoods[: counts["nogoods"]]
        starts, hints_ends = nogoods["start"].astype(np.int64), nogoods["hints_end"].astype(np.int64)
        lengths, hint_counts = nogoods["end"] - starts, np.diff(hints_ends, prepend=0)

        def hints_of(numbers: Ints) -> np.ndarray:
            """The solver stores each lemma's hints backwards."""
            lasts = np.repeat(hints_ends[numbers] - 1, hint_counts[numbers])
            return solver.hints[lasts - ranges(0, hint_counts[numbers])]

        needed = np.arange(len(nogoods)) < originals
        wanted = np.append(np.flatnonzero(lengths <= 1), reasons[reasons >= originals])
        while len(wanted := np.unique(wanted[~needed[wanted]])):
            needed[wanted] = True
            wanted = hints_of(wanted)[:, 1]
        numbers = np.append(np.cumsum(needed) - 1, NONE)
        kept = np.flatnonzero(needed)[originals:]
        literals, hints = solver.members[ranges(starts[kept], lengths[kept])], hints_of(kept)
        lemmas = Lemmas(lengths[kept], literals, hint_counts[kept], hints[:, 0], numbers[hints[:, 1]])
        return lemmas, numbers[reasons]

    def graph(self, snapshot: Snapshot | None = None) -> tuple[Lemmas, Graph]:
        """The graph now or at a snapshot. A node still to be searched has a model as its one edge."""
        search = self._search
        tally, unfinished = snapshot or self.snapshot()
        heights = search.nodes["height"][: tally["nodes"]].astype(np.int64)
        edges = [search.edges[: tally["edges"]]]
        steps, children = [search.steps[: tally["steps"]]], [search.children[: tally["children"]]]
        for node, own_steps, own_children in unfinished:
            heights[node] = max(heights[node], heights[own_children].max(initial=-1) + 1)
            edges.append(np.array([(node, len(own_steps), len(own_children))], EDGE))
            steps.append(own_steps)
            children.append(own_children)
        all_steps = np.concatenate(steps)
        lemmas, all_steps[:, 1] = self._trimmed(all_steps[:, 1])
        return lemmas, self._in_levels(heights, np.concatenate(edges), all_steps, np.concatenate(children))

    def _in_levels(self, heights: Ints, edges: np.ndarray, steps: np.ndarray, children: np.ndarray) -> Graph:
        """Number the nodes by height, and the edges by node. A node's home is the edge that ended first."""
        count, booleans = len(heights), self._cubes.boolean_count
        children = children.astype(np.int64)
        parents = np.repeat(np.arange(len(edges)), edges["children"])  # the edge above each child
        homes = np.full(count, len(edges))
        np.minimum.at(homes, children, parents)
        words = words_for(booleans)
        own = self._search.keys[:count, :words] & bit_row(np.arange(booleans), words)
        kernels.remove_children(own, self._search.keys, edges["node"][parents].astype(np.int64), children)

        node_order = np.argsort(heights, kind="stable")
        owners, own_booleans = members_of(own[node_order])
        numbers = np.argsort(node_order)
        edge_counts = np.bincount(edges["node"], minlength=count)
        for leaf in np.flatnonzero(edge_counts == 0).tolist():
            start, order = np.searchsorted(owners, numbers[leaf]), self._leaves[leaf]
            own_booleans[start : start + len(order)] = order
        edge_order = np.argsort(numbers[edges["node"]], kind="stable")
        step_counts, child_counts = edges["steps"][edge_order], edges["children"][edge_order]
        steps = steps[ranges(offsets_of(edges["steps"])[edge_order], step_counts)]
        return Graph(
            level_sizes=np.unique(heights, return_counts=True)[1],
            edge_counts=edge_counts[node_order],
            homes=np.argsort(edge_order)[homes[node_order[:-1]]],
            own_counts=np.bincount(owners, minlength=count),
            own_booleans=own_booleans,
            step_counts=step_counts,
            step_literals=steps[:, 0],
            step_reasons=steps[:, 1],
            child_counts=child_counts,
            children=numbers[children[ranges(offsets_of(edges["children"])[edge_order], child_counts)]],
        )

    def _unfinished_edges(self) -> list[UnfinishedEdge]:
        """From the top frame down."""
        solver, search, tally = self._solver, self._search, self._search.tally[0]
        level_starts = solver.level_starts.copy()
        level_starts[solver.counts[0]["level"] + 1] = solver.counts[0]["trail"]
        no_children = np.zeros(0, np.int32)

        def guessed(node: int) -> UnfinishedEdge:
            booleans = self._component_of(node)[0]
            literals = 2 * booleans + solver.model[booleans]
            steps = np.column_stack([literals, np.full(len(literals), NONE)])
            return UnfinishedEdge(node, steps, no_children)

        edges, end = [], tally["pending"]
        for depth in range(tally["depth"], -1, -1):
            frame = search.frames[depth]
            if frame["phase"] != kernels.DESCEND:
                has_edge = tally["edges"] > 0 and search.edges["node"][tally["edges"] - 1] == frame["node"]
                if not has_edge:
                    edges.append(guessed(frame["node"]))
                continue
            waiting = search.pending[frame["next_child"] : end]
            edges += map(guessed, waiting[waiting >= frame["first_fresh"]])
            literals = solver.trail[level_starts[depth] : level_starts[depth + 1]]
            steps = np.column_stack([literals, solver.booleans["reason"][literals >> 1]])
            children = search.pending[frame["first_child"] : end].copy()
            edges.append(UnfinishedEdge(frame["node"], steps, children))
            end = frame["first_child"]
        return edges


def _item_count(tally: np.void) -> int:
    return int(tally["steps"] + tally["children"])


def _effort(tally: np.void) -> int:
    return _item_count(tally) + int(tally["leaf_effort"])


def _rows_of(cubes: Cubes) -> tuple[Rows, Rows]:
    """The neighbours of each bit of a key, and the bits that each literal clears."""
    count, literals = cubes.boolean_count, cubes.literals_of(cubes.tracked)
    holders = np.repeat(count + np.arange(len(cubes.tracked)), cubes.lengths[cubes.tracked])
    pairs = cubes.literals_of(cubes.pairs).reshape(-1, 2) >> 1
    firsts, seconds = np.append(pairs[:, 0], literals >> 1), np.append(pairs[:, 1], holders)
    bit_count = count + len(cubes.tracked)
    neighbours = _sparse_rows(np.append(firsts, seconds), np.append(seconds, firsts), bit_count)
    every_literal = np.arange(2 * count)
    killers, killed = np.append(every_literal, literals ^ 1), np.append(every_literal >> 1, holders)
    return neighbours, _sparse_rows(killers, killed, 2 * count)


def _sparse_rows(rows: Ints, columns: Ints, count: int) -> Rows:
    width = columns.max(initial=0) // 64 + 1
    words, owners = np.unique(rows * width + columns // 64, return_inverse=True)
    bits = np.zeros(len(words), np.int64)
    np.bitwise_or.at(bits, owners, 1 << columns % 64)
    return Rows(offsets_of(np.bincount(words // width, minlength=count)), words % width, bits)
