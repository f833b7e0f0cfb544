"""Depth-first branch and bound with soft arc consistency, which records its tree for a checker.

It branches on the variable whose pairs hold the most cost that the bound does not yet count. The live states
split into those that resemble the best one, and those that resemble the state least like it.
"""

from typing import NamedTuple

import numpy as np

from messagepassing.arrays import Bools, Floats, Ints, ranges
from messagepassing.costs.soft_arcs import DEAD, CostNetwork, list_live, sweep
from messagepassing.fields.lanes import (
    LANES,
    aligned_zeros,
    larger,
    load,
    minus,
    plus,
    smaller,
    spread,
    store,
    sum_of,
    times,
)
from messagepassing.kernels import kernel, subroutine

STOP, AGAIN = -1, -2  # the moves of a node that does not branch
SWEEP_AGAIN_GAIN = 0.15  # of the room that is left: after a sweep that gains more, another beats a branching
SMALL_SUBTREE_SHARE = 0.125  # of the nodes allowed: past them, the sibling of so small a subtree is finished
TOP, NODES, SOLVED, OPEN = range(4)  # the counters of a search


class Stack(NamedTuple):
    """A row for each node that waits. The last is at work."""

    numbers: np.ndarray
    states: np.ndarray
    levels: Ints
    births: Ints  # how many nodes had been visited when it was made
    bounds: Floats
    counters: Ints
    stakes: Floats  # scratch, for each variable
    scratch: np.ndarray  # [3, place]


class Trail(NamedTuple):
    """A row for each node visited."""

    levels: Ints
    moves: Ints
    sides: Bools
    assignment: Ints  # the latest that costs less than the limit


