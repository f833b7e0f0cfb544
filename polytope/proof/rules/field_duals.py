"""Upper bounds on a problem with shared tables, from a message for each edge, block by block."""

import math
from dataclasses import replace

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, offsets_of
from messagepassing.errors import InputError
from messagepassing.fields.field import PairwiseField
from messagepassing.layout import Layout
from messagepassing.restriction import restrict
from polytope.proof.derivation import Bound, Interval, Origin, Problem, Rejected, require, rule
from polytope.proof.fields import FieldProblem, as_field_problem
from polytope.proof.rounding import EPSILON, Balls, are_whole, magnitudes, reduce_runs, sum_up
from polytope.proof.rules.reductions import restricted_tables
from polytope.proof.rules.shifts import BYTES_PER_TERM

BLOCK_NUMBERS = 2**15  # in each working array, so that a block stays in the cache


@rule
def write_out(problem: Problem) -> Problem:
    """The same problem with a table for each factor, to which every other rule applies."""
    try:
        flat = as_field_problem(problem).written_out(problem.budget)
    except InputError as error:
        raise Rejected(str(error)) from error
    return replace(flat, origin=Origin(problem.origin, Interval.unchanged, poll=problem.origin.poll))


@rule
def field_dual(problem: Problem, messages: Floats | None = None) -> Bound:
    """Each edge gives its message to its first variable, and to its second all that the rest can be worth.

    No edge is then worth more than 0, so V ≤ constant + Σ_v max θ'_v. In a sum, a variable shares its entropy
    among the edges of which it is first, and one that has none takes ln Σ exp in place of the maximum.
    Without messages, each edge is bounded by its greatest entry.
    """
    posed = as_field_problem(problem)
    field, summed = posed.high, not posed.maximised.any()
    if messages is None:
        tops = _row_values(field.unary, np.full(field.variable_count, summed))
        edges = field.scales * field.tables.max(axis=(1, 2))[field.kinds]
        return problem.bound(-math.inf, sum_up(np.concatenate([[field.constant], tops, edges])))
    sums = _Reparameterised(posed, _validated_rows(field, messages), np.ones(len(field.edges), bool))
    tops = sums.highs(sums.tables.max(axis=1, keepdims=True), slice(None)).ravel()
    if summed:
        last = np.flatnonzero(np.bincount(field.edges[:, 0], minlength=field.variable_count) == 0)
        tops[last] = _row_values(sums.highs(sums.tables[last], last), np.ones(len(last), bool))
    return problem.bound(-math.inf, sum_up(np.append(tops, field.constant)))


@rule
def field_focus(problem: Problem, messages: Floats, kept: Bools) -> Problem:
    """The kept variables and their edges, with all else bounded as in `field_dual`. V can only rise."""
    posed = as_field_problem(problem)
    field, labels, variables = posed.high, posed.high.label_count, np.flatnonzero(kept)
    require(posed.maximised.all(), "a variable is summed")
    require(
        len(kept) == field.variable_count and kept.any(), "each variable needs a flag, and one must be kept"
    )
    rows, inside = _validated_rows(field, messages), kept[field.edges[:, 0]] & kept[field.edges[:, 1]]
    problem.budget.require(BYTES_PER_TERM * labels * (len(variables) + labels * int(inside.sum())))

    sums = _Reparameterised(posed, rows, ~inside)
    tops = sums.highs(sums.tables.max(axis=1, keepdims=True), slice(None))[~kept]
    own = sums.highs(sums.tables[variables], variables)
    constant = sum_up(np.append(tops, field.constant))
    entries = np.concatenate([own.ravel(), field.edge_tables(np.flatnonzero(inside)).ravel(), [constant]])

    pairs = (np.cumsum(kept) - 1)[field.edges[inside]]
    arities = np.repeat([1, 2], [len(variables), len(pairs)])
    scopes = np.append(np.arange(len(variables)), pairs)
    possible = own > -np.inf
    possible[~possible.any(axis=1), 0] = True
    restriction = restrict(
        Layout(np.full(len(variables), labels), offsets_of(arities), scopes), possible.ravel()
    )

    def decode(assignment: Ints) -> Ints:
        full = np.full(len(kept), -1)
        full[variables] = restriction.assignment(assignment)
        return posed.assignment_of(full)

    tables = restricted_tables(Balls.exact(entries), restriction)
    return problem.child(tables, Interval.upper_only, restriction.new, np.ones(len(variables), bool), decode)


def has_whole_scores(posed: FieldProblem) -> bool:
    field = posed.high
    arrays = field.unary.ravel(), field.tables.ravel(), field.scales, np.array([field.constant])
    return bool(posed.maximised.all()) and posed.low is field and all(map(are_whole, arrays))


@rule
def field_round_down(problem: Problem, bound: Bound) -> Bound:
    """If every entry is a whole number or −inf, so is the maximum."""
    require(has_whole_scores(as_field_problem(problem)), "not every score is a whole number")
    return problem.bound(-math.inf, np.floor(bound.about(problem.origin).upper))


