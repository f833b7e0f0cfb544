import itertools
import math

import numpy as np
import pytest

from messagepassing import Budget, FactorGraph, InputError, Model, Settings
from messagepassing.elimination import elimination_order, exact, junction_tree, measure_order
from messagepassing.inference import Stop
from tests import reference


def pairwise(count, edges, states=2, seed=0):
    tables = np.random.default_rng(seed).normal(size=(len(edges), states, states))
    return Model.from_tables([states] * count, [(edges, tables)], log=True)


def grid(side):
    cells = np.arange(side * side).reshape(side, side)
    edges = [np.column_stack([lines[:-1].ravel(), lines[1:].ravel()]) for lines in (cells, cells.T)]
    return pairwise(side * side, np.concatenate(edges))


def cliques_of(layout, variables):
    scopes = [{v for v in layout.scope(f) if layout.cardinalities[v] > 1} for f in range(layout.factor_count)]
    for variable in variables:
        clique = {variable}.union(*(scope for scope in scopes if variable in scope))
        scopes = [scope for scope in scopes if variable not in scope] + [clique - {variable}]
        yield clique


@pytest.mark.parametrize("seed", range(40))
def test_an_order_is_measured_as_by_eliminating_sets(seed):
    layout = reference.random_model(seed, variables=25, factors=30).layout
    variables = np.random.default_rng(seed).permutation(layout.variable_count)
    sizes = [np.log2(layout.cardinalities[list(clique)]).sum() for clique in cliques_of(layout, variables)]
    assert measure_order(layout, variables).log_sizes == pytest.approx(sizes, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_min_fill_takes_a_variable_of_least_fill_at_every_step(seed):
    rng = np.random.default_rng(seed)
    edges = {frozenset(rng.choice(14, 2, replace=False).tolist()) for _ in range(26)}
    order = elimination_order(pairwise(14, [list(edge) for edge in edges]).layout, tries=1).variables.tolist()

    def missing(variable):
        neighbours = {v for edge in edges if variable in edge for v in edge} - {variable}
        return set(map(frozenset, itertools.combinations(neighbours, 2))) - edges

    for step, variable in enumerate(order):
        assert len(missing(variable)) == min(len(missing(v)) for v in order[step:])
        edges = {edge for edge in edges | missing(variable) if variable not in edge}


@pytest.mark.parametrize("side", [20, 80])
def test_a_grid_gets_its_treewidth(side):
    assert elimination_order(grid(side).layout).log_largest == side + 1


def test_hubs_dense_graphs_and_a_spent_budget_still_give_whole_orders():
    two_hubs = pairwise(10_002, [(hub, leaf) for hub in (0, 1) for leaf in range(2, 10_002)])
    assert elimination_order(two_hubs.layout).largest == 8
    complete = pairwise(200, list(itertools.combinations(range(200), 2)))
    assert elimination_order(complete.layout).log_largest == 200
    last = np.arange(200 * 200) % 7 == 0
    order = elimination_order(grid(200).layout, last=last, budget=Budget(deadline=0)).variables
    assert (np.sort(order) == np.arange(len(last))).all()
    assert last[order[-last.sum() :]].all()


@pytest.mark.parametrize("seed", range(30))
def test_a_junction_tree_has_the_maximal_cliques_and_counts_each_variable_once(seed):
    layout = FactorGraph.of(reference.random_model(seed, variables=20, factors=25))[0].layout
    order = elimination_order(layout)
    tree, every = junction_tree(layout, order), list(cliques_of(layout, order.variables))
    cliques = [set(tree.cliques.scope(c)) for c in range(len(tree.parents))]
    assert cliques == [clique for clique in every if not any(clique < other for other in every)]
    for c, parent in enumerate(tree.parents):
        assert set(tree.separators.scope(c)) == (cliques[c] & cliques[parent] if parent >= 0 else set())
    counts = np.bincount(tree.cliques.scope_variables)
    assert (counts - np.bincount(tree.separators.scope_variables, minlength=len(counts)) == 1).all()


@pytest.mark.parametrize("seed", reference.cases(120, 2000))
def test_values_maximisers_and_marginals_match_enumeration(seed):
    model = reference.random_model(seed)
    graph = FactorGraph.of(model)[0]
    maximised = np.random.default_rng(seed).random(len(model.cardinalities)) < seed % 3 / 2
    beliefs = exact(graph, Settings(maximised=maximised))
    value = reference.value(model, np.flatnonzero(maximised))
    assert beliefs.value == pytest.approx(value)
    if value == -math.inf:
        assert beliefs.stop == Stop.CONTRADICTION
        return
    chosen = {v: beliefs.assignment[v] for v in np.flatnonzero(maximised)}
    assert reference.value(model, evidence=chosen) == pytest.approx(value)
    assert beliefs.marginals == pytest.approx(np.concatenate(reference.marginals(model, chosen)), abs=1e-9)
    joint = np.exp(reference.joint(model, chosen) - value)
    for factor in range(graph.layout.factor_count):
        others = tuple(set(range(joint.ndim)) - set(graph.layout.scope(factor)))
        assert graph.layout.table(beliefs.factor_beliefs, factor) == pytest.approx(
            joint.sum(others), abs=1e-9
        )


def test_cliques_larger_than_a_block():
    model = pairwise(9, list(itertools.combinations(range(9), 2)), states=3)
    beliefs = exact(FactorGraph.of(model)[0], Settings())
    assert beliefs.log_z == pytest.approx(reference.value(model))
    assert beliefs.marginals == pytest.approx(np.concatenate(reference.marginals(model)))


def test_no_variables_too_wide_and_no_time():
    assert exact(FactorGraph.of(Model.from_tables([], [((), 2.0)]))[0], Settings()).log_z == math.log(2)
    with pytest.raises(InputError, match=r"too wide .* 2\^41 entries"):
        exact(FactorGraph.of(grid(40))[0], Settings())
    assert exact(FactorGraph.of(grid(5))[0], Settings(budget=Budget(deadline=0))).stop == Stop.TIME_LIMIT
