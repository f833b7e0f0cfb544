"""Soft arc consistency on a pairwise cost network, by sweeps that push all costs on, as TRW-S does.

Costs and messages are whole numbers held in singles, sixteen states at a time. While (degree + 2) · cap is at
most 2²⁴ they are exact, so that a sweep here gives the very numbers of docs/rules/cost-networks.md.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from messagepassing.arrays import Bools, Ints, offsets_of
from messagepassing.fields.lanes import (
    LANES,
    aligned_zeros,
    greatest,
    lanewise,
    larger,
    load,
    minus,
    plus,
    smaller,
    spread,
    store,
    where_above,
)
from messagepassing.kernels import subroutine

EXACT_SINGLES = 2**24
DEAD = 2.0**30  # the own cost of a state that is not live


@lanewise
def _whole_quotient(builder: Any, values: Any, divisors: Any) -> Any:
    whole = builder.fptosi(builder.fdiv(values, divisors), ir.VectorType(ir.IntType(32), LANES))
    return builder.sitofp(whole, values.type)


class CostNetwork(NamedTuple):
    """Each pair is two arcs. Variable v is the head of arcs[v] : arcs[v + 1], of which those from `later[v]`
    have their tail in a later stage.

    A node is a row of numbers and a row of states. The numbers are v's own costs from `starts[v]`,
    its excesses from `places + starts[v]`, each arc's message from `messages[arc]`, and the floors from
    `floors`. The states are v's live ones from `starts[v]`, and how many they are at `places + v`.
    """

    order: Ints  # the variables, stage by stage
    stage_offsets: Ints
    starts: Ints  # each variable has a whole number of lanes
    arcs: Ints
    later: Ints
    tails: Ints
    messages: Ints  # at the head of each arc
    opposites: Ints  # the message at its tail
    table_offsets: Ints
    tables: np.ndarray  # for each arc, a row of lanes for each state of its tail
    places: int
    floors: int
    cap: float


def cost_network(exists: Bools, ends: Ints, pairs: np.ndarray, stages: Ints, cap: int) -> CostNetwork:
    """From the costs pairs[e, a, b] on the two `ends` of each e. `exists[v, a]` says whether a is a state."""
    counts = exists.sum(axis=1)
    widths = -(-counts // LANES) * LANES
    starts = offsets_of(widths)
    tails, heads = np.concatenate([ends, ends[:, ::-1]]).T
    is_later = stages[tails] > stages[heads]
    by_head = np.lexsort((is_later, heads))
    tails, heads = tails[by_head], heads[by_head]
    arcs = offsets_of(np.bincount(heads, minlength=len(counts)))
    later = arcs[1:] - np.bincount(heads[is_later[by_head]], minlength=len(counts))
    messages = 2 * starts[-1] + offsets_of(widths[heads])
    opposites = messages[np.argsort(by_head)[(by_head + len(ends)) % max(len(by_head), 1)]]

    width = exists.shape[1]
    padded = np.zeros((len(by_head), width, widths.max(initial=LANES)), np.float32)
    padded[:, :, :width] = np.concatenate([pairs, pairs.transpose(0, 2, 1)])[by_head]
    used = exists[tails, :, None] & (np.arange(padded.shape[2]) < widths[heads, None])[:, None, :]
    table_offsets = offsets_of(counts[tails] * widths[heads])
    tables = aligned_zeros(table_offsets[-1], np.float32)
    tables[:] = padded[used]
    stage_offsets = offsets_of(np.unique(stages, return_counts=True)[1])
    order = np.argsort(stages, kind="stable")
    sizes = int(starts[-1]), int(messages[-1]), float(cap)
    return CostNetwork(
        order, stage_offsets, starts, arcs, later, tails, messages, opposites, table_offsets, tables, *sizes
    )


@subroutine
def _project(network: CostNetwork, numbers: np.ndarray, states: np.ndarray, arc: int, width: int) -> None:
    """δ_head(b) = min(cap, min over live a of cost(a, b) − δ_tail(a))."""
    tail = network.tails[arc]
    first, opposite = network.starts[tail], network.opposites[arc]
    for lane in range(0, width, LANES):
        least = spread(network.cap)
        column = network.table_offsets[arc] + lane
        for place in range(first, first + states[network.places + tail]):
            state = states[np.uint64(place)]
            message = spread(numbers[np.uint64(opposite + state)])
            least = smaller(least, minus(load(network.tables, column + state * width), message))
        store(numbers, network.messages[arc] + lane, least)


@subroutine
def _gather(network: CostNetwork, numbers: np.ndarray, variable: int) -> float:
    """Write the variable's own costs plus its messages in place of its excesses, and return the least."""
    first = network.starts[variable]
    least = spread(DEAD)
    for lane in range(0, network.starts[variable + 1] - first, LANES):
        total = load(numbers, first + lane)
        for arc in range(network.arcs[variable], network.arcs[variable + 1]):
            total = plus(total, load(numbers, network.messages[arc] + lane))
        store(numbers, network.places + first + lane, total)
        least = smaller(least, total)
    return -greatest(minus(spread(0.0), least))


