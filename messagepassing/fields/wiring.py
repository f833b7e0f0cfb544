"""A field as kernels see it: each variable's ends of edges side by side, and an order for threads."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Indices, Ints, offsets_of
from messagepassing.budget import Budget
from messagepassing.fields.field import PairwiseField
from messagepassing.threads import on_threads

STRIP_VARIABLES = 2**14  # a sweep over fewer ends before a thread has started
MOST_STRIPS = 8
SEAM_SHARE = 0.1  # of the variables; a graph with more between its strips is swept in one
PIECE_STEPS = 2**23  # of one call, in ends times labels


class Ends(NamedTuple):
    """Variable v has the ends `offsets[v] : offsets[v + 1]`. Each holds the message to v."""

    offsets: Ints
    neighbours: Indices
    partners: Indices  # the other end of the same edge
    of_edges: Ints  # (2, edges): each edge's end at its first variable, and at its second


def ends_of(count: int, edges: Ints) -> Ends:
    variables = edges.T.ravel()
    order = np.argsort(variables, kind="stable")
    places = np.empty(len(order), np.int64)
    places[order] = np.arange(len(order))
    of_edges = places.reshape(2, -1)
    neighbours, partners = (both[::-1].astype(np.uint32).ravel()[order] for both in (edges.T, of_edges))
    return Ends(offsets_of(np.bincount(variables, minlength=count)), neighbours, partners, of_edges)


class Wiring(NamedTuple):
    """What each end sees: scales[end] · tables[kinds[end], the neighbour's label, its own label].

    Table k equals floors[k], except at the places `raised_offsets[k] : raised_offsets[k + 1]`. Those are a
    band in a Potts or truncated table, so a message takes time in proportion to the labels.
    """

    ends: Ends
    earlier: Bools  # whether the neighbour comes earlier in a forward pass
    kinds: Indices
    scales: Floats
    tables: Floats
    floors: Floats
    raised_offsets: Ints
    raised_rows: Indices
    raised_columns: Indices
    raised_values: Floats  # ascending in each table


class Strips:
    """The order of a forward pass: strips of variables with no edge between two, and then the seams.

    It depends on the field alone, so the number of threads changes no result.
    """

    def __init__(self, field: PairwiseField) -> None:
        count = field.variable_count
        strips = min(2 ** (count // STRIP_VARIABLES).bit_length(), MOST_STRIPS)
        strip_of = np.arange(count) * strips // count
        first, second = field.edges.T
        seams = second[strip_of[first] != strip_of[second]]
        strip_of[seams] = strips
        if np.count_nonzero(strip_of == strips) > SEAM_SHARE * count:
            strip_of[:] = 0
        self.first_is_earlier = strip_of[first] <= strip_of[second]
        size = 1 + PIECE_STEPS * count // (field.label_count * (count + 2 * len(first)))
        members = (np.flatnonzero(strip_of == strip) for strip in range(strips + 1))
        pieces = [np.split(part, range(size, len(part), size)) for part in members]
        self._strips, self._seams = pieces[:-1], pieces[-1]

    def run(self, visit: Callable[[Ints, bool], float], forward: bool, budget: Budget) -> list[float]:
        """What `visit(variables, forward)` gives for each piece of a pass. It may raise OverBudget."""

        def along(pieces: list[Ints], budget: Budget) -> list[float]:
            results = []
            for piece in pieces if forward else reversed(pieces):
                budget.require()
                results.append(visit(piece, forward))
            return results

        before = [] if forward else along(self._seams, budget)
        threads = min(budget.threads, len(self._strips))
        within = on_threads(along, self._strips, budget.within(threads=threads))
        after = along(self._seams, budget) if forward else []
        return [result for results in (before, *within, after) for result in results]


def wiring_of(field: PairwiseField, strips: Strips) -> Wiring:
    ends = ends_of(field.variable_count, field.edges)

    def at_ends(firsts: np.ndarray, seconds: np.ndarray, dtype: type) -> np.ndarray:
        values: np.ndarray = np.empty(2 * len(field.edges), dtype)
        values[ends.of_edges[0]], values[ends.of_edges[1]] = firsts, seconds
        return values

    turned = field.tables.transpose(0, 2, 1)
    lopsided = (turned != field.tables).any(axis=(1, 2))
    tables = np.ascontiguousarray(np.concatenate([field.tables, turned[lopsided]]))
    turned_kinds = np.where(lopsided, len(turned) + np.cumsum(lopsided) - 1, np.arange(len(turned)))
    floors = tables.min(axis=(1, 2))
    kinds, rows, columns = np.nonzero(tables > floors[:, None, None])
    values = tables[kinds, rows, columns]
    order = np.lexsort((values, kinds))
    return Wiring(
        ends,
        at_ends(~strips.first_is_earlier, strips.first_is_earlier, np.bool_),
        at_ends(turned_kinds[field.kinds], field.kinds, np.uint32),
        at_ends(field.scales, field.scales, np.float64),
        tables,
        floors,
        offsets_of(np.bincount(kinds, minlength=len(tables))),
        rows[order].astype(np.uint32),
        columns[order].astype(np.uint32),
        values[order],
    )


def bands_of(raised: Bools, lanes: int) -> Ints:
    """For each table and each run of so many columns, the range of the rows that are raised in it."""
    rows = np.logical_or.reduceat(raised, np.arange(0, raised.shape[2], lanes), axis=2)
    stops = np.where(rows.any(axis=1), raised.shape[1] - rows[:, ::-1].argmax(axis=1), 0)
    return np.stack([rows.argmax(axis=1), stops], axis=2)
