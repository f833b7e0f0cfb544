import itertools

import numpy as np
import pytest

from messagepassing import generators
from messagepassing.budget import Budget
from messagepassing.maxproduct import anneal, decode, decoding, local_search, neighbourhood_search
from messagepassing.model import Model
from tests import reference
from tests.reference import graph_of


def test_decoding_finds_a_possible_assignment_whenever_there_is_one():
    for seed in reference.cases(200, 2000):
        model = reference.random_model(seed, variables=7, factors=14)
        graph = graph_of(model)
        assert (graph.score(decode(graph, seed=seed)) > -np.inf) == (reference.joint(model).max() > -np.inf)


@pytest.mark.parametrize("seed", range(5))
def test_decoding_survives_ties_on_a_shuffled_chain(seed):
    chain = np.random.default_rng(seed).permutation(40)
    graph = graph_of(Model.from_tables([2] * 40, [(np.c_[chain[:-1], chain[1:]], 1 - np.eye(2))], log=True))
    assert graph.score(decode(graph, seed=seed)) == 39


def test_decoding_backtracks_to_place_twelve_queens():
    rows = np.arange(12)
    apart = np.abs(rows[:, None] - rows)
    tables = [((a, b), (apart != 0) & (apart != b - a)) for a, b in itertools.combinations(rows, 2)]
    graph = graph_of(Model.from_tables([12] * 12, tables))
    assert graph.score(decode(graph)) == 0


def test_decoding_under_a_spent_budget_gives_up_propagation_after_one_call(monkeypatch):
    pairs = list(itertools.combinations(range(12), 2))
    graph = graph_of(Model.from_tables([11] * 12, [(pairs, 1 - np.eye(11))]))
    search, constrained = decoding._search, []

    def spy(structure, theta, has_zero, *rest):
        constrained.append(has_zero.any())
        return search(structure, theta, has_zero, *rest)

    monkeypatch.setattr(decoding, "_search", spy)
    monkeypatch.setattr(decoding, "STEPS_PER_CALL", 0)
    assert len(decode(graph, Budget().within(0))) == 12
    assert constrained[0]
    assert len(constrained) > 1
    assert not any(constrained[1:])


def test_decoding_is_the_same_however_often_it_pauses(monkeypatch):
    graphs = [graph_of(reference.random_model(seed, variables=7, factors=14)) for seed in range(50)]
    whole = [decode(graph).tolist() for graph in graphs]
    monkeypatch.setattr(decoding, "STEPS_PER_CALL", 1)
    monkeypatch.setattr(decoding, "PASSES_PER_CALL", 0)
    assert [decode(graph).tolist() for graph in graphs] == whole


def test_a_model_without_variables_has_the_empty_assignment():
    graph = graph_of(Model.from_tables(np.zeros(0, int), []))
    assert len(anneal(graph, local_search(graph, decode(graph)), 10)) == 0


def test_no_single_change_improves_on_local_search():
    for seed in reference.cases(100, 2000):
        graph = graph_of(reference.random_model(seed))
        start = np.random.default_rng(seed).integers(graph.layout.cardinalities)
        found = local_search(graph, start)
        assert graph.score(found) >= graph.score(start)
        for variable, count in enumerate(graph.layout.cardinalities):
            for state in range(count):
                changed = np.where(np.arange(len(found)) == variable, state, found)
                assert graph.score(changed) <= graph.score(found) + 1e-9


def test_annealing_finds_the_ground_state_of_a_dense_spin_glass():
    pairs = list(itertools.combinations(range(14), 2))
    couplings = np.random.default_rng(1).normal(size=(len(pairs), 1, 1)) * np.eye(2)
    model = Model.from_tables([2] * 14, [(pairs, couplings)], log=True)
    graph = graph_of(model)
    found = max(graph.score(anneal(graph, np.zeros(14, int), 500, seed=seed)) for seed in range(3))
    assert found == pytest.approx(reference.joint(model).max())


@pytest.mark.parametrize("side", [1, 2, 4])
def test_neighbourhood_search_grows_to_the_optimum_of_a_narrow_model(side):
    model = generators.spin_glass(side)
    graph = graph_of(model)
    found = neighbourhood_search(graph, np.zeros(side**2, int), 10, Budget())
    assert graph.score(found) == pytest.approx(reference.joint(model).max())
