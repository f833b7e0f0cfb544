"""The replay of a search with soft arc consistency asks for the memory that it takes."""

import numpy as np
import pytest

from messagepassing import Budget, OverBudget
from polytope.proof.rules.soft_arcs import AGAIN, STOP, soft_arc_search
from tests.memory import traced
from tests.polytope.proof.test_map_edges import problem_of


def replay(problem):
    stages = np.arange(problem.layout.variable_count)
    return soft_arc_search(problem, 0, 2**20, 5, stages, [AGAIN, STOP], np.zeros(0, bool))


@pytest.mark.parametrize("states", [[700, 700], [700, 2], [700, 2, 2, 2]])
def test_a_limit_below_the_peak_is_refused(states):
    problem = problem_of(states, [(0, other) for other in range(1, len(states))], 0.0)
    replay(problem)  # fills the layout's caches, which are the model's
    with traced() as allocated:
        replay(problem)
    replay(problem.under(Budget(memory=2 * allocated.peak)))
    with pytest.raises(OverBudget, match="MB"):
        replay(problem.under(Budget(memory=int(0.95 * allocated.peak))))
