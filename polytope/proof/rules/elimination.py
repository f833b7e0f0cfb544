"""Bucket elimination of every variable, in logs, for many rows of tables at once. It suits every task.

The error is bounded backwards. Each rounding adds a small table to the model, so the computed value is
exactly V(θ + p). Let T sum the tables' positive maxima, and C the logs of the summed cardinalities.
No partial sum at x, nor Σ_f |θ_f(x)|, exceeds 2T + C − θ(x) in size, so |p(x)| ≤ a + s·(2T + C − θ(x)).
Scaling θ by 1 ± s moves V by at most s·(|V| + C). So a penalty that the answer avoids costs nothing.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints, flattened, offsets_of, owners_of, ranges
from messagepassing.budget import Budget
from polytope.proof.derivation import Bound, Poll, Problem, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, are_whole, magnitudes, sum_down, sum_up
from polytope.proof.rules.contraction import LEAF_SLOPE, SPARE
from polytope.proof.rules.marginals import outward

BLOCK_ENTRIES = 2**19  # rows are taken in blocks whose tables have about this many entries in all
ENTRY_BYTES, TABLE_BYTES = 48, 1000  # the memory behind each entry of a block, and each table of a plan
UNPOLLED_ENTRIES = 2**13  # a run on so few is over in milliseconds, and need not read the clock
LOWEST = -1e300  # below every finite sum of entries
NEGLIGIBLE = 700.0  # a share of Z below e^−NEGLIGIBLE falls under the allowance for underflow


class RowBounds(NamedTuple):
    """What is proved of each row. The rows are the last axis of every array."""

    lower: Floats
    upper: Floats
    witness: Ints | None = None  # as an interval's assignment; it means nothing where upper = −inf
    marginals: tuple[Floats, Floats] | None = None  # likewise


@rule
def eliminate_all(problem: Problem, order: Ints, widths: Ints, copies: Ints, marginals: bool) -> Bound:
    """V with its witness, or with the marginals, by eliminating the variables in order.

    The order is cut into groups. Group g is copies[g] runs of widths[g] variables, which share no factor
    with any other run, and differ only in their entries. They are the rows of one elimination.
    """
    layout = problem.layout
    require(not (marginals and problem.maximised.any()), "a variable is maximised")
    lowers, uppers = [problem.constant.lows()], [problem.constant.highs()]
    witness = np.full(layout.variable_count, -1)
    lows, highs = np.zeros((2, layout.state_count))
    for plan, variables, factors in _validated_blocks(problem, order, widths, copies):
        entries = _columns(layout.entries_of(factors.ravel()), len(factors))
        found = plan.run(problem.entries.at(entries), marginals, problem.budget)
        lowers.append(found.lower)
        uppers.append(found.upper)
        if found.witness is not None:
            witness[variables.T] = found.witness
        if found.marginals:
            states = _columns(layout.entries_of(variables.ravel()), len(variables))
            lows[states], highs[states] = found.marginals
    bound = problem.bound(sum_down(flattened(lowers)), sum_up(flattened(uppers)))
    if bound.upper > -math.inf and marginals:
        return Bound(bound.origin, bound.interval._replace(marginals=(lows, highs)))
    if bound.upper > -math.inf and problem.maximised.any():
        return Bound(bound.origin, bound.interval._replace(assignment=witness))
    return bound


def _columns(places: Ints, count: int) -> Ints:
    return np.ascontiguousarray(places.reshape(count, -1).T)


def _validated_blocks(
    problem: Problem, order: Ints, widths: Ints, copies: Ints
) -> Iterator[tuple["EliminationPlan", Ints, Ints]]:
    """A plan, with the variables and the factors of some runs that follow it, in a row for each run."""
    layout, count = problem.layout, problem.layout.variable_count
    require(np.array_equal(np.sort(order), np.arange(count)), "the order must list each variable once")
    require(len(widths) == len(copies) and np.all((widths > 0) & (copies > 0)), "a group is empty")
    require(widths @ copies.astype(float) == count, "the groups do not cover the order")
    lengths, steps = widths.repeat(copies), np.argsort(order)
    runs, places = owners_of(lengths)[steps], ranges(0, lengths)[steps]
    factor_runs = runs[layout.scope_variables[layout.scope_offsets[:-1]]]
    apart = np.array_equal(runs[layout.scope_variables], factor_runs[layout.slot_factors])
    require(apart, "a factor joins two runs")
    by_run, factor_counts = np.argsort(factor_runs, kind="stable"), np.bincount(factor_runs)
    variable_ends, factor_ends = offsets_of(lengths), offsets_of(factor_counts)

    def common(values: np.ndarray) -> list:
        require((values == values[0]).all(), "two runs of a group differ")
        return values[0].tolist()

    for first, end in pairwise(offsets_of(copies).tolist()):
        common(factor_counts[first:end])
        variables = order[variable_ends[first] : variable_ends[end]].reshape(end - first, -1)
        factors = by_run[factor_ends[first] : factor_ends[end]].reshape(end - first, -1)
        slot_ends = accumulate(common(layout.arities[factors]), initial=0)
        members = layout.scope_variables[layout.slots_of(factors.ravel())]
        slots = common(places[members].reshape(end - first, -1))
        scopes = [slots[start:stop] for start, stop in pairwise(slot_ends)]
        states, maximised = common(layout.cardinalities[variables]), common(problem.maximised[variables])
        plan = EliminationPlan(states, maximised, scopes, range(len(states)), problem.budget)
        for start in range(0, end - first, plan.block):
            yield plan, variables[start : start + plan.block], factors[start : start + plan.block]


class _Input(NamedTuple):
    table: int  # a factor or, after those, the message of a bucket
    shape: list[int]  # its own axes, then 1 for each variable of the bucket that it lacks, then the rows
    axes: list[int]  # which bring those into the bucket's order
    lacking: tuple[int, ...]  # the bucket's axes that the table does not have


class _Bucket(NamedTuple):
    scope: list[int]  # in the order of elimination, so its own variable is the first axis
    inputs: list[_Input]


class EliminationPlan:
    """The buckets that an order makes of some scopes. It holds no entry, so it serves any number of runs."""

    def __init__(
        self,
        states: list[int],
        maximised: list[bool],
        scopes: list[list[int]],
        order: Sequence[int],
        budget: Budget,
    ) -> None:
        self.states, self.maximised, self.factor_count = states, maximised, len(scopes)
        self.scopes = [[variable for variable in scope if states[variable] > 1] for scope in scopes]
        self.ends = list(accumulate(map(self._size, self.scopes), initial=0))
        self.entries = self.ends[-1]  # of one row: those of the factors, and of the buckets
        self.buckets: list[_Bucket] = []
        self.constants = self._walk([variable for variable in order if states[variable] > 1], budget)
        self.block = max(1, BLOCK_ENTRIES // self.entries)
        self.summed = [count for count, top in zip(states, maximised, strict=True) if count > 1 and not top]
        self.log_summed = math.fsum(map(math.log, self.summed))
        self.slope = LEAF_SLOPE + EPSILON * (len(self.scopes) + len(self.summed))

    def _size(self, scope: Sequence[int]) -> int:
        return math.prod(map(self.states.__getitem__, scope))

    def _walk(self, order: list[int], budget: Budget) -> list[int]:
        """Make the buckets. Returns the tables on no variable, which add up to V."""
        steps = {variable: step for step, variable in enumerate(order)}
        waiting: list[list[int]] = [[] for _ in range(len(order) + 1)]
        for table, scope in enumerate(self.scopes):
            waiting[min(map(steps.__getitem__, scope), default=-1)].append(table)
        for variable, tables in zip(order, waiting, strict=False):
            scope = sorted({other for table in tables for other in self.scopes[table]}, key=steps.__getitem__)
            self.entries += self._size(scope[:64])  # so many are too large already
            budget.require(ENTRY_BYTES * self.entries + TABLE_BYTES * len(self.scopes))
            in_turn = not self.maximised[variable] or all(map(self.maximised.__getitem__, scope))
            require(in_turn, "a sum must go first")
            tables.sort(key=lambda table: len(self.scopes[table]))
            self.buckets.append(_Bucket(scope, [self._input(table, scope) for table in tables]))
            waiting[steps[scope[1]] if len(scope) > 1 else -1].append(len(self.scopes))
            self.scopes.append(scope[1:])
        return waiting[-1]

    def _input(self, table: int, scope: list[int]) -> _Input:
        own = self.scopes[table]
        lacking = tuple(axis for axis, variable in enumerate(scope) if variable not in own)
        padded = [*own, *map(scope.__getitem__, lacking)]
        shape = [*map(self.states.__getitem__, own), *[1] * len(lacking), -1]
        return _Input(table, shape, [*map(padded.index, scope), len(scope)], lacking)

    def run(self, entries: Balls, marginals: bool, budget: Budget) -> RowBounds:
        """Eliminate, for a column of entries in each row. Marginals need every variable to be summed."""
        rows = entries.middle.shape[1]
        budget.require(ENTRY_BYTES * self.entries * rows)
        poll: Poll = budget.require if self.entries * rows > UNPOLLED_ENTRIES else lambda: None
        with np.errstate(divide="ignore", under="ignore"):
            values, kept = self._forward(entries.middle, marginals, poll)
            errors = self._errors(entries, values)
            value = Balls(values, errors)
            if marginals:
                bounds = self._widened(self._backward(kept, rows, poll), errors)
                return RowBounds(value.lows(), value.highs(), marginals=bounds)
        return RowBounds(
            value.lows(), value.highs(), self._witness(kept, rows) if any(self.maximised) else None
        )

    def _forward(self, entries: Floats, marginals: bool, poll: Poll) -> tuple[Floats, list]:
        """The values, and for each bucket its variable's best states, or its conditional distribution."""
        tables = [entries[start:end] for start, end in pairwise(self.ends)]
        kept = []
        for scope, inputs in self.buckets:
            joint: Any = None
            for table, shape, axes, _ in inputs:
                poll()  # a large bucket may have any number of tables
                term = tables[table].reshape(shape).transpose(axes)
                joint = term if joint is None else np.add(joint, term, order="C")
            if self.maximised[scope[0]]:
                tables.append(np.maximum.reduce(joint))
                kept.append(joint.argmax(0))
                continue
            tops = np.maximum.reduce(joint, initial=LOWEST)
            weights = np.exp(joint - tops)
            totals = np.add.reduce(weights)  # 0, or at least 1
            tables.append(tops + np.log(totals))
            kept.append(weights / np.maximum(totals, 1.0) if marginals else None)
        return sum((tables[table].ravel() for table in self.constants), np.zeros(1)), kept

    def _errors(self, entries: Balls, values: Floats) -> Floats:
        """a + s·(2T + 2C + |V|). Each ln Σ exp of k terms adds 2k·LIBRARY_ERROR to a, as in `reduce_runs`."""
        middle, radius = entries
        starts, rounded = self.ends[:-1], radius.any()
        tops = np.maximum(np.maximum.reduceat(middle, starts), 0).sum(axis=0)
        scale = 2 * tops + 2 * self.log_summed + magnitudes(values)
        errors = self.slope * scale + 2 * LIBRARY_ERROR * sum(self.summed)
        if rounded:
            excess = np.maximum(radius - LEAF_SLOPE * magnitudes(middle), 0)
            errors += np.maximum.reduceat(excess, starts).sum(axis=0)
        elif not self.summed and are_whole(middle):
            errors[scale < 2.0**52] = 0  # a sum that rounds is then below the maximum, before and after
        return np.where(values > -np.inf, SPARE * errors, 0.0)

    def _witness(self, best_states: list, rows: int) -> Ints:
        states = [np.full(rows, 0 if top else -1) if rows > 1 else top - 1 for top in self.maximised]
        every = np.arange(rows) if rows > 1 else 0  # one row is far quicker with scalars
        for (scope, _), best in zip(reversed(self.buckets), reversed(best_states), strict=True):
            if self.maximised[scope[0]]:
                states[scope[0]] = best[(*map(states.__getitem__, scope[1:]), every)]
        return np.array(states, np.int64).reshape(-1, rows)

    def _backward(self, conditionals: list, rows: int, poll: Poll) -> Floats:
        """The marginals, by P(bucket) = P(its variable | the rest) · P(the rest), from the last bucket."""
        marginals = [np.ones((1, rows))] * len(self.states)
        separators: dict[int, Floats] = {}
        for scope, inputs in reversed(self.buckets):
            poll()
            belief = conditionals.pop()
            belief *= separators.pop(self.factor_count + len(conditionals), 1.0)
            marginals[scope[0]] = np.add.reduce(belief, tuple(range(1, len(scope))))
            for table, _, _, lacking in inputs:
                if table >= self.factor_count:
                    poll()
                    separators[table] = np.add.reduce(belief, lacking)
        return np.concatenate([np.zeros((0, rows)), *marginals])

    def _widened(self, marginals: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """They are those of θ + p, apart from the roundings of the conditionals and of the way back.

        An assignment that is not negligible has θ(x) ≥ V − C − NEGLIGIBLE, which bounds its p(x).
        """
        of_model = 2 * errors + self.slope * (self.log_summed + NEGLIGIBLE)
        of_way_back = 3 * LIBRARY_ERROR * sum(self.summed) + EPSILON * (2 * self.entries + 400)
        logs = SPARE * (of_model + of_way_back)
        relative = logs * (1 + logs)  # at least exp(logs) − 1, where logs ≤ 1
        highs = np.where(logs <= 1, outward(marginals, np.minimum(relative, 2), +1), 1.0)
        return outward(marginals, np.minimum(relative, 2), -1), highs
