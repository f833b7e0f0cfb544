"""A maximum as a cost network of whole numbers, on which the arithmetic of a search is exact."""

import math
from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from polytope.proof.derivation import Problem, require
from polytope.proof.rounding import sum_up

MAX_EXPONENT = 400  # so that no entry overflows when it is scaled
MAX_COST = 2**53  # whole numbers up to this are doubles
BYTES_PER_COST = 34  # with the temporary arrays behind it


class WholeCosts(NamedTuple):
    """θ(x) ≤ top − unit · Σ_f costs[entry of x in f] for every x, and no cost is negative."""

    costs: Ints
    top: float
    unit: float

    def upper(self, least_cost: int) -> float:
        """A bound on θ(x) for every x that costs at least so much, which is at most MAX_COST."""
        return sum_up([self.top, -least_cost * self.unit])


def whole_costs(problem: Problem, exponent: int, cap: int) -> WholeCosts:
    """Round each entry up to a multiple of 2^exponent. Its cost is how far it lies below its table's top.

    A difference of whole doubles is exact if it is at most MAX_COST, and any other is lowered to the cap.
    """
    require(problem.maximised.all(), "a variable is summed")
    require(abs(exponent) <= MAX_EXPONENT, "the exponent is out of range")
    require(0 < cap <= MAX_COST, "the cap is out of range")
    layout, unit = problem.layout, math.ldexp(1.0, exponent)
    problem.budget.require(BYTES_PER_COST * layout.entry_count)
    multiples = _multiples_above(problem.entries.highs(), unit)
    tops = np.maximum.reduceat(multiples, layout.table_offsets[:-1])
    costs = np.repeat(np.where(tops > -np.inf, tops, 0), layout.sizes) - multiples
    top = sum_up(np.append(tops * unit, problem.constant.highs()))
    return WholeCosts(np.minimum(costs, cap).astype(np.int64), top, unit)


def _multiples_above(values: Floats, unit: float) -> Floats:
    multiples = np.ceil(values / unit)
    multiples += multiples * unit < values  # a positive quotient may have underflowed to 0
    return multiples


class PairTables(NamedTuple):
    """The costs of the variables and of the pairs, with as many places for each as the largest has states."""

    exists: Bools  # [variable, place]: whether that is a state
    own: np.ndarray  # [variable, state]
    ends: Ints  # [pair, 2]
    pairs: np.ndarray  # [pair, state of the first end, state of the second]


def pair_tables(problem: Problem, costs: Ints, dtype: type) -> PairTables:
    """Wider tables are left out, which can only lower a cost. A place that is no state has the cost 0."""
    layout = problem.layout
    width = int(layout.cardinalities.max(initial=1))
    is_pair = layout.arities == 2
    ends = layout.scope_variables[is_pair[layout.slot_factors]].reshape(-1, 2)
    problem.budget.require(16 * width * (layout.variable_count + width * len(ends)))
    exists = np.arange(width) < layout.cardinalities[:, None]
    own: np.ndarray = np.zeros(exists.shape, dtype)
    own[exists] = costs[: layout.state_count]
    pairs: np.ndarray = np.zeros((len(ends), width, width), dtype)
    pairs[exists[ends[:, 0], :, None] & exists[ends[:, 1], None, :]] = costs[np.repeat(is_pair, layout.sizes)]
    return PairTables(exists, own, ends, pairs)
