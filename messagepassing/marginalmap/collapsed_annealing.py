"""Simulated annealing for marginal MAP, with blocks of summed variables summed exactly after every move.

No factor joins two blocks. With y the query and the summed variables that are in no block, it maximises

    L(y) = Σ_{f in no block} θ_f(y) + Σ_blocks ln Σ_z exp Σ_{f in the block} θ_f(y, z).

L(y) is at most the value of the query's states, and equals it if every summed variable is in a block.
"""

import math
from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph, Layout, generators
from messagepassing.arrays import Bools, Floats, Ints, offsets_of, owners_of, ranges
from messagepassing.budget import polled_calls
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.tables import spreads

NEGLIGIBLE = 30.0  # a term this far below the largest of its sum is skipped


class Blocks(NamedTuple):
    of_factors: Ints  # the block whose variables each factor holds, or −1
    offsets: Ints  # block b has the joint states offsets[b] : offsets[b + 1]
    starts: Ints  # where each factor's run of `steps` begins
    steps: Ints  # how far each joint state of its block moves a factor's entry


class Walker(NamedTuple):
    assignment: Ints  # with 0 for the variables in blocks
    entries: Ints  # the one that it selects in each factor
    fields: Floats  # Σ_f θ_f for each joint state of each block
    sums: Floats  # each block's ln Σ exp of those
    trial_fields: Floats  # the same two after the move that is on trial
    trial_sums: Floats
    touched: Ints  # the blocks that this move changes
    is_touched: Bools
    best: Ints  # the best assignment at the end of a sweep
    gains: Floats  # of L since the start: now, and at `best`


class CollapsedAnnealing:
    """Blocks are drawn at random, with at most `limit` joint states each."""

    def __init__(self, graph: FactorGraph, maximised: Bools, limit: int, rng: np.random.Generator) -> None:
        layout = self.layout = graph.layout
        self.rng, self.constant = rng, graph.constant
        self.labels = block_labels(layout, ~maximised, limit, rng)
        self.blocks, self._places = _blocks(layout, self.labels)
        self.moving = np.flatnonzero((self.labels < 0) & (layout.cardinalities > 1))
        reach = np.bincount(layout.scope_variables, spreads(layout, graph.theta)[layout.slot_factors])
        penalty = 4 * float(reach.max(initial=0.0)) + NEGLIGIBLE  # more than any one move can gain
        finite = graph.theta > -np.inf
        self.theta = np.where(finite, graph.theta, graph.theta.min(initial=0.0, where=finite) - penalty)
        reads = np.maximum(np.diff(self.blocks.starts), 1)[layout.slot_factors]
        self.sweep_reads = int(reads[self.labels[layout.scope_variables] < 0].sum())

    def run(self, start: Ints, temperatures: Floats, budget: Budget) -> tuple[Ints, float]:
        """The best assignment after any Metropolis sweep, and its L with zeros as finite penalties.

        A variable in a block takes its state in the block's best joint state.
        """
        structure, walker = structure_of(self.layout), self._walker_at(np.maximum(start, 0))
        for call in polled_calls(len(temperatures), 4 * self.sweep_reads, budget):
            draws = self.rng.random((len(call), len(self.moving), 2))
            _sweeps(structure, self.theta, self.blocks, walker, self.moving, temperatures[call], draws)
        walker = self._walker_at(walker.best)
        value = self.theta[walker.entries[self.blocks.of_factors < 0]].sum() + walker.sums.sum()
        inside, offsets = self.labels >= 0, self.blocks.offsets
        best = np.lexsort((-walker.fields, owners_of(np.diff(offsets))))[offsets[:-1]] - offsets[:-1]
        digits = best[self.labels[inside]] // self._places[inside]
        walker.assignment[inside] = digits % self.layout.cardinalities[inside]
        return walker.assignment, self.constant + float(value)

    def _walker_at(self, assignment: Ints) -> Walker:
        of_factors, offsets, starts, steps = self.blocks
        assignment = np.where(self.labels < 0, assignment, 0)
        entries, counts = self.layout.selected_entries(assignment), np.diff(starts)
        terms = self.theta[entries.repeat(counts) + steps]
        fields = np.bincount(ranges(offsets[of_factors], counts), terms).astype(np.float64)
        sums = np.logaddexp.reduceat(fields, offsets[:-1])
        trial = fields.copy(), sums.copy(), np.zeros(len(sums), np.int64), np.zeros(len(sums), bool)
        return Walker(assignment, entries, fields, sums, *trial, assignment.copy(), np.zeros(2))


def warm_up() -> None:
    graph, maximised = FactorGraph.of(generators.grid(2))[0], np.arange(4) == 0
    annealing = CollapsedAnnealing(graph, maximised, 2, np.random.default_rng(0))
    annealing.run(np.zeros(4, np.int64), np.ones(1), Budget())


