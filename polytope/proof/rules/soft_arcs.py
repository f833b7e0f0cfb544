"""Replay a search with soft arc consistency from its branchings, for a batch of nodes at a time.

A node has live states, a message δ_e,v(a) at each end v of each pair e, and a floor for each variable:

    δ_e,u(a) + δ_e,v(b) ≤ cost_e(a, b)        floor_v ≤ cost_v(a) + Σ_e δ_e,v(a)        for live a and b.

So every live assignment costs at least the sum of the floors. Sweeps alternate in direction, and each reads
only the end of a pair that the last one wrote. So one end is stored. All numbers are whole, and exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Ints, offsets_of, ranges
from messagepassing.budget import Budget
from polytope.proof.derivation import Interval, Parts, Problem, require, rule
from polytope.proof.rounding import Balls
from polytope.proof.rules.shifts import without
from polytope.proof.whole_costs import PairTables, pair_tables, whole_costs

STOP, AGAIN = -1, -2  # the moves of a node that does not branch
NARROW_CAP = 2**14 - 1  # twice this fits 16 bits
DEAD = 2**30  # above any sum of a variable's cost and messages
BATCH_MESSAGES = 2**22  # entries, in the messages of one batch
BLOCK = 2**18  # entries of a temporary array that stays in the cache
BYTES_PER_MESSAGE = 48  # of a batch at work, with its temporary arrays
TABLE_COPIES = 5  # of the pairs' costs: as given, in each direction, and two temporary ones


@rule
def soft_arc_search(
    problem: Problem, exponent: int, cap: int, limit: int, stages: Ints, moves: Ints, sides: Bools
) -> Parts:
    """Part 0 is a constant that bounds all assignments that cost `limit` or more. The others hold the rest.

    `moves` lists a tree level by level. Each node makes one sweep, and then stops, has one child, or splits
    a variable's states by the next row of `sides`. A node that stops below the limit is a part.
    """
    whole = whole_costs(problem, exponent, cap)
    require(0 <= limit <= cap, "the limit is out of range")
    tables = pair_tables(problem, whole.costs, np.int16 if cap <= NARROW_CAP else np.int32)
    upper = whole.upper(limit)
    del whole  # the replay does not count its costs against the memory limit
    _validate_stages(tables, stages, cap)
    tree = _validated_tree(moves, sides, *tables.exists.shape)

    left_open = _Replay(tables, stages, cap, limit, problem.budget).open_nodes(tree)
    live_states = left_open[:, tables.exists]

    def make(index: int) -> Problem:
        if index == 0:
            layout = problem.layout.only(np.arange(problem.layout.variable_count))
            constant = Balls.exact(np.append(np.zeros(layout.entry_count), upper))
            return problem.child(constant, lambda _: Interval(), layout)
        return problem.child(without(problem, np.flatnonzero(~live_states[index - 1])), Interval.lower_only)

    def combine(parts: Sequence[Interval]) -> Interval:
        return Interval(upper=max(part.upper for part in parts))

    return problem.parts(1 + len(live_states), make, combine, keeps=(live_states,))


class _Tree(NamedTuple):
    moves: Ints
    child_counts: Ints
    first_children: Ints
    side_rows: Ints  # of each node that branches
    sides: Bools  # [branching, state]


def _validate_stages(tables: PairTables, stages: Ints, cap: int) -> None:
    require(len(stages) == len(tables.own), "each variable needs a stage")
    require(np.all(stages[tables.ends[:, 0]] != stages[tables.ends[:, 1]]), "a pair lies within one stage")
    degree = int(np.bincount(tables.ends.ravel()).max(initial=0))
    require(cap * (degree + 2) < DEAD, "the cap is too large")


def _validated_tree(moves: Ints, sides: Bools, variables: int, width: int) -> _Tree:
    require(np.all((moves >= AGAIN) & (moves < variables)), "a move is out of range")
    branches = moves >= 0
    child_counts = 2 * branches + (moves == AGAIN)
    firsts = 1 + offsets_of(child_counts)
    reached = np.all(firsts[:-1] > np.arange(len(moves)))
    require(reached and firsts[-1] == len(moves), "the moves are not a tree")
    require(len(sides) == width * np.count_nonzero(branches), f"each branching needs {width} sides")
    return _Tree(moves, child_counts, firsts[:-1], np.cumsum(branches) - 1, sides.reshape(-1, width))


class _Batch(NamedTuple):
    """Nodes of one level. They are the last axis of each array, so that NumPy's inner loops are long."""

    nodes: Ints
    live: Bools  # [variable, state, node]
    floors: Ints  # [variable, node]
    messages: np.ndarray  # [pair, state, node], and a last pair that is always 0

    def at(self, places: Ints) -> "_Batch":
        return _Batch._make(np.take(array, places, axis=-1) for array in self)