def _validated_rows(field: PairwiseField, messages: Floats) -> Floats:
    require(len(messages) == len(field.edges) * field.label_count, "each edge needs a number for each label")
    return messages.reshape(-1, field.label_count)


def _row_values(rows: Floats, summed: Bools) -> Floats:
    return reduce_runs(rows.ravel(), np.arange(len(rows) + 1) * rows.shape[1], summed, +1)


class _Reparameterised:
    """`tables` holds θ'_v = θ_v + what the chosen edges give v, as computed."""

    def __init__(self, posed: FieldProblem, rows: Floats, chosen: Bools) -> None:
        field, labels, summed = posed.high, posed.high.label_count, not posed.maximised.any()
        posed.budget.require(BYTES_PER_TERM * labels**2)
        self.tables = field.unary.copy()
        sizes = np.zeros(len(field.edges))  # of the largest finite number that each edge gives, or more
        firsts = np.bincount(field.edges[:, 0])
        whole = summed or len(field.tables) > labels  # whether a block holds a table for each of its edges
        for block in field.blocks(BLOCK_NUMBERS // (labels**2 if whole else labels)):
            posed.budget.require()
            edges = block if chosen[block].all() else block.start + np.flatnonzero(chosen[block])
            given, (first, second) = rows[edges], field.edges[edges].T
            if summed:
                received = _soft_marginals(field.edge_tables(edges), given, firsts[first])
            else:
                received = _max_marginals(field, edges, given, whole)
            add_rows(self.tables, first, given)
            add_rows(self.tables, second, received)
            sizes[edges] = max(np.abs(given).max(initial=0), magnitudes(received).max(initial=0))
        ends = field.edges[chosen].ravel()
        self._counts = np.bincount(ends, minlength=field.variable_count)[:, None]
        self._sizes = np.bincount(ends, sizes[chosen].repeat(2), field.variable_count)[:, None]

    def highs(self, values: Floats, variables: Ints | slice) -> Floats:
        """Entries of these variables' tables, raised past their error. That keeps their order in a table.

        A sum s of an own entry and k messages, whose sizes add up to M, has terms of total size
        |s| + 2M at most, to first order. Its k additions and the last rounding of each message together err
        by (k + 1)·EPSILON/2 of that.
        """
        radii = 2 * EPSILON * self._counts[variables] * (magnitudes(values) + 2 * self._sizes[variables])
        return Balls(values, np.where(values > -np.inf, radii, 0)).highs()


def add_rows(tables: Floats, variables: Ints, rows: Floats) -> None:
    """Add each row to its variable's, in contiguous tables. A variable may come more than once."""
    if np.all(variables[1:] > variables[:-1]):
        tables[variables] += rows
    else:
        places = variables[:, None] * tables.shape[1] + np.arange(tables.shape[1])
        np.add.at(tables.reshape(-1), places.ravel(), rows.ravel())


def _max_marginals(field: PairwiseField, edges: Ints | slice, given: Floats, whole: bool) -> Floats:
    """max over a of θ_e(a, b) − given(a), for each edge. Only the subtraction rounds."""
    if whole:
        return (field.edge_tables(edges) - given[:, :, None]).max(axis=1)
    kinds, received = field.kinds[edges], np.empty(given.shape)
    for kind in np.flatnonzero(np.bincount(kinds)):
        rows = slice(None) if np.all(kinds == kind) else kinds == kind
        received[rows] = _by_diagonals(field.tables[kind], field.scales[edges][rows], given[rows].T.copy()).T
    return received


def _by_diagonals(table: Floats, scales: Floats, given: Floats) -> Floats:
    """The same for one table, with a column for each edge. Diagonals at its minimum add nothing."""
    labels, floor = len(table), table.min()
    if np.all(scales == scales[0]):
        scales = scales[:1]
    received = np.tile(scales * floor - given.min(axis=0), (labels, 1))
    rows, columns = np.nonzero(table > floor)
    for offset in set((columns - rows).tolist()):
        entries = np.diagonal(table, offset)[:, None] * scales
        sources, targets = given[max(-offset, 0) :], received[max(offset, 0) :][: len(entries)]
        np.maximum(targets, entries - sources[: len(entries)], out=targets)
    return received


def _soft_marginals(tables: Floats, given: Floats, counts: Ints) -> Floats:
    """(1/d)·ln Σ_a exp(d·(θ_e(a, b) − given(a))) with d from `counts`, rounded up before dividing."""
    exponents = (tables.transpose(0, 2, 1) - given[:, None, :]) * counts[:, None, None]
    exponents += 4 * EPSILON * magnitudes(exponents)
    rows = exponents.reshape(-1, given.shape[1])
    return _row_values(rows, np.ones(len(rows), bool)).reshape(given.shape) / counts[:, None]
