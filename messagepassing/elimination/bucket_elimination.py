"""Bucket elimination (Dechter 1999) in logs: V(Q), a maximiser, and marginals."""

import math

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import Budget, OverBudget
from messagepassing.elimination.junction_trees import BucketTree, bucket_tree
from messagepassing.elimination.orders import elimination_order
from messagepassing.errors import InputError
from messagepassing.graph import FactorGraph
from messagepassing.inference import Beliefs, Settings, Stop
from messagepassing.kernels import kernel, subroutine
from messagepassing.model import Model

BLOCK = 2048  # a clique's table is formed this many entries at a time, and never held whole
WORK_PER_CALL = 5_000_000
TRIES = 30


def exact(graph: FactorGraph, settings: Settings) -> Beliefs:
    """ln Z and all marginals; with a query, V(Q), a maximiser, and the marginals given it."""
    budget = settings.budget
    order = elimination_order(
        graph.layout,
        last=settings.maximised,
        seed=settings.seed,
        tries=TRIES,
        budget=budget.fraction(1 / 4),
    )
    sizes = np.exp2(np.minimum(order.log_sizes, 1000)) / graph.layout.cardinalities[order.variables]
    if 16 * sizes.sum() > budget.memory:
        raise InputError(
            f"the model is too wide for exact inference: the best order found has a table of "
            f"2^{order.log_largest:.0f} entries, and needs more than {budget.memory / 1e6:,.0f} MB"
        )
    try:
        return eliminate(graph, bucket_tree(graph.layout, order), settings.maximised, True, budget)
    except OverBudget as error:
        if budget.spent:
            return Beliefs(Stop.TIME_LIMIT, 0)
        raise InputError(f"the model is too large for exact inference: {error}") from None


def eliminate(
    graph: FactorGraph,
    tree: BucketTree,
    maximised: Bools | None = None,
    marginals: bool = False,
    budget: Budget | None = None,
) -> Beliefs:
    """V(Q) as `value`, and as `log_z` if nothing is maximised. The order must end with Q.

    The marginals, of states and of entries, are those given the maximiser. Raises OverBudget.
    """
    layout, budget = graph.layout, budget or Budget()
    count = layout.variable_count
    is_max = np.zeros(count, bool) if maximised is None else np.array(maximised)
    budget.require(tree.order.largest / layout.cardinalities.max(initial=1))  # keeps the sizes within int64
    tables = tree.tables
    budget.require(8 * (1 + marginals) * tables.sizes.sum(dtype=float))
    values = np.empty(tables.entry_count)
    beliefs = np.zeros(tables.entry_count if marginals else 0)
    values[: layout.entry_count] = graph.theta
    states = np.zeros(count, np.int64)
    scopes = (layout.cardinalities, tables.scope_offsets, tables.scope_variables, tables.table_offsets)
    buckets = (tree.order.variables, tree.heads, tree.links)
    size = max(BLOCK, layout.cardinalities.max(initial=0))
    scratch = (np.empty(size), np.empty(size, np.int64), np.zeros(count, np.int64))

    def sweep(direction: int) -> None:
        cursor = np.array([0 if direction > 0 else count - 1, 0, direction])
        while not _sweep(scopes, buckets, is_max, values, beliefs, states, cursor, scratch):
            budget.require()

    sweep(1)
    constants = tables.table_offsets[:-1][tables.sizes == 1]
    value = graph.constant + math.fsum(values[constants].tolist())
    details = {"largest_table": tree.order.largest, "total_entries": tree.order.total}
    log_z = None if is_max.any() else value
    if value == -math.inf:
        return Beliefs(Stop.CONTRADICTION, 1, log_z=log_z, value=value, details=details)
    _decode(scopes, buckets, is_max, values, states)
    if marginals:
        beliefs[constants] = 1.0
        sweep(-1)
    factor_beliefs = beliefs[: layout.entry_count].copy()
    return Beliefs(
        Stop.FINISHED,
        1,
        log_z=log_z,
        marginals=factor_beliefs[: layout.state_count] if marginals else None,
        assignment=None if maximised is None else np.where(is_max, states, -1),
        value=value,
        factor_beliefs=factor_beliefs if marginals else None,
        details=details,
    )


def warm_up() -> None:
    """Compile every kernel of this package."""
    exact(FactorGraph.of(Model.from_tables([2, 2], [((0, 1), np.ones((2, 2)))]))[0], Settings())


