"""The cliques of an elimination order, as a bucket tree and as a junction tree."""

from typing import NamedTuple

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Ints, frozen, offsets_of
from messagepassing.elimination.bucket_walk import Buckets, walk_buckets
from messagepassing.elimination.orders import Order


class BucketTree(NamedTuple):
    order: Order
    buckets: Buckets  # one for each step


class JunctionTree(NamedTuple):
    """Maximal cliques with ascending scopes. Each shares its separator with its parent; a root's is empty."""

    cliques: Layout
    separators: Layout
    parents: Ints  # −1 for a root


def bucket_tree(layout: Layout, order: Order) -> BucketTree:
    """It depends on the scopes alone, so one tree serves any tables on this layout."""
    single = layout.cardinalities[order.variables] == 1
    return BucketTree(order, walk_buckets(layout, order.variables, Budget(), absent=single))


def junction_tree(layout: Layout, order: Order) -> JunctionTree:
    """The bucket tree, with each clique that lies inside a child's merged into that child."""
    count, parents = layout.variable_count, order.parents
    buckets = bucket_tree(layout, order).buckets
    messages = buckets.layout.only(buckets.messages)
    widths = messages.arities
    covering = np.flatnonzero((parents >= 0) & (widths == widths[parents] + 1))
    homes = np.arange(count)
    homes[parents[covering]] = covering
    while (homes[homes] != homes).any():
        homes = homes[homes]
    maximal, numbers = np.unique(homes, return_inverse=True)
    tops = np.zeros(len(maximal), np.int64)
    np.maximum.at(tops, numbers, np.arange(count))

    def scopes(steps: Ints, own: Ints) -> Layout:
        owners = np.append(np.repeat(np.arange(len(steps)), widths[steps]), np.arange(len(own)))
        variables = np.append(messages.only(steps).scope_variables, own)
        offsets = offsets_of(np.bincount(owners, minlength=len(steps)))
        return Layout(layout.cardinalities, offsets, variables[np.lexsort((variables, owners))])

    above = np.where(parents[tops] < 0, -1, numbers[parents[tops]])
    return JunctionTree(scopes(maximal, order.variables[maximal]), scopes(tops, tops[:0]), frozen(above))
