"""The exact sum, as a tree of pairwise contractions, and all marginals by a pass back down that tree."""

from collections import Counter
from collections.abc import Iterable, Set

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.budget import Budget
from messagepassing.layout import Layout
from polytope.proof.derivation import Bound, Problem, require, rule
from polytope.proof.rounding import EPSILON, LIBRARY_ERROR, Balls, accumulate, magnitudes, sum_down, sum_up
from polytope.proof.rules.marginals import normalised, with_beliefs
from polytope.proof.rules.tensors import REACH, Arithmetic, Tensor

LEAF_SLOPE = 2.0**-46  # the share of its depth below a table's top that an entry's radius may be at no cost
ENTRY_BYTES, TABLE_BYTES = 160, 1000  # the memory behind each entry and each factor of the problem
SPARE = 1 + 2.0**-16  # covers the roundings in the error formulas themselves


@rule
def contract(problem: Problem, left: Ints, right: Ints, marginals: bool, segment: int = 1) -> Bound:
    """ln Z. Step k multiplies tables left[k] and right[k], and sums out each variable that no other has.

    The tables are the factors, then the constant, and then the steps' results. For marginals, a table made
    and used within one `segment` of steps is not kept for the way back, but made again.
    """
    layout = problem.layout.extended(np.zeros(1, np.int64), np.zeros(0, np.int64))
    require(not problem.maximised.any(), "a variable is maximised")
    require(segment >= 1, "a segment is empty")
    tree = TreeContraction(layout, problem.tables, left, right, problem.budget)
    total, shifts = tree.up(segment if marginals else layout.factor_count), tree.arithmetic.shifts
    bound = problem.bound(sum_down([*total.lows(), *shifts]), sum_up([*total.highs(), *shifts]))
    if not marginals or bound.upper == -np.inf:
        return bound
    weights = tree.down(segment, np.arange(layout.factor_count))
    beliefs = normalised(weights.lows(), weights.highs(), layout.table_offsets)
    return with_beliefs(problem, bound.interval, beliefs)


def _validated_steps(leaves: int, left: Ints, right: Ints) -> dict[int, list[int]]:
    """The two tables behind each table that a step makes."""
    require(len(left) == len(right) == leaves - 1, f"the tree needs {leaves - 1} steps")
    steps = np.column_stack([left, right])
    used = np.sort(steps, axis=None)
    require(np.array_equal(used, np.arange(2 * leaves - 2)), "a table is not used just once")
    require(np.all(leaves + np.arange(leaves - 1) > steps.T), "a table is used before it is made")
    return dict(enumerate(steps.tolist(), leaves))


