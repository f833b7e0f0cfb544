"""pgmpy's inference on the zoo. Run `pytest examples/test_pgmpy.py`: each failure is a finding."""

import math

import numpy as np
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import BeliefPropagation, Mplp, VariableElimination
from pgmpy.models import DiscreteMarkovNetwork

from polytope.testing import assert_log_z, assert_map, assert_marginals

# pgmpy holds weights, not logs, and its junction trees need a connected graph.
pytestmark = [
    pytest.mark.polytope_moderate,
    pytest.mark.polytope_connected,
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]


@pytest.fixture
def network(polytope_model):
    network = DiscreteMarkovNetwork()
    network.add_nodes_from(f"x{v}" for v in range(len(polytope_model.cardinalities)))
    for scope, log_table in polytope_model.factors:
        names = [f"x{v}" for v in scope]
        network.add_edges_from((a, b) for a in names for b in names if a < b)
        network.add_factors(DiscreteFactor(names, log_table.shape, np.exp(log_table)))
    return network


def test_partition_function(polytope_model, network):
    assert_log_z(polytope_model, math.log(network.get_partition_function()))


@pytest.mark.parametrize("method", [VariableElimination, BeliefPropagation])
def test_marginals(polytope_model, network, method):
    tables = [method(network).query([name], show_progress=False).values for name in network.nodes]
    assert_marginals(polytope_model, [table / table.sum() for table in tables])


def test_map_query(polytope_model, network):
    states = VariableElimination(network).map_query(list(network.nodes), show_progress=False)
    assert_map(polytope_model, [states[name] for name in network.nodes])


@pytest.mark.polytope_trees  # where the relaxation is tight
@pytest.mark.polytope_pairwise
@pytest.mark.polytope_no_zeros
def test_mplp(polytope_model, network):
    """Mplp needs positive scores to add up, and one table on each variable before all others."""
    scores = [
        DiscreteFactor([name], [n], np.ones(n))
        for name, n in zip(network.nodes, polytope_model.cardinalities, strict=True)
    ]
    for scope, log_table in polytope_model.factors:
        if len(scope) == 1:
            scores[scope[0]].values += log_table - log_table.min()
        else:
            scores.append(
                DiscreteFactor([f"x{v}" for v in scope], log_table.shape, log_table - log_table.min())
            )
    network.factors = scores
    states = Mplp(network).map_query()
    assert_map(polytope_model, [states[name] for name in network.nodes])
