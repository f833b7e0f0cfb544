"""What the MAP kernels need to know of a layout, and the extremes of its tables."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.layout import Layout


class Structure(NamedTuple):
    """A `Layout` as one kernel argument."""

    state_offsets: Ints
    scope_offsets: Ints
    scope_variables: Ints
    strides: Ints
    table_offsets: Ints
    slot_factors: Ints
    incidence_offsets: Ints
    incident_slots: Ints


def structure_of(layout: Layout) -> Structure:
    return Structure(
        layout.state_offsets,
        layout.scope_offsets,
        layout.scope_variables,
        layout.strides,
        layout.table_offsets,
        layout.slot_factors,
        *layout.incidence,
    )


def maxima(layout: Layout, tables: Floats) -> Floats:
    """The largest entry of each table."""
    return np.maximum.reduceat(tables, layout.table_offsets[:-1])


def spreads(layout: Layout, tables: Floats) -> Floats:
    """The largest entry of each table less its smallest finite one, or 0 where none is finite."""
    minima = np.minimum.reduceat(np.where(tables > -np.inf, tables, np.inf), layout.table_offsets[:-1])
    return np.maximum(maxima(layout, tables) - minima, 0.0)


def margins(layout: Layout, unary: Floats) -> Floats:
    """By how much each variable's best state beats its second best."""
    ranked = np.append(unary[np.lexsort((-unary, layout.state_variables))], -np.inf)
    first = layout.state_offsets[:-1]
    contested = (layout.cardinalities > 1) & (ranked[first + 1] > -np.inf)
    return np.subtract(ranked[first], ranked[first + 1], out=np.full(len(first), np.inf), where=contested)


def slacks(layout: Layout, tables: Floats) -> Floats:
    """How far each entry lies below the largest of its table. A zero has infinite slack."""
    return np.repeat(np.nan_to_num(maxima(layout, tables), neginf=0.0), layout.sizes) - tables
