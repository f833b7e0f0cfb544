"""Whether a component of the search is cheaper to eliminate than to search."""

import math
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Bools, Ints, offsets_of
from messagepassing.cubes import MOST_LEAF_BOOLEANS, Cubes
from messagepassing.elimination.min_fill import min_fill
from messagepassing.elimination.orders import measure_order


class LeafCosts(NamedTuple):
    """What elimination costs and where it is allowed. The unit of effort is a step or child of the graph."""

    plan: float  # for each leaf
    table: float  # for each Boolean and each cube
    entry: float  # for each entry of a bucket
    refusal: int  # of search before the next plan, for each that fails, where half of them do
    most_entries: float
    maximised: Bools  # the Booleans that no leaf may have


class PlannedLeaf(NamedTuple):
    order: Ints  # of its Booleans
    effort: int


def planned_leaf(
    cubes: Cubes, booleans: Ints, tracked: Ints, costs: LeafCosts, searching: float, budget: Budget
) -> PlannedLeaf | None:
    """A min-fill order of the component, if that takes no more effort than `searching`."""
    count = len(booleans)
    if count > MOST_LEAF_BOOLEANS or costs.maximised[booleans].any():
        return None
    component = cubes.component(booleans, tracked)
    overhead = costs.plan + costs.table * (count + len(component.lengths))
    most_entries = min(costs.most_entries, (searching - overhead) / costs.entry)
    if most_entries < 2 * count or not component.fits_doubles:
        return None

    layout = Layout(np.full(count, 2), offsets_of(component.lengths), component.literals >> 1)
    pairs, rng = layout.neighbour_pairs(), np.random.default_rng(0)
    order = min_fill(np.ones(count), pairs, np.zeros(count, bool), math.log2(most_entries), 0.0, rng, budget)
    if len(order) < count or (entries := measure_order(layout, order).total) > most_entries:
        return None
    return PlannedLeaf(booleans[order], math.ceil(overhead + costs.entry * entries))
