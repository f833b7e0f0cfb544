"""From a solver's nearly feasible beliefs to whole counts that the checker finds exactly feasible."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy import sparse

from messagepassing import Budget, FactorGraph, Layout, Settings, scopes
from messagepassing.arrays import Floats, Ints, offsets_of, ranges
from messagepassing.consistency import Consistency
from messagepassing.cycles import Cycles, ProjectionGraph, violated_cycles
from messagepassing.elimination import elimination_order
from messagepassing.penalties import HARMFUL
from messagepassing.regions.constructions import on_tables
from messagepassing.sumproduct.gbp import gbp
from messagepassing.tables import slacks
from polytope.proof.derivation import Bound, Problem, Rejected
from polytope.proof.rules.feasibility import Polytope
from polytope.proof.rules.optima import optimum_from_point
from polytope.provers import tuning
from polytope.provers.relaxations.pacing import has_time_for

MAX_TOTAL = 2**53
Counts = tuple[Ints, int]  # and their total
Row = dict[int, int | Fraction]  # the coefficient of each column, and of RIGHT
RIGHT = -1


def point_bound(
    root: Problem, polytope: Polytope, beliefs: Floats, cycles: Cycles, budget: Budget
) -> Iterator[Bound]:
    """The lower bound on the optimum from a feasible point near the beliefs, if one is found."""
    if not has_time_for(tuning.RELAX_POINT_PASSES, polytope.layout, budget):
        return
    if found := exact_counts(root, polytope, beliefs, cycles, budget):
        counts, total = found
        has_cycles = polytope.cycles and (counts % total).any()
        order = elimination_order(root.layout, budget=budget).variables if has_cycles else None
        with suppress(Rejected):  # separation in floating point can miss a violation of one count
            yield optimum_from_point(root, counts, total, order)


def exact_counts(
    problem: Problem, polytope: Polytope, beliefs: Floats, cycles: Cycles, budget: Budget
) -> Counts | None:
    """A point of the polytope near the beliefs, as whole counts. `cycles` are those that the solver held.

    It first keeps to the beliefs' face, which recovers a vertex exactly. Failing that, it mixes in more and
    more of an interior point, which leaves room for the corrections. It may raise OverBudget.
    """
    size = polytope.layout.entry_count
    if polytope.cycles:
        polytope, beliefs = _with_shared_pairs(polytope, beliefs)
    found = _rounded(_Rounder(problem, polytope, beliefs, budget), beliefs, cycles)
    return found and (found[0][:size], found[1])


def _with_shared_pairs(polytope: Polytope, beliefs: Floats) -> tuple[Polytope, Floats]:
    """With a table for each pair of variables that is in several factors.

    The cycles of two links make those factors agree on it, so mixing can give them no slack.
    """
    layout = polytope.layout
    if layout.arities.max(initial=0) <= 2:
        return polytope, beliefs
    pairs = layout.neighbour_pairs()
    family = Layout(layout.cardinalities, 2 * np.arange(len(pairs) + 1), pairs.ravel())
    members, factors = scopes.inclusions(family, layout, limited=False)
    several = np.bincount(members) > 1
    wider = scopes.joined(layout, family.only(np.flatnonzero(several)))
    pair_tables, shared = layout.factor_count + np.cumsum(several) - 1, several[members]
    parents, children = factors[shared], pair_tables[members[shared]]
    above, below, places = wider.arc_entries(parents, children)
    sums = np.bincount(below[places], beliefs[above], wider.entry_count)
    means = sums / np.bincount(below, minlength=wider.entry_count).clip(1)
    arcs = np.append(polytope.parents, parents), np.append(polytope.children, children)
    return Polytope(wider, *arcs, cycles=True), np.append(beliefs, means[len(beliefs) :])


def _rounded(rounder: "_Rounder", beliefs: Floats, cycles: Cycles) -> Counts | None:
    beliefs = np.where(rounder.possible, beliefs, 0.0)
    for total in tuning.ROUNDING_SMALL_TOTALS:
        counts = np.rint(beliefs * total).astype(np.int64)
        near = np.abs(counts / total - beliefs).max(initial=0) <= tuning.ROUNDING_NOISE
        if near and rounder.fits(counts, total):
            return counts, total
    error = max(rounder.error(beliefs, cycles), tuning.ROUNDING_LEAST_ERROR)
    noise = min(error * tuning.ROUNDING_GROWTH, tuning.ROUNDING_NOISE)
    tight = rounder.tight(cycles, beliefs, noise)
    if found := rounder.transported(beliefs) or rounder.on_face(beliefs, noise, tight):
        return found
    centre = rounder.centre()
    share, tight = error, rounder.tight(tight, centre, tuning.ROUNDING_NOISE)
    while share < 1:
        share = min(share * tuning.ROUNDING_GROWTH, 1)
        mixed = (1 - share) * beliefs + share * centre
        if found := rounder.transported(mixed) or rounder.on_face(mixed, 0.0, tight):
            return found
    return None


class _Rounder:
    def __init__(self, problem: Problem, polytope: Polytope, beliefs: Floats, budget: Budget) -> None:
        layout = polytope.layout
        self.budget, self.consistency = budget, Consistency(layout, polytope.parents, polytope.children)
        self.projection = ProjectionGraph(problem.layout) if polytope.cycles else None
        self.is_local = all(map(np.array_equal, problem.graph.arcs, (polytope.parents, polytope.children)))
        # One count on a penalty would ruin the bound, so those that the beliefs avoid count as zeros.
        slack = slacks(problem.layout, problem.graph.theta)
        slack = np.pad(slack, (0, len(beliefs) - len(slack)))
        used = (slack < np.inf) & (beliefs > tuning.ROUNDING_NOISE)
        self.possible = self.consistency.support(used | (slack < HARMFUL))

    def error(self, beliefs: Floats, cycles: Cycles) -> float:
        """The largest violation of consistency, or of one of these inequalities."""
        residuals = np.abs(self.consistency.matrix @ beliefs - self.consistency.right_side)
        return float(np.append(residuals, -self._slacks(cycles, beliefs)).max(initial=0))

    def tight(self, cycles: Cycles, beliefs: Floats, within: float) -> Cycles:
        return cycles[self._slacks(cycles, beliefs) <= within] if self.projection else Cycles.joined()

    def fits(self, counts: Ints, total: int) -> bool:
        consistent = np.array_equal(self.consistency.matrix @ counts, total * self.consistency.right_side)
        allowed = not (counts < 0).any() and not counts[~self.possible].any()
        return consistent and allowed and not len(self._violated(counts, total))

    def transported(self, beliefs: Floats) -> Counts | None:
        """A quick way on the local polytope, which may fail on a zero or an inequality."""
        if not self.is_local:
            return None
        counts = _transported(self.consistency, beliefs, tuning.ROUNDING_TOTAL)
        return (counts, tuning.ROUNDING_TOTAL) if self.fits(counts, tuning.ROUNDING_TOTAL) else None

    def centre(self) -> Floats:
        """Consistent beliefs that are positive wherever any can be: those whose tables have most entropy."""
        layout, consistency = self.consistency.layout, self.consistency
        if self.possible.all():
            return 1 / layout.sizes[layout.entry_factors]
        graph = FactorGraph(layout, np.where(self.possible, 0.0, -np.inf))
        regions = on_tables(graph, consistency.parents, consistency.children)
        found = gbp(graph, Settings(budget=self.budget.fraction(1 / 4)), regions=regions).region_beliefs
        return np.zeros(layout.entry_count) if found is None else found

    def on_face(self, beliefs: Floats, noise: float, tight: Cycles) -> Counts | None:
        """Counts that are 0 where the beliefs are noise, and that meet the tight inequalities with equality.

        An entry that turns negative, or an inequality that turns violated, is then held at its limit too.
        """
        support = beliefs > max(noise, tuning.ROUNDING_LEAST_BELIEF)
        for _ in range(tuning.ROUNDING_REPAIRS):
            matrix, right_side = self.consistency.matrix, self.consistency.right_side
            if self.projection and len(tight):
                rows, least = self.projection.rows(tight)
                rows.resize(len(least), len(beliefs))
                matrix, right_side = sparse.vstack([matrix, rows], format="csr"), np.append(right_side, least)
            found = whole_solution(
                matrix.astype(np.int64), right_side.astype(np.int64), beliefs * support, self.budget
            )
            if found is None:
                return None
            counts, total = found
            if (counts < 0).any():
                support &= counts >= 0
            elif len(violated := self._violated(counts, total)):
                if violated.slacks(self._cut(counts / total)).min() < -tuning.ROUNDING_REPAIRABLE:
                    return None
                tight = Cycles.joined(tight, violated)
            else:
                return found
        return None

    def _cut(self, beliefs: Floats) -> Floats:
        assert self.projection
        return self.projection.cut_probabilities(beliefs)

    def _slacks(self, cycles: Cycles, beliefs: Floats) -> Floats:
        return cycles.slacks(self._cut(beliefs)) if self.projection and len(cycles) else np.zeros(0)

    def _violated(self, counts: Ints, total: int) -> Cycles:
        if not self.projection:
            return Cycles.joined()
        cut = self._cut(counts.astype(float)) / total
        tolerance = max(0.5 / total, tuning.ROUNDING_SEPARATION)
        found = violated_cycles(self.projection.network, cut, tolerance, budget=self.budget)
        self.budget.require()
        return found


def _transported(consistency: Consistency, beliefs: Floats, total: int) -> Ints:
    """Round the variables' tables, scale each coupling down to fit under them, and fill in what is missing.

    That moves about as much belief as was inconsistent (Altschuler, Weed and Rigollet 2017).
    """
    layout, parents = consistency.layout, consistency.parents
    starts, states = layout.state_offsets[:-1], layout.state_count
    table_sums = (consistency.totals @ beliefs).clip(tuning.ROUNDING_LEAST_BELIEF)
    scaled = total * beliefs / table_sums[layout.entry_factors]
    own = scaled[:states].astype(np.int64)
    own[starts + layout.best_states(own)] += total - np.add.reduceat(own, starts)
    above, below, places = layout.arc_entries(parents, consistency.children)
    shares = np.full(len(scaled), 1 - tuning.ROUNDING_LEAST_BELIEF)
    room = own[below] / np.bincount(places, scaled[above]).clip(1)
    np.minimum.at(shares, above, shares[above] * room[places])
    counts = np.append(own, (scaled * shares)[states:].astype(np.int64))

    # The north-west corner rule: each variable steps to its next state once a state's shortfall is met.
    shortfalls = -np.rint(consistency.agreement @ counts).astype(np.int64)
    sizes = layout.sizes[consistency.children]
    owners, strides = np.repeat(parents, sizes), np.repeat(layout.strides[layout.variable_count :], sizes)
    ends = _running_sums(shortfalls, sizes)
    order = np.lexsort((ends, owners))
    steps = np.bincount(owners)[layout.variable_count :]
    ends, strides = ends[order], strides[order]
    entries = layout.table_offsets[owners] + _running_sums(strides, steps) - strides
    masses = np.where(ranges(0, steps) == 0, ends, np.diff(ends, prepend=0))
    np.add.at(counts, entries[masses > 0], masses[masses > 0])
    return counts


def _running_sums(values: Ints, lengths: Ints) -> Ints:
    """The cumulative sums within each run."""
    sums = offsets_of(values)
    return sums[1:] - np.repeat(sums[offsets_of(lengths)[:-1]], lengths)


def whole_solution(
    matrix: sparse.csr_array, right_side: Ints, beliefs: Floats, budget: Budget
) -> Counts | None:
    """Whole counts near total · beliefs, and 0 where those are, with matrix @ counts = total · right_side."""
    movable = np.flatnonzero(beliefs > 0)
    leading = _leading_columns(matrix, beliefs)
    for columns in (leading, movable) if 2 * len(leading) < len(movable) else (movable,):
        total = tuning.ROUNDING_TOTAL
        while True:
            counts = np.rint(beliefs * total).astype(np.int64)
            residuals = total * right_side - matrix @ counts
            changes = _corrections(matrix[:, columns], residuals, beliefs[columns], budget)
            if changes is None:
                break
            denominator = math.lcm(*(change.denominator for change in changes.values()))
            if denominator * total <= MAX_TOTAL:
                counts *= denominator
                for column, change in changes.items():
                    counts[columns[column]] += max(-MAX_TOTAL, min(int(change * denominator), MAX_TOTAL))
                return counts, denominator * total
            if (total := MAX_TOTAL // denominator) < tuning.ROUNDING_LEAST_TOTAL:
                return None
    return None


def _leading_columns(matrix: sparse.csr_array, beliefs: Floats) -> Ints:
    """The columns with one of the largest beliefs in some row. They mostly suffice for the corrections."""
    lengths = np.diff(matrix.indptr).astype(np.int64)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    ties = np.random.default_rng(0).random(len(rows))
    order = np.lexsort((ties, -beliefs[matrix.indices], rows))
    columns = np.unique(matrix.indices[order[ranges(0, lengths) < tuning.ROUNDING_COLUMNS_PER_ROW]])
    return columns[beliefs[columns] > 0]


def _corrections(matrix: sparse.csr_array, residuals: Ints, beliefs: Floats, budget: Budget) -> Row | None:
    """An exact solution of matrix @ changes = residuals, if any, by sparse Gaussian elimination."""
    columns, values, ends = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    rows: list[Row] = [dict(zip(columns[a:b], values[a:b], strict=True)) for a, b in pairwise(ends)]
    holders: dict[int, set[int]] = defaultdict(set)
    for number, (row, residual) in enumerate(zip(rows, residuals.tolist(), strict=True)):
        for column in row:
            holders[column].add(number)
        row[RIGHT] = residual
    sizes, pivots = beliefs.tolist(), []
    queue = [(len(row), number) for number, row in enumerate(rows)]
    heapq.heapify(queue)
    while queue:
        length, number = heapq.heappop(queue)
        row = rows[number]
        if len(row) > length:  # it has filled in since, and shorter rows go first
            heapq.heappush(queue, (len(row), number))
            continue
        budget.require()
        right = row.pop(RIGHT)
        for column in row:
            holders[column].remove(number)
        if not row:
            if right:
                return None
            continue
        # A large belief can absorb a correction, a unit keeps it whole, and a short column makes little fill.
        least = tuning.ROUNDING_PIVOT_SHARE * max(sizes[column] for column in row)
        pivot = min(row, key=lambda c: (sizes[c] < least, abs(row[c]) != 1, len(holders[c]), -sizes[c]))
        lead = row.pop(pivot)
        inverse = lead if abs(lead) == 1 else 1 / Fraction(lead)
        row = {column: value * inverse for column, value in row.items()}
        pivots.append((pivot, row, right * inverse))
        for other in holders.pop(pivot):
            target = rows[other]
            factor = target.pop(pivot)
            target[RIGHT] -= factor * right * inverse
            for column, value in row.items():
                if remainder := target.get(column, 0) - factor * value:
                    target[column] = remainder
                    holders[column].add(other)
                else:
                    del target[column]
                    holders[column].remove(other)
    changes: Row = {}
    for pivot, row, right in reversed(pivots):
        changes[pivot] = right - sum(value * changes.get(column, 0) for column, value in row.items())
    return changes
