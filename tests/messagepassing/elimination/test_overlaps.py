import numpy as np
import pytest

from messagepassing import Budget, generators
from messagepassing.mini_buckets.plans import plan_buckets
from messagepassing.mini_buckets.weighted_mini_buckets import WeightedMiniBuckets
from tests import reference


def tuned_value(graph, maximised, order, limit, overlap):
    plan = plan_buckets(graph.layout, order, limit, Budget(), overlap=overlap)
    assert plan.sizes.max() <= max(limit, graph.layout.sizes.max())
    bound = WeightedMiniBuckets(graph, maximised, plan, Budget())
    for _ in range(20):
        bound.improve()
    return bound.value


def test_overlapping_mini_buckets_bound_the_value():
    for seed in reference.cases(20, 500):
        model, rng = reference.random_model(seed, variables=8, factors=20), np.random.default_rng(seed)
        maximised = rng.random(len(model.cardinalities)) < 0.4
        order = np.argsort(maximised, kind="stable")
        value = tuned_value(reference.graph_of(model), maximised, order, 16, overlap=True)
        exact = reference.value(model, np.flatnonzero(maximised))
        assert value >= exact or value == pytest.approx(exact)


def test_overlap_mends_the_squares_that_a_sweep_by_rows_cuts():
    graph, maximised = reference.graph_of(generators.grid(10, coupling=5)), np.ones(100, bool)
    apart, overlapping = (tuned_value(graph, maximised, np.arange(100), 64, flag) for flag in (False, True))
    assert overlapping < apart - 5
