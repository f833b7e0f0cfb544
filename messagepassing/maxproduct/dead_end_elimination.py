"""Dead-end elimination (Goldstein 1994): a state goes if another is as good whatever the rest may be."""

import numpy as np

from messagepassing import FactorGraph
from messagepassing.arrays import Floats, Ints
from messagepassing.kernels import Structure, kernel, structure_of, subroutine

RIVALS = 4  # each state is held against so many of its variable's best
UNDECIDED, WINNER = -1, -2  # in place of the state that dominates


def dominated_states(graph: FactorGraph) -> tuple[Ints, Ints]:
    """Flat states that some optimum avoids, and for each a state that dominates it and stays."""
    ranked = np.lexsort((-graph.unary, graph.layout.state_variables))
    winners = np.full(graph.layout.state_count, UNDECIDED)
    _find_winners(structure_of(graph.layout), graph.theta, ranked, winners)
    losers = np.flatnonzero(winners >= 0)
    return losers, winners[losers]


@subroutine
def _loss(structure: Structure, theta: Floats, variable: int, loser: int, winner: int) -> float:
    """Σ_f max over the rest of θ_f(loser, rest) − θ_f(winner, rest)."""
    total = 0.0
    first = structure.state_offsets[variable]
    count = structure.state_offsets[variable + 1] - first
    for place in range(structure.incidence_offsets[variable], structure.incidence_offsets[variable + 1]):
        slot = structure.incident_slots[place]
        factor, stride = structure.slot_factors[slot], structure.strides[slot]
        worst = -np.inf
        start, end = structure.table_offsets[factor], structure.table_offsets[factor + 1]
        for block in range(start, end, stride * count):
            for entry in range(block + (loser - first) * stride, block + (loser - first + 1) * stride):
                difference = theta[entry] - theta[entry + (winner - loser) * stride]
                worst = difference if difference > worst else worst  # two zeros give NaN, which never counts
        if worst == np.inf:
            return worst
        total += worst
    return total


@kernel
def _find_winners(structure: Structure, theta: Floats, ranked: Ints, winners: Ints) -> None:
    """Give each dominated state a winner that is not dominated itself."""
    for variable in range(len(structure.state_offsets) - 1):
        first, end = structure.state_offsets[variable], structure.state_offsets[variable + 1]
        for rank in range(first, min(end, first + RIVALS)):
            winner = ranked[rank]
            for loser in range(first, end):
                undecided = loser != winner and winners[loser] == UNDECIDED and winners[winner] < 0
                if undecided and _loss(structure, theta, variable, loser, winner) <= 0:
                    winners[loser] = winner
                    winners[winner] = WINNER