class DepthFirst:
    """A search that winds down after `nodes` nodes, and leaves open what it has not come to by then."""

    def __init__(self, network: CostNetwork, exists: Bools, own: np.ndarray, nodes: int, depth: int) -> None:
        self._network, self._nodes = network, nodes
        count, width = exists.shape
        length = network.floors + -(-count // LANES) * LANES
        numbers = aligned_zeros(depth * length, np.float32).reshape(depth, length)
        states = np.zeros((depth, network.places + count), np.int32)
        counts = exists.sum(axis=1)
        places = ranges(network.starts[:-1], counts)
        numbers[0, : network.places] = DEAD
        numbers[0, places] = own[exists]
        states[0, places] = ranges(0, counts)
        states[0, network.places :] = counts
        levels, births, counters = (np.zeros(size, np.int64) for size in (depth, depth, 4))
        scratch = np.zeros((3, network.places), np.float32)
        self._stack = Stack(
            numbers, states, levels, births, np.zeros(depth), counters, np.zeros(count), scratch
        )
        room = 2 * nodes + depth + 1
        levels, moves, assignment = (np.zeros(size, np.int64) for size in (room, room, count))
        self._trail = Trail(levels, moves, np.zeros((room, width), bool), assignment)

    @property
    def finished(self) -> bool:
        return bool(self._stack.counters[TOP] < 0)

    @property
    def skipped(self) -> int:
        """How many subtrees it has left open, or has yet to come to."""
        return int(self._stack.counters[OPEN] + self._stack.counters[TOP] + 1)

    @property
    def visited(self) -> int:
        return int(self._stack.counters[NODES])

    def advance(self, limit: int, nodes: int) -> Ints | None:
        """Visit up to so many nodes. It returns early with any assignment that costs less than the limit."""
        _advance(self._network, self._stack, self._trail, float(limit), self._nodes, self.visited + nodes)
        return self._trail.assignment.copy() if self._stack.counters[SOLVED] else None

    def wind_down(self, share: float) -> None:
        """Give up this share of the nodes allowed."""
        self._nodes = int(self._nodes * (1 - share))

    def tree(self) -> tuple[Ints, Bools]:
        """The finished search's moves level by level, and the sides of its branchings end to end."""
        by_level = np.argsort(self._trail.levels[: self.visited], kind="stable")
        moves = self._trail.moves[by_level]
        return moves, self._trail.sides[by_level[moves >= 0]].ravel()


@kernel
def _advance(
    network: CostNetwork, stack: Stack, trail: Trail, limit: float, allowed: int, until: int
) -> None:
    top, node = stack.counters[TOP], stack.counters[NODES]
    solved = False
    while top >= 0 and node < until and not solved:
        numbers, states = stack.numbers[top], stack.states[top]
        trail.levels[node] = stack.levels[top]
        move, bound = STOP, 0.0
        postponed = node >= allowed and node - stack.births[top] > SMALL_SUBTREE_SHARE * allowed
        if node < 2 * allowed and not postponed:
            bound = sweep(network, numbers, states, stack.levels[top] % 2 == 0, limit)
            gain = bound - stack.bounds[top]
            stack.bounds[top] = bound
            is_last = node + 1 == allowed  # it branches, or a search could leave its whole problem open
            if bound < limit and gain > SWEEP_AGAIN_GAIN * (limit - bound) and not is_last:
                move = AGAIN
            elif bound < limit:
                move = _variable_at_stake(network, numbers, states, stack, limit - bound)
                solved = move == STOP
        if move >= 0 and top + 1 == len(stack.levels):
            move = STOP
        if solved:
            for variable in range(len(network.order)):
                trail.assignment[variable] = states[network.starts[variable]]
        trail.moves[node] = move
        stack.levels[top] += 1
        stack.births[top] = node
        if move >= 0:
            _choose_sides(network, numbers, states, move, stack.scratch, trail.sides[node])
            _push(network, stack, top, move, trail.sides[node])
            top += 1
        elif move == STOP:
            top -= 1
            stack.counters[OPEN] += bound < limit and not solved
        node += 1
    stack.counters[TOP], stack.counters[NODES], stack.counters[SOLVED] = top, node, solved


@subroutine
def _push(network: CostNetwork, stack: Stack, top: int, variable: int, sides: Bools) -> None:
    """The node keeps the second side, and a copy with the first goes on top of it."""
    numbers, states = stack.numbers[top], stack.states[top]
    new_numbers, new_states = stack.numbers[top + 1], stack.states[top + 1]
    for lane in range(0, len(numbers), LANES):
        store(new_numbers, lane, load(numbers, lane))
    for place in range(len(states)):
        new_states[place] = states[place]
    stack.levels[top + 1] = stack.levels[top]
    stack.births[top + 1] = stack.births[top]
    stack.bounds[top + 1] = stack.bounds[top]
    first = network.starts[variable]
    for place in range(first, first + states[network.places + variable]):
        loser = new_numbers if sides[states[place]] else numbers
        loser[first + states[place]] = DEAD
    list_live(network, numbers, states, variable)
    list_live(network, new_numbers, new_states, variable)


@subroutine
def _variable_at_stake(
    network: CostNetwork, numbers: np.ndarray, states: np.ndarray, stack: Stack, room: float
) -> int:
    """The undecided variable whose pairs leave most cost, in the mean; STOP if every one is decided."""
    stakes, weights = stack.stakes, stack.scratch[0]
    for variable in range(len(stakes)):
        stakes[variable] = 0.0 if states[network.places + variable] > 1 else -1.0
        _weigh_states(network, numbers, variable, room, weights)
    for variable in range(len(stakes)):
        for arc in range(network.arcs[variable], network.later[variable]):
            tail = network.tails[arc]
            if stakes[variable] >= 0 and stakes[tail] >= 0:
                left = _mean_cost_left(network, numbers, states, variable, arc, room, weights)
                stakes[variable] += left
                stakes[tail] += left
    chosen, most = STOP, -1.0
    for variable in range(len(stakes)):
        if stakes[variable] > most:
            chosen, most = variable, stakes[variable]
    return chosen


@subroutine
def _weigh_states(
    network: CostNetwork, numbers: np.ndarray, variable: int, room: float, weights: np.ndarray
) -> None:
    """Weights that add up to 1, and fall with the share of the room that a state's excess takes."""
    lanes = range(network.starts[variable], network.starts[variable + 1], LANES)
    total = spread(0.0)
    for lane in lanes:
        excess = times(load(numbers, network.places + lane), spread(1 / room))
        weight = larger(minus(spread(1.0), excess), spread(0.0))
        weight = times(weight, weight)
        store(weights, lane, weight)
        total = plus(total, weight)
    scale = spread(1 / sum_of(total))
    for lane in lanes:
        store(weights, lane, times(load(weights, lane), scale))


@subroutine
def _mean_cost_left(
    network: CostNetwork,
    numbers: np.ndarray,
    states: np.ndarray,
    head: int,
    arc: int,
    room: float,
    weights: np.ndarray,
) -> float:
    """Of min(room, cost(a, b) − δ_tail(a) − δ_head(b)), over the weighted states."""
    tail = network.tails[arc]
    first, width = network.starts[tail], network.starts[head + 1] - network.starts[head]
    total = spread(0.0)
    for lane in range(0, width, LANES):
        column = spread(0.0)
        at_head = load(numbers, network.messages[arc] + lane)
        for place in range(first, first + states[network.places + tail]):
            state = states[np.uint64(place)]
            at_tail = spread(numbers[np.uint64(network.opposites[arc] + state)])
            costs = load(network.tables, network.table_offsets[arc] + state * width + lane)
            left = smaller(minus(minus(costs, at_head), at_tail), spread(room))
            column = plus(column, times(left, spread(weights[np.uint64(first + state)])))
        total = plus(total, times(column, load(weights, network.starts[head] + lane)))
    return max(sum_of(total), 0.0)


@subroutine
def _choose_sides(
    network: CostNetwork,
    numbers: np.ndarray,
    states: np.ndarray,
    variable: int,
    scratch: np.ndarray,
    sides: Bools,
) -> None:
    first = network.starts[variable]
    live = states[first : first + states[network.places + variable]]
    excesses = numbers[network.places + first :]
    from_best, from_farthest = scratch[1], scratch[2]
    best = live[0]
    for state in live:
        if excesses[state] < excesses[best]:
            best = state
    _distances(network, numbers, states, variable, best, from_best)
    farthest = best
    for state in live:
        if farthest == best or (state != best and from_best[state] > from_best[farthest]):
            farthest = state
    _distances(network, numbers, states, variable, farthest, from_farthest)
    for state in live:
        sides[state] = from_farthest[state] < from_best[state]
    sides[best], sides[farthest] = False, True


@subroutine
def _distances(
    network: CostNetwork,
    numbers: np.ndarray,
    states: np.ndarray,
    variable: int,
    origin: int,
    distances: np.ndarray,
) -> None:
    """For each state, Σ over its pairs of the mean of |cost(a, state) − cost(a, origin)| over the live a."""
    width = network.starts[variable + 1] - network.starts[variable]
    for lane in range(0, width, LANES):
        total = spread(0.0)
        for arc in range(network.arcs[variable], network.arcs[variable + 1]):
            tail = network.tails[arc]
            first, count = network.starts[tail], states[network.places + tail]
            column = spread(0.0)
            for place in range(first, first + count):
                row = network.table_offsets[arc] + states[np.uint64(place)] * width
                change = minus(
                    load(network.tables, row + lane), spread(network.tables[np.uint64(row + origin)])
                )
                column = plus(column, larger(change, minus(spread(0.0), change)))
            total = plus(total, times(column, spread(1 / count)))
        store(distances, lane, total)
