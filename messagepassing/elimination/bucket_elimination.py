"""Bucket elimination (Dechter 1999) in logs: V(Q), a maximiser, and marginals."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from messagepassing import Beliefs, Budget, FactorGraph, InputError, Model, OverBudget, Settings, Stop
from messagepassing.arrays import Bools, Floats, Ints
from messagepassing.budget import STEPS_PER_CALL
from messagepassing.elimination.junction_trees import BucketTree, bucket_tree
from messagepassing.elimination.orders import elimination_order
from messagepassing.kernels import kernel, subroutine

BLOCK = 2048  # a clique's table is formed this many entries at a time, and never held whole
TRIES = 30


class _Pass(NamedTuple):
    """The buckets, their tables, and room for one block of a clique. A whole `Structure` is slow to make."""

    cardinalities: Ints
    scope_offsets: Ints
    scope_variables: Ints
    table_offsets: Ints
    order: Ints
    input_offsets: Ints
    inputs: Ints
    summed: int  # the steps before this one sum, and the others maximise
    values: Floats  # of the factors and messages, as logs
    beliefs: Floats  # likewise, as probabilities; empty if none are wanted
    states: Ints  # of the maximised variables
    clique: Floats
    entries: Ints  # of one table, for each place in the block
    strides: Ints  # by variable; all 0 between uses


def exact(graph: FactorGraph, settings: Settings) -> Beliefs:
    """ln Z and all marginals; with a query, V(Q), a maximiser, and the marginals given it."""
    layout, last, budget = graph.layout, settings.maximised, settings.budget
    share = budget.fraction(1 / 4)
    order = elimination_order(layout, last=last, seed=settings.seed, tries=TRIES, budget=share)
    sizes = np.exp2(np.minimum(order.log_sizes, 1000)) / layout.cardinalities[order.variables]
    if 16 * sizes.sum() > budget.memory:
        raise InputError(
            f"the model is too wide for exact inference: the best order found has a table of "
            f"2^{order.log_largest:.0f} entries, and needs more than {budget.memory / 1e6:,.0f} MB"
        )
    try:
        return eliminate(graph, bucket_tree(layout, order), last, True, budget)
    except OverBudget as error:
        if budget.spent:
            return Beliefs(Stop.TIME_LIMIT, 0)
        raise InputError(f"the model is too large for exact inference: {error}") from None


def eliminate(
    graph: FactorGraph, tree: BucketTree, maximised: Bools | None, marginals: bool, budget: Budget
) -> Beliefs:
    """V(Q) as `value`, and as `log_z` if nothing is maximised. The order must end with Q.

    The marginals, of states and of entries, are those given the maximiser. Raises OverBudget.
    """
    layout, tables = graph.layout, tree.buckets.layout
    count = layout.variable_count
    budget.require(tree.order.largest / layout.cardinalities.max(initial=1))  # keeps the sizes within int64
    budget.require(8 * (1 + marginals) * tables.sizes.sum(dtype=float))
    size = max(BLOCK, layout.cardinalities.max(initial=0))
    state = _Pass(
        tables.cardinalities,
        tables.scope_offsets,
        tables.scope_variables,
        tables.table_offsets,
        tree.order.variables,
        *tree.buckets.inputs,
        summed=count if maximised is None else count - int(np.count_nonzero(maximised)),
        values=np.empty(tables.entry_count),
        beliefs=np.zeros(tables.entry_count if marginals else 0),
        states=np.zeros(count, np.int64),
        clique=np.empty(size),
        entries=np.empty(size, np.int64),
        strides=np.zeros(count, np.int64),
    )
    state.values[: layout.entry_count] = graph.theta

    def sweep(step: int, forwards: bool) -> None:
        block = 0
        while 0 <= step < count:
            budget.require()
            step, block = _sweep(state, step, block, forwards)

    sweep(0, forwards=True)
    constants = tables.table_offsets[:-1][tables.sizes == 1]
    value = graph.constant + math.fsum(state.values[constants].tolist())
    log_z = value if state.summed == count else None
    if value == -math.inf:
        return Beliefs(Stop.CONTRADICTION, 1, log_z=log_z, value=value)
    _decode(state)
    assignment = None if maximised is None else np.where(maximised, state.states, -1)
    result = Beliefs(Stop.FINISHED, 1, log_z=log_z, assignment=assignment, value=value)
    if not marginals:
        return result
    state.beliefs[constants] = 1.0
    sweep(state.summed - 1, forwards=False)
    beliefs = state.beliefs[: layout.entry_count].copy()
    return replace(result, marginals=beliefs[: layout.state_count], factor_beliefs=beliefs)


def warm_up() -> None:
    """Compile every kernel of this package."""
    exact(FactorGraph.of(Model.from_tables([2, 2], [((0, 1), np.ones((2, 2)))]))[0], Settings())


@subroutine
def _locate(state: _Pass, table: int, step: int, split: int, block: int) -> None:
    """The entry of `table` at each place in one block of a step's clique.

    The message's slots from `split` on, and then the step's variable, vary within a block.
    """
    offsets, variables, cardinalities = state.scope_offsets, state.scope_variables, state.cardinalities
    message = len(state.inputs) - len(state.order) + step
    stride = 1
    for slot in range(offsets[table + 1] - 1, offsets[table] - 1, -1):
        state.strides[variables[slot]] = stride
        stride *= cardinalities[variables[slot]]
    state.entries[0] = state.table_offsets[table]
    for slot in range(split - 1, offsets[message] - 1, -1):
        state.entries[0] += block % cardinalities[variables[slot]] * state.strides[variables[slot]]
        block //= cardinalities[variables[slot]]
    filled = 1
    for slot in range(offsets[message + 1], split - 1, -1):
        axis = state.order[step] if slot == offsets[message + 1] else variables[slot]
        stride = state.strides[axis]
        copies = state.entries[filled:]
        for place in range(filled * (cardinalities[axis] - 1)):
            copies[place] = state.entries[place] + stride
        filled *= cardinalities[axis]
    for slot in range(offsets[table], offsets[table + 1]):
        state.strides[variables[slot]] = 0


@subroutine
def _reduce(state: _Pass, row: Floats, maximised: bool, entry: int, forwards: bool) -> None:
    """Forwards, reduce a clique's row to its entry of the message. Backwards, turn the row into beliefs."""
    top, total = -np.inf, 0.0
    for value in row:
        top = max(top, value)
    if forwards and (maximised or top == -np.inf):
        state.values[entry] = top
        return
    for place in range(len(row)):
        row[place] = 1.0 if row[place] == top else math.exp(row[place] - top)
        total += row[place]
    if forwards:
        state.values[entry] = top + math.log(total)
    else:
        for place in range(len(row)):
            row[place] *= state.beliefs[entry] / total


