import numpy as np
import pytest

from messagepassing import Budget, generators
from messagepassing.elimination import elimination_order, measure_order
from messagepassing.elimination.annealed_orders import annealed_order, rerooted
from messagepassing.mini_buckets import plans
from messagepassing.mini_buckets.plans import Sizing
from tests import reference


def cliques_of(layout, variables):
    """By eliminating from plain sets. A variable with one state has no neighbours."""
    scopes = [{v for v in scope if layout.cardinalities[v] > 1} for scope in layout.scopes()]
    cliques = []
    for variable in variables.tolist():
        clique = {variable}.union(*(scope for scope in scopes if variable in scope))
        scopes = [scope for scope in scopes if variable not in scope] + [clique - {variable}]
        cliques.append(clique)
    return cliques


def random_layout(seed):
    return reference.graph_of(reference.random_model(seed, variables=12, factors=14, arity=3)).layout


def test_rerooting_ends_in_the_chosen_clique_and_makes_no_new_one():
    for seed in reference.cases(40, 2000):
        layout, rng = random_layout(seed), np.random.default_rng(seed)
        order = measure_order(layout, rng.permutation(layout.variable_count))
        old, root = cliques_of(layout, order.variables), int(rng.integers(layout.variable_count))
        variables = rerooted(layout, order, root).variables
        assert set(variables[-len(old[root]) :].tolist()) == old[root]
        assert all(any(new <= clique for clique in old) for new in cliques_of(layout, variables))


def test_an_annealed_order_has_each_variable_once():
    for seed in reference.cases(20, 2000):
        layout = random_layout(seed)
        order = annealed_order(layout, elimination_order(layout), 20, seed, Budget())
        assert sorted(order.variables) == list(range(layout.variable_count))


def test_annealing_finds_a_grid_s_width_from_a_random_order():
    layout = reference.graph_of(generators.grid(8)).layout
    start = measure_order(layout, np.random.default_rng(0).permutation(64))
    assert start.log_largest > 15
    assert annealed_order(layout, start, 2000, 0, Budget()).log_largest <= 10


@pytest.mark.parametrize("maximised", [0, 100, 400])
def test_sizing_anneals_only_where_no_variable_must_go_last(maximised):
    layout = reference.graph_of(generators.grid(20)).layout
    last = np.arange(400) < maximised
    sizing = Sizing(layout, last)
    before = sizing.order
    sizing.anneal(1e6, 0, Budget())
    assert (sizing.order is before) == (maximised == 100)
    assert last[sizing.variables].tolist() == sorted(last)


def test_reheating_leaves_a_maximum_fewer_splits(monkeypatch):
    def splits(seed):
        layout = reference.graph_of(generators.random_factor_graph(150, 130, seed=seed)).layout
        sizing = Sizing(layout, np.ones(150, bool))
        sizing.anneal(1e4, 0, Budget())
        return sizing.plan(sizing.limit(1e4, Budget().memory), Budget()).count - 150

    reheated = sum(map(splits, range(4)))
    monkeypatch.setattr(plans, "REHEATING_PATIENCE", 0)
    assert reheated < sum(map(splits, range(4)))


def test_the_narrowest_order_returns_once_it_allows_exact_elimination():
    layout = reference.graph_of(generators.grid(10)).layout
    sizing = Sizing(layout, np.ones(100, bool))
    sizing.anneal(1e4, 0, Budget())
    narrowest = sizing.narrowest
    sizing.order = measure_order(layout, np.random.default_rng(0).permutation(100))
    sizing.reorder(1e4, 2 * narrowest.total, Budget())
    assert sizing.order is narrowest


def test_a_wide_grid_keeps_its_greedy_order_though_an_annealed_one_has_fewer_splits():
    layout = reference.graph_of(generators.potts(20, states=4)).layout
    sizing = Sizing(layout, np.ones(400, bool))
    sizing.reorder(1e6, 0, Budget())
    greedy = sizing.order
    sizing.anneal(1e6, 0, Budget())
    assert sizing.order is greedy