@subroutine
def _locate(
    scopes: tuple, table: int, variable: int, message: int, split: int, block: int, scratch: tuple
) -> None:
    """The entry of `table` at each place in one block of the clique of `message` and `variable`.

    The message's slots from `split` on, and then the variable, vary within a block.
    """
    cardinalities, offsets, variables, starts = scopes
    _, entries, strides = scratch
    stride = 1
    for slot in range(offsets[table + 1] - 1, offsets[table] - 1, -1):
        strides[variables[slot]] = stride
        stride *= cardinalities[variables[slot]]
    entries[0], filled = starts[table], 1
    for slot in range(split - 1, offsets[message] - 1, -1):
        entries[0] += block % cardinalities[variables[slot]] * strides[variables[slot]]
        block //= cardinalities[variables[slot]]
    for slot in range(offsets[message + 1], split - 1, -1):
        axis = variable if slot == offsets[message + 1] else variables[slot]
        stride, copies = strides[axis], entries[filled:]
        for place in range(filled * (cardinalities[axis] - 1)):
            copies[place] = entries[place] + stride
        filled *= cardinalities[axis]
    for slot in range(offsets[table], offsets[table + 1]):
        strides[variables[slot]] = 0


@kernel
def _sweep(
    scopes: tuple,
    buckets: tuple,
    is_max: Bools,
    values: Floats,
    beliefs: Floats,
    states: Ints,
    cursor: Ints,
    scratch: tuple,
) -> bool:
    """Carry on from cursor = (step, block, direction). True when finished.

    Forwards, a clique's rows are reduced to its message. Backwards, each row's conditional distribution,
    times the belief in the message's entry, is added to the beliefs in the clique's tables.
    """
    cardinalities, offsets, variables, starts = scopes
    order, heads, links = buckets
    clique, entries, _ = scratch
    step, block, work, forwards = cursor[0], cursor[1], 0, cursor[2] > 0
    while 0 <= step < len(order) and work < WORK_PER_CALL:
        variable, message = order[step], len(links) - len(order) + step
        width, rows, split = cardinalities[variable], 1, offsets[message + 1]
        while split > offsets[message] and rows * width * cardinalities[variables[split - 1]] <= BLOCK:
            split -= 1
            rows *= cardinalities[variables[split]]
        for place in range(rows * width):
            clique[place] = 0.0
        table = heads[step]
        while table >= 0:
            _locate(scopes, table, variable, message, split, block, scratch)
            for place in range(rows * width):
                clique[place] += values[np.uint64(entries[place])]
            table = links[table]
            work += rows * width + 20

        first = starts[message] + block * rows
        for row in range(rows):
            top, total = -np.inf, 0.0
            for place in range(row * width, (row + 1) * width):
                top = max(top, clique[place])
            if forwards and (is_max[variable] or top == -np.inf):
                values[first + row] = top
                continue
            for place in range(row * width, (row + 1) * width):
                if is_max[variable]:
                    clique[place] = place - row * width == states[variable]
                else:
                    clique[place] = 1.0 if clique[place] == top else math.exp(clique[place] - top)
                total += clique[place]
            if forwards:
                values[first + row] = top + math.log(total)
            else:
                for place in range(row * width, (row + 1) * width):
                    clique[place] *= beliefs[first + row] / total

        table = -1 if forwards else heads[step]
        while table >= 0:
            _locate(scopes, table, variable, message, split, block, scratch)
            for place in range(rows * width):
                beliefs[np.uint64(entries[place])] += clique[place]
            table = links[table]
        block += 1
        if first + rows == starts[message + 1]:
            step, block = step + cursor[2], 0
    cursor[0], cursor[1] = step, block
    return not 0 <= step < len(order)


@kernel
def _decode(scopes: tuple, buckets: tuple, is_max: Bools, values: Floats, states: Ints) -> None:
    """Give each maximised variable, from the last back, its best state given those after it."""
    cardinalities, offsets, variables, starts = scopes
    order, heads, links = buckets
    for step in range(len(order) - 1, -1, -1):
        variable, best, best_state = order[step], -np.inf, 0
        for state in range(cardinalities[variable] if is_max[variable] else 0):
            states[variable], score, table = state, 0.0, heads[step]
            while table >= 0:
                entry = 0
                for slot in range(offsets[table], offsets[table + 1]):
                    entry = entry * cardinalities[variables[slot]] + states[variables[slot]]
                score += values[starts[table] + entry]
                table = links[table]
            if score > best:
                best, best_state = score, state
        states[variable] = best_state