@kernel
def _sweep(state: _Pass, step: int, block: int, forwards: bool) -> tuple[int, int]:
    """Work through blocks of cliques for a while, and return the step and the block that come next."""
    work = 0
    while 0 <= step < len(state.order) and work < STEPS_PER_CALL:
        message = len(state.inputs) - len(state.order) + step
        width = size = state.cardinalities[state.order[step]]
        split = state.scope_offsets[message + 1]
        while split > state.scope_offsets[message]:
            larger = size * state.cardinalities[state.scope_variables[split - 1]]
            if larger > BLOCK:
                break
            size = larger
            split -= 1
        inputs = range(state.input_offsets[step], state.input_offsets[step + 1])
        work += (len(inputs) + 1) * (size + 20)
        for place in range(size):
            state.clique[place] = 0.0
        for held in inputs:
            _locate(state, state.inputs[held], step, split, block)
            for place in range(size):
                state.clique[place] += state.values[np.uint64(state.entries[place])]
        entry = state.table_offsets[message] + block * (size // width)
        for start in range(0, size, width):
            _reduce(state, state.clique[start : start + width], step >= state.summed, entry, forwards)
            entry += 1
        if not forwards:
            for held in inputs:
                _locate(state, state.inputs[held], step, split, block)
                for place in range(size):
                    state.beliefs[np.uint64(state.entries[place])] += state.clique[place]
        block += 1
        if entry == state.table_offsets[message + 1]:
            step += 1 if forwards else -1
            block = 0
    return step, block


@subroutine
def _selected_entry(state: _Pass, table: int) -> int:
    entry = 0
    for variable in state.scope_variables[state.scope_offsets[table] : state.scope_offsets[table + 1]]:
        entry = entry * state.cardinalities[variable] + state.states[variable]
    return state.table_offsets[table] + entry


@kernel
def _decode(state: _Pass) -> None:
    """Give each maximised variable, from the last back, its best state, and give that all the belief."""
    for step in range(len(state.order) - 1, state.summed - 1, -1):
        variable = state.order[step]
        inputs = range(state.input_offsets[step], state.input_offsets[step + 1])
        scores = np.zeros(state.cardinalities[variable])
        for candidate in range(len(scores)):
            state.states[variable] = candidate
            for held in inputs:
                scores[candidate] += state.values[_selected_entry(state, state.inputs[held])]
        state.states[variable] = np.argmax(scores)
        if len(state.beliefs):
            for held in inputs:
                state.beliefs[_selected_entry(state, state.inputs[held])] = 1.0