class _Stage(NamedTuple):
    """Variables of which no two share a pair, as a sweep in one direction meets them."""

    variables: Ints
    arriving: Ints  # pairs, whose tails come earlier and whose heads are here
    tails: Ints
    heads: Ints
    tables: np.ndarray  # [arriving pair, tail's state, head's state]
    incident: Ints  # [variable, slot]: its pairs, filled up with the last one
    leaving: Ints  # pairs
    senders: Ints  # of each leaving pair, as a place in `variables`
    shares: np.ndarray  # [variable]: how many pairs leave it, or 1


def _stages_of(tables: PairTables, stages: Ints, budget: Budget) -> list[_Stage]:
    """Those of a sweep in ascending order."""
    reverse = stages[tables.ends[:, 0]] > stages[tables.ends[:, 1]]
    tails, heads = np.where(reverse[:, None], tables.ends[:, ::-1], tables.ends).T
    pairs = np.where(reverse[:, None, None], tables.pairs.transpose(0, 2, 1), tables.pairs)
    degrees = np.bincount(tables.ends.ravel(), minlength=len(stages))
    by_variable = np.argsort(tables.ends.ravel(), kind="stable") // 2
    starts = offsets_of(degrees)
    found, slots = [], 0
    for stage in np.unique(stages):
        variables = np.flatnonzero(stages == stage)
        slots += len(variables) * int(degrees[variables].max())
        budget.require(16 * slots)
        filled = np.arange(degrees[variables].max()) < degrees[variables, None]
        incident = np.full(filled.shape, len(tails))
        incident[filled] = by_variable[ranges(starts[variables], degrees[variables])]
        arriving, leaving = np.flatnonzero(stages[heads] == stage), np.flatnonzero(stages[tails] == stage)
        senders = np.searchsorted(variables, tails[leaving])
        shares = np.maximum(np.bincount(senders, minlength=len(variables)), 1).astype(np.int32)
        ends = tails[arriving], heads[arriving]
        found.append(_Stage(variables, arriving, *ends, pairs[arriving], incident, leaving, senders, shares))
    return found


