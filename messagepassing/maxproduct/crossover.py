"""Partition crossover (Tinós, Whitley and Chicano 2015): the best parts of two assignments."""

import numpy as np

from messagepassing import FactorGraph
from messagepassing.arrays import Ints
from messagepassing.kernels import find_root, kernel


def partition_crossover(graph: FactorGraph, first: Ints, second: Ints) -> Ints:
    """The best assignment that takes each connected region of disagreement whole from one of the two.

    No factor meets two regions, so each is chosen alone, and the result is as good as either assignment.
    `second` wins a tie.
    """
    layout = graph.layout
    slots = np.flatnonzero((first != second)[layout.scope_variables])
    factors, variables = layout.slot_factors[slots], layout.scope_variables[slots]
    regions = np.arange(layout.variable_count)
    _join_within_factors(factors, variables, regions)
    opens_factor = np.diff(factors, prepend=-1) != 0
    touched, their_regions = factors[opens_factor], regions[variables[opens_factor]]
    first_scores, second_scores = (
        np.bincount(their_regions, graph.theta[layout.selected_entries(parent)[touched]], len(regions))
        for parent in (first, second)
    )
    return np.where((first_scores > second_scores)[regions], first, second)


@kernel
def _join_within_factors(factors: Ints, variables: Ints, regions: Ints) -> None:
    """Give one label to the variables that the slots connect. The slots of a factor are consecutive."""
    for slot in range(1, len(factors)):
        if factors[slot] == factors[slot - 1]:
            regions[find_root(regions, variables[slot])] = find_root(regions, variables[slot - 1])
    for variable in variables:
        regions[variable] = find_root(regions, variable)