def block_labels(layout: Layout, summed: Bools, limit: int, rng: np.random.Generator) -> Ints:
    """Each variable's block, or −1. In turn, each summed one joins up its neighbours' blocks, if they fit."""
    pairs = layout.neighbour_pairs()
    neighbours: list[list[int]] = [[] for _ in summed]
    for a, b in pairs[summed[pairs].all(axis=1)].tolist():
        neighbours[a].append(b)
        neighbours[b].append(a)
    labels, states = [-1] * len(summed), layout.cardinalities.tolist()
    members: dict[int, list[int]] = {}
    shuffled = rng.permutation(np.flatnonzero(summed)).tolist()
    for variable in sorted(shuffled, key=lambda variable: len(neighbours[variable])):
        nearby = {labels[other] for other in neighbours[variable]} - {-1}
        joined = [variable, *(member for label in nearby for member in members[label])]
        if math.prod(states[member] for member in joined) <= limit:
            members[variable] = joined
            for member in joined:
                labels[member] = variable
    return np.unique([-1, *labels], return_inverse=True)[1][1:] - 1


def _blocks(layout: Layout, labels: Ints) -> tuple[Blocks, Ints]:
    """The blocks, and the place value of each variable's state in its block's joint state."""
    sizes, places = np.ones(labels.max(initial=-1) + 1, np.int64), np.zeros(len(labels), np.int64)
    for variable in np.flatnonzero(labels >= 0):
        places[variable] = sizes[labels[variable]]
        sizes[labels[variable]] *= layout.cardinalities[variable]
    of_factors = np.maximum.reduceat(labels[layout.scope_variables], layout.scope_offsets[:-1])
    starts = offsets_of(np.append(sizes, 0)[of_factors])

    slots = np.flatnonzero(labels[layout.scope_variables] >= 0)
    variables = layout.scope_variables[slots]
    counts = sizes[labels[variables]]
    digits = ranges(0, counts) // places[variables].repeat(counts)
    moves = digits % layout.cardinalities[variables].repeat(counts) * layout.strides[slots].repeat(counts)
    steps = np.bincount(ranges(starts[layout.slot_factors[slots]], counts), moves).astype(np.int64)
    return Blocks(of_factors, offsets_of(sizes), starts, steps), places


@subroutine
def _log_sum(logs: Floats) -> float:
    top, total = -np.inf, 0.0
    for log in logs:
        top = max(top, log)
    for log in logs:
        if log > top - NEGLIGIBLE:
            total += math.exp(log - top)
    return top + math.log(total)


@subroutine
def _try(
    structure: Structure, theta: Floats, blocks: Blocks, walker: Walker, variable: int, change: int
) -> tuple[float, int]:
    """What L gains if the variable's state changes by so much, and how many blocks that touches."""
    gain, count = 0.0, 0
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        slot = structure.incident_slots[place]
        factor = structure.slot_factors[slot]
        block, old = blocks.of_factors[factor], walker.entries[factor]
        new = old + change * structure.strides[slot]
        if block < 0:
            gain += theta[new] - theta[old]
            continue
        source = walker.trial_fields if walker.is_touched[block] else walker.fields
        if not walker.is_touched[block]:
            walker.is_touched[block], walker.touched[count] = True, block
            count += 1
        shift = blocks.starts[factor] - blocks.offsets[block]
        for joint in range(blocks.offsets[block], blocks.offsets[block + 1]):
            step = blocks.steps[shift + joint]
            walker.trial_fields[joint] = source[joint] + theta[new + step] - theta[old + step]
    for block in walker.touched[:count]:
        walker.is_touched[block] = False
        walker.trial_sums[block] = _log_sum(
            walker.trial_fields[blocks.offsets[block] : blocks.offsets[block + 1]]
        )
        gain += walker.trial_sums[block] - walker.sums[block]
    return gain, count


@subroutine
def _accept(
    structure: Structure, blocks: Blocks, walker: Walker, variable: int, change: int, count: int
) -> None:
    walker.assignment[variable] += change
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        slot = structure.incident_slots[place]
        walker.entries[structure.slot_factors[slot]] += change * structure.strides[slot]
    for block in walker.touched[:count]:
        walker.sums[block] = walker.trial_sums[block]
        for joint in range(blocks.offsets[block], blocks.offsets[block + 1]):
            walker.fields[joint] = walker.trial_fields[joint]


@kernel
def _sweeps(
    structure: Structure,
    theta: Floats,
    blocks: Blocks,
    walker: Walker,
    moving: Ints,
    temperatures: Floats,
    draws: Floats,
) -> None:
    """Each moving variable tries another state. Two uniform draws choose it, and whether it is taken."""
    for sweep in range(len(temperatures)):
        for index in range(len(moving)):
            variable = moving[index]
            held = walker.assignment[variable]
            state = int(draws[sweep, index, 0] * (structure.cardinalities[variable] - 1))
            change = state + (state >= held) - held
            gain, count = _try(structure, theta, blocks, walker, variable, change)
            if gain >= 0 or gain > temperatures[sweep] * math.log(draws[sweep, index, 1]):
                _accept(structure, blocks, walker, variable, change, count)
                walker.gains[0] += gain
        if walker.gains[0] > walker.gains[1]:
            walker.gains[1] = walker.gains[0]
            for variable in moving:
                walker.best[variable] = walker.assignment[variable]
