"""Narrower elimination orders than min-fill's, by annealing the contraction tree of an order."""

import numpy as np

from messagepassing import Budget, Layout
from messagepassing.arrays import Ints
from messagepassing.binary_trees import depth_first
from messagepassing.elimination.contraction_trees import ContractionTree, Costs
from messagepassing.elimination.orders import Order, measure_order
from messagepassing.speeds import speeds

WIDEST_TO_ANNEAL = 60  # log2 of the largest clique; annealing takes off a third of that at best
FIRST_SWEEPS, MOST_SWEEPS = 500, 4000  # fewer leave much to chance; past the most, fresh starts gain more
HEAT_PER_SWEEP, MOST_HEAT = 1e-3, 2.0  # a hot start escapes from min-fill's order, but needs long to cool
LAST_HEAT = 0.08
TREE_CALLS, MOVE_CALLS = 12, 0.04  # for each factor, in NumPy calls: to make the tree, and for one sweep
TREE_BYTES = 2500  # for each factor: the Python sets and lists behind a tree
CLIQUE_ENTRIES = Costs(step=0.0, entry=0.0, product=1.0)  # a step multiplies once for each entry of a clique


def annealed_order(layout: Layout, start: Order, sweeps: int, seed: int, budget: Budget) -> Order:
    """An order that ends in its largest clique. Any variable may move, so none can be kept for last."""
    budget.require(TREE_BYTES * layout.factor_count)
    tree = ContractionTree.of_order(layout, start.variables, CLIQUE_ENTRIES, budget)
    heats = np.geomspace(min(HEAT_PER_SWEEP * sweeps, MOST_HEAT), LAST_HEAT, sweeps)
    tree = tree.annealed(heats, seed, budget)
    order = measure_order(layout, _variables_by_last_use(tree))
    return rerooted(layout, order, int(order.log_sizes.argmax()))


def annealing_seconds(layout: Layout, sweeps: int) -> float:
    return (TREE_CALLS + MOVE_CALLS * sweeps) * speeds().call * layout.factor_count


def warm_up() -> None:
    """Compile the kernels that annealing reaches."""
    pair = Layout(np.array([2, 2]), np.array([0, 1, 2, 4]), np.array([0, 1, 0, 1]))
    annealed_order(pair, measure_order(pair, np.arange(2)), 1, 0, Budget())


def _variables_by_last_use(tree: ContractionTree) -> Ints:
    """Each variable is eliminated at the last step that multiplies a table of it."""
    children, legs, widths, _, _ = tree.nodes
    products = depth_first(children.tolist())
    used_at = np.zeros(len(children), np.int64)
    used_at[children[products]] = np.arange(len(products))[:, None]
    present = np.arange(legs.shape[1]) < widths[:, None]
    last_uses = np.zeros(tree.layout.variable_count, np.int64)
    np.maximum.at(last_uses, legs[present], np.repeat(used_at, widths))
    return np.argsort(last_uses, kind="stable")


def rerooted(layout: Layout, order: Order, root: int) -> Order:
    """An order with no larger clique, which ends with the variables of step `root`'s clique.

    The steps off the path from `root` to the old root go first, as before. A variable on the path is in its
    cliques from some lowest step up to its own, and those whose lowest step is highest go next.
    """
    count, parents = layout.variable_count, order.parents.tolist()
    on_path = np.zeros(count, bool)
    while root >= 0:
        on_path[root] = True
        root = parents[root]
    junctions = np.arange(count + 1)  # where each step's message meets the path; the last is for none
    for step in np.flatnonzero(~on_path)[::-1].tolist():
        junctions[step] = junctions[parents[step]]
    steps = np.argsort(order.variables)[layout.scope_variables]
    homes = np.full(layout.factor_count, count)
    free = layout.cardinalities[layout.scope_variables] > 1
    np.minimum.at(homes, layout.slot_factors[free], steps[free])
    lowest = np.arange(count)
    np.minimum.at(lowest, steps, junctions[homes][layout.slot_factors])
    places = np.where(on_path, count - lowest, 0)
    return measure_order(layout, order.variables[np.argsort(places, kind="stable")])
