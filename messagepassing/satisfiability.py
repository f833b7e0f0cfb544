"""An assignment of positive weight, from a SAT solver: MiniSat 2.2 through PySAT, imported on use.

The direct encoding has a literal for each state, a clause for each variable that wants one of
its states, and a clause against each zero entry. Nothing forbids two states at once, since any one will do.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from messagepassing.arrays import Ints, in_runs, offsets_of
from messagepassing.budget import Budget
from messagepassing.cubes import states_at
from messagepassing.graph import FactorGraph
from messagepassing.layout import Layout

LITERALS_PER_RUN = 100_000  # that are handed over between two looks at the budget
PROPAGATIONS_PER_CALL = 200_000  # likewise: some hundredths of a second
BYTES_PER_LITERAL = 50  # with the watches, and room for learnt clauses
BYTES_PER_STATE = 200


def possible_assignment(graph: FactorGraph, budget: Budget, near: Ints | None = None) -> Ints | None:
    """An assignment that meets no zero. The solver first tries the states of `near`, or the likeliest.

    None proves nothing: the time ran out, or the solver says that there is none.
    Raises OverBudget if the clauses would not fit in memory.
    """
    layout = graph.layout
    if budget.spent or graph.constant == -np.inf:
        return None
    zeros = np.flatnonzero(graph.theta == -np.inf)
    lengths = layout.arities[layout.entry_factors[zeros]]
    budget.require_memory(BYTES_PER_LITERAL * int(lengths.sum()) + BYTES_PER_STATE * layout.state_count)
    literals = _state_literals(layout)
    preferred = layout.best_states(graph.unary) if near is None else near

    # MiniSat looks at its allowance before each decision, where its successors wait for a restart.
    from pysat.solvers import Minisat22

    with Minisat22() as solver:
        solver.append_formula(_clauses(literals, layout.cardinalities))
        for run in in_runs(zeros, lengths, LITERALS_PER_RUN):
            if budget.spent:
                return None
            states, counts = states_at(layout, run)
            solver.append_formula(_clauses(-literals[states], counts))
        solver.set_phases(literals[layout.state_offsets[:-1] + preferred].tolist())
        satisfiable = None
        while satisfiable is None and not budget.spent:
            solver.prop_budget(PROPAGATIONS_PER_CALL)
            # The flag makes PySAT release the GIL, and leave the handler of Ctrl-C alone.
            satisfiable = solver.solve_limited(expect_interrupt=True)
        return layout.best_states(np.isin(literals, solver.get_model())) if satisfiable else None


def _state_literals(layout: Layout) -> Ints:
    """Each state has a Boolean of its own, but a binary variable's first state is its second's negation."""
    is_negation = np.zeros(layout.state_count, bool)
    is_negation[layout.state_offsets[:-1][layout.cardinalities == 2]] = True
    numbers = np.cumsum(~is_negation)
    return np.where(is_negation, -(numbers + 1), numbers)


def _clauses(literals: Ints, lengths: Ints) -> Iterator[list[int]]:
    flat = literals.tolist()
    return (flat[start:end] for start, end in pairwise(offsets_of(lengths).tolist()))