class _Replay:
    def __init__(self, tables: PairTables, stages: Ints, cap: int, limit: int, budget: Budget) -> None:
        self.tables, self.cap, self.limit, self.budget = tables, cap, limit, budget
        self.table_bytes = TABLE_COPIES * tables.pairs.nbytes
        budget.require(self.table_bytes)
        self.directions = _stages_of(tables, stages, budget), _stages_of(tables, -stages, budget)
        slots = max((stage.incident.size for stage in self.directions[0]), default=0)
        self.node_entries = tables.own.shape[1] * (len(tables.ends) + len(stages) + slots + 1)

    def open_nodes(self, tree: _Tree) -> Bools:
        """[node, variable, state]: what is live at each node that stops below the limit, in their order."""
        exists = self.tables.exists
        messages = np.zeros((len(self.tables.ends) + 1, exists.shape[1], 1), self.tables.pairs.dtype)
        floors = np.zeros((len(exists), 1), np.int64)
        waiting = [(0, _Batch(np.zeros(1, np.int64), exists[:, :, None].copy(), floors, messages))]
        left_open: dict[int, Bools] = {}
        while waiting:
            held = self.table_bytes + sum(array.nbytes for _, batch in waiting for array in batch)
            level, batch = waiting.pop()
            working = BYTES_PER_MESSAGE * self.node_entries * len(batch.nodes)
            self.budget.require(held + working + len(left_open) * (3 * exists.size + 200))
            below_limit = self._sweep(batch, self.directions[level % 2]) < self.limit
            for place in np.flatnonzero(below_limit & (tree.moves[batch.nodes] == STOP)):
                left_open[batch.nodes[place]] = batch.live[:, :, place].copy()
            waiting += [(level + 1, children) for children in self._children(batch, below_limit, tree)]
        rows = [left_open[node] for node in sorted(left_open)]
        return np.array(rows, bool).reshape(len(rows), *exists.shape)

    def _children(self, batch: _Batch, below_limit: Bools, tree: _Tree) -> list[_Batch]:
        counts = tree.child_counts[batch.nodes] * below_limit
        parents, sides = np.repeat(np.arange(len(counts)), counts), ranges(0, counts)
        if not len(parents):
            return []
        count = min(len(parents), 1 + len(parents) * self.node_entries // BATCH_MESSAGES)
        batches = []
        for run in np.array_split(np.arange(len(parents)), count):
            copies = batch.at(parents[run])
            split = np.flatnonzero(tree.moves[copies.nodes] >= 0)
            branchings = copies.nodes[split]
            kept = tree.sides[tree.side_rows[branchings]] == sides[run][split, None]
            copies.live[tree.moves[branchings], :, split] &= kept
            batches.append(copies._replace(nodes=tree.first_children[copies.nodes] + sides[run]))
        return batches

    def _sweep(self, batch: _Batch, stages: list[_Stage]) -> Ints:
        """Update the batch in place, and return the sum of each node's floors."""
        somewhere = batch.live.any(axis=2)
        states, counts = np.argsort(~somewhere, axis=1, kind="stable"), np.maximum(somewhere.sum(axis=1), 1)
        bounds = batch.floors.sum(axis=0)
        for stage in stages:
            self._project(batch.messages, stage, states, counts)
            bounds = self._extend(batch, stage, bounds)
        return bounds

    def _project(self, messages: np.ndarray, stage: _Stage, states: Ints, counts: Ints) -> None:
        """δ_head(b) = min(cap, min_a cost(a, b) − δ_tail(a)). A dead a has δ = −cap, and so no effect.

        Only the first `counts[v]` of `states[v]` are live at any node, so the others are skipped.
        """
        width, nodes = messages.shape[1:]
        step = max(1, BLOCK // (width * width * nodes))
        for first in range(0, len(stage.arriving), step):
            self.budget.require()
            run = np.arange(first, min(first + step, len(stage.arriving)))
            pairs, tails, heads = stage.arriving[run, None], stage.tails[run], stage.heads[run]
            rows, columns = states[tails, : counts[tails].max()], states[heads, : counts[heads].max()]
            costs = stage.tables[run[:, None, None], rows[:, :, None], columns[:, None, :]]
            messages[pairs, columns] = _least_differences(costs, messages[pairs, rows], self.cap, self.budget)

    def _extend(self, batch: _Batch, stage: _Stage, bounds: Ints) -> Ints:
        """Set the stage's floors, drop the states that reach the limit, and pass on the others' excess."""
        self.budget.require()
        live = batch.live[stage.variables]
        totals = batch.messages[stage.incident].sum(axis=1, dtype=np.int32)
        totals += self.tables.own[stage.variables, :, None]
        floors = np.where(live, totals, DEAD).min(axis=1)
        bounds = bounds + (floors - batch.floors[stage.variables]).sum(axis=0)
        batch.floors[stage.variables] = floors

        excess = totals - floors[:, None, :]
        live &= excess < np.clip(self.limit - bounds, 0, DEAD).astype(np.int32)
        batch.live[stage.variables] = live
        excess //= stage.shares[:, None, None]
        taken = np.where(live, excess, 2 * self.cap).astype(batch.messages.dtype)[stage.senders]
        batch.messages[stage.leaving] = np.maximum(batch.messages[stage.leaving], taken - self.cap) - taken
        return bounds


def _least_differences(costs: np.ndarray, messages: np.ndarray, cap: int, budget: Budget) -> np.ndarray:
    """[pair, b, node]: the least of the cap and of costs[pair, a, b] − messages[pair, a, node] over a."""
    pairs, rows, columns = costs.shape
    nodes = messages.shape[2]
    least = np.full((pairs, columns, nodes), cap, costs.dtype)
    step = max(1, BLOCK // least.size)
    for first in range(0, rows, step):
        budget.require()
        run = slice(first, first + step)
        if nodes >= columns:
            differences = costs[:, run, :, None] - messages[:, run, None, :]
            np.minimum(least, differences.min(axis=1), out=least)
        else:  # the longer axis goes last
            differences = costs[:, run, None, :] - messages[:, run, :, None]
            np.minimum(least, differences.min(axis=1).transpose(0, 2, 1), out=least)
    return least
