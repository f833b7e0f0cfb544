"""Branch and bound, run by the checker itself, with mini-bucket messages as the bounds.

The steps of an elimination are undone from the last. A node gives states to the variables undone so far, and
its value, the sum of the tables that those variables complete, bounds all that lies below it from above.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, owners_of
from polytope.proof.derivation import Bound, Problem, Rejected, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, reduce_runs, sum_down, sum_up
from polytope.proof.rules.buckets import Bucket, Elimination, Table

MAX_WIDTH = 2**24
BLOCK = 2048  # nodes whose tables are looked up at a time
TABLES_PER_POLL = 64
BYTES_PER_CHILD = 64  # the temporary arrays behind one child of a node
NEGLIGIBLE = 40.0  # terms of a sum that lie this far below the threshold are dropped
RANKING_SCALE = 2.0**20  # nodes rank by rounded values, so that every machine sees the same ties
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False, kw_only=True)
class Searched(Bound):
    """A bound, and what the search came across. Nothing is claimed of that."""

    hint: Ints | None  # the best finished node, with −1 for summed variables and exact steps
    nodes: int
    crowded: bool  # whether the width made it drop a node


@rule
def search(problem: Problem, elimination: Bound, width: int, threshold: float | None = None) -> Searched:
    """Keep at each step the best `width` nodes above `threshold`, and merge those with the same future.

    Maximised variables come first. Each node that survives them heads a group, in which values are summed.
    A group is worth at least its finished nodes, and at most those and its dropped ones together.
    """
    frontier = Frontier(problem, validated_elimination(problem, elimination, width), width)
    floor = -math.inf if threshold is None else threshold

    best_dropped = frontier.search_maximised(floor)
    lost = frontier.search_summed(floor)
    lower = frontier.values.max(initial=-np.inf)
    upper = max(best_dropped, _added(lost, frontier.groups, frontier.values).max(initial=-np.inf))

    error = sum_up(frontier.errors)
    bound = problem.bound(sum_down([lower, -error]), sum_up([upper, error]))
    hint = frontier.best_assignment()
    return Searched(**vars(bound), hint=hint, nodes=frontier.nodes, crowded=frontier.crowded)


def validated_elimination(problem: Problem, elimination: Bound, width: int) -> Elimination:
    if not isinstance(elimination, Elimination) or elimination.inexact is None:
        raise Rejected("the bound is not from mini-buckets with positive weights and sums first")
    require(elimination.origin is problem.origin, "the mini-buckets are of another problem")
    require(1 <= width <= MAX_WIDTH, "the width is out of range")
    return elimination


def _added(totals: Floats, groups: Ints, values: Floats) -> Floats:
    """ln(exp total + Σ exp of the group's values) for each group, rounded up. `groups` is ascending."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    terms = np.insert(values, starts, totals[groups[starts]])
    offsets = np.append(starts + np.arange(len(starts)), len(terms))
    totals = totals.copy()
    totals[groups[starts]] = reduce_runs(terms, offsets, True, +1)
    return totals


def _lookup_error(tables: list[Table], values: Floats) -> float:
    """Of adding one entry from each table to a node's value."""
    scale = sum(table.magnitude for table in tables)
    return EPSILON * ((len(tables) + 4) * scale + 4 * abs(values).max(initial=0))


def _merging_error(counts: Ints, sums: Floats) -> float:
    """How far `reduce_runs` can have rounded up the ln Σ exp of so many values."""
    return 4 * counts.max() * LIBRARY_ERROR + 2 * EPSILON * abs(sums).max()


class Frontier:
    """The live nodes. A node's row holds its group, then a column for each variable that still matters."""

    def __init__(self, problem: Problem, elimination: Elimination, width: int) -> None:
        self.budget, self.buckets, self.width = problem.budget, elimination.buckets, width
        self.errors, self.size = [elimination.error], elimination.size
        self.nodes, self.crowded = 0, False
        self.trail: list[tuple[Bucket, np.ndarray]] = []  # which child each node was, at each maximised step
        steps = (elimination.inexact or [])[::-1]
        self.maximised_steps = [step for step in steps if self.buckets[step].maximised]
        self.summed_steps = steps[len(self.maximised_steps) :]
        self.state_type = np.min_scalar_type(problem.layout.cardinalities.max(initial=1) - 1)
        per_word = 8 // self.state_type.itemsize
        self.columns: dict[int, int] = {}  # of each step's variable
        self.freed: dict[int, list[int]] = {step: [] for step in steps}  # the variables that matter no longer
        self._assign_columns(steps, per_word)
        words = max(self.columns.values(), default=0) // per_word + 1
        self.values = np.array([elimination.value] if elimination.value > -math.inf else [])
        self.rows = np.zeros((len(self.values), words), np.uint64)

    def _assign_columns(self, steps: list[int], first: int) -> None:
        """A variable has a column from its own step until the last step whose messages hold it."""
        last_uses = {step: step for step in steps}
        for step in steps:
            last_uses |= {other: step for table in self.buckets[step].outputs for other in table.steps}
        for step, last in last_uses.items():
            self.freed[last].append(step)
        spare: list[int] = []
        unused = itertools.count(first)
        for step in steps:
            self.columns[step] = spare.pop() if spare else next(unused)
            spare += [self.columns[done] for done in self.freed[step]]

    @property
    def groups(self) -> Ints:
        return self.rows[:, 0].astype(np.int64)

    def search_maximised(self, floor: float) -> float:
        """Undo the maximised steps, and return the greatest value among the nodes that are dropped."""
        best_dropped = -math.inf
        for step in self.maximised_steps:
            values = self._children(step)
            kept = self._best(values, values > floor)
            best_dropped = max(best_dropped, np.where(kept, -np.inf, values).max(initial=-np.inf))
            sources = self._advance(step, values, kept).astype(np.uint32)
            self.trail.append((self.buckets[step], sources))
            self.size += sources.nbytes
        return best_dropped

    def search_summed(self, floor: float) -> Floats:
        """Undo the summed steps, and return for each group the ln Σ exp of its nodes that are dropped."""
        lost = np.full(len(self.values), -np.inf)
        self.rows[:, 0] = np.arange(len(lost))
        for step in self.summed_steps:
            groups, states = self.groups, self.buckets[step].states
            values = self._children(step)
            wanted = values > floor - NEGLIGIBLE
            if floor > -math.inf:
                hopeful = _added(lost, groups, self.values) > floor
                wanted &= hopeful[groups].repeat(states)
            kept = self._best(values, wanted)
            dropped = np.flatnonzero(~kept & (values > -np.inf))
            lost = _added(lost, groups[dropped // states], values[dropped])
            self._advance(step, values, kept)
        return lost

    def _children(self, step: int) -> Floats:
        """Each node's value with each state of the step's variable: its inputs replace its outputs."""
        bucket, states = self.buckets[step], self.rows.view(self.state_type)
        tables = bucket.inputs + bucket.outputs
        count, columns = states.shape
        scratch = 16 * (min(count, BLOCK) * (len(tables) + columns) + len(tables) * columns)
        next_rows = 4 * 8 * self.rows.shape[1] * min(count * bucket.states, self.width)
        self.budget.require(self.size + scratch + BYTES_PER_CHILD * count * bucket.states + next_rows)

        strides = self._strides(step, tables, columns)
        flat = [table.values.reshape(bucket.states if step in table.steps else 1, -1) for table in tables]
        used, gains = strides.any(axis=0), np.zeros((bucket.states, count))
        for start in range(0, count, BLOCK):
            places = (strides[:, used] @ states[start : start + BLOCK].T[used].astype(float)).astype(np.intp)
            part = gains[:, start : start + BLOCK]
            for index, table_values in enumerate(flat):
                if index % TABLES_PER_POLL == 0:
                    self.budget.require()
                combine = np.add if index < len(bucket.inputs) else np.subtract
                combine(part, table_values.take(places[index], axis=1), out=part)

        self.errors.append(_lookup_error(tables, self.values))
        self.nodes += count
        return (gains + self.values).T.ravel()

    def _strides(self, step: int, tables: list[Table], columns: int) -> Floats:
        """The stride of each column in each table, apart from the step's own axis."""
        strides = np.zeros((len(tables), columns))
        for row, table in zip(strides, tables, strict=True):
            stride = 1
            for other in table.steps[::-1]:
                if other != step:
                    row[self.columns[other]] = stride
                    stride *= self.buckets[other].states
        return strides

    def best_assignment(self) -> Ints | None:
        if not len(self.values):
            return None
        assignment, node = np.full(len(self.buckets), -1), self.groups[self.values.argmax()]
        for bucket, sources in reversed(self.trail):
            node, assignment[bucket.variable] = divmod(int(sources[node]), bucket.states)
        return assignment

    def _best(self, values: Floats, wanted: Bools) -> Bools:
        """The wanted values, or the largest `width` of them. The earlier wins a tie."""
        if np.count_nonzero(wanted) > self.width:
            values = np.rint(values * RANKING_SCALE)
            self.crowded = True
            cutoff = np.partition(values[wanted], -self.width)[-self.width]
            ties = np.flatnonzero(wanted & (values == cutoff))
            wanted = wanted & (values > cutoff)
            wanted[ties[: self.width - np.count_nonzero(wanted)]] = True
        return wanted

    def _advance(self, step: int, values: Floats, kept: Bools) -> Ints:
        """Make the kept children the nodes, merging equal rows, and return which child each node is."""
        bucket, sources = self.buckets[step], np.flatnonzero(kept)
        parents, chosen = np.divmod(sources, bucket.states)
        rows = self.rows.take(parents, axis=0)
        rows.view(self.state_type)[:, self.columns[step]] = chosen
        self.rows, self.values = rows, values[sources]
        return sources[self._merge(step)] if self.freed[step] and len(sources) else sources

    def _merge(self, step: int) -> Ints:
        """Add up or maximise the nodes that differ only in freed variables, and return one of each."""
        bucket, rows = self.buckets[step], self.rows
        rows.view(self.state_type)[:, [self.columns[done] for done in self.freed[step]]] = 0
        keys = np.zeros(len(rows), np.uint64)
        for word in rows.T[1:]:
            keys = (keys ^ (keys >> 29) ^ word) * MIXER
        group_then_hash = (rows[:, 0] << 40) | (keys >> 24)  # a group's number has at most 24 bits
        order = np.argsort(group_then_hash)  # a clash of hashes only prevents a merge
        rows, values = rows.take(order, axis=0), self.values[order]
        new = np.ones(len(rows) + 1, bool)
        new[1:-1] = np.logical_or.reduce([word[1:] != word[:-1] for word in rows.T])
        offsets = np.flatnonzero(new)
        counts, leaders = np.diff(offsets), offsets[:-1].copy()
        self.values = reduce_runs(values, offsets, not bucket.maximised, +1)
        if bucket.maximised:
            runs = owners_of(counts)
            winners = np.flatnonzero(values == self.values[runs])
            leaders[runs[winners]] = winners
        else:
            self.errors.append(_merging_error(counts, self.values))
        self.rows = rows.take(leaders, axis=0)
        return order[leaders]
