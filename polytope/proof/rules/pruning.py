"""Rules that drop what cannot matter to a sum: impossible states, and couplings that are nearly constant."""

import numpy as np

from messagepassing.arrays import Bools, Ints
from polytope.proof.derivation import Interval, Problem, require, require_indices, rule
from polytope.proof.rounding import Balls, sum_down, sum_up
from polytope.proof.rules.shifts import arc_entries, without

BITS = np.uint64(1) << np.arange(64, dtype=np.uint64)


@rule
def probe(problem: Problem, states: Ints) -> Problem:
    """Assume each of the flat states in turn and spread zeros; zero it if some variable has no state left.

    Each bit of a word follows one assumption, and is set for whatever that has not ruled out.
    """
    layout, starts = problem.layout, problem.layout.state_offsets[:-1]
    require_indices(states, layout.state_count, "a state")
    above, below, places = arc_entries(problem, *problem.graph.arcs)
    possible, beneath = problem.graph.theta > -np.inf, below[places]
    for first in range(0, len(states), len(BITS)):
        assumed = states[first : first + len(BITS)]
        bits, alive = BITS[: len(assumed)], np.where(possible, ~np.uint64(0), np.uint64(0))
        for bit, state, variable in zip(bits, assumed, layout.state_variables[assumed], strict=True):
            own = np.arange(starts[variable], starts[variable] + layout.cardinalities[variable])
            alive[own[own != state]] &= ~bit
        surviving, settled = ~np.uint64(0), False
        while not settled:
            problem.budget.require()
            before = alive[: layout.state_count] & surviving
            supported = np.zeros(len(below), np.uint64)
            np.bitwise_and.at(alive, above, alive[beneath])
            np.bitwise_or.at(supported, places, alive[above])
            np.bitwise_and.at(alive, below, supported)
            surviving = np.bitwise_and.reduce(np.bitwise_or.reduceat(alive[: layout.state_count], starts))
            settled = np.array_equal(before, alive[: layout.state_count] & surviving)
        possible[assumed[(bits & surviving) == 0]] = False
    return problem.child(without(problem, np.flatnonzero(~possible)), Interval.unchanged)


@rule
def flatten(problem: Problem, chosen: Bools) -> Problem:
    """Drop the chosen couplings. Each adds to V at least its least entry, and at most its greatest."""
    layout, starts = problem.layout, problem.layout.table_offsets[:-1]
    require(len(chosen) == layout.factor_count, "each factor needs a flag")
    require(not chosen[: layout.variable_count].any(), "a variable's own table is chosen")
    least = sum_down(np.minimum.reduceat(problem.entries.lows(), starts)[chosen])
    most = sum_up(np.maximum.reduceat(problem.entries.highs(), starts)[chosen])
    others = np.flatnonzero(~chosen)
    return problem.child(
        Balls.joined(problem.entries.at(layout.entries_of(others)), problem.constant),
        lambda interval: Interval(sum_down([interval.lower, least]), sum_up([interval.upper, most])),
        layout.only(others),
    )
