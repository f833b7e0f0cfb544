"""The cliques of an elimination order, as a bucket tree and as a junction tree."""

from dataclasses import dataclass

import numpy as np

from messagepassing.arrays import Ints, frozen, offsets_of
from messagepassing.elimination.orders import Order
from messagepassing.kernels import kernel
from messagepassing.layout import Layout


@dataclass(frozen=True, eq=False)
class BucketTree:
    """The tables are the layout's factors, followed by the message that each step sends.

    Step k combines the tables `heads[k]`, `links[heads[k]]`, … until −1. Its message lists its variables
    from the last eliminated to the first. `heads[-1]` starts the tables that have no variable to eliminate.
    """

    order: Order
    tables: Layout
    heads: Ints
    links: Ints


@dataclass(frozen=True, eq=False)
class JunctionTree:
    """Maximal cliques with ascending scopes. Each shares its separator with its parent; a root's is empty."""

    cliques: Layout
    separators: Layout
    parents: Ints  # −1 for a root


def bucket_tree(layout: Layout, order: Order) -> BucketTree:
    """It depends on the scopes alone, so one tree serves any tables on this layout."""
    count, factors = layout.variable_count, layout.factor_count
    steps = np.empty(count, np.int64)
    steps[order.variables] = np.arange(count)
    offsets = np.concatenate([layout.scope_offsets, np.empty(count, np.int64)])
    scopes = np.concatenate([layout.scope_variables, np.empty(int(order.log_sizes.sum()) + 1, np.int64)])
    heads, links = np.full(count + 1, -1), np.empty(factors + count, np.int64)
    _fill_buckets(layout.cardinalities, steps, offsets, scopes, heads, links, np.full(count, -1))
    tables = Layout(layout.cardinalities, offsets, scopes[: offsets[-1]])
    return BucketTree(order, tables, frozen(heads), frozen(links))


def junction_tree(layout: Layout, order: Order) -> JunctionTree:
    """The bucket tree, with each clique that lies inside a child's merged into that child."""
    count, tables, parents = layout.variable_count, bucket_tree(layout, order).tables, order.parents
    messages = layout.factor_count + np.arange(count)
    widths = tables.arities[messages]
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
        variables = np.append(tables.scope_variables[tables.slots_of(messages[steps])], own)
        offsets = offsets_of(np.bincount(owners, minlength=len(steps)))
        return Layout(layout.cardinalities, offsets, variables[np.lexsort((variables, owners))])

    above = np.where(parents[tops] < 0, -1, numbers[parents[tops]])
    return JunctionTree(scopes(maximal, order.variables[maximal]), scopes(tops, tops[:0]), frozen(above))


@kernel
def _fill_buckets(
    cardinalities: Ints, steps: Ints, offsets: Ints, scopes: Ints, heads: Ints, links: Ints, seen: Ints
) -> None:
    count = len(steps)
    for table in range(len(links)):
        step = table - (len(links) - count)
        if step >= 0:
            end, member = offsets[table], heads[step]
            while member >= 0:
                for slot in range(offsets[member], offsets[member + 1]):
                    variable = scopes[slot]
                    if seen[variable] != step and steps[variable] != step and cardinalities[variable] > 1:
                        seen[variable], place = step, end
                        while place > offsets[table] and steps[scopes[place - 1]] < steps[variable]:
                            scopes[place] = scopes[place - 1]
                            place -= 1
                        scopes[place] = variable
                        end += 1
                member = links[member]
            offsets[table + 1] = end
        home = count
        for slot in range(offsets[table], offsets[table + 1]):
            if cardinalities[scopes[slot]] > 1:
                home = min(home, steps[scopes[slot]])
        links[table], heads[home] = heads[home], table