@subroutine
def _extend(
    network: CostNetwork, numbers: np.ndarray, variable: int, arcs: tuple[int, int], room: float
) -> None:
    """Kill the states whose excess fills the room, and share the others' excesses among the arcs."""
    first = network.starts[variable]
    floor, shares = spread(numbers[network.floors + variable]), spread(max(arcs[1] - arcs[0], 1))
    for lane in range(0, network.starts[variable + 1] - first, LANES):
        excess = smaller(minus(load(numbers, network.places + first + lane), floor), spread(room))
        store(numbers, network.places + first + lane, excess)
        own = where_above(spread(room), excess, load(numbers, first + lane), spread(DEAD))
        store(numbers, first + lane, own)
        share = _whole_quotient(excess, shares)
        for arc in range(arcs[0], arcs[1]):
            place = network.messages[arc] + lane
            store(numbers, place, larger(minus(load(numbers, place), share), spread(-network.cap)))


@subroutine
def list_live(network: CostNetwork, numbers: np.ndarray, states: np.ndarray, variable: int) -> None:
    first = network.starts[variable]
    kept = first
    for place in range(first, first + states[network.places + variable]):
        state = states[np.uint64(place)]
        states[np.uint64(kept)] = state
        kept += numbers[np.uint64(first + state)] < DEAD
    states[network.places + variable] = kept - first


@subroutine
def sweep(
    network: CostNetwork, numbers: np.ndarray, states: np.ndarray, forward: bool, limit: float
) -> float:
    """Visit the stages in one direction, and return the sum of the floors as soon as it reaches the limit."""
    bound = 0.0
    for variable in range(len(network.order)):
        bound += numbers[network.floors + variable]
    stages = len(network.stage_offsets) - 1
    for step in range(stages):
        stage = step if forward else stages - 1 - step
        members = range(network.stage_offsets[stage], network.stage_offsets[stage + 1])
        for member in members:
            variable = network.order[member]
            first, last = _arcs_from(network, variable, forward)
            for arc in range(first, last):
                _project(
                    network, numbers, states, arc, network.starts[variable + 1] - network.starts[variable]
                )
            floor = _gather(network, numbers, variable)
            bound += np.float64(floor) - numbers[network.floors + variable]
            numbers[network.floors + variable] = floor
        if bound >= limit:
            break
        for member in members:
            variable = network.order[member]
            _extend(network, numbers, variable, _arcs_from(network, variable, not forward), limit - bound)
            list_live(network, numbers, states, variable)
    return bound


@subroutine
def _arcs_from(network: CostNetwork, variable: int, earlier: bool) -> tuple[int, int]:
    if earlier:
        return network.arcs[variable], network.later[variable]
    return network.later[variable], network.arcs[variable + 1]
