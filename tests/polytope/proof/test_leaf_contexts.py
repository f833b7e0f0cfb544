"""Leaves among other nodes: as siblings, shared between edges, and below open nodes and maxima."""

import math

import numpy as np
import pytest

from messagepassing import Budget, Model, OverBudget
from polytope.proof.derivation import Rejected
from polytope.proof.questions import Question
from polytope.proof.rules.counting import count
from polytope.proof.rules.lemmas import NONE
from polytope.proof.verdict import pose
from tests.polytope.proof.test_counting import NO_LEMMAS
from tests.polytope.proof.test_search_graphs import (
    Builder,
    Edge,
    Node,
    forced,
    graph_arguments,
    leaf,
    posed,
    product,
)


def branching(boolean, if_false, if_true):
    return Node([boolean], [Edge([(2 * boolean, NONE)], if_false), Edge([(2 * boolean + 1, NONE)], if_true)])


def counted(problem, nodes, lemmas=NO_LEMMAS):
    return count(problem, *lemmas, **graph_arguments(nodes), marginals=False)


def test_a_leaf_without_a_model_cannot_lend_its_lemma_to_a_shared_node():
    """Variable 0 in state 0 leaves 1 and 2 no model. That lemma would halve the count of variable 3."""
    problem = posed(4, ((0, 1, 2), [np.eye(2), np.ones((2, 2))]), ((1, 2), 1 - np.eye(2)))
    builder = Builder(problem, None, 0)
    reason = builder.refutation(frozenset([0]))
    nodes = [forced(6, reason), leaf(1, 2), leaf(1, 2), branching(0, [0, 1], [0, 2])]
    with pytest.raises(Rejected, match="has no model"):
        counted(problem, nodes, builder.lemmas())


def test_edges_share_a_leaf_only_if_they_leave_it_the_same_cubes():
    nodes = [leaf(1, 2), branching(0, [0], [0])]
    apart = posed(3, ((0,), [1, 2]), ((1, 2), [[1, 2], [3, 0]]))
    bound = counted(apart, nodes)
    assert (bound.lower, bound.upper) == pytest.approx([math.log(3 * 6)] * 2)
    tied = posed(3, ((0, 1, 2), [[[1, 1], [1, 1]], [[1, 1], [1, 0.5]]]))
    with pytest.raises(Rejected, match="not a component"):
        counted(tied, nodes)


def test_a_leaf_of_no_booleans_is_worth_nothing():
    bound = counted(posed(1), [leaf(), leaf(0), product(0, 0, 1)])
    assert (bound.lower, bound.upper) == pytest.approx([math.log(2)] * 2)


def test_an_open_node_counts_the_booleans_of_its_leaves():
    problem = posed(3, ((0, 1, 2), [[[1, 0], [0, 0]], [[1, 1], [1, 1]]]))
    nodes = [leaf(1, 2), Node([0], [Edge([(1, NONE)], [0])])]
    bound = counted(problem, nodes)
    assert (bound.lower, bound.upper) == pytest.approx([math.log(4), math.log(8)])


def test_a_leaf_has_only_the_memory_that_the_graph_leaves():
    """Its buckets take 12 · 2^17 bytes, and 4,000 more children about a fifth of that."""
    star = posed(16, *[((0, other), [[1, 1], [1, 0]]) for other in range(1, 16)])
    star = star.under(Budget(memory=1_700_000))
    counted(star, [leaf(*range(16)), product(0)])
    with pytest.raises(OverBudget, match="MB"):
        counted(star, [leaf(*range(16)), leaf(), product(0, *[1] * 4000)])


def test_the_witness_follows_the_leaf_of_the_larger_sum():
    model = Model.from_tables([2] * 3, [((0, 1, 2), [[[5, 0.1], [0.1, 0]], [[2, 2], [1, 1]]])])
    problem = pose(model, Question("mmap", (), (0,)), Budget())
    bound = counted(problem, [leaf(1, 2), leaf(2, 1), branching(0, [0], [1])])
    assert (bound.lower, bound.upper) == pytest.approx([math.log(6)] * 2)
    assert bound.interval.assignment.tolist() == [1, -1, -1]
