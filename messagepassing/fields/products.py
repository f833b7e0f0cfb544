"""A row of weights times a shared table, in time that goes with the labels for a Potts or truncated one."""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Floats, Ints
from messagepassing.fields.exponentials import exp
from messagepassing.fields.lanes import (
    DOUBLE_LANES,
    load,
    load_first,
    minus,
    plus,
    spread_double,
    store,
    times,
)
from messagepassing.fields.wiring import Wiring, bands_of
from messagepassing.kernels import subroutine

LONG_REACH = 16  # labels on each side of the diagonal, from which the recursion is quicker than the band
CONE_ERROR = 4 * np.finfo(np.float64).eps  # relative; what rounding leaves in a truncated-linear table


class TableShapes(NamedTuple):
    tops: Floats  # each table's greatest entry, or 0 if it has no finite one
    bands: Ints  # (kinds, lanes, 2): the rows that are above the floor somewhere in these lanes
    slopes: Floats  # c for a table max(top − c·|a − b|, floor) with a long reach
    reaches: Ints  # the greatest |a − b| above the floor in such a table, and 0 for the others


def shapes_of(wiring: Wiring) -> TableShapes:
    tables, labels = wiring.tables, np.arange(wiring.tables.shape[1])
    tops = np.nan_to_num(tables.max(axis=(1, 2)), neginf=0)
    raised = tables > wiring.floors[:, None, None]
    slopes, reaches = np.zeros(len(tables)), np.zeros(len(tables), np.int64)
    for kind in np.flatnonzero((raised[:, 0].sum(axis=1) > LONG_REACH) & (wiring.floors > -np.inf)):
        table, reach = tables[kind], raised[kind, 0].sum() - 1
        slope = (tops[kind] - table[0, reach]) / reach
        cone = np.maximum(tops[kind] - slope * abs(labels[:, None] - labels), wiring.floors[kind])
        if abs(table - cone).max() <= CONE_ERROR * abs(table).max():
            slopes[kind], reaches[kind] = slope, reach
    return TableShapes(tops, bands_of(raised, DOUBLE_LANES), slopes, reaches)


@subroutine
def write_weights(wiring: Wiring, shapes: TableShapes, kind: int, power: float, weights: Floats) -> float:
    """Write what `multiply` needs of exp(power · (table − top)), and return its floor.

    That is the excess over the floor within the bands, or the ratio between neighbours in a cone.
    """
    top = shapes.tops[kind]
    floor = np.exp(power * (wiring.floors[kind] - top))
    if shapes.reaches[kind]:
        weights[0, 0] = np.exp(-power * shapes.slopes[kind])
        weights[0, 1] = np.exp(-power * shapes.slopes[kind] * (shapes.reaches[kind] + 1))
        return floor
    count, width = weights.shape
    for block in range(width // DOUBLE_LANES):
        lane = block * DOUBLE_LANES
        for row in range(shapes.bands[kind, block, 0], shapes.bands[kind, block, 1]):
            entries = load_first(wiring.tables, (kind * count + row) * count + lane, count - lane, -np.inf)
            values = exp(times(spread_double(power), minus(entries, spread_double(top))))
            store(weights, row * width + lane, minus(values, spread_double(floor)))
    return floor


@subroutine
def multiply(
    shapes: TableShapes, kind: int, weights: Floats, floor: float, cavity: Floats, total: float, sums: Floats
) -> None:
    """sums(b) = Σ_a cavity(a) · exp(power · (table(a, b) − top)), where the cavity adds up to `total`."""
    count, width = weights.shape
    if shapes.reaches[kind]:
        _along_cone(weights[0, 0], weights[0, 1], shapes.reaches[kind], floor, cavity[:count], sums)
        return
    for block in range(width // DOUBLE_LANES):
        lane, values = block * DOUBLE_LANES, spread_double(floor * total)
        for row in range(shapes.bands[kind, block, 0], shapes.bands[kind, block, 1]):
            weight = spread_double(cavity[np.uint64(row)])
            values = plus(values, times(weight, load(weights, row * width + lane)))
        store(sums, lane, values)


@subroutine
def _along_cone(ratio: float, beyond: float, reach: int, floor: float, cavity: Floats, sums: Floats) -> None:
    """Σ_a cavity(a) · max(ratio^|a − b|, floor), by a recursion from each side. beyond = ratio^(reach + 1).

    Past the reach, the floor replaces the powers. They are the smaller, so the subtraction loses no digits.
    """
    count = len(cavity)
    for label in range(count):
        sums[label] = cavity[label]
    for first, step in ((0, 1), (count - 1, -1)):
        powers = far_powers = far_total = 0.0
        for distance in range(count):
            label = first + step * distance
            if distance > reach:
                far = cavity[np.uint64(label - step * (reach + 1))]
                far_powers, far_total = ratio * far_powers + far, far_total + far
            sums[np.uint64(label)] += powers + (floor * far_total - beyond * far_powers)
            powers = ratio * (powers + cavity[np.uint64(label)])
