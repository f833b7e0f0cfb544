"""Branch and bound, run by the checker itself, with mini-bucket messages as the bounds.

The steps of an elimination are undone from the last. A node gives states to the variables undone so far, and
its value, the sum of the tables that those variables complete, bounds all that lies below it from above.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, owners_of
from polytope.proof.derivation import Bound, Problem, Rejected, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, reduce_runs, sum_down, sum_up
from polytope.proof.rules.buckets import Elimination

MAX_WIDTH = 2**24
BLOCK = 2048  # nodes whose tables are looked up at a time
BYTES_PER_CHILD = 64  # the temporary arrays behind one child of a node
NEGLIGIBLE = 40.0  # terms of a sum that lie this far below the threshold are dropped
RANKING_SCALE = 2.0**20  # nodes rank by rounded values, so that every machine sees the same ties
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False, kw_only=True)
class Searched(Bound):
    """A bound whose hint is the best finished node, with −1 for summed variables and exact steps."""

    nodes: int
    crowded: bool  # whether the width made it drop a node


@rule
def search(problem: Problem, elimination: Bound, width: int, threshold: float | None = None) -> Searched:
    """Keep at each step the best `width` nodes above `threshold`, and merge those with the same future.

    Maximised variables come first. Each node that survives them heads a group, in which values are summed.
    A group is worth at least its finished nodes, and at most those and its dropped ones together.
    """
    if not isinstance(elimination, Elimination) or elimination.inexact is None:
        raise Rejected("the bound is not from mini-buckets with positive weights and sums first")
    require(elimination.origin is problem.origin, "the mini-buckets are of another problem")
    require(1 <= width <= MAX_WIDTH, "the width is out of range")
    floor = -math.inf if threshold is None else threshold
    frontier, buckets = _Frontier(problem, elimination, elimination.inexact[::-1], width), elimination.buckets

    ceiling, trail = -math.inf, []
    for step in (step for step in frontier.steps if buckets[step].maximised):
        values = frontier.children(step)
        kept = frontier.best(values, values > floor)
        ceiling = max(ceiling, np.where(kept, -np.inf, values).max(initial=-np.inf))
        trail.append((buckets[step], frontier.advance(step, values, kept).astype(np.uint32)))
        frontier.size += trail[-1][1].nbytes

    lost = np.full(len(frontier.values), -np.inf)
    frontier.rows[:, 0] = np.arange(len(lost))
    for step in (step for step in frontier.steps if not buckets[step].maximised):
        groups, states = frontier.rows[:, 0].astype(np.int64), buckets[step].states
        wanted = floor == -math.inf or (_added(lost, groups, frontier.values) > floor)[groups].repeat(states)
        values = frontier.children(step)
        kept = frontier.best(values, (values > floor - NEGLIGIBLE) & wanted)
        dropped = np.flatnonzero(~kept & (values > -np.inf))
        lost = _added(lost, groups[dropped // states], values[dropped])
        frontier.advance(step, values, kept)

    groups, values = frontier.rows[:, 0].astype(np.int64), frontier.values
    upper = max(ceiling, _added(lost, groups, values).max(initial=-np.inf))
    error = sum_up(frontier.errors)
    bound = problem.bound(sum_down([values.max(initial=-np.inf), -error]), sum_up([upper, error]))
    hint = None
    if len(values):
        hint, node = np.full(len(buckets), -1), groups[values.argmax()]
        for bucket, sources in reversed(trail):
            node, hint[bucket.variable] = divmod(int(sources[node]), bucket.states)
    return Searched(bound.origin, bound.interval, hint, nodes=frontier.nodes, crowded=frontier.crowded)


def _added(totals: Floats, groups: Ints, values: Floats) -> Floats:
    """ln(exp total + Σ exp of the group's values) for each group, rounded up. `groups` is ascending."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    terms = np.insert(values, starts, totals[groups[starts]])
    offsets = np.append(starts + np.arange(len(starts)), len(terms))
    totals = totals.copy()
    totals[groups[starts]] = reduce_runs(terms, offsets, np.ones(len(starts), bool), +1)
    return totals


class _Frontier:
    """The live nodes. A node's row holds its group, then a column for each variable that still matters."""

    def __init__(self, problem: Problem, elimination: Elimination, steps: list[int], width: int) -> None:
        self.budget, self.buckets, self.steps, self.width = problem.budget, elimination.buckets, steps, width
        self.errors, self.size, self.nodes, self.crowded = [elimination.error], elimination.size, 0, False
        self.state_type = np.min_scalar_type(problem.layout.cardinalities.max(initial=1) - 1)
        last_uses = {step: step for step in steps}
        for step in steps:
            last_uses |= {other: step for table in self.buckets[step].outputs for other in table.steps}
        self.freed: dict[int, list[int]] = {step: [] for step in steps}  # the variables that matter no longer
        for step, last in last_uses.items():
            self.freed[last].append(step)
        self.columns: dict[int, int] = {}
        spare: list[int] = []
        used = per_word = 8 // self.state_type.itemsize
        for step in steps:
            self.columns[step] = spare.pop() if spare else used
            used = max(used, self.columns[step] + 1)
            spare += [self.columns[done] for done in self.freed[step]]
        self.values = np.array([elimination.value] if elimination.value > -math.inf else [])
        self.rows = np.zeros((len(self.values), -(-used // per_word)), np.uint64)

    def children(self, step: int) -> Floats:
        """Each node's value with each state of the step's variable: its inputs replace its outputs."""
        bucket, states = self.buckets[step], self.rows.view(self.state_type)
        tables, (count, columns) = bucket.inputs + bucket.outputs, states.shape
        block, children = min(count, BLOCK), count * bucket.states
        scratch = 16 * (block * (len(tables) + columns) + len(tables) * columns)
        self.budget.require(
            self.size
            + scratch
            + BYTES_PER_CHILD * children
            + 4 * 8 * self.rows.shape[1] * min(children, self.width)
        )
        strides = np.zeros((len(tables), columns))
        for row, table in zip(strides, tables, strict=True):
            stride = 1
            for other in table.steps[::-1]:
                if other != step:
                    row[self.columns[other]] = stride
                    stride *= self.buckets[other].states
        flat = [table.values.reshape(bucket.states if step in table.steps else 1, -1) for table in tables]
        used, gains = strides.any(axis=0), np.zeros((bucket.states, count))
        for start in range(0, count, BLOCK):
            self.budget.require()
            places = (strides[:, used] @ states[start : start + BLOCK].T[used].astype(float)).astype(np.intp)
            part = gains[:, start : start + BLOCK]
            for index, table_values in enumerate(flat):
                combine = np.add if index < len(bucket.inputs) else np.subtract
                combine(part, table_values.take(places[index], axis=1), out=part)
        scale = sum(table.magnitude for table in tables)
        self.errors.append(EPSILON * ((len(tables) + 4) * scale + 4 * abs(self.values).max(initial=0)))
        self.nodes += count
        return (gains + self.values).T.ravel()

    def best(self, values: Floats, wanted: Bools) -> Bools:
        """The wanted values, or the largest `width` of them. The earlier wins a tie."""
        if np.count_nonzero(wanted) > self.width:
            values = np.rint(values * RANKING_SCALE)
            self.crowded, cutoff = True, np.partition(values[wanted], -self.width)[-self.width]
            ties = np.flatnonzero(wanted & (values == cutoff))
            wanted = wanted & (values > cutoff)
            wanted[ties[: self.width - np.count_nonzero(wanted)]] = True
        return wanted

    def advance(self, step: int, values: Floats, kept: Bools) -> Ints:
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
        order = np.argsort(rows[:, 0] << 40 | keys >> 24)  # by group; a clash of hashes only prevents a merge
        rows, values = rows.take(order, axis=0), self.values[order]
        new = np.ones(len(rows) + 1, bool)
        new[1:-1] = np.logical_or.reduce([word[1:] != word[:-1] for word in rows.T])
        offsets = np.flatnonzero(new)
        counts, leaders = np.diff(offsets), offsets[:-1].copy()
        self.values = reduce_runs(values, offsets, np.full(len(counts), not bucket.maximised), +1)
        if bucket.maximised:
            runs = owners_of(counts)
            winners = np.flatnonzero(values == self.values[runs])
            leaders[runs[winners]] = winners
        else:
            self.errors.append(4 * counts.max() * LIBRARY_ERROR + 2 * EPSILON * abs(self.values).max())
        self.rows = rows.take(leaders, axis=0)
        return order[leaders]