class TreeContraction:
    """The passes over one tree. The `unsummed` variables are never summed out, so they can number rows."""

    def __init__(
        self,
        layout: Layout,
        entries: Balls,
        left: Ints,
        right: Ints,
        budget: Budget,
        unsummed: Set[int] = frozenset(),
    ) -> None:
        self.layout, self.entries, self.count, self.unsummed = layout, entries, layout.factor_count, unsummed
        self.steps = _validated_steps(self.count, left, right)
        self.held = ENTRY_BYTES * layout.entry_count + TABLE_BYTES * self.count
        budget.require(self.held)
        self.arithmetic = Arithmetic(layout.cardinalities, budget, unsummed)
        self.tables = dict(enumerate(_leaves(layout, entries, self.arithmetic)))
        self.scopes = [table.variables for table in self.tables.values()]

    def up(self, segment: int) -> Balls:
        """The logs of the last table, less the arithmetic's shifts so far."""
        holders = Counter(self.layout.scope_variables.tolist())
        for step, (a, b) in self.steps.items():
            first, second = set(self.scopes[a]), set(self.scopes[b])
            holders.subtract(first & second)
            self.scopes.append([variable for variable in first | second if holders[variable] > 1])
            self.tables[step] = self._product(self.tables[a], self.tables[b], step)
            self._drop(used for used in (a, b) if used >= step - (step - self.count) % segment)
        root = self.tables[2 * self.count - 2]
        return _logs(root.values, root.slope, self.arithmetic.error)

    def down(self, segment: int, factors: Ints) -> Balls:
        """For each entry of the factors, ln Σ of the weights that select it, up to a shift for each factor.

        A table's outside is its parent's outside times its sibling, summed down to its own variables.
        """
        layout, tables = self.layout, self.tables
        values, slopes = np.ones(layout.entry_count), np.zeros(self.count)
        outsides = {2 * self.count - 2: Tensor([], np.ones(1))}
        needed = self._above(factors)
        for step, (a, b) in reversed(self.steps.items()):
            if step not in needed:
                continue
            if a not in tables or b not in tables:
                self._remake_segment(step, segment)
            for child, sibling in ((a, b), (b, a)):
                if child in needed:
                    outsides[child] = self._product(outsides[step], tables[sibling], child)
                if child in needed and child < self.count:
                    slopes[child] = outsides[child].slope
                    self._spread(outsides.pop(child), child, values)
            self.held -= outsides.pop(step).values.nbytes
            self._drop(used for used in (a, b) if used >= self.count)
        entries = layout.entries_of(factors)
        others = _logs(values[entries], slopes[layout.entry_factors[entries]], self.arithmetic.error)
        places = np.tile(np.arange(len(entries)), 2)
        return accumulate(len(entries), places, Balls.joined(others, self.entries.at(entries)))

    def _above(self, factors: Ints) -> set[int]:
        """The factors, and the steps that they go into."""
        tables = set(factors.tolist())
        for step, used in self.steps.items():
            if not tables.isdisjoint(used):
                tables.add(step)
        return tables

    def _spread(self, outside: Tensor, factor: int, values: Floats) -> None:
        """Write a factor's outside over its entries. It lacks the variables that no other factor has."""
        scope, states = self.scopes[factor], self.arithmetic.states
        axes = [outside.variables.index(variable) for variable in scope if variable in outside.variables]
        shape = [states[variable] if variable in outside.variables else 1 for variable in scope]
        start, end = self.layout.table_offsets[factor : factor + 2].tolist()
        table = values[start:end].reshape([states[variable] for variable in scope])
        table[...] = self.arithmetic.shaped(outside).transpose(axes).reshape(shape)
        self.held -= outside.values.nbytes

    def _remake_segment(self, step: int, segment: int) -> None:
        for earlier in range(step - (step - self.count) % segment, step):
            if earlier not in self.tables:
                a, b = self.steps[earlier]
                self.tables[earlier] = self._product(self.tables[a], self.tables[b], earlier)

    def _product(self, a: Tensor, b: Tensor, table: int) -> Tensor:
        result = self.arithmetic.product(a, b, {*self.scopes[table], *self.unsummed}, self.held)
        self.held += result.values.nbytes
        return result

    def _drop(self, tables: Iterable[int]) -> None:
        for table in tables:
            self.held -= self.tables.pop(table).values.nbytes


def _leaves(layout: Layout, entries: Balls, arithmetic: Arithmetic) -> list[Tensor]:
    """Each factor as a table over its variables of more than one state."""
    theta, radius = entries
    starts, factors = layout.table_offsets[:-1], layout.entry_factors
    tops = np.maximum.reduceat(theta, starts)
    tops[tops == -np.inf] = 0
    logs = theta - tops[factors]
    depths = magnitudes(logs)
    spans = np.maximum.reduceat(depths, starts)
    wide = spans > REACH
    radii = np.where(wide[factors], radius - LEAF_SLOPE * depths, radius + EPSILON * depths)
    of_exp = 2 * LIBRARY_ERROR * (spans > 0)  # the weights 0 and 1 are exact
    arithmetic.error += sum_up(np.maximum.reduceat(np.maximum(radii, 0), starts) + of_exp)
    arithmetic.shifts += tops.tolist()
    values = np.where(wide[factors], logs, np.exp(logs))
    leaves, ends = [], layout.table_offsets.tolist()
    for factor, (scope, span) in enumerate(zip(layout.scopes(), spans.tolist(), strict=True)):
        variables = [variable for variable in scope if arithmetic.states[variable] > 1]
        own = values[ends[factor] : ends[factor + 1]]
        reach, slope = (0.0, 2 * LEAF_SLOPE) if span > REACH else (span, 0.0)
        leaves.append(Tensor(variables, own, reach, slope))
    return leaves


def _logs(values: Floats, slopes: Floats | float, error: float) -> Balls:
    """The logs of values, which are logs already where the slope is positive."""
    logs = np.log(values, out=values.copy(), where=np.equal(slopes, 0))
    radius = SPARE * ((slopes + 2 * LIBRARY_ERROR) * magnitudes(logs) + error)
    return Balls(logs, np.where(logs > -np.inf, radius, 0.0))
