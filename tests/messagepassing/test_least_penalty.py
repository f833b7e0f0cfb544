import numpy as np
import pytest

from messagepassing import Budget, Model, generators
from messagepassing.penalties import least_penalty
from tests.reference import graph_of


@pytest.mark.parametrize(("cost", "expected"), [(1e3, np.inf), (1e5, 1e5), (1e30, 1e30)])
def test_a_huge_cost_that_an_assignment_avoids_is_a_penalty(cost, expected):
    model = Model.from_tables([2] * 3, [([(0, 1), (1, 2)], [[-cost, 0], [-1, -2]])], log=True)
    assert least_penalty(graph_of(model), Budget()) == expected


def test_a_cost_that_must_be_paid_is_no_penalty_and_hides_none():
    tables = [([(0, 1), (1, 2), (0, 2)], -1e7 * np.eye(2)), ((2, 3), [[0, -1e30], [0, 0]])]
    assert least_penalty(graph_of(Model.from_tables([2] * 4, tables, log=True)), Budget()) == 1e30


def test_uniformly_huge_weights_hold_no_penalty():
    assert least_penalty(graph_of(generators.grid(5, coupling=1e6)), Budget()) == np.inf
