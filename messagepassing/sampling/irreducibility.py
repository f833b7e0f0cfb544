"""Whether changes of one variable at a time connect all assignments of positive weight.

Only couplings with zeros matter, and they tie the variables into independent groups. A group is connected if
each of its variables has a safe state: one that it can always move to, whatever the others are. Then all
assignments lead to the one made of safe states. Other groups are enumerated, where they are small.
"""

import numpy as np

from messagepassing.arrays import Bools, Ints
from messagepassing.budget import Budget
from messagepassing.connectivity import components
from messagepassing.graph import FactorGraph

MAX_GROUP_ASSIGNMENTS = 2**16


def connected_by_single_changes(graph: FactorGraph, budget: Budget) -> bool | None:
    """True or False where that is shown, and otherwise None. The graph must be feasible."""
    graph, _ = graph.restricted(graph.unary > -np.inf)
    layout = graph.layout
    constraints = np.unique(layout.entry_factors[graph.theta == -np.inf])
    if not len(constraints):
        return True
    if budget.spent:
        return None
    has_safe_state = np.logical_or.reduceat(_safe_states(graph, constraints), layout.state_offsets[:-1])
    slots = layout.slots_of(constraints)
    groups = components(layout.scope_variables[slots], layout.slot_factors[slots], layout.factor_count)
    variable_groups = groups[: layout.variable_count]
    log_sizes = np.bincount(variable_groups, np.log2(layout.cardinalities))
    doubtful = np.unique(variable_groups[~has_safe_state])
    small = doubtful[log_sizes[doubtful] <= np.log2(MAX_GROUP_ASSIGNMENTS)]
    for group in small:
        if budget.spent:
            return None
        members = np.flatnonzero(groups == group)
        if not _is_connected(_possible_assignments(graph, members)):
            return False
    return True if len(small) == len(doubtful) else None


def _safe_states(graph: FactorGraph, constraints: Ints) -> Bools:
    """A state is unsafe if moving its variable to it can turn some non-zero entry into a zero."""
    layout = graph.layout
    safe = np.ones(layout.state_count, bool)
    for position in range(layout.arities[constraints].max()):
        entries = layout.entries_of(constraints[layout.arities[constraints] > position])
        factors, is_zero = layout.entry_factors[entries], graph.theta[entries] == -np.inf
        slots = layout.scope_offsets[factors] + position
        variables, strides = layout.scope_variables[slots], layout.strides[slots]
        states = (entries - layout.table_offsets[factors]) // strides % layout.cardinalities[variables]
        lines = entries - states * strides
        line_is_used = np.zeros(layout.entry_count, bool)
        line_is_used[lines[~is_zero]] = True
        safe[(layout.state_offsets[variables] + states)[is_zero & line_is_used[lines]]] = False
    return safe


def _possible_assignments(graph: FactorGraph, factors: Ints) -> Bools:
    """Which assignments the factors allow, with an axis for each variable whose own table is among them."""
    layout = graph.layout
    variables = factors[factors < layout.variable_count]
    possible = np.ones(layout.cardinalities[variables], bool)
    for factor in factors:
        shape = np.where(np.isin(variables, layout.scope(factor)), possible.shape, 1)
        possible &= (layout.table(graph.theta, factor) > -np.inf).reshape(shape)
    return possible


def _is_connected(possible: Bools) -> bool:
    """Link each possible assignment to the first possible one on its line along each axis."""
    count = int(possible.sum())
    numbers = np.full(possible.shape, count)
    numbers[possible] = np.arange(count)
    least = [numbers.min(axis=axis, keepdims=True) for axis in range(possible.ndim)]
    firsts = np.concatenate([np.broadcast_to(line, possible.shape)[possible] for line in least])
    return not components(np.tile(np.arange(count), possible.ndim), firsts, count).any()
