"""Improve an assignment by changing one variable at a time: greedily, or by simulated annealing."""

from typing import NamedTuple

import numpy as np

from messagepassing import Budget, FactorGraph, Layout
from messagepassing.arrays import Floats, Ints, ranges
from messagepassing.budget import polled_calls
from messagepassing.kernels import Structure, kernel, structure_of, subroutine
from messagepassing.maxproduct.crossover import partition_crossover
from messagepassing.tables import margins, spreads

GREEDY_SWEEPS = 100
NOISE_DRAWS = 4096  # beyond one for each state; each sweep reads from a random place among them
HOTTEST, COLDEST = 0.7, 0.15  # times a high and a low quantile of the margins at a local optimum
LOW_QUANTILE, HIGH_QUANTILES = 0.05, (0.4, 0.9)  # each run draws its own high one from this range
TIE = 1e-9  # of the penalty: a smaller margin sets no temperature


class Position(NamedTuple):
    assignment: Ints
    entries: Ints  # the one selected in each factor
    fields: Floats  # for each state, Σ_f θ_f over its variable's factors if that variable alone took it


def local_search(graph: FactorGraph, assignment: Ints, budget: Budget | None = None) -> Ints:
    """Iterated conditional modes (Besag 1986). It leaves zeros where one change can, and never worsens."""
    return anneal(graph, assignment, 0, budget)


def anneal(
    graph: FactorGraph, assignment: Ints, sweeps: int, budget: Budget | None = None, seed: int = 0
) -> Ints:
    """The local optimum after heat-bath sweeps at falling temperatures, in the regions where it is better."""
    layout, structure = graph.layout, structure_of(graph.layout)
    rng = np.random.default_rng(seed)
    # A zero costs more than any one change can gain.
    reach = np.bincount(layout.scope_variables, spreads(layout, graph.theta)[layout.slot_factors])
    penalty = 4 * float(reach.max(initial=0.0)) or 1.0
    finite = graph.theta > -np.inf
    theta = np.where(finite, graph.theta, graph.theta.min(initial=0.0, where=finite) - penalty)
    position = _position_at(layout, theta, np.array(assignment, np.int64))
    steps = int(layout.cardinalities[layout.scope_variables].sum())

    def run(temperatures: Floats) -> Ints:
        for call in polled_calls(len(temperatures), steps, budget or Budget()):
            noise = rng.gumbel(size=layout.state_count + NOISE_DRAWS)
            starts = rng.integers(NOISE_DRAWS, size=len(call))
            if _sweep(structure, theta, position, temperatures[call], noise, starts):
                break
        return position.assignment.copy()

    greedy = np.zeros(GREEDY_SWEEPS)
    best = max(run(greedy), np.array(assignment), key=graph.score)
    if not sweeps:
        return best
    margin = margins(layout, position.fields)
    margin = margin[(margin > TIE * penalty) & (margin < penalty / 4)]
    if len(margin):
        low, high = np.quantile(margin, [LOW_QUANTILE, rng.uniform(*HIGH_QUANTILES)])
        run(np.geomspace(HOTTEST * high, COLDEST * low, sweeps))
    return partition_crossover(graph, best, run(greedy))


def _position_at(layout: Layout, theta: Floats, assignment: Ints) -> Position:
    entries, variables = layout.selected_entries(assignment), layout.scope_variables
    counts = layout.cardinalities[variables]
    steps = np.repeat(layout.strides, counts) * ranges(-assignment[variables], counts)
    values = theta[np.repeat(entries[layout.slot_factors], counts) + steps]
    fields = np.bincount(ranges(layout.state_offsets[variables], counts), values).astype(np.float64)
    return Position(assignment, entries, fields)


@subroutine
def _move(structure: Structure, theta: Floats, position: Position, variable: int, state: int) -> None:
    assignment, entries, fields = position
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        own = structure.incident_slots[place]
        factor = structure.slot_factors[own]
        step = structure.strides[own] * (state - assignment[variable])
        for slot in range(structure.scope_offsets[factor], structure.scope_offsets[factor + 1]):
            if slot == own:
                continue
            other, stride = structure.scope_variables[slot], structure.strides[slot]
            entry = entries[factor] - stride * assignment[other]
            for flat in range(structure.state_offsets[other], structure.state_offsets[other + 1]):
                fields[flat] += theta[entry + step] - theta[entry]
                entry += stride
        entries[factor] += step
    assignment[variable] = state


@kernel
def _sweep(
    structure: Structure, theta: Floats, position: Position, temperatures: Floats, noise: Floats, starts: Ints
) -> bool:
    """Give each variable the state that maximises field + T · Gumbel noise. True once at rest with T = 0."""
    for sweep in range(len(temperatures)):
        temperature, start = temperatures[sweep], starts[sweep]
        moved = False
        for variable in range(len(position.assignment)):
            first = structure.state_offsets[variable]
            winner = held = first + position.assignment[variable]
            best = position.fields[held] + temperature * noise[start + held]
            for flat in range(first, structure.state_offsets[variable + 1]):
                value = position.fields[flat] + temperature * noise[start + flat]
                if value > best:
                    winner, best = flat, value
            if winner != held:
                _move(structure, theta, position, variable, winner - first)
                moved = True
        if temperature == 0 and not moved:
            return True
    return False
